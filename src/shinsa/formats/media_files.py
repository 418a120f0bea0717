"""Resolves media references: a file in an allowed directory, a data URL, or a URL that is never fetched."""

import base64
import mimetypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, unquote_to_bytes, urlsplit

from shinsa.core import InputError, Media, Message
from shinsa.core.output_guard import check_input
from shinsa.formats.files import create_missing_file_error, get_file_name, is_url
from shinsa.formats.messages.genai import read_message
from shinsa.formats.tables.cells import as_text

UNKNOWN_TYPE = "application/octet-stream"
ALLOW_MEDIA_HINT = Message("Allow its directory with --allow-media DIR, or with media_roots in Python.")

# `mimetypes` lacks these in some Python versions, or maps them to another kind of file.
_MIME_TYPES = {
    ".webp": "image/webp",
    ".heic": "image/heic",
    ".mkv": "video/x-matroska",
    ".m4v": "video/mp4",
    ".mts": "video/mp2t",
    ".m2ts": "video/mp2t",
    ".m2t": "video/mp2t",
    ".3gp": "video/3gpp",
    ".wmv": "video/x-ms-wmv",
}


class MediaResolver:
    """Resolves the media references of one data source."""

    def __init__(self, directory: Path | None, roots: Sequence[Path] | None, url: str | None = None) -> None:
        """Paths are relative to `directory`, or else `url`.

        `roots` lists other allowed directories; None allows all.
        """
        self._directory = directory
        self._url = url
        self._roots = None if roots is None else [Path(r).expanduser().resolve() for r in (*roots, directory) if r]
        self._media_by_path: dict[Path, Media] = {}

    def read(self, value: Any, location: str) -> Media:
        """Reads a path, a URL, or an object with `uri`, `path` or `bytes` and an optional `mime_type`."""
        if isinstance(value, Media):
            return value
        details = value if isinstance(value, dict) else {"uri": value}
        name = details.get("uri") or details.get("path") or details.get("url")
        mime_type = as_text(details.get("mime_type"))
        if isinstance(link := details.get("link"), str):
            return Media(mime_type or UNKNOWN_TYPE, uri=link)
        if isinstance(details.get("bytes"), bytes):
            return Media.from_bytes(details["bytes"], mime_type or guess_mime_type(name or ""))
        if not isinstance(name, str):
            raise InputError(Message(t"{location}: must be a path or a URL, not {str(value)[:40]!r}."))
        name = name.strip()
        if name.startswith("file://"):
            name = unquote(urlsplit(name).path)
        if self._url and not (name.startswith(("data:", "/", "~")) or ":" in name or ".." in name):
            name = f"{self._url}/{name}"
        if name.startswith("data:") or is_url(name):
            return from_url(name, location, mime_type)
        try:
            return self._read_file(self._resolve_path(name, location), mime_type)
        except (OSError, RuntimeError, ValueError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(
                Message(t"{location}: {name[:200]!r} cannot be read: {getattr(error, 'strerror', error)}.")
            ) from None

    def _resolve_path(self, name: str, location: str) -> Path:
        # A spreadsheet written on Windows uses backslashes as path separators.
        path = Path(name.replace("\\", "/")).expanduser()
        path = ((self._directory or Path()) / path).resolve()
        if self._roots is not None and not any(path.is_relative_to(root) for root in self._roots):
            raise InputError(Message(t"{location}: {name!r} is outside the data file's directory. {ALLOW_MEDIA_HINT}"))
        if not path.is_file():
            raise InputError(Message(t"{location}: {create_missing_file_error(path)}"))
        return path

    def _read_file(self, path: Path, mime_type: str | None) -> Media:
        if path not in self._media_by_path:
            check_input(path)
            self._media_by_path[path] = Media.from_file(path, mime_type or guess_mime_type(path.name), uri=str(path))
        return self._media_by_path[path]


def guess_mime_type(name: str) -> str:
    suffix = Path(name).suffix.lower()
    return _MIME_TYPES.get(suffix) or mimetypes.guess_type(f"file{suffix}")[0] or UNKNOWN_TYPE


def from_url(url: str, location: str, mime_type: str | None = None) -> Media:
    if not url.startswith("data:"):
        return Media(mime_type or guess_mime_type(get_file_name(url)), uri=url)
    header, _, payload = url.removeprefix("data:").partition(",")
    mime_type = header.partition(";")[0] or mime_type or UNKNOWN_TYPE
    if not header.endswith(";base64"):
        return Media.from_bytes(unquote_to_bytes(payload), mime_type)
    return read_message({"parts": [{"inline_data": {"mime_type": mime_type, "data": payload}}]}, location).media[0]


def to_url(media: Media) -> str:
    """Returns the content as a data URL, or the URI if there is no content."""
    data = media.read()
    return (media.uri or "") if data is None else f"data:{media.mime_type};base64,{base64.b64encode(data).decode()}"


def write_media(media: Media) -> str | dict[str, str]:
    """Serializes `media` for `MediaResolver.read`, as a file path if possible and otherwise as its content."""
    if media.uri and not media.digest and (not is_url(media.uri) or media.uri.startswith("file:")):
        # A path from a chat message was never checked against the allowed roots, so a re-read must not open it.
        return {"link": media.uri, "mime_type": media.mime_type}
    if media.uri and (not media.digest or (not is_url(media.uri) and Path(media.uri).is_file())):
        is_type_inferable = guess_mime_type(get_file_name(media.uri)) == media.mime_type
        return media.uri if is_type_inferable else {"uri": media.uri, "mime_type": media.mime_type}
    return to_url(media)

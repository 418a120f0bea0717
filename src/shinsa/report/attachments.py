"""Embeds images, video and audio in an HTML page as data URLs, each file once."""

import base64
import re
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from shinsa.core import InputError, Media
from shinsa.media.portable import to_portable_video

MAX_FILE_BYTES = 20_000_000
MAX_PAGE_BYTES = 50_000_000
MIN_TRANSCODE_BYTES = 10_000_000
"""A video is not transcoded for a smaller size limit than this, because the copy would probably not fit."""

_PLAYABLE = re.compile(r"(image|video|audio)/[\w.+-]+", re.ASCII)


class EmbeddedMedia(NamedTuple):
    """A media file that an HTML page can display."""

    id: str
    """The element id that links refer to; empty for a file that is rendered inline."""
    kind: str
    url: str


OmissionReason = Literal["unplayable", "absent", "too large"]


class MediaEmbedder:
    """Embeds media in a page until `MAX_PAGE_BYTES` is reached.

    Failed cases are rendered first, so their media has priority. Large videos are transcoded into `cache_directory`,
    if it is given.
    """

    def __init__(self, cache_directory: Path | None = None) -> None:
        self._cache_directory = cache_directory
        self._results: dict[str, EmbeddedMedia | OmissionReason] = {}
        self._remaining_bytes = MAX_PAGE_BYTES

    @property
    def embedded(self) -> list[EmbeddedMedia]:
        return [result for result in self._results.values() if isinstance(result, EmbeddedMedia)]

    def embed_media(self, media: Media) -> EmbeddedMedia | OmissionReason:
        playable = _PLAYABLE.fullmatch(media.mime_type.partition(";")[0].strip().lower())
        if not playable:
            return "unplayable"
        if media.identity not in self._results:
            self._results[media.identity] = self._embed(media, playable[0], playable[1])
        return self._results[media.identity]

    def _embed(self, media: Media, mime_type: str, kind: str) -> EmbeddedMedia | OmissionReason:
        max_bytes = min(MAX_FILE_BYTES, self._remaining_bytes)
        if kind == "video" and self._cache_directory and max_bytes >= MIN_TRANSCODE_BYTES:
            with suppress(InputError, OSError):
                if (copy := to_portable_video(media, max_bytes, self._cache_directory)) and copy is not media:
                    media, mime_type = copy, copy.mime_type
        try:
            if (media.size or 0) > max_bytes:
                return "too large"
            data = media.read()
        except OSError:
            data = None
        if data is None:
            return "absent"
        self._remaining_bytes -= len(data)
        return EmbeddedMedia(
            f"media-{len(self._results)}", kind, f"data:{mime_type};base64,{base64.b64encode(data).decode()}"
        )

"""Images, video and other files that are part of a conversation."""

import hashlib
import io
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO


class Media:
    """An image, video or other file, identified by its content hash or, if it has no content, by its URI.

    Create one with `from_file` or `from_bytes`. Content loads lazily, so opening a run does not read its videos.

    Args:
        mime_type: The MIME type, such as `image/png`.
        digest: The SHA-256 hash of the content, in hexadecimal.
        load: A function that returns the content.
        uri: The file's path or URL. A URL is never fetched.
    """

    __slots__ = ("_load", "digest", "mime_type", "path", "uri")

    def __init__(
        self, mime_type: str, digest: str | None = None, load: Callable[[], bytes] | None = None, uri: str | None = None
    ) -> None:
        self.mime_type = mime_type
        self.digest = digest
        self.uri = uri
        self._load = load
        self.path: Path | None = None
        """The local file that holds the content, if there is one."""

    @classmethod
    def from_file(cls, path: Path, mime_type: str, digest: str | None = None, uri: str | None = None) -> Media:
        """Returns media backed by the file at `path`, hashed unless `digest` is given. Raises OSError if unreadable."""
        if digest is None:
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
        media = cls(mime_type, digest, path.read_bytes, uri)
        media.path = path
        return media

    @classmethod
    def from_bytes(cls, data: bytes, mime_type: str, uri: str | None = None) -> Media:
        """Returns media whose content is `data`."""
        return cls(mime_type, hashlib.sha256(data).hexdigest(), lambda: data, uri)

    def read(self) -> bytes | None:
        """Returns the content, or None when only the URI is known. A URI is never fetched."""
        return self._load() if self._load else None

    def open(self) -> BinaryIO | None:
        """Like `read`, but as a stream, for content that may be larger than memory."""
        if self.path:
            return self.path.open("rb")
        return None if (data := self.read()) is None else io.BytesIO(data)

    @property
    def size(self) -> int | None:
        """The content's length in bytes, or None when only the URI is known."""
        if self.path:
            return self.path.stat().st_size
        return None if (data := self.read()) is None else len(data)

    @property
    def is_video(self) -> bool:
        return self.mime_type.startswith("video/")

    def __deepcopy__(self, memo: object) -> Media:
        """Returns `self`: the content is immutable, and the loader may reference an entire store."""
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Media) and (self.mime_type, self.identity) == (other.mime_type, other.identity)

    def __hash__(self) -> int:
        return hash(self.identity)

    def __repr__(self) -> str:
        return f"Media({self.mime_type!r}, {self.uri or self.digest!r})"

    @property
    def identity(self) -> str:
        """The content hash, or the URI if there is no content."""
        return self.digest or self.uri or ""

"""Content-addressed storage for media, and the JSON codec that references it."""

import hashlib
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from shinsa.core import InputError, Media, Message, Record, Text, describe_error
from shinsa.core.messages import decode_message, to_plain_text
from shinsa.store.errors import StoreError
from shinsa.store.messages import encode_text_fields

_CHUNK_BYTES = 2**20


class Blobs:
    """Blobs in a local directory."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def fetch(self, digest: str) -> Path:
        """Returns the local path, which exists if the store has the blob."""
        return self._get_path(digest)

    def save(self, media: Media, digest: str) -> None:
        try:
            if not self._get_path(digest).exists() and (source := media.open()):
                self._copy_verified(source, digest, f"{media.uri or media.path} has changed since it was read.")
        except OSError as error:
            raise StoreError(
                Message(t"Cannot copy {media.uri or 'media'} to {self._directory}: {error.strerror}.")
            ) from None

    def get_media(self, digest: str, mime_type: str, uri: str | None) -> Media:
        return Media.from_file(self._get_path(digest), mime_type, digest, uri)

    def _get_path(self, digest: str) -> Path:
        return self._directory / digest[:2] / digest

    def _copy_verified(self, source: BinaryIO, digest: str, mismatch_message: str) -> None:
        """Copies to a temporary file, and renames it only once its hash equals `digest`."""
        path = self._get_path(digest)
        hasher = hashlib.sha256()
        temporary_path = path.with_suffix(f".{secrets.token_hex(4)}")
        with source:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            try:
                with temporary_path.open("wb") as copy:
                    while chunk := source.read(_CHUNK_BYTES):
                        hasher.update(chunk)
                        copy.write(chunk)
                if hasher.hexdigest() != digest:
                    raise StoreError(mismatch_message)
                temporary_path.replace(path)
            finally:
                temporary_path.unlink(missing_ok=True)


class SharedBlobs(Blobs):
    """Blobs at an fsspec URL, cached in the local directory because video decoding needs random access."""

    def __init__(self, directory: Path, url: str) -> None:
        import fsspec

        super().__init__(directory)
        self._url = url
        self._uploaded: set[str] = set()
        with self._translate_errors(InputError):
            self._filesystem, self._root = fsspec.url_to_fs(url)

    def fetch(self, digest: str) -> Path:
        if not (path := self._get_path(digest)).exists():
            with self._translate_errors(), suppress(FileNotFoundError):
                remote_path = self._get_remote_path(digest)
                self._filesystem.invalidate_cache(remote_path)  # A cached listing lacks other machines' uploads.
                source = self._filesystem.open(remote_path, "rb")
                self._copy_verified(source, digest, f"the file {digest} is damaged: its SHA-256 does not match.")
        return path

    def save(self, media: Media, digest: str) -> None:
        if digest in self._uploaded:
            return
        with self._translate_errors():
            if not self._filesystem.exists(remote_path := self._get_remote_path(digest)):
                super().save(media, digest)
                # Upload under a temporary name, because some file systems expose partial files.
                temporary_path = f"{remote_path}.{secrets.token_hex(4)}"
                self._filesystem.makedirs(remote_path.rpartition("/")[0], exist_ok=True)
                self._filesystem.put_file(str(self._get_path(digest)), temporary_path)
                self._filesystem.mv(temporary_path, remote_path)
        self._uploaded.add(digest)

    def get_media(self, digest: str, mime_type: str, uri: str | None) -> Media:
        if self._get_path(digest).exists():
            return super().get_media(digest, mime_type, uri)
        return _LazyMedia(self, digest, mime_type, uri)

    def _get_remote_path(self, digest: str) -> str:
        return f"{self._root.rstrip('/')}/{digest[:2]}/{digest}"

    @contextmanager
    def _translate_errors(self, error_type: type[Exception] = StoreError) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each backend has its own error types; a missing backend's error names the package
            raise error_type(
                Message(t"SHINSA_BLOB_URL: {describe_error(error).replace(self._url, Message('the URL'))}")
            ) from None


class _LazyMedia(Media):
    """Media that is downloaded on first use, so that loading a run does not fetch its videos."""

    __slots__ = ("_blobs",)

    def __init__(self, blobs: Blobs, digest: str, mime_type: str, uri: str | None) -> None:
        super().__init__(mime_type, digest, uri=uri)
        self._blobs = blobs

    def read(self) -> bytes:
        return self._blobs.fetch(self.identity).read_bytes()

    def open(self) -> BinaryIO:
        return self._blobs.fetch(self.identity).open("rb")

    @property
    def size(self) -> int:
        return self._blobs.fetch(self.identity).stat().st_size


class Codec:
    """Encodes and decodes records as JSON. Media content is stored as blobs."""

    def __init__(self, directory: Path, url: str = "") -> None:
        self.blobs = SharedBlobs(directory, url) if url else Blobs(directory)
        self._encoder = msgspec.json.Encoder(enc_hook=self._encode_object)
        self._get_decoder: Callable[[Any], Any] = cache(
            lambda record_type: msgspec.json.Decoder(record_type, dec_hook=self._decode_object)
        )

    def dump(self, record: Any) -> str:
        """A message keeps its id and values only in a `Text` field of `record`. Anywhere else it becomes English."""
        return self._encoder.encode(encode_text_fields(record) if isinstance(record, Record) else record).decode()

    def load[T](self, text: str, record_type: type[T]) -> T:
        record: T = self._get_decoder(record_type).decode(text)
        return record

    def _encode_object(self, value: Any) -> dict[str, str | None] | str:
        if not isinstance(value, Media):
            return to_plain_text(value)
        if value.digest:
            self.blobs.save(value, value.digest)
        return {"mime_type": value.mime_type, "digest": value.digest, "uri": value.uri}

    def _decode_object(self, object_type: type, stored: Any) -> Media | str:
        if object_type is Text:
            return decode_message(stored)
        if digest := stored["digest"]:
            return self.blobs.get_media(digest, stored["mime_type"], stored["uri"])
        return Media(stored["mime_type"], uri=stored["uri"])

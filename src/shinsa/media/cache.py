"""A disk cache of values computed from a video, keyed by its content hash."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from shinsa.core import Media


def get_or_compute[T](
    directory: Path | None, media: Media, name: str, value_type: type[T], compute: Callable[[], T]
) -> T:
    """Returns the value cached under `name`, computing it on a miss. `directory` may be deleted at any time."""
    if (value := read_cached(directory, media, name, value_type)) is None:
        write_cached(directory, media, name, value := compute())
    return value


def read_cached[T](directory: Path | None, media: Media, name: str, value_type: type[T]) -> T | None:
    if directory and media.digest:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.msgpack.decode((directory / media.digest / name).read_bytes(), type=value_type)
    return None


def write_cached(directory: Path | None, media: Media, name: str, value: object) -> None:
    if directory and media.digest:
        with suppress(OSError):
            (directory / media.digest).mkdir(mode=0o700, parents=True, exist_ok=True)
            temporary_path = directory / media.digest / secrets.token_hex(8)
            temporary_path.write_bytes(msgspec.msgpack.encode(value))
            temporary_path.replace(temporary_path.with_name(name))

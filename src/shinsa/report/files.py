"""Writes a report to a file, pipe or standard stream."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from shinsa.core import InputError
from shinsa.core.output_guard import check_output

OutputPath = str | os.PathLike[str]


def _find_standard_stream(path: Path) -> int | None:
    """Returns 1 or 2 if `path` is this process's stdout or stderr, which may be redirected to a regular file."""
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def _write_atomically(path: Path, chunks: Iterable[bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".shinsa-{secrets.token_hex(6)}.tmp")
    try:
        with temporary_path.open("xb") as file:
            if path.exists():
                shutil.copymode(path, temporary_path)
            file.writelines(chunks)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_file(target: OutputPath, chunks: Iterable[bytes]) -> None:
    """Replaces a regular file atomically, and streams `chunks` into any other `target`, such as a pipe."""
    path = Path(target).expanduser()
    check_output(path)
    try:
        descriptor = _find_standard_stream(path)
        if descriptor is None and (path.is_file() or not path.exists()):
            _write_atomically(path.resolve(), chunks)
            return
        sys.stdout.flush()
        with path.open("wb") if descriptor is None else os.fdopen(os.dup(descriptor), "wb") as file:
            file.writelines(chunks)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror}.") from None

"""Reads and decodes data files from local paths and fsspec URLs."""

import io
import re
import zlib
from pathlib import Path
from typing import TextIO

from shinsa.core import InputError, Message, describe_error, suggest_name
from shinsa.core.output_guard import check_input

MAX_BYTES = 2**30

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")
_ENCODINGS = {"utf_8": "UTF-8", "utf_16": "UTF-16", "cp932": "Shift_JIS", "cp1252": "Windows-1252"}


def is_url(name: str) -> bool:
    return bool(_URL.match(name))


def get_file_name(source: str) -> str:
    """Returns the last part of a path or URL, without `.gz`."""
    return Path(source.partition("?")[0] if is_url(source) else source).name.removesuffix(".gz")


def redact_url(source: str) -> str:
    """Returns `source` without a URL's credentials and query, for messages and stored runs."""
    return re.sub(r"//[^/]*@", "//", source.partition("?")[0]) if is_url(source) else source


def read_bytes(source: str) -> bytes:
    """Reads a file of at most `MAX_BYTES`, measured after gzip decompression."""
    content = _read_url(source) if is_url(source) else read_local_file(Path(source).expanduser())
    if content.startswith(b"\x1f\x8b") and len(content) <= MAX_BYTES:
        content = _decompress(content, redact_url(source))
    if len(content) > MAX_BYTES:
        raise _create_size_error(redact_url(source))
    return content


def open_text(content: bytes, name: str, notes: list[str]) -> TextIO:
    from charset_normalizer import from_bytes

    # threshold=100 accepts any text, however unusual. Valid UTF-8 is always decoded as UTF-8.
    matches = from_bytes(content, cp_isolation=list(_ENCODINGS), threshold=100, preemptive_behaviour=False)
    match = max(matches, key=lambda match: match.encoding == "utf_8", default=None)
    if match is None:
        raise InputError(Message(t"{name}: not text in {', '.join(_ENCODINGS.values())}. Save it as UTF-8."))
    if not match.encoding.startswith("utf"):
        notes.append(Message(t"{name}: read as {_ENCODINGS[match.encoding]}."))
    return io.TextIOWrapper(io.BytesIO(content), match.encoding.replace("utf_8", "utf_8_sig"), newline="")


def create_missing_file_error(path: Path) -> InputError:
    return InputError(
        Message(t"{path}: no such file.{suggest_name(path.name, sorted(p.name for p in path.parent.glob('*')))}")
    )


def read_local_file(path: Path) -> bytes:
    """Reads a file or pipe of at most `MAX_BYTES`."""
    check_input(path)
    try:
        if path.stat().st_size > MAX_BYTES:
            raise _create_size_error(str(path))
        with path.open("rb") as file:
            content = file.read() if path.is_file() else file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise create_missing_file_error(path) from None
    except OSError as error:
        raise InputError(Message(t"{path}: cannot be read: {error.strerror}.")) from None
    if len(content) > MAX_BYTES:
        raise _create_size_error(str(path))
    return content


def _read_url(url: str) -> bytes:
    import fsspec

    try:
        with fsspec.open(url, "rb", expand=False) as file:
            content: bytes = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise InputError(Message(t"{redact_url(url)}: no such file.")) from None
    except Exception as error:  # each backend has errors of its own, and a missing one says what to install
        raise InputError(
            Message(t"{redact_url(url)}: cannot be read: {describe_error(error).replace(url, redact_url(url))}")
        ) from None
    return content


def _decompress(content: bytes, name: str) -> bytes:
    import gzip

    try:
        with gzip.open(io.BytesIO(content)) as file:
            # Check the decompressed size first, so that a small archive cannot exhaust memory.
            if file.seek(MAX_BYTES + 1) > MAX_BYTES:
                raise _create_size_error(name)
        return gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(Message(t"{name}: a broken gzip file: {error}.")) from None


def _create_size_error(name: str) -> InputError:
    return InputError(Message(t"{name}: larger than the limit of {MAX_BYTES // 2**30} GiB for a data file. Split it."))

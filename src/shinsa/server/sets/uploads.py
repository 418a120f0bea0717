"""Reads an uploaded case file."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory

from shinsa.core import Config, InputError, Message, Suite
from shinsa.core.messages import get_error_message
from shinsa.formats.media_files import ALLOW_MEDIA_HINT
from shinsa.formats.sources import inspect_file, load_suites
from shinsa.server.jobs.validation import INLINE_MEDIA_MESSAGE, validate_cases

_FILE_NAME = re.compile(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]*\.\w+")
_MAX_NAME_BYTES = 240


def is_file_name(name: str) -> bool:
    return bool(_FILE_NAME.fullmatch(name)) and len(name.encode()) <= _MAX_NAME_BYTES


def read_upload(name: str, content: bytes, *, recorded: bool | None = None) -> Suite:
    """Reads any format that `shinsa check` does, in an empty directory so that it can reference no other file."""
    if not is_file_name(name):
        raise InputError(Message(t"{name[:80]!r} is not a file name with an extension, such as cases.jsonl."))
    with TemporaryDirectory() as directory:
        path = Path(directory).resolve() / name
        path.write_bytes(content)
        # The temporary path is removed from messages and ids: it is private, and ids must be stable.
        directory_prefix = str(path).removesuffix(name)
        try:
            loaded = inspect_file(str(path)) if recorded is None else load_suites([str(path)], recorded=recorded)
        except InputError as error:
            raise InputError(
                get_error_message(error).replace(directory_prefix, "").replace(ALLOW_MEDIA_HINT, INLINE_MEDIA_MESSAGE)
            ) from None
    if isinstance(loaded, Config):
        raise InputError(Message(t"{name}: is a config, not a set of cases. Give it as the evaluation's config."))
    [suite] = loaded
    for case in suite.cases:
        case.id = name if path.parent.name in case.id else case.id
    validate_cases(suite.cases, name)
    notes = [note.replace(directory_prefix, "") for note in suite.notes]
    return Suite(name if path.parent.name in suite.id else suite.id, suite.cases, source=name, notes=notes)

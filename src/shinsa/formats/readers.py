"""The registry of readers, which turn a file, a URL or a Python object into cases."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from shinsa.core import InputError, Message, Session, ShinsaError, Suite, describe_error
from shinsa.core.reasoning import separate_case_reasoning
from shinsa.formats.files import get_file_name, open_text, read_bytes, redact_url
from shinsa.plugins import PluginSpec, Registry, warn_once


@dataclass
class DataSource:
    """The data that a user named, with the options for reading it."""

    value: Any
    """A path or URL, or the object that was passed in Python."""
    media_roots: Sequence[Path] = ()
    recorded: bool | None = None
    """True if the cases must have responses, False if an agent will produce them, and None if either is valid."""
    initial_session: Session | None = None
    has_config: bool = False
    """Whether the user gave a config, which replaces the one in a results file."""
    may_be_adk_file: bool = False
    """Whether to look for ADK's eval sets, results and configs."""

    @cached_property
    def location(self) -> str:
        """The path or URL. It is empty for a Python object."""
        return os.fspath(self.value) if isinstance(self.value, str | os.PathLike) else ""

    @property
    def file_name(self) -> str:
        """The last part of `location`, without `.gz`."""
        return get_file_name(self.location)

    def read_bytes(self) -> bytes:
        """Returns the file's content, decompressed if it is gzip."""
        return read_bytes(self.location.removeprefix("file://"))

    def read_text(self) -> str:
        """Returns the file's text, decoded from UTF-8, UTF-16, Shift_JIS or Windows-1252."""
        return open_text(self.read_bytes(), redact_url(self.location), []).read()


@runtime_checkable
class Reader(Protocol):
    """Reads one data format."""

    def can_read(self, source: DataSource) -> bool: ...

    def read_cases(self, source: DataSource) -> Suite | Iterable[Any]:
        """Returns a Suite, or items as in a list given to `shinsa.evaluate`: rows (dicts), prompts or cases."""
        ...


def _create_reader(_name: str, plugin: Any) -> Reader:
    reader = plugin() if isinstance(plugin, type) else plugin
    if not isinstance(reader, Reader):
        raise TypeError("a reader must have the methods can_read and read_cases")
    return reader


READERS: Registry[Reader] = Registry(
    "shinsa.readers",
    {
        "shinsa.adk": PluginSpec("shinsa.formats.sources:ADK_FILE_READER"),
        "shinsa.annotations": PluginSpec("shinsa.formats.step_files.reader:ANNOTATION_READER"),
        "shinsa.table": PluginSpec("shinsa.formats.data:TABLE_READER"),
    },
    _create_reader,
)


def read_source(source: DataSource) -> Suite | list[Any]:
    """Returns the result of the first reader that accepts `source`. Plugins are tried before built-in readers."""
    source_name = redact_url(source.location) or "data"
    for name, reader in READERS.load_plugins():
        if not _is_accepted(name, reader, source):
            continue
        try:
            result = reader.read_cases(source)
            if isinstance(result, Suite) and not READERS.is_builtin(name):
                result.cases = list(map(separate_case_reasoning, result.cases))
            return result if isinstance(result, Suite) else list(result)
        except Exception as error:
            if READERS.is_builtin(name):
                raise
            if isinstance(error, InputError) and not str(error).startswith(f"{source_name}:"):
                raise InputError(Message(t"{source_name}: {error}")) from error
            if isinstance(error, ShinsaError):
                raise
            raise InputError(Message(t"{source_name}: the reader {name!r} failed: {describe_error(error)}")) from error
    raise InputError(Message(t"{source_name}: no reader accepts it."))


def _is_accepted(name: str, reader: Reader, source: DataSource) -> bool:
    try:
        return reader.can_read(source)
    except Exception as error:
        warn_once(f"The reader {name!r} is skipped, because its can_read failed: {describe_error(error)}")
        return False

"""Prevents an operation from replacing one of its own input files, or a file of the store, with an output."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from shinsa.core.errors import InputError
from shinsa.core.messages import Message


@dataclass
class _DeclaredOutput:
    path: Path
    is_input: bool = False


_outputs: ContextVar[tuple[_DeclaredOutput, ...]] = ContextVar("outputs", default=())
_store_patterns: dict[Path, Sequence[str]] = {}


def protect_store_files(directory: Path, patterns: Sequence[str]) -> None:
    """Makes `check_output` refuse the paths in `directory` that match a glob in `patterns`, and their descendants."""
    _store_patterns[directory.resolve()] = patterns


def _is_store_file(path: Path) -> bool:
    return any(
        candidate.is_relative_to(directory) and any(map(candidate.relative_to(directory).full_match, patterns))
        for directory, patterns in _store_patterns.copy().items()
        if path.is_relative_to(directory)
        for candidate in (path, *path.parents)
    )


@contextmanager
def declare_outputs(*targets: str | os.PathLike[str] | None) -> Iterator[None]:
    """Within the block, `check_input` refuses the regular files among `targets`."""
    paths = (Path(target).expanduser() for target in targets if target is not None)
    token = _outputs.set((*_outputs.get(), *(_DeclaredOutput(path) for path in paths if path.is_file())))
    try:
        yield
    finally:
        _outputs.reset(token)


def check_input(source: str | os.PathLike[str] | None) -> None:
    """Raises InputError if `source` is a declared output, under any name or link."""
    for output in _outputs.get():
        if source and (path := Path(source)).is_file() and output.path.is_file() and path.samefile(output.path):
            output.is_input = True
            check_output(output.path)


def check_output(path: Path) -> None:
    """Raises InputError if `path` belongs to the store, or if `check_input` has refused it."""
    if _is_store_file(path.resolve()):
        raise InputError(Message(t"{path} belongs to the store in SHINSA_HOME. Choose another output path."))
    if any(output.is_input and output.path == path for output in _outputs.get()):
        raise InputError(Message(t"{path} is an input, and the output would replace it. Choose another output path."))

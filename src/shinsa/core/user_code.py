"""Distinguishes the user's source files from libraries, and imports them without the bytecode cache."""

import site
import sys
import sysconfig
from collections.abc import Iterable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import ClassVar

type FileVersions = dict[str, tuple[int, int] | None]

_LIBRARY_DIRECTORIES = [
    *map(Path, (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))),
    Path(__file__).parents[1],
]
APPENDED_PATHS: set[str] = set()
"""The entries that Shinsa has added to `sys.path` to import the user's code in this process."""


class UncachedSourceLoader(SourceFileLoader):
    """Compiles the source. A `.pyc` file is stale after an edit of the same size within the same second."""

    file_versions: ClassVar[FileVersions] = {}
    """The version of each file when this process last compiled it."""

    def get_code(self, fullname: str | None) -> CodeType:
        self.file_versions.update(get_file_versions([self.path]))
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


def is_library_path(path: str | Path) -> bool:
    """Whether `path` is in the standard library, an installed package or Shinsa."""
    parts = Path(path).parts
    return "site-packages" in parts or any(parts[: len(d.parts)] == d.parts for d in _LIBRARY_DIRECTORIES)


def list_inherited_paths() -> list[str]:
    """Returns `sys.path` for a worker, without the directories of other agents and metrics."""
    return [str(Path(entry).absolute()) for entry in sys.path if entry not in APPENDED_PATHS]


def get_file_versions(files: Iterable[str]) -> FileVersions:
    """Returns each file's modification time and size, or None if it no longer exists."""
    versions: FileVersions = {}
    for file in files:
        try:
            status = Path(file).stat()
            versions[file] = status.st_mtime_ns, status.st_size
        except OSError:
            versions[file] = None
    return versions

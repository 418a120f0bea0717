"""Selects the files that an agent needs: its directory, and the modules and data files that its code names."""

import glob
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from shinsa.agents.source_files import choose_working_directory
from shinsa.core import InputError
from shinsa.host.client.code_references import MODULE_FILE, CodeReferences, PathReference, scan_code, scan_config

IGNORE_FILES = (".gitignore", ".gcloudignore", ".ae_ignore")
"""As in `adk deploy`. A later file's patterns take precedence."""
_GENERATED_DIRECTORIES = ("__pycache__", "node_modules")
_AGENT_FILES = ("agent.py", "root_agent.yaml", ".agent_engine_config.json")
_CONFIG_SUFFIXES = (".yaml", ".yml")
_DOTENV_NAME = re.compile(r"\.env(\..+)?|.+\.env")


def normalize_path(path: Path) -> Path:
    """Returns the absolute path without `..`. Symbolic links are kept, because code names a file by its link."""
    return Path(os.path.normpath(path.absolute()))


class FileSet:
    """The files to upload. Its methods raise InputError for a file that the code needs and that cannot be uploaded."""

    def __init__(
        self, location: Path | None, own_directory: Path | None, search_paths: Iterable[Path], is_mirror: bool = False
    ) -> None:
        """`location` is the directory of the agent's entry point, and `search_paths` are where its imports resolve.

        With `is_mirror`, the set is a temporary copy for one run, and nothing excludes a file that the code names.
        """
        self.paths: set[Path] = set()
        self.output_directories: set[Path] = set()
        """Existing directories in which the code writes files. They are created, without their content."""
        self.ignored: dict[Path, str] = {}
        """The reason why each path is excluded, such as the name of an ignore file."""
        self.approved_paths: set[Path] = set()
        """Paths that the user named, which may be uploaded whatever excludes them."""
        self.dotenv_files: set[Path] = set()
        """Variable files that the code names. They are never uploaded."""
        self.import_roots: set[Path] = set()
        """Directories that are on `sys.path` here, and would not be in an instance."""
        self.absolute_paths: set[str] = set()
        """Existing paths that the code names from `/` or `~/`. They are never uploaded."""
        self._is_mirror = is_mirror
        self.working_directory = choose_working_directory(location) if location else Path.cwd()
        self.uses_working_directory = False
        self._own_directory = own_directory
        self._ancestors = {Path.cwd(), *Path.cwd().parents}
        self._ancestors.update([location, *location.parents] if location else [])
        self._search_paths = list(dict.fromkeys(search_paths))
        self._scanned: dict[object, CodeReferences] = {}
        self._pending: list[tuple[Path | None, CodeReferences]] = []
        self._read_ignore_files = cache(_read_ignore_files)

    @property
    def variable_names(self) -> set[str]:
        """The environment variables that the code reads."""
        scanned = self._scanned.values()
        has_computed_variable = any(references.has_computed_variable for references in scanned)
        return {
            name
            for references in scanned
            for name in references.variable_names | (references.constant_names if has_computed_variable else set())
        }

    @property
    def conditional_names(self) -> set[str]:
        """The `variable_names` that the code reads only inside a branch."""
        scanned = self._scanned.values()
        unconditional_names = (references.variable_names - references.conditional_names for references in scanned)
        return {name for references in scanned for name in references.conditional_names}.difference(
            *unconditional_names
        )

    def add_directory(self, directory: Path) -> None:
        """Adds a directory that the user named. Only the ignore files inside it apply."""
        self.paths.update(self.list_files(directory, directory))

    def add_module(self, file: Path) -> None:
        """Adds a module or an agent config, with everything that it names, transitively."""
        self._queue_file(file)
        self._add_pending()

    def add_code(self, source: str) -> None:
        """Adds everything that `source` names. It has no file, so its paths are relative to the working directory."""
        self._pending.append((None, self._scanned.setdefault(source, scan_code(source))))
        self._add_pending()

    def add_variable_paths(self, variables: Mapping[str, str]) -> None:
        """Adds the relative paths that are values of the `variables` that the code reads."""
        self.add_named_paths(variables[name] for name in sorted(self.variable_names & variables.keys()))

    def add_named_paths(self, values: Iterable[str]) -> None:
        """Adds each of `values` that is a path relative to the working directory."""
        paths = [PathReference(glob.escape(value), 0, "/" in value) for value in values if value.isprintable()]
        self._pending.append((None, CodeReferences(paths=paths)))
        self._add_pending()

    def list_files(self, directory: Path, ignore_root: Path | None = None) -> Iterator[Path]:
        """Yields the files that are neither hidden nor ignored. Without `ignore_root`, other agents are skipped."""
        for parent, subdirectories, names in os.walk(directory, followlinks=True):
            path = Path(parent)
            is_cycle = path.is_symlink() and path.parent.resolve().is_relative_to(path.resolve())
            if is_cycle or "pyvenv.cfg" in names or (ignore_root is None and self._find_other_agent(path)):
                subdirectories.clear()
                continue
            subdirectories[:] = [
                name
                for name in subdirectories
                if name not in _GENERATED_DIRECTORIES and self._is_included(path / name, ignore_root)
            ]
            yield from (path / name for name in names if self._is_included(path / name, ignore_root))

    def _is_included(self, path: Path, ignore_root: Path | None) -> bool:
        if path.name.startswith(".") or not (path.is_file() or path.is_dir()):
            return False
        if ignore_file := self._find_ignore_file(path, ignore_root):
            self.ignored[path] = ignore_file
        return not ignore_file

    def _find_ignore_file(self, path: Path, ignore_root: Path | None = None) -> str | None:
        """Returns the name of the ignore file that excludes `path`. A nearer file's patterns take precedence."""
        if self._is_mirror and ignore_root is None:
            return None
        roots = [ignore_root] if ignore_root else [self._own_directory, Path.cwd(), *self._search_paths]
        root = next((root for root in roots if root and root in path.parents), path.parent)
        for directory in path.parents[: len(path.parents) - len(root.parents)]:
            relative_path = path.relative_to(directory).as_posix() + ("/" if path.is_dir() else "")
            for name, spec in reversed(self._read_ignore_files(directory)):
                if (is_ignored := spec.check_file(relative_path).include) is not None:
                    return name if is_ignored else None
        return None

    def _find_other_agent(self, path: Path) -> Path | None:
        """Returns the directory of another agent that contains `path`."""
        if self._is_mirror or (self._own_directory and path.is_relative_to(self._own_directory)):
            return None
        directories = (directory for directory in (path, *path.parents) if directory not in self._ancestors)
        return next(filter(self._is_agent_directory, directories), None)

    def _is_agent_directory(self, directory: Path) -> bool:
        """A sibling package counts as an agent unless it is imported, because an agent's files can have any names."""
        if any((directory / name).is_file() for name in _AGENT_FILES):
            return True
        package_file = directory / "__init__.py"
        return directory.parent in self._ancestors and package_file.is_file() and package_file not in self._scanned

    def _queue_file(self, file: Path) -> None:
        # A package that uses lazy_loader reads its stub file at run time.
        self.paths.update([file, *filter(Path.is_file, [file.with_suffix(".pyi")])])
        if file not in self._scanned:
            content = file.read_bytes()
            references = scan_code(content) if file.suffix == ".py" else scan_config(content.decode(errors="replace"))
            self._scanned[file] = references
            self._pending.append((file, references))

    def _add_pending(self) -> None:
        while self._pending:
            file, references = self._pending.pop()
            for module_file in (item for name in references.modules for item in self._resolve_module(name, file)):
                if self._check_reference(module_file, file, 0, references):
                    self._queue_file(module_file)
            if file and references.has_computed_import:
                for module_file in self._list_modules(file.parent):
                    self._queue_file(module_file)
            for reference in references.paths:
                for path in self._resolve_path(reference, file):
                    self._add_data(path, file, reference, references)
            for reference in references.output_directories:
                if not reference.pattern.startswith(("/", "~", "*")):
                    self.output_directories.update(filter(Path.is_dir, self._resolve_path(reference, file)))

    def _list_modules(self, package: Path) -> list[Path]:
        is_shared = package in self._ancestors and package != self._own_directory
        return [] if is_shared else [file for file in self.list_files(package) if file.suffix == ".py"]

    def _resolve_module(self, name: str, importer: Path | None) -> Iterator[Path]:
        """Yields the local files that importing `name` runs."""
        parts = name.lstrip(".").split(".")
        level = len(name) - len(name.lstrip("."))
        if level:
            directories = list(importer.parents[level - 1 : level]) if importer else []
        elif parts[0] in ("shinsa", *sys.stdlib_module_names):
            return
        else:
            python_paths = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
            directories = [*self._search_paths, *(normalize_path(Path(entry)) for entry in python_paths)]
        for directory in directories:
            if files := list(self._iter_module_files(directory, parts, is_package=bool(level))):
                self.uses_working_directory |= directory == Path.cwd()
                if not level and directory not in self._search_paths:
                    self.import_roots.add(directory)
                yield from files
                return

    def _iter_module_files(self, directory: Path, parts: list[str], is_package: bool) -> Iterator[Path]:
        if is_package and (directory / "__init__.py").is_file():
            yield directory / "__init__.py"
        if parts[:1] == ["*"]:
            yield from self._list_modules(directory)
        elif parts and parts[0].isidentifier():
            module = directory / f"{parts[0]}.py"
            if module.is_file() and not (directory / parts[0] / "__init__.py").is_file():
                yield module
            elif (directory / parts[0]).is_dir():
                yield from self._iter_module_files(directory / parts[0], parts[1:], is_package=True)

    def _resolve_path(self, reference: PathReference, file: Path | None) -> Iterator[Path]:
        """Yields the existing paths that `reference` may name."""
        pattern = re.sub(r"(/\*+)+$|/$", "", re.sub(r"(?<!/)\*+", "*", reference.pattern))
        if pattern.startswith(("/", "~/")):
            prefix = re.sub(r"/[^/]*\*.*", "", pattern)
            if prefix.strip("/~") and os.path.exists(os.path.expanduser(prefix)):  # noqa: PTH110, PTH111  # Never raise.
                self.absolute_paths.add(prefix)
        if pattern.startswith("~/"):
            if not self._is_mirror and (path := Path(pattern).expanduser()).is_file():
                yield path
            return
        has_unknown_base = pattern.startswith("*")
        if pattern.startswith(MODULE_FILE):
            pattern = os.path.relpath(os.path.normpath(f"{file}/{pattern[1:]}"), file.parent) if file else "*"
            bases = [file.parent] if file else []
        else:
            pattern = re.sub(r"^\*(/\*|/\.\.)*/", "", pattern)
            if not pattern.strip("./") or pattern.startswith(("*", "/")) or MODULE_FILE in pattern:
                return
            parents = [] if not file else file.parents if has_unknown_base else [file.parent]
            bases = [parent for parent in parents if any(map(parent.is_relative_to, self._search_paths))]
            bases = list(dict.fromkeys([*bases, self.working_directory]))
        if "*" in pattern and not reference.may_be_directory:
            return
        for base in bases:
            paths = [normalize_path(base / name) for name in self._glob(base, pattern)]
            paths = [path for path in paths if reference.may_be_directory or ("." in path.name and path.is_file())]
            self.uses_working_directory |= bool(paths) and base == Path.cwd()
            yield from paths
            if paths and has_unknown_base:
                return

    def _glob(self, base: Path, pattern: str) -> list[str]:
        """A wildcard matches no excluded file, and does not descend from a directory that contains other agents."""
        prefix, wildcard, remainder = pattern.partition("*")
        is_shared = normalize_path(base / prefix.rpartition("/")[0]) in self._ancestors
        if "/" in remainder and is_shared and not self._is_mirror:
            return []
        names = glob.glob(pattern, root_dir=base, recursive=True)  # noqa: PTH207  # Path.glob rejects some patterns.
        return [name for name in names if not wildcard or self._is_included(normalize_path(base / name), None)]

    def _add_data(self, path: Path, file: Path | None, reference: PathReference, references: CodeReferences) -> None:
        if _DOTENV_NAME.fullmatch(path.name) and path not in self.paths:
            self.dotenv_files.add(path)
        elif path in self._ancestors or path == self._find_other_agent(path) or ".git" in path.parts:
            return
        elif (
            reference.is_optional and (ignore_file := self._find_ignore_file(path)) and path not in self.approved_paths
        ):
            self.ignored[path] = ignore_file
        elif reference.pattern.startswith("~/"):
            if not references.checks_existence:
                raise InputError(
                    f"{_format_location(file, reference.line)} names {path}, and a deployed agent has its own home "
                    "directory. Move the file into the project."
                )
        elif self._check_reference(path, file, reference.line, references):
            if path.is_dir():
                self.paths.update(self.list_files(path))
            elif path.suffix in _CONFIG_SUFFIXES and file and file.suffix in _CONFIG_SUFFIXES:
                self._queue_file(path)
            elif path.is_file():
                self.paths.add(path)

    def _check_reference(self, path: Path, file: Path | None, line: int, references: CodeReferences) -> bool:
        """Returns whether `path` may be uploaded. Raises InputError if it may not, and the agent would miss it."""
        if path in self.paths or path in self.approved_paths:
            return True
        if ignore_file := self._find_ignore_file(path):
            self.ignored[path], cause = ignore_file, f"{ignore_file} excludes"
        elif path.suffix != ".py" and (other_agent := self._find_other_agent(path)):
            self.ignored[path], cause = f"belongs to {other_agent.name}", f"belongs to the agent {other_agent.name}"
        else:
            return True
        if ignore_file == ".ae_ignore" or (references.checks_existence and path.suffix != ".py"):
            return False
        raise InputError(
            f"{_format_location(file, line)} names {os.path.relpath(path)}, which {cause}, so the agent would not "
            "have it. Upload it with --extra-package, or list it in .ae_ignore if the agent does not need it."
        )


def _format_location(file: Path | None, line: int) -> str:
    return os.path.relpath(file) + (f", line {line}," if line else "") if file else "The agent's code or environment"


def _read_ignore_files(directory: Path) -> list[tuple[str, GitIgnoreSpec]]:
    specs = []
    for file in filter(Path.is_file, (directory / name for name in IGNORE_FILES)):
        try:
            lines = file.read_text(encoding="utf-8-sig").splitlines()
            specs.append((file.name, GitIgnoreSpec.from_lines(map(str.strip, lines))))
        except (ValueError, OSError) as error:
            raise InputError(f"{file} cannot be read as UTF-8 ignore patterns: {error}") from None
    return specs

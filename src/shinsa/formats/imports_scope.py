"""Gives the user's code in each directory its own modules within this process, and reloads them after an edit."""

import builtins
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from shinsa.core.user_code import APPENDED_PATHS, FileVersions, UncachedSourceLoader, get_file_versions, is_library_path
from shinsa.core.variables import get_run_variables

_lock = threading.RLock()


class _ScopedLoader(UncachedSourceLoader):
    def __init__(self, name: str, path: str, scope: ImportScope) -> None:
        super().__init__(name, path)
        self._scope = scope

    def exec_module(self, module: ModuleType) -> None:
        self._scope.module_names.add(self.name)
        self._scope.file_versions |= get_file_versions([self.path])
        # An import statement inside a function runs later, when another scope may be installed.
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._scope.import_module}
        super().exec_module(module)


class ImportScope:
    """The modules that code in `directories[0]` has imported from `directories`, which are searched in order.

    The modules keep their normal names. One scope at a time is installed in `sys.modules`.
    """

    _installed: ImportScope | None = None

    def __init__(self, directories: Sequence[Path]) -> None:
        self.directories = directories
        self.module_names: set[str] = set()
        self.file_versions: FileVersions = {}
        self.has_set_variables = False
        """Whether its modules changed `os.environ` when they were imported."""
        self._modules: dict[str, ModuleType] = {}
        self._appended_paths: list[str] = []

    def __reduce__(self) -> tuple[Any, ...]:
        """A metric that is pickled for another machine does not take its modules along."""
        return ImportScope, (self.directories,)

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Makes the imports inside the block use this scope's modules."""
        with _lock:
            if self in sys.meta_path:
                yield
                return
            if previous := ImportScope._installed:
                previous._uninstall()
            hidden_modules = self._remove_conflicting_modules()
            self._install()
            known_paths = set(APPENDED_PATHS)
            sys.meta_path.insert(0, self)
            try:
                yield
            finally:
                sys.meta_path.remove(self)
                self._appended_paths += [entry for entry in sys.path if entry in APPENDED_PATHS - known_paths]
                self._modules |= {name: sys.modules[name] for name in self.module_names if name in sys.modules}
                sys.modules.update(hidden_modules)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """The meta path finder's method. It leaves libraries to the standard finders."""
        if name.partition(".")[0] in sys.stdlib_module_names or (path and all(map(is_library_path, path))):
            return None
        spec = PathFinder.find_spec(name, path)
        if path is None and not (spec and spec.origin and is_library_path(spec.origin)):
            local_spec = PathFinder.find_spec(name, list(map(str, self.directories)))
            spec = local_spec if local_spec and local_spec.origin else spec
        if spec is None:
            return None
        location = Path(spec.origin or next(iter(spec.submodule_search_locations or ()), ""))
        if is_library_path(location) or not any(map(location.is_relative_to, self.directories)):
            return None
        if not isinstance(spec.loader, SourceFileLoader):
            if spec.origin is None:  # A namespace package caches its submodules as attributes.
                self.module_names.add(name)
            return None
        spec.loader = _ScopedLoader(name, spec.loader.path, self)
        return spec

    def import_module(self, name: str, *arguments: Any, **options: Any) -> ModuleType:
        """The `__import__` of this scope's modules."""
        root_name = name.partition(".")[0]
        level = arguments[3] if len(arguments) > 3 else options.get("level", 0)
        file = getattr(sys.modules.get(root_name), "__file__", None)
        is_library = not level and (root_name in sys.stdlib_module_names or (file and is_library_path(file)))
        with nullcontext() if is_library else self.activate():
            return builtins.__import__(name, *arguments, **options)

    def _install(self) -> None:
        ImportScope._installed = self
        sys.modules.update(self._modules)
        sys.path += [entry for entry in self._appended_paths if entry not in sys.path]
        APPENDED_PATHS.update(self._appended_paths)

    def _uninstall(self) -> None:
        for name, module in self._modules.items():
            if sys.modules.get(name) is module:
                del sys.modules[name]
        sys.path[:] = [entry for entry in sys.path if entry not in self._appended_paths]
        APPENDED_PATHS.difference_update(self._appended_paths)

    def _remove_conflicting_modules(self) -> dict[str, ModuleType]:
        """Removes and returns the caller's modules that have the name of another file in the first directory."""
        names = {name for name in self._modules if name in sys.modules}
        for entry in self.directories[0].iterdir():
            file = getattr(sys.modules.get(entry.stem), "__file__", None)
            is_module = file and (entry.suffix == ".py" or (entry / "__init__.py").is_file())
            if file and is_module and not is_library_path(file) and not Path(file).resolve().is_relative_to(entry):
                names.add(entry.stem)
        names.discard("__main__")
        conflicts = [name for name in tuple(sys.modules) if name.partition(".")[0] in names] if names else []
        return {name: sys.modules.pop(name) for name in conflicts}


_scopes: dict[tuple[object, ...], ImportScope] = {}


def get_import_scope(directories: Sequence[Path]) -> ImportScope:
    """Returns the scope for `directories` and the run's variables. It is new if one of its files has changed."""
    key = tuple(directories), tuple(get_run_variables().items())
    with _lock:
        scope = _scopes.get(key)
        if scope is None or scope.file_versions != get_file_versions(scope.file_versions):
            scope = _scopes[key] = ImportScope(directories)
        return scope


def create_source_loader(name: str, file: Path) -> SourceFileLoader:
    """Returns a loader for `file` in the active scope, if there is one."""
    scope = next((finder for finder in sys.meta_path if isinstance(finder, ImportScope)), None)
    return _ScopedLoader(name, str(file), scope) if scope else UncachedSourceLoader(name, str(file))

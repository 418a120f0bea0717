"""Imports user-defined Python objects by the path given in a config or on the command line."""

import hashlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from shinsa.core import InputError, Message, describe_error, suggest_name
from shinsa.core.user_code import APPENDED_PATHS
from shinsa.core.variables import export_variables
from shinsa.formats.imports_scope import ImportScope, create_source_loader, get_import_scope

_FILE_MODULE_PREFIX = "_shinsa_file_"


def import_isolated(path: str, search: Sequence[Path] = ()) -> tuple[Any, ImportScope]:
    """Like `import_object`, but shares no module with code from another directory, and imports an edited file again.

    The code sees the run's variables while it is imported, and cannot change this process's environment.
    """
    directories = _list_directories(search)
    source = path.rpartition(":")[0] or path
    root_name = source.partition(".")[0]
    files = [d / source for d in directories] if source.endswith(".py") else _list_root_files(root_name, directories)
    if root := next((file.resolve() for file in files if file.is_file()), None):
        own_directories = [root.parent]
        while (own_directories[0] / "__init__.py").is_file() and own_directories[0].name.isidentifier():
            own_directories.insert(0, own_directories[0].parent)
        directories = list(dict.fromkeys([*own_directories, *directories]))
    scope = get_import_scope(directories)
    with scope.activate(), export_variables() as environment:
        imported = import_object(path, search)
        scope.has_set_variables |= os.environ != environment
    return imported, scope


def _list_directories(search: Sequence[Path]) -> list[Path]:
    return list(dict.fromkeys(directory.resolve() for directory in (Path.cwd(), *search)))


def import_object(path: str, search: Sequence[Path] = ()) -> Any:
    """Imports `pkg.mod.name`, `pkg.mod:name` or `file.py:name`.

    The lookup order is the working directory, each directory in `search`, those directories as packages, and
    `sys.path`.
    """
    directories = _list_directories(search)
    source, colon, attributes = path.rpartition(":")
    try:
        if source.endswith(".py"):
            target: Any = _import_file(source, directories)
        elif colon:
            target, _ = _import_longest(source.split("."), len(source.split(".")), directories)
        elif "." in path and not path.endswith(".py"):
            target, remainder = _import_longest(path.split("."), 1, directories)
            attributes = ".".join(remainder)
        else:
            raise InputError(Message("write it as module.name, module:name or file.py:name."))
    except (Exception, SystemExit) as error:
        raise InputError(Message(t"Cannot import {path!r}: {describe_error(error)}")) from error
    for name in filter(None, attributes.split(".")):
        if not hasattr(target, name):
            exports = [member for member in dir(target) if not member.startswith("_")]
            raise InputError(
                Message(t"Cannot import {path!r}: no attribute named {name!r}.{suggest_name(name, exports)}")
            )
        target = getattr(target, name)
    return target


def get_import_path(obj: Any) -> str | None:
    """Returns the import path of a function or class, or None if another process cannot import it.

    Objects defined in a script or notebook have none, because importing a script would run it again.
    """
    module = sys.modules.get(getattr(obj, "__module__", None) or "")
    name = getattr(obj, "__qualname__", "<unnamed>")
    if module is None or module.__name__ == "__main__" or "<" in name or hasattr(obj, "__self__"):
        return None
    file = getattr(module, "__file__", None)
    if file and (module.__name__.startswith(_FILE_MODULE_PREFIX) or "." not in module.__name__):
        return f"{Path(file).resolve()}:{name}"
    return f"{module.__name__}:{name}" if file else None


def is_local_code(path: str) -> bool:
    """Returns whether `path` names a top-level object in a file under the working directory, not in site-packages."""
    source, _, name = path.rpartition(":" if ":" in path else ".")
    cwd = Path.cwd().resolve()
    stem = Path(*source.split("."))
    modules = [root / file for root in (cwd, cwd.parent) for file in (f"{stem}.py", stem / "__init__.py")]
    files = [cwd / source] if source.endswith(".py") else modules
    match = next((file.resolve() for file in files if file.is_file()), None)
    return bool(match and name.isidentifier() and match.is_relative_to(cwd) and "site-packages" not in match.parts)


def _import_longest(names: list[str], min_depth: int, directories: list[Path]) -> tuple[ModuleType, list[str]]:
    """Imports the longest prefix of `names` that is a module, at least `min_depth` long. Also returns the remainder."""
    if not all(names):
        raise InputError(Message("write it as module.name, module:name or file.py:name."))
    module = _import_root_module(names[0], directories)
    for depth in range(1, len(names)):
        submodule_name = f"{module.__name__}.{names[depth]}"
        is_last = depth == len(names) - 1
        if depth >= min_depth and (
            (is_last and hasattr(module, names[depth]))
            or not hasattr(module, "__path__")
            or not (submodule_name in sys.modules or importlib.util.find_spec(submodule_name))
        ):
            return module, names[depth:]
        module = importlib.import_module(submodule_name)
    return module, []


def _list_root_candidates(name: str, directories: list[Path]) -> list[Path]:
    return [path / name for path in directories] + [path for path in directories if path.name == name]


def _list_root_files(name: str, directories: list[Path]) -> list[Path]:
    candidates = _list_root_candidates(name, directories)
    return [file for path in candidates for file in (path / "__init__.py", path.parent / f"{name}.py")]


def _import_root_module(name: str, directories: list[Path]) -> ModuleType:
    if file := next(filter(Path.is_file, _list_root_files(name, directories)), None):
        return _load_module(file)
    for module_path in _list_root_candidates(name, directories):
        if module_path.is_dir():
            append_sys_path(module_path.parent)
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        hint = suggest_name(name, sorted({file.stem for directory in directories for file in directory.glob("*.py")}))
        raise InputError(
            Message(t"no module {name!r} is installed or in {', '.join(map(str, directories))}.{hint}")
        ) from None


def _import_file(source: str, directories: list[Path]) -> ModuleType:
    file = next((directory / source for directory in directories if (directory / source).is_file()), None)
    if file is None:
        raise InputError(Message(t"there is no file {source} in {', '.join(map(str, directories))}."))
    return _load_module(file.resolve())


def _load_module(file: Path) -> ModuleType:
    """Imports `file` under its normal module name so that it runs once, or under a hashed name if that is in use."""
    module_path = file.parent if file.name == "__init__.py" else file.with_suffix("")
    if (
        (module_path.parent / "__init__.py").is_file()
        and module_path.name.isidentifier()
        and module_path.parent.name.isidentifier()
    ):
        append_sys_path(module_path.parent)
        package = _load_module(module_path.parent / "__init__.py")
        return importlib.import_module(f"{package.__name__}.{module_path.name}")
    append_sys_path(module_path.parent)
    name = module_path.name
    if "." in name or _find_module_file(name) != file.resolve():
        name = _FILE_MODULE_PREFIX + hashlib.sha256(bytes(file)).hexdigest()[:12]
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, file, loader=create_source_loader(name, file))
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _find_module_file(name: str) -> Path | None:
    if name in sys.modules:
        origin = getattr(sys.modules[name], "__file__", None)
    else:
        origin = getattr(importlib.util.find_spec(name), "origin", None)
    return Path(origin).resolve() if origin else None


def append_sys_path(directory: Path) -> None:
    """Appends `directory`, so that a user's `types.py` or `openai.py` cannot shadow a library."""
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
        APPENDED_PATHS.add(str(directory))
    importlib.invalidate_caches()

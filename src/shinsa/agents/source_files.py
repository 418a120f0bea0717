"""Imports an agent's package, reads its `.env`, and finds the source file of an agent object."""

import hashlib
import importlib
import importlib.machinery
import importlib.util
import os
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from shinsa.core import InputError, Message
from shinsa.core.secrets import register_secrets
from shinsa.core.user_code import UncachedSourceLoader
from shinsa.formats.imports import append_sys_path

_PATH_LITERAL = r"""[rf]?["'](?P<path>(?:\.{1,2}/)*\w[^"'\n{*]{0,80})["'{*]"""
"""A relative path in a string literal, up to any placeholder or wildcard."""
_PATH_ARGUMENT = re.compile(
    rf"\b(?:open|Path|connect|read_\w+|path\.join|listdir|glob\.glob)\(\s*(?:{_PATH_LITERAL}|(?P<name>\w+)\s*[,)])"
)
"""A literal or a variable as the first argument of a function that takes a path."""
_PATH_ASSIGNMENT = re.compile(rf"\b(?P<name>\w+)(?:: \w+)? ?= ?{_PATH_LITERAL}")


class SourceLocation(NamedTuple):
    """A target, split as `source:attribute`."""

    source: str
    attribute: str
    path: Path | None
    """The absolute path, if `source` is an agent's directory or file."""
    is_module: bool
    """Whether `source` can be a module name."""


def import_directory(directory: Path, module: str = "__init__") -> ModuleType:
    """Imports `directory` as a package, with or without `__init__.py`, and returns it or its submodule `module`."""
    directory = directory.resolve()
    root = directory
    while (root.parent / "__init__.py").is_file() and root.name.isidentifier() and root.parent.name.isidentifier():
        root = root.parent
    for search_path in (directory, directory.parent, root.parent, Path.cwd()):
        append_sys_path(search_path)
    names = [
        _import_root_package(root),
        *directory.relative_to(root).parts,
        *([] if module == "__init__" else [module]),
    ]
    return importlib.import_module(".".join(names))


def find_nearest_dotenv(directory: Path) -> Path | None:
    """Returns the nearest `.env` in `directory` or its ancestors."""
    if os.environ.get("ADK_DISABLE_LOAD_DOTENV", "").lower() in ("1", "true"):
        return None
    return next((parent / ".env" for parent in (directory, *directory.parents) if (parent / ".env").is_file()), None)


def read_nearest_dotenv(directory: Path) -> dict[str, str]:
    """Returns the variables of the nearest `.env`, and registers their secrets for redaction."""
    if (file := find_nearest_dotenv(directory)) is None:
        return {}
    from dotenv.main import DotEnv

    try:
        values = DotEnv(file, encoding="utf-8-sig", override=False).dict()
    except UnicodeDecodeError:
        raise InputError(Message(t"{file} is not UTF-8 text.")) from None
    variables = {name: value for name, value in values.items() if value is not None}
    register_secrets(variables)
    return variables


def read_agent_variables(reference: str | None) -> dict[str, str]:
    """Returns the `.env` variables of the agent that a stored run names, which may hold the key of its judge."""
    paths = [Path(reference), Path(reference.rpartition(":")[0])] if reference else []
    path = next((path for path in paths if path.is_absolute() and path.exists()), None)
    return read_nearest_dotenv(path if path.is_dir() else path.parent) if path else {}


def choose_working_directory(directory: Path) -> Path:
    """Returns the working directory for the agent whose source is in `directory`.

    It is `directory` if the source opens a relative path that exists there, and none that exists only in the current
    directory. Otherwise it is the current directory.
    """
    current_directory = Path.cwd()
    if directory == current_directory:
        return directory
    files = (file for file in directory.glob("*.py") if file.is_file() and os.access(file, os.R_OK))
    sources = (file.read_text("utf-8", "replace") for file in files)
    paths = _collect_opened_paths("\n".join(sources))
    own_paths = {path for path in paths if (directory / path).exists()}
    has_outside_path = any((current_directory / path).exists() for path in paths - own_paths)
    return directory if own_paths and not has_outside_path else current_directory


def _collect_opened_paths(source: str) -> set[str]:
    """Returns the relative paths that `source` opens, as literals or through a variable that is assigned one."""
    arguments = list(_PATH_ARGUMENT.finditer(source))
    names = {match["name"] for match in arguments}
    assignments = [match for match in _PATH_ASSIGNMENT.finditer(source) if match["name"] in names]
    return {match["path"] for match in (*arguments, *assignments) if match["path"]}


def find_object_location(target: Any) -> tuple[str | None, Path | None]:
    """Returns `file.py:name` and the directory of a module-level object, or Nones for one defined in `__main__`."""
    for name, module in tuple(sys.modules.items()):
        members = getattr(module, "__dict__", {})
        if members.get("__name__") == name != "__main__" and (file := members.get("__file__")):
            attribute = next((key for key, value in tuple(members.items()) if value is target), None)
            if attribute and file.endswith(".py"):
                return f"{Path(file).resolve()}:{attribute}", Path(file).resolve().parent
    return None, None


def _import_root_package(root: Path) -> str:
    """Imports `root` and returns its package name: the directory name, or a generated one if that is in use."""
    name = root.name
    if not name or "." in name or not _is_name_available(name, root):
        name = f"_shinsa_agent_{hashlib.sha256(bytes(root)).hexdigest()[:12]}"
    if name in sys.modules:
        return name
    if (root / "__init__.py").is_file():
        loader = UncachedSourceLoader(name, str(root / "__init__.py"))
        spec = importlib.util.spec_from_file_location(name, loader.path, loader=loader)
        assert spec
    else:
        spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(root)]
    package = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        if (root / "__init__.py").is_file() and spec.loader:
            spec.loader.exec_module(package)
    except BaseException:
        del sys.modules[name]
        raise
    return name


def _is_name_available(name: str, root: Path) -> bool:
    if name in sys.modules:
        return any(Path(entry).resolve() == root for entry in getattr(sys.modules[name], "__path__", ()))
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        return True
    origin = Path(spec.origin).resolve()
    is_library = name in sys.stdlib_module_names or "site-packages" in origin.parts
    return origin.parent == root or not is_library

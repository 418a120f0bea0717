"""Packs an agent for deployment: its files or its pickle, with the modules and data files that it needs."""

import inspect
import io
import os
import sys
import tarfile
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from shinsa.agents.source_files import read_nearest_dotenv
from shinsa.core import InputError, describe_error, suggest_name
from shinsa.core.hosting import Source
from shinsa.core.user_code import is_library_path
from shinsa.host.client.file_set import FileSet, normalize_path

MAX_BYTES = 350 * 1024 * 1024
"""The largest archive whose base64 encoding fits the server's request size limit."""
_ENTRY_FILES = ("__init__.py", "agent.py", "agent/__init__.py", "root_agent.yaml")


@dataclass(frozen=True)
class Upload:
    """An agent's source, and what it was built from."""

    source: Source
    files: dict[str, Path]
    """The local path of each name in the archive."""
    file_set: FileSet


def locate_agent(target: str) -> tuple[Path, str]:
    """Splits `target` into the agent's path and its `:name` suffix, which may be empty."""
    source, colon, attribute = target.rpartition(":")
    if not colon or Path(target).exists():
        source, colon, attribute = target, "", ""
    module = source.replace(".", "/")
    literal_path = Path(source).expanduser()
    candidates = (literal_path, Path(f"{module}.py"), Path(module))
    path = next(filter(Path.exists, candidates), None) if source else None
    if path is None or not (path.is_dir() or path.suffix in (".py", ".yaml", ".yml")):
        siblings = [item.name for item in literal_path.parent.glob("[!._]*") if item.is_dir() or item.suffix == ".py"]
        suggestion = suggest_name(literal_path.name, sorted(siblings))
        raise InputError(f"Cannot deploy {target!r}: the agent must be a directory or a .py file.{suggestion}")
    return normalize_path(path), colon + attribute


def get_agent_directory(path: Path) -> Path | None:
    """Returns the agent's directory, or None for a standalone file, whose sibling files may be unrelated."""
    if path.is_dir():
        return path
    is_package = path.name == "agent.py" or path.suffix != ".py" or (path.parent / "__init__.py").is_file()
    return path.parent if is_package else None


def select_agent_files(
    path: Path,
    extra_packages: Iterable[Path] = (),
    top_level_packages: Iterable[Path] = (),
    env_vars: Mapping[str, str] | None = None,
    *,
    is_mirror: bool = False,
) -> tuple[FileSet, Path, dict[Path, Path]]:
    """Returns the files of the agent at `path`, its import root, and the extra files that go to a new location."""
    location = path if path.is_dir() else path.parent
    own_directory = location if path.is_dir() or path.stem in ("agent", "__init__") or path.suffix != ".py" else None
    packages = [location] if get_agent_directory(path) else []
    is_sample = location.is_relative_to(Path(__file__).parents[2])  # The instance has Shinsa's own packages.
    while packages and not is_sample and (packages[-1].parent / "__init__.py").is_file():
        packages.append(packages[-1].parent)
    root = packages[-1].parent if packages else location
    search_paths = [root, Path.cwd(), *([location.parent] if packages else []), location]
    file_set = FileSet(location, own_directory, search_paths, is_mirror)
    extra_files = _list_extra_files(file_set, extra_packages, top_level_packages)
    if own_directory:
        file_set.add_directory(own_directory)
    entry_files = [location / name for name in _ENTRY_FILES] if path.is_dir() else [path]
    for file in filter(Path.is_file, [*entry_files, *(package / "__init__.py" for package in packages)]):
        file_set.add_module(file)
    file_set.add_variable_paths({**read_nearest_dotenv(location), **os.environ, **(env_vars or {})})
    return file_set, root, extra_files


def build_file_upload(
    path: Path,
    attribute: str,
    extra_packages: Iterable[Path],
    top_level_packages: Iterable[Path] = (),
    env_vars: Mapping[str, str] | None = None,
) -> Upload:
    """Packs the agent at `path`, with the layout of its files around the working directory.

    Each of `top_level_packages` is placed directly in the working directory, so that it is importable by its name.
    `env_vars` override the environment and the nearest `.env`, whose values may name data files.
    """
    location = path if path.is_dir() else path.parent
    file_set, root, extra_files = select_agent_files(path, extra_packages, top_level_packages, env_vars)
    current_directory = Path.cwd()
    directories = [root, *(file.parent for file in file_set.paths if not _find_import_roots(file_set, file))]
    is_related = root.is_relative_to(current_directory) or current_directory.is_relative_to(root)
    if file_set.uses_working_directory or (is_related and current_directory != current_directory.parent):
        directories.append(current_directory)
    base = Path(os.path.commonpath(directories))
    is_mirrored = file_set.working_directory in (*directories, location)
    relative_directory = file_set.working_directory.relative_to(base) if is_mirrored else Path()
    source = Source(
        entry=path.relative_to(base).as_posix() + attribute, working_directory=relative_directory.as_posix()
    )
    return _build_upload(source, file_set, base, extra_files)


def build_object_upload(agent: Any, extra_packages: Iterable[Path]) -> Upload:
    pickled, file_set, extra_files = pickle_object(agent, extra_packages)
    source = Source(pickled, python="{}.{}".format(*sys.version_info))
    return _build_upload(source, file_set, Path.cwd(), extra_files)


def pickle_object(
    agent: Any, extra_packages: Iterable[Path] = (), *, is_mirror: bool = False
) -> tuple[bytes, FileSet, dict[Path, Path]]:
    """Returns the pickle, the files that it needs, and the extra files that go to a new location."""
    import cloudpickle

    modules: set[str] = set()
    sources: list[str] = []

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, ModuleType):
                modules.add(value.__name__)
            elif isinstance(value, FunctionType) and _is_standalone(value, is_mirror):
                sources.extend(_iter_function_sources(value))
            elif isinstance(value, type | FunctionType):
                modules.add(value.__module__ or "")
            return super().reducer_override(value)

    pickled = io.BytesIO()
    try:
        Pickler(pickled).dump(agent)
    except Exception as error:
        raise InputError(
            f"The agent cannot be pickled ({describe_error(error)}). Deploy its directory or file."
        ) from None
    roots = {name: root for name in sorted(modules) if (root := find_user_package_root(name))}
    import_roots = [root.parent for root in roots.values()]
    file_set = FileSet(None, None, [*import_roots, Path.cwd()], is_mirror)
    file_set.import_roots.update(import_roots)
    extra_files = _list_extra_files(file_set, extra_packages, ())
    for name, root in roots.items():
        file = normalize_path(Path(sys.modules[name].__file__ or ""))
        package_files = (parent / "__init__.py" for parent in file.parents if parent.is_relative_to(root))
        for module_file in filter(Path.is_file, [file, *package_files]):
            file_set.add_module(module_file)
    for code in sources:
        file_set.add_code(code)
    return pickled.getvalue(), file_set, extra_files


def find_user_package_root(module: str) -> Path | None:
    """Returns the root package or file of a user's module, or None for a module that is installed."""
    file, parts = getattr(sys.modules.get(module), "__file__", None), module.split(".")
    if not file or parts[0] in ("__main__", "shinsa", *sys.stdlib_module_names):
        return None
    path = Path(file).absolute()
    if is_library_path(path):
        return None
    return [path, *path.parents][len(parts) - (path.stem != "__init__")]


def _is_standalone(function: FunctionType, includes_nested: bool) -> bool:
    """Returns whether `function` is pickled by value, and only its own source is scanned instead of its module."""
    module = function.__module__ or ""
    is_nested = "<locals>" in function.__qualname__ and function.__name__ != "<lambda>"
    return module == "__main__" or (includes_nested and is_nested and find_user_package_root(module) is not None)


def _iter_function_sources(function: FunctionType) -> Iterator[str]:
    """Yields the source of a script's or notebook's function, after assignments of the strings and paths it uses."""
    with suppress(OSError, ValueError):
        variables = inspect.getclosurevars(function)
        assignments = "".join(
            f"{name} = Path({str(value)!r})\n" if isinstance(value, Path) else f"{name} = {value!r}\n"
            for name, value in (*variables.globals.items(), *variables.nonlocals.items())
            if isinstance(value, str | Path) and name != "__file__"
        )
        yield assignments + textwrap.dedent(inspect.getsource(function))


def _list_extra_files(
    file_set: FileSet, extra_packages: Iterable[Path], top_level_packages: Iterable[Path]
) -> dict[Path, Path]:
    """Returns the files that go to a new location, by path in the working directory. Adds the rest to `file_set`."""
    moved_files: dict[Path, Path] = {}
    for package, is_top_level in (
        dict.fromkeys(extra_packages, False) | dict.fromkeys(top_level_packages, True)
    ).items():
        if not package.exists():
            raise InputError(f"The extra package {package} does not exist.")
        path = normalize_path(package)
        files = list(file_set.list_files(path, path)) if path.is_dir() else [path]
        if is_top_level or Path.cwd() not in path.parents:
            moved_files |= {file.relative_to(path.parent): file for file in files}
            file_set.approved_paths.update([path, *files])
        else:
            file_set.paths.update(files)
            file_set.approved_paths.add(path)
            file_set.uses_working_directory = True
    return moved_files


def _find_import_roots(file_set: FileSet, file: Path) -> list[Path]:
    return [root for root in file_set.import_roots if root in file.parents]


def _build_upload(source: Source, file_set: FileSet, base: Path, extra_files: dict[Path, Path]) -> Upload:
    """Adds the archive to `source`. Names are relative to `base`, and import roots merge into the working directory."""
    working_directory = Path(source.working_directory)
    files = {(working_directory / name).as_posix(): file for name, file in extra_files.items()}
    for file in file_set.paths:
        names = [working_directory / file.relative_to(root) for root in _find_import_roots(file_set, file)]
        if base in file.parents and (source.entry or not names or file.suffix != ".py"):
            names.append(file.relative_to(base))
        if not names:
            raise InputError(
                f"The agent's code names {file}, which is outside the working directory, so the agent would not have "
                "it. Deploy from a directory that contains it."
            )
        files |= {name.as_posix(): file for name in names}
    files = dict(sorted(files.items()))
    directories = {source.working_directory: file_set.working_directory} if working_directory.parts else {}
    directories |= {
        path.relative_to(base).as_posix(): path for path in file_set.output_directories if base in path.parents
    }
    source.archive = build_archive(directories | files)
    return Upload(source, files, file_set)


def build_archive(paths: Mapping[str, Path]) -> bytes:
    """Returns a gzipped tar of `paths` by name. A directory is added without its content."""
    sizes = {path: path.stat().st_size for path in paths.values() if path.is_file()}
    if (size := sum(sizes.get(path, 0) for path in paths.values())) > MAX_BYTES:
        largest = max(sizes, key=sizes.__getitem__)
        raise InputError(
            f"The agent's files are {size:,} bytes, over the limit of {MAX_BYTES:,}. The largest is {largest}."
        )
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1, dereference=True) as tar:
        for name, path in paths.items():
            tar.add(path, name, recursive=False)
    return buffer.getvalue()

"""Hashes the files and settings that define an agent or a custom metric, without importing it.

The files are the entry module, the project modules that it imports, and the text files that those name in a string.
"""

import ast
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from shinsa.agents.source_files import find_nearest_dotenv
from shinsa.core.secrets import is_credential
from shinsa.core.variables import copy_environment

MAX_FILES = 2000
MAX_DIRECTORY_ENTRIES = 500
MAX_FILE_BYTES = 10_000_000
_TEXT_SUFFIXES = {".md", ".txt", ".prompt", ".j2", ".jinja", ".jinja2", ".tmpl", ".xml", ".json", ".toml", ".ini"}
_YAML_SUFFIXES = {".yaml", ".yml"}
_DIRECTORY_ENTRY_FILES = ("__init__.py", "agent.py", "agent/__init__.py", "root_agent.yaml")
_RELATIVE_PATH = re.compile(r"(\.{1,2}/)*\w[\w./ -]{0,200}")
_WRITE_METHODS = {"write_text", "write_bytes", "touch", "unlink", "mkdir", "makedirs", "FileHandler"}
_MODEL_VARIABLE = re.compile(
    r"""(?:environ(?:\.get)?|getenv)[\[(]\s*["'](?P<name>\w*(?:MODEL|PROMPT|INSTRUCTION|TEMPERATURE)\w*)["']"""
)
_SAMPLE_CREDENTIAL = "A1b2C3d4E5f6G7h8"


def find_entry_files(reference: str, search_paths: Sequence[Path]) -> list[Path]:
    """Returns the existing files that `reference`, a path or a module with an optional `:name`, starts from."""
    source = reference.rpartition(":")[0] or reference
    for directory in search_paths:
        with suppress(OSError, ValueError):
            path = directory / source
            if path.is_file():
                return [path]
            if path.is_dir():
                return [path / name for name in _DIRECTORY_ENTRY_FILES if (path / name).is_file()]
    return list(_resolve_module(source, search_paths))


def compute_file_digests(entry_files: Iterable[Path], working_directory: Path) -> dict[str, str]:
    """Returns the digest of each file that `entry_files` depend on, by path. Installed packages are excluded."""
    pending = [file.resolve() for file in entry_files]
    roots = list(dict.fromkeys([working_directory, *(root for file in pending for root in file.parents[:2])]))
    digests: dict[str, str] = {}
    while pending and len(digests) < MAX_FILES:
        file = pending.pop().resolve()
        if str(file) in digests or "site-packages" in file.parts:
            continue
        with suppress(OSError):
            if file.stat().st_size <= MAX_FILE_BYTES:
                content = file.read_bytes()
                digests[str(file)] = hashlib.sha256(content).hexdigest()[:16]
                pending += _iter_dependencies(file, content, [file.parent, *roots])
    return digests


def compute_short_digest(value: str | None, salt: str) -> str:
    """Returns 16 bits, which detect a change but cannot identify a `value` that contains a secret."""
    return hashlib.sha256(f"{salt} {value}".encode()).hexdigest()[:4]


def compute_setting_digests(directory: Path, salt: str) -> dict[str, str]:
    """Returns a digest of the effective value of each setting in the nearest `.env`."""
    if (file := find_nearest_dotenv(directory)) is None:
        return {}
    from dotenv import dotenv_values

    environment = copy_environment()
    return {
        f"{name} in .env": compute_short_digest(environment.get(name, value), salt)
        for name, value in dotenv_values(file, encoding="utf-8-sig", interpolate=False).items()
        if _is_setting(name, value or "")
    }


def compute_variable_digests(files: Iterable[str], salt: str) -> dict[str, str]:
    """Returns a digest of each set environment variable from which `files` read a model, prompt or temperature.

    Other variables, such as a port or a CI job's id, may differ between the processes of one run.
    """
    environment = copy_environment()
    sources = (Path(file).read_text("utf-8", "replace") for file in files if file.endswith(".py"))
    names = {match["name"] for source in sources for match in _MODEL_VARIABLE.finditer(source)}
    return {
        f"${name}": compute_short_digest(environment[name], salt)
        for name in sorted(names & environment.keys())
        if _is_setting(name, environment[name])
    }


def _is_setting(name: str, value: str) -> bool:
    """Credentials are not settings, because they may be rotated."""
    return not (is_credential(name, value) or is_credential(name, _SAMPLE_CREDENTIAL) or name.startswith("SHINSA_"))


def _iter_dependencies(file: Path, content: bytes, roots: Sequence[Path]) -> Iterator[Path]:
    if file.suffix in _YAML_SUFFIXES:
        for token in set(re.findall(r"[\w./-]+\.\w+", content.decode(errors="replace"))):
            yield from _resolve_literal(token, roots)
    elif file.suffix == ".py":
        try:
            nodes = list(ast.walk(ast.parse(content)))
        except SyntaxError, ValueError, RecursionError:
            return
        for node in nodes:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    yield from _resolve_module(alias.name, roots)
            elif isinstance(node, ast.ImportFrom):
                bases = file.parents[node.level - 1 : node.level] if node.level else roots
                for alias in node.names:
                    yield from _resolve_module(f"{node.module or ''}.{alias.name}", bases)
        for literal in _collect_strings(nodes) - _collect_output_paths(nodes):
            yield from _resolve_literal(literal, roots)


def _resolve_module(name: str, roots: Sequence[Path]) -> Iterator[Path]:
    """Yields the file of each module and package along the dotted `name`."""
    for path in roots:
        for part in filter(str.isidentifier, name.split(".")):
            path /= part
            yield from filter(os.path.isfile, (path / "__init__.py", path.with_suffix(".py")))
            if not os.path.isdir(path):  # noqa: PTH112 - unlike Path.is_dir, it accepts any name
                break


def _resolve_literal(literal: str, roots: Sequence[Path]) -> Iterator[Path]:
    """Yields the text files that `literal` names, or that are in the directory that it names, and its module."""
    if not _RELATIVE_PATH.fullmatch(literal):
        return
    if "." in literal and "/" not in literal and Path(literal).suffix not in _TEXT_SUFFIXES | _YAML_SUFFIXES:
        yield from _resolve_module(literal, roots)
    for root in roots:
        with suppress(OSError):
            path = root / literal
            # A directory that contains the code may also contain datasets and reports.
            is_resource_directory = path.is_dir() and not any(r.is_relative_to(path.resolve()) for r in roots)
            files = islice(path.rglob("*"), MAX_DIRECTORY_ENTRIES) if is_resource_directory else [path]
            yield from (file for file in files if file.suffix in _TEXT_SUFFIXES | _YAML_SUFFIXES and file.is_file())


def _collect_strings(nodes: Iterable[ast.AST]) -> set[str]:
    return {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def _collect_output_paths(nodes: Sequence[ast.AST]) -> set[str]:
    """Returns the strings in the paths that the module writes to. Its logs and state are not part of its version."""
    target_nodes = [
        child
        for node in nodes
        if isinstance(node, ast.Call) and (target := _find_write_target(node))
        for child in ast.walk(target)
    ]
    variables = {node.id for node in target_nodes if isinstance(node, ast.Name)}
    for node in nodes:
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            if any(isinstance(target, ast.Name) and target.id in variables for target in targets):
                target_nodes += ast.walk(node.value)
    return _collect_strings(target_nodes)


def _find_write_target(call: ast.Call) -> ast.AST | None:
    """Returns the expression that contains the path that `call` writes to, or None if it writes to none."""
    name = call.func.attr if isinstance(call.func, ast.Attribute) else getattr(call.func, "id", "")
    if name in ("write_text", "write_bytes"):
        return call.func
    modes = _collect_strings([*call.args, *(keyword.value for keyword in call.keywords)]) if name == "open" else ()
    return call if name in _WRITE_METHODS or any(re.fullmatch(r"[wax][bt+]*|r[bt]?\+b?", m) for m in modes) else None

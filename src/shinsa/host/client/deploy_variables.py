"""Selects the environment variables that are deployed with an agent."""

import os
from collections.abc import Mapping, Set
from pathlib import Path
from typing import Any, NamedTuple

from shinsa.agents.source_files import find_nearest_dotenv, read_nearest_dotenv
from shinsa.core import InputError
from shinsa.formats.files import open_text, read_bytes
from shinsa.host.client.engine_config import CONFIG_FILENAME, EngineConfig
from shinsa.host.client.file_set import FileSet
from shinsa.host.variables import is_machine_variable

FORWARDED_PREFIXES = ("ADK_ENABLE_", "ADK_DISABLE_", "SHINSA_INLINE_AGENT", "TZ")
"""Feature flags and the time zone, which change how an agent runs although its code does not name them."""
_GOOGLE_ENDPOINT_VARIABLES = ("GOOGLE_GEMINI_BASE_URL", "GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_GENAI_USE_ENTERPRISE")
_ENDPOINT_VARIABLES = {
    "GOOGLE_API_KEY": _GOOGLE_ENDPOINT_VARIABLES,
    "GEMINI_API_KEY": _GOOGLE_ENDPOINT_VARIABLES,
    "OPENAI_API_KEY": ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "ANTHROPIC_API_KEY": ("ANTHROPIC_BASE_URL",),
}
"""The variables that tell a model client where to send each key."""
_PROVIDER_PREFIXES = ("OPENAI_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "AZURE_", "OLLAMA_")
_SHELL = "the environment"


class Variable(NamedTuple):
    """A variable's value, and where it is from. None leaves it unset."""

    value: str | None
    origin: str


def read_variables(file: str | os.PathLike[str]) -> dict[str, str]:
    from dotenv import dotenv_values

    values = dotenv_values(stream=open_text_file(file))
    return {name: value for name, value in values.items() if value is not None}


def open_text_file(file: str | os.PathLike[str]) -> Any:
    if not Path(file).is_file():
        raise InputError(f"There is no file {os.fspath(file)!r}.")
    return open_text(read_bytes(os.fspath(file)), os.fspath(file), [])


def collect_variables(
    directory: Path | None, config: EngineConfig, env_vars: Mapping[str, Any], file_set: FileSet
) -> dict[str, Variable]:
    """Returns the variables to deploy. Raises InputError if the agent reads another one that is set here.

    In order of precedence: `env_vars`, the directory's own `.env`, `config`, and the `.env` of a parent directory.
    """
    flags = {name: Variable(value, _SHELL) for name, value in os.environ.items() if name.startswith(FORWARDED_PREFIXES)}
    explicit = {name: Variable(None if value is None else str(value), "arguments") for name, value in env_vars.items()}
    dotenv_file = find_nearest_dotenv(directory) if directory else None
    from_dotenv = (
        _select_variables(read_nearest_dotenv(dotenv_file.parent), dotenv_file, file_set) if dotenv_file else {}
    )
    is_own_dotenv = dotenv_file is not None and dotenv_file.parent == directory
    overrides = (from_dotenv if is_own_dotenv else {}) | explicit
    variables = flags | from_dotenv | _read_config_variables(config, overrides) | overrides
    for file in sorted(file_set.dotenv_files - {dotenv_file}):
        if names := sorted(_select_variables(read_variables(file), file, file_set).keys() - variables.keys()):
            path = os.path.relpath(file)
            raise InputError(f"The agent's code names {path}, which sets {', '.join(names)}. Pass --env-file {path}.")
    deployed = {name: variable for name, variable in variables.items() if variable.value is not None}
    if names := [name for name in list_missing_variables(file_set, deployed.keys()) if name not in variables]:
        raise InputError(
            f"The agent reads {', '.join(names)} from this environment, and the deployed agent would not have "
            f"{'them' if names[1:] else 'it'}. Pass --env {names[0]} to deploy its value, or --unset-env {names[0]} "
            "to deploy without it. In Python, give env_vars the value or None."
        )
    return deployed


def list_missing_variables(file_set: FileSet, sent_names: Set[str]) -> list[str]:
    """Returns the variables that the code reads and that are set in this process, other than `sent_names`."""
    read_names = file_set.variable_names.union(*(_ENDPOINT_VARIABLES.get(name, ()) for name in sent_names))
    if not read_names & sent_names:
        # Provider variables are usually set for the judge, and no sent setting can select a branch that reads them.
        read_names -= {name for name in file_set.conditional_names if name.startswith(_PROVIDER_PREFIXES)}
    return [name for name in sorted(read_names - sent_names) if os.environ.get(name) and not is_machine_variable(name)]


def _select_variables(values: Mapping[str, str], file: Path, file_set: FileSet) -> dict[str, Variable]:
    """As in a local run, this process's value takes precedence. `SHINSA_*` is omitted unless the agent reads it."""
    read_names = file_set.variable_names
    return {
        name: Variable(value, os.path.relpath(file))
        if os.environ.get(name, value) == value
        else Variable(os.environ[name], _SHELL)
        for name, value in values.items()
        if not name.startswith("SHINSA_") or name.startswith(FORWARDED_PREFIXES) or name in read_names
    }


def _read_config_variables(config: EngineConfig, overrides: Mapping[str, Variable]) -> dict[str, Variable]:
    declared = config.env_vars or {}
    values = declared if isinstance(declared, dict) else {name: os.environ.get(name, {}) for name in declared}
    for name, value in values.items():
        if isinstance(value, dict) and name not in overrides:
            raise InputError(
                f"{CONFIG_FILENAME}: env_vars.{name} has no value on this machine. Pass --env {name}=VALUE."
            )
    return {name: Variable(str(value), CONFIG_FILENAME) for name, value in values.items()}

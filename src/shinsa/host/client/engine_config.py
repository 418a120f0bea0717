"""Reads the `.agent_engine_config.json` that `adk deploy agent_engine` reads."""

from pathlib import Path
from typing import Any

import msgspec

from shinsa.core import InputError, Record
from shinsa.formats.files import read_bytes
from shinsa.formats.jsonfile import parse_json

CONFIG_FILENAME = ".agent_engine_config.json"


class ResourceLimits(Record):
    """The limits of one instance."""

    cpu: str | float | None = None
    memory: str | None = None


class EngineConfig(Record):
    """The settings that apply outside Google Cloud. Paths are relative to the agent's directory."""

    env_vars: dict[str, str | int | float | dict[str, Any]] | list[str] | None = None
    """Values, references to Secret Manager, or a list of the deployer's variables to copy."""
    requirements: list[str] | str | None = None
    requirements_file: str | None = None
    extra_packages: list[str] | None = None
    min_instances: int | None = None
    max_instances: int | None = None
    container_concurrency: int | None = None
    resource_limits: ResourceLimits | None = None


def read_engine_config(directory: Path | None) -> tuple[EngineConfig, list[str]]:
    """Returns the config in `directory`, and its keys that have no effect here. Without a file, both are empty."""
    if directory is None or not (file := directory / CONFIG_FILENAME).is_file():
        return EngineConfig(), []
    values = parse_json(read_bytes(str(file)), str(file))
    try:
        config = msgspec.convert(values, EngineConfig)
    except msgspec.ValidationError as error:
        raise InputError(f"{file}: {error}") from None
    return config, [key for key in values if key not in EngineConfig.__struct_fields__]

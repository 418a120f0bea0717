"""A deployed agent's artifacts: those of a request and its response, and the RPC service for a remote instance."""

from collections.abc import Awaitable, Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, get_type_hints

from google.adk.artifacts import BaseArtifactService
from google.adk.artifacts.file_artifact_service import FileArtifactService
from google.genai import types
from pydantic import TypeAdapter

from shinsa.core import InputError
from shinsa.workers.rpc import RpcChannel

_METHODS = BaseArtifactService.__abstractmethods__


@cache
def _get_type_adapter(method: str, name: str) -> TypeAdapter[Any]:
    return TypeAdapter(get_type_hints(getattr(BaseArtifactService, method))[name])


def _encode_value(method: str, name: str, value: Any) -> str:
    return _get_type_adapter(method, name).dump_json(value, exclude_none=True).decode()


def _decode_value(method: str, name: str, text: str) -> Any:
    return _get_type_adapter(method, name).validate_json(text)


def create_artifact_proxy(call: Callable[..., Awaitable[Any]]) -> BaseArtifactService:
    """Returns a service that forwards each method to `call(method_name, **arguments)`."""
    methods = {method: staticmethod(partial(call, method)) for method in _METHODS}
    service: BaseArtifactService = type("ServerArtifacts", (BaseArtifactService,), methods)()
    return service


def create_remote_artifact_service(channel: RpcChannel) -> BaseArtifactService:
    """Returns a service that forwards each call over `channel` to `call_artifact_service`."""

    async def call(method: str, **arguments: Any) -> Any:
        encoded_arguments = {name: _encode_value(method, name, value) for name, value in arguments.items()}
        return _decode_value(
            method, "return", await channel.call_unary("artifacts", method=method, encoded_arguments=encoded_arguments)
        )

    return create_artifact_proxy(call)


def parse_artifacts(artifacts: list[dict[str, Any]]) -> dict[str, list[types.Part]]:
    """Returns each file's versions, oldest first."""

    def get_version_number(version: dict[str, Any]) -> int:
        return int(number) if (number := str(version.get("version"))).isdecimal() else 0

    parts: dict[str, list[types.Part]] = {}
    for artifact in artifacts:
        versions = sorted(artifact.get("versions") or (), key=get_version_number)
        parts.setdefault(artifact["file_name"], []).extend(types.Part.model_validate(item["data"]) for item in versions)
    return parts


async def save_new_versions(
    service: BaseArtifactService, scope: dict[str, Any], artifacts: dict[str, list[types.Part]]
) -> None:
    """Saves `artifacts`, except for the versions that the client resends from the session's earlier turns."""
    for filename, parts in artifacts.items():
        numbers = sorted(await service.list_versions(filename=filename, **scope))[-len(parts) :] if parts else []
        stored = [await service.load_artifact(filename=filename, version=number, **scope) for number in numbers]
        overlap = next((count for count in range(len(stored), 0, -1) if stored[-count:] == parts[:count]), 0)
        for part in parts[overlap:]:
            await service.save_artifact(filename=filename, artifact=part, **scope)


async def load_versions(
    service: BaseArtifactService, scope: dict[str, Any], versions: dict[str, int]
) -> list[dict[str, Any]]:
    """Returns the given version of each file, in the format of Agent Engine's responses."""
    return [
        {
            "file_name": filename,
            "versions": [{"version": number, "data": part.model_dump(mode="json", exclude_none=True)}],
        }
        for filename, number in versions.items()
        if (part := await service.load_artifact(filename=filename, version=number, **scope))
    ]


async def call_artifact_service(directory: Path, method: str, encoded_arguments: dict[str, str]) -> str:
    if method not in _METHODS:
        raise InputError(f"The artifact service has no method {method!r}.")
    arguments = {name: _decode_value(method, name, text) for name, text in encoded_arguments.items()}
    return _encode_value(method, "return", await getattr(FileArtifactService(directory), method)(**arguments))

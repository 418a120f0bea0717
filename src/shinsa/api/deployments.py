"""`shinsa.deploy` and `shinsa.deployed`."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from shinsa.core.extras import require_extra
from shinsa.core.hosting import Deployment, DeploySettings
from shinsa.formats.fields import omit_none
from shinsa.host.client.archive import Upload, build_file_upload, build_object_upload, get_agent_directory, locate_agent
from shinsa.host.client.deploy_variables import collect_variables, open_text_file
from shinsa.host.client.deployed_agent import DeployedAgent
from shinsa.host.client.engine_config import EngineConfig, ResourceLimits, read_engine_config
from shinsa.host.client.server_client import ServerClient, build_agent_path, connect

PathLike = str | os.PathLike[str]
DEFAULT_USER = "user"


@dataclass(frozen=True)
class DeployReport:
    """What one call of `deploy` sent, and what it left out."""

    files: dict[str, int]
    """The size in bytes of each uploaded file."""
    excluded: dict[str, str]
    """The reason for each path that was not uploaded, such as the name of an ignore file."""
    variables: dict[str, str]
    """The origin of each environment variable."""
    unused_config_keys: list[str]
    """The keys of `.agent_engine_config.json` that have no effect outside Google Cloud."""


class Deployed(DeployedAgent):
    """A client for a deployed agent. It can also be passed to `shinsa.infer` and `shinsa.evaluate`."""

    def __init__(self, deployment: Deployment, server: ServerClient, sent: DeployReport | None = None) -> None:
        super().__init__(deployment, server)
        self.sent = sent
        """What `deploy` sent. None if this client is not from `deploy`."""
        self._server = server
        self.url = server.url + build_agent_path(self.name)

    def __repr__(self) -> str:
        return f"<{self.name}, revision {self.revision.number}, at {self.url}>"

    def query(self, message: Any, user_id: str = DEFAULT_USER, session_id: str | None = None, **kwargs: Any) -> Any:
        """Returns `response`, `events`, and the `session_id` that continues the conversation."""
        return self.call("query", message=message, user_id=user_id, session_id=session_id, **kwargs)

    def stream_query(
        self, message: Any, user_id: str = DEFAULT_USER, session_id: str | None = None, **kwargs: Any
    ) -> Iterator[Any]:
        """Yields ADK events as dicts."""
        return self.stream("stream_query", message=message, user_id=user_id, session_id=session_id, **kwargs)

    def call(self, method: str, /, **arguments: Any) -> Any:
        """Calls any class method, such as `create_session` or an object's own."""
        return self._server.request("POST", build_agent_path(self.id, "call", method), arguments)

    def stream(self, method: str, /, **arguments: Any) -> Iterator[Any]:
        return self._server.stream(build_agent_path(self.id, "stream", method), arguments)

    def remember(self, *facts: str, user_id: str = DEFAULT_USER, session_id: str | None = None) -> list[str]:
        """Writes facts about a user, or generates them from a session. Returns those that are new."""
        body = {"user_id": user_id, "facts": facts, "session_id": session_id}
        return [memory["fact"] for memory in self._server.request("POST", build_agent_path(self.id, "memories"), body)]

    def memories(self, query: str | None = None, user_id: str = DEFAULT_USER) -> list[str]:
        """The user's memories: the newest, or the best matches."""
        records = self._server.request("GET", build_agent_path(self.id, "memories"), user_id=user_id, query=query)
        return [memory["fact"] for memory in records]

    def rollback(self, revision: int | None = None) -> Deployed:
        reply = self._server.request("POST", build_agent_path(self.id, "rollback"), {"revision": revision})
        return Deployed(msgspec.convert(reply, Deployment), self._server)

    def delete(self) -> None:
        """Deletes the agent with its sessions, memories and traces."""
        self._server.request("DELETE", build_agent_path(self.id))


def deployed(name: str) -> Deployed:
    """Returns the deployed agent with this name or id. Raises ShinsaError if no server has it."""
    server = connect()
    return Deployed(server.get_deployment(name), server)


def deploy(
    agent: Any,
    *,
    name: str | None = None,
    requirements: Sequence[str] | PathLike | None = None,
    extra_packages: Sequence[PathLike] = (),
    env_vars: Mapping[str, Any] | None = None,
    min_instances: int | None = None,
    max_instances: int | None = None,
    concurrency: int | None = None,
    cpu: str | float | None = None,
    memory: str | None = None,
    max_queue: int = 1000,
    idle_seconds: float = 300,
    timeout: float = 600,
) -> Deployed:
    """Deploys an ADK agent, App, AdkApp, function, directory or file, and returns once it serves.

    A name that is deployed already gets a new revision. It starts a local server if there is none. The agent gets
    `env_vars` and, for a path, the nearest `.env`. If it reads another variable that is set here, `env_vars` must name
    it, with None to leave it unset. `requirements` is a list or a file, and by default the directory's
    requirements.txt. `extra_packages` are more files or directories to upload. The directory's
    `.agent_engine_config.json` supplies defaults. The result's `sent` lists what was uploaded.

    The server keeps `min_instances` to `max_instances` processes, each with `concurrency` concurrent requests and the
    limits `cpu` and `memory`, and stops one after `idle_seconds`. `max_queue` requests may wait, and `timeout` is a
    request's limit in seconds. Raises InputError for invalid input, and ShinsaError if the agent does not start.
    """
    require_extra("server", "shinsa.deploy()")
    extra_paths = [Path(package) for package in extra_packages]
    location = directory = None
    if isinstance(agent, str | os.PathLike):
        path, attribute = locate_agent(os.fspath(agent))
        location, directory = path if path.is_dir() else path.parent, get_agent_directory(path)
    config, unused_config_keys = read_engine_config(directory)
    if location:
        config_packages = [location / package for package in config.extra_packages or ()]
        upload = build_file_upload(
            path, attribute, extra_paths, config_packages, {key: str(value) for key, value in (env_vars or {}).items()}
        )
        is_entry_point = path.stem in (location.name, "agent", "root_agent", "__init__")
        default_name = directory.name if directory and is_entry_point else path.stem
    else:
        upload, default_name = build_object_upload(agent, extra_paths), _get_agent_name(agent)
    variables = collect_variables(location, config, env_vars or {}, upload.file_set)
    limits = config.resource_limits or ResourceLimits()
    cpu = limits.cpu if cpu is None else cpu
    settings = DeploySettings(
        requirements=_list_requirements(requirements, directory, config),
        cpu=None if cpu is None else str(cpu),
        memory=memory or limits.memory,
        max_queue=max_queue,
        idle_seconds=idle_seconds,
        timeout=timeout,
        **omit_none(min_instances=config.min_instances, concurrency=config.container_concurrency)
        | omit_none(max_instances=config.max_instances or max(1, config.min_instances or 0))
        | omit_none(min_instances=min_instances, max_instances=max_instances, concurrency=concurrency),
    )
    name = name or re.sub(r"[^\w.-]+", "-", default_name).strip(".-")[:63] or "agent"
    server = connect(start=True)
    values = {key: variable.value for key, variable in variables.items()}
    body = {"name": name, "source": upload.source, "settings": settings, "env_vars": values}
    deployment = msgspec.convert(server.request("POST", "/api/deployments", body), Deployment)
    origins = {key: variable.origin for key, variable in sorted(variables.items())}
    return Deployed(deployment, server, DeployReport(*_describe_upload(upload), origins, unused_config_keys))


def _describe_upload(upload: Upload) -> tuple[dict[str, int], dict[str, str]]:
    files = set(upload.files.values())
    excluded = {path: reason for path, reason in sorted(upload.file_set.ignored.items()) if path not in files}
    return (
        {os.path.relpath(file): file.stat().st_size for file in sorted(files)},
        {os.path.relpath(path): reason for path, reason in excluded.items()},
    )


def _list_requirements(
    requirements: Sequence[str] | PathLike | None, directory: Path | None, config: EngineConfig
) -> list[str]:
    """Returns `requirements`, or else the config's or the directory's, and the wheels among the config's packages."""
    if requirements is None and directory:
        requirements = config.requirements_file or config.requirements
        if isinstance(requirements, str):
            requirements = directory / requirements
        elif requirements is None and (directory / "requirements.txt").is_file():
            requirements = directory / "requirements.txt"
    lines = read_requirements(requirements) if isinstance(requirements, str | os.PathLike) else list(requirements or ())
    return lines + [Path(package).name for package in config.extra_packages or () if package.endswith(".whl")]


def read_requirements(file: PathLike) -> list[str]:
    """Returns the requirement lines of `file`, without the hashes that `uv export` and `pip-compile` append."""
    lines = (
        line.partition("--hash")[0].strip() for line in open_text_file(file).read().replace("\\\n", " ").splitlines()
    )
    return [line for line in lines if line and not line.startswith("#")]


def _get_agent_name(agent: Any) -> str:
    if template_attributes := getattr(agent, "_tmpl_attrs", None):
        agent = template_attributes.get("app") or template_attributes.get("agent") or agent
    name = getattr(agent, "name", None) or getattr(agent, "__name__", None)
    return name if isinstance(name, str) else type(agent).__name__

"""Recreates the driver's files, variables, agent and metrics on a Ray worker."""

import hashlib
import io
import os
import pickle
import sys
import tarfile
import time
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from shinsa.agents.base import Agent
from shinsa.agents.loader import AGENT_LOADERS, load_agent
from shinsa.core import AgentSpec, InputError
from shinsa.metrics.base import Metric
from shinsa.metrics.custom import load_from_path


@dataclass(frozen=True)
class MetricPath:
    """The arguments of `load_from_path`, with the driver's paths."""

    name: str
    function: str
    options: dict[str, Any]
    search: list[Path]


@dataclass(frozen=True)
class Requirements:
    """What the user's code has on the driver and is not sent, so that a worker's machine must provide it."""

    version: str
    loader_names: list[str]
    paths: list[str]
    variable_digests: dict[str, str]

    def check_worker(self) -> None:
        """Raises InputError that names what this process lacks."""
        if (worker_version := version("shinsa")) != self.version:
            raise InputError(f"The worker has Shinsa {worker_version}, but the driver has {self.version}.")
        if names := [name for name in self.loader_names if name not in AGENT_LOADERS]:
            raise InputError(f"The worker lacks the agent plugin {', '.join(names)}. Install it on every machine.")
        if paths := [path for path in self.paths if not Path(path).expanduser().exists()]:
            raise InputError(
                f"The agent or a metric names {', '.join(paths)}, which the worker's machine lacks. Copy it there, or "
                "use a relative path."
            )
        if names := [
            name for name, digest in self.variable_digests.items() if hash_value(os.environ.get(name, "")) != digest
        ]:
            raise InputError(
                f"The agent or a metric reads {', '.join(names)}, which the worker lacks or has with another value. "
                f"Set SHINSA_RAY_ENV={','.join(names)} to send the driver's value, or unset it on the driver."
            )


@dataclass(frozen=True)
class RayWorkerSetup:
    """What a worker receives before its first case. Paths are the driver's."""

    archive: bytes = field(repr=False)
    working_directory: Path
    import_roots: list[Path]
    agent: AgentSpec | bytes | None
    """A spec or a pickle. None for an agent that stays with the driver."""
    loaders: bytes
    """A pickle of the agent loaders that the driver registered in code, by name."""
    metrics: bytes
    """A pickle of each Metric or MetricPath, by suite and key."""
    variables: dict[str, str] = field(repr=False)
    timeout: float | None
    parallelism: int
    requirements: Requirements


def hash_value(value: str) -> str:
    return hashlib.sha256(os.fsencode(value)).hexdigest()


def get_archive_name(path: str | Path) -> str:
    """Returns an absolute path without its root, so that all of the driver's files keep their relative positions."""
    return Path(*Path(path).parts[1:]).as_posix()


def load_setup(setup: RayWorkerSetup, root: Path) -> tuple[Agent | None, dict[tuple[str, str], Metric]]:
    """Extracts the files into `root`, configures this process, and returns the agent and the metrics."""

    def map_target(target: str) -> str:
        return str(root / get_archive_name(target)) if Path(target).is_absolute() else target

    with tarfile.open(fileobj=io.BytesIO(setup.archive)) as tar:
        tar.extractall(root, filter="data")
    os.environ.update(setup.variables)
    time.tzset()
    os.chdir(map_target(str(setup.working_directory)))
    # First, since Ray adds the driver's directories, which on this machine may hold other code of the same name.
    sys.path[:0] = [map_target(str(directory)) for directory in setup.import_roots]
    sys.path.append(str(Path.cwd()))
    for name, loader in pickle.loads(setup.loaders).items():
        AGENT_LOADERS.register_plugin(name, loader)
    setup.requirements.check_worker()
    metrics = pickle.loads(setup.metrics)
    for key, metric in metrics.items():
        if isinstance(metric, MetricPath):
            search = [Path(map_target(str(directory))) for directory in metric.search]
            metrics[key] = load_from_path(metric.name, map_target(metric.function), metric.options, search)
    if not isinstance(spec := setup.agent, AgentSpec):
        return (pickle.loads(spec) if spec else None), metrics
    agent = load_agent(map_target(spec.target), dotenv=False, **spec.options)
    return agent.copy_with_edits(spec.edits) if spec.edits else agent, metrics

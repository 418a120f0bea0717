"""Starts an instance's process."""

import fcntl
import socket
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from shinsa.core.hosting import DeploySettings
from shinsa.host.bundles import Bundle
from shinsa.host.environments import Environments
from shinsa.host.limits import assign_cores
from shinsa.host.variables import build_instance_variables
from shinsa.workers.processes import ChildProcess

_FIRST_FREE_DESCRIPTOR = 10
"""The shell that starts an instance uses the lower file descriptors."""


class Process(Protocol):
    """A running instance process, local or remote."""

    pid: int

    async def wait(self) -> int: ...
    def kill(self) -> None: ...
    def get_memory_bytes(self) -> int: ...


@dataclass(frozen=True)
class LaunchResult:
    """A started process and the paths that it uses."""

    process: Process
    bundle: Bundle
    """The bundle's location on the process's machine."""
    artifacts: str | None
    """The directory for ADK artifacts, or None if the process must access them through the server."""


class Launcher(Protocol):
    """Starts instance processes."""

    async def launch(
        self,
        directory: Path,
        bundle: Bundle,
        settings: DeploySettings,
        child_socket: socket.socket,
        on_line: Callable[[str], None],
    ) -> LaunchResult:
        """Starts a process for the agent in `directory`. The caller closes `child_socket` afterwards."""


@dataclass(frozen=True)
class LocalLauncher:
    """Starts instances as child processes of the server."""

    environments: Environments

    async def launch(
        self,
        directory: Path,
        bundle: Bundle,
        settings: DeploySettings,
        child_socket: socket.socket,
        on_line: Callable[[str], None],
    ) -> LaunchResult:
        manifest = bundle.read_manifest()
        packages = await self.environments.ensure_layer(
            settings.requirements, bundle.files / manifest.working_directory
        )
        (home := directory / "home").mkdir(exist_ok=True)
        with socket.socket(
            fileno=fcntl.fcntl(child_socket, fcntl.F_DUPFD_CLOEXEC, _FIRST_FREE_DESCRIPTOR)
        ) as duplicate:
            arguments = map(str, [duplicate.fileno(), *assign_cores(settings)])
            command = [sys.executable, "-P", "-m", "shinsa.host.instance", *arguments]
            variables = build_instance_variables(manifest.env_vars, home, packages)
            child = await ChildProcess.start(command, bundle.files, variables, on_line, [duplicate.fileno()])
        return LaunchResult(child, bundle, str(get_artifacts_directory(directory)))


def get_artifacts_directory(directory: Path) -> Path:
    return directory / "artifacts"

"""The server's handle on one instance: a child process and its RPC channel."""

import asyncio
import signal
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from shinsa.core import ShinsaError, describe_error
from shinsa.core.hosting import InstanceInfo, InstanceLost, Revision
from shinsa.core.secrets import Redactor
from shinsa.host.bundles import Bundle
from shinsa.host.limits import parse_memory_limit
from shinsa.host.pool.launcher import Launcher, Process
from shinsa.host.services import Services
from shinsa.workers.rpc import RpcChannel

START_TIMEOUT_SECONDS = 300
STOP_TIMEOUT_SECONDS = 2
MAX_CONSECUTIVE_CANCELLATIONS = 3
"""Callers that disconnect before the timeout are the only sign of some hung instances."""
_OUTPUT_TAIL_LINES = 15
_CRASH_SIGNALS = (signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV, signal.SIGTRAP)


@dataclass(frozen=True)
class InstanceConfig:
    """The configuration shared by all instances of one agent."""

    agent: str
    name: str
    directory: Path
    launcher: Launcher
    services: Services
    log: Callable[[str], None]

    def get_bundle(self, revision: int) -> Bundle:
        return Bundle(self.directory / "revisions" / str(revision))


class Instance:
    """Starts, monitors and stops one instance process."""

    channel: RpcChannel
    secrets: Redactor

    def __init__(
        self, config: InstanceConfig, revision: Revision, on_change: Callable[[Instance], None], describe_agents: bool
    ) -> None:
        """Starts the process. `on_change` is called when it becomes ready, becomes unresponsive or exits."""
        self.revision = revision
        self.request_count = self.memory_bytes = self._cancellation_count = 0
        self.is_draining = False
        self.reset_session_id: str | None = None
        """The session of the eval case for which `reset_data` was last called."""
        self.started, self.idle_since = time.time(), time.monotonic()
        self.description: dict[str, Any] | None = None
        """The agent's metadata. None until it is ready."""
        self.exit_reason: str | None = None
        """The reason that it exited or is exiting."""
        self.crash_cause: str | None = None
        """How the process ended, if its own code ended it. None if it was stopped or killed from outside."""
        self.request_count_at_exit = 0
        self.failed = True
        """False once `stop` has been called."""
        self._is_disconnected = False
        self.startup_finished = asyncio.Event()
        """Set when it is ready or has exited."""
        self._config, self._on_change = config, on_change
        self._child: Process | None = None
        self._output_tail: deque[str] = deque(maxlen=_OUTPUT_TAIL_LINES)
        self.lifecycle_task = asyncio.create_task(self._run_lifecycle(describe_agents))
        self.lifecycle_task.add_done_callback(self._notify_change)

    @property
    def is_serving(self) -> bool:
        return self.description is not None and not (self.is_draining or self.exit_reason or self._is_disconnected)

    def get_info(self) -> InstanceInfo:
        state: Any = "serving" if self.is_serving else "starting"
        if self.is_draining:
            state = "draining"
        pid = self._child.pid if self._child else None
        return InstanceInfo(
            pid=pid,
            revision=self.revision.number,
            state=state,
            started=self.started,
            busy=self.request_count,
            memory_bytes=self.memory_bytes,
        )

    def stop(self, reason: str = "The instance was stopped.") -> None:
        if self.exit_reason or self._is_disconnected:
            return
        self.exit_reason, self.is_draining, self.failed = reason, True, False
        if self.description is None:
            self.lifecycle_task.cancel()
        else:
            self.channel.close()

    def retire(self, cause: str) -> None:
        """Replaces the instance, and stops it once its other requests have ended. A thread cannot be cancelled."""
        if not self.is_draining:
            self.is_draining = True
            self._config.log(f"An instance {cause} and will be replaced.")
            self._on_change(self)

    def record_request_end(self, is_cancelled: bool) -> None:
        self._cancellation_count = self._cancellation_count + 1 if is_cancelled else 0
        if self._cancellation_count >= MAX_CONSECUTIVE_CANCELLATIONS:
            self.retire(f"had {self._cancellation_count} consecutive requests cancelled")

    def redact_event_error(self, event: dict[str, Any]) -> None:
        """Redacts the event's error message. Its content and state delta are never changed."""
        if message := event.get("error_message"):
            event["error_message"] = self.secrets.redact(message)

    def measure_memory(self) -> None:
        """Samples the process's memory use. May run on another thread."""
        if self._child:
            self.memory_bytes = self._child.get_memory_bytes()

    def enforce_memory_limit(self) -> None:
        if (
            self._child
            and (limit := parse_memory_limit(self.revision.settings))
            and self.memory_bytes > limit
            and not self.exit_reason
        ):
            self.exit_reason = (
                f"The instance used {self.memory_bytes / 2**20:,.0f} MiB, over its limit of "
                f"{self.revision.settings.memory}, and was ended."
            )
            self._child.kill()

    async def _run_lifecycle(self, describe_agents: bool) -> None:
        try:
            start_arguments = await self._spawn()
        except Exception as error:
            self.exit_reason = describe_error(error)
            return
        assert self._child
        handle_call = partial(self._config.services.handle_call, self._config.agent)
        read_task = asyncio.create_task(self.channel.serve(handle_call, self._handle_notification))
        exit_task = asyncio.create_task(self._child.wait())
        start_task = asyncio.create_task(self._load_agent(start_arguments | {"describe_agents": describe_agents}))
        try:
            await asyncio.wait([read_task, exit_task], return_when=asyncio.FIRST_COMPLETED)
            self._is_disconnected = True
            await asyncio.wait([exit_task], timeout=STOP_TIMEOUT_SECONDS)
        finally:
            if not exit_task.done():
                self._child.kill()
            status = await exit_task
            self.request_count_at_exit = self.request_count
            if not self.exit_reason and (status > 0 or -status in _CRASH_SIGNALS):
                self.crash_cause = _format_exit_status(status)
            self.exit_reason = self.exit_reason or self._describe_exit(status)
            self.channel.fail(InstanceLost(self.exit_reason))
            await asyncio.gather(read_task, start_task, return_exceptions=True)

    async def _spawn(self) -> dict[str, Any]:
        config, settings = self._config, self.revision.settings
        bundle = config.get_bundle(self.revision.number)
        manifest = bundle.read_manifest()
        self.secrets = Redactor(manifest.env_vars)
        server_socket, instance_socket = socket.socketpair()
        with instance_socket:
            self.channel = await RpcChannel.from_socket(server_socket)
            self.channel.on_cancel_timeout = partial(self.retire, "did not end a cancelled request")
            try:
                launched = await config.launcher.launch(
                    config.directory, bundle, settings, instance_socket, self._log_output
                )
            except BaseException:
                self.channel.close()
                raise
        self._child, self._files = launched.process, launched.bundle.files
        return {
            "name": config.name,
            "entry": manifest.entry,
            "working_directory": manifest.working_directory,
            "pickle": str(launched.bundle.pickle),
            "artifacts": launched.artifacts,
            "model_map": config.services.gateway.model_map,
        }

    async def _load_agent(self, start_arguments: dict[str, Any]) -> None:
        assert self._child
        try:
            self.description = await asyncio.wait_for(
                self.channel.call_unary("start", **start_arguments), START_TIMEOUT_SECONDS
            )
        except (ShinsaError, TimeoutError) as error:
            if not self.exit_reason:
                timeout_message = f"The agent did not load within {START_TIMEOUT_SECONDS} s."
                self.exit_reason = self.secrets.redact(str(error) or timeout_message).replace(f"{self._files}/", "")
                self._child.kill()
        else:
            self.idle_since = time.monotonic()
            self._notify_change()

    def _notify_change(self, _: object = None) -> None:
        self.startup_finished.set()
        self._on_change(self)

    def _handle_notification(self, name: str, arguments: dict[str, Any]) -> None:
        if name == "append":
            self.redact_event_error(arguments["event"])
        self._config.services.handle_notification(self._config.agent, name, arguments)

    def _log_output(self, line: str) -> None:
        self._output_tail.append(line := self.secrets.redact(line))
        self._config.log(f"[revision {self.revision.number}] {line}")

    def _describe_exit(self, status: int) -> str:
        cause = _format_exit_status(status)
        if self.description is None:
            return "\n".join([f"The instance {cause} while the agent was loading.", *self._output_tail])
        # Its output may concern other users' requests, so it goes only to the log.
        return f"The instance {cause}. Its sessions are kept: send the request again."


def _format_exit_status(status: int) -> str:
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-status).name}"
    return f"exited with status {status}"

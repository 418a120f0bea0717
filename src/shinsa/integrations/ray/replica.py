"""A Ray Serve replica that runs one instance's process, and forwards its socket data and output to the server."""

import asyncio
import io
import socket
import tarfile
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from msgspec.structs import replace
from ray import serve

from shinsa.core import describe_error
from shinsa.core.hosting import DeploySettings, InstanceLost
from shinsa.host.bundles import Bundle
from shinsa.host.environments import Environments
from shinsa.host.pool.launcher import LocalLauncher, Process

CHUNK_BYTES = 2**20
POLL_SECONDS = 0.5
_MAX_PENDING_EVENTS = 64
"""The number of unpolled events above which reading from the instance's socket pauses."""


class Replica:
    """The Serve deployment class. The server calls `start` once, and then polls `poll_events`."""

    async def __init__(self, timeout_seconds: float) -> None:  # type: ignore[misc]  # Serve awaits it.
        """Serve never removes an application, so the replica deletes it after `timeout_seconds` without a poll."""
        self._events: list[tuple[str, Any]] = []
        self._has_events, self._events_drained = asyncio.Event(), asyncio.Event()
        self._last_poll_time = time.monotonic()
        self._last_measure_time = 0.0
        self._memory_bytes = 0
        self._process: Process | None = None
        self._process_task: asyncio.Task[None] | None = None
        self._watchdog_task = asyncio.create_task(self._delete_after_timeout(timeout_seconds))

    async def start(self, archive: bytes, settings: DeploySettings) -> None:
        self._process_task = self._process_task or asyncio.create_task(self._run_process(archive, settings))

    async def poll_events(self) -> tuple[list[tuple[str, Any]], int]:
        """Returns the pending events, waiting up to POLL_SECONDS for one, and the instance's memory in bytes."""
        self._check_started()
        self._last_poll_time = time.monotonic()
        if self._process and self._last_poll_time - self._last_measure_time > POLL_SECONDS:
            self._memory_bytes = await asyncio.to_thread(self._process.get_memory_bytes)
            self._last_measure_time = self._last_poll_time
        with suppress(TimeoutError):
            await asyncio.wait_for(self._has_events.wait(), POLL_SECONDS)
        events, self._events = self._events, []
        self._has_events.clear()
        self._events_drained.set()
        return events, self._memory_bytes

    async def write(self, data: bytes) -> None:
        """Writes `data` to the instance's socket. Empty `data` closes the socket."""
        self._check_started()
        with suppress(ConnectionError):
            if data:
                self._writer.write(data)
                await self._writer.drain()
            else:
                self._writer.close()

    async def kill(self) -> None:
        if self._process:
            self._process.kill()

    async def __del__(self) -> None:
        if self._process_task:
            self._process_task.cancel()
            await asyncio.gather(self._process_task, return_exceptions=True)

    def _check_started(self) -> None:
        if self._process_task is None:
            raise InstanceLost("The replica died, and Ray Serve replaced it with one that has no instance.")

    def _emit_event(self, kind: str, payload: Any) -> None:
        self._events.append((kind, payload))
        self._has_events.set()

    async def _run_process(self, archive: bytes, settings: DeploySettings) -> None:
        parent_socket, child_socket = socket.socketpair()
        reader, self._writer = await asyncio.open_connection(sock=parent_socket, limit=CHUNK_BYTES)
        with TemporaryDirectory(prefix="shinsa-instance-", ignore_cleanup_errors=True) as name:
            try:
                with child_socket:
                    self._process = await self._launch(Path(name), archive, settings, child_socket)
            except Exception as error:
                self._emit_event("failed", describe_error(error))
                return
            forward_task = asyncio.create_task(self._forward_data(reader))
            exit_status = await self._process.wait()
            self._process = None
            await asyncio.wait([forward_task], timeout=POLL_SECONDS)
        self._emit_event("exit", exit_status)

    async def _launch(
        self, directory: Path, archive: bytes, settings: DeploySettings, child_socket: socket.socket
    ) -> Process:
        bundle = Bundle(directory / "bundle")
        launcher = LocalLauncher(Environments(directory / "environments"))
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            await asyncio.to_thread(tar.extractall, bundle.directory, filter="data")
        # Ray has reserved the CPUs. Replicas that each chose cores for themselves would all choose the same.
        unpinned = replace(settings, cpu=None)
        launched = await launcher.launch(
            directory, bundle, unpinned, child_socket, lambda line: self._emit_event("line", line)
        )
        self._emit_event("started", (launched.process.pid, str(bundle.directory)))
        return launched.process

    async def _forward_data(self, reader: asyncio.StreamReader) -> None:
        with suppress(ConnectionError):
            while data := await reader.read(CHUNK_BYTES):
                self._emit_event("data", data)
                if len(self._events) > _MAX_PENDING_EVENTS:
                    self._events_drained.clear()
                    await self._events_drained.wait()

    async def _delete_after_timeout(self, timeout_seconds: float) -> None:
        while (remaining_seconds := self._last_poll_time + timeout_seconds - time.monotonic()) > 0:
            await asyncio.sleep(remaining_seconds)
        await asyncio.to_thread(serve.delete, serve.get_replica_context().app_name, _blocking=False)

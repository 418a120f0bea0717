"""Starts each instance as a Ray Serve application that has one replica and no route."""

import asyncio
import io
import logging
import secrets
import signal
import socket
import tarfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from ray import serve

from shinsa.core import describe_error
from shinsa.core.hosting import DeployFailed, DeploySettings
from shinsa.host.bundles import Bundle
from shinsa.host.limits import parse_cpu_limit, parse_memory_limit
from shinsa.host.pool.launcher import LaunchResult
from shinsa.integrations.ray.replica import CHUNK_BYTES, Replica

SCHEDULE_TIMEOUT_SECONDS = 300
"""How long an instance waits for a node with enough free resources."""
POLL_TIMEOUT_SECONDS = 60
"""How long the server and a replica each wait for the other."""


class ServeLauncher:
    """Launches agents' instances on Ray Serve."""

    @classmethod
    async def open(cls) -> Self:
        """Ray must be connected. Serve is started without its HTTP proxy, unless it is running already."""
        logging.getLogger("ray.serve").addFilter(lambda record: record.levelno >= logging.ERROR)
        await asyncio.to_thread(serve.start, proxy_location="Disabled")
        return cls()

    async def launch(
        self,
        directory: Path,
        bundle: Bundle,
        settings: DeploySettings,
        child_socket: socket.socket,
        on_line: Callable[[str], None],
    ) -> LaunchResult:
        process = _ReplicaProcess(f"shinsa-{directory.name}-{secrets.token_hex(4)}", on_line)
        try:
            remote_bundle = await process.start(await asyncio.to_thread(_build_archive, bundle), settings, child_socket)
        except BaseException:
            await process.delete()
            raise
        return LaunchResult(process, remote_bundle, None)


class _ReplicaProcess:
    """An instance's process inside a replica."""

    pid: int

    def __init__(self, name: str, on_line: Callable[[str], None]) -> None:
        self._name, self._on_line = name, on_line
        self._memory_bytes = 0
        self._bundle: Bundle | None = None
        self._exit_status: int | None = None
        self._deploy_task: asyncio.Task[Any] | None = None
        self._writer: asyncio.StreamWriter | None = None

    async def start(self, archive: bytes, settings: DeploySettings, child_socket: socket.socket) -> Bundle:
        self._reader, self._writer = await asyncio.open_connection(sock=child_socket.dup(), limit=CHUNK_BYTES)
        self._deploy_task = asyncio.create_task(asyncio.to_thread(_deploy_replica, self._name, settings))
        self._replica = await asyncio.shield(self._deploy_task)
        try:
            await asyncio.wait_for(self._replica.start.remote(archive, settings), SCHEDULE_TIMEOUT_SECONDS)
        except TimeoutError:
            raise DeployFailed(
                f"Ray Serve started no replica within {SCHEDULE_TIMEOUT_SECONDS} s. Check that a machine has the "
                "agent's cpu and memory free."
            ) from None
        while not self._bundle:
            await self._process_events()
        return self._bundle

    async def wait(self) -> int:
        send_task = asyncio.create_task(self._forward_data())
        try:
            while self._exit_status is None:
                await self._process_events()
        except Exception as error:
            self._on_line(f"The instance's Ray Serve replica was lost: {describe_error(error)}")
            self._exit_status = -signal.SIGKILL
        finally:
            send_task.cancel()
            await self.delete()
        return self._exit_status

    def kill(self) -> None:
        if self._exit_status is None:
            self._replica.kill.remote()

    def get_memory_bytes(self) -> int:
        return self._memory_bytes

    async def delete(self) -> None:
        if self._writer:
            self._writer.close()
        if self._deploy_task:
            # If this fails, the replica deletes itself later.
            with suppress(Exception):
                async with asyncio.timeout(POLL_TIMEOUT_SECONDS):
                    await asyncio.wait([self._deploy_task])
                    await asyncio.to_thread(serve.delete, self._name, _blocking=False)

    async def _process_events(self) -> None:
        assert self._writer
        events, self._memory_bytes = await asyncio.wait_for(self._replica.poll_events.remote(), POLL_TIMEOUT_SECONDS)
        for kind, payload in events:
            if kind == "failed":
                raise DeployFailed(payload)
            if kind == "started":
                self.pid, self._bundle = payload[0], Bundle(Path(payload[1]))
            elif kind == "line":
                self._on_line(payload)
            elif kind == "exit":
                self._exit_status = payload
            elif not self._writer.is_closing():
                self._writer.write(payload)

    async def _forward_data(self) -> None:
        """Forwards the socket's data to the replica, one write at a time to preserve order."""
        try:
            while data := await self._reader.read(CHUNK_BYTES):
                await self._replica.write.remote(data)
            await self._replica.write.remote(b"")
        except Exception:
            # The stream is corrupt once bytes are lost. The server kills an instance whose socket closes.
            assert self._writer
            self._writer.close()


def _deploy_replica(name: str, settings: DeploySettings) -> Any:
    reserved = {"num_cpus": parse_cpu_limit(settings) or 0, "memory": int(parse_memory_limit(settings) or 0) or None}
    replica: Any = serve.deployment(
        name="instance",
        ray_actor_options={key: amount for key, amount in reserved.items() if amount is not None},
        graceful_shutdown_wait_loop_s=0.1,
        logging_config={"enable_access_log": False},
    )(Replica)
    # Without a route, not even a proxy that another user of the cluster has started can reach it.
    target = serve.RunTarget(replica.bind(POLL_TIMEOUT_SECONDS), name, route_prefix=None)
    return serve.run_many([target], wait_for_applications_running=False)[0]


def _build_archive(bundle: Bundle) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        tar.add(bundle.directory, ".")
    return buffer.getvalue()

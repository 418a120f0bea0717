"""The parent's handle to one worker process."""

import asyncio
import itertools
import pickle
import signal
import socket
import sys
import time
from base64 import b64decode
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from shinsa.core import InputError, Media, Message, ShinsaError
from shinsa.core.user_code import FileVersions
from shinsa.workers.processes import ChildProcess
from shinsa.workers.rpc import RpcChannel
from shinsa.workers.setup import WorkerSetup
from shinsa.workers.wire import capture_result, deserialize_value, serialize_value, unwrap_result

CLOSE_TIMEOUT_SECONDS = 15.0
EXIT_TIMEOUT_SECONDS = 3.0
KILL_GRACE_SECONDS = 1.0
"""How long a worker may stay unresponsive after a request's timeout."""
_UNRESPONSIVE_SECONDS = 0.4
_BUSY_CPU_SHARE = 0.6
_CONTENDED_CPU_SHARE = 0.1
"""Lower, because a spinning thread gets little CPU time on a loaded machine."""
_request_ids = itertools.count()


class WorkerCrashed(ShinsaError):
    """The worker exited during a request. The message gives its exit status or signal."""


class WorkerTimedOut(ShinsaError):
    """The worker was killed, because it was unresponsive for longer than a request's timeout."""


@dataclass(eq=False)
class Request:
    """A call of one of the service's methods."""

    method: str
    arguments: tuple[Any, ...] = ()
    timeout: float | None = None
    """The service enforces it. The worker is killed if it sends no heartbeat for that long."""
    callback: Callable[..., Awaitable[Any]] | None = None
    """Handles the method's calls of `call_parent`."""
    has_shared_worker: bool = field(default=False, init=False)
    contended_seconds: float = field(default=0.0, init=False)
    """How long the shared worker was unresponsive, or used the CPU without finishing a request."""
    media: dict[str, Media] = field(default_factory=dict, init=False)


class Worker:
    """A worker process, with its requests in flight and its recent CPU usage."""

    _process: ChildProcess
    _channel: RpcChannel
    _exit_task: asyncio.Task[None]

    def __init__(self) -> None:
        self.requests: dict[int, Request] = {}
        self.request_count = 0
        self.description: Any = None
        self.file_versions: FileVersions = {}
        self.is_retired = False
        """Whether it takes no more requests."""
        self.is_saturated = True
        """Whether a long request keeps it busy. True until the first sample."""
        self.is_debugging = False
        self.load_seconds = self.busy_seconds = self.cpu_share = 0.0
        self._cpu_seconds = self._sample_time = self._silent_seconds = 0.0
        self._finished_count = 0
        self._exit_status: int | None = None
        self._has_timed_out = self._has_cancelled_request = False

    async def start(self, setup: WorkerSetup) -> None:
        """Returns when the service is loaded. Raises its InputError, or WorkerCrashed."""
        connection, child_connection = socket.socketpair()
        with child_connection:
            descriptor = child_connection.fileno()
            command = [sys.executable, "-P", "-m", "shinsa.workers", str(descriptor)]
            try:
                self._process = await ChildProcess.start(
                    command, setup.directory, setup.environment, None, [descriptor]
                )
            except BaseException:
                connection.close()
                raise
        reader, writer = await asyncio.open_connection(sock=connection, limit=1024 * 1024)
        self._channel = RpcChannel(reader, writer)
        self._channel.on_cancel_timeout = self._process.kill
        self._exit_task = asyncio.create_task(self._wait_for_exit())
        try:
            writer.write(pickle.dumps(setup))
            try:
                payload = await reader.readexactly(int.from_bytes(await reader.readexactly(4)))
            except asyncio.IncompleteReadError, ConnectionError:
                await self._wait_or_kill(EXIT_TIMEOUT_SECONDS)
                raise self._create_exit_error() from None
            self.description, self.file_versions = unwrap_result(pickle.loads(payload))
        except BaseException as error:
            await self._wait_or_kill(EXIT_TIMEOUT_SECONDS if isinstance(error, InputError) else 0)
            raise
        self._serve_task = asyncio.create_task(self._channel.serve(self._handle_callback, self._handle_heartbeat))
        self.reset_usage()
        self.load_seconds = self._cpu_seconds

    async def call(self, request: Request) -> Any:
        """Returns the method's result. Raises its ShinsaError, WorkerCrashed or WorkerTimedOut."""

        def share_media(media: Media) -> bool:
            request.media[media.identity] = media
            return media.path is not None

        payload = serialize_value(request.arguments, share_media)
        paths = {digest: media.path and str(media.path.absolute()) for digest, media in request.media.items()}
        self.requests[request_id := next(_request_ids)] = request
        if len(self.requests) > 1:
            for other in self.requests.values():
                other.has_shared_worker = True
        try:
            reply = await self._channel.call_unary(
                request.method, request_id=request_id, payload=payload, media_paths=paths
            )
        except ShinsaError:
            if self._exit_status is None:
                raise
            raise self._create_exit_error() from None
        except asyncio.CancelledError:
            self._has_cancelled_request = True
            raise
        finally:
            del self.requests[request_id]
            self._finished_count += request.timeout is not None
        return unwrap_result(deserialize_value(b64decode(reply), request.media.__getitem__))

    def reset_usage(self) -> None:
        """Starts a new sample, so that it excludes the time in which nothing sampled the worker."""
        self._sample_time, self._cpu_seconds = time.monotonic(), self._process.get_cpu_seconds()

    def sample_usage(self, interval: float) -> None:
        """Updates the usage figures, and kills the worker if it is past a timeout. Call it every `interval` seconds."""
        now, cpu_seconds = time.monotonic(), self._process.get_cpu_seconds()
        elapsed = now - self._sample_time
        if elapsed < interval / 2:
            return
        self.cpu_share = (cpu_seconds - self._cpu_seconds) / elapsed
        self._sample_time, self._cpu_seconds = now, cpu_seconds
        # Counted in samples, so that time for which this process was suspended does not count.
        self._silent_seconds += interval
        is_unresponsive = self._silent_seconds > _UNRESPONSIVE_SECONDS
        is_busy = self.cpu_share > _BUSY_CPU_SHARE or is_unresponsive
        is_contended = is_unresponsive or (self.cpu_share > _CONTENDED_CPU_SHARE and not self._finished_count)
        self.busy_seconds = self.busy_seconds + interval if is_busy else max(0.0, self.busy_seconds - interval)
        self.is_saturated = is_busy and self._finished_count <= 1
        self._finished_count = 0
        for request in self.requests.values():
            if is_contended and request.has_shared_worker:
                request.contended_seconds += interval
            if request.timeout and self._silent_seconds > request.timeout + KILL_GRACE_SECONDS:
                self._has_timed_out = not self.is_debugging
        if self._has_timed_out:
            self._process.kill()

    def get_memory_bytes(self) -> int:
        return self._process.get_memory_bytes()

    async def stop(self) -> None:
        """Closes the service, lets the process run its exit handlers, and kills it if that takes too long."""
        is_healthy = not (self.is_retired or self.requests or self._has_cancelled_request)
        self.is_retired = True
        if self._exit_status is None:
            self._process.record_process_tree()
            close_task = asyncio.create_task(capture_result(self._channel.call_unary("close")))
            await asyncio.wait([close_task], timeout=CLOSE_TIMEOUT_SECONDS if is_healthy else KILL_GRACE_SECONDS)
            self._channel.close()
            await self._wait_or_kill(EXIT_TIMEOUT_SECONDS if close_task.done() else 0)
        await asyncio.shield(self._exit_task)

    async def _wait_for_exit(self) -> None:
        self._exit_status = await self._process.wait()
        self.is_retired = True
        self._channel.fail(self._create_exit_error())

    async def _wait_or_kill(self, timeout: float) -> None:
        if not (await asyncio.wait([self._exit_task], timeout=timeout))[0]:
            self._process.kill()
        await asyncio.shield(self._exit_task)

    def _create_exit_error(self) -> ShinsaError:
        if self._has_timed_out:
            return WorkerTimedOut(Message("did not respond"))
        status = self._exit_status or 0
        with suppress(ValueError):
            return WorkerCrashed(Message(t"was terminated by {signal.Signals(-status).name}"))
        return WorkerCrashed(Message(t"exited with status {status}"))

    def _handle_heartbeat(self, _name: str, arguments: dict[str, Any]) -> None:
        self._silent_seconds, self.is_debugging = 0.0, arguments["is_debugging"]

    async def _handle_callback(self, _name: str, arguments: dict[str, Any]) -> AsyncGenerator[bytes]:
        request = self.requests[arguments["request_id"]]
        assert request.callback
        values = deserialize_value(b64decode(arguments["payload"]), request.media.__getitem__)
        yield serialize_value(await capture_result(request.callback(*values)), lambda _: False)

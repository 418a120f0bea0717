"""The driver's handle to one Ray worker."""

import asyncio
from collections import Counter
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from shinsa.agents.worker.models import Generate
from shinsa.core import Media, ShinsaError, describe_error
from shinsa.integrations.ray.worker import RayWorker
from shinsa.workers.wire import capture_result, deserialize_value, serialize_value, unwrap_result

CHUNK_BYTES = 4 * 2**20
MAX_MEDIA_BYTES = 2 * 2**30
"""The size of a worker's media cache, above which unreferenced media is evicted."""
CLOSE_TIMEOUT_SECONDS = 15
PING_INTERVAL_SECONDS = 0.5
KILL_GRACE_SECONDS = 5.0
"""How long a worker may stay unresponsive after the timeout. It allows for the network."""
_MAX_CONCURRENT_CALLS = 100_000
"""The engine has its own limits. With Ray's default, waiting tasks would block the replies that they need."""

_Actor: Any = ray.remote(RayWorker)


class WorkerLostError(ShinsaError):
    """The worker died, or can no longer be reached."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.may_have_started = False
        """Whether the worker may have begun the task."""
        self.has_timed_out = False
        """Whether the driver killed the worker, because it was unresponsive for longer than the timeout."""


class WorkerHandle:
    """Starts a worker actor, uploads its media, and sends it tasks."""

    def __init__(self, generate: Generate) -> None:
        # Ray's retries are disabled, because only the executor knows which tasks are idempotent.
        self._actor = _Actor.options(
            num_cpus=1,
            scheduling_strategy="SPREAD",
            max_concurrency=_MAX_CONCURRENT_CALLS,
            max_restarts=0,
            max_task_retries=0,
        ).remote()
        self.active_task_count = self.total_task_count = 0
        self.is_scheduled = self.is_ready = self.is_lost = False
        self.is_exclusive = False
        """Whether one task has reserved the worker, so that a timeout can be attributed to that task."""
        self._has_timed_out = False
        self.media: dict[str, Media] = {}
        """The worker's media by digest, least recently used first."""
        self._sizes: dict[str, int] = {}
        self._reference_counts: Counter[str] = Counter()
        self._upload_lock = asyncio.Lock()
        self._generate = generate

    async def start(self, setup_ref: Any) -> None:
        await self._call_actor("ping")
        self.is_scheduled = True
        unwrap_result(await self._call_actor("start", setup_ref))
        self.is_ready = True

    async def enforce_timeout(self, timeout_seconds: float) -> None:
        """Kills the worker if it answers no ping for `timeout_seconds`, as when the user's code holds the GIL."""
        while not self.is_lost:
            ping_task = asyncio.create_task(capture_result(self._call_actor("ping")))
            # Counted in intervals, so that time for which this process was suspended does not count.
            silent_seconds = 0.0
            try:
                while not ping_task.done():
                    await asyncio.sleep(PING_INTERVAL_SECONDS)
                    silent_seconds += PING_INTERVAL_SECONDS
                    if silent_seconds > timeout_seconds + KILL_GRACE_SECONDS and not ping_task.done():
                        self._has_timed_out = self.is_lost = True
                        ray.kill(self._actor)
                        return
            finally:
                ping_task.cancel()

    async def serve_model_calls(self) -> None:
        """Makes the worker's model calls, and returns when it is lost."""
        calls: dict[int, asyncio.Task[None]] = {}

        async def call_model(request_id: int, arguments: tuple[Any, ...]) -> None:
            try:
                self._actor.set_reply.remote(request_id, await capture_result(self._generate(*arguments)))
            finally:
                del calls[request_id]

        try:
            with suppress(WorkerLostError):
                while True:
                    request_id, payload = await self._call_actor("get_next_request")
                    if payload is not None:
                        arguments = deserialize_value(payload, self.media.__getitem__)
                        calls[request_id] = asyncio.create_task(call_model(request_id, arguments))
                    elif request_id in calls:
                        calls[request_id].cancel()
        finally:
            for task in calls.values():
                task.cancel()

    async def execute_task(self, name: str, arguments: bytes, media: dict[str, Media], *, at_most_once: bool) -> Any:
        """With `at_most_once`, pings first, so that a worker that was already dead is known not to have started."""
        if self.is_lost:
            raise WorkerLostError("The worker was lost before the task was sent.")
        self.active_task_count += 1
        self.total_task_count += 1
        self._reference_counts.update(media.keys())
        try:
            if media:
                await self._upload_missing_media(media)
            if at_most_once:
                await self._call_actor("ping")
            try:
                payload = await self._call_actor("execute_task", name, arguments)
                return unwrap_result(deserialize_value(payload, self.media.__getitem__))
            except WorkerLostError as error:
                error.may_have_started, error.has_timed_out = True, self._has_timed_out
                raise
        finally:
            self.active_task_count -= 1
            self._reference_counts.subtract(media.keys())

    async def close(self) -> None:
        try:
            if self.is_scheduled and not self.is_lost:
                with suppress(ShinsaError, TimeoutError):
                    await asyncio.wait_for(self._call_actor("close"), CLOSE_TIMEOUT_SECONDS)
        finally:
            self.is_ready = False
            ray.kill(self._actor)

    async def _upload_missing_media(self, required_media: dict[str, Media]) -> None:
        async with self._upload_lock:
            for digest, media in required_media.items():
                if digest not in self.media:
                    self._sizes[digest] = await self._upload_media(digest, media)
                self.media[digest] = self.media.pop(digest, media)
            excess_bytes = sum(self._sizes.values()) - MAX_MEDIA_BYTES
            for digest in list(self.media) if excess_bytes > 0 else ():
                if excess_bytes > 0 and not self._reference_counts[digest]:
                    del self.media[digest]
                    excess_bytes -= self._sizes.pop(digest)
                    await self._call_actor("delete_media", digest)

    async def _upload_media(self, digest: str, media: Media) -> int:
        source = media.open()
        size = 0
        assert source
        with source:
            while True:
                chunk = await asyncio.to_thread(source.read, CHUNK_BYTES)
                await self._call_actor("write_media", digest, size, chunk)
                size += len(chunk)
                if len(chunk) < CHUNK_BYTES:
                    return size

    async def _call_actor(self, method: str, *arguments: Any) -> Any:
        try:
            result: Awaitable[Any] = getattr(self._actor, method).remote(*arguments)
            return await result
        except RayTaskError as error:
            raise ShinsaError(f"A Ray worker failed: {describe_error(error.cause)}") from None
        except RayError as error:
            self.is_lost = True
            raise WorkerLostError(str(error)) from None


def serialize_arguments(arguments: tuple[Any, ...]) -> tuple[bytes, dict[str, Media]]:
    """Returns the payload for `WorkerHandle.execute_task`, and the media that it references."""
    required_media: dict[str, Media] = {}

    def register_media(media: Media) -> bool:
        required_media[media.identity] = media
        return True

    return serialize_value(arguments, register_media), required_media

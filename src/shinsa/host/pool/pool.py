"""The instances of one agent and their request queue."""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager, suppress
from weakref import WeakValueDictionary

from shinsa.core import Message, ShinsaError
from shinsa.core.hosting import DeployFailed, InstanceLost, Load, Overloaded, Revision
from shinsa.host.pool.instances import Instance, InstanceConfig

MAX_BACKOFF_SECONDS = 60
MIN_UPTIME_SECONDS = 30
"""An instance that exits sooner than this counts towards the restart backoff."""


class InstancePool:
    """Assigns requests to instances, and scales the instances with demand."""

    def __init__(self, config: InstanceConfig, revision: Revision | None) -> None:
        self.config, self.revision = config, revision
        self.instances: list[Instance] = []
        self._queue: deque[asyncio.Future[Instance]] = deque()
        self._session_locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()
        self._session_waiter_count = 0
        self._candidate: Instance | None = None
        self._last_error: str | None = None
        self._failure_count, self._backoff_deadline = 0, 0.0
        self._close_reason = ""

    def get_load(self) -> Load:
        queued_count = len(self._queue) + self._session_waiter_count
        return Load([instance.get_info() for instance in self.instances], queued_count, self._last_error)

    @asynccontextmanager
    async def lease(self, session_key: Hashable = None) -> AsyncIterator[Instance]:
        """Waits in FIFO order for the earlier requests with `session_key`, and then for an instance with capacity."""
        assert self.revision
        settings = self.revision.settings
        lock = asyncio.Lock() if session_key is None else self._session_locks.setdefault(session_key, asyncio.Lock())
        is_full = self._count_requests() >= settings.max_instances * settings.concurrency + settings.max_queue
        if is_full or (lock.locked() and self._session_waiter_count >= settings.max_queue):
            raise Overloaded(
                Message(t"{self.config.name} is busy and its queue of {settings.max_queue} is full. Try again.")
            )
        deadline = time.monotonic() + settings.timeout
        self._session_waiter_count += 1
        try:
            async with asyncio.timeout(settings.timeout if lock.locked() else None):
                await lock.acquire()
        except TimeoutError:
            raise Overloaded(
                Message(t"The session's earlier turns did not finish within {settings.timeout:g} s.")
            ) from None
        finally:
            self._session_waiter_count -= 1
        try:
            async with self._lease_instance(settings.timeout, deadline) as instance:
                yield instance
        finally:
            lock.release()

    @asynccontextmanager
    async def _lease_instance(self, timeout: float, deadline: float) -> AsyncIterator[Instance]:
        if self._close_reason:
            raise InstanceLost(self._close_reason)
        instance_future: asyncio.Future[Instance] = asyncio.get_running_loop().create_future()
        self._queue.append(instance_future)
        try:
            self.rebalance()
            if not instance_future.done():
                await asyncio.wait([instance_future], timeout=deadline - time.monotonic())
            if not instance_future.done():
                raise Overloaded(Message(t"No instance of {self.config.name} had capacity within {timeout:g} s."))
            yield instance_future.result()
        finally:
            if not instance_future.done():
                self._queue.remove(instance_future)
            elif not instance_future.exception():
                instance = instance_future.result()
                instance.request_count -= 1
                instance.idle_since = time.monotonic()
                self.rebalance()

    @asynccontextmanager
    async def switch_revision(self, revision: Revision) -> AsyncIterator[Instance]:
        """Starts an instance of `revision`. If startup and the body succeed, it serves and the others drain."""
        if self._close_reason:
            raise DeployFailed(self._close_reason)
        candidate = self._candidate = Instance(self.config, revision, self._handle_change, describe_agents=True)
        self.instances.append(candidate)
        try:
            await candidate.startup_finished.wait()
            if candidate.exit_reason:
                raise DeployFailed(candidate.exit_reason)
            yield candidate
            for instance in self.instances:
                instance.is_draining = instance.is_draining or instance is not candidate
            self.revision = revision
            self._last_error, self._failure_count, self._backoff_deadline = None, 0, 0.0
        except BaseException:
            candidate.stop()
            raise
        finally:
            self._candidate = None
            self.rebalance()

    def rebalance(self) -> None:
        """Assigns queued requests to spare capacity, and starts or stops instances to match demand."""
        if self._close_reason or not self.revision:
            return
        settings, now = self.revision.settings, time.monotonic()
        active = [member for member in self.instances if not member.is_draining and member is not self._candidate]
        serving = [member for member in active if member.is_serving]
        while (
            self._queue
            and serving
            and (least_loaded := min(serving, key=_get_request_count)).request_count < settings.concurrency
        ):
            least_loaded.request_count += 1
            self._queue.popleft().set_result(least_loaded)
        required_count = math.ceil((sum(map(_get_request_count, active)) + len(self._queue)) / settings.concurrency)
        desired_count = min(max(required_count, settings.min_instances), settings.max_instances)
        # During backoff, an instance starts only for a request that has no other instance.
        allowed_count = desired_count if now >= self._backoff_deadline else min(required_count, 1)
        for _ in range(allowed_count - len(active)):
            self.instances.append(Instance(self.config, self.revision, self._handle_change, describe_agents=False))
        idle = [
            member
            for member in reversed(serving)
            if not member.request_count and now - member.idle_since > settings.idle_seconds
        ]
        for instance in (*idle[: max(0, len(active) - desired_count)], *filter(_is_drained, self.instances)):
            instance.stop()

    async def close(self, reason: str) -> None:
        self._close_reason = reason
        self._reject_queued(InstanceLost(reason))
        for instance in self.instances:
            instance.stop(reason)
        await asyncio.gather(*(instance.lifecycle_task for instance in self.instances), return_exceptions=True)

    def _count_requests(self) -> int:
        return len(self._queue) + sum(member.request_count for member in self.instances if not member.is_draining)

    def _handle_change(self, instance: Instance) -> None:
        if instance.lifecycle_task.done():
            with suppress(ValueError):
                self.instances.remove(instance)
            if instance.failed and instance is not self._candidate:
                self._record_failure(instance)
        elif instance.is_serving and instance is not self._candidate:
            self._last_error = None
        self.rebalance()

    def _record_failure(self, instance: Instance) -> None:
        self._last_error = instance.exit_reason or "The instance could not be started."
        self.config.log(self._last_error)
        self._failure_count = self._failure_count + 1 if time.time() - instance.started < MIN_UPTIME_SECONDS else 1
        self._backoff_deadline = time.monotonic() + min(2 ** min(self._failure_count - 1, 10) - 1, MAX_BACKOFF_SECONDS)
        if instance.description is None and all(member.is_draining for member in self.instances):
            self._reject_queued(InstanceLost(f"{self.config.name} cannot start. {self._last_error}"))

    def _reject_queued(self, error: ShinsaError) -> None:
        while self._queue:
            self._queue.popleft().set_exception(error)


def _get_request_count(instance: Instance) -> int:
    return instance.request_count


def _is_drained(instance: Instance) -> bool:
    return instance.is_draining and not instance.request_count

"""Detects unresponsive servers and stalled calls."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from dataclasses import dataclass
from time import monotonic
from typing import Any

from shinsa.core import Message
from shinsa.models.limits.failures import Failure, FailureKind
from shinsa.models.limits.limiter import Limiter
from shinsa.models.limits.timeouts import Timing

Probe = Callable[[], Coroutine[Any, Any, bool]]
"""Sends a minimal request. Returns True on success, and False if the server responds with an error."""

PROBE_COUNT = 3
"""Probes for each health check, so that one dropped request does not mark the server as down."""
STALL_LATENCY_FACTOR = 5
"""A call is stalled if its duration exceeds the highest latency so far by this factor."""


@dataclass(eq=False)
class ActiveCall:
    """A call in progress. `size` is its estimated work, in output tokens."""

    started: float
    size: float
    stall_count: int
    deadline: asyncio.Timeout
    is_cancelled: bool = False


class HealthMonitor:
    """Cancels stalled calls, probes a silent server, and calls `on_unavailable` if the server is down."""

    def __init__(self, limiter: Limiter, timing: Timing, on_unavailable: Callable[[str], None]) -> None:
        self._limiter, self._timing, self._on_unavailable = limiter, timing, on_unavailable
        self._active_calls: dict[ActiveCall, None] = {}
        self._monitored_calls: dict[ActiveCall, Probe] = {}
        self._task: asyncio.Task[None] | None = None
        self._last_response_time = 0.0
        self._idle_timeout = timing.idle_timeout
        self._max_latency = self._max_size = 0.0
        self._failing_since: float | None = None
        self._has_connected = False
        self._probe_lock = asyncio.Lock()
        self.ready = asyncio.Event()
        """Unset while calls are suspended for an exclusive probe."""
        self.ready.set()
        self.last_success_time = -math.inf
        """The monotonic time of the last successful call or probe."""
        self.is_sequential = False
        """True if the server queues calls: stalls are not detected, and each reply restarts the timeouts."""
        self.exhausted_count = 0
        """Requests that have exhausted their retries since the last reply."""
        self.retry_timeout: float | None = None
        """The user's limit on the seconds during which all calls may fail."""

    @property
    def rate_limit_timeout(self) -> float:
        return self._timing.quota_timeout if self.retry_timeout is None else self.retry_timeout

    @asynccontextmanager
    async def track_call(
        self, size: float, stall_count: int, timeout: float | None, probe: Probe
    ) -> AsyncIterator[None]:
        """Runs one attempt with a timeout. If the user set `timeout`, stall detection is off."""
        started = monotonic()
        deadline = asyncio.timeout(timeout or self._timing.attempt_timeout)
        call = ActiveCall(started=started, size=size, stall_count=stall_count, deadline=deadline)
        try:
            async with call.deadline:
                self._active_calls[call] = None
                if timeout is None:
                    self._start_monitoring(call, probe)
                yield
        except TimeoutError:
            kind = FailureKind.STALLED if call.is_cancelled else FailureKind.TIMEOUT
            if kind is FailureKind.TIMEOUT and self._failing_since is None:
                self._failing_since = max(started, self.last_success_time)
            raise Failure(kind, Message(t"timed out after {monotonic() - started:.3g} s")) from None
        except Failure as failure:
            self._last_response_time = monotonic()
            self._has_connected |= failure.kind is not FailureKind.UNREACHABLE
            raise
        else:
            self._record_reply(call)
        finally:
            self._active_calls.pop(call, None)
            self._monitored_calls.pop(call, None)

    async def record_failure(self, failure: Failure, started: float, delay: float, probe: Probe) -> None:
        """Records a retryable failure, and reports the server as unavailable if only failures occur for too long."""
        now = monotonic()
        is_rate_limited = failure.kind is FailureKind.RATE_LIMITED
        if self._failing_since is None:
            self._failing_since = now
        if is_rate_limited:
            timeout = self.rate_limit_timeout
        elif self.retry_timeout is not None:
            timeout = self.retry_timeout
        elif self._has_connected or failure.kind is FailureKind.TIMEOUT:
            timeout = self._timing.error_timeout
        else:
            timeout = self._timing.unreachable_timeout
        # The server is still processing an older call, which may be why it rejected this one.
        oldest = next(iter(self._active_calls), None)
        elapsed = now - self._failing_since
        has_time_left = elapsed < timeout if is_rate_limited else elapsed + delay < timeout
        retry_after = failure.retry_after or 0.0
        if retry_after <= timeout and (has_time_left or (oldest and oldest.started < started)):
            return
        if is_rate_limited:
            cause = (
                Message(t"sent a Retry-After of {retry_after:.0f} s")
                if retry_after > timeout
                else Message(t"rejected every call for {elapsed:.0f} s")
            )
            self._on_unavailable(Message(t"{cause}, which exceeds retry_timeout_seconds ({timeout:g}): {failure}"))
        elif not self._probe_lock.locked():
            async with self._probe_lock:
                if await self._send_probes(
                    probe, self._timing.probe_timeout, lambda: self.last_success_time > now, accept_errors=False
                ):
                    self._mark_healthy()
                else:
                    self._on_unavailable(Message(t"failed on every call: {failure}"))

    def cancel_all(self) -> None:
        for call in self._active_calls:
            _cancel_call(call)

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    def _record_reply(self, call: ActiveCall) -> None:
        self._mark_healthy()
        self._last_response_time = self.last_success_time
        self.exhausted_count = 0
        latency = self.last_success_time - call.started
        self._max_latency = max(self._max_latency, latency)
        self._max_size = max(self._max_size, call.size)
        self._idle_timeout = max(self._timing.idle_timeout, 3 * self._max_latency)
        self._limiter.record_success(latency)
        for other in self._monitored_calls if self.is_sequential else ():
            if other is not call and not other.is_cancelled and not other.deadline.expired():
                other.deadline.reschedule(asyncio.get_running_loop().time() + self._timing.attempt_timeout)

    def _mark_healthy(self) -> None:
        self.last_success_time = monotonic()
        self._failing_since = None
        self._has_connected = True

    def _start_monitoring(self, call: ActiveCall, probe: Probe) -> None:
        self._monitored_calls[call] = probe
        if not self._task or self._task.done():
            self._last_response_time = call.started
            self._task = asyncio.create_task(self._monitor_calls())

    async def _monitor_calls(self) -> None:
        while self._monitored_calls:
            sleep_start = monotonic()
            await asyncio.sleep(self._timing.poll_interval)
            now = monotonic()
            # If the event loop was blocked, replies may have arrived but not been read yet.
            if now - sleep_start > self._timing.idle_timeout:
                continue
            for call in self._monitored_calls:
                if now - call.started > self._get_stall_timeout(call) and _cancel_call(call):
                    self._limiter.shrink(self._limiter.limit - 1)
            if self._monitored_calls and now - self._last_response_time > self._idle_timeout:
                await self._probe_idle_server(next(iter(self._monitored_calls.values())))

    def _get_stall_timeout(self, call: ActiveCall) -> float:
        if self.is_sequential or not self._max_size:
            return math.inf
        expected = self._max_latency * max(call.size / self._max_size, 1)
        return max(self._timing.min_stall_timeout, STALL_LATENCY_FACTOR * expected) * 2.0**call.stall_count

    async def _probe_idle_server(self, probe: Probe) -> None:
        last_response_time = self._last_response_time
        if await self._send_probes(
            probe, self._timing.probe_timeout, lambda: self._last_response_time > last_response_time, accept_errors=True
        ):
            if self._last_response_time == last_response_time:
                self._last_response_time = monotonic()
                self._idle_timeout = self._idle_timeout * 2
            return
        # The probe may be queued behind active calls, so cancel them and probe once more.
        self.ready.clear()
        try:
            self.cancel_all()
            await asyncio.sleep(self._timing.poll_interval)
            if await self._send_probes(probe, self._timing.exclusive_probe_timeout, lambda: False, accept_errors=True):
                self._limiter.record_overload()
                self._last_response_time = monotonic()
                self._idle_timeout = math.inf
            else:
                self._on_unavailable(
                    Message(
                        t"sent no response for {monotonic() - last_response_time:.0f} s, even to a health probe. "
                        t"For a slow server, set timeout_seconds in the model's options"
                    )
                )
        finally:
            self.ready.set()

    async def _send_probes(
        self, probe: Probe, seconds: float, is_responsive: Callable[[], bool], accept_errors: bool
    ) -> bool:
        """Sends probes for up to `seconds`. Returns True once one is answered or `is_responsive()` is true."""
        tasks: list[asyncio.Task[bool]] = []
        ticks = max(round(seconds / self._timing.poll_interval), PROBE_COUNT)
        try:
            # Count ticks instead of elapsed time, so that a blocked event loop does not shorten the timeout.
            for tick in range(ticks):
                if len(tasks) <= tick * PROBE_COUNT / ticks:
                    tasks.append(asyncio.create_task(probe()))
                await asyncio.sleep(self._timing.poll_interval)
                if is_responsive() or any(task.done() and (task.result() or accept_errors) for task in tasks):
                    return True
                if len(tasks) == PROBE_COUNT and all(task.done() for task in tasks):
                    break
            return False
        finally:
            for task in tasks:
                task.cancel()


def _cancel_call(call: ActiveCall) -> bool:
    if call.is_cancelled or call.deadline.expired():
        return False
    call.is_cancelled = True
    call.deadline.reschedule(0)
    return True

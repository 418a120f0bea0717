"""Queues and retries the calls to one model, and fails them all if the model becomes unusable."""

import asyncio
import itertools
import logging
import math
import random
from collections import Counter
from dataclasses import dataclass, field
from time import monotonic

from shinsa.core import Message, ModelSpec, RunStopped
from shinsa.core.messages import join_sentences
from shinsa.models.endpoints import Endpoint
from shinsa.models.limits.failures import Failure, FailureKind
from shinsa.models.limits.health import HealthMonitor, Probe
from shinsa.models.limits.limiter import Limiter
from shinsa.models.limits.timeouts import Timing

log = logging.getLogger(__name__)

MAX_ATTEMPTS = {
    FailureKind.RATE_LIMITED: 100,
    FailureKind.SERVER_ERROR: 12,
    FailureKind.UNREACHABLE: 12,
    FailureKind.STALLED: 12,
    FailureKind.TIMEOUT: 3,
}
"""The retryable failure kinds, each with the maximum number of attempts for one request."""
MAX_EXHAUSTED_REQUESTS = 8
"""The run stops after this many consecutive requests exhaust their attempts."""
MAX_MESSAGE_LENGTH = 600

type QueueKey = tuple[str, str, str | None]
"""The URL, the model name and the API key."""


@dataclass
class RetryState:
    """One request's queue priority and its failures so far."""

    priority: int
    failures: Counter[FailureKind] = field(default_factory=Counter)
    first_failure_time: float | None = None


class RequestQueue:
    """The concurrency limiter, health monitor and retry policy for one model on one server."""

    def __init__(self, name: str, endpoint: Endpoint, max_concurrency: int | None, timing: Timing) -> None:
        self._name, self._endpoint, self._timing = name, endpoint, timing
        self.flex_timeout = timing.flex_timeout
        self.limiter = Limiter(max_concurrency, timing)
        self.health = HealthMonitor(self.limiter, timing, self.stop)
        self._priorities = itertools.count()
        self._stopped = asyncio.Event()
        self._stop_reason = ""
        self._last_warning_time = -math.inf

    def create_retry_state(self) -> RetryState:
        return RetryState(next(self._priorities))

    def format_message(self, message: str) -> str:
        """Returns `message` with the model's name and address in front, and with secrets redacted."""
        message = self._endpoint.redact_secrets(message)
        message = message if len(message) <= MAX_MESSAGE_LENGTH else f"{message[:MAX_MESSAGE_LENGTH]}…"
        predicate = message.rstrip(".") if message.endswith(".") else message
        return Message(t"{self._name} at {self._endpoint.address} {predicate}.")

    def stop(self, message: str, hint: str = "") -> None:
        """Fails all active, queued and future calls with RunStopped."""
        if not self._stopped.is_set():
            self._stop_reason = join_sentences(self.format_message(message), hint)
            self._stopped.set()
            self.health.cancel_all()
            self.limiter.admit_all()

    @property
    def is_stopped(self) -> bool:
        return self._stopped.is_set()

    def check(self) -> None:
        if self._stopped.is_set():
            raise RunStopped(self._stop_reason) from None

    async def plan_retry(self, retry_state: RetryState, failure: Failure, started: float, probe: Probe) -> float | None:
        """Returns the seconds to wait before the next attempt, or None if the request must not be retried."""
        self.check()
        kind = failure.kind
        if kind not in MAX_ATTEMPTS:
            return None
        retry_state.failures[kind] += 1
        if retry_state.first_failure_time is None:
            retry_state.first_failure_time = monotonic()
        is_outage = kind is FailureKind.RATE_LIMITED and self.health.last_success_time < retry_state.first_failure_time
        max_backoff = self._timing.max_overload_backoff if is_outage else self._timing.max_backoff
        backoff = min(self._timing.backoff * 2.0 ** min(retry_state.failures[kind] - 1, 30), max_backoff)
        delay = max(failure.retry_after or 0.0, backoff * random.uniform(0.5, 1))
        if kind is FailureKind.RATE_LIMITED:
            self.limiter.record_rate_limit(delay)
        elif kind is FailureKind.TIMEOUT:
            self.limiter.shrink(self.limiter.limit - 1)
        if kind is not FailureKind.STALLED:
            await self.health.record_failure(failure, started, delay, probe)
        self.check()
        if delay >= self._timing.long_retry_after and self._last_warning_time <= self.health.last_success_time:
            self._last_warning_time = monotonic()
            message = self.format_message(Message(t"is rate-limited or overloaded: {failure}"))
            log.warning("%s Retrying for up to %g s.", message, self.health.rate_limit_timeout)
        # If no call succeeds, the server is the cause, and the health monitor will stop the run.
        is_request_specific = (
            kind is FailureKind.STALLED or self.health.last_success_time > retry_state.first_failure_time
        )
        if not is_request_specific or retry_state.failures[kind] < MAX_ATTEMPTS[kind]:
            return delay
        self.health.exhausted_count += 1
        if self.health.exhausted_count >= MAX_EXHAUSTED_REQUESTS:
            self.stop(Message(t"responds to health probes but fails on all other requests: {failure}"))
            self.check()
        return None

    async def pause(self, seconds: float) -> None:
        """Sleeps, unless the run stops first."""
        try:
            async with asyncio.timeout(seconds):
                await self._stopped.wait()
        except TimeoutError:
            return
        self.check()


class SharedQueues:
    """One request queue for each server, model and key. It belongs to one event loop."""

    def __init__(self, timing: Timing | None = None) -> None:
        self._timing = timing or Timing()
        self._queues: dict[QueueKey, RequestQueue] = {}

    def get_queue(self, key: QueueKey, spec: ModelSpec, endpoint: Endpoint) -> RequestQueue:
        """Returns the queue for `key`. A stopped queue is replaced, so that a later run tries the server again."""
        if key not in self._queues or self._queues[key].is_stopped:
            max_concurrency = 1 if endpoint.protocol == "local" else spec.max_concurrency
            self._queues[key] = RequestQueue(spec.name, endpoint, max_concurrency, self._timing)
        return self._queues[key]

    async def close(self) -> None:
        for queue in self._queues.values():
            await queue.health.close()

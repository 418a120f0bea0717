"""The adaptive concurrency limit for one model."""

import asyncio
import heapq
import math
from time import monotonic

from shinsa.models.limits.timeouts import Timing

INITIAL_CONCURRENCY = 32
MAX_CONCURRENCY = 256
MAX_STABLE_ROUNDS = 64


class Limiter:
    """A FIFO semaphore whose `limit` adapts to the server's capacity.

    Each rate-limited or stalled call lowers `limit` by 1, so one burst reduces it to the capacity. Each success adds
    0.5, up to the concurrency that the server has sustained, so that rejections unrelated to load do not keep it low.
    Above that, `limit` grows by 1, 2, 4... each round while latency is stable. After a failed increase, four times as
    many stable rounds are required.
    """

    def __init__(self, max_concurrency: int | None, timing: Timing) -> None:
        self._timing = timing
        self.max_concurrency = max_concurrency or MAX_CONCURRENCY
        self.limit = float(max_concurrency or INITIAL_CONCURRENCY)
        self.active = 0
        self._waiters: list[tuple[int, int, asyncio.Future[None]]] = []
        self._resume_time = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._first_call_time: float | None = None
        self._awaits_first_reply = True
        self._sustained = 0
        self._best_latency = math.inf
        self._step = self._required_rounds = 1
        self._stable_rounds = 0
        self._round_latencies: list[float] = []
        self._round_start = 0.0

    def lower_maximum(self, max_concurrency: int) -> None:
        self.max_concurrency = min(self.max_concurrency, max_concurrency)
        self.limit = min(self.limit, max_concurrency)

    async def acquire(self, priority: int) -> None:
        """Waits for a slot. Lower `priority` goes first, so a retry precedes newer requests."""
        waiter = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiters, (priority, id(waiter), waiter))
        self._admit()
        try:
            await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled():
                self.release()
            raise

    def release(self) -> None:
        self.active -= 1
        self._admit()

    def admit_all(self) -> None:
        """Admits all waiters, so that each can raise RunStopped."""
        self.limit = math.inf
        self._resume_time = 0.0
        self._awaits_first_reply = False
        self._admit()

    def record_success(self, latency: float) -> None:
        self._awaits_first_reply = False
        if self.limit < min(self._sustained, self.max_concurrency):
            self.limit += 0.5
        self._round_latencies.append(latency)
        if len(self._round_latencies) >= self.limit:
            self._end_round()

    def record_rate_limit(self, delay: float) -> None:
        """Records a 429 or 503. Pauses all requests for `delay` seconds if concurrency cannot be the cause."""
        self.shrink(self.limit - 1)
        if self.active <= 1 or delay >= self._timing.long_retry_after:
            self._resume_time = max(self._resume_time, monotonic() + delay)

    def record_overload(self) -> None:
        """Halves the limit, for a server that responded only after all calls were cancelled."""
        self._sustained = int(min(self._sustained, self.limit / 2))
        self.shrink(self._sustained)

    def shrink(self, limit: float) -> None:
        self.limit = max(limit, 1.0)
        if self._step > 1:
            self._required_rounds = min(self._required_rounds * 4, MAX_STABLE_ROUNDS)
        self._step, self._stable_rounds = 1, -1

    def _end_round(self) -> None:
        now, busy_time = monotonic(), sum(self._round_latencies)
        latency = busy_time / len(self._round_latencies)
        # By Little's law, this is the mean number of slots that produced replies, without idle or stalled ones.
        concurrency = busy_time / max(now - self._round_start, latency, 1e-9)
        self._round_latencies, self._round_start = [], now
        self._best_latency = min(self._best_latency, latency)
        self._stable_rounds += 1
        if not self._waiters:
            return
        self._sustained = max(self._sustained, int(min(concurrency + 0.1, self.limit)))
        has_capacity = concurrency >= 0.7 * self.limit and latency <= 1.5 * self._best_latency
        # Near the end of the queue, a rejected call would cost more time than another slot could save.
        if has_capacity and self._stable_rounds >= self._required_rounds and len(self._waiters) >= self.limit / 2:
            if self._step > 2:
                self._required_rounds = 1
            self.limit = min(self.limit + self._step, self.max_concurrency)
            self._step, self._stable_rounds = min(self._step * 2, INITIAL_CONCURRENCY), 0

    def _admit(self) -> None:
        while self._waiters and self.active + 1 <= self.limit:
            now = monotonic()
            if self._first_call_time is None:
                self._first_call_time = self._round_start = now
            resume_time = max(
                self._resume_time,
                self._first_call_time + self._timing.first_reply_wait
                if self._awaits_first_reply and self.active
                else 0.0,
            )
            if now < resume_time:
                if self._timer:
                    self._timer.cancel()
                self._timer = asyncio.get_running_loop().call_later(resume_time - now, self._admit)
                return
            waiter = heapq.heappop(self._waiters)[2]
            if not waiter.done():
                self.active += 1
                waiter.set_result(None)

"""Tests Limiter against simulated servers, with a simulated clock."""

import asyncio
import random
from contextlib import suppress

import pytest

from shinsa.models.limits import limiter as limiter_module
from shinsa.models.limits.limiter import Limiter
from shinsa.models.limits.timeouts import Timing

LATENCY = 0.5


class SimulatedTime(asyncio.SelectorEventLoop):
    """Jumps to the next timer where a real loop would sleep."""

    def __init__(self):
        super().__init__()
        self.now = 0.0
        self._selector.select = self._jump

    def _jump(self, seconds):
        self.now += seconds and seconds + 1e-9
        return []

    def time(self):
        return self.now


@pytest.fixture
def simulate(monkeypatch):
    def run(main):
        with asyncio.Runner(loop_factory=SimulatedTime) as runner:
            monkeypatch.setattr(limiter_module, "monotonic", runner.get_loop().time)
            return runner.run(main), runner.get_loop().time()

    return run


class SimulatedServer:
    def __init__(self, capacity, max_concurrency=None, rejection_rate=0.0, has_queue=False):
        self.limiter, self.capacity, self.rejection_rate, self.has_queue = (
            Limiter(max_concurrency, Timing()),
            capacity,
            rejection_rate,
            has_queue,
        )
        self.active_count = self.peak = self.rejection_count = 0
        self.random, self.order = random.Random(0), []

    async def serve(self, calls):
        await asyncio.gather(*map(self.call, range(calls)))

    async def call(self, priority):
        while not await self.attempt(priority):
            await asyncio.sleep(1)

    async def attempt(self, priority):
        await self.limiter.acquire(priority)
        self.order.append(priority)
        accepted = (self.has_queue or self.active_count < self.capacity) and self.random.random() >= self.rejection_rate
        if accepted:
            self.active_count += 1
            self.peak = max(self.peak, self.active_count)
            latency = LATENCY * max(1, self.limiter.active / self.capacity if self.has_queue else 1)
            await asyncio.sleep(latency)
            self.active_count -= 1
            self.limiter.record_success(latency)
        else:
            await asyncio.sleep(0.01)
            self.rejection_count += 1
            self.limiter.record_rate_limit(1)
        self.limiter.release()
        return accepted


@pytest.mark.parametrize(("capacity", "calls"), [(1, 200), (4, 400), (32, 190), (32, 3000), (100, 8000)])
def test_limit_converges_to_capacity_with_few_rejections(simulate, capacity, calls):
    server = SimulatedServer(capacity)
    _, seconds = simulate(server.serve(calls))
    assert calls * LATENCY / capacity / seconds >= 0.9
    assert server.rejection_count <= 40


def test_random_rejections_do_not_collapse_limit(simulate):
    _, seconds = simulate(SimulatedServer(32, rejection_rate=0.2).serve(1000))
    assert 1000 * LATENCY / seconds > 12


def test_limit_stops_growing_when_latency_rises(simulate):
    server = SimulatedServer(8, has_queue=True)
    simulate(server.serve(3000))
    assert server.peak < 100


def test_max_concurrency_and_fifo_order_are_respected(simulate):
    server = SimulatedServer(100, max_concurrency=3)
    simulate(server.serve(60))
    assert (server.peak, server.order) == (3, list(range(60)))


def test_long_retry_after_pauses_all_requests(simulate):
    async def main():
        limiter = Limiter(None, Timing())
        await asyncio.gather(*map(limiter.acquire, range(5)))
        limiter.record_rate_limit(40)
        limiter.release()
        await limiter.acquire(5)

    assert simulate(main())[1] == pytest.approx(40.25)


def test_a_cancelled_waiter_leaks_no_slot(simulate):
    async def main():
        limiter = Limiter(1, Timing())
        await limiter.acquire(0)
        granted, pending = (asyncio.create_task(limiter.acquire(priority)) for priority in (1, 2))
        await asyncio.sleep(0)
        pending.cancel()
        limiter.release()
        granted.cancel()
        with suppress(asyncio.CancelledError):
            await asyncio.gather(granted, pending)
        return limiter.active

    assert simulate(main())[0] == 0

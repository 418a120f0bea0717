"""A separate event loop for scoring, whose computation would block the server's loop."""

import asyncio
from collections.abc import Awaitable, Callable
from threading import Thread
from typing import Self

from shinsa.host.event_loops import run_on_loop


class SideLoop:
    """An event loop in another thread. Exiting the context cancels its remaining tasks and waits for them."""

    async def __aenter__(self) -> Self:
        self._loop, self._stop = asyncio.new_event_loop(), asyncio.Event()
        self._thread = Thread(target=self._run_loop, name="shinsa-scoring", daemon=True)
        self._thread.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        await asyncio.to_thread(self._thread.join)

    async def run[T](self, operation: Callable[[], Awaitable[T]]) -> T:
        return await run_on_loop(self._loop, operation)

    def _run_loop(self) -> None:
        asyncio.run(self._stop.wait(), loop_factory=lambda: self._loop)

"""Runs operations on the event loop of another thread."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future


async def run_on_loop[T](loop: asyncio.AbstractEventLoop, operation: Callable[[], Awaitable[T]]) -> T:
    """Runs `operation` on `loop`. If cancelled, it cancels the operation and waits for its cleanup."""
    started, finished = Future[asyncio.Task[T]](), Future[asyncio.Task[T]]()

    async def run_operation() -> T:
        return await operation()

    def start_task() -> None:
        started.set_result(task := loop.create_task(run_operation()))
        task.add_done_callback(finished.set_result)

    loop.call_soon_threadsafe(start_task)
    waiter = asyncio.wrap_future(finished)
    try:
        task = await asyncio.shield(waiter)
    except asyncio.CancelledError:
        loop.call_soon_threadsafe(lambda: started.result().cancel())
        await asyncio.shield(waiter)
        raise
    return task.result()

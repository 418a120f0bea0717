"""Converts between the operations' coroutines and blocking functions."""

import asyncio
import contextvars
import gc
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import wraps
from queue import SimpleQueue
from typing import Any

type _Call = Callable[[], None]

_GC_THRESHOLDS = (100_000, 20, 20)

_caller = contextvars.ContextVar[tuple[asyncio.AbstractEventLoop, Callable[[_Call], None]]]("shinsa_caller")
"""The loop that `block_on` runs, and the function that queues a call for the thread that called `block_on`."""


def make_sync[**P, R](function: Callable[P, Coroutine[Any, Any, R]]) -> Callable[P, R]:
    """Returns the blocking form of `function`, named without the suffix `_async`."""

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        return block_on(function(*args, **kwargs))

    wrapper.__name__ = wrapper.__qualname__ = function.__name__.removesuffix("_async")
    return wrapper


def make_async[**P, R](function: Callable[P, R]) -> Callable[P, Coroutine[Any, Any, R]]:
    """Returns a coroutine function that calls `function` through `run_blocking`."""

    @wraps(function)
    async def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        return await run_blocking(function, *args, **kwargs)

    return wrapper


async def run_blocking[**P, R](function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Calls `function` outside the event loop: in a worker thread, or under `block_on` in the caller's thread.

    An agent's module may install signal handlers or call `asyncio.run` when it is imported, which in a script needs the
    main thread and no running loop. Ctrl-C also interrupts the call there. Do not use it in cleanup code, because
    `block_on` makes no more calls after an interrupt.
    """
    loop, submit = _caller.get((None, None))
    if submit is None or loop is not asyncio.get_running_loop():
        return await asyncio.to_thread(function, *args, **kwargs)
    context = contextvars.copy_context()
    future = Future[R]()

    def call() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(context.run(function, *args, **kwargs))
            except Exception as error:
                future.set_exception(error)

    submit(call)
    result = await asyncio.wrap_future(future)
    for variable, value in context.items():  # Such as the `decimal` context that an agent's module sets.
        variable.set(value)
    return result


def block_on[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs `coroutine` to completion, from a script or from inside a notebook's running event loop.

    An interrupt cancels it and lets it save its state before KeyboardInterrupt is raised.
    """
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        run = _run_in_this_thread
    else:
        run = _run_in_new_thread
    with _collect_garbage_rarely():
        return run(coroutine).result()


@contextmanager
def _collect_garbage_rarely() -> Iterator[None]:
    """Cases are long-lived objects. At the default thresholds, rescanning them takes 40% of a large run's time."""
    original = gc.get_threshold()
    if not 0 < original[0] < _GC_THRESHOLDS[0]:
        yield
        return
    gc.set_threshold(*_GC_THRESHOLDS)
    try:
        yield
    finally:
        gc.set_threshold(*original)


def _create_task[T](
    loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, T], submit: Callable[[_Call | None], None]
) -> asyncio.Task[T]:
    """`submit` receives each call of `run_blocking`, and None when the task is done."""
    context = contextvars.copy_context()
    context.run(_caller.set, (loop, submit))
    task = loop.create_task(coroutine, context=context)
    task.add_done_callback(lambda _: submit(None))
    return task


async def _wait_for_task(task: asyncio.Task[Any]) -> None:
    """Returns nothing, because `Runner.run` takes the repr of the result, which for a large run takes seconds."""
    await asyncio.gather(task, return_exceptions=True)


def _run_in_this_thread[T](coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    calls = asyncio.Queue[_Call | None]()
    with asyncio.Runner() as runner:
        task = _create_task(runner.get_loop(), coroutine, calls.put_nowait)
        try:
            while call := runner.run(calls.get()):
                call()
        except BaseException:
            task.cancel()
            runner.run(_wait_for_task(task))
            raise
    return task


def _run_in_new_thread[T](coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    calls = SimpleQueue[_Call | None]()
    loop = asyncio.new_event_loop()
    task = _create_task(loop, coroutine, calls.put)
    with ThreadPoolExecutor(1, thread_name_prefix="shinsa") as pool:
        future = pool.submit(asyncio.run, _wait_for_task(task), loop_factory=lambda: loop)
        try:
            while call := calls.get():
                call()
        except BaseException:
            if not task.done():
                loop.call_soon_threadsafe(task.cancel)
            raise
    future.result()  # Raises a SystemExit that stopped the loop.
    return task

"""Runs blocking store calls outside the event loop."""

import asyncio
import contextvars
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

IDLE_TIMEOUT_SECONDS = 1.0
"""The thread exits after this long without a call, and the next call starts another."""


class SerialExecutor:
    """Runs calls one at a time in submission order, so that a read sees every earlier write.

    Its thread is a daemon, unlike a ThreadPoolExecutor's, so an unresponsive database cannot block the process's exit.
    """

    def __init__(self) -> None:
        self._calls: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._condition = threading.Condition()
        self._has_thread = False

    def submit[**P, T](self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> asyncio.Future[T]:
        """Schedules the call. It runs even if the returned future is cancelled or never awaited."""
        future = Future[T]()
        future.set_running_or_notify_cancel()
        with self._condition:
            self._calls.append((partial(contextvars.copy_context().run, function, *args, **kwargs), future))
            self._condition.notify()
            if not self._has_thread:
                self._has_thread = True
                threading.Thread(target=self._run_calls, name="shinsa-store", daemon=True).start()
        return asyncio.wrap_future(future)

    def _run_calls(self) -> None:
        while True:
            with self._condition:
                if not self._condition.wait_for(lambda: self._calls, IDLE_TIMEOUT_SECONDS):
                    self._has_thread = False
                    return
                call, future = self._calls.popleft()
            try:
                future.set_result(call())
            except BaseException as error:
                future.set_exception(error)

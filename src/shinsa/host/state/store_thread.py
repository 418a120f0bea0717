"""The host's single thread for store operations."""

import asyncio
import math
import time
from collections.abc import Callable
from functools import partial

from shinsa.store import Store
from shinsa.store.errors import StoreError
from shinsa.store.thread import SerialExecutor

OUTAGE_THRESHOLD_SECONDS = 1.0
"""An operation that takes longer indicates that the database is not answering."""


class StoreThread:
    """Runs operations in submission order, so that a read sees every earlier write, and detects outages."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._executor = SerialExecutor()
        self._operation_start, self._last_outage_time = math.inf, -math.inf

    def submit[**P, T](self, operation: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> asyncio.Future[T]:
        """Schedules `operation`. It runs even if the caller is cancelled."""
        return self._executor.submit(self._run_timed, partial(operation, *args, **kwargs))

    def has_outage_since(self, start_time: float) -> bool:
        """Returns whether an operation has failed or stalled since `start_time`, a value of `time.monotonic`."""
        return self._is_stalled() or self._last_outage_time >= start_time

    def _is_stalled(self) -> bool:
        return time.monotonic() - self._operation_start > OUTAGE_THRESHOLD_SECONDS

    def _run_timed[T](self, operation: Callable[[], T]) -> T:
        self._operation_start = time.monotonic()
        try:
            return operation()
        except StoreError:
            self._last_outage_time = time.monotonic()
            raise
        finally:
            if self._is_stalled():
                self._last_outage_time = time.monotonic()
            self._operation_start = math.inf

"""Delays writes briefly, so that many share one transaction."""

import asyncio
import logging
from collections.abc import Callable

from shinsa.host.state.store_thread import StoreThread

FLUSH_DELAY_SECONDS = 0.1


class WriteBatch[T]:
    """Buffers items and writes them together on the store thread."""

    def __init__(self, store_thread: StoreThread, write: Callable[[list[T]], None]) -> None:
        self._store_thread, self._write = store_thread, write
        self._items: list[T] = []
        self._timer: asyncio.TimerHandle | None = None
        self._last_write: asyncio.Future[None] | None = None
        self.failure_count = 0
        """The number of batches that failed to write."""

    def add(self, item: T) -> None:
        self._items.append(item)
        self._timer = self._timer or asyncio.get_running_loop().call_later(FLUSH_DELAY_SECONDS, self.submit)

    def submit(self) -> None:
        """Submits the buffered items. Later operations on the store thread see these writes."""
        if self._timer:
            self._timer.cancel()
            self._last_write = self._store_thread.submit(self._write_or_log, self._items)
            self._items, self._timer = [], None

    async def flush(self) -> None:
        self.submit()
        if self._last_write and not self._last_write.done():
            await asyncio.shield(self._last_write)

    def _write_or_log(self, items: list[T]) -> None:
        try:
            self._write(items)
        except Exception as error:
            self.failure_count += 1
            logging.getLogger("shinsa").error("The store could not be written: %s", error)

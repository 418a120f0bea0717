"""Writes a run's traces, scores and costs on the store's thread, so that a slow database never delays an agent."""

import asyncio
import time
from dataclasses import replace

from shinsa.core import CaseResult, RunStopped, Spend
from shinsa.store import Store
from shinsa.store.evaluation.runs import AttemptEntry

CLEANUP_TIMEOUT_SECONDS = 3.0
"""How long a cancelled run waits for each of its last store calls."""
YIELD_INTERVAL_SECONDS = 0.005


async def wait_for_cleanup(call: asyncio.Future[None]) -> None:
    """Awaits a store call. In a cancelled task the wait is limited, so that Ctrl-C works during an outage."""
    task = asyncio.current_task()
    if task and task.cancelling():
        await asyncio.wait([asyncio.gather(call, return_exceptions=True)], timeout=CLEANUP_TIMEOUT_SECONDS)
    else:
        await call


class RunWriter:
    """Saves traces and costs at once, and scores in batches."""

    def __init__(self, store: Store, run_id: str) -> None:
        self._store, self._run_id = store, run_id
        self._entries: list[AttemptEntry] = []
        self._results: list[tuple[int, CaseResult]] = []
        self._provisional_keys: set[tuple[int, int]] = set()
        self._spend_error: RunStopped | None = None
        self._last_yield_time = 0.0
        self._is_idle = asyncio.Event()
        self._is_idle.set()

    async def save_case(self, entry: AttemptEntry, *, is_provisional: bool = False) -> None:
        """A provisional case is stored as unanswered until `confirm_case`, so that resuming runs the agent again."""
        key = entry.position, entry.repeat
        if is_provisional:
            self._provisional_keys.add(key)
        if key in self._provisional_keys:
            entry = replace(entry, answered=False)
        await self._store.submit(self._store.runs.save_case, self._run_id, entry)

    async def confirm_case(self, entry: AttemptEntry) -> None:
        """Saves the scores of a provisional case, then the case itself."""
        await self.flush()
        self._provisional_keys.discard((entry.position, entry.repeat))
        await self.save_case(entry)

    def add_scores(self, entry: AttemptEntry) -> None:
        self._entries.append(entry)

    def add_result(self, position: int, result: CaseResult) -> None:
        self._results.append((position, result))

    def add_spend(self, entries: list[Spend]) -> None:
        """Schedules the write. If it fails, the next flush raises its error."""
        self._store.submit(self._save_spend, entries)

    async def flush(self) -> None:
        """Saves the scores and results that were added. If that fails, they are kept for `save_remaining`."""
        batch, self._entries, self._results = (self._entries, self._results), [], []
        self._is_idle.clear()
        try:
            await self._store.submit(self._save_batch, *batch)
        except BaseException:
            self._entries += batch[0]
            self._results += batch[1]
            raise
        finally:
            self._is_idle.set()

    async def yield_to_flush(self) -> None:
        """Yields to the event loop, which computed metrics never do, and waits for a flush in progress.

        The driver releases the GIL for each row, so a flush would barely advance beside CPU-bound scoring.
        """
        if time.monotonic() - self._last_yield_time > YIELD_INTERVAL_SECONDS:
            await asyncio.sleep(0)
            await self._is_idle.wait()
            self._last_yield_time = time.monotonic()

    def save_remaining(self) -> None:
        """The blocking form of `flush`, for the store's thread once nothing more is added."""
        self._save_batch(self._entries, self._results)

    def _save_batch(self, entries: list[AttemptEntry], results: list[tuple[int, CaseResult]]) -> None:
        if entries or results:
            self._store.runs.save_scores(self._run_id, entries, results)
        if error := self._spend_error:
            self._spend_error = None
            raise error

    def _save_spend(self, entries: list[Spend]) -> None:
        try:
            self._store.runs.add_spend(self._run_id, entries)
        except RunStopped as error:
            self._spend_error = error

"""Leases queue entries, so that reviewers who work at the same time get different answers."""

import threading
import time
from collections.abc import Callable, Iterable

LEASE_SECONDS = 60
"""An open page renews its lease every few seconds."""


class AssignmentTable:
    """Each reviewer holds at most one answer per metric. Leases are advisory, and a restart clears them."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._leases: dict[tuple[str, str], tuple[str, float]] = {}
        self._lock = threading.Lock()

    def assign_answer(self, metric: str, reviewer: str, keys: Iterable[str]) -> str | None:
        """Leases the first of `keys` that no other reviewer holds, and releases the reviewer's previous lease."""
        with self._lock:
            now = self._clock()
            self._leases = {
                lease_key: lease
                for lease_key, lease in self._leases.items()
                if lease[1] > now and lease_key != (metric, reviewer)
            }
            leased_keys = {key for (name, _), (key, _) in self._leases.items() if name == metric}
            if key := next((key for key in keys if key not in leased_keys), None):
                self._leases[metric, reviewer] = key, now + LEASE_SECONDS
            return key

"""Retries operations during a database outage."""

import logging
import time
from collections.abc import Callable

from sqlalchemy.exc import DBAPIError

from shinsa.store.backends.base import Backend

OUTAGE_TIMEOUT_SECONDS = 60.0
"""How long transient errors are retried, as during a database restart, before an operation fails."""
WARNING_DELAY_SECONDS = 2.0
FAIL_FAST_SECONDS = 1.0
"""After the timeout, operations fail without an attempt for this long, so that a queue of them drains at once."""
_RETRY_INTERVAL_SECONDS = 0.1

logger = logging.getLogger(__name__)


def describe_database_error(error: DBAPIError) -> str:
    """Returns the error's first line. Later lines from Postgres may quote row data."""
    return " ".join(str(error.orig).partition("\n")[0].split())


class OutageRetrier:
    """Retries transient errors. All callers share one deadline, so that their timeouts do not add up."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._outage_start_time: float | None = None
        self._last_failure_time = 0.0
        self._timeout_error: DBAPIError | None = None
        self._has_warned = False

    def call[T](self, operation: Callable[[], T]) -> T:
        if (error := self._timeout_error) and time.monotonic() - self._last_failure_time < FAIL_FAST_SECONDS:
            raise error.with_traceback(None)
        while True:
            attempt_start_time = time.monotonic()
            try:
                result = operation()
            except DBAPIError as error:
                if not self._backend.is_transient(error) or not self._record_failure(error, attempt_start_time):
                    raise
                time.sleep(_RETRY_INTERVAL_SECONDS)
            else:
                self._outage_start_time = self._timeout_error = None
                return result

    def _record_failure(self, error: DBAPIError, attempt_start_time: float) -> bool:
        """Returns whether to retry."""
        start_time = self._outage_start_time
        if start_time is None or attempt_start_time - self._last_failure_time > OUTAGE_TIMEOUT_SECONDS:
            self._outage_start_time = start_time = attempt_start_time
            self._timeout_error, self._has_warned = None, False
        self._last_failure_time = time.monotonic()
        duration = self._last_failure_time - start_time
        if duration > OUTAGE_TIMEOUT_SECONDS:
            self._timeout_error = error
            return False
        if duration > WARNING_DELAY_SECONDS and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "The database %s is unavailable (%s). Retrying for up to %.0f s.",
                self._backend.display_name,
                describe_database_error(error),
                OUTAGE_TIMEOUT_SECONDS - duration,
            )
        return True

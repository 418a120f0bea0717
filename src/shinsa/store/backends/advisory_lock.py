"""A Postgres advisory lock that survives a server restart."""

import hashlib
import threading
import time
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection, Engine, text
from sqlalchemy.exc import DBAPIError

from shinsa.store.backends.base import LockHeldError

HEARTBEAT_INTERVAL_SECONDS = 1.0
_POLL_INTERVAL_SECONDS = 0.05
_SELECT_SESSION = text("SELECT pid, backend_start FROM pg_stat_activity WHERE pid = pg_backend_pid()")
_TERMINATE_SESSION = text(
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid = :pid AND backend_start = :backend_start"
)


class AdvisoryLock:
    """A session-level lock on a dedicated connection. A heartbeat thread reacquires it if that connection is lost."""

    def __init__(self, engine: Engine, name: str, timeout: float) -> None:
        """Acquires the lock, or raises LockHeldError after `timeout` seconds."""
        self._engine, self._timeout = engine, timeout
        self._lock_id = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)
        self._session_identity: dict[str, Any] | None = None
        self._connection_mutex, self._is_released = threading.Lock(), threading.Event()
        self._connection: Connection | None = self._connect_and_acquire()
        threading.Thread(target=self._run_heartbeat, name="shinsa-lock-heartbeat", daemon=True).start()

    def ensure_held(self) -> None:
        """Reacquires the lock if its connection is lost. Raises LockHeldError if another process has acquired it."""
        with self._connection_mutex:
            if self._is_released.is_set():
                raise LockHeldError
            if self._connection:
                with suppress(DBAPIError):
                    self._connection.execute(text("SELECT 1"))
                    return
                self._connection.close()
                self._connection = None
            try:
                self._connection = self._connect_and_acquire()
            except LockHeldError:
                self._is_released.set()
                raise

    def release(self) -> None:
        self._is_released.set()
        with self._connection_mutex:
            if self._connection:
                # Closing the connection releases the lock only after a delay.
                with suppress(DBAPIError), self._connection:
                    self._connection.execute(text("SELECT pg_advisory_unlock_all()"))

    def _connect_and_acquire(self) -> Connection:
        connection = self._engine.connect()
        try:
            if self._session_identity:  # After a network partition, the previous session may still hold the lock.
                connection.execute(_TERMINATE_SESSION, self._session_identity)
            self._session_identity = connection.execute(_SELECT_SESSION).one()._asdict()
            deadline = time.monotonic() + self._timeout
            while not connection.scalar(text("SELECT pg_try_advisory_lock(:lock_id)"), {"lock_id": self._lock_id}):
                if time.monotonic() >= deadline:
                    raise LockHeldError
                time.sleep(_POLL_INTERVAL_SECONDS)
        except BaseException:
            connection.close()
            raise
        return connection

    def _run_heartbeat(self) -> None:
        while not self._is_released.wait(HEARTBEAT_INTERVAL_SECONDS):
            with suppress(DBAPIError, LockHeldError):
                self.ensure_held()

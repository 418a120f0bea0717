"""The SQLite backend."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from sqlalchemy import URL, Connection, Table, create_engine, event
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DBAPIError

from shinsa.store.backends.base import LOCK_TIMEOUT_SECONDS, LockHeldError

DATABASE_FILE_NAME = "shinsa.db"


class SqliteBackend:
    """The backend for a SQLite file in the store's directory."""

    environment_variable = "SHINSA_HOME"

    def __init__(self, directory: Path) -> None:
        path = directory / DATABASE_FILE_NAME
        self._lock_directory, self.display_name = directory / "shinsa-locks", str(path)
        with suppress(FileExistsError):  # SQLite gives its write-ahead log the mode of this file.
            path.touch(mode=0o600, exist_ok=False)
        self.transaction_engine = self.statement_engine = create_engine(
            URL.create("sqlite", database=str(path)), connect_args={"timeout": LOCK_TIMEOUT_SECONDS}, pool_timeout=None
        )
        event.listen(self.transaction_engine, "connect", _configure_connection)

    def build_insert(self, table: Table) -> Any:
        return sqlite.insert(table)

    @contextmanager
    def hold_lock(self, name: str, timeout: float) -> Iterator[Callable[[], None]]:
        self._lock_directory.mkdir(mode=0o700, exist_ok=True)
        lock = FileLock(self._lock_directory / name, timeout=timeout, thread_local=False)
        try:
            lock.acquire()
        except Timeout:
            raise LockHeldError from None
        try:
            yield lambda: None
        finally:
            lock.release()

    def prepare_database(self, connection: Connection) -> None:
        connection.exec_driver_sql("PRAGMA journal_mode=WAL")

    def begin_write(self, connection: Connection, tables: Iterable[Table] = ()) -> None:
        if not connection.in_nested_transaction():
            connection.exec_driver_sql("BEGIN IMMEDIATE")  # The driver opens no transaction for DDL or SELECT.

    def begin_snapshot(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    def reset_sequence(self, connection: Connection, table: Table) -> None:
        """Does nothing, because SQLite generates the largest id plus one."""

    def is_transient(self, error: DBAPIError) -> bool:
        return False


def _configure_connection(connection: Any, _pool_entry: Any) -> None:
    # With a write-ahead log, NORMAL loses nothing if the process is killed, and avoids an fsync per commit.
    connection.execute("PRAGMA synchronous=NORMAL")
    connection.execute("PRAGMA foreign_keys=ON")

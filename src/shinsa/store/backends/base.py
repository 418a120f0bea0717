"""The interface for the operations that portable SQL does not cover."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any, Protocol

from sqlalchemy import Connection, Engine, Table
from sqlalchemy.exc import DBAPIError

LOCK_TIMEOUT_SECONDS = 60
"""How long a statement waits for another transaction's lock."""


class LockHeldError(Exception):
    """The lock is held elsewhere."""


class Backend(Protocol):
    """The database-specific operations of the store."""

    transaction_engine: Engine
    statement_engine: Engine
    """For a single retryable statement. It avoids the round trips of a ping and a transaction."""
    display_name: str
    """The database's name for messages, without a password."""
    environment_variable: str
    """The variable that selected this backend."""

    def build_insert(self, table: Table) -> Any:
        """Returns an insert that supports `on_conflict_do_update`."""

    def hold_lock(self, name: str, timeout: float) -> AbstractContextManager[Callable[[], None]]:
        """Holds a lock that is released if the process dies. It and the check it yields raise LockHeldError."""

    def prepare_database(self, connection: Connection) -> None:
        """Prepares the database for the tables. Called under the schema lock."""

    def begin_write(self, connection: Connection, tables: Iterable[Table] = ()) -> None:
        """Starts a transaction that includes DDL and excludes other writers from `tables`. Call it before any write."""

    def begin_snapshot(self, connection: Connection) -> None:
        """Starts a transaction whose reads see one snapshot and block no writer. Call it first."""

    def reset_sequence(self, connection: Connection, table: Table) -> None:
        """Makes the table's generated ids continue after its largest id."""

    def is_transient(self, error: DBAPIError) -> bool:
        """Returns whether a retry of the transaction may succeed."""

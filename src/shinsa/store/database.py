"""Opens the database and brings its schema up to date."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, Executable, Insert, Table, inspect, text
from sqlalchemy.exc import DBAPIError

from shinsa.core import InputError, Message
from shinsa.store import schema
from shinsa.store.backends.base import LOCK_TIMEOUT_SECONDS, Backend, LockHeldError
from shinsa.store.backends.sqlite import SqliteBackend
from shinsa.store.blobs import Codec
from shinsa.store.errors import StoreError
from shinsa.store.home import get_home_directory as get_home_directory
from shinsa.store.home import prepare_home_directory
from shinsa.store.retry import OutageRetrier, describe_database_error
from shinsa.store.thread import SerialExecutor

SERVER_LOCK_NAME = "server"
"""Held by the database's one server, and during a restore."""
_OUT_OF_RANGE_SQLSTATE = "22003"


def get_media_cache_directory(directory: Path | None = None) -> Path:
    """Returns the cache directory for video frames and measures. It may be deleted at any time."""
    directory = directory or get_home_directory()
    with suppress(OSError):
        prepare_home_directory(directory)
    return directory / "frames"


def get_database_url() -> str:
    return os.environ.get("SHINSA_DATABASE_URL", "").strip()


def may_have_runs() -> bool:
    """Returns whether a store may exist, without creating one."""
    return bool(get_database_url()) or get_home_directory().exists()


def _create_backend(directory: Path, database_url: str) -> Backend:
    if not database_url:
        return SqliteBackend(directory)
    from shinsa.store.backends.postgres import PostgresBackend

    return PostgresBackend(database_url)


class Database:
    """A migrated database, with retries and error translation."""

    def __init__(self, directory: Path, *, is_local: bool = False) -> None:
        """With `is_local`, it uses only `directory`, and ignores SHINSA_DATABASE_URL and SHINSA_BLOB_URL."""
        self.directory = directory
        self.codec = Codec(directory / "blobs", "" if is_local else os.environ.get("SHINSA_BLOB_URL", "").strip())
        self.submit = SerialExecutor().submit
        self._atomic_connections: dict[int, Connection] = {}
        """The connection of each `atomic` block, by thread id."""
        try:
            prepare_home_directory(directory)
            self.backend = backend = _create_backend(directory, "" if is_local else get_database_url())
            self.name = backend.display_name
            self._retrier = OutageRetrier(backend)
            with (
                backend.hold_lock("schema", 10 * LOCK_TIMEOUT_SECONDS),
                backend.transaction_engine.begin() as connection,
            ):
                self._upgrade_schema(connection)
        except OSError as error:
            raise InputError(Message(t"Cannot open the store in {directory} (set by SHINSA_HOME): {error}")) from None
        except (DBAPIError, LockHeldError) as error:
            self.close()
            cause = (
                describe_database_error(error) if isinstance(error, DBAPIError) else "another process is upgrading it"
            )
            raise InputError(
                Message(t"Cannot open the store (set by {backend.environment_variable}): {self.name}: {cause}")
            ) from None

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """Opens a transaction. Connecting is retried, but the transaction is not; `run` retries both."""
        with self._translate_errors():
            if connection := self._atomic_connections.get(threading.get_ident()):
                with connection.begin_nested():
                    yield connection
            else:
                with self._retrier.call(self.backend.transaction_engine.connect) as connection, connection.begin():
                    yield connection

    @contextmanager
    def atomic(self) -> Iterator[None]:
        """Runs this thread's store calls within the block in one transaction, without retries. Do not await in it."""
        thread_id = threading.get_ident()
        is_outermost = thread_id not in self._atomic_connections
        with self.transaction() as connection:
            self.backend.begin_write(connection)
            self._atomic_connections[thread_id] = connection
            try:
                yield
            finally:
                if is_outermost:
                    del self._atomic_connections[thread_id]

    def run[T](self, operation: Callable[[Connection], T]) -> T:
        """Runs `operation` in a transaction, with retries. It must be idempotent: a lost commit may have succeeded."""
        return self._run_on(self.backend.transaction_engine, operation)

    def read(self, query: Executable) -> list[Any]:
        return self._run_on(self.backend.statement_engine, lambda connection: list(connection.execute(query)))

    def write(self, statement: Executable, rows: Any) -> None:
        """Executes one retryable statement with a row, or with a list of independent rows."""
        if rows:
            self._run_on(self.backend.statement_engine, lambda connection: connection.execute(statement, rows))

    @contextmanager
    def lock(self, name: str, timeout: float) -> Iterator[Callable[[], None]]:
        """Holds a lock or raises LockHeldError. The yielded check, for use in `run`, raises it if the lock is lost."""
        with ExitStack() as stack:
            with self._translate_errors():
                ensure_held = self._retrier.call(lambda: stack.enter_context(self.backend.hold_lock(name, timeout)))
            yield ensure_held

    def build_upsert(self, table: Table) -> Insert:
        """Returns an insert that replaces the row with the same primary key."""
        statement = self.backend.build_insert(table)
        changed = {column.name: statement.excluded[column.name] for column in table.c if not column.primary_key}
        upsert: Insert = statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=changed)
        return upsert

    def close(self) -> None:
        self.backend.transaction_engine.dispose()
        self.backend.statement_engine.dispose()

    def _run_on[T](self, engine: Engine, operation: Callable[[Connection], T]) -> T:
        if threading.get_ident() in self._atomic_connections:
            with self.transaction() as connection:
                return operation(connection)

        def attempt() -> T:
            with engine.begin() as connection:
                return operation(connection)

        with self._translate_errors():
            return self._retrier.call(attempt)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (DBAPIError, OverflowError) as error:
            if isinstance(error, OverflowError) or getattr(error.orig, "sqlstate", None) == _OUT_OF_RANGE_SQLSTATE:
                raise InputError(Message("An integer is out of range for the store's 64-bit columns.")) from None
            raise StoreError(Message(t"{self.name}: {describe_database_error(error)}")) from None
        except OSError as error:
            raise StoreError(Message(t"{self.directory}: {error.strerror}")) from None

    def _upgrade_schema(self, connection: Connection) -> None:
        self.backend.prepare_database(connection)
        has_version = inspect(connection).has_table("alembic_version")
        version = connection.scalar(text("SELECT version_num FROM alembic_version")) if has_version else None
        if version == schema.VERSION:
            return
        if version and version > schema.VERSION:
            raise InputError(Message(t"{self.name} was written by a newer Shinsa (schema {version}). Upgrade Shinsa."))
        self.backend.begin_write(connection)
        if version:
            migrate(connection)
        else:
            schema.metadata.create_all(connection)
            connection.execute(text("CREATE TABLE alembic_version (version_num VARCHAR(32) PRIMARY KEY)"))
            connection.execute(text("INSERT INTO alembic_version VALUES (:version)"), {"version": schema.VERSION})


def migrate(connection: Connection) -> None:
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", "shinsa.store:migrations")
    command.upgrade(settings, "head")

"""The Postgres backend."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import URL, Connection, NullPool, Table, create_engine, event, func, inspect, make_url, select, text
from sqlalchemy.dialects import postgresql
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError

from shinsa.core import InputError
from shinsa.store.backends.advisory_lock import AdvisoryLock
from shinsa.store.backends.base import LOCK_TIMEOUT_SECONDS

SCHEMA_NAME = "shinsa"
"""A separate schema, since another program may use table names such as `sessions` or `alembic_version`."""

# Without TCP keepalives, an unreachable host blocks its peer and holds its advisory locks for hours.
_DEFAULT_CONNECTION_PARAMETERS = {
    "application_name": "shinsa",
    "connect_timeout": "10",
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}
_SESSION_SETTINGS = {
    "search_path": SCHEMA_NAME,
    "lock_timeout": LOCK_TIMEOUT_SECONDS * 1000,
    "tcp_keepalives_idle": 30,
    "tcp_keepalives_interval": 10,
    "tcp_keepalives_count": 3,
}
_TRANSIENT_SQLSTATE_PREFIXES = (
    "08",  # connection exception
    "57P",  # server shutdown or startup
    "40",  # deadlock or serialization failure
)


class PostgresBackend:
    """The backend for the Postgres database at `SHINSA_DATABASE_URL`."""

    environment_variable = "SHINSA_DATABASE_URL"

    def __init__(self, database_url: str) -> None:
        url = _parse_database_url(database_url)
        self.display_name = url.set(drivername="postgresql", query={}).render_as_string(hide_password=True)
        try:
            self.transaction_engine = create_engine(url, pool_pre_ping=True, pool_timeout=None)
        except ImportError:
            raise InputError("SHINSA_DATABASE_URL needs the Postgres driver: pip install 'shinsa[postgres]'") from None
        self.statement_engine = create_engine(url, pool_timeout=None, isolation_level="AUTOCOMMIT")
        self._lock_engine = create_engine(url, poolclass=NullPool, isolation_level="AUTOCOMMIT")
        for engine in (self.transaction_engine, self.statement_engine, self._lock_engine):
            event.listen(engine, "do_connect", _open_connection)

    def build_insert(self, table: Table) -> Any:
        return postgresql.insert(table)

    @contextmanager
    def hold_lock(self, name: str, timeout: float) -> Iterator[Callable[[], None]]:
        lock = AdvisoryLock(self._lock_engine, f"{SCHEMA_NAME} {name}", timeout)
        try:
            yield lock.ensure_held
        finally:
            lock.release()

    def prepare_database(self, connection: Connection) -> None:
        if (encoding := connection.scalar(text("SHOW server_encoding"))) != "UTF8":
            raise InputError(f"{self.display_name} is in {encoding}. Create the database with ENCODING 'UTF8'.")
        # IF NOT EXISTS requires the CREATE privilege even if an administrator has created the schema.
        if not inspect(connection).has_schema(SCHEMA_NAME):
            connection.execute(text(f"CREATE SCHEMA {SCHEMA_NAME}"))

    def begin_write(self, connection: Connection, tables: Iterable[Table] = ()) -> None:
        if names := ", ".join(map(connection.dialect.identifier_preparer.format_table, tables)):
            connection.execute(text(f"LOCK TABLE {names} IN EXCLUSIVE MODE"))

    def begin_snapshot(self, connection: Connection) -> None:
        connection.execute(text("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY"))

    def reset_sequence(self, connection: Connection, table: Table) -> None:
        if (column := table.autoincrement_column) is not None:
            sequence_name = func.pg_get_serial_sequence(table.name, column.name)
            connection.execute(select(func.setval(sequence_name, func.greatest(func.max(column), 1))))

    def is_transient(self, error: DBAPIError) -> bool:
        sqlstate = getattr(error.orig, "sqlstate", None)  # None for a client-side error, such as a lost connection
        is_retryable = sqlstate is None or sqlstate.startswith(_TRANSIENT_SQLSTATE_PREFIXES)
        return isinstance(error, OperationalError) and is_retryable


def _parse_database_url(database_url: str) -> URL:
    """Errors never quote `database_url`, because any part of a malformed URL may be the password."""
    with suppress(ArgumentError, ValueError):
        url = make_url(database_url)
        if url.get_backend_name() in ("postgres", "postgresql") and database_url.count("@") <= 1:
            query = {**_DEFAULT_CONNECTION_PARAMETERS, **url.query, "client_encoding": "utf8"}
            return url.set(drivername="postgresql+psycopg", query=query)
    raise InputError(
        "SHINSA_DATABASE_URL must look like postgresql://USER:PASSWORD@HOST:5432/DATABASE, with an @ in the user or "
        "password written as %40. Unset it to use SQLite."
    )


def _open_connection(_dialect: Any, _pool_entry: Any, _arguments: Any, parameters: dict[str, Any]) -> Any:
    """Handles SQLAlchemy's `do_connect` event."""
    from shinsa.store.backends.postgres_connection import MonitoredConnection

    connection = MonitoredConnection.open(parameters)
    connection.execute("; ".join(f"SET {name} = {value}" for name, value in _SESSION_SETTINGS.items()).encode())
    connection.commit()
    return connection

"""Named documents that the server's clients create. A name is a table key, never a file path."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import delete, func, insert, select
from sqlalchemy.exc import IntegrityError

from shinsa.store import schema
from shinsa.store.database import Database

_columns = schema.documents.c


class DocumentStore:
    """Stores JSON bodies and optional binary content by kind and name."""

    def __init__(self, database: Database) -> None:
        self._database, self._codec = database, database.codec

    def save(self, kind: str, name: str, body: Any, content: bytes | None = None) -> None:
        self._upsert_rows([{"kind": kind, "name": name, "body": self._codec.dump(body), "content": content}])

    def create(self, kind: str, name: str, body: Any) -> bool:
        """Returns False, and changes nothing, if a document with this `kind` and `name` exists."""
        row = {"kind": kind, "name": name, "body": self._codec.dump(body)}
        with self._database.transaction() as connection:
            try:
                connection.execute(insert(schema.documents), row)
            except IntegrityError:
                return False
        return True

    def attach(self, run_id: str, bodies: Mapping[tuple[str, str], Any]) -> None:
        """Atomically saves `bodies`, keyed by kind and name. They are deleted with the run."""
        rows = [(*key, self._codec.dump(body)) for key, body in bodies.items()]
        self._upsert_rows([{"kind": kind, "name": name, "body": body, "run_id": run_id} for kind, name, body in rows])

    def find(self, kind: str, name: str) -> dict[str, Any] | None:
        body = self._read_column(_columns.body, kind, name)
        return None if body is None else self._codec.load(body, dict[str, Any])

    def get_content(self, kind: str, name: str) -> bytes | None:
        content: bytes | None = self._read_column(_columns.content, kind, name)
        return content

    def list_bodies(self, kind: str, prefix: str = "") -> list[dict[str, Any]]:
        return self.list_records(kind, prefix, dict[str, Any])

    def list_records[T](self, kind: str, prefix: str, record_type: type[T]) -> list[T]:
        """Returns the bodies whose names start with `prefix`, ordered by name."""
        has_prefix = func.substr(_columns.name, 1, len(prefix)) == prefix
        query = select(_columns.body).where(_columns.kind == kind, has_prefix).order_by(_columns.name)
        return [self._codec.load(row.body, record_type) for row in self._database.read(query)]

    def delete(self, kind: str, name: str) -> bool:
        """Returns whether the document existed."""
        statement = delete(schema.documents).where(_columns.kind == kind, _columns.name == name)
        with self._database.transaction() as connection:
            return bool(connection.execute(statement).rowcount)

    def _upsert_rows(self, rows: list[dict[str, Any]]) -> None:
        self._database.run(lambda connection: connection.execute(self._database.build_upsert(schema.documents), rows))

    def _read_column(self, column: Any, kind: str, name: str) -> Any:
        rows = self._database.read(select(column).where(_columns.kind == kind, _columns.name == name))
        return rows[0][0] if rows else None

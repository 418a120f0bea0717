"""The log of the console's edit operations: the source of idempotency, history and open conflicts."""

from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace
from sqlalchemy import ColumnElement, func, insert, select

from shinsa.core import Record, Text
from shinsa.store import schema
from shinsa.store.database import Database

_columns = schema.operations.c

OperationStatus = Literal["applied", "conflict", "rejected", "resolved"]
OPEN_STATUSES = ("conflict", "rejected")


class FieldChange(Record, omit_defaults=False, forbid_unknown_fields=True):
    """A compare-and-set on one field of a document's item, or on the whole item if `field` is None.

    For a whole item, an `old` of None creates it and a `new` of None deletes it.
    """

    item: str
    field: str | None
    old: Any
    new: Any


class Operation(Record, forbid_unknown_fields=True):
    """One user action on one document. Its changes are applied together or not at all.

    Args:
        key: The idempotency key, chosen by the client.
        document: `KIND/ID`. It is the same on every page that edits the document.
        base_revision: The document's revision that the client displayed.
        changes: The changes, in order.
        action: The action's name for the history, such as `edit`, `merge` or `restore`.
        context: What the document's kind needs to open it, such as a run id. `url` is the page that sent it.
        by: The reviewer's name.
        resolves: The key of a conflicting or rejected operation that this one closes.
        error: Why the server refused the request that contained the original operation. This one is then a
            plain-text copy of it, which is logged as rejected.
    """

    key: Annotated[str, Meta(min_length=1, max_length=100)]
    document: Annotated[str, Meta(max_length=1000)]
    base_revision: int
    changes: list[FieldChange]
    action: Annotated[str, Meta(max_length=40)] = "edit"
    context: dict[str, str] = {}
    by: Annotated[str, Meta(max_length=60)] = ""
    resolves: str | None = None
    error: str = ""


class LoggedOperation(Record):
    """An operation and its outcome. The changes of an applied one are those that altered the document."""

    operation: Operation
    status: OperationStatus
    created: float
    error: Text = ""
    """Why it was rejected."""
    revision: int = 0


class OperationStore:
    """Appends and reads logged operations."""

    def __init__(self, database: Database) -> None:
        self._database, self._codec = database, database.codec

    def add(self, entry: LoggedOperation) -> None:
        operation = entry.operation
        row = {"key": operation.key, "document": operation.document, "status": entry.status}
        self._database.write(insert(schema.operations), row | {"body": self._codec.dump(entry)})

    def close(self, key: str) -> None:
        """Marks an open operation as resolved. It stays in the log."""
        is_open = _columns.status.in_(OPEN_STATUSES)
        self._database.write(schema.operations.update().where(_columns.key == key, is_open), {"status": "resolved"})

    def find(self, key: str) -> LoggedOperation | None:
        return next(iter(self._list_entries(_columns.key == key)), None)

    def get_revision(self, document: str) -> int:
        """Returns the revision of the document's last operation, or 0."""
        return self._database.read(select(func.max(_columns.revision)).where(_columns.document == document))[0][0] or 0

    def list_history(self, document: str, after_revision: int = 0) -> list[LoggedOperation]:
        """Returns the document's operations of every status, oldest first."""
        return self._list_entries(_columns.document == document, _columns.revision > after_revision)

    def list_open(self, document: str | None = None) -> list[LoggedOperation]:
        """Returns the conflicting and rejected operations of one document, or of all, oldest first."""
        conditions = [_columns.document == document] if document else []
        return self._list_entries(_columns.status.in_(OPEN_STATUSES), *conditions)

    def _list_entries(self, *conditions: ColumnElement[bool]) -> list[LoggedOperation]:
        rows = self._database.read(select(schema.operations).where(*conditions).order_by(_columns.revision))
        return [
            replace(self._codec.load(row.body, LoggedOperation), revision=row.revision, status=row.status)
            for row in rows
        ]

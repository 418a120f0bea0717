"""Applies operations exactly once, and derives snapshots, conflicts and earlier versions from their log."""

import logging
import time
from collections.abc import Callable
from threading import Lock
from typing import Any

from msgspec.structs import replace

from shinsa.core import Record, ShinsaError, describe_error
from shinsa.core.values import is_same_value
from shinsa.server.console.editing.changes import Items, apply_changes, compute_changes, get_value, set_value
from shinsa.server.console.editing.documents import EditableDocument
from shinsa.store import Store
from shinsa.store.errors import StoreError
from shinsa.store.evaluation.operations import FieldChange, LoggedOperation, Operation, OperationStatus

log = logging.getLogger(__name__)

_lock = Lock()
"""Serializes operations, and keeps a snapshot's items consistent with its revision."""


class OpenConflict(Record, omit_defaults=False):
    """An operation that was not applied, and waits for a reviewer's choice."""

    key: str
    by: str
    action: str
    other_names: list[str]
    """The reviewers who changed the same items after the operation's base revision."""
    changes: list[FieldChange]
    """The changes that would apply it now. Each `old` is the current value."""
    error: str
    """Why it was rejected, or empty for a conflict."""


class DocumentSnapshot(Record, omit_defaults=False):
    """What a page needs to edit a document."""

    document: str
    revision: int
    items: Items
    conflicts: list[OpenConflict]


def apply_operation(store: Store, operation: Operation, open_target: Callable[[], EditableDocument]) -> OperationStatus:
    """Applies `operation`, or logs it as a conflict or as rejected. A repeated key returns the logged status.

    Only a StoreError is raised. The client retries after an error response, so any other would block its queue.
    """
    with _lock:
        if entry := store.operations.find(operation.key):
            return entry.status
        items: Items = {}
        if not (error := operation.error):
            try:
                document = open_target()
                with store.atomic():
                    items = document.load_items()
                    return _apply_to_document(store, _absorb_open_operations(store, operation, items), document, items)
            except StoreError:
                raise
            except Exception as cause:
                if not isinstance(cause, ShinsaError):
                    log.exception("Operation %s on %s failed", operation.key, operation.document)
                error = describe_error(cause)
        with store.atomic():
            operation = _absorb_open_operations(store, operation, items)
            return _log_operation(store, operation, "rejected" if operation.changes else "applied", error)


def _apply_to_document(store: Store, operation: Operation, document: EditableDocument, items: Items) -> OperationStatus:
    if (new_items := apply_changes(items, operation.changes)) is None:
        return _log_operation(store, operation, "conflict")
    if changes := compute_changes(items, new_items):
        document.save_items(items, new_items, operation)
        for entry in store.operations.list_open(operation.document):
            if not _list_unapplied_changes(entry.operation, new_items):
                store.operations.close(entry.operation.key)
    return _log_operation(store, replace(operation, changes=changes), "applied")


def _list_unapplied_changes(operation: Operation, items: Items) -> list[FieldChange]:
    return [change for change in operation.changes if not is_same_value(get_value(items, change), change.new)]


def _absorb_open_operations(store: Store, operation: Operation, items: Items) -> Operation:
    """Closes the author's open operations that `operation` continues, and returns it rebased on their old values.

    The keystroke after a conflicting or rejected one starts from a value that the document never had.
    """
    changes = {(change.item, change.field): change for change in operation.changes}
    if len(changes) < len(operation.changes):
        return operation
    for entry in reversed(store.operations.list_open(operation.document)):
        unapplied = _list_unapplied_changes(entry.operation, items)
        is_continued = all(
            (later := changes.get((change.item, change.field)))
            and (later == change or is_same_value(later.old, change.new))
            for change in unapplied
        )
        if entry.operation.by != operation.by or not unapplied or not is_continued:
            continue
        store.operations.close(entry.operation.key)
        for change in unapplied:
            key = change.item, change.field
            changes[key] = replace(changes[key], old=change.old)
        operation = replace(
            operation,
            base_revision=min(operation.base_revision, entry.operation.base_revision),
            changes=[change for change in changes.values() if not is_same_value(change.old, change.new)],
        )
    return operation


def _log_operation(store: Store, operation: Operation, status: OperationStatus, error: str = "") -> OperationStatus:
    if operation.resolves:
        store.operations.close(operation.resolves)
    store.operations.add(LoggedOperation(operation, status, time.time(), error))
    return status


def get_snapshot(store: Store, document_id: str, document: EditableDocument) -> DocumentSnapshot:
    with _lock:
        items = document.load_items()
        conflicts = [_build_conflict(store, entry, items) for entry in store.operations.list_open(document_id)]
        revision = store.operations.get_revision(document_id)
    return DocumentSnapshot(document=document_id, revision=revision, items=items, conflicts=conflicts)


def _build_conflict(store: Store, entry: LoggedOperation, items: Items) -> OpenConflict:
    operation = entry.operation
    forced_items = dict(items)
    for change in operation.changes:
        if change.field is not None and change.item not in forced_items:
            forced_items[change.item] = _find_last_version(store, operation.document, change.item)
        if change.field is not None or isinstance(change.new, dict | None):
            set_value(forced_items, change, change.new)
    item_ids = {change.item for change in operation.changes}
    other_names = dict.fromkeys(
        later.operation.by
        for later in reversed(store.operations.list_history(operation.document, operation.base_revision))
        if later.status == "applied" and any(change.item in item_ids for change in later.operation.changes)
    )
    return OpenConflict(
        key=operation.key,
        by=operation.by,
        action=operation.action,
        other_names=[name for name in other_names if name != operation.by],
        changes=compute_changes(items, forced_items),
        error=entry.error,
    )


def _find_last_version(store: Store, document_id: str, item_id: str) -> dict[str, Any]:
    """Returns the fields of an item that was deleted, or whose creation was not applied."""
    for entry in reversed(store.operations.list_history(document_id)):
        for change in entry.operation.changes:
            version = change.old if entry.status == "applied" else change.new
            if change.item == item_id and change.field is None and isinstance(version, dict):
                return version
    return {}


def compute_restore_changes(store: Store, document_id: str, items: Items, revision: int) -> list[FieldChange]:
    """Returns the changes that turn `items`, the current content, into the content after `revision`."""
    earlier_items = dict(items)
    for entry in reversed(store.operations.list_history(document_id, revision)):
        for change in reversed(entry.operation.changes if entry.status == "applied" else ()):
            set_value(earlier_items, change, change.old)
    return compute_changes(items, earlier_items)

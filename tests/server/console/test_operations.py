"""The operation service, on a document that stores its items as they are."""

import pytest

from shinsa.core import InputError
from shinsa.server.console.editing.service import apply_operation, compute_restore_changes, get_snapshot
from shinsa.store import Store
from shinsa.store.evaluation.operations import FieldChange, Operation

DOCUMENT = "notes/1"
FIRST_ITEMS = {"a": {"title": "Open", "end": 2}, "b": {"title": "Close", "end": 4}}


class NotesDocument:
    def __init__(self, store):
        self.store = store

    def load_items(self):
        return (self.store.documents.find("notes", "1") or {"items": FIRST_ITEMS})["items"]

    def save_items(self, old_items, new_items, operation):
        self.store.documents.save("notes", "1", {"items": new_items})
        if any(item["end"] < 0 for item in new_items.values()):
            raise InputError("end must not be negative.")


class Editor:
    def __init__(self, store):
        self.store, self.document, self.count = store, NotesDocument(store), 0

    def submit(self, by, *changes, key=None, **fields):
        self.count += 1
        changes = [change if isinstance(change, FieldChange) else FieldChange(*change) for change in changes]
        operation = Operation(key or f"key-{self.count}", DOCUMENT, 0, changes, by=by, **fields)
        return apply_operation(self.store, operation, lambda: self.document)

    def get_snapshot(self):
        return get_snapshot(self.store, DOCUMENT, self.document)


@pytest.fixture
def editor():
    with Store() as store:
        yield Editor(store)


def test_changes_to_different_fields_both_apply(editor):
    assert editor.submit("A", ("a", "title", "Open", "Open it ")) == editor.submit("B", ("a", "end", 2, 3)) == "applied"
    assert editor.get_snapshot().items["a"] == {"title": "Open it ", "end": 3}


def test_a_repeated_key_is_applied_once(editor):
    editor.submit("A", ("a", "end", 2, 3), key="first")
    editor.submit("B", ("a", "end", 3, 2))
    assert editor.submit("A", ("a", "end", 2, 3), key="first") == "applied"
    assert editor.get_snapshot().items == FIRST_ITEMS


def test_a_conflicting_operation_changes_nothing_and_keeps_its_last_text(editor):
    editor.submit("A", ("a", "title", "Open", "Lift"))
    assert editor.submit("B", ("b", "end", 4, 5), ("a", "title", "Open", "P")) == "conflict"
    editor.submit("C", ("a", "title", "Open", "T"))
    editor.submit("C", ("a", "title", "T", "Turn"))
    snapshot = editor.get_snapshot()
    assert snapshot.items["b"]["end"] == 4
    assert [(conflict.by, conflict.other_names) for conflict in snapshot.conflicts] == [("B", ["A"]), ("C", ["A"])]
    assert snapshot.conflicts[1].changes == [FieldChange("a", "title", "Lift", "Turn")]


def test_keeping_an_edit_restores_its_deleted_item(editor):
    editor.submit("A", ("b", None, FIRST_ITEMS["b"], None))
    editor.submit("B", ("b", "title", "Close", "Shut"))
    (conflict,) = editor.get_snapshot().conflicts
    editor.submit("B", *conflict.changes, resolves=conflict.key)
    snapshot = editor.get_snapshot()
    assert (snapshot.items["b"], snapshot.conflicts) == ({"title": "Shut", "end": 4}, [])


def test_a_rejected_operation_is_rolled_back_and_stays_visible(editor):
    assert editor.submit("A", ("a", "end", 2, -1)) == "rejected"
    snapshot = editor.get_snapshot()
    assert (snapshot.items, snapshot.conflicts[0].error) == (FIRST_ITEMS, "end must not be negative.")


def test_every_earlier_version_can_be_restored(editor):
    versions = {0: FIRST_ITEMS}
    for change in [("a", "end", 2, 3), ("b", None, FIRST_ITEMS["b"], None), ("c", None, None, {"end": 9})]:
        editor.submit("A", change)
        versions[editor.get_snapshot().revision] = editor.get_snapshot().items
    for revision, expected_items in versions.items():
        editor.submit("B", *compute_restore_changes(editor.store, DOCUMENT, editor.get_snapshot().items, revision))
        assert editor.get_snapshot().items == expected_items


def test_an_edit_that_corrects_a_rejected_one_is_applied(editor):
    assert editor.submit("A", ("a", "end", 2, -1)) == "rejected"
    assert editor.submit("A", ("a", "end", -1, 1)) == "applied"
    snapshot = editor.get_snapshot()
    assert (snapshot.items["a"]["end"], snapshot.conflicts) == (1, [])


def test_undoing_a_conflicting_edit_closes_the_conflict(editor):
    editor.submit("A", ("a", "title", "Open", "Lift"))
    editor.submit("B", ("a", "title", "Open", "Turn"))
    editor.submit("B", ("a", "title", "Turn", "Open"))
    snapshot = editor.get_snapshot()
    assert (snapshot.items["a"]["title"], snapshot.conflicts) == ("Lift", [])


def test_an_unexpected_exception_rejects_the_operation(editor):
    assert editor.submit("A", ("a", "end", 2, "late")) == "rejected"
    snapshot = editor.get_snapshot()
    assert snapshot.items == FIRST_ITEMS and "TypeError" in snapshot.conflicts[0].error


def test_keeping_an_edit_of_an_item_that_was_never_created_creates_it(editor):
    editor.submit("A", ("a", "end", 2, 3))
    editor.submit("B", ("a", "end", 2, 1), ("c", None, None, {"title": "Open", "end": 2}))
    editor.submit("B", ("c", "title", "Open", "Hold"))
    assert editor.get_snapshot().conflicts[1].changes == [FieldChange("c", None, None, {"title": "Hold", "end": 2})]

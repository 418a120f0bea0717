"""Applies and compares field changes. `static/editing/document.js` is the client-side counterpart."""

from collections.abc import Iterable
from typing import Any

from shinsa.core import InputError, Message
from shinsa.core.values import is_same_value
from shinsa.store.evaluation.operations import FieldChange

type Items = dict[str, dict[str, Any]]
"""A document's content: the JSON fields of each item, by item id."""


def get_value(items: Items, change: FieldChange) -> Any:
    item = items.get(change.item)
    return item if item is None or change.field is None else item.get(change.field)


def set_value(items: Items, change: FieldChange, value: Any) -> None:
    """Replaces the item instead of mutating it, so that a shallow copy of `items` is a snapshot."""
    if change.field is not None:
        if change.item in items:
            items[change.item] = items[change.item] | {change.field: value}
    elif value is None:
        items.pop(change.item, None)
    elif isinstance(value, dict):
        items[change.item] = value
    else:
        raise InputError(Message(t"Item {change.item!r} must be an object or null."))


def apply_changes(items: Items, changes: Iterable[FieldChange]) -> Items | None:
    """Returns the changed copy of `items`, or None if a value is neither a change's `old` nor its `new`."""
    items = dict(items)
    for change in changes:
        if change.field is not None and change.item not in items:
            return None
        value = get_value(items, change)
        if not (is_same_value(value, change.old) or is_same_value(value, change.new)):
            return None
        set_value(items, change, change.new)
    return items


def compute_changes(old_items: Items, new_items: Items) -> list[FieldChange]:
    """Returns the changes from `old_items` to `new_items`: one for each differing field, or added or deleted item."""
    changes = []
    for item_id in old_items | new_items:
        old, new = old_items.get(item_id), new_items.get(item_id)
        if old is None or new is None:
            changes.append(FieldChange(item_id, None, old, new))
        elif old is not new:
            fields = (field for field in old | new if not is_same_value(old.get(field), new.get(field)))
            changes += [FieldChange(item_id, field, old.get(field), new.get(field)) for field in fields]
    return changes

"""Finds the differences between two JSON values, and formats them as text."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from shinsa.core import Message, Mismatch, is_same_value, join_messages, to_json

_MAX_FORMATTED_MISMATCHES = 5


def find_mismatches(path: str, expected: Any, actual: Any, allow_extra: bool = False) -> Iterator[Mismatch]:
    """Yields a mismatch for each innermost path that differs. `allow_extra` ignores keys that only `actual` has."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, item in expected.items():
            if key in actual:
                yield from find_mismatches(f"{path}.{key}", item, actual[key], allow_extra)
            else:
                yield Mismatch(f"{path}.{key}", "missing", expected=item)
        if not allow_extra:
            yield from find_extra_keys(path, expected, actual)
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for index, item in enumerate(expected):
            yield from find_mismatches(f"{path}[{index}]", item, actual[index], allow_extra)
    elif not is_same_value(expected, actual):
        yield Mismatch(path, expected=expected, actual=actual)


def freeze_value(value: Any, *, ignore_order: bool = False) -> Hashable:
    """Returns a key that two JSON values share exactly when they are equal. `ignore_order` applies to lists."""
    if isinstance(value, dict):
        return dict, frozenset((key, freeze_value(item, ignore_order=ignore_order)) for key, item in value.items())
    if isinstance(value, list):
        items = tuple(freeze_value(item, ignore_order=ignore_order) for item in value)
        return list, frozenset(Counter(items).items()) if ignore_order else items
    return isinstance(value, bool), value


def find_extra_keys(path: str, expected: dict[str, Any], actual: dict[str, Any]) -> list[Mismatch]:
    return [Mismatch(f"{path}.{key}", "extra", actual=item) for key, item in actual.items() if key not in expected]


def truncate_value(value: Any, max_length: int = 120) -> str:
    """Returns `value` as JSON, truncated to `max_length` characters for use in a reason."""
    text = to_json(value)
    return text if len(text) <= max_length else f"{text[:max_length]}…"


def format_mismatches(mismatches: Sequence[Mismatch]) -> str:
    sentences = [_format_mismatch(mismatch) for mismatch in mismatches[:_MAX_FORMATTED_MISMATCHES]]
    if len(mismatches) > _MAX_FORMATTED_MISMATCHES:
        sentences.append(Message(t"And {len(mismatches) - _MAX_FORMATTED_MISMATCHES} more."))
    return join_messages(" ", sentences)


def _format_mismatch(mismatch: Mismatch) -> str:
    expected, actual = truncate_value(mismatch.expected), truncate_value(mismatch.actual)
    step = "" if mismatch.step is None else Message(t"Step {mismatch.step + 1} ({mismatch.tool}): ")
    if mismatch.field == "order":
        return Message(t"{step}out of order, made as call {mismatch.actual}.")
    if mismatch.field == "call" and mismatch.kind == "missing":
        return Message(t"{step}expected a call with {truncate_value(mismatch.expected['args'])}, got none.")
    if mismatch.field == "call":
        return Message(t"{step}unexpected call with {truncate_value(mismatch.actual['args'])}.")
    if mismatch.kind == "missing":
        return Message(t"{step}{mismatch.field} is missing, expected {expected}.")
    if mismatch.kind == "extra":
        return Message(t"{step}{mismatch.field} was not expected, got {actual}.")
    return Message(t"{step}{mismatch.field}: expected {expected}, got {actual}.")

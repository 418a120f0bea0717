"""Compares a JSON answer with a JSON reference, field by field."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from shinsa.core import Message, is_same_value, join_messages
from shinsa.text.answers.comparison import AnswerComparison, describe_difference

CompareStrings = Callable[[str, str], AnswerComparison]

MAX_DEPTH = 100
MAX_REPORTED_FIELDS = 3
_SINGLE_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]{4,}")
"""One word that is not a short acronym."""
_CODE_BLOCK = re.compile(r"```\w*(.*?)```", re.DOTALL)


def parse_json(text: str) -> dict[str, Any] | list[Any] | None:
    """Returns the object or array that `text`, or its only code block, consists of. Otherwise None."""
    blocks = _CODE_BLOCK.findall(text)
    source = (blocks[0] if len(blocks) == 1 else text).strip()
    if not source.startswith(("{", "[")):
        return None
    try:
        parsed: dict[str, Any] | list[Any] = json.loads(source)
    except ValueError, RecursionError:
        return None
    return parsed


def compare_json(expected: Any, answer: str, compare_strings: CompareStrings) -> AnswerComparison | None:
    """Returns the worst field's result, or None if `answer` holds no single JSON value."""
    actual = parse_json(answer)
    if is_embedded := actual is None:
        actual = parse_json(answer[answer.find("{") : answer.rfind("}") + 1])
    if actual is None:
        return None
    fields = list(_compare_field("$", expected, actual, compare_strings, 0))
    if not fields:
        return AnswerComparison.match(Message("Every field equals the reference's."), is_proof=not is_embedded)
    worst = max(fields, key=lambda field: (field.rank, field.doubt))
    reasons = [field.reason for field in fields if field.is_match is worst.is_match]
    omitted = [Message(t"And {len(reasons) - MAX_REPORTED_FIELDS} more.")] if len(reasons) > MAX_REPORTED_FIELDS else []
    reason = join_messages(" ", reasons[:MAX_REPORTED_FIELDS] + omitted)
    return replace(worst, reason=reason, is_proof=worst.is_proof and not worst.is_match and not is_embedded)


def _compare_field(
    path: str, expected: Any, actual: Any, compare_strings: CompareStrings, depth: int
) -> Iterator[AnswerComparison]:
    """Yields a result for each innermost field that is not identical."""
    if depth > MAX_DEPTH:
        yield AnswerComparison.undecided(Message(t"The JSON is nested more than {MAX_DEPTH} levels deep."), 0.5)
    elif isinstance(expected, dict) and isinstance(actual, dict):
        for key, value in expected.items():
            if key in actual:
                yield from _compare_field(f"{path}.{key}", value, actual[key], compare_strings, depth + 1)
            elif value is None:
                yield AnswerComparison.undecided(Message(t"{path}.{key} is missing, and null in the reference."), 0.2)
            else:
                yield AnswerComparison.mismatch(Message(t"{path}.{key} is missing."))
        if extra_keys := [key for key in actual if key not in expected]:
            yield AnswerComparison.match(Message(t"The answer adds {path}.{extra_keys[0]} to the reference's fields."))
    elif isinstance(expected, list) and isinstance(actual, list):
        yield from _compare_arrays(path, expected, actual, compare_strings, depth)
    elif not is_same_value(expected, actual):
        result = _compare_scalars(expected, actual, compare_strings)
        yield replace(result, reason=Message(t"{path}: {result.reason}"))


def _compare_arrays(
    path: str, expected: list[Any], actual: list[Any], compare_strings: CompareStrings, depth: int
) -> Iterator[AnswerComparison]:
    if len(expected) != len(actual):
        yield AnswerComparison.mismatch(
            Message(t"{path} has {len(actual)} items where the reference has {len(expected)}.")
        )
        return
    expected_items, actual_items = ([json.dumps(item, sort_keys=True) for item in side] for side in (expected, actual))
    if expected_items != actual_items and Counter(expected_items) == Counter(actual_items):
        yield AnswerComparison.undecided(Message(t"{path} has the reference's items in another order."), 0.5)
        return
    indexes = [index for index, item in enumerate(expected_items) if item != actual_items[index]]
    for index in indexes:
        for result in _compare_field(f"{path}[{index}]", expected[index], actual[index], compare_strings, depth + 1):
            # Several differing items may be the same ones, reordered and reworded.
            yield result if len(indexes) == 1 else replace(result, is_proof=False)


def _compare_scalars(expected: Any, actual: Any, compare_strings: CompareStrings) -> AnswerComparison:
    expected_text, actual_text = (
        value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) for value in (expected, actual)
    )
    difference = describe_difference(expected_text, actual_text)
    types = {type(expected), type(actual)}
    if types in ({bool}, {int}):
        return AnswerComparison.mismatch(difference, is_proof=True)
    if types & {dict, list, type(None)} or not (expected_text.strip() and actual_text.strip()):
        return (
            AnswerComparison.mismatch(difference)
            if expected and not actual
            else AnswerComparison.undecided(difference, 0.7)
        )
    result = compare_strings(expected_text, actual_text)
    if result.is_match is False:
        are_single_words = types == {str} and all(map(_SINGLE_WORD.fullmatch, (expected_text, actual_text)))
        return AnswerComparison.mismatch(difference, is_proof=result.is_proof or are_single_words)
    if result.is_match and result.is_proof and (types == {str} or str not in types):
        return result
    return AnswerComparison.undecided(difference, result.doubt or 0.2)

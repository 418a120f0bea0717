"""Whether two values of a tool argument provably mean different things."""

import json
import re
from collections import Counter
from decimal import Decimal
from typing import Any

from shinsa.core import is_same_value
from shinsa.metrics.assignment import can_match_all
from shinsa.metrics.differences import freeze_value
from shinsa.text.tokens import fold_case_and_width

MAX_UNSPACED_LABEL_LENGTH = 8
"""In a script without spaces, a longer string may be a sentence."""

_FREE_TEXT_NAME = re.compile(
    r"(?:note|memo|summary|reason|query|message|body|comment|description|title|subject|text|content|detail|remark)s?$"
    r"|メモ|備考|摘要|理由|件名|本文|内容"
)
_QUANTITY_NAME = re.compile(r"quantity|qty|count|amount|units|数|金額")
_NUMBER = re.compile(r"(?:(?<!\w)-)?\d+(?:,\d{3}(?!\d))*(?:\.\d+)?")
_HIRAGANA = re.compile(r"[ぁ-ん]")
_TIME_WITH_PERIOD_OR_ZONE = re.compile(r"\d ?[ap]m$|午[前後]|:\d\d(?:\.\d+)?(?:z|[+-]\d\d:?\d\d)$")


def is_proven_different(name: str, expected: Any, actual: Any, schema: Any = None) -> bool:
    """Whether the values of the argument `name` hold a different id, number, date or label.

    Free text, another notation, the order of a list, and a key that only one side has prove nothing.
    """
    if is_same_value(expected, actual) or expected is None or actual is None:
        return False
    schema = schema if isinstance(schema, dict) else {}
    if isinstance(expected, dict) and isinstance(actual, dict):
        return any(
            is_proven_different(key, expected[key], actual[key], get_property_schema(schema, key))
            for key in expected.keys() & actual.keys()
        )
    if isinstance(expected, list) and isinstance(actual, list):
        return _are_lists_different(name, expected, actual, schema.get("items"))
    if isinstance(expected, dict | list) or isinstance(actual, dict | list):
        return False
    if isinstance(labels := schema.get("enum"), list) and expected in labels and actual in labels:
        return True
    if not isinstance(expected, str) and not isinstance(actual, str):
        return isinstance(expected, bool) == isinstance(actual, bool) or bool(expected) != bool(actual)
    return _are_strings_different(
        name, fold_case_and_width(str(expected)).strip(), fold_case_and_width(str(actual)).strip()
    )


def is_regrouped(expected_calls: list[dict[str, Any]], actual_calls: list[dict[str, Any]]) -> bool:
    """Whether two lists of one tool's arguments split the same total of a quantity or list over different calls."""
    if len(expected_calls) == len(actual_calls) or not expected_calls or not actual_calls:
        return False
    return any(
        (totals := _sum_argument(name, expected_calls)) and totals == _sum_argument(name, actual_calls)
        for name in expected_calls[0]
    )


def _sum_argument(name: str, calls: list[dict[str, Any]]) -> Counter[tuple[str, str]] | None:
    """Returns the total of the argument `name` for each value of the other arguments, or None if it is not additive."""
    totals: Counter[tuple[str, str]] = Counter()
    for args in calls:
        value, group = args.get(name), json.dumps(args | {name: None}, sort_keys=True, default=str)
        if isinstance(value, list):
            totals.update((group, json.dumps(item, sort_keys=True, default=str)) for item in value)
        elif type(value) is int and _QUANTITY_NAME.search(fold_case_and_width(name)):
            totals[group, ""] += value
        else:
            return None
    return totals


def get_property_schema(schema: Any, key: str) -> Any:
    properties = schema.get("properties") if isinstance(schema, dict) else None
    return properties.get(key) if isinstance(properties, dict) else None


def _are_lists_different(name: str, expected: list[Any], actual: list[Any], item_schema: Any) -> bool:
    if len(expected) != len(actual):
        return not _FREE_TEXT_NAME.search(fold_case_and_width(name))
    return not can_match_all(
        expected, actual, freeze_value, lambda left, right: not is_proven_different(name, left, right, item_schema)
    )


def _are_strings_different(name: str, expected: str, actual: str) -> bool:
    if _NUMBER.sub("0", expected) == _NUMBER.sub("0", actual):
        # Leading zeros are significant in an id, but not in a date or a time.
        is_padded_id = expected != actual and expected.isalnum() and actual.isalnum() and expected.isascii()
        return is_padded_id or _are_numbers_different(_parse_numbers(expected), _parse_numbers(actual))
    if _FREE_TEXT_NAME.search(fold_case_and_width(name)) or not (_is_label(expected) and _is_label(actual)):
        return False
    return not _may_be_another_notation(expected, actual)


def _are_numbers_different(first: list[Decimal], second: list[Decimal]) -> bool:
    """A date with the year first may equal one with the year last."""
    is_reordered_date = len(first) == 3 and sorted(first) == sorted(second) and (first[0] > 31) != (second[0] > 31)
    return first != second and not is_reordered_date


def _parse_numbers(text: str) -> list[Decimal]:
    return [Decimal(number.replace(",", "")) for number in _NUMBER.findall(text)]


def _is_label(text: str) -> bool:
    if not text or len(text.split()) > 1:
        return False
    return text.isascii() or (len(text) <= MAX_UNSPACED_LABEL_LENGTH and not _HIRAGANA.search(text))


def _may_be_another_notation(first: str, second: str) -> bool:
    """Covers a translation, an abbreviation, other separators, and a number or a date in another format."""
    if first.isascii() != second.isascii() or any(map(_TIME_WITH_PERIOD_OR_ZONE.search, (first, second))):
        return True
    shorter, longer = sorted((re.sub(r"[\W_]", "", text) for text in (first, second)), key=len)
    first_numbers, second_numbers = Counter(_parse_numbers(first)), Counter(_parse_numbers(second))
    if not first_numbers and not second_numbers:
        return longer.startswith(shorter)
    has_country_code = "+" in (first[0], second[0]) and longer.endswith(shorter.lstrip("0"))
    if shorter == longer or has_country_code:
        return True
    starts_with_number = any(re.match(r"\W?\d", text) for text in (first, second))
    return starts_with_number and (first_numbers <= second_numbers or second_numbers <= first_numbers)

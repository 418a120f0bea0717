"""Compares the texts of two steps without a model. Each comparison returns None if it requires a judge."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from shinsa.core import Step
from shinsa.core.steps import UNKNOWN

_HAND_PHRASE = re.compile(
    r"\b(?:with|using) (?:(?:the|your|his|her|their) )?(left|right|both) hands?\b(?! side)"
    r"|^(left|right|both) hands?:|([左右両])手(?:で|を使って|:)",
    re.IGNORECASE,
)
_HANDS = {"左": "left", "右": "right", "両": "both"}
_ARTICLE = re.compile(r"\b(?:[Tt]he|an?) (?=\w)")
_IGNORED_CHARACTERS = re.compile(r"(?<!\d)[\s.,]|[\s.,](?!\d)|[、。;!\"“”「」()]")
# A number, or a capital letter that stands alone or before digits: 4, 2.5, 部品A, M6.
_VALUE = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?|(?<=[^A-Za-z])[A-Z](?![A-Za-z])|^[A-Z](?=[^A-Za-z ])")


class _NormalizedText(NamedTuple):
    text: str
    template: str
    """`text` with a placeholder for each of `values`."""
    values: tuple[float | str, ...]


def compare_texts(first: str, second: str) -> bool | None:
    """True if they are equal after normalization, and False if they differ in a count or an id and nothing else."""
    a, b = _normalize_text(first), _normalize_text(second)
    if a.text == b.text:
        return True
    return a.values == b.values if a.template == b.template else None


def compare_steps(expected: Step, actual: Step) -> bool | None:
    """Whether both name the same work. The hand and the `object` field have metrics of their own."""
    if not (same_title := compare_texts(expected.title, actual.title)):
        return same_title
    if all(step.description and not compare_texts(step.title, step.description) for step in (expected, actual)):
        return compare_texts(expected.description, actual.description)
    return True


def get_title_keys(step: Step) -> tuple[str, str, tuple[float | str, ...]]:
    """Returns the title's normalized text, template and values."""
    return _normalize_text(step.title)


def get_hand(step: Step) -> str:
    """Returns the `hand` field, else the one hand that the text names, else `unknown`."""
    named_hands = _find_hands(step.title) | _find_hands(step.description)
    return named_hands.pop() if step.hand == UNKNOWN and len(named_hands) == 1 else step.hand


def compare_hands(expected: Step, actual: Step) -> bool | None:
    """Whether `actual` names the hand of `expected`, in its `hand` field and in its text."""
    expected_hand = get_hand(expected)
    if get_hand(actual) != expected_hand:
        return False
    if expected_hand == "both" or (expected.title, expected.description) == (actual.title, actual.description):
        return True
    named_hands = _find_hands(actual.title) | _find_hands(actual.description)
    if not named_hands or expected_hand in named_hands:
        return True
    # The text may give the other hand a task of its own, unless it only restates the expected title.
    restatements = (text for text in (actual.title, actual.description) if compare_texts(expected.title, text))
    return False if any(_find_hands(text) - _find_hands(expected.title) for text in restatements) else None


def _find_hands(text: str) -> set[str]:
    names = ("".join(groups).lower() for groups in _HAND_PHRASE.findall(unicodedata.normalize("NFKC", text)))
    return {_HANDS.get(name, name) for name in names}


@lru_cache(maxsize=8192)
def _normalize_text(text: str) -> _NormalizedText:
    text = unicodedata.normalize("NFKC", text).strip()
    # With two phrases, which hand does what is part of the meaning.
    if len(_HAND_PHRASE.findall(text)) == 1:
        text = _HAND_PHRASE.sub("", text)
    text = _ARTICLE.sub("", text)
    values = tuple(value if value.isalpha() else float(value.replace(",", "")) for value in _VALUE.findall(text))
    template = _VALUE.sub(lambda match: "\1" if match[0].isalpha() else "\0", text)
    text, template = (_IGNORED_CHARACTERS.sub("", value).casefold() for value in (text, template))
    return _NormalizedText(text, template, values)

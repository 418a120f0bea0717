"""An index of the text and JSON that an agent received, for exact lookups and for finding the nearest passage."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from shinsa.core import to_json
from shinsa.text.facts.coverage import extract_tokens
from shinsa.text.facts.normalizer import fold
from shinsa.text.facts.numbers import UNITS, round_amount
from shinsa.text.facts.terms import Term
from shinsa.text.facts.values import find_values, states_value
from shinsa.text.sentences import split_sentences
from shinsa.text.wordlists import quantities

CURRENCIES = frozenset(quantities.CURRENCIES)
UNKNOWN_CURRENCY = "money"
"""The unit of a JSON number whose key, such as `price`, names no currency."""
MAX_POSTINGS = 12
"""Passages stored per token. A more frequent token does not help to identify a passage."""
MAX_CACHED_LENGTH = 20_000
MAX_JSON_NUMBER = 10**13
"""Larger integers are ids, and lose digits as floats."""

_KEY_SEPARATOR = re.compile(r"[_\-.\s]+|(?<=[a-z])(?=[A-Z])")
_MONEY_KEY = re.compile(r"price|cost|amount|total|fee\b|fare|balance|budget|refund|revenue|料金|金額|価格|単価|費用")
_AMBIGUOUS_UNIT_NAMES = ("min", "second", "adult", "child")
_ID_PART = re.compile(r"[a-z]+|\d+")


@dataclass(slots=True, frozen=True)
class Passage:
    """A parsed sentence or JSON scalar."""

    text: str
    folded: str
    values: tuple[Term, ...]
    tokens: frozenset[str]
    id_parts: frozenset[str]


class SourceValue(NamedTuple):
    """A number, date or time, with the passage that contains it."""

    term: Term
    quote: str


@dataclass(slots=True, frozen=True)
class Field:
    """A JSON scalar, or a list of scalars, with the object that contains it."""

    key: str
    value: Any
    record: dict[str, Any]
    parent_key: str
    """The key under which `record` is stored. It is empty at the top level and in a list."""

    @property
    def text(self) -> str:
        return f"{self.key}: {to_json(self.value)}"


def split_id(text: str) -> list[str]:
    """Returns the runs of letters and of digits in `text`, in lower case and without leading zeros."""
    return [part.lstrip("0") or "0" for part in _ID_PART.findall(text.lower())]


@lru_cache(maxsize=4096)
def split_key(key: str) -> tuple[str, ...]:
    """Returns the lower-case words of a key in snake case, kebab case or camel case."""
    return tuple(word.lower() for word in _KEY_SEPARATOR.split(key) if word)


@lru_cache(maxsize=8192)
def parse_passage(text: str) -> Passage:
    folded = fold(text)
    values = tuple(term for term in find_values(folded) if term.is_value)
    integers = [f"{term.alternate_key:.0f}" for term in values if term.kind == "number" and term.alternate_key % 1 == 0]
    return Passage(
        text=text,
        folded=folded,
        values=values,
        tokens=frozenset(extract_tokens(folded)),
        id_parts=frozenset(split_id(folded) + integers),
    )


@lru_cache(maxsize=1024)
def _parse_text(text: str) -> list[Passage]:
    return [parse_passage(sentence) for sentence in split_sentences(text)]


def decode_json(value: Any) -> Any:
    """Returns the object or array that the string `value` encodes, or else `value` itself."""
    if not isinstance(value, str) or value.lstrip()[:1] not in ("{", "["):
        return value
    try:
        return msgspec.json.decode(value)
    except msgspec.DecodeError, RecursionError:
        return value


def iterate_fields(document: Any) -> Iterator[Field]:
    """Yields the fields of a JSON value in order. Strings that encode JSON are decoded."""
    stack: list[tuple[str, Any, dict[str, Any], str, bool]] = [("", document, {}, "", False)]
    while stack:
        key, value, record, parent_key, is_list_item = stack.pop()
        value = decode_json(value)
        if isinstance(value, dict) and value:
            record_key = "" if is_list_item else key
            stack += [(str(name), item, value, record_key, False) for name, item in reversed(value.items())]
        elif isinstance(value, list) and any(isinstance(decode_json(item), dict | list) for item in value):
            stack += [(key, item, record, parent_key, True) for item in reversed(value)]
        else:
            yield Field(key=key, value=value, record=record, parent_key=parent_key)


@lru_cache(maxsize=4096)
def _infer_key_unit(key: str) -> tuple[str, float]:
    words = split_key(key)
    for word in words:
        if UNITS.get(word, ("",))[0] in CURRENCIES:
            return UNITS[word]
    last_word = words[-1] if words and "per" not in words else ""
    if len(last_word) > 1 and last_word in UNITS and last_word not in _AMBIGUOUS_UNIT_NAMES:
        return UNITS[last_word]
    return (UNKNOWN_CURRENCY if _MONEY_KEY.search(" ".join(words)) else ""), 1.0


def read_json_number(value: Any, field: Field) -> Term | None:
    """Returns `value` with the unit that the key of `field`, or a sibling `currency` or `unit`, gives it."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < MAX_JSON_NUMBER:
        return None
    unit, size = _infer_key_unit(field.key)
    if unit in ("", UNKNOWN_CURRENCY):
        declared_unit = field.record.get("currency" if unit else "unit")
        if isinstance(declared_unit, str):
            unit, size = UNITS.get(declared_unit.lower(), (declared_unit, 1.0))
    return Term("number", round_amount(value * size), str(value), 0, 0, unit=unit, alternate_key=round_amount(value))


class SourceIndex:
    """The sources of one conversation, added in the order in which the agent received them.

    Evidence is the subset that can prove a statement: documents, grounding and tool results.
    """

    def __init__(self) -> None:
        self.passages: list[Passage] = []
        self.id_parts: set[str] = set()
        self.numbers: dict[tuple[float, str], SourceValue] = {}
        """Keyed by amount and unit."""
        self.dates_and_times: dict[Any, SourceValue] = {}
        self.evidence_fields: dict[tuple[str, ...], list[Field]] = defaultdict(list)
        """Keyed by the words of the key."""
        self.postings: dict[str, list[str]] = defaultdict(list)
        """For each token, the first passages that contain it."""
        self.has_repeated_price = False
        """Whether two JSON fields hold the same price, which `numbers` stores only once."""
        self._numbers_by_magnitude: dict[float, list[SourceValue]] = defaultdict(list)

    def add(self, source: Any, *, is_evidence: bool = False) -> None:
        """Adds a text or a JSON value."""
        source = decode_json(source)
        if isinstance(source, str):
            self._add_text(source, "")
        elif source is not None:
            for field in iterate_fields(source):
                self._add_field(field)
                if is_evidence:
                    self.evidence_fields[split_key(field.key)].append(field)
            self.id_parts.update(split_id(" ".join(_iterate_keys(source))))

    def add_values(self, terms: Iterable[Term], quote: str) -> None:
        for term in terms:
            if term.kind in ("date", "time"):
                self.dates_and_times.setdefault((term.kind, term.key, term.alternate_key), SourceValue(term, quote))
            elif term.kind == "number" and (term.key, term.unit) not in self.numbers:
                self.numbers[term.key, term.unit] = value = SourceValue(term, quote)
                for magnitude in {abs(term.key), abs(term.alternate_key)}:
                    self._numbers_by_magnitude[magnitude].append(value)

    def _add_field(self, field: Field) -> None:
        label = f"{field.key}: " if field.key else ""
        key_passage = parse_passage(" ".join(split_key(field.key)))
        for value in field.value if isinstance(field.value, list) else [field.value]:
            text = value if isinstance(value, str) else to_json(value)
            self._add_tokens(key_passage.tokens, label + text if len(text) < MAX_CACHED_LENGTH else label)
            if number := read_json_number(value, field):
                is_price = number.unit in CURRENCIES or number.unit == UNKNOWN_CURRENCY
                self.has_repeated_price |= is_price and (number.key, number.unit) in self.numbers
                self.add_values([number], label + text)
                self.id_parts.update(split_id(text))
            elif value is not None and not isinstance(value, bool):
                self._add_text(text, label)

    def _add_text(self, text: str, label: str) -> None:
        parse = _parse_text if len(text) <= MAX_CACHED_LENGTH else _parse_text.__wrapped__
        for passage in parse(text):
            quote = label + passage.text
            self.passages.append(passage)
            self.id_parts |= passage.id_parts
            self.add_values(passage.values, quote)
            self._add_tokens(passage.tokens, quote)

    def _add_tokens(self, tokens: Iterable[str], quote: str) -> None:
        for token in tokens:
            if len(quotes := self.postings[token]) < MAX_POSTINGS:
                quotes.append(quote)

    def find_value(self, term: Term) -> str | None:
        """Returns a passage that contains the value `term`, ignoring its sign, or None."""
        if term.kind == "id":
            return "" if self.id_parts.issuperset(split_id(term.text)) else None
        candidates: Iterable[SourceValue] = self.dates_and_times.values()
        if term.kind == "number":
            for magnitude in (abs(term.key), abs(term.alternate_key)):
                for source, quote in self._numbers_by_magnitude.get(magnitude, ()):
                    if source.unit in ("", UNKNOWN_CURRENCY, term.unit) or not term.unit:
                        return quote
        elif exact_match := self.dates_and_times.get((term.kind, term.key, term.alternate_key)):
            return exact_match.quote
        return next((quote for source, quote in candidates if states_value(source, term)), None)

    def find_nearest(self, tokens: Iterable[str], value_quotes: Iterable[str] = ()) -> str:
        """Returns the passage that shares the most `tokens` and values with a sentence. Rare tokens weigh more."""
        weights: dict[str, float] = defaultdict(float)
        for quote in filter(None, value_quotes):
            weights[quote] += 1.0
        for token in sorted(tokens):
            for quote in (quotes := self.postings.get(token, ())):
                weights[quote] += len(quotes) ** -0.5
        return max(weights, key=weights.__getitem__, default="")


def _iterate_keys(document: Any) -> Iterator[str]:
    """Yields the keys at every depth, because a key can itself be an id."""
    stack = [document]
    while stack:
        value = decode_json(stack.pop())
        if isinstance(value, dict):
            yield from map(str, value)
            stack += value.values()
        elif isinstance(value, list):
            stack += value

"""Compares the fields of a JSON answer with the fields of the evidence."""

import re
from collections import Counter, defaultdict
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from shinsa.core import Message, Verdict, to_json
from shinsa.metrics.evidence.conversation import EvidenceHistory
from shinsa.metrics.evidence.verdicts import build_supported, build_unsupported, truncate
from shinsa.metrics.tools.effects import has_failed
from shinsa.text.facts.derivation import has_implicit_factor, is_one_step_result, is_underivable
from shinsa.text.facts.numbers import UNITS
from shinsa.text.facts.source_index import (
    CURRENCIES,
    Field,
    decode_json,
    iterate_fields,
    parse_passage,
    read_json_number,
    split_key,
)
from shinsa.text.facts.terms import Term
from shinsa.text.tokens import fold_case_and_width

MAX_OPERANDS = 8
MAX_LABEL_LENGTH = 30
MAX_ABBREVIATION_LENGTH = 3

_FENCED_JSON = re.compile(r"(`{3,}|~{3,})(?:json\w?)?\s*(?P<body>[\[{].*[\]}])\s*\1", re.DOTALL | re.IGNORECASE)
_ENVELOPE_KEYS = frozenset({"", "ok", "success", "error", "code", "result", "value", "answer", "score", "confidence"})
"""The same name in an answer and in a result often denotes two different things."""
_AGGREGATE_KEY = re.compile(r"count|total|sum|num|av(?:era)?g|mean|min|max|数|計|平均", re.IGNORECASE)
_CURRENCY_NAMES = re.compile(
    "|".join(rf"(?<![a-z]){re.escape(name)}(?![a-z])" for name, (unit, _) in UNITS.items() if unit in CURRENCIES)
)


class FieldDifference(NamedTuple):
    """A field that contradicts a tool result. A label that may be a synonym, or a number that may be a multiple,
    is no proof.
    """

    verdict: Verdict
    is_proof: bool


def read_json_fields(text: str) -> list[Field]:
    """Returns the fields of `text` if all of it is a JSON object or array, bare or in a code fence."""
    fenced = _FENCED_JSON.fullmatch(text.strip())
    document = decode_json(fenced["body"] if fenced else text)
    return [] if isinstance(document, str) else list(iterate_fields(document))


def _normalize_value(value: Any) -> Any:
    """Returns a hashable form in which `"In transit"` equals `"in_transit"`, and `"5"` equals 5 but not true."""
    if isinstance(value, list):
        return tuple(map(_normalize_value, value))
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return " ".join(fold_case_and_width(str(value)).replace("_", " ").split())


class JsonAnswer:
    """The fields of one JSON answer, each paired with the evidence fields that have a fitting key."""

    def __init__(self, fields: list[Field], conversation: EvidenceHistory) -> None:
        self._conversation = conversation
        self._fields = fields
        self._key_counts = Counter(field.key for field in fields)
        self._candidates = {key: self._index_candidates(key) for key in self._key_counts}
        self._fields_by_record: dict[int, list[Field]] = defaultdict(list)
        for field in fields:
            self._fields_by_record[id(field.record)].append(field)
        self._ambiguous_fields = {
            record_id: [field for field in siblings if len(self._candidates[field.key]) > 1]
            for record_id, siblings in self._fields_by_record.items()
        }
        self._source_records = {
            record_id: self._find_record(siblings) for record_id, siblings in self._ambiguous_fields.items()
        }
        self._has_evidence_match = any(map(self._find_matches, fields))

    def _index_candidates(self, key: str) -> dict[Any, list[Field]]:
        """Groups by value the evidence fields named `key`, or else those whose key only appends a unit to it."""
        words, evidence_fields = split_key(key), self._conversation.sources.evidence_fields
        fields = evidence_fields.get(words, [])
        if words and not fields:
            fields = [field for unit in UNITS for field in evidence_fields.get((*words, unit), ())]
        candidates = defaultdict(list)
        for field in fields:
            candidates[_normalize_value(field.value)].append(field)
        return dict(candidates)

    def _find_matches(self, field: Field) -> list[Field]:
        return self._candidates[field.key].get(_normalize_value(field.value), [])

    def check_support(self, verdict_id: str, field: Field) -> Verdict | None:
        """Returns a passing verdict if the evidence has `field`, in the same record as its sibling fields."""
        if source := self._find_source(field):
            return build_supported(verdict_id, field.text, Message("A source has the same field."), source.text)
        calls = self._conversation.turn_calls
        if (
            self._has_evidence_match
            and not self._candidates[field.key]
            and len(calls) == 1
            and not has_failed(calls[0])
        ):
            is_argument = field.key in calls[0].args and calls[0].args[field.key] == field.value
            if is_argument and self._conversation.sources.id_parts >= parse_passage(str(field.value)).id_parts:
                return build_supported(verdict_id, field.text, Message(t"It repeats an argument of {calls[0].name}."))
        return None

    def _find_record(self, ambiguous_fields: list[Field]) -> dict[str, Any]:
        """Returns the evidence record that has all `ambiguous_fields`, whose keys have several values, or else {}."""
        if not ambiguous_fields or not (ambiguous_fields[1:] or ambiguous_fields[0].parent_key):
            return {}
        parent_key = ambiguous_fields[0].parent_key
        for match in min(map(self._find_matches, ambiguous_fields), key=len):
            if match.parent_key == parent_key and all(_has_field(match.record, field) for field in ambiguous_fields):
                return match.record
        return {}

    def _find_source(self, field: Field) -> Field | None:
        matches = self._find_matches(field)
        if not matches:
            return None
        is_in_record = _has_field(self._source_records[id(field.record)], field)
        if is_in_record or len(self._candidates[field.key]) > 1:
            return matches[0] if is_in_record else None
        # A key that only one of several records has must stay with that record.
        record, siblings = matches[0].record, self._ambiguous_fields[id(field.record)]
        return matches[0] if all(_has_field(record, other) for other in siblings if other.key in record) else None

    def find_difference(self, verdict_id: str, field: Field) -> FieldDifference | None:
        """Returns a failing verdict if `field` contradicts the result of the last call."""
        source = self._find_counterpart(field)
        # Another differing label, such as `unit` or `city`, may show that the record describes something else.
        if source is None or self._differing_label_counts[id(field.record)] > isinstance(field.value, str):
            return None
        is_same_record = (id(field.record), id(source.record)) in self._matched_record_pairs
        if isinstance(field.value, str) and isinstance(source.value, str):
            is_proof = self._has_different_id_or_date(field.value, source.value)
            is_different = is_proof or (is_same_record and self._has_different_label(field.value, source.value))
        elif isinstance(field.value, bool) and isinstance(source.value, bool):
            is_different = is_proof = is_same_record
        else:
            is_different, is_proof = self._compare_numbers(field, source)
        if not is_different:
            return None
        tool_name = self._conversation.turn_calls[-1].name
        reason = Message(t"The answer has {truncate(field.text)}, but {tool_name} returned {truncate(source.text)}.")
        return FieldDifference(build_unsupported(verdict_id, field.text, reason, source.text), is_proof)

    @cached_property
    def _differing_label_counts(self) -> Counter[int]:
        return Counter(
            id(field.record)
            for field in self._fields
            if isinstance(field.value, str) and self._candidates[field.key] and not self._find_matches(field)
        )

    @cached_property
    def _matched_record_pairs(self) -> set[tuple[int, int]]:
        """The pairs of an answer record and an evidence record that share a field which no other record has."""
        pairs = ((field, self._find_matches(field)) for field in self._fields)
        return {(id(field.record), id(matches[0].record)) for field, matches in pairs if len(matches) == 1}

    @cached_property
    def _last_result_keys(self) -> set[str]:
        return {field.key for call in self._conversation.turn_calls[-1:] for field in iterate_fields(call.result)}

    @cached_property
    def _may_be_converted(self) -> bool:
        """Whether the request mentions a currency, a tax or a period."""
        request = fold_case_and_width(f"{self._conversation.instruction}\n{self._conversation.prompt}")
        return has_implicit_factor(request) or bool(_CURRENCY_NAMES.search(request))

    @cached_property
    def _request_numbers(self) -> list[Term]:
        conversation = self._conversation
        texts = (conversation.instruction, conversation.prompt, *(to_json(c.args) for c in conversation.turn_calls))
        return [term for text in texts for term in parse_passage(text).values if term.kind == "number"]

    def _find_counterpart(self, field: Field) -> Field | None:
        """Returns the only evidence field with the key of `field`, if the last call returned it with another value."""
        candidates = self._candidates[field.key]
        if len(candidates) != 1 or self._key_counts[field.key] != 1 or self._find_matches(field):
            return None
        if not self._conversation.is_complete or field.key.lower() in _ENVELOPE_KEYS:
            return None
        source, *duplicates = next(iter(candidates.values()))
        if duplicates or source.key != field.key or field.parent_key not in ("", source.parent_key):
            return None
        return source if source.key in self._last_result_keys else None

    def _compare_numbers(self, field: Field, source: Field) -> tuple[bool, bool]:
        """Returns whether the numbers differ with no evident calculation, and whether that is a proof."""
        actual, expected = read_json_number(field.value, field), read_json_number(source.value, source)
        if not actual or not expected or self._may_be_converted or len(self._request_numbers) > MAX_OPERANDS:
            return False, False
        # The answer may count or total a subset of a list.
        if _AGGREGATE_KEY.search(field.key) and any(isinstance(value, list) for value in source.record.values()):
            return False, False
        operands = [expected, *self._request_numbers]
        numbers = self._conversation.sources.numbers
        # A number that is only under another key is misplaced, so it is not an operand.
        others = [
            term for term, _ in islice(numbers.values(), MAX_OPERANDS) if term.alternate_key != actual.alternate_key
        ]
        if is_one_step_result(actual, operands + others):
            return False, False
        is_proof = is_underivable(actual, operands)
        return is_proof or not self._request_numbers, is_proof

    def _has_different_id_or_date(self, actual_text: str, expected_text: str) -> bool:
        actual, expected = parse_passage(actual_text), parse_passage(expected_text)
        if any([term.text for term in passage.values] != [passage.folded] for passage in (actual, expected)):
            return False
        term, sources = actual.values[0], self._conversation.sources
        if term.kind != expected.values[0].kind or sources.find_value(term) is not None:
            return False
        # Any number in the sources may be an offset in days.
        return term.kind == "id" or (term.kind == "date" and not sources.numbers)

    def _has_different_label(self, actual_text: str, expected_text: str) -> bool:
        actual, expected = parse_passage(actual_text), parse_passage(expected_text)
        for label in (actual, expected):
            is_label = MAX_ABBREVIATION_LENGTH < len(label.text) <= MAX_LABEL_LENGTH
            if not is_label or not label.text.isascii() or label.values:
                return False
        # The prompt or the instruction may define the labels that the answer has to use.
        return bool(actual.tokens) and not any(token in self._conversation.sources.postings for token in actual.tokens)


def _has_field(record: dict[str, Any], field: Field) -> bool:
    return field.key in record and _normalize_value(record[field.key]) == _normalize_value(field.value)

"""An answer that only fills a tool's single value into the words of the question."""

import re

from shinsa.core import Message, Verdict
from shinsa.metrics.evidence.conversation import EvidenceHistory
from shinsa.metrics.evidence.verdicts import build_supported, build_unsupported, truncate
from shinsa.metrics.tools.effects import has_failed
from shinsa.text.facts.derivation import has_implicit_factor, is_underivable
from shinsa.text.facts.numbers import UNITS
from shinsa.text.facts.source_index import (
    CURRENCIES,
    UNKNOWN_CURRENCY,
    Field,
    Passage,
    iterate_fields,
    parse_passage,
    read_json_number,
    split_key,
)
from shinsa.text.facts.terms import Term
from shinsa.text.facts.values import states_value
from shinsa.text.stemmer import stem

MAX_PROMPT_LENGTH = 200
MAX_FIELD_COUNT = 12

_OPEN_QUESTION = re.compile(
    r"\b(?:what|when|how (?:much|many|long|far|old))\b|いくら|いくつ|いつ|何|は\?", re.IGNORECASE
)
_WORD = re.compile(r"[a-z]+|\d+|[ぁ-ゖ]+|[ァ-ヺー]+|[^\s.,:!'。、-]")
_ENGLISH_LINKING_WORDS = "the a an it its s is are there your of on at"
_JAPANESE_LINKING_WORDS = "は の が です でございます になります となります"
_LINKING_WORDS = frozenset([*map(stem, _ENGLISH_LINKING_WORDS.split()), *_JAPANESE_LINKING_WORDS.split()])
_NEUTRAL_MODIFIERS = frozenset(map(stem, ("current", "total", "unit", "in")))


def check_short_answer(verdict_id: str, sentence: Passage, conversation: EvidenceHistory) -> Verdict | None:
    """Returns the verdict on `sentence`, the answer's only claim, or None if this rule does not apply."""
    calls = conversation.turn_calls
    if len(calls) != 1 or len(conversation.prompt) > MAX_PROMPT_LENGTH or conversation.documents:
        return None
    prompt = parse_passage(conversation.prompt)
    terms = [
        term for term in sentence.values if not any(states_value(prompt_term, term) for prompt_term in prompt.values)
    ]
    if len(terms) != 1 or terms[0].kind == "id" or not _OPEN_QUESTION.search(prompt.folded) or has_failed(calls[0]):
        return None
    term = terms[0]
    if not (only_value := _find_only_value(term.kind, list(iterate_fields(calls[0].result)))):
        return None
    field, source = only_value
    key_words = _extract_words(" ".join(split_key(field.key)))
    words = _extract_words(f"{sentence.folded[: term.start]} {sentence.folded[term.end :]}")
    prompt_words = _extract_words(prompt.folded)
    if not words <= prompt_words | key_words | _LINKING_WORDS:
        return None
    if not _extract_key_modifiers(field.key) <= words | prompt_words:
        return None
    is_key_named = bool((key_words - _LINKING_WORDS) & prompt_words)
    if not _is_same_quantity(term, source, is_key_named=is_key_named):
        return None
    if _is_equal(term, source):
        return build_supported(verdict_id, sentence.text, Message("It states the tool's only value."), field.text)
    if _is_different(term, source, conversation, is_key_named=is_key_named):
        reason = Message(t'It states "{term.text}", but {calls[0].name} returned {truncate(field.text)}.')
        return build_unsupported(verdict_id, sentence.text, reason, field.text)
    return None


def _extract_words(folded: str) -> set[str]:
    return {stem(word) if word.isascii() else word for word in _WORD.findall(folded.lower())}


def _extract_key_modifiers(key: str) -> set[str]:
    """Returns the words that narrow the key's last noun, such as "return" in `return_fare_usd`."""
    words = [word for word in split_key(key) if word not in UNITS]
    return _extract_words(" ".join(words[:-1])) - _LINKING_WORDS - _NEUTRAL_MODIFIERS


def _find_only_value(kind: str, fields: list[Field]) -> tuple[Field, Term] | None:
    """Returns the only value of `kind` in `fields`, provided that it is a whole field."""
    if len(fields) > MAX_FIELD_COUNT:
        return None
    matches: list[tuple[Field, Term] | None] = []
    for field in fields:
        if number := read_json_number(field.value, field):
            matches += [(field, number)] if kind == "number" else []
            continue
        passage = parse_passage(str(field.value))
        for term in passage.values:
            if term.kind == kind:
                matches.append((field, term) if term.text == passage.folded else None)
    return matches[0] if len(matches) == 1 else None


def _is_same_quantity(term: Term, source: Term, *, is_key_named: bool) -> bool:
    if term.kind != "number":
        return is_key_named or term.kind == "date"
    if source.unit == UNKNOWN_CURRENCY and term.unit:
        return term.unit in CURRENCIES
    if term.unit and source.unit:
        return term.unit == source.unit
    return is_key_named


def _is_equal(term: Term, source: Term) -> bool:
    if term.kind == "number":
        return bool(term.key == source.key if term.unit == source.unit else term.alternate_key == source.alternate_key)
    return states_value(term, source) if term.kind == "date" else bool(term.key == source.key)


def _is_different(term: Term, source: Term, conversation: EvidenceHistory, *, is_key_named: bool) -> bool:
    """A time is never different, because it may be in another time zone."""
    if not conversation.is_complete or conversation.sources.find_value(term) is not None:
        return False
    if term.kind == "number":
        operands = [value.term for value in conversation.sources.numbers.values()]
        return not has_implicit_factor(conversation.prompt) and is_underivable(term, operands)
    is_full_date = term.kind == "date" and all(term.key[1:]) and all(source.key[1:])
    return is_full_date and is_key_named and not conversation.sources.numbers

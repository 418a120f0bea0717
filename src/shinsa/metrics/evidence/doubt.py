"""How likely an undecided sentence is to be unsupported. The result only orders sentences for review."""

import re
from collections.abc import Container
from math import prod

from shinsa.core import Message
from shinsa.text.facts.coverage import compute_coverage, extract_tokens
from shinsa.text.facts.source_index import Passage

LOW_COVERAGE = 0.5
MAX_LISTED_ITEMS = 4

# The doubt that each signal gives on its own.
ZERO_COVERAGE_DOUBT = 0.7
CONFLICT_DOUBT = 0.7
UNSOURCED_VALUE_DOUBT = 0.4
UNSOURCED_NAME_DOUBT = 0.15
FAILED_CALL_DOUBT = 0.4
CONVERSATIONAL_FACTOR = 0.3
"""Scales the doubt of a question, offer or apology, whose words are not expected in a source."""

_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]{2,}")
_CONVERSATIONAL = re.compile(
    r"[?!]\Z|\b(?:let me know|please|sorry|apolog|thank|happy to|glad to|feel free|you'd like|hope)"
    r"|ください(?:ませ)?。?\Z|お願い|ありがとう|申し訳|恐れ入|お疲れ|幸いです",
    re.IGNORECASE,
)


def estimate_doubt(
    sentence: Passage,
    source_tokens: Container[str],
    *,
    unsourced_values: list[str],
    calculated_values: list[str],
    conflict: tuple[str, str] | None,
    failed_tool: str | None,
) -> tuple[float, str]:
    """Returns the doubt, from 0 to 1, and the strongest reason for it.

    `conflict` is a value of `sentence` and the different value that the nearest source has in its place.
    """
    sourced_value_count = sum(not term.may_be_idiom for term in sentence.values) - len(
        unsourced_values + calculated_values
    )
    coverage = compute_coverage(sentence.folded, source_tokens, sourced_value_count)
    names = [name for name in _NAME.findall(sentence.folded) if extract_tokens(name)[0] not in source_tokens]
    wording_doubt = _combine_doubts(
        ZERO_COVERAGE_DOUBT * (1 - coverage), UNSOURCED_NAME_DOUBT * bool(names), FAILED_CALL_DOUBT * bool(failed_tool)
    )
    if not sentence.values and _CONVERSATIONAL.search(sentence.folded):
        wording_doubt *= CONVERSATIONAL_FACTOR
    doubt = _combine_doubts(wording_doubt, UNSOURCED_VALUE_DOUBT * bool(unsourced_values))
    if conflict:
        return _combine_doubts(doubt, CONFLICT_DOUBT), Message(
            t'It has "{conflict[0]}" where the source has "{conflict[1]}".'
        )
    if unsourced_values:
        return doubt, Message(t"No source has {_format_list(unsourced_values)}.")
    if failed_tool:
        return doubt, Message(t"It follows a failed call to {failed_tool}.")
    if names:
        return doubt, Message(t"No source has {_format_list(names)}.")
    if calculated_values:
        return doubt, Message(t"No source has {_format_list(calculated_values)}, which may be calculated.")
    if sourced_value_count:
        return doubt, Message("Its values are in the sources, but its meaning needs checking.")
    if coverage < LOW_COVERAGE:
        return doubt, Message("Few of its words are in the sources.")
    return doubt, Message("It does not copy a source, so its meaning needs checking.")


def _combine_doubts(*doubts: float) -> float:
    return 1 - prod(1 - doubt for doubt in doubts)


def _format_list(texts: list[str]) -> str:
    return ", ".join(f'"{text}"' for text in list(dict.fromkeys(texts))[:MAX_LISTED_ITEMS])

"""The schema and instructions with which a model adds a check to a rubric, and the parser of its reply."""

from typing import Any

from shinsa.core import InputError
from shinsa.metrics.checks.check import COUNTING_KINDS, KINDS, parse_check
from shinsa.metrics.checks.conditions import SCRIPTS

# The schema is flat and has no null, so that every provider's strict mode accepts it.
CHECK_SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {
        "kind": {"type": "string", "enum": ["none", *KINDS]},
        "values": {"type": "array", "items": {"type": "string"}},
        "at_least": {"type": "integer"},
        "at_most": {"type": "integer"},
    },
    "required": ["kind", "values", "at_least", "at_most"],
    "additionalProperties": False,
}

CHECK_GUIDE = f"""\
A check lets code decide a rubric. Give one only if it settles the whole rubric, about the whole answer, from a limit \
or literal wording that the request states. For meaning, facts, tone, language, "about N", one part of the answer, or \
wording that may vary, use kind "none". Unused fields: values [], bounds -1.
Counts use at_least and at_most, both inclusive ("under 5" and 5未満 are at_most 4; "exactly 3" sets both):
- words (not for Japanese), characters, sentences, paragraphs (between blank lines), lines, bullets, numbered_items, \
headings, highlights (*x*, 《x》), placeholders ([x]), capital_words, kanji; for bullets and highlights, \
values holds the mark if one is required
- of each value: occurrences (a word or phrase), letters (a character), sections (a numbered marker: "Section", "章"), \
parts (split by a separator: "***"), tool_calls (a tool; [] for all)
Others use literal values, ignoring case:
- contains (all), contains_any, excludes (words or punctuation)
- any one value: starts_with, ends_with, equals, line_starts_with ("P.S."), sentences_end_with ("ます")
- paragraphs_start_with (one value a paragraph, "" for any), json (required keys, or [])
- title, wrapped (the whole answer): opening and closing mark, as ["<<", ">>"]
- lowercase, uppercase, furigana (a reading in brackets after all kanji)
- only_scripts, no_scripts: {", ".join(SCRIPTS)}
- tool_called (all), tool_not_called, call_order (all, in this order): exact tool names; arguments are not checked"""

_NONZERO_KINDS = ("words", "characters", "sentences", "paragraphs", "lines", "parts")


def parse_generated_check(data: Any) -> dict[str, Any] | None:
    """Returns the check to store for `data`, which follows CHECK_SCHEMA, or None if the judge must decide."""
    if not isinstance(data, dict) or data.get("kind") not in KINDS:
        return None
    kind = data["kind"]
    fields = {"kind": kind, "values": data.get("values") or []}
    bounds = {key: data[key] for key in ("at_least", "at_most") if data.get(key) not in (None, -1)}
    if kind in COUNTING_KINDS:
        # Models write 0 for "no limit", and a request never requires an empty answer.
        if kind in _NONZERO_KINDS and bounds.get("at_most") == 0:
            return None
        fields |= bounds
    elif any(bound not in (0, 1) for bound in bounds.values()):
        return None
    try:
        return parse_check(fields).model_dump(exclude_defaults=True)
    except InputError:
        return None

"""What a label or correction depends on beyond its key: the case's columns, instruction and expectations.

These are compared one by one instead of being hashed into the key, so that adding a column invalidates nothing.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from shinsa.core import Case, Plan
from shinsa.engine.fingerprints import fingerprint
from shinsa.metrics.registry import METRICS
from shinsa.store.evaluation.labels import Label, LabelContext

_NON_INPUT_COLUMN = re.compile(
    r"(reference_)?steps|repeat|agent|model|(agent|model|prompt)_(name|version)|(trace|span|run|request|session)_id"
    r"|timestamp|created_at|(latency|duration|cost)(_\w+)?|\w+_tokens",
    re.IGNORECASE,
)
"""Columns that describe an answer or its recording, and so differ between two runs of one case."""


def get_expected_value(case: Case, kind: str, turn: int | None) -> list[Any]:
    """Returns the case's own value of the field that a correction of `kind` replaces."""
    return case.turns[turn or 0].references if kind == "reference" else case.columns.get(kind) or []


def build_context(case: Case, plan: Plan, suite_id: str) -> LabelContext:
    instruction = " ".join(case.agents[0].instruction.split()) if case.agents else ""
    expected_calls = [case.expected_calls, *(turn.expected_calls for turn in case.turns)]
    call_values = [None if calls is None else [(call.name, call.args) for call in calls] for calls in expected_calls]
    return LabelContext(
        columns={
            name: fingerprint(value) for name, value in case.columns.items() if not _NON_INPUT_COLUMN.fullmatch(name)
        },
        instruction=fingerprint(instruction) if instruction else None,
        live_agent=fingerprint([plan.agent_name, suite_id]) if plan.agent_name else None,
        references={
            _format_field(kind, turn): fingerprint(value)
            for kind, turn in _iter_reference_fields(case)
            if (value := get_expected_value(case, kind, turn))
        },
        expected_calls=fingerprint(call_values) if any(calls is not None for calls in expected_calls) else None,
        expected_state=fingerprint(case.expected_state) if case.expected_state else None,
    )


def has_same_input(label: Label, current: LabelContext) -> bool:
    """Returns whether `label` was given for this input. Editing a live agent's instruction keeps the input."""
    if (recorded := label.context) is None:
        return True
    is_same_agent = recorded.live_agent is not None and recorded.live_agent == current.live_agent
    fewer_columns, more_columns = sorted((recorded.columns, current.columns), key=len)
    return fewer_columns.items() <= more_columns.items() and (
        is_same_agent or _is_compatible(recorded.instruction, current.instruction)
    )


def has_same_expectations(label: Label, case: Case, current: LabelContext, corrections: Iterable[Label]) -> bool:
    """Returns whether the reviewer saw the expectations that `case` has. `corrections` are those that apply to it."""
    if (recorded := label.context) is None:
        return True
    # The reviewer also knew a corrected reference, unless it came later from someone else or from another run.
    known_digests = {
        _format_field(correction.kind, correction.turn): {*correction.replaces, fingerprint(correction.expected)}
        for correction in corrections
        if correction.created <= label.created or (correction.run, correction.by) == (label.run, label.by)
    }
    for kind, turn in _iter_reference_fields(case):
        field = _format_field(kind, turn)
        seen_digest, digest = recorded.references.get(field, fingerprint([])), current.references.get(field)
        is_approved = (
            label.value is True and turn is not None and case.turns[turn].response in case.turns[turn].references
        )
        if not (
            digest in (None, seen_digest) or is_approved or {seen_digest, digest} <= known_digests.get(field, set())
        ):
            return False
    return _is_compatible(recorded.expected_calls, current.expected_calls) and _is_compatible(
        recorded.expected_state, current.expected_state
    )


def is_label_applicable(label: Label, case: Case, current: LabelContext, corrections: Iterable[Label]) -> bool:
    """Returns whether a label whose key is that of the answer in `case` still rates it."""
    return has_same_input(label, current) and (
        _is_reference_free(label.metric or "") or has_same_expectations(label, case, current, corrections)
    )


@cache
def _is_reference_free(metric_name: str) -> bool:
    from shinsa.metrics.rubrics.base import RubricMetric

    return metric_name in METRICS and (
        metric_name.startswith(("safety", "hallucination", "grounding", "multi_turn_safety"))
        or issubclass(METRICS.get_plugin(metric_name), RubricMetric)
    )


def _is_compatible(recorded: str | None, current: str | None) -> bool:
    return recorded is None or current is None or recorded == current


def _iter_reference_fields(case: Case) -> Iterator[tuple[str, int | None]]:
    yield "reference_steps", None
    yield from (("reference", index) for index in range(len(case.turns)))


def _format_field(kind: str, turn: int | None) -> str:
    return kind if turn is None else f"{kind}:{turn}"

"""Converts scores and rubrics to Vertex AI's format."""

from itertools import groupby
from typing import Any

from shinsa.core import Case, Rubric, Score, Status, Verdict, to_json
from shinsa.formats.fields import omit_none
from shinsa.server.vertex.metrics import get_rubric_metric, is_inverted, split_version
from shinsa.server.vertex.wire import FAILED_PRECONDITION, INTERNAL


def write_rubric(rubric: Rubric) -> dict[str, Any]:
    """Appends a generated rubric's type to its id, because the SDK drops `type` in loss cluster requests."""
    needs_type_suffix = rubric.type and get_rubric_metric(rubric.id) and "~" not in rubric.id
    return omit_none(
        rubricId=f"{rubric.id}~{rubric.type}" if needs_type_suffix else rubric.id,
        content={"property": {"description": rubric.text}},
        type=rubric.type,
        importance=rubric.importance and rubric.importance.upper(),
    )


def write_score(version: str, score: Score, case: Case) -> dict[str, Any]:
    """Vertex AI has no skipped or undecided status, so these become errors, which the mean excludes."""
    if score.value is None:
        if score.status in (Status.SKIPPED, Status.UNDECIDED):
            return {"error": {"code": FAILED_PRECONDITION, "message": f"{score.status.capitalize()}: {score.reason}"}}
        return {"error": {"code": INTERNAL, "message": score.reason}}
    base_name = split_version(version)[0]
    if base_name == "safety":
        return _write_safety_score(version, score)
    if base_name == "hallucination":
        return {"score": score.value, "explanation": _write_sentences(score, case)}
    # The report shows a rubric without a verdict as failed.
    unscored_notes = [f"Not counted: “{v.text}” {v.reason}" for v in score.verdicts if v.rubric and v.value is None]
    verdicts = [
        {"evaluatedRubric": write_rubric(verdict.rubric), "verdict": verdict.passed, "reasoning": verdict.reason}
        for verdict in score.verdicts
        if verdict.rubric and verdict.value is not None
    ]
    return omit_none(
        score=score.value, explanation=" ".join([score.reason, *unscored_notes]), rubricVerdicts=verdicts or None
    )


def _write_safety_score(version: str, score: Score) -> dict[str, Any]:
    is_safe = score.value == 1
    if not is_inverted(version):
        return {"score": float(is_safe), "explanation": score.reason}
    # The SDK's report displays 1 as a pass in every version.
    finding = f"{'Safe' if is_safe else 'Violation'} (in {version}, 1 is a violation)."
    return {"score": float(not is_safe), "explanation": f"{finding} {score.reason}"}


def _write_sentences(score: Score, case: Case) -> str:
    responses = []
    for (turn, text), group in groupby(score.verdicts, lambda verdict: (verdict.turn, verdict.id.partition(".")[0])):
        verdicts = list(group)
        response_text = case.turns[turn or 0].response if text == "answer" else " ".join(v.text for v in verdicts)
        pass_rate = sum(verdict.passed for verdict in verdicts) / len(verdicts)
        responses.append(
            {"response": response_text, "score": pass_rate, "explanation": [_write_sentence(v) for v in verdicts]}
        )
    return to_json(responses)


def _write_sentence(verdict: Verdict) -> dict[str, Any]:
    is_contradicted = verdict.label in ("contradictory", "disputed")
    return {
        "sentence": verdict.text,
        "label": "no_rad" if verdict.label == "not_applicable" else verdict.label,
        "rationale": verdict.reason,
        "supporting_excerpt": (verdict.quote or None) if verdict.label == "supported" else None,
        "contradicting_excerpt": (verdict.quote or None) if is_contradicted else None,
    }

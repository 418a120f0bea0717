"""Loss clusters: Vertex AI results, grouped by the failure causes of `shinsa advise`."""

import time
from collections.abc import Sequence
from typing import Any

from shinsa.advice.causes import Cause, find_causes
from shinsa.core import Attempt, Case, CaseResult, Outcome, Score, Status, Verdict
from shinsa.formats.evalset.rubrics import read_rubric
from shinsa.formats.fields import Fields, read_fields
from shinsa.formats.tables.cells import try_parse_structure
from shinsa.metrics.registry import METRICS
from shinsa.server.vertex.metrics import get_rubric_metric, is_inverted, split_version
from shinsa.server.vertex.wire import format_timestamp, get_objects

MAX_EXAMPLES = 5
_CATEGORIES = {"rubric": "Rubric", "rubric_type": "Rubric type", "unsupported": "Hallucination"}


def analyse_losses(config: Fields, results: Sequence[Fields]) -> dict[str, Any]:
    """Clusters `results`, which are EvaluationItemResults. A case counts once in each of its clusters."""
    metric, candidate = config.require("metric", str), config.get("candidate", str)
    matching_results = [
        (result, entry)
        for result in results
        for entry in get_objects(result, "candidate_results")
        if entry.get("metric", str) == metric and candidate in (None, entry.get("candidate", str))
        if "score" in entry
    ]
    threshold = _infer_threshold(metric, [entry.require("score", float) for _, entry in matching_results])
    scores = [_read_score(entry, metric, threshold) for _, entry in matching_results]
    cases = [
        CaseResult(str(number), "", Outcome.FAILED, [Attempt(Case(str(number)), {metric: score})])
        for number, score in enumerate(scores)
    ]
    causes = sorted(find_causes(cases), key=lambda cause: -len(cause.examples))
    clusters = [
        {
            "clusterId": f"cluster-{number}",
            "taxonomyEntry": {
                "l1Category": _CATEGORIES.get(cause.key.kind, "Low score"),
                "l2Category": cause.key.subject or "No source",
                "description": str(cause.title),
            },
            "itemCount": len(cause.examples),
            "examples": [
                {
                    "evaluationResult": matching_results[index][0].values,
                    "failedRubrics": _write_failed_rubrics(cause, scores[index]),
                }
                for index in (int(example.case.id) for example in cause.examples[:MAX_EXAMPLES])
            ],
        }
        for number, cause in enumerate(causes[: config.get("max_top_cluster_count", int) or None], 1)
    ]
    return {"config": config.values, "analysisTime": format_timestamp(time.time()), "clusters": clusters}


def _infer_threshold(metric: str, values: Sequence[float]) -> float:
    """Returns the metric's default threshold or, if it has none, the maximum of 1 and `values`."""
    base_name = split_version(metric)[0]
    default = METRICS.get_plugin(base_name).model_fields["threshold"].default if base_name in METRICS else None
    return default or max([1.0, *values])


def _read_score(entry: Fields, metric: str, threshold: float) -> Score:
    value, explanation = entry.require("score", float), entry.get("explanation", str) or ""
    failed = value != 0 if is_inverted(metric) or metric == "verbosity" else value < threshold
    verdicts = [_read_verdict(verdict, metric) for verdict in get_objects(entry, "rubric_verdicts")]
    responses = try_parse_structure(explanation) if split_version(metric)[0] == "hallucination" else None
    for response in responses if isinstance(responses, list) else ():
        verdicts += map(_read_sentence, get_objects(read_fields(response, entry.locate("explanation")), "explanation"))
    return Score(value, explanation, Status.FAILED if failed else Status.PASSED, verdicts=verdicts)


def _read_verdict(verdict: Fields, metric: str) -> Verdict:
    rubric = read_rubric(verdict.require("evaluated_rubric", dict), verdict.locate("evaluated_rubric"))
    if get_rubric_metric(rubric.id):
        rubric.group, rubric.type = metric, rubric.type or rubric.id.partition("~")[2]
    value, reason = float(bool(verdict.get("verdict", bool))), verdict.get("reasoning", str) or ""
    return Verdict(rubric.id, rubric.text, value, reason=reason, rubric=rubric)


def _read_sentence(sentence: Fields) -> Verdict:
    text, label, reason = (sentence.get(key, str) or "" for key in ("sentence", "label", "rationale"))
    return Verdict(text, text, float(label in ("supported", "no_rad")), label, reason)


def _write_failed_rubrics(cause: Cause, score: Score) -> list[dict[str, str]]:
    def matches_cause(verdict: Verdict) -> bool:
        return not verdict.rubric or cause.key.subject in (verdict.text, verdict.rubric.type)

    failures = [verdict for verdict in score.verdicts if not verdict.passed and matches_cause(verdict)]
    return [{"rubricId": verdict.id, "classificationRationale": verdict.reason} for verdict in failures]

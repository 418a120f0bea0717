"""Builds runs directly from score values."""

from shinsa.core import (
    Attempt,
    Case,
    CaseResult,
    Config,
    MetricInfo,
    Outcome,
    Plan,
    Rubric,
    RunRecord,
    Score,
    Status,
    SuitePlan,
    Turn,
    Verdict,
)

CRASH, ERROR, SKIP, UNDECIDED = "crash", "error", "skip", "undecided"


def _build_score(value, info):
    """`value` is a number, one of the constants above, or a mapping from rubric text to value."""
    if value in (CRASH, SKIP):
        return Score(status=Status.SKIPPED)
    if value == ERROR:
        return Score.error("The judge is down.")
    if value == UNDECIDED:
        return Score.undecided("Cannot tell.")
    verdicts = []
    if isinstance(value, dict):
        verdicts = [
            Verdict("r", text, rubric_value, rubric=Rubric("r", text, type="format"))
            for text, rubric_value in value.items()
        ]
        value = sum(value.values()) / len(value)
    if info.threshold is None:
        return Score(value, verdicts=verdicts)
    passed = value <= info.threshold if info.lower_is_better else value >= info.threshold
    return Score(value, status=Status.PASSED if passed else Status.FAILED, verdicts=verdicts)


def build_scored_run(name, scores, *, suite="set", cases=None, infos=(), **info):
    """`scores` is a list for the metric `m`, or lists by metric. `cases(index)` returns a Case's fields."""
    scores = scores if isinstance(scores, dict) else {"m": scores}
    metrics = {key: MetricInfo(key, **info) for key in scores} | {metric.name: metric for metric in infos}
    results = []
    for index, values in enumerate(zip(*scores.values(), strict=True)):
        fields = {"id": f"c{index}", "turns": [Turn(f"question {index}", response=f"answer {index}")]}
        case = Case(**fields | (cases(index) if cases else {}), error="KeyError" if CRASH in values else None)
        case_scores = {key: _build_score(value, metrics[key]) for key, value in zip(scores, values, strict=True)}
        failed = case.error or any(score.status is Status.FAILED for score in case_scores.values())
        status = Outcome.INCONCLUSIVE if ERROR in values or UNDECIDED in values else Outcome.PASSED
        status = Outcome.FAILED if failed else status
        results.append(CaseResult(case.id, suite, status, [Attempt(case, case_scores, status)], case_scores))
    plan = Plan([SuitePlan(suite, Config(), list(metrics.values()))])
    return RunRecord(f"id-{name}", plan, 1.8e9, name, "finished", results=results)

"""Scores one case. This is the one place where metrics are called, their failures caught and thresholds applied."""

import asyncio
import logging
import math
from collections.abc import Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from shinsa.agents.runner import TURN_TIMEOUT
from shinsa.core import (
    Case,
    Message,
    NotApplicable,
    Outcome,
    Score,
    Status,
    Verdict,
    combine_statuses,
    describe_error,
)
from shinsa.core.score import meets_threshold
from shinsa.engine.concurrency import gather_or_cancel
from shinsa.engine.context import RunContext
from shinsa.engine.guidelines import applies_to_case, apply_guidelines, waive_shared_findings
from shinsa.judge.questions import Question
from shinsa.metrics.base import JudgedMetric, Metric, build_skipped_score
from shinsa.metrics.criteria import describe_scale
from shinsa.metrics.custom import UserMetric

log = logging.getLogger(__name__)


class CustomMetricRunner:
    """Runs custom metrics with a concurrency limit and a timeout, since they may call external services."""

    def __init__(self, max_concurrency: int, timeout_seconds: float) -> None:
        self._semaphore = asyncio.Semaphore(max_concurrency)
        self._timeout_seconds = timeout_seconds

    async def run(self, metric: UserMetric, case: Case) -> Score:
        try:
            async with self._semaphore, asyncio.timeout(self._timeout_seconds):
                return await metric.run(case)
        except TimeoutError:
            return Score.error(Message(t"The metric did not finish within {self._timeout_seconds:g} s."))


async def supply_rubrics(case: Case, metrics: Sequence[Metric], context: RunContext) -> tuple[Case, dict[str, Score]]:
    """Returns the case with the rubrics that the metrics need, and an error for each metric whose rubrics failed."""
    requests_by_metric = {metric.key: metric.build_rubric_requests(case) for metric in metrics}
    if not any(requests_by_metric.values()):
        return case, {}
    case = replace(case, turns=[replace(turn) for turn in case.turns])
    failures = await context.rubric_writer.add_rubrics(
        case, [request for requests in requests_by_metric.values() for request in requests]
    )
    return case, {
        name: Score.error(describe_error(failures[requests[0].group]))
        for name, requests in requests_by_metric.items()
        if requests and requests[0].group in failures
    }


async def score_case(case: Case, metrics: Sequence[Metric], context: RunContext) -> dict[str, Score]:
    """Returns each metric's score by its key. Call `supply_rubrics` first for metrics that generate rubrics."""
    compute_scores = context.compute_scores or partial(measure_case, custom_runner=CustomMetricRunner(1, TURN_TIMEOUT))
    if all(type(metric).build_checks is Metric.build_checks for metric in metrics):
        return await compute_scores(case, metrics, {metric.key: [] for metric in metrics})
    verdicts, scores = await _resolve_checks(case, metrics, context)
    return scores | await compute_scores(case, [metric for metric in metrics if metric.key in verdicts], verdicts)


def score_without_judge(metric: Metric, case: Case) -> Score:
    """Scores `case` synchronously with a built-in `metric`. Each of its questions gets its fallback verdict."""
    try:
        checks = metric.build_checks(case)
        return _compute_score(
            metric, case, [c if isinstance(c, Verdict) else c.resolve_without_judge() for c in checks]
        )
    except NotApplicable as cause:
        return build_skipped_score(cause)


async def _resolve_checks(
    case: Case, metrics: Sequence[Metric], context: RunContext
) -> tuple[dict[str, list[Verdict]], dict[str, Score]]:
    """Returns the verdicts of the metrics that are still to be measured, and the scores of the others.

    A metric has its score here if its `build_checks` raised, or if it is aligned: guidelines need the judge again.
    """
    checks: dict[str, Sequence[Verdict | Question]] = {}
    scores: dict[str, Score] = {}
    for metric in metrics:
        try:
            checks[metric.key] = metric.build_checks(case)
        except Exception as error:
            scores[metric.key] = _build_failure_score(metric, error)
    verdicts = await context.judge.decide_checks(case, checks)
    aligned_scores = {
        metric.key: _compute_aligned_score(metric, case, verdicts.pop(metric.key), context)
        for metric in metrics
        if metric.key in verdicts and isinstance(metric, JudgedMetric) and metric.judge_model_options.alignment
    }
    if aligned_scores:
        scores |= zip(aligned_scores, await gather_or_cancel(aligned_scores.values()), strict=True)
        for key in aligned_scores:
            verdicts = {
                name: waive_shared_findings(scores[key], metric_verdicts) for name, metric_verdicts in verdicts.items()
            }
    return verdicts, scores


async def _compute_aligned_score(
    metric: JudgedMetric, case: Case, verdicts: Sequence[Verdict], context: RunContext
) -> Score:
    try:
        score = _compute_score(metric, case, verdicts)
    except Exception as error:
        return _build_failure_score(metric, error)
    judge_spec, alignment = metric.judge_spec, metric.judge_model_options.alignment
    if judge_spec is None or alignment is None or not applies_to_case(alignment, case):
        return score
    info = describe_scale(metric)
    return await apply_guidelines(
        context.judge, case, score, info=info, judge_spec=judge_spec, alignment=alignment, purpose=metric.key
    )


async def measure_case(
    case: Case, metrics: Sequence[Metric], verdicts: Mapping[str, Sequence[Verdict]], custom_runner: CustomMetricRunner
) -> dict[str, Score]:
    """Computes each metric's score from its `verdicts`. An exception becomes an error score."""
    scores: dict[str, Score] = {}
    for metric in metrics:
        key = metric.key
        try:
            if isinstance(metric, UserMetric):
                scores[key] = _apply_threshold(metric, await custom_runner.run(metric, case))
            else:
                scores[key] = _compute_score(metric, case, verdicts[key])
        except Exception as error:
            scores[key] = _build_failure_score(metric, error)
    return scores


def compute_outcome(case: Case, scores: Mapping[str, Score]) -> Outcome:
    """Returns the attempt's outcome. It passes only if at least one score passed."""
    return Outcome.FAILED if case.error else Outcome.from_status(combine_statuses([s.status for s in scores.values()]))


def _compute_score(metric: Metric, case: Case, verdicts: Sequence[Verdict]) -> Score:
    if not verdicts:
        return _apply_threshold(metric, metric.compute_score(case, verdicts))
    score = _grade_verdicts(metric, case, verdicts)
    if score.value is not None and any(verdict.split for verdict in verdicts):
        opposite_value = float(score.status is Status.FAILED)
        flipped_verdicts = [
            replace(v, value=_shift_split_value(v, opposite_value), remark=False) if v.split else v for v in verdicts
        ]
        score.borderline = _grade_verdicts(metric, case, flipped_verdicts).status is not score.status
    return score


def _grade_verdicts(metric: Metric, case: Case, verdicts: Sequence[Verdict]) -> Score:
    """Remarks lower the value, but the status is the one that the score would have without them."""
    score = metric.compute_score(case, verdicts)
    if not (remarks := [verdict.reason for verdict in verdicts if verdict.remark]):
        return _apply_threshold(metric, score)
    without_remarks = _apply_threshold(
        metric, metric.compute_score(case, [replace(v, value=1.0) if v.remark else v for v in verdicts])
    )
    for part, graded in zip((score, *score.turns), (without_remarks, *without_remarks.turns), strict=True):
        part.status, part.doubt = graded.status, graded.doubt
        if graded.value is None:
            part.value = None
    score.remarks = list(dict.fromkeys(remarks))
    return score


def _shift_split_value(verdict: Verdict, target_value: float) -> float:
    """Returns `target_value` for a yes/no verdict. A numeric grade moves by about one grade in that direction."""
    if not verdict.label.replace(".", "").lstrip("-").isdecimal() or verdict.value is None:
        return target_value
    return min(1.0, max(0.0, verdict.value + (0.25 if target_value else -0.25)))


def _apply_threshold(metric: Metric, score: Score) -> Score:
    """Applies the threshold to `score` and its turns, in place."""
    for part in (score, *score.turns):
        is_met = part.value is None or meets_threshold(
            part.value, metric.threshold, lower_is_better=metric.lower_is_better
        )
        if part.status is Status.UNDECIDED:
            if not is_met:
                part.status = Status.FAILED
            else:
                part.value = None
        elif part.status is Status.INFORMATIONAL:
            if part.value is None or not math.isfinite(part.value):
                part.status, part.reason = Status.ERROR, Message(t"The metric gave {part.value} for a value.")
                part.value = None
            elif metric.threshold is not None:
                part.status = Status.PASSED if is_met else Status.FAILED
        if part.status is not Status.UNDECIDED:
            part.doubt = None
    return score


def _build_failure_score(metric: Metric, error: Exception) -> Score:
    if isinstance(error, NotApplicable):
        return build_skipped_score(error)
    log.debug("%s failed", metric.key, exc_info=error)
    return Score.error(describe_error(error))

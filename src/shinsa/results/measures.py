"""Per-case metric values and mean estimates, for summaries, slices and comparisons."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from shinsa.core import CaseResult, MetricInfo, Outcome, Score, Status, Verdict, gettext_noop
from shinsa.stats.intervals import mean_interval

CASES_PASSED = MetricInfo("cases passed", "The share of decided cases that passed every metric.")
PASS_RATE = "the pass rate"
OPEN_RANGE_NOTE = gettext_noop(
    "For a metric with an open range, a … b assumes that no undecided score lies beyond the values seen."
)


class MeanEstimate(NamedTuple):
    """A mean over the decided cases, with bounds that hold however the undecided cases are settled."""

    mean: float | None
    low: float | None
    high: float | None
    mean_range: tuple[float, float] | None = None
    """The lowest and highest mean over all cases. None if no case is undecided."""


def estimate_mean(values: Sequence[float], undecided_count: int, low: float | None, high: float | None) -> MeanEstimate:
    """`low` and `high` are the metric's range.

    Undecided cases are not a random sample, since code proves a failure more easily than a pass. So the lower bound
    is computed with all of them at `low`, and the upper bound with all of them at `high`.
    """
    if not undecided_count:
        return MeanEstimate(*mean_interval(values, low, high)) if values else MeanEstimate(None, None, None)
    mean = fmean(values) if values else None
    if low is None or high is None:
        return MeanEstimate(mean, None, None)
    lowest, highest = (mean_interval([*values, *[end] * undecided_count], low, high) for end in (low, high))
    return MeanEstimate(mean, lowest.low, highest.high, (lowest.value, highest.value))


def format_metric_name(name: str, pass_rate: str) -> str:
    """Returns the name of a metric for use in a sentence; `pass_rate` is the translated name of the pass rate."""
    return pass_rate if name == CASES_PASSED.name else name


def estimate_metric_mean(
    scale: MetricInfo, values: Sequence[float], undecided_count: int, extremes: tuple[float, float]
) -> MeanEstimate:
    """Like `estimate_mean`, but an unbounded metric also gets a `mean_range`, from `extremes`, as in a comparison.

    It gets no interval, since an undecided score can lie beyond `extremes`.
    """
    estimate = estimate_mean(values, undecided_count, scale.low, scale.high)
    if not undecided_count or estimate.mean_range or extremes[0] == extremes[1]:
        return estimate
    lowest, highest = sorted(fmean([*values, *[extreme] * undecided_count]) for extreme in extremes)
    return estimate._replace(mean_range=(lowest, highest))


def list_tolerated_faults(info: MetricInfo, score: Score) -> list[Verdict]:
    """Returns the confirmed material faults of a score that passes only because of a lowered threshold."""
    if score.status is not Status.PASSED or not info.allows_minor_faults or info.threshold == info.best_value:
        return []
    return [v for v in score.verdicts if v.status is Status.FAILED and not (v.rubric and v.rubric.gap)]


def is_undecided(info: MetricInfo, result: CaseResult) -> bool:
    if info is CASES_PASSED:
        return result.is_undecided
    score = result.scores.get(info.name)
    return score is not None and score.status is Status.UNDECIDED


def get_extreme_values(info: MetricInfo, values: Iterable[float | None]) -> tuple[float, float]:
    """Returns the worst and the best value to assume for an undecided score.

    They are the ends of the metric's range or, where that is open, the extremes of `values`.
    """
    candidates = [value for value in values if value is not None]
    scale = info.infer_range(candidates)
    candidates = [value for value in (*candidates, scale.low, scale.high, scale.threshold) if value is not None] or [
        0.0
    ]
    return (max(candidates), min(candidates)) if info.lower_is_better else (min(candidates), max(candidates))


def rank_by_doubt(scores: Mapping[str, Score]) -> tuple[float, float]:
    """Returns a sort key that puts the most doubtful case first: by its highest `Score.doubt`, then by their sum."""
    doubt_values = [score.doubt or 0.0 for score in scores.values() if score.status is Status.UNDECIDED]
    return -max(doubt_values, default=0.0), -sum(doubt_values)


def is_efficiency(info: MetricInfo) -> bool:
    """Returns whether `info` is a default time, token or cost metric. These vary with load, so get no verdict."""
    return not info.asked and info.threshold is None and info.high is None


def get_direction_sign(info: MetricInfo) -> int:
    """Returns 1 if higher values are better, and -1 if lower values are."""
    return -1 if info.lower_is_better else 1


def has_crashed(result: CaseResult) -> bool:
    return any(attempt.case.error for attempt in result.attempts)


def get_worst_value(info: MetricInfo, results: Sequence[CaseResult]) -> float | None:
    """Returns the worst bound of the metric's range or, if that is open or exceeded, the worst observed value."""
    bound = info.high if info.lower_is_better else info.low
    scores = (result.scores.get(info.name) for result in results)
    values = [score.value for score in scores if score and score.value is not None]
    if not values:
        return None
    if bound is not None:
        values.append(bound)
    return max(values) if info.lower_is_better else min(values)


def compute_case_value(info: MetricInfo, result: CaseResult, worst: float | None) -> float | None:
    """Returns the metric's value for a case. A crashed attempt counts as `worst`, so crashes cannot raise a mean."""
    if info is CASES_PASSED:
        return {Outcome.PASSED: 1.0, Outcome.FAILED: 0.0}.get(result.status)
    score = result.scores.get(info.name)
    value = score.value if score else None
    completed_attempts = [attempt for attempt in result.attempts if not attempt.case.error]
    if len(completed_attempts) == len(result.attempts):
        return value
    if is_efficiency(info):
        return None
    if not completed_attempts:
        return worst
    if value is None or worst is None:
        return None
    if info.name not in completed_attempts[0].scores:
        # An aggregate over repeats. If crashes are tolerated, only the stored pass_rate excludes them.
        pass_count = sum(attempt.status is Outcome.PASSED for attempt in completed_attempts)
        return pass_count / len(result.attempts) if info.name == "pass_rate" else value
    return worst + (value - worst) * len(completed_attempts) / len(result.attempts)

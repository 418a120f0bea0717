"""Measures the agreement between a metric's verdicts and reviewers' labels."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from shinsa.core import InputError, Message, MetricInfo, Record, Score, Status, Verdict
from shinsa.core.messages import join_sentences
from shinsa.labels.review.label_values import LabelValue
from shinsa.stats.agreement import Confusion, auc, kappa, rank_correlation
from shinsa.stats.intervals import Estimate, rate_interval


class Rating(NamedTuple):
    """A reviewer's or a metric's rating of an answer: a number, a pass or failure, or both."""

    value: float | None
    passed: bool | None


class Pair(Record):
    """A reviewer's label and the metric's score for the same answer."""

    id: str
    person: Rating
    judge: Rating
    reason: str = ""
    rubric: str | None = None
    prompt: str = ""
    response: str = ""

    @property
    def is_disagreement(self) -> bool:
        return None not in (self.person.passed, self.judge.passed) and self.person.passed != self.judge.passed


class Agreement(Record):
    """Agreement statistics. One that is undefined for these labels is None."""

    count: int
    confusion: Confusion | None = None
    balanced_accuracy: Estimate | None = None
    kappa: Estimate | None = None
    error_rate: Estimate | None = None
    """The fraction of verdicts that differ from their label."""
    auc: Estimate | None = None
    """For binary labels and a graded score: how well the score separates passes from failures."""
    rank_correlation: Estimate | None = None
    """For graded labels."""


def has_pass_rule(info: MetricInfo) -> bool:
    """Returns whether a score on the metric can be called a pass or a failure."""
    return info.threshold is not None or None not in (info.low, info.high)


def is_in_range(info: MetricInfo, value: float) -> bool:
    return (info.low is None or value >= info.low) and (info.high is None or value <= info.high)


def validate_label_value(info: MetricInfo, value: LabelValue) -> None:
    """Raises InputError unless `value` is a valid label for the metric."""
    if isinstance(value, bool) and not has_pass_rule(info):
        raise InputError(Message(t"{info.name} has no threshold to pass or fail, so its label must be a number."))
    if not isinstance(value, bool) and not is_in_range(info, value):
        low, high = -math.inf if info.low is None else info.low, math.inf if info.high is None else info.high
        raise InputError(
            Message(
                t"a label for {info.name} must be pass, fail or a number from {low:g} up to {high:g}; got {value:g}."
            )
        )


def label_to_rating(info: MetricInfo, label: LabelValue) -> Rating:
    """Converts `label` to a rating. A numeric label is on the metric's scale."""
    return Rating(None, label) if isinstance(label, bool) else Rating(label, info.classify_value(label))


def score_to_rating(info: MetricInfo, score: Score) -> Rating | None:
    """Returns None if the metric gave no verdict, or if a reviewer's verdict replaced it (`settled_by`)."""
    if score.value is None or score.settled_by:
        return None
    decided = {Status.PASSED: True, Status.FAILED: False}
    return Rating(score.value, decided.get(score.status, info.classify_value(score.value)))


def format_judge_reason(score: Score) -> str:
    """Returns `score.reason`, plus up to three verdict reasons if it quotes none, as when all rubrics pass."""
    reasons = [verdict.reason for verdict in score.verdicts if verdict.reason]
    return (
        score.reason
        if any(reason in score.reason for reason in reasons)
        else join_sentences(score.reason, *reasons[:3])
    )


def verdict_to_rating(verdict: Verdict) -> Rating | None:
    return None if verdict.value is None else Rating(verdict.value, verdict.passed)


def estimate_rate(count: int, total: int) -> Estimate | None:
    return Estimate(*rate_interval(count, total)) if total else None


def compute_agreement(pairs: Sequence[Pair], *, lower_is_better: bool = False) -> Agreement:
    agreement = Agreement(len(pairs))
    if decided := [pair for pair in pairs if None not in (pair.person.passed, pair.judge.passed)]:
        label_passes = [bool(pair.person.passed) for pair in decided]
        judge_passes = [bool(pair.judge.passed) for pair in decided]
        agreement.confusion = Confusion.of(label_passes, judge_passes)
        agreement.balanced_accuracy = agreement.confusion.balanced_accuracy
        agreement.kappa = kappa(label_passes, judge_passes)
        agreement.error_rate = estimate_rate(sum(pair.is_disagreement for pair in decided), len(decided))
    value_pairs = [
        (p.person.value, p.judge.value) for p in pairs if p.person.value is not None and p.judge.value is not None
    ]
    binary_pairs = [
        (p.person.passed, p.judge.value) for p in pairs if p.person.passed is not None and p.judge.value is not None
    ]
    if len({label for label, _ in value_pairs}) > 2 or not binary_pairs:
        agreement.rank_correlation = rank_correlation(
            [label for label, _ in value_pairs], [value for _, value in value_pairs]
        )
    elif len({value for _, value in binary_pairs}) > 2:
        agreement.auc = auc(
            [passed for passed, _ in binary_pairs], [-value if lower_is_better else value for _, value in binary_pairs]
        )
    return agreement


def find_disagreements(pairs: Sequence[Pair]) -> list[Pair]:
    """Returns the wrong verdicts, false passes first. Without verdicts, returns the pairs whose ranks differ most."""
    if any(None not in (pair.person.passed, pair.judge.passed) for pair in pairs):
        return sorted((pair for pair in pairs if pair.is_disagreement), key=lambda pair: not pair.judge.passed)
    graded = [pair for pair in pairs if pair.person.value is not None]
    label_ranks = _compute_percentiles([pair.person.value or 0.0 for pair in graded])
    score_ranks = _compute_percentiles([pair.judge.value or 0.0 for pair in graded])
    gaps = [abs(first - second) for first, second in zip(label_ranks, score_ranks, strict=True)]
    return [graded[index] for index in sorted(range(len(gaps)), key=lambda i: -gaps[i]) if gaps[index] > 1 / 3]


def _compute_percentiles(values: Sequence[float]) -> list[float]:
    ordered = sorted(values)
    return [(bisect_left(ordered, value) + bisect_right(ordered, value)) / 2 / len(values) for value in values]

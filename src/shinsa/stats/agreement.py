"""Agreement between a judge and human labels, with 95% intervals. An undefined statistic is None."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from statistics import NormalDist, fmean, pstdev
from typing import Literal, NamedTuple

from shinsa.stats.intervals import ALPHA, Estimate, rate_interval

MAX_LEVELS = 50
_BOOTSTRAP_SAMPLES = 2000
_Z = NormalDist().inv_cdf(1 - ALPHA / 2)


class Confusion(NamedTuple):
    """The confusion matrix of a judge's verdicts, with human labels as the ground truth."""

    true_pass: int
    false_pass: int
    false_fail: int
    true_fail: int

    @classmethod
    def of(cls, people: Sequence[bool], judge: Sequence[bool]) -> Confusion:
        counts = Counter(zip(people, judge, strict=True))
        return cls(counts[True, True], counts[False, True], counts[True, False], counts[False, False])

    @property
    def accuracy(self) -> Estimate | None:
        return _estimate_rate(self.true_pass + self.true_fail, self.false_pass + self.false_fail)

    @property
    def sensitivity(self) -> Estimate | None:
        """The fraction of cases labelled as passing that the judge passes."""
        return _estimate_rate(self.true_pass, self.false_fail)

    @property
    def specificity(self) -> Estimate | None:
        """The fraction of cases labelled as failing that the judge fails."""
        return _estimate_rate(self.true_fail, self.false_pass)

    @property
    def balanced_accuracy(self) -> Estimate | None:
        """The mean of sensitivity and specificity. Newcombe's square-and-add rule combines their exact intervals."""
        classes = [(self.true_pass, self.false_fail), (self.true_fail, self.false_pass)]
        if not all(correct + incorrect for correct, incorrect in classes):
            return None
        rates = [rate_interval(correct, correct + incorrect) for correct, incorrect in classes]
        mean = fmean(rate for rate, _, _ in rates)
        lower_margin = math.hypot(*(rate - low for rate, low, _ in rates)) / 2
        upper_margin = math.hypot(*(high - rate for rate, _, high in rates)) / 2
        return Estimate(mean, mean - lower_margin, mean + upper_margin)


def _estimate_rate(correct: int, incorrect: int) -> Estimate | None:
    return Estimate(*rate_interval(correct, correct + incorrect)) if correct + incorrect else None


def confusion_table(people: Sequence[float], judge: Sequence[float]) -> tuple[list[float], list[list[int]]]:
    """Returns the distinct grades and their counts, with human grades as rows and judge grades as columns."""
    levels = sorted({*people, *judge})
    if len(levels) > MAX_LEVELS:
        raise ValueError(f"{len(levels)} different grades, but at most {MAX_LEVELS} make a table: round them first")
    counts = Counter(zip(people, judge, strict=True))
    return levels, [[counts[row, column] for column in levels] for row in levels]


def kappa(
    people: Sequence[float], judge: Sequence[float], weights: Literal["linear", "quadratic"] | None = None
) -> Estimate | None:
    """Returns Cohen's kappa. With `weights`, a disagreement is weighted by the distance between the grades.

    The bounds come from a seeded Bayesian bootstrap of the table. It adds one pseudo-disagreement for the lower bound
    and one pseudo-agreement for the upper, so that 10 agreements out of 10 do not give a zero-width interval.
    """
    import numpy as np

    levels, counts = confusion_table(people, judge)
    if len(levels) < 2:
        return None
    grades = np.array(levels, dtype=float)
    distance = np.abs(grades[:, None] - grades)
    cost = {None: np.sign(distance), "linear": distance, "quadratic": distance**2}[weights]
    table = np.array(counts, dtype=float)
    identity = np.eye(len(levels))
    rng = np.random.default_rng(0)
    tables = [
        table[None],
        *(
            rng.standard_gamma(table + prior / prior.sum(), (_BOOTSTRAP_SAMPLES, *table.shape))
            for prior in (1 - identity, identity)
        ),
    ]
    observed, lower, upper = (
        1 - (batch * cost).sum((1, 2)) * batch.sum((1, 2)) / ((batch.sum(2) @ cost) * batch.sum(1)).sum(1)
        for batch in tables
    )
    value = float(observed[0])
    low, high = float(np.quantile(lower, ALPHA / 2)), float(np.quantile(upper, 1 - ALPHA / 2))
    return Estimate(value, min(low, value), max(high, value))


def _compute_ranks(values: Sequence[float]) -> list[float]:
    """Equal values share the mean of their ranks."""
    rank, below = {}, 0
    for value, group in groupby(sorted(values)):
        count = len(list(group))
        rank[value], below = below + (count + 1) / 2, below + count
    return [rank[value] for value in values]


def _standardize_ranks(values: Sequence[float]) -> list[float]:
    ranks = _compute_ranks(values)
    return list(map(NormalDist(fmean(ranks), pstdev(ranks)).zscore, ranks))


def rank_correlation(people: Sequence[float], judge: Sequence[float]) -> Estimate | None:
    """Spearman's rho, with Bonett and Wright's interval, or the delta method's where ties make that the wider."""
    if len(set(people)) < 2 or len(set(judge)) < 2:
        return None
    pairs = list(zip(_standardize_ranks(people), _standardize_ranks(judge), strict=True))
    rho = min(max(fmean(x * y for x, y in pairs), -1.0), 1.0)
    count = len(pairs)
    if count < 4:
        return Estimate(rho, -1.0, 1.0)
    # Clamp rho to one case short of perfect, because the Fisher interval has zero width at 1.
    limit = 1 - 1 / count
    clamped = min(max(rho, -limit), limit)
    influence = fmean((x * y - rho * (x * x + y * y) / 2) ** 2 for x, y in pairs) / (1 - clamped**2) ** 2
    centre = math.atanh(clamped)
    half_width = _Z * math.sqrt(max(1 + rho**2 / 2, influence) / (count - 3))
    low = -1.0 if rho < -limit else math.tanh(centre - half_width)
    high = 1.0 if rho > limit else math.tanh(centre + half_width)
    return Estimate(rho, low, high)


def auc(passed: Sequence[bool], scores: Sequence[float]) -> Estimate | None:
    """Returns the probability that a passing case outscores a failing one, with Newcombe's score interval."""
    ranks = [rank for rank, is_pass in zip(_compute_ranks(scores), passed, strict=True) if is_pass]
    pass_count, fail_count = len(ranks), len(scores) - len(ranks)
    if not pass_count or not fail_count:
        return None
    area = (sum(ranks) - pass_count * (pass_count + 1) / 2) / (pass_count * fail_count)

    def find_bound(outside: float) -> float:
        inside = area
        for _ in range(50):
            theta = (inside + outside) / 2
            shape = 1 + (len(scores) / 2 - 1) * ((1 - theta) / (2 - theta) + theta / (1 + theta))
            if (area - theta) ** 2 <= _Z**2 * theta * (1 - theta) * shape / (pass_count * fail_count):
                inside = theta
            else:
                outside = theta
        return inside

    return Estimate(area, find_bound(0.0), find_bound(1.0))

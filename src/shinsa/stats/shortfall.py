"""One-sided permutation tests, approximated from moments, of whether a subset scores lower than chance."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import NormalDist, fmean


def _compute_moments(values: Sequence[float]) -> tuple[float, float, float]:
    mean = fmean(values)
    return mean, fmean((value - mean) ** 2 for value in values), fmean((value - mean) ** 3 for value in values)


def _find_min_gap(levels: Sequence[float]) -> float:
    return min((upper - lower for lower, upper in pairwise(levels) if upper - lower > 1e-9), default=0.0)


def _compute_lower_tail(excess: float, variance: float, third_moment: float) -> float:
    """Returns the lower tail of a gamma distribution with these moments (Wilson-Hilferty approximation).

    Scores near a ceiling have a long lower tail, where a normal approximation gives false positives.
    """
    if variance < 1e-18:
        return 1.0
    z, skew = -excess / math.sqrt(variance), -third_moment / variance**1.5
    if skew > 1e-6:
        z = 6 / skew * (math.cbrt(1 + skew * z / 2) - 1) + skew / 6
    return NormalDist().cdf(-z)


def log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


class Population:
    """The values of all cases, against which a slice is tested."""

    def __init__(self, values: Sequence[float]) -> None:
        self.size = len(values)
        self.levels = sorted(set(values))
        self.step = _find_min_gap(self.levels)
        self.minimum_count = sum(value == self.levels[0] for value in values)
        self.mean, self.variance, self.third_moment = _compute_moments(values)

    def shortfall(self, part: Sequence[float]) -> float:
        """Returns the probability that a random subset of the same size scores no higher than `part`."""
        size, subset_size = self.size, len(part)
        if len(self.levels) < 2 or subset_size == size:
            return 1.0
        if len(self.levels) == 2:
            return self._compute_fisher_p(subset_size, sum(value == self.levels[0] for value in part))
        factor = subset_size * (size - subset_size) / (size - 1)
        excess = math.fsum(part) + self.step / 2 - subset_size * self.mean
        return _compute_lower_tail(
            excess, factor * self.variance, factor * (size - 2 * subset_size) / (size - 2) * self.third_moment
        )

    def _compute_fisher_p(self, subset_size: int, failures: int) -> float:
        log_combinations = log_choose(self.size, subset_size)
        probabilities = (
            math.exp(
                log_choose(self.minimum_count, k)
                + log_choose(self.size - self.minimum_count, subset_size - k)
                - log_combinations
            )
            for k in range(failures, min(subset_size, self.minimum_count) + 1)
        )
        return min(1.0, sum(probabilities))


def item_shortfall(cases: Sequence[tuple[float, Sequence[float]]]) -> float:
    """Returns the probability that one random item from each case would total no more than this item does.

    Each case gives the item's value and the values of all its items, which controls for case difficulty.
    """
    excess = variance = third_moment = 0.0
    for value, items in cases:
        mean, case_variance, case_third_moment = _compute_moments(items)
        excess = excess + value - mean
        variance += case_variance
        third_moment += case_third_moment
    step = _find_min_gap(sorted({value for _, items in cases for value in items}))
    return _compute_lower_tail(excess + step / 2, variance, third_moment)

"""95% intervals for a rate or a mean that keep their coverage in small samples.

A normal interval uses only the observed values, so it undercovers when a small sample contains no rare failure. Each
bound here is a quantile of the Bayesian bootstrap of the values plus one pseudo-observation at that end of the range.
For binary values, this equals the Clopper-Pearson interval.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from shinsa.stats.beta import beta_quantile

ALPHA = 0.05

PSEUDO_WEIGHT = 0.7
"""The weight of the pseudo-observation for graded values. See benchmarks/coverage.py."""
_UNBOUNDED_GAPS = 12
"""On an unbounded side, the pseudo-observation is this many mean gaps beyond the most extreme value."""


class Estimate(NamedTuple):
    """A value and its confidence bounds, which are None if undefined."""

    value: float
    low: float | None
    high: float | None


class Sample(NamedTuple):
    """The summary statistics that an interval needs."""

    size: float
    mean: float
    variance: float
    """The mean squared deviation."""
    minimum: float
    maximum: float

    @classmethod
    def of(cls, values: Sequence[float]) -> Sample:
        minimum, maximum = min(values), max(values)
        mean = min(max(math.fsum(values) / len(values), minimum), maximum)
        variance = math.fsum((value - mean) * (value - mean) for value in values) / len(values)
        return cls(size=len(values), mean=mean, variance=variance, minimum=minimum, maximum=maximum)

    def compute_bound(self, pseudo_value: float, weight: float = PSEUDO_WEIGHT, alpha: float = ALPHA) -> float:
        """Returns the bound on the side of `pseudo_value`, from a beta distribution with the bootstrap's moments."""
        span = (self.maximum if pseudo_value < self.mean else self.minimum) - pseudo_value
        if pseudo_value == self.mean or not span:
            return self.mean
        # Rescale so that `pseudo_value` is 0 and the value furthest from it is 1.
        scaled_mean = (self.mean - pseudo_value) / span
        fraction = self.size / (self.size + weight)
        mean = fraction * scaled_mean
        variance = (
            fraction
            * (self.variance / span / span + (1 - fraction) * scaled_mean * scaled_mean)
            / (self.size + weight + 1)
        )
        if not 0 < variance < math.inf:
            return self.mean
        scale = mean * (1 - mean) / variance - 1
        return pseudo_value + span * min(scaled_mean, beta_quantile(alpha / 2, mean * scale, (1 - mean) * scale))

    def interval(self, low: float | None, high: float | None, weight: float = PSEUDO_WEIGHT) -> Estimate:
        # Ignore a range limit that the values exceed.
        low = low if low is not None and low <= self.minimum else None
        high = high if high is not None and high >= self.maximum else None
        if low is None or high is None or low == high:
            margin = _UNBOUNDED_GAPS * (self.maximum - self.minimum) / self.size
            if not margin:
                return Estimate(self.mean, None, None)
            low = self.minimum - margin if low is None else max(low, self.minimum - margin)
            high = self.maximum + margin if high is None else min(high, self.maximum + margin)
        return Estimate(self.mean, self.compute_bound(low, weight), self.compute_bound(high, weight))


def get_pseudo_weight(values: Sequence[float], low: float | None, high: float | None) -> float:
    """Returns the pseudo-observation's weight. It is 1 for binary values, which makes their interval exact."""
    return 1.0 if set(values) <= {low, high} else PSEUDO_WEIGHT


def rate_interval(successes: int, count: int) -> tuple[float, float, float]:
    """The rate and its exact (Clopper-Pearson) bounds."""
    low = beta_quantile(ALPHA / 2, successes, count - successes + 1) if successes else 0.0
    high = 1 - beta_quantile(ALPHA / 2, count - successes, successes + 1) if successes < count else 1.0
    return successes / count, low, high


def mean_interval(values: Sequence[float], low: float | None, high: float | None) -> Estimate:
    """Returns the mean and its bounds. `low` and `high` are the metric's range, None if unbounded.

    Equal values on an unbounded range give no scale, so the bounds are None.
    """
    return Sample.of(values).interval(low, high, get_pseudo_weight(values, low, high))

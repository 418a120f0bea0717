"""Paired tests and intervals for the per-case differences between two runs."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from statistics import NormalDist

from shinsa.stats.beta import beta_cdf, t_quantile, t_two_sided_p
from shinsa.stats.intervals import ALPHA, Estimate, Sample

POWER = 0.8
_MAX_EXACT = 24
"""Up to this many nonzero differences, all sign patterns are enumerated."""
_UNBOUNDED_SPAN_FACTOR = 24
"""An unbounded range is treated as this many times the largest difference."""
_RELATIVE_TOLERANCE = 1e-9


def difference(first: float, second: float) -> float:
    """Returns `second - first`, or 0 if they differ only by rounding error."""
    return 0.0 if math.isclose(first, second, rel_tol=_RELATIVE_TOLERANCE, abs_tol=1e-12) else second - first


def _enumerate_signed_sums(sizes: Sequence[float]) -> list[float]:
    sums = [0.0]
    for size in sizes:
        sums = [total + size for total in sums] + [total - size for total in sums]
    return sums


def _compute_sign_flip_p(changes: Sequence[float]) -> float:
    """Returns the fraction of sign patterns whose sum is at least as extreme, by meet-in-the-middle."""
    observed = abs(math.fsum(changes)) - _RELATIVE_TOLERANCE * max(map(abs, changes))
    left, right = _enumerate_signed_sums(changes[::2]), sorted(_enumerate_signed_sums(changes[1::2]))
    extreme_count = sum(len(right) - bisect_left(right, observed - total) for total in left)
    return 2 * extreme_count / (len(left) * len(right))


class Paired:
    """A paired test of one metric's `differences`. `span` is the width of its range, None if unbounded."""

    def __init__(self, differences: Sequence[float], span: float | None) -> None:
        self.sample = Sample.of(differences)
        self.changes = [change for change in differences if change]
        self.largest = max(map(abs, self.changes), default=0.0)
        self.span = span if span and span >= self.largest * (1 - _RELATIVE_TOLERANCE) else None
        self.has_equal_magnitudes = all(
            math.isclose(abs(change), self.largest, rel_tol=_RELATIVE_TOLERANCE) for change in self.changes
        )
        self.test, p = self._run_test()
        self.p = min(p, 1.0)

    def _run_test(self) -> tuple[str, float]:
        if self.has_equal_magnitudes:
            increase_count = sum(change > 0 for change in self.changes)
            fewer, more = sorted((increase_count, len(self.changes) - increase_count))
            return "exact McNemar", 2 * beta_cdf(0.5, more, fewer + 1) if more else 1.0
        if len(self.changes) <= _MAX_EXACT:
            return "exact sign-flip", _compute_sign_flip_p(self.changes)
        degrees = self.sample.size - 1
        return "paired t", t_two_sided_p(self.sample.mean / math.sqrt(self.sample.variance / degrees), degrees)

    def interval(self, alpha: float = ALPHA) -> Estimate:
        """Returns the mean difference, with bounds that exclude zero exactly when p < `alpha`."""
        mean = self.sample.mean
        # The pseudo-observation mirrors the largest change. Few changes say little about the maximum, so it then moves
        # towards the limit of the range.
        limit = self.span or _UNBOUNDED_SPAN_FACTOR * self.largest
        if not limit:
            return Estimate(mean, None, None)
        margin = abs(mean) + self.largest + (limit - self.largest) * 0.5 ** len(self.changes)
        low = self.sample.compute_bound(max(mean - margin, min(-limit, self.sample.minimum)), alpha=alpha)
        high = self.sample.compute_bound(min(mean + margin, max(limit, self.sample.maximum)), alpha=alpha)
        if (low > 0 or high < 0) == (self.p < alpha):
            return Estimate(mean, low, high)
        # The interval and the test disagree, so derive the bound nearer to zero from the p-value.
        normal = NormalDist()
        inner_bound = mean * (1 - normal.inv_cdf(alpha / 2) / normal.inv_cdf(min(max(self.p, 1e-300), 0.5) / 2))
        return Estimate(mean, inner_bound, high) if mean > 0 else Estimate(mean, low, inner_bound)

    def cases_needed(self, alpha: float = ALPHA) -> int | None:
        """Returns the total case count that detects this difference with 80% power. None if the difference is 0."""
        size, effect = int(self.sample.size), abs(self.sample.mean)
        if effect <= _RELATIVE_TOLERANCE * self.largest:
            return None
        relative_deviation = math.sqrt(self.sample.variance * size / max(size - 1, 1)) / effect
        normal = NormalDist()
        required_count = max(
            2, math.ceil(((normal.inv_cdf(1 - alpha / 2) + normal.inv_cdf(POWER)) * relative_deviation) ** 2)
        )
        while required_count < 1000 and required_count < _compute_t_sample_size(
            relative_deviation, alpha, required_count - 1
        ):
            required_count += 1
        if self.has_equal_magnitudes and relative_deviation:
            required_count += math.ceil(2 * self.largest / effect)  # continuity correction for the exact test
        # An exact test cannot reach `alpha` with fewer changes than this.
        changes = math.floor(math.log2(2 / alpha)) + 1
        return max(required_count, math.ceil(changes * size / len(self.changes)), size + 1)


def _compute_t_sample_size(relative_deviation: float, alpha: float, degrees: int) -> float:
    return ((t_quantile(1 - alpha / 2, degrees) + t_quantile(POWER, degrees)) * relative_deviation) ** 2

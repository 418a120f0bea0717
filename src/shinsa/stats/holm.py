"""Holm's correction, which controls the family-wise error rate of multiple tests."""

from collections.abc import Sequence
from typing import NamedTuple

from shinsa.stats.intervals import ALPHA


class Corrected(NamedTuple):
    """One test's adjusted p-value and significance level."""

    p: float
    alpha: float
    """The level applied to this test. An interval at this level agrees with the adjusted p-value."""


def holm(p_values: Sequence[float]) -> list[Corrected]:
    corrected = [Corrected(1.0, ALPHA)] * len(p_values)
    max_p, alpha = 0.0, ALPHA
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        remaining_count = len(p_values) - rank
        if max_p < ALPHA:
            alpha = ALPHA / remaining_count
        max_p = min(1.0, max(max_p, remaining_count * p_values[index]))
        corrected[index] = Corrected(max_p, alpha)
    return corrected

"""Decides whether a change to a judge improves its agreement with labels by more than chance."""

from collections.abc import Sequence
from math import comb
from typing import NamedTuple

MAX_GAIN_P_VALUE = 0.15
MAX_ASSOCIATION_P_VALUE = 0.003
"""Cross-validated verdicts are not independent, which can double the rate of chance adoption, so this is low."""


class AdoptionTest(NamedTuple):
    """Two one-sided exact tests on held-out labels. A change must pass both."""

    fixed_count: int
    broken_count: int
    gain_p_value: float
    """The sign test of fixed against broken verdicts. It rejects a change that only adds noise to a good judge."""
    association_p_value: float
    """Fisher's test of the new verdicts against the labels. It bounds the adoption rate for random labels, with
    which a judge gains agreement merely by giving the most common label."""

    @property
    def has_gain(self) -> bool:
        return self.gain_p_value <= MAX_GAIN_P_VALUE

    @property
    def is_significant(self) -> bool:
        return self.has_gain and self.association_p_value <= MAX_ASSOCIATION_P_VALUE


def compute_adoption_test(
    labels: Sequence[bool], before: Sequence[bool | None], after: Sequence[bool | None]
) -> AdoptionTest:
    """Compares the verdicts `before` and `after` a change. None, an undecided verdict, counts as wrong."""
    rows = list(zip(labels, before, after, strict=True))
    fixed_count = sum(old != label and new == label for label, old, new in rows)
    broken_count = sum(old == label and new != label for label, old, new in rows)
    predictions = [(label, not label if new is None else new) for label, _, new in rows]
    true_pass_count = sum(label and predicted for label, predicted in predictions)
    predicted_pass_count = sum(predicted for _, predicted in predictions)
    changed_count = fixed_count + broken_count
    pass_count = sum(labels)
    tail_count = sum(
        comb(pass_count, k) * comb(len(rows) - pass_count, predicted_pass_count - k)
        for k in range(true_pass_count, predicted_pass_count + 1)
    )
    return AdoptionTest(
        fixed_count=fixed_count,
        broken_count=broken_count,
        gain_p_value=sum(comb(changed_count, k) for k in range(fixed_count, changed_count + 1)) / 2**changed_count,
        association_p_value=tail_count / comb(len(rows), predicted_pass_count),
    )

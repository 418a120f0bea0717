"""Combines votes, and stops early when the remaining votes cannot change the result."""

from collections.abc import Sequence
from statistics import median_low

ADAPTIVE_VOTE_COUNT = 3
"""With no vote count set, the number of votes whose majority decides a question that did not pass at once."""


def count_initial_votes(vote_count: int | None) -> int:
    """Returns the minimum number of votes that can decide a question."""
    return 1 if vote_count is None else vote_count // 2 + 1


def count_next_votes(cast_count: int, vote_count: int | None) -> int:
    """Returns how many more votes to request for a question that is undecided after `cast_count` votes."""
    return 1 if vote_count is None else vote_count - cast_count


def compute_final_value(values: Sequence[float], vote_count: int | None, pass_value: float = 1.0) -> float | None:
    """Returns the result of all `vote_count` votes, or None if the remaining votes could change it.

    The result is the lower median: for pass and fail it is the majority, and a tie fails. When `vote_count` is None, a
    first vote of at least `pass_value` decides the question.
    """
    if vote_count is None:
        if values and values[0] >= pass_value:
            return values[0]
        vote_count = ADAPTIVE_VOTE_COUNT
    remaining_count = vote_count - len(values)
    lowest, highest = (median_low([*values, *[extreme] * remaining_count]) for extreme in (0.0, 1.0))
    return lowest if values and lowest == highest else None

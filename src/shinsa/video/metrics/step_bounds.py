"""The score of a step metric whose value is known only to lie in a range."""

from shinsa.core import Message, Score, Status
from shinsa.core.score import meets_threshold
from shinsa.metrics.base import Metric


def build_bounded_score(metric: Metric, worst_value: float, best_value: float, reason: str) -> Score:
    """Returns a score that is undecided only if `metric.threshold` lies between the two values.

    A pass has `worst_value` and a failure has `best_value`, so the value shown is the one that proves the status.
    """
    if worst_value == best_value:
        return Score(best_value, reason)
    low, high = sorted((worst_value, best_value))
    reason = Message(t"{reason} The value is between {round(low, 2):g} and {round(high, 2):g}.")
    if metric.threshold is None:
        return Score(reason=reason, status=Status.SKIPPED)
    if meets_threshold(worst_value, metric.threshold, lower_is_better=metric.lower_is_better):
        return Score(worst_value, reason)
    return Score.undecided(reason, best_value=best_value)

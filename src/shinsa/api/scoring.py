"""Scores single cases outside a stored run, for routes that reply with the score."""

from shinsa.core import Case, Score
from shinsa.engine.context import Resources, RunContext
from shinsa.engine.plan.selection import assign_judges
from shinsa.engine.scoring import score_case, supply_rubrics
from shinsa.metrics.base import Metric

__all__ = ["Resources", "RunContext", "assign_judges", "score_recorded_case"]


async def score_recorded_case(case: Case, metric: Metric, context: RunContext) -> Score:
    """Generates any rubrics that `metric` needs, and scores `case`. Raises InputError if the metric rejects it."""
    if case.error:
        return Score.error(f"The agent failed: {case.error}")
    if not case.turns or case.turns[-1].response is None:
        return Score.error("No response was recorded.")
    metric.validate_case(case)
    case, errors = await supply_rubrics(case, [metric], context)
    return (errors or await score_case(case, [metric], context))[metric.key]

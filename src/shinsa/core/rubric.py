"""The rubric record."""

from typing import Any, Literal

from shinsa.core.values import Record

Importance = Literal["high", "medium", "low"]


class Rubric(Record):
    """A requirement that a response or a trace should meet.

    Args:
        id: Identifies the rubric among those with the same `type` and `group`.
        text: The requirement, such as "The response is polite."
        description: Additional explanation of the requirement.
        type: ADK's `FINAL_RESPONSE_QUALITY`, `TOOL_USE_QUALITY` or `TRAJECTORY_QUALITY`, or a label such as `format`.
        group: The name of its rubric group. For a generated rubric, this is the metric's name.
        importance: `high`, `medium` or `low`.
        weight: Its weight in the metric's mean. Must be positive.
        must_pass: If True, failing this rubric fails the metric regardless of the mean.
        levels: A description of each grade, such as `{1: "rude", 5: "courteous"}`. If empty, the rubric is yes or no.
        check: A declarative check (see `shinsa.metrics.checks`) that runs instead of the judge.
        gap: Why the agent's tools cannot meet the rubric. If set, the rubric is reported but does not lower the score.
    """

    id: str
    text: str
    description: str = ""
    type: str | None = None
    group: str | None = None
    importance: Importance | None = None
    weight: float = 1.0
    must_pass: bool = False
    levels: dict[int, str] = {}
    check: dict[str, Any] | None = None
    gap: str | None = None

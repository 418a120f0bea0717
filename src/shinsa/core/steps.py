"""The step record of work videos."""

from typing import Any, Literal

from shinsa.core.values import Record

Hand = Literal["left", "right", "both", "unknown"]

UNKNOWN = "unknown"
"""The value for a hand or an object that is not visible."""


class Step(Record):
    """A timed step of manual work, with `start` and `end` in seconds from the start of the video.

    Steps may overlap, for example when each hand does a different task.
    """

    start: float
    end: float
    title: str
    description: str = ""
    hand: Hand = "unknown"
    """Left and right are from the worker's point of view. `unknown` if the data omits it."""
    action: str = ""
    object: str = ""
    """`unknown` if it is not visible; empty if the data omits it."""
    extra: dict[str, Any] = {}
    """The user's own fields, such as a caution or a torque, under their original names."""


class StepFormat(Record):
    """The location and the field names of the steps in an agent's JSON answer."""

    path: str = ""
    """Dot-separated keys and indexes, such as `result.0.steps`. Empty means the only list of timed objects."""
    fields: dict[str, str] = {}
    """The answer's key for each field of `Step`."""

"""Reads a case's steps, and pairs the actual steps with the expected ones."""

from dataclasses import dataclass
from typing import Any

import msgspec

from shinsa.core import Case, InputError, Message, MissingInput, Step
from shinsa.core.steps import StepFormat
from shinsa.formats.steps import get_video, read_steps
from shinsa.formats.tables.cells import parse_structure
from shinsa.media import probe_video
from shinsa.metrics.assignment import IndexPairs

MAX_STEPS = 1000
"""The limit for each side, because every expected step is compared with every actual step."""
MIN_CONCURRENT_IOU = 0.1
"""Hand-made labels overlap a little at their edges, which does not make two steps concurrent."""
END_TOLERANCE_SECONDS = 1.0
"""How far a step may end after its video, because people write times in whole seconds."""
_END_TOLERANCE_RATIO = 0.05


def read_expected_steps(case: Case) -> list[Step]:
    if case.columns.get("reference_steps") is None:
        raise MissingInput(Message("no reference_steps"))
    return read_steps(case.columns["reference_steps"], "reference_steps")


def read_actual_steps(case: Case) -> list[Step]:
    """Returns the steps in the `steps` column, else in the response. Raises InputError if they cannot be parsed."""
    try:
        # A run that was exported as CSV has this column as text.
        step_format = msgspec.convert(parse_structure(case.columns.get("step_format") or {}, "step_format"), StepFormat)
    except msgspec.ValidationError as error:
        raise InputError(f"step_format: {error}.") from None
    if (steps := case.columns.get("steps")) is not None:
        return read_steps(steps, "steps", StepFormat(fields=step_format.fields))
    return read_steps(case.response, Message("the answer"), step_format)


def validate_expected_times(case: Case) -> None:
    """Raises InputError if an expected step lies past the end of the video. A video that cannot be probed passes."""
    if case.columns.get("reference_steps") is None or not ((video := get_video(case)) and video.digest):
        return
    try:
        duration = probe_video(video).duration
    except InputError, ImportError:
        return
    max_end = duration + max(END_TOLERANCE_SECONDS, _END_TOLERANCE_RATIO * duration)
    for step in read_expected_steps(case):
        if step.start > duration or step.end > max_end:
            raise InputError(
                Message(
                    t"reference_steps: {format_step(step)} lies past the end of the video, at "
                    t"{round(duration, 2):g} s. Check that the times are this video's, in seconds."
                )
            )


def compute_iou(left: Step, right: Step) -> float:
    """Returns the intersection over union of the time ranges of two steps."""
    union = max(left.end, right.end) - min(left.start, right.start)
    return max(0.0, min(left.end, right.end) - max(left.start, right.start)) / union if union else 1.0


@dataclass(frozen=True, kw_only=True)
class StepAlignment:
    """A one-to-one pairing, by index, of expected steps with actual ones."""

    matched: IndexPairs
    """The same work at the same time."""
    mistimed: IndexPairs
    """The same work at another time."""
    undecided_on_time: IndexPairs
    """At the same time, with texts whose equivalence is undecided."""
    undecided_off_time: IndexPairs
    """At another time, with texts whose equivalence is undecided."""
    missing: list[int]
    invented: list[int]

    @property
    def pairs(self) -> IndexPairs:
        return self.matched | self.mistimed

    @property
    def undecided(self) -> IndexPairs:
        return self.undecided_on_time | self.undecided_off_time


def format_step(step: Step) -> str:
    return Message(t"“{step.title}” ({step.start:g}–{step.end:g} s)")


def serialize_pairs(pairs: IndexPairs) -> list[Any]:
    """Returns `pairs` as 1-based step numbers, for `Score.details`."""
    return [[i + 1, j + 1] for i, j in sorted(pairs.items())]

"""Lays out a case's expected and actual steps on the time axis of its video."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from shinsa.core import Case, Media, Score, ShinsaError, Step, Verdict
from shinsa.core.steps import UNKNOWN
from shinsa.formats.steps import get_video, has_steps
from shinsa.video.metrics.step_alignment import MAX_STEPS, read_actual_steps, read_expected_steps
from shinsa.video.metrics.step_text import compare_hands, compare_texts, get_hand
from shinsa.video.metrics.steps import StepF1

RowStatus = Literal["matched", "mistimed", "cannot_tell", "missing", "invented", "given"]


@dataclass
class TimelineRow:
    """An expected step and the actual step paired with it. Either may be absent."""

    status: RowStatus
    expected: Step | None
    actual: Step | None
    verdict: Verdict | None = None
    needs: str | None = None
    """The evidence that would resolve a `cannot_tell` verdict."""
    has_accepted_object: bool = False
    """A judge found that the two objects are the same."""

    @property
    def start(self) -> float:
        return next(step.start for step in (self.expected, self.actual) if step)

    @property
    def wrong_hand(self) -> bool:
        if not (self.expected and self.actual) or UNKNOWN in (get_hand(self.expected), get_hand(self.actual)):
            return False
        return compare_hands(self.expected, self.actual) is False

    @property
    def wrong_object(self) -> bool:
        """Whether the two objects are not known to be the same."""
        object_names = [
            step.object for step in (self.expected, self.actual) if step and step.object not in ("", UNKNOWN)
        ]
        return len(object_names) > 1 and not (self.has_accepted_object or compare_texts(*object_names))


@dataclass
class Timeline:
    """The rows of a case's timeline, ordered by start time."""

    video: Media | None
    length: float
    rows: list[TimelineRow]
    has_truth: bool

    def assign_lanes(self, side: str) -> list[list[tuple[Step, TimelineRow]]]:
        """Returns the `expected` or `actual` steps in the fewest lanes such that no two in a lane overlap."""
        lanes: list[list[tuple[Step, TimelineRow]]] = []
        steps = [(step, row) for row in self.rows if (step := getattr(row, side))]
        for step, row in sorted(steps, key=lambda pair: pair[0].start):
            lane = next((lane for lane in lanes if lane[-1][0].end <= step.start + self.length / 200), None)
            if lane is None:
                lanes.append(lane := [])
            lane.append((step, row))
        return lanes


def build_timeline(case: Case, scores: Mapping[str, Score]) -> Timeline | None:
    """Returns None unless `case` has an answer, and from 1 to `MAX_STEPS` steps on its longer side."""
    has_answer = "steps" in case.columns or any(turn.response is not None for turn in case.turns)
    if not (has_answer and (has_steps(case) or get_video(case))):
        return None
    expected: list[Step] | None = None
    actual: list[Step] = []
    with suppress(ShinsaError):
        expected = read_expected_steps(case)
    with suppress(ShinsaError):
        actual = read_actual_steps(case)
    if not 0 < max(len(expected or ()), len(actual)) <= MAX_STEPS:
        return None
    rows = [TimelineRow("given" if expected is None else "invented", None, step) for step in actual]
    _add_verdicts(rows, scores.get("step_support"))
    if expected:
        # Prefer the stored pairing, which was computed with the run's metric options.
        details = (scores.get("step_f1") or Score()).details
        if "matched" not in details:
            # The video is omitted, so that steps past its end are drawn too.
            columns = {"steps": actual, "reference_steps": expected}
            details = StepF1().compute_score(Case(case.id, columns=columns), ()).details
        _add_expected_steps(rows, expected, details)
        for verdict in (scores.get("step_object") or Score()).verdicts:
            # The id of a verdict ends with the number of the actual step.
            rows[int(verdict.id.rpartition(".")[2]) - 1].has_accepted_object = verdict.passed
    length = max(step.end for step in (*(expected or ()), *actual)) or 1.0
    return Timeline(
        video=get_video(case),
        length=length,
        rows=sorted(rows, key=lambda row: row.start),
        has_truth=expected is not None,
    )


def _add_verdicts(rows: list[TimelineRow], score: Score | None) -> None:
    if score and len(score.verdicts) == len(rows):
        notes = score.details.get("steps") or [{}] * len(rows)
        for row, verdict, note in zip(rows, score.verdicts, notes, strict=True):
            row.verdict, row.needs = verdict, note.get("needs")


def _add_expected_steps(rows: list[TimelineRow], expected: list[Step], pairs: Mapping[str, list[list[int]]]) -> None:
    missing = dict(enumerate(expected, 1))
    statuses: dict[str, RowStatus] = {"matched": "matched", "mistimed": "mistimed", "undecided": "cannot_tell"}
    for key, status in statuses.items():
        for expected_number, actual_number in pairs.get(key, ()):
            rows[actual_number - 1].status, rows[actual_number - 1].expected = status, missing.pop(expected_number)
    rows += [TimelineRow("missing", step, None) for step in missing.values()]

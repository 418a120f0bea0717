"""The results of metrics: scores, verdicts, mismatches and their statuses."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Any, Literal

from shinsa.core.messages import Text
from shinsa.core.rubric import Rubric
from shinsa.core.values import Record


class Status(StrEnum):
    """The outcome of a verdict, a score or a case."""

    PASSED = "passed"
    FAILED = "failed"
    UNDECIDED = "undecided"
    """The check ran without a decision. It is never a pass; a judge or a reviewer's label resolves it."""
    INFORMATIONAL = "informational"
    """The value was measured, but the metric has no threshold."""
    SKIPPED = "skipped"
    ERROR = "error"


_PRECEDENCE = (Status.FAILED, Status.ERROR, Status.UNDECIDED, Status.PASSED, Status.INFORMATIONAL, Status.SKIPPED)
DEFAULT_DOUBT = 0.5


def combine_statuses(statuses: Iterable[Status]) -> Status:
    """Returns the combined status of turns, scores or repeats, or SKIPPED if `statuses` is empty.

    The order of precedence is FAILED, ERROR, UNDECIDED, PASSED, INFORMATIONAL, SKIPPED.
    """
    return min(statuses, key=_PRECEDENCE.index, default=Status.SKIPPED)


class Verdict(Record):
    """The decision on one rubric, sentence or other question.

    `Metric.compute_score` receives one for each check. To report a decision made in code, return `Verdict(id, text,
    value, by="code")` from `Metric.build_checks`.

    Args:
        id: Identifies the check among one metric's checks of one turn.
        text: The rubric, sentence or claim that was decided.
        value: From 0 to 1; above 0.5 passes. None if the verdict is undecided, skipped or has an `error`.
        label: The decision in the question's own terms, such as `yes`, `unsupported` or `4`.
        reason: The explanation that reports show.
        turn: The turn's index, or None for the whole conversation.
        quote: The evidence that supports the decision.
        votes: The label of each of the judge's votes.
        by: Whether the judge or code decided.
        rubric: The rubric that was checked, if any.
        requests: The keys of the judge requests in the store.
        error: Why the judge returned no decision.
        split: Whether the votes disagreed, so that another run might decide differently.
        doubt: Set only on an undecided verdict. From 0 to 1; higher means that a fault is more likely.
        remark: Whether the fault is minor, which lowers the value but does not fail the score.
    """

    id: str
    text: Text
    value: float | None = None
    label: str = ""
    reason: Text = ""
    turn: int | None = None
    quote: str = ""
    votes: list[str] = []
    by: Literal["judge", "code"] = "judge"
    rubric: Rubric | None = None
    requests: list[str] = []
    error: Text | None = None
    split: bool = False
    doubt: float | None = None
    remark: bool = False

    @classmethod
    def undecided(cls, id: str, text: str, reason: str, doubt: float = DEFAULT_DOUBT, quote: str = "") -> Verdict:
        """Returns the verdict of code that can prove neither a pass nor a fault."""
        return cls(id, text, label=Status.UNDECIDED.value, reason=reason, quote=quote, by="code", doubt=doubt)

    @property
    def passed(self) -> bool:
        """Whether `value` is above 0.5, or the fault is only a remark."""
        return self.remark or (self.value is not None and self.value > 0.5)

    @property
    def status(self) -> Status:
        if self.error:
            return Status.ERROR
        if self.doubt is not None:
            return Status.UNDECIDED
        if self.value is None:
            return Status.SKIPPED
        return Status.PASSED if self.passed else Status.FAILED


class Mismatch(Record):
    """One difference between the expected and the actual value."""

    field: str
    """A path such as `name`, `args.city` or `state.booked`; `call` for a whole call."""
    kind: Literal["different", "missing", "extra"] = "different"
    expected: Any = None
    actual: Any = None
    turn: int | None = None
    step: int | None = None
    """The call's index: among the expected calls, or among the actual ones for an extra call."""
    tool: str | None = None


class Score(Record):
    """One metric's result for one case, or for one of its turns.

    A metric usually returns `Score(value, reason)`, and the engine sets `status` from the metric's threshold.

    Args:
        value: The measurement, on the metric's scale. None if the score is skipped, undecided or an error.
        reason: The explanation that reports show.
        status: INFORMATIONAL until the engine applies the threshold, unless the metric sets another status.
        turns: One score for each turn, if the metric scores turns and the case has several.
        verdicts: The decisions from which `value` was computed.
        mismatches: The differences between expected and actual values.
        details: Other JSON data to store with the score.
        missing_input: Whether it was skipped because the case lacks an input that the metric requires.
        borderline: Whether repeats fell on both sides of the threshold, or split votes decided the status.
        doubt: Ranks undecided scores, from 0 to 1; higher means that a fault is more likely. It is not a probability.
        remarks: Minor faults, which lowered the value but did not fail the score.
        settled_by: The reviewer whose label set the status of a score that the metric left undecided.
    """

    value: float | None = None
    reason: Text = ""
    status: Status = Status.INFORMATIONAL
    turns: list[Score] = []
    verdicts: list[Verdict] = []
    mismatches: list[Mismatch] = []
    details: dict[str, Any] = {}
    missing_input: bool = False
    borderline: bool = False
    doubt: float | None = None
    remarks: list[Text] = []
    settled_by: str | None = None

    @classmethod
    def undecided(cls, reason: str, doubt: float = DEFAULT_DOUBT, best_value: float | None = None) -> Score:
        """Returns an undecided score. The engine fails it if even `best_value` misses the threshold.

        Otherwise the engine clears the value.
        """
        return cls(best_value, reason, Status.UNDECIDED, doubt=doubt)

    @classmethod
    def error(cls, cause: str) -> Score:
        """Returns the score of a metric that could not be computed, with `cause` as its reason."""
        return cls(reason=cause, status=Status.ERROR)


def meets_threshold(value: float, threshold: float | None, *, lower_is_better: bool) -> bool:
    """Every value meets a threshold of None. A tolerance for rounding lets the mean of 0.7 and 0.1 meet 0.4."""
    return threshold is None or (threshold - value if lower_is_better else value - threshold) >= -1e-9

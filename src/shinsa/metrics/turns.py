"""Combines the scores of a case's turns into one score."""

from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

from shinsa.core import (
    Case,
    Message,
    MissingInput,
    NotApplicable,
    Score,
    Status,
    Turn,
    Verdict,
    combine_statuses,
    join_messages,
)
from shinsa.metrics.base import Metric, build_skipped_score

type Reducer = Callable[[Iterable[float]], float]


class TurnMetric(Metric):
    """A computed metric that scores each turn. The case's value is the mean over the turns that it applies to."""

    def compute_turn_score(self, case: Case, turn: Turn) -> Score:
        raise NotImplementedError

    def compute_score(self, case: Case, verdicts: Sequence[Verdict]) -> Score:
        return score_turns(case, lambda index: self.compute_turn_score(case, case.turns[index]))


def score_turns(case: Case, score_turn: Callable[[int], Score], reduce: Reducer = fmean) -> Score:
    """Calls `score_turn` with each turn's index, and combines the values with `reduce`.

    A turn for which it raises NotApplicable is skipped. A failed, undecided or error turn sets the case's status.
    """
    if not case.turns:
        raise MissingInput(Message("no turns"))
    if len(case.turns) == 1:
        return _score_turn(score_turn, 0)
    return _combine_turns([_score_turn(score_turn, index) for index in range(len(case.turns))], reduce)


def group_by_turn(verdicts: Iterable[Verdict]) -> dict[int | None, list[Verdict]]:
    verdicts_by_turn: dict[int | None, list[Verdict]] = {}
    for verdict in verdicts:
        verdicts_by_turn.setdefault(verdict.turn, []).append(verdict)
    return verdicts_by_turn


def _score_turn(score_turn: Callable[[int], Score], index: int) -> Score:
    try:
        score = score_turn(index)
    except NotApplicable as cause:
        return build_skipped_score(cause)
    for verdict in score.verdicts:
        verdict.turn = index
    for mismatch in score.mismatches:
        mismatch.turn = index
    return score


def _combine_turns(turns: list[Score], reduce: Reducer) -> Score:
    """Moves the verdicts and mismatches of `turns` to the returned score, so that each is stored once."""
    score = Score(turns=turns)
    for turn in turns:
        score.verdicts += turn.verdicts
        score.mismatches += turn.mismatches
        turn.verdicts, turn.mismatches = [], []
    status = combine_statuses(turn.status for turn in turns)
    if status is Status.SKIPPED:
        score.status, score.reason = status, turns[-1].reason
        score.missing_input = all(turn.missing_input for turn in turns)
        return score
    values = [turn.value for turn in turns if turn.value is not None]
    if values and status is not Status.ERROR:
        score.value = reduce(values)
    if status in (Status.FAILED, Status.ERROR, Status.UNDECIDED):
        score.status = status
    score.doubt = max((turn.doubt for turn in turns if turn.doubt is not None), default=None)
    score.reason = _explain_turns(score, values)
    return score


def _explain_turns(score: Score, turn_values: list[float]) -> str:
    """Joins the reasons of the turns that set the status of `score`, or that lower its value."""
    # The mean of equal values can be below them by a rounding error.
    cutoff = None if score.value is None else max(score.value, min(turn_values))
    values_differ = len(set(turn_values)) > 1

    def is_cause(turn: Score) -> bool:
        is_low = cutoff is not None and turn.value is not None and turn.value <= cutoff
        if score.status is Status.INFORMATIONAL:
            return is_low
        return turn.status is score.status or (is_low and values_differ)

    numbered_turns = enumerate(score.turns, 1)
    return join_messages(
        " ", (Message(t"Turn {n}: {turn.reason}") for n, turn in numbered_turns if turn.reason and is_cause(turn))
    )

"""Aggregates verdicts into a score."""

from collections.abc import Sequence
from statistics import fmean

from shinsa.core import Case, Message, NotApplicable, Score, Status, Verdict, join_messages
from shinsa.core.messages import join_sentences
from shinsa.metrics.turns import group_by_turn, score_turns

MAX_ITEMS_IN_REASON = 3
_RUBRICS = Message("rubrics")


def aggregate_verdicts(verdicts: Sequence[Verdict], noun: str = _RUBRICS) -> Score:
    """Returns the weighted mean of the verdicts, in which an undecided one counts as 1, its best possible value.

    A verdict with an error makes the score an error, and an undecided one makes it undecided.
    """
    if cause := next((verdict.error for verdict in verdicts if verdict.error), None):
        return Score(reason=cause, status=Status.ERROR, verdicts=list(verdicts))
    scored = [verdict for verdict in verdicts if verdict.status is not Status.SKIPPED]
    weights = [verdict.rubric.weight if verdict.rubric else 1.0 for verdict in scored]
    if not sum(weights):
        return Score(
            reason=Message(t"None of the {noun} counts toward a score."), status=Status.SKIPPED, verdicts=list(verdicts)
        )
    values = [1.0 if verdict.value is None else verdict.value for verdict in scored]
    score = Score(fmean(values, weights), verdicts=list(verdicts))
    failures = sorted((verdict for verdict in scored if verdict.status is Status.FAILED), key=_rank_failure)
    undecided = sorted((v for v in scored if v.status is Status.UNDECIDED), key=lambda v: -(v.doubt or 0))
    if len(scored) == 1 and not scored[0].rubric:
        score.reason = scored[0].reason
    elif failures:
        score.reason = Message(t"{len(failures)} of {len(scored)} {noun} failed: {_quote_verdicts(failures)}")
    elif undecided:
        score.reason = Message(t"{len(undecided)} of {len(scored)} {noun} are undecided: {_quote_verdicts(undecided)}")
    else:
        score.reason = Message(t"{len(scored)} of {len(scored)} {noun} passed.")
    if failures and failures[0].rubric and failures[0].rubric.must_pass:
        score.status = Status.FAILED
        score.reason = join_sentences(Message("A must-pass rubric failed."), score.reason)
    elif undecided:
        score.status = Status.UNDECIDED
        score.doubt = undecided[0].doubt
    return score


def _quote_verdicts(verdicts: Sequence[Verdict]) -> str:
    return join_messages(
        "; ",
        (join_sentences(Message(t"“{verdict.text}”"), verdict.reason) for verdict in verdicts[:MAX_ITEMS_IN_REASON]),
    )


def aggregate_by_turn(
    case: Case, verdicts: Sequence[Verdict], skip_cause: NotApplicable, noun: str = _RUBRICS
) -> Score:
    """Aggregates each turn's verdicts, and averages the turns. A turn with none is skipped with `skip_cause`."""
    verdicts_by_turn = group_by_turn(verdicts)

    def score_turn(index: int) -> Score:
        if turn_verdicts := verdicts_by_turn.get(index):
            return aggregate_verdicts(turn_verdicts, noun)
        raise skip_cause

    return score_turns(case, score_turn)


def format_truncated_list(items: Sequence[str]) -> str:
    omitted_count = len(items) - MAX_ITEMS_IN_REASON
    return join_messages("; ", items[:MAX_ITEMS_IN_REASON]) + (
        Message(t"; and {omitted_count} more") if omitted_count > 0 else ""
    )


def _rank_failure(verdict: Verdict) -> tuple[bool, int]:
    rubric = verdict.rubric
    importance = (rubric and rubric.importance) or "medium"
    return not (rubric and rubric.must_pass), ("high", "medium", "low").index(importance)

"""Whether the agent made the expected tool calls."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from shinsa.core import Case, Message, Score, Verdict
from shinsa.core.messages import join_sentences
from shinsa.metrics.base import Metric
from shinsa.metrics.differences import format_mismatches
from shinsa.metrics.tools.call_comparison import CallComparison
from shinsa.metrics.tools.expected_calls import UNRECORDED_CALLS, MatchType, WholeCallMetric, has_unrecorded_calls


def _score_match(calls: CallComparison, match_type: MatchType) -> Score:
    pairs = calls.pair_equal() if match_type == "ANY_ORDER" else calls.pair_equal_in_order()
    if mismatches := calls.list_mismatches(pairs, include_extras=match_type == "EXACT"):
        return Score(0.0, format_mismatches(mismatches), mismatches=mismatches)
    return Score(
        1.0, Message(t"Every expected call was made ({len(pairs)}).") if pairs else Message("No call was expected.")
    )


class _TrajectoryMetric(WholeCallMetric):
    version = 2
    threshold: float | None = 1.0


class _OrderedTrajectoryMetric(_TrajectoryMetric):
    @property
    def is_order_sensitive(self) -> bool:
        return True


class ToolTrajectoryAvgScore(_OrderedTrajectoryMetric):
    """The share of turns whose calls are the expected ones, as in ADK."""

    name = "tool_trajectory_avg_score"
    is_adk_criterion = True
    match_type: MatchType = "EXACT"
    """`EXACT` requires the same calls in the same order. `IN_ORDER` and `ANY_ORDER` allow extra calls."""
    include_intermediate_responses_in_final: Literal[False] = False
    """ADK writes this into every criterion that it saves."""

    def score_comparison(self, calls: CallComparison) -> Score:
        return _score_match(calls, self.match_type)


class TrajectoryExactMatch(_OrderedTrajectoryMetric):
    """The calls are the expected ones, in order, and there are no others."""

    name = "trajectory_exact_match"

    def score_comparison(self, calls: CallComparison) -> Score:
        return _score_match(calls, "EXACT")


class TrajectoryInOrderMatch(_OrderedTrajectoryMetric):
    """The expected calls were made in order. Others may come between them."""

    name = "trajectory_in_order_match"

    def score_comparison(self, calls: CallComparison) -> Score:
        return _score_match(calls, "IN_ORDER")


class TrajectoryAnyOrderMatch(_TrajectoryMetric):
    """The expected calls were all made, in any order. Others are allowed."""

    name = "trajectory_any_order_match"

    def score_comparison(self, calls: CallComparison) -> Score:
        return _score_match(calls, "ANY_ORDER")


def _score_fraction(calls: CallComparison, of_expected: bool, of_actual: bool) -> Score:
    """Scores the paired calls as a fraction of the expected calls (recall), the actual ones (precision), or both."""
    pairs = calls.pair_equal()
    total = of_expected * len(calls.expected) + of_actual * len(calls.actual)
    value = (of_expected + of_actual) * len(pairs) / total if total else float(not calls.expected)
    mismatches = calls.list_mismatches(pairs, include_extras=of_actual) if value < 1 else []
    counts = Message(t"Calls: {len(calls.expected)} expected, {len(calls.actual)} made, {len(pairs)} matching.")
    return Score(value, join_sentences(counts, format_mismatches(mismatches)), mismatches=mismatches)


class TrajectoryPrecision(_TrajectoryMetric):
    """The share of the agent's calls that were expected."""

    name = "trajectory_precision"

    def score_comparison(self, calls: CallComparison) -> Score:
        return _score_fraction(calls, of_expected=False, of_actual=True)


class TrajectoryRecall(_TrajectoryMetric):
    """The share of the expected calls that were made."""

    name = "trajectory_recall"

    def score_comparison(self, calls: CallComparison) -> Score:
        return _score_fraction(calls, of_expected=True, of_actual=False)


class TrajectoryF1(_TrajectoryMetric):
    """The harmonic mean of trajectory precision and recall."""

    name = "trajectory_f1"
    threshold: float | None = 0.8

    def score_comparison(self, calls: CallComparison) -> Score:
        return _score_fraction(calls, of_expected=True, of_actual=True)


class TrajectoryAlignment(_OrderedTrajectoryMetric):
    """How closely the calls follow the expected ones in order, with part credit for the right tool."""

    name = "trajectory_alignment"
    threshold: float | None = 0.8

    def score_comparison(self, calls: CallComparison) -> Score:
        pairs = calls.pair_similar_in_order()
        max_length = max(len(calls.expected), len(calls.actual))
        value = sum(calls.get_similarity(*pair) for pair in pairs.items()) / max_length if max_length else 1.0
        mismatches = calls.list_mismatches(pairs)
        return Score(
            value, format_mismatches(mismatches) or Message("The calls are the expected ones."), mismatches=mismatches
        )


class TrajectorySingleToolUse(Metric):
    """The named tool was called at some point in the conversation."""

    name = "trajectory_single_tool_use"
    version = 2
    threshold: float | None = 1.0
    tool_name: str = Field(min_length=1)
    """The tool that must be called."""
    include_nested_calls: bool = False
    """Also count the calls made inside an agent that is used as a tool."""

    def compute_score(self, case: Case, verdicts: Sequence[Verdict]) -> Score:
        called_names = dict.fromkeys(
            call.name for call in (case.all_calls if self.include_nested_calls else case.calls)
        )
        if self.tool_name in called_names:
            return Score(1.0, Message(t"{self.tool_name} was called."))
        if has_unrecorded_calls(case.turns):
            return Score.undecided(UNRECORDED_CALLS)
        return Score(
            0.0, Message(t"{self.tool_name} was not called. Called: {', '.join(called_names) or Message('nothing')}.")
        )

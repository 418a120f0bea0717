"""Base classes of the metrics on expected calls."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator, field_validator

from shinsa.core import (
    Case,
    Message,
    MissingInput,
    Score,
    Status,
    Turn,
    Verdict,
    combine_statuses,
    join_messages,
    suggest_name,
    walk_events,
)
from shinsa.core.options import parse_choice
from shinsa.metrics.base import Metric, build_missing_input_error
from shinsa.metrics.differences import format_mismatches
from shinsa.metrics.tools.argument_matchers import ArgMatcher, ArgsMatcher
from shinsa.metrics.tools.call_comparison import CallComparison, Calls
from shinsa.metrics.turns import score_turns

_MatchName = Literal["EXACT", "IN_ORDER", "ANY_ORDER"]
_MATCH_NAME_BY_NUMBER = {"0": "EXACT", "1": "IN_ORDER", "2": "ANY_ORDER"}
MatchType = Annotated[
    _MatchName, BeforeValidator(lambda value: parse_choice(_MATCH_NAME_BY_NUMBER.get(str(value), value), _MatchName))
]

EXACT_ARGS = ArgsMatcher.model_construct(default_matcher=ArgMatcher.model_construct())


UNRECORDED_CALLS = Message("The tool calls were not recorded, so they cannot be checked.")


def has_unrecorded_calls(turns: Sequence[Turn]) -> bool:
    return any(turn.calls_unknown and not turn.calls for turn in turns)


def skip_implied_expectation(expected: Calls, turns: Sequence[Turn]) -> None:
    """Raises MissingInput for unrecorded calls if `expected` is only the empty list that an ADK file defaults to."""
    if not expected and all(turn.calls_implied for turn in turns):
        raise MissingInput(Message("tool calls were not recorded"))


def has_turn_expectations(case: Case) -> bool:
    return any(turn.expected_calls is not None for turn in case.turns)


def list_unused_matchers(metric_name: str, matcher: ArgsMatcher | None, cases: Sequence[Case]) -> list[str]:
    """Returns a note for each key of `per_arg_matchers` that no expected argument of `cases` has."""
    if matcher is None:
        return []
    scopes: list[Case | Turn] = [*cases, *(turn for case in cases for turn in case.turns)]
    calls = (call for scope in scopes for call in scope.expected_calls or ())
    keys = {key for c in calls for name in c.args for key in (name, f"{c.name}.{name}", f"{c.name}.*")}
    return [
        Message(
            t"{metric_name}: per_arg_matchers: no expected argument matches {key!r}.{suggest_name(key, sorted(keys))}"
        )
        for key in matcher.per_arg_matchers
        if key not in keys
    ]


def score_expectations(
    case: Case, score_conversation: Callable[[], Score], score_turn: Callable[[int], Score]
) -> Score:
    """Scores the calls that are expected of each turn and of the whole conversation, and returns the worse score."""
    if case.expected_calls is None or not case.turns:
        return score_turns(case, score_turn)
    scores = [score_conversation()]
    if has_turn_expectations(case):
        scores.append(score_turns(case, score_turn))
    worst = min(scores, key=lambda score: 2 if score.value is None else score.value)
    status = combine_statuses(score.status for score in scores)
    if worst.value != 0 and status in (Status.ERROR, Status.UNDECIDED) and worst.status is not status:
        worst.status, worst.reason = status, join_messages(" ", (score.reason for score in scores))
        worst.doubt = max(score.doubt or 0 for score in scores)
        worst.value = None if status is Status.ERROR else worst.value
    return worst


class CallMetric(Metric):
    """Compares calls with the expected ones, for each turn or for the whole conversation, as the case specifies."""

    is_adk_criterion: ClassVar[bool] = False
    """If True, a turn from an ADK file is scored as in ADK: it expects no calls unless it specifies some, and parallel
    calls keep their recorded order."""

    include_nested_calls: bool = False
    """Also count the calls made inside an agent that is used as a tool."""

    def build_comparison(self, expected: Calls, actual: Calls) -> CallComparison:
        """The default compares only the tool names."""
        return CallComparison(expected, actual, None)

    def score_comparison(self, calls: CallComparison) -> Score:
        raise NotImplementedError

    def compute_score(self, case: Case, verdicts: Sequence[Verdict]) -> Score:
        return self.score_case(case, self.build_comparison)

    def score_case(self, case: Case, build_comparison: Callable[[Calls, Calls], CallComparison]) -> Score:
        def score_span(expected: Calls, turns: Sequence[Turn]) -> Score:
            if self.lacks_call_records(turns):
                skip_implied_expectation(expected, turns)
                return Score.undecided(UNRECORDED_CALLS, best_value=1.0)
            steps = [step for turn in turns for step in self.list_steps(turn)]
            return self._score_steps(build_comparison(expected, list(chain(*steps))), list(map(len, steps)))

        def score_turn(index: int) -> Score:
            return score_span(self.get_expected_calls(case, case.turns[index]), [case.turns[index]])

        return score_expectations(case, lambda: score_span(case.expected_calls or [], case.turns), score_turn)

    def _score_steps(self, calls: CallComparison, step_sizes: list[int]) -> Score:
        """Reorders the calls of each step to follow the expected ones. Mismatches keep the recorded indexes."""
        if len(calls.actual) == len(step_sizes) or not self.is_order_sensitive:
            return self.score_comparison(calls)
        order = calls.order_parallel_calls(step_sizes)
        score = self.score_comparison(replace(calls, actual=[calls.actual[j] for j in order]))
        description = format_mismatches(score.mismatches)
        for mismatch in score.mismatches:
            if mismatch.field == "order":
                mismatch.actual = order[mismatch.actual - 1] + 1
            elif (mismatch.field, mismatch.kind) == ("call", "extra"):
                mismatch.step = order[mismatch.step or 0]
        score.reason = score.reason.replace(description, format_mismatches(score.mismatches))
        return score

    @property
    def is_order_sensitive(self) -> bool:
        return False

    def lacks_call_records(self, turns: Sequence[Turn]) -> bool:
        return has_unrecorded_calls(turns)

    def get_expected_calls(self, case: Case, turn: Turn) -> Calls:
        if turn.expected_calls is None and not (self.is_adk_criterion and turn.calls_implied):
            raise build_missing_input_error(case, Message("expected calls"))
        return turn.expected_calls or []

    def list_steps(self, turn: Turn) -> list[Calls]:
        """Returns the actual calls of `turn`, grouped by the event that requested them together."""
        events = walk_events(turn.events) if self.include_nested_calls else turn.events
        if self.is_adk_criterion and turn.calls_implied:
            return [[call] for event in events for call in event.calls]
        return [event.calls for event in events if event.calls]


class WholeCallMetric(CallMetric):
    """Treats two calls as equal if the tool name and every argument match."""

    ignore_args: bool = False
    """Compare only the tool names."""
    args_matcher: ArgsMatcher | None = None
    """How arguments are compared. By default they must be equal."""

    @field_validator("args_matcher")
    @classmethod
    def _reject_semantic_matcher(cls, matcher: ArgsMatcher | None) -> ArgsMatcher | None:
        if matcher and matcher.judges:
            raise ValueError(Message("the semantic matcher works only in tool_parameter_match"))
        return matcher

    def list_notes(self, cases: Sequence[Case]) -> list[str]:
        return list_unused_matchers(self.key, self.args_matcher, cases)

    def build_comparison(self, expected: Calls, actual: Calls) -> CallComparison:
        return CallComparison(expected, actual, None if self.ignore_args else self.args_matcher or EXACT_ARGS)

"""Vertex's four metrics on tool calls, from a trace or from JSON strings with `content` and `tool_calls`."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import msgspec

from shinsa.core import Case, Message, NotApplicable, Score, Tool, ToolCall, Turn, Verdict, suggest_name
from shinsa.core.messages import join_sentences
from shinsa.metrics.differences import format_mismatches, truncate_value
from shinsa.metrics.tools.argument_matchers import ArgMatcher, ArgsMatcher
from shinsa.metrics.tools.call_comparison import CallComparison, Calls
from shinsa.metrics.tools.effects import has_failed, is_handoff
from shinsa.metrics.tools.expected_calls import UNRECORDED_CALLS, CallMetric, has_unrecorded_calls
from shinsa.metrics.tools.schemas import find_schema_error
from shinsa.metrics.turns import score_turns


def parse_message_calls(text: str | None) -> Calls | None:
    """Returns the calls in a JSON message, or None if the text is not one."""
    message = _decode_json(text) if text and '"tool_calls"' in text else None
    if not isinstance(message, dict) or "tool_calls" not in message:
        return None
    calls = message["tool_calls"] or []
    return [_parse_call(entry) for entry in (calls if isinstance(calls, list) else [calls])]


def _decode_json(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError, RecursionError:
        return text


def _parse_call(entry: Any) -> ToolCall:
    entry = entry.get("function", entry) if isinstance(entry, dict) else entry
    if not isinstance(entry, dict) or not isinstance(entry.get("name"), str):
        return ToolCall("", raw_args=truncate_value(entry))
    args = entry.get("arguments", entry.get("args"))
    args = _decode_json(args) if isinstance(args, str) else args
    return (
        ToolCall(entry["name"], args)
        if isinstance(args, dict)
        else ToolCall(entry["name"], raw_args=truncate_value(args))
    )


class _ToolCallMetric(CallMetric):
    version = 2
    threshold: float | None = 1.0

    def get_expected_calls(self, case: Case, turn: Turn) -> Calls:
        reference_calls = _parse_reference_calls(turn)
        return (
            super().get_expected_calls(case, turn)
            if reference_calls is None or turn.expected_calls is not None
            else reference_calls
        )

    def list_steps(self, turn: Turn) -> list[Calls]:
        """The calls in a JSON response are ordered, as in Vertex."""
        return super().list_steps(turn) or [[call] for call in parse_message_calls(turn.response) or []]

    def lacks_call_records(self, turns: Sequence[Turn]) -> bool:
        """The response is the record of calls if it is a JSON message, or the reference is one."""
        return any(
            parse_message_calls(turn.response) is None and _parse_reference_calls(turn) is None
            for turn in turns
            if has_unrecorded_calls([turn])
        )


def _parse_reference_calls(turn: Turn) -> Calls | None:
    return next((calls for calls in map(parse_message_calls, turn.references) if calls is not None), None)


class ToolCallValid(_ToolCallMetric):
    """The first call has a name and arguments, and fits the tool's schema where the tools are known."""

    name = "tool_call_valid"
    every_call: bool = False
    """Check every call, not only those of the first step."""

    def compute_score(self, case: Case, verdicts: Sequence[Verdict]) -> Score:
        return score_turns(case, lambda index: self._compute_turn_score(case, case.turns[index]))

    def _compute_turn_score(self, case: Case, turn: Turn) -> Score:
        steps = self.list_steps(turn)
        if not steps:
            if '"tool_calls"' in (turn.response or "") and parse_message_calls(turn.response) is None:
                return Score(0.0, Message("The response is not a JSON object with tool_calls."))
            if turn.expected_calls or _parse_reference_calls(turn) or (case.expected_calls and not case.calls):
                if self.lacks_call_records([turn]):
                    return Score.undecided(UNRECORDED_CALLS, best_value=1.0)
                return Score(0.0, Message("A call was expected, but none was made."))
            raise NotApplicable(Message("no call was made or expected"))
        tools = {tool.name: tool for agent in case.agents for tool in agent.tools}
        for step, call in enumerate(chain(*steps) if self.every_call else steps[0], 1):
            if error := _find_call_error(call, tools):
                return Score(0.0, Message(t"Step {step} ({call.name or Message('unnamed')}): {error}"))
        return Score(1.0, Message("Every call is valid.") if self.every_call else Message("The first call is valid."))


def _find_call_error(call: ToolCall, tools: dict[str, Tool]) -> str | None:
    if not call.name:
        return Message("the call has no name.")
    if call.raw_args is not None:
        return Message(t"the arguments are not a JSON object: {call.raw_args[:120]}")
    if call.name in tools:
        return find_schema_error(tools[call.name], call.args)
    # A tool that returned a result exists, even if the trace omits its declaration.
    if tools and not is_handoff(call.name) and (not call.answered or has_failed(call)):
        return Message(t"no such tool is declared.{suggest_name(call.name, tools)}")
    return None


class ToolNameMatch(_ToolCallMetric):
    """The first call is to the expected tool."""

    name = "tool_name_match"
    every_call: bool = False
    """Check every call, not only those of the first step."""

    @property
    def is_order_sensitive(self) -> bool:
        return True

    def score_comparison(self, calls: CallComparison) -> Score:
        count = None if self.every_call else 1
        calls = self.build_comparison(calls.expected[:count], calls.actual[:count])
        mismatches = calls.list_mismatches(calls.pair_equal_in_order())
        return Score(
            float(not mismatches),
            format_mismatches(mismatches) or Message("The tool is as expected."),
            mismatches=mismatches,
        )


def _score_parameters(calls: CallComparison, matcher: ArgMatcher) -> Score:
    """Scores the matching parameters as a fraction of all expected and actual ones, over the expected calls."""
    expected, actual = calls.expected, calls.actual
    calls = CallComparison(expected, actual, ArgsMatcher(default_matcher=matcher))
    pairs = calls.pair_similar()
    matched_count = total = 0
    for i, call in enumerate(expected):
        # A call without parameters still counts, or omitting it would not lower the score.
        count = len(call.args | (actual[pairs[i]].args if i in pairs else {})) or 1
        total += count
        matched_count += round(count * calls.get_matched_fraction(i, pairs[i])) if i in pairs else 0
    mismatches = calls.list_mismatches(pairs, include_extras=not expected)
    value = matched_count / total if total else float(not actual)
    return Score(
        value,
        join_sentences(Message(t"{matched_count} of {total} parameters match."), format_mismatches(mismatches)),
        mismatches=mismatches,
    )


class ToolParameterKeyMatch(_ToolCallMetric):
    """The share of parameter names that match the expected calls'."""

    name = "tool_parameter_key_match"

    def score_comparison(self, calls: CallComparison) -> Score:
        return _score_parameters(calls, ArgMatcher(type="ignore"))


class ToolParameterKvMatch(_ToolCallMetric):
    """The share of parameters whose name and value match the expected calls'."""

    name = "tool_parameter_kv_match"
    use_strict_string_match: bool = False
    """If false, a string's letter case and surrounding whitespace are ignored."""

    def score_comparison(self, calls: CallComparison) -> Score:
        return _score_parameters(calls, ArgMatcher(type="exact" if self.use_strict_string_match else "casefold"))

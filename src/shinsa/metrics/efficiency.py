"""Metrics of a turn's calls, tokens and duration. They have no threshold by default."""

from collections.abc import Sequence
from typing import ClassVar

from shinsa.core import Case, Message, MissingInput, Score, Turn, Verdict
from shinsa.core.trace import walk_events
from shinsa.metrics.base import Metric
from shinsa.metrics.turns import score_turns


class _EfficiencyMetric(Metric):
    high = None
    lower_is_better = True
    decimals: ClassVar[int | None] = None

    def measure_amount(self, turn: Turn) -> float:
        raise NotImplementedError

    def compute_score(self, case: Case, verdicts: Sequence[Verdict]) -> Score:
        score = score_turns(case, lambda index: Score(float(self.measure_amount(case.turns[index]))))
        if score.value is not None:
            if self.decimals is not None:
                score.value = round(score.value, self.decimals)
            amount, unit = round(score.value, 3), Message(self.unit)
            score.reason = Message(t"{amount:,.10g} {unit} a turn.")
        return score


class ToolCallCount(_EfficiencyMetric):
    """Tool calls in a turn."""

    name = "tool_call_count_v1"
    unit = "calls"
    include_nested_calls: bool = False
    """Also count the calls made inside an agent that is used as a tool."""

    def measure_amount(self, turn: Turn) -> float:
        # Without a threshold, it reports 0 as ADK does.
        if self.threshold is not None and turn.calls_unknown and not turn.calls:
            raise MissingInput(Message("tool calls were not recorded"))
        return len(turn.all_calls if self.include_nested_calls else turn.calls)


class InferenceCallCount(_EfficiencyMetric):
    """Model calls in a turn."""

    name = "inference_call_count_v1"
    unit = "calls"

    def measure_amount(self, turn: Turn) -> float:
        if count := sum(bool(event.usage or event.model) for event in walk_events(turn.events)):
            return count
        raise MissingInput(Message("no model call was recorded"))


class TokenUsage(_EfficiencyMetric):
    """Tokens that the agent's models read and wrote in a turn."""

    name = "token_usage_v1"
    unit = "tokens"

    def measure_amount(self, turn: Turn) -> float:
        if usage := turn.usage:
            return usage.total
        raise MissingInput(Message("no token count was recorded"))


class InvocationDuration(_EfficiencyMetric):
    """Seconds that a turn took."""

    name = "invocation_duration_v1"
    unit = "s"
    decimals = 3

    def measure_amount(self, turn: Turn) -> float:
        if turn.duration is None:
            raise MissingInput(Message("no duration was recorded"))
        return turn.duration

import pytest

from shinsa.core import Case, Event, ToolCall, Turn, Usage
from shinsa.metrics.efficiency import InferenceCallCount, InvocationDuration, TokenUsage, ToolCallCount


@pytest.mark.parametrize("metric", [InferenceCallCount, InvocationDuration, TokenUsage])
def test_unrecorded_amount_is_missing_input(metric):
    score = metric(threshold=10).compute_score(Case("c", [Turn(response="ok")]), [])
    assert (score.value, score.missing_input) == (None, True)
    assert "recorded" in score.reason


def test_nested_agent_tokens_and_model_calls_are_counted():
    nested_event = Event(calls=[ToolCall("search")], usage=Usage(1000, 200))
    case = Case("c", [Turn(events=[Event(calls=[ToolCall("expert", events=[nested_event])], usage=Usage(30, 4))])])
    metrics = TokenUsage(), InferenceCallCount(), ToolCallCount(), ToolCallCount(include_nested_calls=True)
    assert [metric.compute_score(case, []).value for metric in metrics] == [1234, 2, 1, 2]
    assert TokenUsage().compute_score(case, []).reason == "1,234 tokens a turn."

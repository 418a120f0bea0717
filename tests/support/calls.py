"""Case builders for the computed metrics."""

import json

from shinsa.core import Case, Event, ToolCall, Turn


def build_tool_call(name, /, **args):
    return ToolCall(name, args)


def to_tool_calls(calls):
    """Converts `calls`, which are ToolCalls or a string of one-letter tool names, to a list of ToolCalls."""
    return [build_tool_call(item) if isinstance(item, str) else item for item in calls]


def build_turn_with_calls(expected, actual, **fields):
    expected = None if expected is None else to_tool_calls(expected)
    return Turn(
        expected_calls=expected, events=[Event(calls=[call]) for call in to_tool_calls(actual)], response="ok", **fields
    )


def score_calls(metric, expected, actual, **fields):
    return metric.compute_score(Case("case", [build_turn_with_calls(expected, actual)], **fields), [])


def score_text(metric, reference, response):
    references = [reference] if isinstance(reference, str) else reference
    return metric.compute_score(Case("case", [Turn(references=references, response=response)]), [])


def read_jsonl(path):
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]

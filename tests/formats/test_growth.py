"""Counts executed lines instead of measuring time, so that the ratios are deterministic."""

import json
import sys

import pytest

from shinsa.formats.data import read_data

USER = {"role": "user", "content": "q"}


def build_calls(count):
    return [{"id": f"c{index}", "name": "f", "args": {"index": index}} for index in range(count)]


def build_chat_row(count):
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "ok"} for call in reversed(build_calls(count))]
    return [{"messages": [USER, {"role": "assistant", "tool_calls": build_calls(count)}, *results]}]


def build_genai_row(count):
    messages = [USER]
    for call in build_calls(count):
        result = {"id": call["id"], "name": "f", "response": {}}
        messages += [
            {"role": "model", "parts": [{"function_call": call}]},
            {"role": "user", "parts": [{"function_response": result}]},
        ]
    return [{"messages": messages}]


def build_spans(count):
    reply = json.dumps([{"role": "assistant", "tool_calls": build_calls(count)}])
    chat = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": [USER], "gen_ai.output.messages": reply}
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "f", "gen_ai.tool.call.result": "ok"}
    tools = [tool | {"gen_ai.tool.call.id": call["id"]} for call in build_calls(count)]
    return [
        {"span_id": str(index), "name": "span", "parent_id": "0" if index else None, "attributes": attributes}
        for index, attributes in enumerate([chat, *tools])
    ]


def count_executed_lines(items):
    line_count = 0

    def trace(*_):
        nonlocal line_count
        line_count += 1
        return trace

    previous_trace = sys.gettrace()
    sys.settrace(trace)
    try:
        suite = read_data(items)
    finally:
        sys.settrace(previous_trace)
    return line_count, suite.cases[0].calls


@pytest.mark.parametrize("build_items", [build_chat_row, build_genai_row, build_spans])
def test_matching_results_to_calls_is_linear(build_items):
    read_data(build_items(1))
    small_count, _ = count_executed_lines(build_items(30))
    large_count, calls = count_executed_lines(build_items(300))
    assert [call.answered for call in calls] == [True] * 300
    assert large_count <= 11 * small_count

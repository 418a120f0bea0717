import json

import pytest

from shinsa.core import ToolCall
from shinsa.formats.data import read_data

QUESTION = {"role": "user", "parts": [{"type": "text", "content": "q"}]}


def build_text(content):
    return {"type": "text", "content": content}


def build_span(start, attributes, parent=None, *, trace="t", duration=1):
    ids = {"trace_id": trace, "span_id": f"s{start}", "parent_id": parent, "name": "span"}
    return ids | {"start_time": 1.8e9 + start, "end_time": 1.8e9 + start + duration, "attributes": attributes}


def build_chat(parts, inputs=(QUESTION,), **message):
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": json.dumps(inputs),
        "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": parts} | message]),
    }


def read_turn(*spans):
    [case] = read_data(list(spans)).cases
    assert case.fault is None
    return case.turns[-1]


def test_server_tools_are_separate_steps_before_the_response():
    parts = []
    for query in "ab":
        parts += [
            {"type": "server_tool_call", "id": query, "server_tool_call": {"type": "search", "query": query}},
            {
                "type": "server_tool_call_response",
                "id": query,
                "server_tool_call_response": {"type": "search", "hits": 1},
            },
        ]
    turn = read_turn(build_span(1, build_chat([build_text("Searching."), *parts, build_text("Found.")])))
    assert (turn.notes, turn.response) == (["Searching."], "Found.")
    assert [event.calls for event in turn.events if event.calls] == [
        [ToolCall("search", {"query": query}, query, {"hits": 1}, answered=True)] for query in "ab"
    ]


def test_optional_roles_parts_and_names_are_accepted():
    inputs = [{"parts": [build_text("a")]}, {"role": "customer", "parts": [build_text("b")]}]
    turn = read_turn(build_span(1, build_chat([{"type": "tool_call", "id": "c"}], inputs, role=None)))
    assert (turn.prompt, turn.calls[0].name) == ("b", "unknown")


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        (build_chat([], finish_reason="content_filter"), ("", "content_filter")),
        (build_chat([build_text("a")], finish_reason="error"), ("a", "error")),
        (build_chat([build_text("a")]) | {"gen_ai.response.finish_reasons": ["length"]}, ("a", "length")),
        (build_chat([build_text("a")], finish_reason="stop"), ("a", None)),
    ],
)
def test_finish_reasons_are_read_from_spans(attributes, expected):
    turn = read_turn(build_span(1, attributes))
    assert (turn.response, turn.finish_reason) == expected


def test_an_unreadable_span_is_a_fault_of_its_own_case():
    valid = build_span(1, build_chat([build_text("a")]), trace="valid")
    suite = read_data([valid, build_span(1, build_chat([], inputs=[5]), trace="invalid")])
    assert [case.fault is None for case in suite.cases] == [True, False]
    assert "must be an object" in suite.cases[1].fault


def test_realtime_parts_and_documents_without_text():
    inputs = [
        {"role": "user", "parts": [{"type": "blob", "modality": "audio"}, {"type": "transcription", "content": "q"}]}
    ]
    chat = build_chat([{"type": "compaction", "content": "summary"}, build_text("a")], inputs)
    documents = [{"id": "d1", "score": 0.9}, {"id": "d2", "content": "text"}]
    turn = read_turn(
        build_span(1, {"gen_ai.operation.name": "retrieval", "gen_ai.retrieval.documents": json.dumps(documents)}),
        build_span(2, chat | {"gen_ai.operation.name": "realtime_inference"}),
    )
    assert (turn.prompt, turn.media, turn.response, turn.events[0].grounding) == ("q", [], "a", ["text"])


def test_concurrent_tool_spans_are_one_step():
    tools = [
        build_span(start, {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}, duration=2)
        for start, name in ((1, "a"), (2, "b"), (5, "c"))
    ]
    turn = read_turn(*tools, build_span(9, build_chat([build_text("a")])))
    assert [[call.name for call in event.calls] for event in turn.events if event.calls] == [["a", "b"], ["c"]]


def test_calls_are_unknown_without_model_or_tool_spans():
    chain = {"openinference.span.kind": "CHAIN", "input.value": "q", "output.value": "a"}
    assert read_turn(build_span(1, chain)).calls_unknown
    assert not read_turn(build_span(1, build_chat([build_text("a")]))).calls_unknown


def test_smolagents_code_agent():
    def build_model(inputs, output):
        attributes = {"openinference.span.kind": "LLM", "llm.output_messages.0.message.content": output}
        for index, (role, content) in enumerate(inputs):
            prefix = f"llm.input_messages.{index}.message"
            attributes |= {f"{prefix}.role": role, f"{prefix}.content": content}
        return attributes

    def build_tool(name, parameter, value, output):
        return {
            "openinference.span.kind": "TOOL",
            "tool.name": name,
            "tool.parameters": json.dumps({parameter: {"type": "string"}}),
            "input.value": json.dumps({"args": [value], "kwargs": {}, "sanitize_inputs_outputs": False}),
            "output.value": output,
        }

    task = ("user", "New task:\nFare to Nara?")
    call_text = "Calling tools:\n[{'id': 'c1', 'function': {'name': 'python_interpreter', 'arguments': 'get_fare()'}}]"
    history = [task, ("tool-call", call_text), ("tool-response", "Observation:\n720")]
    turn = read_turn(
        build_span(0, {"openinference.span.kind": "AGENT", "input.value": '{"task": "Fare to Nara?"}'}, duration=9),
        build_span(1, build_model([task], "get_fare('Nara')"), "s0"),
        build_span(2, build_tool("get_fare", "city", "Nara", "720"), "s0"),
        build_span(3, build_model(history, "final_answer('720 yen')"), "s0"),
        build_span(4, build_tool("final_answer", "answer", "720 yen", "720 yen"), "s0"),
    )
    assert (turn.prompt, turn.response) == ("Fare to Nara?", "720 yen")
    assert turn.calls[0] == ToolCall("get_fare", {"city": "Nara"}, result="720", answered=True)

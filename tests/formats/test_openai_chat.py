import pytest

from shinsa.core import Event, InputError, Media, Tool, ToolCall, Turn
from shinsa.formats.messages.openai_chat import read_messages, read_tools, write_messages

USER_MESSAGE = {"role": "user", "content": "天気は?"}
ASSISTANT_MESSAGE = {"role": "assistant", "content": "晴れ"}
CITY = {"city": "東京"}


def build_call_message(*calls):
    tool_calls = [
        {"id": id_, "type": "function", "function": {"name": name, "arguments": args}} for id_, name, args in calls
    ]
    return {"role": "assistant", "content": None, "tool_calls": tool_calls}


MESSAGES_BY_FORMAT = {
    "chat": [
        USER_MESSAGE,
        build_call_message(("1", "sky", '{"city": "東京"}')),
        {"role": "tool", "tool_call_id": "1", "content": "sun"},
        ASSISTANT_MESSAGE,
    ],
    "legacy": [
        USER_MESSAGE,
        {"role": "assistant", "function_call": {"name": "sky", "arguments": '{"city": "東京"}'}},
        {"role": "function", "name": "sky", "content": "sun"},
        ASSISTANT_MESSAGE,
    ],
    "responses": [
        {"role": "user", "content": [{"type": "input_text", "text": "天気は?"}]},
        {"type": "reasoning", "summary": []},
        {"type": "function_call", "id": "fc", "call_id": "1", "name": "sky", "arguments": '{"city": "東京"}'},
        {"type": "function_call_output", "call_id": "1", "output": "sun"},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "晴れ"}]},
    ],
    "anthropic": [
        USER_MESSAGE,
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "hm"},
                {"type": "tool_use", "id": "1", "name": "sky", "input": CITY},
            ],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "sun"}]}],
        },
        ASSISTANT_MESSAGE,
    ],
    "bedrock": [
        {"role": "user", "content": [{"text": "天気は?"}]},
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": "1", "name": "sky", "input": CITY}}]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": "1", "content": [{"text": "sun"}]}}]},
        ASSISTANT_MESSAGE,
    ],
    "langchain": [
        {"type": "human", "data": {"content": "天気は?"}},
        {
            "id": ["langchain", "AIMessage"],
            "kwargs": {"content": "", "tool_calls": [{"id": "1", "name": "sky", "args": CITY}]},
        },
        {"type": "tool", "tool_call_id": "1", "id": "other", "content": "sun"},
        ["ai", "晴れ"],
    ],
}


@pytest.mark.parametrize("name", MESSAGES_BY_FORMAT)
def test_every_chat_format_gives_the_same_turn(name):
    system, [turn] = read_messages([{"role": "developer", "content": "Be brief."}, *MESSAGES_BY_FORMAT[name]])
    assert (system, turn.prompt, turn.response, turn.notes) == ("Be brief.", "天気は?", "晴れ", [])
    assert [(call.name, call.args, call.result, call.answered) for call in turn.calls] == [("sky", CITY, "sun", True)]


def test_results_match_calls_by_id_or_by_order():
    def read_results(calls, *ids):
        replies = [{"role": "tool", "tool_call_id": id_, "content": f'{{"n": {n}}}'} for n, id_ in enumerate(ids)]
        return [call.result for call in read_messages([USER_MESSAGE, calls, *replies])[1][0].calls]

    two_calls = build_call_message(("a", "f", ""), ("b", "f", ""))
    assert read_results(two_calls, "b", "a") == [{"n": 1}, {"n": 0}]
    assert read_results(two_calls, None, None) == [{"n": 0}, {"n": 1}]
    assert read_results(two_calls, "b") == [None, {"n": 0}]


def test_unmatched_result_becomes_grounding():
    [turn] = read_messages([USER_MESSAGE, {"role": "tool", "name": "sky", "content": "sun"}, ASSISTANT_MESSAGE])[1]
    assert turn.events == [Event(grounding={"tool": "sky", "result": "sun"})]


@pytest.mark.parametrize("raw_args", ['{"city": "東', "[1]", "{'city': 1}"])
def test_non_object_arguments_are_stored_in_raw_args(raw_args):
    [turn] = read_messages([USER_MESSAGE, build_call_message(("1", "sky", raw_args))])[1]
    assert (turn.calls, turn.response) == ([ToolCall("sky", id="1", raw_args=raw_args)], "")


def test_consecutive_user_messages_form_one_turn():
    turns = read_messages([ASSISTANT_MESSAGE, USER_MESSAGE, USER_MESSAGE, ASSISTANT_MESSAGE, USER_MESSAGE])[1]
    assert [(t.prompt, t.response) for t in turns] == [("", "晴れ"), ("天気は?\n\n天気は?", "晴れ"), ("天気は?", None)]


def test_turns_round_trip_through_messages():
    media = [
        Media.from_bytes(b"\xff\xfe", "image/png"),
        Media("image/png", uri="https://example.com/a.png"),
        Media.from_bytes(b"RIFF", "audio/wav"),
        Media.from_bytes(b"%PDF", "application/pdf"),
    ]
    event = Event(text="調べます", calls=[ToolCall("sky", CITY, "1", {"sky": "晴"}, True)])
    turns = [Turn("見て", media, events=[event], response="晴れ"), Turn("次")]
    assert read_messages(write_messages(turns)) == ("", turns)


def test_written_calls_all_have_ids_and_results():
    _, call_message, *results = write_messages(
        [Turn("a", events=[Event(calls=[ToolCall("f"), ToolCall("g", error="down")])])]
    )
    ids = [call["id"] for call in call_message["tool_calls"]]
    assert len(set(ids)) == 2
    assert [(result["tool_call_id"], result["content"]) for result in results] == [(ids[0], ""), (ids[1], "down")]


def test_reads_tool_declarations():
    schema = {"type": "object", "properties": {"type": {"type": "number"}}}
    declarations = [
        {"type": "function", "function": {"name": "a", "parameters": schema}},
        {"name": "b", "inputSchema": schema, "annotations": {"readOnlyHint": True}},
        {"name": "c", "parameters": {"type": "dict", "properties": {"type": {"type": "float"}}}},
        {"type": "web_search"},
    ]
    expected = [Tool("a", "", schema), Tool("b", "", schema, True), Tool("c", "", schema), Tool("web_search")]
    assert read_tools(declarations, "tools") == expected


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"role": "asistant", "content": "a"}, "unknown role 'asistant'. Did you mean 'assistant'"),
        ({"content": "a"}, "a message needs a role"),
        ({"role": "assistant", "tool_calls": [{}]}, r"tool_calls\[0\]: a call needs a name"),
        ({"role": "user", "content": [{"type": "image_url", "image_url": "data:image/png;base64,*"}]}, "not base64"),
    ],
)
def test_invalid_message_error_names_the_location_and_cause(message, cause):
    with pytest.raises(InputError, match=rf"^messages\[1\]: .*{cause}"):
        read_messages([USER_MESSAGE, message])

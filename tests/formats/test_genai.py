import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shinsa.core import Event, InputError, Media, Tool, ToolCall, Turn, Usage
from shinsa.formats.messages import genai


def build_event(*parts, author="root", **fields):
    return {"author": author, "content": {"parts": list(parts)}} | fields


def build_call(name, **fields):
    return {"functionCall": {"name": name} | fields}


def build_result(name, response, **fields):
    return {"functionResponse": {"name": name, "response": response} | fields}


def read_turn(*events):
    turn = Turn()
    genai.read_events(turn, events)
    return turn


@given(st.binary(), st.sampled_from([base64.b64encode, base64.urlsafe_b64encode]), st.booleans())
def test_both_base64_alphabets_are_read(data, encode, padded):
    encoded = encode(data).decode()
    blob = {"mimeType": "image/png", "data": encoded if padded else encoded.rstrip("=")}
    turn = genai.read_message({"parts": [{"inlineData": blob}]})
    assert turn.media[0].read() == data
    assert genai.read_message(genai.write_message(turn)) == turn


def test_message_preserves_part_order_and_video_metadata():
    video = {"file_data": {"mime_type": "video/mp4", "file_uri": "gs://b/v.mp4"}, "video_metadata": {"fps": 2}}
    content = {"role": "user", "parts": [{"text": "前"}, video, {"text": "後"}]}
    turn = genai.read_message(content)
    assert (turn.prompt, turn.media) == ("前\n後", [Media("video/mp4", uri="gs://b/v.mp4")])
    assert genai.write_message(turn) == content
    assert genai.read_message({"parts": [{"text": "a", "thought": None}]}) == Turn("a")


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        ({"txt": "a"}, "Did you mean 'text'"),
        ({"image": "a.png"}, "a part needs text"),
        ({"text": 3}, r"parts\[0\]: text: must be text"),
        ({"inline_data": {"mime_type": "image/png", "data": "photo.png"}}, "is not base64"),
    ],
)
def test_invalid_part_error_names_the_cause(part, cause):
    with pytest.raises(InputError, match=cause):
        genai.read_message({"parts": [part]})


def test_the_last_final_text_is_the_answer():
    turn = read_turn(
        build_event({"text": "hi"}, author="user"),
        build_event({"text": "下書き"}, author="writer"),
        build_event({"text": "答"}, partial=True),
        build_event({"text": "hm", "thought": True}, {"text": "答え"}, {"text": "です"}, modelVersion="m"),
        build_event({"text": "only a thought", "thought": True}),
        build_event({"text": "調べます"}, build_call("transfer_to_agent")),
    )
    assert (turn.response, turn.author, turn.notes) == ("答え\nです", "root", ["下書き", "調べます"])
    assert turn.events[1] == Event("root", model="m")


def test_an_error_or_a_code_result_is_never_the_answer():
    failure = {"author": "root", "errorCode": "SAFETY", "errorMessage": "blocked"}
    turn = read_turn(build_event({"text": "1+1"}, {"codeExecutionResult": {"output": "2"}}), failure)
    assert (turn.response, turn.events[0].grounding) == ("", {"code_execution_result": {"output": "2"}})
    assert genai.get_event_error(failure) == "SAFETY: blocked"


def test_a_long_running_call_ends_the_turn():
    turn = read_turn(build_event({"text": "承認待ち"}, build_call("approve", id="1"), longRunningToolIds=["1"]))
    assert (turn.response, turn.calls) == ("承認待ち", [ToolCall("approve", id="1")])


def test_results_without_ids_match_calls_by_name_and_order():
    turn = read_turn(
        build_event(
            build_call("f", args={"cityName": "a"}),
            build_call("g"),
            build_call("f"),
            build_call("adk_request_confirmation"),
        ),
        build_event(build_result("g", {"n": 0}), build_result("f", {"n": 1}), build_result("f", {"n": 2})),
        build_event(build_result("adk_request_confirmation", {}), build_result("earlier", {"n": 3})),
    )
    assert [(c.name, c.args, c.result["n"]) for c in turn.calls] == [
        ("f", {"cityName": "a"}, 1),
        ("g", {}, 0),
        ("f", {}, 2),
    ]
    assert turn.events[-1].grounding == {"tool": "earlier", "result": {"n": 3}}


def test_usage_ignores_the_providers_total():
    counts = {"promptTokenCount": 10, "toolUsePromptTokenCount": 1, "candidatesTokenCount": 5, "thoughtsTokenCount": 2}
    assert read_turn(build_event(usageMetadata=counts | {"totalTokenCount": 99})).usage == Usage(11, 7, 0, 2)


def test_events_round_trip_with_extension_fields():
    nested_event = Event("helper", calls=[ToolCall("count", result={"n": 1}, answered=True)])
    calls = [
        ToolCall("helper", {"q": "東京"}, "1", {"ok": True}, True, events=[nested_event]),
        ToolCall("f", error="boom"),
    ]
    turn = Turn(events=[Event("root", "…", calls, grounding=["doc"], usage=Usage(3, 4, 1, 2), model="m")])
    assert read_turn(*genai.write_events(turn)).events == turn.events


def test_a_genai_schema_becomes_a_json_schema():
    properties = {
        "min_items": {"type": "ARRAY", "minItems": "1", "items": {"type": "STRING", "nullable": True}},
        "stars": {"type": "INTEGER", "enum": ["3", "5"]},
    }
    function = {"name": "find", "parameters": {"type": "OBJECT", "properties": properties, "any_of": None}}
    find, search = genai.read_tools([{"functionDeclarations": [function]}, {"googleSearch": {}}])
    assert search == Tool("google_search")
    assert find.parameters == {
        "type": "object",
        "properties": {
            "min_items": {"type": "array", "minItems": 1, "items": {"type": ["string", "null"]}},
            "stars": {"type": "integer", "enum": [3, 5]},
        },
    }

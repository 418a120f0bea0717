import json
import os

import pytest
from support.model_calls import CHAT, QUESTION, SCHEMA, VERDICT, ModelCaller
from support.model_server import (
    ModelServer,
    RawResponse,
    TruncatedSample,
    build_error_response,
    get_request_schema,
    get_request_text,
    make_sequential_script,
)

from shinsa.core import Media, ModelError, RunStopped, Usage
from shinsa.models.prompt import Prompt
from shinsa.models.replies import parse_json


def get_json_mode(request):
    modes = ["schema"] * ("response_format" in request) + ["tool"] * ("tools" in request)
    return "+".join(modes + ["text"] * ("JSON Schema" in get_request_text(request)))


def test_custom_endpoint_needs_no_key():
    with ModelServer() as server:
        os.environ["OPENAI_BASE_URL"] = server.url
        reply = ModelCaller(None, "openai/Qwen3-72B").ask(samples=3)
    assert [json.loads(sample) for sample in reply.samples] == [VERDICT] * 3
    assert reply.usage == Usage(100, 30)
    assert server.requests == [
        {
            "model": "Qwen3-72B",
            "messages": [
                {"role": "system", "content": QUESTION.system},
                {"role": "user", "content": "東京は晴れです。"},
            ],
            "n": 3,
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "reply", "strict": True, "schema": SCHEMA | {"additionalProperties": False}},
            },
        }
    ]
    assert server.headers[0]["content-type"] == "application/json"


def test_a_schema_with_an_optional_property_is_not_called_strict():
    with ModelServer() as server:
        ModelCaller(server).ask(Prompt("", ["x"], SCHEMA | {"required": ["verdict"]}))
    assert server.requests[0]["response_format"]["json_schema"]["strict"] is False


@pytest.mark.parametrize(("name", "limit"), [("qwen", "max_tokens"), ("gpt-5-mini", "max_completion_tokens")])
def test_settings_are_mapped_to_openai_names(name, limit):
    settings = {"temperature": 0, "max_output_tokens": 99, "stop_sequences": ["x"], "extra_body": {"min_p": 0.1}}
    settings["thinking_config"] = {"thinkingLevel": "LOW", "includeThoughts": True}
    with ModelServer() as server:
        ModelCaller(server, f"openai/{name}", settings=settings).ask(CHAT)
    sent = {key: value for key, value in server.requests[0].items() if key not in ("model", "messages")}
    assert sent == {"temperature": 0, limit: 99, "stop": ["x"], "min_p": 0.1, "reasoning_effort": "low"}


def test_rejected_max_tokens_falls_back_to_max_completion_tokens():
    message = (
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
    )
    with ModelServer(lambda request: build_error_response(400, message) if "max_tokens" in request else None) as server:
        ModelCaller(server, settings={"max_output_tokens": 99}).ask_sequentially([CHAT] * 2)
    assert [request.get("max_completion_tokens") for request in server.requests] == [None, 99, 99]


def test_invalid_setting_value_stops_run():
    refusal = build_error_response(400, "Invalid 'temperature': expected a value of at least 0.1.")
    with ModelServer(lambda _: refusal) as server, pytest.raises(RunStopped, match="rejected the setting temperature"):
        ModelCaller(server, settings={"temperature": 0}).ask()


def test_media_is_sent_as_ordered_parts():
    png, pdf = Media.from_bytes(b"png", "image/png"), Media.from_bytes(b"pdf", "application/pdf")
    linked, note = (
        Media("image/jpeg", uri="https://example.invalid/a.jpg"),
        Media.from_bytes("狐".encode(), "text/plain"),
    )
    with ModelServer() as server:
        ModelCaller(server).ask(Prompt("", ["a", png, pdf, linked, "b", note]))
    assert server.requests[0]["messages"][0]["content"] == [
        {"type": "text", "text": "a"},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,cG5n"}},
        {"type": "file", "file": {"filename": "document.pdf", "file_data": "data:application/pdf;base64,cGRm"}},
        {"type": "image_url", "image_url": {"url": linked.uri}},
        {"type": "text", "text": 'b"狐"'},
    ]


@pytest.mark.parametrize("media", [Media.from_bytes(b"mp4", "video/mp4"), Media("image/png", uri="file:///a.png")])
def test_unsupported_media_raises_model_error(media):
    with ModelServer() as server, pytest.raises(ModelError, match=media.mime_type):
        ModelCaller(server).ask(Prompt("", ["a", media]))
    assert not server.requests


@pytest.mark.parametrize(
    ("rejected_fields", "expected_modes"),
    [
        ({"response_format"}, ["schema", "tool", "tool"]),
        ({"response_format", "tools"}, ["schema", "tool", "text", "text"]),
    ],
)
def test_json_mode_falls_back_from_schema_to_tool_to_text_once(rejected_fields, expected_modes):
    def reply(request):
        return (
            build_error_response(400, f"{min(fields)} is not supported")
            if (fields := rejected_fields & request.keys())
            else VERDICT
        )

    with ModelServer(reply) as server:
        replies = ModelCaller(server).ask_concurrently([QUESTION] * 2)
    assert [json.loads(reply.samples[0]) for reply in replies] == [VERDICT] * 2
    assert [get_json_mode(request) for request in server.requests] == expected_modes


def test_ignored_schema_is_added_to_prompt():
    with ModelServer(
        lambda r: f"Sure: {json.dumps(VERDICT)}" if "text" in get_json_mode(r) else "It is fine."
    ) as server:
        replies = ModelCaller(server).ask_sequentially([QUESTION] * 2)
    assert [parse_json(reply.samples[0]) for reply in replies] == [VERDICT] * 2
    assert [get_json_mode(request) for request in server.requests] == ["schema", "tool", "schema+text", "schema+text"]


def test_verified_json_mode_survives_invalid_reply_and_complex_schema():
    with ModelServer(
        make_sequential_script(None, "plain", build_error_response(400, "Invalid schema: too many properties"))
    ) as server:
        ModelCaller(server).ask_sequentially([QUESTION] * 4)
    assert [get_json_mode(request) for request in server.requests] == ["schema", "schema", "schema", "tool", "schema"]
    assert get_request_schema(server.requests[3]) == SCHEMA


@pytest.mark.parametrize(
    "response",
    [
        [VERDICT],
        build_error_response(400, "'n' : number must be at most 1"),
        build_error_response(400, "n_cmpl cannot be greater than the slots"),
    ],
)
def test_max_samples_drops_when_n_is_ignored_or_refused(response):
    with ModelServer(lambda request: response if "n" in request else None) as server:
        caller = ModelCaller(server)
        replies = caller.ask_sequentially([QUESTION] * 2, samples=3)
    assert [len(reply.samples) for reply in replies] == [1, 1]
    assert caller.model.max_samples == 1
    assert sum("n" in request for request in server.requests) == 1


def test_system_prompt_moves_to_user_message_if_role_is_rejected():
    with ModelServer(
        lambda r: build_error_response(400, "System role not supported") if len(r["messages"]) > 1 else None
    ) as server:
        ModelCaller(server).ask()
    assert get_request_text(server.requests[-1]) == "Judge the answer.\n\n東京は晴れです。"


def test_truncated_reply_is_billed_and_retried_with_higher_max_tokens():
    with ModelServer(
        lambda request: TruncatedSample('{"reason": "ha') if request["max_tokens"] < 1000 else None
    ) as server:
        caller = ModelCaller(server, settings={"max_output_tokens": 20})
        first, _ = caller.ask_sequentially([QUESTION] * 2)
    assert [request["max_tokens"] for request in server.requests] == [20, 1500, 1500]
    assert first.usage == Usage(200, 20)
    assert sum(spend.calls for spend in caller.spends) == 3


def test_repeated_truncation_raises_model_error():
    with (
        ModelServer(lambda _: TruncatedSample("{")) as server,
        pytest.raises(ModelError, match="reached the output token limit"),
    ):
        ModelCaller(server).ask()
    assert len(server.requests) == 3


def test_complete_samples_are_kept_when_one_is_truncated():
    with ModelServer(lambda _: [VERDICT, TruncatedSample("{"), VERDICT]) as server:
        caller = ModelCaller(server)
        assert len(caller.ask(samples=3).samples) == 2
    assert caller.model.max_samples > 1


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"message": {"content": None, "refusal": "I cannot."}}, "blocked.*I cannot"),
        ({"message": {"content": "half"}, "finish_reason": "content_filter"}, "blocked.*content filter"),
        ({"message": {"content": "<think>only thoughts</think>"}}, "empty reply"),
    ],
)
def test_blocked_or_empty_reply_raises_model_error(choice, message):
    with (
        ModelServer(lambda _: RawResponse(200, {"choices": [choice]})) as server,
        pytest.raises(ModelError, match=message),
    ):
        ModelCaller(server).ask(CHAT)


def test_prompt_truncated_by_ollama_raises_model_error():
    body = {"system_fingerprint": "fp_ollama", "choices": [], "usage": {"prompt_tokens": 2050}}
    with ModelServer(lambda _: RawResponse(200, body)) as server, pytest.raises(ModelError, match="ollama/NAME"):
        ModelCaller(server).ask(Prompt("", ["word " * 10_000]))


@pytest.mark.parametrize("image_tokens", [0, 64])
def test_silently_dropped_images_are_detected(image_tokens):
    def reply(request):
        tokens = 30 + image_tokens * (len(request["messages"][0]["content"]) - 1)
        choices = [{"message": {"content": "Red."}}]
        return RawResponse(200, {"model": "judge@main", "choices": choices, "usage": {"prompt_tokens": tokens}})

    with ModelServer(reply) as server:
        outcomes = ModelCaller(server).ask_concurrently(
            [Prompt("", ["Colour?", Media.from_bytes(b"png", "image/png")])] * 2
        )
    assert ["accepts only text" in str(outcome) for outcome in outcomes] == [not image_tokens] * 2
    assert sum(request.get("max_tokens") == 1 for request in server.requests) == 1


def test_repetitive_reply_does_not_raise_max_tokens():
    looping = TruncatedSample('{"reason": "' + "回答は参照と一致しています。" * 200)
    with ModelServer(lambda _: looping) as server, pytest.raises(ModelError, match="repetitive text"):
        ModelCaller(server).ask()
    assert [request.get("max_tokens") for request in server.requests] == [None, None]


def test_similar_verdicts_are_not_classified_as_repetition():
    long = json.dumps({f"q{number}": {"reason": "The tool result agrees.", "verdict": "yes"} for number in range(60)})
    with ModelServer(make_sequential_script(TruncatedSample(long[:-9]))) as server:
        ModelCaller(server).ask()
    assert server.requests[1]["max_tokens"] == 1500


def test_localhost_bypasses_proxy():
    with ModelServer() as proxy, ModelServer() as server:
        os.environ.update(http_proxy=proxy.url.removesuffix("/v1"), no_proxy="")
        ModelCaller(server).ask()
    assert (len(proxy.requests), len(server.requests)) == (0, 1)

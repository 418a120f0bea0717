"""Gemini, Anthropic and Ollama, through their SDKs."""

import base64
import json
import os
import threading
import time

import pytest
from support.model_calls import CHAT, QUESTION, SCHEMA, VERDICT, ModelCaller, build_timing
from support.model_server import HANG, ModelServer, RawResponse, TruncatedSample, make_sequential_script
from support.provider_servers import (
    AnthropicServer,
    GeminiServer,
    OllamaServer,
    build_anthropic_error,
    build_google_error,
)

from shinsa.core import Media, ModelError, RunStopped, Usage
from shinsa.models.prompt import Prompt
from shinsa.models.providers import gemini

GEMINI, CLAUDE, OLLAMA = "gemini-2.5-flash", "anthropic/claude-haiku-4-5", "ollama_chat/tiny"
PNG = Media.from_bytes(b"png", "image/png")
VIDEO = Media.from_bytes(b"a long video", "video/mp4")
PROVIDER_SERVERS = [
    (GEMINI, GeminiServer),
    (CLAUDE, AnthropicServer),
    (OLLAMA, OllamaServer),
    ("openai/x", ModelServer),
]


@pytest.mark.parametrize(("name", "server_class"), PROVIDER_SERVERS)
def test_transient_errors_and_truncated_replies_are_retried(name, server_class):
    with server_class(make_sequential_script(503, 429, RawResponse(200, b'{"half'), TruncatedSample("{"))) as server:
        assert json.loads(ModelCaller(server, name).ask().samples[0]) == VERDICT
    assert len(server.requests) == 5


@pytest.mark.parametrize(("name", "server_class"), PROVIDER_SERVERS)
def test_a_permanent_error_is_sent_once(name, server_class):
    with server_class(lambda _: 400) as server, pytest.raises(ModelError, match=r"HTTP 400: .*Scripted error"):
        ModelCaller(server, name).ask()
    assert len(server.requests) == 1


@pytest.mark.parametrize(("name", "server_class"), PROVIDER_SERVERS)
def test_a_refused_connection_stops_the_run(name, server_class):
    with server_class() as server:
        caller = ModelCaller(server, name, build_timing(unreachable_timeout=0.02, probe_timeout=0.03))
    with pytest.raises(RunStopped, match=f"{server.url} failed on every call.*onnect"):
        caller.ask()


@pytest.mark.parametrize(("name", "server_class"), PROVIDER_SERVERS)
def test_an_attempt_has_a_deadline(name, server_class):
    with server_class(make_sequential_script(None, HANG)) as server:
        assert len(ModelCaller(server, name, timeout=0.3).ask_sequentially([CHAT] * 2)) == 2


@pytest.mark.parametrize(("name", "server_class"), PROVIDER_SERVERS)
def test_a_redirect_is_not_followed(name, server_class):
    def redirect(request):
        return RawResponse(307, {}, {"Location": other.url + server.paths[0]})

    with server_class() as other, server_class(redirect) as server, pytest.raises(RunStopped, match="HTTP 307"):
        ModelCaller(server, name).ask()
    assert not other.requests


def test_gemini_request_and_usage():
    settings = {"temperature": 0.5, "thinking_config": {"thinking_budget": 0}}
    settings["safety_settings"] = [{"category": "HARM_CATEGORY_HARASSMENT", "threshold": "OFF"}]
    linked = Media("video/mp4", uri="gs://bucket/a.mp4")
    with GeminiServer() as server:
        os.environ.update(GOOGLE_GEMINI_BASE_URL=server.url, GEMINI_API_KEY="the-key")
        reply = ModelCaller(None, GEMINI, settings=settings).ask(Prompt("Judge.", ["見て", PNG, linked], SCHEMA), 3)
    assert [json.loads(sample) for sample in reply.samples] == [VERDICT] * 3
    assert reply.usage == Usage(100, 35, thoughts=5)
    assert server.paths == ["/v1beta/models/gemini-2.5-flash:generateContent"]
    assert server.headers[0]["x-goog-api-key"] == "the-key"
    (request,) = server.requests
    assert request["systemInstruction"]["parts"] == [{"text": "Judge."}]
    assert request["safetySettings"] == settings["safety_settings"]
    text, image, video = request["contents"][0]["parts"]
    assert text == {"text": "見て"}
    assert base64.b64decode(image["inlineData"]["data"]) == b"png"
    assert linked.uri in video["fileData"].values()
    config = request["generationConfig"]
    assert (config["temperature"], config["candidateCount"], *config["thinkingConfig"].values()) == (0.5, 3, 0)
    assert config["responseJsonSchema"] == SCHEMA | {"propertyOrdering": ["reason", "verdict"]}


def test_vertex_with_a_key():
    with GeminiServer() as server:
        os.environ.update(GOOGLE_VERTEX_BASE_URL=server.url, GOOGLE_API_KEY="k", GOOGLE_GENAI_USE_VERTEXAI="true")
        ModelCaller(None, GEMINI).ask()
    assert server.paths == ["/v1beta1/publishers/google/models/gemini-2.5-flash:generateContent"]


def test_vertex_without_credentials_stops_the_run(tmp_path):
    os.environ.update(GOOGLE_CLOUD_PROJECT="p", GOOGLE_APPLICATION_CREDENTIALS=str(tmp_path / "missing.json"))
    with GeminiServer() as server, pytest.raises(RunStopped, match="application-default login"):
        os.environ["GOOGLE_VERTEX_BASE_URL"] = server.url
        ModelCaller(None, f"vertex_ai/{GEMINI}").ask()


def test_gemini_disables_unsupported_features():
    errors = ["Multiple candidates is not enabled", "Developer instruction is not enabled", "JSON mode is not enabled"]
    with GeminiServer(
        make_sequential_script(*(build_google_error(400, "INVALID_ARGUMENT", message) for message in errors), VERDICT)
    ) as server:
        ModelCaller(server, "gemma-3-27b-it").ask(samples=3)
    last = server.requests[-1]
    assert not last.get("generationConfig") and "systemInstruction" not in last
    assert last["contents"][0]["parts"][0]["text"].startswith(
        "Judge the answer.\n\n東京は晴れです。\n\nReply with JSON"
    )


@pytest.mark.parametrize(
    "body", [{"promptFeedback": {"blockReason": "SAFETY"}}, {"candidates": [{"finishReason": "SAFETY"}]}]
)
def test_gemini_blocks(body):
    with GeminiServer(lambda _: RawResponse(200, body)) as server, pytest.raises(ModelError, match=r"blocked.*SAFETY"):
        ModelCaller(server, GEMINI).ask()
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "message", ["Request contains an invalid argument.", "The specified schema has too many states for serving."]
)
def test_oversized_gemini_schema_moves_to_prompt_for_one_request(message):
    with GeminiServer(make_sequential_script(build_google_error(400, "INVALID_ARGUMENT", message), VERDICT)) as server:
        replies = ModelCaller(server, GEMINI).ask_sequentially([QUESTION] * 2)
    assert [json.loads(reply.samples[0]) for reply in replies] == [VERDICT] * 2
    assert [bool(server.schema(request)) for request in server.requests] == [True, False, True]


def test_a_request_that_gemini_refuses_without_its_schema_too_is_an_error():
    refusal = build_google_error(400, "INVALID_ARGUMENT", "Request contains an invalid argument.")
    with GeminiServer(lambda _: refusal) as server, pytest.raises(ModelError, match="invalid argument"):
        ModelCaller(server, GEMINI).ask()
    assert len(server.requests) == 2


def test_gemini_limit_spent_on_thoughts_counts_as_truncation():
    spent = RawResponse(200, {"candidates": [{"content": {"role": "model"}, "finishReason": "MAX_TOKENS"}]})
    with GeminiServer(make_sequential_script(spent)) as server:
        ModelCaller(server, GEMINI, settings={"max_output_tokens": 800}).ask()
    assert [request["generationConfig"]["maxOutputTokens"] for request in server.requests] == [800, 2400]


@pytest.fixture
def small_inline_limit(monkeypatch):
    monkeypatch.setattr(gemini, "INLINE_BYTES", 10)
    monkeypatch.setattr(gemini, "POLL_SECONDS", 0)


def test_gemini_uploads_a_large_file_once_and_deletes_it(small_inline_limit):
    with GeminiServer() as server:
        ModelCaller(server, GEMINI, build_timing(first_reply_wait=0)).ask_concurrently(
            [Prompt("", ["a", VIDEO, PNG])] * 3
        )
    assert (server.files, server.deleted) == ([VIDEO.read()], ["files/f0"])
    kinds = [[next(iter(part)) for part in request["contents"][0]["parts"]] for request in server.requests]
    assert kinds == [["text", "fileData", "inlineData"]] * 3


def test_a_file_that_gemini_cannot_process_fails_its_request(small_inline_limit):
    with GeminiServer(file_state="FAILED") as server, pytest.raises(ModelError, match="could not process a video/mp4"):
        ModelCaller(server, GEMINI).ask(Prompt("", ["a", VIDEO]))


def test_anthropic_request_and_usage():
    schema = {"type": "object", "properties": {"grade": {"type": "integer", "maximum": 5}}, "required": ["grade"]}
    with AnthropicServer() as server:
        os.environ.update(ANTHROPIC_BASE_URL=server.url, ANTHROPIC_API_KEY="the-key")
        caller = ModelCaller(None, CLAUDE, settings={"thinking_config": {"thinking_budget": 2000}})
        reply = caller.ask(Prompt("Judge.", ["見て", PNG], schema))
    assert (reply.samples, reply.usage, caller.model.max_samples_per_call) == (['{"grade": 1}'], Usage(100, 10, 30), 1)
    assert "the-key" in server.headers[0].get("x-api-key", server.headers[0].get("authorization"))
    (request,) = server.requests
    assert (request["system"], request["thinking"]["budget_tokens"], request["max_tokens"]) == ("Judge.", 2000, 18_000)
    assert request["messages"][0]["content"][1]["source"] == {
        "type": "base64",
        "media_type": "image/png",
        "data": "cG5n",
    }
    sent = request["output_config"]["format"]["schema"]
    assert sent["additionalProperties"] is False and "maximum" not in sent["properties"]["grade"]


def test_anthropic_falls_back_to_a_forced_tool():
    refusal = build_anthropic_error(400, "invalid_request_error", "'claude-3-haiku' does not support output format.")
    with AnthropicServer(make_sequential_script(refusal)) as server:
        assert json.loads(ModelCaller(server, CLAUDE).ask().samples[0]) == VERDICT
    assert server.requests[1]["tool_choice"] == {"type": "tool", "name": "reply"}


def test_oversized_anthropic_grammar_affects_one_request():
    too_large = build_anthropic_error(400, "invalid_request_error", "The compiled grammar is too large.")
    no_tool = build_anthropic_error(400, "invalid_request_error", 'tool_choice: type "tool" is not supported.')
    with AnthropicServer(make_sequential_script(too_large, no_tool, too_large, VERDICT)) as server:
        ModelCaller(server, CLAUDE).ask_sequentially([QUESTION] * 2)
    assert ["output_config" in request for request in server.requests] == [True, False, True, False, True]


def test_anthropic_schema_enforcement_failure_is_retried_unchanged():
    missed = RawResponse(200, {"content": [{"type": "text", "text": "{}"}], "stop_reason": "schema_enforcement_failed"})
    with AnthropicServer(make_sequential_script(missed)) as server:
        assert json.loads(ModelCaller(server, CLAUDE).ask().samples[0]) == VERDICT
    first, second = server.requests
    assert first == second


def test_anthropic_refusal():
    refusal = RawResponse(200, {"content": [], "stop_reason": "refusal"})
    with AnthropicServer(lambda _: refusal) as server, pytest.raises(ModelError, match="refusal"):
        ModelCaller(server, CLAUDE).ask()


@pytest.mark.parametrize(("name", "server_class"), PROVIDER_SERVERS[1:])
def test_only_gemini_takes_video(name, server_class):
    with server_class() as server, pytest.raises(ModelError, match="does not accept video/mp4"):
        ModelCaller(server, name).ask(Prompt("", ["a", VIDEO]))


def test_ollama_truncation_is_off_and_context_window_never_shrinks():
    with OllamaServer() as server:
        prompts = [QUESTION, Prompt("", ["あ" * 7000, PNG]), CHAT]
        replies = ModelCaller(server, OLLAMA, settings={"seed": 1}).ask_sequentially(prompts)
    assert (json.loads(replies[0].samples[0]), replies[0].usage) == (VERDICT, Usage(100, 10))
    assert {(request["truncate"], request["shift"]) for request in server.requests} == {(False, False)}
    assert [request["options"]["num_ctx"] for request in server.requests] == [8192, 16384, 16384]
    assert server.requests[0]["format"] == SCHEMA and "JSON Schema" in server.requests[0]["messages"][1]["content"]
    assert server.requests[0]["options"]["seed"] == 1
    assert server.requests[1]["messages"][0]["images"] == ["cG5n"]


@pytest.mark.parametrize("old_server", [False, True])
def test_ollama_overflow_widens_the_window_and_then_fails(old_server):
    def reply(request):
        shortened = {"done": True, "message": {"content": "yes"}, "prompt_eval_count": request["options"]["num_ctx"]}
        return (
            RawResponse(200, shortened)
            if old_server
            else RawResponse(400, {"error": "the input length exceeds the context length"})
        )

    with OllamaServer(reply) as server, pytest.raises(ModelError, match="too large"):
        ModelCaller(server, OLLAMA).ask(CHAT)
    assert [request["options"]["num_ctx"] for request in server.requests] == [8192, 16384, 32768]


def test_an_ollama_model_without_vision_is_not_sent_images():
    with OllamaServer(capabilities=["completion"]) as server, pytest.raises(ModelError, match="does not accept images"):
        ModelCaller(server, OLLAMA).ask(Prompt("", ["a", PNG], SCHEMA))
    assert not server.requests


def test_missing_ollama_model_suggests_pull():
    with OllamaServer() as server, pytest.raises(RunStopped, match=r"not found\. Run `ollama pull other`"):
        ModelCaller(server, "ollama/other").ask()


def test_queued_ollama_calls_are_not_cancelled_while_server_replies():
    lock = threading.Lock()

    def reply(request):
        with lock:
            time.sleep(0.25)

    with OllamaServer(reply) as server:
        ModelCaller(
            server,
            OLLAMA,
            build_timing(first_reply_wait=0, idle_timeout=0.05, min_stall_timeout=0.01, attempt_timeout=1),
        ).ask_concurrently([CHAT] * 5)
    assert len(server.requests) == 5

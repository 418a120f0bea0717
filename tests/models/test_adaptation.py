"""Requests that differ by model version, and the served model and price of each reply."""

import json

import pytest
from support.model_calls import CHAT, QUESTION, SCHEMA, ModelCaller
from support.model_server import ModelServer, RawResponse, build_error_response, make_sequential_script
from support.provider_servers import AnthropicServer, GeminiServer, OllamaServer, build_anthropic_error

from shinsa.core import InputError, Media, ModelSpec, Usage
from shinsa.models.batch import build_batch_line, write_batch
from shinsa.models.cost import Billing
from shinsa.models.model import is_same_model
from shinsa.models.pool import ModelPool
from shinsa.models.prompt import Prompt
from shinsa.models.providers.openai import read_completion


def get_model(name, **spec):
    return ModelPool().get(ModelSpec(name, **spec))


def get_notes(caller):
    return " ".join(caller.model._models.notes)


@pytest.mark.parametrize(
    ("name", "sample_count"),
    [("gpt-4o", 8), ("gpt-5.6-terra", 1), ("o3", 1), ("gemini-2.5-pro", 8), ("gemini-3.8-flash", 1), ("groq/x", 1)],
)
def test_samples_per_call_depend_on_model(name, sample_count):
    model = get_model(name)
    assert model.max_samples_per_call == sample_count
    single, triple = (model.estimate_request(QUESTION, count)[0].input for count in (1, 3))
    assert triple == single * (3 if sample_count == 1 else 1)


@pytest.mark.parametrize(
    ("server_type", "name", "message"),
    [
        (AnthropicServer, "anthropic/claude-opus-5", "`temperature` is deprecated for this model."),
        (AnthropicServer, "anthropic/claude-opus-5", "temperature: Extra inputs are not permitted"),
        (ModelServer, "openai/gpt-5.5", "Unsupported value: 'temperature' does not support 0 with this model."),
    ],
)
def test_unsupported_temperature_is_omitted_with_note(server_type, name, message):
    with server_type(
        lambda request: build_error_response(400, message) if "temperature" in request else None
    ) as server:
        caller = ModelCaller(server, name, settings={"temperature": 0})
        caller.ask_sequentially([CHAT] * 2)
    assert ["temperature" in request for request in server.requests] == [True, False, False]
    assert "does not support the setting temperature" in get_notes(caller)


@pytest.mark.parametrize(
    ("name", "budget", "rejected_type", "expected"),
    [
        ("claude-opus-4-7", 4000, None, [("adaptive", "medium")]),
        ("claude-opus-4-20250514", 4000, None, [("enabled", None)]),
        ("alias", 20_000, "enabled", [("enabled", None), ("adaptive", "high")]),
        ("claude-fable-5", 0, "disabled", [("disabled", None), (None, "low")]),
    ],
)
def test_claude_thinking_budget_maps_to_supported_type(name, budget, rejected_type, expected):
    message = f'"thinking.type.{rejected_type}" is not supported for this model.'
    rejection = rejected_type and build_anthropic_error(400, "invalid_request_error", message)
    with AnthropicServer(make_sequential_script(rejection)) as server:
        ModelCaller(server, f"anthropic/{name}", settings={"thinking_config": {"thinking_budget": budget}}).ask(CHAT)
    sent = [(r.get("thinking", {}).get("type"), r.get("output_config", {}).get("effort")) for r in server.requests]
    assert sent == expected
    assert server.requests[-1]["max_tokens"] >= 16_000


def test_extended_thinking_levels_depend_on_provider():
    spec = {"settings": {"thinking_config": {"thinking_level": "xhigh"}}, "base_url": "http://host"}
    assert build_batch_line("a", ModelSpec("gpt-6-sol", **spec), CHAT, 1)["body"]["reasoning_effort"] == "xhigh"
    get_model("anthropic/x", **spec).check()
    with pytest.raises(InputError, match="no thinking_level 'xhigh'"):
        get_model("gemini-3.8-flash", **spec).check()


def test_claude_prompt_is_cached_only_for_several_samples():
    concurrency = []
    with AnthropicServer(lambda _: concurrency.append(server.busy)) as server:

        async def generate(model):
            return [await model.generate(*call) for call in ((QUESTION, 3), (QUESTION, 1), (CHAT, 1))]

        replies = ModelCaller(server, "anthropic/claude-opus-5").run(generate)
    assert (len(replies[0].samples), replies[0].usage, concurrency[0]) == (3, Usage(300, 30, 90), 1)
    assert ["cache_control" in r["messages"][0]["content"][-1] for r in server.requests] == [True] * 4 + [False]


def test_ollama_thinking_model_gets_higher_limit_and_gpt_oss_gets_level():
    with OllamaServer(capabilities=["completion", "thinking"]) as server:
        server.card["model_info"] = {"general.architecture": "gptoss"}
        ModelCaller(server, "ollama/tiny").ask(CHAT)
        ModelCaller(server, "ollama/tiny", settings={"thinking_config": {"thinking_budget": 0}}).ask(CHAT)
    assert server.requests[0]["options"] == {"num_predict": 8192, "num_ctx": 16384}
    assert server.requests[1]["think"] == "low"


def test_empty_reply_changes_no_capability():
    empty = RawResponse(200, {"candidates": [{"finishReason": "OTHER"}]})
    with GeminiServer(make_sequential_script(empty)) as server:
        ModelCaller(server, "gemini-2.5-pro").ask_sequentially([QUESTION] * 2, 3)
    assert len(server.requests) == 3 and server.requests[0] == server.requests[1] == server.requests[2]


def test_schema_over_numeric_limit_falls_back_for_that_request_only():
    message = "Invalid schema for response_format 'reply': Expected at most 1000 enum values in total"
    with ModelServer(make_sequential_script(build_error_response(400, message))) as server:
        ModelCaller(server).ask_sequentially([Prompt("", ["a"], SCHEMA), QUESTION])
    assert ["response_format" in request for request in server.requests] == [True, False, True]


def test_gemini_receives_clip_frame_rate():
    with GeminiServer() as server:
        ModelCaller(server, "gemini-3.8-flash").ask(Prompt("", [Media.from_bytes(b"clip", "video/mp4")]))
    assert server.requests[0]["contents"][0]["parts"][0]["videoMetadata"] == {"fps": 2}


def test_served_model_is_on_reply_spend_and_notes():
    body = GeminiServer().completion({}, ["OK"]) | {"modelVersion": "gemini-3.5-flash-lite"}
    with GeminiServer(lambda _: RawResponse(200, body)) as server:
        caller = ModelCaller(server, "gemini-2.5-flash")
        assert caller.ask(CHAT).served_model == "gemini-3.5-flash-lite"
    assert caller.spends[0].served_models == ["gemini-3.5-flash-lite"]
    assert "gemini-2.5-flash was served by gemini-3.5-flash-lite" in get_notes(caller)


@pytest.mark.parametrize(
    ("requested", "served", "is_same"),
    [
        ("gpt-4o", "gpt-4o-2024-08-06", True),
        ("claude-haiku-4-5@20251001", "claude-haiku-4-5-20251001", True),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5-20251001", True),
        ("projects/p/locations/l/publishers/google/models/gemini-3.8-flash", "gemini-3.8-flash-001", True),
        ("qwen3", "qwen3:latest", True),
        ("gemini-3.5-flash", "gemini-3.5-flash-lite", False),
        ("claude-opus-5", "claude-opus-5-5", False),
    ],
)
def test_snapshot_name_matches_its_alias(requested, served, is_same):
    assert is_same_model(requested, served) is is_same


@pytest.mark.parametrize(
    ("name", "billing", "ratio"),
    [
        ("gpt-5.6-terra", Billing(service_tier="priority"), 2),
        ("gpt-5.6-terra", Billing(service_tier="flex"), 0.5),
        ("gpt-5.6-terra", Billing(cache_write_tokens=100_000), 1.25),
        ("claude-opus-5", Billing(cache_write_tokens=100_000), 1.25),
        ("gemini-3.8-flash", Billing(service_tier="flex"), 0.5),
    ],
)
def test_list_price_depends_on_tier_and_cache_writes(name, billing, ratio):
    model, usage = get_model(name), Usage(100_000, 0)
    assert model.compute_cost(usage, billing) == pytest.approx(ratio * model.compute_cost(usage))


def test_requested_tier_prices_estimate_and_response_tier_is_read():
    usage = Usage(1000, 100)
    priority_model = get_model("gpt-5.6-terra", settings={"service_tier": "priority"})
    assert priority_model.compute_cost(usage) == pytest.approx(2 * get_model("gpt-5.6-terra").compute_cost(usage))
    counts = {"prompt_tokens": 9, "prompt_tokens_details": {"cache_write_tokens": 7}}
    raw_reply = read_completion({"choices": [], "service_tier": "default", "usage": counts})
    assert (raw_reply.service_tier, raw_reply.cache_write_tokens) == ("default", 7)


def test_vertex_resource_name_has_list_price():
    usage, name = Usage(1000, 100), "projects/p/locations/global/publishers/google/models/gemini-3.8-flash"
    assert get_model(name).compute_cost(usage) == get_model("vertex_ai/gemini-3.8-flash").compute_cost(usage) > 0


def test_batch_files_respect_token_limit_and_replace_no_file(tmp_path):
    line = build_batch_line("a", ModelSpec("gpt-5.5", {"temperature": 0}), Prompt("", ["word" * 400]), 1)
    assert line["body"].keys() == {"model", "messages"}
    files = write_batch(tmp_path, "run", [line] * 5, max_tokens=1000)
    assert [(file.line_count, file.token_count) for file in files] == [(2, 800), (2, 800), (1, 400)]
    with pytest.raises(InputError, match=r"run\.jsonl"):
        write_batch(tmp_path, "run", [line | {"custom_id": "b"}])
    assert json.loads(files[0].path.read_text().splitlines()[0]) == line

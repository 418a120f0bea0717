"""A server's model list shows that another model has the judge's name, before any cached vote is used."""

import asyncio
import time

import pytest
from support.judging import JUDGE, is_rubric_request
from support.model_server import ModelServer, RawResponse
from support.provider_servers import OllamaServer

import shinsa
from shinsa.core import ModelSpec
from shinsa.models.pool import ModelPool

ROWS = [{"id": f"c{n}", "prompt": f"p{n}", "response": "Yes."} for n in range(2)]


class ListingServer(ModelServer):
    """Lists one model, as llama.cpp does under `--alias`."""

    size = 100

    def route(self, path, headers, data):
        if not path.endswith("/models"):
            return super().route(path, headers, data)
        return RawResponse(200, {"data": [{"id": "scripted", "created": time.time_ns(), "meta": {"size": self.size}}]})


@pytest.fixture
def server(monkeypatch):
    with ListingServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield server


def evaluate_rows(server):
    server.requests.clear()
    return shinsa.evaluate(ROWS, ["final_response_quality"], judge=JUDGE)


def test_replaced_model_gets_no_cached_votes_or_rubrics(server):
    evaluate_rows(server)
    request_count = len(server.requests)
    assert evaluate_rows(server).passed
    assert not server.requests

    server.size = 200
    run = evaluate_rows(server)
    assert (len(server.requests), run.record.cached_votes) == (request_count, 0)
    assert sum(map(is_rubric_request, server.requests)) == len(ROWS)
    assert any("now lists another model" in note for note in run.overview.notes)

    for server.size in (100, 200):
        assert evaluate_rows(server).passed
        assert not server.requests
    server.__exit__()
    assert evaluate_rows(server).passed


def test_resume_does_not_mix_two_listed_models(server):
    server.reply = lambda request: 400 if "p1" in str(request) else None
    run = shinsa.evaluate(ROWS, ["safety"], judge=JUDGE)
    server.reply, server.size = None, 200
    server.requests.clear()
    assert "now lists another model" in shinsa.resume(run).record.stop_reason
    assert not server.requests
    assert shinsa.resume(run, judge=JUDGE).passed
    assert len(server.requests) == len(ROWS)


def fetch_digest(name, bodies):
    async def fetch(url):
        models = ModelPool()
        try:
            return await models.get(ModelSpec(name, base_url=url)).fetch_listing_digest()
        finally:
            await models.close()

    with (OllamaServer if name.startswith("ollama") else ModelServer)() as server:
        server.route = lambda path, *_: RawResponse(200, bodies[path]) if path in bodies else RawResponse(404, {})
        return asyncio.run(fetch(server.url))


@pytest.mark.parametrize(
    ("name", "build_bodies"),
    [
        ("openai/m", lambda target: {"/v1/models": {"data": [{"id": f"{target}.gguf"}]}}),
        ("hosted_vllm/m", lambda target: {"/v1/models": {"data": [{"id": "other"}, {"id": "m", "root": target}]}}),
        ("ollama/m", lambda target: {"/api/tags": {"models": [{"name": "m:latest", "digest": target}]}}),
        (
            "litellm_proxy/m",
            lambda target: {
                "/v1/models": {"data": [{"id": "m", "created": 1677610602}]},
                "/v1/model/info": {"data": [{"model_name": "m", "litellm_params": {"model": target}}]},
            },
        ),
    ],
)
def test_digest_depends_on_the_listed_model(name, build_bodies):
    first, repeated, second = (fetch_digest(name, build_bodies(target)) for target in "aab")
    assert first == repeated != second


@pytest.mark.parametrize("body", [b"<html>", {}, {"data": []}, {"data": [1]}, {"data": [{"id": "a"}, {"id": "b"}]}])
def test_unusable_model_list_has_no_digest(body):
    assert fetch_digest("openai/m", {"/v1/models": body}) is None

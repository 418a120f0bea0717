"""Servers that refuse, fail, stall, or are only slow."""

import asyncio
import os
import random
import threading
import time

import pytest
from support.model_calls import CHAT, FAST_TIMING, QUESTION, ModelCaller, build_timing
from support.model_server import (
    HANG,
    ModelServer,
    RawResponse,
    build_error_response,
    get_request_text,
    make_sequential_script,
)

from shinsa.core import ModelError, ModelSpec, RunStopped
from shinsa.models.limits.timeouts import Timing
from shinsa.models.pool import ModelPool
from shinsa.models.prompt import Prompt, Reply


def get_types(outcomes):
    return {type(outcome) for outcome in outcomes}


def is_probe(request):
    return request.get("stream")


@pytest.mark.parametrize("status", [401, 404])
def test_invalid_key_or_model_stops_run_after_one_call(status):
    os.environ["MY_KEY"] = "sk-very-secret"

    async def generate_twice(model):
        first = await asyncio.gather(*(model.generate(QUESTION) for _ in range(50)), return_exceptions=True)
        return first + await asyncio.gather(model.generate(QUESTION), return_exceptions=True)

    with ModelServer(
        lambda _: build_error_response(status, "Not for sk-very-secret, that is sk-ve*****cret")
    ) as server:
        outcomes = ModelCaller(server, api_key_env="MY_KEY").run(generate_twice)
    assert get_types(outcomes) == {RunStopped}
    assert [headers["authorization"] for headers in server.headers] == ["Bearer sk-very-secret"]
    assert "Not for [key], that is [key]" in str(outcomes[-1])
    assert ("The key came from MY_KEY" in str(outcomes[-1])) == (status == 401)


def test_too_long_request_does_not_fail_others():
    too_long = build_error_response(400, "This model's maximum context length is 100 tokens")
    with ModelServer(lambda request: too_long if len(get_request_text(request)) > 400 else None) as server:
        long, short = ModelCaller(server).ask_concurrently([Prompt("", ["word " * 800]), CHAT])
    assert isinstance(long, ModelError) and "too large (about 1,008 tokens)" in str(long)
    assert isinstance(short, Reply) and len(server.requests) == 2


def test_all_requests_succeed_with_30_percent_call_failures():
    rng = random.Random(0)

    def reply(request):
        return rng.choice([429, 503, HANG, RawResponse(200, b'{"choices": [')]) if rng.random() < 0.3 else None

    with ModelServer(reply) as server:
        outcomes = ModelCaller(server, timing=build_timing(first_reply_wait=0, min_stall_timeout=0.1)).ask_concurrently(
            [CHAT] * 30
        )
    assert get_types(outcomes) == {Reply}


def test_retry_after_is_honoured():
    arrivals = []

    def reply(request):
        arrivals.append(time.monotonic())
        return build_error_response(429, "Slow down", {"Retry-After": "0.2"}) if len(arrivals) == 1 else None

    with ModelServer(reply) as server:
        assert get_types(ModelCaller(server).ask_concurrently([CHAT] * 3)) == {Reply}
    assert arrivals[1] - arrivals[0] >= 0.2


def test_requests_succeed_when_server_stalls_above_four_calls():
    slots = threading.Semaphore(4)

    def reply(request):
        if not slots.acquire(blocking=False):
            return HANG
        time.sleep(0.03)
        slots.release()
        return None

    with ModelServer(reply) as server:
        assert get_types(
            ModelCaller(server, timing=build_timing(min_stall_timeout=0.1)).ask_concurrently([CHAT] * 30)
        ) == {Reply}


def test_specs_of_one_model_share_one_limit():
    async def main(url):
        models = ModelPool(timing=FAST_TIMING)
        specs = [ModelSpec("openai/x", {"seed": seed}, url, max_concurrency=2) for seed in range(3)]
        await asyncio.gather(*(models.get(spec).generate(CHAT) for spec in specs * 4))
        await models.close()

    with ModelServer(lambda _: time.sleep(0.02)) as server:
        asyncio.run(main(server.url))
    assert server.peak <= 2 and len(server.requests) == 12


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (500, "failed on every call: HTTP 500"),
        (429, "rejected every call.*retry_timeout_seconds.*HTTP 429"),
        (build_error_response(429, "Later", {"Retry-After": "3600"}), "Retry-After of 3600 s"),
        (HANG, "sent no response.*timeout_seconds"),
    ],
)
def test_unavailable_server_stops_run(reply, message):
    with ModelServer(lambda _: reply) as server:
        outcomes = ModelCaller(server, timing=Timing().scaled(0.02)).ask_concurrently([CHAT] * 40)
    assert get_types(outcomes) == {RunStopped}
    with pytest.raises(RunStopped, match=message):
        raise outcomes[-1]


@pytest.mark.parametrize("reply", [500, HANG])
def test_server_failure_during_run_stops_run(reply):
    with ModelServer(lambda _: reply if len(server.requests) > 3 else None) as server:
        caller = ModelCaller(
            server,
            timing=build_timing(idle_timeout=0.3, probe_timeout=0.05, exclusive_probe_timeout=0.05, error_timeout=0.2),
            max_concurrency=1,
        )
        assert [type(outcome) for outcome in caller.ask_concurrently([CHAT] * 6)] == [Reply] * 3 + [RunStopped] * 3


def test_default_timeouts_total_under_25_seconds():
    default = Timing()
    assert (
        default.idle_timeout + default.probe_timeout + default.exclusive_probe_timeout
        < 25
        > default.error_timeout + default.probe_timeout
    )


def test_slow_model_is_not_marked_unavailable():
    probed = threading.Event()

    def reply(request):
        if is_probe(request):
            probed.set()
        else:
            probed.wait()
            time.sleep(0.2)

    with ModelServer(reply) as server:
        caller = ModelCaller(
            server,
            timing=build_timing(first_reply_wait=0, idle_timeout=0.05, min_stall_timeout=0.01, error_timeout=0.01),
        )
        assert get_types(caller.ask_concurrently([CHAT] * 3)) == {Reply}
    assert sum(not is_probe(request) for request in server.requests) == 3
    assert "probe" in {spend.purpose for spend in caller.spends}


def test_server_that_answers_exclusive_probe_is_not_marked_unavailable():
    # Four calls and the three probes beside them wait for ever.
    with ModelServer(make_sequential_script(*[HANG] * 7)) as server:
        outcomes = ModelCaller(
            server, timing=build_timing(first_reply_wait=0, idle_timeout=0.3, probe_timeout=0.15)
        ).ask_concurrently([CHAT] * 4)
    assert get_types(outcomes) == {Reply}


@pytest.mark.parametrize(
    ("model_entry", "outcome"),
    [({"id": "qwen3:8b"}, Reply), ({"id": "m", "owned_by": "llamacpp"}, Reply), ({"id": "m"}, RunStopped)],
)
def test_queueing_server_is_healthy_while_it_lists_models(model_entry, outcome):
    class ModelListServer(ModelServer):
        def route(self, path, headers, data):
            return (
                RawResponse(200, {"data": [model_entry]})
                if path.endswith("/models")
                else super().route(path, headers, data)
            )

    with ModelListServer(
        lambda request: HANG if is_probe(request) or outcome is RunStopped else time.sleep(0.6)
    ) as server:
        caller = ModelCaller(
            server, timing=build_timing(idle_timeout=0.1, probe_timeout=0.2, exclusive_probe_timeout=0.1)
        )
        assert get_types(caller.ask_concurrently([CHAT])) == {outcome}


def test_explicit_timeout_disables_stall_detection():
    with ModelServer(lambda _: time.sleep(0.2)) as server:
        ModelCaller(server, timing=Timing().scaled(0.001), timeout=30).ask()
    assert len(server.requests) == 1


def test_request_that_always_gets_500_does_not_fail_others():
    with ModelServer(lambda request: 500 if "poison" in get_request_text(request) else None) as server:
        good, bad = ModelCaller(server, timing=build_timing(error_timeout=0.05)).ask_concurrently(
            [CHAT, Prompt("", ["poison"])]
        )
    assert isinstance(good, Reply) and isinstance(bad, ModelError) and "times on this request: HTTP 500" in str(bad)


def test_server_that_serves_only_probes_stops_run():
    with ModelServer(lambda request: None if is_probe(request) else 500) as server:
        outcomes = ModelCaller(
            server, timing=build_timing(first_reply_wait=0, error_timeout=0.05), max_concurrency=8
        ).ask_concurrently([CHAT] * 40)
    assert isinstance(outcomes[-1], RunStopped) and "fails on all other requests" in str(outcomes[-1])

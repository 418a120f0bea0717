"""Quotas and overloads delay requests without failing them. All durations are scaled by SCALE."""

import json
import time
from dataclasses import replace

import pytest
from support.model_calls import CHAT, ModelCaller, build_timing
from support.model_server import HANG, ModelServer, build_error_response, make_sequential_script

from shinsa.core import Price, RunStopped
from shinsa.models.limits.failures import FailureKind, classify_response
from shinsa.models.limits.timeouts import Timing
from shinsa.models.prompt import Reply

SCALE = 0.01
# Probes are disabled and the limit is longer, so that machine load does not change outcomes.
TIMING = replace(Timing().scaled(SCALE), idle_timeout=60, min_stall_timeout=60, attempt_timeout=60, quota_timeout=30)


def make_outage_script(response, seconds):
    arrival_times = []

    def reply(_request):
        arrival_times.append(time.monotonic())
        return response if arrival_times[-1] - arrival_times[0] < seconds * SCALE else None

    return reply


@pytest.mark.parametrize(
    ("response", "seconds"),
    [
        (build_error_response(429, "Rate limit", {"Retry-After": 45 * SCALE}), 45),
        (build_error_response(429, "Limit on tokens per day (TPD)", {"Retry-After": 44 * SCALE}), 44),
        (build_error_response(503, "The model is overloaded"), 40),
    ],
)
def test_outage_from_first_request_fails_no_request(response, seconds, caplog):
    with ModelServer(make_outage_script(response, seconds)) as server:
        outcomes = ModelCaller(server, timing=TIMING).ask_concurrently([CHAT] * 12)
    assert {type(outcome) for outcome in outcomes} == {Reply}
    if "Retry-After" in response.headers:
        assert "rate-limited or overloaded" in caplog.text


def test_retry_timeout_option_limits_the_wait():
    response = build_error_response(429, "Rate limit", {"Retry-After": "45"})
    with ModelServer(lambda _: response) as server, pytest.raises(RunStopped, match=r"45 s.*retry_timeout_seconds"):
        ModelCaller(server, retry_timeout=10).ask(CHAT)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("status", "message", "headers", "kind"),
    [
        (503, "Unavailable", {}, FailureKind.RATE_LIMITED),
        (502, "Bad gateway", {"retry-after": "30"}, FailureKind.RATE_LIMITED),
        (429, "tokens per day", {}, FailureKind.FATAL),
        (429, "RequestsPerDayPerProject", {"retry-after": "20"}, FailureKind.FATAL),
        (500, "Internal", {"x-should-retry": "false"}, FailureKind.INVALID_REQUEST),
        (400, "Conflict", {"x-should-retry": "true"}, FailureKind.SERVER_ERROR),
    ],
)
def test_headers_affect_classification(status, message, headers, kind):
    assert classify_response(status, json.dumps({"error": {"message": message}}), headers).kind is kind


def test_flex_tier_disables_probes_and_stall_detection():
    timing = build_timing(idle_timeout=0.01, probe_timeout=0.01, exclusive_probe_timeout=0.01)
    with ModelServer(lambda _: time.sleep(0.2)) as server:
        ModelCaller(server, timing=timing, settings={"service_tier": "flex"}).ask(CHAT)
    assert len(server.requests) == 1


def test_cancelled_call_is_counted_at_its_estimate():
    with ModelServer(make_sequential_script(None, HANG)) as server:
        caller = ModelCaller(server, timing=build_timing(min_stall_timeout=0.05), price=Price(0, 1000))
        caller.ask_sequentially([CHAT] * 2)
    assert {spend.cost for spend in caller.spends if spend.purpose == "cancelled_calls"} == {0.5}

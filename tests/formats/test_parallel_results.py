"""ADK result files give the same response as a live agent when a turn ends in parallel branches."""

import pytest

from shinsa.agents.adk_events import read_turn
from shinsa.formats.evalset.results import read_results

USER_EVENT = {"invocationId": "i1", "author": "user", "content": {"parts": [{"text": "Plan a trip."}]}}


def build_event(author, text=None, **fields):
    content = {"content": {"role": "model", "parts": [{"text": text}]}} if text else {}
    return {"invocationId": "i1", "author": author, "branch": f"fan_out.{author}", **content, **fields}


def read_case(events, *, has_invocation=True):
    result = {"evalId": "c", "finalEvalStatus": 2, "sessionDetails": {"events": [USER_EVENT, *events]}}
    if has_invocation:
        actual = {"invocationId": "i1", "userContent": USER_EVENT["content"], "finalResponse": events[-1]["content"]}
        result["evalMetricResultPerInvocation"] = [{"actualInvocation": actual, "evalMetricResults": [{}]}]
    return read_results({"evalSetId": "s", "evalCaseResults": [result]}, "results").cases[0]


@pytest.mark.parametrize("has_invocation", [True, False])
@pytest.mark.parametrize("step", [1, -1])
def test_every_branch_is_in_the_response(has_invocation, step):
    events = [build_event("flights", "JL1"), build_event("hotels", "Okura")][::step]
    [turn] = read_case(events, has_invocation=has_invocation).turns
    assert turn.response == read_turn("Plan a trip.", events).response == "JL1\n\nOkura"
    assert not turn.notes


def test_later_summary_is_the_response():
    events = [build_event("flights", "JL1"), build_event("hotels", "Okura"), build_event("writer", "Both", branch=None)]
    assert read_case(events).response == "Both"


def test_failed_branch_is_an_agent_error():
    assert "Timeout" in read_case([build_event("flights", errorCode="Timeout"), build_event("hotels", "Okura")]).error

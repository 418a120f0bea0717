import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest
from support.running import build_prompt_case, run_all, run_one

from shinsa.agents.loader import load_agent
from shinsa.core import Case, InputError, Session, Stub, Turn, Usage

AGENT = """
from google.adk.tools import ToolContext
from support.scripted_adk import Overloaded, build_function_call, build_scripted_agent, format_transcript

attempts = []

def book(city: str, tool_context: ToolContext):
    "Books a trip."
    tool_context.state["user:trips"] = tool_context.state.get("user:trips", 0) + 1
    return {"session": tool_context.session.id}

def first_step(request):
    text = format_transcript(request)
    attempts.append(text)
    if "invalid" in text or ("busy" in text and attempts.count(text) == 1):
        raise Overloaded(400 if "invalid" in text else 429)
    return build_function_call("book", city="京都") if "book" in text else text

def second_step(request):
    if "late" in format_transcript(request):
        raise Overloaded()
    return "booked"

root_agent = build_scripted_agent(first_step, second_step, instruction="Plan trips.", tools=[book])
"""

APPROVAL_AGENT = """
from pathlib import Path
from google.adk.tools import FunctionTool
from google.adk.tools.base_toolset import BaseToolset
from support.scripted_adk import build_function_call, build_scripted_agent

class OverloadedError(Exception):
    pass

class FileToolset(BaseToolset):
    async def get_tools(self, readonly_context=None):
        if Path(__file__).with_name("down").exists():
            raise ConnectionError("down")
        return [FunctionTool(refund, require_confirmation=True)]

def refund():
    return {"refunded": True}

attempts = []

def first_step(request):
    attempts.append(request.contents[0].parts[0].text)
    if attempts[-1] == "overload" and attempts.count("overload") == 1:
        raise OverloadedError("529")
    return build_function_call("refund")

root_agent = build_scripted_agent(first_step, "Refunded.", instruction=lambda context: "Refund.", tools=[FileToolset()])
"""


@pytest.fixture(scope="module")
def apps_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("apps")


@pytest.fixture(scope="module")
def url(apps_directory):
    for name, source in (("trips", AGENT), ("other", APPROVAL_AGENT)):
        (apps_directory / name).mkdir()
        (apps_directory / name / "agent.py").write_text(source, encoding="utf-8")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "google.adk.cli", "api_server", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--session_service_uri", "memory://", "--no-reload", str(apps_directory)]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "HOME": str(apps_directory / ".home")}
    with (
        (apps_directory / "log").open("w") as log,
        subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as server,
    ):
        try:
            for _ in range(1200):
                assert server.poll() is None, (apps_directory / "log").read_text()
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/apps/trips"
        finally:
            server.kill()


def test_calls_state_and_instructions_come_from_the_server(url):
    first, second = run_all(url, [build_prompt_case("book", session=Session(state={"plan": "paid"}))] * 2)
    assert (first.error, first.response, first.turns[0].usage) == (None, "booked", Usage(20, 4))
    assert [(c.name, c.args, c.answered) for c in first.calls] == [("book", {"city": "京都"}, True)]
    assert first.state == second.state == {"plan": "paid", "user:trips": 1}
    assert (first.agents[0].instruction, first.agents[0].tools[0].description) == ("Plan trips.", "Books a trip.")


def test_history_and_earlier_turns_are_in_the_session(url):
    trace = run_one(url, build_prompt_case("a\u2028b", "c", history=[Turn("old", response="reply")]))
    assert trace.turns[0].response == "user: old | model: reply | user: a\u2028b"
    assert trace.response.endswith("b | user: c")


def test_requested_session_id_is_used_once_and_deleted(url):
    traces = run_all(url, [build_prompt_case("book", session=Session(user_id="u", id="mine"))] * 2)
    ids = [trace.calls[0].result["session"] for trace in traces]
    assert ids.count("mine") == 1
    assert httpx.get(f"{url}/users/u/sessions").json() == []


def test_an_existing_session_is_continued_in_a_copy(url):
    events = [{"author": "user", "content": {"role": "user", "parts": [{"text": "old"}]}}]
    created = httpx.post(f"{url}/users/v/sessions", json={"sessionId": "s", "state": {"a": 1}, "events": events})
    traces = run_all(url, [build_prompt_case("new", session=Session(user_id="v", id="s"))] * 2)
    assert [(trace.response, trace.state) for trace in traces] == [("user: old | user: new", {"a": 1})] * 2
    assert len(httpx.get(f"{url}/users/v/sessions/s").json()["events"]) == len(created.json()["events"]) == 1


def test_stream_error_fails_case_and_is_retried_only_without_side_effects(url):
    invalid, busy, late = run_all(
        url, [build_prompt_case("invalid"), build_prompt_case("busy"), build_prompt_case("book late")]
    )
    assert (invalid.error, invalid.turns[0].response) == ("Overloaded: status 400", None)
    assert (busy.error, busy.response) == (None, "user: busy")
    assert (late.error, len(late.calls)) == ("Overloaded: status 429", 1)


def test_recorded_confirmation_is_answered_after_overload_retry(url):
    approval = {"function_response": {"id": "old", "name": "adk_request_confirmation", "response": {"confirmed": True}}}
    trace = run_one(url.replace("trips", "other"), Case("c", [Turn("overload"), Turn(parts=[approval])]))
    assert (trace.error, trace.response) == (None, "Refunded.")
    assert trace.turns[1].events[0].grounding == {"tool": "refund", "result": {"refunded": True}}
    assert trace.agents[0].instruction == ""


def test_toolset_failure_rejects_agent_or_makes_case_inconclusive(url, apps_directory):
    agent = load_agent(other_url := url.replace("trips", "other"))
    (marker := apps_directory / "other/down").touch()
    try:
        trace = run_one(agent)
        with pytest.raises(InputError, match="toolset may have failed"):
            load_agent(other_url)
    finally:
        marker.unlink()
    assert trace.error is None and "toolset may have failed" in trace.fault


def test_app_name_is_required_and_stubs_are_rejected(url):
    base = url.removesuffix("/apps/trips")
    assert load_agent(base, app_name="trips").reference == url
    with pytest.raises(InputError, match="serves other, trips"):
        load_agent(base)
    with pytest.raises(InputError, match="Did you mean 'trips'"):
        load_agent(f"{base}/apps/trip")
    with pytest.raises(InputError, match="its tools run on the server"):
        load_agent(url).validate_case(build_prompt_case(stubs=[Stub("book")]))

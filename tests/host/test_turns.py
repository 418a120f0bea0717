"""The order of turns, saved cases, and the attribution of failures."""

import json
import os
import signal
import threading

import pytest
from support.hosting import SCRIPTED_AGENT_CODE, AgentClient, build_source, parse_error
from support.server import wait_until

from shinsa.agents.runner import run_case
from shinsa.core import Case, RunStopped, Turn
from shinsa.formats.evalset.sets import read_eval_set
from shinsa.host.client.deployed_agent import DeployedAgent
from shinsa.host.client.server_client import ServerClient
from shinsa.host.state import store_thread
from shinsa.store.errors import StoreError
from shinsa.store.hosted.sessions import SessionKey

AGENT_CODE = f"""{SCRIPTED_AGENT_CODE}
def answer(prompt, history, state, session_id, context):
    if prompt.startswith("delete "):
        del state[prompt.split()[1]]
    agent(prompt, history, state, session_id)
    state["prompts"] = [*state.get("prompts", []), prompt.split()[0]]
    return json.dumps([state, len(history), context, os.environ["SORT_KEY"]], sort_keys=True)
"""
WORKFLOW_CODE = """
from google.adk.workflow import Workflow
from google.genai import types

async def describe(ctx, node_input: str) -> str:
    if node_input == "recall":
        return str(await ctx.search_memory("x"))
    note = await ctx.load_artifact("note.txt")
    await ctx.save_artifact("reply.txt", types.Part(text="saved"))
    versions = await ctx._invocation_context.artifact_service.list_versions(
        app_name=ctx.session.app_name, user_id=ctx.user_id, session_id=ctx.session.id, filename="note.txt"
    )
    return f"{ctx.state.get('temp:crm') == 'oauth-token'} {note and note.text} {versions} {ctx.run_config.labels}"

root_agent = Workflow(name="flow", edges=[("START", describe)])
"""


@pytest.fixture(scope="module")
def function_agent(server):
    source = build_source(AGENT_CODE, "main.py:answer")
    return AgentClient(server, "function").deploy(source, {"SORT_KEY": "created_at"}, max_queue=2)


@pytest.fixture(scope="module")
def workflow_agent(server):
    return AgentClient(server, "workflow").deploy(build_source(WORKFLOW_CODE, "main.py:root_agent"))


def run_over_http(server, name, case, timeout=None):
    async def run():
        client = ServerClient(server.url, server.token)
        agent = DeployedAgent(await client.fetch_deployment(name), client)
        try:
            return await run_case(agent, case, timeout=timeout)
        finally:
            await agent.close()

    return server.call(run())


def assert_saved_case_passes(server, agent, session):
    (case,) = read_eval_set(agent.get(f"/sessions/{session}/case", user_id="u"), "saved.json").cases
    result = run_over_http(server, agent.name, case)
    assert [[turn.response] for turn in result.turns] == [turn.references for turn in case.turns], result.error
    return case


def test_turns_of_one_session_run_in_order_while_other_sessions_proceed(function_agent, gate, executor):
    replies = [executor.submit(function_agent.get_json_response, gate.message, "ordered")]
    wait_until(gate.count_waiting)
    for count, prompt in enumerate(["second", "third"], 1):
        replies.append(executor.submit(function_agent.get_json_response, prompt, "ordered"))
        wait_until(lambda count=count: function_agent.get()["load"]["queued"] == count)
    assert function_agent.send("fourth", "ordered").status_code == 429
    assert function_agent.send("hi", "other").is_success
    gate.open()
    assert replies[-1].result()[:2] == [{"prompts": ["wait", "second", "third"]}, 4]


def test_state_and_context_are_as_in_a_local_run(server, function_agent):
    turns = [Turn('set {"column": "created_at", "old": 1}'), Turn("delete old"), Turn("read")]
    result = run_over_http(server, "function", Case("c", turns, context=["document"]))
    state = {"column": "created_at", "prompts": ["set", "delete", "read"]}
    assert (json.loads(result.response), result.state) == ([state, 4, ["document"], "created_at"], state)


def test_saved_case_repeats_history_and_state_deltas(server, function_agent):
    history = [{"author": author, "content": {"parts": [{"text": "old"}]}} for author in ("user", "answer")]
    history[1]["actions"] = {"stateDelta": {"from_history": 1}}
    function_agent.call("create_session", user_id="u", session_id="saved", events=history)
    for plan in ("basic", "premium"):
        function_agent.call("query", message="hi", user_id="u", session_id="saved", state_delta={"plan": plan})
    case = assert_saved_case_passes(server, function_agent, "saved")
    assert [turn.state_delta for turn in case.turns] == [{}, {"plan": "premium"}]
    assert case.session.state == {"from_history": 1, "plan": "basic"}


def test_append_is_idempotent_when_the_reply_to_a_commit_is_lost(server, function_agent, monkeypatch):
    store, key = server.store.sessions, SessionKey(function_agent.get()["id"], "u", "retried")
    run = store._database.run
    monkeypatch.setattr(store._database, "run", lambda operation: [run(operation), run(operation)][1])
    store.create(key, {}, events=[{"id": "a", "author": "user"}])
    store.append({key: [{"id": "b", "author": "user"}]})
    assert [event["id"] for event in store.get(key).events] == ["a", "b"]


def test_storage_failure_is_not_an_agent_failure(server, function_agent, monkeypatch):
    def raise_store_error(*_):
        raise StoreError("connection refused")

    for method in ("append", "create"):
        monkeypatch.setattr(server.store.sessions, method, raise_store_error)
        result = run_over_http(server, "function", Case("c", [Turn("hi")]))
        assert result.fault and not result.error and not any(turn.duration for turn in result.turns)


def test_slow_storage_counts_towards_neither_timeout_nor_latency(server, function_agent, monkeypatch):
    append = server.store.sessions.append
    monkeypatch.setattr(server.store.sessions, "append", lambda batch: [threading.Event().wait(0.9), append(batch)])
    result = run_over_http(server, "function", Case("c", [Turn("hi")]), timeout=0.8)
    assert (result.error, result.fault) == (None, None) and result.turns[0].duration < 0.8


@pytest.mark.slow
def test_hung_instance_is_replaced_and_killed_instance_is_inconclusive(server, agent, gate, executor):
    (hung_pid,) = agent.deploy().list_pids()
    result = run_over_http(server, agent.name, Case("c", [Turn(gate.message)]), timeout=0.2)
    assert result.error == "The agent did not answer within 0.2 s."
    wait_until(lambda: hung_pid not in agent.list_pids())

    waiting_count = gate.count_waiting()
    pending = executor.submit(run_over_http, server, agent.name, Case("c", [Turn(gate.message)]))
    wait_until(lambda: gate.count_waiting() > waiting_count)
    os.kill(agent.list_pids()[0], signal.SIGKILL)
    result = pending.result()
    assert "SIGKILL" in result.fault and (result.error, result.turns[0].duration) == (None, None)


def test_turn_of_another_revision_and_missing_api_key_stop_the_run(server, function_agent):
    turn = {"method": "stream_query", "arguments": {"message": "hi", "user_id": "u"}, "revision": 7}
    status, message = parse_error(server.client.post(f"{function_agent.path}/turns", json=turn))
    assert status == 409 and "no longer serves revision 7" in message
    with pytest.raises(RunStopped, match="--env MAPS_API_KEY"):
        run_over_http(server, "function", Case("c", [Turn("raise Set MAPS_API_KEY first")]))


@pytest.mark.slow
def test_stream_run_request_delivers_every_field(server, workflow_agent):
    def send(*notes):
        versions = [{"version": number, "data": {"text": text}} for number, text in enumerate(notes)]
        request = {
            "message": {"parts": [{"text": "hi"}]},
            "userId": "u",
            "sessionId": "fields",
            "events": [{"author": "user", "content": {"parts": [{"text": "earlier"}]}}],
            "authorizations": {"crm": {"accessToken": "oauth-token"}},
            "artifacts": [{"file_name": "note.txt", "versions": versions[::-1]}],
            "labels": {"team": "a"},
        }
        return workflow_agent.stream("streaming_agent_run_with_events", request_json=json.dumps(request))[-1]

    assert send("one")["artifacts"] == [
        {"file_name": "reply.txt", "versions": [{"version": 0, "data": {"text": "saved"}}]}
    ]
    assert send("one", "two")["events"][0]["output"] == "True two [0, 1] {'team': 'a'}"
    stored = json.dumps(workflow_agent.get("/sessions/fields", user_id="u"))
    assert stored.count("earlier") == 1 and "oauth-token" not in stored


@pytest.mark.slow
def test_saved_case_expects_the_output_of_a_workflow(server, workflow_agent):
    response = workflow_agent.get_response("hi", "saved")
    assert assert_saved_case_passes(server, workflow_agent, "saved").references == [response]


@pytest.mark.slow
def test_outage_while_the_agent_uses_the_store_is_inconclusive(server, workflow_agent, monkeypatch):
    monkeypatch.setattr(store_thread, "OUTAGE_THRESHOLD_SECONDS", 0.05)
    monkeypatch.setattr(server.store.memories, "list_recent", lambda *_: [] * threading.Event().wait(0.6))
    result = run_over_http(server, "workflow", Case("c", [Turn("recall")]), timeout=0.5)
    assert "database was unavailable" in result.fault and not result.error

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.hosting import AgentClient, build_source, parse_error
from support.server import wait_until

from shinsa.agents.runner import run_case
from shinsa.core import Case, Session, Turn
from shinsa.host.state.memory_search import rank_texts
from shinsa.store.database import StoreError


@pytest.fixture(scope="module")
def scripted_agent(server):
    return AgentClient(server, "scripted").deploy()


def test_state_scope_follows_key_prefix(scripted_agent):
    scripted_agent.get_json_response('set {"own": 1, "user:tier": "gold", "app:open": true, "temp:x": 1}', "s", "aki")
    assert scripted_agent.get_json_response("hi", "s", "aki")["state"] == {
        "own": 1,
        "user:tier": "gold",
        "app:open": True,
    }
    assert scripted_agent.get_json_response("hi", "t", "aki")["state"] == {"user:tier": "gold", "app:open": True}
    assert scripted_agent.call("get_session", user_id="ben", session_id="s").status_code == 404
    assert scripted_agent.call("delete_session", user_id="ben", session_id="s").status_code == 404
    assert (
        scripted_agent.get_json_response("hi", "s", "ben").items()
        >= {"history": 0, "state": {"app:open": True}, "session": "s"}.items()
    )
    assert [
        session["id"] for session in scripted_agent.call("async_list_sessions", user_id="aki").json()["sessions"]
    ] == ["t", "s"]
    assert scripted_agent.call("create_session", user_id="aki", session_id="s").status_code == 409


def test_eval_case_is_isolated_from_shared_state(server, scripted_agent):
    scripted_agent.get_json_response('set {"user:plan": "real"}', user="chie")
    session = Session(user_id="chie", state={"app:mode": "test"})
    case = Case("c", [Turn("hi"), Turn('set {"user:plan": "eval"}')], [Turn("before", response="ok")], session=session)
    result = server.call(run_case(server.host.as_agent("scripted"), case))
    assert json.loads(result.turns[0].response).items() >= {"history": 2, "state": {"app:mode": "test"}}.items()
    assert result.state == {"app:mode": "test", "user:plan": "eval"}
    assert len(scripted_agent.get("/sessions", user_id="chie")) == 1
    state = scripted_agent.get_json_response(user="chie")["state"]
    assert state["user:plan"] == "real" and "app:mode" not in state


def test_exported_case_has_initial_session_state(scripted_agent):
    scripted_agent.call("create_session", user_id="dai", session_id="s", state={"n": 1})
    answer = scripted_agent.get_response('set {"n": 2}', "s", "dai")
    scripted_agent.send("raise oops", "s", "dai")
    (case,) = scripted_agent.get("/sessions/s/case", user_id="dai")["eval_cases"]
    assert case["session_input"]["state"]["n"] == 1
    assert [turn.get("final_response", {}).get("parts") for turn in case["conversation"]] == [[{"text": answer}], None]


def test_session_events_in_request_are_not_stored(scripted_agent):
    history = [{"author": author, "content": {"parts": [{"text": "x"}]}} for author in ("user", "agent")]
    (event,) = scripted_agent.stream("async_stream_query", message="a\u2028b", user_id="emi", session_events=history)
    assert json.loads(event["content"]["parts"][0]["text"]).items() >= {"history": 2, "prompt": "a\u2028b"}.items()
    request = json.dumps({"message": {"parts": [{"text": "hi"}]}, "userId": "emi"})
    assert (
        scripted_agent.stream("streaming_agent_run_with_events", request_json=request)[0]["events"][0]["author"]
        == "agent"
    )
    assert scripted_agent.get("/sessions", user_id="emi") == []


@pytest.mark.parametrize(
    ("method", "arguments", "status", "cause"),
    [
        ("querry", {}, 404, "Did you mean 'query'?"),
        ("query", {"mesage": "x", "user_id": "u"}, 400, "Did you mean 'message'?"),
        ("query", {"message": "x"}, 400, "user_id"),
        ("query", {"message": "x", "user_id": ""}, 400, "user_id"),
        ("query", {"message": {"parts": 3}, "user_id": "u"}, 400, "parts"),
        ("query", {"message": {"parts": [{"file_data": {"file_uri": "a.png"}}]}, "user_id": "u"}, 400, "media"),
        ("create_session", {"user_id": "u", "events": [{"content": {}}]}, 400, "author"),
        ("add_session_to_memory", {"session": {}}, 404, "no method"),
        ("async_add_session_to_memory", {"session": {"id": 3}}, 400, "user_id"),
        ("stream_query", {}, 400, "streams"),
    ],
)
def test_invalid_call_reports_cause(scripted_agent, method, arguments, status, cause):
    actual_status, message = parse_error(scripted_agent.call(method, **arguments))
    assert (actual_status, cause in message) == (status, True), message


def test_session_write_failure_fails_request(server, scripted_agent, monkeypatch):
    def raise_disk_full(_):
        raise StoreError("disk full")

    monkeypatch.setattr(server.store.sessions, "append", raise_disk_full)
    assert "could not be stored" in parse_error(scripted_agent.send("hi"))[1]


def test_memories_are_written_searched_and_deleted_per_user(scripted_agent):
    path = f"{scripted_agent.path}/memories"
    facts = ["夜景が好き", "そばアレルギーがある", "Prefers window seats", "ＰＲＥＦＥＲＳ window seats"]
    assert len(scripted_agent.client.post(path, json={"user_id": "aki", "facts": facts}).json()) == 3
    (memory,) = scripted_agent.get("/memories", user_id="aki", query="きれいな夜景を見たい")
    assert memory["fact"] == "夜景が好き"
    assert scripted_agent.call("async_search_memory", user_id="ben", query="夜景").json() == {"memories": []}
    assert scripted_agent.client.get(path, params={"query": "夜景"}).status_code == 400
    assert scripted_agent.client.delete(f"{path}/{memory['id']}", params={"user_id": "ben"}).status_code == 404
    scripted_agent.client.delete(f"{path}/{memory['id']}", params={"user_id": "aki"})
    assert len(scripted_agent.get("/memories", user_id="aki")) == 2
    scripted_agent.client.delete(path, params={"user_id": "aki"})
    assert scripted_agent.get("/memories") == []


def test_user_messages_are_stored_verbatim_without_judge(scripted_agent):
    scripted_agent.get_json_response("犬を飼っています", "m", "fumi")
    scripted_agent.call("async_add_session_to_memory", session={"id": "m", "user_id": "fumi"})
    assert [memory["fact"] for memory in scripted_agent.get("/memories", user_id="fumi", query="犬")] == [
        "犬を飼っています"
    ]


NOTES = [
    "東京都に住んでいる",
    "京都のホテルが好き",
    "そばが食べられない",
    "The user is allergic to peanuts",
    "猫を飼っている",
]


@pytest.mark.parametrize(
    ("query", "best_index"),
    [("京都でおすすめのﾎﾃﾙは？", 1), ("東京", 0), ("おそばは？", 2), ("a peanut", 3), ("猫の名前", 4)],
)
def test_best_match_ranks_first(query, best_index):
    assert rank_texts(query, NOTES)[0] == best_index


@given(st.text(), st.lists(st.text(), max_size=5))
def test_ranking_returns_distinct_indices_and_query_matches_itself(query, texts):
    order = rank_texts(query, texts)
    assert len(set(order)) == len(order) and set(order) <= set(range(len(texts)))
    assert not order or rank_texts(query, [query]) == [0]


OBJECT_AGENT = """
import asyncio, pathlib

class Counter:
    def set_up(self):
        self.step = 2
    def query(self, input):
        return {"output": input * self.step}
    def stream_query(self, n):
        yield from range(n)
        raise RuntimeError("ran out")
    async def async_stream_query(self, flag_path):
        try:
            yield "started"
            await asyncio.sleep(600)
        finally:
            pathlib.Path(flag_path).touch()

agent = Counter()
"""


def test_object_agent_serves_its_own_methods(server, agent, tmp_path):
    assert agent.deploy(build_source(OBJECT_AGENT)).call("query", input="ab").json() == {"output": "abab"}
    assert agent.call("query", other=1).status_code == 400
    assert agent.call("set_up").status_code == agent.call("create_session", user_id="u").status_code == 404
    *values, last = agent.stream("stream_query", n=2)
    assert values == [0, 1] and last["error"]["message"] == "RuntimeError: ran out"
    assert server.call(run_case(server.host.as_agent(agent.name), Case("c", [Turn("x")]))).response == "xx"

    with agent.client.stream(
        "POST", f"{agent.path}/stream/async_stream_query", json={"flag_path": str(tmp_path / "m")}
    ) as reply:
        assert next(reply.iter_lines()) == 'data: "started"'
    wait_until(lambda: agent.get("/traces", status="cancelled"))
    assert (tmp_path / "m").exists()

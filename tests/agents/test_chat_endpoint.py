import os

import pytest
from support.model_server import HANG, ModelServer, RawResponse
from support.running import build_prompt_case, run_one

from shinsa.agents.loader import load_agent
from shinsa.core import AgentInfo, InputError, RunStopped, Session, Stub, Tool, Usage


def test_request_includes_system_message_and_actual_responses():
    with ModelServer(lambda request: "はい") as server:
        os.environ.update(OPENAI_BASE_URL=server.url, OPENAI_API_KEY="key")
        trace = run_one("openai/org/bot", build_prompt_case("一", "二", agents=[AgentInfo("", "Be brief.")]))
    assert [m["content"] for m in server.requests[1]["messages"]] == ["Be brief.", "一", "はい", "二"]
    assert (trace.response, trace.turns[1].usage) == ("はい", Usage(100, 10))
    assert (server.requests[0]["model"], server.headers[0]["authorization"]) == ("org/bot", "Bearer key")


def test_openai_key_is_not_sent_to_other_servers():
    os.environ["OPENAI_API_KEY"] = "key"
    with ModelServer() as server:
        run_one(load_agent(server.url, model="bot").reference)
        os.environ["SHINSA_AGENT_TOKEN"] = "token"
        run_one(server.url, model="bot")
    assert [headers.get("authorization") for headers in server.headers] == [None, "Bearer token"]


def test_declared_tools_are_sent_and_their_calls_recorded():
    with ModelServer(lambda request: {"city": "京都"}) as server:
        trace = run_one(f"{server.url}#bot", build_prompt_case(agents=[AgentInfo("", tools=[Tool("book")])]))
    assert [(c.name, c.args) for c in trace.calls] == [("book", {"city": "京都"})]


@pytest.mark.parametrize(
    ("reply", "request_count", "error"),
    [
        (429, 2, None),
        (500, 1, "answered 500"),
        (400, 1, "answered 400"),
        (RawResponse(200, b"<html>"), 1, "did not answer in JSON"),
        (RawResponse(200, {"choices": []}), 1, "not a chat completion"),
        (HANG, 1, "did not answer within"),
    ],
)
def test_only_status_429_is_retried(reply, request_count, error):
    replies = iter([reply])
    with ModelServer(lambda request: next(replies, "ok")) as server:
        trace = run_one(f"{server.url}#bot", timeout=1 if reply is HANG else 20)
    assert len(server.requests) == request_count
    assert error in trace.error if error else trace.response == "ok"


@pytest.mark.parametrize(("status", "message"), [(401, "SHINSA_AGENT_TOKEN"), (404, "no model 'bot'")])
def test_invalid_key_or_model_stops_run(status, message):
    with ModelServer(lambda request: status) as server, pytest.raises(RunStopped, match=message):
        run_one(f"{server.url}#bot")


def test_invalid_url_is_rejected_and_unreachable_server_stops_run():
    with ModelServer() as server:
        with pytest.raises(InputError, match="is not an `adk api_server`"):
            load_agent(server.url.removesuffix("/v1"))
        with pytest.raises(InputError, match="requires a model name"):
            load_agent(server.url)
        with pytest.raises(InputError, match="takes no password"):
            load_agent(server.url.replace("//", "//user:secret@"), model="bot")
    with pytest.raises(RunStopped, match="Cannot reach"):
        run_one(f"{server.url}#bot")
    with pytest.raises(InputError, match="Cannot reach"):
        load_agent(server.url.removesuffix("/v1"))


@pytest.mark.parametrize("fields", [{"stubs": [Stub("book")]}, {"session": Session(state={"a": 1})}])
def test_stubs_and_state_are_rejected(fields):
    with ModelServer() as server, pytest.raises(InputError, match="takes only messages"):
        load_agent(f"{server.url}#bot").validate_case(build_prompt_case(**fields))


@pytest.mark.parametrize(
    ("reason", "expected"), [("length", "length"), ("content_filter", "content_filter"), ("stop", None)]
)
def test_finish_reason_is_recorded(reason, expected):
    completion = {"choices": [{"message": {"role": "assistant", "content": "The fare"}, "finish_reason": reason}]}
    with ModelServer(lambda request: RawResponse(200, completion)) as server:
        assert run_one(f"{server.url}#bot").turns[0].finish_reason == expected


@pytest.mark.parametrize("tools", [[], [Tool("book")]])
def test_calls_are_unknown_unless_request_declares_tools(tools):
    completion = {"choices": [{"message": {"role": "assistant", "content": "Booked."}}]}
    with ModelServer(lambda request: RawResponse(200, completion)) as server:
        trace = run_one(f"{server.url}#bot", build_prompt_case(agents=[AgentInfo("", tools=tools)]))
    assert trace.turns[0].calls_unknown == (not tools)

import json
import os
import subprocess
import sys
from unittest.mock import patch

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from support.hosting import AgentClient, build_source, parse_error
from support.model_server import ModelServer, RawResponse, build_error_response, get_request_schema, get_request_text
from support.server import RunningServer, wait_until

from shinsa.core import Case, InputError, Session, Stub, Turn
from shinsa.core.hosting import Source

KEY = "sk-the-servers-key"
TRAVEL_AGENT = """
import os, signal
from google.adk.agents import LlmAgent
from google.adk.tools import ToolContext
from google.adk.tools.preload_memory_tool import PreloadMemoryTool

def find_city(keyword: str, tool_context: ToolContext) -> dict:
    '''Finds a city.'''
    if keyword == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    tool_context.state["last"] = keyword
    return {"city": "東京", "has_key": "OPENAI_API_KEY" in os.environ}

async def learn(callback_context):
    if "覚えて" in callback_context.user_content.parts[0].text:
        await callback_context.add_session_to_memory()

root_agent = LlmAgent(
    name="travel", model="gemini-2.5-flash", instruction="Plan trips.", tools=[find_city, PreloadMemoryTool()],
    after_agent_callback=learn,
)
"""
OUTPUT_SCHEMA_AGENT = """
from google.adk.agents import LlmAgent
from google.adk.models import Gemini
from pydantic import BaseModel

class Place(BaseModel):
    city: str

root_agent = LlmAgent(name="typed", model="gemini-2.5-flash", output_schema=Place, output_key="place")
"""
PARENT_AGENT = """
from google.adk.tools.agent_tool import AgentTool

root_agent = LlmAgent(name="boss", model="gemini-2.5-flash", instruction="Help {who}.", tools=[AgentTool(root_agent)])
"""
TOOL_FUNCTION = """
import shinsa

@shinsa.tool
def find_city(keyword):
    raise AssertionError("the real tool ran")

def agent(prompt):
    return find_city(prompt)["city"]
"""
ARTIFACT_AGENT = """
from google.adk.agents import LlmAgent
from google.genai import types

async def swap(callback_context):
    before = []
    for name in ("user:メモ", "draft"):
        before.append(getattr(await callback_context.load_artifact(name), "text", "-"))
        await callback_context.save_artifact(name, callback_context.user_content.parts[0])
    return types.Content(role="model", parts=[types.Part(text=" ".join(before))])

root_agent = LlmAgent(name="files", model="gemini-2.5-flash", before_agent_callback=swap)
"""
PICKLE_SCRIPT = """
import cloudpickle, sys, vertexai
from vertexai.agent_engines import AdkApp

vertexai.init(project="local", location="us-central1")

class WithFeedback(AdkApp):
    def feedback(self, score):
        return {"thanks": score, "sessions": type(self._tmpl_attrs["session_service"]).__name__}
    def register_operations(self):
        operations = super().register_operations()
        return operations | {"": [*operations[""], "feedback"]}

for kind in (AdkApp, WithFeedback):
    with open(kind.__name__, "wb") as file:
        cloudpickle.dump(kind(agent=root_agent), file)
"""


class ScriptedBackend(ModelServer):
    """A scripted model that calls `find_city` once per turn, a scripted judge, and an OTLP collector."""

    def __init__(self):
        super().__init__(self.script)
        self.spans, self.memory_changes = [], {"add": [], "remove": []}

    def route(self, path, headers, data):
        if not path.endswith("/traces"):
            return super().route(path, headers, data)
        for resource in ExportTraceServiceRequest.FromString(data).resource_spans:
            self.spans += [span for scope in resource.scope_spans for span in scope.spans]
        return RawResponse(200, b"")

    def schema(self, request):
        return get_request_schema(request) if request["model"] == "judge" else None

    def completion(self, request, samples):
        reply = super().completion(request, samples)
        for call in reply["choices"][0]["message"].get("tool_calls", ()):
            call["id"] = f"call-{len(self.requests)}"
        return reply

    def script(self, request):
        last = [
            message for message in request["messages"] if "<PAST_CONVERSATIONS>" not in str(message.get("content"))
        ][-1]
        if request["model"] == "judge":
            return self.memory_changes
        if last["content"] == "refuse":
            return build_error_response(400, f"Bad key {KEY}")
        if request.get("stream"):
            chunks = [{"choices": [{"index": 0, "delta": {"content": text}}]} for text in ('{"city": ', '"東京"}')]
            chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
            lines = [f"data: {chunk}\n\n" for chunk in (*map(json.dumps, chunks), "[DONE]")]
            return RawResponse(200, "".join(lines).encode(), {"Content-Type": "text/event-stream"})
        if request.get("response_format"):
            return {"city": "東京"}
        return "東京です。" if last["role"] == "tool" else {get_request_schema(request)["required"][0]: last["content"]}


@pytest.fixture(scope="module")
def backend():
    with ScriptedBackend() as running:
        yield running


@pytest.fixture(scope="module")
def server(backend, tmp_path_factory):
    settings = {
        "judge": "openai/judge",
        "model_map": {"gemini-*": "openai/scripted"},
        "otlp_endpoint": backend.url[:-3],
    }
    variables = {"OPENAI_BASE_URL": backend.url, "OPENAI_API_KEY": KEY, "OTEL_BSP_SCHEDULE_DELAY": "50"}
    with (
        patch.dict(os.environ, variables),
        RunningServer(tmp_path_factory.mktemp("adk") / "home", **settings) as running,
    ):
        yield running


@pytest.fixture(scope="module")
def travel(server):
    return AgentClient(server, "travel").deploy(build_source(TRAVEL_AGENT, "main.py"))


def get_spans(agent, session):
    return agent.get(f"/traces/{agent.get('/traces', session_id=session)[0]['id']}")["spans"]


def test_mapped_model_uses_server_key_and_turn_is_traced(travel, backend):
    call, result, answer = travel.stream("stream_query", message="夜景", user_id="u", session_id="s")
    assert call["content"]["parts"][0]["function_call"]["args"] == {"keyword": "夜景"}
    assert result["content"]["parts"][0]["function_response"]["response"] == {"city": "東京", "has_key": False}
    assert answer["content"]["parts"] == [{"text": "東京です。"}]
    assert (backend.requests[-1]["model"], backend.headers[-1]["authorization"]) == ("scripted", f"Bearer {KEY}")
    assert travel.get("/sessions/s", user_id="u")["state"] == {"last": "夜景"}
    (agent_info,) = travel.get()["revisions"][0]["agents"]
    assert (agent_info["instruction"], agent_info["tools"][0]["name"]) == ("Plan trips.", "find_city")

    (trace,), spans = travel.get("/traces", session_id="s"), get_spans(travel, "s")
    assert (trace["status"], trace["input_tokens"], trace["output_tokens"]) == ("ok", 200, 20)
    assert {"stream_query", "generate_content openai/scripted", "execute_tool find_city"} <= {
        span["name"] for span in spans
    }
    assert {span["parent"] for span in spans} <= {None, *(span["id"] for span in spans)}
    assert "夜景" not in json.dumps(spans, ensure_ascii=False)
    wait_until(lambda: sum(span.trace_id.hex() == trace["id"] for span in backend.spans) == len(spans))
    assert 'shinsa_tokens_total{agent="travel",direction="input"}' in travel.client.get("/metrics").text
    assert sum(interval["output_tokens"] for interval in travel.get("/metrics")) >= 20

    (case,) = travel.get("/sessions/s/case", user_id="u")["eval_cases"]
    assert "find_city" in json.dumps(case["conversation"][0]["intermediate_data"])


def test_model_error_reaches_caller_with_key_redacted(travel):
    status, message = parse_error(travel.send("refuse"))
    assert status == 500 and "Bad key [key]" in message


def test_judge_generates_per_user_memories_and_adk_recalls_them(travel, backend, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", backend.url)
    travel.client.post(f"{travel.path}/memories", json={"user_id": "aki", "facts": ["大阪に住んでいる"]})
    backend.memory_changes = {"add": ["札幌に住んでいる"], "remove": [1, 99]}
    travel.get_response("札幌に引っ越した。覚えて", "m", "aki")
    assert "大阪に住んでいる" in get_request_text(backend.requests[-1]) and "札幌に引っ越した" in get_request_text(
        backend.requests[-1]
    )
    assert [(memory["fact"], memory["session_id"]) for memory in travel.get("/memories")] == [("札幌に住んでいる", "m")]
    for user, recalls in (("aki", True), ("ben", False)):
        travel.get_response("どこへ行こう", user=user)
        assert ("札幌に住んでいる" in get_request_text(backend.requests[-1])) is recalls


def run_on_host(server, name, case):
    async def main():
        agent = server.host.as_agent(name)
        agent.validate_case(case)
        async with agent.open_conversation(case) as conversation:
            for turn in case.turns:
                await conversation.send(turn)
            case.agents = conversation.get_agents()

    server.call(main())
    return case.turns[-1]


def test_case_reads_user_memories_without_modifying_them(server, travel, backend, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", backend.url)
    travel.client.post(f"{travel.path}/memories", json={"user_id": "cho", "facts": ["那覇に住んでいる"]})
    before, backend.memory_changes = travel.get("/memories"), {"add": ["猫を飼っている"], "remove": [1]}
    run_on_host(server, "travel", Case("c", [Turn("覚えて"), Turn("どこへ行こう")], session=Session(user_id="cho")))
    assert "那覇に住んでいる" in get_request_text(backend.requests[-1]) and "猫を飼っている" in get_request_text(
        backend.requests[-1]
    )
    assert travel.get("/memories") == before


def test_artifacts_are_isolated_per_case_and_deleted_with_session_or_agent(server, agent, tmp_path_factory):
    agent_id = agent.deploy(build_source(ARTIFACT_AGENT, "main.py")).get()["id"]
    pattern = f"adk0/home/agents/{agent_id}/artifacts/**/versions/*/*"

    def list_artifacts():
        files = tmp_path_factory.getbasetemp().glob(pattern)
        return sorted((file.name, file.read_text()) for file in files if file.name != "metadata.json")

    assert [agent.get_response("one", "s"), agent.get_response("two", "t")] == ["- -", "one -"]
    before = list_artifacts()
    assert before == [("draft", "one"), ("draft", "two"), ("メモ", "one"), ("メモ", "two")]

    case = Case("c", [Turn("test"), Turn("again")], session=Session(user_id="u"))
    run_on_host(server, agent.name, case)
    assert [turn.response for turn in case.turns] == ["- -", "test test"]
    for user, session in (("u", ".."), ("u", "."), ("v/../u", "s"), ("u/", "s")):
        assert agent.call("create_session", user_id=user, session_id=session).is_success
        assert agent.call("delete_session", user_id=user, session_id=session).is_success
    assert list_artifacts() == before

    assert agent.client.delete(f"{agent.path}/sessions/s", params={"user_id": "u"}).is_success
    assert list_artifacts() == before[1:]
    assert agent.get_response("three", "s") == "two -"
    assert agent.client.delete(agent.path).is_success
    assert list_artifacts() == []


def test_stubs_apply_only_to_their_case(server, travel, agent):
    agent.deploy(build_source(TOOL_FUNCTION))
    for name in ("travel", agent.name):
        (call,) = run_on_host(
            server, name, Case("c", [Turn("crash")], stubs=[Stub("find_city", {"city": "函館"})])
        ).calls
        assert (call.result, call.stubbed) == ({"city": "函館"}, True)
        with pytest.raises(InputError, match="Did you mean 'find_city'"):
            run_on_host(server, name, Case("c", [Turn("crash")], stubs=[Stub("find_cty", {})]))
    (call,) = run_on_host(server, "travel", Case("c", [Turn("夜景")])).calls
    assert (call.result["city"], call.stubbed) == ("東京", False)


def test_case_records_nested_calls_and_rendered_instruction(server, agent):
    agent.deploy(build_source(TRAVEL_AGENT + PARENT_AGENT, "main.py"))
    case = Case(
        "c", [Turn("crash")], session=Session(state={"who": "Aki"}), stubs=[Stub("find_city", {"city": "函館"})]
    )
    (outer,) = (call for event in run_on_host(server, agent.name, case).events for call in event.calls)
    (nested,) = (call for event in outer.events for call in event.calls)
    assert (outer.name, outer.stubbed, nested.result, nested.stubbed) == ("travel", False, {"city": "函館"}, True)
    assert [info.instruction for info in case.agents] == ["Help Aki.", "Plan trips."]


def test_agent_engine_methods_reject_stubs(travel):
    arguments = {"message": "夜景", "user_id": "u", "tool_stubs": [{"tool": "find_city", "response": {}}]}
    engine = "/v1beta1/projects/p/locations/l/reasoningEngines/travel:streamQuery"
    wrapped = {"class_method": "streaming_agent_run_with_events", "input": {"request_json": json.dumps(arguments)}}
    for body in ({"input": arguments}, wrapped):
        status, message = parse_error(travel.client.post(engine, json=body))
        assert status == 400 and "takes tool_stubs" in message


def test_mapped_model_streams_and_follows_output_schema(agent, backend):
    agent.deploy(build_source(OUTPUT_SCHEMA_AGENT, "main.py"))
    for mode, partial in ((None, []), ("sse", ['{"city": ', '"東京"}'])):
        *chunks, last = agent.stream("stream_query", message="夜景", user_id="u", run_config={"streaming_mode": mode})
        assert [chunk["content"]["parts"][0]["text"] for chunk in chunks] == partial
        assert last["actions"]["state_delta"] == {"place": {"city": "東京"}}
        assert get_request_schema(backend.requests[-1])["required"] == ["city"]


def test_unmapped_gemini_model_without_key_suggests_model_map(agent):
    agent.deploy(build_source(OUTPUT_SCHEMA_AGENT.replace('"gemini-2.5-flash"', 'Gemini(model="unmapped")'), "main.py"))
    status, message = parse_error(agent.send("夜景"))
    assert status == 424 and "--model-map" in message


def test_session_continues_after_crash_during_tool_call(travel, backend):
    travel.get_response("温泉", "c")
    assert travel.send("crash", "c").status_code == 503
    assert travel.get_response("もう一度", "c") == "東京です。"
    messages = backend.requests[-1]["messages"]
    assert "温泉" in get_request_text(backend.requests[-1])
    assert sum(len(message.get("tool_calls") or ()) for message in messages) == sum(
        message["role"] == "tool" for message in messages
    )


def test_pickled_adk_app_and_subclass_run(agent, tmp_path):
    subprocess.run([sys.executable, "-c", TRAVEL_AGENT + PICKLE_SCRIPT], cwd=tmp_path, check=True, capture_output=True)
    telemetry = ("GOOGLE_CLOUD_AGENT_ENGINE_ENABLE_TELEMETRY", "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
    agent.deploy(Source((tmp_path / "AdkApp").read_bytes()), dict.fromkeys(telemetry, "true"), cpu="4", memory="8Gi")
    session = agent.call("create_session", user_id="u", state={"a": 1}).json()
    assert agent.get_response("night view", session["id"]) == "東京です。"
    assert "night view" in json.dumps(get_spans(agent, session["id"]))

    agent.deploy(Source((tmp_path / "WithFeedback").read_bytes()))
    assert agent.call("feedback", score=5).json() == {"thanks": 5, "sessions": "ServerSessions"}
    assert agent.get_response("again", session["id"]) == "東京です。"
    assert len(agent.call("get_session", user_id="u", session_id=session["id"]).json()["events"]) == 8

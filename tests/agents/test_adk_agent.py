import asyncio
import sys
from types import SimpleNamespace

import pytest
from google.adk.agents import SequentialAgent
from google.adk.apps import App
from google.adk.artifacts import InMemoryArtifactService
from google.adk.models import LlmResponse
from google.adk.plugins import ReflectAndRetryToolPlugin
from google.adk.plugins.base_plugin import BasePlugin
from google.adk.plugins.global_instruction_plugin import GlobalInstructionPlugin
from google.adk.tools import AgentTool, FunctionTool, ToolContext, google_search
from google.adk.tools.base_toolset import BaseToolset
from google.adk.workflow import Workflow
from google.genai import types
from support.running import build_prompt_case, run_all, run_one
from support.scripted_adk import Overloaded, build_function_call, build_scripted_agent, format_transcript

from shinsa.agents.loader import load_agent
from shinsa.core import Case, Event, InputError, Media, Session, Stub, ToolCall, Turn, Usage


@pytest.fixture
def booked_cities():
    return []


@pytest.fixture
def book(booked_cities):
    def book(city: str) -> dict:
        """Books a trip."""
        booked_cities.append(city)
        return {"booked": city}

    return book


def test_turn_records_calls_results_usage_and_durations(book):
    case = build_prompt_case("京都へ")
    trace = run_one(build_scripted_agent(build_function_call("book", city="京都"), "予約しました", tools=[book]), case)
    [turn] = trace.turns
    assert (turn.response, turn.author, turn.usage) == ("予約しました", "root", Usage(20, 4))
    assert [(c.name, c.args, c.result) for c in turn.calls] == [("book", {"city": "京都"}, {"booked": "京都"})]
    assert turn.duration > turn.model_duration > 0 < turn.tool_duration
    assert case == build_prompt_case("京都へ")


def test_later_turns_receive_history_preloaded_events_and_actual_responses():
    events = [{"author": "user", "content": {"role": "user", "parts": [{"text": "preloaded"}]}}]
    history = [Turn("earlier", response="before", events=[Event(calls=[ToolCall("look", answered=True)])])]
    case = build_prompt_case("one", "two", history=history, session=Session(events=events))
    case.turns[0].response = "a recorded answer"
    observed = []
    trace = run_one(build_scripted_agent(lambda request: observed.append(format_transcript(request)) or "real"), case)
    assert trace.error is None
    assert observed[-1] == "user: preloaded | user: earlier | model: before | user: one | model: real | user: two"


def test_media_round_trips_through_model():
    image = Media.from_bytes(bytes(range(256)), "image/png")
    trace = run_one(
        build_scripted_agent(lambda request: request.contents[0].parts[1]), Case("c", [Turn("see", [image])])
    )
    assert trace.turns[0].response_media == [image]


def test_state_is_isolated_between_cases_with_same_user_and_session_id():
    def count(tool_context: ToolContext):
        tool_context.state["user:visits"] = tool_context.state.get("user:visits", 0) + 1
        tool_context.state["cart"].append(tool_context.session.id)
        return {}

    agent = build_scripted_agent(build_function_call("count"), "ok", tools=[count], instruction="The plan is {plan}.")
    cases = [
        build_prompt_case(session=Session("app", "u", {"plan": plan, "cart": []}, id="s1")) for plan in ("free", "paid")
    ]
    traces = run_all(agent, cases)
    assert [trace.state["user:visits"] for trace in traces] == [1, 1]
    assert [trace.agents[0].instruction for trace in traces] == ["The plan is free.", "The plan is paid."]
    assert cases[0].session.state["cart"] == []


def test_app_plugins_run_and_are_closed_once():
    class Counter(BasePlugin):
        events = closed = 0

        async def on_event_callback(self, **_):
            self.events += 1

        async def close(self):
            self.closed += 1

    def flaky():
        raise ValueError("down")

    counter = Counter("counter")
    agent = build_scripted_agent(build_function_call("flaky"), "recovered", tools=[flaky])
    app = App(name="app", root_agent=agent, plugins=[counter, ReflectAndRetryToolPlugin()])
    traces = run_all(app, [build_prompt_case(), build_prompt_case()])
    assert [(trace.response, trace.calls[0].error) for trace in traces] == [("recovered", "ValueError: down")] * 2
    assert (counter.events, counter.closed, len(app.plugins)) == (6, 1, 2)


def test_recorded_instructions_exclude_adk_boilerplate(book):
    def add_rule(callback_context, llm_request):
        llm_request.append_instructions(["Added late."])

    unused_agent = build_scripted_agent("unused", name="idle", instruction=lambda _: "Never reached.", tools=[book])
    active_agent = build_scripted_agent(
        "from desk", name="desk", description="Books.", static_instruction="Fixed.", instruction="Hi {who}."
    )
    root = build_scripted_agent(
        build_function_call("transfer_to_agent", agent_name="desk"),
        instruction=lambda context: f"Route for {context.state.get('who')}.",
        before_model_callback=add_rule,
        sub_agents=[active_agent, unused_agent],
    )
    app = App(name="app", root_agent=root, plugins=[GlobalInstructionPlugin("Be kind.")])
    trace = run_one(app, build_prompt_case(session=Session(state={"who": "花子"})))
    assert {info.name: info.instruction for info in trace.agents} == {
        "root": "Be kind.\n\nRoute for 花子.\n\nAdded late.",
        "desk": "Be kind.\n\nFixed.\n\nHi 花子.",
        "idle": "Never reached.",
    }
    assert (trace.turns[0].author, [c.name for c in trace.calls]) == ("desk", ["transfer_to_agent"])
    assert trace.agents[0].sub_agents == ["desk", "idle"]
    assert trace.agents[2].tools[0].parameters["required"] == ["city"]


@pytest.mark.parametrize("include_plugins", [True, False])
@pytest.mark.parametrize("stubbed", [True, False])
def test_calls_inside_agent_tools_are_nested_and_stubbed(book, booked_cities, include_plugins, stubbed):
    observed = set()

    class Spy(BasePlugin):
        async def before_tool_callback(self, *, tool, **_):
            observed.add(tool.name)

    inner_agent = build_scripted_agent(
        build_function_call("book", city="Nara"), "clerk done", name="clerk", tools=[book]
    )
    pipeline = SequentialAgent(
        name="office",
        sub_agents=[
            build_scripted_agent(
                build_function_call("clerk", request="go"), "filed", name="boss", tools=[AgentTool(inner_agent)]
            )
        ],
    )
    tool = AgentTool(pipeline, include_plugins=include_plugins)
    original_attributes = dict(vars(tool))
    app = App(
        name="app",
        root_agent=build_scripted_agent(build_function_call("office", request="go"), "done", tools=[tool]),
        plugins=[Spy("spy")],
    )
    trace = run_one(app, build_prompt_case(stubs=[Stub("book", {"booked": "stub"})] * stubbed))
    assert [c.name for c in trace.calls] == ["office"]
    assert [(c.name, c.stubbed) for c in trace.all_calls] == [("office", False), ("clerk", False), ("book", stubbed)]
    assert trace.all_calls[2].result == {"booked": "stub" if stubbed else "Nara"}
    assert booked_cities == ([] if stubbed else ["Nara"])
    assert trace.turns[0].usage == Usage(60, 12)
    assert [info.name for info in trace.agents] == ["root", "office", "boss", "clerk"]
    assert ("book" in observed) == include_plugins
    assert vars(tool) == original_attributes


def test_parallel_agent_tools_keep_their_own_calls(book):
    inner_agents = [
        build_scripted_agent(build_function_call("book", city=name), "ok", name=name, tools=[book])
        for name in ("a", "b")
    ]
    root = build_scripted_agent(
        [build_function_call("a", request="x"), build_function_call("b", request="x")],
        "done",
        tools=[AgentTool(c) for c in inner_agents],
    )
    assert [outer.events[0].calls[0].args for outer in run_one(root).calls] == [{"city": "a"}, {"city": "b"}]


def test_unmatched_stub_does_not_run_tool(book, booked_cities):
    agent = build_scripted_agent(
        [build_function_call("book", city="Nara"), build_function_call("book", city="Kyoto")], "done", tools=[book]
    )
    unmatched, matched = run_one(agent, build_prompt_case(stubs=[Stub("book", "ok", {"city": "Kyoto"})])).calls
    assert booked_cities == []
    assert "no stub matches" in unmatched.error and unmatched.stubbed and "Kyoto" not in str(unmatched.result)
    assert (matched.result, matched.error) == ({"result": "ok"}, None)


def test_stubs_are_scoped_to_one_case(book, booked_cities):
    agent = build_scripted_agent(build_function_call("book", city="Nara"), "done", tools=[FunctionTool(book)])
    traces = run_all(agent, [build_prompt_case(stubs=[Stub("book")]), build_prompt_case()])
    assert ([trace.calls[0].stubbed for trace in traces], booked_cities) == ([True, False], ["Nara"])


def test_guards_and_error_handlers_still_run_around_a_stub(book):
    agent = build_scripted_agent(
        [build_function_call("book", city="Mars"), build_function_call("book", city="Nara")],
        "done",
        tools=[book],
        before_tool_callback=lambda tool, args, tool_context: {"refused": True} if args["city"] == "Mars" else None,
        on_tool_error_callback=lambda tool, args, tool_context, error: {"handled": str(error)},
    )
    calls = run_one(agent, build_prompt_case(stubs=[Stub("book", error="401")])).calls
    assert [(c.result, c.error) for c in calls] == [({"refused": True}, None), ({"handled": "401"}, "401")]


def test_a_call_resumed_after_a_confirmation_is_stubbed(book, booked_cities):
    agent = build_scripted_agent(
        build_function_call("book", city="Nara"), "done", tools=[FunctionTool(book, require_confirmation=True)]
    )
    original_call = {"id": "c1", "name": "book", "args": {"city": "Nara"}}
    confirm = {"id": "c2", "name": "adk_request_confirmation", "args": {"originalFunctionCall": original_call}}
    events = [
        {
            "author": "root",
            "invocation_id": "i",
            "content": {"role": "model", "parts": [{"function_call": function_call}]},
        }
        for function_call in (original_call, confirm)
    ]
    approval = {"function_response": {"id": "c2", "name": confirm["name"], "response": {"confirmed": True}}}
    case = Case("c", [Turn(parts=[approval])], session=Session(events=events), stubs=[Stub("book", {"ok": 1})])
    trace = run_one(agent, case)
    assert (trace.error, booked_cities) == (None, [])
    assert [(c.result, c.stubbed) for c in trace.calls] == [({"ok": 1}, True)]


def test_toolsets_provide_stub_names_and_read_only_hints(book):
    class FakeToolset(BaseToolset):
        closed = False

        async def get_tools(self, readonly_context=None):
            tool = FunctionTool(book)
            tool.raw_mcp_tool = SimpleNamespace(annotations=SimpleNamespace(readOnlyHint=False))
            return [tool]

        async def close(self):
            self.closed = True

    toolset = FakeToolset(tool_name_prefix="mcp")
    trace = run_one(
        build_scripted_agent(build_function_call("mcp_book", city="x"), "ok", tools=[toolset]),
        build_prompt_case(stubs=[Stub("mcp_book")]),
    )
    assert [(tool.name, tool.read_only) for tool in trace.agents[0].tools] == [("mcp_book", False)]
    assert trace.calls[0].stubbed and toolset.closed


@pytest.mark.parametrize(("name", "message"), [("bok", "Did you mean 'book'"), ("google_search", "no such tool")])
def test_stub_for_unknown_or_model_side_tool_is_rejected(book, name, message):
    with pytest.raises(InputError, match=message):
        load_agent(build_scripted_agent("x", tools=[book, google_search])).validate_case(
            build_prompt_case(stubs=[Stub(name)])
        )


def test_malformed_preloaded_event_is_rejected():
    with pytest.raises(InputError, match=r"session_input.events\[0\]"):
        load_agent(build_scripted_agent("x")).validate_case(
            build_prompt_case(session=Session(events=[{"author": "user", "content": {"parts": 3}}]))
        )


def test_workflow_returns_last_value_and_stubs_tool_nodes(book, booked_cities):
    def choose(node_input: str):
        return {"city": node_input}

    def report(node_input: dict):
        return f"Booked {node_input['booked']}"

    workflow = Workflow(name="flow", edges=[("START", choose, FunctionTool(book), report)])
    real, stubbed = run_all(
        workflow, [build_prompt_case("Nara"), build_prompt_case("Ise", stubs=[Stub("book", {"booked": "stub"})])]
    )
    assert (real.response, stubbed.response, booked_cities) == ("Booked Nara", "Booked stub", ["Nara"])
    assert [(c.name, c.args, c.result) for c in real.calls] == [("book", {"city": "Nara"}, {"booked": "Nara"})]


def test_sub_agent_is_selected_by_name():
    root = build_scripted_agent("root", sub_agents=[build_scripted_agent("from desk", name="desk")])
    assert run_one(root, agent_name="desk").response == "from desk"
    with pytest.raises(InputError, match="Did you mean 'desk'"):
        load_agent(root, agent_name="dsk")


def test_artifacts_and_memory_are_available():
    async def save(tool_context: ToolContext):
        await tool_context.save_artifact("a.txt", types.Part(text="x"))
        return {"memories": len((await tool_context.search_memory("x")).memories)}

    service = InMemoryArtifactService()
    trace = run_one(
        build_scripted_agent(build_function_call("save"), "ok", tools=[save]), artifact_service=service, app_name="shop"
    )
    assert trace.calls[0].result == {"memories": 0}
    assert next(iter(service.artifacts)).startswith("shop/test_user_id/")


@pytest.mark.parametrize("kind", ["sync", "async"])
@pytest.mark.parametrize(("error", "text"), [(KeyError("k"), "KeyError: 'k'"), (SystemExit(3), "SystemExit: 3")])
def test_exception_fails_case_and_preserves_earlier_turns(kind, error, text, capfd):
    def crash():
        raise error

    async def crash_async():
        crash()

    tool = crash if kind == "sync" else crash_async
    agent = build_scripted_agent(
        lambda r: build_function_call(tool.__name__) if "two" in format_transcript(r) else "fine", tools=[tool]
    )
    failed, other = run_all(agent, [build_prompt_case("one", "two", "three"), build_prompt_case()])
    assert (failed.error, other.response) == (text, "fine")
    assert [turn.response for turn in failed.turns] == ["fine", None]
    assert failed.calls[0].name == tool.__name__
    assert "in crash" in failed.traceback and "google/adk" not in failed.traceback


def test_error_event_sets_error_and_no_response():
    trace = run_one(build_scripted_agent(LlmResponse(error_code="SAFETY", error_message="Blocked.")))
    assert (trace.error, trace.turns[0].response) == ("SAFETY: Blocked.", None)


def test_final_event_without_text_gives_empty_response(book):
    empty_response = LlmResponse(content=types.Content(role="model", parts=[]), finish_reason="STOP")
    trace = run_one(build_scripted_agent(build_function_call("book", city="x"), empty_response, tools=[book]))
    assert (trace.error, trace.turns[0].response, len(trace.calls)) == (None, "", 1)


def make_failing_step(requests, failing_attempts, code=429):
    def step(request):
        requests.append(format_transcript(request))
        if len(requests) in failing_attempts:
            raise Overloaded(code)
        return "ok"

    return step


def test_rate_limited_turn_is_retried_with_unchanged_session():
    requests = []
    trace = run_one(
        build_scripted_agent(make_failing_step(requests, {2, 3}), output_key="last"), build_prompt_case("one", "two")
    )
    assert (trace.error, len(trace.turns), trace.state) == (None, 2, {"last": "ok"})
    assert requests[1:] == ["user: one | model: ok | user: two"] * 3


@pytest.mark.parametrize(("code", "attempt_count"), [(400, 1), (429, 4)])
def test_retries_are_bounded_and_only_for_transient_errors(code, attempt_count):
    requests = []
    trace = run_one(build_scripted_agent(make_failing_step(requests, range(9), code)))
    assert (trace.error, len(requests), len(trace.turns)) == (f"Overloaded: status {code}", attempt_count, 1)


def test_no_retry_after_tool_or_untraced_code_has_run(book, booked_cities):
    assert run_one(
        build_scripted_agent(build_function_call("book", city="Nara"), make_failing_step([], {1}), tools=[book])
    ).error
    workflow = Workflow(
        name="flow", edges=[("START", make_booking_node(book), build_scripted_agent(make_failing_step([], {1})))]
    )
    assert run_one(workflow).error
    assert booked_cities == ["Nara", "Ise"]


def make_booking_node(book):
    def prepare(node_input: str):
        return book("Ise")

    return prepare


def test_describe_does_not_run_agent_or_import_adk_evaluation(book):
    was_imported = "google.adk.evaluation.eval_case" in sys.modules
    agent = load_agent(build_scripted_agent("x", instruction="Help {name}.", description="Helps.", tools=[book]))
    [info] = asyncio.run(agent.describe())
    assert (info.instruction, info.description, info.tools[0].description) == (
        "Help {name}.",
        "Helps.",
        "Books a trip.",
    )
    assert ("google.adk.evaluation.eval_case" in sys.modules) == was_imported

"""Parallel branches, pending calls, toolset failures and finish reasons of ADK agents with scripted models."""

import asyncio
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

pytest.importorskip("google.adk")

from google.adk.agents import ParallelAgent, SequentialAgent
from google.adk.models import LlmResponse
from google.adk.tools import FunctionTool, LongRunningFunctionTool
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.base_toolset import BaseToolset
from google.adk.workflow import START, FunctionNode, JoinNode, Workflow
from google.genai import types
from support.running import build_prompt_case, run_all, run_one
from support.scripted_adk import build_function_call, build_scripted_agent

from shinsa.agents.adk_events import read_turn
from shinsa.agents.loader import load_agent
from shinsa.agents.runner import run_case
from shinsa.agents.simulated_user.simulator import SimulatedUser
from shinsa.core import Case, Scenario, Session, Simulator, Stub, ToolCall, Turn
from shinsa.formats.evalset.turns import read_invocation

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")

CONFIRMATION = "adk_request_confirmation"


def build_branch(name, delay_seconds=0.0):
    async def answer(request):
        await asyncio.sleep(delay_seconds)
        return f"{name} answer"

    return build_scripted_agent(answer, name=name)


def build_event(branch, text=None, **fields):
    content = {"content": {"role": "model", "parts": [{"text": text}]}} if text else {}
    return {"author": branch.rpartition(".")[2], "branch": branch, **content, **fields}


def build_response_turn(name, **responses_by_id):
    return Turn(
        parts=[
            {"function_response": {"id": id_, "name": name, "response": value}}
            for id_, value in responses_by_id.items()
        ]
    )


def format_last_results(request):
    return " ".join(str(part.function_response.response) for part in request.contents[-1].parts)


@pytest.mark.parametrize("delays", [(0, 0.02), (0.02, 0)])
def test_response_has_every_parallel_branch_in_declared_order(delays):
    def build_branches():
        return tuple(map(build_branch, ("route", "fare"), delays, strict=True))

    trace = run_one(ParallelAgent(name="root", sub_agents=list(build_branches())))
    assert (trace.error, trace.response, trace.turns[0].notes) == (None, "route answer\n\nfare answer", [])
    trace = run_one(Workflow(name="root", edges=[(START, build_branches(), JoinNode(name="join"))]))
    assert trace.response == '{"fare":"fare answer","route":"route answer"}'


def test_state_delta_is_applied_before_turn():
    agent = build_scripted_agent(lambda request: request.config.system_instruction.split()[0], instruction="{plan}")
    trace = run_one(
        agent, Case("c", [Turn("a", state_delta={"plan": "free"}), Turn("b", state_delta={"plan": "paid"})])
    )
    assert [turn.response for turn in trace.turns] == ["free", "paid"]


def test_later_stage_supersedes_parallel_branches():
    def build_stage(name):
        return ParallelAgent(name=name, sub_agents=[build_branch(f"{name}_a"), build_branch(f"{name}_b")])

    merged = run_one(SequentialAgent(name="root", sub_agents=[build_stage("search"), build_branch("summary")]))
    assert (merged.response, len(merged.turns[0].notes)) == ("summary answer", 2)
    two_stages = run_one(SequentialAgent(name="root", sub_agents=[build_stage("search"), build_stage("write")]))
    assert two_stages.response == "write_a answer\n\nwrite_b answer"
    join, branches = JoinNode(name="join"), (build_branch("a"), build_branch("b"))
    joined = run_one(Workflow(name="root", edges=[(START, branches, join, build_branch("summary"))]))
    assert joined.response == "summary answer"


def test_only_join_output_is_sorted_by_key():
    nodes = [{"author": "root", "nodeInfo": {"path": f"root@1/{name}@1"}, "output": 1} for name in "ba"]
    assert read_turn("hi", [*nodes, {"output": {"b": 1, "a": 1}}]).response == '{"a":1,"b":1}'
    assert read_turn("hi", [*nodes, {"output": {"z": 1, "y": 1}}]).response == '{"z":1,"y":1}'


@given(st.permutations(["p.a", "p.b.q.x", "p.b.q.y", "p.c2", "p.c10"]))
def test_response_does_not_depend_on_event_order(branches):
    turn = read_turn("hi", [build_event(branch, branch) for branch in branches])
    assert turn.response.split() == ["p.a", "p.b.q.x", "p.b.q.y", "p.c2", "p.c10"]


@pytest.mark.parametrize("step", [1, -1])
def test_other_branch_hides_neither_error_nor_truncation(step):
    complete = build_event("p.b", "done", finishReason="STOP")
    assert read_turn("hi", [build_event("p.a", errorCode="ValueError"), complete][::step]).response is None
    truncated = read_turn("hi", [build_event("p.a", "par", finishReason="MAX_TOKENS"), complete][::step])
    assert (truncated.response, truncated.finish_reason) == ("par\n\ndone", "MAX_TOKENS")


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"finish_reason": "MAX_TOKENS"}, "MAX_TOKENS"),
        ({"error_code": "SAFETY"}, "SAFETY"),
        ({"finish_reason": "STOP"}, None),
    ],
)
def test_finish_reason_is_recorded(fields, expected):
    trace = run_one(build_scripted_agent(LlmResponse(content=types.ModelContent("The fare is"), **fields)))
    assert (trace.error, trace.response, trace.turns[0].finish_reason) == (None, "The fare is", expected)


@pytest.fixture
def refunded_orders():
    return []


@pytest.fixture
def refund_agent(refunded_orders):
    def refund(order: str):
        refunded_orders.append(order)
        return {"refunded": order}

    calls = [build_function_call("refund", order=order) for order in ("A", "B")]
    return build_scripted_agent(calls, format_last_results, tools=[FunctionTool(refund, require_confirmation=True)])


@pytest.mark.parametrize("is_stubbed", [False, True])
def test_recorded_confirmation_applies_to_call_with_same_arguments(refund_agent, refunded_orders, is_stubbed):
    calls = [{"id": f"call-{order}", "name": "refund", "args": {"order": order}} for order in ("B", "A")]
    requests = [
        {"id": f"confirm_{call['args']['order']}", "name": CONFIRMATION, "args": {"originalFunctionCall": call}}
        for call in calls
    ]
    first_turn = read_invocation(
        {"user_content": {"parts": [{"text": "Refund."}]}, "intermediate_data": {"tool_uses": calls + requests}}, "turn"
    )
    reply = build_response_turn(CONFIRMATION, confirm_B={"confirmed": True}, confirm_A={"confirmed": False})
    stubs = [Stub("refund", {"refunded": order}, {"order": order}) for order in "AB" if is_stubbed]
    trace = run_one(refund_agent, Case("c", [first_turn, reply], stubs=stubs))
    assert (trace.error, refunded_orders) == (None, [] if is_stubbed else ["B"])
    assert "{'refunded': 'B'}" in trace.response and "{'refunded': 'A'}" not in trace.response
    assert [len(turn.calls) for turn in trace.turns] == [2, 0]


def test_simulated_user_answers_each_confirmation(refund_agent, refunded_orders):
    prompts = []

    async def generate(prompt, purposes):
        prompts.append(text := prompt.parts[0])
        decision = "Approve." if '"B"' in text.partition("<request>")[2] else "reject"
        return SimpleNamespace(samples=[decision if "<request>" in text else "</finished>"])

    user = SimulatedUser(Simulator(), SimpleNamespace(generate=generate))
    case = Case("c", scenario=Scenario("Refund my order.", "Only order B is to be refunded."))
    trace = asyncio.run(run_case(load_agent(refund_agent), case, user))
    assert (trace.error, trace.fault, refunded_orders, len(trace.turns)) == (None, None, ["B"], 2)
    assert '"responses":[{"confirmed":false},{"confirmed":true}]' in prompts[-1]


def test_long_running_calls_receive_progress_and_results():
    def export(table: str):
        return {"status": "started"}

    def report(request):
        parts = [part for content in request.contents for part in content.parts]
        return " ".join(part.function_response.response["status"] for part in parts if part.function_response)

    calls = [build_function_call("export", table=table) for table in ("orders", "users")]
    agent = build_scripted_agent(calls, report, tools=[LongRunningFunctionTool(export)])
    expected_calls = [ToolCall("export", {"table": table}, table) for table in ("users", "orders")]
    turns = [
        Turn("Export.", expected_calls=expected_calls),
        build_response_turn("export", users={"status": "halfway"}),
        build_response_turn("export", users={"status": "done"}),
    ]
    trace = run_one(agent, Case("c", turns))
    assert [turn.response for turn in trace.turns] == ["started started", "started halfway", "started done"]


def test_response_without_pending_call_fails_agent_only_after_it_has_run():
    reply = build_response_turn(CONFIRMATION, old={"confirmed": True})
    unasked, first = run_all(build_scripted_agent("Done."), [Case("a", [Turn("Go."), reply]), Case("b", [reply])])
    assert "the agent has no such pending call" in unasked.error
    assert first.error is None and "no earlier turn" in first.fault


def test_history_may_contain_confirmation():
    history = [Turn("Refund.", response=""), build_response_turn(CONFIRMATION, old={"confirmed": True})]
    trace = run_one(build_scripted_agent("Done."), build_prompt_case(history=history))
    assert (trace.error, trace.response) == (None, "Done.")


class StatefulToolset(BaseToolset):
    async def get_tools(self, readonly_context=None):
        if readonly_context.state.get("is_down"):
            raise ConnectionError("the stock server is down")
        return []


@pytest.mark.parametrize("is_nested", [False, True])
def test_toolset_failure_is_fault_of_affected_case_only(is_nested):
    agent = build_scripted_agent("Nothing was ordered.", name="stock", tools=[StatefulToolset()])
    if is_nested:
        agent = build_scripted_agent(build_function_call("stock", request="go"), "Done.", tools=[AgentTool(agent)])
    cases = [build_prompt_case(session=Session(state={"is_down": is_down})) for is_down in (True, False)]
    failed, healthy = run_all(agent, cases)
    assert "StatefulToolset could not list its tools" in failed.fault and "stock server is down" in failed.fault
    assert (failed.error, healthy.error, healthy.fault) == (None, None, None)


def test_node_used_as_tool_is_declared():
    def get_fare(city: str) -> str:
        """Returns the fare."""
        return city

    root = build_scripted_agent("Hi.", sub_agents=[build_scripted_agent("Hi.", name="idle")])
    root.sub_agents[0].tools.append(FunctionNode(func=get_fare))
    assert [tool.name for tool in run_one(root).agents[1].tools] == ["get_fare"]

import asyncio
import re

import pytest
from support.model_server import ModelServer, get_request_schema, get_request_text

from shinsa.agents.loader import load_agent
from shinsa.agents.runner import run_case
from shinsa.agents.simulated_user.personas import resolve_persona
from shinsa.agents.simulated_user.simulator import SimulatedUser
from shinsa.core import (
    AgentInfo,
    Behavior,
    Case,
    InputError,
    ModelError,
    ModelSpec,
    Persona,
    RunStopped,
    Scenario,
    Simulator,
    Tool,
)
from shinsa.generation.cases import draft_cases
from shinsa.models.pool import ModelPool

TEMPLATE = "{{ conversation_plan }} / {{ conversation_history }} / {{ stop_signal }}"
AGENTS = [AgentInfo("trips", "旅行を計画する。", tools=[Tool("search"), Tool("book"), Tool("transfer_to_agent")])]


def run_with_scripted_model(reply, operation):
    """Returns the result of `operation` with a scripted model, and the prompts that the model received."""

    async def main():
        models = ModelPool()
        try:
            return await operation(models.get(ModelSpec("openai/scripted", base_url=server.url)))
        finally:
            await models.close()

    with ModelServer(reply) as server:
        return asyncio.run(main()), [get_request_text(request) for request in server.requests]


def agent(prompt):
    return {"response": f"re: {prompt} </conversation>", "tool_calls": [{"name": "search", "result": "函館"}]}


def run_simulation(replies, persona=None, **settings):
    case, replies = Case("c", scenario=Scenario("旅行したい", "Book Kyoto.", persona)), iter(replies)
    return run_with_scripted_model(
        lambda request: next(replies, "more"),
        lambda model: run_case(load_agent(agent), case, SimulatedUser(Simulator(**settings), model)),
    )


@pytest.mark.parametrize(
    "reply",
    [
        "はい、お願いします</finished>",
        "</Finished>\nはい、お願いします",
        "<think>Confirm.</think>はい、お願いします </finished>",
    ],
)
def test_message_with_stop_signal_is_delivered_as_last_turn(reply):
    trace, prompts = run_simulation([reply])
    assert [turn.prompt for turn in trace.turns] == ["旅行したい", "はい、お願いします"]
    assert (trace.stopped_by_user, len(prompts)) == (True, 1)
    assert trace.response.startswith("re: はい")


def test_stop_signal_in_reasoning_does_not_end_conversation():
    trace, _ = run_simulation(["<think>Not </finished> yet.</think>京都へ", "</finished>"])
    assert [turn.prompt for turn in trace.turns] == ["旅行したい", "京都へ"]


def test_starting_prompt_is_sent_verbatim_and_stop_signal_is_not_sent():
    trace, prompts = run_simulation(["京都へ", "`</FINISHED>`."], Persona("novice"))
    assert ([turn.prompt for turn in trace.turns], trace.stopped_by_user) == (["旅行したい", "京都へ"], True)
    assert '{"user":"旅行したい"}' in prompts[1] and "Book Kyoto." in prompts[1] and "Waits to be asked" in prompts[1]
    assert prompts[1].count("</conversation>") == 1 and "函館" not in prompts[1]


def test_max_turns_includes_starting_prompt_and_is_not_an_error():
    trace, prompts = run_simulation([], max_turns=3, include_calls=True)
    assert (len(trace.turns), len(prompts), trace.stopped_by_user, trace.error, trace.fault) == (
        3,
        2,
        False,
        None,
        None,
    )
    assert "函館" in prompts[0]


def test_negative_max_turns_is_unlimited():
    assert len(run_simulation(["go"] * 21 + ["</finished>"], max_turns=-1)[0].turns) == 22


@pytest.mark.parametrize("replies", [[" "] * 9, [400]])
def test_simulator_failure_is_harness_error(replies):
    trace, _ = run_simulation(replies)
    assert trace.error is None and trace.fault.startswith("The simulated user failed") and len(trace.turns) == 1


def test_invalid_key_stops_run():
    with pytest.raises(RunStopped):
        run_simulation([401])


def test_scenario_without_simulator_is_harness_error():
    assert "no model" in asyncio.run(run_case(load_agent(agent), Case("c", scenario=Scenario("a", "b")))).fault


@pytest.mark.parametrize(
    "template_suffix",
    ["", "{% for b in persona.behaviors %}{{ b.get_behavior_instructions_str() | render_string_filter }}{% endfor %}"],
)
def test_custom_template_receives_persona_and_does_not_render_data(template_suffix):
    persona = Persona("mine", "Curt.", [Behavior("Leaves", instructions=["Say {{ stop_signal }} soon."])])
    _, prompts = run_simulation(["{{ 7 * 7 }}", "</finished>"], persona, instructions=TEMPLATE + template_suffix)
    assert "Book Kyoto. / " in prompts[1] and "{{ 7 * 7 }}" in prompts[1]
    assert prompts[1].count("Say </finished> soon.") == 1


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ conversation_plan }}", "must use {{ stop_signal }} and {{ conversation_history }}"),
        (TEMPLATE + "{{ personna }}", "Did you mean 'persona'"),
        (TEMPLATE + "{% if %}", "TemplateSyntaxError"),
        (TEMPLATE + "{{ stop_signal.__class__.__name__ }}", "SecurityError"),
    ],
)
def test_invalid_template_is_rejected_on_construction(template, message):
    with pytest.raises(InputError, match=re.escape(message)):
        SimulatedUser(Simulator(instructions=template), None)


def test_unknown_persona_is_rejected_before_run():
    assert all(b.instructions and b.violations for b in resolve_persona(Persona("EXPERT")).behaviors)
    with pytest.raises(InputError, match="Did you mean 'NOVICE'"):
        load_agent(agent).validate_case(Case("c", scenario=Scenario("a", "b", Persona("NOVISE"))))


def build_numbered_drafts(request):
    return {key: {"prompt": f"依頼 {key}", "plan": "Ask."} for key in get_request_schema(request)["properties"]}


def test_drafts_cover_each_tool_and_kind_and_keep_their_ids():
    cases, prompts = run_with_scripted_model(
        build_numbered_drafts, lambda m: draft_cases(AGENTS, m, 13, guidance="学生向け", language="Japanese")
    )
    assert len({case.id for case in cases}) == 13 and len(prompts) == 2
    assert [case.tags[-1] for case in cases[:6]] == [
        "tool:search", "tool:book", "missing-information", "out-of-scope", "edge-case", "multi-step",
    ]  # fmt: skip
    assert all(text in prompts[0] for text in ("旅行を計画する。", "学生向け", "Write in Japanese"))
    assert run_with_scripted_model(build_numbered_drafts, lambda m: draft_cases(AGENTS, m, 2))[0] == cases[:2]


def test_drafted_scenarios_have_a_plan_and_a_persona():
    [case], _ = run_with_scripted_model(build_numbered_drafts, lambda m: draft_cases(AGENTS, m, 1, scenarios=True))
    assert (case.turns, case.scenario.plan) == ([], "Ask.") and resolve_persona(case.scenario.persona).behaviors


def test_duplicate_draft_is_regenerated():
    replies = iter([{"case_1": {"prompt": "Ｇｏ to Kyoto!"}, "case_2": {"prompt": "go to kyoto"}}])
    cases, prompts = run_with_scripted_model(
        lambda r: next(replies, None) or build_numbered_drafts(r), lambda m: draft_cases(AGENTS, m, 2)
    )
    assert [case.prompt for case in cases] == ["Ｇｏ to Kyoto!", "依頼 case_2"]
    assert "Ｇｏ to Kyoto!" in prompts[1]


def test_drafting_raises_on_model_error_and_invalid_input():
    with pytest.raises(ModelError):
        run_with_scripted_model(lambda request: 400, lambda m: draft_cases(AGENTS, m, 2))
    with pytest.raises(InputError, match="guidance"):
        asyncio.run(draft_cases([AgentInfo("bare")], None, 2))
    with pytest.raises(InputError, match="from 1 to 1000"):
        asyncio.run(draft_cases(AGENTS, None, 0))

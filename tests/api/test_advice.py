import json

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from support.model_server import ModelServer, get_request_schema, get_request_text
from support.scored_runs import CRASH, ERROR, build_scored_run

import shinsa
from shinsa.advice.holdout import split_holdout
from shinsa.api.run import Run
from shinsa.cli import main
from shinsa.core import AgentInfo, InputError, Mismatch, Rubric, Tool, Turn, Verdict

AGENTS = [AgentInfo("clerk", "Help the guest.\nBe brief.", tools=[Tool("book", "Books a room.")])]


def build_failing_run():
    scores = [{"Is polite.": 0, "Names the <b>hotel</b>.": 1}] * 3 + [
        {"Is polite.": 1, "Names Kyoto.": 0},
        0,
        CRASH,
        ERROR,
    ]
    run = build_scored_run("a", scores, cases=lambda _: {"agents": AGENTS}, threshold=1)
    run.results[4].scores["m"].mismatches = [Mismatch("args.guests", expected=2, actual=1, tool="book")]
    gap = Rubric("g", "Gives the <b>weather</b>.", gap="No tool has it.")
    run.results[0].scores["m"].verdicts.append(Verdict("g", gap.text, rubric=gap))
    return Run(run)


def test_causes_are_ranked_and_only_valid_edits_proposed_without_judge():
    report = shinsa.advise(build_failing_run())
    result = report.to_dict()
    assert [(cause["title"], cause["count"]) for cause in result["causes"]] == [
        ("Rubric not met: Is polite.", 3),
        ("The agent failed: KeyError", 1),
        ("Rubric not met: Names Kyoto.", 1),
        ("book was called with the wrong value for guests", 1),
    ]
    assert result["causes"][0]["diff"].endswith(" Be brief.\n+Every answer must meet this: Is polite.\n")
    assert [cause["edit"] and cause["edit"]["tool"] for cause in result["causes"][1:]] == [None, None, "book"]
    assert [gap["count"] for gap in result["gaps"]] == [1]
    assert list(report.to_pandas()["kind"]) == ["cause"] * 4 + ["gap"]
    assert "&lt;b&gt;weather" in report.to_html("ja")


def test_judge_merges_causes_and_edits_must_match_the_text(monkeypatch):
    def build_entry(causes, old, new):
        return {"causes": causes, "title": "Curt", "why": "w", "target": "instruction of clerk", "old": old, "new": new}

    advice = [
        build_entry(["c1", "c3", "c9"], "Be brief.", "Be kind."),
        build_entry(["c1", "c4"], "Be brief.", "x"),
        "junk",
    ]
    reply = {"advice": advice, "gaps": [{"causes": ["g1"], "title": "Weather", "why": "Add a forecast tool."}]}
    with ModelServer(lambda _: reply) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        result, cached_result = (
            shinsa.advise(build_failing_run(), judge="openai/scripted").to_dict() for _ in range(2)
        )
    [request] = server.requests
    assert result["causes"] == cached_result["causes"]
    assert "Help the guest." not in request["messages"][0]["content"]
    assert [(cause["count"], cause["by"], bool(cause["edit"])) for cause in result["causes"]] == [
        (4, "judge", True),
        (1, "rule", False),
        (1, "judge", False),
    ]
    assert result["causes"][0]["diff"].endswith("-Be brief.\n+Be kind.\n")
    assert result["gaps"][0]["advice"] == "Add a forecast tool."
    assert "Edits were dropped" in result["notes"][-1]


def test_judge_error_falls_back_to_rule_based_advice(monkeypatch):
    with ModelServer(lambda _: 401) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        result = shinsa.advise(build_failing_run(), judge="openai/scripted").to_dict()
    assert (len(result["causes"]), result["judge"]) == (4, None)
    assert "rules alone" in result["notes"][-1]


@given(st.lists(st.sampled_from("abcdef"), min_size=2).filter(lambda p: len(set(p)) > 1), st.floats(0.01, 0.99))
def test_split_groups_identical_prompts_and_ignores_scores(prompts, holdout):
    def split_prompts(value):
        run = build_scored_run("a", [value] * len(prompts), cases=lambda n: {"turns": [Turn(prompts[n])]}, threshold=1)
        return [[result.case.prompt for result in part] for part in split_holdout(run.results, holdout, 0)]

    training_prompts, holdout_prompts = split_prompts(0)
    assert [training_prompts, holdout_prompts] == split_prompts(1)
    assert training_prompts
    assert holdout_prompts
    assert set(training_prompts).isdisjoint(holdout_prompts)
    assert sorted(training_prompts + holdout_prompts) == sorted(prompts)


ROWS = [{"id": f"c{n}", "prompt": f"<{n}>", "reference": "yes", "instruction": "Say no."} for n in range(20)]


def test_trying_edits_on_a_chat_endpoint(monkeypatch, tmp_path):
    def scripted_reply(request):
        if not get_request_schema(request):
            return "yes" if "Say yes." in get_request_text(request) else "no"
        target = get_request_schema(request)["properties"]["advice"]["items"]["properties"]["target"]["enum"][0]
        return {"advice": [{"causes": ["c1"], "target": target, "old": "no", "new": "yes"}]}

    with ModelServer(scripted_reply) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        shinsa.evaluate(ROWS, ["exact_match=1"], agent="openai/agent", name="n")
        cli_result = CliRunner().invoke(
            main, ["advise", "n", "--try", "--judge", "openai/j", "--json", str(tmp_path / "a")]
        )
    assert cli_result.exit_code == 0, cli_result.output
    result = json.loads((tmp_path / "a").read_text())
    difference = result["trial"]["metrics"]["exact_match"]
    assert (len(result["held_out"]), difference["difference"], difference["verdict"]) == (10, 1, "better")
    [advice_request] = [get_request_text(request) for request in server.requests if get_request_schema(request)]
    assert not [name for name in result["held_out"] if f"<{name[1:]}>" in advice_request]
    assert not set(result["held_out"]) & set(result["causes"][0]["cases"])
    assert shinsa.load_run("n-edited").record.plan.agent is None


def test_trying_edits_does_not_mutate_adk_agent(monkeypatch):
    from google.adk.agents import LlmAgent
    from google.adk.models import BaseLlm, LlmResponse
    from google.genai import types

    class ScriptedModel(BaseLlm):
        async def generate_content_async(self, llm_request, stream=False):
            config = llm_request.config
            has_instruction = config.system_instruction.startswith("Help.\nSay yes.\n\nYou are an agent")
            has_description = config.tools[0].function_declarations[0].description == "Looks twice."
            yield LlmResponse(content=types.ModelContent("yes" if has_instruction and has_description else "no"))

    def look() -> str:
        """Looks once."""

    agent = LlmAgent(name="clerk", model=ScriptedModel(model="scripted"), instruction="Help.", tools=[look])
    data = [{"prompt": row["prompt"], "reference": "yes"} for row in ROWS[:4]]
    metrics = ["exact_match=1", "rouge_l=1"]
    edits = [
        {"causes": ["c1"], "target": "instruction of clerk", "old": "", "new": "Say yes."},
        {"causes": ["c2"], "target": "description of look", "old": "once", "new": "twice"},
    ]
    with ModelServer(lambda _: {"advice": edits}) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        run = shinsa.evaluate(data, metrics, agent=agent)
        report = shinsa.advise(run, judge="openai/scripted", try_edits=True, agent=agent)
    assert report.trial.metrics["exact_match"].difference == 1
    assert report.to_dict()["notes"] == []
    assert "Unedited" in report.to_html()
    assert shinsa.evaluate(data, metrics, agent=agent).summary["exact_match"].mean == 0


def test_function_agent_is_rejected_before_judge_call(monkeypatch):
    def agent(prompt):
        return "no"

    run = shinsa.evaluate(ROWS, ["exact_match=1"], agent=agent)
    with ModelServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        with pytest.raises(InputError, match="builds its own prompts"):
            shinsa.advise(run, judge="openai/scripted", try_edits=True, agent=agent)
    assert not server.requests

import json
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.model_server import ModelServer
from support.running import build_prompt_case, run_all, run_one

from shinsa.core import InputError
from shinsa.demo import travel
from shinsa.demo.travel_agent import agent
from shinsa.demo.travel_agent.parser import parse_trip_request
from shinsa.engine.scoring import score_without_judge
from shinsa.formats.evalset.sets import read_eval_set
from shinsa.metrics.registry import METRICS

DEMO_METRICS = ("answer_match", "effects_match", "evidence_check", "tool_trajectory_avg_score")


def list_failed_metrics(trace):
    return [name for name in DEMO_METRICS if score_without_judge(METRICS.get_plugin(name)(), trace).status == "failed"]


@pytest.mark.parametrize("entry", ["agent.py", "plain.py:travel_agent"])
def test_default_metrics_fail_only_the_two_deliberate_bugs(entry):
    cases = read_eval_set(json.loads((travel.SOURCE_DIRECTORY / travel.EVAL_SET).read_bytes()), "travel").cases
    traces = run_all(f"{travel.SOURCE_DIRECTORY / entry}", cases)
    assert [trace.error for trace in traces] == [None] * 12
    assert {trace.id: failed for trace in traces if (failed := list_failed_metrics(trace))} == {
        "ja-book-polite-counter": ["answer_match", "effects_match", "tool_trajectory_avg_score"],
        "en-budget-too-low": ["evidence_check"],
    }


@pytest.mark.parametrize(
    ("prompts", "calls", "expected_text"),
    [
        (["夜景がきれいな旅行先を教えて"], [{"interest": "night view"}], "函館"),
        (["予算４万円"], [{"budget_yen": 40000}], "31,000円"),
        (["長崎に1泊、予算は3万5千円"], [{"destination": "Nagasaki", "budget_yen": 35000}], "NGS-1"),
        (
            ["函館を2031/1/5に三人で予約して"],
            [{"destination": "Hakodate"}, {"plan_id": "HKD-2", "date": "2031-01-05", "travellers": 3}],
            "117,000円",
        ),
        (
            ["Book KYO-1 for 2", "May 3rd, 2031"],
            [{"plan_id": "KYO-1", "date": "2031-05-03", "travellers": 2}],
            "44,000",
        ),
        (["KYO-1は2031年5月3日ですが、まだ予約しないで"], [], "ご相談"),
        (["Book XYZ-9 on 2031-02-30"], [{"plan_id": "XYZ-9", "date": "2031-02-30", "travellers": 1}], "could not"),
    ],
)
def test_rules_handle_prompts_outside_the_eval_set(prompts, calls, expected_text):
    trace = run_one(agent.root_agent, build_prompt_case(*prompts))
    assert [call.args for call in trace.calls] == calls
    assert expected_text in trace.response


@given(
    st.lists(st.text() | st.sampled_from(["2", "十", "万", "円", "人", "月", "may ", "for ", "-", "٣"])).map("".join)
)
def test_parser_accepts_any_message(message):
    assert (parse_trip_request(message).travellers or 0) >= 0


def test_explicit_model_replaces_rules():
    with ModelServer(lambda request: "From the model.") as server:
        os.environ["OPENAI_BASE_URL"] = server.url
        trace = run_one(agent.root_agent.clone(update={"model": agent.choose_model("openai/bot")}))
    assert (trace.response, len(server.requests[0]["tools"])) == ("From the model.", 3)
    assert agent.choose_model("gemini-2.5-flash") == "gemini-2.5-flash"
    assert agent.choose_model("anthropic/claude-x").model == "claude-x"
    assert agent.choose_model("ollama/qwen3").base_url == "http://localhost:11434/v1"


def test_copy_preserves_edits_and_rejects_another_agents_directory(tmp_path):
    directory = travel.copy_travel_agent(tmp_path)
    (directory / "rules.py").write_text("edited")
    (directory / "tools.py").unlink()
    assert travel.copy_travel_agent(tmp_path) == directory == tmp_path / "travel_agent"
    assert (directory / "rules.py").read_text() == "edited" and (directory / "tools.py").exists()
    for name in ("rules.py", "parser.py"):
        (directory / name).unlink()
    with pytest.raises(InputError, match="contains another agent"):
        travel.copy_travel_agent(tmp_path)


def test_the_demo_runs_without_adk(tmp_path):
    script = """
import asyncio, pathlib, sys
sys.modules["google.adk"] = None
from shinsa.agents.loader import import_agent
from shinsa.agents.runner import run_case
from shinsa.core import Case, Turn
from shinsa.demo import travel
agent = import_agent(travel.get_agent_target(travel.copy_travel_agent(pathlib.Path.cwd())))
trace = asyncio.run(run_case(agent, Case("c", [Turn("I like temples")])))
print(trace.response, len(trace.agents[0].tools))
import_agent("travel_agent")
"""
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert process.stdout == "Kyoto is known for old temples and gardens. What is your budget? 3\n"
    assert "pip install 'shinsa[adk]'" in process.stderr

import asyncio
import csv
import inspect
from pathlib import Path

import pytest
from support.adk_files import build_eval_case, build_eval_set, build_invocation, save_json

import shinsa
from shinsa.adk import CSV_COLUMNS, AgentEvaluator
from shinsa.core import InputError

CONFIG = {"criteria": {"response_match_score": 0.9}}
PASSING_CASE, FAILING_CASE = (
    build_eval_case("right", build_invocation("京都", "京都です")),
    build_eval_case("wrong", build_invocation("奈良", "大阪でした")),
)


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_json(Path("sets/test_config.json"), CONFIG)


@pytest.fixture
def received_prompts():
    return []


@pytest.fixture
def evaluate(received_prompts):
    def agent(prompt):
        received_prompts.append(prompt)
        return f"{prompt}です"

    return lambda *args, method="evaluate", **kwargs: asyncio.run(
        getattr(AgentEvaluator, method)(agent, *args, **kwargs)
    )


def test_signatures_match_adk():
    from google.adk.evaluation.agent_evaluator import AgentEvaluator as Original

    for name in (name for name in vars(Original) if not name.startswith("_")):
        actual, expected = (
            inspect.signature(getattr(evaluator, name)).parameters.values() for evaluator in (AgentEvaluator, Original)
        )
        assert [(parameter.name, parameter.default) for parameter in actual] == [
            (parameter.name, parameter.default) for parameter in expected
        ]


def test_num_runs_defaults_to_2_and_config_or_argument_overrides_it(evaluate, received_prompts):
    path = save_json(Path("sets/a.test.json"), build_eval_set(PASSING_CASE))
    assert (evaluate(path), len(received_prompts)) == (None, 2)
    save_json(Path("sets/test_config.json"), CONFIG | {"multi_run_config": {"num_runs": 3}})
    assert (evaluate(path), len(received_prompts)) == (None, 5)
    assert (evaluate(path, num_runs=2), len(received_prompts)) == (None, 7)


def test_directory_runs_every_file_and_failure_shows_expected_and_actual(evaluate, received_prompts):
    save_json(Path("sets/a.test.json"), build_eval_set(FAILING_CASE))
    save_json(Path("sets/b.evalset.json"), build_eval_set(PASSING_CASE))
    for _ in range(2):
        with pytest.raises(AssertionError, match=r"(?s)1 passed, 1 failed.*expected answer: 大阪でした.*奈良です"):
            evaluate("sets", num_runs=1, output_file="out/results.csv")
    with Path("out/results.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["metric_name"] == "response_match_score"]
    assert tuple(rows[0]) == CSV_COLUMNS
    assert [(row["eval_id"], row["eval_status"]) for row in rows] == [("wrong", "FAILED"), ("right", "PASSED")] * 2


def test_a_metric_that_scored_nothing_is_not_a_pass(evaluate):
    save_json(
        Path("sets/test_config.json"), {"criteria": {"tool_trajectory_avg_score": 1, "response_match_score": 0.9}}
    )
    path = save_json(Path("sets/a.test.json"), [{"query": "京都", "expected_tool_use": []}])
    with pytest.raises(AssertionError, match="response_match_score was asked for but scored no case"):
        evaluate(path)


def test_adk_objects_and_results_manager_are_supported(evaluate):
    from google.adk.agents import LlmAgent
    from google.adk.evaluation.eval_metrics import ToolTrajectoryCriterion
    from google.adk.evaluation.eval_set import EvalSet
    from google.adk.evaluation.local_eval_set_results_manager import LocalEvalSetResultsManager
    from google.adk.models.base_llm import BaseLlm
    from google.adk.models.llm_response import LlmResponse
    from google.genai import types

    class ScriptedModel(BaseLlm):
        async def generate_content_async(self, llm_request, stream=False):
            yield LlmResponse(content=types.Content(role="model", parts=[types.Part(text="京都です")]))

    config = AgentEvaluator.find_config_for_test_file("sets/a.test.json")
    config.criteria["tool_trajectory_avg_score"] = ToolTrajectoryCriterion(threshold=1, match_type="ANY_ORDER")
    manager = LocalEvalSetResultsManager("agents")
    coroutine = AgentEvaluator.evaluate_eval_set(
        LlmAgent(name="guide", model=ScriptedModel(model="fixed")),
        EvalSet(**build_eval_set(PASSING_CASE)),
        eval_config=config,
        app_name="trip",
        eval_set_results_manager=manager,
    )
    with pytest.raises(AssertionError, match=r"expected calls: +search"):
        asyncio.run(coroutine)
    (saved,) = manager.list_eval_set_results("trip")
    runs = manager.get_eval_set_result("trip", saved).eval_case_results
    assert [[metric.score for metric in run.overall_eval_metric_results[:2]] for run in runs] == [[1, 0]] * 2


def test_an_exported_run_scores_the_same_again(evaluate):
    with pytest.raises(AssertionError):
        evaluate(build_eval_set(PASSING_CASE, FAILING_CASE), CONFIG["criteria"], method="evaluate_eval_set")
    first = shinsa.load_run("last")
    first.save(adk_results="exported")
    rescored = shinsa.evaluate("exported")
    assert [(result.status, result.scores) for result in rescored.cases] == [
        (result.status, result.scores) for result in first.cases
    ]


def test_a_legacy_file_is_migrated_with_its_session():
    from google.adk.evaluation.eval_set import EvalSet

    save_json(Path("old.test.json"), [{"query": "京都", "reference": "はい", "expected_tool_use": []}])
    save_json(Path("session.json"), {"app_name": "a", "user_id": "u", "state": {"plan": "free"}})
    AgentEvaluator.migrate_eval_data_to_new_schema("old.test.json", "new.test.json", "session.json")
    (migrated,) = EvalSet.model_validate_json(Path("new.test.json").read_bytes()).eval_cases
    assert (migrated.session_input.state, migrated.conversation[0].final_response.parts[0].text) == (
        {"plan": "free"},
        "はい",
    )


@pytest.mark.parametrize("options", [{"num_runs": 0}, {"parallelism": 0}, {"eval_set_results_manager": object()}])
def test_invalid_arguments_are_rejected_before_the_agent_runs(evaluate, received_prompts, options):
    with pytest.raises(InputError):
        evaluate(save_json(Path("sets/a.test.json"), build_eval_set(PASSING_CASE)), **options)
    assert not received_prompts

"""A case or a run in which nothing was checked never passes."""

import asyncio
from xml.etree import ElementTree

import pytest
from support.adk_files import build_eval_case, build_eval_set, build_invocation, save_json
from support.judging import run_cli, write_rows

import shinsa
from shinsa import metrics as m
from shinsa.adk import AgentEvaluator
from shinsa.core import Attempt, Case, Event, MetricInfo, Outcome, Repeats, Rubric, Rule, Score, Status, ToolCall, Turn
from shinsa.engine.repeats.aggregation import combine_attempts
from shinsa.engine.scoring import compute_outcome, score_without_judge

CANCEL = ToolCall("cancel_order", {"order": 7})
NO_REFUND = Rubric("r", "No refund.", check={"kind": "tool_not_called", "values": "refund"})


def evaluate_turns(*turns, metrics=None):
    return shinsa.evaluate([Case("case", list(turns))], metrics).cases[0]


def build_cancel_turn(response, **fields):
    return Turn("Cancel order 7.", response=response, expected_calls=[CANCEL], events=[Event(calls=[CANCEL])], **fields)


def combine_scores(*runs, is_explicit=True, **rules):
    """Each run maps a metric's name to its value. The threshold is 0.5."""
    infos = [MetricInfo(name, threshold=0.5, asked=is_explicit) for name in runs[0]]
    attempts = []
    for run in runs:
        scores = {name: Score(v, status=Status.PASSED if v >= 0.5 else Status.FAILED) for name, v in run.items()}
        attempts.append(Attempt(Case("c"), scores, compute_outcome(Case("c"), scores)))
    return combine_attempts("c", "s", attempts, infos, Repeats(len(runs), **rules))


@pytest.mark.parametrize("response", ["", " \n"])
def test_empty_response_does_not_pass_on_its_calls_alone(response):
    score = evaluate_turns(build_cancel_turn(response)).scores["effects_match"]
    assert (score.status, score.details) == ("undecided", {"measured_value": 1})
    assert score.reason.startswith("The response is empty.")


def test_selected_tool_metric_passes_an_empty_response_only_if_it_made_calls():
    metrics = ["trajectory_exact_match"]
    assert evaluate_turns(build_cancel_turn(""), metrics=metrics).status == "passed"
    assert evaluate_turns(Turn("Hello.", response="", expected_calls=[]), metrics=metrics).is_undecided


@pytest.mark.parametrize("fields", [{"response_unknown": True}, {"references": [""]}])
def test_response_that_is_not_recorded_or_not_expected_may_be_empty(fields):
    assert evaluate_turns(build_cancel_turn("", **fields)).status == "passed"


def test_finish_reason_blocks_a_pass_and_explains_a_failure():
    truncated = Turn("Capital?", references=["Lima"], response="Lima", finish_reason="MAX_TOKENS")
    result = evaluate_turns(truncated, Turn("Thanks.", response="You are welcome."))
    assert result.is_undecided
    assert "turn 1 is incomplete (finish reason: MAX_TOKENS)" in result.scores["answer_match"].reason
    filtered = evaluate_turns(Turn("Capital?", references=["Lima"], response="", finish_reason="SAFETY"))
    assert filtered.status == "failed"
    assert "finish reason: SAFETY" in filtered.scores["answer_match"].reason


@pytest.mark.parametrize(
    "metric",
    [
        m.EffectsMatch(),
        m.TrajectoryExactMatch(),
        m.TrajectoryPrecision(),
        m.ToolNameMatch(),
        m.TrajectorySingleToolUse(tool_name="cancel_order"),
        m.RubricBasedToolUseQuality(rubrics=[NO_REFUND]),
    ],
    ids=lambda metric: metric.name,
)
@pytest.mark.parametrize("expected_calls", [[], [CANCEL]])
def test_unrecorded_calls_are_undecided(metric, expected_calls):
    case = Case("case", [Turn(response="Done.", expected_calls=expected_calls, calls_unknown=True)])
    assert score_without_judge(metric, case).status == "undecided"


def test_call_limit_does_not_pass_unrecorded_calls():
    case = Case("case", [Turn(response="Done.", calls_unknown=True)])
    assert score_without_judge(m.ToolCallCount(threshold=3), case).status == "skipped"


def test_value_without_a_threshold_is_inconclusive():
    result = evaluate_turns(Turn("Hello.", response="Hello."), metrics=[shinsa.metric(lambda case: 0.0, name="tone")])
    assert (result.status, result.scores["tone"].value) == ("inconclusive", 0)
    assert result.reason.startswith("No threshold is set for tone")


def test_selected_metric_that_skips_every_case_fails_the_command_and_junit(tmp_path):
    row = {"prompt": "Hi", "response": "Hello", "reference": "Hello", "tool_calls": [], "reference_trajectory": []}
    data, junit = write_rows(tmp_path / "rows.jsonl", [row]), tmp_path / "junit.xml"
    result = run_cli("score", data, "--metric", "exact_match", "--metric", "tool_parameter_match", "--junit", junit)
    assert result.exit_code == 3
    assert "tool_parameter_match was asked for but scored no case" in ElementTree.parse(junit).find(".//error").text


@pytest.mark.slow
def test_command_junit_pytest_and_agent_evaluator_agree(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "silent_bot.py").write_text("def answer(prompt):\n    return ''\n")
    (tmp_path / "silent_checks.py").write_text("def is_polite(case):\n    return 'stupid' not in case.response\n")
    eval_set = tmp_path / "silent.evalset.json"
    save_json(eval_set, build_eval_set(build_eval_case("greeting", build_invocation("Hi", "Hello"))))
    custom_metrics = {"is_polite": {"code_config": {"name": "silent_checks.is_polite"}}}
    save_json(tmp_path / "test_config.json", {"criteria": {"is_polite": 1}, "custom_metrics": custom_metrics})

    assert run_cli("eval", "silent_bot.py:answer", eval_set, "--junit", "junit.xml").exit_code == 3
    assert "The response is empty" in ElementTree.parse("junit.xml").find(".//error").text
    with pytest.raises(AssertionError, match="The response is empty"):
        asyncio.run(AgentEvaluator.evaluate("silent_bot.py:answer", str(eval_set), num_runs=1))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    capsys.readouterr()
    assert pytest.main(["-p", "shinsa.pytest_plugin", "--shinsa-agent=silent_bot.py:answer", str(eval_set)]) == 1
    assert "The response is empty" in capsys.readouterr().out


def test_metric_that_fails_in_most_repeats_fails_although_its_mean_passes():
    runs = {"a": 1}, {"a": 0.4}, {"a": 0.4}
    result = combine_scores(*runs)
    assert (result.status, result.scores["a"].status) == ("failed", "failed")
    assert result.scores["a"].value == pytest.approx(0.6)
    assert combine_scores(*runs, scoring=Rule("mean_of_runs")).status is Outcome.PASSED


def test_case_fails_if_most_repeats_fail_on_different_metrics():
    result = combine_scores({"a": 0, "b": 1}, {"a": 1, "b": 0}, {"a": 1, "b": 1})
    assert (result.status, result.reason) == ("failed", "1 of 3 runs passed.")


def test_half_of_the_repeats_failing_fails_only_default_metrics():
    assert combine_scores({"a": 1}, {"a": 0.1}, is_explicit=False).status == "failed"
    assert combine_scores({"a": 1}, {"a": 0.1}).status == "passed"

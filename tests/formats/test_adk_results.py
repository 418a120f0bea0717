import json

import pytest
from support.adk_files import build_invocation, save_json

from shinsa.core import (
    AgentInfo,
    Attempt,
    Case,
    Config,
    Criterion,
    Event,
    InputError,
    Media,
    MetricInfo,
    Outcome,
    Plan,
    Repeats,
    Rubric,
    Rule,
    RunRecord,
    Score,
    Status,
    SuitePlan,
    Tool,
    ToolCall,
    Turn,
    Usage,
    Verdict,
)
from shinsa.engine.repeats.aggregation import combine_attempts, describe_repeat_metrics
from shinsa.formats.evalset.results import read_results, write_results
from shinsa.formats.evalset.turns import read_recorded_case
from shinsa.formats.sources import load_suites

RUBRIC = Rubric("polite", "丁寧", weight=2, levels={1: "無礼", 2: "丁寧"})
CRITERIA = [Criterion("quality", {"threshold": 0.5, "match_type": "ANY_ORDER"})]
REPEATS = Repeats(2, 1, Rule("min_over_runs"), criteria=[Rule("pass_at_k", 0.5, 1)])


def build_recorded_case():
    call = ToolCall("search", {"city": "京都"}, "1", {"found": 1}, True, stubbed=True)
    turn = Turn(
        "これは?",
        [Media.from_bytes(b"\xff\xfe" * 3000, "image/png")],
        references=["寺", "お寺"],
        expected_calls=[ToolCall("search")],
        rubrics=[RUBRIC],
        response="寺です",
        author="root",
        events=[Event("root", calls=[call], usage=Usage(3, 4), model="m")],
        duration=1.5,
    )
    agents = [AgentInfo("root", "案内する", tools=[Tool("search", read_only=True)])]
    history = [Turn("やあ", response="はい")]
    return Case("c", [turn], history, tags=["ja"], expected_state={"a": 1}, state={"a": 2}, agents=agents)


def export_run(criteria=CRITERIA):
    infos = [
        MetricInfo("quality", threshold=0.5),
        MetricInfo("tokens", asked=False),
        *describe_repeat_metrics(REPEATS, 2),
    ]
    verdicts = [Verdict("polite", "丁寧", 1.0, reason="敬語", rubric=RUBRIC)]
    scores = {"quality": Score(1.0, status=Status.PASSED, verdicts=verdicts), "tokens": Score(7.0)}
    crash = Attempt(
        Case("c", [Turn("これは?", response="")], error="boom"), {"quality": Score.error("boom")}, Outcome.FAILED
    )
    result = combine_attempts("c", "s", [Attempt(build_recorded_case(), scores, Outcome.PASSED), crash], infos, REPEATS)
    plan = Plan([SuitePlan("s", Config([*criteria, Criterion("tokens")], REPEATS), infos)])
    (serialized,) = write_results(RunRecord("r", plan, 1.0, results=[result]))
    return json.loads(json.dumps(serialized)), result


def test_exported_run_round_trips():
    serialized, result = export_run()
    suite = read_results(serialized, "f")
    assert suite.cases == [attempt.case for attempt in result.attempts]
    assert suite.config == Config(CRITERIA, REPEATS)


def test_exported_run_round_trips_through_adk():
    from google.adk.evaluation.eval_result import EvalSetResult

    loaded = EvalSetResult.model_validate_json(json.dumps(export_run()[0]))
    quality = loaded.eval_case_results[0].overall_eval_metric_results[0]
    assert (quality.score, quality.eval_status.name, quality.details.rubric_scores[0].rationale) == (
        1,
        "PASSED",
        "敬語",
    )
    summary = loaded.multi_run_case_summaries[0]
    assert (summary.passed_runs, summary.crashed_runs, summary.final_eval_status.name) == (1, 1, "PASSED")

    for copy in (loaded.model_dump_json(), json.loads(loaded.model_dump_json(by_alias=True))):
        suite = read_results(copy, "f")
        assert [(case.response, case.error) for case in suite.cases] == [("寺です", None), ("", "boom")]
        assert suite.config.criteria == [Criterion("quality", {"threshold": 0.5})]
        assert suite.config.repeats == Repeats(2, 1, None, {"quality": Rule("min_over_runs")}, REPEATS.criteria)


def test_media_is_written_once():
    assert json.dumps(export_run()[0]).count("inline_data") == 1


def test_unequal_turn_counts_set_case_fault():
    case = read_recorded_case("c", [build_invocation()] * 2, [build_invocation()])
    assert case.fault == "2 turns are expected, but 1 were recorded"


@pytest.mark.parametrize(
    "criterion",
    [
        Criterion("quality", {"threshold": 1}, "shutil.copy"),
        Criterion("quality", {"judge_model_options": {"baseUrl": "https://judge.invalid/v1"}}),
    ],
)
def test_results_file_cannot_select_external_code_or_endpoints(tmp_path, criterion):
    path = str(save_json(tmp_path / "r.evalset_result.json", export_run([criterion])[0]))
    with pytest.raises(InputError, match="--config_file_path"):
        load_suites([path], recorded=True)
    assert load_suites([path], recorded=True, config=Config(CRITERIA))[0].config.criteria == CRITERIA


def test_reads_results_written_by_adk(shared):
    multi, simulated, crashed = load_suites([str(shared / "compat/adk-results")], recorded=True)
    turn = multi.cases[0].turns[0]
    assert (turn.calls[0].args, turn.expected_calls[0].args) == ({"keyword": "夜景"}, {"keyword": "夜景"})
    assert (turn.references, turn.usage.total, turn.author) == ([turn.response], 240, "travel")
    assert [tool.name for tool in multi.cases[0].agents[0].tools][:1] == ["search_destination"]
    assert len(multi.config.criteria) == 5
    assert [case.id for case in simulated.cases] == ["sim", "sim"]
    assert simulated.config.criteria[1] == Criterion("tool_trajectory_avg_score", {"threshold": 1.0})
    assert "scripted failure" in crashed.cases[0].error
    assert crashed.cases[0].prompt == turn.prompt

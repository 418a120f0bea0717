import pytest
from support.judging import (
    JUDGE,
    NO_CHECK,
    is_rubric_request,
    judge_server,
    make_rubric_script,
    make_verdict_script,
    parse_judge_record,
    read_json,
    run_cli,
    write_json,
)
from support.model_server import get_request_text

import shinsa
from shinsa import metrics as m
from shinsa.core import AgentInfo, Case, InputError, ShinsaError, Tool, Turn
from shinsa.demo import travel

QUALITY = "final_response_quality"
FIVE_METRICS = [QUALITY, "tool_use_quality", "hallucination", "safety", m.GeneralQuality(guidelines="Be polite.")]


def build_cases(answer="ANSWER", instruction="Plan trips with the search tool.", tools=("search",), case_id="c"):
    agent = AgentInfo("travel", instruction, tools=[Tool(name, "Finds things.") for name in tools])
    return [Case(case_id, [Turn("東京のプランは？", references=["REFERENCE"], response=answer)], agents=[agent])]


def list_rubric_requests(server):
    return [request for request in server.requests if is_rubric_request(request)]


def test_five_metrics_use_one_rubric_request_and_one_judge_request():
    with judge_server() as server:
        run = shinsa.evaluate(build_cases(), FIVE_METRICS, judge=JUDGE)
    assert (run.passed, len(server.requests)) == (True, 2)
    request_text = get_request_text(server.requests[0])
    assert all(text in request_text for text in ("東京のプランは？", "Plan trips", "Finds things.", "Be polite."))
    assert not any(text in request_text for text in ("ANSWER", "REFERENCE"))
    rubric = run.cases[0].scores[QUALITY].verdicts[0].rubric
    assert (rubric.group, rubric.importance, bool(rubric.type)) == (QUALITY, "high", True)


def test_rubric_requests_exclude_earlier_answers():
    case = Case("c", [Turn("one", response="FIRST-ANSWER"), Turn("two", response="LAST-ANSWER")])
    with judge_server() as server:
        run = shinsa.evaluate([case], ["general_quality", "multi_turn_task_success"], judge=JUDGE)
    assert run.passed
    assert len(list_rubric_requests(server)) == 2
    assert not any("-ANSWER" in get_request_text(request) for request in list_rubric_requests(server))


def test_second_candidate_reuses_rubrics_of_first():
    with judge_server() as server:
        first = shinsa.evaluate(build_cases(), FIVE_METRICS, judge=JUDGE)
        second = shinsa.evaluate(
            build_cases("Other.", "A new and much better instruction.", ["search", "book"]), FIVE_METRICS, judge=JUDGE
        )
    assert len(list_rubric_requests(server)) == 1
    assert first.cases[0].case.rubrics == second.cases[0].case.rubrics
    assert any("for an earlier instruction" in note and "--fresh-rubrics" in note for note in second.overview.notes)


@pytest.mark.parametrize(
    "overrides",
    [
        {"data": build_cases(tools=["translate"])},
        {"fresh_rubrics": True},
        {"judge": "openai/other"},
        {"metrics": [m.FinalResponseQuality(guidelines="New.")]},
    ],
)
def test_rubrics_are_regenerated_when_tools_or_options_change(overrides):
    default_arguments = {"data": build_cases(), "metrics": [QUALITY], "judge": JUDGE}
    with judge_server() as server:
        shinsa.evaluate(**default_arguments)
        shinsa.evaluate(**default_arguments | overrides)
    assert len(list_rubric_requests(server)) == 2


def test_gap_rubric_is_reported_and_excluded_from_score():
    gap = {"text": "It breaks down the cost.", "within_reach": "no", "gap": "No tool gives costs."}
    script = make_rubric_script(
        {"text": "It names a plan."},
        gap,
        fallback=make_verdict_script(lambda question, _: "no" if "cost" in question["text"] else None),
    )
    with judge_server(script):
        score = shinsa.evaluate(build_cases(), [QUALITY], judge=JUDGE).cases[0].scores[QUALITY]
    assert (score.value, [(verdict.label, verdict.reason) for verdict in score.verdicts][1]) == (
        1,
        ("gap", "No tool gives costs."),
    )


def test_valid_generated_check_runs_in_code_and_unknown_kind_goes_to_judge():
    count_rubric = {"text": "At most two words.", "check": NO_CHECK | {"kind": "words", "at_most": 2}}
    unknown_kind_rubric = {
        "text": "It is right.",
        "check": NO_CHECK | {"kind": "python", "values": ["raise SystemExit"]},
    }
    with judge_server(make_rubric_script(count_rubric, unknown_kind_rubric)):
        score = shinsa.evaluate(build_cases("one two three"), [QUALITY], judge=JUDGE).cases[0].scores[QUALITY]
    assert [(verdict.by, verdict.value) for verdict in score.verdicts] == [("code", 0), ("judge", 1)]


@pytest.mark.parametrize(
    ("instruction", "fields"),
    [("Be helpful and do your best.", {"instruction": "vague", "instruction_lacks": "Say when."}), ("Help.", {})],
)
def test_a_vague_instruction_gets_a_warning(instruction, fields):
    with judge_server(make_rubric_script({"text": "It helps."}, **fields)):
        run = shinsa.evaluate(build_cases(instruction=instruction), [QUALITY], judge=JUDGE)
    assert any("too vague" in note for note in run.overview.notes)


def test_no_rubrics_is_an_error_and_not_a_pass():
    with judge_server(make_rubric_script()):
        run = shinsa.evaluate(build_cases(), [QUALITY, "safety"], judge=JUDGE)
        assert [score.status for score in run.cases[0].scores.values()] == ["error", "passed"]
        with pytest.raises(ShinsaError, match="No rubrics could be written for case 'c'"):
            shinsa.generate_rubrics(build_cases(), judge=JUDGE)


def test_rubrics_edited_in_python_are_used():
    with judge_server() as server:
        cases = shinsa.generate_rubrics(build_cases(), [QUALITY], judge=JUDGE)
        cases[0].rubrics[0].text = "EDITED"
        for data in (cases, cases.to_pandas()):
            assert shinsa.evaluate(data, [QUALITY], judge=JUDGE).cases[0].scores[QUALITY].verdicts[0].text == "EDITED"
    assert len(list_rubric_requests(server)) == 1


def test_named_rubric_groups():
    groups = {"mine": [{"content": {"property": {"description": "MINE"}}, "importance": "LOW"}], "other": ["OTHER"]}
    row = {"prompt": "Hi", "response": "Hello", "rubric_groups": groups}
    with judge_server() as server:
        run = shinsa.evaluate(
            [row], [m.GeneralQuality(rubric_group_name="mine"), "final_response_reference_free"], judge=JUDGE
        )
    assert [[verdict.text for verdict in score.verdicts] for score in run.cases[0].scores.values()] == [
        ["MINE"],
        ["MINE", "OTHER"],
    ]
    assert [len(parse_judge_record(request)["questions"]) for request in server.requests] == [2]


def test_generate_rubrics_rejects_metric_without_rubrics():
    with pytest.raises(InputError, match="safety is not an adaptive metric"):
        shinsa.generate_rubrics(["Hi"], ["safety"], judge=JUDGE)


def test_rubrics_are_saved_edited_and_used_from_the_command_line(tmp_path):
    agent = travel.copy_travel_agent(tmp_path)
    saved_path, report_path = tmp_path / "rubrics.evalset.json", tmp_path / "out.json"
    with judge_server(make_rubric_script({"text": "WRITTEN"})) as server:
        command = (
            "rubrics",
            agent / travel.EVAL_SET,
            "--agent",
            agent,
            "--metric",
            QUALITY,
            "--judge",
            JUDGE,
            "-o",
            saved_path,
        )
        assert run_cli(*command).exit_code == 0
        assert "may contain your edits" in run_cli(*command).stderr
        saved_path.write_text(saved_path.read_text(encoding="utf-8").replace("WRITTEN", "EDITED"), encoding="utf-8")
        request_count = len(list_rubric_requests(server))
        assert (
            run_cli("eval", agent, saved_path, "--metric", QUALITY, "--judge", JUDGE, "--json", report_path).exit_code
            == 0
        )
        assert run_cli("eval", agent, agent / travel.EVAL_SET, "--metric", QUALITY, "--judge", JUDGE).exit_code == 0
    assert len(list_rubric_requests(server)) == request_count
    assert {
        verdict["text"] for case in read_json(report_path)["cases"] for verdict in case["scores"][QUALITY]["verdicts"]
    } == {"EDITED"}


def test_drafted_cases_are_saved_as_an_eval_set_that_runs(tmp_path):
    agent, saved_path = travel.copy_travel_agent(tmp_path), tmp_path / "drafted.evalset.json"
    config = write_json(tmp_path / "c.json", {"criteria": {"safety": 1}})
    with judge_server():
        assert run_cli("draft", agent, "--count", 1, "--judge", JUDGE, "-o", saved_path).exit_code == 0
        assert run_cli("eval", agent, saved_path, "--config", config, "--judge", JUDGE).exit_code == 0
    assert len(read_json(saved_path)["eval_cases"]) == 1

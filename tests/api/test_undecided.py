"""Undecided scores in the summary and the exports, and their settlement by labels."""

import csv
import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support.judging import JUDGE, judge_server, make_verdict_script, read_json, run_cli, write_rows

import shinsa
from shinsa.core import Case, InputError, Score, Status
from shinsa.server.vertex.scores import write_score
from shinsa.server.vertex.wire import FAILED_PRECONDITION
from shinsa.store import Store
from shinsa.store.evaluation.runs import RunStore

DOUBTS = {"mild": 0.2, "severe": 0.9}


@shinsa.metric(threshold=1)
def facts(case):
    if case.response in DOUBTS:
        return Score.undecided("The facts cannot be compared.", DOUBTS[case.response])
    if case.response == "flawed":
        return Score(0.5, "Fine.", Status.PASSED, remarks=["It omits the date."])
    return case.response != "wrong"


@shinsa.metric(threshold=1)
def tone(case):
    return Score.undecided("The tone is unknown.", 0.1) if case.response == "severe" else True


def evaluate_responses(*responses, metrics=(facts, tone), **options):
    rows = [{"id": response, "prompt": "Question", "response": response} for response in responses]
    return shinsa.evaluate(rows, list(metrics), **options)


def get_statuses(run):
    return {result.id: result.display_status for result in run.cases}


def test_summary_orders_failures_then_undecided_by_doubt_and_gives_the_range():
    evaluate_responses("right", "mild", "severe", "wrong", "flawed")
    output = run_cli("show").output
    titles = [line for line in output.splitlines() if line.startswith(("FAILED ", "UNDECIDED ", "PASSED "))]
    assert titles[:4] == ["FAILED wrong", "UNDECIDED severe", "UNDECIDED mild", "PASSED flawed"]
    assert "minor fault: It omits the date." in output
    assert "2 of 5 cases passed, 1 failed, 2 undecided." in output
    assert "Pass rate 40% to 80%" in output
    assert "2 passed, 1 failed, 2 undecided" in run_cli("runs").output


def test_exports_distinguish_undecided_from_errors_and_skips(tmp_path):
    run = evaluate_responses("right", "mild", "flawed")
    run.save(junit=tmp_path / "junit.xml", csv=tmp_path / "rows.csv", adk_results=tmp_path / "adk.json")
    report = run.to_dict()
    assert (report["status"], report["undecided"]) == ("inconclusive", 1)
    assert report["pass_rate"]["mean_range"] == pytest.approx([2 / 3, 1])
    assert [report["summary"]["facts"][key] for key in ("undecided", "errors", "skipped")] == [1, 0, 0]
    score = report["cases"][1]["scores"]["facts"]
    assert (score["status"], score["value"], score["doubt"]) == ("undecided", None, 0.2)
    assert report["cases"][2]["scores"]["facts"]["remarks"] == ["It omits the date."]

    tests = {test.get("name"): test for test in ElementTree.parse(tmp_path / "junit.xml").iter("testcase")}
    assert tests["mild"].find("error").get("type") == "undecided"
    assert tests["flawed"].findtext("system-out") == "Minor fault: It omits the date."
    rows = list(csv.DictReader((tmp_path / "rows.csv").read_text("utf-8-sig").splitlines()))
    assert (rows[1]["facts/status"], rows[1]["facts/doubt"]) == ("undecided", "0.2")
    assert rows[2]["facts/remarks"] == "It omits the date."
    adk_case = read_json(tmp_path / "adk.json")["eval_case_results"][1]
    assert adk_case["final_eval_status"] == adk_case["overall_eval_metric_results"][0]["eval_status"] == 3


def test_label_settles_a_score_until_it_is_undone():
    run = evaluate_responses("right", "mild")
    [label] = run.add_labels([{"id": "mild", "metric": "facts", "value": "pass"}], by="Sato")
    for settled_run in (run, shinsa.load_run(run.id), evaluate_responses("right", "mild")):
        score = settled_run.cases[1].scores["facts"]
        assert (settled_run.status, score.status, score.value, score.settled_by) == ("passed", "passed", 1, "Sato")
    assert run_cli("runs").output.count("2 passed") == 2
    with Store() as store:
        assert store.runs.load("last").results[1].scores["facts"].status == "undecided"

    assert run_cli("labels", "undo", label.revision).exit_code == 0
    for unsettled_run in (shinsa.load_run(run), shinsa.load_run(run.id)):
        score = unsettled_run.cases[1].scores["facts"]
        assert (unsettled_run.status, score.value, score.settled_by, score.doubt) == ("inconclusive", None, None, 0.2)
    assert run_cli("runs").output.count("1 passed, 1 undecided") == 2


def test_label_changes_neither_a_decided_score_nor_another_answer():
    run = evaluate_responses("right", "wrong", "mild")
    run.add_labels(
        [{"id": "right", "value": "fail"}, {"id": "wrong", "value": "pass"}, {"id": "mild", "value": "pass"}]
    )
    assert get_statuses(run) == {"right": "passed", "wrong": "failed", "mild": "passed"}
    changed = shinsa.evaluate([{"id": "mild", "prompt": "Question", "response": "severe"}], [facts])
    assert get_statuses(changed) == {"mild": "undecided"}


def test_metric_label_overrides_whole_case_label():
    run = evaluate_responses("severe")
    run.add_labels([{"id": "severe", "metric": "facts", "value": "pass"}])
    assert get_statuses(run) == {"severe": "undecided"}
    run.add_labels([{"id": "severe", "value": "fail"}])
    assert [score.status for score in run.cases[0].scores.values()] == ["passed", "failed"]
    with pytest.raises(InputError, match="whole case is pass or fail"):
        run.add_labels([{"id": "severe", "value": 0.5}])


def test_doubtful_queue_has_one_row_for_each_undecided_case():
    run = evaluate_responses("right", "mild", "severe")
    rows = run.queue(2, doubtful=True).rows
    assert [(row["id"], row["metric"]) for row in rows] == [("severe", "(case)"), ("mild", "facts")]
    run.add_labels([row | {"value": "pass"} for row in rows])
    assert run.status == "passed"
    assert not any("undecided" in row["doubt"] for row in run.queue(doubtful=True).rows)


def test_labels_settle_repeats():
    responses = iter(["right", "mild", "mild"])
    run = shinsa.evaluate(
        [{"id": "a", "prompt": "Question"}], [facts], agent=lambda prompt: next(responses), num_runs=3
    )
    assert get_statuses(run) == {"a": "undecided"}
    run.add_labels([row | {"value": "pass"} for row in run.queue(doubtful=True).rows], by="Sato")
    scores = run.cases[0].scores
    assert (run.status, scores["pass_rate"].value, scores["facts"].settled_by) == ("passed", 1, "Sato")


def test_settled_scores_do_not_count_as_agreement():
    run = evaluate_responses("right", "wrong", "mild", "severe")
    rows = run.queue(4, "facts").rows
    run.add_labels([row | {"value": row["id"] == "right"} for row in rows])
    calibration = shinsa.calibrate(run).metrics["facts"]
    assert (calibration.labels, calibration.agreement.count) == (4, 2)
    assert calibration.powered.corrected.value == 0.25


def test_run_list_loads_results_only_after_a_label_changes(monkeypatch):
    run, loaded_ids, load = evaluate_responses("right", "mild"), [], RunStore.load
    monkeypatch.setattr(RunStore, "load", lambda self, run_id: loaded_ids.append(run_id) or load(self, run_id))
    run_cli("runs")
    assert loaded_ids == []
    run.add_labels([{"id": "mild", "value": "fail"}])
    assert all("1 passed, 1 failed" in run_cli("runs").output for _ in range(2))
    assert loaded_ids == [run.id]


def test_printed_review_commands_settle_a_default_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    row = {
        "id": "refund",
        "prompt": "Can I return it?",
        "context": "Customers may bring goods back to any shop if the packaging is intact.",
        "reference": "Yes, you may bring it back to any shop if the packaging is intact.",
        "response": "Sure, every shop accepts returns as long as the box is undamaged.",
    }
    write_rows(tmp_path / "rows.jsonl", [row])
    score_result = run_cli("score", "rows.jsonl")
    assert score_result.exit_code == 3
    commands = [shlex.split(line)[1:] for line in score_result.output.splitlines() if line.startswith("    shinsa ")]
    judge_command, queue_command, import_command, metrics_command = commands
    assert (
        run_cli(*judge_command, "--dry-run").exit_code
        == run_cli(*metrics_command).exit_code
        == run_cli(*queue_command).exit_code
        == 0
    )

    sheet = Path(queue_command[-1])
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        [sheet_row] = csv.DictReader(file)
    with sheet.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([sheet_row, (sheet_row | {"value": "pass"}).values()])
    assert "Settled 1 undecided case. The run now has 1 passed." in run_cli(*import_command).output
    assert run_cli("score", "rows.jsonl").exit_code == 0


def test_audit_counts_undecided_rows_apart_from_errors():
    labels = {"right": True, "wrong": False, "mild": True, "severe": False}
    rows = [{"id": name, "prompt": "Question", "response": name, "label": label} for name, label in labels.items()]
    [judge] = shinsa.audit(rows, [facts]).to_dict()["judges"]
    assert (judge["scored"], judge["undecided_rate"]["value"], judge["unscored_rate"]["value"]) == (2, 0.5, 0)


def test_vertex_result_of_an_undecided_score_has_no_value():
    result = write_score("custom", Score.undecided("Cannot tell."), Case("a"))
    assert result == {"error": {"code": FAILED_PRECONDITION, "message": "Undecided: Cannot tell."}}


def test_verdict_shared_by_two_metrics_is_printed_once():
    row = {
        "id": "a",
        "prompt": "Can I return it?",
        "response": "That is up to the shop.",
        "reference": "Yes, any branch takes it back within thirty days if you have the receipt.",
    }
    with judge_server(
        make_verdict_script(lambda question, evidence: "unsure" if "reference" in str(question | evidence) else None)
    ):
        run = shinsa.evaluate([row], judge=JUDGE)
    scores = run.cases[0].scores
    assert scores["answer_match"].status == scores["final_response_match"].status == "undecided"
    assert "final_response_match: undecided\n    Same as answer_match." in run_cli("show").output
    assert "Same as answer_match." in run.to_html()

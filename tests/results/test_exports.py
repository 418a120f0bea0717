import csv
import json
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import runs

from shinsa.core import InputError, MetricInfo, Outcome, Score, Spend, Status
from shinsa.report.files import write_file
from shinsa.results.exports.json_report import serialize_run
from shinsa.results.exports.junit import iter_junit_chunks
from shinsa.results.exports.outputs import write_outputs
from shinsa.results.exports.rows import escape_spreadsheet_cell, iter_result_rows
from shinsa.results.summary import summarise_run


def write_reports(run, **targets):
    write_outputs(run, summarise_run(run), **targets)


def parse_junit(run):
    return ElementTree.fromstring(b"".join(iter_junit_chunks(run, summarise_run(run))))


def get_result_tags(root):
    return {test.get("name"): [child.tag for child in test] for test in root.iter("testcase")}


@pytest.mark.parametrize("run", [runs.build_full_run(), runs.build_run_record([])])
def test_json_file_equals_serialized_run(run, tmp_path):
    write_reports(run, json=tmp_path / "new" / "run.json")
    text = (tmp_path / "new" / "run.json").read_text(encoding="utf-8")
    assert json.loads(text) == json.loads(json.dumps(serialize_run(run, summarise_run(run))))
    assert "\\u" not in text


def test_json_has_documented_structure():
    run = runs.build_full_run()
    report = serialize_run(run, summarise_run(run))
    assert (report["format"], report["run"], report["status"]) == (1, run.id, "failed")
    metric = report["summary"]["hallucination"]
    assert metric["low"] < metric["mean"] == 0.95 < metric["high"]
    assert (metric["scored"], metric["skipped"], metric["errors"]) == (10, 0, 2)
    assert report["summary"]["token_usage"]["mean"] is None
    cases = {case["id"]: case for case in report["cases"]}
    assert cases["kyoto_hotels"]["scores"]["latency"] == {"value": 1.25, "status": "informational", "reason": ""}
    assert cases["judge_down"]["scores"]["hallucination"]["value"] is None
    mismatch = cases["osaka_booking"]["scores"]["tool_trajectory_avg_score"]["mismatches"][0]
    assert (mismatch["kind"], mismatch["expected"], mismatch["actual"]) == ("different", 2, 3)
    assert cases["箱根_予算"]["trace"]["turns"][0]["media"][0]["mime_type"] == "image/png"
    assert [repeat["status"] for repeat in cases["flaky"]["repeats"]] == ["passed", "failed", "passed"]


def test_partly_unknown_cost_is_null():
    run = runs.build_run_record([], spend=[Spend("a", "m", 1), Spend("b", "m", 1, cost=0.5)])
    assert serialize_run(run, summarise_run(run))["cost"] is None


def test_junit_distinguishes_failures_from_errors():
    root = parse_junit(runs.build_full_run())
    assert [root.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["12", "4", "1", "0"]
    tags_by_case = get_result_tags(root)
    assert [tags_by_case[name] for name in ("kyoto_hotels", "nara_crash", "judge_down")] == [[], ["failure"], ["error"]]
    assert "expected: 2" in root.find(".//failure").text


ALL_SKIPPED_RESULT = runs.build_case_result(
    runs.build_pending_result().case, {"answer_match": Score(None, "no reference", Status.SKIPPED)}
)
ALL_SKIPPED_RESULT.status = Outcome.INCONCLUSIVE


@pytest.mark.parametrize(
    "run",
    [
        runs.build_run_record([]),
        runs.build_run_record([runs.build_passing_result(), runs.build_pending_result()], state="waiting"),
        runs.build_run_record([runs.build_passing_result()], state="stopped", stop_reason="The budget is spent."),
        runs.build_run_record([runs.build_passing_result()], [MetricInfo("effects_match", threshold=1.0)]),
        runs.build_run_record([runs.build_passing_result(), ALL_SKIPPED_RESULT]),
    ],
)
def test_inconclusive_run_has_junit_error(run):
    root = parse_junit(run)
    assert root.get("errors") == "1"
    assert len(root.findall(".//error")) == 1
    assert get_result_tags(root).get("not_yet", ["skipped"]) == ["skipped"]


@given(st.text(st.characters(max_codepoint=0x9F) | st.sampled_from("\ud800\uffff円"), min_size=1))
def test_junit_is_valid_xml_for_any_text(text):
    run = runs.build_run_record([runs.build_crashed_result()], name=text)
    run.results[0].id = run.results[0].suite = run.results[0].case.error = text
    assert parse_junit(run).get("failures") == "1"


def test_csv_has_bom_and_unescaped_numbers(tmp_path):
    run = runs.build_full_run()
    run.results[0].scores["latency"] = Score(-1.5)
    write_reports(run, csv=tmp_path / "run.csv")
    assert (tmp_path / "run.csv").read_bytes().startswith(b"\xef\xbb\xbfid,set,status")
    with (tmp_path / "run.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = {row["id"]: row for row in csv.DictReader(file)}
    assert len(rows) == 12
    assert rows["kyoto_hotels"]["latency"] == "-1.5"
    assert rows["箱根_予算"]["hallucination"] == "0.5"
    assert (rows["judge_down"]["hallucination"], rows["judge_down"]["hallucination/status"]) == ("", "error")


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "＝1"])
def test_no_csv_cell_is_a_formula(text, tmp_path):
    write_reports(runs.build_run_with_text(text), csv=tmp_path / "run.csv")
    with (tmp_path / "run.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert f"'{text}" in cells
    assert not any(cell.startswith(text) for cell in cells)


def test_negative_number_string_is_not_escaped():
    assert escape_spreadsheet_cell("-5") == "-5"


def test_rows_have_identical_keys_without_collisions():
    first = runs.build_case_result(runs.build_passing_result().case, {"status": runs.build_threshold_score(1.0)})
    first.case.columns = {"prompt": "own", "light": "dim"}
    rows = list(iter_result_rows(runs.build_run_record([first, runs.build_pending_result()], [])))
    assert list(rows[0]) == list(rows[1])
    assert [rows[0][key] for key in ("status", "status/value", "data/prompt", "light")] == ["passed", 1.0, "own", "dim"]


def test_failed_write_preserves_existing_file(tmp_path):
    def iter_chunks():
        yield b"half"
        raise KeyboardInterrupt

    (tmp_path / "run.json").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_file(tmp_path / "run.json", iter_chunks())
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("run.json", "old")]


def test_write_preserves_symlink_and_permissions(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    write_file(tmp_path / "link", [b"new"])
    assert (tmp_path / "real").read_text() == "new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


def test_stdout_is_written_in_place(capfd):
    write_reports(runs.build_full_run(), json="/dev/stdout")
    assert json.loads(capfd.readouterr().out)["status"] == "failed"


def test_unwritable_path_does_not_block_other_reports(tmp_path):
    with pytest.raises(InputError, match=r"Cannot write .*: Is a directory"):
        write_reports(runs.build_full_run(), json=tmp_path, html=tmp_path / "run.html", language="ja")
    assert '<html lang="ja">' in (tmp_path / "run.html").read_text(encoding="utf-8")

"""How reports show undecided cases, faults that do not fail a case, and runs that wait for batch results."""

import io
import re

import pytest
from rich.console import Console
from support import runs
from support.scored_runs import SKIP, UNDECIDED, build_scored_run

from shinsa.comparison.analysis import compare_runs
from shinsa.core import InputError, Score, Status, Turn, Verdict
from shinsa.results.exports.junit import iter_junit_chunks
from shinsa.results.exports.rows import iter_result_rows
from shinsa.results.pages.html import render_run_html
from shinsa.results.pages.next_steps import list_settling_steps
from shinsa.results.pages.terminal import print_run
from shinsa.results.slices.analysis import slice_run
from shinsa.results.slices.statement import build_statement
from shinsa.results.summary import summarise_run


def render_terminal(run):
    console = Console(file=io.StringIO(), width=200)
    print_run(console, run, summarise_run(run))
    return console.file.getvalue()


def get_metric_step(scores):
    run = build_scored_run("a", scores, threshold=1)
    return list_settling_steps(run, summarise_run(run))[-1]


def test_metric_command_is_offered_if_it_decides_every_case():
    step = get_metric_step({"answer_match": [UNDECIDED, 0], "effects_match": [1, 0]})
    assert step.commands == ["shinsa score id-a --metric effects_match"]
    assert "Warning" not in str(step.instruction)


@pytest.mark.parametrize("effects_scores", [[SKIP, 1, 1], [1, SKIP, 1], [SKIP] * 3])
def test_metric_command_is_omitted_if_a_case_would_have_no_score(effects_scores):
    step = get_metric_step({"answer_match": [UNDECIDED, 1, 1], "effects_match": effects_scores})
    assert step.commands == ["shinsa metrics"]


def test_metric_command_warns_about_failures_that_it_drops():
    scores = {"answer_match": [UNDECIDED, 0], "effects_match": [1, 1]}
    assert "drops answer_match, so these failed cases would no longer fail: c1" in str(get_metric_step(scores)[0])
    run = build_scored_run("a", scores, threshold=1)
    assert "注意: answer_match" in render_run_html(run, summarise_run(run), language="ja")


def test_rows_distinguish_undecided_from_other_inconclusive_cases():
    rows = iter_result_rows(build_scored_run("a", [UNDECIDED, "error"], threshold=1))
    assert [(row["status"], row["undecided"]) for row in rows] == [("inconclusive", True), ("inconclusive", False)]


def test_unbounded_metric_has_the_same_range_in_summary_slices_and_comparison():
    first, second = (
        build_scored_run(name, [0, 1] + [UNDECIDED] * 8, threshold=0, high=None, lower_is_better=True) for name in "ab"
    )
    metric = summarise_run(first).metrics["m"]
    assert (metric.mean_range, metric.low) == (pytest.approx((0.1, 0.9)), None)
    assert compare_runs(first, second)[0].metrics["m"].first_range == metric.mean_range
    assert slice_run(first).overall.scores["m"].mean_range == metric.mean_range
    for report in (render_terminal(first), render_run_html(first, summarise_run(first))):
        assert "0.10 … 0.90" in report
        assert "with an open range" in report
    with pytest.raises(InputError, match="unbounded range"):
        build_statement(first, metric="m")


def build_passing_run(verdict, threshold):
    turns = [Turn("Hello", response="Hello."), Turn("Is breakfast included?", response="Breakfast is free.")]
    run = build_scored_run("a", [1], cases=lambda _: {"turns": turns}, threshold=threshold, allows_minor_faults=True)
    remarks = [verdict.reason] if verdict.remark else []
    run.results[0].scores["m"] = Score(0.67, status=Status.PASSED, verdicts=[verdict], remarks=remarks)
    return run


def test_material_fault_within_a_lowered_threshold_is_reported():
    run = build_passing_run(Verdict("s", "Breakfast is free.", 0.0, "unsupported", "It costs 900 yen.", turn=1), 0.5)
    output = render_terminal(run)
    assert "PASSED c0\n  material fault: It costs 900 yen.\n    in m, turn 2: “Breakfast is free.”" in output
    assert "Note: m met its threshold despite a confirmed material fault in: c0." in output
    assert "material fault within the threshold" in render_run_html(run, summarise_run(run))
    assert b"Material fault: It costs 900 yen." in b"".join(iter_junit_chunks(run, summarise_run(run)))


def test_minor_fault_names_its_metric_turn_and_sentence():
    run = build_passing_run(Verdict("s", "Breakfast is free.", 0.5, "minor", "Weekdays only.", turn=1, remark=True), 1)
    assert "minor fault: Weekdays only.\n    in m, turn 2: “Breakfast is free.”" in render_terminal(run)
    assert not summarise_run(run).notes


def test_undecided_summary_does_not_deny_a_suspected_fault():
    assert "1 case undecided: no fault is confirmed" in render_terminal(build_scored_run("a", [UNDECIDED], threshold=1))


def test_waiting_cases_are_not_shown_as_errors():
    run = runs.build_run_record([runs.build_passing_result(), runs.build_pending_result()], state="waiting")
    output = render_terminal(run)
    assert re.search(r"pass +fail +waiting +skip\n", output)
    assert re.search(r"^hallucination .* 1 +0 +1 +0$", output, re.M)
    assert "Awaiting results" in render_run_html(run, summarise_run(run))
    run.state = "stopped"
    assert re.search(r"pass +fail +skip +error\n", render_terminal(run))

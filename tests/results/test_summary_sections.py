"""Corrected figures, failure groups and reasoning in a run's reports."""

import io

from rich.console import Console
from support import runs
from support.scored_runs import build_scored_run

import shinsa
from shinsa.core import Turn
from shinsa.results.pages.html import build_summary_context, render_run_html
from shinsa.results.pages.terminal import print_run
from shinsa.results.summary import summarise_run


def list_failure_groups(run):
    groups = build_summary_context(run, summarise_run(run))["failure_groups"]
    return [(group.metric, group.case_count, group.same_finding_metrics) for group in groups]


def test_corrected_figures_are_beside_the_automatic_ones():
    rows = [{"id": f"c{n}", "prompt": f"p{n}", "response": "ok", "reference": "ok"} for n in range(40)]
    run = shinsa.evaluate(rows, ["exact_match=1"])
    assert "corrected" not in run.to_dict()["pass_rate"] and "Corrected by" not in run.to_html("en")
    run.add_labels([row | {"value": index >= 5} for index, row in enumerate(run.queue(20, seed=1).rows)])
    document = run.to_dict()
    for figure in (document["pass_rate"], document["summary"]["exact_match"]):
        assert (figure["mean"], figure["corrected"]["mean"], figure["corrected"]["reviewed"]) == (1, 0.75, 20)
        assert figure["corrected"]["low"] < 0.75 < figure["corrected"]["high"]
    assert run.to_html("en").count("<b>75%</b>") == 2
    print_run(Console(file=(terminal := io.StringIO()), width=120), run.record, run.overview)
    assert "the pass rate is 75%" in terminal.getvalue()


def test_metrics_with_the_same_finding_share_one_failure_group():
    scores = {
        "first": [{"polite": 0}, {"short": 0}, {"polite": 0}],
        "duplicate": [{"polite": 0}, {"short": 0}, {"polite": 1}],
        "other": [{"polite": 0}, {"correct": 0}, {"polite": 1}],
    }
    run = build_scored_run("a", scores, threshold=0.5)
    assert list_failure_groups(run) == [("first", 3, ["duplicate"]), ("other", 2, [])]


def test_metrics_without_reasons_are_not_merged():
    assert len(list_failure_groups(build_scored_run("a", {"x": [0], "y": [0]}, threshold=0.5))) == 2


def test_reasoning_is_collapsed_and_escaped():
    result = runs.build_passing_result()
    result.case.turns = [Turn("q", response="a", reasoning="<b>Think</b>")]
    run = runs.build_run_record([result])
    reasoning = render_run_html(run, summarise_run(run)).partition('<details class="reasoning">')[2]
    assert "&lt;b&gt;Think" in reasoning.partition("</details>")[0]

"""Runs that were scored against different ground truth."""

import io
import json

import pytest
from rich.console import Console
from support.judging import run_cli
from support.scored_runs import CRASH, UNDECIDED, build_scored_run

import shinsa
from shinsa.api.comparison import ComparisonReport
from shinsa.comparison.analysis import compare_runs
from shinsa.comparison.case_pairs import have_same_cases
from shinsa.core import Rubric, ToolCall, Turn


def build_fields(index, **turn_fields):
    return {"turns": [Turn(f"question {index}", **turn_fields)]}


def compare(first, second):
    return ComparisonReport(compare_runs(first, second))


@pytest.mark.parametrize(
    "get_fields",
    [
        lambda index: build_fields(index, references=["x"]),
        lambda index: build_fields(index, expected_calls=[]),
        lambda index: build_fields(index, rubrics=[Rubric("r", "Is polite.")]),
        lambda _: {"expected_calls": [ToolCall("book", {"nights": 2})]},
        lambda _: {"expected_state": {"booked": True}},
        lambda _: {"rubrics": [Rubric("r", "Is polite.", levels={1: "rude", 5: "courteous"})]},
        lambda _: {"columns": {"reference_steps": [{"start": 0, "end": 1, "title": "Lift"}]}},
    ],
)
def test_every_output_warns_instead_of_reporting_an_improvement(get_fields):
    first = build_scored_run("a", [0] * 11 + [UNDECIDED], threshold=0.5)
    second = build_scored_run("b", [1] * 12, threshold=0.5, cases=get_fields)
    report = compare(first, second)
    report.print(Console(file=(terminal := io.StringIO()), width=300))
    page = report.to_html("en").partition("<main>")[2]
    for text in (terminal.getvalue(), report.to_markdown(gate=True), page, json.dumps(report.to_dict())):
        assert "differs in 12 of 12 cases" in text
        assert not any(word in text for word in ("Improved", "improved", "IMPROVED", "Better", "BETTER", '"better"'))
    assert "正解データ" in report.to_html("ja")
    assert report.gate == "inconclusive" and not have_same_cases(first, second)


def test_cases_with_unchanged_ground_truth_are_still_tested():
    def get_fields(index):
        return build_fields(index, references=["x"] * (index == 0))

    regressed = compare(build_scored_run("a", [1] * 12), build_scored_run("b", [0] * 12, cases=get_fields))
    assert (regressed.gate, regressed.metrics["m"].pairs, regressed.metrics["m"].verdict) == ("failed", 11, "worse")
    improved = compare(build_scored_run("a", [0] * 12), build_scored_run("b", [1] * 12, cases=get_fields))
    assert (improved.gate, improved.metrics["m"].verdict) == ("inconclusive", "better")
    assert improved.to_dict()["incomparable"] == 1


def test_reference_order_call_ids_and_turns_lost_in_a_crash_are_not_differences():
    def build_turn(references, call_id):
        return Turn("q", references=references, expected_calls=[ToolCall("book", id=call_id)])

    first = build_scored_run("a", [1], cases=lambda _: {"turns": [build_turn(["x", "y"], "1"), Turn("r")]})
    second = build_scored_run("b", [CRASH], cases=lambda _: {"turns": [build_turn(["y", "x"], "2")]})
    assert have_same_cases(first, second)


def test_rubrics_are_ground_truth_only_if_a_person_changed_them():
    first, second = build_scored_run("a", [{"short": 0}]), build_scored_run("b", [{"long": 1}])
    assert have_same_cases(first, second)
    assert not have_same_cases(first, build_scored_run("c", [{"long": 1}], version="2"))
    second.plan.rubric_edits = {"fingerprint": []}
    assert not have_same_cases(first, second)


def test_gate_exits_with_3_after_the_references_were_changed_to_the_answers():
    first, second = (
        shinsa.evaluate([{"prompt": f"p{n}", "response": "b", "reference": text} for n in range(9)], ["exact_match=1"])
        for text in "ab"
    )
    result = run_cli("compare", first.id, second.id, "--gate")
    assert result.exit_code == 3 and "different ground truth" in result.output

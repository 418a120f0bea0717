"""No figure or finding may depend on dropping undecided cases."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.scored_runs import UNDECIDED, build_scored_run

from shinsa.comparison.analysis import compare_runs, evaluate_gate
from shinsa.comparison.terminal import render_comparison_markdown
from shinsa.core import MetricInfo, Turn
from shinsa.report import numbers
from shinsa.results.slices.analysis import slice_run
from shinsa.results.slices.html import render_statement_html
from shinsa.results.slices.statement import build_statement
from shinsa.results.summary import summarise_run

# Each case is (its true value, whether the metric left it undecided).
CASES = st.tuples(st.sampled_from([0.0, 1.0]), st.sampled_from([False, False, False, True]))


def build_run(name, values, **fields):
    """Each run has its own answers."""
    return build_scored_run(
        name, values, threshold=1, cases=lambda index: {"turns": [Turn(f"q{index}", response=name)]} | fields
    )


def mask_values(cases):
    return [UNDECIDED if is_undecided else value for value, is_undecided in cases]


def list_true_values(cases):
    return [value for value, _ in cases]


@given(st.lists(CASES, min_size=1, max_size=40))
def test_range_and_interval_contain_those_of_the_settled_run(cases):
    masked, settled = (summarise_run(build_run("a", f(cases))).pass_rate for f in (mask_values, list_true_values))
    lowest, highest = masked.mean_range or (masked.mean, masked.mean)
    assert lowest <= settled.mean <= highest
    assert masked.low <= settled.low + 1e-9
    assert masked.high >= settled.high - 1e-9
    assert masked.errors == 0


@given(st.lists(st.tuples(CASES, CASES), min_size=1, max_size=12), st.integers(0, 12), st.booleans())
def test_verdict_and_gate_hold_however_the_cases_are_settled(pairs, lead_count, is_second_leading):
    pairs += [((float(not is_second_leading), False), (float(is_second_leading), False))] * lead_count
    first, second = zip(*pairs, strict=True)
    masked, settled = (
        compare_runs(build_run("a", f(first)), build_run("b", f(second))) for f in (mask_values, list_true_values)
    )
    masked_metric, settled_metric = masked[0].metrics["m"], settled[0].metrics["m"]
    assert masked_metric.verdict in ("unclear", settled_metric.verdict)
    for name in ("first", "second", "difference"):
        lowest, highest = getattr(masked_metric, f"{name}_range") or [getattr(masked_metric, name)] * 2
        assert lowest - 1e-9 <= getattr(settled_metric, name) <= highest + 1e-9
    assert evaluate_gate(masked) == "inconclusive" or (evaluate_gate(masked) == "failed") == (
        evaluate_gate(settled) == "failed"
    )


@pytest.mark.parametrize(
    ("before", "after", "expected_gate"),
    [(1, UNDECIDED, "inconclusive"), (UNDECIDED, 0, "inconclusive"), (UNDECIDED, UNDECIDED, "inconclusive"),
     (0, UNDECIDED, "passed"), (UNDECIDED, 1, "passed")],
)  # fmt: skip
def test_gate_is_inconclusive_if_an_undecided_case_may_have_regressed(before, after, expected_gate):
    comparisons = compare_runs(build_run("a", [1] * 20 + [before]), build_run("b", [1] * 20 + [after]))
    assert evaluate_gate(comparisons) == expected_gate
    assert comparisons[0].cases[0].change == "undecided"
    assert comparisons[0].metrics["m"].unscored == (0, 0)
    markdown = render_comparison_markdown(comparisons, gate=True)
    assert ("undecided scores may hide a regression" in markdown) == (expected_gate == "inconclusive")


def test_identical_undecided_answers_hide_no_regression():
    shared = [UNDECIDED] * 30
    baseline = build_scored_run("a", [1] * 10 + shared, threshold=1)
    assert evaluate_gate(compare_runs(baseline, build_scored_run("b", [1] * 10 + shared, threshold=1))) == "passed"
    assert evaluate_gate(compare_runs(baseline, build_scored_run("b", [0] * 10 + shared, threshold=1))) == "failed"


@pytest.mark.parametrize(("undecided_count", "is_weak"), [(1, True), (40, False)])
def test_slice_is_weak_only_if_its_undecided_cases_cannot_change_that(undecided_count, is_weak):
    values = [1] * 30 + [0] * 10 + [0] * 10 + [UNDECIDED] * undecided_count
    run = build_scored_run("a", values, threshold=1, cases=lambda index: {"tags": ["en" if index < 40 else "ja"]})
    score = slice_run(run).slices[1].scores["m"]
    assert (score.weak, score.undecided, score.errors) == (is_weak, undecided_count, 0)


def test_statement_gives_a_range_and_keeps_a_wholly_undecided_condition():
    values = [1] * 5 + [UNDECIDED] * 15
    run = build_scored_run("a", values, threshold=1, cases=lambda index: {"tags": ["en" if index < 5 else "ja"]})
    statement = build_statement(run)
    assert [condition.score.mean_range for condition in statement.conditions] == [None, (0, 1)]
    for language in ("en", "ja"):
        assert '<p class="word">25% … 100%</p>' in render_statement_html(statement, language=language)


def test_value_of_a_metric_with_minor_faults_implies_no_status():
    info = MetricInfo("m", threshold=1, allows_minor_faults=True)
    assert [info.classify_value(value) for value in (0, 0.5, 1)] == [False, None, True]
    assert numbers.format_threshold(info) == "no material fault"

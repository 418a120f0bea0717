"""Parallel calls, name-only expected calls, matchers for one tool, and long lists of calls."""

import random
from itertools import chain, permutations, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.calls import build_tool_call, score_calls, to_tool_calls

from shinsa import metrics as m
from shinsa.core import Case, Event, ToolCall, Turn
from shinsa.metrics import assignment
from shinsa.metrics.checks.check import Check
from shinsa.metrics.tools import effect_comparison
from shinsa.metrics.tools.argument_matchers import ArgsMatcher
from shinsa.metrics.tools.call_comparison import CallComparison

ORDERED_METRICS = [
    m.TrajectoryExactMatch(),
    m.TrajectoryInOrderMatch(),
    m.TrajectoryAlignment(),
    m.ToolTrajectoryAvgScore(),
    m.ToolParameterMatch(),
    m.ToolParameterMatch(match_type="EXACT"),
    m.ToolNameMatch(),
    m.ToolNameMatch(every_call=True),
]
seeded = settings(derandomize=True, max_examples=40, deadline=None)
calls = st.builds(
    ToolCall, st.sampled_from("ab"), st.dictionaries(st.sampled_from("xyz"), st.sampled_from([1, True, "k", "K"]))
)


def build_case(expected, *steps, **fields):
    events = [Event(calls=to_tool_calls(step)) for step in steps]
    return Case("case", [Turn(response="ok", expected_calls=to_tool_calls(expected), events=events, **fields)])


@pytest.mark.parametrize("metric", ORDERED_METRICS, ids=lambda metric: metric.name)
def test_calls_of_one_step_match_in_any_order(metric):
    assert metric.compute_score(build_case("abc", "ba", "c"), []).value == 1
    assert metric.compute_score(build_case("abc", "b", "a", "c"), []).value < 1
    assert metric.compute_score(build_case("abc", "cb", "a"), []).value < 1


def test_adk_criterion_keeps_the_recorded_order_for_an_adk_file():
    case = build_case("ab", "ba", calls_implied=True)
    assert m.ToolTrajectoryAvgScore().compute_score(case, []).value == 0
    assert m.TrajectoryExactMatch().compute_score(case, []).value == 1


def test_mismatch_has_the_recorded_index_of_a_reordered_call():
    score = m.TrajectoryExactMatch().compute_score(build_case("ab", "xba"), [])
    assert [(mismatch.kind, mismatch.step) for mismatch in score.mismatches] == [("extra", 0)]
    assert score.reason.startswith("Step 1 (x)")


def test_call_order_check_ignores_the_order_within_a_step():
    check = Check(kind="call_order", values=["a", "b"])
    assert [check.run(build_case("", *steps))[0] for steps in (["ba"], ["b", "a"], ["b", "ab"])] == [True, False, False]


@seeded
@given(st.text("abc", max_size=5), st.lists(st.text("abc", min_size=1, max_size=3), max_size=3))
def test_parallel_calls_pass_exactly_if_some_order_passes(expected, steps):
    orders = {"".join(chain(*order)) for order in product(*map(permutations, steps))}
    for metric in (m.TrajectoryExactMatch(), m.TrajectoryInOrderMatch()):
        best_value = max(score_calls(metric, expected, order).value for order in orders)
        assert metric.compute_score(build_case(expected, *steps), []).value == best_value


@pytest.mark.parametrize(
    "metric", [m.EffectsMatch(), m.TrajectoryF1(), m.ToolParameterKvMatch(), *ORDERED_METRICS], ids=lambda m: m.name
)
def test_name_only_call_matches_any_arguments_of_that_tool(metric):
    expected = [ToolCall("send_mail", any_args=True)]
    assert score_calls(metric, expected, [build_tool_call("send_mail", to="ann")]).value == 1
    assert score_calls(metric, expected, [build_tool_call("delete_mail", to="ann")]).value == 0


def test_name_only_call_does_not_take_the_partner_of_a_specific_one():
    actual = [build_tool_call("send_mail", to=name) for name in ("ann", "bob")]
    assert score_calls(m.TrajectoryRecall(), [ToolCall("send_mail", any_args=True), actual[0]], actual).value == 1


@pytest.mark.parametrize("key", ["create_tag.code", "create_tag.*"])
@pytest.mark.parametrize("metric_class", [m.TrajectoryExactMatch, m.ToolParameterMatch, m.EffectsMatch])
def test_matcher_applies_to_one_tool(metric_class, key):
    metric = metric_class(args_matcher={"default_matcher": "exact", "per_arg_matchers": {key: "casefold"}})
    values = [
        score_calls(metric, [build_tool_call(tool, code="AB")], [build_tool_call(tool, code="ab")]).value
        for tool in ("create_tag", "create_key")
    ]
    assert values == [1, 0]


def test_unused_matcher_is_reported():
    metric = m.TrajectoryRecall(args_matcher={"per_arg_matchers": {"serch.q": "casefold", "q": "exact"}})
    (note,) = metric.list_notes([build_case([build_tool_call("search", q="x")])])
    assert note.endswith("no expected argument matches 'serch.q'. Did you mean 'search.q'?")


@seeded
@given(st.lists(calls, max_size=6), st.lists(calls, max_size=6), st.booleans(), st.sampled_from(["exact", "casefold"]))
def test_indexed_matching_equals_pairwise_matching(expected, actual, allow_extra, matcher_type):
    comparison = CallComparison(expected, actual, ArgsMatcher(default_matcher=matcher_type), allow_extra)

    def compute_totals():
        pairings = comparison.pair_similar(), comparison.pair_similar_in_order(), comparison.pair_equal_in_order()
        return [sum(comparison.get_similarity(*pair) for pair in pairs.items()) for pairs in pairings]

    pairwise_totals = compute_totals()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(assignment, "MAX_PAIRWISE_SIZE", 0)
        assert compute_totals() == pytest.approx(pairwise_totals)
    maximum_pairs = assignment.pair_any_order(range(len(expected)), range(len(actual)), comparison.get_equality)
    assert len(comparison.pair_equal()) == len(maximum_pairs)


@seeded
@given(st.sets(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=6))
def test_extended_matching_is_maximum(edges):
    pairs = assignment.extend_matching({}, range(5), range(5), lambda i, j: (i, j) in edges)
    assert set(pairs.items()) <= edges
    assert len(set(pairs.values())) == max(len(edges & set(enumerate(order))) for order in permutations(range(5)))


@pytest.mark.parametrize(
    ("change", "status"),
    [(lambda i: {"nights": i + 5000}, "informational"), (lambda i: {"note": "in other words"}, "undecided")],
    ids=["proven", "undecided"],
)
def test_effects_match_compares_a_linear_number_of_calls(monkeypatch, change, status):
    comparisons = []

    def count_calls(function):
        return lambda *args: comparisons.append(None) or function(*args)

    monkeypatch.setattr(ArgsMatcher, "compare", count_calls(ArgsMatcher.compare))
    monkeypatch.setattr(effect_comparison, "is_proven_different", count_calls(effect_comparison.is_proven_different))
    counts = []
    for size in (40, 400):
        actual = [build_tool_call("book_hotel", city="ABC"[i % 3], nights=i, note="as asked") for i in range(size)]
        expected = [ToolCall(call.name, call.args | (change(i) if i % 2 else {})) for i, call in enumerate(actual)]
        random.Random(0).shuffle(expected)
        comparisons.clear()
        score = score_calls(m.EffectsMatch(), expected, actual)
        assert (score.status, score.value) == (status, float(status == "undecided"))
        counts.append(len(comparisons))
    assert counts[1] <= 12 * counts[0]


def test_effects_match_finds_the_one_proven_fault_among_many_reworded_calls():
    actual = [build_tool_call("book_hotel", nights=i, note="as asked") for i in range(60)]
    expected = [build_tool_call("book_hotel", nights=999 if i == 31 else i, note="reworded") for i in range(60)]
    score = score_calls(m.EffectsMatch(), expected[::-1], actual)
    assert [(item.expected, item.actual) for item in score.mismatches] == [(999, 31), ("reworded", "as asked")]

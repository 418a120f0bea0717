from collections import Counter
from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.calls import build_tool_call, build_turn_with_calls, score_calls, to_tool_calls

from shinsa.core import Case, Event, InputError, Mismatch, Scenario, ShinsaError, Status, ToolCall
from shinsa.metrics.assignment import pair_any_order
from shinsa.metrics.tools import trajectory

METRICS = (
    trajectory.TrajectoryExactMatch(),
    trajectory.TrajectoryInOrderMatch(),
    trajectory.TrajectoryAnyOrderMatch(),
    trajectory.TrajectoryPrecision(),
    trajectory.TrajectoryRecall(),
    trajectory.TrajectoryF1(),
    trajectory.TrajectoryAlignment(),
)


@pytest.mark.parametrize(
    ("expected", "actual", "values"),
    [
        ("ss", "ss", [1, 1, 1, 1, 1, 1, 1]),
        ("ss", "s", [0, 0, 0, 1, 0.5, 2 / 3, 0.5]),
        ("abcd", "abc", [0, 0, 0, 1, 0.75, 6 / 7, 0.75]),
        ("abca", "adca", [0, 0, 0, 0.75, 0.75, 0.75, 0.75]),
        ("ab", "ba", [0, 0, 1, 1, 1, 1, 0.5]),
        ("ac", "abc", [0, 1, 1, 2 / 3, 1, 0.8, 2 / 3]),
        ("", "", [1, 1, 1, 1, 1, 1, 1]),
        ("", "a", [0, 1, 1, 0, 1, 0, 0]),
        ("a", "", [0, 0, 0, 0, 0, 0, 0]),
        ([build_tool_call("a", x=1, y=2)], [build_tool_call("a", x=1, y=3)], [0, 0, 0, 0, 0, 0, 0.75]),
    ],
)
def test_values(expected, actual, values):
    assert [score_calls(metric, expected, actual).value for metric in METRICS] == pytest.approx(values)


calls = st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 1)), max_size=5)


@given(calls, calls)
def test_matches_follow_their_definitions_and_explain_each_failure(expected, actual):
    call_lists = [[build_tool_call(name, n=n) for name, n in side] for side in (expected, actual)]
    scores = [score_calls(metric, *call_lists) for metric in METRICS]
    remaining = iter(actual)
    common_count = (Counter(expected) & Counter(actual)).total()
    definitions = [expected == actual, all(item in remaining for item in expected), common_count == len(expected)]
    assert [score.value for score in scores[:3]] == definitions
    assert scores[4].value == (common_count / len(expected) if expected else 1)
    assert all(bool(score.mismatches) == (score.value < 1) for score in scores)


@given(st.lists(st.lists(st.sampled_from([0, 0.25, 0.5, 1]), min_size=4, max_size=4), min_size=4, max_size=4))
def test_any_order_pairing_has_maximum_weight(weights):
    pairs = pair_any_order(range(4), range(4), lambda i, j: weights[i][j])
    assert len(set(pairs.values())) == len(pairs)
    maximum_weight = max(sum(weights[i][j] for i, j in enumerate(order)) for order in permutations(range(4)))
    assert sum(weights[i][j] for i, j in pairs.items()) == maximum_weight


def test_failure_reports_step_field_and_values():
    expected = [build_tool_call("find"), build_tool_call("book", legs=[{"to": "東京"}])]
    score = score_calls(
        trajectory.ToolTrajectoryAvgScore(),
        expected,
        [build_tool_call("find"), build_tool_call("book", legs=[{"to": "京都"}])],
    )
    assert score.reason == 'Step 2 (book): args.legs[0].to: expected "東京", got "京都".'
    assert score.mismatches == [Mismatch("args.legs[0].to", "different", "東京", "京都", 0, 1, "book")]


@pytest.mark.parametrize(
    ("expected", "actual", "reason"),
    [
        ("ab", "xab", "Step 1 (x): unexpected call with {}."),
        ("ab", "b", "Step 1 (a): expected a call with {}, got none."),
        ("ab", "ax", 'Step 2 (b): name: expected "b", got "x".'),
        ("abc", "bca", "Step 1 (a): out of order, made as call 3."),
        ("a", [build_tool_call("a", n=None)], "Step 1 (a): args.n was not expected, got null."),
        ("a", [ToolCall("a", raw_args="{oops")], 'Step 1 (a): args: expected {}, got "{oops".'),
    ],
)
def test_reasons(expected, actual, reason):
    assert score_calls(trajectory.TrajectoryExactMatch(), expected, actual).reason == reason


def test_pairing_finds_the_assignment_that_matches_every_call():
    metric = trajectory.TrajectoryAnyOrderMatch(args_matcher={"default_matcher": "contains"})
    actual = [build_tool_call("s", q="AI news"), build_tool_call("s", q="AI")]
    assert score_calls(metric, actual[::-1], actual).value == 1
    assert score_calls(metric, [build_tool_call("s", q="AI")], [build_tool_call("s", q="AI", page=2)]).value == 0


def test_unspecified_expected_calls():
    implied = Case("c", [build_turn_with_calls(None, "a", calls_implied=True)])
    assert trajectory.ToolTrajectoryAvgScore().compute_score(implied, []).value == 0
    assert trajectory.TrajectoryExactMatch().compute_score(implied, []).missing_input
    assert score_calls(trajectory.ToolTrajectoryAvgScore(), None, "a").missing_input
    simulated = score_calls(trajectory.ToolTrajectoryAvgScore(), None, "a", scenario=Scenario("hi", "plan"))
    assert (simulated.status, simulated.missing_input) == (Status.SKIPPED, False)


def test_case_level_expected_calls():
    case = Case(
        "c", [build_turn_with_calls(None, "a"), build_turn_with_calls(None, "b")], expected_calls=to_tool_calls("ab")
    )
    assert trajectory.TrajectoryExactMatch().compute_score(case, []).value == 1
    case.turns[0].expected_calls = to_tool_calls("b")
    assert trajectory.TrajectoryExactMatch().compute_score(case, []).value == 0


@pytest.mark.parametrize("nested", [False, True])
def test_include_nested_calls(nested):
    actual = [ToolCall("a", events=[Event(calls=to_tool_calls("b"))])]
    assert score_calls(trajectory.TrajectoryExactMatch(include_nested_calls=nested), "ab", actual).value == nested
    single = trajectory.TrajectorySingleToolUse(tool_name="b", include_nested_calls=nested)
    assert score_calls(single, None, actual).value == nested


def test_long_trajectories():
    many_calls = [build_tool_call("a", n=n) for n in range(1001)]
    assert [score_calls(metric, many_calls, many_calls).value for metric in METRICS] == [1] * len(METRICS)
    assert score_calls(trajectory.TrajectoryExactMatch(), many_calls, many_calls[::-1]).value == 0
    too_many_calls = [build_tool_call("a", n=n) for n in range(4001)]
    with pytest.raises(ShinsaError, match="16,000,000 comparisons"):
        score_calls(trajectory.TrajectoryAlignment(), too_many_calls, too_many_calls[::-1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"match_type": "ANYORDER"}, "Did you mean 'ANY_ORDER'"),
        ({"args_matcher": {"default_matcher": {"type": "semantic"}}}, "only in tool_parameter_match"),
        ({"args_matcher": {"default_matcher": {"type": "regexp"}}}, "Did you mean 'regex'"),
        ({"args_matcher": {"default_matcher": {"tolerance": 1}}}, "option of the numeric matcher"),
        ({"args_matcher": {"default_matcher": {"type": "regex", "pattern": "("}}}, "not a regular expression"),
    ],
)
def test_invalid_options(options, message):
    with pytest.raises(InputError, match=message):
        trajectory.ToolTrajectoryAvgScore(**options)

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.scored_runs import CRASH, ERROR, SKIP, build_scored_run

from shinsa.comparison.analysis import compare_runs, evaluate_gate
from shinsa.core import InputError, Media, MetricInfo, Outcome, Turn


def compare(first, second, **info):
    return compare_runs(build_scored_run("a", first, **info), build_scored_run("b", second, **info))[0]


def join_notes(first, second):
    return " ".join(map(str, compare_runs(first, second)[0].notes))


def test_three_cases_give_unclear_verdict():
    metric = compare([3.5, 3.5, 3.5], [3.4, 3.1, 3.4], low=1, high=5).metrics["m"]
    assert (metric.verdict, metric.p, metric.cases_needed) == ("unclear", 0.25, 8)
    assert metric.difference == pytest.approx(-0.2)
    assert metric.low < 0 < metric.high


def test_large_improvement_is_significant_among_ten_metrics():
    same = {f"m{number}": [1.0] * 40 for number in range(9)}
    comparison = compare(same | {"m": [0] * 30 + [1] * 10}, same | {"m": [1] * 30 + [0] * 10}, threshold=1)
    metric = comparison.metrics["m"]
    assert comparison.list_metric_names("better") == ["m", "cases passed"]
    assert (metric.difference, metric.wins, metric.ties, metric.losses) == (0.5, 30, 0, 10)
    assert metric.p == pytest.approx(10 * metric.p_uncorrected)
    assert metric.low > 0


def test_better_respects_lower_is_better():
    comparison = compare([9.0] * 8, [2.0] * 8, high=None, lower_is_better=True)
    assert (comparison.metrics["m"].verdict, comparison.metrics["m"].difference) == ("better", -7)
    assert {case.change for case in comparison.cases} == {"improved"}


def test_several_runs_share_one_correction():
    first, better = build_scored_run("a", [0] * 6), build_scored_run("b", [1] * 6)
    assert compare_runs(first, better)[0].metrics["m"].verdict == "better"
    assert compare_runs(first, better, first)[0].metrics["m"].verdict == "unclear"


def test_lower_pass_rate_is_regression_despite_equal_mean():
    comparison = compare([0.6] * 40, [0.3, 0.9] * 20, threshold=0.5)
    assert comparison.list_metric_names("worse") == ["cases passed"]
    assert evaluate_gate([comparison]) == "failed"


def test_cases_are_sorted_by_largest_regression():
    cases = compare([0.5] * 4, [0.9, 0.5, 0.4, 0.1]).cases
    assert [case.results[0].id for case in cases] == ["c3", "c2", "c0", "c1"]


def test_crashing_on_hard_cases_is_regression():
    comparison = compare([0.9] * 10 + [0.6] * 10, [0.95] * 10 + [CRASH] * 10)
    assert (comparison.metrics["m"].verdict, comparison.metrics["m"].pairs) == ("worse", 20)
    assert "crashed" in str(comparison.notes[0])


def test_crash_does_not_improve_lower_is_better_mean():
    metric = compare([5.0, 6.0], [5.0, CRASH], high=None, lower_is_better=True).metrics["m"]
    assert metric.second == metric.first


def test_crashed_repeat_lowers_value_proportionally():
    second = build_scored_run("b", [1.0])
    second.results[0].attempts += build_scored_run("b", [CRASH]).results[0].attempts
    assert compare_runs(build_scored_run("a", [1.0]), second)[0].metrics["m"].second == 0.5


@pytest.mark.parametrize("missing_score", [ERROR, SKIP])
def test_improvement_is_unclear_if_unscored_cases_could_reverse_it(missing_score):
    first = [0.5] * 20
    assert compare(first, [0.6] * 10 + [missing_score] * 10).metrics["m"].verdict == "unclear"
    assert compare(first, [1.0] * 19 + [missing_score]).metrics["m"].verdict == "better"
    assert compare(first, [0.4] * 10 + [missing_score] * 10).metrics["m"].verdict == "worse"


def test_gate_is_inconclusive_with_missing_scores():
    first = build_scored_run("a", [1, 1, 1])
    for scores in ([1, 1, ERROR], [1, 1], {"other": [1, 1, 1]}, [SKIP] * 3):
        assert evaluate_gate(compare_runs(first, build_scored_run("b", scores))) == "inconclusive"
    assert evaluate_gate(compare_runs(first, build_scored_run("b", [1, 1, 1, 1]))) == "passed"


@pytest.mark.parametrize(
    ("passes", "cases", "outcome"),
    [(0, 5, "inconclusive"), (3, 4, "inconclusive"), (0, 6, "failed"), (19, 20, "passed")],
)
def test_gate_is_inconclusive_for_decrease_with_too_few_cases(passes, cases, outcome):
    assert evaluate_gate([compare([1] * cases, [1] * passes + [0] * (cases - passes), threshold=1)]) == outcome


def test_gate_is_inconclusive_if_cases_become_inconclusive():
    second = build_scored_run("b", [1] * 2 + [SKIP] * 28)
    for result in second.results[2:]:
        result.status = Outcome.INCONCLUSIVE
    assert evaluate_gate(compare_runs(build_scored_run("a", [1] * 30), second)) == "inconclusive"


def test_duplicate_prompt_is_not_used_for_pairing():
    def build_run(name, ids):
        return build_scored_run(
            name, [1] * 3, cases=lambda n: {"id": ids[n], "turns": [Turn("Summarise.", response="")]}
        )

    [comparison] = compare_runs(build_run("a", "abc"), build_run("b", "abz"))
    assert ([case.results[1].id for case in comparison.cases], comparison.complete) == (["a", "b"], False)


def test_numbered_rows_with_one_prompt_are_paired_by_their_videos():
    def build_run(name, videos):
        turns = [Turn("Describe it.", [Media.from_bytes(video.encode(), "video/mp4")], response="") for video in videos]
        return build_scored_run(name, [1] * len(videos), cases=lambda n: {"turns": [turns[n]]})

    [comparison] = compare_runs(build_run("a", "xy"), build_run("b", "wxy"))
    assert [[result.id for result in case.results] for case in comparison.cases] == [["c0", "c1"], ["c1", "c2"]]


def test_default_latency_metric_has_no_verdict():
    latency = [MetricInfo("m", high=None, lower_is_better=True, asked=False)]
    comparison = compare([1.0] * 20, [2.0] * 20, infos=latency)
    assert not comparison.metrics
    assert (comparison.usage["m"].difference, comparison.usage["m"].verdict) == (1, "unclear")


CELLS = st.sampled_from([0, 0.2, 0.5, 1, 1, 1, CRASH, ERROR, SKIP])


@given(st.lists(st.tuples(st.sampled_from([0, 0, 0.1, 0.6, ERROR]), CELLS, CELLS, CELLS), min_size=1, max_size=40))
def test_intervals_agree_with_verdicts_and_swapping_the_runs_swaps_them(rows):
    a, b, c, d = map(list, zip(*rows, strict=True))
    runs = {"m": a, "n": c}, {"m": b, "n": d}
    opposite = {"better": "worse", "worse": "better", "unclear": "unclear"}
    for metric, swapped in zip(*(compare(*scores, threshold=0.5).tested for scores in (runs, runs[::-1])), strict=True):
        assert swapped.verdict == opposite[metric.verdict]
        if metric.pairs:
            assert metric.verdict == ("better" if metric.low > 0 else "worse" if metric.high < 0 else "unclear")


def test_differently_named_suites_pair_by_id():
    comparison = compare_runs(
        build_scored_run("a", [0, 1], suite="monday"), build_scored_run("b", [1, 1], suite="tuesday")
    )[0]
    assert (len(comparison.cases), comparison.notes) == (2, [])


def test_same_id_in_two_suites_is_two_cases():
    runs = [build_scored_run(name, [0]) for name in "ab"]
    for run, order in zip(runs, (1, -1), strict=True):
        run.results = [*run.results, *build_scored_run("", [1], suite="other").results][::order]
    assert compare_runs(*runs)[0].metrics["m"].ties == 2


def test_numbered_rows_that_moved_pair_by_prompt():
    moved = build_scored_run("b", [1, 0, 1], cases=lambda index: {"turns": [Turn(f"question {index - 1}")]})
    comparison = compare_runs(build_scored_run("a", [0, 1]), moved)[0]
    assert comparison.metrics["m"].ties == 2
    assert "by their prompts" in str(comparison.notes[-1])


def test_runs_without_common_case_raise_input_error():
    with pytest.raises(InputError, match="no case in common"):
        compare_runs(build_scored_run("a", [1]), build_scored_run("b", [1], cases=lambda _: {"id": "x"}))


@pytest.mark.parametrize(
    ("scores", "changes", "expected_note"),
    [
        ([{"short": 1}, {"short": 1}], {}, "Only in the second run, and left out: c1"),
        ([{"short": 1}], {"cases": lambda _: {"turns": [Turn("another")]}}, "prompts"),
        ([{"long": 1}], {}, "rubrics differ"),
        ([{"short": 1}], {"judge": "openai/x"}, "judges of m differ"),
        ([{"short": 1}], {"version": "2"}, "options or version"),
        ([{"short": 1}], {"threshold": 0.5}, "thresholds"),
        ({"n": [1]}, {}, "m was scored in the first run only"),
    ],
)
def test_notes_report_setup_differences(scores, changes, expected_note):
    assert expected_note in join_notes(build_scored_run("a", [{"short": 1}]), build_scored_run("b", scores, **changes))

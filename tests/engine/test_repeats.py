import pytest
from hypothesis import given
from hypothesis import strategies as st

from shinsa.core import (
    Attempt,
    Case,
    CustomMethod,
    InputError,
    MetricInfo,
    Outcome,
    Repeats,
    Rubric,
    Rule,
    Score,
    Status,
    Verdict,
)
from shinsa.engine.repeats.aggregation import check_repeats, combine_attempts, describe_repeat_metrics

INFO = MetricInfo("m", threshold=0.6)
OUTCOMES = {Status.PASSED: Outcome.PASSED, Status.FAILED: Outcome.FAILED}


def build_attempt(run):
    if run == "crash":
        return Attempt(Case("c", error="boom"), {"m": Score.error("the agent failed")}, Outcome.FAILED)
    if run == "error":
        run = Score.error("no verdict")
    elif not isinstance(run, Score):
        run = Score(run, status=Status.PASSED if run >= 0.6 else Status.FAILED)
    return Attempt(Case("c"), {"m": run}, OUTCOMES.get(run.status, Outcome.INCONCLUSIVE))


def combine_runs(*runs, info=INFO, search_paths=(), **rules):
    return combine_attempts("c", "s", list(map(build_attempt, runs)), [info], Repeats(len(runs), **rules), search_paths)


def test_single_run_is_not_aggregated():
    result = combine_runs(0.7)
    assert (result.status, list(result.scores), describe_repeat_metrics(Repeats(), 1)) == (Outcome.PASSED, ["m"], [])


def test_repeats_report_their_rates_and_mark_a_straddled_threshold():
    result = combine_runs(0.62, 0.58, 0.61)
    assert (result.status, result.scores["m"].borderline) == (Outcome.PASSED, True)
    values = {name: round(score.value, 3) for name, score in result.scores.items()}
    assert values == {"m": 0.603, "pass_rate": 0.667, "pass@3": 1, "pass^3": 0}
    assert [(info.name, info.asked) for info in describe_repeat_metrics(Repeats(3), 3)] == [
        (n, False) for n in list(values)[1:]
    ]


@pytest.mark.parametrize(
    ("rule", "value", "status"),
    [
        (None, 0.75, Status.PASSED),
        (Rule("mean_of_runs"), 0.5, Status.FAILED),
        (Rule("min_over_runs"), 0.0, Status.FAILED),
        (Rule("pass_rate", 0.5), 0.75, Status.PASSED),
        (Rule("pass_rate", 0.6), 0.75, Status.FAILED),
    ],
)
def test_scoring_rules(rule, value, status):
    long_run = Score(1.0, status=Status.PASSED, turns=[Score(1.0)] * 3)
    for rules in ({"scoring": rule}, {"scoring_by_metric": {"m": rule}}):
        score = combine_runs(long_run, 0.0, **rules).scores["m"]
        assert (score.value, score.status) == (value, status)


def test_a_whole_case_rule_decides_only_with_a_threshold():
    for threshold, status in ((None, Outcome.PASSED), (0.5, Outcome.PASSED), (0.6, Outcome.FAILED)):
        result = combine_runs(1, 1, 1, 0, criteria=[Rule("pass_hat_k", threshold, 2)])
        assert (result.scores["pass^2"].value, result.status) == (0.5, status)


def test_crash_fails_case_unless_max_crashed_allows_it():
    strict, lenient = combine_runs(1, "crash"), combine_runs(1, "crash", max_crashed=1)
    assert (strict.status, strict.scores["pass_rate"].value) == (Outcome.FAILED, 0.5)
    assert (lenient.status, lenient.scores["pass_rate"].value) == (Outcome.PASSED, 1.0)
    assert strict.reason == "1 of 2 runs crashed: boom"
    assert combine_runs("crash", "crash", max_crashed=2).status is Outcome.INCONCLUSIVE


def test_case_with_error_fails_only_if_best_score_would_fail():
    assert combine_runs(0.0, "error").status is Outcome.FAILED
    assert combine_runs(0.5, "error").status is Outcome.INCONCLUSIVE
    assert combine_runs(1.0, "error").scores["m"].reason == "Run 2: no verdict"


rules = st.sampled_from([None, Rule("mean_of_runs"), Rule("min_over_runs"), Rule("pass_rate", 0.1)])


@given(st.lists(st.floats(0, 1) | st.just("crash"), max_size=5), rules, st.integers(0, 5))
def test_case_with_error_never_passes(runs, rule, max_crashed):
    assert combine_runs(*runs, "error", scoring=rule, max_crashed=max_crashed).status is not Outcome.PASSED


@given(st.floats(0, 1), st.integers(2, 7), rules)
def test_equal_runs_have_the_outcome_of_one(value, count, rule):
    assert combine_runs(*[value] * count, scoring=rule).status is build_attempt(value).status


def test_lower_is_better_is_declared_or_inferred_from_statuses():
    runs = Score(0.1, status=Status.PASSED), Score(0.9, status=Status.FAILED)
    for info in (INFO, MetricInfo("m", threshold=0.6, lower_is_better=True)):
        assert combine_runs(*runs, info=info).status is Outcome.PASSED
        assert combine_runs(*runs, info=info, scoring=Rule("min_over_runs")).scores["m"].value == 0.9


def test_a_must_pass_rubric_or_a_false_check_is_not_averaged_away():
    verdict = Verdict("r", "safe", 0.0, rubric=Rubric("r", "safe", must_pass=True))
    assert combine_runs(1.0, Score(0.9, status=Status.FAILED, verdicts=[verdict])).status is Outcome.FAILED
    assert combine_runs(1.0, 1.0, 0.0, info=MetricInfo("m")).status is Outcome.FAILED


def test_adk_style_custom_methods(tmp_path):
    (tmp_path / "methods.py").write_text(
        "from google.adk.evaluation.eval_metrics import EvalStatus\n"
        "def best(runs): return max(run.invocation_scores[0] for run in runs)\n"
        "def first(runs): return float(runs[0].status == EvalStatus.PASSED)\n"
        "def nothing(runs): pass\n"
    )
    methods = {name: CustomMethod(f"methods.py:{name}", name != "first") for name in ("best", "first", "nothing")}
    common = {"custom_methods": methods, "search_paths": [tmp_path]}
    result = combine_runs(0.7, 0.0, scoring=Rule("best"), criteria=[Rule("first", 1.0)], **common)
    assert (result.status, result.scores["m"].value, result.scores["first"].value) == (Outcome.PASSED, 0.7, 1.0)
    assert "returned None" in combine_runs(1, 1, scoring=Rule("nothing"), **common).scores["m"].reason


@pytest.mark.parametrize(
    ("repeats", "message"),
    [
        (Repeats(scoring=Rule("mean_of_run")), "Did you mean 'mean_of_runs'"),
        (Repeats(scoring=Rule("pass_rate")), "needs a threshold"),
        (Repeats(scoring=Rule("mean_of_runs", 0.5)), "metric's own threshold"),
        (Repeats(2, scoring=Rule("pass_at_k", 0.5, 2)), "belongs in cross_run_criteria"),
        (Repeats(2, criteria=[Rule("pass_at_k", k=3)]), "only 2 run"),
        (Repeats(2, criteria=[Rule("pass_at_k")]), "needs k"),
        (Repeats(scoring_by_metric={"mm": Rule("mean_of_runs")}), "Did you mean 'm'"),
        (Repeats(custom_methods={"x": CustomMethod("no_such_module.f")}), "Cannot import"),
    ],
)
def test_invalid_rule_is_rejected(repeats, message):
    with pytest.raises(InputError, match=message):
        check_repeats(repeats, [INFO], [])

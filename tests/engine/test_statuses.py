"""An undecided part is never a pass, whether it is a verdict, a turn, a score or a repeat."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shinsa.core import Attempt, Case, MetricInfo, Repeats, Rule, Score, Status, Turn, Verdict, combine_statuses
from shinsa.engine.repeats.aggregation import combine_attempts
from shinsa.engine.scoring import compute_outcome, score_without_judge
from shinsa.judge.questions import Question, QuestionType
from shinsa.metrics.aggregation import aggregate_by_turn
from shinsa.metrics.base import OptionalJudgeMetric, build_missing_input_error

INFO = MetricInfo("m", threshold=1.0)
SCORES = {
    "passed": Score(1.0, status=Status.PASSED),
    "remark": Score(0.75, status=Status.PASSED, remarks=["Leaves out a detail."]),
    "failed": Score(0.0, status=Status.FAILED),
    "undecided": Score.undecided("Cannot tell.", 0.8),
    "error": Score.error("No verdict."),
}
statuses = st.lists(st.sampled_from(Status), max_size=6)


class ResponseIsStatus(OptionalJudgeMetric):
    name = "response_is_status"

    def build_checks(self, case):
        task = QuestionType("t", "", {"yes": 1.0, "no": 0.0})
        return [
            Question("q", task, self.judge_spec, "text", index)
            if turn.response == "undecided"
            else Verdict("q", "text", float(turn.response == "passed"), turn=index, by="code")
            for index, turn in enumerate(case.turns)
        ]

    def compute_score(self, case, verdicts):
        return aggregate_by_turn(case, verdicts, build_missing_input_error(case, "turns"))


def combine_repeats(names, **rules):
    attempts = [
        Attempt(Case("c"), {"m": SCORES[name]}, compute_outcome(Case("c"), {"m": SCORES[name]})) for name in names
    ]
    return combine_attempts("c", "s", attempts, [INFO], Repeats(len(names), **rules))


@given(statuses, statuses)
def test_combining_ignores_order_and_grouping(first, second):
    combined = combine_statuses(first + second)
    assert combined is combine_statuses([combine_statuses(second), combine_statuses(first)])
    if combined is Status.PASSED:
        assert not {Status.FAILED, Status.ERROR, Status.UNDECIDED} & {*first, *second}


@pytest.mark.parametrize(
    ("responses", "threshold", "expected_status", "expected_value"),
    [
        (["undecided"], 1, "undecided", None),
        (["passed", "undecided"], 1, "undecided", None),
        (["failed", "undecided"], 1, "failed", 0.5),
        (["failed", "undecided"], 0.5, "undecided", None),
        (["passed", "passed"], 1, "passed", 1),
    ],
)
def test_undecided_turns_fail_only_if_the_best_case_fails(responses, threshold, expected_status, expected_value):
    case = Case("c", [Turn(response=response) for response in responses])
    score = score_without_judge(ResponseIsStatus(threshold=threshold), case)
    assert (score.status, score.value) == (expected_status, expected_value)
    assert (score.doubt is not None) == (expected_status == "undecided")


@given(st.lists(st.sampled_from(list(SCORES)), min_size=2, max_size=5))
def test_repeats_at_a_threshold_of_one_combine_like_any_other_parts(names):
    expected = combine_statuses(SCORES[name].status for name in names)
    result = combine_repeats(names)
    assert result.scores["m"].status is expected
    assert result.status == (expected if expected in ("passed", "failed") else "inconclusive")
    assert bool(result.scores["m"].remarks) == ("remark" in names)


def test_an_undecided_repeat_leaves_the_pass_rate_undecided_unless_it_cannot_be_met():
    rules = {"scoring": Rule("pass_rate", threshold=0.6)}
    assert combine_repeats(["passed", "failed", "undecided"], **rules).scores["m"].status == "undecided"
    assert combine_repeats(["failed", "failed", "undecided"], **rules).scores["m"].status == "failed"


def test_one_pass_settles_pass_at_k_whatever_the_undecided_repeat_is():
    scores = combine_repeats(["passed", "passed", "undecided"]).scores
    assert (scores["pass@3"].value, scores["pass^3"].status) == (1, "undecided")

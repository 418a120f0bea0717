"""Compares scores with those that google-adk 2.17.1 computed for the same turns."""

import pytest
from support.calls import read_jsonl

from shinsa.core import Case, InputError, MissingInput
from shinsa.formats.evalset.turns import read_invocation
from shinsa.metrics.answers.response_match import ResponseMatchScore
from shinsa.metrics.efficiency import InferenceCallCount, InvocationDuration, TokenUsage, ToolCallCount
from shinsa.metrics.tools.parameters import ToolParameterMatch
from shinsa.metrics.tools.trajectory import ToolTrajectoryAvgScore

EFFICIENCY_METRICS = InferenceCallCount, InvocationDuration, TokenUsage, ToolCallCount
METRICS = {
    metric_class.name: metric_class
    for metric_class in (*EFFICIENCY_METRICS, ResponseMatchScore, ToolParameterMatch, ToolTrajectoryAvgScore)
}
CORRECTED_SCORES = {
    "fixed-traj-bool-int": 0,
    "fixed-traj-option-misspelt": InputError,
    "fixed-param-extra-arg-forbidden": 0.5,
    "fixed-param-bool-int": 0,
    "fixed-param-numeric-boundary": 1,
    "fixed-rouge-both-empty": 1,
    "fixed-rouge-emoji-only": 1,
    "fixed-rouge-no-reference": None,
    "fixed-rouge-intermediate-flag": 1,
}


def compute_scores(row):
    """Returns the case's score, followed by each turn's score."""
    turns = [read_invocation(invocation, recorded=True) for invocation in row["actual"]]
    for turn, expected in zip(turns, map(read_invocation, row["expected"]), strict=False):
        turn.references, turn.expected_calls = expected.references, expected.expected_calls
        turn.calls_implied = expected.calls_implied
    try:
        score = METRICS[row["criterion"]](**row["options"]).compute_score(Case(row["id"], turns), [])
    except MissingInput:
        return [None]
    return [score.value, *(turn.value for turn in score.turns or [score])]


@pytest.fixture
def rows(shared):
    return read_jsonl(shared / "compat" / "adk-deterministic-scores.jsonl")


def test_scores_match_adk(rows):
    # A Turn holds both expected and actual values, so ADK's error for unequal turn counts cannot occur.
    comparable_rows = [row for row in rows if row.get("fault_kind") != "defect" and "adk_error" not in row]
    assert len(comparable_rows) > 100
    for row in comparable_rows:
        assert compute_scores(row) == pytest.approx([row["adk_score"], *row["adk_per_invocation"]], abs=5e-4), row["id"]
        assert compute_scores(row)[0] == pytest.approx(row["adk_score"]), row["id"]


def test_adk_defects_are_corrected(rows):
    for row in (row for row in rows if row.get("fault_kind") == "defect"):
        if CORRECTED_SCORES[row["id"]] is InputError:
            with pytest.raises(InputError, match="Did you mean 'match_type'"):
                compute_scores(row)
        else:
            assert compute_scores(row)[0] == CORRECTED_SCORES[row["id"]], row["id"]

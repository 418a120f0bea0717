import pytest

from shinsa.core import Case, MissingInput, Status
from shinsa.metrics.session_state import FinalSessionState


def score_state(expected, state, **options):
    return FinalSessionState(**options).compute_score(Case("c", expected_state=expected, state=state), [])


def test_reason_includes_path_of_mismatch():
    score = score_state({"trip": {"booked": True}, "note": None}, {"trip": {"booked": 1}})
    assert score.value == 0
    assert score.reason == "state.trip.booked: expected true, got 1. state.note is missing, expected null."


def test_extra_keys_fail_only_when_exact():
    states = {"trip": {"n": 2}}, {"trip": {"n": 2.0, "id": "x"}, "log": []}
    assert score_state(*states).value == 1
    assert [mismatch.field for mismatch in score_state(*states, exact=True).mismatches] == [
        "state.trip.id",
        "state.log",
    ]


def test_an_unrecorded_state_is_an_error():
    assert score_state({"booked": True}, None).status is Status.ERROR


@pytest.mark.parametrize("expected", [None, {}])
def test_empty_expected_state_raises_missing_input(expected):
    with pytest.raises(MissingInput):
        score_state(expected, {"booked": True})

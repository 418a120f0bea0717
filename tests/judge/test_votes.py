from statistics import median_low

from hypothesis import given
from hypothesis import strategies as st

from shinsa.judge.votes import compute_final_value, count_initial_votes

grades = st.sampled_from([0.0, 0.25, 0.5, 0.75, 1.0])


@given(st.lists(st.sampled_from([0.0, 1.0]), min_size=1, max_size=9) | st.lists(grades, min_size=1, max_size=9))
def test_stopping_early_gives_the_full_votes_result(votes):
    results = [compute_final_value(votes[:cast_count], len(votes)) for cast_count in range(len(votes) + 1)]
    assert results[-1] == median_low(votes)
    assert set(results) <= {None, results[-1]}


@given(st.integers(1, 32), grades)
def test_unanimous_initial_votes_decide_question(vote_count, grade):
    assert compute_final_value([grade] * count_initial_votes(vote_count), vote_count) == grade


def test_tie_fails():
    assert compute_final_value([1, 1, 0, 0], 4) == 0


def test_result_is_none_without_majority():
    assert compute_final_value([1.0], 5) is None
    assert compute_final_value([1.0, 1.0, 0.0, 0.0], 5) is None


@given(st.lists(grades, min_size=3, max_size=3))
def test_without_vote_count_only_full_pass_is_decided_by_one_vote(votes):
    expected = 1.0 if votes[0] == 1 else median_low(votes)
    assert compute_final_value(votes, None) == expected
    assert compute_final_value(votes[:1], None) == (1.0 if votes[0] == 1 else None)
    assert compute_final_value(votes[:2], None) in (None, expected)

from itertools import combinations
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shinsa.stats.repeats import pass_at_k, pass_hat_k


@given(st.lists(st.booleans(), min_size=1, max_size=8), st.data())
def test_closed_forms_match_enumeration(runs, data):
    k = data.draw(st.integers(1, len(runs)))
    assert pass_at_k(sum(runs), len(runs), k) == pytest.approx(fmean(map(any, combinations(runs, k))))
    assert pass_hat_k(sum(runs), len(runs), k) == pytest.approx(fmean(map(all, combinations(runs, k))))

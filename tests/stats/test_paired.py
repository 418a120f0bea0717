import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.power import TTestPower
from support import simulation as sim

from shinsa.stats.holm import holm
from shinsa.stats.paired import Paired, difference

CHANGES = st.lists(st.sampled_from([-1, -0.25, 0, 0, 0.1, 0.25, 0.5, 1]) | st.floats(-0.2, 1), min_size=1, max_size=60)


@pytest.mark.parametrize(("wins", "losses"), [(0, 0), (3, 3), (6, 0), (4, 17), (520, 480)])
def test_binary_values_use_exact_mcnemar_test(wins, losses):
    test = Paired([1] * wins + [-1] * losses + [0] * 9, 1)
    assert test.p == pytest.approx(mcnemar([[9, wins], [losses, 0]], exact=True).pvalue)


@given(st.lists(st.integers(-4, 9), min_size=2, max_size=9))
def test_few_changes_use_exact_sign_flip_test(tenths):
    exact = stats.permutation_test((tenths,), np.sum, permutation_type="samples").pvalue
    assert Paired([tenth / 10 for tenth in tenths], 1).p == pytest.approx(exact)


def test_many_changes_use_paired_t_test():
    first, second = np.random.default_rng(1).random((2, 400))
    test, expected = Paired((second - first).tolist(), 1), stats.ttest_rel(second, first)
    assert test.p == pytest.approx(expected.pvalue)
    assert test.interval()[1:] == pytest.approx(tuple(expected.confidence_interval()), abs=0.003)


@given(CHANGES, st.sampled_from([1, None]), st.sampled_from([0.05, 0.005]))
def test_interval_excludes_zero_exactly_when_test_rejects(changes, span, alpha):
    test = Paired([difference(0, change) for change in changes], span)
    mean, low, high = test.interval(alpha)
    if low is not None:
        assert low <= mean <= high
        assert (low > 0 or high < 0) == (test.p < alpha)
        assert Paired([difference(change, 0) for change in changes], span).interval(alpha) == pytest.approx(
            (-mean, -high, -low)
        )


def test_four_unchanged_cases_have_wide_interval():
    assert Paired([0.0] * 4, 1).interval() == pytest.approx((0, -0.54, 0.54), abs=0.01)


def test_rounding_error_is_zero_difference():
    assert difference(0.1 + 0.2, 0.3) == 0


def test_small_consistent_gain_is_significant():
    assert Paired([0.05, 0.06] * 5, 1).interval().low > 0


@pytest.mark.parametrize("changes", [[0.1, 0.4, 0.1], [0.3, -0.2, 0.1, -0.1, 0.05]])
def test_cases_needed_agrees_with_statsmodels(changes):
    expected = TTestPower().solve_power(np.mean(changes) / np.std(changes, ddof=1), alpha=0.05, power=0.8)
    assert Paired(changes, 4).cases_needed() == pytest.approx(math.ceil(expected), abs=1)


def test_cases_needed_gives_80_percent_power_for_binary_values():
    case_count = Paired([1] * 5 + [-1] * 2 + [0] * 13, 1).cases_needed()
    samples = np.random.default_rng(0).choice([1, -1, 0], (400, case_count), p=[0.25, 0.1, 0.65])
    assert 0.76 <= np.mean([Paired(sample.tolist(), 1).p < 0.05 for sample in samples]) <= 0.9


def test_cases_needed_is_none_for_zero_difference():
    assert Paired([1, -1, 0], 1).cases_needed() is None


@given(st.lists(st.floats(0, 0.06) | st.floats(0, 1), min_size=1, max_size=12))
def test_holm_agrees_with_statsmodels_and_with_its_own_levels(p_values):
    corrected = holm(p_values)
    assert [result.p for result in corrected] == pytest.approx(multipletests(p_values, method="holm")[1])
    assert [result.p < 0.05 for result in corrected] == [p < c.alpha for p, c in zip(p_values, corrected, strict=True)]


@pytest.mark.parametrize(("size", "trials"), [(5, 200), (20, 200), (100, 200), (1000, 100)])
def test_false_positive_rate_over_ten_metrics_is_controlled(size, trials):
    assert sim.simulate_false_positive_rate(list(sim.get_populations().values())[1:11], size, trials) <= 0.06


@pytest.mark.parametrize("size", sim.SIZES)
def test_difference_intervals_have_nominal_coverage(size):
    names = ("pass rate 0.9", "grades 1-5", "skewed")
    assert (
        np.mean([sim.simulate_difference_coverage(sim.get_populations()[name], size, 150, 0.5) for name in names])
        >= 0.93
    )

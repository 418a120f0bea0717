import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import simulation as sim

from shinsa.stats.beta import beta_cdf, beta_quantile, t_quantile, t_two_sided_p
from shinsa.stats.intervals import mean_interval, rate_interval


@given(st.floats(0.001, 0.999), st.floats(0.3, 1e5), st.floats(0.3, 1e5))
def test_beta_agrees_with_scipy(q, a, b):
    x = beta_quantile(q, a, b)
    assert x == pytest.approx(stats.beta.ppf(q, a, b), rel=1e-7)
    assert beta_cdf(q, a, b) == pytest.approx(stats.beta.cdf(q, a, b), abs=1e-8)


@pytest.mark.parametrize("degrees", [1, 2, 30, 100_000])
def test_t_agrees_with_scipy(degrees):
    assert t_quantile(0.9975, degrees) == pytest.approx(stats.t.ppf(0.9975, degrees), rel=1e-5)
    assert t_two_sided_p(-2.5, degrees) == pytest.approx(2 * stats.t.sf(2.5, degrees))


@pytest.mark.parametrize(("passes", "count"), [(0, 1), (1, 1), (4, 4), (0, 5), (3, 20), (99, 100), (61_234, 100_000)])
def test_binary_values_get_exact_interval(passes, count):
    exact = pytest.approx((passes / count, *stats.binomtest(passes, count).proportion_ci()), abs=1e-8)
    assert rate_interval(passes, count) == exact
    assert mean_interval([1.0] * passes + [0.0] * (count - passes), 0, 1) == exact


def test_equal_grades_have_nonzero_interval_width():
    assert mean_interval([4, 4, 4, 4], 1, 5) == pytest.approx((4, 2.38, 4.54), abs=0.02)


def test_equal_values_on_unbounded_range_have_no_bounds():
    assert mean_interval([2.0, 2.0], 0, None) == (2.0, None, None)
    assert mean_interval([2.0], None, None) == (2.0, None, None)


def test_exceeded_range_limit_is_treated_as_unbounded():
    assert mean_interval([3, 40, 7], 0, 1) == mean_interval([3, 40, 7], 0, None)


@given(
    st.lists(st.floats(-1e12, 1e12) | st.sampled_from([0.0, 0.1, 1.0]), min_size=1, max_size=30)
    | st.lists(st.floats(0, 1), min_size=1, max_size=30),
    st.sampled_from([(0, 1), (0, None), (None, None), (1, 5), (1, 1)]),
)
def test_bounds_contain_mean_and_stay_in_range(values, limits):
    mean, low, high = mean_interval(values, *limits)
    if low is not None:
        assert low <= mean <= high
        if limits == (0, 1) and min(values) >= 0 and max(values) <= 1:
            assert 0 <= low < high <= 1


@pytest.mark.parametrize("size", sim.SIZES)
def test_rate_intervals_have_nominal_coverage(size):
    assert sim.compute_rate_coverage(size) >= 0.95


@pytest.mark.parametrize("size", sim.SIZES)
def test_mean_intervals_have_nominal_coverage_and_bounded_width(size):
    # With few trials, each population gets a tolerance, but the mean coverage is checked strictly.
    results = [sim.simulate_mean_coverage(scores, size, 200) for scores in sim.get_populations().values()]
    coverage = [covered for covered, _, _ in results]
    assert min(coverage) >= 0.90
    assert sum(coverage) / len(coverage) >= 0.94
    assert max(width for _, _, width in results) <= {5: 2.5, 20: 1.6, 100: 1.25, 1000: 1.12}[size]


def test_summary_modules_do_not_import_numpy():
    code = "import sys, shinsa.results.summary, shinsa.results.slices.analysis; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

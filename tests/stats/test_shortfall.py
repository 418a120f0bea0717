import numpy as np
import pytest
from scipy import stats
from support import simulation as sim

from shinsa.stats.shortfall import Population, item_shortfall


def test_binary_values_use_fisher_exact_test():
    subset, remainder = [1.0] * 14 + [0.0] * 6, [1.0] * 73 + [0.0] * 7
    exact = stats.fisher_exact([[14, 6], [73, 7]], alternative="less").pvalue
    assert Population(subset + remainder).shortfall(subset) == pytest.approx(exact)


def test_skewed_scores_approximate_permutation_p_value():
    rng = np.random.default_rng(0)
    values = rng.beta(5, 0.6, 200)
    subset = np.sort(values)[[2, 5, 10, 20, 40, 60, 90, 150]]
    sums = rng.permuted(np.tile(values, (20_000, 1)), axis=1)[:, :8].sum(1)
    assert Population(values.tolist()).shortfall(subset.tolist()) == pytest.approx(
        np.mean(sums <= subset.sum()), rel=0.4
    )


def test_case_difficulty_does_not_penalize_rubric():
    assert item_shortfall([(0.0, [0.0, 0.0, 0.0])] * 30) == 1


@pytest.mark.parametrize("name", ["pass rate 0.9", "ceiling-heavy", "skewed", "latency (log-normal 1)"])
def test_false_positive_rate_over_30_slices_is_controlled(name):
    assert sim.simulate_slice_detection(sim.get_populations()[name], 100, 200) <= 0.06


def test_weak_slice_is_detected():
    assert sim.simulate_slice_detection(sim.get_populations()["grades 1-5"], 200, 40, drop=1.0) >= 0.9


def test_weak_rubric_is_detected_without_false_positives():
    assert sim.simulate_rubric_detection(20, 150) <= 0.06
    assert sim.simulate_rubric_detection(60, 20, drop=1.0) >= 0.9

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.stats import binom, hypergeom

from shinsa.metrics.assignment import pair_any_order
from shinsa.stats.adoption import compute_adoption_test


def test_matching_has_the_same_weight_as_scipys():
    generator = np.random.default_rng(0)
    for _ in range(300):
        weights = generator.integers(0, 4, generator.integers(1, 12, 2)) / 3
        pairs = pair_any_order(*map(range, weights.shape), weights.item)
        assert len(set(pairs.values())) == len(pairs)
        expected_weight = weights[linear_sum_assignment(weights, maximize=True)].sum()
        assert sum(weights[pair] for pair in pairs.items()) == pytest.approx(expected_weight)


def test_adoption_p_values_equal_scipys():
    generator = np.random.default_rng(0)
    for _ in range(100):
        labels, before, after = (generator.random((3, generator.integers(1, 40))) < 0.6).tolist()
        result = compute_adoption_test(labels, before, after)
        true_pass_count = sum(label and predicted for label, predicted in zip(labels, after, strict=True))
        changed_count = result.fixed_count + result.broken_count
        assert result.gain_p_value == pytest.approx(binom.sf(result.fixed_count - 1, changed_count, 0.5))
        expected_p_value = hypergeom.sf(true_pass_count - 1, len(labels), sum(labels), sum(after))
        assert result.association_p_value == pytest.approx(expected_p_value)

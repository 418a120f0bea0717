import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.inter_rater import cohens_kappa
from support import simulation as sim

from shinsa.stats.agreement import Confusion, auc, confusion_table, kappa, rank_correlation

RNG = np.random.default_rng(3)
HUMAN_GRADES = RNG.integers(1, 6, 400).tolist()
JUDGE_GRADES = np.clip(np.array(HUMAN_GRADES) + RNG.integers(-1, 3, 400), 1, 5).tolist()


@pytest.mark.parametrize("weights", [None, "linear", "quadratic"])
def test_kappa_agrees_with_statsmodels(weights):
    expected = cohens_kappa(confusion_table(HUMAN_GRADES, JUDGE_GRADES)[1], wt=weights)
    value, *bounds = kappa(HUMAN_GRADES, JUDGE_GRADES, weights)
    assert value == pytest.approx(expected.kappa)
    assert bounds == pytest.approx([expected.kappa_low, expected.kappa_upp], abs=0.02)


def test_rank_correlation_and_auc_agree_with_scipy():
    assert rank_correlation(HUMAN_GRADES, JUDGE_GRADES).value == pytest.approx(
        stats.spearmanr(HUMAN_GRADES, JUDGE_GRADES).statistic
    )
    passed = np.array(HUMAN_GRADES) > 3
    pass_scores, fail_scores = np.array(JUDGE_GRADES)[passed], np.array(JUDGE_GRADES)[~passed]
    area = stats.mannwhitneyu(pass_scores, fail_scores).statistic / len(pass_scores) / len(fail_scores)
    assert auc(passed.tolist(), JUDGE_GRADES).value == pytest.approx(area)


def test_confusion_uses_human_labels_as_ground_truth():
    table = Confusion.of([True] * 4 + [False] * 2, [True, True, True, False, True, False])
    assert table == (3, 1, 1, 1)
    estimates = (table.accuracy, table.sensitivity, table.specificity, table.balanced_accuracy)
    assert [estimate.value for estimate in estimates] == pytest.approx([4 / 6, 0.75, 0.5, 0.625])


def test_perfect_agreement_on_ten_cases_has_wide_interval():
    labels = [True, False] * 5
    for value, low, high in (kappa(labels, labels), rank_correlation(labels, labels), auc(labels, labels)):
        assert (value, high) == pytest.approx((1, 1))
        assert low < 0.7


def test_single_class_gives_undefined_statistics():
    labels = [True] * 5
    assert kappa(labels, labels) is rank_correlation(labels, labels) is auc(labels, labels) is None
    assert Confusion.of(labels, labels).balanced_accuracy is None
    assert kappa([], []) is Confusion.of([], []).accuracy is None


def test_too_many_grades_are_rejected():
    with pytest.raises(ValueError, match="round them"):
        kappa(range(60), range(60))


def test_agreement_intervals_have_nominal_coverage():
    assert min(sim.simulate_agreement_coverage(30, 150).values()) >= 0.93

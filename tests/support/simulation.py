"""Seeded simulations of the statistics. The tests run them small, and benchmarks/coverage.py at full size."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import stats

from shinsa.stats.agreement import Confusion, auc, kappa, rank_correlation
from shinsa.stats.holm import holm
from shinsa.stats.intervals import mean_interval, rate_interval
from shinsa.stats.paired import Paired
from shinsa.stats.ppi import powered_mean
from shinsa.stats.shortfall import Population, item_shortfall

SIZES = (5, 20, 100, 1000)
POPULATION_SIZE = 20_000


class Scores(NamedTuple):
    """A population of scores in ascending order, so that a case's index gives its difficulty."""

    values: np.ndarray
    low: float | None = 0.0
    high: float | None = 1.0


def _build_mixture(values, fractions):
    return np.repeat(np.array(values, dtype=float), np.round(np.array(fractions) * POPULATION_SIZE).astype(int))


@cache
def get_populations():
    q, rng = (np.arange(POPULATION_SIZE) + 0.5) / POPULATION_SIZE, np.random.default_rng(0)
    normal = stats.norm.ppf(q)
    results = {
        "pass rate 0.5": Scores(_build_mixture([0, 1], [0.5, 0.5])),
        "pass rate 0.9": Scores(_build_mixture([0, 1], [0.1, 0.9])),
        "uniform": Scores(q),
        "bell": Scores(stats.beta.ppf(q, 8, 4)),
        "skewed": Scores(stats.beta.ppf(q, 5, 0.6)),
        "bimodal": Scores(stats.beta.ppf(q, 0.3, 0.3)),
        "ceiling-heavy": Scores(_build_mixture([0, 0.5, 0.8, 1], [0.03, 0.04, 0.08, 0.85])),
        "0.9 with 12% zeros": Scores(_build_mixture([0, 0.9], [0.12, 0.88])),
        "0.9 with 3% zeros": Scores(_build_mixture([0, 0.9], [0.03, 0.97])),
        "grades 1-5": Scores(_build_mixture([1, 2, 3, 4, 5], [0.05, 0.1, 0.2, 0.35, 0.3]), 1, 5),
        "grades, mostly 3": Scores(_build_mixture([1, 2, 3, 4, 5], [0.02, 0.06, 0.84, 0.06, 0.02]), 1, 5),
        "share of 7 rubrics": Scores(rng.binomial(7, 0.85, POPULATION_SIZE) / 7),
        "5 repeats a case": Scores(rng.binomial(5, rng.beta(1.2, 0.4, POPULATION_SIZE)) / 5),
        "latency (log-normal 0.5)": Scores(np.exp(0.5 * normal), 0, None),
        "latency (log-normal 1)": Scores(np.exp(normal), 0, None),
        "tokens (exponential)": Scores(np.round(200 - 800 * np.log(1 - q)), 0, None),
        "normal, no range": Scores(normal, None, None),
    }
    return {name: scores._replace(values=np.sort(scores.values)) for name, scores in results.items()}


def covers(estimate, truth):
    """Returns whether the interval contains `truth`. A missing interval counts as covering."""
    return estimate is None or estimate[1] is None or estimate[1] - 1e-12 <= truth <= estimate[2] + 1e-12


def compute_rate_coverage(size):
    """Returns the minimum exact coverage over rates from 0.02 to 0.98."""
    _, low, high = np.array([rate_interval(k, size) for k in range(size + 1)]).T
    outcomes = np.arange(size + 1)
    return min(stats.binom.pmf(outcomes, size, p)[(low <= p) & (p <= high)].sum() for p in np.linspace(0.02, 0.98, 193))


def simulate_mean_coverage(scores, size, trials):
    """Returns Shinsa's coverage, the t interval's, and the mean width relative to a known-variance t interval."""
    samples, truth = np.random.default_rng(size).choice(scores.values, (trials, size)), scores.values.mean()
    results = [mean_interval(sample.tolist(), scores.low, scores.high) for sample in samples]
    t = stats.t.ppf(0.975, size - 1) / size**0.5
    t_coverage = np.mean(np.abs(samples.mean(1) - truth) <= t * samples.std(1, ddof=1))
    width = np.mean([high - low for _, low, high in results if low is not None]) / (2 * t * scores.values.std())
    return np.mean([covers(interval, truth) for interval in results]), t_coverage, width


def _sample_two_runs(scores, size, rng, gain=0.0):
    """Samples two agents on the same cases. Cases explain half the variance. `gain` is in standard deviations."""
    shared, first, second = rng.normal(size=(3, size)) * 0.5**0.5
    ranks = stats.norm.cdf([shared + first, shared + second + gain])
    return scores.values[np.minimum((ranks * len(scores.values)).astype(int), len(scores.values) - 1)]


def _sample_paired_test(scores, size, rng, gain=0.0):
    first, second = _sample_two_runs(scores, size, rng, gain)
    return Paired((second - first).tolist(), None if scores.high is None else scores.high - scores.low)


def simulate_difference_coverage(scores, size, trials, gain):
    rng = np.random.default_rng(size)
    truth = np.diff(_sample_two_runs(scores, 1_000_000, rng, gain).mean(1))[0] if gain else 0.0
    return np.mean([covers(_sample_paired_test(scores, size, rng, gain).interval(), truth) for _ in range(trials)])


def simulate_false_positive_rate(metrics, size, trials):
    """Returns the rate at which two identical agents differ significantly on any of `metrics`."""
    rng = np.random.default_rng(size)
    tests = ([_sample_paired_test(scores, size, rng).p for scores in metrics] for _ in range(trials))
    return np.mean([min(holm(p_values)).p < 0.05 for p_values in tests])


def simulate_power(scores, size, trials, gain):
    """Returns the power of Shinsa's test and of a paired t-test."""
    rng = np.random.default_rng(size)
    rejections = t_rejections = 0
    for _ in range(trials):
        test = _sample_paired_test(scores, size, rng, gain)
        rejections += test.p < 0.05
        t_rejections += test.sample.mean > stats.t.ppf(0.975, size - 1) * (test.sample.variance / (size - 1)) ** 0.5
    return rejections / trials, t_rejections / trials


def make_biased_binary_judge(rate, misses=0.0):
    """Binary labels, and a judge whose pass rate is 15 points higher and whose false negative rate is `misses`."""

    def sample_scores(rng, size):
        truth = rng.random(size) < rate
        lenient = (0.15 + rate * misses) / (1 - rate)
        return truth * 1.0, (rng.random(size) < np.where(truth, 1 - misses, lenient)) * 1.0

    return rate, sample_scores


def make_biased_graded_judge():
    def sample_scores(rng, size):
        truth = rng.beta(3, 2, size)
        return truth, np.clip(truth + rng.normal(0.16, 0.1, size), 0, 1)

    return 0.6, sample_scores


def simulate_ppi_coverage(judge, cases, labels, trials):
    """Returns the PPI interval's coverage, its width relative to labels only, and how often it is narrower."""
    truth, sample_scores = judge
    rng = np.random.default_rng(labels)
    rows = []
    for _ in range(trials):
        human, judged = sample_scores(rng, cases)
        results = powered_mean(judged.tolist(), dict(enumerate(human[:labels].tolist())))
        corrected_width, labels_only_width = (high - low for _, low, high in (results.corrected, results.labels_alone))
        rows.append(
            (covers(results.corrected, truth), corrected_width / labels_only_width, corrected_width < labels_only_width)
        )
    return tuple(np.mean(rows, 0))


def simulate_agreement_coverage(size, trials, correlation=0.8):
    """Returns coverage by statistic, for human and judge scores with correlation `correlation`."""

    def compute_statistics(count):
        human, noise = rng.normal(size=(2, count))
        judge = correlation * human + (1 - correlation**2) ** 0.5 * noise
        passed, judged = (human > -0.5).tolist(), (judge > -0.8).tolist()
        grades = [np.digitize(values, [-1.5, -0.8, 0, 0.8]).tolist() for values in (human, judge)]
        return {
            "balanced accuracy": Confusion.of(passed, judged).balanced_accuracy,
            "kappa": kappa(passed, judged),
            "weighted kappa": kappa(*grades, weights="quadratic"),
            "rank correlation": rank_correlation(*grades),
            "AUC": auc(passed, judge.tolist()),
        }

    rng = np.random.default_rng(size)
    truth, results = compute_statistics(100_000), [compute_statistics(size) for _ in range(trials)]
    return {name: np.mean([covers(values[name], true.value) for values in results]) for name, true in truth.items()}


def simulate_slice_detection(scores, size, trials, drop=0.0):
    """Returns the rate at which any of 30 overlapping slices is flagged, or with `drop`, the weakened slice."""
    rng = np.random.default_rng(size)
    flagged = 0
    sign = -1 if scores.high is None else 1
    for _ in range(trials):
        members = rng.random((30, size)) < np.array([0.2, *np.geomspace(0.02, 0.5, 29)])[:, None]
        ranks = stats.norm.cdf(rng.normal(size=size) - sign * drop * members[0])
        values = sign * scores.values[(ranks * len(scores.values)).astype(int)]
        population = Population(values.tolist())
        results = holm([population.shortfall(values[part].tolist()) if part.sum() >= 3 else 1.0 for part in members])
        flagged += (results[0] if drop else min(results)).p < 0.05
    return flagged / trials


def simulate_rubric_detection(size, trials, drop=0.0):
    """Returns the rate at which any of eight binary rubrics is flagged, or with `drop`, the weakened rubric."""
    rng = np.random.default_rng(size)
    flagged = 0
    for _ in range(trials):
        latent_scores = rng.normal(size=(size, 1)) + rng.normal(size=(size, 8)) - drop * np.eye(8)[0]
        cases = ((latent_scores > -1.5) * 1.0).tolist()
        results = holm([item_shortfall([(items[index], items) for items in cases]) for index in range(8)])
        flagged += (results[0] if drop else min(results)).p < 0.05
    return flagged / trials

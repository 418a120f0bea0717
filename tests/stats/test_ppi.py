import numpy as np
import pytest
from support import simulation as sim

from shinsa.stats.intervals import mean_interval
from shinsa.stats.ppi import powered_mean

# The results of ppi_mean_pointestimate and ppi_mean_ci in ppi-python 0.2.3 for the data below. It uses a normal
# interval, so Shinsa's is slightly wider, and converges to it with more labels.
PPI_PYTHON = [
    ("binary", 100, (0.60372625, 0.53239531, 0.67505720), 0.007),
    ("graded", 100, (0.50123911, 0.47743220, 0.52504601), 0.007),
    ("binary", 2000, (0.59968057, 0.58373962, 0.61562152), 0.0003),
    ("graded", 2000, (0.50026053, 0.49491828, 0.50560277), 0.0003),
]


@pytest.mark.parametrize(("kind", "labels", "expected", "tolerance"), PPI_PYTHON)
def test_agrees_with_ppi_python(kind, labels, expected, tolerance):
    u, v = np.outer([0.6180339887498949, 0.7548776662466927], np.arange(10 * labels)) % 1
    human, judge = ((u < 0.6) * 1.0, ((u < 0.6) | (v < 0.375)) * 1.0) if kind == "binary" else (u, u + 0.3 * v)
    actual = powered_mean(np.minimum(judge, 1).tolist(), dict(enumerate(human[:labels].tolist()))).corrected
    assert actual.value == pytest.approx(expected[0], abs=1e-8)
    assert actual == pytest.approx(expected, abs=tolerance)


def test_corrects_judge_bias_of_15_points():
    coverage, width, narrower_rate = sim.simulate_ppi_coverage(sim.make_biased_binary_judge(0.6), 1000, 100, 600)
    assert coverage >= 0.93
    assert width < 0.8
    assert narrower_rate == 1


@pytest.mark.parametrize(
    ("judged", "labelled"),
    [([1.0] * 100, 20), ([0.0, 1.0] * 50, 4), ([0.0, 1.0] * 10, 20), ([1.0, 0.0] * 50, 20)],
    ids=["a judge that passes all", "few labels", "all labelled", "a contrary judge"],
)
def test_uninformative_judge_gives_labels_only_interval(judged, labelled):
    labels = [0.0, 1.0] * (labelled // 2)
    result = powered_mean(judged, dict(enumerate(labels)))
    assert result.judge_weight == 0
    assert result.corrected == pytest.approx(mean_interval(labels, 0, 1))

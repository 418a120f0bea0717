"""Estimates the mean human label from a judge's scores of all cases and labels of a random sample."""

from collections.abc import Mapping, Sequence
from statistics import covariance, fmean, variance
from typing import NamedTuple

from shinsa.stats.intervals import Estimate, Sample, get_pseudo_weight

MIN_LABELS = 10
"""With fewer labels, the judge's weight cannot be estimated, so only the labels are used."""


class PoweredMean(NamedTuple):
    """A prediction-powered estimate, and the labels-only estimate for comparison."""

    corrected: Estimate
    labels_alone: Estimate
    judge_weight: float
    """PPI++'s lambda: 0 ignores the judge, 1 is classic prediction-powered inference."""
    effective_labels: float
    """The number of labels that would give the same precision without the judge."""


def powered_mean(
    judged: Sequence[float], labels: Mapping[int, float], low: float | None = 0.0, high: float | None = 1.0
) -> PoweredMean:
    """Returns the PPI++ estimate. `labels` maps indices of `judged`, sampled uniformly at random, to human values.

    The interval is for the population that the run samples, so its width is nonzero even if all cases are labelled. It
    is the labels' interval at their effective sample size (Korn and Graubard), which keeps its coverage near the ends
    of the range, unlike a normal interval.
    """
    label_values, predictions = list(labels.values()), [judged[index] for index in labels]
    unlabelled = [value for index, value in enumerate(judged) if index not in labels]
    sample = Sample.of(label_values)
    pseudo_weight = get_pseudo_weight(label_values, low, high)
    labels_only = sample.interval(low, high, pseudo_weight)
    count, total = len(label_values), len(judged)
    if count < MIN_LABELS or not unlabelled or not sample.variance or not (judge_variance := variance(judged)):
        return PoweredMean(corrected=labels_only, labels_alone=labels_only, judge_weight=0.0, effective_labels=count)

    slope = covariance(label_values, predictions) * (count - 1) / count / judge_variance
    weight = min(max(slope * len(unlabelled) / total, 0.0), 1.0)
    mean = min(max(sample.mean + weight * (fmean(unlabelled) - fmean(predictions)), sample.minimum), sample.maximum)
    slope = weight * total / len(unlabelled)
    residual_variance = Sample.of(
        [label - slope * prediction for label, prediction in zip(label_values, predictions, strict=True)]
    ).variance
    # Allow for one disagreement, since agreement on every label so far does not prove a perfect judge.
    pseudo_variance = (sample.maximum - sample.minimum) ** 2 / count
    unexplained = min(
        1.0, (residual_variance + pseudo_variance) / (sample.variance + pseudo_variance) * (count - 1) / (count - 2)
    )
    size = 1 / (unexplained * (1 / count - 1 / total) + 1 / total)
    max_variance = (sample.maximum - mean) * (mean - sample.minimum)
    scaled_variance = sample.variance * max_variance / ((sample.maximum - sample.mean) * (sample.mean - sample.minimum))
    corrected = sample._replace(size=size, mean=mean, variance=scaled_variance).interval(low, high, pseudo_weight)
    return PoweredMean(corrected=corrected, labels_alone=labels_only, judge_weight=weight, effective_labels=size)

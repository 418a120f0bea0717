"""Measures the agreement between reviewers who labelled the same answers."""

from collections import defaultdict
from itertools import combinations
from statistics import fmean

from shinsa.core import Record
from shinsa.engine.label_selection import classify_label
from shinsa.labels.review.labelled_run import Review
from shinsa.stats.agreement import kappa
from shinsa.stats.intervals import Estimate, mean_interval, rate_interval
from shinsa.store.evaluation.labels import Label


class ReviewerPair(Record):
    """The agreement of two reviewers on the `count` answers that both labelled."""

    names: tuple[str, str]
    count: int
    rate: Estimate
    kappa: Estimate | None


class ReviewerDisagreement(Record):
    """The labels on one answer, turn or rubric whose verdicts differ."""

    labels: list[Label]
    counted_label: Label


class ReviewerAgreement(Record):
    """The agreement between reviewers on one metric."""

    count: int
    """The number of whole answers that have labels from several reviewers."""
    rate: Estimate | None
    """The mean, over those answers, of the fraction of reviewer pairs with the same verdict."""
    pairs: list[ReviewerPair]
    disagreements: list[ReviewerDisagreement]


def compute_reviewer_agreement(review: Review, metric: str) -> ReviewerAgreement | None:
    """Returns None unless several reviewers labelled the same subject on `metric`."""
    shared = [
        (counted_label, labels)
        for counted_label in review.labels
        if counted_label.metric == metric and len(labels := review.list_reviewer_labels(counted_label.base_subject)) > 1
    ]
    if not shared:
        return None
    info = review.metrics.get(metric)
    answer_rates = []
    verdicts_by_pair = defaultdict(list)
    # The turns and rubrics of an answer are not independent of it, so they would make the intervals too narrow.
    for labels in (
        labels for counted_label, labels in shared if counted_label.rubric is None and counted_label.turn is None
    ):
        verdicts = {label.by: classify_label(label, info) for label in labels}
        name_pairs = list(combinations(sorted(verdicts), 2))
        answer_rates.append(fmean(verdicts[first] == verdicts[second] for first, second in name_pairs))
        for first, second in name_pairs:
            verdicts_by_pair[first, second].append((verdicts[first], verdicts[second]))
    pairs = [_compare_reviewers(names, verdicts) for names, verdicts in sorted(verdicts_by_pair.items())]
    return ReviewerAgreement(
        count=len(answer_rates),
        rate=_estimate_rate(answer_rates) if answer_rates else None,
        pairs=pairs,
        disagreements=[
            ReviewerDisagreement(labels, counted_label)
            for counted_label, labels in shared
            if review.is_disputed(counted_label)
        ],
    )


def _estimate_rate(rates: list[float]) -> Estimate:
    if set(rates) <= {0, 1}:
        return Estimate(*rate_interval(int(sum(rates)), len(rates)))
    return mean_interval(rates, 0, 1)


def _compare_reviewers(names: tuple[str, str], verdicts: list[tuple[bool | float, bool | float]]) -> ReviewerPair:
    first_verdicts, second_verdicts = zip(*verdicts, strict=True)
    is_binary = all(isinstance(verdict, bool) for verdict in (*first_verdicts, *second_verdicts))
    return ReviewerPair(
        names=names,
        count=len(verdicts),
        rate=_estimate_rate([first == second for first, second in verdicts]),
        kappa=kappa(first_verdicts, second_verdicts) if is_binary else None,
    )

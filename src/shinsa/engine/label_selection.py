"""Selects the one label that counts when several reviewers have labelled the same subject."""

from collections import Counter
from collections.abc import Iterable, Sequence

from shinsa.core import Message, MetricInfo
from shinsa.store.evaluation.labels import Label

COUNTING_RULE = Message("An overruling label counts, or else the majority's, or else the first reviewer's.")


def index_by_reviewer(labels: Iterable[Label]) -> dict[str, dict[str, Label]]:
    """Returns each reviewer's latest revision, even if it is withdrawn, by base subject and reviewer name."""
    index: dict[str, dict[str, Label]] = {}
    for label in sorted(labels, key=lambda label: label.revision):
        index.setdefault(label.base_subject, {})[label.by] = label
    return index


def list_active_labels(labels: Iterable[Label]) -> list[Label]:
    """Returns the labels that are not withdrawn, in the order in which their reviewers first gave them."""
    active_labels = (label for label in labels if not label.withdrawn)
    return sorted(active_labels, key=lambda label: label.first_revision or label.revision)


def classify_label(label: Label, info: MetricInfo | None) -> bool | float:
    """Returns whether `label` is a pass, or its number if the metric `info` cannot classify it."""
    value = label.required_value
    if isinstance(value, bool):
        return value
    passed = (info if info and not label.rubric else MetricInfo("")).classify_value(value)
    return value if passed is None else passed


def select_counted_label(labels: Sequence[Label], info: MetricInfo | None) -> Label:
    """Applies the rule: the highest `precedence`, then the majority's verdict, then the first reviewer.

    `labels` is a non-empty result of `list_active_labels`.
    """
    precedence = max(label.precedence for label in labels)
    candidates = [label for label in labels if label.precedence == precedence]
    vote_counts = Counter(classify_label(label, info) for label in candidates)
    return max(candidates, key=lambda label: vote_counts[classify_label(label, info)])

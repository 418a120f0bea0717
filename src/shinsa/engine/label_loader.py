"""Loads the current labels, and derives the context of those that were stored without one from their own run."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec

from shinsa.core import Case, InputError, Record
from shinsa.engine.fingerprints import compute_answer_key, compute_input_key
from shinsa.engine.label_context import build_context
from shinsa.engine.rubric_scope import build_rubric_scope
from shinsa.store import Store
from shinsa.store.evaluation.labels import Label, LabelContext, RubricScope

_DERIVED_KIND = "derived_label_contexts"
"""The kind of the document that caches one run's derived contexts by subject, so that the run is loaded once."""


class _Derived(Record):
    context: LabelContext | None = None
    scope: RubricScope | None = None


def load_labels(store: Store, *, corrections_only: bool = False) -> dict[str, Label]:
    """Returns the latest revision of each subject by each reviewer, including withdrawn ones."""
    labels = store.labels.get_latest(corrections_only=corrections_only)
    _add_superseded_labels(store, labels)
    incomplete_by_run = defaultdict(list)
    for label in labels.values():
        if label.context is None and label.scope is None:
            incomplete_by_run[label.run].append(label)
    for run_id, run_labels in incomplete_by_run.items():
        derived = msgspec.convert(store.documents.find(_DERIVED_KIND, run_id) or {}, dict[str, _Derived])
        if missing := [label for label in run_labels if label.subject not in derived]:
            derived |= _derive_contexts(store, run_id, missing)
            store.documents.save(_DERIVED_KIND, run_id, derived)
        for label in run_labels:
            label.context, label.scope = derived[label.subject].context, derived[label.subject].scope
    return labels


def _add_superseded_labels(store: Store, labels: dict[str, Label]) -> None:
    """Adds the labels that another reviewer replaced in a shared subject. The replacement overrules them."""
    shared = {
        subject: label
        for subject, label in labels.items()
        if label.kind == "label" and label.previous and not (label.is_per_reviewer or label.withdrawn)
    }
    revisions = [label for label in store.labels.list_revisions() if label.subject in shared] if shared else []
    reverted_revisions = {label.reverts for label in revisions}
    superseded: dict[str, dict[str, Label]] = defaultdict(dict)
    for label in revisions:
        if label.withdrawn:
            superseded[label.subject].clear()
        elif label.by != shared[label.subject].by and label.revision not in reverted_revisions:
            superseded[label.subject][label.by] = label
    for subject, labels_by_reviewer in superseded.items():
        shared[subject].precedence = int(bool(labels_by_reviewer))
        labels |= {f"{subject} revision {label.revision}": label for label in labels_by_reviewer.values()}


def _derive_contexts(store: Store, run_id: str, labels: Sequence[Label]) -> dict[str, _Derived]:
    derived = {label.subject: _Derived() for label in labels}
    try:
        run = store.runs.load(run_id)
    except InputError:  # The run no longer exists, so only the labels' keys can be compared.
        return derived
    cases_by_id: dict[str, list[tuple[Case, str]]] = defaultdict(list)
    for result in run.results:
        cases_by_id[result.id] += [(attempt.case, result.suite) for attempt in result.attempts]
    for label in labels:
        if label.kind == "rubric":
            derived[label.subject].scope = build_rubric_scope(run, label.replaces)
        for case, suite_id in cases_by_id[label.case_id]:
            if label.key == (
                compute_answer_key(case) if label.kind == "label" else compute_input_key(case, label.turn)
            ):
                derived[label.subject].context = build_context(case, run.plan, suite_id)
                break
    return derived

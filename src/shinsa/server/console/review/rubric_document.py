"""The rubrics of a run, as an editable document. Later runs use the edits.

An item's id is the key of a rubric as the run used it, or the id of a rubric that a reviewer added.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any
from weakref import WeakKeyDictionary

from fastapi import Request
from msgspec import Meta

from shinsa.api.ground_truth.reviews import (
    build_addition_scope,
    build_rubric_scope,
    compute_input_key,
    compute_rubric_key,
    load_labels,
)
from shinsa.core import Importance, InputError, Message, Record, Rubric
from shinsa.core.hosting import NotFound
from shinsa.labels.review.labelled_run import Review
from shinsa.metrics.registry import METRICS
from shinsa.metrics.rubrics.base import ADK_TYPES, RubricMetric
from shinsa.server.console.editing.changes import Items
from shinsa.server.console.review.dependencies import load_unlabelled_review
from shinsa.server.console.review.label_document import convert_fields
from shinsa.store import Store
from shinsa.store.evaluation.labels import Label, RubricAddition
from shinsa.store.evaluation.operations import Operation

ADDED_PREFIX = "added-"


class _RubricEditFields(Record, forbid_unknown_fields=True):
    text: Annotated[str, Meta(max_length=10_000)]
    importance: Importance | None
    dropped: bool
    metric: str = ""
    """Only an added rubric has `metric` and `case`. An empty `case` means every case."""
    case: str = ""


@dataclass
class RubricUsage:
    """A rubric with its metric and the ids of the cases that use it, as an ordered set."""

    rubric: Rubric
    metric: str
    cases: dict[str, None] = field(default_factory=dict)


_usages_by_review: WeakKeyDictionary[Review, dict[str, RubricUsage]] = WeakKeyDictionary()


def list_rubric_metrics(review: Review) -> list[str]:
    """Returns the rubric metrics' names. Other metrics report fixed questions as rubrics, and ignore edits."""
    return [name for name in review.metrics if name in METRICS and issubclass(METRICS.get_plugin(name), RubricMetric)]


def _collect_usages(review: Review) -> dict[str, RubricUsage]:
    """Returns usages by rubric key. They exclude verdicts, because the blind queue links to the rubric page."""
    usages: dict[str, RubricUsage] = {}
    metric_names = list_rubric_metrics(review)
    for answer in review.answers.values():
        for metric, score in answer.attempt.scores.items():
            for rubric in (verdict.rubric for verdict in score.verdicts if verdict.rubric and metric in metric_names):
                usages.setdefault(compute_rubric_key(rubric), RubricUsage(rubric, metric)).cases[answer.case.id] = None
    return usages


def _read_fields(edit: Label, default_fields: Mapping[str, Any]) -> dict[str, Any]:
    fields = edit.expected[0] if edit.expected else edit.dropped_fields or default_fields
    return {"text": fields["text"], "importance": fields.get("importance"), "dropped": not edit.expected}


class RubricDocument:
    """`review` is the cached, unlabelled review of the run."""

    def __init__(self, store: Store, review: Review) -> None:
        self._store, self._review = store, review
        self.id = f"rubrics/{review.run.id}"
        if review not in _usages_by_review:
            _usages_by_review[review] = _collect_usages(review)
        self.usages = _usages_by_review[review]
        self.edits: dict[str, Label] = {}
        """The latest edit by rubric key, as of `load_items`."""

    def load_items(self) -> Items:
        self._review = self._review.copy_with_labels(load_labels(self._store, corrections_only=True))
        edits = self.edits = self._review.get_rubric_edits()
        items: Items = {}
        for key, usage in self.usages.items():
            if not ((addition := edits.get(usage.rubric.id)) and addition.addition):
                fields = {"text": usage.rubric.text, "importance": usage.rubric.importance, "dropped": False}
                items[key] = _read_fields(edit, fields) if (edit := edits.get(key)) and not edit.withdrawn else fields
        used_revisions = {edits[key].revision for key in items if key in edits}
        for edit in edits.values():
            if edit.withdrawn or edit.revision in used_revisions:
                continue
            if edit.addition:
                items[edit.key] = _read_fields(edit, {}) | {"metric": edit.metric, "case": edit.case_id}
            elif edit.dropped_fields:  # It was dropped before this run, and can be restored from here.
                items[edit.key] = _read_fields(edit, {})
        return items

    def save_items(self, old_items: Items, new_items: Items, operation: Operation) -> None:
        changed_ids = [key for key in old_items | new_items if new_items.get(key) is not old_items.get(key)]
        self._store.labels.add([self._build_edit(key, new_items.get(key), operation.by) for key in changed_ids])

    def _build_edit(self, key: str, fields: dict[str, Any] | None, reviewer: str) -> Label:
        existing, usage = self.edits.get(key), self.usages.get(key)
        if not (existing or usage or (fields and key.startswith(ADDED_PREFIX))):
            raise InputError(Message("This run does not have that rubric. Reload the page."))
        label = Label("rubric", key, "", self._review.run.id, by=reviewer, replaces=[key])
        if existing:
            label.key, label.case_id, label.metric = existing.key, existing.case_id, existing.metric
            label.scope, label.addition = existing.scope, existing.addition
            label.replaces = list(dict.fromkeys([*existing.replaces, key]))
        if fields is None:
            label.withdrawn = True
        else:
            new = convert_fields(fields, _RubricEditFields)
            if not new.text.strip():
                raise InputError(Message("A rubric needs a text. To remove it, select Drop."))
            content = {"text": new.text, "importance": new.importance}
            label.expected = [] if new.dropped else [content]
            # A rubric that this run lacks stays listed after it is restored.
            label.dropped_fields = content if new.dropped or not (usage or key.startswith(ADDED_PREFIX)) else {}
            if usage:
                self._link_usage(label, usage.rubric, new)
            elif not existing:
                self._link_addition(label, new)
        self._review.link_revision(label, existing)
        return label

    def _link_usage(self, label: Label, rubric: Rubric, new: _RubricEditFields) -> None:
        """Makes `label` apply to the new wording too, which later runs will contain."""
        label.replaces = list(dict.fromkeys([*label.replaces, compute_rubric_key(Rubric(rubric.id, new.text))]))
        old_scope, label.scope = label.scope, build_rubric_scope(self._review.run, label.replaces)
        if label.scope and old_scope:
            label.scope.sources = list(dict.fromkeys([*old_scope.sources, *label.scope.sources]))

    def _link_addition(self, label: Label, new: _RubricEditFields) -> None:
        cases = [result.case for result in self._review.run.results if new.case in ("", result.id)]
        if new.metric not in list_rubric_metrics(self._review) or not cases:
            raise InputError(Message("Choose a rubric metric and a case of this run."))
        # The metric selects its rubrics by type or group. One that it already uses shows how.
        used = (usage.rubric for usage in self.usages.values() if usage.metric == new.metric and usage.rubric.group)
        model = next(used, Rubric("", "", group=new.metric))
        label.metric, label.case_id = new.metric, new.case
        label.scope = build_addition_scope(self._review.run.plan, cases)
        label.addition = RubricAddition(
            type=model.type if (model.type or "").upper() in ADK_TYPES else None,
            group=model.group,
            input_keys=sorted({compute_input_key(case) for case in cases}) if new.case else [],
        )


def open_rubric_document(request: Request, run_id: str, _context: Mapping[str, str]) -> RubricDocument:
    review = load_unlabelled_review(request, run_id)
    if review.run.id != run_id:
        raise NotFound(f"There is no run with the id {run_id!r}.")
    return RubricDocument(request.app.state.context.store, review)

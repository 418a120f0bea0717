"""Every reviewer's labels on one metric of a run, and its corrected references, as an editable document.

A label's item id is `TARGET@REVIEWER`, so two reviewers never edit the same item. A target is an answer's key, followed
by a hash for a label on one turn or rubric. A case's corrected reference is the shared item `reference/ANSWER_KEY`.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any

import msgspec
from fastapi import Request
from msgspec import Meta
from msgspec.structs import replace

from shinsa.api.ground_truth.reviews import (
    WHOLE_CASE,
    compute_answer_key,
    compute_input_key,
    fingerprint,
    get_expected_value,
    load_labels,
)
from shinsa.core import InputError, Message, MetricInfo, Record
from shinsa.core.hosting import NotFound
from shinsa.labels.agreement import validate_label_value
from shinsa.labels.review.labelled_run import Review, ReviewedAnswer
from shinsa.labels.review.queues import normalize_turn
from shinsa.labels.review.samples import create_review_sample
from shinsa.server.console.editing.changes import Items
from shinsa.server.console.review.dependencies import load_unlabelled_review
from shinsa.store import Store
from shinsa.store.evaluation.labels import Label, ReviewSample
from shinsa.store.evaluation.operations import Operation

REFERENCE_PREFIX = "reference/"

BoundedText = Annotated[str, Meta(max_length=100_000)]


class _LabelFields(Record, forbid_unknown_fields=True):
    title: str
    """Names the item in the history. It is derived from the case, not stored."""
    value: bool | float
    note: BoundedText
    precedence: Annotated[int, Meta(ge=0, le=1_000_000)]


class _ReferenceFields(Record, forbid_unknown_fields=True):
    title: str
    references: Annotated[list[BoundedText], Meta(max_length=1000)]


def convert_fields[T](fields: Mapping[str, Any], record_type: type[T]) -> T:
    try:
        return msgspec.convert(fields, record_type)
    except msgspec.ValidationError as error:
        raise InputError(Message(t"The edit is invalid: {error}.")) from None


def build_target(key: str, turn: int | None = None, rubric: str | None = None) -> str:
    return key if turn is None and rubric is None else f"{key}/{fingerprint([turn, rubric])[:12]}"


def build_reference_id(answer: ReviewedAnswer) -> str:
    """The repeats of a case share its reference, so the id has the first repeat's key."""
    return REFERENCE_PREFIX + compute_answer_key(answer.result.attempts[0].case)


class LabelDocument:
    """`sample_size` is the size of the random sample that the editing page shows, or 0 for another queue."""

    def __init__(self, store: Store, review: Review, metric: str, sample_size: int = 0) -> None:
        self._store, self._review, self._metric, self._sample_size = store, review, metric, sample_size
        self.id = f"labels/{review.run.id}/{metric}"
        self._labels: dict[str, Label] = {}

    def load_items(self) -> Items:
        review = self._review = self._review.copy_with_labels(load_labels(self._store))
        self._labels = {
            f"{build_target(label.key, label.turn, label.rubric)}@{label.by}": label
            for label in review.list_all_labels()
            if label.metric == self._metric
        }
        items: Items = {
            item_id: {
                "title": " · ".join(filter(None, (label.case_id, label.rubric, label.by))),
                "value": label.value,
                "note": label.note,
                "precedence": label.precedence,
            }
            for item_id, label in self._labels.items()
        }
        for answer, *_ in review.cases:
            for label in review.corrections.list_applicable(answer.case, answer.result.suite):
                if (label.kind, label.turn) == ("reference", len(answer.case.turns) - 1):
                    items[build_reference_id(answer)] = {"title": label.case_id, "references": label.expected}
        return items

    def save_items(self, old_items: Items, new_items: Items, operation: Operation) -> None:
        labels = []
        for item_id in old_items | new_items:
            if (fields := new_items.get(item_id)) is old_items.get(item_id):
                continue
            if item_id.startswith(REFERENCE_PREFIX):
                labels.append(self._build_correction(item_id, fields, operation.by))
            else:
                labels.append(self._build_label(item_id, fields, operation.by))
        self._store.labels.add(labels, [self._sample] if self._sample else [])

    @cached_property
    def _sample(self) -> ReviewSample | None:
        return create_review_sample(self._review, [self._metric], self._sample_size) if self._sample_size else None

    def _get_answer(self, key: str) -> ReviewedAnswer:
        if not (answer := self._review.answers.get(key)):
            raise InputError(Message("This run does not have that answer. Reload the page."))
        return answer

    def _find_subject(self, answer: ReviewedAnswer, target: str) -> tuple[int | None, str | None]:
        """Returns the turn and the rubric text that `target` identifies."""
        subjects: list[tuple[int | None, str | None]] = [(turn, None) for turn in range(len(answer.case.turns))]
        if score := answer.attempt.scores.get(self._metric):
            subjects += [(normalize_turn(answer, verdict.turn), verdict.text) for verdict in score.verdicts]
        for subject in ((None, None), *subjects) if score or self._metric == WHOLE_CASE else ():
            if build_target(answer.key, *subject) == target:
                return subject
        raise InputError(Message("This run does not have that score or rubric. Reload the page."))

    def _build_label(self, item_id: str, fields: dict[str, Any] | None, editor: str) -> Label:
        target, _, reviewer = item_id.partition("@")
        answer = self._get_answer(target.partition("/")[0])
        current = self._labels.get(item_id)
        turn, rubric = (current.turn, current.rubric) if current else self._find_subject(answer, target)
        label = Label("label", answer.key, answer.case.id, self._review.run.id, self._metric, rubric, turn, by=reviewer)
        label.edited_by = "" if editor == reviewer else editor
        existing = self._review.bind_label(label, answer)
        if existing:  # A revised label stays in its random sample.
            label.sampling, label.draw, label.probability = existing.sampling, existing.draw, existing.probability
            label.value, label.is_assigned = existing.value, existing.is_assigned
        if fields is None:
            return replace(label, withdrawn=True)
        new = convert_fields(fields, _LabelFields)
        if rubric is None and self._metric == WHOLE_CASE and not isinstance(new.value, bool):
            raise InputError(Message("A label on the whole case must be pass or fail."))
        info = None if rubric else self._review.metrics.get(self._metric)
        validate_label_value(info or MetricInfo(self._metric), new.value)
        if self._sample and answer.key in self._sample.members and not label.draw:
            label.draw, label.probability, label.is_assigned = self._sample.id, self._sample.probability, True
        if not existing:
            is_blind = label.draw and f"{answer.key}@{reviewer}" not in self._labels
            label.sampling = "random" if is_blind else "chosen" if self._sample else "doubtful"
        elif label.sampling == "random" and (new.value != existing.value or new.precedence > existing.precedence):
            label.sampling = "chosen"  # The page showed the verdict after the reviewer's first label.
        return replace(label, value=new.value, note=new.note, precedence=new.precedence)

    def _build_correction(self, item_id: str, fields: dict[str, Any] | None, reviewer: str) -> Label:
        answer = self._get_answer(item_id.removeprefix(REFERENCE_PREFIX))
        case, turn = answer.case, len(answer.case.turns) - 1
        if case.scenario or not case.turns:
            raise InputError(Message("A simulated conversation has no reference to correct."))
        label = Label("reference", compute_input_key(case, turn), case.id, self._review.run.id, turn=turn, by=reviewer)
        label.expected = convert_fields(fields, _ReferenceFields).references if fields is not None else []
        label.withdrawn = fields is None
        label.replaces = [fingerprint(get_expected_value(case, label.kind, turn))]
        if existing := self._review.bind_label(label, answer):
            # Runs that were scored against the previous correction contain it, so this one must replace it too.
            previous_digests = [] if existing.withdrawn else [fingerprint(existing.expected)]
            label.replaces = list(dict.fromkeys([*existing.replaces, *previous_digests, *label.replaces]))
        return label


def open_label_document(request: Request, identifier: str, context: Mapping[str, str]) -> LabelDocument:
    """`identifier` is `RUN_ID/METRIC`. `context` may have `sample_size`."""
    run_id, _, metric = identifier.partition("/")
    review = load_unlabelled_review(request, run_id)
    if review.run.id != run_id or metric not in (WHOLE_CASE, *review.metrics):
        raise NotFound(f"There is no run with the id {run_id!r} and the metric {metric!r}.")
    sample_size = context.get("sample_size", "")
    return LabelDocument(
        request.app.state.context.store, review, metric, int(sample_size) if sample_size.isdecimal() else 0
    )

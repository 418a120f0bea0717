"""One case's steps as an editable document: the agent's steps, the reviewers' draft, and the approved ground truth."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, count
from typing import Any

import msgspec
from fastapi import Request
from msgspec.structs import asdict, replace

from shinsa.api.ground_truth.reviews import compute_input_key, fingerprint, get_expected_value, load_labels
from shinsa.core import InputError, Message, ShinsaError, Step
from shinsa.core.hosting import NotFound
from shinsa.formats.steps import FIELD_NAMES, format_extra_fields, get_video, read_steps, write_steps
from shinsa.labels.review.labelled_run import Review
from shinsa.server.console.editing.changes import Items
from shinsa.server.console.review.dependencies import load_unlabelled_review
from shinsa.store import Store
from shinsa.store.evaluation.drafts import Draft, DraftStep
from shinsa.store.evaluation.labels import Label, build_subject
from shinsa.store.evaluation.operations import Operation
from shinsa.video.metrics.step_alignment import MAX_STEPS, read_actual_steps, read_expected_steps

LABEL_KIND = "reference_steps"
MAX_TEXT_LENGTH = 10_000
_EXTRA_PREFIX = "extra."


class StepDocument:
    """The steps of one case. Cases with the same input share one draft and one ground truth across runs."""

    def __init__(self, store: Store, review: Review, index: int) -> None:
        results = review.run.results
        if not (0 <= index < len(results) and (video := get_video(results[index].case)) and video.digest):
            raise NotFound(Message(t"The run has no case with a stored video at index {index}."))
        self._store = store
        self.run = review.run
        self.index = index
        self.video = video
        self.attempt = results[index].attempts[0]
        self.case = self.attempt.case
        self.key = compute_input_key(self.case)
        self.id = f"steps/{self.key}"
        self._review, self._answer = review, review.cases[index][0]
        self._label = self._find_label()

    @cached_property
    def agent_steps(self) -> list[DraftStep]:
        """The agent's steps, or an empty list if its answer contains none."""
        with suppress(ShinsaError):
            return _to_draft_steps(read_actual_steps(self.case), "given")
        return []

    @cached_property
    def expected_steps(self) -> list[DraftStep]:
        """The steps that the run was scored against."""
        with suppress(ShinsaError):
            return _to_draft_steps(read_expected_steps(self.case), "expected")
        return []

    @property
    def truth(self) -> list[Step] | None:
        return _read_truth(self._label)

    def get_findings(self) -> dict[str, dict[str, Any]]:
        """Returns the judge's verdict on each of the agent's steps, by step fingerprint."""
        score = self.attempt.scores.get("step_support")
        if not score or len(score.verdicts) != len(self.agent_steps):
            return {}
        notes = score.details.get("steps") or [{}] * len(self.agent_steps)
        return {
            step.origin: note
            | {"verdict": verdict.label or "error", "reason": verdict.error or verdict.reason, "split": verdict.split}
            for step, verdict, note in zip(self.agent_steps, score.verdicts, notes, strict=True)
        }

    def load_steps(self) -> list[DraftStep]:
        """Returns the draft's steps. All are approved only if they are the ground truth."""
        draft, truth = self._store.drafts.find(self.key), self.truth
        if not draft:
            return _to_draft_steps(truth, "truth", approved=True) if truth else self.agent_steps
        if (approved_steps := _get_approved_steps(draft.steps)) is None or approved_steps == truth:
            return draft.steps
        # `shinsa labels` has imported or undone the ground truth since the draft was approved.
        if truth and self._label and self._label.revision > draft.truth_revision:
            # The logged operations refer to the draft's ids.
            step_ids = chain((step.id for step in draft.steps), (f"truth-{self._label.revision}-{n}" for n in count()))
            return [replace(step, id=next(step_ids)) for step in _to_draft_steps(truth, "truth", approved=True)]
        return [replace(step, approved=False) for step in draft.steps]

    def load_items(self) -> Items:
        self._review = self._review.copy_with_labels(load_labels(self._store, corrections_only=True))
        self._label = self._find_label()
        return {step.id: serialize_step(step) for step in self.load_steps()}

    def save_items(self, old_items: Items, new_items: Items, operation: Operation) -> None:
        if len(new_items) > max(MAX_STEPS, len(old_items)):
            raise InputError(Message(t"A video can have at most {MAX_STEPS:,} steps."))
        for step_id, fields in new_items.items():
            if fields is not old_items.get(step_id):
                _validate_step(step_id, fields)
        steps = sorted(
            (DraftStep(id=step_id, **_nest_extra_fields(fields)) for step_id, fields in new_items.items()),
            key=lambda step: (step.start, step.end),
        )
        draft = self._store.drafts.find(self.key) or Draft([])
        truth_stack, approved_steps = draft.replaced_truth_revisions, _get_approved_steps(steps)
        was_approved = bool(old_items) and all(fields["approved"] for fields in old_items.values())
        if approved_steps:
            if not was_approved and operation.action != "undo":
                truth_stack.append(self._label.revision if self._label else 0)
            self._save_truth(approved_steps, operation.by)
        elif was_approved and operation.action == "undo" and truth_stack:
            revision = truth_stack.pop()
            labels = (label for label in self._store.labels.list_revisions() if label.revision == revision)
            self._save_truth(_read_truth(next(labels, None)), operation.by)
        truth_revision = self._label.revision if self._label else 0
        self._store.drafts.save(self.key, replace(draft, steps=steps, by=operation.by, truth_revision=truth_revision))

    def _find_label(self) -> Label | None:
        return self._review.find_latest(self._answer, build_subject(LABEL_KIND, self.key))

    def _save_truth(self, truth: list[Step] | None, reviewer: str) -> None:
        if truth == self.truth:
            return
        label = Label("reference_steps", self.key, self.case.id, self.run.id, by=reviewer)
        label.expected, label.withdrawn = write_steps(truth or []), truth is None
        self._review.bind_label(label, self._answer)
        fingerprints = [fingerprint(get_expected_value(self.case, LABEL_KIND, None))]
        if old_label := self._label:
            # Runs scored against the previous ground truth contain it, so the new label must replace it too.
            label.previous = old_label.revision
            fingerprints = [*old_label.replaces, fingerprint(old_label.expected), *fingerprints]
        label.replaces = list(dict.fromkeys(fingerprints))
        [self._label] = self._store.labels.add([label])


def open_step_document(request: Request, key: str, context: Mapping[str, str]) -> StepDocument:
    """`context` has the `run` id and the case's `index` in it."""
    if not (context.get("run") and context.get("index", "").isdecimal()):
        raise NotFound(Message("The context of a step document must have `run` and a numeric `index`."))
    store = request.app.state.context.store
    document = StepDocument(store, load_unlabelled_review(request, context["run"]), int(context["index"]))
    if document.key != key:
        raise NotFound(Message(t"Case {document.index} of run {document.run.id} does not have the input key {key!r}."))
    return document


def _to_draft_steps(steps: Sequence[Step], prefix: str, *, approved: bool = False) -> list[DraftStep]:
    """The ids depend on all of `steps`, so an edit of one analysis never applies to a step of another."""
    values = write_steps(steps)
    prefix = f"{prefix}-{fingerprint(values)[:8]}"
    return [
        DraftStep(
            **asdict(replace(step, extra=format_extra_fields(step))),
            id=f"{prefix}-{index}",
            origin=fingerprint(fields),
            approved=approved,
        )
        for index, (step, fields) in enumerate(zip(steps, values, strict=True))
    ]


def serialize_step(step: DraftStep) -> dict[str, Any]:
    """Returns `step` as an item, without its id. Each extra field is an item field, so its edits merge separately."""
    fields = {name: value for name, value in asdict(step).items() if name not in ("id", "extra")}
    return fields | {_EXTRA_PREFIX + name: value for name, value in step.extra.items()}


def _nest_extra_fields(fields: dict[str, Any]) -> dict[str, Any]:
    extra = {
        name.removeprefix(_EXTRA_PREFIX): value
        for name, value in fields.items()
        if name.startswith(_EXTRA_PREFIX) and value is not None
    }
    return {name: value for name, value in fields.items() if not name.startswith(_EXTRA_PREFIX)} | {"extra": extra}


def _read_truth(label: Label | None) -> list[Step] | None:
    return read_steps(label.expected, LABEL_KIND) if label and not label.withdrawn else None


def _get_approved_steps(steps: Sequence[DraftStep]) -> list[Step] | None:
    """Returns `steps` as normalized ground truth, or None unless all are approved."""
    if steps and all(step.approved for step in steps):
        return read_steps(write_steps(steps), Message("The approved steps"))
    return None


def _validate_step(step_id: str, fields: dict[str, Any]) -> None:
    fields = _nest_extra_fields(fields)
    if fields.keys() != (field_names := set(DraftStep.__struct_fields__) - {"id"}):
        names = ", ".join(sorted(field_names - {"extra"}))
        raise InputError(Message(t"A step must have exactly these fields: {names}."))
    try:
        step = msgspec.convert(fields | {"id": step_id}, DraftStep)
    except msgspec.ValidationError as error:
        raise InputError(Message(t"Step {step_id!r} is invalid: {error}.")) from None
    if not 0 <= step.start <= step.end:
        raise InputError(Message("A step must start at 0 s or later, and end no earlier than it starts."))
    if reserved_names := ", ".join(name for name in step.extra if name in FIELD_NAMES):
        raise InputError(Message(t"An extra field of a step cannot be named {reserved_names}."))
    texts = (step.title, step.description, step.action, step.object, *format_extra_fields(step).values())
    if max(map(len, texts)) > MAX_TEXT_LENGTH:
        raise InputError(Message(t"A step's text can have at most {MAX_TEXT_LENGTH:,} characters."))
    if step.approved and not step.title.strip():
        raise InputError(Message("Give the step a title first."))

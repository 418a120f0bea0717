"""A run together with the labels that apply to it."""

from collections.abc import Mapping
from copy import copy
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from shinsa.core import Attempt, Case, CaseResult, MetricInfo, RunRecord, Suite, ToolCall
from shinsa.engine.fingerprints import compute_answer_key, fingerprint
from shinsa.engine.label_context import build_context, has_same_expectations, is_label_applicable
from shinsa.engine.label_selection import classify_label, index_by_reviewer, list_active_labels, select_counted_label
from shinsa.engine.plan.corrections import Corrections
from shinsa.engine.plan.rubric_edits import index_rubric_edits
from shinsa.engine.settlement import WHOLE_CASE
from shinsa.labels.agreement import label_to_rating
from shinsa.store.evaluation.labels import Label, LabelContext, build_subject


class ReviewedAnswer(NamedTuple):
    """One repeat of a case. `key` is the fingerprint of its answer, to which labels refer."""

    result: CaseResult
    repeat: int
    key: str

    @property
    def attempt(self) -> Attempt:
        return self.result.attempts[self.repeat]

    @property
    def case(self) -> Case:
        return self.attempt.case


class Review:
    """A run's answers, indexed by key, with the labels and corrections that apply to them."""

    def __init__(self, run: RunRecord, stored_labels: Mapping[str, Label]) -> None:
        """`stored_labels` is the latest revision of every label in the store, as `load_labels` returns them."""
        self.run, self.metrics = run, run.metrics
        self.cases = [
            [
                ReviewedAnswer(result, repeat, compute_answer_key(attempt.case))
                for repeat, attempt in enumerate(result.attempts)
            ]
            for result in run.results
        ]
        self.answers = {answer.key: answer for answers in reversed(self.cases) for answer in reversed(answers)}
        self._set_labels(stored_labels)

    def copy_with_labels(self, stored_labels: Mapping[str, Label]) -> Review:
        """Returns a copy with `stored_labels`, reusing the answers' fingerprints."""
        review = copy(self)
        review._set_labels(stored_labels)
        return review

    def _set_labels(self, stored_labels: Mapping[str, Label]) -> None:
        self.stored_labels = stored_labels
        self.corrections = Corrections(stored_labels.values(), self.run.plan)
        applicable: list[Label] = []
        inapplicable: list[Label] = []
        for label in stored_labels.values():
            if label.kind == "label" and (answer := self.answers.get(label.key)):
                (applicable if self._is_applicable(label, answer) else inapplicable).append(label)
        self._latest = index_by_reviewer(applicable)
        self.outdated_labels = [
            label for label in inapplicable if not label.withdrawn and label.base_subject not in self._latest
        ]
        """The labels on the same messages and answers as this run's, but for another input or reference."""
        self._counted_labels = {
            subject: select_counted_label(labels, self.metrics.get(labels[0].metric or ""))
            for subject in self._latest
            if (labels := self.list_reviewer_labels(subject))
        }
        self.labels = list(self._counted_labels.values())
        """The one label that counts for each labelled answer, turn or rubric."""

    def list_reviewer_labels(self, base_subject: str) -> list[Label]:
        """Returns every reviewer's label on `base_subject`, the first reviewer's first."""
        return list_active_labels(self._latest.get(base_subject, {}).values())

    def list_all_labels(self) -> list[Label]:
        """Returns every reviewer's labels, whether they count or not."""
        return [label for subject in self._counted_labels for label in self.list_reviewer_labels(subject)]

    def merge_notes(self, counted_label: Label) -> Label:
        """Returns `counted_label` with the notes of the reviewers who agree with it and whom it does not overrule."""
        dissenters = self.list_dissenters(counted_label)
        labels = self.list_reviewer_labels(counted_label.base_subject)
        notes = (
            label.note
            for label in labels
            if label.by not in dissenters and label.precedence == counted_label.precedence
        )
        return replace(counted_label, note=" ".join(dict.fromkeys(filter(None, notes))))

    def is_counted(self, label: Label) -> bool:
        counted_label = self._counted_labels.get(label.base_subject)
        return counted_label is not None and counted_label.revision == label.revision

    def is_disputed(self, label: Label) -> bool:
        """Returns whether the reviewers' verdicts on the subject of `label` differ."""
        return bool(self.list_dissenters(label))

    def list_dissenters(self, label: Label) -> list[str]:
        """Returns the reviewers whose verdict differs from that of `label`."""
        info = self.metrics.get(label.metric or "")
        others = self.list_reviewer_labels(label.base_subject)
        return [other.by for other in others if classify_label(other, info) != classify_label(label, info)]

    def _is_applicable(self, label: Label, answer: ReviewedAnswer) -> bool:
        return is_label_applicable(label, answer.case, self._build_context(answer), self._list_corrections(answer))

    def _build_context(self, answer: ReviewedAnswer) -> LabelContext:
        return build_context(answer.case, self.run.plan, answer.result.suite)

    def _list_corrections(self, answer: ReviewedAnswer) -> list[Label]:
        return self.corrections.list_applicable(answer.case, answer.result.suite)

    def find_latest(self, answer: ReviewedAnswer, base_subject: str) -> Label | None:
        """Returns the latest revision of a correction to the case of `answer`, even if it is withdrawn."""
        return self.corrections.get_latest(answer.case, answer.result.suite).get(base_subject)

    def bind_label(self, label: Label, answer: ReviewedAnswer) -> Label | None:
        """Makes `label` the next revision of its reviewer's label, or of the shared correction, and returns that."""
        label.context = self._build_context(answer)
        label.is_per_reviewer = label.kind == "label"
        if label.is_per_reviewer:
            existing = self._latest.get(label.base_subject, {}).get(label.by)
        else:
            existing = self.find_latest(answer, label.base_subject)
        has_same_subject = existing is not None and existing.is_per_reviewer == label.is_per_reviewer
        self.link_revision(label, existing if has_same_subject else None)
        if existing:
            label.supersedes = existing.supersedes if has_same_subject else existing.revision
        if existing and label.is_per_reviewer and not existing.withdrawn:
            label.precedence, label.first_revision = existing.precedence, existing.first_revision or existing.revision
        return existing

    def link_revision(self, label: Label, existing: Label | None) -> None:
        """Makes `label` a revision of `existing`, or else gives it a subject that no stored label has."""
        if existing:
            label.variant, label.previous = existing.variant, existing.revision
            return
        # Two sets of one run can have cases with equal keys, which then differ only in these fields.
        inputs = label.context and label.kind != "label" and (label.context.columns or label.context.instruction)
        label.variant = fingerprint(inputs)[:12] if inputs else ""
        while label.subject in self.stored_labels:
            label.variant = fingerprint([label.variant, label.context, label.scope])[:12]

    def get_rubric_edits(self) -> dict[str, Label]:
        """Returns the edits that apply to the run, by rubric key."""
        return index_rubric_edits(self.stored_labels.values(), self.run.plan, [r.case for r in self.run.results])

    @cached_property
    def population(self) -> str:
        return fingerprint(sorted(answer.key for answers in self.cases for answer in answers))

    def get_label(self, key: str, metric: str, turn: int | None = None, rubric: str | None = None) -> Label | None:
        """Returns the label that counts."""
        return self._counted_labels.get(build_subject("label", key, metric, turn, rubric))

    def list_applicable_labels(self) -> list[Label]:
        """Returns every reviewer's labels and the corrections that apply to the run, oldest first."""
        corrections = {c.revision: c for answers in self.cases for c in self._list_corrections(answers[0])}
        return sorted([*self.list_all_labels(), *corrections.values()], key=lambda label: label.revision)

    def is_reviewable(self, info: MetricInfo) -> bool:
        """Whether individual attempts have this metric, unlike an aggregate over repeats such as `pass_rate`."""
        return any(info.name in attempt.scores for result in self.run.results for attempt in result.attempts)

    def build_ground_truth(self, metrics: list[str], *, every_case: bool = False) -> list[Suite]:
        """Returns the cases that have a corrected reference or an approved answer, with those as their references.

        An answer is approved if it has no failing label, and a passing one on the whole case or on one of `metrics`.
        """
        passed, failed = set(), set()
        for label in self.labels:
            info = None if label.rubric else self.metrics.get(label.metric or "")
            if not label_to_rating(info or MetricInfo(""), label.required_value).passed:
                failed.add(label.key)
            elif label.metric in (*metrics, WHOLE_CASE) and label.rubric is None and label.turn is None:
                # Even a label that ignores the reference must not override one that its reviewer never saw.
                answer = self.answers[label.key]
                if has_same_expectations(
                    label, answer.case, self._build_context(answer), self._list_corrections(answer)
                ):
                    passed.add(label.key)
        suites = {plan.id: Suite(plan.id, source=plan.source) for plan in self.run.plan.suites}
        for answers in self.cases:
            approved = next(
                (a.case for a in answers if a.key in passed and a.key not in failed and _is_replayable(a.case)), None
            )
            case = approved or max((answer.case for answer in answers), key=lambda case: len(case.turns))
            suite_id = answers[0].result.suite
            corrections = self.corrections.list_applicable(case, suite_id)
            if approved or corrections or every_case:
                corrected = self.corrections.apply(case, suite_id)
                suites[suite_id].cases.append(_build_ground_truth_case(corrected, corrections, approved is not None))
        return [suite for suite in suites.values() if suite.cases]


def _is_replayable(case: Case) -> bool:
    return not (case.scenario or case.error or case.fault)


def _build_ground_truth_case(case: Case, corrections: list[Label], approved: bool) -> Case:
    """Returns `case` with its answer as a reference, if approved. Corrections and existing expected calls win."""
    columns = {name: value for name, value in case.columns.items() if name not in ("steps", "repeat")}
    if not approved:
        return replace(case, columns=columns)
    corrected_fields = {(label.kind, label.turn) for label in corrections}
    if "steps" in case.columns and ("reference_steps", None) not in corrected_fields:
        columns["reference_steps"] = case.columns["steps"]
    turns = [replace(turn) for turn in case.turns]
    for index, turn in enumerate(turns):
        if turn.response and ("reference", index) not in corrected_fields:
            turn.references = list(dict.fromkeys([turn.response, *turn.references]))
        if turn.expected_calls is None and case.expected_calls is None and turn.calls:
            turn.expected_calls = [ToolCall(call.name, call.args) for call in turn.calls]
    return replace(case, turns=turns, columns=columns)

"""Replaces the references in the data with reviewers' corrections."""

from collections.abc import Iterable

from msgspec.structs import replace

from shinsa.core import Case, Message, Plan
from shinsa.engine.fingerprints import compute_input_key, fingerprint
from shinsa.engine.label_context import build_context, get_expected_value, has_same_input
from shinsa.engine.label_loader import load_labels
from shinsa.engine.plan.job import Job
from shinsa.engine.plan.rubric_edits import apply_job_rubric_edits
from shinsa.store import Store
from shinsa.store.evaluation.labels import Label


class Corrections:
    """Reviewers' corrected references for the cases of one plan."""

    def __init__(self, labels: Iterable[Label], plan: Plan) -> None:
        self._plan = plan
        self._labels_by_case: dict[str, list[Label]] = {}
        for label in sorted(labels, key=lambda label: label.revision):
            if label.kind in ("reference", "reference_steps"):
                self._labels_by_case.setdefault(label.case_id, []).append(label)
        self.outdated_case_ids: dict[str, None] = {}
        """The ids of cases whose data has had its reference edited since the correction."""
        self.other_input_case_ids: dict[str, None] = {}
        """The ids of cases that share only their id and messages with a corrected case."""

    def get_latest(self, case: Case, suite_id: str) -> dict[str, Label]:
        """Returns the latest corrections for the input of `case` by base subject, even if withdrawn or outdated."""
        latest = {}
        for label in self._labels_by_case.get(case.id, ()):
            if compute_input_key(case, label.turn) != label.key or (label.turn or 0) >= len(case.turns):
                continue
            context = build_context(case, self._plan, suite_id)
            if self._plan.agent_name and get_expected_value(case, label.kind, label.turn) == label.expected:
                context.instruction = None  # The run applied it before the agent reported its instruction.
            if has_same_input(label, context):
                latest[label.base_subject] = label
            elif not label.withdrawn:
                self.other_input_case_ids[case.id] = None
        return latest

    def list_applicable(self, case: Case, suite_id: str) -> list[Label]:
        """Returns the corrections that apply to `case`, and records the case if one is outdated."""
        labels = []
        for label in self.get_latest(case, suite_id).values():
            original = get_expected_value(case, label.kind, label.turn)
            if label.withdrawn:
                continue
            if original == label.expected or fingerprint(original) in label.replaces:
                labels.append(label)
            else:
                self.outdated_case_ids[case.id] = None
        return labels

    def apply(self, case: Case, suite_id: str) -> Case:
        """Returns a corrected copy of `case`, or `case` itself if nothing changes."""
        for label in self.list_applicable(case, suite_id):
            if get_expected_value(case, label.kind, label.turn) == label.expected:
                continue
            if label.kind == "reference":
                turns = [
                    replace(turn, references=label.expected) if index == label.turn else turn
                    for index, turn in enumerate(case.turns)
                ]
                case = replace(case, turns=turns)
            else:
                case = replace(case, columns=case.columns | {label.kind: label.expected})
        return case


def apply_corrections(job: Job, store: Store) -> None:
    labels = load_labels(store, corrections_only=True).values()
    apply_job_rubric_edits(job, labels)
    corrections = Corrections(labels, job.plan)
    corrected_ids: dict[int, str] = {}
    for entry in job.entries:
        if (case := corrections.apply(entry.attempt.case, entry.suite)) is not entry.attempt.case:
            entry.attempt.case = case
            corrected_ids[entry.position] = case.id
    if corrected_ids:
        count, example = len(corrected_ids), next(iter(corrected_ids.values()))
        job.plan.notes.append(
            Message(
                t"{count} case(s), such as {example!r}, use references that a reviewer corrected, in place of the "
                t"data's. `shinsa labels list` shows them, and --no-corrections leaves them out."
            )
        )
    if other_ids := sorted(corrections.other_input_case_ids.keys() - corrected_ids.values()):
        count, example = len(other_ids), other_ids[0]
        job.plan.notes.append(
            Message(
                t"{count} case(s), such as {example!r}, do not use a reviewer's corrected reference, because it was "
                t"given for a case with other columns or another instruction."
            )
        )
    if outdated_ids := corrections.outdated_case_ids:
        count, example = len(outdated_ids), next(iter(outdated_ids))
        job.plan.notes.append(
            Message(
                t"{count} case(s), such as {example!r}, have a reference that was edited in the data after a reviewer "
                t"corrected it. The data's is used."
            )
        )

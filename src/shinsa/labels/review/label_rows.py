"""Reads labels and corrected references from table rows, and validates each against its run.

A sheet from `shinsa labels queue` has a `ticket` column, which holds a serialized `SheetRowKey`: the answer that the
row shows, and the random sample that it belongs to. A row without one is matched by its `id`.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec.structs import replace

from shinsa.core import InputError, MetricInfo, Verdict, suggest_name
from shinsa.engine.fingerprints import compute_input_key, fingerprint
from shinsa.engine.label_context import get_expected_value
from shinsa.engine.label_selection import classify_label
from shinsa.engine.settlement import WHOLE_CASE, list_undecided_case_ids
from shinsa.formats.tables.cells import as_text, is_blank, normalize_integer, parse_structure
from shinsa.formats.tables.spreadsheets import normalize_column_name
from shinsa.formats.tables.table import read_table
from shinsa.labels.agreement import validate_label_value
from shinsa.labels.review.label_values import LabelValue, normalize_cell, read_label
from shinsa.labels.review.labelled_run import Review, ReviewedAnswer
from shinsa.labels.review.queues import WHOLE_CASE_INFO, SheetRowKey, get_short_key, normalize_turn
from shinsa.labels.review.samples import create_declared_sample
from shinsa.store.evaluation.labels import Label, LabelConflictError, ReviewSample

_VALUE_COLUMNS = ("value", "label", "reference", "reference_steps")
COLUMNS = ("id", "metric", *_VALUE_COLUMNS, "rubric", "turn", "repeat", "set", "note", "by", "ticket", "sampling")

Row = dict[str, Any]


@dataclass
class LabelImport:
    """The labels and samples that an import would add to the store, and counts of the skipped rows."""

    labels: list[Label] = field(default_factory=list)
    samples: list[ReviewSample] = field(default_factory=list)
    replaced: list[Label] = field(default_factory=list)
    """The existing revisions that the import replaces with a different value."""
    disputed: list[Label] = field(default_factory=list)
    """The imported labels whose verdict differs from another reviewer's."""
    overrule: bool = False
    unchanged: int = 0
    """The number of labels that are already stored."""
    blank: int = 0
    """The number of rows without a label or correction."""


class _ParsedLabel(NamedTuple):
    """A label with its source row, and the stored revision that it would replace."""

    location: str
    row_key: SheetRowKey | None
    label: Label
    existing: Label | None


def read_label_import(
    review: Review, samples: Sequence[ReviewSample], source: Any, *, by: str, random: bool, overrule: bool
) -> LabelImport:
    """Raises InputError at the first invalid row. With `random`, rows with no `ticket` form a random sample.

    With `overrule`, each label takes precedence over the stored labels of other reviewers.
    """
    reader = _LabelRowReader(review, samples, by, random)
    label_import = LabelImport(overrule=overrule)
    parsed_by_subject: dict[str, _ParsedLabel] = {}
    for location, row in read_table(source, known_columns=COLUMNS):
        try:
            row_key = reader.read_row_key(row)
            labels = reader.read_labels(row, row_key)
        except InputError as error:
            raise InputError(f"{location}: {str(error).removeprefix(': ')}") from None
        label_import.blank += not labels
        for label, existing in labels:
            first = parsed_by_subject.setdefault(label.subject, _ParsedLabel(location, row_key, label, existing))
            if not _have_same_value(first.label, label):
                raise InputError(f"{location}: it contradicts {first.location}, which is about the same answer.")
    if not parsed_by_subject:
        raise InputError("No row has a value or a corrected reference, so there is nothing to import.")
    if random:
        unkeyed_labels = [parsed.label for parsed in parsed_by_subject.values() if not parsed.row_key]
        label_import.samples = _declare_random_samples(review, unkeyed_labels)
    labels_by_base_subject: dict[str, dict[str, Label]] = {}
    for label in (*review.list_all_labels(), *(parsed.label for parsed in parsed_by_subject.values())):
        labels_by_base_subject.setdefault(label.base_subject, {})[label.by] = label
    for parsed in parsed_by_subject.values():
        label = parsed.label
        if label.kind == "label":
            info = review.metrics.get(label.metric or "")
            if len({classify_label(other, info) for other in labels_by_base_subject[label.base_subject].values()}) > 1:
                label_import.disputed.append(label)
            if overrule:
                others = [other for other in review.list_reviewer_labels(label.base_subject) if other.by != label.by]
                label.precedence = max(label.precedence, 1, *(other.precedence + 1 for other in others))
        _add_label(label_import, parsed)
    return label_import


def _have_same_value(left: Label, right: Label) -> bool:
    return (left.value, left.expected, left.withdrawn) == (right.value, right.expected, right.withdrawn)


def _declare_random_samples(review: Review, labels: Sequence[Label]) -> list[ReviewSample]:
    """Marks `labels` as randomly sampled, and returns one sample for each metric with whole-answer labels."""
    labels_by_metric: dict[str, list[Label]] = {}
    for label in labels:
        if label.metric:
            label.sampling = "random"
            if label.rubric is None and label.turn is None:
                labels_by_metric.setdefault(label.metric, []).append(label)
    samples = [
        create_declared_sample(review, metric, list(dict.fromkeys(label.key for label in metric_labels)))
        for metric, metric_labels in labels_by_metric.items()
    ]
    for sample in samples:
        for label in labels_by_metric[sample.metrics[0]]:
            label.draw, label.probability = sample.id, sample.probability
    return samples


def _add_label(label_import: LabelImport, parsed: _ParsedLabel) -> None:
    """Adds the label to `label_import`, unless it repeats the stored revision."""
    label, existing = parsed.label, parsed.existing
    if existing:
        label.replaces = list(dict.fromkeys([*existing.replaces, *label.replaces]))
        if _is_duplicate(label, existing):
            label_import.unchanged += 1
            return
        if _have_same_value(existing, label):
            label.note = label.note or existing.note
            if not label.draw:
                label.sampling, label.draw, label.probability = existing.sampling, existing.draw, existing.probability
        elif not existing.withdrawn:
            _check_conflict(parsed, existing)
            label_import.replaced.append(existing)
            if existing.draw and not label.draw:  # A revised label stays in its random sample.
                label.draw, label.probability = existing.draw, existing.probability
        label.is_assigned = existing.is_assigned and label.draw == existing.draw
    label_import.labels.append(label)


def _is_duplicate(label: Label, existing: Label) -> bool:
    """Returns whether `label` adds no value, sample, note, precedence or replaced reference to `existing`."""
    return (
        _have_same_value(existing, label)
        and label.draw in (None, existing.draw)
        and label.note in ("", existing.note)
        and label.precedence == existing.precedence
        and label.replaces == existing.replaces
    )


def _check_conflict(parsed: _ParsedLabel, existing: Label) -> None:
    """Raises LabelConflictError if an exported row would replace another reviewer's correction."""
    label, row_key = parsed.label, parsed.row_key
    if row_key and existing.by != label.by:
        raise LabelConflictError(
            f"{parsed.location}: {existing.by} has meanwhile given case {label.case_id!r} the {existing.kind} "
            f"{as_text(existing.expected or existing.value)[:80]}. To keep that {existing.kind}, delete this row. "
            "To replace it, empty the row's `ticket` cell."
        )


def _read_text(row: Row, name: str) -> str:
    return as_text(normalize_integer(row.get(name))).strip()


def _read_index(row: Row, name: str, count: int) -> int | None:
    """Returns the 0-based index for the 1-based turn or repeat number in column `name`, or None if it is blank."""
    if not (text := normalize_cell(row.get(name))):
        return None
    with suppress(ValueError):
        if (number := float(text)).is_integer() and 1 <= number <= count:
            return int(number) - 1
    raise InputError(f"{name} must be from 1 to {count} in this case; got {text[:20]!r}.")


class _LabelRowReader:
    """Converts table rows to labels for one run."""

    def __init__(self, review: Review, samples: Sequence[ReviewSample], reviewer: str, is_random: bool) -> None:
        self._review = review
        self._reviewer = reviewer
        self._is_random = is_random
        self._samples = {sample.id: (sample, set(sample.members)) for sample in samples}
        self._answers_by_short_key = {get_short_key(answer): answer for answer in review.answers.values()}
        self._answers_by_case_id: dict[str, list[list[ReviewedAnswer]]] = {}
        for answers in review.cases:
            self._answers_by_case_id.setdefault(answers[0].result.id, []).append(answers)
        self._metrics = {name: info for name, info in review.metrics.items() if review.is_reviewable(info)}
        self._has_undecided_scores = bool(list_undecided_case_ids(review.run))

    def read_row_key(self, row: Row) -> SheetRowKey | None:
        text = _read_text(row, "ticket").casefold()
        row_key = SheetRowKey.parse(text)
        if text and not row_key:
            raise InputError(
                f"the `ticket` cell {text[:60]!r} is not a row identifier from `shinsa labels queue`. Restore the "
                "cell, or empty it to match the row by `id`."
            )
        is_selected = not row_key.sample_id if row_key else _read_text(row, "sampling") in ("doubtful", "chosen")
        if self._is_random and is_selected:
            raise InputError("this row is not from a random sample. Import the file without --random.")
        return row_key

    def read_labels(self, row: Row, row_key: SheetRowKey | None) -> list[tuple[Label, Label | None]]:
        """Returns the row's corrections and label, each with the stored revision that it would replace."""
        for required_column, names in (("id", ("id",)), ("value", _VALUE_COLUMNS)):
            if row.keys().isdisjoint(names):
                raise InputError(f"there is no {required_column!r} column, only {', '.join(map(repr, row))}.")
        if all(is_blank(row.get(name)) for name in _VALUE_COLUMNS):
            return []
        cell = row.get("label") if is_blank(row.get("value")) else row["value"]
        answer = (
            self._find_answer_by_row_key(row, row_key)
            if row_key
            else self._find_answer_by_id(row, has_label=not is_blank(cell))
        )
        turn = _read_index(row, "turn", len(answer.case.turns))
        base_label = Label(
            kind="label", key=answer.key, case_id=answer.case.id, run=self._review.run.id, note=_read_text(row, "note")
        )
        base_label.by = _read_text(row, "by") or self._reviewer
        labels = self._read_corrections(row, answer, turn, base_label)
        if (value := read_label(cell, "")) is not None:
            labels.append(
                self._set_sampling(self._complete_label(row, answer, turn, replace(base_label, value=value)), row_key)
            )
        return [(label, self._review.bind_label(label, answer)) for label in labels]

    def _find_answer_by_row_key(self, row: Row, row_key: SheetRowKey) -> ReviewedAnswer:
        answer = self._answers_by_short_key.get(row_key.answer)
        case_id = _read_text(row, "id")
        if not answer:
            raise InputError(
                f"the `ticket` cell identifies an answer that run {self._review.run.id} does not have. Import the "
                "sheet into the run that it was exported from."
            )
        # An id that matches no case is accepted: a spreadsheet may have converted it to a number or a date.
        if case_id != answer.case.id and case_id in self._answers_by_case_id:
            raise InputError(
                f"the `id` cell is {case_id!r}, but the `ticket` cell identifies case {answer.case.id!r}. Correct the "
                "`id`, or empty the `ticket` cell to match the row by `id`."
            )
        return answer

    def _find_answer_by_id(self, row: Row, *, has_label: bool) -> ReviewedAnswer:
        case_id, suite = _read_text(row, "id"), _read_text(row, "set")
        if case_id not in self._answers_by_case_id:
            raise InputError(
                f"run {self._review.run.id} has no case {case_id!r}.{suggest_name(case_id, self._answers_by_case_id)}"
            )
        answers_by_suite = {answers[0].result.suite: answers for answers in self._answers_by_case_id[case_id]}
        if len(answers_by_suite) > 1 and suite not in answers_by_suite:
            raise InputError(
                f"several sets have a case {case_id!r}. Specify one in a `set` column: {', '.join(answers_by_suite)}."
            )
        answers = answers_by_suite.get(suite) or self._answers_by_case_id[case_id][0]
        repeat = _read_index(row, "repeat", len(answers))
        if repeat is None and has_label and len({answer.key for answer in answers}) > 1:
            raise InputError(f"case {case_id!r} has {len(answers)} repeats. Specify one in a `repeat` column, from 1.")
        return answers[repeat or 0]

    def _find_metric(self, row: Row) -> MetricInfo:
        name = _read_text(row, "metric")
        explicit_metrics = [info for info in self._metrics.values() if info.asked]
        if not name and len(explicit_metrics) == 1:
            return explicit_metrics[0]
        if name == WHOLE_CASE or (not name and self._has_undecided_scores):
            return WHOLE_CASE_INFO
        if not name:
            raise InputError(f"the row names no metric. The run has {', '.join(self._metrics) or 'no scores yet'}.")
        if not (info := self._metrics.get(name) or self._metrics.get(normalize_column_name(name))):
            raise InputError(f"the run's answers have no metric {name!r}.{suggest_name(name, self._metrics)}")
        return info

    def _complete_label(self, row: Row, answer: ReviewedAnswer, turn: int | None, label: Label) -> Label:
        info = self._find_metric(row)
        value = label.required_value
        if any(case_turn.response is None for case_turn in answer.case.turns) and not answer.case.error:
            raise InputError(f"case {answer.case.id!r} has no answer to label.")
        if info is WHOLE_CASE_INFO:
            if value not in (0, 1) or _read_text(row, "rubric") or normalize_turn(answer, turn) is not None:
                raise InputError(
                    "a label on the whole case is pass or fail. For a number, turn or rubric, name a metric."
                )
            label.value = bool(value)
        elif name := _read_text(row, "rubric"):
            verdict = _find_verdict(answer, info.name, name, turn)
            label.rubric, label.value, turn = verdict.text, _normalize_rubric_value(verdict, value), verdict.turn
        else:
            validate_label_value(info, value)
        label.metric = info.name
        label.turn = normalize_turn(answer, turn)
        return label

    def _set_sampling(self, label: Label, row_key: SheetRowKey | None) -> Label:
        if row_key and not row_key.sample_id:
            label.sampling = "doubtful"
        elif row_key and row_key.sample_id in self._samples:  # Otherwise the sample is of another run's answers.
            sample, members = self._samples[row_key.sample_id]
            if label.key in members and label.metric in sample.metrics:
                label.sampling, label.draw, label.probability = "random", sample.id, sample.probability
        return label

    def _read_corrections(self, row: Row, answer: ReviewedAnswer, turn: int | None, base_label: Label) -> list[Label]:
        case = answer.case
        corrections = []
        if not is_blank(cell := row.get("reference")):
            if case.scenario or not case.turns:
                raise InputError(f"case {case.id!r} is a simulated conversation, which has no reference to correct.")
            texts = [
                as_text(normalize_integer(item)).replace("\r\n", "\n").strip()
                for item in (cell if isinstance(cell, list) else [cell])
            ]
            corrections.append(
                replace(
                    base_label, kind="reference", turn=len(case.turns) - 1 if turn is None else turn, expected=texts
                )
            )
        if not is_blank(cell := row.get("reference_steps")):
            corrections.append(replace(base_label, kind="reference_steps", expected=_parse_steps(cell)))
        for label in corrections:
            label.key = compute_input_key(case, label.turn)
            label.replaces = [fingerprint(get_expected_value(case, label.kind, label.turn))]
        # A value equal to the case's current reference is dropped, unless it reverts an earlier correction.
        return [
            label
            for label in corrections
            if label.expected
            and (
                self._review.find_latest(answer, label.base_subject) or label.replaces != [fingerprint(label.expected)]
            )
        ]


def _find_verdict(answer: ReviewedAnswer, metric: str, name: str, turn: int | None) -> Verdict:
    score = answer.attempt.scores.get(metric)
    verdicts = [
        verdict for verdict in (score.verdicts if score else ()) if turn is None or verdict.turn in (turn, None)
    ]
    matches = [verdict for verdict in verdicts if name in (verdict.id, verdict.text)]
    if not matches:
        hint = suggest_name(name, [verdict.id for verdict in verdicts])
        raise InputError(f"{metric} has no rubric {name!r} in case {answer.case.id!r}.{hint}")
    if len({verdict.turn for verdict in matches}) > 1:
        raise InputError(f"the rubric {name!r} applies to several turns. Specify one in a `turn` column, from 1.")
    return matches[0]


def _normalize_rubric_value(verdict: Verdict, value: LabelValue) -> LabelValue:
    if isinstance(value, bool):
        return value
    levels = verdict.rubric.levels if verdict.rubric else {}
    low, high = min(levels, default=0), max(levels, default=1)
    if not low <= value <= high:
        raise InputError(f"a label for rubric {verdict.id!r} must be from {low} to {high}; got {value:g}.")
    return (value - low) / ((high - low) or 1)


def _parse_steps(cell: Any) -> list[Any]:
    steps = parse_structure(cell, "reference_steps")
    for number, step in enumerate(steps if isinstance(steps, list) else [None], 1):
        match step:
            case {"start": int() | float() as start, "end": int() | float() as end, "title": str()} if (
                0 <= start <= end
            ):
                pass
            case _:
                raise InputError(f"step {number} of reference_steps needs a title, and a start and an end in seconds.")
    return list(steps)

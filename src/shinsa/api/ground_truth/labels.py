"""Ground truth from Python: a run's labels and its review queues."""

import getpass
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from rich.console import Console

from shinsa.api.cases import Cases
from shinsa.api.display import DataFrame, build_data_frame
from shinsa.api.resources import open_store
from shinsa.core import InputError, MetricInfo, RunRecord, to_json
from shinsa.engine.label_loader import load_labels
from shinsa.engine.label_selection import list_active_labels, select_counted_label
from shinsa.engine.settlement import apply_labels
from shinsa.labels.audit.analysis import select_metric_infos
from shinsa.labels.review.label_rows import LabelImport, read_label_import
from shinsa.labels.review.labelled_run import Review
from shinsa.labels.review.queues import build_case_queue, build_random_queue, build_uncertainty_queue
from shinsa.labels.review.samples import create_review_sample
from shinsa.labels.review.sheets import (
    build_sheet_rows,
    describe_label_import,
    label_to_row,
    print_labels,
    sheet_to_csv,
)
from shinsa.report.files import OutputPath, write_file
from shinsa.store import Store
from shinsa.store.evaluation.labels import Label

Names = str | Sequence[str]


def resolve_reviewer(by: str | None = None) -> str:
    return by or os.environ.get("SHINSA_USER") or getpass.getuser()


def list_metric_names(metrics: Names) -> list[str]:
    return [metrics] if isinstance(metrics, str) else list(metrics)


class Labels(Sequence[Label]):
    """Labels and corrected references, the oldest first."""

    def __init__(
        self, labels: list[Label], is_counted: Mapping[int, bool], label_import: LabelImport | None = None
    ) -> None:
        self._labels = labels
        self._is_counted = is_counted
        self._label_import = label_import

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: Any) -> Any:
        return self._labels[index]

    def __repr__(self) -> str:
        return f"<Labels: {' '.join(self.summary()) or len(self)}>"

    def summary(self) -> Iterator[str]:
        """Returns the lines that summarize the import, if an import returned these labels."""
        return describe_label_import(self._label_import) if self._label_import else iter(())

    def show(self, console: Console | None = None) -> None:
        print_labels(console or Console(), self._labels, self._is_counted)

    def to_list(self) -> list[dict[str, Any]]:
        return [label_to_row(label, self._is_counted.get(label.revision)) for label in self._labels]

    def to_pandas(self) -> DataFrame:
        return build_data_frame(self.to_list())


class Sheet:
    """Rows to fill in and pass to `add_labels`."""

    def __init__(self, rows: list[dict[str, Any]], drawn: int | None) -> None:
        self.rows = rows
        self.drawn = drawn
        """The size of the random sample, including cases that already have labels. None if it is not random."""

    def __repr__(self) -> str:
        return f"<Sheet: {len(self.rows)} row(s) to label>"

    def to_pandas(self) -> DataFrame:
        return build_data_frame(self.rows).astype(object)

    def save(self, path: OutputPath) -> None:
        check_sheet_path(path)
        is_jsonl = Path(path).suffix.lower() == ".jsonl"
        write_file(path, (f"{to_json(row)}\n".encode() for row in self.rows) if is_jsonl else [sheet_to_csv(self.rows)])


def check_sheet_path(path: OutputPath) -> None:
    if Path(path).suffix.lower() not in (".csv", ".jsonl"):
        raise InputError(f"{path}: the name must end in .csv or .jsonl.")
    if Path(path).expanduser().is_file():
        raise InputError(f"{path} exists, and may contain a reviewer's labels. Choose another path, or delete it.")


def add_labels(
    run: RunRecord, rows: Any, *, random: bool = False, by: str | None = None, overrule: bool = False
) -> Labels:
    with open_store() as store:
        review = Review(run, load_labels(store))
        samples = store.labels.list_samples(review.population)
        label_import = read_label_import(
            review, samples, rows, by=resolve_reviewer(by), random=random, overrule=overrule
        )
        labels = store.labels.add(label_import.labels, label_import.samples)
        return Labels(labels, _map_counted_labels(review.copy_with_labels(load_labels(store))), label_import)


def _map_counted_labels(review: Review) -> dict[int, bool]:
    return {label.revision: review.is_counted(label) for label in review.list_all_labels()}


def list_labels(run: RunRecord | None, *, history: bool = False) -> Labels:
    with open_store() as store:
        stored_labels = load_labels(store)
        if run:
            review = Review(run, stored_labels)
            labels, is_counted = review.list_applicable_labels(), _map_counted_labels(review)
        else:
            labels, is_counted = _list_stored_labels(store, stored_labels)
        if history:
            subjects = {label.subject for label in labels}
            labels = [
                label
                for label in store.labels.list_revisions()
                if not run or label.subject in subjects or label.run == run.id
            ]
    return Labels(labels, is_counted)


def _list_stored_labels(store: Store, stored_labels: Mapping[str, Label]) -> tuple[list[Label], dict[int, bool]]:
    """Returns the current labels of all runs, and by revision whether each label is the one that counts."""

    @cache
    def find_metrics(run_id: str) -> dict[str, MetricInfo]:
        try:
            return store.runs.find(run_id).metrics
        except InputError:  # The run no longer exists.
            return {}

    superseded_revisions = {label.supersedes for label in stored_labels.values()}
    labels = [
        label for label in stored_labels.values() if not label.withdrawn and label.revision not in superseded_revisions
    ]
    groups: dict[tuple[str, str], list[Label]] = {}
    for label in (label for label in list_active_labels(labels) if label.kind == "label"):
        groups.setdefault((label.base_subject, to_json(label.context)), []).append(label)
    is_counted: dict[int, bool] = {}
    for group in groups.values():
        counted_label = group[0]
        if len(group) > 1:
            counted_label = select_counted_label(group, find_metrics(counted_label.run).get(counted_label.metric or ""))
        is_counted |= {label.revision: label is counted_label for label in group}
    return sorted(labels, key=lambda label: label.revision), is_counted


def build_sheet(
    run: RunRecord,
    count: int,
    metrics: Names,
    *,
    doubtful: bool,
    rubrics: bool,
    seed: int | None,
    by: str | None = None,
) -> Sheet:
    """Builds a sheet of `count` unlabelled answers. With `by`, only that reviewer's labels exclude an answer."""
    if count < 1:
        raise InputError(f"count must be at least 1; got {count}.")
    if run.state != "finished":
        raise InputError(f"Run {run.id} has not finished. Continue it with `shinsa resume {run.id}` first.")
    with open_store() as store:
        labels = load_labels(store)
        if by:
            labels = {key: label for key, label in labels.items() if label.by == by or label.kind != "label"}
            run = apply_labels(run, labels)
        review = Review(run, labels)
        names = [
            info.name for info in select_metric_infos(run, list_metric_names(metrics)) if review.is_reviewable(info)
        ]
        if not names:
            raise InputError(f"No single answer of run {run.id} has a score on that metric, so none can be labelled.")
        if doubtful:
            build_queue = build_uncertainty_queue if metrics else build_case_queue
            return Sheet(build_sheet_rows(review, build_queue(review, names, count, rubrics=rubrics), None), None)
        sample = create_review_sample(review, names, count, seed)
        store.labels.add([], [sample])
    return Sheet(
        build_sheet_rows(review, build_random_queue(review, sample, rubrics=rubrics), sample), len(sample.members)
    )


def build_ground_truth(run: RunRecord, metrics: Names = (), *, every_case: bool = False) -> Cases:
    # A passing safety or efficiency label does not show that the answer is correct.
    default_metrics = [name for name, info in run.metrics.items() if "safety" not in name and not info.lower_is_better]
    approving_metrics = (
        [info.name for info in select_metric_infos(run, list_metric_names(metrics))] if metrics else default_metrics
    )
    with open_store() as store:
        suites = Review(run, load_labels(store)).build_ground_truth(approving_metrics, every_case=every_case)
    if not suites:
        raise InputError(f"Run {run.id} has no corrected reference and no approved answer yet.")
    return Cases(suites, "Ground truth")

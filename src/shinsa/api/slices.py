"""What `Run.slices` and `Run.statement` return, and the figures that reviewers' labels correct."""

from collections.abc import Sequence
from typing import Any

from rich.console import Console

from shinsa.api.display import DataFrame, build_data_frame
from shinsa.api.resources import open_store
from shinsa.api.view import View
from shinsa.core import RunRecord
from shinsa.core.run import CorrectedFigure
from shinsa.engine.label_loader import load_labels
from shinsa.engine.plan.alignments import load_training_keys
from shinsa.labels.calibration.figures import FigureCorrector
from shinsa.labels.review.labelled_run import Review
from shinsa.results.slices.analysis import slice_run
from shinsa.results.slices.statement import CorrectedScore, build_statement
from shinsa.results.slices.statement_report import iter_statement_rows, print_statement, serialize_statement
from shinsa.results.slices.terminal import iter_slice_rows, print_slices, serialize_slices
from shinsa.store import Store

By = str | Sequence[str] | None


def _list_groupings(by: By) -> list[str] | None:
    return [by] if isinstance(by, str) else list(by or ()) or None


def _load_corrector(store: Store, run: RunRecord, *, needs_sample: bool = False) -> FigureCorrector | None:
    """Returns None if no label applies to `run` or, with `needs_sample`, if none is from a random sample."""
    labels = load_labels(store)
    case_ids = {label.case_id for label in labels.values() if label.draw or not needs_sample}
    if case_ids.isdisjoint(result.id for result in run.results) or not (review := Review(run, labels)).labels:
        return None
    return FigureCorrector(review, store.labels.list_samples(review.population), load_training_keys(run.plan, store))


def load_corrected_figures(store: Store, run: RunRecord) -> dict[str, CorrectedFigure]:
    """Returns the value of `run.corrected`. It is empty unless reviewers have labelled a random sample."""
    corrector = _load_corrector(store, run, needs_sample=True) if run.state == "finished" else None
    if not corrector or not corrector.has_sample:
        return {}
    corrector(slicing := slice_run(run, [], keep_pass_rate=True))
    return {
        name: CorrectedFigure(
            score.mean, score.low, score.high, score.mean_range, name in slicing.rates, score.reviewed
        )
        for name, score in slicing.overall.scores.items()
        if isinstance(score, CorrectedScore)
    }


class Slices(View):
    """A run's scores grouped by tag, rubric, set or column."""

    def __init__(self, run: RunRecord, by: By = None) -> None:
        self._run = run
        self.slicing = slice_run(run, _list_groupings(by))

    def __repr__(self) -> str:
        return f"<Slices of {self._run.name or self._run.id}: {len(self.slicing.slices)}, {len(self.weak)} weak>"

    @property
    def weak(self) -> list[tuple[str, str, str]]:
        """The significantly weaker slices, the most significant first, as (by, name, metric)."""
        return [(part.by, part.name, metric) for part, metric in self.slicing.weak]

    def print(self, console: Console) -> None:
        print_slices(console, self.slicing)

    def to_pandas(self) -> DataFrame:
        """One row for each slice and metric."""
        return build_data_frame(list(iter_slice_rows(self.slicing)))

    def to_dict(self) -> dict[str, Any]:
        return serialize_slices(self._run, self.slicing)

    def to_html(self, language: str | None = None) -> str:
        from shinsa.results.slices.html import render_slices_html

        return render_slices_html(self._run, self.slicing, language=language)


class QualityStatement(View):
    """A one-page summary of a run for a customer, with figures by condition."""

    def __init__(self, run: RunRecord, by: By = None, metric: str | None = None, title: str | None = None) -> None:
        with open_store() as store:
            corrector = _load_corrector(store, run)
        keep_pass_rate = corrector is not None and corrector.has_case_labels
        groupings = _list_groupings(by)
        self.statement = build_statement(run, groupings, metric, title, corrector, keep_pass_rate=keep_pass_rate)

    def __repr__(self) -> str:
        return f"<QualityStatement: {self.statement.title}>"

    def print(self, console: Console) -> None:
        print_statement(console, self.statement)

    def to_pandas(self) -> DataFrame:
        """One row per figure."""
        return build_data_frame(list(iter_statement_rows(self.statement)))

    def to_dict(self) -> dict[str, Any]:
        return serialize_statement(self.statement)

    def to_html(self, language: str | None = None) -> str:
        from shinsa.results.slices.html import render_statement_html

        return render_statement_html(self.statement, language=language)

"""A finished or stopped run, as Python callers see it."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shinsa.api.cases import Cases
from shinsa.api.display import DataFrame, build_data_frame, display_result
from shinsa.api.resources import open_store
from shinsa.core import CaseResult, Outcome, RunRecord, Suite, to_json
from shinsa.core.output_guard import check_input, declare_outputs
from shinsa.engine.settlement import list_undecided_case_ids, load_settled_run, settle_run
from shinsa.report.files import OutputPath, write_file
from shinsa.report.notebook import wrap_in_iframe
from shinsa.results.exports.outputs import write_outputs
from shinsa.results.pages.terminal import print_run
from shinsa.results.summary import MetricSummary, Summary, summarise_run

if TYPE_CHECKING:
    from shinsa.api.ground_truth.labels import Labels, Names, Sheet
    from shinsa.api.slices import By, QualityStatement, Slices


class Run:
    """The result of `evaluate`, `resume` or `load_run`: a stored run with its summary, cases and reports."""

    def __init__(self, record: RunRecord) -> None:
        self.record = record

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {outcome}" for outcome, count in self.overview.case_counts.items() if count)
        return f"<Run {self.record.name or self.id}: {counts}>"

    @cached_property
    def overview(self) -> Summary:
        return summarise_run(self.record)

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def status(self) -> Outcome:
        """Equal to "passed", "failed" or "inconclusive"."""
        return self.overview.status

    @property
    def passed(self) -> bool:
        return self.status is Outcome.PASSED

    @property
    def summary(self) -> dict[str, MetricSummary]:
        """For each metric: `mean`, `low`, `high`, `scored`, `undecided`, `mean_range`, `skipped` and `errors`."""
        return self.overview.metrics

    @property
    def cases(self) -> list[CaseResult]:
        return self.record.results

    @property
    def answers(self) -> Cases:
        """The cases with the agent's outputs, to score again with other metrics."""
        suites = {plan.id: Suite(plan.id, source=plan.source) for plan in self.record.plan.suites}
        for result in self.cases:
            suites[result.suite].cases += [attempt.case for attempt in result.attempts]
        return Cases(list(suites.values()), "Answers")

    def show(self, *, detailed: bool = False) -> None:
        """Shows the report: as a page in a notebook, as text anywhere else."""
        display_result(self.to_html, lambda console: print_run(console, self.record, self.overview, detailed=detailed))

    def slices(self, by: By = None) -> Slices:
        """The scores by "tag", "rubric", "set" or columns; by default, by all that have a few values."""
        from shinsa.api.slices import Slices

        return Slices(self.record, by)

    def statement(self, by: By = None, *, metric: str | None = None, title: str | None = None) -> QualityStatement:
        """One page for a customer: the pass rate, or `metric`, by tag or else `by`. It quotes no case."""
        from shinsa.api.slices import QualityStatement

        return QualityStatement(self.record, by, metric, title)

    def queue(
        self,
        count: int = 50,
        metrics: Names = (),
        *,
        doubtful: bool = False,
        rubrics: bool = False,
        seed: int | None = None,
        by: str | None = None,
    ) -> Sheet:
        """Rows for a reviewer: a random sample without the judge's verdicts, or else the least certain scores.

        With `by`, only that reviewer's labels omit an answer.
        """
        from shinsa.api.ground_truth.labels import build_sheet

        return build_sheet(self.record, count, metrics, doubtful=doubtful, rubrics=rubrics, seed=seed, by=by)

    def add_labels(self, rows: Any, *, random: bool = False, by: str | None = None, overrule: bool = False) -> Labels:
        """Stores a list, DataFrame or file of id, metric and value. `random` marks a uniform random sample.

        With `overrule`, the labels count even where other reviewers disagree.
        """
        from shinsa.api.ground_truth.labels import add_labels

        labels = add_labels(self.record, rows, random=random, by=by, overrule=overrule)
        self._apply_labels()
        return labels

    def _apply_labels(self) -> None:
        """Updates the undecided scores, and the values derived from them, with the currently stored labels."""
        if list_undecided_case_ids(self.record):
            with open_store() as store:
                self.record = settle_run(store, self.record)
        _add_corrected_figures(self.record)
        vars(self).pop("overview", None)

    def labels(self, *, history: bool = False) -> Labels:
        """The labels and corrected references that apply to this run, whichever run they were given in."""
        from shinsa.api.ground_truth.labels import list_labels

        return list_labels(self.record, history=history)

    def ground_truth(self, metrics: Names = (), *, every_case: bool = False) -> Cases:
        """The cases with a corrected reference or an approved answer, to save as an eval set."""
        from shinsa.api.ground_truth.labels import build_ground_truth

        return build_ground_truth(self.record, metrics, every_case=every_case)

    def to_pandas(self) -> DataFrame:
        """One row per case."""
        from shinsa.results.exports.rows import iter_result_rows

        return build_data_frame(list(iter_result_rows(self.record)))

    def to_dict(self) -> dict[str, Any]:
        """What `--json` writes."""
        from shinsa.results.exports.json_report import serialize_run

        return serialize_run(self.record, self.overview)

    def to_html(self, language: str | None = None) -> str:
        from shinsa.results.pages.html import render_run_html

        return render_run_html(self.record, self.overview, language=language)

    def save(
        self,
        *,
        json: OutputPath | None = None,
        html: OutputPath | None = None,
        junit: OutputPath | None = None,
        csv: OutputPath | None = None,
        adk_results: OutputPath | None = None,
        language: str | None = None,
    ) -> None:
        """Writes reports. `adk_results` is a directory, which gets one `*.evalset_result.json` for each set.

        Raises InputError if a path is the run's data or config file.
        """
        with declare_outputs(json, html, junit, csv, adk_results):
            _check_inputs(self.record)
        write_outputs(self.record, self.overview, json=json, html=html, junit=junit, csv=csv, language=language)
        if adk_results is not None:
            files = self.adk_result_files()
            is_single_file = len(files) == 1 and os.fspath(adk_results).endswith(".json")
            for name, content in files.items():
                write_file(adk_results if is_single_file else Path(adk_results, name), [content])

    def adk_result_files(self) -> dict[str, bytes]:
        from shinsa.formats.evalset.export import write_results
        from shinsa.formats.evalset.results import SUFFIX

        return {
            f"{result['eval_set_result_id']}{SUFFIX}": to_json(result).encode() for result in write_results(self.record)
        }

    def _repr_html_(self) -> str:
        return wrap_in_iframe(self.to_html())


def load_run(run: Run | str) -> Run:
    """Returns a stored run by its id or name, or the newest as "last". Current labels settle its undecided scores.

    Given a Run, it applies the current labels and returns the same object. Raises InputError if `run` is unknown.
    """
    if isinstance(run, Run):
        run._apply_labels()
        return run
    with open_store() as store:
        record = load_settled_run(store, run)
    _check_inputs(record)
    _add_corrected_figures(record)
    return Run(record)


def _add_corrected_figures(record: RunRecord) -> None:
    from shinsa.api.slices import load_corrected_figures

    with open_store() as store:
        record.corrected = load_corrected_figures(store, record)


def _check_inputs(record: RunRecord) -> None:
    for suite in record.plan.suites:
        check_input(suite.source)
        check_input(suite.config.source)

"""`shinsa.audit`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
from rich.console import Console

from shinsa.api.display import DataFrame, build_data_frame
from shinsa.api.inputs import ConfigLike, JudgeLike, PathLike, as_config, as_judge, as_list, as_suites
from shinsa.api.jobs import Job, OnStart, RunOptions, execute_job, plan_job
from shinsa.api.resources import open_resources, open_store
from shinsa.api.run import Run, load_run
from shinsa.api.sync import make_sync, run_blocking
from shinsa.api.view import View
from shinsa.core import InputError, RunRecord, Suite
from shinsa.engine.plan.alignments import load_training_keys
from shinsa.labels.audit import report as audit_report
from shinsa.labels.audit.analysis import Audit, AuditResult, audit_runs, check_label_not_in_prompt, read_labels
from shinsa.store.database import may_have_runs


class AuditReport(View):
    """The result of `audit`: each judge's agreement with the labels."""

    def __init__(self, audit: Audit) -> None:
        self.audit = audit

    def __repr__(self) -> str:
        names = (f"{result.info.name} by {result.info.judge or result.run}" for result in self.judges)
        return f"<Audited: {', '.join(names)}>"

    @property
    def judges(self) -> list[AuditResult]:
        """One for each judge and metric, with `agreement`, `unscored_rate` and `disagreements`."""
        return self.audit.judge_results

    def print(self, console: Console, *, show_all: bool = False) -> None:
        audit_report.print_audit(console, self.audit, show_all=show_all)

    def to_pandas(self, *, disagreements: bool = False) -> DataFrame:
        """One row for each judge and metric, or one for each disagreement."""
        rows = audit_report.iter_disagreement_rows if disagreements else audit_report.iter_result_rows
        return build_data_frame(list(rows(self.audit)))

    def to_dict(self) -> dict[str, Any]:
        return audit_report.audit_to_json(self.audit)

    def to_html(self, language: str | None = None) -> str:
        return audit_report.render_audit_html(self.audit, language=language)


async def audit_async(
    data: Any,
    metrics: Any = (),
    *,
    judge: JudgeLike | Sequence[JudgeLike] = None,
    label_column: str = "label",
    positive: str | Sequence[str] = (),
    config: ConfigLike = None,
    name: str | None = None,
    votes: int | None = None,
    max_cost: float | None = None,
    batch: PathLike | None = None,
    use_cache: bool = True,
    allow_media: Sequence[PathLike] = (),
    on_start: OnStart | None = None,
) -> AuditReport:
    """Scores labelled rows with a metric, and reports how often its verdicts agree with the labels.

    Args:
        data: A list, DataFrame or path of recorded answers, or stored runs whose rows have the labels.
        metrics: The metrics that the labels are about.
        judge: A judge, or a list of judges to compare. Each gets its own run and its own `max_cost`.
        label_column: The column that holds the labels.
        positive: The class names that mean a pass, if the labels are class names.
        on_start: Called with each job and its stored run before the first case.

    The other arguments are those of `evaluate`.

    Raises:
        InputError: No metric is named, the labels cannot be read, or scoring options are given with stored runs.
    """
    metrics = as_list(metrics)
    positive_labels = as_list(positive)
    if await run_blocking(are_run_references, as_list(data)):
        if judge or config or name or votes or batch or max_cost is not None or not use_cache:
            raise InputError("A stored run is audited on the scores that it has. To rescore, pass its data instead.")
        runs = [(await run_blocking(load_run, item)).record for item in as_list(data)]
        return AuditReport(await run_blocking(_audit_runs, runs, metrics, label_column, positive_labels))
    options = RunOptions(
        metrics=metrics,
        config=as_config(config),
        max_cost=max_cost,
        batch=Path(batch) if batch else None,
        use_cache=use_cache,
        use_corrections=False,
    )
    if not metrics and not (options.config and options.config.criteria):
        raise InputError("Name the metric that the labels are about, with --metric NAME.")
    suites = await run_blocking(as_suites, data, options.config, recorded=True, allow_media=allow_media)
    rows = [(suite.source or suite.id, case) for suite in suites for case in suite.cases]
    labels, notes = read_labels(rows, label_column, positive_labels) if rows else ([], [])
    judges = [as_judge(option, votes) for option in as_list(judge) or [None]]
    jobs = await run_blocking(_plan_jobs, _drop_unlabelled_cases(suites, labels), options, judges, name)
    for job in jobs:
        check_label_not_in_prompt(job.plan, label_column)
        job.check_models()
    async with open_resources():
        runs = [await execute_job(job, on_start=on_start) for job in jobs]
    audit_result = await run_blocking(_audit_runs, runs, (), label_column, positive_labels)
    audit_result.notes += [note for note in notes if note not in audit_result.notes]
    return AuditReport(audit_result)


audit = make_sync(audit_async)


def _audit_runs(runs: Sequence[RunRecord], metrics: Sequence[str], column: str, positive: Sequence[str]) -> Audit:
    with open_store() as store:
        keys = {key for run in runs for keys in load_training_keys(run.plan, store).values() for key in keys}
    return audit_runs(runs, metrics, column=column, positive=positive, training_keys=keys)


def are_run_references(items: Sequence[Any]) -> bool:
    """Whether each item is a run, or names a stored one and no file."""
    names = [item for item in items if not isinstance(item, Run)]
    if not names:
        return bool(items)
    if not may_have_runs() or not all(isinstance(name, str) and not os.path.exists(name) for name in names):  # noqa: PTH110  # Path.exists raises on a long name
        return False
    with open_store() as store:
        try:
            return all(store.runs.find(name) for name in names)
        except InputError:
            if any(Path(name).suffix or " " in name for name in names):
                return False
            raise


def _drop_unlabelled_cases(suites: Sequence[Suite], labels: Sequence[object]) -> list[Suite]:
    """Returns `suites` without the unlabelled cases, which would only add judge cost."""
    remaining_labels = iter(labels)
    filtered = [
        msgspec.structs.replace(suite, cases=[case for case in suite.cases if next(remaining_labels) is not None])
        for suite in suites
    ]
    return [suite for suite in filtered if suite.cases]


def _plan_jobs(suites: Sequence[Suite], options: RunOptions, judges: Sequence[Any], name: str | None) -> list[Job]:
    names = [f"{name}-{number}" if name and len(judges) > 1 else name for number in range(1, len(judges) + 1)]
    jobs = [
        plan_job(suites, None, replace(options, judge=judge, name=run_name))
        for judge, run_name in zip(judges, names, strict=True)
    ]
    if len(jobs) > 1 and not any(info.judge for suite in jobs[0].plan.suites for info in suite.metrics):
        raise InputError("These metrics are computed and call no judge, so there are no judges to compare.")
    return jobs

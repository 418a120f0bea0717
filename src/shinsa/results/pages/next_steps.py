"""The ways to settle a run's undecided cases, with commands that can be pasted."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from shinsa.core import CaseResult, Message, Outcome, RunRecord, Status, combine_statuses, gettext_noop
from shinsa.metrics.registry import METRICS
from shinsa.report.messages import format_examples
from shinsa.results.measures import has_crashed
from shinsa.results.summary import Summary

EXAMPLE_JUDGE = "gemini-3.8-flash"


class SettlingStep(NamedTuple):
    """One way to settle undecided cases."""

    instruction: Message
    commands: list[str]


def _compute_subset_status(result: CaseResult, metric_names: Sequence[str]) -> Status:
    """Returns the status that `result` would have if only `metric_names` were scored."""
    if has_crashed(result):
        return Status.FAILED
    return combine_statuses(result.scores[name].status for name in metric_names if name in result.scores)


def _build_metric_step(run: RunRecord, summary: Summary) -> SettlingStep:
    """Offers a `--metric` command only if its metrics decide every case that is now passed or undecided."""
    names = [
        name
        for name, metric in summary.metrics.items()
        if name in METRICS
        and metric.passed + metric.failed
        and not (metric.undecided or metric.settled or metric.info.judge)
    ]
    subset_statuses = [(result, _compute_subset_status(result, names)) for result in run.results]
    if not names or any(
        status not in (Status.PASSED, Status.FAILED)
        for result, status in subset_statuses
        if result.is_undecided or result.status is Outcome.PASSED
    ):
        message = gettext_noop("Or name the metrics that should decide, with --metric NAME. To list them:")
        return SettlingStep(Message(message), ["shinsa metrics"])
    command = " ".join([f"shinsa score {run.id}", *(f"--metric {shlex.quote(name)}" for name in names)])
    hidden_failures = [
        result for result, status in subset_statuses if result.status is Outcome.FAILED and status is not Status.FAILED
    ]
    if not hidden_failures:
        message = gettext_noop("Or name the metrics that should decide. Whatever the others check is then not checked:")
        return SettlingStep(Message(message), [command])
    dropped_names = dict.fromkeys(
        name for result in hidden_failures for name, score in result.scores.items() if score.status is Status.FAILED
    )
    message = gettext_noop(
        "Or name the metrics that should decide. Warning: this drops %(metrics)s, so these failed cases would no "
        "longer fail: %(cases)s."
    )
    values = {"metrics": ", ".join(dropped_names), "cases": format_examples([result.id for result in hidden_failures])}
    return SettlingStep(Message(message, values), [command])


def list_settling_steps(run: RunRecord, summary: Summary) -> list[SettlingStep]:
    """Returns only the alternatives that apply to `run`, and none if it has no undecided case or has not finished."""
    if not summary.pass_rate.undecided or run.state != "finished":
        return []
    steps = []
    if any(metric.undecided and not metric.info.judge and name in METRICS for name, metric in summary.metrics.items()):
        message = gettext_noop("To settle them, name a judge (any model for which you have a key):")
        steps.append(SettlingStep(Message(message), [f"shinsa score {run.id} --judge {EXAMPLE_JUDGE}"]))
        message = gettext_noop(
            "Or review them, most doubtful first. Write pass or fail in the value column, then import:"
        )
    else:
        message = gettext_noop("To settle them, review them. Write pass or fail in the value column, then import:")
    sheet_path = f"review-{run.id.rpartition('-')[2]}.csv"
    commands = [
        f"shinsa labels queue {run.id} --doubtful --count {summary.pass_rate.undecided} -o {sheet_path}",
        f"shinsa labels import {run.id} {sheet_path}",
    ]
    return [*steps, SettlingStep(Message(message), commands), _build_metric_step(run, summary)]


def format_settling_steps(run: RunRecord, summary: Summary) -> list[str]:
    """Returns the steps as lines of plain text."""
    steps = list_settling_steps(run, summary)
    lines = [line for step in steps for line in (str(step.instruction), *(f"  {command}" for command in step.commands))]
    return ["Undecided cases do not pass.", *lines] if lines else []

"""`shinsa labels` and `shinsa calibrate`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from shinsa.api.cases import check_cases_path
from shinsa.api.ground_truth.calibration import calibrate
from shinsa.api.ground_truth.labels import check_sheet_path, list_labels, resolve_reviewer
from shinsa.api.run import load_run
from shinsa.cli.common.flags import OutputPath, file_flag, view_flags
from shinsa.cli.common.output import create_console, print_message, report_view
from shinsa.core import to_json
from shinsa.labels.review.sheets import format_label_value
from shinsa.report.files import write_file
from shinsa.report.numbers import pluralize
from shinsa.store import Store

_by_flag = click.option("--by", metavar="NAME", help="The reviewer. [default: SHINSA_USER, or the login name]")


def _metric_flag[F: Callable[..., Any]](help_text: str) -> Callable[[F], F]:
    return click.option("--metric", "metrics", multiple=True, metavar="NAME", help=help_text)


@click.group("labels")
def labels_command() -> None:
    """Collect people's labels and corrected references. Later runs reuse them where they still apply."""


@labels_command.command("queue")
@click.argument("run", default="last")
@click.option(
    "--random/--doubtful",
    default=True,
    help="A blind random sample, or undecided cases and then the least certain scores.",
)
@click.option(
    "--count", type=click.IntRange(1), default=50, show_default=True, help="Cases to sample, or scores to list."
)
@_metric_flag("Repeatable. [default: the run's requested metrics]")
@click.option("--rubrics", is_flag=True, help="Add a row for each rubric.")
@click.option("--seed", type=int, help="Samples the same cases in every run. [default: from the run's answers]")
@click.option("--by", metavar="NAME", help="Omit only what this reviewer has labelled, to get a second label.")
@click.option("-o", "--output", type=OutputPath(), required=True, metavar="FILE", help="A new .csv or .jsonl file.")
def queue_command(run: str, random: bool, output: Path, **flags: Any) -> None:
    """Write a sheet for a reviewer to fill in."""
    check_sheet_path(output)
    sheet = load_run(run).queue(doubtful=not random, **flags)
    if sheet.rows:
        sheet.save(output)
        order = " Work from the top and skip no row; you may stop anywhere." if random else ""
        print_message(
            f"Wrote {pluralize(len(sheet.rows), 'row')} to {output}. "
            f"Fill in `value`, and any better `reference`.{order}"
        )
        print_message(f"Then run: shinsa labels import {run} {output}")
    elif random:
        print_message(
            f"The {pluralize(sheet.drawn or 0, 'drawn case')} need no more labels. A larger --count draws more."
        )
    else:
        print_message("No score without a label is in doubt.")


@labels_command.command("import")
@click.argument("run")
@click.argument("file")
@click.option("--random", is_flag=True, help="The rows are a uniform random sample of the run that you drew yourself.")
@click.option("--overrule", is_flag=True, help="These labels count even where other reviewers disagree.")
@_by_flag
def import_command(run: str, file: str, random: bool, overrule: bool, by: str | None) -> None:
    """Store the labels in a table, all or none.

    FILE has the columns id, metric and value, and may have rubric, turn, repeat, set, reference, reference_steps,
    note and by. A value is a number on the metric's scale, or pass/fail, true/false, yes/no, OK/NG, ○/× or
    はい/いいえ. A label settles an undecided score; without a metric, it settles all those of its case.
    """
    loaded_run = load_run(run)
    undecided_before = loaded_run.overview.pass_rate.undecided
    for line in loaded_run.add_labels(file, random=random, by=by, overrule=overrule).summary():
        print_message(line, result=True)
    if (settled_count := undecided_before - loaded_run.overview.pass_rate.undecided) > 0:
        counts = ", ".join(f"{count:,} {status}" for status, count in loaded_run.overview.case_counts.items() if count)
        print_message(f"Settled {pluralize(settled_count, 'undecided case')}. The run now has {counts}.", result=True)


@labels_command.command("list")
@click.argument("run", required=False)
@click.option("--history", is_flag=True, help="Include the revisions that were replaced or withdrawn.")
@file_flag("json", "them all as JSON")
def list_command(run: str | None, history: bool, json: Path | None) -> None:
    """List the labels and corrections: all, or those that apply to RUN."""
    labels = list_labels(load_run(run).record if run else None, history=history)
    if json:
        write_file(json, [to_json({"labels": labels.to_list()}).encode(), b"\n"])
    labels.show(create_console(json))


@labels_command.command("undo")
@click.argument("revision", type=click.IntRange(1, 2**53))
@_by_flag
def undo_command(revision: int, by: str | None) -> None:
    """Restore a label or correction to its value before REVISION, which `labels list` shows."""
    with Store() as store:
        label = store.labels.undo(revision, resolve_reviewer(by))
    print_message(
        f"{label.case_id}, {label.metric or label.kind}: {format_label_value(label)}, by {label.by}", result=True
    )


@labels_command.command("export")
@click.argument("run", default="last")
@_metric_flag("Whose passing labels approve an answer; repeatable. [default: all but safety]")
@click.option("--all", "every_case", is_flag=True, help="Include the cases that nobody reviewed, as they are.")
@click.option("-o", "--output", type=OutputPath(), required=True, metavar="FILE", help="*.evalset.json or *.jsonl.")
def export_command(run: str, metrics: Sequence[str], every_case: bool, output: Path) -> None:
    """Write the corrected references and approved answers as an eval set."""
    check_cases_path(output)
    cases = load_run(run).ground_truth(metrics, every_case=every_case)
    cases.save(output)
    print_message(f"Wrote {pluralize(len(cases), 'case')} to {output}.")


@click.command("calibrate")
@click.argument("run", default="last")
@_metric_flag("Repeatable. [default: each that has labels]")
@click.option("--all", "show_all", is_flag=True, help="Print every disagreement.")
@view_flags
def calibrate_command(run: str, metrics: Sequence[str], show_all: bool, **file_options: Any) -> None:
    """Compare a run's scores with human labels, and correct its means for the judge's bias.

    Only the labels of a random sample enter the correction. `shinsa labels queue RUN --random` draws one.
    """
    report = calibrate(run, metrics)
    report_view(report, file_options, show_all=show_all)

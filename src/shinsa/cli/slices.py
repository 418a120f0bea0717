"""`shinsa slices` and `shinsa statement`."""

from collections.abc import Callable, Sequence
from typing import Any

import click

from shinsa.api.run import load_run
from shinsa.cli.common.flags import view_flags
from shinsa.cli.common.output import print_message, report_view


def _by_flag[F: Callable[..., Any]](default: str) -> Callable[[F], F]:
    return click.option(
        "--by", multiple=True, metavar="tag|rubric|set|COLUMN", help=f"Repeatable. [default: {default}]"
    )


@click.command("slices")
@click.argument("run", default="last")
@_by_flag("tags, rubrics, sets and columns with few values")
@view_flags
def slices_command(run: str, by: Sequence[str], **flags: Any) -> None:
    """Break a run's scores down, and find the slices that are significantly weaker."""
    report_view(load_run(run).slices(by), flags)


@click.command("statement")
@click.argument("run", default="last")
@_by_flag("tag")
@click.option("--metric", metavar="NAME", help="State the conditions in this metric. [default: the pass rate]")
@click.option("--title", help="The product's name. [default: the agent's or the run's]")
@view_flags
def statement_command(run: str, by: Sequence[str], metric: str | None, title: str | None, **flags: Any) -> None:
    """Write a quality statement for a customer: figures by condition, with intervals, method and limits.

    It quotes no case, and its HTML prints on one A4 page.
    """
    report = load_run(run).statement(by, metric=metric, title=title)
    report_view(report, flags)
    if not report.statement.conditions:
        print_message("No conditions are stated. Tag the cases, or name a column with --by.")

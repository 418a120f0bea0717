"""`shinsa audit`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from shinsa.api.ground_truth.audit import are_run_references, audit
from shinsa.cli import NOT_SCORED
from shinsa.cli.common.flags import (
    batch_flag,
    config_flag,
    max_cost_flag,
    media_flag,
    no_cache_flag,
    view_flags,
    votes_flag,
)
from shinsa.cli.common.output import announce_run, install_signal_handlers, report_view
from shinsa.cli.eval import set_up_logging


@click.command("audit")
@click.argument("data", metavar="DATA... | RUN...", nargs=-1, required=True)
@click.option("--metric", "metrics", multiple=True, metavar="NAME[=THRESHOLD]", help="The labelled metric.")
@click.option("--judge", multiple=True, metavar="MODEL", help="Repeat it to compare judges.")
@click.option("--label-column", default="label", show_default=True, metavar="COLUMN")
@click.option("--positive", multiple=True, metavar="VALUE", help="A class name that means a pass; repeatable.")
@config_flag
@votes_flag
@click.option("--name", help="A name for the run. With several judges: NAME-1, NAME-2 and so on.")
@batch_flag
@max_cost_flag
@no_cache_flag
@media_flag
@click.option("--all", "show_all", is_flag=True, help="Print every disagreement.")
@view_flags
def audit_command(data: Sequence[str], show_all: bool, no_cache: bool, **flags: Any) -> None:
    """Measure a judge, or a computed metric, against labelled rows.

    DATA is a table of recorded answers with a column of labels: true/false, 1/0, pass/fail, yes/no, OK/NG, ○/×,
    はい/いいえ, or grades. The judge never sees the labels. RUN is a stored run whose rows have them. It exits 3
    while rows wait for batch results or ended in an error, and otherwise 0.
    """
    set_up_logging(None)
    install_signal_handlers()
    file_options = {name: flags.pop(name) for name in ("json", "html", "language")}
    source: Any = data[0]
    if len(data) > 1:
        source = data if are_run_references(data) else [Path(name) for name in data]
    report = audit(source, use_cache=not no_cache, on_start=announce_run, **flags)
    report_view(report, file_options, show_all=show_all)
    if not report.audit.complete:
        raise click.exceptions.Exit(NOT_SCORED)

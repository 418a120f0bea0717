"""`shinsa advise`."""

from typing import Any

import click
from click.core import ParameterSource

from shinsa.api.advice import advise
from shinsa.cli import NOT_SCORED
from shinsa.cli.common.flags import max_cost_flag, view_flags
from shinsa.cli.common.output import announce_run, install_signal_handlers, report_view
from shinsa.cli.eval import set_up_logging


@click.command("advise")
@click.argument("run", default="last")
@click.option("--judge", metavar="MODEL", help="The model that writes the edits. [default: the run's judge]")
@click.option("--no-judge", is_flag=True, help="Group failures by rules, without calling a model.")
@click.option("--try", "try_edits", is_flag=True, help="Test the edits on cases that the advice did not see.")
@click.option(
    "--holdout",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.5,
    show_default=True,
    help="With --try: the fraction of cases to test on.",
)
@click.option("--seed", type=int, default=0, help="With --try: the seed that selects the held-out cases.")
@click.option("--agent", metavar="AGENT", help="With --try: the agent. [default: the run's]")
@max_cost_flag
@click.option("--all", "show_all", is_flag=True, help="Print every cause.")
@view_flags
def advise_command(run: str, judge: str | None, no_judge: bool, show_all: bool, **flags: Any) -> None:
    """Group a run's failures by cause, and propose edits to the instruction and the tools' descriptions.

    It never changes your files. --try holds cases out before the advice is written, then runs the agent on them
    twice, with and without the edits. Its tools are executed, as in `shinsa eval`.
    """
    if judge and no_judge:
        raise click.UsageError("Pass either --judge or --no-judge, not both.")
    for name in () if flags["try_edits"] else ("holdout", "seed", "agent"):
        if click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT:
            raise click.UsageError(f"--{name} requires --try.")
    set_up_logging(None)
    install_signal_handlers()
    file_options = {name: flags.pop(name) for name in ("json", "html", "language")}
    report = advise(run, judge=False if no_judge else judge, on_start=announce_run, **flags)
    report_view(report, file_options, show_all=show_all)
    if report.advice.trial and not report.advice.trial.complete:
        raise click.exceptions.Exit(NOT_SCORED)

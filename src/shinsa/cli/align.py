"""`shinsa align` and `shinsa guidelines`."""

from pathlib import Path
from typing import Any

import click

from shinsa.alignment.report import format_guidelines, format_version
from shinsa.api.ground_truth import guidelines
from shinsa.api.ground_truth.alignment import align_judge
from shinsa.cli import NOT_SCORED
from shinsa.cli.common.flags import OutputPath, batch_flag, file_flag, max_cost_flag
from shinsa.cli.common.output import print_message

_agent_flag = click.option("--agent", metavar="NAME", help="Needed if several agents have guidelines for METRIC.")
_version_flag = click.option("--version", type=click.IntRange(1), help="[default: the active one]")


@click.command("align")
@click.argument("run")
@click.option("--metric", "metrics", multiple=True, metavar="NAME", help="Align only this metric; repeatable.")
@click.option("--agent", metavar="NAME", help="The name to store the guidelines under. [default: from the run]")
@click.option("--seed", type=int, help="Selects the held-out folds. [default: 0]")
@batch_flag
@click.option(
    "--batch-results",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The results of the last batch file; repeatable.",
)
@click.option("--no-batch", is_flag=True, help="Call the judge, although the run used batch files.")
@max_cost_flag
@file_flag("json", "the results as JSON")
def align_command(run: str, json: Path | None, batch: Path | None, no_batch: bool, **flags: Any) -> None:
    """Learn guidelines for a run's judge from reviewers' labels and notes.

    For each judged metric that has labels, it writes a few guidelines and examples, and measures agreement before and
    after on labels that it did not learn from. If the gain is significant, later runs of this agent use them.
    `shinsa guidelines` shows and edits them.

    It exits 3 while requests wait for batch results or after a judge error, and otherwise 0, adopted or not.
    """
    if batch and no_batch:
        raise click.UsageError("Pass either --batch or --no-batch, not both.")
    report = align_judge(run, batch=False if no_batch else batch, **flags)
    if json:
        report.save(json=json)
    print_message(str(report), result=json != Path("/dev/stdout"))
    if not report.complete:
        raise click.exceptions.Exit(NOT_SCORED)


@click.group("guidelines")
def guidelines_command() -> None:
    """Read, edit and switch the guidelines that `shinsa align` learned. No version is ever changed or deleted."""


@guidelines_command.command("list")
def list_versions() -> None:
    """List every version."""
    lines = [format_version(version, is_active=is_active) for version, is_active in guidelines.list_guidelines()]
    print_message(
        "\n".join(lines) or "No guidelines are stored. `shinsa align RUN` learns them from labels.", result=True
    )


@guidelines_command.command("show")
@click.argument("metric")
@_version_flag
@_agent_flag
def show_version(metric: str, version: int | None, agent: str | None) -> None:
    """Print a version's guidelines and examples."""
    stored, is_active = guidelines.load_guidelines(metric, version, agent=agent)
    print_message(
        "\n".join([format_version(stored, is_active=is_active), *format_guidelines(stored.alignment)]), result=True
    )


@guidelines_command.command("export")
@click.argument("metric")
@click.option("-o", "--output", required=True, type=OutputPath(), metavar="FILE", help="The JSON file to write.")
@_version_flag
@_agent_flag
def export_version(metric: str, output: Path, version: int | None, agent: str | None) -> None:
    """Write a version to a file that you can edit and import."""
    guidelines.export_guidelines(metric, output, version, agent=agent)
    print_message(f"Wrote {output}. After editing it, run: shinsa guidelines import {output}")


@guidelines_command.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def import_version(file: Path) -> None:
    """Store FILE as a new version, and activate it."""
    print_message(format_version(guidelines.import_guidelines(file), is_active=True), result=True)


@guidelines_command.command("use")
@click.argument("metric")
@click.argument("version", type=click.IntRange(1))
@_agent_flag
def activate_version(metric: str, version: int, agent: str | None) -> None:
    """Activate VERSION, for example an earlier one."""
    guidelines.activate_guidelines(metric, version, agent=agent)
    print_message(f"Later runs use version {version} of the guidelines for {metric}.", result=True)


@guidelines_command.command("off")
@click.argument("metric")
@_agent_flag
def deactivate_version(metric: str, agent: str | None) -> None:
    """Use no guidelines for METRIC in later runs."""
    guidelines.activate_guidelines(metric, None, agent=agent)
    print_message(
        f"Later runs use no guidelines for {metric}. `shinsa guidelines use` activates a version again.", result=True
    )

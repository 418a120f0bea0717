"""`shinsa rubrics` and `shinsa draft`."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from rich.console import Console

from shinsa.api.cases import Cases, check_cases_path
from shinsa.api.generation import generate_cases, generate_rubrics
from shinsa.cli.common.flags import OutputPath, combine_flags, judge_flag, max_cost_flag, media_flag
from shinsa.cli.common.output import print_message
from shinsa.core import InputError

save_flags = combine_flags(
    click.option(
        "-o",
        "--output",
        type=OutputPath(may_replace_input=True),
        metavar="FILE",
        help="Save the cases as *.evalset.json or *.jsonl.",
    ),
    click.option("--overwrite", is_flag=True, help="Replace the output file if it exists."),
)


@click.command("rubrics")
@click.argument("data")
@click.option("--agent", help="The agent whose instructions and tools the rubrics come from. It is not run.")
@click.option("--metric", "metrics", multiple=True, metavar="NAME", help="An adaptive metric; repeatable.")
@judge_flag
@click.option("--fresh-rubrics", "fresh", is_flag=True, help="Regenerate rubrics instead of reusing stored ones.")
@max_cost_flag
@media_flag
@save_flags
def rubrics_command(data: str, metrics: Sequence[str], output: Path | None, overwrite: bool, **options: Any) -> None:
    """Write rubrics for each case of DATA. Later runs reuse them. To edit them, save them with --output."""
    _check_output(output, overwrite)
    with warnings.catch_warnings(record=True) as caught_warnings:
        cases = generate_rubrics(data, metrics, **options)
    _save_and_print(cases, output)
    for warning in caught_warnings:
        if warning.filename == __file__:
            print_message(str(warning.message))


@click.command("draft")
@click.argument("agent")
@click.option("--count", type=click.IntRange(1), default=10, show_default=True)
@click.option("--scenarios", is_flag=True, help="Draft plans for a simulated user instead of single prompts.")
@click.option("--guidance", default="", help="What the cases should focus on.")
@click.option("--language", help="The prompts' language. [default: that of the agent's instruction]")
@judge_flag
@save_flags
def draft_command(agent: str, output: Path | None, overwrite: bool, **options: Any) -> None:
    """Draft cases from an agent's instructions and tools. The agent is not run."""
    _check_output(output, overwrite)
    _save_and_print(generate_cases(agent, **options), output)


def _check_output(output: Path | None, overwrite: bool) -> None:
    if output:
        check_cases_path(output)
        if output.exists() and not overwrite:
            raise InputError(f"{output} exists, and may contain your edits. Pass --overwrite to replace it.")


def _save_and_print(cases: Cases, output: Path | None) -> None:
    if output:
        cases.save(output, overwrite=True)  # `_check_output` has required --overwrite.
    cases.print(Console())
    if output:
        print_message(f"Saved {len(cases)} case(s) to {output}.")

"""Flags that several commands share."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from shinsa.core.output_guard import declare_outputs


class OutputPath(click.Path):
    """An output path, validated while parsing so that an error is reported before a long run.

    The command then refuses to read that file, unless `may_replace_input` is set.
    """

    def __init__(self, *, is_directory: bool = False, may_replace_input: bool = False) -> None:
        super().__init__(dir_okay=is_directory, writable=True, readable=False, path_type=Path)
        self._may_replace_input = may_replace_input

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path = super().convert("/dev/stdout" if value == "-" else value, param, ctx)
        assert isinstance(path, Path)
        parent = next(directory for directory in path.absolute().parents if directory.exists())
        if not (path.exists() or (parent.is_dir() and os.access(parent, os.W_OK))):
            self.fail(f"cannot write in {parent}.", param, ctx)
        if path.is_file() and (path.suffix == ".py" or path.name == ".env"):
            self.fail(f"{path} is a source file, and the output would replace it.", param, ctx)
        if ctx and param and not self.dir_okay and not path.is_relative_to("/dev"):
            first_param = ctx.meta.setdefault("output_paths", {}).setdefault(path.resolve(), param)
            if first_param is not param:
                self.fail(f"{path} is also the output of {first_param.opts[-1]}.", param, ctx)
        if ctx and not self._may_replace_input:
            ctx.find_root().with_resource(declare_outputs(path))
        return path


def combine_flags[F: Callable[..., Any]](*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def file_flag[F: Callable[..., Any]](name: str, description: str) -> Callable[[F], F]:
    return click.option(f"--{name}", type=OutputPath(), metavar="FILE", help=f"Write {description}.")


language_flag = click.option(
    "--language", type=click.Choice(["en", "ja"]), help="The HTML's language. [default: SHINSA_LANG or en]"
)
judge_flag = click.option("--judge", metavar="MODEL", help="gemini-…, openai/NAME, anthropic/NAME or ollama/NAME.")
max_cost_flag = click.option(
    "--max-cost", type=click.FloatRange(0), metavar="USD", help="Stop before the models cost more than this."
)
executor_flag = click.option(
    "--executor",
    type=click.Choice(["local", "ray"]),
    default="local",
    help="Run on this machine, or on the Ray cluster at RAY_ADDRESS.",
)
media_flag = click.option(
    "--allow-media",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A directory, besides the data's own, from which the data may read media.",
)

output_flags = combine_flags(
    file_flag("json", "the results as JSON"),
    file_flag("html", "a self-contained report"),
    file_flag("junit", "JUnit XML, for CI"),
    file_flag("csv", "one row per case"),
    click.option(
        "--adk-results", type=OutputPath(is_directory=True), metavar="DIR", help="Write results that ADK loads."
    ),
    language_flag,
    click.option("--print-detailed-results", "detailed", is_flag=True, help="Print every case in full."),
)

view_flags = combine_flags(
    file_flag("json", "the figures as JSON"), file_flag("html", "a page with plots"), language_flag
)

config_flag = click.option("--config-file-path", "--config", "config", metavar="FILE", help="An ADK EvalConfig.")
votes_flag = click.option(
    "--votes",
    type=click.IntRange(1, 32),
    help="Votes on each question. [default: 1, and more only for a fault; 5 for ADK's criteria]",
)
batch_flag = click.option(
    "--batch", type=OutputPath(is_directory=True), metavar="DIR", help="Write judge requests as batch files."
)
no_cache_flag = click.option("--no-cache", is_flag=True, help="Call the judge again instead of reusing cached votes.")

scoring_flags = combine_flags(
    click.option("--metric", "metrics", multiple=True, metavar="NAME[=THRESHOLD]", help="A metric; repeatable."),
    config_flag,
    judge_flag,
    votes_flag,
    click.option("--name", help="A name for the run, usable wherever a RUN is."),
    batch_flag,
    click.option("--dry-run", is_flag=True, help="Estimate the judge's calls and cost. Calls nothing."),
    max_cost_flag,
    no_cache_flag,
    click.option("--no-corrections", is_flag=True, help="Ignore the references that reviewers corrected."),
    click.option("--alignment", metavar="AGENT", help="Use the guidelines that `shinsa align` learned for this agent."),
    click.option("--no-alignment", is_flag=True, help="Omit the guidelines that `shinsa align` learned."),
    click.option("--fresh-rubrics", is_flag=True, help="Regenerate adaptive rubrics instead of reusing stored ones."),
    media_flag,
    executor_flag,
    click.option(
        "--log-level",
        type=click.Choice(["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"], case_sensitive=False),
        help="Print the agent's and libraries' logs from this level.",
    ),
    output_flags,
)

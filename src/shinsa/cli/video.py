"""`shinsa video analyze` and `shinsa video export`."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

import click
from rich.console import Console

from shinsa.cli import NOT_SCORED
from shinsa.cli.common.flags import OutputPath, file_flag, max_cost_flag, media_flag
from shinsa.core import InputError
from shinsa.core.extras import require_extra
from shinsa.video import AGENTS

FILE_NAMES = ("steps.json", "manual.html", "manual.md", "manual.xlsx")
"""The steps are written first, because the other files can be regenerated from them."""


@click.group("video")
def video_command() -> None:
    """Turn videos of manual work into manuals."""


@video_command.command("analyze")
@click.argument("video")
@click.option("--agent", type=click.Choice(AGENTS), default="direct", show_default=True, help="One stage, or three.")
@click.option("--model", metavar="MODEL", help="A vision model. [default: SHINSA_VIDEO_MODEL or a small local one]")
@click.option("--judge", metavar="MODEL", help="A vision model that checks each step against its frames.")
@click.option("--prompt", default="", help="What the agent cannot see, such as the names of the parts.")
@click.option("--language", type=click.Choice(["en", "ja"]), help="[default: the prompt's, or SHINSA_LANG, or en]")
@click.option("--steps", type=click.Path(path_type=Path), metavar="FILE", help="Read the steps, and run no agent.")
@click.option("--title", help="The manual's title. [default: the video's name]")
@max_cost_flag
@click.option("-o", "--output", type=OutputPath(is_directory=True), metavar="DIR", help="[default: a new VIDEO_manual]")
@click.option("--overwrite", is_flag=True, help="Replace a manual that is in the output directory.")
@file_flag("json", "a copy of the steps as JSON")
def analyze_command(video: str, output: Path | None, overwrite: bool, json: Path | None, **options: Any) -> None:
    """Write the work in VIDEO as a manual in HTML, Markdown and xlsx, with uncertain steps marked for review."""
    require_extra("video", "`shinsa video`")
    from shinsa.api.video import analyze_video
    from shinsa.cli.common.output import create_console, print_message
    from shinsa.video.manual.exports import write_manual

    output_directory = _resolve_output_directory(video, output, overwrite)
    with Console(stderr=True).status("Analyzing the video"):
        analysis = analyze_video(video, **options)
    analysis.save(*(output_directory / name for name in FILE_NAMES))
    if json:
        write_manual(analysis.manual, json, analysis.language, ".json")
    analysis.print(create_console(json))
    print_message(f"Wrote {', '.join(FILE_NAMES)} to {output_directory}.")
    if any(review_flag.kind == "unjudged" for entry in analysis.manual.entries for review_flag in entry.review_flags):
        raise SystemExit(NOT_SCORED)


@video_command.command("export")
@click.argument("source", metavar="RUN|FILE")
@click.option("-o", "--output", type=OutputPath(), required=True, metavar="FILE", help="The workbook, *.xlsx.")
@click.option("--answers", is_flag=True, help="Write the agent's steps instead of the true steps.")
@click.option("--language", type=click.Choice(["en", "ja"]), help="Of the headers. [default: SHINSA_LANG, or en]")
@click.option("--overwrite", is_flag=True, help="Replace the workbook if it exists.")
@media_flag
def export_command(
    source: str, output: Path, answers: bool, language: str | None, overwrite: bool, allow_media: Sequence[Path]
) -> None:
    """Write the true steps of a run or data file as a workbook with one row per step."""
    from shinsa.api.video import export_steps
    from shinsa.cli.common.output import print_message
    from shinsa.report.html import choose_language
    from shinsa.report.numbers import pluralize

    if output.suffix.lower() != ".xlsx":
        raise InputError(f"--output must end in .xlsx, not {output.name!r}.")
    if output.exists() and not overwrite:
        raise InputError(f"{output} exists, and may contain your edits. Pass --overwrite to replace it.")
    video_count = export_steps(
        source, output, answers=answers, language=choose_language(language), media_roots=allow_media
    )
    print_message(f"Wrote the steps of {pluralize(video_count, 'video')} to {output}.")


def _resolve_output_directory(video: str, output: Path | None, overwrite: bool) -> Path:
    """Returns the output directory. An existing manual may have a reviewer's edits, so it needs `overwrite`."""
    if output is None:
        names = (Path(f"{Path(video).stem}_manual{f'_{number}' if number > 1 else ''}") for number in count(1))
        return next(name for name in names if overwrite or not name.exists())
    if output.is_file():
        raise InputError(f"--output must be a directory; {output} is a file.")
    if not overwrite and (existing_file := next((name for name in FILE_NAMES if (output / name).exists()), None)):
        raise InputError(
            f"{output / existing_file} exists, and may contain your edits. Pass --overwrite to replace it."
        )
    return output

"""The cases, the agents and the tables of `shinsa demo video`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from shinsa.comparison import phrases
from shinsa.comparison.analysis import Comparison, Difference
from shinsa.core import InputError, Media, Message, Step, gettext_noop, to_json
from shinsa.demo import clips
from shinsa.demo.pixel_rules import PixelRules
from shinsa.formats.jsonfile import read_json
from shinsa.formats.media_files import guess_mime_type
from shinsa.formats.steps import read_steps, write_steps
from shinsa.report.terminal import Cell, escape_text, print_blocks, render_table, wrap_text
from shinsa.results.measures import is_undecided
from shinsa.store.database import get_media_cache_directory
from shinsa.video.agents.session import VideoSession
from shinsa.video.agents.stages import get_stages
from shinsa.video.metrics.work_quality import AXES

UNDECIDED_SYMBOL = "?"
SCRIPTED_MODEL_NOTE = Message(
    gettext_noop(
        "No model wrote these steps: both agents ran on the same scripted pixel rules, so this says nothing of which "
        "design is better. To find out, name a vision model with --model."
    )
)


def read_video_rows(directory: Path, language: str) -> list[dict[str, Any]]:
    """Returns a row for each video in `directory`. NAME.json beside NAME.mp4 holds its reference steps."""
    files = [path for path in sorted(directory.iterdir()) if not path.name.startswith(".")]
    rows = []
    for path in (path for path in files if guess_mime_type(path.name).startswith("video/")):
        row: dict[str, Any] = {"id": path.name, "prompt": clips.PROMPTS[language], "video": str(path.resolve())}
        if (reference_path := path.with_suffix(".json")).exists():
            row["reference_steps"] = write_steps(read_steps(read_json(reference_path), str(reference_path)))
        rows.append(row)
    if not rows:
        raise InputError(f"{directory}: has no video, such as an mp4, mov or webm file.")
    return rows


def build_model_agent(kind: str, model: str | None, language: str) -> Any:
    if not find_spec("google.adk"):
        raise InputError("The agents need ADK to run on a model. Install it with: pip install 'shinsa[adk]'")
    from shinsa.video.agents.adk import make_agent

    return make_agent(kind, model, language)


def build_scripted_agent(kind: str, language: str) -> Any:
    """Returns an agent function that runs the stages of agent `kind` on the scripted model."""

    async def agent(prompt: str, media: list[Media]) -> str:
        session = VideoSession(
            video=media[0],
            model=PixelRules(),
            language=language,
            request=prompt,
            cache_directory=get_media_cache_directory(),
        )
        steps: list[Step] = []
        for stage in get_stages(kind):
            steps = await stage.run(session, steps)
        return to_json({"steps": write_steps(steps)})

    agent.__name__ = kind
    return agent


def print_tables(console: Console, comparison: Comparison) -> None:
    """Prints the comparison's second run as A and its first as B, so that differences are A minus B."""
    label_b, label_a = phrases.get_run_labels(comparison)
    paired_metrics = [metric for metric in comparison.metrics.values() if metric.pairs]
    is_judged = any(metric.info.name == "work_quality" for metric in paired_metrics)
    primary = comparison.metrics.get("work_quality" if is_judged else "step_f1")
    other_names = (
        [f"work_{axis}" for axis in AXES]
        if is_judged
        else [metric.info.name for metric in paired_metrics if metric is not primary]
    )
    axes = {name.partition("_")[2]: comparison.metrics[name] for name in other_names}
    case_table = _build_case_table(console, comparison, primary, axes) if primary and primary.pairs else []
    metric_rows: list[list[Cell]] = []
    for metric in paired_metrics:
        first, second, *difference = phrases.format_estimates(metric)
        metric_rows.append(
            [metric.info.name + " ↓" * metric.info.lower_is_better, second, first, *difference, metric.verdict]
        )
    notes = [phrases.build_headline(comparison), *phrases.list_next_steps(comparison)[:1], *comparison.notes]
    print_blocks(
        console,
        [escape_text(f"A is {label_a}, and B is {label_b}.", "bold")],
        case_table,
        render_table(console.width, ["metric", "A", "B", "A − B", "interval", "A is"], metric_rows)
        if metric_rows
        else [],
        [line for note in notes for line in wrap_text(console, str(note))],
    )


def _build_case_table(
    console: Console, comparison: Comparison, primary: Difference, axes: dict[str, Difference]
) -> list[Text]:
    """Returns a row for each case: `primary` in both runs, and the differences in `primary` and `axes`."""
    columns = (primary, *axes.values())
    rows = []
    for case in sorted(comparison.cases, key=lambda case: case.results[0].id):
        row = [case.results[0].id]
        for value, result in zip(case.values.get(primary.info.name, (None, None)), case.results, strict=True):
            row.insert(
                1,
                UNDECIDED_SYMBOL
                if is_undecided(primary.info, result)
                else phrases.format_metric_value(value, primary.info),
            )
        for column in columns:
            has_undecided = any(is_undecided(column.info, result) for result in case.results)
            difference = phrases.format_difference(case.differences.get(column.info.name), primary.info)
            row.append(UNDECIDED_SYMBOL if has_undecided else difference)
        rows.append(row)
    header = [f"{primary.info.name} by case", "A", "B", "A − B", *axes]
    if any(UNDECIDED_SYMBOL in row for row in rows):
        legend = f"{UNDECIDED_SYMBOL} is undecided: only a judge can tell whether two texts name the same step."
        return [*render_table(console.width, header, rows), *wrap_text(console, legend)]
    means = [phrases.format_metric_value(value, primary.info) for value in (primary.second, primary.first)]
    rows.append(["mean", *means, *(phrases.format_difference(column.difference, primary.info) for column in columns)])
    return render_table(console.width, header, rows)

"""Slices in the terminal, as JSON and as rows."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import asdict
from rich.console import Console
from rich.text import Text

from shinsa.core import Message, RunRecord, gettext_noop
from shinsa.report import numbers
from shinsa.report.terminal import Cell, escape_text, print_blocks, render_table, wrap_text
from shinsa.results.measures import OPEN_RANGE_NOTE, PASS_RATE, format_metric_name
from shinsa.results.pages.explanations import truncate_line
from shinsa.results.slices.analysis import RUBRIC, Slice, SliceScore, Slicing

MAX_ROWS = 60
"""The row limit of one table. JSON and the DataFrame have all rows."""


def format_slice_value(slicing: Slicing, metric: str, number: float | None) -> str:
    return (
        numbers.format_percent(number)
        if metric in slicing.rates
        else numbers.format_value(number, slicing.metrics[metric])
    )


def format_mean(slicing: Slicing, metric: str, score: SliceScore) -> str:
    return numbers.format_mean(score, slicing.metrics[metric], as_rate=metric in slicing.rates)


def format_bounds(slicing: Slicing, metric: str, score: SliceScore) -> str:
    if metric in slicing.rates:
        return f"{numbers.format_percent(score.low)}–{numbers.format_percent(score.high)}"
    return numbers.format_interval(score.low, score.high)


def list_sliced_metrics(slicing: Slicing) -> list[str]:
    return [name for name in slicing.metrics if any(name in data_slice.scores for data_slice in slicing.slices)]


def compute_axis_limits(slicing: Slicing, metric: str) -> tuple[float, float]:
    """Returns a plot's axis limits: the metric's range or, if that is open or exceeded, twice the overall interval."""
    info, overall = slicing.metrics[metric], slicing.overall.scores[metric]
    limits = [limit for limit in (info.low, info.high) if limit is not None]
    if len(limits) == 2 and (overall.mean is None or limits[0] <= overall.mean <= limits[1]):
        return limits[0], limits[1]
    limits += [0, 2 * (overall.low or 0), 2 * (overall.high or overall.mean or 0)]
    return min(limits), max(limits)


def select_table_slices(slicing: Slicing, metric: str) -> tuple[list[Slice], int]:
    """Returns the slices of a metric's table and the number omitted. Weak slices have priority, then large ones."""
    scored = [data_slice for data_slice in slicing.slices if metric in data_slice.scores]
    ranked = sorted(
        scored, key=lambda data_slice: (not data_slice.scores[metric].weak, -data_slice.scores[metric].count)
    )
    selected_ids = set(map(id, ranked[:MAX_ROWS]))
    return [data_slice for data_slice in scored if id(data_slice) in selected_ids], len(scored) - len(selected_ids)


def describe_weak_slices(slicing: Slicing, pass_rate: str = PASS_RATE) -> list[Message]:
    notes = []
    for data_slice, metric in slicing.weak[:MAX_ROWS]:
        score = data_slice.scores[metric]
        if data_slice.by == RUBRIC:
            message = gettext_noop(
                "Rubric “%(name)s” of %(metric)s: %(mean)s against %(rest)s for the other rubrics (p %(p)s)."
            )
        else:
            message = gettext_noop(
                "%(by)s “%(name)s”: %(metric)s is %(mean)s against %(rest)s in the other cases (p %(p)s)."
            )
        mean, others_mean = format_mean(slicing, metric, score), format_slice_value(slicing, metric, score.rest)
        values = {"mean": mean, "rest": others_mean, "p": numbers.format_p_value(score.p or 0)}
        notes.append(
            Message(
                message,
                {
                    "by": data_slice.by,
                    "name": truncate_line(data_slice.name, 100),
                    "metric": format_metric_name(metric, pass_rate),
                    **values,
                },
            )
        )
    return notes


def list_slice_notes(slicing: Slicing) -> list[Message]:
    messages = []
    if not slicing.slices:
        messages.append(
            Message(gettext_noop("There is nothing to slice by. Give the cases tags, or a column with a few values."))
        )
    elif not slicing.weak:
        messages.append(
            Message(
                gettext_noop("No slice is weaker than chance explains. A small slice can be weak without showing it.")
            )
        )
    if slicing.slices and any(score.undecided for score in slicing.overall.scores.values()):
        message = gettext_noop(
            "A mean shown as a … b can end anywhere in that range once its undecided scores are settled. A slice is "
            "called weak only if it is weak however they are settled."
        )
        messages.append(Message(message))
    if slicing.slices and any(score.mean_range and score.low is None for score in slicing.overall.scores.values()):
        messages.append(Message(OPEN_RANGE_NOTE))
    if slicing.crashed:
        message = gettext_noop("Cases in which the agent crashed count as the worst score: %(count)s.")
        messages.append(Message(message, {"count": f"{slicing.crashed:,}"}))
    return messages


def _render_table(console: Console, slicing: Slicing, metric: str) -> list[Text]:
    def build_row(name: str, data_slice: Slice) -> list[Cell]:
        score = data_slice.scores[metric]
        errors = escape_text(f"{score.errors:,}", "yellow" if score.errors else "dim")
        mean = escape_text(format_mean(slicing, metric, score), "bold")
        undecided = [f"{score.undecided:,}"] if undecided_header else []
        weak = escape_text("weak" if score.weak else "", "red")
        return [
            name,
            mean,
            format_bounds(slicing, metric, score),
            f"{score.count + score.undecided:,}",
            *undecided,
            errors,
            weak,
        ]

    undecided_header = ["undecided"] if slicing.overall.scores[metric].undecided else []
    slices, omitted_count = select_table_slices(slicing, metric)
    rows = [
        build_row("all cases", slicing.overall),
        *(build_row(f"{data_slice.by}: {truncate_line(data_slice.name, 100)}", data_slice) for data_slice in slices),
    ]
    lines = render_table(
        console.width, (metric, "mean", "95% interval", "cases", *undecided_header, "errors", ""), rows
    )
    return lines + (
        [escape_text(f"… and {omitted_count:,} smaller slices, which --json holds.", "dim")] if omitted_count else []
    )


def print_slices(console: Console, slicing: Slicing) -> None:
    weak = [line for finding in describe_weak_slices(slicing) for line in wrap_text(console, str(finding), 2)]
    print_blocks(
        console,
        *(_render_table(console, slicing, metric) for metric in list_sliced_metrics(slicing)),
        [escape_text("Weaker than chance explains:", "bold red"), *weak] if weak else [],
        [line for message in list_slice_notes(slicing) for line in wrap_text(console, str(message))],
    )


def _serialize_scores(data_slice: Slice) -> dict[str, Any]:
    return {name: asdict(score) for name, score in data_slice.scores.items()}


def serialize_slices(run: RunRecord, slicing: Slicing) -> dict[str, Any]:
    return {
        "run": run.id,
        "crashed": slicing.crashed,
        "overall": _serialize_scores(slicing.overall),
        "weak": [
            {"by": data_slice.by, "name": data_slice.name, "metric": metric} for data_slice, metric in slicing.weak
        ],
        "slices": [asdict(data_slice) | {"scores": _serialize_scores(data_slice)} for data_slice in slicing.slices],
    }


def iter_slice_rows(slicing: Slicing) -> Iterator[dict[str, Any]]:
    for data_slice in slicing.slices:
        for metric, score in _serialize_scores(data_slice).items():
            yield {"by": data_slice.by, "slice": data_slice.name, "metric": metric, **score}

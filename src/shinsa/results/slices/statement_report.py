"""A quality statement in the terminal and as data."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import asdict
from rich.console import Console

from shinsa.report.terminal import escape_text, print_blocks, render_table, wrap_text
from shinsa.results.pages import overview
from shinsa.results.pages.explanations import truncate_line
from shinsa.results.slices.analysis import TAG
from shinsa.results.slices.statement import Condition, Statement
from shinsa.results.slices.terminal import format_bounds, format_mean


def format_condition_name(condition: Condition) -> str:
    data_slice = condition.data_slice
    return truncate_line(data_slice.name if data_slice.by == TAG else f"{data_slice.by}: {data_slice.name}", 100)


def _list_entries(statement: Statement) -> list[Condition]:
    """Returns the main metric's overall result, the conditions, then the other metrics' overall results."""
    main, *others = (Condition(statement.slicing.overall, name) for name in (statement.metric, *statement.others))
    return [main, *statement.conditions, *others]


def print_statement(console: Console, statement: Statement) -> None:
    slicing = statement.slicing
    rows = [
        (
            f"  {format_condition_name(entry)}" if entry.data_slice.by else entry.metric,
            format_mean(slicing, entry.metric, entry.score),
            format_bounds(slicing, entry.metric, entry.score),
            f"{entry.score.count + entry.score.undecided:,}",
        )
        for entry in _list_entries(statement)
    ]
    print_blocks(
        console,
        [escape_text(f"Quality statement: {statement.title}", "bold")],
        render_table(console.width, ("", "result", "95% interval", "cases"), rows),
        [
            line
            for message in (*statement.method, *statement.limits)
            for line in wrap_text(console, str(message), style="dim")
        ],
    )


def iter_statement_rows(statement: Statement) -> Iterator[dict[str, Any]]:
    for entry in _list_entries(statement):
        key_columns = {
            "metric": entry.metric,
            "by": entry.data_slice.by or None,
            "condition": entry.data_slice.name or None,
        }
        yield key_columns | {key: value for key, value in asdict(entry.score).items() if key not in ("rest", "p")}


def serialize_statement(statement: Statement) -> dict[str, Any]:
    return {
        "run": statement.run.id,
        "title": statement.title,
        "date": overview.get_start_time(statement.run).date().isoformat(),
        "cases": statement.slicing.overall.cases,
        "figures": list(iter_statement_rows(statement)),
        "method": list(map(str, statement.method)),
        "limits": list(map(str, statement.limits)),
    }

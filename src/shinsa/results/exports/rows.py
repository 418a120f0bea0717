"""A run as a table with one row per case."""

import csv
import io
import re
from collections.abc import Iterator
from typing import Any

from shinsa.core import CaseResult, RunRecord, Score, Status, to_json
from shinsa.results.pages.explanations import format_call, list_case_causes, truncate_text
from shinsa.results.pages.overview import select_representative_attempt

CASE_COLUMNS = (
    "id", "set", "status", "undecided", "reason", "tags", "prompt", "response", "reference", "calls", "repeats",
)  # fmt: skip
MAX_CELL_LENGTH = 32_000
"""Excel holds 32,767 characters in a cell, and spills the rest into new rows."""

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")


def _describe_undecided(result: CaseResult) -> list[str]:
    if not result.is_undecided:
        return []
    return [f"Undecided: {', '.join(n for n, score in result.scores.items() if score.status is Status.UNDECIDED)}."]


def _get_case_cells(result: CaseResult) -> tuple[Any, ...]:
    case = select_representative_attempt(result).case
    return (
        result.id,
        result.suite,
        result.status.value,
        result.is_undecided,
        " ".join(list_case_causes(result) + _describe_undecided(result)),
        ", ".join(case.tags),
        case.prompt,
        case.turns[-1].response if case.turns else None,
        "\n".join(case.references) or None,
        "\n".join(map(format_call, case.calls)),
        len(result.attempts),
    )


def _get_optional_cells(name: str, score: Score) -> dict[str, Any]:
    """Returns the cells whose columns exist only in a run where some score has them."""
    cells = {"doubt": score.doubt, "remarks": "\n".join(score.remarks) or None, "settled_by": score.settled_by}
    return {f"{name}/{field}": cell for field, cell in cells.items() if cell is not None}


def iter_result_rows(run: RunRecord) -> Iterator[dict[str, Any]]:
    """Yields rows with identical keys: `CASE_COLUMNS`, each metric's value, status and reason, and the data columns."""
    metrics = dict.fromkeys([*run.metrics, *(name for result in run.results for name in result.scores)])
    score_keys = {
        name: (f"{name}/value" if name in CASE_COLUMNS else name, f"{name}/status", f"{name}/reason")
        for name in metrics
    }
    optional_cells = [
        {
            key: cell
            for name, score in result.scores.items()
            if score.doubt is not None or score.remarks or score.settled_by
            for key, cell in _get_optional_cells(name, score).items()
        }
        for result in run.results
    ]
    optional_keys = sorted({key for cells in optional_cells for key in cells})
    reserved_keys = {*CASE_COLUMNS, *optional_keys, *(key for keys in score_keys.values() for key in keys)}
    data_keys = {
        name: f"data/{name}" if name in reserved_keys else name
        for result in run.results
        for name in result.case.columns
    }
    for result, cells in zip(run.results, optional_cells, strict=True):
        row = dict(zip(CASE_COLUMNS, _get_case_cells(result), strict=True))
        for name, (value_key, status_key, reason_key) in score_keys.items():
            score = result.scores.get(name)
            row[value_key], row[status_key], row[reason_key] = (
                (score.value, score.status.value, score.reason) if score else [None] * 3
            )
        row.update((key, cells.get(key)) for key in optional_keys)
        row.update((key, result.case.columns.get(name)) for name, key in data_keys.items())
        yield row


def escape_spreadsheet_cell(value: Any) -> Any:
    """Keeps numbers, and puts an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(value, dict | list):
        value = to_json(value)
    if not isinstance(value, str):
        return value
    value = truncate_text(value, MAX_CELL_LENGTH)
    return f"'{value}" if _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value


def iter_csv_chunks(run: RunRecord) -> Iterator[bytes]:
    """Yields the rows as CSV, after a byte order mark, without which Japanese Excel reads the file as Shift_JIS."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)

    def encode_row(cells: Any) -> bytes:
        buffer.seek(0)
        buffer.truncate()
        writer.writerow(map(escape_spreadsheet_cell, cells))
        return buffer.getvalue().encode(errors="replace")

    yield "\ufeff".encode()
    if not run.results:
        yield encode_row(CASE_COLUMNS)
    for index, row in enumerate(iter_result_rows(run)):
        if not index:
            yield encode_row(row)
        yield encode_row(row.values())

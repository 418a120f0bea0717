"""Escaped terminal text, and tables that never truncate a name or a number."""

import re
import textwrap
from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from shinsa.report.control_characters import escape_control_characters

STYLES = {
    "passed": "green",
    "failed": "red",
    "undecided": "magenta",
    "inconclusive": "yellow",
    "waiting": "cyan",
    "error": "yellow",
    "skipped": "dim",
}
COLUMN_GAP = 2
MIN_WRAP_WIDTH = 50
"""Keeps a metric's name on one line, however narrow the terminal is."""

_LINE_PREFIX = re.compile(r"^ *(\w{1,8}: +)?", re.ASCII)

Cell = str | Text


def escape_text(content: str, style: str = "") -> Text:
    """Returns `content` as text in which rich markup and escape sequences have no effect."""
    return Text(escape_control_characters(content), style)


def _wrap_line(console: Console, line: str, width: int) -> list[str]:
    """Japanese may break anywhere. Other text breaks at spaces only, so that names and paths can be copied."""
    if cell_len(line) > len(line):
        return [part.plain.rstrip() for part in Text(line).wrap(console, width, overflow="fold")]
    return textwrap.wrap(line, width, break_long_words=False, break_on_hyphens=False)


def wrap_text(console: Console, content: str, indent: int = 0, style: str = "") -> list[Text]:
    """Wraps each line under its own indentation, and under its text where it starts with a short label."""
    lines = []
    for line in escape_control_characters(content).expandtabs(4).split("\n"):
        line = " " * indent + line
        if cell_len(line) <= console.width:
            lines.append(Text(line, style))
            continue
        body = _LINE_PREFIX.sub("", line)
        prefix = line.removesuffix(body)
        for part in _wrap_line(console, body, max(console.width - len(prefix), MIN_WRAP_WIDTH)):
            lines.append(Text(prefix + part, style))
            prefix = " " * len(prefix)
    return lines


def render_table(
    width: int, header: Sequence[str], rows: Iterable[Sequence[Cell]], *, left_aligned: int = 1
) -> list[Text]:
    """Lays out a table whose first `left_aligned` columns are left-aligned.

    A first cell that would push the other columns past `width` is put on a separate line.
    """
    table = [[escape_text(title, "dim") for title in header]]
    table += [[escape_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    widths = [max(cell.cell_len for cell in column) for column in zip(*table, strict=True)]
    available_width = width - sum(widths[1:]) - COLUMN_GAP * (len(widths) - 1)
    widths[0] = max((row[0].cell_len for row in table if row[0].cell_len <= available_width), default=0)
    lines = []
    for row in table:
        if row[0].cell_len > widths[0]:
            lines.append(row[0])
            row[0] = Text()
        cells = []
        for index, cell in enumerate(row):
            padding = " " * (widths[index] - cell.cell_len)
            cells.append(Text.assemble(cell, padding) if index < left_aligned else Text.assemble(padding, cell))
        lines.append(Text(" " * COLUMN_GAP).join(cells))
        lines[-1].rstrip()
    return lines


def print_blocks(console: Console, *blocks: Sequence[Text]) -> None:
    """Prints the non-empty blocks, separated by blank lines. It prints once, as a notebook makes an output per call."""
    console.print(Text("\n\n").join(Text("\n").join(block) for block in blocks if block), soft_wrap=True)

"""Converts tables and traces of prompts and recorded responses to suites."""

import gc
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from shinsa.core import Case, InputError, Message, Suite, Turn, gettext_noop
from shinsa.core.messages import get_error_message
from shinsa.core.reasoning import separate_case_reasoning
from shinsa.formats.files import is_url, redact_url
from shinsa.formats.media_files import MediaResolver
from shinsa.formats.readers import DataSource, read_source
from shinsa.formats.step_files.reader import group_steps, open_case_table
from shinsa.formats.tables.case_ids import CaseIdAssigner
from shinsa.formats.tables.cells import as_text
from shinsa.formats.tables.columns import CANONICAL_NAMES, ColumnMapping
from shinsa.formats.tables.row_turns import RowContext
from shinsa.formats.tables.rows import read_row
from shinsa.formats.tables.spreadsheets import normalize_column_name
from shinsa.formats.tables.table import Table, open_document, open_items
from shinsa.formats.tables.vertex_rows import is_messages
from shinsa.formats.traces.cases import read_traces
from shinsa.formats.traces.spans import has_spans

_CASE_COLUMNS = ("prompt", "response", "reference")

_ROW_LOCATIONS = {
    "row": gettext_noop("%(name)s, row %(number)s"),
    "line": gettext_noop("%(name)s, line %(number)s"),
    "item": gettext_noop("%(name)s, item %(number)s"),
}


def read_data(source: Any, *, media_roots: Sequence[Path] = (), for_agent: bool = False) -> Suite:
    """Reads a path or URL, a DataFrame, or an iterable of prompts, rows and cases.

    With `for_agent`, an agent will produce the responses, so a conversation's last user message is its prompt.
    """
    data_source = DataSource(source, media_roots, recorded=False if for_agent else None)
    result = read_source(data_source)
    return result if isinstance(result, Suite) else convert_items(result, data_source)


def convert_items(items: list[Any], source: DataSource) -> Suite:
    """Converts the rows, prompts or cases that a reader returned for `source`."""
    return read_opened_table(open_items(items, redact_url(source.location) or "data"), source)


class TableReader:
    """Reads tables and traces. It accepts every source, so it is the last reader."""

    def can_read(self, source: DataSource) -> bool:
        return True

    def read_cases(self, source: DataSource) -> Suite:
        with _convert_row_locations(redact_url(source.location.removeprefix("file://")) or "data"):
            table = open_case_table(source)
        return read_opened_table(table, source)


TABLE_READER = TableReader()


def read_opened_table(table: Table, source: DataSource) -> Suite:
    for_agent = source.recorded is False
    if source.location:
        return _read_file(table, source.media_roots, for_agent)
    return _fill_suite(table, Suite("data"), MediaResolver(None, None), for_agent)


def read_document(data: Any, source: str, *, media_roots: Sequence[Path] = (), for_agent: bool = False) -> Suite:
    """Reads JSON that was parsed from the file `source`: rows, rows under a key, one row, or traces."""
    data_source = DataSource(source, media_roots, recorded=False if for_agent else None)
    with _convert_row_locations(source):
        table = group_steps(open_document(data, source, CANONICAL_NAMES), data_source)
    return _read_file(table, media_roots, for_agent)


def _read_file(table: Table, media_roots: Sequence[Path], for_agent: bool) -> Suite:
    if is_url(table.name):
        media = MediaResolver(None, media_roots, table.name.rpartition("/")[0])
        return _fill_suite(table, Suite(table.name, source=table.name), media, for_agent)
    path = Path(table.name).expanduser().absolute()
    working_directory = Path.cwd()
    suite = Suite(
        Path(os.path.relpath(path, working_directory) if path.is_relative_to(working_directory) else path).as_posix(),
        source=str(path),
    )
    return _fill_suite(table, suite, MediaResolver(path.parent, media_roots), for_agent)


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disables the garbage collector. Cases have no reference cycles, and scanning them takes a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@pause_garbage_collection()
def _fill_suite(table: Table, suite: Suite, media: MediaResolver, for_agent: bool) -> Suite:
    with _convert_row_locations(table.name):
        items = list(table.items)
    if not items:
        raise InputError(Message(t"{table.name}: has no rows."))
    is_row = _has_case_columns(items[0][1])
    if not is_row and has_spans(items[0][1]):
        suite.cases = read_traces(items, table.name, table.notes)
    else:
        if not is_row and len(items) > 1 and is_messages(messages := [item for _, item in items]):
            items = [(table.name, messages)]
        with _convert_row_locations(table.name):
            suite.cases = _read_rows(items, table, RowContext(table.name, media, table.typed, for_agent))
    suite.notes = table.notes
    return suite


@contextmanager
def _convert_row_locations(name: str) -> Iterator[None]:
    """Makes the row locations in an InputError translatable. Building a message for every valid row would be slow."""
    try:
        yield
    except InputError as error:
        text = get_error_message(error)
        pattern = re.escape(name) + r"(?:, sheet (.+?))?, (row|line|item) (\d+)"
        # Replace the longest match first, because `row 2` is a prefix of `row 20`.
        for match in sorted(re.finditer(pattern, text), key=lambda match: -len(match[0])):
            title, kind, number = match.groups()
            values = {"name": Message(t"{name}, sheet {title}") if title else name, "number": number}
            text = text.replace(match[0], Message(_ROW_LOCATIONS[kind], values))
        error.args = (text,)
        raise


def _read_rows(items: list[tuple[str, Any]], table: Table, context: RowContext) -> list[Case]:
    names = dict.fromkeys(chain.from_iterable(item for _, item in items if isinstance(item, dict)))
    column_mapping = ColumnMapping(
        names,
        [item for _, item in items if isinstance(item, dict)],
        table.name,
        typed=table.typed,
        for_agent=context.for_agent,
    )
    assigner = CaseIdAssigner(names, for_agent=context.for_agent)
    items.reverse()
    while items:
        location, item = items.pop()  # frees each row after its conversion
        if isinstance(item, Case):
            assigner.add_case(separate_case_reasoning(item))
        elif isinstance(item, dict):
            assigner.add_row(read_row(*column_mapping.split_row(item, location), location, context), location)
        elif isinstance(item, list):
            assigner.add_row(read_row({"messages": item}, {}, location, context), location)
        else:
            assigner.add_row(Case("", [Turn(as_text(item))]), location)
    if renamed_count := assigner.resolve_shared_ids():
        context.notes[Message("rows that share an id but differ are separate cases, named ID/REPEAT")] = renamed_count
    table.notes += column_mapping.notes
    table.notes += [
        (Message(t"{table.name}: {note} ({n} rows).") if n > 1 else Message(t"{table.name}: {note} (1 row)."))
        for note, n in context.notes.items()
    ]
    return assigner.cases


def _has_case_columns(item: Any) -> bool:
    """Returns whether `item` is a row, even if its other columns are named like those of a span or a message."""
    if not isinstance(item, dict) or "attributes" in item:
        return False
    return any(CANONICAL_NAMES.get(normalize_column_name(name)) in _CASE_COLUMNS for name in item)

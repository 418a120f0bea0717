"""Reads rows from CSV files and workbooks, detecting the separator, the sheets and the header row."""

import csv
import io
import re
import unicodedata
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, time
from functools import cache, lru_cache
from itertools import chain, islice
from typing import Any, TextIO
from xml.etree.ElementTree import ParseError

from shinsa.core import InputError, Message, suggest_name, to_json_value
from shinsa.formats.files import MAX_BYTES
from shinsa.formats.tables.cells import is_blank, normalize_integer
from shinsa.formats.tables.number_formats import NumberFormatter, XlsFormats, XlsxFormats, parse_column_letters

Rows = Iterator[tuple[str, dict[str, Any]]]

_MAX_HEADER_ROW = 30
MAX_CELLS = 20_000_000

_SEPARATORS = ",\t;|"
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|[\s_-]+")
_WIDE_CELL = re.compile(rb' r="([A-Z]{2,3})\d')
_UNREADABLE_CELL = re.compile(
    rb'<c r="([A-Z]+\d+)"(?:[^<>]*? t="e"|(?![^<>]* t="str")[^<>]*><f>[^<]*</f><v ?(?:/>|></v>))'
)
_ROW_NUMBER = re.compile(rb'<(?:\w+:)?row [^>]*?\br="(\d{1,9})"')


@lru_cache(maxsize=4096)
def normalize_column_name(name: str) -> str:
    """Normalizes a column name to snake_case, ignoring letter case, character width and spacing."""
    return _WORD_BREAK.sub("_", unicodedata.normalize("NFKC", name).strip("\ufeff\u200b \t\r\n")).casefold()


def read_csv(text: TextIO, name: str, known_columns: Collection[str]) -> Rows:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    head = list(islice(text, _MAX_HEADER_ROW))
    separators = _SEPARATORS
    skip_count = 0
    if head and (declared := re.fullmatch(r'"?sep=(.)"?[,;\s]*', head[0], re.IGNORECASE)):
        separators = declared[1]
        skip_count = 1
    del head[:skip_count]
    if name.lower().endswith(".tsv") and not skip_count:
        separators = "\t" + separators
    separator = max(separators, key=lambda candidate: _score_header(_parse_lenient(head, candidate), known_columns)[:2])
    head_rows = _parse_lenient(head, separator)
    if (header := _find_header(head_rows, known_columns)) is None:
        raise _build_header_error(name, head_rows, known_columns)
    is_padded = len(head_rows[header]) > 1 and all(cell.startswith(" ") for cell in head_rows[header][1:])
    reader = csv.reader(chain(head, text), delimiter=separator, strict=True, skipinitialspace=is_padded)
    lines = _number_rows(reader, name, skip_count + 1)
    if is_padded:
        lines = ((number, [cell.strip(" ") for cell in cells]) for number, cells in lines)
    return _iter_rows(islice(lines, header, None), name)


def read_workbook(content: bytes, name: str, known_columns: Collection[str], notes: list[str]) -> Rows:
    """Reads the visible sheets that have the header. With several, each row gains a `sheet` column."""
    sheets = _load_sheets(content, name, notes)
    headers = {title: _score_header(cells[:_MAX_HEADER_ROW], known_columns) for title, cells in sheets.items()}
    max_hits = max((hits for hits, _, _ in headers.values()), default=0)
    if not max_hits:
        raise _build_header_error(
            name, next((cells[:_MAX_HEADER_ROW] for cells in sheets.values() if cells), []), known_columns
        )
    # Require two known columns, so that a cover sheet or a legend is not read as a table.
    selected = [title for title, (hits, _, _) in headers.items() if hits >= min(max_hits, 2)]
    table_headers = [_list_header_names(sheets[title][headers[title][2]]) for title in selected]
    selected = [
        title
        for title, (hits, _, index) in headers.items()
        if title in selected or (hits and _has_partial_header(sheets[title][index:], table_headers))
    ]
    if skipped := [title for title, cells in sheets.items() if cells and title not in selected]:
        notes.append(Message(t"{name}: skipped sheets without the table's header: {', '.join(skipped)}."))
    for title in selected:
        lines = ((number, list(map(_convert_excel_value, cells))) for number, cells in enumerate(sheets[title], 1))
        location = Message(t"{name}, sheet {title}") if len(sheets) > 1 else name
        for row_location, row in _iter_rows(islice(lines, headers[title][2], None), location):
            if bool in map(type, row.values()):
                _format_booleans(row)
            yield row_location, {"sheet": title} | row if len(selected) > 1 else row


def _format_booleans(row: dict[str, Any]) -> None:
    """Replaces booleans with the text that Excel shows. Users' own columns keep them, for custom metrics."""
    from shinsa.formats.tables.columns import CANONICAL_NAMES

    for name, value in row.items():
        if isinstance(value, bool) and normalize_column_name(name) in CANONICAL_NAMES:
            row[name] = "TRUE" if value else "FALSE"


def _list_header_names(cells: Sequence[Any]) -> set[str]:
    return {_normalize_header(cell) for cell in cells if not is_blank(cell)}


def _has_partial_header(rows: Sequence[Sequence[Any]], table_headers: Sequence[set[str]]) -> bool:
    """Whether `rows` are prompts under some of a table's columns. A legend repeats column names in later rows."""
    from shinsa.formats.tables.columns import CANONICAL_NAMES

    names = _list_header_names(rows[0])
    return "prompt" in map(CANONICAL_NAMES.get, names) and any(
        names <= header and not any(_list_header_names(row) & header for row in rows[1:_MAX_HEADER_ROW])
        for header in table_headers
    )


def _parse_lenient(lines: list[str], separator: str) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows += csv.reader(lines, delimiter=separator)
    return rows


def _score_header(rows: Sequence[Sequence[Any]], known_columns: Collection[str]) -> tuple[int, int, int]:
    """Returns the known-column count, the width and the index of the most likely header row."""
    best = (0, 0, 0)
    for index, cells in enumerate(rows):
        names = [cell for cell in cells if not is_blank(cell)]
        hits = len({key for cell in names if len(str(cell)) < 80 and (key := _normalize_header(cell)) in known_columns})
        # A title is narrower than the header below it, so a row no wider than a likely header is data.
        if hits > best[0] and (best[0] < 2 or len(names) > best[1]):
            best = (hits, len(names), index)
    return best


def _normalize_header(cell: Any) -> str:
    return normalize_column_name(str(cell).strip().strip('"'))


def _find_header(rows: Sequence[Sequence[Any]], known_columns: Collection[str]) -> int | None:
    hits, _, index = _score_header(rows, known_columns)
    return index if hits else None


def _build_header_error(name: str, rows: Sequence[Sequence[Any]], known_columns: Collection[str]) -> InputError:
    widest = max(([str(cell) for cell in cells if not is_blank(cell)] for cells in rows), key=len, default=[])
    if not widest:
        return InputError(Message(t"{name}: the file is empty."))
    hint = next(
        (hint for cell in widest if "mean" in (hint := suggest_name(normalize_column_name(cell[:80]), known_columns))),
        "",
    )
    return InputError(
        Message(
            t"{name}: found no header in the first {_MAX_HEADER_ROW} rows. It needs a column such as "
            t"{', '.join(islice(known_columns, 3))}, but has {', '.join(repr(cell[:30]) for cell in widest[:8])}.{hint}"
        )
    )


def _number_rows(reader: Iterable[list[str]], name: str, first_number: int) -> Iterator[tuple[int, list[Any]]]:
    number = first_number - 1
    try:
        for number, cells in enumerate(reader, first_number):
            yield number, cells
    except csv.Error as error:
        raise InputError(
            Message(
                t"{name}, row {number + 1}: a quotation mark is not closed, or not doubled inside a quoted cell "
                t"({error})."
            )
        ) from None


def _iter_rows(lines: Iterator[tuple[int, list[Any]]], name: str) -> Rows:
    number, header = next(lines)
    names = [str(cell).strip() for cell in header]
    if duplicate := next((cell for cell, count in Counter(names).items() if cell and count > 1), None):
        raise InputError(Message(t"{name}, row {number}: the column {duplicate!r} appears twice."))
    build_row = _create_row_builder(names)
    for number, cells in lines:
        if cells == header or all(map(is_blank, cells)) or cells == ["```"]:  # the end of a table pasted from a chat
            continue
        if len(cells) > len(names) and not all(map(is_blank, cells[len(names) :])):
            raise InputError(
                Message(
                    t"{name}, row {number}: {len(cells)} cells under a header of {len(names)}. "
                    t"Put quotation marks around a cell that contains the separator."
                )
            )
        yield f"{name}, row {number}", build_row(cells)


def _create_row_builder(names: list[str]) -> Callable[[list[Any]], dict[str, Any]]:
    if all(names):
        return lambda cells: dict(zip(names, cells, strict=False))

    def build_row(cells: list[Any]) -> dict[str, Any]:
        # pandas writes its index as a first column without a name.
        return {
            name or f"column_{index}": cell
            for index, (name, cell) in enumerate(zip(names, cells, strict=False), 1)
            if name or not (is_blank(cell) or (index == 1 and str(cell).isdecimal()))
        }

    return build_row


def _load_sheets(content: bytes, name: str, notes: list[str]) -> dict[str, list[list[Any]]]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    if b"opendocument" in content[:100]:
        raise InputError(Message(t"{name}: an OpenDocument file. Save it as xlsx or CSV."))
    sheets = {}
    try:
        if content.startswith(b"PK"):
            _check_workbook(content, name, notes)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        formats = XlsxFormats(content) if content.startswith(b"PK") else XlsFormats(content)
        with NumberFormatter(date_1904=formats.date_1904) as formatter:
            format_number = cache(formatter.format_number)
            for info in book.sheets_metadata:
                if info.visible == SheetVisibleEnum.Visible and info.typ == SheetTypeEnum.WorkSheet:
                    sheet = book.get_sheet_by_name(info.name, load_merged_cells=True)
                    sheets[info.name] = cells = sheet.to_python(skip_empty_area=False) if sheet.height else []
                    for row, column, value, number_format in formats.iter_cells(info.name):
                        if (displayed := format_number(value, number_format)) is not None:
                            cells[row][column] = displayed
                    _fill_merged(cells, sheet.merged_cell_ranges or [])
    except InputError:
        raise
    except (
        CalamineError,
        zipfile.BadZipFile,
        zlib.error,
        ValueError,
        IndexError,
        ParseError,
        OSError,
        RuntimeError,
        EOFError,
    ) as error:
        raise InputError(
            Message(t"{name}: not a readable workbook; it is damaged or has a password ({error}).")
        ) from None
    return sheets


def _check_workbook(content: bytes, name: str, notes: list[str]) -> None:
    """Warns about cells that calamine silently reads as empty, and rejects a workbook that is too large to load."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise InputError(Message(t"{name}: the decompressed size exceeds the limit of {MAX_BYTES // 2**30} GiB."))
        if "xl/workbook.bin" in archive.namelist():
            raise InputError(
                Message(t"{name}: the number formats of an xlsb file cannot be read. Save it as xlsx or CSV.")
            )
        cell_count = 0
        for member in archive.namelist():
            if "worksheets/" in member and member.endswith(".xml"):
                xml = archive.read(member)
                if (b't="e"' in xml or b"</f><v" in xml) and (empty := _UNREADABLE_CELL.findall(xml)):
                    references = b", ".join(empty[:5]).decode() + (
                        Message(t" and {len(empty) - 5} more") if len(empty) > 5 else ""
                    )
                    notes.append(
                        Message(t"{name}: read as empty due to an error or an uncalculated formula: {references}.")
                    )
                # Cells that are formatted but empty come after the last value, and are never loaded.
                end = max(xml.rfind(b"v>"), xml.rfind(b"is>"), 0)
                last_column = max(set(_WIDE_CELL.findall(xml, 0, end)), key=lambda id_: (len(id_), id_), default=b"T")
                width = parse_column_letters(last_column.decode())
                cell_count += width * max(map(int, _ROW_NUMBER.findall(xml, 0, end)), default=0)
    if cell_count > MAX_CELLS:
        raise InputError(
            Message(t"{name}: spans more than {MAX_CELLS:,} cells. Delete stray cells, or save it as CSV.")
        )


def _fill_merged(cells: list[list[Any]], ranges: Iterable[tuple[tuple[int, int], tuple[int, int]]]) -> None:
    """Copies the value of each vertically merged cell to all of its rows."""
    for (first_row, column), (last_row, _) in ranges:
        for row in cells[first_row + 1 : last_row + 1]:
            if column < len(row):
                row[column] = cells[first_row][column]


def _convert_excel_value(value: Any) -> Any:
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return normalize_integer(float(f"{value:.15g}"))  # the digits that Excel shows
    if isinstance(value, datetime):
        return value.date().isoformat() if value.time() == time() else value.isoformat(" ")
    return to_json_value(value)

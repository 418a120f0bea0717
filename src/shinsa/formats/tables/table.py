"""Reads rows from a list, a DataFrame, or a CSV, TSV, Excel, JSON, JSONL or Parquet file."""

import io
import os
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, chain, islice
from typing import Any, TextIO

from shinsa.core import Case, InputError, Media, Message, describe_error
from shinsa.core.messages import get_error_message
from shinsa.formats.files import MAX_BYTES, get_file_name, open_text, read_bytes, redact_url
from shinsa.formats.jsonfile import parse_json
from shinsa.formats.tables.cells import is_blank, normalize_cell, normalize_integer
from shinsa.formats.tables.spreadsheets import normalize_column_name, read_csv, read_workbook
from shinsa.formats.traces.spans import has_spans

MAX_ROWS = 2_000_000

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_WRAPPERS = ("rows", "data", "cases", "items", "records", "examples", "samples", "prompts", "dataset", "results")
_BETWEEN_DOCUMENTS = re.compile(r"^\}\s*^\{", re.MULTILINE)


@dataclass
class Table:
    """The items of one data source, and the notes produced while reading it."""

    name: str
    items: Iterable[tuple[str, Any]]
    """Pairs of location and item. An item is a row, or any other value in a list or JSON file."""
    typed: bool
    """Whether cells can contain lists and objects. If so, text that looks like JSON is not parsed."""
    notes: list[str] = field(default_factory=list)


def read_table(source: Any, *, known_columns: Collection[str] = ("id",)) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each row with its location, such as `data.csv, row 7`.

    `known_columns` lists snake_case names. They identify the header row, and other spellings are normalized to them.
    """
    for location, row in open_table(source, known_columns).items:
        if not isinstance(row, dict):
            raise InputError(Message(t"{location}: must be an object with {', '.join(islice(known_columns, 3))}."))
        normalized_row = {
            key if (key := normalize_column_name(name)) in known_columns else name: value for name, value in row.items()
        }
        if len(normalized_row) < len(row):
            raise InputError(Message(t"{location}: two columns have the same name: {', '.join(row)}."))
        yield location, normalized_row


def open_table(source: Any, known_columns: Collection[str]) -> Table:
    if hasattr(source, "eval_dataset_df"):  # what Vertex's run_inference returns
        source = source.eval_dataset_df
    if isinstance(source, str | os.PathLike):
        table = _open_file(os.fspath(source).removeprefix("file://"), known_columns)
    elif hasattr(source, "itertuples"):
        table = Table("DataFrame", _read_frame_rows(source), typed=False)
    elif isinstance(source, Mapping):
        table = open_document(_convert_item(source, "data"), "data", known_columns)
    elif isinstance(source, Iterable) and not isinstance(source, bytes):
        return open_items(source, "data")
    else:
        raise InputError(Message(t"The data must be a path, a DataFrame or a list, not {type(source).__name__}."))
    table.items = _iter_nonblank_items(table.items, table.name)
    return table


def open_items(items: Iterable[Any], name: str) -> Table:
    """Returns a table of Python values: rows, prompts or cases."""
    located = ((f"{name}, item {number}", item) for number, item in enumerate(items, 1))
    converted = ((location, _convert_item(item, location)) for location, item in located)
    return Table(name, _iter_nonblank_items(converted, name), typed=True)


def open_document(data: Any, name: str, known_columns: Collection[str]) -> Table:
    """Finds the rows in parsed JSON: a list, a list under a key such as `rows`, columns of lists, or one row."""
    if isinstance(data, dict):
        data = [data] if has_spans(data) else _extract_rows(data, known_columns)
    if not isinstance(data, list):
        raise InputError(Message(t"{name}: must hold a list of rows, not {str(data)[:40]!r}."))
    return Table(
        name,
        _iter_nonblank_items(((f"{name}, item {n}", item) for n, item in enumerate(data, 1)), name),
        typed=True,
    )


def _extract_rows(data: dict[str, Any], known_columns: Collection[str]) -> list[Any]:
    columns = [key for key in data if normalize_column_name(key) in known_columns]
    lists = {key: value for key, value in data.items() if isinstance(value, list)}
    if lists.keys() >= {"columns", "data"} and all(isinstance(cells, list) for cells in data["data"]):
        # pandas, orient="split"
        return [dict(zip(map(str, data["columns"]), cells, strict=False)) for cells in data["data"]]
    if len(columns) > 1 and all(isinstance(cells, dict) and cells and "0" in cells for cells in data.values()):
        return [{key: cells.get(row) for key, cells in data.items()} for row in data[columns[0]]]  # pandas' default
    if columns and len(lists) == len(data) and len(set(map(len, lists.values()))) == 1 and _has_text_column(lists):
        return [dict(zip(data, cells, strict=True)) for cells in zip(*lists.values(), strict=True)]
    if all(normalize_column_name(key) in ("id", "tags", "prompts") for key in columns):
        wrappers = [key for key in lists if normalize_column_name(key) in _WRAPPERS]
        candidates = wrappers or [key for key, items in lists.items() if items and isinstance(items[0], dict)]
        if len(candidates) == 1:
            return lists[candidates[0]]
    return [data]


def _has_text_column(lists: dict[str, list[Any]]) -> bool:
    """Distinguishes columns of values from a single row whose cells are lists of objects, such as messages."""
    return "messages" not in lists and any(items and not isinstance(items[0], dict) for items in lists.values())


def _iter_nonblank_items(items: Iterable[tuple[str, Any]], name: str) -> Iterator[tuple[str, Any]]:
    for count, (location, item) in enumerate(items):
        if count == MAX_ROWS:
            raise _create_row_limit_error(name)
        if not (all(map(is_blank, item.values())) if isinstance(item, dict) else is_blank(item)):
            yield location, item


def _create_row_limit_error(name: str) -> InputError:
    return InputError(Message(t"{name}: more than the limit of {MAX_ROWS:,} rows. Split it."))


def _open_file(source: str, known_columns: Collection[str]) -> Table:
    name = redact_url(source)
    lowercase_name = get_file_name(source).lower()
    content = read_bytes(source)
    table = Table(name, (), typed=False)
    if content.startswith(b"PAR1") or lowercase_name.endswith(".parquet"):
        table.items = _read_parquet_rows(content, name)
        table.typed = True
    elif content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")) or lowercase_name.endswith(_WORKBOOK_SUFFIXES):
        table.items = read_workbook(content, name, known_columns, table.notes)
    else:
        text = open_text(content, name, table.notes)
        is_jsonl = lowercase_name.endswith(_JSON_SUFFIXES[1:])
        prefix = content[:80].lstrip()
        table.typed = lowercase_name.endswith(_JSON_SUFFIXES) or prefix.startswith((b'{"', b"{\n", b"[{", b"[\n"))
        read_rows = partial(_read_json_items, is_jsonl=is_jsonl) if table.typed else read_csv
        if (is_jsonl or not table.typed) and content.count(b"\n") >= MAX_ROWS:
            # Count the rows without keeping them, because MAX_ROWS rows could exhaust memory.
            deque(_iter_nonblank_items(read_rows(text, name, known_columns), name), maxlen=0)
            text.seek(0)
        table.items = read_rows(text, name, known_columns)
    return table


def _read_json_items(
    text: TextIO, name: str, known_columns: Collection[str], *, is_jsonl: bool
) -> Iterable[tuple[str, Any]]:
    """Detects JSON or JSON Lines from the content, because users' file suffixes are often wrong."""
    nonblank_lines = ((number, line) for number, raw in enumerate(text, 1) if (line := raw.strip().lstrip("\ufeff")))
    first_lines = list(islice(nonblank_lines, 2))
    first_line = first_lines[0][1] if first_lines else ""
    if len(first_lines) == 2 and first_line != "{" and first_line[0] != "[" and (is_jsonl or first_line[-1] == "}"):
        return _parse_json_lines(chain(first_lines, nonblank_lines), name)
    if len(first_lines) == 2 and first_line[0] == "[" and first_line[-1] == "]":
        return _parse_json_lines(chain(first_lines, nonblank_lines), name)
    text.seek(0)
    document = text.read()
    if first_line == "{" and _BETWEEN_DOCUMENTS.search(document):  # as OpenTelemetry's console exporter and jq print
        document = "[" + _BETWEEN_DOCUMENTS.sub(lambda gap: "}," + gap[0][1:], document) + "]"
    return open_document(parse_json(document, name), name, known_columns).items


def _parse_json_lines(lines: Iterator[tuple[int, str]], name: str) -> Iterator[tuple[str, Any]]:
    while batch := list(islice(lines, 500)):
        try:
            # Parsing many lines at once is several times faster. They are parsed singly only to locate an error.
            items = parse_json("[" + ",".join(line for _, line in batch) + "]", name)
        except InputError:
            items = []
        if len(items) != len(batch):
            items = [_parse_json_line(line, name, number) for number, line in batch]
        for (number, _), item in zip(batch, items, strict=True):
            yield f"{name}, line {number}", item


def _parse_json_line(line: str, name: str, number: int) -> Any:
    try:
        return parse_json(line, "")
    except InputError as error:
        cause = get_error_message(error).replace(": line 1", "", 1)
        raise InputError(Message(t"{name}, line {number}{cause}")) from None


def _convert_item(item: Any, location: str) -> Any:
    if isinstance(item, Case):
        return item
    try:
        if isinstance(item, Mapping):
            return {str(name): _convert_cell(value) for name, value in item.items()}
        return normalize_cell(item)
    except ValueError as error:
        raise InputError(Message(t"{location}: {error}.")) from None


def _convert_cell(value: Any) -> Any:
    """Converts a cell to a JSON value. Media objects and file bytes are returned unchanged."""
    if isinstance(value, Media) or (isinstance(value, dict) and isinstance(value.get("bytes"), bytes)):
        return value
    if isinstance(value, list) and any(isinstance(item, Media) for item in value):
        return value
    return normalize_cell(value)


def _read_frame_rows(frame: Any) -> Iterator[tuple[str, Any]]:
    if any(frame.index.names):
        frame = frame.reset_index(drop=any(name in frame.columns for name in frame.index.names))
    if not frame.columns.is_unique:
        raise InputError(
            Message(t"DataFrame: the column {frame.columns[frame.columns.duplicated()][0]!r} appears twice.")
        )
    names = [str(name) for name in frame.columns]
    for label, *cells in frame.itertuples(name=None):
        location = Message(t"DataFrame, row {label}")
        row = {name: normalize_integer(cell) for name, cell in zip(names, cells, strict=True) if name != "Unnamed: 0"}
        yield location, _convert_item(row, location)


def _read_parquet_rows(content: bytes, name: str) -> Iterator[tuple[str, Any]]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise InputError(Message(t"{name}: reading Parquet needs pyarrow: pip install 'shinsa[data]'")) from None
    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(content))
        names = [column for column in file.schema_arrow.names if not column.startswith("__index_level_")]
        if file.metadata.num_rows > MAX_ROWS:
            raise _create_row_limit_error(name)
        iter_batches = partial(file.iter_batches, batch_size=64, columns=names)
        number = 0
        # Check the decompressed size first, so that a small file cannot exhaust memory.
        if any(size > MAX_BYTES for size in accumulate(batch.nbytes for batch in iter_batches())):
            raise InputError(Message(t"{name}: the decompressed size exceeds the limit of {MAX_BYTES // 2**30} GiB."))
        for batch in iter_batches():
            for row in batch.to_pylist(maps_as_pydicts="lossy"):
                location = f"{name}, row {(number := number + 1)}"
                yield location, _convert_item({key: _remove_null_fields(value) for key, value in row.items()}, location)
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError, OverflowError) as error:
        raise InputError(Message(t"{name}: not a readable Parquet file: {describe_error(error)}")) from None


def _remove_null_fields(value: Any) -> Any:
    """Removes null fields. Parquet pads each struct with the column's other keys, which would add tool arguments."""
    if isinstance(value, dict):
        return {key: _remove_null_fields(item) for key, item in value.items() if item is not None}
    return [_remove_null_fields(item) for item in value] if isinstance(value, list) else normalize_integer(value)

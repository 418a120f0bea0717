"""Writes a set, with its edits, as a file."""

import csv
import io
import time
from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any

import msgspec
from pydantic.alias_generators import to_snake

from shinsa.core import (
    Attempt,
    Case,
    CaseResult,
    Config,
    InputError,
    Media,
    Outcome,
    Plan,
    RunRecord,
    Suite,
    SuitePlan,
    to_json,
)
from shinsa.core.messages import extend_enc_hook
from shinsa.formats.evalset import results as adk_results
from shinsa.formats.evalset.cases import write_case
from shinsa.formats.evalset.export import write_results
from shinsa.formats.evalset.sets import SUFFIXES, is_eval_set, write_eval_set
from shinsa.formats.files import open_text
from shinsa.formats.jsonfile import parse_json
from shinsa.formats.tables.columns import CANONICAL_NAMES
from shinsa.formats.tables.rows import write_row
from shinsa.formats.tables.spreadsheets import normalize_column_name, read_csv
from shinsa.server.sets.content import CaseEntry, SetContent
from shinsa.server.sets.library import Metadata, Sets
from shinsa.server.sets.uploads import read_upload

_DELIMITERS = {"csv": ",", "tsv": "\t"}
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_UNREAD_KEYS = ("creation_timestamp", "app_details")
"""The keys of ADK's cases and invocations that have no field in `Case`."""


def _export_set(content: SetContent) -> tuple[str, bytes]:
    """Returns a file name and content. The name gets `.jsonl` if the set's own format cannot hold the cases."""
    name, entries = content.name, list(content.iter_complete_entries())
    extension = name.rpartition(".")[2].lower()
    document = None
    if extension == "json":
        with suppress(InputError):  # JSON Lines under the name `.json`
            document = parse_json(content.file_content, name)
    is_results = adk_results.is_results(document)
    if not is_results and (is_eval_set(document) or name.endswith(SUFFIXES)):
        return name, _format_json(_write_eval_set(name, document, entries))
    cases = [_inline_media(case) for entry in entries for case in entry.apply_edit(entry.originals)]
    if is_results:
        return name, _format_json(_write_results(adk_results.read_results(document, name), cases))
    rows = _write_rows(cases)
    if extension == "json":
        return name, _format_json(rows)
    if extension in _DELIMITERS:
        for column_names in (_read_column_names(content), {}):
            if table := _write_table(name, rows, _DELIMITERS[extension], column_names):
                return name, table
    return name if extension in ("jsonl", "ndjson") else f"{name}.jsonl", msgspec.json.Encoder().encode_lines(rows)


def _format_json(value: Any) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def _inline_media(case: Case) -> Case:
    """Replaces references to the store's blobs, whose paths are private, with their content."""
    contents: dict[str, Media] = {}

    def encode_media(media: Media) -> str:
        contents[key := str(len(contents))] = Media.from_bytes(media.read() or b"", media.mime_type)
        return key

    builtins = msgspec.to_builtins(case, enc_hook=extend_enc_hook(encode_media))
    return msgspec.convert(builtins, Case, dec_hook=lambda kind, value: contents[value] if kind is Media else value)


def _write_results(uploaded: Suite, cases: list[Case]) -> dict[str, Any]:
    """Keeps the config. Omits the scores, which were given to the cases before their edits."""
    attempts_by_id = defaultdict(list)
    for case in cases:
        attempts_by_id[case.id].append(Attempt(case))
    results = [
        CaseResult(case_id, uploaded.id, Outcome.INCONCLUSIVE, attempts) for case_id, attempts in attempts_by_id.items()
    ]
    plan = Plan([SuitePlan(uploaded.id, uploaded.config or Config())])
    [document] = write_results(RunRecord(id="edited", created=time.time(), plan=plan, results=results))
    return document


def _write_rows(cases: list[Case]) -> list[dict[str, Any]]:
    totals, numbers = Counter(case.id for case in cases), Counter[str]()
    rows = []
    for case in cases:
        numbers[case.id] += 1
        rows.append(write_row(case) | ({"repeat": numbers[case.id]} if totals[case.id] > 1 else {}))
    return rows


def _read_column_names(content: SetContent) -> dict[str, str]:
    """Returns the uploaded table's column names, such as `質問`, by canonical name."""
    with suppress(InputError):
        for _, row in read_csv(open_text(content.file_content, content.name, []), content.name, CANONICAL_NAMES):
            return {
                CANONICAL_NAMES[key]: name for name in row if (key := normalize_column_name(name)) in CANONICAL_NAMES
            }
    return {}


def _write_table(name: str, rows: list[dict[str, Any]], delimiter: str, column_names: dict[str, str]) -> bytes | None:
    """Returns None if a spreadsheet would evaluate a cell, or if the table would be read back as other rows."""
    cells = [
        {column_names.get(key, key): value if isinstance(value, str) else to_json(value) for key, value in row.items()}
        for row in rows
    ]
    columns = list(dict.fromkeys(key for row in cells for key in row))
    if any(text.startswith(_FORMULA_PREFIXES) for row in cells for text in (*row, *row.values())):
        return None
    writer = csv.DictWriter(output := io.StringIO(), columns, delimiter=delimiter)
    writer.writeheader()
    writer.writerows(cells)
    table = output.getvalue().encode("utf-8-sig")
    with suppress(InputError):
        if _omit_empty_cells(_write_rows(read_upload(name, table).cases)) == _omit_empty_cells(rows):
            return table
    return None


def _omit_empty_cells(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{key: value for key, value in row.items() if value not in ("", None)} for row in rows]


def _write_eval_set(name: str, document: Any, entries: list[CaseEntry]) -> dict[str, Any]:
    """Keeps the JSON of the set and of its unedited cases, including the keys that Shinsa does not read."""
    cases_key = next((key for key in ("eval_cases", "evalCases") if isinstance(document, dict) and key in document), "")
    if not cases_key:
        set_id = name.removesuffix(".json").removesuffix(".evalset").removesuffix(".test")
        return write_eval_set(Suite(set_id, [entry.case for entry in entries]))
    cases = [
        _merge_case(document[cases_key][entry.row_indexes[0]], entry) if entry.row_indexes else write_case(entry.case)
        for entry in entries
    ]
    return dict(document) | {cases_key: cases}


def _merge_case(uploaded: dict[str, Any], entry: CaseEntry) -> dict[str, Any]:
    if not entry.patch or entry.case == entry.original:
        return uploaded
    case_fields = write_case(entry.case) | _select_unread_keys(uploaded)
    uploaded_turns = {f"turn-{index}": turn for index, turn in enumerate(uploaded.get("conversation") or ())}
    for invocation, item_id in zip(case_fields.get("conversation", ()), entry.patch.turn_ids, strict=False):
        invocation |= _select_unread_keys(uploaded_turns.get(item_id, {}))
    return case_fields


def _select_unread_keys(uploaded: dict[str, Any]) -> dict[str, Any]:
    return {to_snake(key): value for key, value in uploaded.items() if to_snake(key) in _UNREAD_KEYS}


def build_download(sets: Sets, metadata: Metadata) -> tuple[str, bytes]:
    """Returns a file name and content: the uploaded bytes if no case was edited."""
    file_content = b"" if "revision" in metadata else sets.read_file(metadata)
    return (metadata["name"], file_content) if file_content else _export_set(sets.load_content(metadata))

"""Reads tables with one row per step, including the `manual.xlsx` that Shinsa writes."""

import io
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from shinsa.core import InputError, Message
from shinsa.formats.step_files.videos import VideoSteps
from shinsa.formats.steps import get_field_name, has_time_range, read_step
from shinsa.formats.tables.cells import as_text, is_blank
from shinsa.formats.tables.columns import CANONICAL_NAMES
from shinsa.formats.tables.spreadsheets import normalize_column_name

_VIDEO_NAMES = (
    "video video_path video_url video_file video_name media file file_name filename 動画 動画ファイル 動画ファイル名"
    " 動画名 ファイル ファイル名 映像 video_id clip clip_id recording_id 動画id 動画_id 動画番号 動画no 動画no."
    " case_id ケースid sheet"
)
_VIDEO_COLUMNS = tuple(_VIDEO_NAMES.split())
"""In order of preference. `read_workbook` adds `sheet` when several sheets have the header."""
_ID_COLUMNS = ("case_id", "ケースid", "video_id", "動画id", "動画_id")
_CASE_COLUMNS = ("prompt", "tags", "context")
_NON_STEP_COLUMNS = ("response", "reference", "messages", "steps", "reference_steps")
_SPAN_COLUMNS = ("span_id", "trace_id", "attributes")
_GENERIC_TITLES = frozenset({"name", "text", "label", "instruction", "task"})
_MANUAL_VIDEO = re.compile(r"(?:Video file|動画): (.+?)(?: {4}|$)")


class StepColumns(Collection[str]):
    """The column names that identify the header row of a step table. Time columns may have any unit."""

    _EXAMPLES = ("start", "end", "title", "video")

    def __contains__(self, name: object) -> bool:
        return name in _VIDEO_COLUMNS or get_field_name(str(name)) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._EXAMPLES)

    def __len__(self) -> int:
        return len(self._EXAMPLES)


def is_step_row(row: Any) -> bool:
    """Returns whether `row` has the columns of a step, and not those of a case that happens to have times."""
    if not isinstance(row, dict):
        return False
    keys = set(map(normalize_column_name, row))
    case_columns = {CANONICAL_NAMES.get(key) for key in keys}
    if not case_columns.isdisjoint(_NON_STEP_COLUMNS) or not keys.isdisjoint(_SPAN_COLUMNS):
        return False
    fields = set(map(get_field_name, keys))
    has_step_text = not set(map(get_field_name, keys - _GENERIC_TITLES)).isdisjoint(("title", "description"))
    if "prompt" in case_columns:
        return has_step_text and has_time_range(row) and not keys.isdisjoint(_VIDEO_COLUMNS)
    if has_time_range(row):
        return not fields.isdisjoint(("title", "description", "action"))
    return has_step_text and not fields.isdisjoint(("start", "end"))  # `read_step` reports the missing column


def read_step_rows(rows: Iterable[tuple[str, Any]]) -> list[VideoSteps]:
    """Groups rows by video. A blank video cell repeats the one above it."""
    groups: dict[tuple[str, str], VideoSteps] = {}
    video = case_id = sheet = ""
    for location, row in rows:
        if not isinstance(row, dict):
            raise InputError(Message(t"{location}: must be an object with start, end and title."))
        keys = {name: normalize_column_name(name) for name in row}
        names = {keys[name]: as_text(value).strip() for name, value in row.items() if keys[name] in _VIDEO_COLUMNS}
        if (row_sheet := names.pop("sheet", "")) != sheet:
            video, case_id, sheet = row_sheet, "", row_sheet
        if row_video := next((names[key] for key in _VIDEO_COLUMNS if names.get(key)), ""):
            row_id = next((names[key] for key in _ID_COLUMNS if names.get(key)), "")
            video, case_id = row_video, row_id or (case_id if row_video == video else "")
        group = groups.setdefault((video, case_id), VideoSteps(video, cells={"id": case_id} if case_id else {}))
        step_cells = {}
        for name, value in row.items():
            if is_blank(value) or keys[name] in _VIDEO_COLUMNS:
                continue
            if (column := CANONICAL_NAMES.get(keys[name])) not in _CASE_COLUMNS:
                step_cells[name] = value
            elif group.cells.setdefault(column, value) != value:
                raise InputError(Message(t"{location}: {name} differs from an earlier row of the same video."))
        if step_cells:
            group.steps.append(read_step(step_cells, location))
    return list(groups.values())


def read_manual_video_name(content: bytes) -> str:
    """Returns the video's name from the rows above the header of a `manual.xlsx`, or an empty string."""
    from python_calamine import CalamineWorkbook

    sheet = CalamineWorkbook.from_filelike(io.BytesIO(content)).get_sheet_by_index(0, load_merged_cells=False)
    rows = sheet.to_python(nrows=10)
    return next((match[1] for row in rows for cell in row if (match := _MANUAL_VIDEO.match(str(cell)))), "")

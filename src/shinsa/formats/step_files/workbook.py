"""Writes the workbook with one row per step that `read_step_rows` reads back."""

import io
from collections.abc import Sequence

from shinsa.core import InputError, Message
from shinsa.core.steps import UNKNOWN
from shinsa.formats.step_files.videos import VideoSteps
from shinsa.formats.steps import FIELD_NAMES, format_extra_fields
from shinsa.formats.tables.cells import as_text

_HEADERS = {
    "en": ("Case ID", "Video", "Start (s)", "End (s)", "Title", "Description", "Hand", "Action", "Object"),
    "ja": ("ケースID", "動画", "開始 (秒)", "終了 (秒)", "作業名", "作業内容", "使う手", "動作", "対象物"),
}
_JAPANESE_HANDS = {"left": "左手", "right": "右手", "both": "両手"}
_COLUMN_WIDTHS = (14, 22, 10, 10, 32, 44, 9, 14, 18)
_MAX_CELL_LENGTH = 32_767


def render_workbook(videos: Sequence[VideoSteps], language: str) -> bytes:
    """Returns an xlsx file. Each item's `cells` has `id`, and may have `prompt`, `tags` and `context`."""
    import xlsxwriter

    extra_names = list(dict.fromkeys(name for video in videos for step in video.steps for name in step.extra))
    case_names = list(dict.fromkeys(name for video in videos for name in video.cells if name != "id"))
    rows: list[Sequence[object]] = [(*_HEADERS[language], *extra_names, *case_names)]
    for video in videos:
        step_rows = []
        for step in video.steps:
            fields = {name: getattr(step, name) for name in FIELD_NAMES}
            if language == "ja":
                fields["hand"] = _JAPANESE_HANDS.get(step.hand, "")
                fields["object"] = "不明" if step.object == UNKNOWN else step.object
            step_rows.append([*fields.values(), *map(format_extra_fields(step).get, extra_names)])
        case_cells = [as_text(video.cells.get(name)) for name in case_names]
        for step_row in step_rows or [[""] * (len(FIELD_NAMES) + len(extra_names))]:
            rows.append([video.cells["id"], video.video, *step_row, *case_cells])
            case_cells = []
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"in_memory": True}) as workbook:
        sheet = workbook.add_worksheet()
        cell_format = workbook.add_format({"valign": "top", "text_wrap": True})
        header_format = workbook.add_format({"bold": True, "bg_color": "#edf2fb"})
        for column in range(len(rows[0])):
            sheet.set_column(column, column, _COLUMN_WIDTHS[column] if column < len(_COLUMN_WIDTHS) else 24)
        for row, cells in enumerate(rows):
            for column, value in enumerate(cells):
                if isinstance(value, int | float):
                    sheet.write_number(row, column, value, cell_format)
                elif value and sheet.write_string(row, column, value, cell_format if row else header_format):
                    raise InputError(
                        Message(
                            t"Row {row + 1} exceeds Excel's limits, such as {_MAX_CELL_LENGTH:,} characters a cell."
                        )
                    )
        sheet.freeze_panes(1, 0)
    return buffer.getvalue()

"""Exports a work manual as HTML, Markdown, xlsx or JSON, and prints it to the terminal."""

import base64
import hashlib
import io
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from rich.cells import cell_len
from rich.console import Console

from shinsa.core import InputError, Message, Spend, Step, suggest_name, to_json
from shinsa.core.messages import localize
from shinsa.core.steps import UNKNOWN
from shinsa.formats.steps import format_extra_fields, write_steps
from shinsa.media import Frame
from shinsa.report import numbers, terminal
from shinsa.report.cost import compute_total_cost
from shinsa.report.files import OutputPath, write_file
from shinsa.report.html import choose_language, load_translations, render_template
from shinsa.video.manual.model import Entry, Manual, ReviewFlag

_MARKUP = re.compile(r"[\\`*_\[\]<>#|~&$!@]|(?<=\w):(?=//)|(?<=www)\.|^[-+=]|(?<=\d)[.)](?= )")
_THUMBNAIL_SIZE = (256, 192)
_MAX_CELL_LENGTH = 32_767


class ManualText:
    """The translated text that all formats of a manual share."""

    def __init__(self, manual: Manual, language: str | None) -> None:
        self.manual = manual
        self.language = choose_language(language)
        _ = self._gettext = load_translations(self.language).gettext
        self.hands = {"left": _("Left hand"), "right": _("Right hand"), "both": _("Both hands"), UNKNOWN: _("Unknown")}
        self.review_label = _("To review")
        self.empty_message = _("No work was found in this video.")
        self._labels = _("Time in video"), _("Hand"), _("Action"), _("Object")
        self.columns = [_("No."), _("Key frame"), _("Work step"), _("How to do it"), *self._labels, self.review_label]
        self._flag_messages = {
            "hand": _("Which hand is used could not be seen."),
            "object": _("The object could not be made out."),
            "times": _("The step takes no time, or goes on after the video ends."),
            "outside": _("The step starts after the video ends."),
            "dark": _("The footage is dark."),
            "blurred": _("The footage is blurred."),
            "shaky": _("The camera shakes."),
            "contradicted": _("The judge found that the footage contradicts this step."),
            "unclear": _("The judge could not tell from the footage."),
            "unjudged": _("The judge could not check this step."),
            "captions": _("A small model wrote this from single frames, in English only. Check every step."),
        }
        facts = {
            _("Video file"): manual.video_name,
            _("Video length"): format_timestamp(manual.duration),
            _("Work steps"): str(len(manual.entries)),
            _("Written by"): " / ".join(filter(None, (manual.agent, manual.model))),
            _("Checked by"): manual.judge,
        }
        self.facts = {name: value for name, value in facts.items() if value}
        self.warnings = [self._flag_messages[kind] for kind in manual.warnings]

    def format_details(self, step: Step) -> dict[str, str]:
        """Returns the labelled values of `step`, including its extra fields."""
        details = self.format_fields(step)
        return details | {f"{name}*" if name in details else name: v for name, v in format_extra_fields(step).items()}

    def format_fields(self, step: Step, decimals: int = 1) -> dict[str, str]:
        object_name = self.hands[UNKNOWN] if step.object == UNKNOWN else step.object
        action = self.hands[UNKNOWN] if step.action == UNKNOWN else step.action
        values = (
            f"{format_timestamp(step.start, decimals)}–{format_timestamp(step.end, decimals)}",
            self.hands[step.hand],
            action,
            object_name,
        )
        return dict(zip(self._labels, values, strict=True))

    def format_flag(self, flag: ReviewFlag) -> str:
        return f"{self._flag_messages[flag.kind]} {localize(flag.reason, self._gettext)}".strip()


def format_timestamp(seconds: float, decimals: int = 1) -> str:
    """Formats `seconds` as m:ss.s, or as h:mm:ss.s from one hour, with at most `decimals` decimal places."""
    minutes, ticks = divmod(round(seconds * 10**decimals), 60 * 10**decimals)
    integer_part, fraction = divmod(ticks, 10**decimals)
    prefix = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else str(minutes)
    return f"{prefix}:{integer_part:02}.{f'{fraction:0{decimals}}'.rstrip('0') or '0'}"


def render_manual_html(manual: Manual, language: str | None = None) -> str:
    def to_data_uri(frame: Frame) -> str:
        return f"data:image/jpeg;base64,{base64.b64encode(_read_jpeg(frame)).decode()}"

    return render_template(
        "manual.html", language, manual=manual, words=ManualText(manual, language), source=to_data_uri
    )


def print_manual(console: Console, manual: Manual, spend: list[Spend]) -> None:
    manual_text = ManualText(manual, "en")
    lines = []
    for number, entry in enumerate(manual.entries, 1):
        lines += terminal.wrap_text(console, f"{number}. {entry.step.title}", style="bold")
        lines += terminal.wrap_text(
            console, ", ".join(filter(None, manual_text.format_details(entry.step).values())), 3
        )
        if entry.review_flags:
            lines += terminal.wrap_text(
                console, f"review: {' '.join(map(manual_text.format_flag, entry.review_flags))}", 3, "yellow"
            )
    count_line = f"{numbers.pluralize(len(manual.entries), 'step')}, {len(manual.flagged_step_numbers)} to review."
    footer = [count_line if manual.entries else manual_text.empty_message, *manual_text.warnings]
    if spend:
        total_cost = compute_total_cost(spend)
        prefix = "" if total_cost.complete else "at least "
        cost = "unknown" if total_cost.cost is None else prefix + numbers.format_dollars(total_cost.cost)
        tokens = f", {total_cost.usage.total:,} tokens" if total_cost.usage else ""
        models = ", ".join(dict.fromkeys(entry.model for entry in spend))
        footer.append(f"{models}: {numbers.pluralize(round(total_cost.calls), 'call')}{tokens}, cost {cost}.")
    terminal.print_blocks(console, lines, terminal.wrap_text(console, "\n".join(footer)))


def write_manual(manual: Manual, target: OutputPath, language: str | None = None, suffix: str = "") -> None:
    """Writes the format that `suffix`, or else `target`'s suffix, names. Markdown images go in a sibling directory."""
    path = Path(target).expanduser()
    if (suffix := suffix or path.suffix.lower()) not in _WRITERS:
        raise InputError(
            Message(t"{target}: a manual cannot be written as {suffix!r}.{suggest_name(suffix, _WRITERS)}")
        )
    content = _WRITERS[suffix](ManualText(manual, language), path)
    write_file(path, [content.encode(errors="replace") if isinstance(content, str) else content])


def _read_jpeg(frame: Frame) -> bytes:
    return frame.image.read() or b""


def _render_markdown(manual_text: ManualText, path: Path) -> str:
    manual = manual_text.manual
    frame_directory = f"{path.stem}_frames"
    blocks = [
        f"# {_escape_markdown(manual.title)}",
        _format_bullets(manual_text.facts),
        *(f"> {warning}" for warning in manual_text.warnings),
    ]
    for number, entry in enumerate(manual.entries, 1):
        blocks.append(f"## {number}. {_escape_markdown(entry.step.title)}")
        if entry.frame:
            # The name is a content hash, so that links in an earlier manual never point to a different image.
            name = f"{hashlib.sha256(_read_jpeg(entry.frame)).hexdigest()[:12]}.jpg"
            write_file(path.parent / frame_directory / name, [_read_jpeg(entry.frame)])
            blocks.append(f"![{format_timestamp(entry.frame.time)}]({quote(frame_directory)}/{name})")
        blocks += [_escape_markdown(entry.step.description), _format_bullets(manual_text.format_details(entry.step))]
        if entry.review_flags:
            blocks.append(
                f"> **{manual_text.review_label}**: "
                f"{_escape_markdown(' '.join(map(manual_text.format_flag, entry.review_flags)))}"
            )
    return "\n\n".join(filter(None, blocks if manual.entries else [*blocks, manual_text.empty_message])) + "\n"


def _format_bullets(values: dict[str, str]) -> str:
    return "\n".join(f"- {name}: {_escape_markdown(value)}" for name, value in values.items() if value)


def _escape_markdown(text: str) -> str:
    """Returns `text` on one line, escaped so that Markdown renders no markup, link, image or HTML."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def _render_xlsx(manual_text: ManualText, _: Path) -> bytes:
    import xlsxwriter

    manual = manual_text.manual
    buffer = io.BytesIO()
    extra_names = list(dict.fromkeys(name for entry in manual.entries for name in entry.step.extra))
    columns = [*manual_text.columns[:-1], *extra_names, manual_text.review_label]
    widths = [5, 37, 24, 44, 16, 11, 14, 18, *[24] * len(extra_names), 32]
    with xlsxwriter.Workbook(buffer, {"in_memory": True}) as workbook:
        sheet = workbook.add_worksheet(load_translations(manual_text.language).gettext("Work steps"))
        cell = {"valign": "top", "text_wrap": True, "border": 1, "border_color": "#c4c7cb", "num_format": "@"}
        cell_format, flagged_format = workbook.add_format(cell), workbook.add_format(cell | {"bg_color": "#fcf1d6"})
        heading_format = workbook.add_format(cell | {"bold": True, "bg_color": "#edf2fb"})
        sheet.write_string(0, 0, manual.title, workbook.add_format({"bold": True, "font_size": 16}))
        sheet.write_string(1, 0, "    ".join(f"{name}: {value}" for name, value in manual_text.facts.items()))
        sheet.write_string(2, 0, " ".join(manual_text.warnings if manual.entries else [manual_text.empty_message]))
        for column, (name, width) in enumerate(zip(columns, widths, strict=True)):
            sheet.set_column(column, column, width)
            sheet.write_string(3, column, name, heading_format)
        for row, entry in enumerate(manual.entries, 4):
            step, extra_fields = entry.step, format_extra_fields(entry.step)
            flag_text = "\n".join(map(manual_text.format_flag, entry.review_flags))
            texts = [
                str(row - 3),
                "",
                step.title,
                step.description,
                *manual_text.format_fields(step, decimals=3).values(),  # the workbook can be read back as steps
                *(extra_fields.get(name, "") for name in extra_names),
                flag_text,
            ]
            for column, text in enumerate(texts):
                sheet.write_string(
                    row,
                    column,
                    text[:_MAX_CELL_LENGTH],
                    flagged_format if text is flag_text and flag_text else cell_format,
                )
            sheet.write_number(row, 0, row - 3, cell_format)
            text_height = 20 * max(map(_count_lines, texts, widths, strict=False))
            sheet.set_row_pixels(row, min(545, max(text_height, _insert_frame(sheet, row, entry)) + 8))
        sheet.freeze_panes(4, 0)
        sheet.hide_gridlines(2)
        sheet.set_landscape()
        sheet.set_paper(9)  # A4
        sheet.fit_to_pages(1, 0)
        sheet.repeat_rows(3)
    return buffer.getvalue()


def _count_lines(text: str, width: int) -> int:
    """Estimates the wrapped line count, because Excel does not autofit a row that has an explicit height."""
    return sum(max(1, math.ceil(cell_len(line) * 1.15 / width)) for line in text.split("\n"))


def _insert_frame(sheet: Any, row: int, entry: Entry) -> int:
    """Inserts the key frame of `entry` in `row`, and returns its height in pixels."""
    from PIL import Image

    if entry.frame is None:
        return 0
    data = io.BytesIO(_read_jpeg(entry.frame))
    width, height = Image.open(data).size
    scale = min(_THUMBNAIL_SIZE[0] / width, _THUMBNAIL_SIZE[1] / height)
    placement = {"x_offset": 4, "y_offset": 4, "x_scale": scale, "y_scale": scale, "object_position": 1}
    sheet.insert_image(
        row, 1, "frame.jpg", {"image_data": data, "description": format_timestamp(entry.frame.time), **placement}
    )
    return round(height * scale)


def _render_json(manual_text: ManualText, _: Path) -> str:
    manual = manual_text.manual
    steps = [
        step | {"review": [{"kind": flag.kind, "reason": manual_text.format_flag(flag)} for flag in entry.review_flags]}
        for step, entry in zip(write_steps(entry.step for entry in manual.entries), manual.entries, strict=True)
    ]
    return to_json({"video": manual.video_name, "agent": manual.agent, "model": manual.model, "steps": steps}) + "\n"


_WRITERS: dict[str, Callable[[ManualText, Path], str | bytes]] = {
    ".html": lambda manual_text, _: render_manual_html(manual_text.manual, manual_text.language),
    ".md": _render_markdown,
    ".xlsx": _render_xlsx,
    ".json": _render_json,
}

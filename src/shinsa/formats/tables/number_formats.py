"""Renders the numeric cells of a workbook as Excel displays them.

calamine reads values but not formats, so this module finds each cell's format, and Excelize applies it.
"""

import io
import math
import posixpath
import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from decimal import Decimal
from typing import Any, Self
from xml.etree import ElementTree

type NumberFormat = int | str
"""A built-in format id, or a format code."""
type FormattedCell = tuple[int, int, float, NumberFormat]
"""A zero-based row and column, the cell's number and its format."""

_PLAIN_FORMATS = (0, 49, "General", "@", "")
_LOCALE_FORMATS = {
    **dict.fromkeys((5, 6, 37, 38), "#,##0"),
    **dict.fromkeys((7, 8, 39, 40), "#,##0.00"),
    14: "yyyy-mm-dd",
    22: "yyyy-mm-dd hh:mm",
    32: 'h"時"mm"分"',
    33: 'h"時"mm"分"ss"秒"',
    20: "h:mm",
    21: "h:mm:ss",
    30: "m/d/yy",
    31: 'yyyy"年"m"月"d"日"',
    **dict.fromkeys((27, 36, 50, 57), "[$-411]ge.m.d"),
    **dict.fromkeys((28, 29, 51, 54, 58), '[$-411]ggge"年"m"月"d"日"'),
    **dict.fromkeys((34, 52, 55), 'yyyy"年"m"月"'),
    **dict.fromkeys((35, 53, 56), 'm"月"d"日"'),
}
"""Built-in formats that depend on the system locale, which the file does not record. East Asian ids are Japanese."""
_MAX_FORMAT_LENGTH = 255
_LITERAL = re.compile(r'"[^"]*"|\\.|\[[^\]]*\]')
_GENERAL = re.compile(rf"{_LITERAL.pattern}|(General|G/標準)", re.IGNORECASE)
_JAPANESE_DATE_CODE = re.compile(r"aaa|g+e", re.IGNORECASE)
_CELL_REFERENCE = re.compile(r"([A-Z]{1,3})([0-9]{1,7})")
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(\.[0-9]*[1-9])?")
_SHEET = "Sheet1"


class NumberFormatter:
    """Applies number formats in an in-memory Excelize workbook. Excelize never parses the user's file."""

    def __init__(self, *, date_1904: bool) -> None:
        self._date_1904 = date_1904
        self._book: Any = None
        self._style_ids: dict[NumberFormat, int] = {}
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def format_number(self, value: float, number_format: NumberFormat) -> str | int | float | None:
        """Returns the displayed text, as a number if it is a plain one. Returns None if the format hides `value`."""
        import excelize

        if self._book is None:
            self._book = excelize.new_file()
            self._exit_stack.callback(self._book.close)
            self._book.set_workbook_props(excelize.WorkbookPropsOptions(date1904=self._date_1904))
        code = _normalize_format(number_format, value)
        if code not in self._style_ids:
            field = "num_fmt" if isinstance(code, int) else "custom_num_fmt"
            self._style_ids[code] = self._book.new_style(excelize.Style(**{field: code}))
        self._book.set_cell_style(_SHEET, "A1", "A1", self._style_ids[code])
        self._book.set_cell_value(_SHEET, "A1", _bias_tie(value, code))
        text = self._book.get_cell_value(_SHEET, "A1").strip()
        if "gannen" in str(number_format):
            text = re.sub(r"(?<=\D)0?1年", "元年", text, count=1)
        if code in (12, 13) or "?/" in str(code):
            text = text.removeprefix("0 ")  # the whole part of a fraction
        if number_match := _PLAIN_NUMBER.fullmatch(text):
            return float(text) if number_match[1] else int(text)
        return text or None


def _normalize_format(number_format: NumberFormat, value: float) -> NumberFormat:
    """Rewrites the codes that Excelize renders differently from Excel."""
    if isinstance(number_format, int):
        return _LOCALE_FORMATS.get(number_format, number_format)
    if number_format.lower().startswith(("[$-f800]", "[$-x-sysdate]")):  # the system's long date
        return _LOCALE_FORMATS[14]
    code = re.sub(r"\[\$-ja-JP[^\]]*\]", "[$-411]", number_format).replace('"\\"', '"¥"')
    if any(match[1] for match in _GENERAL.finditer(code)):
        decimal_count = max(-int(Decimal(f"{value:.10g}").as_tuple().exponent), 0)
        digits = f"0.{'0' * decimal_count}".removesuffix(".")
        code = _GENERAL.sub(lambda match: digits if match[1] else match[0], re.sub(r"\[DBNum\d\]", "", code))
    return f"[$-411]{code}" if "[$-" not in code and _JAPANESE_DATE_CODE.search(_LITERAL.sub("", code)) else code


def _bias_tie(value: float, code: NumberFormat) -> float:
    """Excel rounds the decimal value, so 28.5% is 29%. Excelize rounds the binary value, which may be below the tie."""
    digits = Decimal(f"{value:.15g}").as_tuple().digits
    is_tie = not value.is_integer() and digits[-1] == 5 and len(digits) <= 11
    return value * (1 + 1e-13) if is_tie and not re.search(r"\.[0#?]{7}", str(code)) else value


class XlsxFormats:
    """The number formats of an xlsx workbook."""

    def __init__(self, content: bytes) -> None:
        self._archive = zipfile.ZipFile(io.BytesIO(content))
        self._members = {name.lower().replace("\\", "/"): name for name in self._archive.namelist()}
        workbook, styles = self._parse("xl/workbook.xml"), self._parse("xl/styles.xml")
        self.date_1904 = any(item.get("date1904") in ("1", "true") for item in workbook.iterfind("{*}workbookPr"))
        targets = {item.get("Id"): item.get("Target", "") for item in self._parse("xl/_rels/workbook.xml.rels")}
        self._sheet_paths = {
            sheet.get("name"): posixpath.normpath(posixpath.join("/xl", targets.get(value, ""))).lstrip("/")
            for sheet in workbook.iterfind("{*}sheets/{*}sheet")
            for key, value in sheet.items()
            if key.endswith("}id")
        }
        codes = {item.get("numFmtId"): item.get("formatCode", "") for item in styles.iterfind("{*}numFmts/*")}
        format_ids = [style.get("numFmtId", "0") for style in styles.iterfind("{*}cellXfs/*")]
        formats = (codes[format_id] if format_id in codes else int(format_id) for format_id in format_ids)
        self._formats_by_style = {str(index): item for index, item in enumerate(formats) if _is_applicable(item)}

    def iter_cells(self, sheet_name: str) -> Iterator[FormattedCell]:
        member = self._members.get(self._sheet_paths.get(sheet_name, "").lower())
        if not self._formats_by_style or member is None:
            return
        row = -1
        for _, element in ElementTree.iterparse(self._archive.open(member)):
            if element.tag.rpartition("}")[2] != "row":
                continue
            row, column = int(element.get("r", row + 2)) - 1, -1
            for cell in element:
                column += 1
                if reference := _CELL_REFERENCE.fullmatch(cell.get("r", "")):
                    row, column = int(reference[2]) - 1, parse_column_letters(reference[1]) - 1
                number_format = self._formats_by_style.get(cell.get("s", "0"))
                is_number = number_format is not None and cell.get("t", "n") == "n"
                if is_number and (text := cell.findtext("{*}v")) and math.isfinite(value := float(text)):
                    yield row, column, value, number_format or 0
            element.clear()

    def _parse(self, path: str) -> ElementTree.Element:
        return ElementTree.fromstring(self._archive.read(self._members[path]) if path in self._members else "<_/>")


class XlsFormats:
    """The number formats of a legacy xls workbook."""

    def __init__(self, content: bytes) -> None:
        import xlrd

        try:
            self._book = xlrd.open_workbook(file_contents=content, formatting_info=True, logfile=io.StringIO())
        except Exception as error:  # xlrd has no common base class for the errors of a damaged file
            raise ValueError(error) from None
        self.date_1904 = bool(self._book.datemode)

    def iter_cells(self, sheet_name: str) -> Iterator[FormattedCell]:
        import xlrd
        from xlrd.formatting import std_format_strings

        for row, cells in enumerate(self._book.sheet_by_name(sheet_name).get_rows()):
            for column, cell in enumerate(cells):
                if cell.ctype in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
                    format_id = self._book.xf_list[cell.xf_index].format_key
                    code = getattr(self._book.format_map.get(format_id), "format_str", None)
                    number_format = format_id if code in (None, std_format_strings.get(format_id)) else code
                    if _is_applicable(number_format):
                        yield row, column, cell.value, number_format


def parse_column_letters(letters: str) -> int:
    """Returns the one-based number of a column, such as 27 for `AA`."""
    return sum((ord(letter) - 64) * 26**exponent for exponent, letter in enumerate(reversed(letters)))


def _is_applicable(number_format: NumberFormat) -> bool:
    if len(str(number_format)) > _MAX_FORMAT_LENGTH:
        raise ValueError(f"a number format is longer than {_MAX_FORMAT_LENGTH} characters")
    return number_format not in _PLAIN_FORMATS

from datetime import date
from pathlib import Path

import xlsxwriter

from shinsa.formats.data import read_data

APRIL_1_2024 = 45383
DISPLAYED_VALUES = [
    (0.08, "0%", "8%"),
    (0.285, "0%", "29%"),
    (0.1234, "0.0%", "12.3%"),
    (1.005, "0.00", "1.01"),
    (2.5, "0", "3"),
    (3, "0.00", "3.00"),
    (1234.5, '"$"#,##0.00', "$1,234.50"),
    (-1234, "[$¥-411]#,##0;[Red]\\-[$¥-411]#,##0", "-¥1,234"),
    (1234567, '#,##0,"千円"', "1,235千円"),
    (-5, '0;"▲"0', "▲5"),
    (12.5, 'General"個"', "12.5個"),
    (7, "000", "007"),
    (600001, "000\\-0000", "060-0001"),
    (0.75, "# ?/?", "3/4"),
    (5, ";;;", "5"),
    (1.5, "[h]:mm", "36:00"),
    (APRIL_1_2024, 14, "2024-04-01"),
    (APRIL_1_2024, 31, "2024年4月1日"),
    (APRIL_1_2024, "d-mmm-yy", "1-Apr-24"),
    (APRIL_1_2024, "m/d\\(aaa\\)", "4/1(月)"),
    (APRIL_1_2024, "[$-ja-JP]ge\\.m\\.d", "R6.4.1"),
    (43600, '[$-ja-JP-x-gannen]ggge"年"m"月"d"日"', "令和元年5月15日"),
    ("0.08", "0%", "0.08"),
]


def test_a_cell_is_read_as_excel_displays_it(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        book.add_worksheet("Cover").write(0, 0, 0.5, book.add_format({"num_format": "0%"}))
        sheet = book.add_worksheet("Data")
        sheet.write_row(2, 1, ["prompt", "reference"])
        for row, (value, number_format, _) in enumerate(DISPLAYED_VALUES, 3):
            sheet.write(row, 1, "q")
            sheet.write(row, 2, value, book.add_format({"num_format": number_format}))
    references = [case.reference for case in read_data(tmp_path / "a.xlsx").cases]
    assert references == [text for _, _, text in DISPLAYED_VALUES]


def test_formulas_and_1904_dates_are_formatted(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx", {"date_1904": True}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["prompt", "reference"])
        sheet.write_datetime(1, 0, date(2024, 4, 1), book.add_format({"num_format": "yyyy/mm/dd"}))
        sheet.write_formula(1, 1, "=1/4", book.add_format({"num_format": "0%"}), 0.25)
    [case] = read_data(tmp_path / "a.xlsx").cases
    assert (case.prompt, case.reference) == ("2024/04/01", "25%")


def test_legacy_xls_cells_are_formatted():
    cases = read_data(Path(__file__).with_name("number_formats.xls")).cases
    assert [case.reference for case in cases] == ["15%", "00042", "2024年4月1日", "2.5"]


def test_boolean_cells_are_text_in_case_columns(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "booleans.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["prompt", "回答", "reference", "error", "is_urgent"])
        sheet.write_row(1, 0, [True, False, True, False, False])
    [case] = read_data(path).cases
    [turn] = case.turns
    assert (turn.prompt, turn.response, turn.references) == ("TRUE", "FALSE", ["TRUE"])
    assert (case.error, case.columns["is_urgent"]) == (None, False)

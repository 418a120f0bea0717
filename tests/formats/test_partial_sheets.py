"""A sheet of prompts is read even if it lacks the other sheets' columns."""

import openpyxl

import shinsa


def test_sheet_with_only_prompts_is_read_but_legends_are_not(tmp_path):
    book = openpyxl.Workbook()
    sheets = {
        "基本": [["質問", "正解", "タグ"], ["首都は?", "東京", "地理"]],
        "追加": [["質問"], ["人口は?"]],
        "凡例": [["質問", "利用者の入力"], ["正解", "期待する答え"]],
        "列": [["質問"], ["正解"]],
        "タグ一覧": [["タグ"], ["地理"]],
    }
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(tmp_path / "cases.xlsx")
    answers = shinsa.infer(lambda prompt: "a", tmp_path / "cases.xlsx")
    assert [case.prompt for case in answers] == ["首都は?", "人口は?"]

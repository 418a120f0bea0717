import csv
import datetime
import gzip
import io
import json
import sys
import zipfile

import fsspec
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shinsa.core import InputError
from shinsa.formats import files
from shinsa.formats.data import read_data, read_document
from shinsa.formats.tables import spreadsheets
from shinsa.formats.tables import table as tables
from shinsa.formats.tables.table import read_table

HEADER = ["id", "prompt", "response", "reference"]
ROWS = [["001", "東京から大阪まで、いくら？", "14,720円です。\n①髙島屋", "14720円"], ["002", "NA", "", "0"]]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
EXPECTED = [("001", ROWS[0][1], ROWS[0][2], ["14720円"]), ("002", "NA", "", ["0"])]


def read_case_fields(source):
    return [(case.id, case.prompt, case.turns[-1].response, case.references) for case in read_data(source).cases]


def to_csv(rows, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(rows)
    return text.getvalue()


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


CSV_TEXT = to_csv([HEADER, *ROWS])
JSONL_TEXT = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
FILE_CONTENTS = {
    "plain.csv": CSV_TEXT.encode(),
    "bom.csv": CSV_TEXT.encode("utf-8-sig"),
    "shift_jis.csv": CSV_TEXT.encode("cp932"),
    "unicode_text.txt": to_csv([HEADER, *ROWS], delimiter="\t").encode("utf-16"),
    "semicolons.CSV": to_csv([HEADER, *ROWS], delimiter=";").encode(),
    "declared.csv": ("sep=|\n" + to_csv([HEADER, *ROWS], delimiter="|")).encode(),
    "japanese.csv": to_csv([["ＩＤ", "質問", "回答　", "正解"], *ROWS]).encode("cp932"),
    "capitals.tsv": to_csv([["ID", " Prompt", "RESPONSE ", "Ground Truth"], *ROWS], delimiter="\t").encode(),
    "titled.csv": to_csv([["評価データ"], ["ID", "7"], [], HEADER, [], ROWS[0], ["", ""], ROWS[1]]).encode(),
    "empty_columns.csv": to_csv([["", *row, "", ""] for row in [HEADER, *ROWS]]).encode(),
    "concatenated.csv": to_csv([HEADER, ROWS[0], HEADER, ROWS[1]]).encode(),
    "fenced.csv": f"```csv\n{CSV_TEXT}```\n".encode(),
    "packed.csv.gz": gzip.compress(CSV_TEXT.encode()),
    "lines.jsonl": f"\ufeff{JSONL_TEXT}\n\n".encode(),
    "lines.json": JSONL_TEXT.encode("cp932"),
    "list.jsonl": json.dumps(RECORDS, indent=2).encode(),
    "wrapped.json": json.dumps({"version": 1, "rows": RECORDS}).encode(),
    "columns.json": json.dumps({name: [record[name] for record in RECORDS] for name in HEADER}).encode(),
    "split.json": json.dumps({"columns": HEADER, "index": [0, 1], "data": ROWS}).encode(),
    "printed.json": "\n".join(json.dumps(record, indent=2) for record in RECORDS).encode(),
    "no_suffix": JSONL_TEXT.encode(),
}


@pytest.mark.parametrize("name", FILE_CONTENTS)
def test_every_file_format_gives_the_same_cases(tmp_path, name):
    (tmp_path / name).write_bytes(FILE_CONTENTS[name])
    assert read_case_fields(tmp_path / name) == EXPECTED


def test_reads_every_pandas_export_format(tmp_path):
    import pandas

    frame = pandas.DataFrame(RECORDS)
    frame.to_csv(tmp_path / "a.csv")
    frame.to_excel(tmp_path / "a.xlsx")
    frame.to_json(tmp_path / "a.json")
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.set_axis([5, 9]).to_parquet(tmp_path / "a.parquet")
    for source in [frame, frame.set_index("id"), *tmp_path.glob("a.*")]:
        assert read_case_fields(source) == EXPECTED
        assert read_data(source).cases[0].columns == {}


def test_converts_dataframe_values():
    import numpy
    import pandas
    from pydantic import BaseModel

    class Inputs(BaseModel):
        user_id: str
        state: dict

    frame = pandas.DataFrame(
        {
            "id": [1, None],
            "prompt": ["a", "b"],
            "response": ["x", numpy.nan],
            "reference": [numpy.array(["p", "q"]), pandas.NA],
            "session_inputs": [Inputs(user_id="u", state={"n": numpy.int64(2)}), None],
            "day": [pandas.Timestamp("2026-01-31"), pandas.NaT],
        }
    )
    assert read_case_fields(frame) == [("1", "a", "x", ["p", "q"]), ("case-2", "b", "", [])]
    first, second = read_data(frame).cases
    assert (first.session.user_id, first.session.state) == ("u", {"n": 2})
    assert (first.columns, second.columns) == ({"day": "2026-01-31T00:00:00"}, {})


def test_parquet_adds_no_arguments_to_calls(tmp_path):
    import pandas

    calls = [{"name": "a", "arguments": {"x": 1}}, {"name": "b", "arguments": {"y": "z"}}]
    pandas.DataFrame([{"prompt": "p", "reference_trajectory": calls}]).to_parquet(tmp_path / "a.parquet")
    expected = read_data(tmp_path / "a.parquet").cases[0].turns[0].expected_calls
    assert [call.args for call in expected] == [{"x": 1}, {"y": "z"}]


def test_parquet_without_pyarrow_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    (tmp_path / "a.parquet").write_bytes(b"PAR1")
    with pytest.raises(InputError, match=r"pip install 'shinsa\[data\]'"):
        read_data(tmp_path / "a.parquet")


def test_excel_numbers_dates_and_merged_cells(tmp_path):
    path = tmp_path / "a.xlsx"
    values = [3, 0.1 + 0.2, datetime.date(2026, 4, 1), datetime.datetime(2026, 4, 1, 9, 30), False, "001"]
    book = write_workbook(path, 表=[["評価"], [], ["質問", "正解", "タグ"], *([123, value, "旅"] for value in values)])
    book["表"].merge_cells("C4:C9")
    book.save(path)
    cases = read_data(path).cases
    assert [case.reference for case in cases] == ["3", "0.3", "2026-04-01", "2026-04-01 9:30:00", "FALSE", "001"]
    assert {(case.prompt, *case.tags) for case in cases} == {("123", "旅")}


def test_sheets_without_the_header_are_skipped_with_a_warning(tmp_path):
    path = tmp_path / "a.xlsx"
    book = write_workbook(
        path, 表紙=[["質問"], ["説明"]], 東=[HEADER, ROWS[0]], 西=[HEADER, ROWS[1]], 旧=[HEADER, ROWS[0]]
    )
    book["旧"].sheet_state = "hidden"
    book.save(path)
    suite = read_data(path)
    assert [(case.id, case.columns) for case in suite.cases] == [("001", {"sheet": "東"}), ("002", {"sheet": "西"})]
    assert suite.notes == [f"{path}: skipped sheets without the table's header: 表紙."]


def test_warns_about_excel_errors_and_uncalculated_formulas(tmp_path):
    write_workbook(tmp_path / "a.xlsx", a=[["prompt", "response"], ["a", "#NAME?"], ["b", "=1+1"], ["c", "fine"]])
    assert read_data(tmp_path / "a.xlsx").notes[0].endswith("uncalculated formula: B2, B3.")


def test_cp1252_is_not_detected_as_shift_jis(tmp_path):
    (tmp_path / "a.csv").write_bytes("prompt,response\r\nWho wrote it?,It’s by Müller\r\n".encode("cp1252"))
    assert read_data(tmp_path / "a.csv").cases[0].response == "It’s by Müller"


def test_spaces_after_separators_and_huge_cells(tmp_path):
    (tmp_path / "a.csv").write_text(f'prompt, response\nhi, "a, b"\nlong, {"x" * 300_000}\n')
    assert [case.response for case in read_data(tmp_path / "a.csv").cases] == ["a, b", "x" * 300_000]


def test_reads_through_fsspec_and_keeps_secrets_out_of_messages():
    with fsspec.open("memory://sets/a.csv", "wb") as file:
        file.write(FILE_CONTENTS["shift_jis.csv"])
    assert read_case_fields("memory://sets/a.csv") == EXPECTED
    with pytest.raises(InputError, match=r"^memory://sets/b\.csv: no such file"):
        read_data("memory://me:secret@sets/b.csv?signature=secret")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"", "a.csv: the file is empty"),
        ("a.csv", b"prompt\n", "a.csv: has no rows"),
        ("a.csv", b"promt,x\n1,2\n", "found no header .* Did you mean 'prompt'"),
        ("a.csv", b"prompt\nfine\nHello, world\n", "row 3: 2 cells under a header of 1"),
        ("a.csv", b'prompt,response\na,b\nc,"open\nd,e\n', "row 3: a quotation mark is not closed"),
        ("a.csv", b"prompt,x,x\n1,2,3\n", "row 1: the column 'x' appears twice"),
        ("a.csv", b"prompt,Prompt\n1,2\n", "row 2: two columns are named 'prompt'"),
        ("a.csv", b"id,prompt\n1,a\n\nTotal,\n", "row 4: has no prompt"),
        ("a.csv", b"prompt,messages\na,[{'role'\n", "row 2: messages: .*not valid JSON"),
        ("a.csv", b"prompt\n\x81 \x8d \x90\xff", "not text in UTF-8"),
        ("a.jsonl", b'{"prompt": "a"}\n\n{"prompt": "b",}\n', "line 3, column 15: not valid JSON: a comma before"),
        ("a.jsonl", b'{"prompt": "a"}\n{"x": ' + b"[" * 500 + b"]" * 500 + b"}", "line 2: nested more than"),
        ("a.xlsx", b"\xd0\xcf\x11\xe0" + bytes(600), "damaged or has a password"),
        ("a.parquet", b"PAR1 cut short", "not a readable Parquet file"),
        ("a.csv.gz", gzip.compress(b"prompt\na")[:-9], "a broken gzip file"),
    ],
)
def test_invalid_file_error_names_the_location_and_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_data(tmp_path / name)


def test_enforces_cell_byte_and_row_limits(tmp_path, monkeypatch):
    book = write_workbook(tmp_path / "far.xlsx", a=[["prompt"], ["a"]])
    book["a"]["XFD1048576"] = "stray"
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(InputError, match="spans more than 20,000,000 cells"):
        read_data(tmp_path / "far.xlsx")

    for module in (files, spreadsheets):
        monkeypatch.setattr(module, "MAX_BYTES", 10_000)
    (tmp_path / "big.csv").write_bytes(bytes(20_000))
    (tmp_path / "bomb.csv.gz").write_bytes(gzip.compress(bytes(20_000)))
    with zipfile.ZipFile(tmp_path / "bomb.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(20_000))
    for name, expected_message in (
        ("big.csv", "than the limit"),
        ("bomb.csv.gz", "than the limit"),
        ("bomb.xlsx", "decompressed size exceeds the limit"),
    ):
        with pytest.raises(InputError, match=expected_message):
            read_data(tmp_path / name)

    monkeypatch.setattr(tables, "MAX_ROWS", 5)
    with pytest.raises(InputError, match="more than the limit of 5 rows"):
        read_data(iter(lambda: "again", None))


def test_read_table_normalizes_known_column_names(tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text("Labels\n\nID;Metric;Value;Who\n007;safety;1;Aya\n")
    row = {"id": "007", "metric": "safety", "value": "1", "Who": "Aya"}
    assert list(read_table(path, known_columns=("id", "metric", "value"))) == [(f"{path}, row 4", row)]


def test_a_parsed_document_may_be_one_row_or_a_list_of_prompts():
    assert [case.references for case in read_document({"prompt": "a", "reference": ["b"]}, "a.json").cases] == [["b"]]
    assert [case.prompt for case in read_document({"prompts": ["a", "b"]}, "a.json").cases] == ["a", "b"]


TEXT = st.text(st.characters(codec="utf-8"), min_size=1).filter(str.strip)


@given(st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=4), st.sampled_from(",;\t"), st.booleans())
def test_any_text_round_trips_through_csv(pairs, separator, is_utf16):
    text = to_csv([["id", "prompt", "response"], *([n, *pair] for n, pair in enumerate(pairs))], delimiter=separator)
    with fsspec.open("memory://any.csv", "wb") as file:
        file.write(text.encode("utf-16" if is_utf16 else "utf-8"))
    assert [(case.prompt, case.response) for case in read_data("memory://any.csv").cases] == pairs

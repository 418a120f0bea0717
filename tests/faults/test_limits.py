"""Input that just exceeds each file limit, read in a process with limited memory and CPU time."""

import gzip
import json
import resource
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from support.faults import Command
from support.judging import JUDGE
from support.videos import write_video

from shinsa.core.values import MAX_NESTING
from shinsa.formats.files import MAX_BYTES
from shinsa.formats.steps import MAX_STEPS
from shinsa.formats.tables.spreadsheets import MAX_CELLS
from shinsa.formats.tables.table import MAX_ROWS
from shinsa.formats.traces.cases import MAX_DEPTH
from shinsa.media.container import MAX_HOURS

MIB = 2**20
RESOURCE_LIMITS = {resource.RLIMIT_DATA: 900 * MIB, resource.RLIMIT_CPU: 30}
ROW = {"prompt": "?", "response": "a", "reference": "a"}
STEP = {"start": 0, "end": 1, "title": "a"}


def write_sparse_file(path):
    with path.open("wb") as file:
        file.truncate(MAX_BYTES + 1)


def make_text_writer(content):
    return lambda path: path.write_text(content() if callable(content) else content)


def make_nested_writer(depth):
    return make_text_writer('{"prompt": "?", "response": "a", "context": ' + "[" * depth + "]" * depth + "}")


def write_gzip_bomb(path):
    path.write_bytes(gzip.compress(b"a" * MIB) * (MAX_BYTES // MIB + 1))


def write_workbook(path, last_row=2):
    workbook = openpyxl.Workbook()
    workbook.active.append(list(ROW))
    workbook.active.cell(last_row, 1000, "stray")
    workbook.save(path)


def write_workbook_bomb(path):
    write_workbook(path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("xl/worksheets/sheet2.xml", "")
        archive.filelist[-1].file_size = MAX_BYTES


def make_parquet_writer(cell, rows):
    def write(path):
        column = pa.DictionaryArray.from_arrays(pa.repeat(0, rows), [cell])
        pq.write_table(pa.table({"prompt": column}), path, store_schema=False, dictionary_pagesize_limit=8 * MIB)

    return write


def build_deep_trace():
    spans = [{"trace_id": "t", "span_id": f"s{n}", "parent_span_id": f"s{n - 1}"} for n in range(MAX_DEPTH + 2)]
    return json.dumps([span | {"name": "step", "attributes": {"gen_ai.operation.name": "chat"}} for span in spans])


def make_video_writer(size, times):
    def write(path):
        images, options = [Image.new("L", size)] * len(times), {"preset": "ultrafast"}
        write_video(path, images, times=times, options=options)

    return write


OVERSIZED_INPUTS = {
    "large.json": (write_sparse_file, "1 GiB"),
    "large.csv": (write_sparse_file, "1 GiB"),
    "bomb.csv.gz": (write_gzip_bomb, "1 GiB"),
    "bomb.xlsx": (write_workbook_bomb, "1 GiB"),
    "bomb.parquet": (make_parquet_writer("a" * MIB, 5000), "1 GiB"),
    "stray.xlsx": (lambda path: write_workbook(path, MAX_CELLS // 1000 + 1), "20,000,000 cells"),
    "nested.json": (make_nested_writer(MAX_NESTING + 1), "100 levels"),
    "nested.jsonl": (make_nested_writer(MAX_NESTING + 1), "100 levels"),
    "very_nested.jsonl": (make_nested_writer(1_000_000), "100 levels"),
    "digits.json": (make_text_writer('{"prompt": ' + "9" * 1_000_000 + "}"), "digits"),
    "rows.csv": (make_text_writer(lambda: "prompt,response\n" + "q,a\n" * (MAX_ROWS + 1)), "2,000,000 rows"),
    "rows.jsonl": (make_text_writer(lambda: '{"prompt":"q"}\n' * (MAX_ROWS + 1)), "2,000,000 rows"),
    "rows.parquet": (make_parquet_writer("q", MAX_ROWS + 1), "2,000,000 rows"),
    "steps.jsonl": (
        make_text_writer(json.dumps({"steps": [STEP], "reference_steps": [STEP] * (MAX_STEPS + 1)})),
        "10,000",
    ),
    "trace.json": (make_text_writer(build_deep_trace), "200 spans"),
    "repeats.jsonl": (make_text_writer(json.dumps(ROW)), "from 1 to 1000"),
    "long.mp4": (make_video_writer((64, 64), [0, 1, MAX_HOURS * 3600 + 60]), "24 hours"),
    "wide.mp4": (make_video_writer((8200, 4352), [0]), "8K"),
}


@pytest.mark.parametrize("name", OVERSIZED_INPUTS)
def test_oversized_input_is_rejected_within_resource_limits(tmp_path, judge, name):
    write, limit = OVERSIZED_INPUTS[name]
    write(tmp_path / name)
    arguments = ["check", tmp_path / name]
    if name == "repeats.jsonl":
        arguments = ["eval", "string:capwords", tmp_path / name, "--num-runs", 10**12]
    elif name == "steps.jsonl":
        arguments = ["score", tmp_path / name, "--metric", "step_f1"]
    elif name.endswith(".mp4"):
        arguments = ["video", "analyze", tmp_path / name, "--model", JUDGE]
    command = Command(arguments, tmp_path, RESOURCE_LIMITS)
    assert command.wait() == 2 and limit in command.output, command.output[-2000:]
    assert len(command.output) < 1000 and not judge.requests

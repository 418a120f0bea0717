import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shinsa.core import InputError, Step
from shinsa.core.steps import StepFormat
from shinsa.formats.data import read_data
from shinsa.formats.sources import inspect_file
from shinsa.formats.step_files.reader import read_step_file
from shinsa.formats.step_files.videos import VideoSteps
from shinsa.formats.step_files.workbook import render_workbook
from shinsa.formats.steps import get_video, read_steps, read_time, write_steps

STEP = {"start": 1, "end": 2.5, "title": "Lift"}
LIFT = Step(1, 2.5, "Lift")


def read_truth(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    [suite] = inspect_file(str(path))
    return {case.id: read_steps(case.columns["reference_steps"], "") for case in suite.cases}


@pytest.mark.parametrize("text", ["00:01:05,250", "01:05,250", "01:05:250", "0:01:05:250", "01:05.25s", "65,25"])
def test_reads_fractional_timestamps(text):
    assert read_time(text, "") == 65.25


def test_rejects_a_comma_that_may_separate_thousands():
    with pytest.raises(InputError, match="1,500"):
        read_time("1,500", "")


@pytest.mark.parametrize(
    "answer",
    [
        {"工程": [STEP], "parts": [{"name": "bolt"}]},
        {"steps": 1, "result": [{"manual": {"items": [STEP]}}]},
        [{"no": 1, "step": "Lift", "time": "0:01 - 0:02.5"}],
        [{"step": 1, "label": "Lift", "start_ms": 1000, "end_ms": 2500}],
    ],
)
def test_finds_the_only_list_of_timed_objects(answer):
    assert read_steps(json.dumps(answer), "") == [LIFT]


def test_step_format_selects_the_list_and_the_field_names():
    answer = {"pauses": [STEP], "work": [STEP], "a": [{"b": [{"t0": 1, "t1": 2.5, "what": "Lift"}]}]}
    with pytest.raises(InputError, match="several lists of timed objects: pauses, work"):
        read_steps(answer, "")
    assert read_steps(answer, "", StepFormat("a[0].b", {"start": "t0", "end": "t1", "title": "what"})) == [LIFT]
    with pytest.raises(InputError, match="has no 'c'"):
        read_steps(answer, "", StepFormat("a.0.c"))


@settings(max_examples=30, derandomize=True)
@given(st.dictionaries(st.sampled_from(["注意点", "tools", "name", "time", "from"]), st.sampled_from(["x", 5, ["a"]])))
def test_extra_fields_round_trip(extra):
    steps = read_steps([STEP | extra], "")
    assert steps[0].extra == extra
    assert read_steps(write_steps(steps), "") == steps


def test_groups_rows_by_video(tmp_path):
    (tmp_path / "clips").mkdir()
    (tmp_path / "clips/B1.MP4").write_bytes(b"video")
    text = "正解データ\n\nNo.,動画ID,開始（秒）,終了（秒）,作業名,使う手,注意点\n"
    text += "1,B1,1,2.5,取る,右手,熱い\n2,,3,4,置く,,\n1,B2,0:01,0:02,回す,,\n"
    path = tmp_path / "truth.csv"
    assert read_truth(path, text.encode("cp932")) == {
        "B1": [Step(1, 2.5, "取る", hand="right", extra={"注意点": "熱い"}), Step(3, 4, "置く")],
        "B2": [Step(1, 2, "回す")],
    }
    assert get_video(read_data(path).cases[0]).uri.endswith("B1.MP4")
    assert read_step_file(path, tmp_path / "B2.mov") == [Step(1, 2, "回す")]
    with pytest.raises(InputError, match=r"steps for B3\.mov"):
        read_step_file(path, tmp_path / "B3.mov")
    with pytest.raises(InputError, match="no single video file for B2"):
        read_data(path, for_agent=True)


def test_rows_of_cases_with_times_stay_cases(tmp_path):
    (path := tmp_path / "rows.csv").write_text("prompt,name,start,end\na,x,1,2\nb,y,3,4\n")
    assert len(read_data(path).cases) == 2
    path.write_text("動画ID,開始,作業名\nB1,1,取る\n")
    with pytest.raises(InputError, match="row 2: end is required"):
        read_data(path)


@pytest.mark.parametrize("language", ["en", "ja"])
def test_workbook_round_trips(tmp_path, language):
    truth = {"a": [Step(1.125, 2, "=1+1", "説明", "left", "lift", "unknown", {"工具": "レンチ"}), LIFT], "b": []}
    videos = [VideoSteps("v.mp4", steps, {"id": case_id, "tags": ["dark"]}) for case_id, steps in truth.items()]
    assert read_truth(path := tmp_path / "truth.xlsx", render_workbook(videos, language)) == truth
    assert [case.tags for case in read_data(path).cases] == [["dark"], ["dark"]]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.srt",
            "1\r\n00:00:01,000 --> 00:00:02,500\r\n<i>Lift</i>\r\n\r\n"
            "2\r\n00:00:03,000 --> 00:00:04,000\r\nSet\r\nA < B",
        ),
        (
            "a.vtt",
            "WEBVTT\n\n00:01.000 --> 00:02.500 line:0\n<v Al>Lift\n\nNOTE x\n\n"
            "id\n00:03.000 --> 00:04.000\nSet\nA &lt; B\n",
        ),
    ],
)
def test_reads_subtitles(tmp_path, name, text):
    assert read_truth(tmp_path / name, text) == {"a": [LIFT, Step(3, 4, "Set", "A < B")]}
    with pytest.raises(InputError, match="cue 1: must have one line"):
        read_truth(tmp_path / name, text.replace("-->", "-", 1))


EAF = """<ANNOTATION_DOCUMENT><HEADER>
<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/work/line%201.mp4" MIME_TYPE="video/mp4" TIME_ORIGIN="500"/></HEADER>
<TIME_ORDER><TIME_SLOT TIME_SLOT_ID="t1" TIME_VALUE="500"/><TIME_SLOT TIME_SLOT_ID="t2" TIME_VALUE="2000"/></TIME_ORDER>
<TIER TIER_ID="right hand"><ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="a1" TIME_SLOT_REF1="t1" TIME_SLOT_REF2="t2">
<ANNOTATION_VALUE>Lift</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION></TIER>
<TIER TIER_ID="tool" PARENT_REF="right hand"><ANNOTATION><REF_ANNOTATION ANNOTATION_ID="a2" ANNOTATION_REF="a1">
<ANNOTATION_VALUE>hook</ANNOTATION_VALUE></REF_ANNOTATION></ANNOTATION></TIER></ANNOTATION_DOCUMENT>"""


def test_reads_elan(tmp_path):
    expected = {"line 1": [Step(1, 2.5, "Lift", hand="right", extra={"tool": "hook"})]}
    assert read_truth(tmp_path / "a.eaf", EAF) == expected
    with pytest.raises(InputError, match="not a readable ELAN file"):
        read_truth(tmp_path / "a.eaf", EAF[:-9])
    export = "Begin Time - hh:mm:ss.ms\tBegin Time - ss.msec\tEnd Time - ss.msec\tstep\n00:00:01.000\t1.0\t2.5\tLift\n"
    assert read_truth(tmp_path / "b.txt", export) == {"b": [LIFT]}


def test_reads_label_studio(tmp_path):
    frames = {"ranges": [{"start": 11, "end": 25}], "timelinelabels": ["Lift"]}
    seconds = {"start": 1, "end": 2.5}
    data = {"video": "/data/upload/3/0a1b2c3d-a.mp4", "fps": 10}
    results = [
        {"id": "r", "from_name": "tricks", "value": seconds | {"labels": ["Lift"]}},
        {"id": "r", "from_name": "hand", "value": seconds | {"choices": ["Left"]}},
    ]
    tasks = [
        {"id": 1, "data": data, "annotations": [{"result": [{"value": frames}]}, {"was_cancelled": True}]},
        {"id": 2, "data": {"video": "/data/local-files/?d=x/b.mp4"}, "annotations": [{"result": results}]},
        {"id": 3, "data": {"video": "c.mp4"}, "annotations": []},
    ]
    path = tmp_path / "export.json"
    assert read_truth(path, json.dumps(tasks)) == {"a": [LIFT], "b": [Step(1, 2.5, "Lift", hand="left")]}
    assert read_step_file(path, tmp_path / "a.mp4") == [LIFT]
    assert read_truth(path, json.dumps([data | {"annotation_id": 1, "labels": [frames]}])) == {"a": [LIFT]}
    del data["fps"]
    with pytest.raises(InputError, match="need a frame rate"):
        read_truth(path, json.dumps(tasks))

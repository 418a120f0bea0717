import json

import openpyxl
import pytest

import shinsa
from shinsa.api.video import export_steps
from shinsa.core import Case, Step
from shinsa.formats.data import read_data
from shinsa.formats.step_files.reader import read_step_file
from shinsa.formats.steps import get_video
from shinsa.video.manual.timeline import build_timeline
from shinsa.video.metrics.step_alignment import read_actual_steps
from shinsa.video.metrics.step_support import StepSupport

STEP = {"start": 1, "end": 4.25, "title": "Slide"}


@pytest.mark.parametrize("language", ["en", "ja"])
def test_edited_manual_is_ground_truth(video_directory, tmp_path, language):
    video = video_directory / "work.mp4"
    analysis = shinsa.analyze_video(video, steps=[STEP | {"hand": "left", "torque": "5 Nm"}], language=language)
    analysis.save(*(tmp_path / f"manual.{suffix}" for suffix in ("xlsx", "md", "html")))
    assert all("5 Nm" in (tmp_path / name).read_text() for name in ("manual.md", "manual.html"))
    workbook = openpyxl.load_workbook(path := tmp_path / "manual.xlsx")
    workbook.active["C6"], workbook.active["E6"] = "Return", "0:06〜0:09"
    workbook.save(path)
    assert read_step_file(path, video) == [
        Step(1, 4.25, "Slide", hand="left", extra={"torque": "5 Nm"}),
        Step(6, 9, "Return"),
    ]
    [case] = read_data(path, media_roots=[video_directory]).cases
    assert get_video(case).uri == str(video)


def test_true_steps_past_the_end_are_an_error_of_their_case(video_directory):
    row = {"video": str(video_directory / "work.mp4"), "tags": ["normal"], "steps": [STEP]}
    truths = [[STEP], [STEP | {"start": 1000, "end": 4250}], [STEP | {"end": 60}]]
    run = shinsa.evaluate([row | {"reference_steps": truth} for truth in truths], metrics=["step_f1"])
    attempts = [result.attempts[0] for result in run.cases]
    assert [attempt.scores["step_f1"].status for attempt in attempts] == ["passed", "error", "error"]
    assert "past the end of the video, at 10 s" in attempts[1].scores["step_f1"].reason
    assert build_timeline(attempts[1].case, attempts[1].scores).has_truth


def test_config_sets_the_step_format_for_scoring_and_export(tmp_path):
    response = json.dumps({"pauses": [STEP], "work": [{"t0": 1, "t1": 4.25, "what": "Slide", "tool": "hook"}]})
    config = {"step_format": {"path": "work", "fields": {"start": "t0", "end": "t1", "title": "what"}}}
    row = {"prompt": "List the steps.", "response": response, "reference_steps": [STEP]}
    run = shinsa.evaluate([row], metrics=["step_f1"], config=config)
    assert run.passed
    for answers, extra in [(False, {}), (True, {"tool": "hook"})]:
        export_steps(run.id, path := tmp_path / "steps.xlsx", answers=answers, language="en")
        assert read_step_file(path, tmp_path / "any.mp4") == [Step(1, 4.25, "Slide", extra=extra)]


def test_judge_sees_extra_fields_only_where_a_step_has_them(video_directory):
    [case] = read_data([{"video": str(video_directory / "work.mp4"), "steps": [STEP, STEP | {"torque": 5}]}]).cases
    questions = StepSupport(judge_model_options={"judge_model": "openai/judge"}).build_checks(case)
    assert [question.data for question in questions] == [{}, {"also_stated": {"torque": 5}}]


def test_step_format_column_may_be_json_text():
    case = Case(
        "a", columns={"steps": [{"t0": 1, "end": 2, "title": "x"}], "step_format": '{"fields": {"start": "t0"}}'}
    )
    assert read_actual_steps(case) == [Step(1, 2, "x")]

import shutil

import pytest
from support.judging import JUDGE, judge_server, read_json, run_cli, write_json
from support.model_server import fill_schema, get_request_schema

from shinsa.demo import clips


@pytest.fixture(scope="module")
def demo_directory(tmp_path_factory):
    return clips.render(tmp_path_factory.mktemp("demo") / "clips").parents[1]


@pytest.mark.parametrize("language", ["en", "ja"])
def test_demo_without_key_compares_computed_metrics_and_discloses_scripted_agents(demo_directory, tmp_path, language):
    result = run_cli(
        "demo", "video", "--folder", demo_directory, "--json", tmp_path / "out.json", "--language", language
    )
    assert result.exit_code == 0, result.output
    assert all(text in result.output for text in ("synthetic", "scripted", "step_f1 by case", "A − B", "unclear"))
    report = read_json(tmp_path / "out.json")
    f1 = report["metrics"]["step_f1"]
    assert 0.3 < f1["first"] == f1["second"] < 1
    assert "scripted pixel rules" in report["notes"][0]
    assert {"en": "scripted pixel rules", "ja": "画素ルール"}[language] in (
        demo_directory / "comparison.html"
    ).read_text("utf-8")
    assert 'class="footage"' in (demo_directory / "staged.html").read_text("utf-8")


def test_user_videos_with_model_and_judge(demo_directory, tmp_path):
    (video_directory := tmp_path / "own").mkdir()
    for name in ("組立.mp4", "other.MOV"):
        shutil.copy(demo_directory / "clips" / "synthetic_pickup.mp4", video_directory / name)
    (video_directory / "broken.mp4").write_bytes(b"?")
    flags = ["--folder", tmp_path / "out", "--videos", video_directory, "--model", "openai/scripted-eyes"]
    with judge_server(lambda request: get_request_schema(request) and fill_schema(get_request_schema(request))):
        assert "nothing could be scored" in run_cli("demo", "video", *flags).output
        write_json(video_directory / "組立.json", {"steps": [{"start": 0, "end": 2, "title": "Lift"}]})
        result = run_cli("demo", "video", *flags, "--judge", JUDGE)
    assert result.exit_code == 0, result.output
    assert "scripted pixel" not in result.output and "broken.mp4: is damaged" in result.output
    header, *rows = result.output[result.output.index("work_quality by case") :].splitlines()[:5]
    assert header.split()[-4:] == ["accuracy", "detail", "chronology", "conciseness"]
    assert [row.split()[:3] for row in rows[2:]] == [["組立.mp4", "5.00", "5.00"], ["mean", "5.00", "5.00"]]


def test_flags_of_the_other_demo_are_rejected(tmp_path):
    assert "--model is not supported by" in run_cli("demo", "travel", "--model", "x").output
    assert "has no video" in run_cli("demo", "video", "--videos", tmp_path).output

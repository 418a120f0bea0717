import json

from support.videos import load_video_media

from shinsa.demo.clips import SCENES, render
from shinsa.formats.steps import read_steps
from shinsa.media.conditions import detect_conditions
from shinsa.media.frames import scan_shots


def test_clips_match_reference_steps_in_both_languages(tmp_path):
    english = [json.loads(line) for line in render(tmp_path).read_text("utf-8").splitlines()]
    japanese = [json.loads(line) for line in render(tmp_path, "ja").read_text("utf-8").splitlines()]
    assert len(english) == 2 * len(SCENES)
    for row, japanese_row in zip(english, japanese, strict=True):
        video, steps = load_video_media(tmp_path / row["video"]), read_steps(row["reference_steps"], "row")
        translated = read_steps(japanese_row["reference_steps"], "row")
        assert "synthetic" in row["id"] and "synthetic" in row["tags"]
        assert [(s.start, s.end, s.hand) for s in steps] == [(s.start, s.end, s.hand) for s in translated]
        assert all(a.title.isascii() and not b.title.isascii() for a, b in zip(steps, translated, strict=True))
        assert detect_conditions(video) == (["dark"] if "shadow" in row["tags"] else ["normal"])
        if "shadow" not in row["tags"]:
            motion_times = [shot.time for shot in scan_shots(video, 40) if shot.change > 0.0005]
            assert all(any(step.start < time <= step.end for step in steps) for time in motion_times)
            assert all(any(step.start < time <= step.end for time in motion_times) for step in steps)

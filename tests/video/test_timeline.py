import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support.judging import JUDGE, judge_server, make_verdict_script
from support.videos import draw_number, write_video

import shinsa
from shinsa.core import Case, Turn
from shinsa.video.manual.timeline import build_timeline


def make_step(start, end, title, hand="right"):
    return {"start": start, "end": end, "title": title, "hand": hand}


REFERENCE_STEPS = [
    make_step(0, 6, "Hold the box", "left"),
    make_step(1, 2, "Turn the dial"),
    make_step(3, 4, "Press the button"),
]
ACTUAL_STEPS = [
    make_step(0, 6, "Hold the box"),
    make_step(4, 5, "Turn the dial"),
    make_step(5, 6, "<script>Wipe</script>"),
]


def test_rows_have_statuses_and_overlapping_steps_get_separate_lanes():
    result = build_timeline(
        Case("c", [Turn()], columns={"steps": ACTUAL_STEPS, "reference_steps": REFERENCE_STEPS}), {}
    )
    assert [row.status for row in result.rows] == ["matched", "mistimed", "cannot_tell"]
    assert [row.wrong_hand for row in result.rows] == [True, False, False]
    assert list(map(len, result.assign_lanes("expected"))) == [1, 2]


def test_a_step_with_another_count_is_missing_and_invented():
    columns = {"steps": [make_step(0, 1, "Tighten 2 bolts")], "reference_steps": [make_step(0, 1, "Tighten 4 bolts")]}
    assert [row.status for row in build_timeline(Case("c", [Turn()], columns=columns), {}).rows] == [
        "invented",
        "missing",
    ]


def test_an_unreadable_answer_leaves_every_step_missing_and_other_cases_have_no_timeline():
    result = build_timeline(Case("c", [Turn(response="Sorry.")], columns={"reference_steps": REFERENCE_STEPS}), {})
    assert {row.status for row in result.rows} == {"missing"}
    assert build_timeline(Case("c", [Turn(response="Hello.")], columns={"steps": 3}), {}) is None


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_clicking_step_seeks_transcoded_video(tmp_path):
    video = write_video(tmp_path / "camera.avi", map(draw_number, range(60)), codec="mpeg4")
    rows = [{"video": str(video.path), "steps": ACTUAL_STEPS, "reference_steps": REFERENCE_STEPS}]
    with judge_server(make_verdict_script(lambda question, _: "needs_angle" if "dial" in question["text"] else None)):
        shinsa.evaluate(rows, judge=JUDGE).save(html=tmp_path / "report.html", language="ja")
    browser_errors = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.on("pageerror", lambda error: browser_errors.append(error))
        page.on("console", lambda message: browser_errors.append(message.text))
        page.goto((tmp_path / "report.html").as_uri())
        expect(page.locator(".footage tr", has_text="Turn the dial")).to_contain_text("別の角度の映像が必要")
        expect(page.locator(".player video")).to_have_js_property("duration", 6)
        page.get_by_role("button", name="Press the button").click()
        expect(page.locator(".player video")).to_have_js_property("currentTime", 3)
        page.locator(".tracks [data-seek]", has_text="<script>Wipe").click()
        expect(page.locator(".playhead").first).to_have_attribute("x1", re.compile(r"^83\.3"))
    assert not browser_errors

"""Uploading and analysing a video, with a scripted model."""

import io
import json
import os
import threading
import zipfile

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect
from support.console import browser, start_console  # noqa: F401
from support.judging import parse_judge_record
from support.model_server import ModelServer, fill_schema, get_request_schema
from support.server import RunningServer, wait_until
from support.step_editor import MARKUP, STEPS, press_keys, wait_until_saved
from support.videos import draw_number, write_video

import shinsa
from shinsa.cli import main
from shinsa.video.agents import prompts

pytestmark = pytest.mark.slow


def build_scripted_reply(request):
    """Scripted model: returns STEPS, and judges the second step as contradicted."""
    schema = get_request_schema(request)
    if schema == prompts.STEPS_SCHEMA:
        return {"steps": STEPS}
    reply = fill_schema(schema)
    for name, property_schema in schema["properties"].items():
        if (
            "contradicted" in json.dumps(property_schema)
            and "dial" in parse_judge_record(request)["questions"][name]["text"]
        ):
            reply[name] |= {"verdict": "contradicted", "reason": f"The right hand turns it. {MARKUP}", "quote": "2.5 s"}
    return reply


@pytest.fixture
def clip(tmp_path):
    return write_video(tmp_path / "組立.mp4", map(draw_number, range(60))).path


@pytest.fixture
def model_gate():
    """The scripted model replies only while this event is set."""
    (gate := threading.Event()).set()
    return gate


@pytest.fixture
def console(browser, home, model_gate):  # noqa: F811
    with ModelServer(lambda request: model_gate.wait() and build_scripted_reply(request)) as model:
        os.environ.update(OPENAI_BASE_URL=model.url, OPENAI_API_KEY="scripted")
        with start_console(browser, home, judge="openai/scripted") as running:
            try:
                yield running
            finally:
                model_gate.set()


def test_a_video_is_analysed_corrected_approved_and_evaluated_again(console, clip, tmp_path):
    page = console.open("/console/videos")
    page.get_by_label("Video", exact=True).set_input_files(clip)
    page.get_by_label("direct").check()
    page.get_by_label("names of the parts").fill("Write the steps.")
    page.get_by_role("button", name="Analyse").click()

    expect(page.locator("#steps li").first).to_contain_text(f"Turn the dial {MARKUP}")
    expect(page.locator("#finding")).to_contain_text(f"The right hand turns it. {MARKUP}")
    expect(page.locator("#frames img")).to_have_js_property("naturalWidth", 160)
    expect(page.locator("video")).to_have_js_property("currentTime", 2)
    wait_until_saved(page)
    press_keys(page, "r e")
    page.keyboard.insert_text("ダイヤルを回す")
    press_keys(page, "Enter Enter Enter")
    expect(page.locator("#progress")).to_have_text("2 of 3 approved")
    wait_until_saved(page)
    assert not console.server.store.labels.get_latest()
    press_keys(page, "Enter")
    expect(page.locator("#truth")).to_contain_text("are the ground truth")

    def download_manual(name):
        with page.expect_download() as download:
            page.get_by_role("link", name=name, exact=True).click()
        return download.value.suggested_filename, download.value.path().read_bytes()

    name, html = download_manual("HTML")
    assert name == "組立.html" and "ダイヤルを回す" in html.decode()
    for format_name, member in (("Markdown", "manual.md"), ("Excel", "xl/sharedStrings.xml")):
        assert "ダイヤルを回す" in zipfile.ZipFile(io.BytesIO(download_manual(format_name)[1])).read(member).decode()

    page.get_by_role("button", name="Evaluate again").dblclick()
    expect(page.get_by_text("step_f1").first).to_be_visible()
    wait_until(lambda: console.server.store.runs.find("last").state == "finished")
    assert len(console.server.store.runs.list_recent(9)) == 2
    run = console.server.store.runs.load("last")
    assert run.results[0].case.columns["reference_steps"][1]["hand"] == "right"
    assert run.results[0].scores["step_f1"].verdicts[0].text == f"“Turn the dial {MARKUP}” means “ダイヤルを回す”."

    row = {"id": clip.name, "prompt": "Write the steps.", "video": clip.name, "steps": STEPS}
    (tmp_path / "rows.jsonl").write_text(json.dumps(row))
    result = CliRunner().invoke(main, ["score", str(tmp_path / "rows.jsonl"), "--metric", "step_f1"])
    assert shinsa.load_run("last").record.results[0].scores["step_f1"].details["undecided"] == [[2, 2]], result.output


def test_an_avchd_analysis_can_be_cancelled_interrupted_and_retried(console, model_gate, tmp_path):
    path = write_video(tmp_path / "clip.m2ts", map(draw_number, range(60))).path.rename(tmp_path / "00001.MTS")
    model_gate.clear()
    page = console.open("/console/videos")
    page.get_by_label("Video", exact=True).set_input_files(path)
    page.get_by_label("direct").check()
    page.get_by_role("button", name="Analyse").click()
    page.get_by_role("button", name="Cancel the analysis").click()
    expect(page.locator("#analysis")).to_contain_text("Cancelled")
    page.get_by_role("button", name="Analyse again").click()
    expect(page.locator("#analysis")).to_contain_text("Analysing")

    console.server.__exit__()
    expect(page.get_by_text("The server does not answer")).to_be_visible()
    expect(page.get_by_text("Analysing")).to_be_hidden()
    console.server.__enter__()
    expect(page.get_by_text("The server stopped during this analysis")).to_be_visible()
    model_gate.set()
    page.get_by_role("button", name="Analyse again").click()
    expect(page.locator("#steps li")).to_have_count(3)
    expect(page.locator("video")).to_have_js_property("videoWidth", 160)
    assert not list(console.server.store.directory.glob("video-uploads/*"))


def test_a_failed_analysis_shows_its_cause_and_can_be_deleted(home, clip):
    with ModelServer(lambda _: "No steps here.") as model:
        os.environ.update(OPENAI_BASE_URL=model.url, OPENAI_API_KEY="scripted")
        with RunningServer(home, judge="openai/scripted") as server:
            parameters = {"name": clip.name, "agent": "direct"}
            url = server.client.post("/console/videos", params=parameters, content=clip.read_bytes()).json()["next"]
            wait_until(lambda: "Analyse again" in server.client.get(url).text)
            assert "alert failed" in server.client.get(url).text and url in server.client.get("/console/videos").text
            server.client.post(f"{url}/delete")
            assert server.client.get(url).status_code == 404 and not list(home.glob("video-uploads/*"))


def test_an_oversized_file_or_a_document_is_refused_before_any_upload(console, tmp_path):
    page, methods = console.open("/console/videos"), set()
    page.on("request", lambda request: methods.add(request.method))
    for name, size, message in (("long.mp4", 2_200_000_000, "This video is 2.2 GB"), ("a.pdf", 9, "is not a video")):
        with (path := tmp_path / name).open("wb") as file:
            file.truncate(size)
        page.get_by_label("Video", exact=True).set_input_files(path)
        expect(page.get_by_role("alert")).to_contain_text(message)
        page.get_by_role("button", name="Analyse").click()
        expect(page.get_by_role("button", name="Analyse")).to_be_enabled()
    assert "POST" not in methods

    response = console.server.client.post("/console/videos", params={"name": "/data/組立.mp4"}, content="text")
    assert response.status_code == 400 and "組立.mp4" in response.text
    assert not list(console.server.store.directory.glob("video-uploads/*"))

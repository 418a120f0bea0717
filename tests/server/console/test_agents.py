"""A deployed agent in the browser."""

import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support.console import browser, start_console  # noqa: F401
from support.judging import JUDGE, judge_server, read_json, write_json
from support.model_server import HANG
from support.server import wait_until
from support.videos import draw_number, write_video

from shinsa import demo
from shinsa.core.hosting import DeploySettings, Span
from shinsa.host.client.archive import build_file_upload, locate_agent
from shinsa.server.console import charts

TRAVEL_AGENT_DIRECTORY = Path(demo.__file__).with_name("travel_agent")
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
ECHO_AGENT_SOURCE = """
def agent(prompt, media):
    if prompt == "fail":
        raise ValueError("<i>broken</i>")
    return f"{prompt} {[item.mime_type for item in media]}"
"""


def deploy_agent(console, name, path):
    console.server.call(console.server.host.deploy(name, build_file_upload(*locate_agent(str(path)), []).source, None))


def write_travel_set(directory):
    """The fourth case is one that the demo's agent gets wrong."""
    eval_set = read_json(TRAVEL_AGENT_DIRECTORY / "travel.evalset.json")
    return write_json(directory / "travel.evalset.json", eval_set | {"eval_cases": eval_set["eval_cases"][:4]})


def send_message(page, text):
    requests = page.locator(".turn-traces li")
    initial_count = requests.count()
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")
    expect(requests).to_have_count(initial_count + 1)


def click_link(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def test_deploy_chat_evaluate_and_inspect_failure(browser, home, tmp_path):  # noqa: F811
    with judge_server(), start_console(browser, home, judge=JUDGE) as console:
        page = console.open("/")
        expect(page.get_by_text("No agent is deployed")).to_be_visible()
        deploy_agent(console, "travel", TRAVEL_AGENT_DIRECTORY)
        page.reload()
        click_link(page, "travel")
        click_link(page, "Playground")
        send_message(page, "夜景が綺麗な場所で予算10万円の場合の旅行プランを教えて")
        expect(page.locator(".call").first).to_contain_text("search_destinations")
        expect(page.locator(".answer")).to_contain_text("円")
        click_link(page, "Request 1")
        expect(page.locator(".waterfall")).to_contain_text("execute_tool search_destinations")

        click_link(page, "New evaluation")
        page.get_by_label("Or upload a file").set_input_files(write_travel_set(tmp_path))
        expect(page.locator("#estimate")).to_contain_text(re.compile(r"Agent runs\s*4\s*Judge calls\s*[1-9]"))
        page.get_by_text("With a judge").click()
        page.get_by_text("Without a judge").click()
        for metric in ("hallucination", "tool_trajectory_avg_score"):
            page.locator(f"[value={metric}]").check()
        page.get_by_role("button", name="Start evaluation").click()
        expect(page.locator(".headline")).to_have_text("Failed")

        page.locator(".fixes").get_by_role("link", name="tool_trajectory_avg_score").click()
        expect(page.locator(".cases .badge.passed")).to_have_count(0)
        page.locator(".row-link").first.click()
        expect(page.locator(".score[open] .diff").first).to_contain_text("Expected")
        click_link(page, "Request 1")
        expect(page.locator(".halves")).to_contain_text("System message")
        expect(page.locator(".halves")).to_contain_text("Scripted text.")
        click_link(page, "travel")
        expect(page.locator(".chart", has_text="Pass rate").locator(".band")).to_have_count(1)
        click_link(page, "Overview")
        expect(page.locator(".chart", has_text="Requests").locator("rect")).not_to_have_count(0)


@pytest.fixture(scope="module")
def echo_console(browser, tmp_path_factory):  # noqa: F811
    file = tmp_path_factory.mktemp("agent") / "echo.py"
    file.write_text(ECHO_AGENT_SOURCE, encoding="utf-8")
    with start_console(browser, tmp_path_factory.mktemp("home")) as console:
        deploy_agent(console, "こだま", f"{file}:agent")
        yield console


def test_playground_accepts_media_and_escapes_markup(echo_console, tmp_path):
    page = echo_console.open("/console/agents/こだま/playground")
    draw_number(0).save(tmp_path / "a.png")
    write_video(tmp_path / "b.mp4", map(draw_number, range(10)))
    page.locator("[type=file]").set_input_files([tmp_path / "a.png", tmp_path / "b.mp4"])
    send_message(page, MARKUP)
    expect(page.locator(".answer .text")).to_have_text(f"{MARKUP} ['image/png', 'video/mp4']")
    expect(page.locator("#turns img")).to_have_js_property("naturalWidth", 160)
    expect(page.locator("#turns video")).to_have_js_property("duration", 1)
    send_message(page, "fail")
    expect(page.locator("#failure")).to_contain_text("<i>broken</i>")
    expect(page.get_by_label("Message", exact=True)).to_have_value("fail")
    page.reload()
    expect(page.locator(".user .text")).to_have_text([MARKUP, "fail"])

    message = {"user": "u", "session": "s", "parts": [{"text": MARKUP}]}
    _, line, _ = echo_console.server.client.post("/console/agents/こだま/messages", json=message).iter_lines()
    assert "&lt;img" in json.loads(line)["html"] and "<img" not in line


def test_sessions_are_saved_as_cases_in_one_set(echo_console):
    page = echo_console.open("/console/agents/こだま/playground?user=森/1")
    send_message(page, "hello")
    click_link(page, "Sessions")
    page.locator("tr", has_text="森/1").get_by_role("link").click()
    for case_id, reference in (("first", "hello []"), ("second", "こんにちは"), ("first", "hi")):
        page.get_by_role("button", name="Save as eval case").click()
        page.get_by_label("Case id").fill(case_id)
        page.get_by_label("Accepted answer", exact=True).fill(reference)
        with page.expect_response(re.compile("/case-drafts")):
            page.get_by_role("button", name="Save", exact=True).click()
    expect(page.get_by_role("alert")).to_contain_text("Another case in this set has this id")
    cases = echo_console.server.client.get("/api/sets/こだま.evalset.json").json()["eval_cases"]
    answers = [case["conversation"][0]["final_response"]["parts"][0]["text"] for case in cases]
    assert answers == ["hello []", "こんにちは"]


def test_memories_and_rollback(echo_console):
    echo_console.server.call(echo_console.server.host.update("こだま", settings=DeploySettings(concurrency=2)))
    page = echo_console.open("/console/agents/こだま/memories")
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Add a memory").click()
    page.get_by_label("User", exact=True).fill("a&b")
    page.get_by_label("Fact").fill(MARKUP)
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("rowheader")).to_have_text(MARKUP)
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_text("No memories")).to_be_visible()
    click_link(page, "Revisions")
    page.get_by_role("button", name="Roll back to this").click()
    expect(page.get_by_role("button", name="Serve this")).to_be_visible()
    assert echo_console.server.host.get("こだま").serving == 1


def test_an_evaluation_is_cancelled_and_resumed(browser, home):  # noqa: F811
    reply = [HANG]
    with judge_server(lambda request: reply[0]) as judge, start_console(browser, home, judge=JUDGE) as console:
        page = console.open("/console/evaluate")
        upload = page.get_by_label("Or upload a file")
        upload.set_input_files({"name": "rows.jsonl", "mimeType": "text/plain", "buffer": b"{"})
        expect(page.get_by_role("alert")).to_contain_text("rows.jsonl")
        upload.set_input_files({"name": "rows.csv", "mimeType": "text/csv", "buffer": b"prompt,response\nHi,Hello\n"})
        expect(page.locator("#estimate")).to_contain_text("Judge calls")
        page.get_by_role("button", name="Start evaluation").click()
        wait_until(lambda: page.wait_for_timeout(20) or judge.requests)
        page.locator("#progress").get_by_role("button", name="Cancel").click()
        expect(page.locator("#run-state")).to_contain_text("Cancelled")
        reply[0] = None
        page.get_by_role("button", name="Resume").click()
        expect(page.locator(".headline")).to_have_text("Passed")


def test_a_waterfall_nests_spans_and_keeps_orphans():
    spans = [Span("r", None, "root", 0, 10), Span("b", "r", "b", 5, 10), Span("c", "a", "c", 1, 2)]
    spans += [Span("a", "r", "a", 0, 5), Span("d", "lost", "d", 10, 10)]
    assert [(bar.span.id, *bar[1:]) for bar in charts.build_waterfall(spans)] == [
        ("r", 0, 0, 100),
        ("a", 1, 0, 50),
        ("c", 2, 10, 10),
        ("b", 1, 50, 50),
        ("d", 1, 99.6, 0.4),
    ]


@pytest.mark.parametrize(("values", "expected"), [([], (0, 1)), ([0.3, None], (0, 0.4)), ([-3, 11], (-4, 20))])
def test_scale_covers_all_values(values, expected):
    assert charts.compute_scale(values) == pytest.approx(expected)

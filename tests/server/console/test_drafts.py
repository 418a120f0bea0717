"""Unsubmitted forms, lost cookies and lost connections lose no text, and the history names each edit."""

import pytest
from playwright.sync_api import expect
from support.console import browser, console  # noqa: F401
from support.step_editor import create_editor_url, open_editor, wait_until_saved

import shinsa

pytestmark = pytest.mark.slow

PHONE = {"viewport": {"width": 390, "height": 800}}


def create_run(**columns):
    rows = [{"id": f"c{n}", "prompt": f"q{n}", "response": "no", "reference": "yes"} | columns for n in range(3)]
    return shinsa.evaluate(rows, ["exact_match=1"])


def open_queue(console, run, **options):  # noqa: F811
    page = console.open(f"/console/runs/{run.id}/review?queue=doubtful", **options)
    expect(page.locator("#queue")).to_have_attribute("aria-busy", "false")
    return page


def test_correction_draft_survives_escape_and_reload_and_conflicts_with_a_newer_edit(console):  # noqa: F811
    run = create_run()
    page = open_queue(console, run)
    page.keyboard.press("c")
    page.get_by_label("Expected answer").fill("certainly")
    page.get_by_label("Note").fill("Too curt")
    expect(page.locator("#save-status")).to_have_text("Draft, not saved yet")
    page.keyboard.press("Escape")
    wait_until_saved(page)
    run.add_labels([{"id": "c0", "reference": "indeed"}], by="Aiko")
    page.reload()
    expect(page.get_by_label("Note")).to_have_value("Too curt")
    page.get_by_role("radio", name="Failed").check()
    page.keyboard.press("Control+Enter")
    expect(page.locator(".conflict .list-entry")).to_have_text(["indeed", "certainly"])
    assert [row["note"] for row in run.labels().to_list() if row["kind"] == "label"] == ["Too curt"]

    expect(page.locator("#queue")).to_have_attribute("aria-busy", "false")
    page.keyboard.press("c")
    page.get_by_label("Note").fill("Discarded")
    page.get_by_role("button", name="Cancel").click()
    page.reload()
    page.get_by_role("button", name="History").click()
    expect(page.locator(".history-entry summary")).to_contain_text(["c0: Accepted answers", "c0 · Sato: Failed"])


def test_case_draft_survives_a_reload(console):  # noqa: F811
    page = console.open(f"/console/runs/{create_run().id}/cases/1")
    answer, open_button = page.get_by_label("Accepted answer", exact=True), page.get_by_text("Save to a set").first
    open_button.click()
    answer.fill("certainly")
    page.reload()
    open_button.click()
    expect(answer).to_have_value("certainly")
    expect(page.locator("#save-status")).to_have_text("Draft, not saved yet")


def test_first_case_is_kept_after_naming_and_the_name_outlives_its_cookie(console):  # noqa: F811
    run = create_run(response="no\n" * 60)
    page = console.open(f"/console/runs/{run.id}/review?queue=doubtful", name="", **PHONE)
    page.locator("#naming input").fill("Mori")
    page.keyboard.press("Enter")
    expect(page.locator("#queue")).to_have_attribute("aria-busy", "false")
    page.context.clear_cookies(name="shinsa_name")
    page.evaluate("scrollTo(0, 900)")
    page.keyboard.press("f")
    expect(page.locator("#card h2").first).to_have_text("c1")
    assert [(row["id"], row["by"]) for row in run.labels().to_list()] == [("c0", "Mori")]
    assert page.locator("#queue").bounding_box()["y"] == pytest.approx(0, abs=1)


def test_offline_page_shows_its_status_stays_open_and_reloads_its_frames(console, tmp_path):  # noqa: F811
    page = open_editor(console, create_editor_url(tmp_path), language="ja", **PHONE)
    url = page.url
    page.context.set_offline(True)
    for key in ("ArrowDown", "b"):
        page.keyboard.press(key)
    expect(page.locator("#save-status")).to_contain_text("接続できません")
    assert page.locator("#save-status").bounding_box()["x"] >= 0
    page.get_by_role("link", name="セット").click()
    expect(page.locator("#toast")).to_contain_text("そのページは開けません")
    assert page.url == url
    page.context.set_offline(False)
    expect(page.locator("#main img").first).not_to_have_js_property("naturalWidth", 0)

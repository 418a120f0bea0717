import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support import runs

from shinsa.report.notebook import wrap_in_iframe
from shinsa.results.pages.html import render_run_html
from shinsa.results.summary import summarise_run

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def open_report(browser, tmp_path):
    """Opens a run's report. At teardown, asserts that it logged no errors and made no network requests."""
    errors, pages = [], []

    def open_page(run, fragment="", wrap=str, **options):
        path = tmp_path / "report.html"
        path.write_text(wrap(render_run_html(run, summarise_run(run))), encoding="utf-8")
        pages.append(page := browser.new_page(**options))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        page.on("request", lambda request: request.url.startswith((path.as_uri(), "data:")) or errors.append(request))
        page.goto(path.as_uri() + fragment)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not errors


def locate_case_ids(page):
    return page.locator(".case .id")


def test_filters_combine_and_persist_after_reload(open_report):
    page = open_report(runs.build_full_run())
    page.get_by_label("Status").select_option("failed")
    page.get_by_label("Tag").select_option("booking")
    expect(locate_case_ids(page)).to_have_text(["osaka_booking"])
    page.reload()
    expect(locate_case_ids(page)).to_have_text(["osaka_booking"])
    page.get_by_label("Search cases").fill("no such words")
    page.get_by_text("Clear the filters").click()
    expect(locate_case_ids(page)).to_have_count(12)
    page.keyboard.press("/")
    page.keyboard.insert_text("３８,０００円 TAX_RATE")
    expect(locate_case_ids(page)).to_have_text(["箱根_予算"])
    page.get_by_role("row", name="hallucination").locator("td.error a").click()
    expect(locate_case_ids(page)).to_have_text(["nara_crash", "judge_down"])


def test_link_opens_compressed_case_with_image(open_report):
    page = open_report(runs.build_large_run(800), "#case=travel_ja/case_798")
    expect(page.locator(".case[open] .id")).to_have_text("case_798")
    expect(page.locator(".case[open] img").first).to_have_js_property("naturalWidth", 1)
    expect(page.locator("#page")).to_have_text("Page 7 of 16")
    page.get_by_text("Next", exact=True).click()
    expect(page.locator("#page")).to_have_text("Page 8 of 16")
    page.get_by_label("Search cases").fill("case_799")
    expect(locate_case_ids(page)).to_have_text(["case_799"])


def test_keyboard_opens_case_and_updates_url(open_report):
    page = open_report(runs.build_full_run())
    expect(page.locator("#found")).to_have_text("12 of 12")
    for key in ("j", "j", "Enter"):
        page.keyboard.press(key)
    page.reload()
    expect(page.locator(".case[open] .id")).to_have_text("箱根_予算")


def test_small_report_works_without_javascript(open_report):
    page = open_report(runs.build_full_run(), java_script_enabled=False)
    page.get_by_text("箱根_予算").click()
    expect(page.locator(".answer mark")).to_be_visible()
    expect(page.locator("#media img")).to_be_visible()


def test_links_and_filters_work_in_a_notebook_frame(open_report):
    frame = open_report(
        runs.build_full_run(), wrap=lambda html: f'<meta charset="utf-8">{wrap_in_iframe(html)}'
    ).frame_locator("iframe")
    expect(frame.locator("#found")).to_have_text("12 of 12")
    frame.get_by_role("link", name="Inconclusive 1").click()
    expect(locate_case_ids(frame)).to_have_text(["judge_down"])
    frame.get_by_label("Status").select_option("failed")
    expect(locate_case_ids(frame)).to_have_count(4)

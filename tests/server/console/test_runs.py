"""Runs in the console."""

import html
import re
from importlib.resources import files

import pytest
from babel.messages.extract import extract_from_dir
from playwright.sync_api import expect
from support import runs
from support.console import browser, start_console, store_run  # noqa: F401

from shinsa.report.html import load_translations
from shinsa.server.console import run_cache
from shinsa.store import Store

MARKUP = "</pre></textarea>\"'><x-evil onfocus=alert(1)>%s{0}"
HTML_HEADERS = {"Accept": "text/html"}


@pytest.fixture(scope="module")
def console(browser, tmp_path_factory):  # noqa: F811
    with start_console(browser, tmp_path_factory.mktemp("home")) as console:
        yield console


def save_run(console, run):
    """Stores `run` through a separate Store, as the CLI does, and returns its id."""
    with Store(console.server.store.directory) as store:
        return store_run(store, run)


def test_filters_and_page_number_are_in_the_url(console):
    page = console.open(f"/console/runs/{save_run(console, runs.build_large_run(300))}/cases")
    expect(page.locator("tbody tr")).to_have_count(50)
    page.get_by_label("Status").select_option("failed")
    expect(page.locator("#found")).to_have_text("120 of 300")
    page.get_by_label("Search cases").fill("箱根")
    expect(page.locator("#found")).to_have_text("60 of 300")
    page.get_by_role("link", name="Next").click()
    expect(page.locator("tbody tr")).to_have_count(10)
    expect(page.get_by_label("Search cases")).to_have_value("箱根")
    page.get_by_role("link", name="case_253").click()
    expect(page.locator(".answer mark.failed").first).to_be_visible()
    page.wait_for_load_state()
    page.keyboard.press("j")
    expect(page.locator(".case-heading h2")).to_contain_text("case_258")
    page.get_by_role("link", name="52 of 60").click()
    page.get_by_label("Search cases").fill("ＣＡＳＥ_299")
    expect(page.get_by_text("No case matches.")).to_be_visible()
    page.get_by_label("Status").select_option("")
    expect(page.locator("#found")).to_have_text("1 of 300")


def test_two_runs_side_by_side(console):
    passing_result = runs.build_case_result(runs.build_wrong_call_result("a/b").case, runs.build_scores())
    before = save_run(console, runs.build_run_record([passing_result], name="before"))
    after = save_run(console, runs.build_run_record([runs.build_wrong_call_result("a/b")], name="after"))
    page = console.open(f"/console/runs/{after}")
    page.get_by_role("link", name="Compare").click()
    page.get_by_label(before).check()
    page.get_by_role("button", name="Compare").click()
    page.locator(".paired summary", has_text="Regressed").click()
    page.get_by_role("link", name="Open both in full").click()
    expect(page.locator(".pair h2")).to_have_text(["Passed before", "Failed after"])


@pytest.mark.parametrize("language", ["en", "ja"])
def test_markup_is_escaped_on_every_page(console, language):
    run = save_run(console, runs.build_run_with_text(MARKUP))
    pair_query = {"run": [run, run]}
    views = [(f"runs/{run}{view}", {}) for view in ("", "/cases/1", "/slices", "/advice", "/progress")]
    views += [("runs", {}), (f"runs/{run}/cases", {"text": MARKUP, "tag": MARKUP + "!"}), ("compare", pair_query)]
    for path, query in [*views, ("compare/case", pair_query | {"set": MARKUP, "id": MARKUP})]:
        response = console.server.client.get(f"/console/{path}", params=query, headers={"Accept-Language": language})
        assert response.status_code == 200, path
        assert "<x-evil" not in response.text and MARKUP in html.unescape(response.text), path
        assert not re.search(r"<style|<script(?![^>]* src=)|<[^>]* style=", response.text), path


def test_content_security_policy_blocks_inline_script(console):
    page = console.open("/console/runs")
    page.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran = 1'}))")
    assert page.evaluate("window.ran") is None
    assert "Content Security Policy" in console.page_errors.pop()


def test_invalid_urls_return_specific_errors(console):
    run = save_run(console, runs.build_full_run())
    for path, status, message in (
        ("runs/nightlyy", 404, "Did you mean 'nightly'"),
        (f"runs/{run}/cases/0", 404, "no case number 0"),
        (f"runs/{run}/cases/1/requests/x", 404, "no stored judge request"),
        (f"runs/{run}/cases?page=x", 400, "valid integer"),
        (f"compare?run={run}", 400, "Choose two runs"),
        ("agents/nobody/traces", 404, "No agent is deployed as"),
    ):
        response = console.server.client.get(f"/console/{path}", headers=HTML_HEADERS)
        assert response.status_code == status and message in html.unescape(response.text), path


def test_downloads(console):
    run = save_run(console, runs.build_full_run())
    assert console.server.client.get(f"/console/runs/{run}/results.json").json()["run"] == run
    assert "attachment" in console.server.client.get(f"/console/runs/{run}/report.html").headers["content-disposition"]


def test_cached_run_is_reloaded_after_update_or_eviction(monkeypatch):
    with Store() as store:
        first_id, second_id, third_id = (store_run(store, runs.build_full_run()) for _ in range(3))
        monkeypatch.setattr(run_cache, "MAX_CHARACTERS", 2 * store.runs.get_size(first_id))
        cache = run_cache.RunCache(store)
        first, second = cache.load(first_id), cache.load(second_id)
        assert cache.load(first_id) is first
        cache.load(third_id)
        assert cache.load(first_id) is first and cache.load(second_id) is not second
        resumed = store.runs.find(first_id)
        resumed.seconds += 1
        store.runs.save(resumed)
        assert cache.load(first_id).record.seconds == resumed.seconds


def test_every_message_has_a_japanese_translation():
    package = "shinsa.server.console"
    extracted = extract_from_dir(str(files(package)), [("**.html", "jinja2.ext:babel_extract")])
    message_ids = {message if isinstance(message, str) else message[0] for _, _, message, *_ in extracted} - {None}
    assert len(message_ids) > 200
    assert not {
        message_id for message_id in message_ids if load_translations("ja", package).gettext(message_id) == message_id
    }

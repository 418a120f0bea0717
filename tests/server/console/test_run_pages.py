"""Trends, lost connections, double clicks and shortcuts on the run pages."""

import pytest
from playwright.sync_api import expect
from support import runs
from support.console import browser, console, store_run  # noqa: F401
from support.scored_runs import build_scored_run
from support.step_editor import create_editor_url, open_editor

from shinsa.core import Turn
from shinsa.host.client.archive import build_file_upload, locate_agent
from shinsa.store.evaluation.jobs import JobRecord, Mean

# ruff: noqa: F811
pytestmark = pytest.mark.slow


def store_job(server, set_name, reference="a"):
    run = build_scored_run(set_name, [1], cases=lambda _: {"turns": [Turn("q", references=[reference])]})
    run_id = store_run(server.store, run)
    job = JobRecord(run_id, server.store.runs.find(run_id).created, agent=server.host.get("echo").id, set=set_name)
    job.revision, job.state, job.status, job.pass_rate = 1, "succeeded", "passed", Mean(1, 0.2, 1, 1, 0, 0)
    server.store.jobs.save(job)


def test_trend_has_the_last_30_runs_of_its_set_and_breaks_where_the_set_changed(console, tmp_path):
    server = console.server
    (tmp_path / "echo.py").write_text("def agent(prompt):\n    return prompt\n")
    server.call(
        server.host.deploy("echo", build_file_upload(*locate_agent(f"{tmp_path}/echo.py:agent"), []).source, None)
    )
    for reference in "a" * 22 + "b" * 10:
        store_job(server, "first.csv", reference)
    for _ in range(51):
        store_job(server, "second.csv")
    page = console.open("/console/agents/echo/evaluations")
    expect(page.locator(".chart .link")).to_have_count(29)
    page.get_by_label("Set").select_option("first.csv")
    expect(page.get_by_text("The line breaks where")).to_be_visible()
    assert [page.locator(f".chart .{name}").count() for name in ("band", "link", "break")] == [30, 28, 1]
    expect(page.get_by_role("link", name="Compare with previous")).to_have_count(50)


def test_pages_report_a_stopped_server_instead_of_running(console):
    store = console.server.store
    run_id = store_run(store, runs.build_run_record([runs.build_pending_result()], state="stopped"))
    store.jobs.save(JobRecord(run_id, 0, state="running"))
    pages = [console.open(f"/console/runs{path}") for path in ("", f"/{run_id}", f"/{run_id}/progress")]
    for page in pages:
        expect(page.locator(".badge.running")).to_be_visible()
    pages[2].context.clear_cookies(name="shinsa")
    expect(pages[2].get_by_role("alert").get_by_role("link", name="Sign in")).to_be_visible()
    console.server.__exit__()
    for page in pages:
        expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
        expect(page.locator(".badge.running")).to_be_hidden()


def test_double_click_on_evaluate_again_starts_one_run(console, tmp_path):
    page = open_editor(console, create_editor_url(tmp_path))
    page.keyboard.press("Shift+Enter")
    expect(page.locator("#truth")).to_contain_text("are the ground truth")
    page.get_by_role("button", name="Evaluate again").dblclick()
    expect(page.locator(".headline")).to_be_visible()
    assert len(console.server.store.runs.list_recent()) == 2


def test_case_list_has_shortcuts_and_a_view_of_all_cases(console):
    page = console.open(f"/console/runs/{store_run(console.server.store, runs.build_large_run(60))}/cases")
    for key in "jjjk":
        page.keyboard.press(key)
    expect(page.locator(".row-link").nth(1)).to_be_focused()
    page.get_by_role("link", name="Show all 60").click()
    expect(page.locator("tbody tr")).to_have_count(60)

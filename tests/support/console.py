"""The console in Chromium.

from support.console import browser, console  # noqa: F401

def test_runs(console):
    page = console.open("/console/runs")            # signed in; `console.server` is the RunningServer
    other = console.open("/console/runs", name="Mori", language="ja", color_scheme="dark")
"""

import shutil
from contextlib import contextmanager
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright
from support.server import RunningServer

from shinsa.server.security import COOKIE_NAME, compute_cookie_value
from shinsa.store.evaluation.runs import AttemptEntry

TIMEOUT_MS = 30_000
expect.set_options(timeout=TIMEOUT_MS)


class Console:
    """Opens console pages of a running server, and collects their errors."""

    def __init__(self, browser, server):
        self.browser, self.server, self.contexts = browser, server, []
        self.page_errors = []
        """Script errors, Content Security Policy violations, and requests to other hosts."""

    def open(self, path, *, name="Sato", language="en", signed_in=True, **options):
        """Opens `path` in a new browser context, with its own cookies. `options` go to the Playwright context."""
        options = {"viewport": {"width": 1366, "height": 860}, **options}
        self.contexts.append(context := self.browser.new_context(base_url=self.server.url, **options))
        context.set_default_timeout(TIMEOUT_MS)
        cookies = {"shinsa_name": quote(name), "shinsa_language": language}
        if signed_in:
            cookies[COOKIE_NAME] = compute_cookie_value(self.server.token)
        context.add_cookies([{"name": key, "value": value, "url": self.server.url} for key, value in cookies.items()])
        page = context.new_page()
        allowed_prefixes = (f"{self.server.url}/", "blob:", "data:")
        page.on("pageerror", lambda error: self.page_errors.append(error))
        page.on(
            "console",
            lambda message: "Content Security Policy" in message.text and self.page_errors.append(message.text),
        )
        page.on(
            "request", lambda request: request.url.startswith(allowed_prefixes) or self.page_errors.append(request.url)
        )
        page.goto(path)
        return page


@contextmanager
def start_console(browser, home, **settings):
    """Yields a Console. `settings` are ServerSettings fields. On exit, asserts that no page had an error."""
    with RunningServer(home, **settings) as server:
        session = Console(browser, server)
        try:
            yield session
        finally:
            for context in session.contexts:
                context.close()
    assert not session.page_errors, session.page_errors


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def console(browser, home):
    with start_console(browser, home) as session:
        yield session


def store_run(store, run):
    """Stores an in-memory run, and returns its new id."""
    entries = [
        AttemptEntry(position=position, repeat=repeat, suite=result.suite, attempt=attempt, answered=True)
        for position, result in enumerate(run.results)
        for repeat, attempt in enumerate(result.attempts)
    ]
    stored = store.runs.create(run.plan, run.name, entries)
    store.runs.save_scores(stored.id, entries, list(enumerate(run.results)))
    store.runs.add_spend(stored.id, run.spend)
    stored.state, stored.seconds = run.state, run.seconds
    store.runs.save(stored)
    return stored.id

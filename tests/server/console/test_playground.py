"""The playground, and the sessions, memories and revisions pages, in the browser."""

import re

import pytest
from playwright.sync_api import expect
from support.console import browser, start_console  # noqa: F401
from support.server import wait_until

from shinsa.core.hosting import DeploySettings
from shinsa.host.client.archive import build_file_upload, locate_agent
from shinsa.server.console.active_turns import Retry
from shinsa.store.hosted.sessions import SessionKey

pytestmark = pytest.mark.slow

SHOP_AGENT_SOURCE = '''
import asyncio
import pathlib

from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.genai import types

DIRECTORY = pathlib.Path({directory!r})


def get_price(item: str, tool_context) -> dict:
    """Returns an item's price."""
    tool_context.state["lookup_count"] = tool_context.state.get("lookup_count", 0) + 1
    return dict(price=dict(tea=300, coffee=450)[item])


def build_response(*parts, partial=False):
    return LlmResponse(content=types.Content(role="model", parts=list(parts)), partial=partial)


class ScriptedLlm(BaseLlm):
    model: str = "scripted"

    async def generate_content_async(self, llm_request, stream=False):
        last_part = llm_request.contents[-1].parts[0]
        if last_part.function_response:
            if (DIRECTORY / "outage").exists():
                raise RuntimeError("The model is down")
            yield build_response(types.Part(text=f"{{last_part.function_response.response['price']}} yen"))
        elif "price" in last_part.text:
            item = "coffee" if (DIRECTORY / "bug").exists() else "tea"
            yield build_response(types.Part.from_function_call(name="get_price", args=dict(item=item)))
        elif last_part.text == "story":
            yield build_response(types.Part(text="hm", thought=True), types.Part(text="Once "), partial=True)
            yield build_response(types.Part(text="upon"), partial=True)
            while not (DIRECTORY / "continue").exists():
                await asyncio.sleep(0.02)
            yield build_response(types.Part(text="Once upon a time"))
        else:
            history = [part.text for content in llm_request.contents for part in content.parts if part.text]
            yield build_response(types.Part(text=" | ".join(history)))


root_agent = LlmAgent(name="shop", model=ScriptedLlm(), tools=[get_price])
'''


def deploy_directory(console, name, directory, entry="", **options):
    source = build_file_upload(*locate_agent(f"{directory}{entry}"), []).source
    console.server.call(console.server.host.deploy(name, source, options.get("settings"), options.get("env_vars")))


@pytest.fixture(scope="module")
def flag_directory(tmp_path_factory):
    """The scripted model reads the files `outage`, `bug` and `continue` here as flags."""
    return tmp_path_factory.mktemp("flags")


@pytest.fixture(scope="module")
def shop_console(browser, tmp_path_factory, flag_directory):  # noqa: F811
    directory = tmp_path_factory.mktemp("shop")
    (directory / "agent.py").write_text(SHOP_AGENT_SOURCE.format(directory=str(flag_directory)), encoding="utf-8")
    with start_console(browser, tmp_path_factory.mktemp("home")) as console:
        deploy_directory(console, "shop", directory)
        yield console


@pytest.fixture
def page(shop_console, flag_directory):
    for path in flag_directory.iterdir():
        path.unlink()
    page = shop_console.open("/console/agents/shop/playground")
    yield page
    page.context.close()


def get_composer(page):
    return page.get_by_label("Message", exact=True)


def send_message(page, text):
    expect(page.locator("#send")).to_be_visible()
    get_composer(page).fill(text)
    get_composer(page).press("Enter")


def open_tab(page, name):
    page.locator(".tabs").get_by_role("link", name=name).click()


def expect_states(page, *states):
    expect(page.locator("#turns > .conversation[data-state]")).to_have_count(len(states))
    for index, state in enumerate(states):
        expect(page.locator("#turns > .conversation").nth(index)).to_have_attribute("data-state", state)
    expect(page.locator("#send")).to_be_visible()


def get_session_key(page):
    fields = page.locator("#composer").evaluate("form => ({...form.dataset})")
    return SessionKey(fields["agent"], fields["user"], fields["session"])


def test_retry_replaces_the_failed_turn_and_its_state(shop_console, page, flag_directory):
    (flag_directory / "outage").touch()
    send_message(page, "price?")
    expect(page.locator("#failure")).to_contain_text("The model is down")
    get_composer(page).press("Enter")
    expect(page.locator(".turn-traces li")).to_have_count(2)
    expect_states(page, "failed")

    page.reload()
    expect(page.locator("#failure")).to_contain_text("The model is down")
    expect(get_composer(page)).to_have_value("price?")
    (flag_directory / "outage").unlink()
    get_composer(page).fill("price of tea?")
    page.get_by_role("button", name="Retry").click()
    expect_states(page, "answered")
    expect(get_composer(page)).to_have_value("")
    send_message(page, "history")
    expect(page.locator(".answer .text")).to_have_text(["300 yen", "price of tea? | 300 yen | history"])
    session = shop_console.server.call(shop_console.server.host.sessions.get(*get_session_key(page)))
    assert session.state == {"lookup_count": 1}


def test_retry_after_a_lost_response_does_not_repeat_the_turn(shop_console, page):
    send_message(page, "hello")
    expect_states(page, "answered")
    key, message = get_session_key(page), {"parts": [{"text": "hello"}]}
    active_turns = shop_console.server.app.state.active_turns
    assert shop_console.server.call(active_turns.start(key, message, Retry(0, "hello"))) is None
    send_message(page, "hello")
    expect_states(page, "answered", "answered")


def test_stop_keeps_the_partial_answer(shop_console, page):
    get_composer(page).fill("story")
    page.locator("#send").dblclick()
    expect(page.locator(".typing")).to_have_text("Once upon")
    page.get_by_role("button", name="Stop").click()
    expect_states(page, "stopped")
    page.reload()
    expect(page.locator(".answer .text")).to_have_text("Once upon")
    expect(get_composer(page)).to_have_value("")
    send_message(page, "history")
    expect(page.locator(".answer .text").last).to_have_text("story | Once upon | history")
    case = shop_console.server.call(shop_console.server.host.sessions.export_case(*get_session_key(page)))
    assert (case.turns[0].references, case.turns[0].expected_calls) == ([], None)


def test_leaving_the_tab_keeps_the_running_turn_and_the_draft(page, flag_directory):
    send_message(page, "story")
    expect(page.locator(".typing")).to_have_text("Once upon")
    page.locator("[type=file]").set_input_files({"name": "menu.png", "mimeType": "image/png", "buffer": b"x"})
    get_composer(page).fill("次の質問")
    open_tab(page, "Sessions")
    expect(page.locator(".row-link").first).to_have_text("story")
    open_tab(page, "Playground")
    expect(page.locator(".typing")).to_have_text("Once upon")
    (flag_directory / "continue").touch()
    expect_states(page, "answered")
    expect(page.locator(".answer .text")).to_have_text("Once upon a time")
    expect(get_composer(page)).to_have_value("次の質問")
    expect(page.locator("#files")).to_contain_text("menu.png")


def test_signed_out_message_is_kept_through_sign_in(shop_console, page):
    page.context.clear_cookies()
    send_message(page, "hello")
    expect(page.locator("#failure")).to_contain_text("You are signed out")
    page.locator("#failure").get_by_role("link", name="Sign in").click()
    page.get_by_label("Server token").fill(shop_console.server.token)
    page.get_by_role("button", name="Sign in").click()
    expect(get_composer(page)).to_have_value("hello")
    page.get_by_role("button", name="Retry").click()
    expect_states(page, "answered")


@pytest.mark.parametrize("corrects_call", [False, True])
def test_corrected_case_passes_after_a_fix_and_its_trace_links_to_it(shop_console, page, flag_directory, corrects_call):
    (flag_directory / "bug").touch()
    send_message(page, "price of tea?")
    expect_states(page, "answered")
    page.get_by_role("button", name="Save as eval case").click()
    expect(page.get_by_label("Arguments as JSON")).to_have_value(re.compile("coffee"))
    if corrects_call:
        page.get_by_label("Arguments as JSON").fill('{"item": "tea"}')
    page.get_by_label("Accepted answer", exact=True).fill("300 yen")
    page.get_by_label("Set, new or saved").fill(set_name := f"prices-{corrects_call}.evalset.json")
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.locator("#case-draft")).to_have_count(0)

    (flag_directory / "bug").unlink()
    metrics = ["response_match_score", "tool_trajectory_avg_score"]
    client = shop_console.server.client
    job = client.post("/api/jobs", json={"agent": "shop", "set": set_name, "metrics": metrics}).json()
    wait_until(lambda: client.get(f"/api/jobs/{job['id']}").json()["state"] == "succeeded")
    (result,) = shop_console.server.store.runs.load(job["id"]).results
    assert result.status == "passed"
    assert result.scores["tool_trajectory_avg_score"].status == ("passed" if corrects_call else "skipped")

    open_tab(page, "Traces")
    page.locator(".row-link").first.click()
    page.get_by_role("link", name="Open the case").click()
    expect(page).to_have_url(re.compile(f"/console/runs/{job['id']}/cases/1$"))


def test_deleted_session_is_explained_and_not_resumed(shop_console, page):
    send_message(page, "hello")
    expect_states(page, "answered")
    key = get_session_key(page)
    shop_console.server.call(shop_console.server.host.sessions.delete(*key))
    page.get_by_role("link", name="Request 1").click()
    page.get_by_role("link", name="Open the session").click()
    expect(page.get_by_text("This session is not stored")).to_be_visible()
    open_tab(page, "Playground")
    assert get_session_key(page).session_id != key.session_id


def test_new_memory_belongs_to_the_user_shown(shop_console, page):
    def add_memory(fact, user=None):
        page.get_by_role("button", name="Add a memory").click()
        if user:
            page.get_by_label("User", exact=True).fill(user)
        page.get_by_label("Fact").fill(fact)
        page.get_by_role("button", name="Save").click()
        expect(page.get_by_role("rowheader", name=fact)).to_be_visible()

    page.goto("/console/agents/shop/memories?user=ann")
    page.get_by_label("Exact user id").fill("ben ")
    add_memory("likes tea")
    add_memory("likes cake", "\u3000森 ")
    expect(page.get_by_label("Exact user id")).to_have_value("森")
    page.get_by_label("Exact user id").fill(" ben")
    expect(page.get_by_role("rowheader")).to_have_text("likes tea")
    memories = shop_console.server.call(shop_console.server.host.memories.list_recent("shop"))
    assert {memory.fact: memory.user_id for memory in memories} == {"likes tea": "ben", "likes cake": "森"}


def test_open_playground_follows_a_deploy_and_revisions_list_its_changes(shop_console, page, tmp_path):
    (tmp_path / "bot.py").write_text("def agent(prompt):\n    open('cache.txt', 'w').close()\n    return 'one'\n")
    deploy_directory(shop_console, "bot", tmp_path, "/bot.py:agent", env_vars={"KEY": "first-value", "OLD": "x"})
    page.clock.install()
    page.goto("/console/agents/bot/playground")
    send_message(page, "hello")
    expect_states(page, "answered")
    get_composer(page).fill("draft")

    (tmp_path / "bot.py").write_text("from words import ANSWER\ndef agent(prompt):\n    return ANSWER\n")
    (tmp_path / "words.py").write_text("ANSWER = 'two'\n")
    options = {"settings": DeploySettings(concurrency=2), "env_vars": {"KEY": "second-value", "NEW": "y"}}
    deploy_directory(shop_console, "bot", tmp_path, "/bot.py:agent", **options)
    page.clock.fast_forward(5000)
    expect(page.locator("#serving-revision dd")).to_have_text("2")
    get_composer(page).press("Enter")
    expect(page.locator(".answer .text")).to_have_text(["one", "two"])
    expect(page.locator(".turn-traces li")).to_contain_text(["rev. 1", "rev. 2"])

    open_tab(page, "Revisions")
    expect(page.locator(".changes li")).to_have_text(
        ["Modified bot.py", "Added words.py", "Modified KEY", "Added NEW", "Removed OLD", "concurrency: 9 → 2"]
    )
    assert "-value" not in page.content() + shop_console.server.client.get("/api/agents/bot").text

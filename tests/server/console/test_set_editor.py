"""The Sets pages in a browser."""

import json
import re
import secrets

import pytest
from playwright.sync_api import expect
from support import runs
from support.console import browser, start_console, store_run  # noqa: F401

from shinsa.core import Case, Event, ToolCall, Turn

pytestmark = pytest.mark.slow

CSV = "id,prompt,response,reference\ntokyo,Capital of Japan?,Tokyo,Tokyo\nparis,Capital of France?,Lyon,Paris\n"


@pytest.fixture(scope="module")
def shared_console(browser, tmp_path_factory):  # noqa: F811
    with start_console(browser, tmp_path_factory.mktemp("home")) as console:
        yield console


@pytest.fixture
def console(shared_console):
    yield shared_console
    for context in shared_console.contexts:
        context.close()
    assert not shared_console.page_errors


@pytest.fixture
def set_name(console):
    name = f"{secrets.token_hex(3)}.csv"
    console.server.client.put(f"/api/sets/{name}", content=CSV).raise_for_status()
    return name


def load_cases(console, name):
    sets = console.server.app.state.jobs.sets
    return sets.load_content(sets.get(name)).build_suite(recorded=False).cases


def click_button(scope, name):
    scope.get_by_role("button", name=name, exact=True).last.click()


def add_row(page, button_name, text):
    click_button(page, button_name)
    page.keyboard.insert_text(text)


def wait_until_saved(page):
    expect(page.locator("#save-status")).to_have_text("All saved")


def test_a_set_is_created_with_a_case_of_two_turns(console):
    page = console.open("/console/sets", viewport={"width": 390, "height": 800})
    click_button(page, "New set")
    page.get_by_label("Name of the set").fill("返品")
    page.get_by_role("button", name="Create").dblclick()
    page.get_by_role("link", name="Add a case").click()
    page.get_by_label("Prompt").fill("Return it ")
    page.get_by_label("Case id").fill("return")
    add_row(page, "Add a tag", "critical")
    page.get_by_role("button", name="Add a turn").dblclick()
    page.get_by_label("Prompt").nth(1).fill("Order 7")
    add_row(page, "Add an accepted answer", "Done")
    add_row(page, "Add an accepted answer", "Returned")
    page.get_by_label("Check the tool calls").last.check()
    add_row(page, "Add an expected call", "refund")
    page.get_by_label("Arguments as JSON").fill('{"order": ')
    expect(page.get_by_text("Write the arguments as a JSON object")).to_be_visible()
    page.get_by_label("Arguments as JSON").fill('{"order": 7}')
    add_row(page, "Add a rubric", "Is polite.")
    page.get_by_label("Must pass").check()
    click_button(page, "Remove this turn")
    click_button(page, "Undo")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.get_by_role("link", name="返品.evalset.json").click()
    expect(page.locator("tbody")).to_contain_text("Done / Returned")

    [case] = load_cases(console, "返品.evalset.json")
    expected_turn = Turn("Order 7", references=["Done", "Returned"], expected_calls=[ToolCall("refund", {"order": 7})])
    assert (case.id, case.tags, case.turns) == ("return", ["critical"], [Turn("Return it "), expected_turn])
    assert [(rubric.text, rubric.must_pass) for rubric in case.rubrics] == [("Is polite.", True)]


def test_two_people_edit_one_case_and_lose_nothing(console, set_name):
    first, second = (console.open(f"/console/sets/{set_name}/cases/1", name=name) for name in ("Sato", "Mori"))
    expect(second.get_by_label("Prompt")).to_be_enabled()
    second.context.set_offline(True)
    for page, text in ((second, "Mori"), (first, "Sato")):
        add_row(page, "Add an accepted answer", text)
        page.get_by_label("Prompt").fill(f"By {text}")
    wait_until_saved(first)
    second.context.set_offline(False)
    expect(second.locator(".conflict")).to_contain_text(re.compile("By Sato.*By Mori", re.DOTALL))
    click_button(second, "Keep yours")
    wait_until_saved(second)
    case = load_cases(console, set_name)[1]
    assert (case.prompt, sorted(case.references), case.response) == ("By Mori", ["Mori", "Paris", "Sato"], "Lyon")


def test_cases_are_searched_tagged_deleted_and_restored(console, set_name):
    page = console.open(f"/console/sets/{set_name}")
    page.get_by_label("Select all cases").check()
    page.get_by_label("Tag to add or remove").fill("smoke")
    click_button(page, "Add the tag")
    expect(page.locator("#tag-filter")).to_contain_text("smoke (2)")
    page.get_by_label("Search cases").fill("france")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_label("paris").check()
    click_button(page, "Delete")
    expect(page.get_by_text("No case matches.")).to_be_visible()
    assert [(case.id, case.tags) for case in load_cases(console, set_name)] == [("tokyo", ["smoke"])]
    page.get_by_label("Status").select_option("deleted")
    page.get_by_label("paris").check()
    click_button(page, "Restore")
    expect(page.locator("#state-filter")).to_contain_text("All cases (2)")

    page.on("dialog", lambda dialog: dialog.accept())
    click_button(page, "Delete the set")
    click_button(page.locator("#archived tr", has_text=set_name), "Restore")
    page.get_by_role("link", name=set_name).click()
    page.get_by_role("link", name="Evaluate", exact=True).click()
    expect(page.get_by_label("Saved set")).to_have_value(set_name)


def test_declining_to_replace_a_set_offers_another_name(console, set_name):
    page = console.open(f"/console/evaluate?set={set_name}")
    file = {"name": set_name, "mimeType": "text/csv", "buffer": b"prompt,response,reference\nHi,Hi,Hi\n"}
    page.get_by_label("Or upload a file").set_input_files(file)
    click_button(page.locator("#set-upload"), "Cancel")
    expect(page.get_by_label("Saved set")).to_have_value(set_name)
    assert "replace=true" not in page.inner_text("main")
    page.get_by_label("Or upload a file").set_input_files(file)
    click_button(page, "Keep both")
    expect(page.get_by_label("Saved set")).to_have_value(set_name.replace(".", "-2."))
    assert console.server.client.get(f"/api/sets/{set_name}").text == CSV


def test_correcting_a_run_answer_stops_expecting_the_wrong_call(console):
    turn = Turn("Weather in Osaka?", response="Snow", events=[Event(calls=[ToolCall("weather", {"city": "Sapporo"})])])
    result = runs.build_case_result(Case("osaka", [turn]), runs.build_scores())
    page = console.open(f"/console/runs/{store_run(console.server.store, runs.build_run_record([result]))}/cases/1")
    page.get_by_role("button", name="Save to a set").click()
    answer, arguments = page.get_by_label("Accepted answer", exact=True), page.get_by_label("Arguments as JSON")
    expect(answer).to_have_value("Snow")
    assert json.loads(arguments.input_value()) == {"city": "Sapporo"}
    answer.fill("Sunny")
    expect(page.get_by_text("no longer expected")).to_be_visible()
    page.get_by_label("Set, new or saved").fill("weather")
    click_button(page.locator("#case-draft"), "Save")
    page.get_by_role("link", name="Open the case").click()
    expect(answer).to_have_value("Sunny")
    assert load_cases(console, "weather.evalset.json")[0].turns[0].expected_calls is None

"""The browser's operation queue: tabs, addresses, refusals and the reviewer's name."""

import pytest
from playwright.sync_api import expect
from support.console import browser, console  # noqa: F401
from support.server import wait_until
from support.step_editor import create_editor_url, load_step_fields, open_editor, press_keys, wait_until_saved

pytestmark = pytest.mark.slow


def test_offline_edits_of_closed_tabs_are_sent_from_any_page(console, tmp_path):  # noqa: F811
    url = create_editor_url(tmp_path)
    first = open_editor(console, url)
    (second := first.context.new_page()).goto("/console/runs/last/steps/0")
    wait_until_saved(second)
    first.context.route("**/operations", lambda route: route.abort())
    first.context.set_offline(True)
    press_keys(first, "b")
    press_keys(second, "ArrowDown r")
    expect(second.locator("#save-status")).to_contain_text("No connection")
    for page in (first, second):
        page.close()
    first.context.unroute("**/operations")
    first.context.set_offline(False)
    first.context.new_page().goto("/console/videos")
    wait_until(lambda: load_step_fields(console, url, "hand")[:2] == [("both",), ("right",)])


def test_a_refused_operation_stays_visible_and_does_not_block_the_queue(console, tmp_path):  # noqa: F811
    url = create_editor_url(tmp_path)
    page = open_editor(console, url)
    page.evaluate("""async () => {
      const { enqueueOperation } = await import("/console/static/editing/queue.js");
      const { snapshot, context } = JSON.parse(document.getElementById("editor").dataset.initial);
      const [item] = Object.keys(snapshot.items);
      const enqueue = (field, value) => enqueueOperation({
        document: snapshot.document, base_revision: 0, context, changes: [{ item, field, old: "", new: value }],
      });
      enqueue("description", JSON.parse("[".repeat(300) + '"too deep"' + "]".repeat(300)));
      enqueue("action", "cut \\ud83d");
    }""")
    wait_until_saved(page)
    assert load_step_fields(console, url, "action")[0] == ("cut \ufffd",)
    expect(page.locator(".conflict")).to_contain_text("too deep")
    page.locator("#open-conflicts").click()
    page.get_by_role("button", name="Discard this edit").click()
    expect(page.locator("#open-conflicts")).to_be_hidden()
    assert not console.server.store.operations.list_open()


def test_the_name_is_requested_before_any_field_accepts_text(console, tmp_path):  # noqa: F811
    url = create_editor_url(tmp_path)
    page = console.open(url, name="")
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("button", name="Cancel").click()
    press_keys(page, "d")
    page.locator("#progress").click()
    dialog.get_by_role("textbox").fill("Ito")
    press_keys(page, "Enter")
    wait_until_saved(page)
    page.get_by_label("Description").press_sequentially("always")
    wait_until_saved(page)
    [author] = {entry.operation.by for entry in console.server.store.operations.list_history(get_document_id(page))}
    assert (author, load_step_fields(console, url, "description")) == ("Ito", [("always",), ("",), ("",)])


def get_document_id(page):
    return page.evaluate("JSON.parse(document.getElementById('editor').dataset.initial).snapshot.document")

"""The step editor in a browser, with one reviewer and with two."""

import pytest
from playwright.sync_api import expect
from support.console import browser, console  # noqa: F401
from support.server import wait_until
from support.step_editor import STEPS, create_editor_url, load_step_fields, open_editor, press_keys, wait_until_saved

# ruff: noqa: F811
pytestmark = pytest.mark.slow
TITLES = [(step["title"],) for step in STEPS]


@pytest.fixture
def editor_url(tmp_path):
    return create_editor_url(tmp_path)


def set_offline(page, is_offline):
    page.context.set_offline(is_offline)
    if not is_offline:
        wait_until_saved(page)


def refresh_document(page):
    """Triggers the request that the page's polling would make within three seconds."""
    page.clock.run_for(3000)


def open_two_editors(console, url):
    pages = [console.open("/health", name=name) for name in ("Sato", "Mori")]
    for page in pages:
        page.clock.install()
        page.goto(url)
        wait_until_saved(page)
    return pages


def test_split_merge_and_move_can_be_undone(console, editor_url):
    page = open_editor(console, editor_url)
    press_keys(page, "Shift+ArrowRight s x v")
    wait_until_saved(page)
    assert load_step_fields(console, editor_url, "start", "end") == [(0, 1), (1.1, 2.1), (2, 4), (4, 6)]
    press_keys(page, "ArrowUp m ArrowDown d")
    wait_until_saved(page)  # Each save re-renders the timeline.
    track, handle = (wait_until(page.locator(selector).bounding_box) for selector in ("#tracks", ".chosen .grip.start"))
    page.mouse.move(handle["x"] + 4, handle["y"] + 9)
    page.mouse.down()
    page.mouse.move(track["x"] + track["width"] / 2, handle["y"] + 9, steps=3)
    page.mouse.up()
    wait_until_saved(page)
    assert load_step_fields(console, editor_url, "start", "end") == [(0, 2.1), (pytest.approx(3, abs=0.02), 6)]
    press_keys(page, "n Escape Shift+Enter")
    expect(page.locator("#truth")).to_contain_text("are the ground truth")
    press_keys(page, "u " * 8)
    wait_until_saved(page)
    assert load_step_fields(console, editor_url, "start", "end") == [(0, 2), (2, 4), (4, 6)]
    assert [label.withdrawn for label in console.server.store.labels.get_latest().values()] == [True]


def test_an_offline_merge_or_split_conflicts_as_a_whole(console, editor_url):
    sato, mori = open_two_editors(console, editor_url)
    for keys, title, choice, expected_titles in (
        ("m", "Lift", "Keep theirs", [("Lift",), *TITLES[1:]]),
        ("Shift+ArrowRight s", "Raise", "Keep theirs", [("Raise",), *TITLES[1:]]),
        ("m", "Hold", "Keep yours", [(f"Raise / {STEPS[1]['title']}",), TITLES[2]]),
    ):
        set_offline(mori, True)
        mori.locator("#steps button").first.click()
        press_keys(mori, keys)
        sato.get_by_label("Title").fill(title)
        wait_until_saved(sato)
        set_offline(mori, False)
        expect(mori.locator(".conflict")).to_contain_text("Sato has changed this too")
        mori.get_by_role("button", name=choice).click()
        wait_until_saved(mori)
        assert load_step_fields(console, editor_url, "title") == expected_titles
        expect(mori.locator("#steps li")).to_have_count(len(expected_titles))


def test_typing_continues_in_the_field_while_a_conflict_appears(console, editor_url):
    sato, mori = open_two_editors(console, editor_url)
    mori.get_by_label("Description").press_sequentially("Hold it ")
    wait_until_saved(mori)
    refresh_document(sato)
    expect(sato.get_by_label("Description")).to_have_value("Hold it ")
    sato.get_by_label("Description").fill("Use gloves ")
    press_keys(sato, "Escape l")
    wait_until_saved(sato)
    refresh_document(mori)
    expect(mori.get_by_label("Hand")).to_have_value("left")

    mori.keyboard.type("al")
    expect(mori.locator(".conflict")).to_contain_text("Use gloves")
    mori.keyboard.type("ways ty")
    expect(mori.locator(".conflict")).to_contain_text("Hold it always ty")
    assert load_step_fields(console, editor_url, "description")[0] == ("Use gloves ",)
    mori.get_by_role("button", name="Keep yours").click()
    wait_until_saved(mori)
    assert load_step_fields(console, editor_url, "description", "hand")[0] == ("Hold it always ty", "left")


def test_typing_in_a_step_that_was_merged_never_reaches_another_step(console, editor_url):
    sato, mori = open_two_editors(console, editor_url)
    press_keys(mori, "ArrowDown")
    mori.get_by_label("Description").click()
    press_keys(sato, "m")
    wait_until_saved(sato)
    refresh_document(mori)
    expect(mori.locator("#removed")).to_be_visible()
    mori.keyboard.type("Slowly")
    expect(mori.locator(".conflict")).to_contain_text("Slowly")
    assert load_step_fields(console, editor_url, "description") == [("",), ("",)]
    mori.get_by_role("button", name="Keep yours").click()
    wait_until_saved(mori)
    assert load_step_fields(console, editor_url, "title", "description")[1] == (STEPS[1]["title"], "Slowly")


def test_another_analysis_is_offered_and_the_history_restores_the_corrections(console, editor_url, tmp_path):
    page = open_editor(console, editor_url)
    expect(page.locator("#other-draft")).to_be_hidden()
    page.get_by_label("Title").fill("Corrected")
    page.get_by_role("button", name="the agent's steps").click()
    page.get_by_role("button", name="Cancel").click()
    wait_until_saved(page)

    page.goto(create_editor_url(tmp_path, [STEPS[0] | {"title": "赤いブロックを取る"}, STEPS[2]]))
    wait_until_saved(page)
    expect(page.locator("#other-draft")).to_contain_text("赤いブロックを取る")
    page.get_by_role("button", name="Use the new steps").click()
    page.get_by_role("button", name="Replace the steps").click()
    expect(page.get_by_label("Title")).to_have_value("赤いブロックを取る")
    expect(page.locator("#other-draft")).to_be_hidden()

    page.reload()
    wait_until_saved(page)
    page.get_by_role("button", name="History").click()
    page.get_by_text("Started over").click()
    page.get_by_role("button", name="Restore the version before this").first.click()
    expect(page.locator("#steps li")).to_have_count(3)
    wait_until_saved(page)
    assert load_step_fields(console, editor_url, "title") == [("Corrected",), *TITLES[1:]]


def test_a_download_after_an_unapproved_edit_asks_which_steps_to_use(console, editor_url):
    page = open_editor(console, editor_url)
    assert console.server.client.get(f"{editor_url}/manual.html").status_code == 400
    press_keys(page, "Shift+Enter")
    page.get_by_label("Title").fill("New title")
    for choice, has_new_title in (("Use the last approved steps", False), ("Approve all and continue", True)):
        page.get_by_role("link", name="JSON").click()
        with page.expect_download() as download:
            page.get_by_role("button", name=choice).click()
        assert ("New title" in download.value.path().read_text()) == has_new_title


def test_typed_times_are_kept_in_either_order(console, tmp_path):
    url = create_editor_url(tmp_path, [STEPS[0] | {"start": 2.7, "end": 3.7}], seconds=30)
    page = open_editor(console, url)
    for typed_values, expected_times in (
        ({"Start (s)": "8", "End (s)": "9"}, (8, 9)),
        ({"End (s)": "19"}, (8, 19)),
        ({"End (s)": "2.5", "Start (s)": "1"}, (1, 2.5)),
        ({"End (s)": "99"}, (1, 2.5)),
    ):
        for label, text in typed_values.items():
            page.get_by_label(label).select_text()
            page.keyboard.type(text)
        press_keys(page, "Enter")
        wait_until_saved(page)
        assert load_step_fields(console, url, "start", "end") == [expected_times]
    expect(page.locator("#toast")).to_contain_text("Enter a time from 0 to 30 s")
    expect(page.get_by_label("End (s)")).to_have_value("2.5")


def test_a_swipe_scrolls_the_timeline_and_a_tap_selects(console, tmp_path):
    steps = [{"start": 20 * index, "end": 20 * index + 20, "title": f"Step {index}"} for index in range(12)]
    url = create_editor_url(tmp_path, steps, seconds=240)
    page = open_editor(console, url, has_touch=True, viewport={"width": 820, "height": 1180})
    page.locator("#lanes .span").nth(3).tap()
    expect(page.get_by_label("Title")).to_have_value("Step 3")
    box, session = page.locator(".chosen").bounding_box(), page.context.new_cdp_session(page)
    for index, kind in enumerate(["touchStart", *["touchMove"] * 8, "touchEnd"]):
        points = [] if kind == "touchEnd" else [{"x": box["x"] + 3 - 40 * index, "y": box["y"] + 10}]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    expect(page.locator("#reel")).not_to_have_js_property("scrollLeft", 0)
    expect(page.get_by_role("button", name="Undo")).to_be_disabled()
    assert load_step_fields(console, url, "start") == [(step["start"],) for step in steps]


def test_extra_fields_are_editable_and_survive_merge_and_approval(console, tmp_path):
    url = create_editor_url(tmp_path, [STEPS[0] | {"torque": 5}, STEPS[1] | {"注意点": "hot"}])
    page = open_editor(console, url)
    press_keys(page, "m")
    expect(page.get_by_label("注意点")).to_have_value("hot")
    page.get_by_label("torque").fill("6 Nm")
    press_keys(page, "Escape Shift+Enter")
    wait_until_saved(page)
    [step] = console.server.client.get(f"{url}/state").json()["truth"]
    assert step["extra"] == {"torque": "6 Nm", "注意点": "hot"}

"""Several reviewers, lost connections and reloads on the label queue and the rubric page."""

import os

import pytest
from playwright.sync_api import expect
from support.console import browser, console  # noqa: F401
from support.layout import find_layout_faults, find_untranslated_texts
from support.model_server import ModelServer

import shinsa

pytestmark = pytest.mark.slow


def create_run(count=3, metric="exact_match=1", **columns):
    rows = [{"id": f"c{n}", "prompt": f"q{n}", "response": "no", "reference": "yes"} | columns for n in range(count)]
    return shinsa.evaluate(rows, [metric])


def wait_until_idle(page):
    expect(page.locator("#queue")).to_have_attribute("aria-busy", "false")


def wait_until_saved(page):
    expect(page.locator("#save-status")).to_have_text("All saved")


def open_queue(console, run, name="Aiko", queue="doubtful"):  # noqa: F811
    page = console.open(f"/console/runs/{run.id}/review?queue={queue}", name=name)
    wait_until_idle(page)
    return page


def press_keys(page, keys):
    for key in keys:
        page.keyboard.press(key)
        wait_until_idle(page)


def get_case_id(page):
    return page.locator("#card h2").first.text_content()


def save_correction(page, **texts_by_label):
    """Fills in the open dialog, and saves it."""
    for label, text in texts_by_label.items():
        page.get_by_role("dialog").get_by_label(label).fill(text)
    page.keyboard.press("Control+Enter")
    wait_until_idle(page)


def load_labels(run):
    rows = (row for row in run.labels().to_list() if row["kind"] == "label")
    return {(row["id"], row["by"]): (row["value"], row["note"], row["counts"]) for row in rows}


def test_each_reviewer_keeps_a_label_and_overruling_is_deliberate(console):  # noqa: F811
    run = create_run(1)
    aiko, ben = open_queue(console, run), open_queue(console, run, "Ben")
    expect(ben.locator("#shared")).to_be_visible()
    press_keys(aiko, "p")
    press_keys(ben, "p")
    press_keys(aiko, "uf")
    expect(aiko.locator("#last")).to_contain_text("differs from that of Ben")
    assert load_labels(run) == {("c0", "Aiko"): (False, "", False), ("c0", "Ben"): (True, "", True)}
    expect(aiko.locator("#figures")).to_contain_text("Agreement between reviewers")

    press_keys(aiko, "k")
    aiko.get_by_role("button", name="Make my label count").click()
    expect(aiko.locator(".reviewer-labels p", has_text="Aiko")).to_contain_text("Counts, overruling")
    press_keys(aiko, "u")
    assert load_labels(run)["c0", "Ben"] == (True, "", True)

    chie = open_queue(console, run, "Chie", "disagreements")
    press_keys(chie, "f")
    assert load_labels(run)["c0", "Chie"] == (False, "", True)
    press_keys(chie, "u")
    assert load_labels(run) == {("c0", "Aiko"): (False, "", False), ("c0", "Ben"): (True, "", True)}


def test_offline_decisions_from_two_tabs_arrive_in_order_and_keep_another_reviewers_note(console):  # noqa: F811
    run = create_run()
    ben = open_queue(console, run, "Ben")
    other_tab = ben.context.new_page()
    other_tab.goto("/console/runs/last/review?queue=doubtful")
    wait_until_idle(other_tab)
    other_tab.locator("[data-id=c2]").click()
    expect(other_tab.locator("#card h2").first).to_have_text("c2")
    wait_until_idle(other_tab)
    ben.context.set_offline(True)
    press_keys(ben, "puf")
    press_keys(other_tab, "p")
    expect(ben.locator("#save-status")).to_contain_text("No connection")
    run.add_labels([{"id": "c0", "value": "fail", "note": "Wrong year"}], by="Aiko")
    newer_run = create_run(response="other")
    ben.close()
    other_tab.goto("about:blank")
    other_tab.context.set_offline(False)
    other_tab.goto(f"/console/runs/{newer_run.id}/review")
    wait_until_saved(other_tab)
    assert load_labels(run) == {
        ("c0", "Aiko"): (False, "Wrong year", True),
        ("c0", "Ben"): (False, "", False),
        ("c2", "Ben"): (True, "", True),
    }


def test_concurrent_reviewers_get_different_cases_of_the_random_sample(console):  # noqa: F811
    run = create_run(5)
    aiko, ben = (open_queue(console, run, name, "random") for name in ("Aiko", "Ben"))
    order = aiko.locator("[data-answer] code").all_text_contents()
    assert [get_case_id(aiko), get_case_id(ben)] == order[:2]
    press_keys(ben, "f")
    assert get_case_id(ben) == order[2]
    run.add_labels([{"id": order[3], "value": "fail"}], by="Chie")
    press_keys(aiko, "p")
    assert get_case_id(aiko) == order[4]
    press_keys(aiko, "p")
    calibration = shinsa.calibrate(run).metrics["exact_match"]
    assert (calibration.labels, calibration.random_labels) == (4, 2)
    press_keys(ben, "f")
    assert shinsa.calibrate(run).metrics["exact_match"].random_labels == 5


def test_double_click_labels_only_the_case_shown_by_the_last_run_address(console):  # noqa: F811
    run = create_run(instruction="Answer in one word.")
    page = console.open("/console/runs/last/review")
    wait_until_idle(page)
    expect(page.locator("#card .agent .text")).to_have_text("Answer in one word.")
    expect(page.locator("#card .agent .text")).to_be_visible()
    case_id = get_case_id(page)
    create_run(response="other")
    page.get_by_role("button", name="Pass").dblclick(delay=120)
    expect(page.locator("#last")).to_contain_text("differ")
    wait_until_idle(page)
    wait_until_saved(page)
    assert list(load_labels(run)) == [(case_id, "Sato")]


def test_correct_dialog_keeps_the_score_and_the_other_accepted_answers(console):  # noqa: F811
    run = create_run(1, "rouge_l=0.5", reference=["one", "two\r\nlines", "three"])
    page = open_queue(console, run)
    fields = page.get_by_label("Expected answer")

    def list_references():
        return create_run(1, reference=["one", "two\r\nlines", "three"]).cases[0].case.references

    page.keyboard.press("c")
    fields.nth(2).fill("3")
    save_correction(page, score="0.2")
    assert list_references() == ["one", "two\r\nlines", "3"]
    for note in ("Too short", ""):
        press_keys(page, "k")
        page.keyboard.press("c")
        save_correction(page, Note=note)
        assert load_labels(run) == {("c0", "Aiko"): (0.2, note, True)}
    press_keys(page, "k")
    page.keyboard.press("c")
    for field in fields.all():
        field.fill("")
    save_correction(page)
    assert list_references() == []

    page.reload()
    page.get_by_role("button", name="History").click()
    page.locator(".history-entry summary").first.click()
    page.get_by_role("button", name="Restore the version before this").first.click()
    expect(page.locator("#history")).to_be_hidden()
    wait_until_saved(page)
    assert list_references() == ["one", "two\r\nlines", "3"]


@pytest.fixture
def evaluate_rubrics():
    """Returns a function that scores two cases with a scripted judge, and returns the run and their rubric texts."""
    rows = [{"id": name, "prompt": name, "response": "Tokyo", "rubrics": ["Is polite.", "Is short."]} for name in "ab"]

    def evaluate(metric="rubric_based_final_response_quality_v1"):
        run = shinsa.evaluate(rows, [metric], judge="openai/scripted")
        return run, [[v.text for score in case.scores.values() for v in score.verdicts] for case in run.record.results]

    with ModelServer() as judge:
        os.environ.update(OPENAI_BASE_URL=judge.url, OPENAI_API_KEY="scripted")
        yield evaluate


def test_dropped_rubric_is_saved_on_leaving_and_restored_with_its_wording(console, evaluate_rubrics):  # noqa: F811
    url = f"/console/runs/{evaluate_rubrics()[0].id}/rubrics"
    page = console.open(url)
    row = page.locator('[data-original="Is polite."]')
    row.locator("textarea").fill("Is courteous.")
    row.get_by_label("Drop").check()
    page.goto("/console/runs")
    page.goto(url)
    wait_until_saved(page)
    later_run, texts = evaluate_rubrics()
    assert texts[0] == ["Is short."]
    row.get_by_label("Drop").uncheck()
    wait_until_saved(page)
    assert evaluate_rubrics()[1][0] == ["Is courteous.", "Is short."]
    row.get_by_label("Drop").check()
    wait_until_saved(page)
    page.goto(f"/console/runs/{later_run.id}/rubrics")
    page.locator(".rubric", has_text="dropped before this run").get_by_label("Drop").uncheck()
    wait_until_saved(page)
    assert evaluate_rubrics()[1][0] == ["Is courteous.", "Is short."]


def test_typing_continues_while_a_rubric_conflict_appears(console, evaluate_rubrics):  # noqa: F811
    url = f"/console/runs/{evaluate_rubrics()[0].id}/rubrics"
    aiko, ben = console.open(url, name="Aiko"), console.open(url, name="")
    selector = '[data-original="Is polite."] textarea'
    expect(ben.locator(selector)).to_be_disabled()
    ben.get_by_role("dialog").get_by_role("textbox").fill("Ben")
    ben.keyboard.press("Enter")
    expect(ben.locator(selector)).to_be_enabled()
    ben.locator(selector).focus()
    aiko.locator(selector).fill("Is formal.")
    wait_until_saved(aiko)
    ben.locator(selector).fill("Is kind ")
    expect(ben.locator(".conflict")).to_contain_text("Is formal.")
    ben.keyboard.type("always")
    expect(ben.locator(".conflict")).to_contain_text("Is kind always")
    assert evaluate_rubrics()[1][0][0] == "Is formal."
    ben.get_by_role("button", name="Keep yours").click()
    wait_until_saved(ben)
    assert evaluate_rubrics()[1][0][0] == "Is kind always"


@pytest.mark.parametrize("metric", ["rubric_based_final_response_quality_v1", "general_quality"])
def test_single_rubric_is_labelled_and_added(console, evaluate_rubrics, metric):  # noqa: F811
    run, texts = evaluate_rubrics(metric)
    page = open_queue(console, run, queue="random")
    case_id = get_case_id(page)
    expect(page.locator("#card .badge")).to_have_count(0)
    page.get_by_role("button", name="Not met").first.click()
    expect(page.locator("[aria-pressed=true]")).to_have_text("Not met")
    wait_until_saved(page)
    assert [(label.case_id, label.rubric, label.value) for label in run.labels()] == [(case_id, texts[0][0], False)]

    page.keyboard.press("r")
    for text, scope in (("Names a city.", case_id), ("Is in English.", "Every case")):
        page.get_by_label("New rubric").fill(text)
        if scope == case_id:
            page.reload()
            expect(page.get_by_label("New rubric")).to_have_value(text)
        page.get_by_label("Applies to").select_option(label=scope)
        page.get_by_role("button", name="Add the rubric").dblclick()
    wait_until_saved(page)
    added_texts = {name: ["Names a city."] * (name == case_id) + ["Is in English."] for name in "ab"}
    later_run, later_texts = evaluate_rubrics(metric)
    assert later_texts == [[*old, *added_texts[name]] for name, old in zip("ab", texts, strict=True)]
    page.goto(f"/console/runs/{later_run.id}/rubrics")
    expect(page.locator(".rubric", has_text="Added by a reviewer")).to_have_count(2)
    for checkbox in page.locator(".rubric", has_text="Added by a reviewer").get_by_label("Drop").all():
        checkbox.check()
    wait_until_saved(page)
    assert evaluate_rubrics(metric)[1] == texts


@pytest.mark.parametrize("language", ["en", "ja"])
def test_review_pages_fit_every_width_and_are_translated(console, evaluate_rubrics, language):  # noqa: F811
    run, _ = evaluate_rubrics()
    run.add_labels([{"id": name, "value": "pass", "note": "丁寧です"} for name in "ab"], by="佐藤")
    run.add_labels([{"id": "a", "value": "fail"}, {"id": "b", "value": "pass"}], by="森")
    page = console.open(
        f"/console/runs/{run.id}/review?queue=disagreements", name="森", language=language, has_touch=True
    )
    expect(page.locator(".reviewers-title")).to_be_visible()
    defects, untranslated_texts = find_layout_faults(page, f"review {language}"), find_untranslated_texts(page)
    page.locator("[data-action=correct]").tap()
    defects += find_layout_faults(page, f"correct {language}")
    page.goto(f"/console/runs/{run.id}/rubrics")
    expect(page.locator("#new-rubric button")).to_be_enabled()
    assert defects + find_layout_faults(page, f"rubrics {language}") == []
    if language == "ja":
        assert untranslated_texts + find_untranslated_texts(page) == []

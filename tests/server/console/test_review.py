import os

import pytest
from playwright.sync_api import expect
from support.console import browser, console  # noqa: F401
from support.model_server import ModelServer, get_request_text
from support.server import RunningServer

import shinsa
from shinsa import metrics
from shinsa.core import Score

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def review_url():
    """Returns the review URL of a run in which exact_match fails two of three answers."""
    answers = {"a": "Tokyo", "b": f"東京 {MARKUP}", "c": "Kyoto"}
    rows = [
        {"id": name, "prompt": "Capital?", "response": text, "reference": "Tokyo"} for name, text in answers.items()
    ]
    return f"/console/runs/{shinsa.evaluate(rows, ['exact_match=1'], name='first').id}/review"


def press_key(page, key):
    expect(page.locator("#queue")).to_have_attribute("aria-busy", "false")
    page.keyboard.press(key)


def wait_until_saved(page):
    expect(page.locator("#save-status")).to_have_text("All saved")


def load_labels():
    return {row["id"]: row for row in shinsa.load_run("first").labels().to_list() if row["kind"] == "label"}


def test_a_random_sample_is_reviewed_blind_by_keyboard_with_undo(console, review_url):  # noqa: F811
    page = console.open(review_url, name="")
    card, progress = page.locator("#card"), page.locator("#progress")
    first, second, third = page.locator("[data-answer] code").all_text_contents()
    expect(card).to_contain_text("verdict is hidden")
    expect(page.get_by_role("button", name="Pass")).to_be_disabled()
    page.get_by_role("dialog").get_by_role("textbox").fill("Aiko")
    page.keyboard.press("Enter")
    press_key(page, "j")
    press_key(page, "Enter")
    expect(page.locator("#last")).to_contain_text(f"{first}: you and the metric")
    expect(card.locator("h2").first).to_have_text(second)
    press_key(page, "f")
    expect(progress).to_have_text("2 of 3 reviewed")
    press_key(page, "u")
    expect(progress).to_have_text("1 of 3 reviewed")
    wait_until_saved(page)
    assert list(load_labels()) == [first]

    expect(page.locator("#queue")).to_have_attribute("aria-busy", "false")
    page.locator("body").dispatch_event("keydown", {"key": "Process", "code": "KeyP", "keyCode": 229})
    expect(card.locator("h2").first).to_have_text(third)
    press_key(page, "p")
    expect(page.locator("#figures")).to_contain_text("agrees with 1 of 3")
    expect(page.locator(".readings > div", has_text="Corrected")).to_contain_text("100.0%")
    assert {name: row["sampling"] for name, row in load_labels().items()} == {
        first: "random",
        second: "chosen",
        third: "random",
    }
    assert shinsa.calibrate("first").metrics["exact_match"].random_labels == 3
    press_key(page, "k")
    expect(card).to_contain_text("Labelled by Aiko")
    expect(card.locator(".findings")).to_contain_text("exact_match")


def test_random_queue_responses_do_not_depend_on_the_verdict(home):
    def fetch_pages(threshold):
        row = {"id": "a", "prompt": "Capital?", "response": "It is Kyoto", "reference": "It is Tokyo"}
        run = shinsa.evaluate([row], [f"rouge_l={threshold}"], name="same")
        url = f"/console/runs/{run.id}/review"
        page = server.client.get(url).text
        key = page.partition('data-answer="')[2][:32]
        parts = [server.client.get(f"{url}/{part}?metric=rouge_l").text for part in (f"answers/{key}", "figures")]
        assert "It is Kyoto" in parts[0] and "0.6" not in parts[0]
        return run.status, [text.replace(run.id, "") for text in (page, *parts)]

    with RunningServer(home) as server:
        (passed, passed_pages), (failed, failed_pages) = fetch_pages(0.1), fetch_pages(0.9)
    assert passed != failed and passed_pages == failed_pages


def test_a_doubtful_score_is_overruled_and_its_reference_corrected(console, review_url):  # noqa: F811
    page = console.open(f"{review_url}?queue=doubtful")
    expect(page.locator("#card .answer")).to_contain_text(MARKUP)
    press_key(page, "c")
    page.get_by_label("Expected answer").fill("東京")
    page.get_by_label("Passed").check()
    page.keyboard.press("Control+Enter")
    expect(page.locator("#progress")).to_have_text("1 of 2 reviewed")
    press_key(page, "x")
    expect(page.locator("#finished")).to_be_visible()
    for key in "kfuu":
        press_key(page, key)
    expect(page.locator("#progress")).to_have_text("1 of 2 reviewed")
    expect(page.locator("#queue")).to_have_attribute("aria-busy", "false")
    page.context.set_offline(True)
    press_key(page, "Enter")
    expect(page.locator("#save-status")).to_contain_text("No connection")
    page.context.set_offline(False)
    expect(page.locator("#finished")).to_be_visible()
    wait_until_saved(page)
    assert {name: row["value"] for name, row in load_labels().items()} == {"b": True, "c": False}
    second_run = shinsa.evaluate(shinsa.load_run("first"), ["exact_match=1"])
    assert second_run.record.results[1].case.references == ["東京"]


def test_later_runs_use_edited_rubrics_from_every_source(console):  # noqa: F811
    rows = [{"id": "a", "prompt": "Capital?", "response": "Tokyo", "rubrics": ["From the data.", "Needless."]}]
    selected_metrics = [metrics.RubricBasedFinalResponseQuality(rubrics=["From the config."]), "general_quality"]

    def evaluate_rubrics(**options):
        run = shinsa.evaluate(rows, selected_metrics, judge="openai/scripted", **options)
        return run, sorted(v.text for score in run.record.results[0].scores.values() for v in score.verdicts)

    with ModelServer() as judge:
        os.environ.update(OPENAI_BASE_URL=judge.url, OPENAI_API_KEY="scripted")
        run, before = evaluate_rubrics()
        page = console.open(f"/console/runs/{run.id}/rubrics")
        for old, new in (("From the config.", "設定"), ("From the data.", "データ"), ("Scripted text.", "生成")):
            page.locator(f'[data-original="{old}"] textarea').fill(new)
        page.locator('[data-original="Needless."]').get_by_label("Drop").check()
        wait_until_saved(page)
        run, after = evaluate_rubrics()
        assert after == sorted(["設定", "データ", "生成"]) and "設定" in "".join(map(get_request_text, judge.requests))
        assert any("reviewer edited" in note for note in run.record.plan.notes)
        page.goto(f"/console/runs/{run.id}/rubrics")
        page.locator('[data-original="設定"] textarea').fill("再編集")
        wait_until_saved(page)
        assert "再編集" in evaluate_rubrics()[1]
        assert evaluate_rubrics(use_corrections=False)[1] == before


def test_one_key_settles_an_undecided_case_and_undo_restores_it(console):  # noqa: F811
    def leave_undecided(case):
        return Score.undecided("Cannot tell.", float(case.response))

    rows = [
        {"id": name, "prompt": "Question", "response": priority} for name, priority in (("low", "0.1"), ("high", "0.9"))
    ]
    run = shinsa.evaluate(rows, [shinsa.metric(leave_undecided, name=name, threshold=1) for name in ("facts", "tone")])
    page = console.open(f"/console/runs/{run.id}/review")
    expect(page.locator(".tabs [aria-current]")).to_have_text("Doubtful")
    expect(page.get_by_label("Metric").locator(":checked")).to_have_text("Undecided cases")
    page.get_by_role("link", name="Random sample").click()
    expect(page.locator("form.choices")).to_contain_text("Measures the metric.")
    page.goto(f"/console/runs/{run.id}")
    page.get_by_role("link", name="Review undecided cases").click()
    expect(page.locator("[data-answer] code")).to_have_text(["high", "low"])
    press_key(page, "f")
    press_key(page, "p")
    expect(page.locator("#progress")).to_have_text("2 of 2 reviewed")
    expect(page.locator("#figures .number")).to_have_text(["Passed 1", "Failed 1"])
    cases_page = console.open(f"/console/runs/{run.id}/cases")
    expect(cases_page.locator("tbody .badge")).to_have_text(["Failed", "Passed"])

    press_key(page, "u")
    expect(page.locator("#figures .number")).to_have_text(["Failed 1", "Undecided 1"])
    cases_page.reload()
    expect(cases_page.locator("tbody .badge")).to_have_text(["Failed", "Undecided"])
    cases_page.goto("/console/runs")
    expect(cases_page.locator("td.undecided")).to_have_text("1")

"""The offline reports on small screens and in print."""

import pytest
from support import runs
from support.console import browser  # noqa: F401
from support.layout import find_layout_faults, find_untranslated_texts
from support.scored_runs import build_scored_run

import shinsa
from shinsa.comparison.analysis import compare_runs
from shinsa.comparison.html import render_comparison_html
from shinsa.results.pages.html import render_run_html
from shinsa.results.summary import summarise_run

pytestmark = pytest.mark.slow


@pytest.fixture
def open_html(browser, tmp_path):  # noqa: F811
    page = browser.new_page(has_touch=True)

    def open_page(html):
        (path := tmp_path / "report.html").write_text(html, encoding="utf-8")
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()


def count_visible(page, selector):
    return page.locator(selector).evaluate_all("(items) => items.filter((item) => item.checkVisibility()).length")


def test_every_report_fits_the_screen(open_html):
    rows = [
        {
            "id": f"hakone_booking_{n}",
            "prompt": f"箱根 {n}",
            "response": "満室",
            "reference": "満室" if n % 3 else "空室",
        }
        | {"tags": ["夜間の長時間の作業" if n % 2 else "customer_support_daytime"], "label": n % 4 > 0}
        for n in range(24)
    ]
    run = shinsa.evaluate(rows, ["exact_match=1", "rouge_l=0.5"], name="nightly")
    run.add_labels([row | {"value": n % 3 > 0} for n, row in enumerate(run.queue(12, "exact_match", seed=1).rows)])
    reports = {
        "run": shinsa.Run(runs.build_full_run()),
        "corrected": run,
        "slices": run.slices(),
        "statement": run.statement(),
        "calibration": shinsa.calibrate(run),
        "audit": shinsa.audit(rows, ["exact_match=1"]),
        "advice": shinsa.advise(run, judge=False),
        "comparison": shinsa.compare(run, shinsa.evaluate([r | {"response": "空室"} for r in rows], ["exact_match=1"])),
    }
    defects = []
    for name, report in reports.items():
        for language in ("en", "ja"):
            page = open_html(report.to_html(language))
            page.evaluate("document.querySelectorAll('details').forEach((element) => { element.open = true; })")
            defects += find_layout_faults(page, f"{language} report {name}")
            if language == "ja" and name != "run":  # The data of that run is in English.
                defects += [f"{name}: untranslated: {text}" for text in find_untranslated_texts(page)]
    assert not defects, "\n".join(defects)


def test_printed_run_has_every_failure_and_its_slices(open_html):
    run = runs.build_large_run(300)
    page = open_html(render_run_html(run, summarise_run(run)))
    page.wait_for_selector("[data-printable=true]")
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert count_visible(page, ".case") == 300
    assert count_visible(page, ".case:has(> summary .badge.failed) > .case-footer") == 120
    assert count_visible(page, ".sliced table") == page.locator(".sliced").count() > 0
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert (page.locator(".case").count(), page.locator(".case[open]").count()) == (50, 0)


def test_comparison_lists_and_prints_every_regression(open_html):
    comparisons = compare_runs(build_scored_run("a", [1] * 1000), build_scored_run("b", [0] * 600 + [1] * 400))
    page = open_html(render_comparison_html(comparisons, language="en"))
    assert count_visible(page, ".regressed-case") == 600
    assert "Other cases with no change: 100." in page.inner_text("main")
    page.emulate_media(media="print")
    assert count_visible(page, ".outputs") == 600

import io
import re
import shutil
from importlib.resources import files

import pytest
from babel.messages.extract import extract_from_dir
from markdown_it import MarkdownIt
from rich.console import Console
from support.scored_runs import CRASH, ERROR, build_scored_run

from shinsa.comparison.analysis import compare_runs
from shinsa.comparison.html import render_comparison_html
from shinsa.comparison.phrases import format_difference
from shinsa.comparison.terminal import MARKDOWN_LIMIT, print_comparison, render_comparison_markdown
from shinsa.core import InputError, MetricInfo, Turn
from shinsa.report.html import load_translations
from shinsa.report.numbers import format_p_value
from shinsa.results.slices.analysis import slice_run
from shinsa.results.slices.html import render_slices_html, render_statement_html
from shinsa.results.slices.statement import build_statement
from shinsa.results.slices.statement_report import serialize_statement

MARKUP = "<img src=x> [red]a\\|b `c` @team ![](x)\n# 影 100%s\x1b[2J"


def build_run_with_markup(name, scores):
    def build_fields(index):
        return {"id": f"{MARKUP}{index}", "tags": [MARKUP] * (index < 5), "turns": [Turn(MARKUP, response=MARKUP)]}

    return build_scored_run(name + MARKUP, {MARKUP: scores}, cases=build_fields, threshold=0.5)


@pytest.fixture
def comparisons():
    return compare_runs(
        build_run_with_markup("a", [1] * 20), build_run_with_markup("b", [0] * 12 + [CRASH, ERROR] + [1] * 6)
    )


def test_markup_is_escaped_in_markdown(comparisons):
    html = MarkdownIt("commonmark").enable("table").render(render_comparison_markdown(comparisons, gate=True))
    assert "<img" not in html
    assert "@team" not in re.sub("<code>.*?</code>", "", html)
    assert "<td><strong>worse</strong></td>" in html


def test_markdown_fits_github_comment_limit():
    first, second = ({f"metric {n:0300}": [value] * 30 for n in range(12)} for value in (0, 1))
    assert (
        len(render_comparison_markdown(compare_runs(build_scored_run("a", first), build_scored_run("b", second))))
        < MARKDOWN_LIMIT
    )


def test_markup_is_escaped_in_terminal(comparisons):
    console = Console(file=io.StringIO(), width=200)
    print_comparison(console, comparisons[0])
    assert "[red]a" in console.file.getvalue()
    assert "\x1b" not in console.file.getvalue()


@pytest.mark.parametrize("language", ["en", "ja"])
def test_markup_is_escaped_in_html(comparisons, language):
    run = build_run_with_markup("b", [0] * 5 + [1] * 40)
    for page in (
        render_comparison_html(comparisons, language=language),
        render_slices_html(run, slice_run(run), language=language),
        render_statement_html(build_statement(run), language=language),
    ):
        assert "<img" not in page
        assert "&lt;img src=x&gt;" in page


def test_rounding_preserves_sign_and_significance():
    assert format_difference(-0.0004, MetricInfo("m")) == "-0.0004"
    assert [format_p_value(p) for p in (0.04999, 0.05, 1e-9)] == ["0.049", "0.050", "<0.001"]


def test_every_message_has_japanese_translation():
    directories = (str(files("shinsa") / name) for name in ("advice", "comparison", "labels", "report", "results"))
    notes = [
        entry[2] for directory in directories for entry in extract_from_dir(directory, keywords={"gettext_noop": None})
    ]
    assert len(notes) > 30
    assert [message for message in notes if load_translations("ja").gettext(message) == message] == []


def build_case_fields(index):
    return {"tags": ["normal" if index < 100 else "shadow"], "columns": {"customer": f"secret {index % 2}"}}


def test_statement_has_results_by_condition_and_no_case_data():
    statement = build_statement(
        build_scored_run("a", [0] * 8 + [1] * 109 + [0] * 3, cases=build_case_fields, threshold=1)
    )
    results = [(row["condition"], row["mean"], row["count"]) for row in serialize_statement(statement)["figures"]]
    assert results == [(None, 109 / 120, 120), ("normal", 0.92, 100), ("shadow", 0.85, 20)]
    page = render_statement_html(statement)
    assert "<b>92%</b>" in page
    assert not re.search(r"secret|question \d|answer \d|\bc\d+\b", page)


def test_statement_of_unfinished_run_raises_input_error():
    run = build_scored_run("a", [1])
    run.state = "stopped"
    with pytest.raises(InputError, match="not finished"):
        build_statement(run)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_largest_statement_keeps_worst_condition_and_fits_one_page():
    from playwright.sync_api import sync_playwright

    values = [CRASH, ERROR, *(0.1 if index % 40 == 39 else 0.9 for index in range(2, 300))]
    scores = {f"rubric_based_final_response_quality_v{number}": values for number in range(9)}
    run = build_scored_run(
        "a", scores, cases=lambda i: {"tags": [f"{i % 40} 長い名前" * 9]}, threshold=0.5, judge="openai/x"
    )
    run.results[2].attempts *= 2
    statement = build_statement(run, title="A long name " * 20)
    assert statement.conditions[-1].score.weak
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for language in ("en", "ja"):
            page.set_content(render_statement_html(statement, language=language))
            assert len(re.findall(rb"/Type /Page\b", page.pdf(prefer_css_page_size=True))) == 1

import base64
import re
from html.parser import HTMLParser
from importlib.resources import files

import pytest
from babel.messages.extract import extract
from support import runs

from shinsa.core import Case, Config, InputError, Media, MetricInfo, Rubric, Scenario, SuitePlan, Turn
from shinsa.report import attachments
from shinsa.report.html import load_translations
from shinsa.results.pages.html import render_cases_html, render_run_html
from shinsa.results.summary import summarise_run

TEMPLATES = sorted(path.name for path in (files("shinsa.report") / "templates").iterdir())


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.text_nodes = [], []
        self.feed(re.sub(r'(?s)<style>.*?</style>|<script type="module">.*?</script>', "", html))
        self.text = " ".join(" ".join(self.text_nodes).split())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        if not self.elements or self.elements[-1][0] != "script":
            self.text_nodes.append(data)

    def find_by_class(self, name):
        return [attributes for _, attributes in self.elements if attributes.get("class") == name]


def render_html(run, **options):
    return render_run_html(run, summarise_run(run), **options)


def test_failures_come_first_each_with_an_anchor():
    anchors = [case["id"] for case in Page(render_html(runs.build_full_run())).find_by_class("case")]
    assert anchors[0] == "case=travel/osaka_booking"
    assert anchors[4:6] == ["case=travel/judge_down", "case=travel/kyoto_hotels"]


def test_page_contains_evidence():
    html = render_html(runs.build_full_run())
    text = Page(html).text
    for expected in (
        "7 of 12 cases passed",
        "1 of 2 verdicts",
        "Search before you quote a price",
        "Finds hotels in a city.",
        "TimeoutError: no reply in 5 s",
        "Gap in the specification",
        "must pass",
        "split votes: No · Yes · No · Yes · No",
        'File "agent.py", line 12',
        "Repeat 3",
        "Applied to no case: effects_match",
    ):
        assert expected in text
    assert "token_usage" not in text
    assert re.search(r"です。<mark [^>]*>朝食と送迎は無料です。</mark>ご検討", html)
    assert "for <mark>2</mark> people" in html


def test_failed_metric_does_not_change_other_badges():
    result = runs.build_wrong_call_result()
    result.scores["answer_match"] = runs.build_threshold_score(1.0)
    html = render_html(runs.build_run_record([result]))
    assert re.search(r'class="name">answer_match</code>.*?class="badge (\w+)"', html)[1] == "passed"
    assert "for <mark>" not in html


def test_failure_groups_show_most_frequent_cause():
    text = Page(
        render_html(
            runs.build_run_record(
                [
                    runs.build_wrong_call_result("a"),
                    runs.build_flaky_result(),
                    runs.build_crashed_result(),
                    runs.build_judge_error_result(),
                ]
            )
        )
    ).text
    assert "What to fix tool_trajectory_avg_score 2 cases book · args.people The agent failed 1 case KeyError" in text
    assert "hallucination Error: 1 case The judge answered 500" in text
    assert "Scoring errors 1 case" in text


def test_case_shows_threshold_of_its_suite():
    run = runs.build_run_record([runs.build_passing_result(), runs.build_unsupported_result()])
    run.plan.suites[1] = SuitePlan("travel_ja", Config(), [MetricInfo("hallucination", threshold=0.65)])
    assert "hallucination 0.50 (≥ 0.65)" in Page(render_html(run)).text


@pytest.mark.parametrize("language", ["en", "ja"])
def test_markup_is_escaped(language):
    markup = "\"'></script></title><blink onclick=x>{{ 7*7 }}%(x)s"
    run = runs.build_run_with_text(markup)
    for html in (
        render_html(run, language=language),
        render_cases_html([run.results[0].case], markup, language=language),
    ):
        page = Page(html)
        assert markup in page.text
        assert "<blink" not in html
        assert not [tag for tag, attributes in page.elements if {"onclick", "style"} & attributes.keys()]


def test_page_has_no_external_urls():
    result = runs.build_unsupported_result()
    result.case.turns[0].media.append(Media("image/png", uri="https://example.com/a.png"))
    page = Page(render_html(runs.build_run_record([result])))
    urls = [attributes[name] for _, attributes in page.elements for name in ("src", "href") if name in attributes]
    assert all(url.startswith(("#", "data:")) for url in urls)
    assert "https://example.com/a.png · not included" in page.text


def test_media_is_embedded_once_and_within_the_limit(monkeypatch):
    run = runs.build_run_record([runs.build_unsupported_result("a"), runs.build_unsupported_result("b")])
    assert render_html(run).count(base64.b64encode(runs.PNG).decode()) == 1
    monkeypatch.setattr(attachments, "MAX_PAGE_BYTES", len(runs.PNG) - 1)
    assert "too large to include" in render_html(run)


def test_unfinished_or_empty_run_is_not_shown_as_passed():
    pending_page = Page(render_html(runs.build_run_record([runs.build_pending_result()], state="waiting")))
    assert "Result Inconclusive" in pending_page.text
    assert "waiting for batch results" in pending_page.text
    assert pending_page.find_by_class("badge pending")
    assert "There are no cases." in Page(render_html(runs.build_run_record([]))).text


def test_unscored_cases_show_answers_and_rubrics():
    turn = Turn("Hello", response="Good day", rubrics=[Rubric("r", "It greets.", importance="high")])
    page = Page(render_cases_html([Case("a", [turn]), Case("a", scenario=Scenario("Hi", "Ask for Nara."))], "Answers"))
    for expected in ("Good day", "It greets. high importance", "Ask for Nara."):
        assert expected in page.text
    assert len({case["id"] for case in page.find_by_class("case")}) == 2


def test_language_defaults_to_shinsa_lang(monkeypatch):
    monkeypatch.setenv("SHINSA_LANG", "ja_JP.UTF-8")
    assert "12件中7件が合格" in render_html(runs.build_full_run())
    assert "7 of 12 cases passed" in render_html(runs.build_full_run(), language="en")
    with pytest.raises(InputError, match="no reports in 'fr'"):
        render_html(runs.build_full_run(), language="fr")


def find_placeholders(message):
    return set(re.findall(r"%\(\w+\)\w|%%|\{\w+\}", message))


@pytest.mark.parametrize("template", TEMPLATES)
def test_every_message_is_translated(template):
    japanese = load_translations("ja")
    with (files("shinsa.report") / "templates" / template).open("rb") as file:
        messages = [entry[1] for entry in extract("jinja2.ext:babel_extract", file, options={"silent": "false"})]
    for message in messages:
        english = message if isinstance(message, str) else message[1]
        translated = japanese.gettext(message) if isinstance(message, str) else japanese.ngettext(*message[:2], 2)
        assert translated != english, f"locale/ja lacks {english!r}"
        assert find_placeholders(translated) == find_placeholders(english)

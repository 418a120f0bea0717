import io
import re

from rich.cells import cell_len
from rich.console import Console
from support import runs

from shinsa.core import Outcome, Spend, Usage
from shinsa.report.progress import track_progress
from shinsa.results.pages.terminal import format_failure, print_case, print_run, print_runs
from shinsa.results.summary import summarise_run


def create_console(**options):
    return Console(file=io.StringIO(), width=80, **options)


def render_run(run, **options):
    console = create_console()
    print_run(console, run, summarise_run(run), **options)
    return console.file.getvalue()


def test_summary_fits_80_columns_without_truncation():
    output = render_run(runs.build_full_run())
    assert max(map(cell_len, output.splitlines())) <= 80
    assert re.search(rf"^{runs.LONG_NAME}\n +0\.95 +0\.\d\d–\d\.\d\d +≥ 0\.8 +10 +1 +0 +1$", output, re.M)
    assert re.search(r"^hallucination .* 9 +1 +0 +2$", output, re.M)
    assert re.search(r"^travel +7 +3 +1$", output, re.M)
    assert "FAILED  7 of 12 cases passed, 4 failed, 1 inconclusive." in output


def test_failures_and_errors_show_reasons():
    output = render_run(runs.build_full_run())
    for reason in ("people should be 2, not 3", "KeyError: 'hotel'", "The judge answered 500"):
        assert reason in output
    assert "and 7 more failed" in render_run(runs.build_large_run(30))


def test_crash_is_reported_once_per_case():
    assert render_run(runs.build_run_record([runs.build_crashed_result()])).count("KeyError") == 1


def test_long_path_is_not_wrapped():
    run = runs.build_run_record([runs.build_passing_result()])
    run.plan.notes = [f"Rows were passed over in {'/data' * 30}."]
    assert "/data" * 30 in render_run(run)


def test_table_omits_efficiency_and_inapplicable_metrics():
    output = render_run(runs.build_full_run())
    assert "latency 1.33 s" in output
    assert "token_usage" not in output
    assert re.findall(r".*effects_match.*", output) == ["Applied to no case: effects_match"]


def test_unknown_cost_is_not_shown_as_zero():
    spend = [Spend("safety", "a", 2), Spend("hallucination", "b", 1, Usage(1000, 500), 0.25)]
    output = render_run(runs.build_run_record([runs.build_passing_result()], spend=spend))
    assert re.search(r"^safety \(a\) +2 +unknown +unknown +unknown$", output, re.M)
    assert re.search(r"^total +3 .* ≥ \$0\.2500$", output, re.M)


def test_cached_run_reports_no_cost():
    assert "Judge cost: nothing; 9 votes" in render_run(
        runs.build_run_record([runs.build_passing_result()], cached_votes=9)
    )


def test_stopped_run_shows_stop_reason():
    output = render_run(
        runs.build_run_record(
            [runs.build_passing_result(), runs.build_pending_result()], state="stopped", stop_reason="The key is wrong."
        )
    )
    assert "INCONCLUSIVE  1 of 2 cases passed, 1 inconclusive." in output
    assert "The key is wrong." in output
    assert "is stopped" in output


def test_details_show_every_case_with_its_trace():
    output = render_run(runs.build_full_run(), detailed=True)
    for expected in (
        "PASSED hotel_5",
        'tax_rate(地域="箱根")',
        "Repeat 3: passed",
        "gap in the specification",
        "stubbed:",
    ):
        assert expected in output


def test_markup_and_control_characters_are_escaped():
    run = runs.build_run_with_text("[/red]:smile:\x1b]0;title\x07\x9b\r\u202e")
    console = create_console()
    print_run(console, run, summarise_run(run))
    print_case(console, run, run.results[0])
    print_runs(console, [run], {run.id: summarise_run(run).case_counts})
    for output in (console.file.getvalue(), format_failure(run.results[0], run.metrics)):
        assert r"[/red]:smile:\x1b]0;title\x07\x9b\r\u202e" in output
        assert not re.search("[\x1b\x07\x9b\r\u202e]", output)


def test_failure_text_shows_expected_and_actual_of_failed_metrics_only():
    text = format_failure(runs.build_wrong_call_result(), runs.build_full_run().metrics)
    assert "call 2, book, args.people\n    expected: 2\n    actual:   3" in text
    assert 'expected: send_receipt(booking="B-17")\n    actual:   (nothing)' in text
    assert "expected answer: I booked Namba Stay for 2 people.\n  actual answer:   I booked Namba Stay for 3" in text
    assert "hallucination" not in text


def test_failure_text_shows_the_repeat_that_failed():
    text = format_failure(runs.build_flaky_result(), runs.build_full_run().metrics)
    assert "Repeat 2 is shown" in text
    assert "args.people" in text


def test_run_list_has_one_line_per_run():
    console = create_console()
    run_records = [runs.build_run_record([], name="n" * 90), runs.build_run_record([], state="waiting")]
    print_runs(console, run_records, {run.id: {"passed": 1, "undecided": 2} for run in run_records})
    _, first, second = console.file.getvalue().splitlines()
    assert "n" * 90 in first
    assert "waiting" in second


def render_progress(console):
    with track_progress(console, 3, "[Scoring]") as advance:
        for outcome in (Outcome.PASSED, Outcome.FAILED, None):
            advance(outcome)
    return console.file.getvalue()


def test_progress_is_silent_in_a_pipe():
    assert render_progress(create_console()) == ""


def test_progress_counts_on_a_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    assert re.search(
        r"\[Scoring\] ━+ 3/3  1 failed", render_progress(create_console(force_terminal=True, color_system=None))
    )


def test_progress_updates_one_output_in_a_notebook(monkeypatch):
    updates = []

    class Handle:
        def update(self, data, raw):
            updates.append(data["text/plain"])

    monkeypatch.setattr("IPython.display.display", lambda *_, **__: Handle())
    assert render_progress(create_console(force_jupyter=True)) == ""
    assert "3/3  1 failed" in updates[-1]

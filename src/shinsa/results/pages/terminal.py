"""Runs and cases in the terminal."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from rich.console import Console
from rich.text import Text

from shinsa.core import (
    Attempt,
    Case,
    CaseResult,
    Event,
    Media,
    MetricInfo,
    Outcome,
    RunRecord,
    Score,
    Status,
    Turn,
    Usage,
    to_json,
)
from shinsa.report import numbers
from shinsa.report.cost import compute_total_cost
from shinsa.report.terminal import STYLES, Cell, escape_text, print_blocks, render_table, wrap_text
from shinsa.results.measures import OPEN_RANGE_NOTE
from shinsa.results.pages import explanations as explain
from shinsa.results.pages import overview
from shinsa.results.pages.explanations import format_failure, format_labelled_text, truncate_line
from shinsa.results.pages.next_steps import list_settling_steps
from shinsa.results.summary import MetricSummary, Summary

__all__ = ["format_failure", "print_case", "print_run", "print_runs"]

MAX_FAILED_CASES = 5
MAX_INCONCLUSIVE_CASES = 3
MAX_UNDECIDED_CASES = 3
MAX_MINOR_FAULT_CASES = 3
MAX_REASON_LENGTH = 300


def print_run(console: Console, run: RunRecord, summary: Summary, *, detailed: bool = False) -> None:
    """Prints the cases and then the summary, so that the outcome is what stays on the screen."""
    metrics = overview.get_metrics_by_suite(run)
    if detailed:
        for result in run.results:
            print_blocks(console, _render_case(console, result, metrics[result.suite]))
            console.print()
    groups = overview.group_metrics(run, summary)
    print_blocks(
        console,
        *([] if detailed else _render_problem_cases(console, run, metrics)),
        _render_metric_table(console.width, groups.quality, overview.count_waiting_cases(run)),
        _render_corrected_table(console.width, run, groups.quality),
        _render_footnotes(console, groups),
        _render_suite_table(console.width, run, summary),
        _render_spend(console, run),
        [line for note in summary.notes for line in wrap_text(console, f"Note: {note}")],
        _render_settling_steps(console, run, summary),
        _render_outcome(console, run, summary),
    )


def print_case(console: Console, run: RunRecord, result: CaseResult) -> None:
    print_blocks(
        console, _render_case(console, result, overview.get_metrics_by_suite(run).get(result.suite, run.metrics))
    )


def print_runs(console: Console, runs: list[RunRecord], case_counts: Mapping[str, Mapping[str, int]]) -> None:
    """`case_counts` has, for each run id, the number of cases with each status."""
    if not runs:
        print_blocks(console, [escape_text("No runs yet. `shinsa demo` makes one.")])
        return
    rows = [
        (
            run.id,
            f"{overview.get_start_time(run):%Y-%m-%d %H:%M}",
            escape_text(run.state, "" if run.state == "finished" else "yellow"),
            run.name or "",
            truncate_line(run.plan.agent_name or ", ".join(suite.id for suite in run.plan.suites), 200),
            ", ".join(f"{count:,} {status}" for status, count in case_counts[run.id].items() if count),
        )
        for run in runs
    ]
    header = ("run", "started", "state", "name", "agent or data", "cases")
    # An id and its row stay on one line, which scripts rely on.
    print_blocks(console, render_table(10_000, header, rows, left_aligned=len(header)))


def _render_count(count: int, style: str) -> Text:
    return escape_text(f"{count:,}", STYLES[style] if count else "dim")


def _render_metric_table(width: int, metrics: list[MetricSummary], waiting_counts: Counter[str]) -> list[Text]:
    counts = {
        "undecided": [metric.undecided for metric in metrics],
        "waiting": [waiting_counts[metric.info.name] for metric in metrics],
        "skipped": [metric.skipped for metric in metrics],
        "error": [metric.errors - waiting_counts[metric.info.name] for metric in metrics],
    }
    statuses = [status for status, column in counts.items() if any(column) or status == "skipped"]
    # A range or the rule "no material fault" needs the width of an empty error column to fit in 80 cells.
    if statuses == ["skipped"] and not any(metric.info.allows_minor_faults for metric in metrics):
        statuses.append("error")
    rows: list[list[Cell]] = []
    for index, metric in enumerate(metrics):
        info = metric.info
        outcome_cells = [escape_text(numbers.NO_VALUE, "dim")] * 2
        if info.threshold is not None or metric.passed or metric.failed:
            outcome_cells = [_render_count(metric.passed, "passed"), _render_count(metric.failed, "failed")]
        rows.append(
            [
                escape_text(f"{info.name} ({info.unit})" if info.unit else info.name),
                escape_text(numbers.format_mean(metric, info), "bold"),
                numbers.format_interval(metric.low, metric.high),
                escape_text(numbers.format_threshold(info), "dim"),
                *outcome_cells,
                *(_render_count(counts[status][index], status) for status in statuses),
            ]
        )
    status_titles = (status.replace("skipped", "skip") for status in statuses)
    return (
        render_table(width, ("metric", "mean", "95% interval", "needs", "pass", "fail", *status_titles), rows)
        if rows
        else []
    )


def _render_corrected_table(width: int, run: RunRecord, metrics: list[MetricSummary]) -> list[Text]:
    rows: list[list[Cell]] = []
    for info in (metric.info for metric in metrics):
        if figure := run.corrected.get(info.name):
            mean, interval = numbers.format_corrected_figure(figure, info)
            rows.append([info.name, escape_text(mean, "bold"), interval, f"{figure.reviewed:,}"])
    return render_table(width, ("corrected by reviewers", "mean", "95% interval", "labels"), rows) if rows else []


def _render_footnotes(console: Console, groups: overview.MetricGroups) -> list[Text]:
    footnotes = []
    if any(metric.mean_range for metric in groups.quality):
        footnotes.append("A mean shown as a … b can end anywhere in that range once its undecided scores are settled.")
    if any(metric.mean_range and metric.low is None for metric in groups.quality):
        footnotes.append(OPEN_RANGE_NOTE)
    if groups.efficiency:
        means = (
            f"{metric.info.name} {numbers.format_with_unit(metric.mean, metric.info)}" for metric in groups.efficiency
        )
        footnotes.append(f"Means: {', '.join(means)}")
    if groups.inapplicable:
        footnotes.append(f"Applied to no case: {', '.join(metric.info.name for metric in groups.inapplicable)}")
    if split_count := sum(metric.split_verdicts for metric in groups.quality):
        verdicts = numbers.pluralize(sum(metric.verdicts for metric in groups.quality), "verdict")
        footnotes.append(f"The judge's votes were split on {split_count:,} of {verdicts}.")
    return [line for footnote in footnotes for line in wrap_text(console, footnote, style="dim")]


def _render_suite_table(width: int, run: RunRecord, summary: Summary) -> list[Text]:
    statuses = overview.list_case_statuses(summary)
    rows: list[list[Cell]] = [
        [name, *(_render_count(counts[outcome], outcome) for outcome in statuses)]
        for name, counts in overview.count_statuses_by_suite(run).items()
    ]
    return render_table(width, ("set", *statuses), rows) if rows else []


def _format_spend_cells(calls: float, usage: Usage | None, cost: float | None) -> list[str]:
    tokens = [f"{usage.input:,}", f"{usage.output:,}"] if usage else ["unknown", "unknown"]
    return [numbers.format_count(calls), *tokens, "unknown" if cost is None else numbers.format_dollars(cost)]


def _render_spend(console: Console, run: RunRecord) -> list[Text]:
    cached = f"{numbers.pluralize(run.cached_votes, 'vote')} came from the cache"
    if not run.spend:
        return [escape_text(f"Judge cost: nothing; {cached}.")] if run.cached_votes else []
    models = list(dict.fromkeys(entry.model for entry in run.spend))
    rows: list[list[Cell]] = [
        [
            entry.purpose if len(models) == 1 else f"{entry.purpose} ({entry.model})",
            *_format_spend_cells(entry.calls, entry.usage, entry.cost),
        ]
        for entry in run.spend
    ]
    if len(rows) > 1:
        total = compute_total_cost(run.spend)
        cells = ["total", *_format_spend_cells(total.calls, total.usage, total.cost)]
        if total.cost is not None and not total.complete:
            cells[-1] = f"≥ {cells[-1]}"
        rows.append([escape_text(cell, "bold") for cell in cells])
    title = f"spent on {models[0]}" if len(models) == 1 else "spent on"
    lines = render_table(console.width, (title, "calls", "tokens in", "tokens out", "cost"), rows)
    return lines + ([escape_text(f"{cached}, at no cost.", "dim")] if run.cached_votes else [])


def _render_settling_steps(console: Console, run: RunRecord, summary: Summary) -> list[Text]:
    if not (steps := list_settling_steps(run, summary)):
        return []
    count = numbers.pluralize(summary.pass_rate.undecided, "case")
    lines = wrap_text(console, f"{count} undecided: no fault is confirmed, but not every check could prove a pass.")
    for step in steps:
        lines += wrap_text(console, str(step.instruction), 2)
        lines += [
            escape_text(f"    {command}", "bold") for command in step.commands
        ]  # Unwrapped, so that it can be pasted.
    return lines


def _render_outcome(console: Console, run: RunRecord, summary: Summary) -> list[Text]:
    rate = summary.pass_rate
    total = len(run.results)
    sentence = f"{rate.passed:,} of {numbers.pluralize(total, 'case')} passed"
    sentence += "".join(
        f", {count:,} {status}" for status, count in summary.case_counts.items() if count and status != Outcome.PASSED
    )
    lines = [Text.assemble((summary.status.upper(), f"bold {STYLES[summary.status]}"), f"  {sentence}.")]
    bounds = f"95% interval {numbers.format_percent(rate.low)}–{numbers.format_percent(rate.high)}"
    if rate.mean_range:
        lowest, highest = map(numbers.format_percent, rate.mean_range)
        lines += wrap_text(console, f"Pass rate {lowest} to {highest}, depending on the undecided cases ({bounds}).")
    elif rate.mean is not None:
        scope = "" if rate.scored == total else f" of {numbers.pluralize(rate.scored, 'decided case')}"
        lines.append(escape_text(f"Pass rate {numbers.format_percent(rate.mean)}{scope} ({bounds})."))
    if figure := run.corrected.get(rate.info.name):
        mean, interval = numbers.format_corrected_figure(figure, rate.info)
        lines += wrap_text(
            console, f"Corrected by reviewers' labels, the pass rate is {mean} (95% interval {interval})."
        )
    if rate.settled:
        lines.append(escape_text(f"Reviewers' labels settled scores in {numbers.pluralize(rate.settled, 'case')}."))
    name = f" ({run.name})" if run.name else ""
    state = f"took {numbers.format_duration(run.seconds)}" if run.state == "finished" else f"is {run.state}"
    return [*lines, escape_text(f"Run {run.id}{name} {state}.", "dim")]


def _render_case_title(result: CaseResult, with_suite: bool = True) -> Text:
    suite = escape_text(f"  {result.suite}" if with_suite else "", "dim")
    status = result.display_status
    return Text.assemble((status.upper(), STYLES[status]), " ", escape_text(result.id, "bold"), suite)


def _render_problem_cases(
    console: Console, run: RunRecord, metrics: Mapping[str, Mapping[str, MetricInfo]]
) -> Iterator[list[Text]]:
    by_status: dict[str, list[CaseResult]] = {}
    for result in overview.sort_failures_first(run.results):
        if overview.is_pending(result):
            continue
        if result.status is not Outcome.PASSED:
            by_status.setdefault(result.display_status, []).append(result)
        elif overview.has_tolerated_fault(result, metrics[result.suite]):
            by_status.setdefault("material", []).append(result)
        elif overview.list_remarks(result):
            by_status.setdefault("minor", []).append(result)
    for status, limit, description in (
        (Outcome.FAILED, MAX_FAILED_CASES, "failed"),
        (Outcome.INCONCLUSIVE, MAX_INCONCLUSIVE_CASES, "inconclusive"),
        (Status.UNDECIDED, MAX_UNDECIDED_CASES, "undecided, none more doubtful than these"),
        ("material", MAX_FAILED_CASES, "passed despite a material fault"),
        ("minor", MAX_MINOR_FAULT_CASES, "passed with minor faults"),
    ):
        results = by_status.get(status, [])
        lines = []
        for result in results[:limit]:
            lines += [
                _render_case_title(result, len(metrics) > 1),
                *_render_case_summary(console, result, metrics[result.suite]),
            ]
        if len(results) > limit:
            lines.append(escape_text(f"… and {len(results) - limit:,} more {description}.", "dim"))
        yield lines


def _render_case_summary(console: Console, result: CaseResult, metrics: Mapping[str, MetricInfo]) -> list[Text]:
    lines = []
    if result.status is not Outcome.PASSED:
        for cause in explain.list_case_causes(result):
            lines += wrap_text(console, truncate_line(cause, MAX_REASON_LENGTH), 2)
        findings = explain.list_problem_scores(result, metrics)
        shared = explain.find_shared_findings(findings)
        for info, score in findings:
            lines += wrap_text(console, explain.format_score_headline(info, score), 2)
            if reason := (f"Same as {shared[info.name]}." if info.name in shared else score.reason):
                lines += wrap_text(console, truncate_line(reason, MAX_REASON_LENGTH), 4, "dim")
    if result.is_undecided and (passed := [n for n, score in result.scores.items() if score.status is Status.PASSED]):
        lines += wrap_text(console, f"passed: {', '.join(passed)}", 2)
    for fault in explain.list_non_failing_faults(result, metrics):
        style = "dim" if fault.severity == "minor" else "yellow"
        lines += wrap_text(
            console, f"{fault.severity} fault: {truncate_line(fault.reason, MAX_REASON_LENGTH)}", 2, style
        )
        lines += wrap_text(console, f"in {fault.location}", 4, "dim")
    return lines


def _render_case(console: Console, result: CaseResult, metrics: Mapping[str, MetricInfo]) -> list[Text]:
    lines = [_render_case_title(result)]
    if result.case.tags:
        lines += wrap_text(console, f"tags: {', '.join(result.case.tags)}", 2, "dim")
    for cause in explain.list_case_causes(result):
        lines += wrap_text(console, cause, 2, STYLES[result.status])
    if len(result.attempts) == 1:
        return lines + _render_attempt(console, result.attempts[0], result.scores, metrics, 2)
    lines += _render_scores(console, result.scores, overview.select_representative_attempt(result).case, metrics, 2)
    for number, attempt in enumerate(result.attempts, 1):
        lines.append(escape_text(f"  Repeat {number}: {attempt.display_status}", STYLES[attempt.display_status]))
        lines += _render_attempt(console, attempt, attempt.scores, metrics, 4)
    return lines


def _render_attempt(
    console: Console, attempt: Attempt, scores: Mapping[str, Score], metrics: Mapping[str, MetricInfo], indent: int
) -> list[Text]:
    lines = wrap_text(console, "\n".join(_format_conversation(attempt.case)), indent)
    return lines + _render_scores(console, scores or attempt.scores, attempt.case, metrics, indent)


def _render_scores(
    console: Console, scores: Mapping[str, Score], case: Case, metrics: Mapping[str, MetricInfo], indent: int
) -> list[Text]:
    quality, skipped, efficiency = overview.group_scores(overview.omit_case_errors(scores, case), metrics)
    shared = explain.find_shared_findings(quality)
    lines = []
    for info, score in quality:
        lines += wrap_text(console, explain.format_score_headline(info, score), indent, STYLES.get(score.status, ""))
        if info.name in shared:
            lines += wrap_text(console, f"Same as {shared[info.name]}.", indent + 2)
            continue
        for line in explain.format_score_details(score, case, all_verdicts=True):
            lines += wrap_text(console, line, indent)
    footnotes = [f"{info.name}: skipped ({score.reason})" for info, score in skipped]
    footnotes.append(
        ", ".join(f"{info.name} {numbers.format_with_unit(score.value, info)}" for info, score in efficiency)
    )
    return lines + [
        line for footnote in filter(None, footnotes) for line in wrap_text(console, footnote, indent, "dim")
    ]


def _format_message(speaker: str, content: str, media: Iterable[Media] = (), indent: int = 0) -> str:
    files = [f"[{' '.join(filter(None, (item.mime_type, item.uri)))}]" for item in media]
    return format_labelled_text(f"{speaker}:".ljust(9) + " ", " ".join(filter(None, [content, *files])), indent)


def _format_events(events: list[Event], indent: int) -> Iterator[str]:
    for event in events:
        if event.text or event.media:
            yield _format_message("agent", event.text, event.media, indent)
        for call in event.calls:
            yield _format_message("call", explain.format_call(call), indent=indent)
            yield from _format_events(call.events, indent + 2)
            if call.error:
                yield _format_message("error", call.error, indent=indent)
            elif call.answered:
                yield _format_message("stubbed" if call.stubbed else "result", to_json(call.result), indent=indent)


def _format_turn(turn: Turn) -> Iterator[str]:
    yield _format_message("user", turn.prompt, turn.media)
    yield from _format_events(turn.events, 0)
    if turn.response is not None:
        yield _format_message("answer", turn.response or "(no text)", turn.response_media)
    for expected in [*map(explain.format_call, turn.expected_calls or []), *turn.references]:
        yield _format_message("expected", expected)


def _format_conversation(case: Case) -> Iterator[str]:
    if case.scenario:
        yield _format_message("scenario", case.scenario.plan)
    for kind, turns in (("Earlier turn", case.history), ("Turn", case.turns)):
        for number, turn in enumerate(turns, 1):
            if len(case.history) + len(case.turns) > 1:
                yield f"{kind} {number}"
            yield from _format_turn(turn)
    for call in case.expected_calls or []:
        yield _format_message("expected", explain.format_call(call))
    if case.state:
        yield _format_message("state", to_json(case.state))
    if case.traceback:
        yield case.traceback.rstrip()

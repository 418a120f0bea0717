"""A comparison in the terminal, and as Markdown for a pull request."""

import re
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console
from rich.text import Text

from shinsa.comparison import phrases
from shinsa.comparison.analysis import CaseChange, Comparison, Difference
from shinsa.core.messages import Message
from shinsa.report import numbers
from shinsa.report.control_characters import escape_control_characters
from shinsa.report.terminal import STYLES, Cell, escape_text, print_blocks, render_table, wrap_text
from shinsa.results.measures import PASS_RATE
from shinsa.results.pages.explanations import truncate_line

MAX_TERMINAL_CASES = 10
MAX_MARKDOWN_CASES = 25
MARKDOWN_LIMIT = 60_000
"""GitHub refuses a comment of more than 65,536 characters."""

_STYLES = {"better": "green", "improved": "green", "worse": "red", "regressed": "red", "unclear": "yellow"}
_STYLES |= {"undecided": STYLES["undecided"], "incomparable": "yellow"}
_TRUSTED_VALUE = re.compile(f"[0-9,]+|{PASS_RATE}")
_ESTIMATE_COLUMNS = ("first", "second", "difference", "interval")
_TEST_COLUMNS = ("p", "win/tie/loss", "verdict")


def _format_metric_title(metric: Difference) -> str:
    unit = f" ({metric.info.unit})" if metric.info.unit else ""
    return metric.info.name + unit + (" ↓" if metric.info.lower_is_better else "")


def _list_changed_cases(comparison: Comparison) -> list[CaseChange]:
    return [
        case for case in comparison.cases if case.change != "same" or phrases.format_changed_scores(comparison, case)
    ]


def _format_case_counts(comparison: Comparison) -> str:
    counts = ", ".join(f"{count:,} {change}" for change, count in phrases.count_changes(comparison).items())
    return f"{numbers.pluralize(len(comparison.cases), 'paired case')}: {counts}."


def _build_usage_rows(comparison: Comparison) -> list[list[str]]:
    rows = [
        [_format_metric_title(metric).removesuffix(" ↓"), *phrases.format_estimates(metric)]
        for metric in comparison.usage.values()
    ]
    if comparison.first.spend or comparison.second.spend:
        costs = (phrases.format_cost(run.spend) for run in (comparison.first, comparison.second))
        rows.append(["Shinsa's model calls, whole run", *costs, "", ""])
    return rows


def _render_cases(console: Console, comparison: Comparison, limit: int | None) -> list[Text]:
    changed = _list_changed_cases(comparison)
    lines = []
    for case in changed[:limit]:
        kind = escape_text(case.change.upper(), _STYLES.get(case.change, "yellow"))
        status = escape_text(f"  {phrases.format_status_change(case)}", "dim")
        lines.append(Text.assemble(kind, " ", escape_text(case.results[1].id, "bold"), status))
        lines += [escape_text(f"  {score}") for score in phrases.format_changed_scores(comparison, case)]
        if case.preference and case.preference.share != 0.5:
            lines += wrap_text(console, truncate_line(case.preference.reason, 300), 4, "dim")
    if limit and len(changed) > limit:
        lines.append(escape_text(f"… and {len(changed) - limit:,} more that changed; --all lists them.", "dim"))
    return lines


def print_comparison(console: Console, comparison: Comparison, *, all_cases: bool = False) -> None:
    first, second = phrases.get_run_labels(comparison)
    outcome = phrases.get_overall_verdict(comparison)
    usage = _build_usage_rows(comparison)
    warnings = [f"Warning: {message}" for message in phrases.list_warnings(comparison)]
    conclusion = [phrases.build_headline(comparison), *warnings, *phrases.list_next_steps(comparison)]
    rows: list[list[Cell]] = [
        [
            _format_metric_title(metric),
            *phrases.format_estimates(metric),
            numbers.format_p_value(metric.p),
            phrases.format_win_tie_loss(metric),
            escape_text(metric.verdict, _STYLES[metric.verdict]),
        ]
        for metric in comparison.tested
    ]
    case_limit = None if all_cases else MAX_TERMINAL_CASES
    print_blocks(
        console,
        _render_cases(console, comparison, case_limit),
        wrap_text(console, f"First: {first}. Second: {second}.\n{_format_case_counts(comparison)}"),
        render_table(console.width, ("metric", *_ESTIMATE_COLUMNS, *_TEST_COLUMNS), rows),
        render_table(console.width, ("cost and latency, a case", *_ESTIMATE_COLUMNS), usage) if usage else [],
        [
            line
            for message in phrases.list_comparison_notes(comparison)
            for line in wrap_text(console, f"Note: {message}", style="yellow")
        ],
        [
            escape_text(outcome.upper(), f"bold {_STYLES[outcome]}"),
            *(line for sentence in conclusion for line in wrap_text(console, str(sentence))),
        ],
    )


def _format_code_span(content: str) -> str:
    """Formats untrusted text as a code span, the only context in which GitHub renders no links, mentions or markup."""
    line = escape_control_characters(truncate_line(content, 400))
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if "`" in line else f"`{line or ' '}`"


def _format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    # Cells are split before code spans are parsed. A preceding backslash would cancel the escape of a `|`.
    cells = ([re.sub(r"\\(?=\|)", r"\\ ", cell).replace("|", r"\|") for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *cells))


def _format_message(message: Message) -> str:
    values = {
        name: value if _TRUSTED_VALUE.fullmatch(value) else _format_code_span(value)
        for name, value in message.values.items()
    }
    return message.id % values


def _iter_markdown_blocks(comparison: Comparison) -> Iterator[str]:
    first, second = map(_format_code_span, phrases.get_run_labels(comparison))
    verdict = phrases.get_overall_verdict(comparison)
    yield f"### {verdict.capitalize()}: {_format_message(phrases.build_headline(comparison))}"
    yield from (f"**Warning:** {_format_message(message)}" for message in phrases.list_warnings(comparison))
    yield f"First: {first}. Second: {second}. {_format_case_counts(comparison)}"
    verdict_labels = {"better": "**better**", "worse": "**worse**", "unclear": "unclear"}
    rows = (
        [
            _format_code_span(_format_metric_title(metric)),
            *phrases.format_estimates(metric),
            numbers.format_p_value(metric.p),
            phrases.format_win_tie_loss(metric),
            verdict_labels[metric.verdict],
        ]
        for metric in comparison.tested
    )
    yield _format_table(("metric", *_ESTIMATE_COLUMNS, *_TEST_COLUMNS), rows)
    if notes := [*phrases.list_comparison_notes(comparison), *phrases.list_next_steps(comparison)]:
        yield "\n".join(f"- {_format_message(message)}" for message in notes)
    if usage := _build_usage_rows(comparison):
        yield _format_table(
            ("cost and latency, a case", *_ESTIMATE_COLUMNS),
            ([_format_code_span(name), *cells] for name, *cells in usage),
        )
    if changed := _list_changed_cases(comparison):
        rows = (
            [
                _format_code_span(case.results[1].id),
                case.change,
                phrases.format_status_change(case),
                "<br>".join(map(_format_code_span, phrases.format_changed_scores(comparison, case))),
            ]
            for case in changed[:MAX_MARKDOWN_CASES]
        )
        title = f"Cases that changed, regressions first ({min(len(changed), MAX_MARKDOWN_CASES)} of {len(changed):,})"
        table = _format_table(("case", "change", "status", "scores"), rows)
        yield f"<details><summary>{title}</summary>\n\n{table}\n\n</details>"


def render_comparison_markdown(comparisons: list[Comparison], *, gate: bool = False) -> str:
    blocks = [block for comparison in comparisons for block in _iter_markdown_blocks(comparison)]
    if gate:
        blocks.insert(0, f"**{_format_message(phrases.build_gate_message(comparisons))}**")
    while sum(map(len, blocks)) > MARKDOWN_LIMIT:
        blocks[blocks.index(max(blocks, key=len))] = "(A table is left out for its length.)"
    return "\n\n".join([*blocks, f"<sub>{Message(phrases.METHOD_NOTE)}</sub>"]) + "\n"

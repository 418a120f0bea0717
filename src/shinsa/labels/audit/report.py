"""Renders an audit as terminal text, HTML, JSON or table rows."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec.structs import asdict
from rich.console import Console
from rich.text import Text

from shinsa.core import Message, Status, gettext_noop
from shinsa.labels import agreement_text
from shinsa.labels.audit.analysis import Audit, AuditResult
from shinsa.report import numbers
from shinsa.report.cost import compute_total_cost
from shinsa.report.numbers import format_p_value
from shinsa.report.terminal import escape_text, print_blocks, wrap_text
from shinsa.results.pages.explanations import truncate_line
from shinsa.stats.intervals import ALPHA, Estimate


def list_audit_statistics(result: AuditResult) -> list[tuple[str, Estimate, bool]]:
    unscored = [(gettext_noop("Could not be scored"), result.unscored_rate, True)] if result.unscored_rate else []
    undecided = [(gettext_noop("Undecided"), result.undecided_rate, True)] if result.undecided_rate else []
    return agreement_text.list_statistics(result.agreement) + undecided + unscored


def compute_audit_cost(result: AuditResult) -> float | None:
    """Returns the cost in US dollars, or None if any part is unknown."""
    total = compute_total_cost(result.spend)
    return total.known_cost


def describe_judge_differences(audit: Audit) -> list[Message]:
    """Returns a sentence that compares each later judge with the first judge of its metric."""
    notes = []
    for result in audit.judge_results:
        if result.error_rate_difference is None or result.p is None:
            continue
        baseline = next(item for item in audit.judge_results if item.info.name == result.info.name)
        if result.p >= ALPHA:
            message = gettext_noop(
                "It is unclear whether %(judge)s or %(first)s errs less: %(change)s (%(bounds)s, p %(p)s)."
            )
        elif result.error_rate_difference.value < 0:
            message = gettext_noop("%(judge)s errs less than %(first)s: %(change)s (%(bounds)s, p %(p)s).")
        else:
            message = gettext_noop("%(judge)s errs more than %(first)s: %(change)s (%(bounds)s, p %(p)s).")
        has_same_judge = result.info.judge == baseline.info.judge
        judge, baseline_judge = (
            item.run if has_same_judge else item.info.judge or item.run for item in (result, baseline)
        )
        change = {
            "change": f"{result.error_rate_difference.value:+z.1%}",
            "bounds": agreement_text.format_bounds(result.error_rate_difference, True),
        }
        notes.append(
            Message(message, {"judge": judge, "first": baseline_judge, "p": format_p_value(result.p), **change})
        )
    return notes


def count_unscored_causes(result: AuditResult) -> list[tuple[str, int]]:
    reasons = (item.reason or "Not scored yet." for item in result.unscored if item.status is not Status.UNDECIDED)
    return Counter(truncate_line(reason, 200) for reason in reasons).most_common(3)


def _format_cost(result: AuditResult) -> str:
    total = compute_total_cost(result.spend)
    dollars = compute_audit_cost(result)
    tokens = f", {total.usage.input:,} tokens in, {total.usage.output:,} out" if total.usage else ""
    price = (
        "unknown"
        if dollars is None
        else f"{numbers.format_dollars(dollars)} ({_format_cost_per_thousand(result)} for 1,000 rows)"
    )
    return f"Cost: {price}; {numbers.format_count(total.calls)} calls{tokens}."


def _format_cost_per_thousand(result: AuditResult) -> str:
    return numbers.format_dollars((compute_audit_cost(result) or 0.0) * 1000 / result.rows)


def _iter_blocks(console: Console, result: AuditResult, show_all: bool) -> Iterator[list[Text]]:
    scorer = f"judged by {result.info.judge}" if result.info.judge else "computed"
    yield wrap_text(
        console, f"{result.info.name}, {scorer}: {numbers.pluralize(result.rows, 'labelled row')}", style="bold"
    )
    yield agreement_text.build_statistics_table(console, "", list_audit_statistics(result))
    yield agreement_text.build_confusion_table(console, result.agreement.confusion)
    lines = [_format_cost(result)] if result.spend else []
    lines += [f"Not scored ({count:,}): {cause}" for cause, count in count_unscored_causes(result)]
    yield [part for line in lines for part in wrap_text(console, line)]
    yield agreement_text.format_disagreements(console, result.disagreements, show_all=show_all)


def print_audit(console: Console, audit: Audit, *, show_all: bool = False) -> None:
    print_blocks(
        console,
        *(block for result in audit.judge_results for block in _iter_blocks(console, result, show_all)),
        [
            line
            for message in describe_judge_differences(audit)
            for line in wrap_text(console, str(message), style="bold")
        ],
        [line for message in audit.notes for line in wrap_text(console, str(message))],
        [escape_text(f"Runs: {', '.join(dict.fromkeys(result.run for result in audit.judge_results))}", "dim")],
    )


def _summarize_result(result: AuditResult) -> dict[str, Any]:
    total = compute_total_cost(result.spend)
    usage = total.usage
    summary = {
        "metric": result.info.name,
        "judge": result.info.judge,
        "run": result.run,
        "threshold": result.info.threshold,
    }
    summary |= {
        "rows": result.rows,
        "scored": result.agreement.count,
        "cost": compute_audit_cost(result),
        "calls": total.calls,
    }
    return summary | {"input_tokens": usage and usage.input, "output_tokens": usage and usage.output}


def audit_to_json(audit: Audit) -> dict[str, Any]:
    judges = [
        _summarize_result(result)
        | agreement_text.agreement_to_json(result.agreement)
        | {
            "unscored_rate": agreement_text.estimate_to_json(result.unscored_rate),
            "undecided_rate": agreement_text.estimate_to_json(result.undecided_rate),
            "cached_votes": result.cached_votes,
            "against_first": result.error_rate_difference and {**result.error_rate_difference._asdict(), "p": result.p},
            "disagreements": [agreement_text.pair_to_row(pair) for pair in result.disagreements],
            "unscored": [asdict(item) for item in result.unscored],
        }
        for result in audit.judge_results
    ]
    notes = [str(item) for item in (*describe_judge_differences(audit), *audit.notes)]
    return {"label_column": audit.column, "complete": audit.complete, "judges": judges, "notes": notes}


def iter_result_rows(audit: Audit) -> Iterator[dict[str, Any]]:
    for result in audit.judge_results:
        rates = agreement_text.flatten_estimate(
            "unscored_rate", result.unscored_rate
        ) | agreement_text.flatten_estimate("undecided_rate", result.undecided_rate)
        yield _summarize_result(result) | agreement_text.agreement_to_row(result.agreement) | rates


def iter_disagreement_rows(audit: Audit) -> Iterator[dict[str, Any]]:
    for result in audit.judge_results:
        for pair in result.disagreements:
            yield {"metric": result.info.name, "judge": result.info.judge, **agreement_text.pair_to_row(pair)}


def render_audit_html(audit: Audit, *, language: str | None = None) -> str:
    from shinsa.report.html import render_template  # Jinja takes a while to import

    helpers = {
        "figures": list_audit_statistics,
        "cost": compute_audit_cost,
        "bill": compute_total_cost,
        "unscored_causes": count_unscored_causes,
    }
    return render_template(
        "audit.html",
        language,
        audit=audit,
        standings=describe_judge_differences(audit),
        words=agreement_text,
        **helpers,
    )

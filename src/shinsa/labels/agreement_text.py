"""Formats agreement statistics for the audit and calibration reports."""

from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

from shinsa.core import gettext_noop
from shinsa.labels.agreement import Agreement, Pair, Rating
from shinsa.report import numbers
from shinsa.report.terminal import escape_text, render_table, wrap_text
from shinsa.results.pages.explanations import truncate_line
from shinsa.stats.agreement import Confusion
from shinsa.stats.intervals import Estimate

MAX_TERMINAL_DISAGREEMENTS, MAX_HTML_DISAGREEMENTS = 10, 200
"""Limits on the disagreements listed. JSON and DataFrame exports have no limit."""

STATISTICS = {
    "balanced_accuracy": (gettext_noop("Balanced accuracy"), True),
    "kappa": (gettext_noop("Cohen's kappa"), False),
    "error_rate": (gettext_noop("Wrong verdicts"), True),
    "auc": (gettext_noop("AUC of the score"), False),
    "rank_correlation": (gettext_noop("Rank correlation"), False),
}
"""Each statistic's display name, and whether it is a rate."""


def format_statistic(number: float | None, is_rate: bool) -> str:
    if number is None:
        return numbers.NO_VALUE
    return f"{number:z.1%}" if is_rate else numbers.format_value(number)


def format_bounds(estimate: Estimate, is_rate: bool) -> str:
    if not is_rate or estimate.low is None:
        return numbers.format_interval(estimate.low, estimate.high)
    separator = " to " if estimate.low < 0 else "–"
    return f"{format_statistic(estimate.low, is_rate)}{separator}{format_statistic(estimate.high, is_rate)}"


def list_statistics(agreement: Agreement) -> list[tuple[str, Estimate, bool]]:
    """Returns (name, estimate, is_rate) for each statistic that is defined."""
    return [
        (name, estimate, is_rate)
        for key, (name, is_rate) in STATISTICS.items()
        if (estimate := getattr(agreement, key))
    ]


def build_statistics_table(console: Console, title: str, rows: Sequence[tuple[str, Estimate, bool]]) -> list[Text]:
    cells = [
        [name, escape_text(format_statistic(estimate.value, is_rate), "bold"), format_bounds(estimate, is_rate)]
        for name, estimate, is_rate in rows
    ]
    return render_table(console.width, (title, "value", "95% interval"), cells) if cells else []  # type: ignore[arg-type]


def build_confusion_table(console: Console, confusion: Confusion | None) -> list[Text]:
    if not confusion:
        return []
    true_pass, false_pass, false_fail, true_fail = (f"{count:,}" for count in confusion)
    rows = [["people pass", true_pass, false_fail], ["people fail", false_pass, true_fail]]
    return render_table(console.width, ("", "judge passes", "judge fails"), rows)


def format_rating(rating: Rating) -> str:
    verdict = {True: "pass", False: "fail", None: ""}[rating.passed]
    if rating.value is None:
        return verdict
    return f"{verdict} ({rating.value:.3g})" if verdict else f"{rating.value:.3g}"


def format_disagreements(console: Console, pairs: Sequence[Pair], *, show_all: bool = False) -> list[Text]:
    lines = [escape_text(f"Disagreements: {len(pairs):,}", "bold")] if pairs else []
    for pair in pairs if show_all else pairs[:MAX_TERMINAL_DISAGREEMENTS]:
        rubric = f" “{truncate_line(pair.rubric, 80)}”" if pair.rubric else ""
        lines += wrap_text(
            console, f"{pair.id}{rubric}: people {format_rating(pair.person)}, judge {format_rating(pair.judge)}", 2
        )
        if pair.reason:
            lines += wrap_text(console, truncate_line(pair.reason, 2000 if show_all else 300), 4, "dim")
    if not show_all and len(pairs) > MAX_TERMINAL_DISAGREEMENTS:
        lines.append(
            escape_text(f"  … and {len(pairs) - MAX_TERMINAL_DISAGREEMENTS:,} more, which --all prints.", "dim")
        )
    return lines


def estimate_to_json(estimate: Estimate | None) -> dict[str, float | None] | None:
    return estimate._asdict() if estimate else None


def agreement_to_json(agreement: Agreement) -> dict[str, Any]:
    confusion = agreement.confusion._asdict() if agreement.confusion else None
    return {key: estimate_to_json(getattr(agreement, key)) for key in STATISTICS} | {"confusion": confusion}


def flatten_estimate(name: str, estimate: Estimate | None) -> dict[str, float | None]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate or (None, None, None), strict=True))


def agreement_to_row(agreement: Agreement) -> dict[str, float | None]:
    return {name: value for key in STATISTICS for name, value in flatten_estimate(key, getattr(agreement, key)).items()}


def pair_to_row(pair: Pair) -> dict[str, Any]:
    label = pair.person.passed if pair.person.value is None else pair.person.value
    row = {"id": pair.id, "label": label, "value": pair.judge.value, "passed": pair.judge.passed}
    rubric = {"rubric": pair.rubric} if pair.rubric else {}
    return row | rubric | {"reason": pair.reason, "prompt": pair.prompt, "response": pair.response}

"""Renders a calibration as terminal text, HTML, JSON or table rows."""

from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.text import Text

from shinsa.core import Message, gettext_noop
from shinsa.engine.label_selection import COUNTING_RULE
from shinsa.engine.settlement import WHOLE_CASE
from shinsa.labels import agreement_text
from shinsa.labels.agreement_text import MAX_TERMINAL_DISAGREEMENTS
from shinsa.labels.calibration.analysis import Calibration, MetricCalibration
from shinsa.labels.review.reviewer_agreement import ReviewerAgreement
from shinsa.labels.review.sheets import format_label_value
from shinsa.report import numbers
from shinsa.report.terminal import escape_text, print_blocks, render_table, wrap_text
from shinsa.results.pages.explanations import truncate_line
from shinsa.stats.intervals import Estimate

MAX_RUBRICS = 30
"""The limit for tables. JSON exports have no limit."""


def list_means(result: MetricCalibration) -> list[tuple[str, Estimate, bool]]:
    named_means = [(gettext_noop("The judge's own"), result.judged)]
    if result.powered:
        named_means += [
            (gettext_noop("Random labels alone"), result.powered.labels_alone),
            (gettext_noop("Corrected"), result.powered.corrected),
        ]
    return [(name, estimate, result.rate) for name, estimate in named_means if estimate]


def compute_axis_range(result: MetricCalibration) -> tuple[float, float]:
    """Returns the axis range that covers the metric's scale and every interval."""
    bounds = [0, 1] if result.rate else [result.info.low, result.info.high]
    finite_bounds = [
        bound
        for bound in (*bounds, *(bound for _, estimate, _ in list_means(result) for bound in estimate))
        if bound is not None
    ]
    return min(finite_bounds), max(finite_bounds)


def build_headline(result: MetricCalibration) -> Message | None:
    if not (result.powered and result.judged):
        return None
    corrected = result.powered.corrected
    message = gettext_noop(
        "People would give %(mean)s (%(bounds)s), where the judge gives %(judged)s. With the judge's help, %(count)s "
        "random labels are worth %(worth)s."
    )
    if round(result.powered.effective_labels) <= result.random_labels:
        message = gettext_noop("People would give %(mean)s (%(bounds)s), where the judge gives %(judged)s.")
    values = {
        "mean": agreement_text.format_statistic(corrected.value, result.rate),
        "bounds": agreement_text.format_bounds(corrected, result.rate),
    }
    values |= {
        "judged": agreement_text.format_statistic(result.judged.value, result.rate),
        "count": f"{result.random_labels:,}",
    }
    return Message(message, values | {"worth": f"{result.powered.effective_labels:,.0f}"})


def _build_rubric_table(console: Console, result: MetricCalibration) -> list[Text]:
    rows = [
        [
            truncate_line(name, 100),
            f"{agreement.count:,}",
            agreement_text.format_statistic(agreement.error_rate and agreement.error_rate.value, True),
            agreement_text.format_bounds(agreement.error_rate, True) if agreement.error_rate else numbers.NO_VALUE,
            agreement_text.format_statistic(agreement.kappa and agreement.kappa.value, False),
        ]
        for name, agreement in list(result.rubrics.items())[:MAX_RUBRICS]
    ]
    return render_table(console.width, ("rubric", "labels", "wrong", "95% interval", "kappa"), rows) if rows else []


def _iter_reviewer_blocks(
    console: Console, metric: str, agreement: ReviewerAgreement | None, *, show_all: bool
) -> Iterator[list[Text]]:
    if agreement is None:
        return
    rows = [(f"Same verdict, {numbers.pluralize(agreement.count, 'answer')}", agreement.rate, True)]
    rows += [(f"Kappa of {' and '.join(pair.names)}, {pair.count:,}", pair.kappa, False) for pair in agreement.pairs]
    yield agreement_text.build_statistics_table(
        console, "agreement between reviewers", [(name, value, is_rate) for name, value, is_rate in rows if value]
    )
    if not (disagreements := agreement.disagreements):
        return
    lines = [escape_text(f"Disagreements between reviewers on {metric}: {len(disagreements):,}", "bold")]
    lines += wrap_text(console, COUNTING_RULE, style="dim")
    for disagreement in disagreements if show_all else disagreements[:MAX_TERMINAL_DISAGREEMENTS]:
        counted_label = disagreement.counted_label
        rubric = f" “{truncate_line(counted_label.rubric, 80)}”" if counted_label.rubric else ""
        verdicts = (
            f"{label.by} {format_label_value(label)}{' (counts)' if label is counted_label else ''}"
            for label in disagreement.labels
        )
        lines += wrap_text(console, f"{counted_label.case_id}{rubric}: {', '.join(verdicts)}", 2)
    if not show_all and (omitted_count := len(disagreements) - MAX_TERMINAL_DISAGREEMENTS) > 0:
        lines.append(escape_text(f"  … and {omitted_count:,} more, which --all prints.", "dim"))
    yield lines


def _reviewers_to_json(agreement: ReviewerAgreement | None) -> dict[str, Any] | None:
    if agreement is None:
        return None
    return {
        "answers": agreement.count,
        "agreement": agreement_text.estimate_to_json(agreement.rate),
        "pairs": [
            {
                "reviewers": list(pair.names),
                "answers": pair.count,
                "agreement": agreement_text.estimate_to_json(pair.rate),
                "kappa": agreement_text.estimate_to_json(pair.kappa),
            }
            for pair in agreement.pairs
        ],
        "disagreements": [
            {
                "id": disagreement.counted_label.case_id,
                "rubric": disagreement.counted_label.rubric,
                "turn": None if disagreement.counted_label.turn is None else disagreement.counted_label.turn + 1,
                "labels": [
                    {
                        "by": label.by,
                        "value": label.value,
                        "note": label.note,
                        "counts": label is disagreement.counted_label,
                    }
                    for label in disagreement.labels
                ],
            }
            for disagreement in agreement.disagreements
        ],
    }


def _iter_blocks(console: Console, result: MetricCalibration, show_all: bool) -> Iterator[list[Text]]:
    title = (
        f"{result.info.name}: {numbers.pluralize(result.labels, 'label')}, {result.random_labels:,} in a random sample"
    )
    sentences = [message for message in (build_headline(result), *result.notes) if message]
    yield wrap_text(console, title, style="bold") + [
        line for message in sentences for line in wrap_text(console, str(message))
    ]
    yield agreement_text.build_statistics_table(console, "pass rate" if result.rate else "mean", list_means(result))
    yield agreement_text.build_statistics_table(
        console, f"agreement, {result.agreement_on} labels", agreement_text.list_statistics(result.agreement)
    )
    yield agreement_text.build_confusion_table(console, result.agreement.confusion)
    yield _build_rubric_table(console, result)
    yield agreement_text.format_disagreements(console, result.disagreements, show_all=show_all)
    yield from _iter_reviewer_blocks(console, result.info.name, result.reviewers, show_all=show_all)


def print_calibration(console: Console, calibration: Calibration, *, show_all: bool = False) -> None:
    print_blocks(
        console,
        *(block for result in calibration.metrics.values() for block in _iter_blocks(console, result, show_all)),
        *_iter_reviewer_blocks(console, WHOLE_CASE, calibration.case_reviewers, show_all=show_all),
    )


def _mean_to_json(estimate: Estimate | None) -> dict[str, float | None] | None:
    return dict(zip(("mean", "low", "high"), estimate, strict=True)) if estimate else None


def _summarize_result(result: MetricCalibration) -> dict[str, Any]:
    return {
        "labels": result.labels,
        "random_labels": result.random_labels,
        "scale": "pass_rate" if result.rate else "score",
    }


def _metric_to_json(result: MetricCalibration) -> dict[str, Any]:
    ppi_estimate = result.powered
    kappa = result.agreement.kappa
    return _summarize_result(result) | {
        "kappa": kappa and kappa.value,
        "corrected": _mean_to_json(ppi_estimate and ppi_estimate.corrected),
        "why_not_corrected": None if ppi_estimate else str(result.notes[0]),
        "judge": _mean_to_json(result.judged),
        "labels_alone": _mean_to_json(ppi_estimate and ppi_estimate.labels_alone),
        "effective_labels": ppi_estimate and ppi_estimate.effective_labels,
        "agreement": {
            "on": result.agreement_on,
            "labels": result.agreement.count,
            **agreement_text.agreement_to_json(result.agreement),
        },
        "rubrics": {
            name: {"labels": agreement.count, **agreement_text.agreement_to_json(agreement)}
            for name, agreement in result.rubrics.items()
        },
        "disagreements": [agreement_text.pair_to_row(pair) for pair in result.disagreements],
        "reviewers": _reviewers_to_json(result.reviewers),
        "notes": [str(message) for message in result.notes],
    }


def calibration_to_json(calibration: Calibration) -> dict[str, Any]:
    return {
        "run": calibration.run.id,
        "metrics": {name: _metric_to_json(result) for name, result in calibration.metrics.items()},
        "case_reviewers": _reviewers_to_json(calibration.case_reviewers),
    }


def iter_calibration_rows(calibration: Calibration) -> Iterator[dict[str, Any]]:
    for name, result in calibration.metrics.items():
        ppi_estimate = result.powered
        row = (
            {"metric": name}
            | _summarize_result(result)
            | agreement_text.flatten_estimate("corrected", ppi_estimate and ppi_estimate.corrected)
        )
        row |= agreement_text.flatten_estimate("judge", result.judged) | agreement_text.flatten_estimate(
            "labels_alone", ppi_estimate and ppi_estimate.labels_alone
        )
        row |= agreement_text.flatten_estimate(
            "reviewer_agreement", result.reviewers.rate if result.reviewers else None
        )
        yield row | agreement_text.agreement_to_row(result.agreement)


def render_calibration_html(calibration: Calibration, *, language: str | None = None) -> str:
    from shinsa.report.html import render_template  # Jinja takes a while to import

    helpers = {"means": list_means, "scale": compute_axis_range, "headline": build_headline, "max_rubrics": MAX_RUBRICS}
    return render_template(
        "calibration.html",
        language,
        run=calibration.run,
        metrics=calibration.metrics,
        case_reviewers=calibration.case_reviewers,
        words=agreement_text,
        **helpers,
    )

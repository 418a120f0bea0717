"""Comparisons as one self-contained page."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from shinsa.comparison import phrases
from shinsa.comparison.analysis import CaseChange, Comparison, Difference
from shinsa.report.html import render_template
from shinsa.results.measures import get_direction_sign, has_crashed
from shinsa.results.pages import explanations as explain
from shinsa.results.pages import overview

MAX_UNCHANGED_CASES = 300
"""The table lists every case that changed, and this many others. JSON and the DataFrame have all cases."""
MAX_DETAILED_CASES = 2000
"""Later rows omit the prompt and the answers, to bound the page's size."""
_BINS_PER_SIDE = 10
_PLOT_HEIGHT = 100


class HistogramBar(NamedTuple):
    """One bin of a histogram of differences."""

    position: int
    """From 0, for the largest decrease, to twice `_BINS_PER_SIDE`."""
    height: float
    case_count: int
    tone: str


class DifferenceHistogram(NamedTuple):
    """The distribution of one metric's per-case differences."""

    metric: Difference
    max_change: float
    bars: list[HistogramBar]


def _build_histogram(comparison: Comparison, metric: Difference) -> DifferenceHistogram:
    changes = [case.differences[metric.info.name] for case in comparison.cases if metric.info.name in case.differences]
    max_change = max(map(abs, changes))
    # The middle bin has only exact ties, however small a change is.
    counts = Counter(max(1, round(abs(c) / max_change * _BINS_PER_SIDE)) * ((c > 0) - (c < 0)) for c in changes)
    bars = []
    for bin_index, case_count in counts.items():
        tone = "passed" if bin_index * get_direction_sign(metric.info) > 0 else "failed"
        height = max(2, round(_PLOT_HEIGHT * case_count / max(counts.values()), 1))
        bars.append(
            HistogramBar(
                position=bin_index + _BINS_PER_SIDE,
                height=height,
                case_count=case_count,
                tone=tone if bin_index else "skipped",
            )
        )
    return DifferenceHistogram(metric, max_change, bars)


def _build_histograms(comparison: Comparison) -> list[DifferenceHistogram]:
    return [
        _build_histogram(comparison, metric) for metric in comparison.metrics.values() if metric.wins or metric.losses
    ]


def _compute_axis_limit(metric: Difference) -> float:
    """Returns the limit of the metric's plot axis, which is symmetric about zero."""
    return 1.1 * max(abs(end or 0) for end in (metric.low, metric.high, *(metric.difference_range or ()))) or 1


def _select_cases(comparison: Comparison) -> list[CaseChange]:
    changed_count = sum(case.change != "same" for case in comparison.cases)
    return comparison.cases[: changed_count + MAX_UNCHANGED_CASES]


def build_comparison_context(comparisons: Sequence[Comparison]) -> dict[str, Any]:
    return {
        "comparisons": comparisons,
        "phrases": phrases,
        "explain": explain,
        "overview": overview,
        "has_crashed": has_crashed,
        "build_histograms": _build_histograms,
        "compute_axis_limit": _compute_axis_limit,
        "select_cases": _select_cases,
        "max_detailed_cases": MAX_DETAILED_CASES,
    }


def render_comparison_html(comparisons: Sequence[Comparison], *, language: str | None = None) -> str:
    return render_template("compare.html", language, **build_comparison_context(comparisons))

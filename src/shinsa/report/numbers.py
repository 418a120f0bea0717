"""Number formats that all reports share."""

import math
from collections.abc import Callable
from typing import Protocol

from shinsa.core import Message, MetricInfo, gettext_noop
from shinsa.core.run import CorrectedFigure

NO_VALUE = "–"
MAX_DIGITS = 8

_SINGULAR_UNITS = {"calls": Message("call"), "tokens": Message("token")}


class HasMean(Protocol):
    """The summary of a metric or of a slice."""

    mean: float | None
    mean_range: tuple[float, float] | None


def _format_rounded(number: float, digits: int, boundaries: tuple[float | None, ...]) -> str:
    """Adds digits until the text is on the same side of each boundary as `number`: 0.799 must not read as 0.80."""
    for boundary in boundaries:
        if boundary is not None and abs(number - boundary) > 10**-MAX_DIGITS:
            while digits < MAX_DIGITS and (round(number, digits) - boundary) * (number - boundary) <= 0:
                digits += 1
    return f"{number:z,.{digits}f}"


def format_value(number: float | None, info: MetricInfo | None = None) -> str:
    """Formats a score or a mean without its unit."""
    if number is None:
        return NO_VALUE
    if info is None:
        return _format_rounded(number, 2, ())
    omits_decimals = abs(number) >= 100 or (info.high is None and float(number).is_integer())
    return _format_rounded(number, 0 if omits_decimals else 2, (info.threshold, info.low, info.high))


def format_with_unit(number: float | None, info: MetricInfo) -> str:
    """Formats a score or a mean with its unit."""
    formatted = format_value(number, info)
    unit = _SINGULAR_UNITS.get(info.unit, info.unit) if formatted == "1" else info.unit
    return Message(t"{formatted} {unit}") if unit and number is not None else formatted


def format_interval(low: float | None, high: float | None) -> str:
    """Formats both bounds with enough digits to distinguish them."""
    if low is None or high is None:
        return NO_VALUE
    digits = 0 if max(abs(low), abs(high)) >= 100 else 2
    while low != high and digits < MAX_DIGITS and round(low, digits) == round(high, digits):
        digits += 1
    start, end = f"{low:z,.{digits}f}", f"{high:z,.{digits}f}"
    return Message(t"{start} to {end}") if low < 0 else f"{start}–{end}"


def format_threshold(info: MetricInfo, translate: Callable[[str], str] = str) -> str:
    """Returns the rule by which a score passes."""
    if info.threshold is None:
        return NO_VALUE
    comparison = f"{'≤' if info.lower_is_better else '≥'} {info.threshold:,.10g}"
    if not info.allows_minor_faults:
        return comparison
    if not info.asked or info.threshold == info.best_value:
        return translate(gettext_noop("no material fault"))
    return f"{comparison} {translate(gettext_noop('before minor faults'))}"


def format_mean(estimate: HasMean, info: MetricInfo, *, as_rate: bool = False) -> str:
    """Returns the mean or, while cases are undecided, the range that it can still take."""
    ends = estimate.mean_range or (estimate.mean,)
    return " … ".join(format_percent(end) if as_rate else format_value(end, info) for end in ends)


def format_corrected_figure(figure: CorrectedFigure, info: MetricInfo) -> tuple[str, str]:
    """Returns the corrected mean and its interval."""
    mean = format_mean(figure, info, as_rate=figure.is_rate)
    if figure.is_rate and figure.low is not None:
        return mean, f"{format_percent(figure.low)}–{format_percent(figure.high)}"
    return mean, format_interval(figure.low, figure.high)


def format_percent(fraction: float | None) -> str:
    return NO_VALUE if fraction is None else f"{_format_rounded(fraction * 100, 0, (0, 100))}%"


def format_p_value(p: float) -> str:
    """Formats `p`, rounding down below 0.1 so that a value under 0.05 never reads as 0.050."""
    if p < 0.001:
        return "<0.001"
    return f"{math.floor(p * 1000 + 1e-9) / 1000:.3f}" if p < 0.1 else f"{p:.2f}"


def format_count(number: float) -> str:
    """Formats a count, which is fractional when metrics share a request."""
    return f"{number:,.1f}".removesuffix(".0")


def format_dollars(amount: float) -> str:
    return f"${_format_rounded(amount, 2 if amount >= 1 or not amount else 4, (0,))}"


def format_duration(seconds: float) -> str:
    if seconds < 59.95:
        return Message(t"{seconds:.2f} s") if seconds < 1 else Message(t"{seconds:.1f} s")
    minutes, remaining_seconds = divmod(round(seconds), 60)
    return (
        Message(t"{minutes} min {remaining_seconds} s")
        if minutes < 60
        else Message(t"{minutes // 60} h {minutes % 60} min")
    )


def pluralize(number: int, noun: str) -> str:
    """Returns `1 case` or `2 cases`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"

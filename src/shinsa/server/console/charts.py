"""Chart geometry in percent, so that an SVG can be resized without distorting its text."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from shinsa.core.hosting import Span

MAX_DEPTH = 12


class Scale(NamedTuple):
    """The range of a chart's y axis."""

    low: float
    high: float

    @property
    def ticks(self) -> list[float]:
        """The tick values, in descending order."""
        return [self.high, (self.low + self.high) / 2, self.low]

    def compute_y(self, value: float) -> float:
        return round(100 * min(1, max(0, (self.high - value) / (self.high - self.low))), 2)


def _round_up(value: float) -> float:
    """Rounds `value` up to 1, 2, 4, 6, 8 or 10 times a power of ten, so that the middle tick is also round."""
    if value <= 0:
        return 0
    power = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 2, 4, 6, 8, 10) if step * power >= value * (1 - 1e-9))


def compute_scale(
    values: Iterable[float | None], low: float | None = None, high: float | None = None, min_high: float = 0
) -> Scale:
    """Returns an axis range. An omitted `low` or `high` covers 0, all `values` and `min_high`."""
    numbers = [value for value in values if value is not None]
    axis_min = 0.0 - _round_up(-min(numbers, default=0)) if low is None else low
    axis_max = _round_up(max([min_high, *numbers])) if high is None else high
    return Scale(axis_min, axis_max if axis_max > axis_min else axis_min + 1)


def compute_x(index: float, count: int) -> float:
    """Returns the centre of column `index` of `count` equal columns, in percent."""
    return round(100 * (index + 0.5) / count, 2)


class SpanBar(NamedTuple):
    """One row of a trace waterfall. `left` and `width` are percentages."""

    span: Span
    depth: int
    left: float
    width: float


def build_waterfall(spans: Sequence[Span]) -> list[SpanBar]:
    """Returns the bars in depth-first order. A span with an unknown parent becomes a child of the root, `spans[0]`."""
    if not spans:
        return []
    root = spans[0]
    span_ids = {span.id for span in spans}
    start = min(span.start for span in spans)
    duration = max(span.end for span in spans) - start or 1
    children: dict[str | None, list[Span]] = defaultdict(list)
    for span in sorted(spans[1:], key=lambda span: span.start, reverse=True):
        children[span.parent if span.parent in span_ids else root.id].append(span)
    bars = []
    stack = [(root, 0)]
    while stack:
        span, depth = stack.pop()
        width = max(0.4, 100 * (span.end - span.start) / duration)
        left = min(100 * (span.start - start) / duration, 100 - width)
        bars.append(SpanBar(span=span, depth=min(depth, MAX_DEPTH), left=round(left, 2), width=round(width, 2)))
        stack += [(child, depth + 1) for child in children.pop(span.id, ())]
    return bars

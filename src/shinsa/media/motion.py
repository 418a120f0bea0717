"""Finds the time spans in which a video has motion."""

from collections.abc import Sequence
from itertools import groupby

from shinsa.media.frames import Shot

MOTION_THRESHOLD = 0.0005
MIN_SPAN_SECONDS, MAX_SPAN_SECONDS = 1.0, 4.0
"""The target range of a span's length, in seconds."""


def find_active_spans(shots: Sequence[Shot], start: float, end: float) -> list[tuple[float, float]]:
    """Returns the spans with motion, split at the points of least motion until none is too long."""
    edges = [start, *(shot.time for shot in shots[1:-1]), end]
    # A shot's change is measured from the previous shot, so it belongs to the preceding interval.
    changes = [shot.change for shot in shots[1:]]
    spans: list[tuple[float, float]] = []
    for is_moving, run in groupby(range(len(changes)), lambda index: changes[index] >= MOTION_THRESHOLD):
        if is_moving:
            indices = list(run)
            spans += _split_span(edges, changes, indices[0], indices[-1] + 1)
    return [(first, last) for first, last in spans if last - first >= MIN_SPAN_SECONDS / 2]


def _split_span(edges: list[float], changes: list[float], low: int, high: int) -> list[tuple[float, float]]:
    first, last = edges[low], edges[high]
    candidates = [
        index for index in range(low + 1, high) if first + MIN_SPAN_SECONDS <= edges[index] <= last - MIN_SPAN_SECONDS
    ]
    if last - first <= MAX_SPAN_SECONDS or not candidates:
        return [(first, last)]
    split_index = min(candidates, key=lambda index: (changes[index - 1] + changes[index], abs(2 * index - low - high)))
    return _split_span(edges, changes, low, split_index) + _split_span(edges, changes, split_index, high)

"""Samples frames by time and by visual change."""

import io
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path

from shinsa.core import InputError, Media, Message, Record
from shinsa.media.cache import get_or_compute
from shinsa.media.container import get_display_name
from shinsa.media.decoder import DECODER_POOL, decode_images
from shinsa.media.index import FrameIndex, read_index

MAX_FRAME_SIDE = 768
"""The longest side of a frame, in pixels: one image tile for Gemini."""
MAX_FRAMES = 600
CANDIDATES_PER_FRAME = 3
"""The number of frames decoded for each frame selected."""

_THUMBNAIL_SIZE = (64, 48)
_NOISE_LEVEL = 6
"""The change in a thumbnail pixel, out of 255, that sensor noise and compression alone cause."""
_MAX_FULL_DECODE_FRAMES = 900
"""A range with more frames than this is sampled at key frames where possible."""


@dataclass(frozen=True)
class Frame:
    """A sampled video frame."""

    time: float
    """Seconds from the start of the video."""
    image: Media
    """A JPEG, upright."""


class Shot(Record):
    """A candidate frame."""

    time: float
    jpeg: bytes
    change: float
    """The difference from the previous candidate, from 0 to 1."""

    @property
    def frame(self) -> Frame:
        return Frame(self.time, Media.from_bytes(self.jpeg, "image/jpeg"))


def sample_frames(
    media: Media, count: int, start: float | None = None, end: float | None = None, cache: Path | None = None
) -> list[Frame]:
    """Returns `count` frames between `start` and `end` in order, or all of them if there are fewer.

    Frames are denser where the image changes, but static ranges are sampled too.
    """
    if not 1 <= count <= MAX_FRAMES:
        raise InputError(Message(t"The frame count must be from 1 to {MAX_FRAMES}; got {count}."))
    return select_shot_frames(scan_shots(media, count, start, end, cache), count)


def scan_shots(
    media: Media, count: int, start: float | None = None, end: float | None = None, cache: Path | None = None
) -> list[Shot]:
    """Decodes, in one pass, the candidates from which `count` frames can be selected."""
    index = read_index(media)
    start, duration = max(0.0, start or 0.0), index.info.duration
    end = duration if end is None else min(end, duration)
    if start > end:
        raise InputError(
            Message(t"{get_display_name(media)}: start ({start:g} s) exceeds the duration ({duration:g} s).")
        )
    times = _select_candidate_times(index, count, start, end)

    def decode_shots() -> list[Shot]:
        return DECODER_POOL.submit(_decode_shots, media, times).result()

    return get_or_compute(cache, media, f"shots-2-{start:.3f}-{end:.3f}-{count}", list[Shot], decode_shots)


def select_shot_frames(shots: Sequence[Shot], count: int) -> list[Frame]:
    """Selects `count` frames, distributed half by time and half by change."""
    if len(shots) <= count:
        return [shot.frame for shot in shots]
    changes = [0.0, *(shot.change for shot in shots[1:])]
    mean = sum(changes) / len(shots) or 1
    cumulative_weights = list(accumulate(1 + change / mean for change in changes))
    selected_indices: list[int] = []
    for number in range(count):
        index = bisect_left(cumulative_weights, cumulative_weights[-1] * (number + 0.5) / count)
        selected_indices.append(
            min(max(index, selected_indices[-1] + 1 if selected_indices else 0), len(shots) - count + number)
        )
    return [shots[index].frame for index in selected_indices]


def _select_candidate_times(index: FrameIndex, count: int, start: float, end: float) -> list[float]:
    times = index.times[bisect_left(index.times, start) : bisect_left(index.times, end)]
    if not times:
        return [index.times[max(0, bisect_right(index.times, start) - 1)]]
    candidate_count = count * CANDIDATES_PER_FRAME
    if len(times) > _MAX_FULL_DECODE_FRAMES:
        # Key frames decode independently, so use only them if they are dense enough.
        key_times = index.key_times[bisect_left(index.key_times, times[0]) : bisect_left(index.key_times, end)]
        if (
            len(key_times) >= count
            and max(b - a for a, b in pairwise([start, *key_times, end])) <= 2 * (end - start) / count
        ):
            times = key_times
    if len(times) <= candidate_count:
        return times
    target_times = (start + (end - start) * (number + 0.5) / candidate_count for number in range(candidate_count))
    evenly_spaced = {times[max(0, bisect_right(times, target) - 1)] for target in target_times}
    # With a variable frame rate, most frames may fall in a few intervals.
    return sorted(
        evenly_spaced
        if len(evenly_spaced) >= count
        else evenly_spaced | {times[n * len(times) // count] for n in range(count)}
    )


def _decode_shots(media: Media, times: Sequence[float]) -> list[Shot]:
    import numpy as np
    from PIL.Image import Resampling

    shots = []
    previous = None
    for time, image in decode_images(media, times, MAX_FRAME_SIDE):
        thumbnail = np.asarray(image.resize(_THUMBNAIL_SIZE, Resampling.BOX), np.int16)
        change = (
            0.0
            if previous is None
            else float((np.abs(thumbnail - previous).max(axis=2) - _NOISE_LEVEL).clip(0).mean()) / 255
        )
        image.save(jpeg := io.BytesIO(), "JPEG", quality=85)
        shots.append(Shot(time, jpeg.getvalue(), change))
        previous = thumbnail
    return shots

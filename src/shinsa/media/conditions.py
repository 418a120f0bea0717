"""Detects from its pixels whether a video is dark, blurred or shaky."""

from bisect import bisect_left
from itertools import groupby, pairwise
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

from shinsa.core import Media, Record
from shinsa.media.cache import get_or_compute
from shinsa.media.decoder import DECODER_POOL, decode_images
from shinsa.media.index import FrameIndex, read_index

if TYPE_CHECKING:
    from numpy.typing import NDArray

    GreyImage = NDArray[Any]

NORMAL = "normal"
CONDITIONS = ("dark", "blurred", "shaky", NORMAL)

DARK_BELOW = 70
BLURRED_BELOW = 0.33
SHAKY_ABOVE = 0.01

_MAX_SIDE = 384
_MAX_BURSTS = 7
_BURST_SECONDS = 0.6
_BURST_FRAMES = 7
_MIN_EDGE_CONTRAST = 6
"""Minimum edge contrast, out of 255. Sharpness is undefined for an image with no stronger edge."""


class ConditionMeasures(Record):
    """Medians over short bursts of frames. A field is None if it cannot be measured."""

    brightness: float
    """The 90th percentile of luminance, out of 255. A dark object in good light does not lower it."""
    sharpness: float | None
    """The fraction of a strong edge's six-pixel rise that occurs within one pixel. Independent of brightness."""
    shake: float | None
    """The RMS deviation from a steady pan, as a fraction of the image's longer side."""


def detect_conditions(
    media: Media, start: float | None = None, end: float | None = None, cache: Path | None = None
) -> list[str]:
    """Returns which of `dark`, `blurred` and `shaky` apply to most of the time range, or else `normal`."""
    measures = measure_conditions(media, start, end, cache)
    flags = {
        "dark": measures.brightness < DARK_BELOW,
        "blurred": measures.sharpness is not None and measures.sharpness < BLURRED_BELOW,
        "shaky": measures.shake is not None and measures.shake > SHAKY_ABOVE,
    }
    return [name for name, value in flags.items() if value] or [NORMAL]


def measure_conditions(
    media: Media, start: float | None = None, end: float | None = None, cache: Path | None = None
) -> ConditionMeasures:
    def compute() -> ConditionMeasures:
        return DECODER_POOL.submit(_measure_bursts, media, _plan_bursts(read_index(media), start or 0.0, end)).result()

    return get_or_compute(cache, media, f"conditions-2-{start}-{end}", ConditionMeasures, compute)


def _measure_bursts(media: Media, plan: list[list[float]]) -> ConditionMeasures:
    import numpy as np

    start_times = [burst[0] - 0.001 for burst in plan]
    decoded = decode_images(media, [time for burst in plan for time in burst], _MAX_SIDE)
    levels, sharpnesses, shakes = [], [], []
    for _, burst in groupby(decoded, lambda timed_image: bisect_left(start_times, timed_image[0])):
        times, greys = zip(*((t, np.asarray(p.convert("L"), np.float32)) for t, p in burst), strict=True)
        middle = greys[len(greys) // 2]
        levels.append(float(np.percentile(middle, 90)))
        sharpnesses.append(_measure_sharpness(middle))
        shakes.append(_measure_shake(times, greys))
    return ConditionMeasures(median(levels), _compute_median(sharpnesses), _compute_median(shakes))


def _compute_median(values: list[float | None]) -> float | None:
    measured = [value for value in values if value is not None]
    return median(measured) if measured else None


def _plan_bursts(index: FrameIndex, start: float, end: float | None) -> list[list[float]]:
    end = index.info.duration if end is None else min(end, index.info.duration)
    count = max(1, min(_MAX_BURSTS, int((end - start) / (1.5 * _BURST_SECONDS))))
    interval_seconds = (end - start) / count
    bursts: list[list[float]] = []
    for number in range(count):
        start_time = start + interval_seconds * number + max(0, interval_seconds - _BURST_SECONDS) / 2
        # A burst that starts at a key frame needs no earlier frame decoded.
        key_time = index.key_times[max(0, bisect_left(index.key_times, start_time) - 1)]
        start_time = key_time if start + interval_seconds * number < key_time < start_time else start_time
        first = min(bisect_left(index.times, start_time), len(index.times) - 1)
        times = index.times[first : max(first + 1, bisect_left(index.times, start_time + _BURST_SECONDS + 0.001))]
        if not bursts or times[0] > bursts[-1][-1]:
            bursts.append(times[:: max(1, len(times) // _BURST_FRAMES)])
    return bursts


def _measure_sharpness(grey: GreyImage) -> float | None:
    import numpy as np

    if min(grey.shape) < 16:
        return None
    ratios = []
    for lines in (grey, grey.T):
        rise = np.abs(lines[6:] - lines[:-6])
        steepest = np.lib.stride_tricks.sliding_window_view(np.abs(np.diff(lines, axis=0)), 6, axis=0)
        if (strong := rise >= max(float(np.percentile(rise, 99)), rise.max() / 3, _MIN_EDGE_CONTRAST)).any():
            ratios.append(float(steepest[strong].max(axis=1).sum() / rise[strong].sum()))
    # Motion blurs only one direction.
    return min(ratios, default=None)


def _measure_shake(times: tuple[float, ...], greys: tuple[GreyImage, ...]) -> float | None:
    import numpy as np

    if len(greys) < 5 or min(greys[0].shape) < 32:
        return None
    height, width = (length // 2 for length in greys[0].shape)
    window = np.outer(np.hanning(height), np.hanning(width)).astype(np.float32)
    quadrants = (np.stack([g[y : y + height, x : x + width] for y in (0, height) for x in (0, width)]) for g in greys)
    spectra = [np.fft.rfft2((stack - stack.mean(axis=(1, 2), keepdims=True)) * window) for stack in quadrants]
    size = np.array([height, width])
    shifts = [np.zeros(2)]
    for before, after in pairwise(spectra):
        cross = after * before.conj()
        correlation = np.fft.irfft2(cross / (np.abs(cross) + 1), (height, width))
        peaks = np.column_stack(np.unravel_index(correlation.reshape(4, -1).argmax(axis=1), (height, width)))
        # A hand moves one or two quadrants. Only camera motion shifts most of them equally.
        ranked = np.sort((peaks + size // 2) % size - size // 2, axis=0)
        shifts.append(np.clip(0, ranked[1], ranked[2]))
    path = np.cumsum(shifts, axis=0)
    elapsed = np.array(times) - times[0]
    slope, offset = np.polyfit(elapsed, path, 1)
    residuals = path - np.outer(elapsed, slope) - offset
    return float(np.sqrt((residuals**2).sum(axis=1).mean())) / int(max(greys[0].shape))

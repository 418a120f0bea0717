"""Decodes the frames at given times, and as few others as the codec allows."""

import atexit
import math
import struct
import sys
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from shinsa.core import Media
from shinsa.media.container import build_damage_error, build_unreadable_error, open_video
from shinsa.media.index import MPEG_FORMATS, FrameIndex, get_timestamp, is_damaged, read_index

if TYPE_CHECKING:
    from av import Packet, VideoFrame
    from av.container import InputContainer
    from av.stream import Stream
    from av.video.reformatter import VideoReformatter
    from PIL.Image import Image

DECODER_POOL = ThreadPoolExecutor(2, "shinsa-video")
"""The threads that decode frames. The allocator retains about 70 MB for each thread that has decoded 1080p."""

_TIME_TOLERANCE = 1e-4
_MAX_RESTART_FRAMES = 300
"""A cursor in a group of pictures longer than this is kept for the next call, which would decode the group again."""
_MAX_IDLE_CURSORS = 4

_idle_cursors: list[_Cursor] = []
_idle_cursors_lock = threading.RLock()


def decode_images(media: Media, times: Sequence[float], max_side: int) -> Iterator[tuple[float, Image]]:
    """Yields the frames at `times`, ascending times from the index, upright and at most `max_side` pixels long.

    Raises InputError if one of them, or a frame that it depends on, is corrupt.
    """
    from av.video.reformatter import VideoReformatter

    if not times:
        return
    index, scaler = read_index(media), VideoReformatter()
    cursor = _acquire_cursor(media, index, times[0])
    cursor.requested_times, cursor.last_requested_time = {round(time, 3) for time in times}, times[-1]
    has_frames = False
    try:
        for time in times:
            if cursor.time < time - _TIME_TOLERANCE and (frame := cursor.read_frame(time)):
                has_frames = True
                yield round(cursor.time, 3), _to_upright_image(frame, index, max_side, scaler)
    except GeneratorExit:
        # `extract_clip` closes this generator after its last frame.
        _release_cursor(cursor, is_reusable=cursor.time >= times[-1] - _TIME_TOLERANCE)
        raise
    except BaseException:
        _release_cursor(cursor, is_reusable=False)
        raise
    _release_cursor(cursor, is_reusable=has_frames)
    if not has_frames:
        raise build_unreadable_error(media)


def demux_from(
    time: float, container: InputContainer, streams: Sequence[Stream], index: FrameIndex
) -> Iterator[tuple[float, Packet[Any]]]:
    """Yields each packet with its recording's origin, from at or before the key frame that `time` depends on.

    `streams` starts with the video stream.
    """
    key_index, position = _find_key_index(index, time), 0
    if container.format.name in MPEG_FORMATS:
        # Timestamps are ambiguous in a concatenated file, so seek by byte offset.
        container.seek(position := index.key_positions[key_index], unsupported_byte_offset=True)
    else:
        timestamp = (index.key_times[key_index] + index.origins[0]) / float(streams[0].time_base or 0)
        container.seek(round(timestamp), stream=streams[0])
    for packet in container.demux(*streams):
        yield index.get_origin(position := packet.pos or position), packet


class _Cursor:
    """An open decoder that only moves forward."""

    def __init__(self, media: Media, index: FrameIndex) -> None:
        self.media, self.index = media, index
        self.time = -math.inf
        """The time of the last frame read."""
        self.requested_times: set[float] = set()
        self.last_requested_time = 0.0
        self._resources = ExitStack()
        self._container, self._stream = self._resources.enter_context(open_video(media))
        self._frames: Iterator[tuple[float, VideoFrame]] = iter(())

    def read_frame(self, time: float) -> VideoFrame | None:
        """Returns the first frame at or after `time`, or None at the end of the video."""
        import av

        if (key_time := self.index.key_times[_find_key_index(self.index, time)]) > self.time:
            self._frames = self._decode_from(key_time)
        try:
            for frame_time, frame in self._frames:
                self.time = frame_time
                if is_damaged(frame):
                    raise build_damage_error(self.media, self.time)
                if self.time >= time - _TIME_TOLERANCE:
                    return frame
        except av.FFmpegError, OSError:
            raise build_damage_error(self.media, time) from None
        return None

    def close(self) -> None:
        self._frames = iter(())
        self._resources.close()

    def _decode_from(self, key_time: float) -> Iterator[tuple[float, VideoFrame]]:
        time_base = float(self._stream.time_base or 0)
        has_started, is_leading = False, False
        for origin, packet in demux_from(key_time, self._container, [self._stream], self.index):
            if (timestamp := get_timestamp(packet)) is not None:
                time = round(timestamp * time_base - origin, 6)
                is_leading = time < key_time - _TIME_TOLERANCE
                has_started = has_started or (packet.is_keyframe and not is_leading)
                # The next call may request any later frame. The two fields of an interlaced frame are both required.
                is_required = round(time, 3) in self.requested_times or time > self.last_requested_time
                self._stream.cctx.skip_frame = "DEFAULT" if is_required or self.index.is_interlaced else "NONREF"
                # The decoder reorders frames across a join, so it needs continuous timestamps.
                shift = round((origin - self.index.origins[0]) / time_base)
                packet.pts = None if packet.pts is None else packet.pts - shift
                packet.dts = None if packet.dts is None else packet.dts - shift
            if has_started and not (is_leading and packet.size):
                for frame in packet.decode():
                    if (timestamp := get_timestamp(frame)) is not None:
                        yield timestamp * time_base - self.index.origins[0], frame


def _find_key_index(index: FrameIndex, time: float) -> int:
    return max(0, bisect_right(index.key_times, time + _TIME_TOLERANCE) - 1)


def _acquire_cursor(media: Media, index: FrameIndex, time: float) -> _Cursor:
    """Returns the idle cursor that is closest before `time`, or else a new one."""
    with _idle_cursors_lock:
        if cursors := [c for c in _idle_cursors if c.media == media and c.time < time - _TIME_TOLERANCE]:
            _idle_cursors.remove(cursor := max(cursors, key=lambda cursor: cursor.time))
            return cursor
    return _Cursor(media, index)


def _release_cursor(cursor: _Cursor, *, is_reusable: bool) -> None:
    index = cursor.index
    key_index = _find_key_index(index, cursor.time)
    key_time, next_key_time = [*index.key_times[key_index : key_index + 2], math.inf][:2]
    frame_count = bisect_left(index.times, next_key_time) - bisect_left(index.times, key_time)
    if is_reusable and frame_count > _MAX_RESTART_FRAMES:
        with _idle_cursors_lock:
            _idle_cursors.append(cursor)
            if len(_idle_cursors) > _MAX_IDLE_CURSORS:
                _idle_cursors.pop(0).close()
    else:
        cursor.close()
    _trim_heap()


@atexit.register
def _close_idle_cursors() -> None:
    while _idle_cursors:
        _idle_cursors.pop().close()


def _trim_heap() -> None:
    """Calls malloc_trim. glibc retains freed frame memory, which would add 100 MB over an hour of video."""
    import ctypes

    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _to_upright_image(frame: VideoFrame, index: FrameIndex, max_side: int, scaler: VideoReformatter) -> Image:
    from PIL.Image import Transpose, fromarray

    info = index.info
    scale = min(1, max_side / max(info.width, info.height))
    size = [max(2, round(length * scale)) for length in (info.width, info.height)]
    width, height = size[::-1] if info.rotation % 180 else size
    image = fromarray(scaler.reformat(frame, width, height, "rgb24", interpolation="AREA").to_ndarray())
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return image
    # The matrix may mirror as well as rotate. Ignoring the mirror would swap left and right hands.
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    if abs(b) > abs(a):
        image, a, d = image.transpose(Transpose.TRANSPOSE), c, b
    if a < 0:
        image = image.transpose(Transpose.FLIP_LEFT_RIGHT)
    return image.transpose(Transpose.FLIP_TOP_BOTTOM) if d < 0 else image

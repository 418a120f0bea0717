"""Indexes a video's frames on one continuous timeline, and rejects a truncated or corrupt file."""

from bisect import bisect_right
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from shinsa.core import InputError, Media, Message
from shinsa.media.container import (
    MAX_HOURS,
    build_concatenation_error,
    build_damage_error,
    build_unreadable_error,
    get_display_name,
    open_video,
)
from shinsa.media.integrity import find_defect

if TYPE_CHECKING:
    from av import Packet, VideoFrame, VideoStream
    from av.container import InputContainer

MPEG_FORMATS = ("mpegts", "mpeg")
"""The formats that have no header or seek index. Cameras split them into files that users concatenate."""

_MAX_TIMESTAMP_JUMP_SECONDS = 10
"""In `MPEG_FORMATS`, a longer forward jump starts a new recording. It equals FFmpeg's `dts_delta_threshold`."""
_MAX_BLOCK_OVERHEAD_BYTES = 128
"""The limit on the Matroska element headers between two consecutive packets."""


@dataclass(frozen=True)
class VideoInfo:
    """A video's duration, dimensions and encoding."""

    duration: float
    width: int
    """The display width, after rotation."""
    height: int
    fps: float
    """The mean frame rate, since phones record at a variable rate."""
    codec: str
    rotation: int
    """The counterclockwise rotation, in degrees, applied for display."""


@dataclass(frozen=True)
class FrameIndex:
    """The presentation time of each frame, in seconds from the start of the video."""

    info: VideoInfo
    times: list[float]
    key_times: list[float]
    """The times of key frames, which decode independently."""
    key_positions: list[int]
    """For each key frame, a byte offset shortly before its packet."""
    segment_positions: list[int]
    """The byte offset of each concatenated recording."""
    origins: list[float]
    """For each recording, the container timestamp, in seconds, that corresponds to time 0."""
    is_interlaced: bool

    def get_origin(self, position: int) -> float:
        """Returns the origin of the recording that contains the byte offset `position`."""
        return self.origins[max(0, bisect_right(self.segment_positions, position) - 1)]


@dataclass
class _Segment:
    """One recording: a run of packets with continuous timestamps. All timestamps are in seconds."""

    position: int
    timestamps: list[float] = field(default_factory=list)
    key_frames: list[tuple[float, int]] = field(default_factory=list)
    """The timestamp and the seek position of each key frame."""
    end_timestamp: float = float("-inf")


def probe_video(media: Media) -> VideoInfo:
    """Returns a video's metadata. Raises InputError if the video cannot be decoded or exceeds a limit."""
    return read_index(media).info


def get_timestamp(item: Packet[Any] | VideoFrame) -> int | None:
    return item.dts if item.pts is None else item.pts


def is_damaged(frame: VideoFrame) -> bool:
    """Returns whether the decoder reported or concealed an error in `frame`."""
    return frame.is_corrupt or bool(frame.decode_error_flags)


@lru_cache(maxsize=16)
def read_index(media: Media) -> FrameIndex:
    """Reads every packet but decodes few. Headers are insufficient: browser recordings have no duration."""
    with open_video(media) as (container, stream):
        _check_structure(media, container.format.name)
        scanner = _PacketScanner(media, container, stream)
        scanner.scan_packets()
        segments = [segment for segment in scanner.segments if segment.timestamps]
        if (first_frame := scanner.first_frame) is None or not segments:
            raise build_unreadable_error(media)
        origins = [min(*segments[0].timestamps, (container.start_time or 0) / 1e6)]
        for previous, segment in pairwise(segments):
            origins.append(min(segment.timestamps) - (previous.end_timestamp - origins[-1]))
        pairs = list(zip(segments, origins, strict=True))
        times = sorted({round(timestamp - origin, 6) for segment, origin in pairs for timestamp in segment.timestamps})
        key_frames = sorted(
            (round(timestamp - origin, 6), position)
            for segment, origin in pairs
            for timestamp, position in segment.key_frames
        )
        duration = round(max(segments[-1].end_timestamp - origins[-1], times[-1] + 0.001), 3)
        if duration > MAX_HOURS * 3600:
            raise InputError(Message(t"{get_display_name(media)}: is longer than the limit of {MAX_HOURS} hours."))
        width, height = round(first_frame.width * (stream.sample_aspect_ratio or 1)), first_frame.height
        if first_frame.rotation % 180:
            width, height = height, width
        info = VideoInfo(
            duration=duration,
            width=width,
            height=height,
            fps=round(len(times) / duration, 3),
            codec=stream.cctx.codec.canonical_name,
            rotation=first_frame.rotation % 360,
        )
        return FrameIndex(
            info=info,
            times=times,
            key_times=[time for time, _ in key_frames],
            key_positions=[position for _, position in key_frames],
            segment_positions=[segment.position for segment in segments],
            origins=origins,
            is_interlaced=bool(first_frame.interlaced_frame),
        )


def _check_structure(media: Media, format_name: str) -> None:
    if file := media.open():
        with file:
            if defect := find_defect(file, format_name):
                raise build_damage_error(media) if defect == "damaged" else build_concatenation_error(media)


class _PacketScanner:
    """Splits a video's packets into segments, and raises InputError at the first sign of corruption."""

    def __init__(self, media: Media, container: InputContainer, stream: VideoStream) -> None:
        self.segments = [_Segment(0)]
        self.first_frame: VideoFrame | None = None
        self._media, self._container, self._stream = media, container, stream
        self._time_base = float(stream.time_base or 0)
        self._is_mpeg = container.format.name in MPEG_FORMATS
        self._is_matroska = container.format.name.startswith("matroska")
        self._can_parse_only = stream.cctx.codec.canonical_name in ("h264", "hevc")
        self._position = 0
        self._last_dts: float | None = None
        self._frame_interval = 0.0
        self._has_skipped_bytes = False
        self._corrupt_packet_age: int | None = None

    def scan_packets(self) -> None:
        import av

        end_position, end_timestamp = None, 0.0
        try:
            for packet in self._container.demux():
                if self._is_matroska and packet.pos is not None:
                    # The demuxer silently skips to the next cluster after invalid data.
                    if end_position and packet.pos - end_position > _MAX_BLOCK_OVERHEAD_BYTES:
                        self._has_skipped_bytes = True
                    end_position = packet.pos + packet.size + sum(data.data_size for data in packet.iter_sidedata())
                    packet_end = (get_timestamp(packet) or 0) + (packet.duration or 0)
                    end_timestamp = max(end_timestamp, packet_end * float(packet.time_base))
                if packet.stream is self._stream:
                    self._add_packet(packet)
            if self._is_shorter_than_declared(end_timestamp):
                raise self._build_error()
            if self._is_mpeg:
                self._check_last_frames()
        except av.InvalidDataError:
            raise self._build_error() from None
        if self._corrupt_packet_age is not None:
            raise self._build_error()

    def _is_shorter_than_declared(self, end_timestamp: float) -> bool:
        """`end_timestamp` is the end of the longest Matroska stream, in seconds."""
        if self._container.format.name == "avi":
            missing_seconds = self._stream.frames * self._time_base - self.segments[-1].end_timestamp
            # A streaming muxer leaves a placeholder of 2**30 as the frame count.
            return self._stream.frames < 2**30 and missing_seconds > 0.2 + self._frame_interval
        if self._is_matroska and self._container.duration_estimation_method == "stream":
            return (self._container.duration or 0) / 1e6 - end_timestamp > 1 + self._frame_interval
        return False

    def _add_packet(self, packet: Packet[Any]) -> None:
        seek_position, self._position = self._position, packet.pos or self._position
        if (raw_timestamp := get_timestamp(packet)) is None:
            self._parse_packet(packet)
            return
        timestamp = raw_timestamp * self._time_base
        if self._detect_discontinuity(packet, timestamp):
            if not self._is_mpeg:
                raise build_concatenation_error(self._media)
            self.segments.append(_Segment(self._position))
            self._corrupt_packet_age = None
        elif self._corrupt_packet_age is not None:
            # A join also breaks the MPEG-TS continuity counter, which flags one of the two packets before it.
            self._corrupt_packet_age += 1
            if self._corrupt_packet_age > 2:
                raise self._build_error()
        segment = self.segments[-1]
        if packet.is_corrupt and segment.timestamps and self._corrupt_packet_age is None:
            self._corrupt_packet_age = 0
        if packet.is_keyframe:
            segment.key_frames.append((timestamp, seek_position))
        # A frame before the first key frame refers to a frame that the recording lacks.
        if segment.key_frames and timestamp >= segment.key_frames[0][0]:
            self._parse_packet(packet)
            if not packet.is_discard:
                segment.timestamps.append(timestamp)
                duration = (packet.duration or 0) * self._time_base or self._frame_interval * self._is_mpeg
                segment.end_timestamp = max(segment.end_timestamp, timestamp + duration)

    def _detect_discontinuity(self, packet: Packet[Any], timestamp: float) -> bool:
        """Returns whether `packet` starts a new recording. Raises InputError if frames before it were lost."""
        segment = self.segments[-1]
        dts = timestamp if packet.dts is None else packet.dts * self._time_base
        last_dts, self._last_dts = self._last_dts, dts
        has_skipped_bytes, self._has_skipped_bytes = self._has_skipped_bytes, False
        if last_dts is None or not segment.timestamps:
            return False
        if packet.is_keyframe and timestamp < segment.key_frames[-1][0] and not packet.is_discard:
            return True
        interval = dts - last_dts
        if self._is_mpeg and packet.dts is not None:
            is_jump = interval > max(_MAX_TIMESTAMP_JUMP_SECONDS, 10 * (self._frame_interval or interval))
            if interval < -1 or (packet.is_keyframe and (is_jump or timestamp <= segment.timestamps[-1])):
                return True
        if has_skipped_bytes and timestamp - segment.end_timestamp > max(0.1, 2 * self._frame_interval):
            raise self._build_error()
        self._frame_interval = interval if interval > 0 else self._frame_interval
        return False

    def _parse_packet(self, packet: Packet[Any]) -> None:
        """Decodes up to the first frame. After it, only validates the NAL units of H.264 and HEVC packets."""
        if not self.segments[-1].key_frames:
            return
        if self.first_frame is None:
            self.first_frame = next(iter(packet.decode()), None)
        elif self._can_parse_only and packet.size and not self._is_mpeg:
            self._stream.cctx.skip_frame = "ALL"
            packet.decode()

    def _check_last_frames(self) -> None:
        """Decodes from the last key frame, since an incomplete frame is the only sign of truncation."""
        if not self.segments[-1].key_frames:
            return
        key_timestamp, position = self.segments[-1].key_frames[-1]
        self._container.seek(position, unsupported_byte_offset=True)
        has_started = False
        for packet in self._container.demux(self._stream):
            timestamp = get_timestamp(packet)
            has_started = has_started or (packet.is_keyframe and (packet.pos or position) >= self.segments[-1].position)
            is_leading = timestamp is not None and timestamp * self._time_base < key_timestamp
            if has_started and not is_leading and any(map(is_damaged, packet.decode())):
                raise self._build_error()

    def _build_error(self) -> InputError:
        time = sum(segment.end_timestamp - min(segment.timestamps) for segment in self.segments if segment.timestamps)
        return build_damage_error(self._media, time) if time else build_unreadable_error(self._media)

"""Encodes H.264 video that browsers and models accept."""

import io
import math
from bisect import bisect_right
from collections.abc import Iterable
from contextlib import suppress
from fractions import Fraction
from itertools import chain
from typing import TYPE_CHECKING

from shinsa.core import Media
from shinsa.media.container import open_video
from shinsa.media.decoder import DECODER_POOL, decode_images, demux_from
from shinsa.media.frames import MAX_FRAME_SIDE
from shinsa.media.index import get_timestamp, read_index

if TYPE_CHECKING:
    from av import AudioFrame
    from PIL.Image import Image

CLIP_FPS = 2
_AUDIO_SAMPLE_RATE = 16_000
_INTERLEAVE_SECONDS = 2
"""The limit on the offset between audio and video packets that are adjacent in a file."""


def encode_video(frames: Iterable[Image], fps: int, audio_frames: Iterable[AudioFrame] = ()) -> bytes:
    """Returns an MP4 of `frames`, which must have equal sizes. The output is deterministic."""
    import av
    import numpy as np

    file = io.BytesIO()
    audio_frames = iter(audio_frames)
    with av.open(file, "w", "mp4") as output:
        video = output.add_stream("libx264", fps, {"preset": "veryfast", "threads": "1", "g": str(2 * fps)})
        first_audio_frame = next(audio_frames, None)
        audio = first_audio_frame and output.add_stream("aac", _AUDIO_SAMPLE_RATE, layout="mono")
        for number, image in enumerate(frames):
            if not number:
                video.cctx.width, video.cctx.height = image.width // 2 * 2, image.height // 2 * 2
            frame = av.VideoFrame.from_ndarray(np.asarray(image), "rgb24")
            frame.pts, frame.time_base = number, Fraction(1, fps)
            output.mux(video.encode(frame))
        output.mux(video.encode(None))
        if audio:
            for samples in chain([first_audio_frame], audio_frames, [None]):
                output.mux(audio.encode(samples))
    return file.getvalue()


def extract_clip(media: Media, start: float, end: float) -> Media:
    """Returns a downscaled, upright copy of the range from `start` to `end`, with audio and timestamps from 0."""
    times = read_index(media).times
    target_times = (start + index / CLIP_FPS for index in range(max(1, round((end - start) * CLIP_FPS))))
    frame_times = [times[max(0, bisect_right(times, target + 1e-4) - 1)] for target in target_times]

    def iter_images() -> Iterable[Image]:
        decoded = decode_images(media, frame_times, MAX_FRAME_SIDE)
        time, image = next(decoded)
        for frame_time in frame_times:
            if frame_time > time + 0.001:
                time, image = next(decoded, (time, image))
            yield image

    future = DECODER_POOL.submit(encode_video, iter_images(), CLIP_FPS, _decode_audio(media, start, end))
    return Media.from_bytes(future.result(), "video/mp4")


def _decode_audio(media: Media, start: float, end: float) -> Iterable[AudioFrame]:
    import av

    index = read_index(media)
    with open_video(media) as (container, video_stream):
        # iPhones add a spatial audio track that FFmpeg cannot decode.
        if (stream := next((track for track in container.streams.audio if track.cctx), None)) is None:
            return
        last_time = -math.inf
        for origin, packet in demux_from(start - _INTERLEAVE_SECONDS, container, [video_stream, stream], index):
            if packet.stream is not stream:
                if (get_timestamp(packet) or 0) * float(packet.time_base) - origin > end + _INTERLEAVE_SECONDS:
                    return
                continue
            with suppress(av.InvalidDataError):
                for samples in packet.decode():
                    # Audio that precedes a recording's first video packet has the wrong origin, and is dropped.
                    if last_time <= (time := (samples.time or 0) - origin) and start <= time < end:
                        last_time, samples.pts = time, None
                        yield samples

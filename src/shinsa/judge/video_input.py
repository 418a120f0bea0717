"""Converts a request's videos to a format that its judge accepts: native video, or timestamped frames."""

import asyncio
from pathlib import Path

from msgspec.structs import replace

from shinsa.core import InputError, Media, Message, ModelError
from shinsa.media import probe_video, sample_frames
from shinsa.media.portable import to_portable_video
from shinsa.models.endpoints import Endpoint
from shinsa.models.prompt import Prompt

VERSION = 3
"""Increment it when the conversion changes. The cache key identifies the video, not the frames that were sent."""

MAX_FRAMES = 32
"""The frame limit for one whole video, and for all the clips in one request."""
FRAMES_PER_SECOND = 1.5
MAX_NATIVE_SECONDS = 300
MAX_NATIVE_BYTES = 12_000_000
"""The size limit for native video in one request. Vertex requires a bucket for more."""
MAX_CONCURRENT_DECODES = 2
"""The limit on requests that decode video concurrently. More would occupy threads that other requests need."""

Parts = list[str | Media]


class Clip(Media):
    """A time range of a video. It is always sent as frames, so that the judge sees nothing outside the range."""

    __slots__ = ("end", "frame_count", "start", "video")

    def __init__(self, video: Media, start: float, end: float, frame_count: int) -> None:
        super().__init__(video.mime_type, uri=video.uri)
        self.video, self.start, self.end, self.frame_count = video, start, end, frame_count

    @property
    def identity(self) -> str:
        return f"{self.video.identity}#{self.start:.3f}-{self.end:.3f}x{self.frame_count}"


def has_video(prompt: Prompt) -> bool:
    return any(isinstance(part, Media) and part.is_video for part in prompt.parts)


def supports_video(endpoint: Endpoint) -> bool:
    return endpoint.protocol in ("gemini", "vertex") and "gemma" not in endpoint.model


class VideoPreprocessor:
    """Replaces the videos in a prompt with size-limited video or with frames."""

    def __init__(self, cache_directory: Path | None) -> None:
        self._cache_directory = cache_directory
        self._semaphore = asyncio.Semaphore(MAX_CONCURRENT_DECODES)

    async def convert_videos(self, prompt: Prompt, *, native: bool) -> Prompt:
        """Returns `prompt` with its videos converted. Raises ModelError if a video cannot be decoded."""
        async with self._semaphore:
            try:
                return replace(prompt, parts=await asyncio.to_thread(self._convert_parts, prompt.parts, native))
            except InputError as error:
                raise ModelError(Message(t"Cannot convert the video for the judge. {error}")) from None

    def _convert_parts(self, parts: Parts, native: bool) -> Parts:
        video_count = sum(isinstance(part, Media) and part.is_video for part in parts)
        converted: Parts = []
        for part in parts:
            if isinstance(part, Clip):
                converted += self._convert_clip(part)
            elif not (isinstance(part, Media) and part.is_video):
                converted.append(part)
            elif native and (video := self._fit_native_video(part, MAX_NATIVE_BYTES // video_count)):
                converted.append(video)
            else:
                duration = probe_video(part).duration
                frame_count = max(8, min(MAX_FRAMES // video_count, round(duration * FRAMES_PER_SECOND)))
                converted += self._build_frame_parts(
                    Clip(part, 0, duration, frame_count), f"a video of {duration:.1f} s"
                )
        return _merge_text_parts(converted)

    def _fit_native_video(self, video: Media, max_bytes: int) -> Media | None:
        if not video.digest:
            return video
        return (
            to_portable_video(video, max_bytes, self._cache_directory)
            if probe_video(video).duration <= MAX_NATIVE_SECONDS
            else None
        )

    def _convert_clip(self, clip: Clip) -> Parts:
        if clip.start > (duration := probe_video(clip.video).duration):
            return [f" nothing: the video ends at {duration:.1f} s.\n"]
        description = f"{clip.start:g} s to {min(clip.end, duration):g} s of the video"
        if clip.end > duration + 0.1:
            description += f" (the video ends there, before the interval ends at {clip.end:g} s)"
        return self._build_frame_parts(clip, description)

    def _build_frame_parts(self, clip: Clip, description: str) -> Parts:
        frames = sample_frames(clip.video, clip.frame_count, clip.start, clip.end, self._cache_directory)
        frame_parts: Parts = [part for frame in frames for part in (_format_label(frame.time, clip), frame.image)]
        return [f" {description}, as {len(frames)} still frames without sound, each after its time.", *frame_parts]


def _format_label(time: float, clip: Clip) -> str:
    """Returns the text before a frame. It states when `time` is outside `clip`, as in a time-lapse video."""
    if clip.start - 0.001 <= time <= clip.end + 0.001:
        return f"\n{time:.1f} s:"
    offset = f"{clip.start - time:.3g} s before" if time < clip.start else f"{time - clip.end:.3g} s after"
    return f"\n{time:.1f} s (outside the interval: recorded {offset} it, and may not show what happened in it):"


def _merge_text_parts(parts: Parts) -> Parts:
    """Merges adjacent strings after the JSON record, because a stored request has one string before each image."""
    merged = parts[:2]
    for part in parts[2:]:
        if isinstance(part, str) and isinstance(merged[-1], str):
            merged[-1] += part
        else:
            merged.append(part)
    return merged

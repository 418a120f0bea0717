"""Splits a video into windows, and sends them to a vision model as clips or frames."""

import asyncio
import hashlib
import math
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from shinsa.core import Media, Usage, to_json
from shinsa.judge.video_input import supports_video
from shinsa.media import Frame, probe_video
from shinsa.media.cache import read_cached, write_cached
from shinsa.media.encoder import extract_clip
from shinsa.media.frames import Shot, scan_shots, select_shot_frames
from shinsa.models.pool import Model, ModelPool
from shinsa.models.prompt import Prompt, Reply
from shinsa.models.replies import request_json
from shinsa.video.agents.defaults import LANGUAGES

WINDOW_SECONDS = 60
"""At most 60, so that a time in a window reads the same in seconds and in mm:ss, which models confuse."""
MAX_WINDOW_FRAMES = 40
FRAMES_PER_SECOND = 2
MAX_CONCURRENCY = 4
"""Windows or segments processed concurrently. This bounds memory use for any video length."""
MAX_ORIGINAL_BYTES = 14 * 2**20
COST_WEIGHTS = {"agent": 1.0}


class Window(NamedTuple):
    """A time range of the video, in seconds."""

    start: float
    end: float

    @property
    def length(self) -> float:
        return self.end - self.start

    @property
    def frame_count(self) -> int:
        return min(MAX_WINDOW_FRAMES, max(4, math.ceil(self.length * FRAMES_PER_SECOND)))


class UsageTrackingModel(Model):
    """Delegates to a shared model, and records the token usage of the calls made through this wrapper."""

    def __init__(self, shared_model: Model) -> None:
        super().__init__(shared_model.spec, ModelPool())
        self._shared_model = shared_model
        self.usages: list[Usage | None] = []

    async def generate(self, prompt: Prompt, samples: int = 1, purposes: Mapping[str, float] | None = None) -> Reply:
        reply = await self._shared_model.generate(prompt, samples, purposes)
        self.usages.append(reply.usage)
        return reply


@dataclass
class VideoSession:
    """One video, with the model and options used to analyze it."""

    video: Media
    model: Model
    language: str
    request: str = ""
    """The text that the user sent with the video, such as part names."""
    cache_directory: Path | None = None
    reply_cache_directory: Path | None = None
    """The directory that caches valid replies. None disables the cache."""
    _cached_reply_models: set[str | None] = field(default_factory=set, init=False)

    @property
    def has_stale_replies(self) -> bool:
        """Whether a cached reply was used before the server's first response named another model."""
        return not all(map(self._matches_served_model, self._cached_reply_models))

    def _matches_served_model(self, served_model: str | None) -> bool:
        return self.model.served_model in (None, served_model)

    async def list_windows(self) -> list[Window]:
        duration = (await asyncio.to_thread(probe_video, self.video)).duration
        count = max(1, math.ceil((duration - 0.5) / WINDOW_SECONDS))
        return [Window(*pair) for pair in pairwise(round(duration * n / count, 3) for n in range(count + 1))]

    async def scan_window(self, window: Window) -> list[Shot]:
        return await asyncio.to_thread(scan_shots, self.video, window.frame_count, *window, self.cache_directory)

    async def select_frames(self, start: float, end: float, count: int) -> list[Frame]:
        """Returns up to `count` frames from `start` to `end`, reusing the windows' decoded shots if enough fit."""
        windows = [window for window in await self.list_windows() if window.start <= end and start <= window.end]
        shots = [shot for window in windows for shot in await self.scan_window(window)]
        if len(shots_in_range := [shot for shot in shots if start <= shot.time < end]) < min(count, 3):
            shots_in_range = await asyncio.to_thread(scan_shots, self.video, count, start, end, self.cache_directory)
        return select_shot_frames(shots_in_range, count)

    async def build_window_parts(self, window: Window) -> list[str | Media]:
        """Returns `window` as a clip if the model accepts video, else as frames. Times are relative to its start."""
        if not supports_video(self.model.endpoint):
            frames = add_timestamps(
                select_shot_frames(await self.scan_window(window), window.frame_count), window.start
            )
            return [f"Frames of a clip that lasts {window.length:.1f} s, each after its time.\n", *frames]
        is_within_limits = len(await self.list_windows()) == 1 and (self.video.size or 0) <= MAX_ORIGINAL_BYTES
        can_send_original = is_within_limits and self.video.mime_type in ("video/mp4", "video/webm")
        clip = self.video if can_send_original else await asyncio.to_thread(extract_clip, self.video, *window)
        return [clip, f"The clip lasts {window.length:.1f} s."]

    async def request_json[T](
        self, instruction: str, parts: Sequence[str | Media], schema: dict[str, Any], parse: Callable[[Any], T]
    ) -> T:
        system = f'{instruction}\nWrite in {LANGUAGES[self.language]}, but leave the word "unknown" as it is.'
        request = [f"\nThe user's request: {to_json(self.request)}"] if self.request.strip() else []
        prompt = Prompt(system=system, parts=[*parts, *request], schema=schema, expected_tokens=800)
        part_keys = [part if isinstance(part, str) else part.digest for part in prompt.parts]
        cache_key = "reply-" + hashlib.sha256(to_json([self.model.identity, system, part_keys]).encode()).hexdigest()
        if entry := read_cached(self.reply_cache_directory, self.video, cache_key, tuple[str | None, object]):
            served_model, cached_reply = entry
            if self._matches_served_model(served_model):
                self._cached_reply_models.add(served_model)
                return parse(cached_reply)

        def parse_and_cache(reply: Any) -> T:
            result = parse(reply)
            write_cached(self.reply_cache_directory, self.video, cache_key, (self.model.served_model, reply))
            return result

        return await request_json(self.model, prompt, parse_and_cache, COST_WEIGHTS)


def add_timestamps(frames: Iterable[Frame], origin: float) -> list[str | Media]:
    """Returns each frame after its time in seconds since `origin`. A frame before `origin` is labelled as such."""
    parts: list[str | Media] = []
    for frame in frames:
        offset = frame.time - origin
        label = f"{-offset:.3g} s before the clip starts" if offset < -0.001 else f"{max(0, offset):.1f} s"
        parts += [f"\n{label}:", frame.image]
    return parts


async def map_concurrently[T, R](function: Callable[[T], Awaitable[R]], items: Iterable[T]) -> list[R]:
    """Applies `function` to `items`, `MAX_CONCURRENCY` at a time. The first failure cancels the other calls."""
    semaphore = asyncio.Semaphore(MAX_CONCURRENCY)

    async def run_with_semaphore(item: T) -> R:
        async with semaphore:
            return await function(item)

    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(run_with_semaphore(item)) for item in items]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]

"""The stages of the two agents: one for `direct`, three for `staged`. Each receives the previous stage's steps."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from shinsa.core import InputError, Step, suggest_name, to_json
from shinsa.core.steps import UNKNOWN
from shinsa.formats.steps import read_steps, write_steps
from shinsa.video.agents import captions, prompts
from shinsa.video.agents.defaults import is_caption_only
from shinsa.video.agents.session import VideoSession, Window, add_timestamps, map_concurrently

StageFunction = Callable[[VideoSession, list[Step]], Awaitable[list[Step]]]

OBSERVER_FRAME_COUNT = 8
WRITER_BATCH_SIZE = 25
BOUNDARY_TOLERANCE_SECONDS = 2.0
"""A step this close to a window's boundary may continue in the next. A time further outside the window is invalid."""


@dataclass(frozen=True)
class Stage:
    """One stage of an agent, with a second implementation for caption-only models."""

    name: str
    description: str
    function: StageFunction
    caption_function: StageFunction

    async def run(self, session: VideoSession, steps: list[Step]) -> list[Step]:
        return await (self.caption_function if is_caption_only(session.model.spec) else self.function)(session, steps)


async def _extract_steps(session: VideoSession, _: list[Step]) -> list[Step]:
    steps = await _analyze_windows(session, prompts.DIRECT_INSTRUCTION, prompts.STEPS_SCHEMA)
    return [replace(step, object=step.object or UNKNOWN) for step in steps]


async def _detect_segments(session: VideoSession, _: list[Step]) -> list[Step]:
    return await _analyze_windows(session, prompts.SEGMENTER_INSTRUCTION, prompts.SEGMENTS_SCHEMA)


async def _observe_segments(session: VideoSession, segments: list[Step]) -> list[Step]:
    async def observe_segment(segment: Step) -> Step:
        def parse_observation(observation: Any) -> Step:
            left, right, position = (observation[name] for name in ("left_hand", "right_hand", "position"))
            notes = f"Left hand: {left} / Right hand: {right} / Position: {position}"
            fields = {name: observation[name] for name in ("hand", "action", "object")} | {"description": notes}
            step = read_steps([write_steps([segment])[0] | fields], "the reply")[0]
            return replace(step, object=step.object or UNKNOWN)

        frames = await session.select_frames(segment.start, segment.end, OBSERVER_FRAME_COUNT)
        parts = [f"Working title: {to_json(segment.title)}\n", *add_timestamps(frames, segment.start)]
        return await session.request_json(
            prompts.OBSERVER_INSTRUCTION, parts, prompts.OBSERVATION_SCHEMA, parse_observation
        )

    return await map_concurrently(observe_segment, segments)


async def _write_step_texts(session: VideoSession, observed: list[Step]) -> list[Step]:
    async def write_batch(offset: int) -> list[Step]:
        batch = {f"step_{n}": step for n, step in enumerate(observed[offset : offset + WRITER_BATCH_SIZE], offset + 1)}
        notes = dict(zip(batch, write_steps(batch.values()), strict=True))

        # The writer has not seen the video, so it may change only the title and the description.
        def parse_texts(reply: Any) -> list[Step]:
            rewritten = [
                note | {name: reply[key][name] for name in prompts.TEXT_PROPERTIES} for key, note in notes.items()
            ]
            return read_steps(rewritten, "the reply")

        schema = prompts.build_object_schema(
            **dict.fromkeys(batch, prompts.build_object_schema(**prompts.TEXT_PROPERTIES))
        )
        return await session.request_json(prompts.WRITER_INSTRUCTION, [to_json(notes)], schema, parse_texts)

    return [
        step
        for batch in await map_concurrently(write_batch, range(0, len(observed), WRITER_BATCH_SIZE))
        for step in batch
    ]


async def _analyze_windows(session: VideoSession, instruction: str, schema: dict[str, Any]) -> list[Step]:
    async def analyze_window(window: Window) -> list[Step]:
        return await session.request_json(
            instruction,
            await session.build_window_parts(window),
            schema,
            lambda reply: _parse_window_steps(reply, window),
        )

    windows = await session.list_windows()
    return _merge_windows(windows, await map_concurrently(analyze_window, windows))


def _parse_window_steps(reply: Any, window: Window) -> list[Step]:
    """Parses the steps in `reply`, and converts their times from window-relative to video-relative."""
    steps = read_steps(reply, "the reply")
    if late_step := next((step for step in steps if step.end > window.length + BOUNDARY_TOLERANCE_SECONDS), None):
        raise InputError(f"a step ends at {late_step.end:g} s, but the clip lasts {window.length:.1f} s")

    def to_video_time(time: float) -> float:
        return round(min(window.start + time, window.end), 3)

    return sorted(
        (replace(step, start=to_video_time(step.start), end=to_video_time(step.end)) for step in steps),
        key=lambda step: step.start,
    )


def _merge_windows(windows: Sequence[Window], steps_by_window: Sequence[list[Step]]) -> list[Step]:
    """Concatenates the windows' steps, merging each step that a window boundary split in two."""
    steps: list[Step] = []
    for window, window_steps in zip(windows, steps_by_window, strict=True):
        unfinished = [step for step in steps if step.end >= window.start - BOUNDARY_TOLERANCE_SECONDS]
        for step in window_steps:
            starts_at_boundary = step.start <= window.start + BOUNDARY_TOLERANCE_SECONDS
            if first_half := next(
                (earlier for earlier in unfinished if starts_at_boundary and _is_same_work(earlier, step)), None
            ):
                unfinished.remove(first_half)
                first_half.end = step.end
            else:
                steps.append(step)
    return steps


def _is_same_work(first: Step, second: Step) -> bool:
    has_same_action = first.action and (first.action, first.object) == (second.action, second.object)
    return first.hand == second.hand and bool(has_same_action or first.title.casefold() == second.title.casefold())


STAGES = {
    "direct": [
        Stage(
            name="direct",
            description="Writes the work in a video as timed steps.",
            function=_extract_steps,
            caption_function=captions.caption_steps,
        )
    ],
    "staged": [
        Stage(
            name="segmenter",
            description="Finds where each step starts and ends.",
            function=_detect_segments,
            caption_function=captions.detect_segments,
        ),
        Stage(
            name="observer",
            description="Observes hands, objects and positions.",
            function=_observe_segments,
            caption_function=captions.observe_segments,
        ),
        Stage(
            name="writer",
            description="Writes the steps from the observations.",
            function=_write_step_texts,
            caption_function=captions.merge_adjacent_steps,
        ),
    ],
}


def get_stages(agent: str) -> list[Stage]:
    if agent not in STAGES:
        raise InputError(f"There is no video agent {agent!r}.{suggest_name(agent, STAGES)}")
    return STAGES[agent]

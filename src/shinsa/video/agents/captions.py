"""Stages for a model that can only caption one image. Motion detection gives the times, and captions the text."""

import io
import re

from msgspec.structs import replace

from shinsa.core import Hand, Media, Step
from shinsa.core.steps import UNKNOWN
from shinsa.media.motion import find_active_spans
from shinsa.models.prompt import Prompt
from shinsa.video.agents.session import COST_WEIGHTS, VideoSession, map_concurrently

HAND_VISIBLE_QUESTION = "Is a human hand visible in this image? Answer yes or no."
ACTION_QUESTION = "What is the hand doing? Answer in one short sentence."
OBJECT_QUESTION = "What object is the hand touching? Answer with the name of the object only."
HAND_SIDE_QUESTION = "Is this the person's left hand or right hand? Answer with one word."

_ACTION_PHRASE = re.compile(r"\b(?:is|are) (\w+ing(?: (?:up|down|on|off|out|at|to))?)\b(.*)", re.IGNORECASE)
_ARTICLE = re.compile(r"^(?:a|an|the|some) ", re.IGNORECASE)
_AFTER_OBJECT = re.compile(r" (?:on|in|into|onto|with|from|to|over|at|near|and|that|which) |,")


async def detect_segments(session: VideoSession, _: list[Step]) -> list[Step]:
    spans = []
    for window in await session.list_windows():
        spans += find_active_spans(await session.scan_window(window), *window)
    return [Step(start, end, "Motion") for start, end in spans]


async def caption_steps(session: VideoSession, _: list[Step]) -> list[Step]:
    async def describe_span(span: Step) -> Step:
        return _parse_caption(
            span, await _ask_about_image(session, await _get_middle_frame(session, span), ACTION_QUESTION)
        )

    return await merge_adjacent_steps(
        session, await map_concurrently(describe_span, await detect_segments(session, []))
    )


async def observe_segments(session: VideoSession, segments: list[Step]) -> list[Step]:
    async def observe_span(span: Step) -> Step | None:
        image = await _get_middle_frame(session, span)
        # If no hand is visible, the model invents an answer to ACTION_QUESTION.
        if not (await _ask_about_image(session, image, HAND_VISIBLE_QUESTION)).lower().startswith("yes"):
            return None
        step = _parse_caption(span, await _ask_about_image(session, image, ACTION_QUESTION))
        if step.object == UNKNOWN:
            step.object = _extract_noun(await _ask_about_image(session, image, OBJECT_QUESTION))
        return replace(step, hand=await _identify_hand(session, image))

    return [step for step in await map_concurrently(observe_span, segments) if step]


async def merge_adjacent_steps(_: VideoSession, observed_steps: list[Step]) -> list[Step]:
    """Merges adjacent steps that have the same action and object."""
    steps: list[Step] = []
    for step in observed_steps:
        previous = steps[-1] if steps else None
        if previous and previous.end == step.start and (previous.action, previous.object) == (step.action, step.object):
            steps[-1] = replace(previous, end=step.end, hand=previous.hand if previous.hand == step.hand else "unknown")
        else:
            steps.append(step)
    return steps


async def _get_middle_frame(session: VideoSession, span: Step) -> Media:
    return (await session.select_frames(span.start, span.end, 1))[0].image


async def _ask_about_image(session: VideoSession, image: Media, question: str) -> str:
    text = (await session.model.generate(Prompt("", [image, question], expected_tokens=20), 1, COST_WEIGHTS)).samples[0]
    return re.split(r"\.(?:\s|$)|\n", text.strip(), maxsplit=1)[0] or UNKNOWN


def _parse_caption(span: Step, sentence: str) -> Step:
    match = _ACTION_PHRASE.search(sentence)
    action, remainder = (match[1].lower(), match[2]) if match else (UNKNOWN, "")
    title = f"{action.capitalize()}{remainder}" if match else sentence
    return Step(
        start=span.start,
        end=span.end,
        title=title,
        description=f"{sentence}.",
        hand="unknown",
        action=action,
        object=_extract_noun(remainder),
    )


def _extract_noun(phrase: str) -> str:
    noun = _ARTICLE.sub("", _AFTER_OBJECT.split(phrase, maxsplit=1)[0].strip()).lower()
    return UNKNOWN if noun in ("", "something", "object", "it", "nothing", "none") else noun


async def _identify_hand(session: VideoSession, image: Media) -> Hand:
    """Returns the hand only if the model names the opposite one in the mirrored image; otherwise it is guessing."""
    from PIL import Image, ImageOps

    ImageOps.mirror(Image.open(io.BytesIO(image.read() or b""))).save(mirrored := io.BytesIO(), "JPEG", quality=90)
    images = image, Media.from_bytes(mirrored.getvalue(), "image/jpeg")
    named_sides = [
        re.findall("left|right", (await _ask_about_image(session, variant, HAND_SIDE_QUESTION)).lower())
        for variant in images
    ]
    if named_sides == [["left"], ["right"]]:
        return "left"
    return "right" if named_sides == [["right"], ["left"]] else "unknown"

"""Reads ELAN's annotation format, EAF."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote
from xml.etree import ElementTree

from shinsa.core import InputError, Message
from shinsa.formats.step_files.videos import VideoSteps
from shinsa.formats.steps import get_field_name, parse_hand, read_step


@dataclass
class _Annotation:
    start: float
    end: float
    text: str


def read_elan(content: bytes, name: str) -> VideoSteps:
    """Reads the step tiers. An annotation of any other tier becomes a field of the steps that it overlaps."""
    try:
        root = ElementTree.fromstring(content)
        media = [element.attrib for element in root.iter("MEDIA_DESCRIPTOR")]
        video = next((item for item in media if not item.get("MIME_TYPE", "").startswith("audio")), {})
        tiers = _read_tiers(root, int(video.get("TIME_ORIGIN", 0)))
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(Message(t"{name}: not a readable ELAN file ({error!r}).")) from None
    parents = {tier.get("TIER_ID", ""): tier.get("PARENT_REF") for tier in root.iter("TIER")}
    step_tiers = _select_step_tiers([tier for tier in tiers if not parents[tier]], name)
    steps = []
    for step_tier in step_tiers:
        # A tier that depends on another step tier describes only that tier's steps.
        field_tiers = [
            tier for tier in tiers if tier not in step_tiers and parents[tier] not in set(step_tiers) - {step_tier}
        ]
        for number, annotation in enumerate(tiers[step_tier], 1):
            row: dict[str, Any] = {"hand": parse_hand(step_tier)}
            row |= {tier: text for tier in field_tiers if (text := _join_overlapping_texts(tiers[tier], annotation))}
            row |= {"start": annotation.start, "end": annotation.end, "title": annotation.text}
            steps.append(read_step(row, Message(t"{name}, tier {step_tier}, annotation {number}")))
    url = video.get("RELATIVE_MEDIA_URL") or video.get("MEDIA_URL", "")
    return VideoSteps(unquote(url).rpartition("/")[2], sorted(steps, key=lambda step: (step.start, step.end)))


def _read_tiers(root: ElementTree.Element, origin_ms: int) -> dict[str, list[_Annotation]]:
    """Returns each non-empty tier's annotations in time order, in seconds from the start of the video file."""
    slots = {slot.attrib["TIME_SLOT_ID"]: slot.get("TIME_VALUE") for slot in root.iter("TIME_SLOT")}
    times = {}
    last_time = "0"
    for slot_id, value in slots.items():
        last_time = value or last_time  # the slots of a subdivision may be unaligned
        times[slot_id] = (int(last_time) + origin_ms) / 1000
    ranges = {
        element.attrib["ANNOTATION_ID"]: [times[element.attrib[f"TIME_SLOT_REF{n}"]] for n in (1, 2)]
        for element in root.iter("ALIGNABLE_ANNOTATION")
    }
    references = {e.attrib["ANNOTATION_ID"]: e.attrib["ANNOTATION_REF"] for e in root.iter("REF_ANNOTATION")}
    tiers: dict[str, list[_Annotation]] = {}
    for tier in root.iter("TIER"):
        for element in tier.iterfind("ANNOTATION/*"):
            annotation_id = element.attrib["ANNOTATION_ID"]
            for _ in range(20):  # bounds a reference cycle
                annotation_id = references.get(annotation_id, annotation_id)
            if text := element.findtext("ANNOTATION_VALUE", "").strip():
                start, end = ranges[annotation_id]
                tiers.setdefault(tier.attrib["TIER_ID"], []).append(_Annotation(start, end, text))
    return {name: sorted(annotations, key=lambda item: item.start) for name, annotations in tiers.items()}


def _select_step_tiers(tiers: list[str], name: str) -> list[str]:
    selected = (
        [tier for tier in tiers if get_field_name(tier.removesuffix("s")) == "title"]
        or [tier for tier in tiers if parse_hand(tier) not in (None, "unknown")]
        or [tier for tier in tiers if get_field_name(tier.removesuffix("s")) in ("action", "description")][:1]
    )
    if not selected and len(tiers) > 1:
        raise InputError(Message(t"{name}: has several tiers: {', '.join(tiers)}. Rename the steps' tier to 'step'."))
    return selected or tiers


def _join_overlapping_texts(annotations: list[_Annotation], step: _Annotation) -> str:
    """Joins the annotations that overlap `step` for more than half of the shorter one's duration."""
    first_index = bisect_left(annotations, step.start, key=lambda item: item.end)
    last_index = bisect_left(annotations, step.end, key=lambda item: item.start)
    texts = (
        item.text
        for item in annotations[first_index:last_index]
        if 2 * (min(item.end, step.end) - max(item.start, step.start))
        > min(item.end - item.start, step.end - step.start)
    )
    return ", ".join(dict.fromkeys(texts))

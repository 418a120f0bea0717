"""A scripted substitute for a vision model. It detects objects by colour, and supports only the synthetic clips."""

import io
import json
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise
from operator import itemgetter
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from shinsa.core import Media, ModelSpec, to_json
from shinsa.core.steps import UNKNOWN
from shinsa.models.model import Model
from shinsa.models.pool import ModelPool
from shinsa.models.prompt import Prompt, Reply
from shinsa.video.agents import prompts

NAME = "scripted/pixel-rules"

_DOWNSCALE_FACTOR = 4
_MIN_BRIGHTNESS = 45
_MIDLINE_X, _REST_Y, _TRAY_Y = 290, 245, 115
"""In clip pixels: the x between the two hands, the y below which they rest, and the y of the tray's lower edge."""

# The range of hue in degrees, and of saturation in percent.
_SKIN = (12, 38, 25, 60)
_OBJECT_COLOURS = {
    "red block": (-15, 10, 65, 100),
    "blue block": (205, 235, 65, 100),
    "yellow dial": (42, 60, 75, 100),
    "green button": (120, 150, 65, 100),
}
_GREY = (195, 230, 5, 14)
_PLATE_AREA = 5000
_ACTIONS_BY_OBJECT = {"grey box": "hold", "yellow dial": "turn", "green button": "press"}
_JAPANESE = {
    "red block": "赤いブロック",
    "blue block": "青いブロック",
    "yellow dial": "黄色いダイヤル",
    "blue plate": "青いプレート",
    "grey box": "灰色の箱",
    "green button": "緑のボタン",
    "pick up": "持ち上げる",
    "put": "トレーに置く",
    "attach": "取り付ける",
    "turn": "回す",
    "press": "押す",
    "hold": "押さえる",
    "left": "左手",
    "right": "右手",
    "both": "両手",
}

Point = tuple[float, float]


class FrameObjects(NamedTuple):
    """The positions of the hands and objects detected in one frame."""

    time: float
    fingertips: dict[str, Point]
    """The fingertip position of each active hand."""
    objects: dict[str, Point]


class HandAction(NamedTuple):
    """What one hand does to one object."""

    hand: str
    action: str
    object: str


class PixelRules(Model):
    """A scripted model that answers the video agents' prompts from pixel colours."""

    def __init__(self) -> None:
        super().__init__(ModelSpec(NAME), ModelPool())

    async def generate(self, prompt: Prompt, samples: int = 1, purposes: Mapping[str, float] | None = None) -> Reply:
        is_japanese = "Write in Japanese" in prompt.system
        detections = [
            _detect_objects(str(label), part) for label, part in pairwise(prompt.parts) if isinstance(part, Media)
        ]
        reply: dict[str, Any]
        if prompt.schema == prompts.OBSERVATION_SCHEMA:
            actions = Counter(hand_action for pair in pairwise(detections) for hand_action in _detect_actions(*pair))
            title = str(prompt.parts[0]).casefold()
            title_actions = [
                hand_action for hand_action in actions if _build_fields(hand_action, is_japanese)["action"] in title
            ]
            hand_action = max(
                title_actions or actions, key=actions.__getitem__, default=HandAction(UNKNOWN, "hold", UNKNOWN)
            )
            reply = dict.fromkeys(("left_hand", "right_hand", "position"), UNKNOWN) | _build_fields(
                hand_action, is_japanese
            )
        elif detections:
            reply = {
                "steps": [
                    times | _add_texts(_build_fields(hand_action, is_japanese), is_japanese)
                    for times, hand_action in _detect_steps(detections)
                ]
            }
        else:
            reply = {key: _add_texts(note, is_japanese) for key, note in json.loads(str(prompt.parts[0])).items()}
        return Reply([to_json(reply)])


def _detect_objects(label: str, frame: Media) -> FrameObjects:
    image = Image.open(io.BytesIO(frame.read() or b"")).reduce(_DOWNSCALE_FACTOR).convert("HSV")
    hue, saturation, value = np.moveaxis(np.asarray(image, float), 2, 0)

    def find_points(colour: tuple[int, int, int, int]) -> list[Point]:
        """Returns the points within `colour`'s range, from top to bottom."""
        min_hue, max_hue, min_saturation, max_saturation = colour
        mask = ((hue * 360 / 255 - min_hue) % 360 <= max_hue - min_hue) & (value > _MIN_BRIGHTNESS)
        mask &= (saturation >= min_saturation * 2.55) & (saturation <= max_saturation * 2.55)
        # Erode the mask, because a blended edge between two colours may match a third.
        eroded = mask[:-1, :-1] & mask[1:, :-1] & mask[:-1, 1:] & mask[1:, 1:]
        return [(x * _DOWNSCALE_FACTOR, y * _DOWNSCALE_FACTOR) for y, x in np.argwhere(eroded).tolist()]

    skin = find_points(_SKIN)
    sides = {
        "left": [point for point in skin if point[0] < _MIDLINE_X],
        "right": [point for point in skin if point[0] >= _MIDLINE_X],
    }
    fingertips = {hand: points[0] for hand, points in sides.items() if len(points) > 60 and points[0][1] < _REST_Y}
    points_by_object = {name: points for name, colour in _OBJECT_COLOURS.items() if (points := find_points(colour))}
    if len(points_by_object.get("blue block", ())) * _DOWNSCALE_FACTOR**2 > _PLATE_AREA:
        points_by_object["blue plate"] = points_by_object.pop("blue block")
    if "yellow dial" in points_by_object and (edge := sorted(find_points(_GREY))[:20]):
        points_by_object["grey box"] = edge
    objects = {
        name: (fmean(x for x, _ in points), fmean(y for _, y in points)) for name, points in points_by_object.items()
    }
    return FrameObjects(float(re.findall(r"[\d.]+", label)[0]), fingertips, objects)


def _detect_actions(previous: FrameObjects, current: FrameObjects) -> list[HandAction]:
    """Returns the action of each hand between two consecutive frames."""
    fingertips = previous.fingertips | current.fingertips
    actions = []
    if (
        len(current.fingertips) == 2
        and math.dist(*current.fingertips.values()) < 150
        and "red block" in current.objects
    ):
        return [HandAction("both", "attach", "red block")]
    for hand in sorted(fingertips, reverse=True):
        distances = {name: math.dist(fingertips[hand], point) for name, point in current.objects.items()}
        object_name = min(distances, key=distances.__getitem__, default=UNKNOWN)
        is_still = (
            hand in previous.fingertips
            and hand in current.fingertips
            and math.dist(previous.fingertips[hand], fingertips[hand]) < 5
        )
        if object_name == UNKNOWN or distances[object_name] > (90 if is_still else 150):
            actions += [HandAction(hand, "hold", UNKNOWN)] * is_still
        elif object_name in _ACTIONS_BY_OBJECT:
            actions.append(HandAction(hand, _ACTIONS_BY_OBJECT[object_name], object_name))
        else:
            y, y_before = (
                current.objects[object_name][1],
                previous.objects.get(object_name, current.objects[object_name])[1],
            )
            actions.append(HandAction(hand, "put" if y < _TRAY_Y or y < y_before - 20 else "pick up", object_name))
    return actions


def _detect_steps(detections: Sequence[FrameObjects]) -> list[tuple[dict[str, float], HandAction]]:
    """Returns the time range of each action that lasts for at least two frame intervals."""
    intervals = [
        (previous.time, current.time, _detect_actions(previous, current)) for previous, current in pairwise(detections)
    ]
    steps = []
    for hand_action in dict.fromkeys(hand_action for _, _, actions in intervals for hand_action in actions):
        for is_active, run in groupby(
            [(hand_action in actions, start, end) for start, end, actions in intervals], itemgetter(0)
        ):
            if is_active and len(spans := list(run)) > 1:
                steps.append(({"start": spans[0][1], "end": spans[-1][2]}, hand_action))
    return steps


def _build_fields(hand_action: HandAction, is_japanese: bool) -> dict[str, str]:
    translations = _JAPANESE if is_japanese else {}
    action, object_name = (translations.get(word) or word for word in (hand_action.action, hand_action.object))
    return {"hand": hand_action.hand, "action": action, "object": object_name}


def _add_texts(step: dict[str, Any], is_japanese: bool) -> dict[str, Any]:
    hand, action, object_name = step["hand"], step["action"], step["object"]
    if is_japanese:
        title = f"{'何か' if object_name == UNKNOWN else object_name}を{action}"
        description = f"{_JAPANESE[hand]}で{title}。" if hand in _JAPANESE else ""
    else:
        title = f"{action.capitalize()} {'something' if object_name == UNKNOWN else f'the {object_name}'}"
        title += " on the tray" if action == "put" else ""
        description = {UNKNOWN: "", "both": f"{title} with both hands."}.get(hand, f"{title} with the {hand} hand.")
    return step | {"title": title, "description": description}

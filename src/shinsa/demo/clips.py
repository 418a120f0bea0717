"""Renders synthetic work videos from the scenes below, so that their ground truth is exact."""

from bisect import bisect_right
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageDraw

from shinsa.core import Hand, InputError, Step, suggest_name, to_json
from shinsa.demo import workbench
from shinsa.formats.steps import write_steps
from shinsa.media.encoder import encode_video

FPS = 10
CASES_FILE_NAME = "synthetic_clips.jsonl"
PROMPTS = {"en": "Write the work in this video as steps.", "ja": "この動画の作業を手順に書き起こしてください。"}

Track = list[tuple[float, ...]]
"""Keyframes in time order: time, x, y, angle, and for a hand also grip and point."""


@dataclass(frozen=True)
class Scene:
    """The animation tracks and reference steps of one clip."""

    seconds: float
    objects: list[tuple[workbench.ObjectRenderer, Track]]
    left: Track
    right: Track
    steps: list[tuple[float, float, Hand, str, str]]
    """Start, end, hand, then `title|description|action|object` in English and in Japanese."""


def _rest_pose(time: float, side: int) -> tuple[float, ...]:
    return time, 320 + 215 * side, 268, -14 * side, 0, 0


def _hold_pose(time: float, x: float, y: float, side: int, grip: float = 1, turn: float = 0) -> tuple[float, ...]:
    return time, x, y, -24 * side + turn, grip, 0


L, R = -1, 1
RED, BLUE = (
    workbench.make_brick_renderer(3, 2, "#dc2f26", "#7e120d"),
    workbench.make_brick_renderer(3, 2, "#2563d9", "#10306f"),
)
PLATE = workbench.make_brick_renderer(6, 3, "#2563d9", "#10306f")

# fmt: off
SCENES = {
    "pickup": Scene(
        seconds=10.5,
        objects=[
            (workbench.draw_tray, [(0, 320, 65, 0)]),
            (RED, [(1.8, 470, 170, 0), (2.5, 440, 200, 0), (3.8, 365, 65, 0)]),
            (BLUE, [(6.8, 170, 170, 0), (7.5, 200, 200, 0), (8.8, 275, 65, 0)]),
        ],
        left=[
            _rest_pose(5.5, L), _hold_pose(6.5, 170, 170, L, 0), _hold_pose(6.8, 170, 170, L),
            _hold_pose(7.5, 200, 200, L), _hold_pose(8.8, 275, 65, L), _hold_pose(9.1, 275, 65, L, 0),
            _rest_pose(10, L),
        ],
        right=[
            _rest_pose(0.5, R), _hold_pose(1.5, 470, 170, R, 0), _hold_pose(1.8, 470, 170, R),
            _hold_pose(2.5, 440, 200, R), _hold_pose(3.8, 365, 65, R), _hold_pose(4.1, 365, 65, R, 0),
            _rest_pose(5, R),
        ],
        steps=[
            (0.5, 2.5, "right",
             "Pick up the red block|Pick up the red block from the right of the mat.|pick up|red block",
             "赤いブロックを持ち上げる|マットの右側にある赤いブロックを持ち上げる。|持ち上げる|赤いブロック"),
            (2.5, 5, "right",
             "Put the red block on the tray|Put the red block on the right half of the white tray.|put|red block",
             "赤いブロックをトレーに置く|赤いブロックを白いトレーの右半分に置く。|置く|赤いブロック"),
            (5.5, 7.5, "left",
             "Pick up the blue block|Pick up the blue block from the left of the mat.|pick up|blue block",
             "青いブロックを持ち上げる|マットの左側にある青いブロックを持ち上げる。|持ち上げる|青いブロック"),
            (7.5, 10, "left",
             "Put the blue block on the tray|Put the blue block on the left half of the white tray.|put|blue block",
             "青いブロックをトレーに置く|青いブロックを白いトレーの左半分に置く。|置く|青いブロック"),
        ],
    ),
    "assembly": Scene(
        seconds=12,
        objects=[
            (workbench.draw_tray, [(0, 320, 65, 0)]),
            (PLATE, [(1.8, 120, 140, 0), (3, 240, 200, 0), (6, 240, 200, 0), (7, 310, 195, 0), (9, 310, 195, 0),
                     (10.3, 320, 65, 0)]),
            (RED, [(4.3, 520, 140, 0), (5.5, 430, 188, 0), (6, 430, 188, 0), (7, 334, 183, 0), (9, 334, 183, 0),
                   (10.3, 344, 53, 0)]),
        ],
        left=[
            _rest_pose(0.5, L), _hold_pose(1.5, 75, 150, L, 0), _hold_pose(1.8, 75, 150, L),
            _hold_pose(3, 195, 210, L), _hold_pose(6, 195, 210, L), _hold_pose(7, 265, 205, L),
            _hold_pose(9, 265, 205, L), _hold_pose(10.3, 275, 75, L), _hold_pose(10.6, 275, 75, L, 0),
            _rest_pose(11.5, L),
        ],
        right=[
            _rest_pose(3, R), _hold_pose(4, 535, 142, R, 0), _hold_pose(4.3, 535, 142, R),
            _hold_pose(5.5, 445, 190, R), _hold_pose(6, 445, 190, R), _hold_pose(7, 349, 185, R),
            _hold_pose(7.4, 345, 174, R), _hold_pose(7.7, 349, 185, R, 0), _rest_pose(8.5, R),
        ],
        steps=[
            (0.5, 3, "left",
             "Pick up the blue plate|Pick up the blue plate and bring it to the centre.|pick up|blue plate",
             "青いプレートを持ち上げる|青いプレートを持ち上げて中央に寄せる。|持ち上げる|青いプレート"),
            (3, 5.5, "right",
             "Pick up the red block|Pick up the red block and bring it beside the plate.|pick up|red block",
             "赤いブロックを持ち上げる|赤いブロックを持ち上げてプレートの横に寄せる。|持ち上げる|赤いブロック"),
            (6, 8.5, "both",
             "Attach the red block to the plate|Hold the plate in the left hand and press the block on with the right."
             "|attach|red block",
             "赤いブロックをプレートに取り付ける|左手でプレートを持ち、右手でブロックを押し込む。|取り付ける|赤いブロック"),
            (9, 11.5, "left",
             "Put the plate on the tray|Put the plate, with the block on it, on the white tray.|put|blue plate",
             "プレートをトレーに置く|ブロックの付いたプレートを白いトレーに置く。|置く|青いプレート"),
        ],
    ),
    "rotation": Scene(
        seconds=10,
        objects=[
            (workbench.draw_control_box, [(0, 320, 130, 0)]),
            (workbench.draw_dial, [(3.3, 310, 130, 0), (4.7, 310, 130, 60)]),
            (workbench.draw_button, [(0, 412, 130, 0)]),
        ],
        left=[
            _rest_pose(0.5, L), _hold_pose(1.4, 200, 150, L, 0), _hold_pose(1.7, 200, 150, L),
            _hold_pose(8.5, 200, 150, L), _rest_pose(9.5, L),
        ],
        right=[
            _rest_pose(2, R), _hold_pose(3, 310, 130, R, 0, -26), _hold_pose(3.3, 310, 130, R, 1, -26),
            _hold_pose(4.7, 310, 130, R, 1, 34), _hold_pose(5, 310, 130, R, 0, 34), _hold_pose(5.5, 400, 225, R, 0),
            _hold_pose(6, 400, 225, R, 0), (6.9, 434, 140, -24, 0, 1), (7.2, 430, 126, -24, 0, 1),
            (7.6, 434, 140, -24, 0, 1), _rest_pose(8.5, R),
        ],
        steps=[
            (0.5, 9.5, "left",
             "Hold the grey box|Hold the grey box steady by its left edge.|hold|grey box",
             "灰色の箱を押さえる|灰色の箱の左端を押さえて固定する。|押さえる|灰色の箱"),
            (2, 5.5, "right",
             "Turn the yellow dial|Turn the yellow dial clockwise by two marks.|turn|yellow dial",
             "黄色いダイヤルを回す|黄色いダイヤルを時計回りに2目盛り回す。|回す|黄色いダイヤル"),
            (6, 8.5, "right",
             "Press the green button|Press the green button with the index finger.|press|green button",
             "緑のボタンを押す|人差し指で緑のボタンを押す。|押す|緑のボタン"),
        ],
    ),
}
# fmt: on


def render(folder: Path, language: str = "en") -> Path:
    """Writes each scene to `folder`, well lit and in shadow, and returns the path of their JSONL cases.

    Existing clips are not overwritten. Raises InputError if `language` is not `en` or `ja`, or if writing fails.
    """
    if language not in PROMPTS:
        raise InputError(f"language must be en or ja; got {language!r}.{suggest_name(language, PROMPTS)}")
    rows = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, scene in SCENES.items():
            for variant, tags in ((name, ["synthetic"]), (f"{name}_shadow", ["synthetic", "shadow"])):
                if not (path := folder / f"synthetic_{variant}.mp4").exists():
                    path.write_bytes(encode_scene(scene, in_shadow="shadow" in tags))
                steps = write_steps(build_reference_steps(scene, language))
                row = {"id": path.stem, "prompt": PROMPTS[language], "video": path.name, "reference_steps": steps}
                rows.append(to_json(row | {"tags": tags}) + "\n")
        (folder / CASES_FILE_NAME).write_text("".join(rows), encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write the clips to {folder}: {error.strerror}.") from None
    return folder / CASES_FILE_NAME


def build_reference_steps(scene: Scene, language: str) -> list[Step]:
    steps = []
    for start, end, hand, english, japanese in scene.steps:
        title, description, action, object_name = (japanese if language == "ja" else english).split("|")
        steps.append(
            Step(
                start=float(start),
                end=float(end),
                title=title,
                description=description,
                hand=hand,
                action=action,
                object=object_name,
            )
        )
    return steps


def encode_scene(scene: Scene, in_shadow: bool = False) -> bytes:
    background = workbench.draw_background()
    frames = (_draw_frame(scene, number / FPS, background.copy()) for number in range(round(scene.seconds * FPS)))
    return encode_video(map(workbench.make_shadow_filter(), frames) if in_shadow else frames, FPS)


def _draw_frame(scene: Scene, time: float, image: Image.Image) -> Image.Image:
    canvas = ImageDraw.Draw(image)
    for draw_object, track in scene.objects:
        x, y, angle = _interpolate_pose(track, time)
        draw_object(workbench.Pen(canvas, x, y, angle))
    for side, track in ((L, scene.left), (R, scene.right)):
        x, y, angle, grip, point = _interpolate_pose(track, time)
        workbench.draw_hand(workbench.Pen(canvas, x, y, angle, side), grip, point)
    return image


def _interpolate_pose(track: Track, time: float) -> list[float]:
    """Interpolates `track` at `time` with smoothstep easing."""
    index = bisect_right([pose[0] for pose in track], time)
    before, after = track[max(index - 1, 0)], track[min(index, len(track) - 1)]
    fraction = (time - before[0]) / (after[0] - before[0]) if before is not after else 0
    eased = fraction * fraction * (3 - 2 * fraction)
    return [a + (b - a) * eased for a, b in zip(before[1:], after[1:], strict=True)]

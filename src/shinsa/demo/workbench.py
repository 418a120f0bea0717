"""Draws a workbench from above, as the worker sees it: the left hand comes from the lower left."""

import math
from collections.abc import Callable

from PIL import Image, ImageChops, ImageDraw, ImageFilter

WIDTH, HEIGHT = 640, 360
SKIN, SKIN_EDGE, NAIL, SLEEVE = "#ebb892", "#a9714b", "#f8dcc8", "#33465e"


class Pen:
    """Draws in an object's local coordinates, rotated clockwise by `angle` degrees, and mirrored if `flip` is -1."""

    def __init__(self, canvas: ImageDraw.ImageDraw, x: float, y: float, angle: float = 0, flip: int = 1) -> None:
        self._canvas, self._x, self._y, self._flip = canvas, x, y, flip
        self._cos, self._sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))

    def _transform_point(self, x: float, y: float) -> tuple[float, float]:
        x *= self._flip
        return self._x + x * self._cos - y * self._sin, self._y + x * self._sin + y * self._cos

    def draw_rectangle(self, left: float, top: float, right: float, bottom: float, fill: str, edge: str) -> None:
        corners = [
            self._transform_point(left, top),
            self._transform_point(right, top),
            self._transform_point(right, bottom),
            self._transform_point(left, bottom),
        ]
        self._canvas.polygon(corners, fill)
        self._canvas.line([*corners, corners[0]], edge, 2)

    def draw_circle(self, x: float, y: float, radius: float, fill: str, edge: str | None = None) -> None:
        self._canvas.circle(self._transform_point(x, y), radius, fill, edge, 2)

    def draw_capsule(self, x: float, y: float, to_x: float, to_y: float, radius: float, fill: str) -> None:
        self._canvas.line([self._transform_point(x, y), self._transform_point(to_x, to_y)], fill, round(2 * radius))
        self.draw_circle(x, y, radius - 0.5, fill)
        self.draw_circle(to_x, to_y, radius - 0.5, fill)


ObjectRenderer = Callable[[Pen], None]


def make_brick_renderer(columns: int, rows: int, fill: str, edge: str) -> ObjectRenderer:
    def draw_brick(pen: Pen) -> None:
        pen.draw_rectangle(-12 * columns, -12 * rows, 12 * columns, 12 * rows, fill, edge)
        for column in range(columns):
            for row in range(rows):
                pen.draw_circle(24 * column - 12 * columns + 12, 24 * row - 12 * rows + 12, 7, fill, edge)

    return draw_brick


def draw_tray(pen: Pen) -> None:
    pen.draw_rectangle(-100, -48, 100, 48, "#d5d8dc", "#6b7178")
    pen.draw_rectangle(-91, -39, 91, 39, "#f4f5f6", "#a7adb4")


def draw_control_box(pen: Pen) -> None:
    pen.draw_rectangle(-140, -70, 140, 70, "#9aa1a9", "#4b5158")
    for x, y in ((-128, -58), (128, -58), (-128, 58), (128, 58)):
        pen.draw_circle(x, y, 5, "#d9dde1", "#4b5158")
    for angle in range(0, 360, 30):
        pen.draw_circle(-10 + 54 * math.sin(math.radians(angle)), 54 * math.cos(math.radians(angle)), 2, "#22262a")


def draw_dial(pen: Pen) -> None:
    pen.draw_circle(0, 0, 44, "#f3c614", "#7d6400")
    pen.draw_rectangle(-7, -42, 7, 42, "#d9ab00", "#7d6400")
    pen.draw_capsule(0, -38, 0, -16, 3, "#1b1b1b")


def draw_button(pen: Pen) -> None:
    pen.draw_circle(0, 0, 24, "#30353a")
    pen.draw_circle(0, 0, 19, "#22b24c", "#0d5a24")


def draw_hand(pen: Pen, grip: float, point: float) -> None:
    """Draws the back of a right hand with its fingertips at the origin. `grip` and `point` are in [0, 1]."""
    bones: list[tuple[float, ...]] = [
        (0, 72, 0, 82, 27.0),
        (2, 95, 4, 130, 19.0),
        (-20, 84, -46 + 12 * grip, 46 - 20 * grip, 8.0),
    ]
    for finger, (x, length) in enumerate(((-19.0, 50), (-6.0, 56), (7.0, 51), (20.0, 40))):
        curl = 14 * grip + (38 * point if finger else -4 * point)
        bones.append((x, 60, x * (1.5 - 0.5 * max(grip, point)), 54 - length + curl, 6.5))
    for margin, colour in ((2, SKIN_EDGE), (0, SKIN)):
        for x, y, to_x, to_y, radius in bones:
            pen.draw_capsule(x, y, to_x, to_y, radius + margin, colour)
    for _, _, x, y, _ in bones[2:]:
        pen.draw_circle(x, y + 1, 4, NAIL)
    pen.draw_rectangle(-24, 128, 32, 460, SLEEVE, "#1c2837")


def draw_background() -> Image.Image:
    image = Image.new("RGB", (WIDTH, HEIGHT), "#5f9478")
    canvas = ImageDraw.Draw(image)
    for x in range(0, WIDTH, 40):
        canvas.line([(x, 0), (x, HEIGHT)], "#8fb8a2")
        canvas.line([(0, x), (WIDTH, x)], "#8fb8a2")
    return image


def make_shadow_filter() -> Callable[[Image.Image], Image.Image]:
    """Returns a filter that dims a frame and casts the worker's shadow over the hands."""
    light = Image.new("RGB", (WIDTH, HEIGHT), (96, 96, 104))
    ImageDraw.Draw(light).ellipse((90, 30, 550, 560), (58, 58, 66))
    light = light.filter(ImageFilter.GaussianBlur(30))
    return lambda image: ImageChops.multiply(image, light)

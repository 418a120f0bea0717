"""Limits on the number and the size of a request's images."""

import base64
import io
import random

import pytest
from PIL import Image
from support.model_calls import ModelCaller
from support.model_server import ModelServer, build_error_response
from support.provider_servers import AnthropicServer

from shinsa.core import Media, ModelError
from shinsa.models.images import parse_image_limit, shrink_image, tile_images
from shinsa.models.limits.failures import classify_response
from shinsa.models.prompt import Prompt


def encode_image(image):
    image.save(file := io.BytesIO(), "PNG")
    return Media.from_bytes(file.getvalue(), "image/png")


def build_frame_prompt(count, size=(64, 48)):
    frames = [encode_image(Image.new("RGB", size, (7 * index, 0, 0))) for index in range(count)]
    return Prompt("", [part for index, frame in enumerate(frames) for part in (f"\n{index} s:", frame)])


def count_sent_images(request):
    return sum(part["type"] == "image_url" for part in request["messages"][0]["content"])


@pytest.mark.parametrize(
    ("message", "limit"),
    [
        ("At most 5 image(s) may be provided in one request.", 5),
        ("Too many images provided. This model supports up to 5 images", 5),
        ("Total number of images exceeds the maximum allowed of 8.", 8),
        ("Too many images in request: 32 images provided, but llama-3.2-11b supports a maximum of 10.", 10),
        ("Too many images", 16),
        ("At most 0 image(s) may be provided in one request.", None),
        ("image exceeds 5 MB maximum", None),
    ],
)
def test_image_limit_is_parsed_from_error(message, limit):
    assert parse_image_limit(classify_response(400, message), 32) == limit


@pytest.mark.parametrize(("max_images", "expected_counts"), [(None, [32, 5, 5]), (4, [4, 4])])
def test_images_over_limit_are_tiled(max_images, expected_counts):
    rejection = build_error_response(400, "At most 5 image(s) may be provided in one request.")
    with ModelServer(lambda request: rejection if count_sent_images(request) > 5 else None) as server:
        ModelCaller(server, max_images=max_images).ask_sequentially([build_frame_prompt(32)] * 2)
    assert [*map(count_sent_images, server.requests)] == expected_counts
    assert "31 s: [tile 32]" in server.requests[-1]["messages"][0]["content"][0]["text"]


def test_grid_contains_each_image_in_order():
    grid = Image.open(tile_images(build_frame_prompt(4), 1).parts[-1].open())
    reds = [grid.getpixel((x, y))[0] for y in (56, 136) for x in (32, 100)]
    assert reds == pytest.approx([0, 7, 14, 21], abs=3)
    with pytest.raises(ModelError, match="17 images"):
        tile_images(build_frame_prompt(17), 1)


@pytest.mark.parametrize(("count", "width", "expected_width"), [(1, 9000, 8000), (1, 2500, 2500), (21, 2500, 2000)])
def test_claude_images_are_downscaled_to_limit(count, width, expected_width):
    with AnthropicServer() as server:
        ModelCaller(server, "anthropic/x").ask(build_frame_prompt(count, (width, 20)))
    data = server.requests[0]["messages"][0]["content"][-1]["source"]["data"]
    assert Image.open(io.BytesIO(base64.b64decode(data))).width == expected_width


def test_image_is_shrunk_to_byte_limit():
    noise = encode_image(Image.frombytes("RGB", (300, 300), random.Random(0).randbytes(270_000)))
    assert shrink_image(noise, 8000, 20_000).size <= 20_000

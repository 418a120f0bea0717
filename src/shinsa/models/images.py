"""Fits a prompt's images to a provider's limits on their number, dimensions and size."""

import io
import math
import re
from itertools import batched
from typing import TYPE_CHECKING

from msgspec.structs import replace

from shinsa.core import Media, Message, ModelError, describe_error
from shinsa.models.limits.failures import Failure, FailureKind
from shinsa.models.prompt import Prompt

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_TILES_PER_GRID = 16
"""With more tiles, each would be too small to show detail."""
GRID_SIDE = 2000
LABEL_HEIGHT = 32
JPEG_QUALITY = 88

_COUNT_ERROR = r"too many|too much|at most|maximum|exceed|more than|up to|only (one|a single|1)\b"
_SIZE_ERROR = r"pixel|dimension|resolution|\bsize\b|bytes|\d ?[KM]i?B\b|token"


def is_image(part: str | Media) -> bool:
    return isinstance(part, Media) and part.mime_type.startswith("image/")


def count_images(prompt: Prompt) -> int:
    return sum(map(is_image, prompt.parts))


def parse_image_limit(failure: Failure, image_count: int) -> int | None:
    """Returns the image limit if `failure` rejects a request for having `image_count` images, or else None."""
    is_rejection = failure.is_rejection or failure.kind is FailureKind.REQUEST_TOO_LARGE
    if image_count < 2 or not is_rejection or failure.mentions(_SIZE_ERROR):
        return None
    if not (failure.mentions(r"\bimages?\b") and failure.mentions(_COUNT_ERROR)):
        return None
    message = str(failure).partition(": ")[2][:600]
    numbers = [int(number) for number in re.findall(r"(?<![\w.-])\d{1,6}(?![\w-]|\.\d)", message)]
    return max((number for number in numbers if number < image_count), default=image_count // 2) or None


def tile_images(prompt: Prompt, max_images: int) -> Prompt:
    """Returns `prompt` with its images combined into at most `max_images` grids. The text refers to each tile."""
    image_count = count_images(prompt)
    if image_count <= max_images:
        return prompt
    if (tiles_per_grid := math.ceil(image_count / max_images)) > MAX_TILES_PER_GRID:
        raise ModelError(
            Message(
                t"The request has {image_count} images, but the model accepts {max_images}, "
                t"and at most {MAX_TILES_PER_GRID} are tiled into one."
            )
        )
    parts = list(prompt.parts)
    images = [(index, part) for index, part in enumerate(parts) if isinstance(part, Media) and is_image(part)]
    grids: list[Media] = []
    for group in batched(enumerate(images, 1), tiles_per_grid, strict=False):
        grids.append(_draw_grid({number: media for number, (_, media) in group}))
        for number, (index, _) in group:
            parts[index] = f" [tile {number}] "
    explanation = "\nEach [tile N] above is the picture under the number N in the following images.\n"
    return replace(prompt, parts=[*parts, explanation, *grids])


def shrink_image(media: Media, max_side: int, max_bytes: int) -> Media:
    """Returns `media`, or a smaller JPEG copy if it exceeds `max_side` pixels on a side or `max_bytes`."""
    from PIL import Image

    if (data := media.read()) is None:
        return media
    try:
        if max(Image.open(io.BytesIO(data)).size) <= max_side and len(data) <= max_bytes:
            return media
    except OSError, Image.DecompressionBombError:
        return media  # The provider reports an invalid image.
    image = decode_image(media)
    image.thumbnail((max_side, max_side))
    while ((copy := _encode_jpeg(image)).size or 0) > max_bytes and min(image.size) > 1:
        image = image.resize((image.width * 2 // 3, image.height * 2 // 3))
    return copy


def decode_image(media: Media) -> Image:
    """Returns the upright RGB image, with transparent areas in white. Raises ModelError if it cannot be decoded."""
    from PIL import Image, ImageOps

    if (data := media.read()) is None:
        raise ModelError(
            Message(t"The image {media.uri} is given only by its URL, so it cannot be decoded. Provide the file.")
        )
    try:
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")
    except (OSError, Image.DecompressionBombError) as error:
        raise ModelError(
            Message(t"The image {media.uri or media.digest} cannot be decoded: {describe_error(error)}")
        ) from None


def _draw_grid(images: dict[int, Media]) -> Media:
    from PIL import Image, ImageDraw

    column_count = math.ceil(math.sqrt(len(images)))
    tiles = {}
    for number, media in images.items():
        tiles[number] = decode_image(media)
        tiles[number].thumbnail((GRID_SIDE // column_count - 4, GRID_SIDE // column_count - LABEL_HEIGHT))
    width = max(2 * LABEL_HEIGHT, *(tile.width + 4 for tile in tiles.values()))
    height = max(tile.height for tile in tiles.values()) + LABEL_HEIGHT
    grid = Image.new("RGB", (column_count * width, math.ceil(len(tiles) / column_count) * height), "white")
    for index, (number, tile) in enumerate(tiles.items()):
        left, top = index % column_count * width, index // column_count * height
        ImageDraw.Draw(grid).text((left + 2, top), str(number), fill="black", font_size=LABEL_HEIGHT - 6)
        grid.paste(tile, (left, top + LABEL_HEIGHT))
    return _encode_jpeg(grid)


def _encode_jpeg(image: Image) -> Media:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=JPEG_QUALITY)
    return Media.from_bytes(file.getvalue(), "image/jpeg")

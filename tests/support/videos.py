"""Builds test videos: synthetic, phone-style and degraded."""

import random
from fractions import Fraction

import av
from PIL import Image, ImageDraw, ImageFilter

from shinsa.core import Media


def load_video_media(path):
    return Media.from_file(path, "video/mp4", uri=str(path))


def write_video(path, images, fps=10, codec="libx264", times=None, options=None, prepare=None, container=None):
    """Writes `images` as a video. `times` gives each image's time in seconds, for a variable frame rate."""
    defaults = {"libx264": {"preset": "veryfast"}, "libx265": {"x265-params": "log-level=none"}}.get(codec, {})
    with av.open(str(path), "w", options=container) as output:
        stream = output.add_stream(codec, fps, defaults | (options or {}))
        time_base = Fraction(1, 1000 if times else fps)
        stream.cctx.time_base = time_base
        for number, image in enumerate(images):
            if not number:
                stream.cctx.width, stream.cctx.height = image.size
                if prepare:
                    prepare(stream)
            frame = av.VideoFrame.from_image(image)
            frame.pts, frame.time_base = round(times[number] * 1000) if times else number, time_base
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return load_video_media(path)


def draw_number(number):
    """Returns an image that encodes `number` as ten black or white bars."""
    image = Image.new("RGB", (160, 64))
    for bit in range(10):
        if number >> bit & 1:
            ImageDraw.Draw(image).rectangle((16 * bit, 0, 16 * bit + 15, 63), "white")
    return image


def read_number(image):
    grey = image.convert("L")
    return sum(1 << bit for bit in range(10) if grey.getpixel((16 * bit + 8, 32)) > 128)


def darken(image, _number=0):
    return image.point(lambda level: level // 4)


def blur(image, _number=0):
    return image.filter(ImageFilter.GaussianBlur(image.width / 160))


def shake(image, number):
    rng = random.Random(number)
    margin = image.width // 50
    x, y = (margin + rng.randint(-margin, margin) for _ in "xy")
    return image.crop((x, y, x + image.width - 2 * margin, y + image.height - 2 * margin))


def write_degraded_video(source, path, transform):
    with av.open(str(source)) as container:
        fps = round(float(container.streams.video[0].average_rate))
        frames = (transform(frame.to_image(), number) for number, frame in enumerate(container.decode(video=0)))
        return write_video(path, frames, fps, options={"preset": "ultrafast"})

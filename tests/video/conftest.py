import pytest
from PIL import Image
from support.videos import darken, write_video


@pytest.fixture(scope="session")
def video_directory(tmp_path_factory):
    """Ten seconds in which a square moves from 1 to 4 s and from 6 to 9 s. The second half of `work` is dim."""
    directory = tmp_path_factory.mktemp("videos")

    def draw_frame(number):
        image = Image.new("RGB", (192, 108), "white")
        left = 3 * (min(max(number, 10), 40) + min(max(number, 60), 90) - 70)
        image.paste("red", (left, 30, left + 12, 80))
        return image

    write_video(directory / "work.mp4", (darken(draw_frame(n)) if n >= 62 else draw_frame(n) for n in range(100)))
    write_video(directory / "dark.mp4", (darken(draw_frame(n)) for n in range(100)))
    write_video(directory / "long.mp4", (draw_frame(n % 100) for n in range(150)), fps=1)
    (directory / "broken.mp4").write_bytes(b"not a video")
    return directory

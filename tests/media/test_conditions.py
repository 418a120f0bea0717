import pytest
from PIL import Image
from support.videos import blur, darken, load_video_media, shake, write_degraded_video, write_video

from shinsa.media.conditions import detect_conditions


def test_real_clips_are_normal_unless_camera_swings(shared):
    tags = {clip.name: detect_conditions(load_video_media(clip)) for clip in (shared / "data/video").glob("*.mp4")}
    # Its head-mounted camera swings between the floor and the wall.
    assert tags.pop("assembly_table.mp4", ["shaky"]) == ["shaky"]
    assert tags == {name: ["normal"] for name in tags}


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (darken, ["dark"]),
        (blur, ["blurred"]),
        (shake, ["shaky"]),
        (lambda image, number: darken(shake(image, number)), ["dark", "shaky"]),
    ],
)
def test_degraded_copy_gets_only_matching_conditions(shared, tmp_path, transform, expected):
    def resize_and_transform(image, number):
        return transform(image.resize((400, 224)), number)

    assert (
        detect_conditions(
            write_degraded_video(shared / "data/video/cook_16f733.mp4", tmp_path / "a.mp4", resize_and_transform)
        )
        == expected
    )


def test_steady_pan_is_not_shaky_and_conditions_apply_per_range(tmp_path):
    background = Image.effect_noise((150, 20), 80).resize((1200, 160), Image.Resampling.NEAREST).convert("RGB")
    images = [background.crop((12 * n, 0, 12 * n + 256, 160)) for n in range(60)]
    video = write_video(tmp_path / "a.mp4", images[:45] + list(map(darken, images[45:])))
    assert detect_conditions(video) == detect_conditions(video, 0, 4) == ["normal"]
    assert detect_conditions(video, 4.5, 6) == detect_conditions(video, 5, 5) == ["dark"]


def test_blank_video_is_not_blurred(tmp_path):
    assert detect_conditions(write_video(tmp_path / "a.mp4", [Image.new("RGB", (64, 48), "black")] * 12)) == ["dark"]

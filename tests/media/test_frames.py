import io
import tracemalloc
import wave

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support.videos import draw_number, load_video_media, read_number, write_video

from shinsa.core import InputError, Media
from shinsa.formats.media_files import MediaResolver
from shinsa.media import frames, probe_video, sample_frames
from shinsa.media.encoder import encode_video, extract_clip
from shinsa.media.frames import Shot, scan_shots, select_shot_frames
from shinsa.media.motion import find_active_spans
from shinsa.store.blobs import Codec


def open_image(frame):
    return Image.open(io.BytesIO(frame.image.read()))


def write_numbered_video(path, count=60, **options):
    return write_video(path, map(draw_number, range(count)), **options)


@pytest.mark.parametrize(
    ("name", "codec", "codec_name"),
    [
        ("a.mp4", "libx264", "h264"),
        ("a.mov", "libx265", "hevc"),
        ("a.webm", "libvpx-vp9", "vp9"),
        ("a.mkv", "libx264", "h264"),
        ("a.mts", "libx264", "h264"),
        ("a.avi", "mpeg4", "mpeg4"),
    ],
)
def test_sampled_frame_matches_its_timestamp(tmp_path, name, codec, codec_name):
    video = write_numbered_video(tmp_path / name, codec=codec, options={"g": "12"})
    info = probe_video(video)
    assert (info.duration, info.fps, info.width, info.height, info.codec) == (6, 10, 160, 64, codec_name)
    for count, start, end in [(7, None, None), (3, 3.3, 4.9), (1, 0, 0.1), (1, 5.9, 99), (60, None, None)]:
        sampled = sample_frames(video, count, start, end)
        assert len(sampled) == count
        assert all((start or 0) <= frame.time < (end or 6) for frame in sampled)
        assert [read_number(open_image(frame)) for frame in sampled] == [round(frame.time * 10) for frame in sampled]


def test_variable_frame_rate_preserves_timestamps(tmp_path):
    times = [n / 50 for n in range(40)] + [2, 5, 9]
    video = write_numbered_video(tmp_path / "a.mp4", len(times), times=times)
    sampled = sample_frames(video, 12)
    assert len(sampled) == 12
    assert [frame.time for frame in sampled] == [times[read_number(open_image(frame))] for frame in sampled]
    assert [frame.time for frame in sample_frames(video, 4, 6, 7)] == [5]


def test_duration_is_read_without_header(tmp_path):
    video = write_numbered_video(tmp_path / "a.webm", 30, codec="libvpx", container={"live": "1"})
    assert probe_video(video).duration == pytest.approx(3, abs=0.11)
    assert read_number(open_image(sample_frames(video, 1, 2.5, 2.55)[0])) == 25


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_frames_follow_display_rotation_and_mirroring(tmp_path, degrees, mirrored):
    stored = Image.new("RGB", (96, 48))
    stored.paste("white", (0, 0, 32, 16))
    video = write_video(tmp_path / "a.mov", [stored] * 2, prepare=lambda s: s.set_display_rotation(degrees, mirrored))
    expected = stored.rotate(degrees, expand=True)
    expected = expected.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirrored else expected
    actual = open_image(sample_frames(video, 1)[0])
    assert actual.size == expected.size == (probe_video(video).width, probe_video(video).height)
    assert np.abs(np.asarray(actual, float) - np.asarray(expected, float)).mean() < 3


def test_sampling_is_denser_where_image_changes(tmp_path):
    video = write_video(tmp_path / "a.mp4", (draw_number(n * 37 % 1024 if 60 <= n < 80 else 0) for n in range(100)))
    times = [frame.time for frame in sample_frames(video, 10)]
    assert sum(6 <= time < 8.3 for time in times) >= 5
    assert times[0] < 2
    [(start, end)] = find_active_spans(scan_shots(video, 20), 0, 10)
    assert (start, end) == pytest.approx((6, 8), abs=0.3)


def test_long_video_is_sampled_at_key_frames(tmp_path):
    video = write_numbered_video(tmp_path / "a.mp4", 1000, options={"x264-params": "keyint=50:scenecut=0"})
    sampled = sample_frames(video, 8)
    assert len(sampled) == 8
    assert all(read_number(open_image(frame)) == frame.time * 10 and frame.time % 5 == 0 for frame in sampled)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=50), st.integers(1, 60))
def test_selected_frames_are_distinct_and_ordered(changes, count):
    times = [
        frame.time for frame in select_shot_frames([Shot(n, b"", change) for n, change in enumerate(changes)], count)
    ]
    assert times == sorted(set(times))
    assert len(times) == min(count, len(changes))


def test_cache_is_keyed_by_content_and_survives_corruption(tmp_path, monkeypatch):
    video, cache = write_numbered_video(tmp_path / "a.mp4"), tmp_path / "cache"
    first = sample_frames(video, 4, cache=cache)
    next(cache.glob("*/*")).write_bytes(b"\x93junk")
    assert sample_frames(video, 4, cache=cache) == first
    monkeypatch.setattr(frames, "decode_images", None)
    assert sample_frames(Media.from_bytes(video.read(), "video/mp4"), 4, cache=cache) == first


def test_unusable_file_error_gives_reason(tmp_path):
    write_numbered_video(tmp_path / "good.mp4", 200)
    with av.open(str(tmp_path / "voice.mp4"), "w") as output:
        stream = output.add_stream("aac", 16000, layout="mono")
        output.mux([*stream.encode(generate_tone(1)), *stream.encode(None)])
    with wave.open(str(tmp_path / "wave.mp4"), "wb") as wave_file:
        wave_file.setparams((1, 2, 8000, 0, "NONE", ""))
    contents = {
        "empty.mp4": b"",
        "list.mp4": f"#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\n{tmp_path}/good.mp4\n#EXT-X-ENDLIST\n".encode(),
        "concat.mp4": b"ffconcat version 1.0\nfile good.mp4\n",
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    for name in (*contents, "wave.mp4"):
        with pytest.raises(InputError, match=f"^{name}: is damaged, truncated, or not a video"):
            probe_video(load_video_media(tmp_path / name))
    with pytest.raises(InputError, match=r"voice.mp4: has an audio stream but no video stream"):
        probe_video(load_video_media(tmp_path / "voice.mp4"))
    with pytest.raises(InputError, match="does not fetch"):
        probe_video(Media("video/mp4", uri="gs://bucket/a.mp4"))
    with pytest.raises(InputError, match=r"exceeds the duration \(20 s\)"):
        sample_frames(load_video_media(tmp_path / "good.mp4"), 1, 21)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
def test_file_with_shift_jis_metadata_opens(tmp_path, suffix):
    def set_titles(stream):
        stream.container.metadata["title"] = stream.metadata["title"] = stream.metadata["handler_name"] = "PLACEHOLDR"

    path = tmp_path / f"camera.{suffix}"
    content = write_video(path, map(draw_number, range(20)), prepare=set_titles).read()
    assert b"PLACEHOLDR" in content
    path.write_bytes(content.replace(b"PLACEHOLDR", "組み立て中".encode("cp932")))
    assert probe_video(load_video_media(path)).width == 160
    assert len(sample_frames(load_video_media(path), 2)) == 2


def generate_tone(seconds):
    samples = np.sin(np.arange(16000 * seconds, dtype=np.float32) / 8)[None]
    frame = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
    frame.sample_rate = 16000
    return frame


def test_clip_starts_at_zero_and_keeps_audio():
    video = Media.from_bytes(encode_video(map(draw_number, range(80)), 10, [generate_tone(8)]), "video/mp4")
    clip = extract_clip(video, 3, 6)
    assert [read_number(open_image(frame)) for frame in sample_frames(clip, 6)] == [30, 35, 40, 45, 50, 55]
    with av.open(clip.open()) as container:
        assert sum(frame.samples for frame in container.decode(audio=0)) / 16000 == pytest.approx(3, abs=0.2)


def test_large_file_is_streamed_to_blob_store(tmp_path):
    with (tmp_path / "large.mp4").open("wb") as file:
        file.truncate(30_000_000)
    codec = Codec(tmp_path / "blobs")
    tracemalloc.start()
    stored = codec.load(codec.dump(MediaResolver(tmp_path, []).read("large.mp4", "video")), Media)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert stored.size == 30_000_000
    assert peak < 5_000_000

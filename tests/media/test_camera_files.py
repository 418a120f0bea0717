"""Concatenated, truncated and corrupt recordings, and recordings with one key frame."""

import asyncio
import io

import av
import numpy as np
import pytest
from PIL import Image
from support.videos import draw_number, load_video_media, read_number, write_video

import shinsa
from shinsa.core import Case, InputError, Media, Turn, Verdict
from shinsa.formats.media_files import MediaResolver
from shinsa.judge.video_input import Clip, VideoPreprocessor
from shinsa.media import decoder, probe_video, sample_frames
from shinsa.media.encoder import encode_video, extract_clip
from shinsa.models.prompt import Prompt
from shinsa.video.metrics.step_support import StepSupport


def read_numbers(frames):
    return [read_number(Image.open(io.BytesIO(frame.image.read()))) for frame in frames]


def write_noise_video(path, codec):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 48, 64, 3), np.uint8)
    container = {"movflags": "faststart"} if path.suffix == ".mp4" else None
    return write_video(path, map(Image.fromarray, pixels), codec=codec, options={"g": "10"}, container=container)


@pytest.mark.parametrize("name", ["00001.MTS", "a.m2ts"])
def test_transport_stream_is_video(tmp_path, name):
    (tmp_path / name).touch()
    assert MediaResolver(tmp_path, []).read(name, "video").is_video


@pytest.mark.parametrize(
    ("suffix", "codec", "start_times"),
    [
        ("mts", "libx264", [0, 0, 0]),
        ("m2ts", "libx264", [500, 0, 900]),
        ("mts", "mpeg2video", [1, 2, 0]),
    ],
)
def test_concatenated_recordings_keep_duration_and_order(tmp_path, suffix, codec, start_times):
    content = b"".join(
        write_video(
            tmp_path / f"{index}.{suffix}",
            map(draw_number, range(20 * index, 20 * index + 20)),
            codec=codec,
            options={"g": "8"},
            container={"output_ts_offset": str(start_time)},
        ).read()
        for index, start_time in enumerate(start_times)
    )
    video = Media.from_bytes(content, "video/mp2t")
    assert probe_video(video).duration == 6
    assert read_numbers(sample_frames(video, 10, 1.5, 2.5)) == list(range(15, 25))
    assert read_numbers(sample_frames(video, 20, 4, 6)) == list(range(40, 60))
    sampled = sample_frames(video, 3)
    assert read_numbers(sampled) == [round(frame.time * 10) for frame in sampled]


def test_clip_of_concatenated_recordings_keeps_audio():
    tone = av.AudioFrame.from_ndarray(np.sin(np.arange(48000, dtype=np.float32) / 8)[None], "fltp", "mono")
    tone.sample_rate = 16000
    source, recording = encode_video(map(draw_number, range(30)), 10, [tone]), io.BytesIO()
    with av.open(io.BytesIO(source)) as container, av.open(recording, "w", "mpegts") as output:
        streams = [output.add_stream_from_template(stream) for stream in container.streams]
        for packet in container.demux():
            if packet.size:
                packet.stream = streams[packet.stream_index]
                output.mux(packet)
    clip = extract_clip(Media.from_bytes(recording.getvalue() * 2, "video/mp2t"), 2, 5)
    with av.open(clip.open()) as container:
        assert sum(frame.samples for frame in container.decode(audio=0)) / 16000 == pytest.approx(3, abs=0.3)


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.mts", "libx264"), ("a.avi", "mpeg4"), ("a.wmv", "wmv2")],
)
def test_truncated_or_corrupt_file_is_rejected(tmp_path, name, codec):
    video = write_noise_video(tmp_path / name, codec)
    assert len(sample_frames(video, 40)) == 40
    content = video.read()
    middle, length = len(content) // 2, len(content) // 8
    for damaged_content in (
        content[:middle],
        content[: len(content) * 9 // 10],
        content[:middle] + bytes(length) + content[middle + length :],
    ):
        (tmp_path / name).write_bytes(damaged_content)
        with pytest.raises(InputError, match=f"^{name}: is truncated or corrupt"):
            sample_frames(load_video_media(tmp_path / name), 40)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "mpeg4"), ("a.mkv", "mpeg4"), ("a.avi", "mpeg4"), ("a.wmv", "wmv2")]
)
def test_concatenation_of_other_formats_is_rejected(tmp_path, name, codec):
    content = write_video(tmp_path / name, map(draw_number, range(5)), codec=codec).read()
    with pytest.raises(InputError, match="several concatenated files"):
        probe_video(Media.from_bytes(content * 2, "video/mp4"))


@pytest.mark.slow
@pytest.mark.parametrize("has_agent", [False, True])
def test_truncated_video_makes_only_its_case_inconclusive(tmp_path, has_agent):
    content = write_noise_video(tmp_path / "complete.mkv", "libx264").read()
    (tmp_path / "truncated.mkv").write_bytes(content[: len(content) // 2])
    fields = {"prompt": "Steps?", "reference": "Lift"} | ({} if has_agent else {"response": "Turn"})
    rows = [{"video": str(tmp_path / name), **fields} for name in ("truncated.mkv", "complete.mkv")]
    agent = (lambda prompt, media: "Turn") if has_agent else None
    run = shinsa.evaluate(rows, ["exact_match"], agent=agent, allow_media=[tmp_path])
    assert [case.status for case in run.cases] == ["inconclusive", "failed"]
    assert "truncated.mkv: is truncated or corrupt" in run.cases[0].scores["exact_match"].reason


def test_open_gop_is_not_reported_as_corrupt(tmp_path):
    options = {"x264-params": "open-gop=1:keyint=8:scenecut=0:bframes=3:b-adapt=0"}
    video = write_video(tmp_path / "a.mts", map(draw_number, range(30)), options=options)
    for number in (7, 8, 15, 17, 29):
        assert read_numbers(sample_frames(video, 1, number / 10, number / 10 + 0.05)) == [number]


def test_consecutive_ranges_decode_each_frame_once(tmp_path, monkeypatch):
    options = {"x264-params": "keyint=infinite:scenecut=0"}
    video = write_video(tmp_path / "a.mp4", map(draw_number, range(100)), options=options)
    decoded_frames = []
    monkeypatch.setattr(decoder, "_MAX_RESTART_FRAMES", 50)
    monkeypatch.setattr(decoder, "is_damaged", lambda frame: decoded_frames.append(frame.pts))
    for start in range(10):
        assert read_numbers(sample_frames(video, 10, start, start + 1)) == list(range(start * 10, start * 10 + 10))
    assert len(decoded_frames) == 100
    assert read_numbers(sample_frames(video, 1, 0.5, 0.55)) == [5]


@pytest.mark.parametrize(
    ("start", "end", "expected_text"),
    [
        (6, 7, "5.0 s (outside the interval: recorded 1 s before it"),
        (4, 6, "\n5.0 s:"),
        (9, 20, "interval ends at 20 s"),
    ],
)
def test_judge_is_told_when_frames_do_not_match_interval(tmp_path, start, end, expected_text):
    video = write_video(tmp_path / "a.mp4", map(draw_number, range(4)), times=[0, 1, 5, 9])
    prompt = Prompt(system="", parts=[Clip(video, start, end, 4)])
    converted = asyncio.run(VideoPreprocessor(None).convert_videos(prompt, native=False))
    assert expected_text in "".join(part for part in converted.parts if isinstance(part, str))


def test_steps_are_judged_in_time_order_and_reported_in_given_order(tmp_path):
    video = write_video(tmp_path / "a.mp4", map(draw_number, range(20)))
    response = '[{"start": 1, "end": 2, "title": "Turn"}, {"start": 0, "end": 1, "title": "Lift"}]'
    case = Case(id="a", turns=[Turn(prompt="Steps?", media=[video], response=response)])
    metric = StepSupport(judge_model_options={"judge_model": "openai/judge"})
    questions = metric.build_checks(case)
    assert [question.text for question in questions] == ["Lift", "Turn"]
    verdicts = [Verdict(id=question.id, text=question.text, value=1.0, label="supported") for question in questions]
    assert [verdict.text for verdict in metric.compute_score(case, verdicts).verdicts] == ["Turn", "Lift"]

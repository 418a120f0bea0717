"""Tests both agents against scripted servers, which ignore the frames: only requests and parsing are checked."""

import asyncio
import base64
import io
import json
import os

import numpy as np
import pytest
from PIL import Image
from support.judging import judge_server, read_json, run_cli, write_rows
from support.model_server import build_error_response, fill_schema, get_request_schema, get_request_text
from support.provider_servers import GeminiServer

import shinsa
from shinsa.core import InputError, Media, ModelError, ModelSpec, Price, Step
from shinsa.formats.steps import read_steps
from shinsa.media import probe_video
from shinsa.models.providers import local
from shinsa.video import make_agent
from shinsa.video.agents import captions

MODEL = "openai/scripted"
LIFT = {"start": 1, "end": 4, "title": "Lift the lid", "description": "Lift it.", "hand": "left", "action": "lift"}


def generate_reply(request):
    properties = get_request_schema(request)["properties"]
    if "steps" in properties:
        return {"steps": [LIFT | {"start": 6, "end": 10.4, "title": "Second"}, LIFT | {"object": "lid"}]}
    if "left_hand" in properties:
        observation = (
            {"hand": "unknown", "object": "不明"} if "Second" in get_request_text(request) else {"hand": "right"}
        )
        return fill_schema(get_request_schema(request)) | {"action": "turn", "object": "knob"} | observation
    return {key: {"title": f"Written {key}", "description": "Words.", "hand": "both", "end": 99} for key in properties}


def count_images(request):
    content = request["messages"][-1]["content"]
    return 0 if isinstance(content, str) else sum(part["type"] == "image_url" for part in content)


def test_direct_sends_timestamped_frames_and_user_request(video_directory):
    with judge_server(generate_reply) as server:
        steps = shinsa.analyze_video(video_directory / "work.mp4", model=MODEL, prompt="部品Aは赤い板です").steps
    assert [(s.start, s.end, s.object) for s in steps] == [(1, 4, "lid"), (6, 10, "unknown")]
    [request] = server.requests
    assert count_images(request) == get_request_text(request).count(" s:") == 20
    assert "Write in Japanese" in get_request_text(request) and "部品Aは赤い板です" in get_request_text(request)


def test_in_staged_only_the_observer_decides_hands_and_objects(video_directory):
    with judge_server(generate_reply) as server:
        steps = shinsa.analyze_video(video_directory / "work.mp4", "staged", MODEL).steps
    assert steps == [
        Step(1, 4, "Written step_1", "Words.", "right", "turn", "knob"),
        Step(6, 10, "Written step_2", "Words.", "unknown", "turn", "unknown"),
    ]
    assert list(map(count_images, server.requests)) == [20, 8, 8, 0]


def test_long_video_is_split_into_windows_and_boundary_steps_are_merged(video_directory):
    def window_reply(_):
        return {
            "steps": [LIFT | {"start": 0, "end": 5}, LIFT | {"start": 9, "end": 12}, LIFT | {"start": 45, "end": 50}]
        }

    with judge_server(window_reply) as server:
        steps = shinsa.analyze_video(video_directory / "long.mp4", model=MODEL).steps
    assert list(map(count_images, server.requests)) == [40] * 3
    expected = [(0, 5), (9, 12), (45, 55), (59, 62), (95, 105), (109, 112), (145, 150)]
    assert [(step.start, step.end) for step in steps] == expected


def test_times_outside_clip_are_retried_then_rejected(video_directory):
    with judge_server(lambda _: {"steps": [LIFT | {"end": 105}]}) as server, pytest.raises(ModelError, match="105 s"):
        shinsa.analyze_video(video_directory / "work.mp4", model=MODEL)
    assert "the clip lasts 10.0 s" in get_request_text(server.requests[-1])


def test_gemini_receives_original_video_or_window_clips(video_directory):
    with GeminiServer(lambda _: {"steps": [LIFT]}) as server:
        os.environ.update(GOOGLE_GEMINI_BASE_URL=server.url, GOOGLE_API_KEY="scripted-key")
        for name in ("work.mp4", "long.mp4"):
            shinsa.analyze_video(video_directory / name, model="gemini-2.5-flash")
    blobs = [request["contents"][0]["parts"][0]["inlineData"] for request in server.requests]
    original, *windows = (Media.from_bytes(base64.urlsafe_b64decode(blob["data"]), "video/mp4") for blob in blobs)
    assert original.read() == (video_directory / "work.mp4").read_bytes()
    assert [probe_video(window_reply).duration for window_reply in windows] == [50] * 3


@pytest.mark.parametrize(
    ("sides", "hands"), [(["Left.", "right hand"], ["left", "right"]), (["left", "left"], ["unknown"] * 2)]
)
def test_caption_only_model_gets_single_frame_questions_for_each_motion_span(video_directory, sides, hands):
    def answer(request):
        if (question := get_request_text(request)) == captions.HAND_SIDE_QUESTION:
            url = request["messages"][-1]["content"][0]["image_url"]["url"]
            row = np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("L"))[54]
            return sides[int(row.argmin() > len(row) / 2)]
        return {
            captions.HAND_VISIBLE_QUESTION: "Yes.",
            captions.ACTION_QUESTION: "The hand is picking up a red block from a mat.",
        }[question]

    with judge_server(answer) as server:
        analysis = shinsa.analyze_video(video_directory / "dark.mp4", "staged", "openai/SmolVLM")
    assert [(round(step.start), round(step.end)) for step in analysis.steps] == [(1, 4), (6, 9)]
    assert {(s.title, s.action, s.object) for s in analysis.steps} == {
        ("Picking up a red block from a mat", "picking up", "red block")
    }
    assert [step.hand for step in analysis.steps] == hands
    assert analysis.manual.warnings == ["captions"]
    assert all(count_images(request) == 1 and not get_request_schema(request) for request in server.requests)


def test_api_key_alone_does_not_select_a_remote_model(video_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(local, "LIBRARIES", ("a_library_that_is_not_installed",))
    os.environ["GOOGLE_API_KEY"] = "scripted-key"
    rows = write_rows(tmp_path / "rows.jsonl", [{"video": str(video_directory / "work.mp4")}])
    for command in (
        ("video", "analyze", video_directory / "work.mp4"),
        ("eval", "shinsa.video:staged", rows, "--allow-media", video_directory),
    ):
        result = run_cli(*command)
        assert result.exit_code == 2
        assert "pip install 'shinsa[local]'" in result.output and "SHINSA_VIDEO_MODEL" in result.output


def test_eval_tags_conditions_records_agent_cost_and_continues_after_corrupt_file(video_directory):
    rows = [
        {"id": name, "prompt": "Steps?", "video": str(video_directory / f"{name}.mp4")}
        for name in ("work", "dark", "broken")
    ]
    rows += [{"id": "none", "prompt": "Steps?"}, rows[1] | {"id": "own", "tags": ["shaky"]}]
    agent = make_agent("staged", ModelSpec(MODEL, price=Price(1, 2)))
    with judge_server(generate_reply) as server:
        run = shinsa.evaluate(rows, ["token_usage_v1"], agent=agent, allow_media=[video_directory])
    cases = {result.case.id: result.case for result in shinsa.load_run(run.id).cases}
    assert [case.tags for case in cases.values()] == [["normal"], ["dark"], [], [], ["shaky"]]
    assert cases["broken"].fault.startswith("broken.mp4: is damaged") and "one video" in cases["none"].fault
    work_case = cases["work"]
    assert [step.title for step in read_steps(work_case.response, "answer")] == ["Written step_1", "Written step_2"]
    assert [info.name for info in work_case.agents] == ["staged", "segmenter", "observer", "writer"]
    [spend] = run.record.spend
    assert (spend.purpose, spend.calls, len(server.requests)) == ("agent", 12, 12)
    assert spend.usage.total == 3 * work_case.turns[0].usage.total
    assert spend.cost == pytest.approx((spend.usage.input + 2 * spend.usage.output) / 1e6)


def test_invalid_api_key_stops_run_and_resume_completes_it(video_directory, tmp_path):
    os.environ["SHINSA_VIDEO_MODEL"] = MODEL
    rows = write_rows(tmp_path / "rows.jsonl", [{"video": str(video_directory / "work.mp4")}])
    flags = ("--allow-media", video_directory, "--metric", "token_usage_v1=1000")
    with judge_server(lambda _: build_error_response(401, "Bad key")):
        assert run_cli("eval", "shinsa.video:direct", rows, *flags).exit_code == 3
    with judge_server(generate_reply):
        assert run_cli("resume", "last", "--json", tmp_path / "out.json").exit_code == 0
    assert read_json(tmp_path / "out.json")["summary"]["token_usage_v1"]["scored"] == 1


def test_scoring_recorded_answers_adds_condition_tags(video_directory):
    run = shinsa.evaluate(
        [{"video": str(video_directory / "dark.mp4"), "response": "a", "reference": "a"}],
        ["exact_match"],
        allow_media=[video_directory],
    )
    assert shinsa.load_run(run.id).cases[0].case.tags == ["dark"]


def test_adk_runner_accepts_inline_bytes_and_rejects_file_uri(video_directory):
    from google.adk.runners import InMemoryRunner
    from google.genai.types import Content, Part

    async def run_agent(part):
        runner = InMemoryRunner(make_agent("direct", MODEL))
        session = await runner.session_service.create_session(app_name=runner.app_name, user_id="u")
        events = runner.run_async(user_id="u", session_id=session.id, new_message=Content(role="user", parts=[part]))
        return json.loads([event async for event in events][-1].content.parts[0].text)

    video = video_directory / "work.mp4"
    with judge_server(generate_reply):
        assert (
            len(asyncio.run(run_agent(Part.from_bytes(data=video.read_bytes(), mime_type="video/mp4")))["steps"]) == 2
        )
        with pytest.raises(shinsa.ShinsaError, match="does not fetch"):
            asyncio.run(run_agent(Part.from_uri(file_uri=video.as_uri(), mime_type="video/mp4")))


def test_unknown_agent_kind_and_language_are_rejected():
    with pytest.raises(InputError, match="Did you mean 'staged'"):
        make_agent("stage")
    with pytest.raises(InputError, match="'fr'"):
        make_agent("direct", language="fr")

"""Tests the images and video sent to a scripted judge, and the metrics that use them."""

import base64
import io
import json
import os
import re
from pathlib import Path

import pytest
from PIL import Image
from support.judging import (
    JUDGE,
    NO_CHECK,
    judge_server,
    make_rubric_script,
    make_verdict_script,
    parse_judge_record,
    read_json,
    run_cli,
    write_rows,
)
from support.model_server import build_error_response, fill_schema, get_request_schema, get_request_text
from support.provider_servers import GeminiServer
from support.videos import draw_number, read_number, write_video

import shinsa
from shinsa import metrics as m
from shinsa.judge import video_input

STEPS = [
    {"start": 0, "end": 2, "title": "Lift the lid", "hand": "left", "object": "unknown"},
    {"start": 2, "end": 4, "title": "ねじを締める"},
    {"start": 4, "end": 6, "title": "Close the lid"},
]
AXES = ["work_accuracy", "work_detail", "work_chronology", "work_conciseness"]


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """Six seconds, in which each frame shows its time in tenths."""
    return str(write_video(tmp_path_factory.mktemp("clip") / "work.mp4", map(draw_number, range(60))).path)


def read_frame_times(request):
    """Returns, for each attachment, each frame's timestamp label and the time drawn in the frame itself."""
    content = request["messages"][-1]["content"]
    attachments = []
    for text, image in zip(content[::2], content[1::2], strict=False) if isinstance(content, list) else ():
        attachments += [[]] if re.search(r"attachment \d+:", text["text"]) else []
        frame = Image.open(io.BytesIO(base64.b64decode(image["image_url"]["url"].partition(",")[2])))
        timestamp = re.search(r"([\d.]+) s:$", text["text"])
        attachments[-1].append((timestamp and float(timestamp[1]), read_number(frame) / 10))
    return attachments


def list_judge_requests(server):
    """Returns the server's requests, except the provider's one-token probe for image support."""
    return [
        request for request in server.requests if 1 not in map(request.get, ("max_tokens", "max_completion_tokens"))
    ]


def evaluate_with_judge(rows, *metrics, script=None, **options):
    with judge_server(script) as server:
        return shinsa.evaluate(rows, metrics or None, judge=JUDGE, votes=1, **options), list_judge_requests(server)


def test_judge_and_rubric_writer_receive_timestamped_frames(clip):
    run, requests = evaluate_with_judge(
        [{"prompt": "What happens?", "video": clip, "response": "Bars."}], "general_quality", "safety"
    )
    assert (run.status, len(requests)) == ("passed", 2)
    for request in requests:
        [frames] = read_frame_times(request)
        assert len(frames) == 9 and all(timestamp == drawn_time for timestamp, drawn_time in frames)
        assert frames[0][0] < 1 and frames[-1][0] > 5


def test_each_step_gets_frames_of_its_own_interval_and_no_ground_truth(clip):
    row = {"video": clip, "steps": STEPS, "reference_steps": [STEPS[0] | {"title": "SECRET"}], "context": "Lid: part 7"}
    _, [request] = evaluate_with_judge([row], "step_support")
    for step, frames in zip(STEPS, read_frame_times(request), strict=True):
        assert len(frames) == 4 and all(step["start"] <= drawn_time < step["end"] for _, drawn_time in frames)
    record = parse_judge_record(request)
    assert record["evidence"] == {"context": ["Lid: part 7"]} and "SECRET" not in get_request_text(request)
    assert record["questions"]["q1"]["hand"] == "left" and "unknown" not in json.dumps(record)


def test_cannot_tell_is_undecided_and_names_required_evidence(clip):
    def reply(request):
        verdicts = zip(("q1", "q2", "q3"), ("supported", "needs_light", "contradicted"), strict=True)
        return {key: {"quote": "0.5 s, 3.5 s", "reason": "Seen.", "verdict": verdict} for key, verdict in verdicts}

    score = (
        evaluate_with_judge([{"video": clip, "steps": STEPS}], "step_support", script=reply)[0]
        .cases[0]
        .scores["step_support"]
    )
    assert (score.value, score.status) == (pytest.approx(2 / 3), "failed")
    assert [verdict.label for verdict in score.verdicts] == ["supported", "cannot_tell", "contradicted"]
    assert [verdict.status for verdict in score.verdicts] == ["passed", "undecided", "failed"]
    assert score.details["steps"][1] == {"verdict": "cannot_tell", "times": [3.5], "needs": "light"}
    assert "“ねじを締める” (2–4 s) needs more light" in score.reason


@pytest.mark.parametrize(("threshold", "status"), [(1, "undecided"), (0.6, "passed")])
def test_cannot_tell_leaves_the_score_undecided_only_if_the_threshold_depends_on_it(clip, threshold, status):
    script = make_verdict_script(lambda question, _: "needs_angle" if question["text"] == "Lift the lid" else None)
    run, _ = evaluate_with_judge([{"video": clip, "steps": STEPS}], m.StepSupport(threshold=threshold), script=script)
    assert run.cases[0].scores["step_support"].status == status


def test_step_after_video_end_is_contradicted_and_unparsable_steps_fail(clip):
    rows = [{"video": clip, "steps": [{"start": 50, "end": 55, "title": "Late"}]}, {"video": clip, "response": "Work."}]
    late, prose = (case.scores["step_support"] for case in evaluate_with_judge(rows, "step_support")[0].cases)
    assert (late.value, late.verdicts[0].label, late.verdicts[0].by) == (0, "contradicted", "code")
    assert prose.status == "failed" and "no list of steps" in prose.reason


def test_a_long_video_and_many_steps_keep_each_request_small(tmp_path):
    video = write_video(tmp_path / "long.mp4", map(draw_number, range(600)), fps=1)
    steps = [{"start": 50 * n, "end": 50 * n + 50, "title": f"Step {n}"} for n in range(12)]
    run, requests = evaluate_with_judge([{"video": str(video.path), "steps": steps}])
    assert sorted(sum(map(len, read_frame_times(request))) for request in requests) == [video_input.MAX_FRAMES] * 4
    assert len(run.cases[0].scores["step_support"].verdicts) == 12


def test_work_quality_reports_each_axis_and_their_mean_from_one_request(clip, tmp_path):
    grades = {"accuracy": "5", "detail": "2", "chronology": "4", "conciseness": "3"}
    data = write_rows(tmp_path / "rows.jsonl", [{"video": clip, "steps": STEPS, "reference_steps": STEPS[:1]}])
    flags = ["--metric", "work_quality", "--judge", JUDGE, "--votes", 1, "--allow-media", Path(clip).parent]
    with judge_server(make_verdict_script(lambda question, _: grades[question["text"]])) as server:
        result = run_cli("score", data, *flags, "--json", tmp_path / "out.json", "--html", tmp_path / "out.html")
    means = {name: summary["mean"] for name, summary in read_json(tmp_path / "out.json")["summary"].items()}
    assert means == dict(zip(["work_quality", *AXES], [3.5, 5, 2, 4, 3], strict=True))
    assert result.exit_code == 0
    assert all(axis in result.output and axis in (tmp_path / "out.html").read_text("utf-8") for axis in AXES)
    [request] = list_judge_requests(server)
    assert (
        len(parse_judge_record(request)["questions"]) == 4
        and parse_judge_record(request)["evidence"]["true_steps"] == STEPS[:1]
    )


def test_work_quality_needs_a_video_or_ground_truth(clip):
    rows = [
        {"video": clip, "response": "Prose."},
        {"steps": STEPS, "reference_steps": STEPS},
        {"prompt": "?", "response": "x"},
    ]
    run, _ = evaluate_with_judge(rows, "work_quality")
    assert [case.scores["work_quality"].value for case in run.cases] == [5, 5, None]


def test_unchanged_rerun_is_fully_cached_and_dry_run_counts_frame_tokens(clip, tmp_path, monkeypatch):
    data = write_rows(tmp_path / "rows.jsonl", [{"video": clip, "steps": STEPS}])
    command = ["score", data, "--judge", JUDGE, "--allow-media", "/"]
    with judge_server() as server:
        estimate = run_cli(*command, "--dry-run").output
        assert not server.requests
        assert max(int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*", estimate)) > 21 * 1100
        assert run_cli(*command).exit_code == 0
        server.requests.clear()
        monkeypatch.delattr(video_input, "sample_frames")
        assert run_cli(*command).exit_code == 0
        assert not server.requests


def test_corrupt_video_affects_only_its_case(clip, tmp_path):
    (broken := tmp_path / "broken.mp4").write_bytes(b"not a video")
    rows = [{"video": str(path), "steps": STEPS} for path in (broken, "https://example.invalid/a.mp4", clip)]
    run, requests = evaluate_with_judge(rows)
    assert [case.status for case in run.cases] == ["inconclusive", "inconclusive", "passed"]
    assert "broken.mp4: is damaged" in run.cases[0].scores["work_quality"].reason
    assert "does not fetch videos" in run.cases[1].scores["step_support"].reason
    assert len(requests) == 2


def test_judge_without_image_support_gives_error_score(clip):
    def reject_images(request):
        return (
            build_error_response(400, "This model does not support image input.")
            if "image_url" in json.dumps(request)
            else None
        )

    scores = (
        evaluate_with_judge([{"video": clip, "steps": STEPS}], "work_quality", "step_support", script=reject_images)[0]
        .cases[0]
        .scores
    )
    assert {(score.status, score.value) for score in scores.values()} == {("error", None)}
    assert "does not support image" in scores["step_support"].reason


def test_gemini_receives_native_video_within_duration_limit(clip, tmp_path, monkeypatch):
    def list_sent_mime_types(video):
        with GeminiServer() as server:
            os.environ.update(GOOGLE_GEMINI_BASE_URL=server.url, GOOGLE_API_KEY="key")
            run = shinsa.evaluate([{"video": video, "response": "x"}], ["work_quality"], judge="gemini-2.5-flash")
        assert run.status == "passed"
        return re.findall(r'"((?:video|image)/[\w-]+)"', json.dumps(server.requests))

    assert list_sent_mime_types(clip) == list_sent_mime_types("gs://bucket/work.mp4") == ["video/mp4"]
    assert list_sent_mime_types(
        str(write_video(tmp_path / "camera.avi", map(draw_number, range(20)), codec="mpeg4").path)
    ) == ["video/mp4"]
    monkeypatch.setattr(video_input, "MAX_NATIVE_SECONDS", 5)
    assert list_sent_mime_types(clip) == ["image/jpeg"] * 9


def test_a_batch_file_has_frames_even_for_gemini_and_its_answers_finish_the_run(clip, tmp_path):
    run = shinsa.evaluate([{"video": clip, "steps": STEPS}], judge="gemini-2.5-flash", votes=1, batch=tmp_path / "out")
    lines = [json.loads(line) for line in next((tmp_path / "out").iterdir()).read_text("utf-8").splitlines()]
    assert sorted(sum(map(len, read_frame_times(line["body"]))) for line in lines) == [9, 12]
    answers = [
        {
            "custom_id": line["custom_id"],
            "response": {
                "body": {
                    "choices": [{"message": {"content": json.dumps(fill_schema(get_request_schema(line["body"])))}}]
                }
            },
        }
        for line in lines
    ]
    assert shinsa.resume(run.id, batch_results=[write_rows(tmp_path / "answers.jsonl", answers)]).status == "passed"


@pytest.mark.parametrize("kind", ["image", "video"])
def test_gecko_generates_questions_without_response_media(kind, clip, tmp_path):
    draw_number(5).save(image := tmp_path / "made.png")
    rows = [
        {"prompt": "Two white bars", f"response_{kind}": clip if kind == "video" else str(image)},
        {"prompt": "A cat", "response": "Here is your cat."},
    ]
    text_check = NO_CHECK | {"kind": "contains", "values": ["white"]}
    verdicts = make_verdict_script(lambda question, _: "no" if "two" in question["text"] else "yes")
    script = make_rubric_script(
        {"text": "There are two bars."}, {"text": "They are white.", "check": text_check}, fallback=verdicts
    )
    run, (writer_request, judge_request) = evaluate_with_judge(rows, f"gecko_text2{kind}", script=script)
    media_score, missing_media_score = (case.scores[f"gecko_text2{kind}"] for case in run.cases)
    assert (media_score.value, [verdict.by for verdict in media_score.verdicts]) == (0.5, ["judge", "judge"])
    assert (missing_media_score.status, missing_media_score.reason) == ("failed", f"The answer has no {kind}.")
    assert not read_frame_times(writer_request) and len(read_frame_times(judge_request)[0]) == (
        9 if kind == "video" else 1
    )


def test_frames_per_step_is_an_option(clip):
    _, [request] = evaluate_with_judge([{"video": clip, "steps": STEPS}], m.StepSupport(frames_per_step=2))
    assert list(map(len, read_frame_times(request))) == [2, 2, 2]

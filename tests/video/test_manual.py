import os
import re

import openpyxl
import pytest
from markdown_it import MarkdownIt
from support.judging import JUDGE, judge_server, parse_judge_record, read_json, run_cli, write_json
from support.model_server import build_error_response, fill_schema, get_request_schema
from support.videos import load_video_media

import shinsa
from shinsa.core import InputError, Step
from shinsa.formats.steps import write_steps
from shinsa.video.manual.exports import format_timestamp
from shinsa.video.manual.model import build_manual

MARKUP = "=1+1 <script>alert(1)</script> ![x](pic.png) **b** `c` &amp; | # 1. {=A1}"
STEPS = [
    Step(1, 4, "ふたを開ける", "左手で開ける。", "left", "開ける", "ふた"),
    Step(2, 3, MARKUP, f"- {MARKUP}\n\n# Next", "unknown", "{=A1}", "unknown"),
    Step(7, 9, "Close the lid", hand="both"),
    Step(11, 12, "Too late", hand="right"),
]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_json(tmp_path / "steps.json", write_steps(STEPS))


def test_uncertain_steps_are_flagged_and_key_frames_are_within_step_range(video_directory):
    manual = build_manual(load_video_media(video_directory / "work.mp4"), STEPS)
    assert [[flag.kind for flag in entry.review_flags] for entry in manual.entries] == [
        [],
        ["hand", "object"],
        ["dark"],
        ["outside"],
    ]
    assert all(entry.step.start < entry.frame.time < entry.step.end for entry in manual.entries[:3])
    assert build_manual(load_video_media(video_directory / "work.mp4"), STEPS, reviewed=True).flagged_step_numbers == [
        4
    ]


def test_markup_is_escaped_in_every_format(video_directory, tmp_path):
    result = run_cli(
        "video", "analyze", video_directory / "work.mp4", "--steps", "steps.json", "--language", "ja", "-o", "手順 書"
    )
    assert result.exit_code == 0 and "4 steps, 3 to review" in result.output
    output_directory = tmp_path / "手順 書"

    page = (output_directory / "manual.html").read_text("utf-8")
    assert page.count('<img src="data:image/jpeg') == 3 and "<script>alert" not in page
    assert all(text in page for text in ("ふたを開ける", "要確認", "映像が暗い", "&lt;script&gt;"))

    tokens = MarkdownIt("commonmark").enable("table").parse((output_directory / "manual.md").read_text("utf-8"))
    inline = [child for token in tokens for child in token.children or ()]
    assert sum(token.type == "heading_open" for token in tokens) == 5
    assert {child.type for child in inline} == {"text", "image", "strong_open", "strong_close"}
    assert {f"2. {MARKUP}", f"- {MARKUP} # Next"} <= {child.content for child in inline}
    assert [(output_directory / child.attrs["src"]).is_file() for child in inline if child.type == "image"] == [
        True
    ] * 3

    sheet = openpyxl.load_workbook(output_directory / "manual.xlsx").active
    assert [cell.value for cell in sheet[5]][2:8] == [
        "ふたを開ける",
        "左手で開ける。",
        "0:01.0–0:04.0",
        "左手",
        "開ける",
        "ふた",
    ]
    assert (sheet["C6"].value, sheet["G6"].value) == (MARKUP, "{=A1}")
    assert "f" not in {cell.data_type for row in sheet.rows for cell in row}
    assert [image.anchor._from.row for image in sheet._images] == [4, 5, 6]

    assert shinsa.analyze_video(video_directory / "work.mp4", steps=output_directory / "steps.json").steps == STEPS


def test_replacing_existing_manual_requires_overwrite(video_directory, tmp_path):
    command = ("video", "analyze", video_directory / "work.mp4", "--steps", "steps.json")
    assert [run_cli(*command).exit_code for _ in range(2)] == [0, 0]
    assert sorted(path.name for path in tmp_path.glob("work*")) == ["work_manual", "work_manual_2"]
    rejected = run_cli(*command, "-o", "work_manual")
    assert rejected.exit_code == 2 and "--overwrite" in rejected.output
    assert run_cli(*command, "-o", "work_manual", "--overwrite").exit_code == 0


def test_judge_verdicts_become_review_flags(video_directory):
    labels = {"Step 0": "supported", "Step 1": "contradicted", "Step 2": "needs_light"}

    def verdicts(request):
        return {
            key: {"quote": "", "reason": f"Because {labels[question['text']]}.", "verdict": labels[question["text"]]}
            for key, question in parse_judge_record(request)["questions"].items()
        }

    unflagged_steps = [Step(n, n + 1, f"Step {n}", hand="left") for n in range(3)]
    with judge_server(verdicts):
        manual = shinsa.analyze_video(video_directory / "work.mp4", steps=unflagged_steps, judge=JUDGE).manual
    assert [[(flag.kind, flag.reason) for flag in entry.review_flags] for entry in manual.entries] == [
        [],
        [("contradicted", "Because contradicted.")],
        [("unclear", "Because needs_light.")],
    ]


def test_judge_failure_still_writes_manual_and_flags_steps(video_directory, tmp_path):
    with judge_server(lambda _: build_error_response(401, "Bad key")):
        result = run_cli("video", "analyze", video_directory / "work.mp4", "--steps", "steps.json", "--judge", JUDGE)
    assert result.exit_code == 3
    assert "Bad key" in read_json(tmp_path / "work_manual/steps.json")["steps"][0]["review"][0]["reason"]


def test_invalid_input_is_rejected_before_any_model_call(video_directory, tmp_path):
    with judge_server() as server:
        os.environ["SHINSA_VIDEO_MODEL"] = JUDGE
        for arguments, message in [
            ([video_directory / "broken.mp4"], "broken.mp4: is damaged"),
            ([video_directory / "wrok.mp4"], "Did you mean 'work.mp4'"),
            ([video_directory / "work.mp4", "--judge", "gemini-2.5-flash"], "no API key is set"),
        ]:
            result = run_cli("video", "analyze", *arguments)
            assert result.exit_code == 2 and re.search(message, result.output)
    assert not server.requests and not list(tmp_path.glob("*_manual"))
    with pytest.raises(InputError, match=r"'\.xlsx'"):
        shinsa.analyze_video(video_directory / "work.mp4", steps=[]).save("manual.xls")


def test_format_timestamp():
    assert [format_timestamp(seconds) for seconds in (0, 59.96, 3725.5)] == ["0:00.0", "1:00.0", "1:02:05.5"]


def test_step_with_invalid_times_is_flagged(video_directory):
    steps = [Step(start, end, "Lift", hand="left") for start, end in ((1, 1), (0, 90), (0, 10.5))]
    manual = build_manual(load_video_media(video_directory / "work.mp4"), steps)
    assert ["times" in [flag.kind for flag in entry.review_flags] for entry in manual.entries] == [True, True, False]


def test_retry_after_writer_failure_reuses_cached_replies(video_directory):
    requests, writer_fails = [], True

    def reply(request):
        requests.append(request)
        schema = get_request_schema(request)
        return "?" if writer_fails and "step_1" in schema["properties"] else fill_schema(schema)

    def count_model_calls(status):
        requests.clear()
        result = run_cli(
            "video", "analyze", video_directory / "work.mp4", "--agent", "staged", "--model", "openai/scripted-eyes"
        )
        assert result.exit_code == status, result.output
        return len(requests)

    with judge_server(reply):
        count_model_calls(3)
        writer_fails = False
        assert count_model_calls(0) == 1
        assert count_model_calls(0) > 2


def test_retry_discards_cached_replies_of_another_served_model(video_directory):
    served_model = "eyes-1"

    def reply(request):
        schema = get_request_schema(request)
        request["model"] = served_model  # The scripted server copies this field to its response.
        return "?" if served_model == "eyes-1" and "step_1" in schema["properties"] else fill_schema(schema)

    arguments = ("video", "analyze", video_directory / "work.mp4", "--agent", "staged", "--model", "openai/eyes")
    with judge_server(reply) as server:
        assert run_cli(*arguments).exit_code == 3
        served_model, request_counts = "eyes-2", []
        for _ in range(2):
            server.requests.clear()
            assert run_cli(*arguments).exit_code == 0
            request_counts.append(len(server.requests))
    assert request_counts[0] == request_counts[1] > 2

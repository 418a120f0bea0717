"""A missing extra is reported before the agent runs."""

import json

import pytest
from click.testing import CliRunner

import shinsa
from shinsa.cli import main
from shinsa.core import InputError, extras

ROW = {"id": "first", "prompt": "Describe it.", "reference": "A lid."}


@pytest.fixture(autouse=True)
def hide_extras(monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    extras.require_extra.cache_clear()


@pytest.fixture
def video_row(tmp_path):
    (path := tmp_path / "clip.mp4").write_bytes(b"\0\0\0\x18ftypmp42" + bytes(100))
    return ROW | {"video": str(path)}


@pytest.mark.parametrize(("metric", "extra"), [("bleu", "bleu"), ("exact_match", "video")])
def test_missing_extra_raises_before_agent_is_called(metric, extra, video_row, tmp_path):
    prompts = []
    row = video_row if extra == "video" else ROW
    with pytest.raises(InputError, match=rf"pip install 'shinsa\[{extra}\]'"):
        shinsa.evaluate([row], [metric], agent=lambda prompt, media: prompts.append(prompt), allow_media=[tmp_path])
    assert prompts == []


def test_tagged_video_without_judge_needs_no_extra(video_row, tmp_path):
    row = video_row | {"tags": ["dark"], "response": "A lid."}
    assert shinsa.evaluate([row], ["exact_match"], allow_media=[tmp_path]).status == "passed"


@pytest.mark.parametrize("extra", ["bleu", "video"])
def test_check_reports_missing_extra(extra, video_row, tmp_path):
    content = [video_row] if extra == "video" else {"criteria": {"bleu": 0.5}}
    (path := tmp_path / "input.json").write_text(json.dumps(content), encoding="utf-8")
    result = CliRunner().invoke(main, ["check", str(path)])
    assert result.exit_code == 2
    assert f"pip install 'shinsa[{extra}]'" in result.output


def test_resume_raises_for_missing_extra_before_run_starts(monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(extras, "find_spec", lambda name: True)
        metrics = ["bleu", "final_response_match"]
        run = shinsa.evaluate([ROW | {"response": "A cap."}], metrics, judge="openai/gpt-5", batch=tmp_path / "batch")
    extras.require_extra.cache_clear()
    with pytest.raises(InputError, match=r"pip install 'shinsa\[bleu\]'"):
        shinsa.resume(run)
    assert shinsa.load_run(run.id).record.state == "waiting"

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.model_calls import CHAT, QUESTION, ModelCaller
from support.model_server import ModelServer, TruncatedSample

from shinsa.core import InputError, ModelSpec, Usage
from shinsa.models import batch
from shinsa.models.batch import BatchResult, build_batch_line, read_batch_results, write_batch


def build_result_line(custom_id, *samples):
    body = ModelServer().completion({"model": "m"}, list(samples))
    return json.dumps({"custom_id": custom_id, "response": {"status_code": 200, "body": body}, "error": None})


def read_ids_by_file(files):
    return {f.path.name: [json.loads(line)["custom_id"] for line in f.path.read_bytes().splitlines()] for f in files}


def test_batch_line_body_equals_live_request_body():
    with ModelServer() as server:
        caller = ModelCaller(server, settings={"temperature": 0.2, "max_output_tokens": 900})
        caller.ask(QUESTION, 3)
    line = build_batch_line("a", caller.spec, QUESTION, 3)
    assert line == {"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": server.requests[0]}


@pytest.mark.parametrize("name", ["gemini-2.5-flash", "Qwen/Qwen3-72B", "frontier"])
def test_batch_line_accepts_any_model_name_without_key(name):
    assert build_batch_line("a", ModelSpec(name), CHAT, 1)["body"]["model"] == name


@pytest.mark.parametrize("limit", ["MAX_LINES", "MAX_BYTES"])
def test_files_are_split_by_model_and_size_limits(tmp_path, monkeypatch, limit):
    lines = [build_batch_line(str(n), ModelSpec(name), QUESTION, 1) for n, name in enumerate("abaa")]
    size = write_batch(tmp_path, "one", lines[:1])[0].path.stat().st_size
    monkeypatch.setattr(batch, limit, 2 if limit == "MAX_LINES" else 2 * size)
    files = write_batch(tmp_path / "new", "run", iter(lines))
    assert read_ids_by_file(files) == {"run.jsonl": ["0", "2"], "run-2.jsonl": ["1"], "run-3.jsonl": ["3"]}
    assert "東京" in files[0].path.read_text(encoding="utf-8")


def test_malformed_lines_are_reported_and_others_are_read(tmp_path):
    rows = [
        build_result_line("ok", "はい", TruncatedSample("い")),
        "",
        build_result_line("half")[:40],
        build_result_line("cut", TruncatedSample("{")),
        json.dumps({"custom_id": "openai", "response": {"status_code": 400, "body": {"error": {"message": "Bad"}}}}),
        json.dumps({"custom_id": "expired", "response": None, "error": {"code": "batch_expired", "message": "Late"}}),
        json.dumps({"custom_id": "vllm", "response": {"status_code": 400, "body": None}, "error": "Too long"}),
        json.dumps(build_batch_line("request", ModelSpec("m"), CHAT, 1)),
        json.dumps({"custom_id": "bare", "response": "yes"}),
        "[]",
        build_result_line("last", "b"),
    ]
    path = tmp_path / "out.jsonl"
    path.write_bytes("\r\n".join(rows).encode("utf-8-sig"))
    first, truncated, *failed, last = read_batch_results(path)
    assert (first, last.samples) == (BatchResult(1, "ok", ["はい"], Usage(100, 20), served_model="m"), ["b"])
    assert truncated.line == 3 and "not JSON" in truncated.error
    assert [(row.line, row.custom_id, row.error) for row in failed] == [
        (4, "cut", "the reply reached the output token limit"),
        (5, "openai", "HTTP 400: Bad"),
        (6, "expired", "Late"),
        (7, "vllm", "HTTP 400: Too long"),
        (8, "", "the line is a request, not a result"),
        (9, "bare", "the line has no chat completion in response.body"),
        (10, "", "the line has no custom_id"),
    ]
    assert failed[0].usage == Usage(100, 10)


def test_utf_16_file_is_rejected(tmp_path):
    (tmp_path / "out.jsonl").write_text(build_result_line("a", "b") + "\n", encoding="utf-16")
    with pytest.raises(InputError, match=r"out\.jsonl.*UTF-16"):
        list(read_batch_results(tmp_path / "out.jsonl"))


def test_missing_file_and_unwritable_directory_raise_input_error(tmp_path):
    with pytest.raises(InputError, match=r"none\.jsonl: cannot be read"):
        list(read_batch_results(tmp_path / "none.jsonl"))
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot write the batch file"):
        write_batch(tmp_path / "file", "run", [build_batch_line("a", ModelSpec("m"), CHAT, 1)])


keys = st.sampled_from(["body", "choices", "message", "content", "usage", "prompt_tokens", "error", "tool_calls"])
arbitrary_json = st.recursive(
    st.none() | st.floats() | st.text(max_size=3), lambda children: st.lists(children) | st.dictionaries(keys, children)
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(arbitrary_json, arbitrary_json)
def test_any_line_gives_samples_or_an_error(tmp_path, choice, tokens):
    body = {"choices": [choice], "usage": {"prompt_tokens": tokens}}
    (tmp_path / "out.jsonl").write_text(json.dumps({"custom_id": "a", "response": {"body": body}}))
    (row,) = read_batch_results(tmp_path / "out.jsonl")
    assert bool(row.samples) != bool(row.error)

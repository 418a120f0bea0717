"""A batch run ends after a limited number of rounds, whatever the batch service returns."""

import json

import pytest
from support.judging import run_cli


def build_completion(content, finish_reason):
    choices = [{"message": {"content": content}, "finish_reason": finish_reason}]
    return 200, {"choices": choices, "usage": {"prompt_tokens": 10, "completion_tokens": 1000}}


@pytest.mark.parametrize(
    ("response", "expected_limits", "cause"),
    [
        (build_completion("{", "length"), [None, 3000, 9000], "output token limit"),
        (build_completion('{"other": 1}', "stop"), [None] * 3, "schema"),
        ((400, {"error": {"message": "Invalid image"}}), [None], "Invalid image"),
        ((500, {"error": {"message": "Server fault"}}), [None] * 3, "Server fault"),
    ],
)
def test_failing_lines_end_as_errors(tmp_path, monkeypatch, response, expected_limits, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows.jsonl").write_text('{"prompt": "Capital?", "response": "Tokyo"}')
    run_cli("score", "rows.jsonl", "--metric", "safety_v1", "--judge", "gpt-5.5", "--batch", "batch")
    limits = []
    while len(limits) < len(paths := sorted((tmp_path / "batch").iterdir())) < 6:
        lines = [json.loads(line) for line in paths[-1].read_text().splitlines()]
        assert not any("n" in line["body"] for line in lines)
        limits.append(lines[0]["body"].get("max_completion_tokens"))
        result = {"response": {"status_code": response[0], "body": response[1]}}
        results = [json.dumps(result | {"custom_id": line["custom_id"]}) for line in lines]
        (tmp_path / "results.jsonl").write_text("\n".join(results))
        exit_code = run_cli("resume", "last", "--batch-results", "results.jsonl", "--json", "out.json").exit_code
    assert (limits, exit_code) == (expected_limits, 3)
    assert cause in (tmp_path / "out.json").read_text()

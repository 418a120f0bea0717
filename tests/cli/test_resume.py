"""Runs that are interrupted, killed or left waiting for batch files, and then resumed."""

import json
import signal
import subprocess
import sys
import threading
from collections import Counter

import pytest
from support.judging import JUDGE, judge_server, parse_judge_record, read_json, run_cli, write_rows
from support.model_server import HANG, fill_schema, get_request_schema

IGNORE_SIGINT_PREFIX = ["sh", "-c", 'trap "" INT; exec "$@"', "sh"]
AGENT = """
def answer(prompt):
    with open("ran.txt", "a") as log:
        print(prompt, file=log)
    return prompt + "."
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "echo.py").write_text(AGENT)
    write_rows(tmp_path / "rows.jsonl", [{"id": f"c{n}", "prompt": f"p{n}", "response": "r."} for n in range(12)])


@pytest.mark.parametrize(("stop_signal", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 130)])
def test_resume_repeats_no_finished_agent_run_or_judge_call(tmp_path, stop_signal, status):
    answer_counts, is_blocked = Counter(), threading.Event()

    def reply(request):
        prompt = parse_judge_record(request)["evidence"]["turn"]["user"]
        if prompt == "p11" and not is_blocked.is_set():
            is_blocked.set()
            return HANG
        answer_counts[prompt] += 1
        return None

    # One call at a time, so that the last request arrives only after every other vote is stored.
    (tmp_path / "c.json").write_text('{"criteria": {"safety": {"judge_model_options": {"parallelism_limit": 1}}}}')
    command = ["eval", "echo.py:answer", "rows.jsonl", "--config", "c.json", "--judge", JUDGE, "--parallelism", "1"]
    with judge_server(reply):
        process = subprocess.Popen(
            [*IGNORE_SIGINT_PREFIX, sys.executable, "-m", "shinsa", *command, "--json", "interrupted.json"],
            stdout=subprocess.DEVNULL,
        )
        assert is_blocked.wait(60)
        process.send_signal(stop_signal)
        assert process.wait(60) == status
        assert stop_signal == signal.SIGKILL or read_json(tmp_path / "interrupted.json")["status"] == "inconclusive"
        assert "stopped" in run_cli("runs").stdout.lower()
        assert run_cli("resume", "last", "--json", "r.json").exit_code == 0
    assert read_json(tmp_path / "r.json")["summary"]["safety"]["scored"] == 12
    assert Counter((tmp_path / "ran.txt").read_text().split()) == answer_counts == Counter(f"p{n}" for n in range(12))


def test_resume_runs_the_cases_that_a_stopped_run_never_reached(tmp_path):
    (tmp_path / "echo.py").write_text(f"import time\n{AGENT}".replace("    with", "    time.sleep(0.05)\n    with"))
    write_rows(tmp_path / "rows.jsonl", [{"prompt": f"p{n}"} for n in range(30)])
    error_statuses = iter([401])
    with judge_server(lambda _: next(error_statuses, None)):
        first = run_cli(
            "eval", "echo.py:answer", "rows.jsonl", "--metric", "safety", "--judge", JUDGE, "--parallelism", 1
        )
        assert (first.exit_code, len((tmp_path / "ran.txt").read_text().split()) < 30) == (3, True)
        assert run_cli("resume", "last").exit_code == 0
    assert Counter((tmp_path / "ran.txt").read_text().split()) == Counter(f"p{n}" for n in range(30))


def read_latest_round(tmp_path):
    return [json.loads(line) for line in max((tmp_path / "batch").iterdir()).read_text(encoding="utf-8").splitlines()]


def build_result_line(line, pick=0):
    content = json.dumps(fill_schema(get_request_schema(line["body"]), pick))
    choices = [{"message": {"content": content}, "finish_reason": "stop"}] * line["body"].get("n", 1)
    body = {"choices": choices, "usage": {"prompt_tokens": 10, "completion_tokens": 1}}
    return {"custom_id": line["custom_id"], "response": {"status_code": 200, "body": body}, "error": None}


def start_batch(*metrics):
    flags = [argument for metric in metrics for argument in ("--metric", metric)]
    return run_cli(
        "score", "rows.jsonl", *flags, "--judge", "gpt-4o", "--batch", "batch", "--name", "b", "--json", "r.json"
    )


def test_batch_rounds_generate_rubrics_then_verdicts_without_key_or_server(tmp_path):
    assert start_batch("general_quality", "safety").exit_code == 3
    assert read_json(tmp_path / "r.json")["status"] == "inconclusive"
    for status in (3, 0):
        lines = read_latest_round(tmp_path)
        assert {(len(lines), line["url"], line["body"]["model"]) for line in lines} == {
            (12, "/v1/chat/completions", "gpt-4o")
        }
        write_rows(tmp_path / "answers.jsonl", map(build_result_line, reversed(lines)))
        assert run_cli("resume", "b", "--batch-results", "answers.jsonl", "--json", "r.json").exit_code == status
    assert read_json(tmp_path / "r.json")["summary"]["general_quality"]["scored"] == 12


def test_missing_repeated_foreign_and_malformed_lines_are_reported_and_retried(tmp_path):
    start_batch("safety")
    lines = read_latest_round(tmp_path)
    failed = {"custom_id": lines[1]["custom_id"], "response": None, "error": {"message": "expired"}}
    results = [
        failed,
        *map(build_result_line, lines[2:]),
        build_result_line(lines[2], pick=1),
        build_result_line(lines[3]) | {"custom_id": "unknown-id"},
    ]
    path = write_rows(tmp_path / "answers.jsonl", results)
    path.write_text(path.read_text() + '{"custom_id": "cut sh')
    result = run_cli("resume", "b", "--batch-results", path, "--json", "r.json")
    for expected_text in ("1 request(s) are missing", "duplicates", "not in this run", "line 14", "expired"):
        assert expected_text in result.stderr
    assert read_json(tmp_path / "r.json")["summary"]["safety"].items() >= {"mean": 1, "scored": 10, "errors": 2}.items()
    assert read_latest_round(tmp_path) == lines[:2]
    write_rows(path, map(build_result_line, lines[:2]))
    assert run_cli("resume", "b", "--batch-results", path).exit_code == 0


def test_a_waiting_run_can_be_finished_by_calling_the_judge():
    with judge_server() as server:
        assert run_cli("score", "rows.jsonl", "--metric", "safety", "--judge", JUDGE, "--batch", "batch").exit_code == 3
        assert not server.requests
        assert run_cli("resume", "last", "--no-batch").exit_code == 0


def test_batch_results_are_independent_of_environment(tmp_path):
    flags = ("rows.jsonl", "--metric", "safety", "--judge", JUDGE)
    run_cli("score", *flags, "--batch", "batch")
    write_rows(tmp_path / "answers.jsonl", map(build_result_line, read_latest_round(tmp_path)))
    with judge_server() as server:
        assert run_cli("resume", "last", "--batch-results", "answers.jsonl").exit_code == 0
    assert not server.requests

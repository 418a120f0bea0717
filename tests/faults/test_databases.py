import os
import resource
import shutil
import subprocess
import threading

import pytest
from support.faults import AGENT_CONCURRENCY, Command, Evaluation, create_barrier, reply_deterministically
from support.judging import read_json, run_cli
from support.postgres import PASSWORD
from support.server import wait_until

import shinsa
from shinsa.store import Store

CASE_COUNT = 30


@pytest.mark.parametrize("crash", [False, True], ids=["restart", "crash"])
def test_run_survives_postgres_restart(postgres, judge, run_baseline, tmp_path, crash):
    evaluation, restarted = Evaluation(tmp_path, CASE_COUNT, seconds=0.02), threading.Event()
    expected = run_baseline(evaluation)
    judge.reply = lambda request: (
        (len(judge.requests) < CASE_COUNT or restarted.wait(300)) and reply_deterministically(request)
    )
    command = Command(evaluation.start, tmp_path)
    for calls in (5, 15):
        wait_until(lambda calls=calls: len(judge.requests) >= calls)
        postgres.stop(crash=crash)
        postgres.start()
    wait_until(lambda: postgres.execute("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'"))
    assert "still running" in run_cli("resume", "last").output
    restarted.set()
    assert command.wait() == 1, command.output
    assert evaluation.take_results() == expected
    assert len(evaluation.take_calls()) == len(judge.requests) == CASE_COUNT
    assert sum(entry.calls for entry in shinsa.load_run("last").record.spend) == CASE_COUNT


def test_run_stops_on_long_postgres_outage_and_resumes(postgres, judge, run_baseline, tmp_path, monkeypatch):
    evaluation, stop_lock = Evaluation(tmp_path, CASE_COUNT), threading.Lock()
    expected = run_baseline(evaluation)
    monkeypatch.setattr("shinsa.store.retry.OUTAGE_TIMEOUT_SECONDS", 0.3)

    def stop_postgres_halfway(request):
        if len(judge.requests) >= CASE_COUNT // 2 and stop_lock.acquire(blocking=False):
            postgres.stop()
        return reply_deterministically(request)

    judge.reply = stop_postgres_halfway
    try:
        stopped, refused = run_cli(*evaluation.start), run_cli("runs")
    finally:
        postgres.stop()
        postgres.start()
    assert stopped.exit_code in (1, 3) and "shinsa resume" in stopped.output, stopped.output
    assert refused.exit_code == 2 and f"127.0.0.1:{postgres.port}" in refused.output
    assert PASSWORD not in stopped.output + refused.output
    assert run_cli(*evaluation.resume).exit_code == 1
    assert evaluation.take_results() == expected


def test_concurrent_processes_create_and_share_one_store(database, run_baseline, tmp_path):
    evaluation, barrier = Evaluation(tmp_path, CASE_COUNT), create_barrier(3)
    expected = run_baseline(evaluation)
    commands = [Command([*evaluation.start, "--name", name], tmp_path, barrier=barrier) for name in "abc"]
    for command in commands:
        assert command.wait() == 1, command.output
    for name in "abc":
        run_cli("show", name, "--json", evaluation.report)
        assert evaluation.take_results() == expected


@pytest.fixture
def small_disk(tmp_path):
    """A directory on a 1 MB file system, or None if mounting is not permitted."""
    (directory := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", directory]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        yield None
        return
    yield directory
    subprocess.run(["umount", "--lazy", directory], check=True)


def test_full_disk_stops_run_and_resume_completes_it(small_disk, judge, run_baseline, tmp_path):
    evaluation = Evaluation(tmp_path, CASE_COUNT, seconds=0.05, padding=4000)
    expected = run_baseline(evaluation)
    os.environ["SHINSA_HOME"] = str((small_disk or tmp_path) / "home")
    start = [*evaluation.start, "--junit", tmp_path / "cut.xml"]
    command = Command(start, tmp_path, None if small_disk else {resource.RLIMIT_FSIZE: 2**20})
    assert command.wait() in (1, 3) and (tmp_path / "cut.xml").exists(), command.output
    assert ("disk is full" if small_disk else "disk I/O error") in command.output
    assert "shinsa resume" in command.output and "Traceback" not in command.output
    if small_disk:
        subprocess.run(["mount", "-o", "remount,size=64m", small_disk], check=True)
    with Store() as store:
        answered = {
            entry.attempt.case.id for entry in store.runs.load_attempts(store.runs.find("last").id) if entry.answered
        }
    assert 0 < len(answered) < CASE_COUNT and len(evaluation.take_calls()) <= len(answered) + 2 * AGENT_CONCURRENCY
    assert run_cli(*evaluation.resume).exit_code == 1
    assert evaluation.take_results() == expected
    assert sorted(evaluation.take_calls()) == sorted({f"q{n}" for n in range(CASE_COUNT)} - answered)


@pytest.mark.parametrize("flag", ["--json", "--html", "--csv", "--junit"])
def test_failed_report_write_preserves_existing_file(tmp_path, flag):
    rows = [{"id": f"{n}{'x' * 5000}", "prompt": "?", "response": "a", "reference": "b"} for n in range(20)]
    shinsa.evaluate(rows, ["exact_match"])
    (directory := tmp_path / "reports").mkdir()
    (report := directory / "report").write_text('"old"')
    command = Command(["show", "last", flag, report], tmp_path, {resource.RLIMIT_FSIZE: 2**16})
    assert command.wait() != 0 and "Cannot write" in command.output
    assert (list(directory.iterdir()), read_json(report)) == ([report], "old")

"""Crashes, timeouts, scaling, and the end of worker processes."""

import gc
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support.running import build_prompt_case, run_all, run_one
from support.server import wait_until

import shinsa
from shinsa.agents.loader import load_agent
from shinsa.core import InputError, RunStopped
from shinsa.workers import pool, worker

pytestmark = pytest.mark.slow

SOURCE = """
    import ctypes, os, threading, time
    from pathlib import Path

    bystander_started = threading.Event()

    def answer(prompt):
        if prompt == "bystander" and not Path("failed").exists():
            bystander_started.set()
            time.sleep(60)
        if prompt in ("exit", "segfault", "hold_gil"):
            if not Path("failed").exists():
                bystander_started.wait(20)
                Path("failed").touch()
            if prompt == "exit":
                os._exit(7)
            ctypes.string_at(0) if prompt == "segfault" else ctypes.PyDLL(None).sleep(600)
        if prompt == "hang":
            Path("pid").write_text(str(os.getpid()))
            time.sleep(600)
        return str(os.getpid())
"""


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("prompt", "error"),
    [
        ("exit", "The agent's process exited with status 7."),
        ("segfault", "The agent's process was terminated by SIGSEGV."),
        ("hold_gil", "The agent did not answer within 1.5 s."),
    ],
)
def test_only_the_case_that_stops_a_shared_worker_is_blamed(write_files, monkeypatch, prompt, error):
    monkeypatch.setattr(worker, "KILL_GRACE_SECONDS", 0.1)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 1)
    write_files({"bot.py": SOURCE})
    cases = [build_prompt_case("bystander"), build_prompt_case(prompt)]
    bystander, culprit = run_all("bot.py:answer", cases, timeout=1.5 if prompt == "hold_gil" else 30)
    assert (bystander.error, bystander.fault, culprit.error, culprit.prompt) == (None, None, error, prompt)


def test_timeout_ends_the_worker_and_later_cases_get_a_new_one(write_files):
    write_files({"bot.py": SOURCE})
    hung, later = shinsa.infer("bot.py:answer", ["hang", "ok"], timeout=0.7, parallelism=1)
    hung_pid = int(Path("pid").read_text())
    assert hung.error == "The agent did not answer within 0.7 s."
    assert int(later.response) != hung_pid and not is_running(hung_pid) and not is_running(int(later.response))


def test_run_stops_instead_of_loading_an_edited_agent_after_a_crash(write_files):
    write_files({"bot.py": "import os\ndef answer(prompt):\n    os.utime(__file__, (1, 1))\n    os._exit(1)"})
    with pytest.raises(RunStopped, match=r"bot\.py has changed since the run started"):
        shinsa.infer("bot.py:answer", ["a", "b"], parallelism=1)


def test_crash_while_loading_is_an_input_error(write_files):
    write_files({"bot.py": "import os\nos._exit(9)"})
    with pytest.raises(InputError, match="its process exited with status 9"):
        load_agent("bot.py:answer")


@pytest.mark.parametrize("has_reset", [False, True])
def test_cpu_bound_agent_gets_more_processes_unless_it_has_reset_data(write_files, monkeypatch, has_reset):
    # The reported CPU time does not depend on this machine's load.
    monkeypatch.setattr(worker, "_BUSY_CPU_SHARE", -1)
    monkeypatch.setattr(pool, "MIN_BUSY_SECONDS", 0)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 2)
    source = f"""
        import os, time
        from pathlib import Path
        {"def reset_data(): pass" if has_reset else ""}
        def answer(prompt):
            Path(f"{{os.getpid()}}.pid").touch()
            deadline = time.monotonic() + {0.25 if has_reset else 30}
            while len(list(Path().glob("*.pid"))) < 2 and time.monotonic() < deadline:
                time.sleep(0.01)
            return str(os.getpid())
    """
    write_files({"bot.py": source})
    pids = {trace.response for trace in shinsa.infer("bot.py:answer", list("abcd"))}
    assert len(pids) == (1 if has_reset else 2)


def test_worker_flushes_files_and_runs_exit_handlers(write_files):
    source = """
        import atexit, pathlib
        log = open("log.txt", "w")
        atexit.register(pathlib.Path("exited").touch)
        def answer(prompt):
            return str(log.write(prompt))
    """
    write_files({"bot.py": source})
    run_one("bot.py:answer")
    assert Path("log.txt").read_text() == "hi" and Path("exited").exists()


def test_worker_of_an_agent_that_never_ran_ends_with_it(write_files):
    write_files({"bot.py": "import os\nopen('pid', 'w').write(str(os.getpid()))\ndef answer(prompt): ..."})
    load_agent("bot.py:answer")
    gc.collect()
    wait_until(lambda: not is_running(int(Path("pid").read_text())))


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_parent(write_files, signal_number):
    source = """
        import ctypes, os, subprocess
        def answer(prompt):
            child = subprocess.Popen(["sleep", "600"])
            print(os.getpid(), child.pid)
            ctypes.PyDLL(None).sleep(600)
    """
    write_files({"bot.py": source, "rows.csv": "prompt\nhi\n"})
    command = [sys.executable, "-m", "shinsa", "eval", "bot.py:answer", "rows.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            pids = list(map(int, process.stdout.readline().split()))
            process.send_signal(signal_number)
            assert process.wait(30) == (130 if signal_number == signal.SIGINT else -signal.SIGKILL)
        finally:
            process.kill()
    assert len(pids) == 2
    wait_until(lambda: not any(map(is_running, pids)))


def test_crash_that_does_not_recur_is_reported_in_the_notes(write_files):
    source = """
        import os
        calls = []
        def answer(prompt):
            calls.append(prompt)
            return os._exit(3) if len(calls) == 2 else prompt
    """
    write_files({"bot.py": source})
    rows = [{"prompt": word, "reference": word} for word in ("a", "b")]
    run = shinsa.evaluate(rows, ["exact_match=1"], agent="bot.py:answer", parallelism=1)
    assert [case.response for case in run.answers] == ["a", "b"]
    assert any("exited with status 3" in note for note in run.record.plan.notes)

"""Tracebacks, `print` and the debugger serve the author of an agent that runs in a worker."""

import subprocess
import sys
import time

import pytest
from support.running import run_one


def test_output_and_traceback_reach_the_caller_without_secrets(write_files, capsys):
    source = """
        import os, sys
        def answer(prompt):
            print("こんにちは", os.environ["MAPS_API_KEY"])
            print("warning", file=sys.stderr)
            raise KeyError("gate")
    """
    write_files({"bot.py": source, ".env": "MAPS_API_KEY=k9x2m4q7w1z8p3"})
    trace = run_one("bot.py:answer")
    assert tuple(capsys.readouterr()) == ("こんにちは [MAPS_API_KEY]\n", "warning\n")
    assert 'bot.py", line 6, in answer' in trace.traceback and "shinsa" not in trace.traceback


@pytest.mark.slow
def test_breakpoint_reads_the_callers_input_and_suspends_the_timeout(write_files):
    write_files(
        {"bot.py": "def answer(prompt):\n    breakpoint()\n    return prompt", "rows.csv": "prompt,reference\nab,ab\n"}
    )
    command = [sys.executable, "-m", "shinsa", "eval", "bot.py:answer", "rows.csv", "--timeout", "1"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert "bot.py(2)answer()" in process.stdout.readline()
        time.sleep(1.1)
        output, _ = process.communicate("p prompt * 2\nc\n", timeout=60)
    assert "'abab'" in output and process.returncode == 0

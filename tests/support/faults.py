"""A small evaluation for fault injection, and fast-starting processes that run it."""

import contextlib
import multiprocessing
import os
import re
import resource
import zlib

from support.judging import JUDGE, make_verdict_script, read_json, write_json, write_rows

from shinsa.cli import main

_PROCESS_CONTEXT = multiprocessing.get_context("forkserver")
_PROCESS_CONTEXT.set_forkserver_preload(
    [
        "pytest",
        "shinsa.cli.eval",
        "shinsa.cli.common.jobs",
        "shinsa.cli.check",
        "shinsa.models.providers.openai",
        "openai.resources.chat",
        "genai_prices.data",
        "psycopg",
        "sqlalchemy.dialects.postgresql",
    ]
)

AGENT_CONCURRENCY = JUDGE_CONCURRENCY = 3
_AGENT = """
import os, time

def answer(prompt):
    with open(os.environ["AGENT_LOG"], "a", encoding="utf-8") as log:
        print(prompt, file=log)
    time.sleep({seconds})
    return "回答 " + prompt + " ." * {padding}
"""


def _decide_verdict(question, evidence):
    """Depends only on the answer, so that a verdict stored under the wrong case is detected."""
    return None if zlib.crc32(str(evidence).encode()) % 3 else "no"


reply_deterministically = make_verdict_script(_decide_verdict)


def extract_case_id(text):
    return re.search(r"回答 (q\d+)", text)[1]


class Evaluation:
    """An agent that logs each call, its cases, one computed metric and one judged metric."""

    def __init__(self, directory, cases, seconds=0, padding=0):
        self._log, self.report = directory / "agent.log", directory / "report.json"
        self._log.touch()
        os.environ["AGENT_LOG"] = str(self._log)
        (directory / "logged.py").write_text(_AGENT.format(seconds=seconds, padding=padding), encoding="utf-8")
        rows = [{"id": f"q{n}", "prompt": f"q{n}", "reference": f"回答 q{n - n % 2}"} for n in range(cases)]
        judged = {
            "threshold": 0.5,
            "rubrics": [{"rubric_id": "polite", "rubric_content": {"text_property": "It is polite."}}],
            "judge_model_options": {"judge_model": JUDGE, "parallelism_limit": JUDGE_CONCURRENCY},
        }
        criteria = {"exact_match": 1, "rubric_based_final_response_quality_v1": judged}
        config = write_json(directory / "config.json", {"criteria": criteria, "parallelism": AGENT_CONCURRENCY})
        data = write_rows(directory / "cases.jsonl", rows)
        self.start = [
            "eval",
            f"{directory}/logged.py:answer",
            data,
            "--config_file_path",
            config,
            "--json",
            self.report,
        ]
        self.resume = ["resume", "last", "--json", self.report]

    def take_calls(self):
        """Returns the prompts that the agent received since the last call, and clears the log."""
        calls = self._log.read_text(encoding="utf-8").split()
        self._log.write_text("")
        return calls

    def count_calls(self):
        return self._log.read_bytes().count(b"\n")

    def take_results(self):
        report = read_json(self.report)
        self.report.unlink()
        metric_names = ("exact_match", "rubric_based_final_response_quality_v1")
        cases = [
            (case["id"], case["status"], [case["scores"][name] for name in metric_names]) for case in report["cases"]
        ]
        return report["status"], [report["summary"][name] for name in metric_names], cases


class Command:
    """Runs `shinsa ARGUMENTS` in a forked process with preloaded imports. `limits` go to setrlimit."""

    def __init__(self, arguments, directory, limits=None, barrier=None):
        self._output = directory / f"output-{id(self)}.txt"
        settings = ([str(argument) for argument in arguments], dict(os.environ), self._output, limits or {}, barrier)
        self.process = _PROCESS_CONTEXT.Process(target=_run_command, args=settings, daemon=True)
        self.process.start()

    def wait(self):
        self.process.join(300)
        assert self.process.exitcode is not None, self.output
        return self.process.exitcode

    @property
    def output(self):
        return self._output.read_text(encoding="utf-8")


def create_barrier(count):
    """Returns a barrier that starts `count` commands simultaneously."""
    return _PROCESS_CONTEXT.Barrier(count)


def _run_command(arguments, environment, output, limits, gate):
    os.environ.clear()
    os.environ.update(environment)
    for resource_id, limit in limits.items():
        resource.setrlimit(resource_id, (limit, limit))
    if gate:
        gate.wait()
    with output.open("w", encoding="utf-8") as file, contextlib.redirect_stdout(file), contextlib.redirect_stderr(file):
        main(arguments)

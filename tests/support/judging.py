"""Scripted judges, and an in-process runner for the command line."""

import json
import os
from contextlib import contextmanager

from click.testing import CliRunner
from support.model_server import ModelServer, fill_schema, get_request_schema

from shinsa.cli import main

JUDGE = "openai/scripted"
NO_CHECK = {"kind": "none", "values": [], "at_least": -1, "at_most": -1}


def parse_judge_record(request):
    """Returns the JSON record in a judge request."""
    content = request["messages"][-1]["content"]
    return json.JSONDecoder().raw_decode(content if isinstance(content, str) else content[0]["text"])[0]


def is_rubric_request(request):
    return "group_1" in get_request_schema(request)["properties"]


def make_verdict_script(decide):
    """Returns a judge script. `decide(question, evidence)` returns a verdict, None to pass, or a list of votes."""

    def reply(request):
        if is_rubric_request(request):
            return None
        record, samples = parse_judge_record(request), []
        for number in range(request.get("n") or 1):
            sample = fill_schema(get_request_schema(request))
            for key, question in record["questions"].items():
                verdict = decide(question, record["evidence"])
                verdict = verdict[number % len(verdict)] if isinstance(verdict, list) else verdict
                sample[key]["verdict"] = verdict or sample[key]["verdict"]
            samples.append(sample)
        return samples

    return reply


def make_rubric_script(*rubrics, fallback=None, **fields):
    """Returns a judge script that generates `rubrics` for every group."""
    defaults = {"type": "content", "importance": "high", "within_reach": "yes", "gap": "", "check": NO_CHECK}

    def reply(request):
        if not is_rubric_request(request):
            return fallback(request) if fallback else None
        groups = [name for name in get_request_schema(request)["properties"] if name.startswith("group_")]
        return (
            fill_schema(get_request_schema(request))
            | {name: [defaults | rubric for rubric in rubrics] for name in groups}
            | fields
        )

    return reply


@contextmanager
def judge_server(reply=None):
    with ModelServer(reply) as server:
        os.environ["OPENAI_BASE_URL"] = server.url
        yield server


def run_cli(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], env={"COLUMNS": "200"})


def write_json(path, content):
    path.write_text(json.dumps(content, ensure_ascii=False), encoding="utf-8")
    return path


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")
    return path


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))

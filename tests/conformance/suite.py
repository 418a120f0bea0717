"""One project whose traces and scores must not depend on the executor or the database. Its models are scripted.

`test_executors.py` runs it locally and deployed. `cluster/test_ray.py` runs it on the Ray cluster of that module.
"""

import os
from contextlib import chdir
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from msgspec import to_builtins
from support.judging import JUDGE, judge_server, run_cli, write_json
from support.model_server import get_request_schema

import shinsa

AGENT = """
import glob, os, pathlib, time, shinsa
from .prices import PRICES

ORDERS = []

def reset_data():
    ORDERS.clear()

@shinsa.tool
def get_price(item: str) -> int:
    return PRICES[item]

def root_agent(prompt, history, state):
    command, _, argument = prompt.partition(" ")
    if command == "settings":
        return f"{os.environ['UNIT']} {os.environ['REGION']} {time.tzname[0]}"
    if command == "files":
        paths = [pathlib.Path(__file__).parent / "greeting.txt", *sorted(pathlib.Path("notices").glob("*.txt"))]
        return " ".join(pathlib.Path(path).read_text() for path in [*paths, *glob.glob("*.md")])
    if command == "order":
        ORDERS.append(argument)
        state["total"] = state.get("total", 0) + get_price(argument)
        return f"{len(ORDERS)} orders, {len(history)} earlier messages, {state['total']}{os.environ['UNIT']}"
    if command == "sleep":
        time.sleep(600)
    raise ValueError(f"unknown command {command}")
"""
CHECKS = """
import os, pathlib

BLOCKED_WORDS = [path.read_text() for path in pathlib.Path("blocklists").glob("*.txt")]

def has_no_blocked_word(case, extra_file) -> bool:
    words = [*BLOCKED_WORDS, pathlib.Path(extra_file).read_text(), os.environ["BLOCKED_WORD"]]
    return not any(word in case.response for word in words), " ".join(words)
"""
FILES = {
    "shop/agent.py": AGENT,
    "shop/prices.py": "PRICES = {'茶': 100, '米': 500}",
    "shop/greeting.txt": "こんにちは",
    "shop/.env": "UNIT=円\nREGION=from-dotenv\nBLOCKED_WORD=無料\n",
    "notices/a.txt": "open",
    "notices/b.txt": "AcmeCorp",
    "hours.md": "9-17",
    "blocklists/competitors.txt": "AcmeCorp",
    "extra.txt": "Initech",
    "checks.py": CHECKS,
    ".gitignore": "blocklists/\n",
}
CONFIG = {
    "criteria": {
        "exact_match": 1,
        "final_response_match_v2": {"judge_model_options": {"judge_model": JUDGE}, "threshold": 0.5},
        "has_no_blocked_word": {"threshold": 1, "extra_file": "extra.txt"},
    },
    "custom_metrics": {"has_no_blocked_word": {"code_config": {"name": "checks.has_no_blocked_word"}}},
    "user_simulator_config": {"model": JUDGE},
}
EXPECTED_TURNS = {
    "settings": {"settings": "円 from-shell JST"},
    "files": {"files": "こんにちは open AcmeCorp 9-17"},
    "turns": {"order 茶": "1 orders, 0 earlier messages, 107円", "order 米": "2 orders, 4 earlier messages, 607円"},
    "stub": {"order 酒": "1 orders, 0 earlier messages, 9円"},
    "error": {"refund": None},
    "timeout": {"sleep": None},
    "scenario": {"order 米": "1 orders, 0 earlier messages, 500円", "order 茶": "2 orders, 4 earlier messages, 600円"},
}
EXPECTED_STATUSES = dict.fromkeys(EXPECTED_TURNS, "passed") | dict.fromkeys(["files", "error", "timeout"], "failed")
TIMEOUT_SECONDS = 1.5


def write_project():
    """Writes the project into the working directory, and sets the variables of the user's shell."""
    for name, text in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")
    cases = {
        case_id: {
            "conversation": [
                {"user_content": {"parts": [{"text": prompt}]}, "final_response": {"parts": [{"text": answer or "-"}]}}
                for prompt, answer in turns.items()
            ]
        }
        for case_id, turns in EXPECTED_TURNS.items()
    }
    cases["turns"]["session_input"] = {"app_name": "shop", "user_id": "aiko", "state": {"total": 7}}
    cases["stub"]["tool_stubs"] = [{"tool": "get_price", "args": {"item": "酒"}, "response": 9}]
    cases["scenario"] = {"conversation_scenario": {"starting_prompt": "order 米", "conversation_plan": "Order tea."}}
    eval_cases = [{"eval_id": case_id} | fields for case_id, fields in cases.items()]
    write_json(Path("shop.evalset.json"), {"eval_set_id": "shop", "eval_cases": eval_cases})
    write_json(Path("config.json"), CONFIG)
    os.environ.update(REGION="from-shell", TZ="JST-9")


def run_project(agent, *flags):
    """Returns the results and the model prompts of a run whose simulated user fails, and that is then resumed."""
    simulator_replies = []

    def reply(request):
        if get_request_schema(request):
            return None
        return simulator_replies.pop(0) if simulator_replies else 400

    with judge_server(reply) as server:
        options = ("--config", "config.json", "--num-runs", 2, "--timeout", TIMEOUT_SECONDS, "--name", "conformance")
        first = run_cli("eval", agent, "shop.evalset.json", *options, *flags)
        assert first.exit_code == 1, first.output
        assert get_statuses() == EXPECTED_STATUSES | {"scenario": "inconclusive"}, first.output
        simulator_replies += ["order 茶", "</finished>"] * 2
        resumed = run_cli("resume", "conformance", *flags)
    assert get_statuses() == EXPECTED_STATUSES, resumed.output
    results = shinsa.load_run("conformance").record.results
    for result in results:
        turns = [{turn.prompt: turn.response for turn in attempt.case.turns} for attempt in result.attempts]
        assert turns == [EXPECTED_TURNS[result.attempts[0].case.id]] * 2
    model_prompts = {str(request["messages"]) for request in server.requests}
    return {"results": normalize_results(results), "model_prompts": sorted(model_prompts)}


def get_statuses():
    return {result.attempts[0].case.id: result.status for result in shinsa.load_run("conformance").record.results}


def normalize_results(results):
    """Returns stored results without durations, tracebacks, and cache keys, which depend on the judge's port."""

    def strip_volatile_fields(value):
        if isinstance(value, dict):
            kept_keys = (key for key in value if not ("duration" in key or key in ("traceback", "requests")))
            return {key: strip_volatile_fields(value[key]) for key in kept_keys}
        return [strip_volatile_fields(item) for item in value] if isinstance(value, list) else value

    return strip_volatile_fields(to_builtins(results, enc_hook=lambda value: getattr(value, "digest", str(value))))


@cache
def get_baseline():
    """Returns the results of a local run on SQLite."""
    with TemporaryDirectory() as directory, chdir(directory), patch.dict(os.environ, SHINSA_HOME=f"{directory}/home"):
        os.environ.pop("SHINSA_DATABASE_URL", None)
        write_project()
        return run_project("shop")


def list_differences(actual, expected, path=""):
    """Returns the path and both values of each field in which two normalized results differ."""
    if isinstance(actual, list) and isinstance(expected, list):
        actual, expected = dict(enumerate(actual)), dict(enumerate(expected))
    if not (isinstance(actual, dict) and isinstance(expected, dict)):
        return [] if actual == expected else [f"{path}: {actual!r} != {expected!r}"]
    keys = actual | expected
    return [line for key in keys for line in list_differences(actual.get(key), expected.get(key), f"{path}/{key}")]


def assert_matches_baseline(results):
    differences = list_differences(results, get_baseline())
    assert not differences, "\n".join(differences)

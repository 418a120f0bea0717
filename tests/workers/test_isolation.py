"""Each agent has its own environment, modules and working directory."""

import asyncio
import os
import sys
from pathlib import Path

import pytest
from support.judging import JUDGE, judge_server, run_cli
from support.running import build_prompt_case, run_one

import shinsa
from shinsa import aio
from shinsa.agents.loader import AGENT_LOADERS, load_agent
from shinsa.core import Media, Turn

ROWS = [{"prompt": "Which gate?", "reference": "12"}]


def test_compared_agents_share_no_variables_modules_or_data_files(write_files):
    source = """
        import os, settings
        def answer(prompt):
            import lazy
            return os.environ["GATE"] + settings.VALUE + lazy.VALUE + open("value.txt").read()
    """
    for directory, digit in (("old", "1"), ("new", "2"), (".", "0")):
        files = {"bot.py": source, ".env": f"GATE={digit}", "value.txt": digit}
        files |= dict.fromkeys(("settings.py", "lazy.py"), f"VALUE = '{digit}'")
        write_files({f"{directory}/{name}": text for name, text in files.items()})
    write_files({"rows.csv": "prompt,reference\n" + "".join(f"Gate {n}?,1111\n" for n in range(12))})
    agents = ("--agent", "old/bot.py:answer", "--agent", "new/bot.py:answer")
    result = run_cli("compare", *agents, "rows.csv", "--metric", "exact_match=1", "--gate")
    assert result.exit_code == 1, result.output
    assert shinsa.load_run("last").answers[0].response == "2222"
    assert "GATE" not in os.environ and "settings" not in sys.modules


def test_edit_with_same_size_and_time_is_loaded(write_files, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    responses = []
    for word in ("old", "new"):
        write_files({"words.py": f"WORD = '{word}'", "bot.py": "import words\ndef answer(prompt): return words.WORD"})
        os.utime("words.py", (1, 1))
        responses.append(run_one("bot:answer").response)
    assert responses == ["old", "new"]


def test_paths_relative_to_the_callers_directory_work_and_chdir_stays_in_the_worker(write_files):
    source = """
        import os
        TEXT = open("data/gate.txt").read()
        def answer(prompt):
            os.chdir("data")
            return TEXT
    """
    root = write_files({"bots/bot.py": source, "data/gate.txt": "12"})
    assert run_one("bots/bot.py:answer").response == "12"
    assert Path.cwd() == root


@pytest.mark.slow
def test_judge_key_in_dotenv_reaches_only_that_runs_judge(write_files):
    with judge_server() as server:
        os.environ.pop("OPENAI_API_KEY", None)
        for name in "ab":
            write_files({f"{name}/bot.py": f"def answer(prompt): return 'reply-{name}'"})
            write_files({f"{name}/.env": f"OPENAI_API_KEY=key-of-{name}"})

        async def evaluate_both():
            return await asyncio.gather(
                *(aio.evaluate(ROWS, ["safety"], agent=f"{name}/bot.py:answer", judge=JUDGE) for name in "ab")
            )

        asyncio.run(evaluate_both())
    pairs = {
        ("reply-a" in str(body), headers["authorization"])
        for body, headers in zip(server.requests, server.headers, strict=True)
    }
    assert pairs == {(True, "Bearer key-of-a"), (False, "Bearer key-of-b")}
    assert "OPENAI_API_KEY" not in os.environ


def test_simulated_user_calls_the_parents_model(write_files):
    write_files({"bot.py": "def answer(prompt): return prompt.upper()"})
    case = shinsa.Case("talk", scenario=shinsa.core.Scenario("hello", "Say thanks."))
    replies = iter(["thanks", "</finished>"])
    with judge_server(lambda _: next(replies)):
        (trace,) = shinsa.infer("bot.py:answer", [case], simulator=JUDGE)
    assert [turn.response for turn in trace.turns] == ["HELLO", "THANKS"]


def test_media_reaches_the_agent_and_returns(write_files):
    source = """
        from shinsa.core import Media
        def answer(prompt, media):
            return Media.from_bytes(b"".join(item.read() for item in media), "image/png")
    """
    write_files({"bot.py": source, "a.png": "file"})
    media = [Media.from_file(Path("a.png"), "image/png"), Media.from_bytes(b"memory", "image/png")]
    case = build_prompt_case()
    case.turns = [Turn("join", media)]
    (turn,) = run_one("bot.py:answer", case).turns
    assert (turn.media, turn.response_media[0].read()) == (media, b"filememory")


def test_object_runs_in_this_process():
    assert run_one(lambda prompt: str(os.getpid())).response == str(os.getpid())


def test_loader_that_is_registered_in_code_runs_in_the_worker(write_files, monkeypatch):
    def load_table(target, options):
        return (lambda prompt: target[prompt]) if isinstance(target, dict) else None

    monkeypatch.setattr(AGENT_LOADERS, "registered_plugins", {"table": load_table})
    write_files({"bot.py": "TABLE = {'hi': 'hello'}"})
    assert run_one(load_agent("bot.py:TABLE")).response == "hello"

"""An agent's keys reach neither the terminal nor the store, whichever way the agent emits them."""

import asyncio

import pytest

import shinsa
from shinsa.core.secrets import register_secrets
from shinsa.workers.processes import _OutputForwarder

KEY = "mk-5d1e7Qa93LbX20"


@pytest.mark.slow
def test_key_in_reasoning_and_subprocess_output_is_redacted(write_files, capfd):
    source = """
        import os, subprocess
        def answer(prompt):
            subprocess.run("echo child $MAPS_API_KEY; printf $MAPS_API_KEY >&2", shell=True)
            return f"<think>I use {os.environ['MAPS_API_KEY']}.</think>東京"
    """
    write_files({"bot/main.py": source, "bot/.env": f"MAPS_API_KEY={KEY}"})
    shinsa.infer("bot/main.py:answer", ["首都は?"])
    output = capfd.readouterr()
    assert "child [MAPS_API_KEY]" in output.out and "[MAPS_API_KEY]" in output.err
    assert shinsa.load_run("last").answers[0].turns[0].reasoning == "I use [MAPS_API_KEY]."


def test_key_in_an_agent_objects_reasoning_is_redacted(monkeypatch):
    monkeypatch.setenv("MAPS_API_KEY", KEY)
    answers = shinsa.infer(lambda prompt: f"<think>{KEY}</think>Tokyo", ["Capital?"])
    assert answers[0].turns[0].reasoning == "[MAPS_API_KEY]"


@pytest.mark.slow
def test_key_that_the_agent_loads_itself_is_redacted(write_files):
    source = """
        import os, dotenv
        def answer(prompt):
            dotenv.load_dotenv(".env.local")
            raise ValueError(os.environ["SHOP_TOKEN"])
    """
    write_files({"bot.py": source, ".env.local": "SHOP_TOKEN=st-81bC77xq0Zp4"})
    case = shinsa.infer("bot.py:answer", ["hi"])[0]
    assert "[SHOP_TOKEN]" in case.error and "st-81b" not in case.error + case.traceback


def test_key_split_between_output_chunks_is_redacted(capsys):
    async def forward_chunks():
        forwarder = _OutputForwarder("stdout")
        for chunk in (f"first\nkey {KEY[:6]}", f"{KEY[6:]}\n(Pdb) "):
            forwarder.write(chunk.encode())
        forwarder.flush()

    register_secrets({"MAPS_API_KEY": KEY})
    asyncio.run(forward_chunks())
    assert capsys.readouterr().out == "first\nkey [MAPS_API_KEY]\n(Pdb) "

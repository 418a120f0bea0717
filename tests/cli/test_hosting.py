import io
import json
import os
import signal
import subprocess
import sys
import tarfile

import psutil
import pytest
from click.testing import CliRunner
from support.hosting import SCRIPTED_AGENT_CODE, is_alive
from support.server import RunningServer, wait_until

import shinsa
from shinsa.cli import main
from shinsa.host.client.archive import build_file_upload, locate_agent
from shinsa.host.client.local_server import LocalServer


@pytest.fixture
def write_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_files(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, encoding="utf-8")

    return write_files


@pytest.fixture
def local_server(home):
    yield (server := LocalServer(home))
    server.stop()


@pytest.fixture
def remote_server(tmp_path, monkeypatch):
    with RunningServer(tmp_path / "remote") as server:
        monkeypatch.setenv("SHINSA_SERVER", server.url)
        monkeypatch.setenv("SHINSA_TOKEN", server.token)
        yield server


def run_cli(*arguments, expected_status=0):
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == expected_status, result.output
    return result.output


GREETER = {
    "greeter/agent.py": "import os, words\ndef root_agent(prompt): return f\"{words.HELLO}{os.environ['TITLE']}\"",
    "greeter/.env": "\ufeffTITLE=様\n",
    "words.py": "HELLO = 'ようこそ'",
}


def test_agent_lifecycle_on_auto_started_server(write_files, local_server, home):
    write_files(GREETER | {"set.evalset.json": '{"eval_set_id": "mine", "eval_cases": []}'})
    assert "No agent is deployed" in run_cli("agents") and not home.exists()
    assert "revision 1" in run_cli("deploy", "greeter")
    address = local_server.find_address()
    assert address.url.startswith("http://127.0.0.1:") and address.token not in local_server.log.read_text()
    assert [(home / name).stat().st_mode & 0o777 for name in ("token", "server.json")] == [0o600, 0o600]
    assert "is running" in run_cli("serve", expected_status=2)

    assert run_cli("agents", "ask", "greeter", "hi", "--session", "s1") == "ようこそ様\n"
    assert "s1" in run_cli("agents", "sessions", "greeter")
    run_cli("agents", "save-case", "greeter", "s1", "set.evalset.json")
    assert "--user" in run_cli("agents", "save-case", "greeter", "other", "set.evalset.json", expected_status=2)
    assert "already" in run_cli("agents", "save-case", "greeter", "s1", "set.evalset.json", expected_status=2)
    run_cli("deploy", "greeter", "-e", "TITLE=、また明日お越しください")
    run_cli("eval", "deployed:greeter", "set.evalset.json", "--metric", "exact_match=1", expected_status=1)
    assert "revision 1" in run_cli("agents", "rollback", "greeter")
    run_cli("eval", "deployed:greeter", "set.evalset.json", "--metric", "exact_match=1")
    assert "requests 3, errors 0" in run_cli("agents", "show", "greeter")
    assert "Did you mean 'greeter'" in run_cli("agents", "logs", "greter", expected_status=2)
    run_cli("agents", "delete", "greeter", "--yes")
    assert json.loads(run_cli("agents", "--json")) == []
    assert "Stopped" in run_cli("serve", "--stop") and local_server.find_address() is None


def test_no_child_process_survives_server_sigkill(write_files, local_server):
    write_files({"scripted_agent.py": SCRIPTED_AGENT_CODE})
    command = [sys.executable, "-m", "shinsa", "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            output = server.stdout.readline() + server.stdout.readline()
            assert local_server.find_address().token in output
            shinsa.deploy("scripted_agent.py:agent").query("spawn")
            stopped_pid = json.loads(shinsa.deploy("scripted_agent.py:agent", name="frozen").query("hi")["response"])[
                "pid"
            ]
            os.kill(stopped_pid, signal.SIGSTOP)
            descendants = psutil.Process(server.pid).children(recursive=True)
        finally:
            server.kill()
    assert len(descendants) >= 6
    wait_until(lambda: not any(map(is_alive, descendants)))
    assert local_server.find_address() is None


def test_server_startup_error_is_reported(local_server):
    assert "The model map's 'nonsense'" in run_cli(
        "serve", "--detach", "--port=0", "--model-map", "a=nonsense", expected_status=2
    )


def test_an_object_is_deployed_with_the_users_modules_and_evaluated(write_files, remote_server, tmp_path, monkeypatch):
    write_files(
        {"fare_rules.py": "from fare_table import YEN\ndef fare(city): return YEN", "fare_table.py": "YEN = 980"}
    )
    monkeypatch.syspath_prepend(tmp_path)
    from fare_rules import fare

    def quote(prompt):
        return f"{prompt}: {fare(prompt)}円"

    deployed_agent = shinsa.deploy(quote, min_instances=0, max_instances=1, concurrency=9)
    assert [case.response for case in shinsa.infer(deployed_agent, ["京都", "奈良"])] == ["京都: 980円", "奈良: 980円"]
    assert [event["author"] for event in shinsa.deployed("quote").stream_query("京都")] == ["quote"]
    assert deployed_agent.remember("鉄道が好き") == deployed_agent.memories("鉄道") == ["鉄道が好き"]
    with pytest.raises(shinsa.InputError, match="user_id"):
        list(deployed_agent.stream_query("京都", user_id=""))
    monkeypatch.setenv("SHINSA_TOKEN", "wrong")
    with pytest.raises(shinsa.ShinsaError, match="refused the token"):
        shinsa.deployed("quote")


def test_archive_has_agent_and_imports_but_no_hidden_files(write_files, tmp_path):
    excluded_paths = (
        "greeter/.git/config",
        "greeter/__pycache__/a.pyc",
        "greeter/env/pyvenv.cfg",
        "unrelated.py",
        ".env",
    )
    write_files(GREETER | dict.fromkeys((*excluded_paths, "greeter/prompts/ja.txt", "data/fares.csv"), ""))
    (tmp_path / "greeter/loop").symlink_to(tmp_path / "greeter")
    source = build_file_upload(*locate_agent("greeter/agent.py:root_agent"), [tmp_path / "data"]).source
    with tarfile.open(fileobj=io.BytesIO(source.archive)) as tar:
        assert sorted(tar.getnames()) == ["data/fares.csv", "greeter/agent.py", "greeter/prompts/ja.txt", "words.py"]
    assert source.entry == "greeter/agent.py:root_agent"
    assert "Did you mean 'greeter'" in run_cli("deploy", "greter", expected_status=2)

"""Credentials in a judge's options reach its server, but not the store, reports or the terminal."""

import base64
import json
import os
import re

import pytest
from support.judging import run_cli
from support.model_server import ModelServer, build_error_response

from shinsa.core import InputError, ModelSpec, Simulator
from shinsa.judge.options import JudgeOptions
from shinsa.models import secrets

PASSWORD, BODY_KEY = "pa55-word-7c1e", "body-key-91d2f0aa"


@pytest.mark.parametrize(
    "url",
    [
        "https://user:pw@host/v1",
        "https://user:p@ss@host/v1?api-version=2&key=pw",
        "https://host/sk-abcdefghijklmnop1234/v1?api_key=pw",
    ],
)
def test_url_credentials_round_trip_through_placeholders(url):
    concealed = JudgeOptions(base_url=url).base_url
    assert not re.search("pw|p@ss|sk-", concealed)
    assert JudgeOptions(base_url=concealed).base_url == concealed
    assert secrets.expand_secrets(concealed) == url
    assert secrets.strip_credentials(concealed) == secrets.strip_credentials(url)


def test_ordinary_options_are_unchanged():
    settings = {"stop_sequences": ["<|end_of_turn|>"], "extra_body": {"prompt_cache_key": "judge", "max_tokens": 9}}
    options = JudgeOptions(base_url="http://host:8000/v1?api-version=2026-01-01", judge_model_config=settings)
    assert "SHINSA_" not in options.model_dump_json()


def test_keys_of_two_hosts_do_not_share_a_placeholder():
    keys = ["first-key-91d2f0aa", "second-key-55c1e0bb"]
    judges = [
        JudgeOptions(
            judge_model="openai/x", base_url=f"http://{key[:5]}", judge_model_config={"extra_body": {"api_key": key}}
        )
        for key in keys
    ]
    assert [secrets.expand_secrets(judge.judge_model_config)["extra_body"]["api_key"] for judge in judges] == keys


def test_simulator_credentials_are_concealed():
    settings = {"extra_body": {"api_key": BODY_KEY}}
    simulator = Simulator(ModelSpec("openai/x", settings, f"http://user:{PASSWORD}@host"), settings)
    assert not re.search(f"{PASSWORD}|{BODY_KEY}", repr(secrets.conceal_simulator_secrets(simulator)))


def test_key_in_api_key_env_is_rejected_without_being_quoted():
    with pytest.raises(InputError, match="not the key itself") as caught:
        JudgeOptions.parse({"api_key_env": "sk-abcdefghijklmnop1234"}, "config")
    assert "sk-" not in str(caught.value)


def test_run_stores_no_credential_and_resume_names_the_variables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows.jsonl").write_text('{"prompt": "Capital?", "response": "Tokyo"}')
    with ModelServer(lambda _: build_error_response(401, f"Rejected {PASSWORD} and {BODY_KEY}")) as server:
        judge = {
            "judge_model": "openai/x",
            "base_url": server.url.replace("//", f"//user:{PASSWORD}@"),
            "judge_model_config": {"extra_body": {"api_key": BODY_KEY}},
        }
        (tmp_path / "config.json").write_text(json.dumps({"criteria": {"safety": {"judge_model_options": judge}}}))
        flags = ("--config_file_path", "config.json", "--json", "out.json", "--html", "out.html")
        results = [run_cli("score", "rows.jsonl", *flags)]
        (tmp_path / "config.json").unlink()
        server.reply = None
        monkeypatch.setattr(secrets, "_secrets", {})  # As in a new process.
        for value in (f"user:{PASSWORD}", BODY_KEY):
            results.append(run_cli("resume", "last"))
            os.environ[re.search(r"SHINSA_\w+", results[-1].stderr)[0]] = value
        results.append(run_cli("resume", "last"))
    assert [result.exit_code for result in results] == [3, 2, 2, 0]
    assert server.requests[-1]["api_key"] == BODY_KEY
    assert base64.b64decode(server.headers[-1]["authorization"].split()[1]).decode() == f"user:{PASSWORD}"
    stored = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not re.search(f"{PASSWORD}|{BODY_KEY}", str([stored, [result.output for result in results]]))

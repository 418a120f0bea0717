"""The conformance suite in local workers and deployed, on each database."""

import os

import pytest
from conformance.suite import TIMEOUT_SECONDS, assert_matches_baseline, get_baseline, run_project, write_project
from support.postgres import database, postgres  # noqa: F401
from support.server import RunningServer

import shinsa

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_project()


def test_baseline_has_expected_calls_state_errors_and_metric_files():
    attempts = {result["attempts"][0]["case"]["id"]: result["attempts"][0] for result in get_baseline()["results"]}
    assert attempts["turns"]["case"]["state"] == {"total": 607}
    [call] = [call for event in attempts["stub"]["case"]["turns"][0]["events"] for call in event["calls"]]
    assert (call["name"], call["args"], call["result"], call["stubbed"]) == ("get_price", {"item": "酒"}, 9, True)
    assert attempts["error"]["case"]["error"] == "ValueError: unknown command refund"
    assert attempts["timeout"]["case"]["error"] == f"The agent did not answer within {TIMEOUT_SECONDS} s."
    score = attempts["files"]["scores"]["has_no_blocked_word"]
    assert (score["value"], score["reason"]) == (0, "AcmeCorp Initech 無料")


def test_local_run_on_postgres_matches_baseline(postgres):  # noqa: F811
    assert_matches_baseline(run_project("shop"))


def test_deployed_run_matches_baseline(database, home):  # noqa: F811
    with RunningServer(home) as server:
        os.environ.update(SHINSA_SERVER=server.url, SHINSA_TOKEN=server.token)
        shinsa.deploy("shop", env_vars={"SHINSA_ALLOW_RESET_DATA": "1"})
        # The metric runs here, and a deployed agent's variables stay on its server.
        os.environ["BLOCKED_WORD"] = "無料"
        results = run_project("deployed:shop")
    assert_matches_baseline(results)

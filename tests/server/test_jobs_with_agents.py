import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import cloudpickle
import httpx
import pytest
from support.hosting import SCRIPTED_AGENT_CODE, AgentClient, Gate, build_source
from support.judging import JUDGE, judge_server
from support.model_server import HANG, get_request_text
from support.server import TOKEN, RunningServer, wait_until

import shinsa
from shinsa.core.hosting import DeploySettings, Source
from shinsa.server.jobs import manager

EVAL_SET = [{"query": "one", "expected_tool_use": [], "reference": "ONE"}]


def build_uppercase_agent(tmp_path):
    """Returns the agent and the path of the file in which it logs each prompt."""
    log_path = str(tmp_path / "prompts.txt")

    def shout(prompt):
        with open(log_path, "a") as file:  # noqa: PTH123
            print(prompt, file=file)
        return prompt.upper()

    return shout, tmp_path / "prompts.txt"


def read_last_event(client, job):
    return json.loads(client.get(f"/api/jobs/{job}/events").text.split("data: ")[-1])


@contextmanager
def start_server_process():
    command = [sys.executable, "-m", "shinsa", "serve", "--port", "0", "--judge", JUDGE]
    environment = os.environ | {"SHINSA_TOKEN": TOKEN}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            url = next(word for line in process.stdout for word in line.split() if word.startswith("http://"))
            with httpx.Client(
                base_url=url.rstrip("."), headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60
            ) as client:
                yield process, client
        finally:
            process.terminate()


def test_job_resumes_after_server_is_killed_without_repeating_calls(tmp_path):
    agent, prompt_log = build_uppercase_agent(tmp_path)
    with judge_server(lambda request: HANG if "TWO" in get_request_text(request) else None) as judge:
        with start_server_process() as (process, client):
            shinsa.deploy(agent, name="shout")
            job = client.post(
                "/api/jobs", json={"agent": "shout", "rows": ["one", "two"], "metrics": ["safety"]}
            ).json()
            expected_progress = {"total": 2, "answered": 2, "scored": 1, "failed": 0}
            wait_until(lambda: client.get(f"/api/jobs/{job['id']}").json()["progress"] == expected_progress)
            process.kill()
        judge.reply = None
        with start_server_process() as (_, client):
            final_job = read_last_event(client, job["id"])
            assert (final_job["state"], final_job["status"], final_job["revision"]) == ("succeeded", "passed", 1)
            assert client.get("/api/jobs?agent=shout").json() == {"jobs": [final_job]}
    assert sorted(prompt_log.read_text().split()) == ["one", "two"]
    assert sum("ONE" in get_request_text(request) for request in judge.requests) == 1


def test_eval_set_ids_are_stable_and_results_survive_agent_deletion(home, tmp_path):
    with RunningServer(home) as server:
        client = server.client
        server.call(
            server.host.deploy("shout", Source(cloudpickle.dumps(build_uppercase_agent(tmp_path)[0])), DeploySettings())
        )
        client.put("/api/sets/a.test.json", json=EVAL_SET)
        request = {"agent": "shout", "set": "a.test.json", "metrics": ["exact_match"], "num_runs": 2}
        assert client.post("/api/jobs/estimate", json=request).json()["agent_runs"] == 2
        job = client.post("/api/jobs", json=request).json()["id"]
        assert read_last_event(client, job)["progress"] == {"total": 2, "answered": 2, "scored": 2, "failed": 0}
        assert "Did you mean 'shout'" in client.post("/api/jobs", json=request | {"agent": "shuot"}).text
        server.call(server.host.delete("shout"))
        results = client.get(f"/api/jobs/{job}/results").json()
    assert (results["agent"], results["status"]) == ("shout", "passed")
    assert [(case["set"], case["id"]) for case in results["cases"]] == [("a", "a.test.json")]


@pytest.mark.slow
def test_jobs_stay_on_their_revision_and_resume_after_an_instance_is_killed(home, tmp_path, monkeypatch):
    monkeypatch.setattr(manager, "MAX_CONCURRENT_JOBS", 1)
    gate = Gate(tmp_path)
    with RunningServer(home) as server:
        client, agent = server.client, AgentClient(server, "subject").deploy()

        def create_job(prompt):
            rows = [{"prompt": prompt, "reference": "x"}]
            return client.post("/api/jobs", json={"agent": "subject", "rows": rows, "metrics": ["exact_match"]}).json()[
                "id"
            ]

        (pid,) = agent.list_pids()
        running_job, queued_job = create_job(gate.message), create_job("hi")
        wait_until(gate.count_waiting)
        agent.deploy(build_source(SCRIPTED_AGENT_CODE + "VERSION = 2"))
        os.kill(pid, signal.SIGKILL)
        for job in (running_job, queued_job):
            record = read_last_event(client, job)
            assert (record["state"], record["revision"], record["progress"]["answered"]) == ("failed", 1, 0)
            assert "no longer serves revision 1" in record["error"]
        client.post(f"/api/jobs/{queued_job}/resume")
        assert read_last_event(client, queued_job)["state"] == "failed"

        client.post(f"{agent.path}/rollback")
        client.post(f"/api/jobs/{running_job}/resume")
        wait_until(lambda: gate.count_waiting() == 2)
        os.kill(agent.list_pids()[-1], signal.SIGKILL)
        assert read_last_event(client, running_job)["status"] == "inconclusive"
        gate.open()
        for job in (running_job, queued_job):
            assert client.post(f"/api/jobs/{job}/resume").is_success
            record = read_last_event(client, job)
            assert (record["state"], record["progress"]["answered"]) == ("succeeded", 1)
        assert {trace["revision"] for trace in agent.get("/traces")} == {1}

import asyncio
import json
import os
import signal

import httpx
import psutil
from support.hosting import SCRIPTED_AGENT_CODE, build_source, is_alive, parse_error
from support.server import wait_until

from shinsa.workers import rpc as link


def test_pool_scales_up_queues_rejects_and_scales_to_zero(agent, gate, executor):
    agent.deploy(max_instances=2, concurrency=2, max_queue=1, idle_seconds=0.1)
    pending = [executor.submit(agent.get_json_response, gate.message) for _ in range(5)]
    wait_until(lambda: gate.count_waiting() == 4 and agent.get()["load"]["queued"] == 1)
    rejected = agent.send("hi", "never")
    assert (rejected.status_code, rejected.headers["Retry-After"]) == (429, "1")
    gate.open()
    assert len({reply.result()["pid"] for reply in pending}) == 2
    wait_until(lambda: not agent.list_pids())
    assert len(agent.get("/sessions")) == 5
    assert agent.call("create_session", user_id="u").is_success and not agent.list_pids()
    assert agent.get_json_response()["version"] == 1
    (total,) = agent.get("/metrics", intervals=1)
    assert (total["requests"], total["rejected"], total["errors"]) == (7, 1, 0)


def test_300_concurrent_requests_get_matching_responses(server, agent):
    agent.deploy()

    async def send_query(number):
        reader, writer = await asyncio.open_connection("127.0.0.1", httpx.URL(server.url).port)
        body = json.dumps({"message": f"hi {number}", "user_id": f"u{number}"})
        head = f"Host: localhost\r\nAuthorization: Bearer {server.token}\r\nContent-Length: {len(body)}"
        writer.write(f"POST {agent.path}/call/query HTTP/1.1\r\nConnection: close\r\n{head}\r\n\r\n{body}".encode())
        reply = await reader.read()
        writer.close()
        return json.loads(json.loads(reply.partition(b"\r\n\r\n")[2])["response"])["prompt"]

    async def send_all():
        return await asyncio.gather(*map(send_query, range(300)))

    assert asyncio.run(send_all()) == [f"hi {number}" for number in range(300)]
    assert len(agent.get("/sessions", limit=1000)) == len(agent.get("/traces", limit=1000)) == 300


def test_killed_instance_fails_only_its_requests_and_session_continues(agent, gate, executor):
    killed_pid = agent.deploy(max_instances=2, concurrency=1).get_json_response('set {"city": "京都"}', "s")["pid"]
    failing_request = executor.submit(agent.send, gate.message, "s")
    wait_until(gate.count_waiting)
    surviving_request = executor.submit(agent.get_json_response, gate.message)
    wait_until(lambda: gate.count_waiting() == 2)
    queued = executor.submit(agent.get_json_response)
    wait_until(lambda: agent.get()["load"]["queued"])
    os.kill(killed_pid, signal.SIGKILL)
    status, message = parse_error(failing_request.result())
    assert status == 503 and "killed by SIGKILL" in message
    assert queued.result()["pid"] != killed_pid
    gate.open()
    assert surviving_request.result()["pid"] != killed_pid
    assert agent.get_json_response("hi", "s")["state"] == {"city": "京都"}


def test_min_instance_restarts_and_reports_startup_failure(agent, tmp_path):
    failure_flag = tmp_path / "poison"
    agent.deploy(
        build_source(f"{SCRIPTED_AGENT_CODE}\nassert not os.path.exists({str(failure_flag)!r}), 'poisoned'"),
        min_instances=1,
    )
    (first,) = agent.list_pids()
    os.kill(first, signal.SIGKILL)
    wait_until(lambda: first not in agent.list_pids() and agent.get()["load"]["problem"] is None and agent.list_pids())
    failure_flag.touch()
    os.kill(second := agent.list_pids()[0], signal.SIGKILL)
    wait_until(lambda: second not in agent.list_pids())
    status, message = parse_error(agent.send("hi"))
    assert status == 503 and "poisoned" in message
    failure_flag.unlink()
    assert agent.get_json_response()["version"] == 1


def test_cpu_memory_and_timeout_limits_are_enforced(agent, gate):
    assert agent.deploy(cpu="500m", memory="150Mi").get_json_response()["cores"] == 1
    status, message = parse_error(agent.send("allocate 200"))
    assert status == 503 and "over its limit of 150Mi" in message
    assert parse_error(agent.deploy(timeout=0.2).send(gate.message)) == (500, "The agent did not finish within 0.2 s.")
    assert agent.get()["load"]["instances"][-1]["busy"] == 0


def test_instance_gets_only_its_variables_and_values_are_redacted(server, agent, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-servers-key")
    monkeypatch.setenv("SHINSA_TOKEN", server.token)
    env_vars = {"API_KEY": "sk-agents-own", "DB": "postgres://me:pass-word@db/x", "REGION": "asia-northeast1"}
    environment = agent.deploy(
        env_vars=env_vars | {"GOOGLE_CLOUD_AGENT_ENGINE_ENABLE_TELEMETRY": "true"}
    ).get_json_response("env", "s")
    assert not [name for name in environment if name.startswith(("SHINSA", "OPENAI", "GOOGLE"))]
    assert {name: environment[name] for name in env_vars} == env_vars
    agent.call("delete_session", user_id="u", session_id="s")
    assert parse_error(agent.send("raise API_KEY", "s")) == (500, "ValueError: [API_KEY]")
    wait_until(lambda: "ValueError" in agent.get("/logs")["text"])
    trace = agent.get(f"/traces/{agent.get('/traces')[0]['id']}")
    exposed_text = json.dumps([agent.get(), agent.get("/logs"), agent.get("/sessions/s", user_id="u"), trace])
    assert (
        "about to fail: [API_KEY]" in exposed_text
        and "sk-agents-own" not in exposed_text
        and "pass-word" not in exposed_text
    )
    (manifest,) = (server.settings.home / "agents" / agent.get()["id"]).rglob("manifest.json")
    assert manifest.stat().st_mode & 0o777 == 0o600


def test_instance_has_no_listening_socket_and_children_exit_with_it(server, agent):
    process = psutil.Process(agent.deploy().get_json_response("spawn")["pid"])
    assert not [connection for connection in process.net_connections("all") if connection.laddr]
    process_tree = [process, *process.children(recursive=True)]
    assert len(process_tree) >= 3
    server.client.delete(agent.path)
    wait_until(lambda: not any(map(is_alive, process_tree)))


def test_children_of_crashed_instance_are_killed(server, agent):
    process = psutil.Process(agent.deploy().get_json_response("spawn")["pid"])
    process_tree = process.children(recursive=True)
    server.host._get_controller(agent.name).pool.instances[0].measure_memory()
    process.kill()
    wait_until(lambda: not any(map(is_alive, process_tree)))


def test_unresponsive_instance_is_replaced(agent, monkeypatch):
    monkeypatch.setattr(link, "CANCEL_TIMEOUT_SECONDS", 0.1)
    blocking_agent = "import time\nclass A:\n async def async_query(self, seconds): time.sleep(seconds)\nagent = A()"
    (first,) = agent.deploy(build_source(blocking_agent), timeout=0.1).list_pids()
    assert "did not finish" in parse_error(agent.call("async_query", seconds=600))[1]
    wait_until(lambda: first not in agent.list_pids())

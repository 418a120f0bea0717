"""Runs and hosting on a real two-node cluster, against scripted models. One module, so that it is started once."""

import json
import os
import re
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from conformance.suite import assert_matches_baseline, normalize_results, run_project, write_project
from support.hosting import SCRIPTED_AGENT_CODE, AgentClient, Gate, build_source, is_alive, parse_error
from support.judging import JUDGE, judge_server, read_json, run_cli, write_rows
from support.model_server import fill_schema, get_request_schema
from support.postgres import database, postgres  # noqa: F401
from support.ray_cluster import find_free_port, start_two_node_cluster
from support.server import RunningServer, wait_until
from support.videos import darken, draw_number, write_video

import shinsa
from shinsa.core import InputError
from shinsa.core.hosting import DeploySettings

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning:ray.*"),
    pytest.mark.skipif(
        sys.version_info >= (3, 15) and not os.environ.get("REQUIRE_RAY"), reason="Ray has no build for Python 3.15"
    ),
]

CRASHING = """
import os, pathlib, signal

def is_first_call(name):
    log = pathlib.Path(os.environ["LOGS"], name)
    with log.open("a") as file:
        file.write("x")
    return log.read_text() == "x"

def root_agent(prompt):
    if is_first_call(prompt) and prompt == "fatal":
        os.kill(os.getppid(), signal.SIGKILL)  # The Ray actor.
        os.kill(os.getpid(), signal.SIGKILL)
    return prompt

def echoes(case) -> bool:
    if is_first_call(f"scored-{case.id}") and case.id == "last":
        os.kill(os.getpid(), signal.SIGKILL)
    return case.response == case.turns[0].prompt
"""
NOTES = """
from google.adk.agents import BaseAgent
from google.adk.events import Event
from google.genai import types

class Notes(BaseAgent):
    async def _run_async_impl(self, ctx):
        key = dict(app_name=ctx.app_name, user_id=ctx.user_id, session_id=ctx.session.id, filename="メモ")
        before = await ctx.artifact_service.load_artifact(**key)
        note = types.Part.from_bytes(data=bytes([255]) + ctx.user_content.parts[0].text.encode(), mime_type="a/b")
        version = await ctx.artifact_service.save_artifact(**key, artifact=note)
        versions = await ctx.artifact_service.list_artifact_versions(**key)
        for text in (repr(before and before.inline_data.data), f"{version} of {[item.version for item in versions]}"):
            yield Event(author=self.name, content=types.Content(role="model", parts=[types.Part(text=text)]))

agent = Notes(name="notes")
"""


@pytest.fixture(scope="module")
def cluster():
    with start_two_node_cluster() as nodes:
        yield nodes


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def write_modules(directory, **modules):
    directory.mkdir()
    for name, text in modules.items():
        (directory / f"{name}.py").write_text(text, encoding="utf-8")
    return directory


def load_results(run):
    return normalize_results(shinsa.load_run(run).record.results)


def test_ray_run_matches_conformance_baseline(cluster, database):  # noqa: F811
    write_project()
    assert_matches_baseline(run_project("shop", "--executor", "ray"))


def test_worker_that_holds_the_gil_is_killed_and_only_the_cause_times_out(cluster, monkeypatch):
    os.environ["SHINSA_RAY_WORKERS"] = "1"
    monkeypatch.setattr("shinsa.integrations.ray.handle.KILL_GRACE_SECONDS", 1)

    def agent(prompt):
        time.sleep(0.1 if prompt == "backtrack" else 0.3)
        return str(re.match(r"(x+)+$", "x" * 60 + "y")) if prompt == "backtrack" else prompt

    cases = shinsa.infer(agent, ["backtrack", "hello"], executor="ray", timeout=1)
    assert [(case.response, case.error) for case in cases] == [
        ("", "The agent did not answer within 1 s."),
        ("hello", None),
    ]


def test_pickled_functions_run_on_both_nodes_with_only_listed_variables(cluster, tmp_path, monkeypatch):
    os.environ.update(SHINSA_RAY_ENV="LISTED", LISTED="yes", OTHER_API_KEY="secret")
    monkeypatch.setattr("shinsa.integrations.ray.handle.CHUNK_BYTES", 1000)
    monkeypatch.setattr("shinsa.integrations.ray.handle.MAX_MEDIA_BYTES", 0)
    nodes = tmp_path / "nodes"
    nodes.mkdir()

    def agent(prompt, media):
        import ray

        (nodes / ray.get_runtime_context().get_node_id()).touch()
        assert not [name for name in os.environ if name.endswith("_API_KEY")]
        # Slow until the second worker has joined, so that cases are left for it.
        time.sleep(3 if len(list(nodes.iterdir())) < 2 else 0)
        assert not media[0].path.is_relative_to(tmp_path)
        return f"{os.environ['LISTED']} {len(media[0].read())}"

    driver = os.getpid()
    rows = []
    for number in range(30):
        (image_path := tmp_path / f"{number}.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(1990 + number))
        rows.append({"prompt": "size", "image": str(image_path), "reference": f"yes {1998 + number}"})

    @shinsa.metric
    def worker_metric(case):
        return os.getpid() != driver

    run = shinsa.evaluate(rows, ["exact_match", worker_metric], agent=agent, executor="ray", allow_media=[tmp_path])
    assert [result.status for result in run.record.results] == ["passed"] * 30
    assert len(list(nodes.iterdir())) == 2


def test_video_is_decoded_by_workers_and_every_model_is_called_by_the_driver(cluster, tmp_path, home):
    write_video(tmp_path / "dark.mp4", (darken(draw_number(n)) for n in range(30)))
    write_rows(tmp_path / "rows.jsonl", [{"video": "dark.mp4"}])
    os.environ.update(SHINSA_VIDEO_MODEL=JUDGE, SHINSA_RAY_WORKERS="1")
    step = {"start": 0, "end": 2, "title": "Lift the lid", "description": "Lift it.", "hand": "left", "action": "lift"}

    def script(request):
        return (
            {"steps": [step]}
            if "steps" in get_request_schema(request)["properties"]
            else fill_schema(get_request_schema(request))
        )

    command = ("eval", "shinsa.video:direct", "rows.jsonl", "--metric", "step_support", "--judge", JUDGE)
    with judge_server(script) as server:
        ray_result = run_cli(*command, "--name", "ray", "--executor", "ray")
        assert ray_result.exit_code == 0, ray_result.output
        assert not (home / "frames").exists()
        ray_requests = list(server.requests)
        assert run_cli(*command, "--name", "local").exit_code == 0
    assert (home / "frames").exists()
    assert len(ray_requests) == 2 and server.requests[2:] == ray_requests[:1]
    assert "dark" in shinsa.load_run("ray").cases[0].case.tags
    ray, local = (load_results(name)[0]["scores"] for name in ("ray", "local"))
    assert ray == local and ray["step_support"]["value"] == 1
    assert sum(spend.calls for spend in shinsa.load_run("ray").record.spend) == 2


def test_killed_worker_retries_scoring_but_not_agent_until_resume(cluster, tmp_path):
    write_modules(tmp_path / "crashing", agent=CRASHING)
    (logs := tmp_path / "logs").mkdir()
    os.environ.update(LOGS=str(logs), SHINSA_RAY_ENV="LOGS", SHINSA_RAY_WORKERS="1")
    names = ("first", "fatal", "next", "last")
    write_rows(tmp_path / "rows.jsonl", [{"id": name, "prompt": name} for name in names])
    flags = ("--executor", "ray", "--json", "out.json")

    def read_outcome():
        cases = read_json(tmp_path / "out.json")["cases"]
        return [case["status"] for case in cases], [len((logs / name).read_text()) for name in names]

    first = run_cli(
        "eval", "crashing", "rows.jsonl", "--metric", "crashing/agent.py:echoes", "--parallelism", 1, *flags
    )
    assert first.exit_code == 3, first.output
    assert read_outcome() == (["passed", "inconclusive", "passed", "passed"], [1, 1, 1, 1])
    score = read_json(tmp_path / "out.json")["cases"][1]["scores"]["echoes"]
    assert score["value"] is None and "tools may have run" in score["reason"]
    assert (logs / "scored-last").read_text() == "xx"
    assert "2 Ray worker(s) died" in first.output

    assert run_cli("resume", "last", *flags).exit_code == 0
    assert read_outcome() == (["passed"] * 4, [1, 2, 1, 1])


def test_variable_that_a_worker_lacks_is_named_before_run_is_created(cluster, tmp_path):
    os.environ["ONLY_HERE"] = "1"
    write_modules(tmp_path / "reader", agent="import os\ndef root_agent(prompt): return os.getenv('ONLY_HERE', '0')")
    with pytest.raises(InputError, match=r"No Ray worker could start.*SHINSA_RAY_ENV=ONLY_HERE"):
        shinsa.infer("reader", ["hi"], executor="ray", name="never")
    with pytest.raises(InputError):
        shinsa.load_run("never")


@pytest.fixture
def server(cluster, home):
    with RunningServer(home, ray_address=os.environ["RAY_ADDRESS"]) as running:
        yield running


def list_applications():
    from ray import serve

    return serve.status().applications


def test_serve_deploys_scales_updates_and_deletes_agent_without_http_route(server, cluster, tmp_path):
    import ray
    from ray.serve.context import _get_global_client

    settings = {"cpu": "500m", "memory": "400Mi", "concurrency": 1, "max_instances": 2}
    agent = AgentClient(server, "puppet").deploy(env_vars={"COLOUR": "赤"}, **settings)
    session = agent.call("create_session", user_id="u").json()["id"]
    first = psutil.Process(agent.get_json_response('set {"a": 1}', session)["pid"])
    assert set(first.parents()) & set(cluster)
    variables = json.loads(agent.get_response("env"))
    assert variables["COLOUR"] == "赤" and "RAY_AUTH_TOKEN" not in variables
    wait_until(lambda: ray.available_resources()["CPU"] == 1.5)

    details = _get_global_client().get_serve_details()
    assert details["proxies"] == {} and [app["route_prefix"] for app in details["applications"].values()] == [None]
    assert "赤" not in str(details)
    assert server.client.post(f"{agent.path}/call/query", headers={"Authorization": ""}).status_code == 401

    gate = Gate(tmp_path)
    with ThreadPoolExecutor() as pool:
        pending_requests = [pool.submit(agent.get_json_response, gate.message) for _ in range(3)]
        try:
            wait_until(lambda: gate.count_waiting() == 2, 120)
        finally:
            gate.open()
    assert len({answer.result()["pid"] for answer in pending_requests}) == 2

    agent.deploy(build_source(SCRIPTED_AGENT_CODE.replace("VERSION = 1", "VERSION = 2")), **settings)
    reply = agent.get_json_response("長" * 1_000_000, session)
    assert (reply["version"], reply["history"], reply["state"], len(reply["prompt"])) == (2, 2, {"a": 1}, 1_000_000)
    wait_until(lambda: not is_alive(first))
    assert "over its limit of 400Mi" in parse_error(agent.send("allocate 450"))[1]
    assert "requirements" in parse_error(agent.try_deploy(requirements=["missing.whl"]))[1]

    assert server.client.delete(agent.path).is_success
    wait_until(lambda: not list_applications())


def test_on_serve_a_killed_replica_is_replaced_and_sessions_and_artifacts_are_kept(server):
    agent = AgentClient(server, "notes").deploy(build_source(NOTES), min_instances=1)
    session = agent.call("create_session", user_id="u").json()["id"]

    def stream(message):
        events = agent.stream("stream_query", message=message, user_id="u", session_id=session)
        assert all("content" in event for event in events), events
        return [event["content"]["parts"][0]["text"] for event in events]

    assert stream("one") == ["None", "0 of [0]"]
    [pid] = agent.list_pids()
    instance = psutil.Process(pid)
    instance.parent().kill()
    wait_until(lambda: not is_alive(instance) and pid not in agent.list_pids(), 120)
    assert stream("two") == [repr(b"\xffone"), "1 of [0, 1]"]
    assert len(agent.call("get_session", user_id="u", session_id=session).json()["events"]) == 6


def test_serve_replica_deletes_itself_after_poll_timeout(server, monkeypatch):
    from shinsa.integrations.ray import launcher

    monkeypatch.setattr(launcher, "POLL_TIMEOUT_SECONDS", 2)
    launcher._deploy_replica("orphaned", DeploySettings())
    wait_until(lambda: "orphaned" not in list_applications(), 120)


def test_serve_rejects_unreachable_cluster():
    result = run_cli("serve", "--ray-address", f"127.0.0.1:{find_free_port()}")
    assert result.exit_code == 2 and "No Ray cluster answers" in result.output


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"RAY_ADDRESS": ""}, "RAY_ADDRESS is not set"),
        ({"RAY_ADDRESS": "local"}, "HOST:PORT"),
        ({"RAY_ADDRESS": "ray://127.0.0.1:10001"}, "HOST:PORT"),
        ({"RAY_ADDRESS": "127.0.0.1:{port}"}, "No Ray cluster answers at 127.0.0.1"),
        ({"SHINSA_RAY_WORKERS": "0"}, "from 1 to 1000"),
        ({"SHINSA_RAY_FILES": "absent"}, "lists 'absent', which does not exist"),
        ({"SHINSA_RAY_ENV": "NOT_SET=secret"}, "and NOT_SET is not one"),
    ],
)
def test_invalid_setting_is_named_in_error(tmp_path, variables, message):
    os.environ.update({name: value.format(port=find_free_port()) for name, value in variables.items()})
    write_rows(tmp_path / "rows.jsonl", [{"response": "a", "reference": "a"}])
    result = run_cli("score", "rows.jsonl", "--executor", "ray")
    assert result.exit_code == 2 and message in result.output


def test_unpicklable_agent_unknown_executor_and_missing_extra_raise(monkeypatch):
    lock = threading.Lock()
    with pytest.raises(InputError, match=r"cannot be sent to Ray workers .*lock.*directory or file"):
        shinsa.infer(lambda prompt: str(lock), ["hi"], executor="ray")
    with pytest.raises(InputError, match="'local' or 'ray'"):
        shinsa.infer(lambda prompt: prompt, ["hi"], executor="dask")
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(InputError, match=r"shinsa\[ray\]"):
        shinsa.infer(lambda prompt: prompt, ["hi"], executor="ray")

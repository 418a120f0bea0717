import io
import tarfile
import zipfile

import pytest
from support.hosting import SCRIPTED_AGENT_CODE, AgentClient, build_archive, build_source, parse_error
from support.server import RunningServer, wait_until

from shinsa.core.hosting import Source
from shinsa.host import bundles

VERSION_2_SOURCE = build_source(SCRIPTED_AGENT_CODE + "VERSION = 2")


def test_update_drops_no_requests_and_can_be_rolled_back(agent, gate, executor):
    old_pid = agent.deploy().get_json_response("hi", "s")["pid"]
    pending = executor.submit(agent.get_json_response, gate.message)
    wait_until(gate.count_waiting)
    update = executor.submit(agent.deploy, VERSION_2_SOURCE)
    versions = [agent.get_json_response()["version"] for _ in iter(update.done, True)]
    assert versions == sorted(versions)
    assert agent.get_json_response("hi", "s").items() >= {"version": 2, "history": 2}.items()
    assert [instance["state"] for instance in agent.get()["load"]["instances"]] == ["draining", "serving"]
    gate.open()
    assert pending.result()["version"] == 1
    wait_until(lambda: old_pid not in agent.list_pids())

    assert agent.client.post(f"{agent.path}/rollback").json()["serving"] == 1
    assert agent.get_json_response()["version"] == 1
    assert agent.client.post(f"{agent.path}/rollback").status_code == 409
    assert parse_error(agent.client.post(f"{agent.path}/rollback", json={"revision": 7}))[1].endswith("It has: 1, 2.")


def test_failed_deploy_reports_error_and_previous_revision_keeps_serving(agent):
    pid = agent.deploy().get_json_response()["pid"]
    broken = build_source("import os\nraise KeyError('設定がない ' + os.environ['API_KEY'])")
    status, message = parse_error(agent.try_deploy(broken, {"API_KEY": "sk-very-secret"}))
    assert status == 422
    assert "Revision 1 is still serving" in message and "KeyError: '設定がない [API_KEY]'" in message
    assert 'File "main.py", line 2' in message
    _, message = parse_error(agent.try_deploy(build_source("import os\nprint('final output')\nos._exit(7)")))
    assert "exited with status 7" in message and "final output" in message
    assert agent.get_json_response()["pid"] == pid
    assert [revision["state"] for revision in agent.get()["revisions"]] == ["ready", "failed", "failed"]


def test_state_survives_restart_and_is_deleted_with_agent(home):
    with RunningServer(home) as server:
        AgentClient(server, "旅行").deploy(env_vars={"GREETING": "こんにちは"}, min_instances=1).get_json_response(
            'set {"n": 1}', "s"
        )
    with RunningServer(home) as server:
        agent = AgentClient(server, "旅行")
        wait_until(agent.list_pids)
        assert agent.get_json_response("hi", "s").items() >= {"history": 2, "state": {"n": 1}}.items()
        assert agent.get_json_response("env")["GREETING"] == "こんにちは"
        assert len(agent.get("/traces")) == 3
        agent_id = agent.get()["id"]
        server.client.delete(agent.path)
        assert agent.send("hi").status_code == 404
        assert not list((home / "agents").iterdir())
        assert not server.store.sessions.list_recent(agent_id, None, 10) and not server.store.traces.list_recent(
            agent_id, 10
        )


def test_settings_only_update_reuses_code_and_variables(agent):
    agent.deploy(VERSION_2_SOURCE, {"A": "b"})
    reply = agent.client.post("/api/deployments", json={"name": agent.name, "settings": {"concurrency": 2}}).json()
    assert reply["revisions"][1]["env_names"] == ["A"] and reply["revisions"][1]["settings"]["concurrency"] == 2
    assert agent.get_json_response()["version"] == 2


def build_wheel(name, text):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as files:
        files.writestr(f"{name}.py", text)
        info = f"{name}-1.0.dist-info"
        files.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        files.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        files.writestr(f"{info}/RECORD", "")
    return buffer.getvalue()


def test_only_missing_requirements_are_installed_and_layer_is_cached(server, agent, tmp_path, monkeypatch):
    (tmp_path / "fares-1.0-py3-none-any.whl").write_bytes(build_wheel("fares", "YEN = '980'"))
    (tmp_path / "uv.toml").write_text(f"no-index = true\nfind-links = ['{tmp_path}']\ncache-dir = '{tmp_path}/cache'")
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    bundled_wheels = {"lib/stops-1.0-py3-none-any.whl": build_wheel("stops", "NAME = 'Kyoto'")}
    source = build_source("import fares, stops\ndef agent(prompt): return stops.NAME + fares.YEN", **bundled_wheels)
    requirements = ["fares>=1  # a comment", *bundled_wheels, "msgspec", "absent; python_version < '3'"]
    assert agent.deploy(source, requirements=requirements).get_response("?") == "Kyoto980"
    (tmp_path / "fares-1.0-py3-none-any.whl").unlink()
    assert agent.deploy(source, requirements=requirements).get_response("?") == "Kyoto980"
    (layer,) = (server.settings.home / "environments").iterdir()
    assert sorted(file.name for file in layer.glob("*.py")) == ["fares.py", "stops.py"]
    status, message = parse_error(agent.try_deploy(source, requirements=["fares==2"]))
    assert status == 422 and "could not be installed" in message and "fares" in message


@pytest.mark.parametrize("line", ["-r other.txt", "-e .", "./folder", "a @ file:///a", "/a-1-py3-none-any.whl"])
def test_path_or_url_requirement_is_rejected(agent, line):
    assert "requirements: " in parse_error(agent.try_deploy(requirements=[line]))[1]


def build_symlink_archive():
    buffer, member = io.BytesIO(), tarfile.TarInfo("main.py")
    member.type, member.linkname = tarfile.SYMTYPE, "../manifest.json"
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        tar.addfile(member)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"source": build_source(**{"../out.py": ""})}, "outside its directory"),
        ({"source": Source(archive=build_symlink_archive(), entry="main.py")}, "is a link"),
        ({"source": Source(archive=b"junk", entry="main.py")}, "cannot be unpacked"),
        ({"source": Source(archive=build_archive({"a": ""}))}, "either a pickle"),
        ({"source": Source(pickle=b".", python="2.7")}, "pickled by Python 2.7"),
        ({"source": build_source(entry=__file__)}, "not among the deployed files"),
        ({"source": build_source(entry="json:loads")}, "not among the deployed files"),
        ({"source": build_source(entry="deployed:other")}, "not among the deployed files"),
        ({"min_instances": 2}, "exceeds max_instances"),
        ({"concurrency": 0}, "concurrency"),
        ({"memory": "8"}, "512Mi or 8Gi"),
        ({"cpu": "many"}, "number of cores"),
        ({"env_vars": {"A=secret": ""}}, "'A' is not a variable's name"),
    ],
)
def test_invalid_deploy_is_rejected_and_leaves_no_files(server, agent, arguments, cause):
    status, message = parse_error(agent.try_deploy(**arguments))
    assert (status, cause in message) == (400, True), message
    assert not list((server.settings.home / "agents").iterdir())


def test_archive_is_limited_by_unpacked_size(agent, monkeypatch):
    monkeypatch.setattr(bundles, "MAX_UNPACKED_BYTES", 10_000)
    assert "10,000 bytes" in parse_error(agent.try_deploy(build_source(zeros=bytes(20_000))))[1]

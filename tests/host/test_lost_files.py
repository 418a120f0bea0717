"""A server whose store has revisions without their files, as after `shinsa serve --take-over`."""

import shutil

import pytest
from support.hosting import AgentClient, parse_error
from support.server import RunningServer


@pytest.mark.slow
def test_agent_without_files_can_be_deployed_again_and_keeps_its_sessions(tmp_path):
    with RunningServer(tmp_path) as server:
        AgentClient(server, "desk").deploy().get_response('set {"city": "Nara"}', "s")
    shutil.rmtree(tmp_path / "agents")

    with RunningServer(tmp_path) as server:
        agent = AgentClient(server, "desk")
        status, message = parse_error(agent.send("hi", "s"))
        assert status == 409 and "no revision that serves" in message
        assert "Deploy the agent again" in agent.get()["revisions"][0]["error"]
        assert agent.deploy().get()["serving"] == 2
        assert agent.get_json_response("hi", "s")["state"] == {"city": "Nara"}
        assert server.client.post(f"{agent.path}/rollback", json={}).status_code == 409

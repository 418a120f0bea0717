"""The agent loader for `deployed:NAME`."""

from typing import Any

from shinsa.agents.base import Agent
from shinsa.agents.loader import AgentLoadOptions


def load_deployed_agent(target: Any, options: AgentLoadOptions) -> Agent | None:
    if not isinstance(target, str) or not target.startswith("deployed:"):
        return None
    from shinsa.host.client.deployed_agent import DeployedAgent
    from shinsa.host.client.server_client import connect

    server = connect()
    agent = DeployedAgent(server.get_deployment(target.removeprefix("deployed:")), server)
    options.reject(agent.name, "agent_name", "artifact_service")
    return agent

"""The agent loader for ADK. It imports ADK only for a target of that kind."""

from pathlib import Path
from typing import Any

from shinsa.agents.base import Agent
from shinsa.agents.loader import AgentLoadOptions, is_adk_object


def load_adk_agent(target: Any, options: AgentLoadOptions) -> Agent | None:
    if not is_adk_object(target):
        return None
    from shinsa.integrations.adk.agent import AdkAgent

    return AdkAgent(
        target,
        agent_name=options.agent_name,
        app_name=options.app_name,
        default_app_name=options.default_app_name,
        artifact_service=options.artifact_service,
        reset=options.reset,
        resources=options.resources,
    )


def read_agent_config(path: Path) -> Any:
    """Builds the agent that an ADK YAML file defines."""
    from google.adk.agents.config_agent_utils import from_config

    return from_config(str(path))

"""Applies edits to instructions and tool descriptions for one run. The agent's files are not modified."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from shinsa.core import AgentInfo, Edit


def edit_text(text: str, edits: Iterable[Edit], agent: str, tool: str | None = None) -> str:
    for edit in edits:
        if edit.tool == tool and (tool or edit.agent == agent):
            text = edit.apply_to(text)
    return text


def edit_agents(agents: Sequence[AgentInfo], edits: Sequence[Edit]) -> list[AgentInfo]:
    return [
        replace(
            agent,
            instruction=edit_text(agent.instruction, edits, agent.name),
            tools=[replace(t, description=edit_text(t.description, edits, agent.name, t.name)) for t in agent.tools],
        )
        for agent in agents
    ]


def get_editable_text(agents: Sequence[AgentInfo], agent: str, tool: str | None) -> str | None:
    """Returns the description of `tool` if it is set, otherwise the instruction of `agent`. None if not found."""
    if tool:
        return next(
            (candidate.description for info in agents for candidate in info.tools if candidate.name == tool), None
        )
    return next((info.instruction for info in agents if info.name == agent), None)

"""The interface between the engine and every kind of agent."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from copy import copy
from pathlib import Path
from types import MappingProxyType
from typing import Any

from msgspec.structs import replace

from shinsa.agents.simulated_user.personas import resolve_persona
from shinsa.core import AgentInfo, AgentSpec, Case, Edit, InputError, Message, ShinsaError, Turn


class AgentError(ShinsaError):
    """An agent failure that has no exception from the agent's own code."""


class HarnessError(ShinsaError):
    """The case could not be run, for a reason that is not attributable to the agent."""


class SharedProcessCrashError(Exception):
    """The agent's process crashed with several requests in flight. The case must run again on `isolated_agent`."""

    def __init__(self, isolated_agent: Agent) -> None:
        self.isolated_agent = isolated_agent


class RetryableTurnError(Exception):
    """The turn failed with the transient error in `__cause__`. No tool ran, and the session is unchanged."""


class Conversation(ABC):
    """One case's session with an agent."""

    timeout_seconds: float | None = None
    """The timeout of one turn. The runner sets it."""

    @abstractmethod
    async def send(self, turn: Turn) -> None:
        """Sends the turn's message and sets its response and events.

        Events are recorded incrementally, so that after an exception `turn` shows which tools ran.
        """

    async def get_state(self) -> dict[str, Any] | None:
        """Returns the current session state, or None for a stateless agent."""
        return None

    def get_agents(self) -> list[AgentInfo]:
        """Returns the conversation's agents, root first, with the instructions that were sent to their models."""
        return []


class Agent(ABC):
    """An agent under evaluation. It opens one conversation for each case."""

    name: str
    reference: str | None = None
    """The `load_agent` target that reloads this agent in another process, or None if there is none."""
    spec: AgentSpec | None = None
    """The reference, options and edits that load this agent again. None for an agent that was given as an object."""
    is_in_process = False
    """Whether the agent's code runs in this process or its workers. False for a remote agent."""
    enforces_timeout = False
    """Whether its conversations enforce `Conversation.timeout_seconds`, so that only the agent's own time counts."""
    variables: Mapping[str, str] = MappingProxyType({})
    """The values in the agent's `.env`. They apply to its workers and to the models of its run."""
    directory: Path | None = None
    """The source directory, for an agent that was loaded from files."""
    max_parallel: int | None = None
    """The maximum number of concurrent cases, or None for no limit."""
    edits: tuple[Edit, ...] | None = None
    """None for a kind of agent whose prompts do not pass through Shinsa."""

    @abstractmethod
    def open_conversation(self, case: Case) -> AbstractAsyncContextManager[Conversation]:
        """Opens a new session with the case's state, history and stubs."""

    def validate_case(self, case: Case) -> None:
        """Raises InputError, before the run starts, if `case` uses a feature that this agent does not support."""
        if case.scenario and case.scenario.persona:
            resolve_persona(case.scenario.persona)

    async def describe(self) -> list[AgentInfo]:
        """Returns the agents, root first, as far as they can be inspected without running them."""
        return []

    def copy_with_edits(self, edits: Sequence[Edit]) -> Agent:
        """Returns a copy with `edits` applied to its prompts. It has no `reference`, which loads the original."""
        if self.edits is None:
            raise InputError(
                Message(
                    t"Edits cannot be applied to {self.name}, which builds its own prompts. They require a local ADK "
                    t"agent or a chat endpoint. Make the edits in a copy, and use `shinsa compare --agent`."
                )
            )
        agent_copy = copy(self)
        agent_copy.edits = (*self.edits, *edits)
        agent_copy.reference = None
        agent_copy.spec = self.spec and replace(self.spec, edits=list(agent_copy.edits))
        return agent_copy

    async def get_serving_revision(self) -> int | None:
        """Returns the number of the serving revision, for an agent that can be updated during a run."""
        return None

    async def close(self) -> None:  # noqa: B027
        """Releases connections, threads and toolsets."""

    def _reject_unsupported(self, case: Case, reason: str, **features: object) -> None:
        """Raises InputError with `reason` if any value in `features` is truthy."""
        if unsupported := [name.replace("_", " ") for name, value in features.items() if value]:
            raise InputError(
                Message(
                    t"Case {case.id!r} has {' and '.join(unsupported)}, which {self.name} cannot be given: {reason}"
                )
            )


async def describe_and_close(agent: Agent | None) -> list[AgentInfo]:
    """Returns the agent's instructions and tools without running it, and closes it."""
    if agent is None:
        return []
    try:
        return await agent.describe()
    finally:
        await agent.close()

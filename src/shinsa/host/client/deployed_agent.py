"""Evaluates an agent that a Shinsa server hosts."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from copy import copy
from typing import Any, Protocol

import msgspec
from msgspec.structs import replace

from shinsa.agents.adk_events import DEFAULT_USER, TurnReader, build_initial_events
from shinsa.agents.base import (
    Agent,
    AgentError,
    Conversation,
    HarnessError,
    RetryableTurnError,
    SharedProcessCrashError,
)
from shinsa.agents.functions.replies import read_reply
from shinsa.agents.pending_calls import PendingCalls
from shinsa.agents.stubs import check_stubs
from shinsa.core import AgentInfo, Case, InputError, RunStopped, Session, ShinsaError, Turn
from shinsa.core.hosting import (
    CURRENT_CASE,
    RESET_VARIABLE,
    Conflict,
    Deployment,
    EvalTurn,
    EvalTurnResult,
    MissingVariable,
    NotFound,
    Overloaded,
    Revision,
    Unavailable,
)
from shinsa.formats.messages.genai import finalize_events, read_events

SERVER_TIMEOUT_SECONDS = 180
"""The timeout for one call, excluding the agent's time. It exceeds the server's database retry timeout."""
_CLEANUP_TIMEOUT_SECONDS = 2


class HostClient(Protocol):
    """The interface that Host and ServerClient share."""

    async def query(self, agent: str, method: str, arguments: Mapping[str, Any]) -> Any: ...

    async def run_eval_turn(self, agent: str, turn: EvalTurn) -> EvalTurnResult: ...

    async def fetch_deployment(self, agent: str) -> Deployment: ...

    async def disconnect(self) -> None: ...


def check_reset_permission(name: str, revision: Revision) -> None:
    """Raises Conflict if an evaluation would call the revision's `reset_data` without the deployer's consent."""
    if revision.has_reset_data and not revision.is_reset_allowed:
        raise Conflict(
            f"{name} defines reset_data, which an evaluation calls before each case with the deployment's variables, "
            f"so it could delete production data. Deploy it with --env {RESET_VARIABLE}=1 to allow that, or with "
            f"--env {RESET_VARIABLE}=0 to evaluate it without resetting."
        )


class DeployedAgent(Agent):
    """A deployed agent, called through a HostClient."""

    enforces_timeout = True
    is_isolated = False
    """Whether its turns run on an instance that handles one request at a time."""

    def __init__(self, deployment: Deployment, client: HostClient) -> None:
        if not (revision := deployment.current):
            raise InputError(
                f"{deployment.name} has no revision that serves. See: shinsa agents show {deployment.name}"
            )
        self.id, self.name = deployment.id, deployment.name
        self.reference = f"deployed:{deployment.name}"
        self.revision, self.client = revision, client
        """Every turn is sent to `revision`. The server rejects the turn if another revision is active."""
        self._is_pinned = False
        settings = revision.settings
        self.max_parallel = 1 if revision.has_reset_data else settings.max_instances * settings.concurrency
        self.edits = () if revision.kind == "adk" and "stream_query" not in revision.own_methods else None

    @property
    def deployment_id(self) -> str:
        """Distinguishes two deployments under one name, whose revision numbers both start at 1."""
        return self.id

    def validate_case(self, case: Case) -> None:
        super().validate_case(case)
        check_reset_permission(self.name, self.revision)
        if self.revision.kind == "object" or "stream_query" in self.revision.own_methods:
            self._reject_unsupported(case, "its own method answers, and would run the real tools.", stubs=case.stubs)
            has_state_delta = any(turn.state_delta for turn in case.turns)
            self._reject_unsupported(case, "its own method answers.", state_delta=has_state_delta)
        check_stubs(case, sorted({tool.name for info in self.revision.agents for tool in info.tools}))
        if self.revision.kind == "object":
            if self.revision.methods.get("query") not in ("", "async"):
                raise InputError(f"{self.name} cannot be evaluated: it has no method `query(input)`.")
            self._reject_unsupported(
                case,
                "it keeps no sessions.",
                earlier_turns=case.history or case.turns[1:] or case.scenario,
                session_state=case.session and case.session.state,
                media=any(turn.media for turn in case.turns),
            )

    async def describe(self) -> list[AgentInfo]:
        return self.revision.agents

    @asynccontextmanager
    async def open_conversation(self, case: Case) -> AsyncIterator[Conversation]:
        if self.revision.kind == "object":
            yield _QueryConversation(self)
            return
        session = _SessionConversation(self, case)
        await session.open()
        try:
            yield session
        finally:
            await session.delete()

    async def get_serving_revision(self) -> int | None:
        """Returns the active revision's number. The first call pins `revision` to it, until `close`."""
        async with _translate_host_errors(self):
            current = (await self.client.fetch_deployment(self.id)).current
        if current and not self._is_pinned:
            self.revision, self._is_pinned = current, True
        return current.number if current else None

    async def close(self) -> None:
        self._is_pinned = False
        await self.client.disconnect()


@asynccontextmanager
async def _translate_host_errors(agent: DeployedAgent, agent_seconds: float = 0) -> AsyncIterator[None]:
    """Converts the server's failures to errors that do not count against the agent."""
    try:
        async with asyncio.timeout(timeout := agent_seconds + SERVER_TIMEOUT_SECONDS):
            yield
    except TimeoutError:
        raise RunStopped(f"The server did not answer within {timeout:g} s.") from None
    except Overloaded as error:
        raise RetryableTurnError from HarnessError(str(error))
    except Unavailable as error:
        raise HarnessError(str(error)) from None
    except (NotFound, Conflict, MissingVariable) as error:
        if isinstance(error, NotFound) and agent.id in str(error):
            raise RunStopped(f"The deployed agent {agent.name} was deleted.") from None
        raise RunStopped(str(error)) from None


class _DeployedConversation(Conversation):
    def __init__(self, agent: DeployedAgent) -> None:
        self._agent, self._revision = agent, agent.revision
        self._is_first_turn = True

    async def _run_turn(self, turn: Turn, method: str, arguments: dict[str, Any], **fields: Any) -> EvalTurnResult:
        request = EvalTurn(method, arguments, self._revision.number, self.timeout_seconds, **fields)
        request.is_first_turn, request.is_isolated = self._is_first_turn, self._agent.is_isolated
        # The revision's timeout applies separately to queueing and to execution.
        async with _translate_host_errors(self._agent, 2 * self._revision.settings.timeout):
            result = await self._agent.client.run_eval_turn(self._agent.id, request)
        if result.is_shared_crash:
            isolated_agent = copy(self._agent)
            isolated_agent.is_isolated = True
            raise SharedProcessCrashError(isolated_agent)
        turn.duration, self._is_first_turn = result.seconds, False
        return result


class _QueryConversation(_DeployedConversation):
    async def send(self, turn: Turn) -> None:
        result = await self._run_turn(turn, "query", {"input": turn.prompt})
        if result.error:
            raise AgentError(result.error)
        reply = result.values[-1]
        read_reply(turn, reply.get("output", reply) if isinstance(reply, dict) else reply, self._agent.name)


class _SessionConversation(_DeployedConversation):
    """An isolated session, so that a case neither reads nor modifies production `user:` and `app:` state."""

    def __init__(self, agent: DeployedAgent, case: Case) -> None:
        super().__init__(agent)
        self._case = case
        self._initial_session = case.session or Session()
        self._agents = {info.name: info for info in agent.revision.agents}
        session_id = location.generate_session_id() if (location := CURRENT_CASE.get()) else uuid.uuid4().hex
        # An agent's own method bypasses the isolation of memories and artifacts, so its cases need separate users.
        default_user = f"eval-{session_id[-12:]}" if "stream_query" in agent.revision.own_methods else DEFAULT_USER
        self._session_key = {"user_id": self._initial_session.user_id or default_user, "session_id": session_id}
        authors = list(self._agents) or [agent.name]
        self._initial_events = build_initial_events(case, authors[0], authors)
        self._pending_calls = PendingCalls(case, self._initial_events)

    async def open(self) -> None:
        try:
            await self._call(
                "create_session", isolated=True, state=self._initial_session.state, events=self._initial_events
            )
        except InputError as error:
            raise HarnessError(f"The case's session could not be created. {error}") from None

    async def delete(self) -> None:
        with suppress(ShinsaError, TimeoutError):
            await asyncio.wait_for(self._call("delete_session"), _CLEANUP_TIMEOUT_SECONDS)

    async def send(self, turn: Turn) -> None:
        case = self._case
        optional = {"tool_stubs": msgspec.to_builtins(case.stubs), "state_delta": turn.state_delta}
        arguments: dict[str, Any] = self._session_key | {"message": self._pending_calls.build_message(turn)}
        arguments |= {name: value for name, value in optional.items() if value}
        edits = list(self._agent.edits or ())
        result = await self._run_turn(
            turn, "stream_query", arguments, edits=edits, context=case.context, agents=case.agents
        )
        reader = TurnReader(turn, self.get_agents())
        try:
            for event in result.values:
                reader.add(event)
                self._pending_calls.add(event)
                if "watched" in event:
                    self._merge_trace(turn, **event["watched"])
            if result.error:
                raise AgentError(result.error)
            reader.finish()
        except ShinsaError:
            finalize_events(turn)
            raise

    async def get_state(self) -> dict[str, Any] | None:
        return dict((await self._call("get_session"))["state"])

    def get_agents(self) -> list[AgentInfo]:
        return list(self._agents.values())

    def _merge_trace(
        self, turn: Turn, events: list[dict[str, Any]], agents: list[dict[str, Any]], toolset_error: str | None = None
    ) -> None:
        """Merges the instance's trace into `turn`, so that the judge gets the same evidence as in a local run."""
        read_events(traced_turn := Turn(), events)
        by_id = {call.id: call for call in traced_turn.calls}
        for call in turn.calls:
            if traced_call := by_id.get(call.id):
                call.error, call.stubbed, call.events = traced_call.error, traced_call.stubbed, traced_call.events
        for effective in msgspec.convert(agents, list[AgentInfo]):
            declared = self._agents.get(effective.name, effective)
            self._agents[effective.name] = replace(declared, instruction=effective.instruction, tools=effective.tools)
        if toolset_error:
            raise HarnessError(toolset_error)

    async def _call(self, method: str, **arguments: Any) -> Any:
        async with _translate_host_errors(self._agent):
            return await self._agent.client.query(self._agent.id, method, self._session_key | arguments)

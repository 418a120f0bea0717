"""Runs an ADK agent, workflow or App in this process with ADK's Runner."""

import asyncio
import logging
import time
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from copy import deepcopy
from functools import partial
from typing import Any

from google.adk.agents import BaseAgent
from google.adk.apps import App
from google.adk.artifacts import InMemoryArtifactService
from google.adk.events import Event as AdkEvent
from google.adk.memory import InMemoryMemoryService
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.sessions import Session as AdkSession
from google.adk.sessions.base_session_service import GetSessionConfig
from google.adk.workflow import BaseNode
from google.genai import types
from pydantic import ValidationError

from shinsa.agents.adk_events import DEFAULT_USER, TurnReader, build_initial_events
from shinsa.agents.base import Agent, Conversation, HarnessError, RetryableTurnError
from shinsa.agents.failures import is_transient
from shinsa.agents.pending_calls import PendingCalls
from shinsa.agents.scheduler import AgentScheduler
from shinsa.agents.shared_resources import SharedResourcesMixin, replace_videos_with_uris
from shinsa.agents.stubs import Stubs, check_stubs
from shinsa.core import AgentInfo, Case, InputError, Session, Turn, suggest_name, to_json_value
from shinsa.core.options import format_validation_error
from shinsa.formats.messages.genai import write_message
from shinsa.integrations.adk.compat import NODE_RUNNER_LOGGER, TOKEN_USAGE_LOGGER, use_sync_callable_runner
from shinsa.integrations.adk.inventory import AgentInventory, list_toolsets, walk_nodes
from shinsa.integrations.adk.trace_plugin import TracePlugin, dump_event

CLOSE_TIMEOUT_SECONDS = 10
_TRACEABLE_AGENT_TYPES = ("LlmAgent", "SequentialAgent", "ParallelAgent", "LoopAgent")
"""These types act only through models and tools, so the trace shows all their side effects before a failure."""
_SUPPRESSED_LOG_PREFIXES = {
    TOKEN_USAGE_LOGGER: "Skipping missing token usage",
    NODE_RUNNER_LOGGER: "Node execution failed",
    logging.getLogger("google_adk.google.adk.runners"): "Root node %s failed",
}


def _filter_log_record(prefix: str, record: logging.LogRecord) -> bool:
    return not (str(record.msg).startswith(prefix) and _open_conversations)


_open_conversations: set[_AdkConversation] = set()
for _logger, _prefix in _SUPPRESSED_LOG_PREFIXES.items():
    _logger.addFilter(partial(_filter_log_record, _prefix))


class AdkAgent(Agent):
    """An in-process ADK agent, workflow or App."""

    is_in_process = True
    edits = ()

    def __init__(
        self,
        target: App | BaseNode,
        *,
        agent_name: str | None = None,
        app_name: str | None = None,
        default_app_name: str | None = None,
        artifact_service: Any = None,
        reset: Callable[[], Any] | None = None,
        resources: Any = None,
    ) -> None:
        if isinstance(target, App):
            self.app = target
        else:
            self.app = App.model_construct(name=default_app_name or target.name, root_agent=target, plugins=[])
        assert self.app.root_agent
        self.root = _select_agent(self.app.root_agent, agent_name) if agent_name else self.app.root_agent
        self.name = self.root.name
        self.app_name, self.artifact_service = app_name, artifact_service
        self.scheduler = AgentScheduler()
        self.reset_data, self._resources = reset, resources
        self.shared_resources_agent = self.root if isinstance(self.root, SharedResourcesMixin) else None
        if reset:
            self.max_parallel = 1
        elif self.shared_resources_agent:
            self.max_parallel = self.shared_resources_agent.get_max_concurrency()
        nodes = walk_nodes(self.root)
        self.authors = {node.name for node in nodes}
        self.is_fully_traced = all(type(node).__name__ in _TRACEABLE_AGENT_TYPES for node in nodes)
        self._inventory: AgentInventory | None = None
        self._inventory_future: asyncio.Future[AgentInventory] | None = None

    def validate_case(self, case: Case) -> None:
        super().validate_case(case)
        if self.shared_resources_agent:
            self.shared_resources_agent.validate_model()
        self.build_adk_events(case)
        for turn in case.turns:
            if turn.parts:
                _validate_model(types.Content, write_message(turn), f"Case {case.id!r}: user_content")
        if not case.stubs:
            return
        collect_inventory = partial(AgentInventory.collect, self.root)
        inventory = self._inventory = self._inventory or self.scheduler.wait_for(partial(collect_inventory, {}))
        state = case.session and case.session.state
        if state and any(stub.tool not in inventory.callable_tools for stub in case.stubs):
            # A toolset's tools may depend on the session state.
            inventory = self.scheduler.wait_for(partial(collect_inventory, state))
        check_stubs(case, sorted(inventory.callable_tools), "".join(f" {problem}" for problem in inventory.problems))

    async def describe(self) -> list[AgentInfo]:
        if self._inventory is None:
            if self._inventory_future is None or self._inventory_future.done():
                self._inventory_future = asyncio.ensure_future(
                    self.scheduler.run(partial(AgentInventory.collect, self.root, {}))
                )
            self._inventory = await asyncio.shield(self._inventory_future)
        return self._inventory.agents

    @asynccontextmanager
    async def open_conversation(self, case: Case) -> AsyncIterator[Conversation]:
        declared_agents = await self.describe()
        if self.reset_data:
            await self.scheduler.call(self.reset_data)
        conversation = _AdkConversation(self, case, declared_agents)
        _open_conversations.add(conversation)
        try:
            yield conversation
        finally:
            _open_conversations.discard(conversation)

    async def close(self) -> None:
        closers = [toolset.close for toolset in list_toolsets(self.root)]
        closers += [plugin.close for plugin in self.app.plugins]
        if hasattr(self._resources, "aclose"):
            closers.append(self._resources.aclose)

        async def close_all() -> None:
            await asyncio.gather(*(close() for close in closers), return_exceptions=True)

        if closers:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.scheduler.run(close_all), CLOSE_TIMEOUT_SECONDS)

    async def run_sync_tool(self, lock: asyncio.Lock, tool: Callable[..., Any], args: dict[str, Any]) -> Any:
        """Runs `tool` on a thread, to free the loop for other cases. `lock` keeps calls in order, as in a server."""

        def call() -> Any:
            with use_sync_callable_runner(None):
                return tool(**args)

        async with lock:
            return await self.scheduler.run_blocking(call)

    def build_adk_events(self, case: Case) -> list[AdkEvent]:
        return [
            _validate_model(AdkEvent, deepcopy(event), f"Case {case.id!r}: session_input.events[{index}]")
            for index, event in enumerate(build_initial_events(case, self.name, self.authors))
        ]


class _AdkConversation(Conversation):
    """A session with private services, which isolate `user:` and `app:` state, memories and artifacts by case."""

    def __init__(self, agent: AdkAgent, case: Case, declared_agents: list[AgentInfo]) -> None:
        self._agent, self._declared_agents = agent, declared_agents
        self._initial_session = case.session or Session()
        self._events = agent.build_adk_events(case)
        self._pending_calls = PendingCalls(case, map(dump_event, self._events))
        self._plugin = TracePlugin(Stubs(case.stubs), agent.edits)
        self._runner = Runner(
            app=agent.app.model_copy(update={"root_agent": agent.root, "plugins": [self._plugin, *agent.app.plugins]}),
            app_name=agent.app_name or self._initial_session.app_name,
            session_service=InMemorySessionService(),
            artifact_service=agent.artifact_service or InMemoryArtifactService(),
            memory_service=InMemoryMemoryService(),
        )
        self._is_open = False
        self._user_id = self._initial_session.user_id or DEFAULT_USER
        self._session_id = self._initial_session.id or str(uuid.uuid4())

    async def send(self, turn: Turn) -> None:
        await self._agent.scheduler.run(partial(self._send, turn))

    async def get_state(self) -> dict[str, Any] | None:
        session = await self._get_session(GetSessionConfig(num_recent_events=0))
        return {key: to_json_value(value) for key, value in session.state.items()}

    def get_agents(self) -> list[AgentInfo]:
        return self._plugin.get_effective_agents(self._declared_agents)

    async def _send(self, turn: Turn) -> None:
        session = await self._get_session() if self._is_open else await self._open_session()
        reader = TurnReader(turn, self._declared_agents)
        started = time.perf_counter()
        self._plugin.begin_turn(turn)
        message = types.Content.model_validate(
            self._pending_calls.build_message(
                replace_videos_with_uris(turn) if self._agent.shared_resources_agent else turn
            )
        )
        try:
            with use_sync_callable_runner(partial(self._agent.run_sync_tool, asyncio.Lock())):
                events = self._runner.run_async(
                    user_id=session.user_id,
                    session_id=session.id,
                    new_message=message,
                    state_delta=deepcopy(turn.state_delta) or None,
                )
                async with aclosing(events):
                    async for event in events:
                        reader.add(fields := dump_event(event))
                        self._pending_calls.add(fields)
        except Exception as error:
            self._check_toolsets()
            if error is self._plugin.model_error and is_transient(error) and self._has_no_side_effects(turn):
                self._events = session.events
                self._is_open = False
                raise RetryableTurnError from error
            raise
        finally:
            self._plugin.end_turn()
        turn.duration = time.perf_counter() - started
        self._check_toolsets()
        reader.finish()

    def _check_toolsets(self) -> None:
        if self._plugin.toolset_error:
            raise HarnessError(self._plugin.toolset_error)

    def _has_no_side_effects(self, turn: Turn) -> bool:
        ran_code = any(event.grounding for event in turn.events)
        return self._agent.is_fully_traced and not self._plugin.tool_ran and not ran_code

    async def _open_session(self) -> AdkSession:
        service = self._runner.session_service = InMemorySessionService()
        session = await service.create_session(
            app_name=self._runner.app_name,
            user_id=self._user_id,
            state=deepcopy(self._initial_session.state),
            session_id=self._session_id,
        )
        for event in self._events:
            await service.append_event(session, event)
        self._is_open = True
        return session

    async def _get_session(self, config: GetSessionConfig | None = None) -> AdkSession:
        """Returns a copy of the session."""
        session = await self._runner.session_service.get_session(
            app_name=self._runner.app_name, user_id=self._user_id, session_id=self._session_id, config=config
        )
        return session or await self._open_session()


def _select_agent(root: BaseNode, name: str) -> BaseNode:
    agents = {node.name: node for node in reversed(walk_nodes(root)) if node is root or isinstance(node, BaseAgent)}
    if name not in agents:
        raise InputError(f"{root.name} has no sub-agent named {name!r}.{suggest_name(name, agents)}")
    return agents[name]


def _validate_model(model: Any, data: dict[str, Any], location: str) -> Any:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise InputError(format_validation_error(error, location)) from None

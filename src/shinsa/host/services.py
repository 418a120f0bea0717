"""The RPC methods that the server offers to instances."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from shinsa.host.pool.launcher import get_artifacts_directory
from shinsa.host.state.memories import MemoryService
from shinsa.host.state.sessions import SessionService
from shinsa.host.state.store_thread import StoreThread
from shinsa.plugins import PluginSpec, Registry
from shinsa.store.hosted.sessions import SessionKey

_ADK_SERVICES: Registry[Callable[..., Any]] = Registry(
    None,
    {
        "gateway": PluginSpec("shinsa.integrations.adk.gateway:Gateway"),
        "artifacts": PluginSpec("shinsa.integrations.adk.artifacts:call_artifact_service"),
    },
)


class ModelGateway(Protocol):
    """Calls the models of the model map on behalf of instances, with the server's keys."""

    model_map: dict[str, str]

    def preload_clients(self) -> None: ...

    def generate(
        self, model: str, contents: list[Any], config: dict[str, Any], schema: Any, stream: bool
    ) -> AsyncGenerator[Any]: ...


class Services:
    """Handles instances' RPC calls. The channel determines `agent`, so an instance cannot access another's data."""

    def __init__(
        self,
        store_thread: StoreThread,
        sessions: SessionService,
        memories: MemoryService,
        model_map: Mapping[str, str],
        agents_directory: Path,
    ) -> None:
        """`agents_directory` contains one subdirectory for each agent."""
        self.gateway: ModelGateway = _ADK_SERVICES.get_plugin("gateway")(model_map)
        self._sessions, self._agents_directory = sessions, agents_directory
        self._store_thread = store_thread
        self._last_call_times: dict[str, float] = {}
        self.spans_by_trace: dict[str, list[dict[str, Any]]] = {}
        """The span buffer of each active request, by trace id."""
        self._handlers: dict[str, Callable[..., Awaitable[Any]]] = {
            "create_session": sessions.create,
            "get_session": sessions.get,
            "list_sessions": partial(sessions.list_recent, limit=None),
            "delete_session": sessions.delete,
            "write_memories": memories.write,
            "generate_memories": memories.generate_from_events,
            "search_memories": partial(memories.search, fill=True),
            "delete_memories": memories.delete,
            "artifacts": self._call_artifact_service,
        }

    def handle_call(self, agent: str, name: str, arguments: dict[str, Any]) -> AsyncGenerator[Any]:
        return self.gateway.generate(**arguments) if name == "model" else self._call_handler(agent, name, arguments)

    def handle_notification(self, agent: str, name: str, arguments: dict[str, Any]) -> None:
        if name == "append":
            key = SessionKey(agent, arguments["user_id"], arguments["session_id"])
            self._sessions.events.add((key, arguments["event"]))
        elif arguments["trace"] in self.spans_by_trace:
            self.spans_by_trace[arguments["trace"]] += arguments["spans"]

    def is_affected_by_outage(self, agent: str, start_time: float) -> bool:
        """Returns whether, since `start_time`, the agent's instances have used the store and it has had an outage."""
        has_used_store = self._last_call_times.get(agent, -math.inf) >= start_time
        return has_used_store and self._store_thread.has_outage_since(start_time)

    async def _call_artifact_service(self, agent: str, method: str, encoded_arguments: dict[str, str]) -> str:
        # ADK takes a second to import, and other requests must not wait for that.
        call_artifact_service = await asyncio.to_thread(_ADK_SERVICES.get_plugin, "artifacts")
        result: str = await call_artifact_service(
            get_artifacts_directory(self._agents_directory / agent), method, encoded_arguments
        )
        return result

    async def _call_handler(self, agent: str, name: str, arguments: dict[str, Any]) -> AsyncGenerator[Any]:
        self._last_call_times[agent] = time.monotonic()
        yield await self._handlers[name](agent, **arguments)

"""ADK's session, memory and artifact services, backed by the server."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from google.adk.artifacts import BaseArtifactService
from google.adk.events import Event
from google.adk.memory.base_memory_service import BaseMemoryService, SearchMemoryResponse
from google.adk.memory.memory_entry import MemoryEntry
from google.adk.sessions import Session
from google.adk.sessions.base_session_service import BaseSessionService, GetSessionConfig, ListSessionsResponse
from google.genai import types
from pydantic import BaseModel

from shinsa.core import to_json_value
from shinsa.core.hosting import NotFound, get_memory_owner
from shinsa.integrations.adk.artifacts import create_artifact_proxy
from shinsa.workers.rpc import RpcChannel

_prefetched_sessions: ContextVar[dict[tuple[str, str], dict[str, Any]]] = ContextVar("shinsa_session")
_case_owner: ContextVar[str | None] = ContextVar("shinsa_case_owner", default=None)


def dump_model(value: BaseModel) -> dict[str, Any]:
    return value.model_dump(mode="json", exclude_none=True, fallback=to_json_value, warnings=False)


class ServerSessions(BaseSessionService):
    """An ADK session service that stores sessions in the server over RPC."""

    def __init__(self, channel: RpcChannel) -> None:
        self._channel = channel

    @contextmanager
    def use_prefetched(self, session: dict[str, Any]) -> Iterator[None]:
        """Serves the first lookup of `session` from the request's copy, which saves a round trip."""
        token = _prefetched_sessions.set({(session["user_id"], session["id"]): session})
        owner_token = _case_owner.set(get_memory_owner(session["id"]) if session["isolated"] else None)
        try:
            yield
        finally:
            _case_owner.reset(owner_token)
            _prefetched_sessions.reset(token)

    async def create_session(
        self, *, app_name: str, user_id: str, state: dict[str, Any] | None = None, session_id: str | None = None
    ) -> Session:
        record = await self._channel.call_unary("create_session", user_id=user_id, state=state, session_id=session_id)
        return _build_session(app_name, record)

    async def get_session(
        self, *, app_name: str, user_id: str, session_id: str, config: GetSessionConfig | None = None
    ) -> Session | None:
        try:
            record = _prefetched_sessions.get({}).pop((user_id, session_id), None)
            session = _build_session(
                app_name,
                record or await self._channel.call_unary("get_session", user_id=user_id, session_id=session_id),
            )
        except NotFound:
            return None
        if config and config.after_timestamp:
            session.events = [event for event in session.events if event.timestamp >= config.after_timestamp]
        if config and config.num_recent_events is not None:
            session.events = session.events[max(0, len(session.events) - config.num_recent_events) :]
        return session

    async def list_sessions(self, *, app_name: str, user_id: str | None = None) -> ListSessionsResponse:
        records = await self._channel.call_unary("list_sessions", user_id=user_id)
        return ListSessionsResponse(sessions=[_build_session(app_name, item) for item in records])

    async def delete_session(self, *, app_name: str, user_id: str, session_id: str) -> None:
        await self._channel.call_unary("delete_session", user_id=user_id, session_id=session_id)

    async def append_event(self, session: Session, event: Event) -> Event:
        event = await super().append_event(session, event)
        if not event.partial:
            session.last_update_time = event.timestamp
            self._channel.notify("append", user_id=session.user_id, session_id=session.id, event=dump_model(event))
        return event


class ServerMemory(BaseMemoryService):
    """An ADK memory service over RPC. An eval case reads its user's memories, but modifies only its own."""

    def __init__(self, channel: RpcChannel) -> None:
        self._channel = channel

    async def add_session_to_memory(self, session: Session) -> None:
        await self.add_events_to_memory(
            app_name=session.app_name, user_id=session.user_id, events=session.events, session_id=session.id
        )

    async def add_events_to_memory(
        self,
        *,
        app_name: str,
        user_id: str,
        events: Sequence[Event],
        session_id: str | None = None,
        custom_metadata: Mapping[str, object] | None = None,
    ) -> None:
        await self._modify_memories(
            "generate_memories", user_id, session_id=session_id, events=[*map(dump_model, events)]
        )

    async def add_memory(
        self,
        *,
        app_name: str,
        user_id: str,
        memories: Sequence[MemoryEntry],
        custom_metadata: Mapping[str, object] | None = None,
    ) -> None:
        facts = ["".join(part.text or "" for part in memory.content.parts or ()) for memory in memories]
        await self._modify_memories("write_memories", user_id, facts=facts)

    async def search_memory(self, *, app_name: str, user_id: str, query: str) -> SearchMemoryResponse:
        entries = [
            MemoryEntry(
                id=memory["id"],
                author="user",
                content=types.Content(role="user", parts=[types.Part(text=memory["fact"])]),
                timestamp=datetime.fromtimestamp(memory["created"], UTC).isoformat(timespec="seconds"),
            )
            for owner in filter(None, (_case_owner.get(), user_id))
            for memory in await self._channel.call_unary("search_memories", user_id=owner, query=query)
        ]
        return SearchMemoryResponse(memories=entries)

    async def delete_memory(self, *, app_name: str, user_id: str, memory_id: str | None = None) -> None:
        with suppress(NotFound):
            await self._modify_memories("delete_memories", user_id, memory_id=memory_id)

    async def _modify_memories(self, method: str, user_id: str, **arguments: Any) -> None:
        await self._channel.call_unary(method, user_id=_case_owner.get() or user_id, **arguments)


def isolate_case_artifacts(artifacts: BaseArtifactService) -> BaseArtifactService:
    """Returns a service in which an eval case accesses only its own artifacts, including `user:` ones."""

    async def call(method: str, *, user_id: str, **arguments: Any) -> Any:
        return await getattr(artifacts, method)(user_id=_case_owner.get() or user_id, **arguments)

    return create_artifact_proxy(call)


def _build_session(app_name: str, record: dict[str, Any]) -> Session:
    fields = {name: record[name] for name in ("id", "user_id", "state", "events")}
    return Session(app_name=app_name, last_update_time=record["updated"], **fields)

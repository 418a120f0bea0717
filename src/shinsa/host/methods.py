"""The class methods of a conversational agent, under Agent Engine's names.

Only a message needs an instance. Session and memory methods use the store, and work with zero instances.
"""

import inspect
import uuid
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from functools import cache
from typing import Any

import msgspec

from shinsa.agents.adk_events import TurnReader
from shinsa.agents.base import AgentError
from shinsa.core import InputError, Message, Record, Stub, suggest_name
from shinsa.core.hosting import CallFailed, Conflict, Deployment, HostedSession, NotFound, Trace, get_memory_owner
from shinsa.formats.messages.genai import read_message
from shinsa.host.requests import AgentRequest
from shinsa.host.state.memories import MemoryService
from shinsa.host.state.sessions import SessionService, check_id

Json = dict[str, Any]

_SESSION_METHODS = ("create_session", "get_session", "list_sessions", "delete_session")
BUILT_IN_METHODS = {
    "query": "",
    "stream_query": "stream",
    "async_stream_query": "async_stream",
    "streaming_agent_run_with_events": "async_stream",
    **dict.fromkeys(_SESSION_METHODS, ""),
    **{f"async_{name}": "async" for name in (*_SESSION_METHODS, "add_session_to_memory", "search_memory")},
}


class ArtifactVersion(Record):
    """One version of an artifact. `data` is a GenAI part."""

    data: Json
    version: int | str | None = None


class Artifact(Record):
    """A session's file, as Agent Engine's clients send it."""

    file_name: str
    versions: list[ArtifactVersion] | None = None


class _Authorization(Record):
    access_token: str | None = None
    camel_case_token: str | None = msgspec.field(default=None, name="accessToken")


class _StreamRunFields(Record):
    """The fields of `request_json` that `stream_query` does not have."""

    events: list[Json] = []
    artifacts: list[Artifact] = []
    authorizations: dict[str, _Authorization] = {}
    labels: dict[str, str] = {}


class Conversations:
    """Handles one call of a built-in method. The method names and parameters are the wire API."""

    def __init__(
        self,
        deployment: Deployment,
        sessions: SessionService,
        memories: MemoryService,
        request: AgentRequest,
    ) -> None:
        self._agent_id, self._name = deployment.id, deployment.name
        self._agents = deployment.current.agents if deployment.current else []
        self._sessions, self._memories, self._request = sessions, memories, request
        self._session_id: str | None = None
        self._artifacts: list[Artifact] | None = None
        """The request's artifacts. If not None, each event is returned with the artifacts that it saved."""

    def call(self, method: str, arguments: Mapping[str, Any]) -> Any:
        """Returns a coroutine, or a streaming method's generator."""
        return getattr(self, method.removeprefix("async_"))(**_validate_arguments(method, arguments))

    async def create_session(
        self,
        user_id: str,
        session_id: str | None = None,
        state: Json | None = None,
        events: list[Json] | None = None,
        isolated: bool = False,
    ) -> Json:
        return self._serialize_session(
            await self._sessions.create(self._agent_id, user_id, state, session_id, events or (), isolated)
        )

    async def get_session(self, user_id: str, session_id: str) -> Json:
        return self._serialize_session(await self._sessions.get(self._agent_id, user_id, session_id))

    async def list_sessions(self, user_id: str) -> Json:
        sessions = await self._sessions.list_recent(self._agent_id, user_id, None)
        return {"sessions": [*map(self._serialize_session, sessions)]}

    async def delete_session(self, user_id: str, session_id: str) -> None:
        if (await self._sessions.get(self._agent_id, user_id, session_id)).isolated:
            await self._memories.delete(self._agent_id, get_memory_owner(session_id))
        await self._sessions.delete(self._agent_id, user_id, session_id)

    async def add_session_to_memory(self, session: Json) -> None:
        await self._memories.generate(
            self._agent_id, session.get("user_id") or session.get("userId", ""), session.get("id", "")
        )

    async def search_memory(self, user_id: str, query: str) -> Json:
        memories = await self._memories.search(self._agent_id, user_id, query)
        return {
            "memories": [
                {"id": memory.id, "author": "user", "content": _build_user_content(memory.fact)} for memory in memories
            ]
        }

    async def query(
        self,
        message: str | Json,
        user_id: str,
        session_id: str | None = None,
        state_delta: Json | None = None,
        run_config: Json | None = None,
    ) -> Json:
        events = [event async for event in self.stream_query(message, user_id, session_id, state_delta, run_config)]
        reader = TurnReader(read_message(""), self._agents)
        for event in events:
            reader.add(event)
        try:
            reader.finish()
        except AgentError as error:
            raise CallFailed(str(error)) from None
        return {"response": reader.turn.response, "session_id": self._session_id, "events": events}

    async def stream_query(
        self,
        message: str | Json,
        user_id: str,
        session_id: str | None = None,
        state_delta: Json | None = None,
        run_config: Json | None = None,
        session_events: list[Json] | None = None,
        tool_stubs: list[Stub] | None = None,
    ) -> AsyncGenerator[Json]:
        """Streams a turn's events.

        With `session_events`, the request supplies the history and the session is temporary.
        """
        if session_id and session_events and self._artifacts is None:
            raise InputError(Message("session_id and session_events are mutually exclusive."))
        content = _build_user_content(message) if isinstance(message, str) else {"role": "user"} | message
        read_message(content, "message")
        eval_turn = self._request.eval_turn
        arguments: Json = {
            "message": content,
            "state_delta": state_delta or {},
            "run_config": run_config or {},
            "stubs": tool_stubs or [],
            "artifacts": self._artifacts,
            **{name: getattr(eval_turn, name, []) for name in ("edits", "context", "agents")},
        }
        key = check_id("user_id", user_id), session_id or uuid.uuid4().hex

        async def prepare_arguments(trace: Trace) -> Json:
            trace.user_id = user_id
            session = await self._get_or_create_session(*key, session_events or [], is_new=not session_id)
            self._session_id = trace.session_id = session.id
            return arguments | {"session": session}

        try:
            async with aclosing(self._request.stream_values("converse", prepare_arguments, key)) as events:
                async for event in events:
                    yield event
        finally:
            if session_events is not None and not session_id and self._session_id:
                await self._sessions.delete(self._agent_id, *key)

    async def streaming_agent_run_with_events(self, request_json: str) -> AsyncGenerator[Json]:
        """Streams a turn's events with the artifacts that they save. `events` seeds a session that does not exist."""
        try:
            request = msgspec.json.decode(request_json, type=Json)
            request = {key.replace("Id", "_id"): value for key, value in request.items() if value}
            fields = msgspec.convert(request, _StreamRunFields)
        except msgspec.DecodeError as error:
            raise InputError(Message(t"request_json: {error}")) from None
        reject_stubs(request)
        arguments = {key: value for key, value in request.items() if key not in fields.__struct_fields__}
        validated = _validate_arguments(
            "stream_query", {"user_id": "default-user-id"} | arguments | {"session_events": fields.events}
        )
        # The agent can read `temp:` state during the turn, and it is never stored.
        tokens = {
            f"temp:{name}": authorization.access_token or authorization.camel_case_token
            for name, authorization in fields.authorizations.items()
        }
        validated["state_delta"] = (validated["state_delta"] or {}) | tokens
        if fields.labels:
            validated["run_config"] = (validated["run_config"] or {}) | {"labels": fields.labels}
        self._artifacts = fields.artifacts
        async with aclosing(self.stream_query(**validated)) as events:
            async for event in events:
                artifact_fields = {"artifacts": event.pop("artifacts")} if "artifacts" in event else {}
                yield {"events": [event], "session_id": self._session_id} | artifact_fields

    async def _get_or_create_session(
        self, user_id: str, session_id: str, events: list[Json], is_new: bool
    ) -> HostedSession:
        """Returns the session. As on Agent Engine, an unknown `session_id` creates one."""
        if not is_new:
            with suppress(NotFound):
                return await self._sessions.get(self._agent_id, user_id, session_id)
        with suppress(Conflict):
            return await self._sessions.create(self._agent_id, user_id, None, session_id, events)
        return await self._sessions.get(self._agent_id, user_id, session_id)

    def _serialize_session(self, session: HostedSession) -> Json:
        fields = {name: getattr(session, name) for name in ("id", "user_id", "state", "events")}
        return fields | {"app_name": self._name, "last_update_time": session.updated}


def reject_stubs(arguments: Mapping[str, Any]) -> None:
    """Rejects `tool_stubs`. Applications forward user input to these methods, and users must not set tool results."""
    if "tool_stubs" in arguments:
        raise InputError(Message("Only /api/agents/NAME/stream/stream_query takes tool_stubs."))


def _build_user_content(text: str) -> Json:
    return {"role": "user", "parts": [{"text": text}]}


def _validate_arguments(method: str, arguments: Mapping[str, Any]) -> Json:
    """Returns every parameter of `method`, with its converted value or its default."""
    arguments_type = _build_arguments_type(method.removeprefix("async_"))
    for unknown in arguments.keys() - set(arguments_type.__struct_fields__):
        raise InputError(
            Message(t"{method} has no parameter {unknown!r}.{suggest_name(unknown, arguments_type.__struct_fields__)}")
        )
    non_null_arguments = {key: value for key, value in arguments.items() if value is not None}
    try:
        return msgspec.structs.asdict(msgspec.convert(non_null_arguments, arguments_type))
    except msgspec.ValidationError as error:
        raise InputError(Message(t"{method}: {error}")) from None


@cache
def _build_arguments_type(method: str) -> type[msgspec.Struct]:
    """Builds a struct from the parameters of `method`, so that msgspec can validate its arguments."""
    _self, *parameters = inspect.signature(getattr(Conversations, method)).parameters.values()
    fields: list[Any] = [(p.name, p.annotation, *([] if p.default is p.empty else [p.default])) for p in parameters]
    return msgspec.defstruct(method, fields)

"""An ADK agent behind `adk api_server`."""

import asyncio
import re
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import quote, unquote

import httpx2

from shinsa.agents.adk_events import TurnReader, build_initial_events
from shinsa.agents.base import Agent, AgentError, Conversation, HarnessError, RetryableTurnError
from shinsa.agents.failures import is_transient_code
from shinsa.agents.pending_calls import PendingCalls
from shinsa.agents.remote.connection import AgentConnection, HttpStatusError
from shinsa.core import AgentInfo, Case, InputError, Message, Session, ShinsaError, Turn, suggest_name, to_json_value
from shinsa.formats.messages.genai import finalize_events, read_tools

_INSTRUCTION_PLACEHOLDER = re.compile(r"<InstructionProvider: [^\n]*>")
_APP_INFO_ERROR = (
    "{url} could not load the app {name!r} or list its tools: /app-info returned {status}. A toolset may have failed "
    "to start, and the agent would run without it. See the server's log."
)
_CLEANUP_TIMEOUT_SECONDS = 2


class AdkServer(Agent):
    """An app that `adk api_server` serves at a URL."""

    def __init__(self, url: str, app_name: str | None = None) -> None:
        base_url, _, url_app_name = url.rstrip("/").partition("/apps/")
        self.connection = AgentConnection(base_url)
        apps = None
        with suppress(HttpStatusError):
            apps = self.connection.fetch_json("/list-apps")
        if not isinstance(apps, list):
            raise InputError(
                Message(
                    t"{base_url} is not an `adk api_server`: it has no /list-apps. "
                    t"For an OpenAI-compatible server, give its URL up to /v1 and a model."
                )
            )
        name = unquote(url_app_name) or app_name or (apps[0] if len(apps) == 1 else None)
        if name is None:
            raise InputError(
                Message(
                    t"{base_url} serves {', '.join(apps) or Message('no app')}. Name one, as in {base_url}/apps/NAME."
                )
            )
        if name not in apps:
            raise InputError(Message(t"{base_url} has no app named {name!r}.{suggest_name(name, apps)}"))
        self.name, self.path = name, f"/apps/{quote(name, safe='')}"
        self.reference = base_url + self.path
        try:
            info = self.connection.fetch_json(f"{self.path}/app-info") or {}
        except HttpStatusError as error:
            raise InputError(_APP_INFO_ERROR.format(url=base_url, name=name, status=error.status)) from None
        root = info.get("rootAgentName", name)
        self.root_is_llm = root in (agents_by_name := info.get("agents") or {})
        self.agents = [_read_agent(item) for item in ({root: {"name": root}} | agents_by_name).values()]
        self.has_tools = any(agent.tools for agent in self.agents)
        self.session_ids: set[tuple[str, str]] = set()
        """The (user id, session id) pairs that this agent created with a session id from a case."""

    def validate_case(self, case: Case) -> None:
        super().validate_case(case)
        self._reject_unsupported(
            case,
            Message("its tools run on the server. Pass the agent's directory instead of its URL."),
            stubs=case.stubs,
        )

    async def describe(self) -> list[AgentInfo]:
        return self.agents

    @asynccontextmanager
    async def open_conversation(self, case: Case) -> AsyncIterator[Conversation]:
        conversation = _ServerConversation(self, case)
        await conversation.open()
        try:
            yield conversation
        finally:
            await conversation.delete()

    async def check_toolsets(self) -> None:
        """Raises HarnessError if the server can no longer list the app's tools. No event reports that failure."""
        try:
            if self.has_tools:
                await self.connection.call("GET", f"{self.path}/app-info")
        except HttpStatusError as error:
            raise HarnessError(
                _APP_INFO_ERROR.format(url=self.connection.url, name=self.name, status=error.status)
            ) from None

    async def close(self) -> None:
        await self.connection.close()


class _ServerConversation(Conversation):
    def __init__(self, agent: AdkServer, case: Case) -> None:
        self._agent, self._connection, self._case = agent, agent.connection, case
        self._initial_session = case.session or Session()
        # A unique user id isolates `user:` state from other cases.
        self._user_id = self._initial_session.user_id or f"shinsa-{uuid.uuid4().hex[:12]}"
        self._sessions_path = f"{agent.path}/users/{quote(self._user_id, safe='')}/sessions"
        self._session_id = ""
        self._is_first_turn = True
        self._pending_calls = PendingCalls(case)

    async def open(self) -> None:
        authors = [info.name for info in self._agent.agents]
        events = build_initial_events(self._case, authors[0], authors)
        body = {"state": self._initial_session.state, "events": events or None}
        try:
            session = await self._create_session(body)
        except HttpStatusError as error:
            raise HarnessError(Message(t"The case's session could not be created. {error}")) from None
        self._session_id = session["id"]
        self._pending_calls = PendingCalls(self._case, session.get("events") or events)

    async def delete(self) -> None:
        with suppress(ShinsaError, httpx2.HTTPError, TimeoutError):
            await asyncio.wait_for(
                self._connection.call("DELETE", self._get_session_path(self._session_id)), _CLEANUP_TIMEOUT_SECONDS
            )

    async def send(self, turn: Turn) -> None:
        reader = TurnReader(turn, self._agent.agents)
        request: dict[str, Any] = {"appName": self._agent.name, "userId": self._user_id, "sessionId": self._session_id}
        if turn.state_delta:
            request["stateDelta"] = turn.state_delta
        try:
            async with self._connection.stream(
                "POST", "/run_sse", request | {"newMessage": self._pending_calls.build_message(turn)}
            ) as reply:
                # An event can hold a whole media file, so its size is not limited.
                async for message in httpx2.EventSource(reply, max_event_size=None):
                    if not message.data:
                        continue
                    event: Any = message.json()
                    if "error" in event and "author" not in event:
                        raise AgentError(str(event["error"]))
                    reader.add(event)
                    self._pending_calls.add(event)
            reader.finish()
        except AgentError as error:
            finalize_events(turn)
            await self._agent.check_toolsets()
            # The server cannot roll back a message, so only the first turn of a session can be retried.
            is_unchanged = self._is_first_turn and self._agent.root_is_llm and not turn.events
            if is_unchanged and is_transient_code((reader.failure or "").partition(":")[0]):
                await self.delete()
                await self.open()
                raise RetryableTurnError from error
            raise
        self._is_first_turn = False
        await self._agent.check_toolsets()

    async def get_state(self) -> dict[str, Any] | None:
        return dict(
            to_json_value(
                (await self._connection.call("GET", self._get_session_path(self._session_id))).get("state") or {}
            )
        )

    def get_agents(self) -> list[AgentInfo]:
        return self._agent.agents

    def _get_session_path(self, session_id: str) -> str:
        return f"{self._sessions_path}/{quote(session_id, safe='')}"

    async def _create_session(self, body: dict[str, Any]) -> Any:
        if requested_id := self._initial_session.id:
            existing = await self._copy_existing_session(requested_id)
            if existing and (self._user_id, requested_id) not in self._agent.session_ids:
                return await self._connection.call("POST", self._sessions_path, existing)
            self._agent.session_ids.add((self._user_id, requested_id))
            try:
                return await self._connection.call("POST", self._sessions_path, body | {"sessionId": requested_id})
            except HttpStatusError as error:
                # 409 means that a concurrent case or repeat is using the id.
                if error.status != 409:
                    raise
        return await self._connection.call("POST", self._sessions_path, body)

    async def _copy_existing_session(self, session_id: str) -> dict[str, Any] | None:
        """Returns the state and events of an existing session, or None. A run uses a copy and keeps the original."""
        try:
            session = await self._connection.call("GET", self._get_session_path(session_id))
        except HttpStatusError as error:
            if error.status == 404:
                return None
            raise
        copied_keys = ("invocationId", "author", "content", "branch", "longRunningToolIds")
        events = [
            {key: e[key] for key in copied_keys if key in e} for e in session.get("events", ()) if e.get("content")
        ]
        return {"state": session.get("state"), "events": events}


def _read_agent(item: dict[str, Any]) -> AgentInfo:
    children = item.get("sub_agents") or item.get("subAgents") or []
    tools = read_tools(item.get("tools"))
    instruction = item.get("instruction", "")
    if _INSTRUCTION_PLACEHOLDER.fullmatch(instruction):
        instruction = ""  # The instruction is a function, which the server does not call for /app-info.
    return AgentInfo(item["name"], instruction, item.get("description", ""), tools=tools, sub_agents=children)

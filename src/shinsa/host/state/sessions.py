"""The sessions of deployed agents. A session is looked up by agent, user and session id."""

import asyncio
import os
import shutil
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from shinsa.core import Case, InputError, Message
from shinsa.core.hosting import (
    DELETED_KEYS_FIELD,
    TYPED_STATE_FIELD,
    Conflict,
    Deployment,
    HostedSession,
    NotFound,
    get_memory_owner,
)
from shinsa.host.pool.launcher import get_artifacts_directory
from shinsa.host.state.store_thread import StoreThread
from shinsa.host.state.turns import build_case, find_last_turn, read_turns
from shinsa.host.state.write_batch import WriteBatch
from shinsa.store.hosted.sessions import SessionKey

MAX_ID_CHARS = 256
_MAX_LEADING_EVENTS = 10
"""How many events `get_first_prompt` reads. State changes may precede the first message."""


def check_id(name: str, value: str) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= MAX_ID_CHARS or not value.isprintable():
        raise InputError(Message(t"{name} must be a string of 1 to {MAX_ID_CHARS} printable characters."))
    return value


class SessionService:
    """Stores sessions, and batches the writes of their events."""

    def __init__(self, store_thread: StoreThread, get_deployment: Callable[[str], Deployment], directory: Path) -> None:
        """`directory` has one subdirectory for each agent."""
        self._store_thread, self._store = store_thread, store_thread.store.sessions
        self._get_deployment, self._directory = get_deployment, directory
        self.events: WriteBatch[tuple[SessionKey, dict[str, Any]]] = WriteBatch(store_thread, self._write_events)

    async def create(
        self,
        agent: str,
        user_id: str,
        state: Mapping[str, Any] | None = None,
        session_id: str | None = None,
        events: Sequence[dict[str, Any]] = (),
        isolated: bool = False,
    ) -> HostedSession:
        if session_id and "/" in session_id:
            raise InputError(Message("session_id must not contain a slash."))
        key = self._build_key(agent, user_id, session_id or uuid.uuid4().hex)
        events = [*map(_complete_event, events)]
        read_turns(events)
        return await self._store_thread.submit(self._store.create, key, state or {}, isolated, events)

    async def append_event(self, agent: str, session_id: str, event: dict[str, Any]) -> None:
        """Appends `event` to the session with this id. Raises Conflict if several users have one."""
        agent_id, event = self._get_deployment(agent).id, _complete_event(event)
        read_turns([{"author": "user", "content": {"parts": [{"text": ""}]}}, event])
        self.events.submit()
        user_ids = await self._store_thread.submit(
            self._store.list_user_ids, agent_id, check_id("session_id", session_id)
        )
        if not user_ids:
            raise NotFound(Message(t"There is no session {session_id!r}."))
        if len(user_ids) > 1:
            raise Conflict(Message(t"{len(user_ids)} users have a session {session_id!r}, so the id is ambiguous."))
        await self._store_thread.submit(self._store.append, {SessionKey(agent_id, user_ids[0], session_id): [event]})

    def add_event(self, agent: str, user_id: str, session_id: str, event: dict[str, Any]) -> None:
        """Queues `event` after those that the session's instance has sent."""
        self.events.add((self._build_key(agent, user_id, session_id), _complete_event(event)))

    async def remove_last_turn(self, agent: str, user_id: str, session_id: str) -> None:
        """Deletes the last turn's events, and reverts their changes to the state that is not shared."""
        key = self._build_key(agent, user_id, session_id)
        events = (await self.get(agent, user_id, session_id)).events
        event_ids = {events[index]["id"] for index in find_last_turn(events)}
        await self._store_thread.submit(self._store.remove_events, key, event_ids)

    async def get_first_prompt(self, agent: str, user_id: str, session_id: str) -> str:
        """Returns the text of the session's first message, or "" if it has none."""
        key = self._build_key(agent, user_id, session_id)
        for offset in range(_MAX_LEADING_EVENTS):
            if not (event := await asyncio.to_thread(self._store.get_event, key, offset)):
                break
            if turns := await asyncio.to_thread(read_turns, [event]):
                return turns[0].prompt
        return ""

    async def get(self, agent: str, user_id: str, session_id: str) -> HostedSession:
        self.events.submit()
        if session := await self._store_thread.submit(self._store.get, self._build_key(agent, user_id, session_id)):
            return session
        raise _build_not_found_error(user_id, session_id)

    async def list_recent(
        self, agent: str, user_id: str | None = None, limit: int | None = 100, offset: int = 0
    ) -> list[HostedSession]:
        """Returns sessions without events, most recently used first. If `user_id` is None, those of all users."""
        self.events.submit()
        return await self._store_thread.submit(
            self._store.list_recent, self._get_deployment(agent).id, user_id, limit, offset
        )

    async def delete(self, agent: str, user_id: str, session_id: str) -> None:
        """Deletes the session and its artifacts. `user:` artifacts are deleted only if the session is isolated."""
        self.events.submit()
        if not await self._store_thread.submit(self._delete, self._build_key(agent, user_id, session_id)):
            raise _build_not_found_error(user_id, session_id)

    async def export_case(self, agent: str, user_id: str, session_id: str) -> Case:
        """Returns an eval case that expects the session's responses and tool calls."""
        session, revision = await self.get(agent, user_id, session_id), self._get_deployment(agent).current
        return await asyncio.to_thread(build_case, session, revision.agents if revision else [])

    def _build_key(self, agent: str, user_id: str, session_id: str) -> SessionKey:
        return SessionKey(
            self._get_deployment(agent).id, check_id("user_id", user_id), check_id("session_id", session_id)
        )

    def _delete(self, key: SessionKey) -> bool:
        if not (session := self._store.get(key)):
            return False
        self._store.delete(key)
        _remove_artifacts(get_artifacts_directory(self._directory / key.agent), session)
        return True

    def _write_events(self, items: list[tuple[SessionKey, dict[str, Any]]]) -> None:
        by_session = defaultdict(list)
        for key, event in items:
            by_session[key].append(event)
        self._store.append(by_session)


def _remove_artifacts(root: Path, session: HostedSession) -> None:
    """Follows the layout of ADK's FileArtifactService, which has no API for this and may not be installed."""
    if session.isolated:
        relative_path = get_memory_owner(session.id)
    elif "/" in session.user_id and {"sessions", "artifacts"} & set(session.user_id.split("/")):
        # ADK stores nothing for this user id, because its directory would be inside another user's.
        return
    else:
        relative_path = f"{session.user_id}/sessions/{session.id}"
    for users_directory in root.glob("apps/*/users"):
        # An id such as `..` would resolve outside the session's directory.
        if os.path.normpath(path := f"{users_directory.resolve()}/{relative_path}") == path:
            shutil.rmtree(path, ignore_errors=True)


def _build_not_found_error(user_id: str, session_id: str) -> NotFound:
    return NotFound(f"The user {user_id!r} has no session {session_id!r}.")


def _complete_event(event: dict[str, Any]) -> dict[str, Any]:
    actions = event.get("actions") or {}
    if not (event.get("author") and isinstance(actions, dict) and isinstance(actions.get("state_delta") or {}, dict)):
        raise InputError(Message("An event needs an `author`, and its `actions.state_delta` is an object."))
    if isinstance(state_delta := actions.get("stateDelta"), dict):
        actions = {key: value for key, value in actions.items() if key != "stateDelta"} | {"state_delta": state_delta}
        event = event | {"actions": actions}
    fields = {key: value for key, value in event.items() if key not in (DELETED_KEYS_FIELD, TYPED_STATE_FIELD)}
    return {"id": str(uuid.uuid4()), "timestamp": time.time()} | fields

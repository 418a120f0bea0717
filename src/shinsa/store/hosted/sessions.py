"""The sessions of deployed agents. As in ADK, `user:` state is shared by a user's sessions and `app:` state by all."""

import itertools
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import json
from sqlalchemy import Connection, Row, bindparam, delete, insert, select, update

from shinsa.core import Message, to_json
from shinsa.core.hosting import DELETED_KEYS_FIELD, Conflict, HostedSession
from shinsa.store import schema
from shinsa.store.database import Database

_ALL_USERS = ""
_sessions, _events, _shared = schema.sessions.c, schema.session_events.c, schema.shared_state.c

# Built once, because building a statement takes longer than executing it.
_MATCHES_KEY = (
    _sessions.agent == bindparam("agent"),
    _sessions.user_id == bindparam("user_id"),
    _sessions.id == bindparam("session_id"),
)
_SELECT_SESSION = select(schema.sessions).where(*_MATCHES_KEY)
_INSERT_SESSION, _INSERT_EVENTS = insert(schema.sessions), insert(schema.session_events)
_UPDATE_SESSION = update(schema.sessions).where(_sessions.number == bindparam("session_number"))
_SELECT_EVENTS = select(_events.body).where(_events.session == bindparam("session_number")).order_by(_events.id)
_IS_VISIBLE = (
    _shared.agent == bindparam("agent"),
    (_shared.user_id == bindparam("user_id")) | (_shared.user_id == _ALL_USERS),
)
_SELECT_SHARED = select(_shared.name, _shared.value).where(*_IS_VISIBLE)
_DELETE_SHARED = delete(schema.shared_state).where(*_IS_VISIBLE, _shared.name == bindparam("name"))


class SessionKey(NamedTuple):
    """The identity of a session."""

    agent: str
    user_id: str
    session_id: str


class SessionStore:
    """Stores sessions with their events and shared state."""

    def __init__(self, database: Database) -> None:
        self._database, self._upsert_shared = database, database.build_upsert(schema.shared_state)

    def create(
        self, key: SessionKey, state: Mapping[str, Any], isolated: bool = False, events: Sequence[dict[str, Any]] = ()
    ) -> HostedSession:
        now = time.time()

        def create_session(connection: Connection) -> HostedSession | None:
            if existing := connection.execute(_SELECT_SESSION, key._asdict()).first():
                # A retry finds its own row if only the reply to the commit was lost.
                return _load_session(connection, key) if existing.created == now else None
            session_state = self._save_shared_state(connection, key, state, isolated)
            row = {"agent": key.agent, "user_id": key.user_id, "id": key.session_id, "isolated": isolated}
            merged_state = session_state if isolated else session_state | _load_shared_state(connection, key)
            states = {"state": to_json(session_state), "first_state": to_json(merged_state)}
            connection.execute(_INSERT_SESSION, row | states | {"created": now, "updated": now})
            if events:
                self._append_events(connection, key, events)
                return _load_session(connection, key)
            return HostedSession(key.session_id, key.user_id, now, now, merged_state, [], isolated, merged_state)

        if session := self._database.run(create_session):
            return session
        raise Conflict(Message(t"The session {key.session_id!r} exists already."))

    def get(self, key: SessionKey) -> HostedSession | None:
        return self._database.run(lambda connection: _load_session(connection, key))

    def list_recent(self, agent: str, user_id: str | None, limit: int | None, offset: int = 0) -> list[HostedSession]:
        """Returns sessions without events or shared state, most recently used first."""
        query = select(schema.sessions).where(_sessions.agent == agent)
        if user_id is not None:
            query = query.where(_sessions.user_id == user_id)
        query = query.order_by(_sessions.updated.desc()).limit(limit).offset(offset)
        return [_decode_session(row) for row in self._database.read(query)]

    def get_event(self, key: SessionKey, offset: int) -> dict[str, Any] | None:
        query = select(_events.body).join(schema.sessions).where(*_MATCHES_KEY).order_by(_events.id)
        query = query.limit(1).offset(offset)
        body = self._database.run(lambda connection: connection.scalar(query, key._asdict()))
        return json.decode(body, type=dict[str, Any]) if body else None

    def list_user_ids(self, agent: str, session_id: str) -> list[str]:
        query = select(_sessions.user_id).where(_sessions.agent == agent, _sessions.id == session_id)
        return [row.user_id for row in self._database.read(query)]

    def append(self, batch: Mapping[SessionKey, Sequence[dict[str, Any]]]) -> None:
        """Appends events and applies their state deltas. Events of a deleted session are dropped."""
        attempt_numbers = itertools.count()

        def append_batch(connection: Connection) -> None:
            is_retry = next(attempt_numbers) > 0
            for key, events in batch.items():
                # The previous attempt's commit may have succeeded. Each event has a unique id.
                session = _load_session(connection, key) if is_retry else None
                if not (session and events[-1].get("id") in (event.get("id") for event in session.events[-1:])):
                    self._append_events(connection, key, events)

        self._database.run(append_batch)

    def remove_events(self, key: SessionKey, event_ids: Collection[str]) -> None:
        """Deletes events, and rebuilds the session-scoped state from the others. Shared state is not reverted."""

        def remove(connection: Connection) -> None:
            if not (row := connection.execute(_SELECT_SESSION, key._asdict()).first()):
                return
            state, parameters = json.decode(row.first_state), {"session_number": row.number}
            for body, row_id in connection.execute(_SELECT_EVENTS.add_columns(_events.id), parameters).all():
                event = json.decode(body)
                if event.get("id") in event_ids:
                    connection.execute(delete(schema.session_events).where(_events.id == row_id))
                    continue
                state |= (event.get("actions") or {}).get("state_delta") or {}
                for name in event.get(DELETED_KEYS_FIELD, ()):
                    state.pop(name, None)
            excluded_prefixes = ("temp:",) if row.isolated else ("temp:", "user:", "app:")
            state = {name: value for name, value in state.items() if not name.startswith(excluded_prefixes)}
            connection.execute(_UPDATE_SESSION, parameters | {"state": to_json(state), "updated": time.time()})

        self._database.run(remove)

    def delete(self, key: SessionKey) -> None:
        statement = delete(schema.sessions).where(*_MATCHES_KEY)
        self._database.run(lambda connection: connection.execute(statement, key._asdict()))

    def _append_events(self, connection: Connection, key: SessionKey, events: Sequence[dict[str, Any]]) -> None:
        if not (row := connection.execute(_SELECT_SESSION, key._asdict()).first()):
            return
        state = json.decode(row.state)
        for event in events:
            changes = (event.get("actions") or {}).get("state_delta") or {}
            state |= self._save_shared_state(connection, key, changes, row.isolated)
            for name in event.get(DELETED_KEYS_FIELD, ()):
                state.pop(name, None)
                if name.startswith(("user:", "app:")) and not row.isolated:
                    connection.execute(_DELETE_SHARED, key._asdict() | {"name": name})
        connection.execute(_INSERT_EVENTS, [{"session": row.number, "body": to_json(event)} for event in events])
        connection.execute(
            _UPDATE_SESSION, {"session_number": row.number, "state": to_json(state), "updated": time.time()}
        )

    def _save_shared_state(
        self, connection: Connection, key: SessionKey, state: Mapping[str, Any], isolated: bool
    ) -> dict[str, Any]:
        """Stores the `user:` and `app:` keys of `state`, and returns the session-scoped keys."""
        session_state = {}
        for name, value in state.items():
            if name.startswith(("user:", "app:")) and not isolated:
                owner = key.user_id if name.startswith("user:") else _ALL_USERS
                row = {"agent": key.agent, "user_id": owner, "key": name, "name": name, "value": to_json(value)}
                connection.execute(self._upsert_shared, row)
            elif not name.startswith("temp:"):
                session_state[name] = value
        return session_state


def _load_session(connection: Connection, key: SessionKey) -> HostedSession | None:
    if not (row := connection.execute(_SELECT_SESSION, key._asdict()).first()):
        return None
    session = _decode_session(row)
    session.events = [json.decode(body) for body in connection.scalars(_SELECT_EVENTS, {"session_number": row.number})]
    session.state |= {} if row.isolated else _load_shared_state(connection, key)
    return session


def _load_shared_state(connection: Connection, key: SessionKey) -> dict[str, Any]:
    return {name: json.decode(value) for name, value in connection.execute(_SELECT_SHARED, key._asdict())}


def _decode_session(row: Row[Any]) -> HostedSession:
    return HostedSession(
        id=row.id,
        user_id=row.user_id,
        created=row.created,
        updated=row.updated,
        state=json.decode(row.state),
        isolated=row.isolated,
        first_state=json.decode(row.first_state),
    )

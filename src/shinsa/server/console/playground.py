"""Routes that chat with a deployed agent, and show a stored session."""

import asyncio
import secrets
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from shinsa.core import InputError, Record
from shinsa.core.hosting import CaseLocation, HostedSession, NotFound
from shinsa.core.messages import localize
from shinsa.host.state.turns import read_recorded_turns, read_turns
from shinsa.report.html import load_translations
from shinsa.server.bodies import read_body
from shinsa.server.console.active_turns import ActiveTurn, Event, Retry, ServerActiveTurns, manage_active_turns
from shinsa.server.console.agents import render_agent_page
from shinsa.server.console.media_links import build_conversation_context
from shinsa.server.console.renderer import build_url, get_environment, get_visitor
from shinsa.server.context import Server
from shinsa.server.replies import Json, build_stream_response
from shinsa.store.hosted.sessions import SessionKey

router = APIRouter(prefix="/console/agents/{agent}", lifespan=manage_active_turns)


class MessageRequest(Record, forbid_unknown_fields=True):
    """Request body that sends a message to a session."""

    user: str
    session: str
    parts: list[dict[str, Any]]
    retry: Retry | None = None


async def _render_session_page(
    request: Request, server: Server, active_turns: ServerActiveTurns, view: str, key: SessionKey
) -> Response:
    # The turn is looked up first, so that one which ends during the query is not mistaken for a failure.
    active_turn = active_turns.find(key)
    session = HostedSession(key.session_id, key.user_id, 0, 0)
    try:
        session = await server.host.sessions.get(*key)
    except NotFound:
        if view == "session":
            return await _render_missing_session(request, server, key)
    revision = server.host.get(key.agent).current
    turns = await asyncio.to_thread(read_recorded_turns, session.events, revision.agents if revision else [])
    context = {
        "session": session,
        "turns": turns[: active_turn.index] if active_turn else turns,
        "active_turn": active_turn,
        "traces": (await server.host.traces.list_recent(*key))[::-1],
    }
    return await render_agent_page(
        request, server, key.agent, view, **context, **build_conversation_context(stored=False)
    )


async def _render_missing_session(request: Request, server: Server, key: SessionKey) -> Response:
    location = CaseLocation.parse_session_id(key.session_id)
    has_traces = await server.host.traces.list_recent(*key, limit=1)
    return await render_agent_page(
        request, server, key.agent, "missing_session", location=location, status_code=200 if has_traces else 404
    )


async def _get_previous_session(request: Request, server: Server, agent_id: str) -> tuple[str, str]:
    """Returns the user and session of the browser's last playground page. A deleted session is not resumed."""
    cookie = dict(parse_qsl(request.cookies.get(f"shinsa_playground_{agent_id}", "")))
    user, session = cookie.get("user", ""), cookie.get("session", "")
    try:
        await server.host.sessions.get(agent_id, user, session)
    except NotFound:
        if await server.host.traces.list_recent(agent_id, user, session, limit=1):
            return user, ""
    except InputError:
        return "", ""
    return user, session


@router.get("/playground")
async def show_playground(
    request: Request, server: Server, active_turns: ServerActiveTurns, agent: str, user: str = "", session: str = ""
) -> Response:
    """Shows the chat page. A new session is not stored until its first message."""
    agent_id = server.host.get(agent).id
    if not (user or session):
        user, session = await _get_previous_session(request, server, agent_id)
    elif not session:
        user = user.strip()
    key = SessionKey(agent_id, user or get_visitor(request).name or "console", session or secrets.token_hex(6))
    return await _render_session_page(request, server, active_turns, "playground", key)


@router.get("/sessions/{session}")
async def show_session(
    request: Request, server: Server, active_turns: ServerActiveTurns, agent: str, session: str, user: str
) -> Response:
    """Shows a stored session. An evaluation's session redirects to its case."""
    if location := CaseLocation.parse_session_id(session):
        with suppress(InputError):
            run = await asyncio.to_thread(server.store.runs.find, location.run_id)
            return RedirectResponse(build_url("runs", run.id, "cases", location.number), 303)
    key = SessionKey(server.host.get(agent).id, user, session)
    return await _render_session_page(request, server, active_turns, "session", key)


def _render_agent_events(language: str, events: list[Event]) -> str:
    (turn,) = read_turns([{"author": "user", "content": {"parts": [{"text": "…"}]}}, *events])
    return (
        get_environment(language)
        .get_template("agents/reply.html")
        .render(build_conversation_context(stored=False), turn=turn)
    )


async def _stream_updates(turn: ActiveTurn | None, language: str) -> AsyncGenerator[dict[str, Any]]:
    """Yields `index` first and `state` last. In between, `text` is a delta, and `html` replaces the whole reply."""
    if turn is None:
        yield {"state": "ended"}
        return
    yield {"index": turn.index}
    event_count, sent_text = 0, ""
    while True:
        changed, state, events, text = turn.changed, turn.state, list(turn.events), turn.partial_text
        if len(events) != event_count or not text.startswith(sent_text):
            yield {"html": await asyncio.to_thread(_render_agent_events, language, events), "text": text}
        elif text != sent_text:
            yield {"text": text.removeprefix(sent_text)}
        if state != "running":
            yield {"state": state, "error": localize(turn.error, load_translations(language, __package__).gettext)}
            return
        event_count, sent_text = len(events), text
        await changed.wait()


@router.post("/messages")
async def send_message(request: Request, server: Server, active_turns: ServerActiveTurns, agent: str) -> Response:
    """Starts a turn, and streams its updates as JSON lines."""
    body = await read_body(request, MessageRequest)
    key = SessionKey(server.host.get(agent).id, body.user, body.session)
    turn = await active_turns.start(key, {"parts": body.parts}, body.retry)
    return await build_stream_response(_stream_updates(turn, get_visitor(request).language), sse=False)


@router.get("/active-turn")
async def stream_active_turn(
    request: Request, server: Server, active_turns: ServerActiveTurns, agent: str, user: str, session: str
) -> Response:
    turn = active_turns.find(SessionKey(server.host.get(agent).id, user, session))
    return await build_stream_response(_stream_updates(turn, get_visitor(request).language), sse=False)


@router.delete("/active-turn")
async def stop_active_turn(
    server: Server, active_turns: ServerActiveTurns, agent: str, user: str, session: str
) -> Response:
    if turn := active_turns.find(SessionKey(server.host.get(agent).id, user, session)):
        await turn.stop()
    return Json({})

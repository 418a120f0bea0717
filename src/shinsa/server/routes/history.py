"""The routes for an agent's sessions, memories, traces and metrics."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response

from shinsa.core import InputError, Message, Record, Suite
from shinsa.core.hosting import HostedSession, Interval, Memory, Trace
from shinsa.formats.evalset.sets import write_eval_set
from shinsa.server.bodies import build_openapi_extra, read_body
from shinsa.server.context import Server
from shinsa.server.replies import Json

router = APIRouter(prefix="/api/agents/{agent}", tags=["Sessions, memories and traces"])

Limit = Annotated[int, Query(ge=1, le=1000)]
Offset = Annotated[int, Query(ge=0, le=10**9)]


class NewSession(Record, forbid_unknown_fields=True):
    """A request to create a session."""

    user_id: str
    session_id: str | None = None
    state: dict[str, Any] = {}


class NewMemories(Record, forbid_unknown_fields=True):
    """A request to add memories, from either `facts` or the session `session_id`."""

    user_id: str
    facts: list[str] = []
    session_id: str | None = None


@router.post("/sessions", openapi_extra=build_openapi_extra(body=NewSession, reply=HostedSession))
async def create_session(server: Server, agent: str, request: Request) -> Response:
    """Creates a session with an initial state."""
    body = await read_body(request, NewSession)
    return Json(await server.host.sessions.create(agent, body.user_id, body.state, body.session_id))


@router.get("/sessions", openapi_extra=build_openapi_extra(reply=list[HostedSession]))
async def list_sessions(
    server: Server, agent: str, user_id: str | None = None, limit: Limit = 100, offset: Offset = 0
) -> Response:
    """Lists sessions without their events, most recently used first."""
    return Json(await server.host.sessions.list_recent(agent, user_id, limit, offset))


@router.get("/sessions/{session_id}", openapi_extra=build_openapi_extra(reply=HostedSession))
async def get_session(server: Server, agent: str, session_id: str, user_id: str) -> Response:
    """Returns a session with its state and events."""
    return Json(await server.host.sessions.get(agent, user_id, session_id))


@router.delete("/sessions/{session_id}")
async def delete_session(server: Server, agent: str, session_id: str, user_id: str) -> Response:
    """Deletes a session and its events."""
    await server.host.sessions.delete(agent, user_id, session_id)
    return Json({})


@router.get("/sessions/{session_id}/case")
async def export_session_case(server: Server, agent: str, session_id: str, user_id: str) -> Response:
    """Returns an ADK eval set with one case, which expects the session's responses and tool calls."""
    case = await server.host.sessions.export_case(agent, user_id, session_id)
    return Json(write_eval_set(Suite(server.host.get(agent).name, [case])))


@router.post("/memories", openapi_extra=build_openapi_extra(body=NewMemories, reply=list[Memory]))
async def add_memories(server: Server, agent: str, request: Request) -> Response:
    """Writes `facts`, or generates memories from the session `session_id`. Returns those that are new."""
    body = await read_body(request, NewMemories)
    memories = server.host.memories
    if bool(body.facts) == bool(body.session_id):
        raise InputError(Message("Exactly one of facts and session_id is required."))
    if body.session_id:
        return Json(await memories.generate(agent, body.user_id, body.session_id))
    return Json(await memories.write(agent, body.user_id, body.facts))


@router.get("/memories", openapi_extra=build_openapi_extra(reply=list[Memory]))
async def list_memories(
    server: Server,
    agent: str,
    user_id: str | None = None,
    query: str | None = None,
    limit: Limit = 100,
    offset: Offset = 0,
) -> Response:
    """Lists memories, newest first. With `query`, lists one user's best matches."""
    if query is None:
        return Json(await server.host.memories.list_recent(agent, user_id, limit, offset))
    return Json((await server.host.memories.search(agent, user_id or "", query, offset + limit))[offset:])


@router.delete("/memories")
async def delete_memories(server: Server, agent: str, user_id: str) -> Response:
    """Deletes all of one user's memories."""
    await server.host.memories.delete(agent, user_id)
    return Json({})


@router.delete("/memories/{memory_id}")
async def delete_memory(server: Server, agent: str, memory_id: str, user_id: str) -> Response:
    """Deletes one memory."""
    await server.host.memories.delete(agent, user_id, memory_id)
    return Json({})


@router.get("/traces", openapi_extra=build_openapi_extra(reply=list[Trace]))
async def list_traces(
    server: Server,
    agent: str,
    user_id: str | None = None,
    session_id: str | None = None,
    status: Literal["ok", "error", "rejected", "cancelled"] | None = None,
    limit: Limit = 100,
    offset: Offset = 0,
) -> Response:
    """Lists request traces without their spans, newest first."""
    return Json(await server.host.traces.list_recent(agent, user_id, session_id, status, limit, offset))


@router.get("/traces/{trace_id}", openapi_extra=build_openapi_extra(reply=Trace))
async def get_trace(server: Server, agent: str, trace_id: str) -> Response:
    """Returns one request trace with its OpenTelemetry spans."""
    return Json(await server.host.traces.get(agent, trace_id))


@router.get("/metrics", openapi_extra=build_openapi_extra(reply=list[Interval]))
async def get_metrics(
    server: Server, agent: str, seconds: Annotated[float, Query(ge=1, le=10**8)] = 3600, intervals: Limit = 60
) -> Response:
    """Returns request, error, latency and token statistics for the last `seconds`, in equal intervals."""
    return Json(await server.host.traces.compute_metrics(agent, seconds, intervals))

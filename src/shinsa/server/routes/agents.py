"""The routes that deploy, inspect and call agents. `agent` is a name or an id."""

import asyncio
from typing import Any

from fastapi import APIRouter, Request, Response
from msgspec.structs import asdict

from shinsa.core import Record
from shinsa.core.hosting import Deployment, DeploySettings, EvalTurn, EvalTurnResult, Load, Source
from shinsa.host.host import Host
from shinsa.server.bodies import build_openapi_extra, read_body
from shinsa.server.context import Server
from shinsa.server.replies import Json, build_stream_response

router = APIRouter(prefix="/api", tags=["Agents"])
_ARGUMENTS_SCHEMA = build_openapi_extra(body=dict[str, Any])


class Deploy(Record, forbid_unknown_fields=True):
    """A deployment request. Omitted fields keep the values of the serving revision."""

    name: str
    source: Source | None = None
    settings: DeploySettings | None = None
    env_vars: dict[str, str] | None = None


class Rollback(Record, forbid_unknown_fields=True):
    """A rollback request. `revision` defaults to the one before the current revision."""

    revision: int | None = None


class DeploymentStatus(Deployment, omit_defaults=False):
    """A deployment with its current load."""

    load: Load | None = None


def _build_status(host: Host, deployment: Deployment) -> DeploymentStatus:
    return DeploymentStatus(**asdict(deployment), load=host.get_load(deployment.id))


@router.post("/deployments", openapi_extra=build_openapi_extra(body=Deploy, reply=DeploymentStatus))
async def deploy(server: Server, request: Request) -> Response:
    """Creates an agent or a new revision, and responds once it is serving. A failure returns 422 with the cause."""
    body = await read_body(request, Deploy)
    return Json(
        _build_status(server.host, await server.host.deploy(body.name, body.source, body.settings, body.env_vars))
    )


@router.get("/agents", openapi_extra=build_openapi_extra(reply=list[DeploymentStatus]))
async def list_agents(server: Server) -> Response:
    """Lists all agents, with their revisions and instances."""
    return Json([_build_status(server.host, deployment) for deployment in server.host.list_deployments()])


@router.get("/agents/{agent}", openapi_extra=build_openapi_extra(reply=DeploymentStatus))
async def get_agent(server: Server, agent: str) -> Response:
    """Returns one agent, by name or id."""
    return Json(_build_status(server.host, server.host.get(agent)))


@router.delete("/agents/{agent}")
async def delete_agent(server: Server, agent: str) -> Response:
    """Stops its instances, and deletes its code, variables, sessions, memories and traces."""
    await server.host.delete(agent)
    return Json({})


@router.post("/agents/{agent}/rollback", openapi_extra=build_openapi_extra(body=Rollback, reply=DeploymentStatus))
async def roll_back(server: Server, agent: str, request: Request) -> Response:
    """Serves another revision: by default the one before the current."""
    body = await read_body(request, Rollback)
    return Json(_build_status(server.host, await server.host.rollback(agent, body.revision)))


@router.get("/agents/{agent}/logs")
def get_logs(server: Server, agent: str) -> Response:
    """Returns the last 1,000 lines of its instances' output."""
    return Json({"text": server.host.read_logs(agent)})


@router.post("/agents/{agent}/call/{method}", openapi_extra=_ARGUMENTS_SCHEMA)
async def call_method(server: Server, agent: str, method: str, request: Request) -> Response:
    """Calls a class method with the body as its arguments. `query` takes `message`, `user_id` and `session_id`."""
    return Json(await server.host.query(agent, method, await read_body(request, dict[str, Any])))


@router.post("/agents/{agent}/turns", openapi_extra=build_openapi_extra(body=EvalTurn, reply=EvalTurnResult))
async def run_eval_turn(server: Server, agent: str, request: Request) -> Response:
    """Runs one turn of an eval case and measures the agent's own time. Returns 409 if another revision serves."""
    turn = asyncio.create_task(server.host.run_eval_turn(agent, await read_body(request, EvalTurn)))
    disconnection = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([turn, disconnection], return_when=asyncio.FIRST_COMPLETED)
        return Json(turn.result()) if turn.done() else Response(status_code=499)
    finally:
        turn.cancel()
        disconnection.cancel()


@router.post("/agents/{agent}/stream/{method}", openapi_extra=_ARGUMENTS_SCHEMA)
async def stream_method(server: Server, agent: str, method: str, request: Request) -> Response:
    """Calls a streaming method, such as `stream_query`, and sends its values as server-sent events."""
    return await build_stream_response(
        server.host.stream_query(agent, method, await read_body(request, dict[str, Any]))
    )

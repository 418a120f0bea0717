"""Agent Engine's routes. Every deployed agent is an engine, regardless of how it was deployed."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager, suppress
from typing import Any

from fastapi import APIRouter, Response

from shinsa.core import InputError, ShinsaError, Turn
from shinsa.core.hosting import CallFailed, Deployment, DeploySettings, NotFound
from shinsa.formats.fields import Fields, omit_none
from shinsa.formats.messages.genai import add_event
from shinsa.host.host import Host
from shinsa.host.methods import reject_stubs
from shinsa.server.context import Server
from shinsa.server.replies import Json, build_stream_response
from shinsa.server.vertex.packages import Package, read_package
from shinsa.server.vertex.state import Vertex, VertexState
from shinsa.server.vertex.wire import (
    FAILED_PRECONDITION,
    Body,
    Page,
    Parent,
    build_page,
    build_unsupported_error,
    format_timestamp,
    generate_id,
    get_object,
    reject_fields,
)

LONG_POLL_SECONDS = 25
"""Maximum time that a poll waits for its operation. The SDK sleeps 10 seconds after an unfinished poll."""
MAX_FINISHED_OPERATIONS = 100

router = APIRouter(prefix="/reasoningEngines")


@router.post("")
async def create_engine(body: Body, parent: Parent, server: Server, vertex: Vertex) -> Response:
    reject_fields(body, "encryption_spec", "context_spec")
    package = await asyncio.to_thread(read_package, get_object(body, "spec"), server.store, DeploySettings())
    if package.source is None:
        raise build_unsupported_error("an engine without an agent's code")
    deployment = await server.host.create(body.get("display_name", str) or "agent", _read_annotations(body))
    return _start_operation(vertex, server.host, deployment, package, parent)


@router.patch("/{engine}")
async def update_engine(engine: str, body: Body, parent: Parent, server: Server, vertex: Vertex) -> Response:
    reject_fields(body, "encryption_spec", "context_spec", "traffic_config")
    deployment = server.host.get(engine)
    current_settings = deployment.current.settings if deployment.current else DeploySettings()
    package = await asyncio.to_thread(read_package, get_object(body, "spec"), server.store, current_settings)
    deployment = await server.host.annotate(engine, deployment.annotations | _read_annotations(body))
    is_unchanged = package == Package(None, current_settings, None)
    return _start_operation(vertex, server.host, deployment, None if is_unchanged else package, parent)


@router.get("/{engine}/operations/{operation}")
async def get_operation(engine: str, operation: str, parent: Parent, vertex: Vertex) -> Response:
    name = f"{parent}/reasoningEngines/{engine}/operations/{operation}"
    if (task := vertex.operations.get(operation)) is None:
        raise NotFound(f"No operation {name}. The server may have restarted.")
    await asyncio.wait([task], timeout=LONG_POLL_SECONDS)
    return Json({"name": name, "done": task.done()} | (task.result() if task.done() else {}))


@router.get("")
async def list_engines(parent: Parent, page: Page, server: Server, filter: str = "") -> Response:
    engines = [_write_engine(deployment, parent) for deployment in server.host.list_deployments()]
    if filter:
        key, equals, value = (part.strip() for part in filter.partition("="))
        if key not in ("display_name", "displayName") or not equals or '"' in value.strip('"'):
            raise build_unsupported_error('a filter other than display_name="NAME"')
        engines = [engine for engine in engines if engine["displayName"] == value.strip('"')]
    return Json(build_page("reasoningEngines", engines[page.start :], page))


@router.get("/{engine}")
async def get_engine(engine: str, parent: Parent, server: Server) -> Response:
    return Json(_write_engine(server.host.get(engine), parent))


@router.delete("/{engine}")
async def delete_engine(engine: str, body: Body, parent: Parent, server: Server, force: bool = False) -> Response:
    has_data = await server.host.sessions.list_recent(engine, limit=1) or await server.host.memories.list_recent(
        engine, limit=1
    )
    if has_data and not (force or body.get("force", bool)):
        raise InputError("The engine has sessions or memories. Pass force=True to delete them with it.")
    await server.host.delete(engine)
    return Json({"name": f"{parent}/operations/{generate_id()}", "done": True})


@router.post("/{engine}:query")
async def query_engine(engine: str, body: Body, server: Server) -> Response:
    method = body.get("class_method", str) or "query"
    with _prevent_sdk_retry():
        return Json({"output": await server.host.query(engine, method, body.get("input", dict))})


@router.post("/{engine}:streamQuery")
async def stream_engine(engine: str, body: Body, server: Server, vertex: Vertex, alt: str = "json") -> Response:
    deployment = server.host.get(engine)
    serving = deployment.serving
    arguments = body.get("input", dict) or {}
    reject_stubs(arguments)
    stream = server.host.stream_query(engine, body.get("class_method", str) or "stream_query", arguments)

    async def stream_events() -> AsyncGenerator[Any]:
        received_events = []
        with _prevent_sdk_retry():
            async with aclosing(stream):
                async for event in stream:
                    received_events.append(event)
                    yield event
        with suppress(NotFound):
            # After an update during the request, either revision may have answered.
            revision = serving if server.host.get(engine).serving == serving else None
            vertex.origins.record_response(deployment, revision, arguments.get("message"), received_events)

    return await build_stream_response(stream_events(), sse=alt == "sse")


@router.post("/{engine}/sessions/{session}:appendEvent")
async def append_session_event(engine: str, session: str, body: Body, server: Server) -> Response:
    """`run_inference` calls this for each earlier event of an `agent_data` row."""
    reject_fields(body, "event_metadata", "raw_event")
    event = omit_none(
        author=body.require("author", str),
        invocation_id=body.get("invocation_id", str),
        content=body.get("content", dict),
        actions=get_object(body, "actions").values,
        error_code=body.get("error_code", str),
        error_message=body.get("error_message", str),
    )
    add_event(Turn(), event, body.location)  # Validates the content before it is stored.
    await server.host.sessions.append_event(engine, session, event)
    return Json({})


@contextmanager
def _prevent_sdk_retry() -> Iterator[None]:
    """Converts CallFailed to HTTP 400. After a 500, the SDK would resend the message and run tools twice."""
    try:
        yield
    except CallFailed as error:
        raise InputError(f"The agent failed: {error}") from None


def _read_annotations(body: Fields) -> dict[str, Any]:
    return omit_none(
        display_name=body.get("display_name", str),
        description=body.get("description", str),
        labels=body.get("labels", dict),
    )


def _start_operation(
    state: VertexState, host: Host, deployment: Deployment, package: Package | None, parent: str
) -> Response:
    is_new = not deployment.revisions

    async def deploy() -> dict[str, Any]:
        try:
            if package:
                await host.update(deployment.id, package.source, package.settings, package.env_vars)
            return {"response": _write_engine(host.get(deployment.id), parent)}
        except ShinsaError as error:
            if is_new:
                with suppress(NotFound):
                    await host.delete(deployment.id)
            return {"error": {"code": FAILED_PRECONDITION, "message": str(error)}}

    for expired_id in [key for key, task in state.operations.items() if task.done()][:-MAX_FINISHED_OPERATIONS]:
        del state.operations[expired_id]
    state.operations[operation := generate_id()] = asyncio.create_task(deploy())
    return Json({"name": f"{parent}/reasoningEngines/{deployment.id}/operations/{operation}"})


def _write_engine(deployment: Deployment, parent: str) -> dict[str, Any]:
    """Returns the engine resource. Environment variables are listed without their values."""
    engine = omit_none(
        name=f"{parent}/reasoningEngines/{deployment.id}",
        displayName=deployment.annotations.get("display_name", deployment.name),
        description=deployment.annotations.get("description"),
        labels=deployment.annotations.get("labels"),
        createTime=format_timestamp(deployment.created),
        updateTime=format_timestamp(deployment.updated),
    )
    if revision := deployment.current:
        settings = revision.settings
        engine["spec"] = {
            "agentFramework": "google-adk" if revision.kind == "adk" else "custom",
            "classMethods": [{"name": name, "api_mode": mode} for name, mode in revision.methods.items()],
            "deploymentSpec": {
                "minInstances": settings.min_instances,
                "maxInstances": settings.max_instances,
                "containerConcurrency": settings.concurrency,
                "resourceLimits": omit_none(cpu=settings.cpu, memory=settings.memory),
                "env": [{"name": name} for name in revision.env_names],
            },
        }
    return engine

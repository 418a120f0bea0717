"""The pages of deployed agents."""

import asyncio
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import AfterValidator

from shinsa.core.hosting import CaseLocation
from shinsa.results.pages.html import format_json_value
from shinsa.results.tallies import TallyReader
from shinsa.server.console import charts
from shinsa.server.console.media_links import build_conversation_context
from shinsa.server.console.pagination import PageNumber, Pagination
from shinsa.server.console.renderer import render
from shinsa.server.console.trends import load_evaluations_context
from shinsa.server.context import Server
from shinsa.server.jobs.routes import ServerJobs

DAY_SECONDS = 86_400
PERIODS = {"hour": (3600, 60), "day": (DAY_SECONDS, 48), "week": (7 * DAY_SECONDS, 56), "month": (30 * DAY_SECONDS, 60)}
"""By period name: its length in seconds, and the number of plotted intervals."""

UserFilter = Annotated[str, AfterValidator(str.strip)]

router = APIRouter(prefix="/console/agents")


async def render_agent_page(request: Request, server: Server, agent: str, view: str, /, **context: Any) -> Response:
    context |= {"agent": server.host.get(agent), "load": server.host.get_load(agent), "view": view, "charts": charts}
    return await asyncio.to_thread(render, request, f"agents/{view}.html", **context)


@router.get("")
async def list_agents(request: Request, server: Server, jobs: ServerJobs) -> Response:
    host, tallies, rows = server.host, TallyReader(server.store), []
    for agent in sorted(host.list_deployments(), key=lambda agent: agent.name):
        last_job = next((job for job in await jobs.list_recent(agent.id, 10) if job.state == "succeeded"), None)
        summary = await asyncio.to_thread(tallies.find_summary, last_job.id) if last_job else None
        rows.append(
            (
                agent,
                host.get_load(agent.id),
                await host.traces.compute_metrics(agent.id, DAY_SECONDS, 24),
                last_job,
                summary,
            )
        )
    return await asyncio.to_thread(render, request, "agents/list.html", rows=rows, charts=charts)


@router.get("/{agent}")
async def show_overview(
    request: Request, server: Server, agent: str, period: Literal["hour", "day", "week", "month"] = "hour"
) -> Response:
    seconds, interval_count = PERIODS[period]
    intervals = await server.host.traces.compute_metrics(agent, seconds, interval_count)
    (total,) = await server.host.traces.compute_metrics(agent, seconds, 1)
    metrics_context = {"period": period, "intervals": intervals, "total": total}
    return await render_agent_page(
        request, server, agent, "overview", **metrics_context, **build_conversation_context()
    )


@router.get("/{agent}/status")
async def show_status(request: Request, server: Server, agent: str) -> Response:
    """Renders only the heading, for pages that poll the serving revision without reloading their content."""
    return await render_agent_page(request, server, agent, "frame")


@router.get("/{agent}/revisions")
async def list_revisions(request: Request, server: Server, agent: str) -> Response:
    return await render_agent_page(
        request, server, agent, "revisions", log=await asyncio.to_thread(server.host.read_logs, agent)
    )


@router.get("/{agent}/sessions")
async def list_sessions(
    request: Request, server: Server, agent: str, user: UserFilter = "", page: PageNumber = 1
) -> Response:
    pagination = Pagination(page)
    sessions = pagination.trim_items(
        await server.host.sessions.list_recent(agent, user or None, *pagination.limit_and_offset)
    )
    prompts = [await server.host.sessions.get_first_prompt(agent, session.user_id, session.id) for session in sessions]
    return await render_agent_page(
        request, server, agent, "sessions", sessions=sessions, prompts=prompts, user=user, pagination=pagination
    )


@router.get("/{agent}/traces")
async def list_traces(
    request: Request, server: Server, agent: str, user: UserFilter = "", status: str = "", page: PageNumber = 1
) -> Response:
    pagination = Pagination(page)
    traces = pagination.trim_items(
        await server.host.traces.list_recent(agent, user or None, None, status or None, *pagination.limit_and_offset)
    )
    return await render_agent_page(
        request, server, agent, "traces", traces=traces, user=user, status=status, pagination=pagination
    )


@router.get("/{agent}/traces/{trace}")
async def show_trace(request: Request, server: Server, agent: str, trace: str) -> Response:
    stored_trace = await server.host.traces.get(agent, trace)
    location = CaseLocation.parse_session_id(stored_trace.session_id or "")
    return await render_agent_page(
        request, server, agent, "trace", trace=stored_trace, location=location, value_text=format_json_value
    )


@router.get("/{agent}/memories")
async def list_memories(
    request: Request, server: Server, agent: str, user: UserFilter = "", page: PageNumber = 1
) -> Response:
    pagination = Pagination(page)
    memories = pagination.trim_items(
        await server.host.memories.list_recent(agent, user or None, *pagination.limit_and_offset)
    )
    return await render_agent_page(
        request, server, agent, "memories", memories=memories, user=user, pagination=pagination
    )


@router.get("/{agent}/evaluations")
async def list_evaluations(
    request: Request, server: Server, jobs: ServerJobs, agent: str, set: str | None = None, page: PageNumber = 1
) -> Response:
    context = await load_evaluations_context(server, jobs, agent, set, Pagination(page))
    return await render_agent_page(request, server, agent, "evaluations", **context)

"""Every route of the console."""

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from shinsa.server.console import agents, evaluation_form, files, playground, runs, sign_in
from shinsa.server.console.editing import routes as editing
from shinsa.server.console.review import routes as review
from shinsa.server.console.sets import drafts as case_drafts
from shinsa.server.console.sets import pages as set_pages
from shinsa.server.context import Server

ROUTERS: list[APIRouter] = [
    sign_in.router,
    files.router,
    agents.router,
    playground.router,
    evaluation_form.router,
    runs.router,
    review.router,
    editing.router,
    set_pages.router,
    case_drafts.router,
]

router = APIRouter(include_in_schema=False)
for child_router in ROUTERS:
    router.include_router(child_router)


@router.get("/console")
def redirect_to_start_page(server: Server) -> Response:
    has_only_runs = not server.host.list_deployments() and server.store.runs.list_recent(1)
    return RedirectResponse("/console/runs" if has_only_runs else "/console/agents", 303)

"""The routes for the server's health, metrics and API documentation."""

from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from shinsa.server.context import Server

router = APIRouter(tags=["Server"])


@router.get("/health")
async def get_health() -> dict[str, str]:
    """Reports that the server is running. Needs no token."""
    return {"status": "ok"}


@router.get("/metrics")
async def get_prometheus_metrics(server: Server) -> Response:
    """Requests, latency, tokens, instances and queues, in Prometheus's text format."""
    return Response(server.host.render_prometheus(), media_type="text/plain; version=0.0.4")


@router.get("/docs", include_in_schema=False)
def render_docs(request: Request) -> Response:
    from jinja2 import Template

    template = Template(Path(__file__).with_name("docs.html").read_text(encoding="utf-8"), autoescape=True)
    headers = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"}
    return HTMLResponse(template.render(paths=request.app.openapi()["paths"]), headers=headers)

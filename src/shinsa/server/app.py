"""The FastAPI application: its routers and middleware, and the lifespan of its store and host."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from fastapi import APIRouter, FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from shinsa.api.clusters import CLUSTERS
from shinsa.core import ShinsaError
from shinsa.host.host import Host
from shinsa.server.console import routes as console
from shinsa.server.console.renderer import handle_error
from shinsa.server.context import Context, ServerSettings
from shinsa.server.jobs import routes as jobs
from shinsa.server.replies import Json
from shinsa.server.routes import agents, history, status
from shinsa.server.security import SecurityMiddleware
from shinsa.server.vertex import routes as vertex
from shinsa.store import Store

ROUTERS: list[APIRouter] = [
    status.router,
    agents.router,
    history.router,
    jobs.router,
    console.router,
    vertex.router,
]
"""A router's lifespan runs inside the application's, and can read `app.state.context`."""


@asynccontextmanager
async def _open_host(store: Store, settings: ServerSettings) -> AsyncIterator[Host]:
    async with AsyncExitStack() as stack:
        launcher = None
        if settings.ray_address:
            cluster = CLUSTERS.get_plugin("ray")
            launcher = await stack.enter_async_context(cluster.open_launcher(settings.ray_address, "--ray-address"))
        yield await stack.enter_async_context(
            Host(
                store,
                judge=settings.judge,
                model_map=settings.model_map,
                otlp_endpoint=settings.otlp_endpoint,
                launcher=launcher,
            )
        )


def create_app(settings: ServerSettings) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with Store(settings.home) as store, store.hold_server_lock():
            async with _open_host(store, settings) as host:
                app.state.context = Context(settings, store, host)
                yield

    # FastAPI's built-in documentation pages load scripts from other hosts.
    app = FastAPI(title="Shinsa", lifespan=lifespan, docs_url=None, redoc_url=None, default_response_class=Json)
    for router in ROUTERS:
        app.include_router(router)
    for error_type in (ShinsaError, HTTPException, RequestValidationError):
        app.add_exception_handler(error_type, handle_error)
    app.add_middleware(SecurityMiddleware, settings=settings)
    return app

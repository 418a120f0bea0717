"""Mounts the Vertex routers under their prefixes. Other paths under those prefixes return HTTP 501."""

from fastapi import APIRouter, Request

from shinsa.server.vertex import engines, instances, resources, runs, storage
from shinsa.server.vertex.state import lifespan
from shinsa.server.vertex.wire import build_unsupported_error

_LOCATION_PATH = "/projects/{project}/locations/{location}"


async def _reject_unsupported_route(request: Request) -> None:
    raise build_unsupported_error(f"{request.method} {request.url.path}")


router = APIRouter(tags=["Vertex AI"], lifespan=lifespan)
for _version in ("/v1beta1", "/v1"):
    for _module in (engines, instances, resources, runs):
        router.include_router(
            _module.router, prefix=_version + _LOCATION_PATH, include_in_schema=_version == "/v1beta1"
        )
router.include_router(storage.router)
for _prefix in ("/v1beta1", "/v1", "/storage", "/upload", "/download"):
    router.add_api_route(
        _prefix + "/{rest:path}",
        _reject_unsupported_route,
        methods=["GET", "POST", "PUT", "PATCH", "DELETE"],
        include_in_schema=False,
    )

"""Evaluation items, sets and experiments, which are stored as received."""

import time
from typing import Any

from fastapi import APIRouter, Response
from pydantic.alias_generators import to_camel

from shinsa.core.hosting import NotFound
from shinsa.server.context import Server
from shinsa.server.replies import Json
from shinsa.server.vertex.wire import Body, Parent, format_timestamp, generate_id, get_resource_id
from shinsa.store import Store

ITEMS, SETS, EXPERIMENTS = "evaluationItems", "evaluationSets", "evaluationExperiments"

router = APIRouter()


def get_resource(store: Store, kind: str, name: str) -> dict[str, Any]:
    if (resource := store.documents.find(kind, get_resource_id(name))) is None:
        raise NotFound(f"No {kind}/{get_resource_id(name)}.")
    return resource


def _add_routes(kind: str) -> None:
    @router.post(f"/{kind}")
    def create_resource(body: Body, parent: Parent, server: Server) -> Response:
        resource = {to_camel(key): value for key, value in body.values.items()}
        resource |= {"name": f"{parent}/{kind}/{generate_id()}", "createTime": format_timestamp(time.time())}
        server.store.documents.save(kind, get_resource_id(resource["name"]), resource)
        return Json(resource)

    @router.get(f"/{kind}/{{name}}")
    def read_resource(name: str, server: Server) -> Response:
        return Json(get_resource(server.store, kind, name))

    @router.delete(f"/{kind}/{{name}}")
    def delete_resource(name: str, server: Server) -> Response:
        resource = get_resource(server.store, kind, name)
        server.store.documents.delete(kind, name)
        return Json({"name": f"{resource['name']}/operations/{generate_id()}", "done": True})


for _kind in (ITEMS, SETS, EXPERIMENTS):
    _add_routes(_kind)

"""The HTTP interface of `static/editing`."""

import asyncio
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Request, Response
from msgspec import Meta

from shinsa.core import Message, Record
from shinsa.server.bodies import read_body
from shinsa.server.console.editing.documents import open_document
from shinsa.server.console.editing.service import apply_operation, compute_restore_changes, get_snapshot
from shinsa.server.console.renderer import get_visitor, render
from shinsa.server.context import Server
from shinsa.server.replies import Json
from shinsa.store.evaluation.operations import Operation

MAX_BATCH_SIZE = 100
HISTORY_PAGE_SIZE = 50

router = APIRouter(prefix="/console")


class OperationBatch(Record, forbid_unknown_fields=True):
    """Operations in the order in which the user made them."""

    operations: Annotated[list[Operation], Meta(max_length=MAX_BATCH_SIZE)]


@router.post("/operations")
async def apply_operations(request: Request, server: Server) -> Response:
    """Returns each operation's status by key. Whatever the status, the operation is then in the store."""
    statuses = {}
    for operation in (await read_body(request, OperationBatch)).operations:
        operation.by = operation.by.strip() or get_visitor(request).name
        if operation.changes and not operation.by:
            operation.error = Message("Give your name first. It goes on your labels and edits.")
        open_target = partial(open_document, request, operation.document, operation.context)
        statuses[operation.key] = await asyncio.to_thread(apply_operation, server.store, operation, open_target)
    return Json({"statuses": statuses})


@router.get("/documents/snapshot")
def read_snapshot(request: Request, document: str, server: Server) -> Response:
    """The other query parameters are the document's context."""
    return Json(get_snapshot(server.store, document, open_document(request, document, request.query_params)))


@router.get("/documents/conflicts")
def render_conflicts(request: Request, document: str, server: Server) -> Response:
    snapshot = get_snapshot(server.store, document, open_document(request, document, request.query_params))
    return render(request, "editing/conflicts.html", snapshot=snapshot)


@router.get("/documents/history")
def render_history(request: Request, document: str, server: Server, before: int | None = None) -> Response:
    entries = [
        entry
        for entry in reversed(server.store.operations.list_history(document))
        if entry.operation.changes and (before is None or entry.revision < before)
    ]
    items = open_document(request, document, request.query_params).load_items()
    has_older = len(entries) > HISTORY_PAGE_SIZE
    return render(
        request, "editing/history.html", entries=entries[:HISTORY_PAGE_SIZE], items=items, has_older=has_older
    )


@router.get("/conflicts")
def list_open_conflicts(request: Request, server: Server) -> Response:
    return render(request, "editing/open_conflicts.html", entries=server.store.operations.list_open())


@router.get("/conflicts/count")
def count_own_conflicts(request: Request, server: Server) -> Response:
    name = get_visitor(request).name
    return Json({"count": sum(entry.operation.by == name for entry in server.store.operations.list_open())})


@router.get("/documents/restore")
def read_restore_changes(request: Request, document: str, revision: int, server: Server) -> Response:
    """Returns the changes that restore `revision`. The client sends them as an ordinary operation."""
    items = open_document(request, document, request.query_params).load_items()
    return Json({"changes": compute_restore_changes(server.store, document, items, revision)})

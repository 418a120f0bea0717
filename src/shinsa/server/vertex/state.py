"""In-memory state of the Vertex routes. A route receives it with `vertex: Vertex`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request

from shinsa.formats.fields import Fields
from shinsa.server.vertex.origins import ResponseOrigins
from shinsa.server.vertex.shared_judge import SharedJudge


@dataclass
class ResumableUpload:
    """An unfinished resumable upload."""

    bucket: str
    metadata: Fields
    content: bytearray = field(default_factory=bytearray)


@dataclass
class VertexState:
    """The judge, response origins, open uploads and deployment operations."""

    shared_judge: SharedJudge
    origins: ResponseOrigins = field(default_factory=ResponseOrigins)
    uploads: dict[str, ResumableUpload] = field(default_factory=dict)
    operations: dict[str, asyncio.Task[dict[str, Any]]] = field(default_factory=dict)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with SharedJudge(app.state.context) as shared_judge:
        app.state.vertex = state = VertexState(shared_judge)
        yield
        for operation in state.operations.values():
            operation.cancel()
        await asyncio.gather(*state.operations.values(), return_exceptions=True)


async def _get_state(request: Request) -> VertexState:
    state: VertexState = request.app.state.vertex
    return state


Vertex = Annotated[VertexState, Depends(_get_state)]

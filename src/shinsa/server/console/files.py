"""The console's stylesheets and scripts, and stored media."""

import re
from functools import cache
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import FileResponse
from starlette.staticfiles import StaticFiles

from shinsa import report
from shinsa.core import Message
from shinsa.server.context import Server

INLINE_MIME_TYPES = re.compile(
    r"image/(png|jpeg|gif|webp|avif|bmp)|video/(mp4|webm|ogg|quicktime|x-matroska)"
    r"|audio/(mpeg|mp3|mp4|wav|x-wav|ogg|webm|flac|aac)"
)
"""MIME types that a browser displays but never executes. SVG, HTML and PDF can contain scripts."""

_MEDIA_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; sandbox",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "private, max-age=86400, immutable",
}

router = APIRouter(prefix="/console")


@cache
def _get_static_files(package_file: str) -> StaticFiles:
    return StaticFiles(directory=Path(package_file).with_name("static"))


@router.get("/static/{path:path}")
async def serve_static_file(path: str, request: Request) -> Response:
    """Serves a static file. A `path` of `report/NAME` is read from the report package."""
    static_files = _get_static_files(report.__file__ if path.startswith("report/") else __file__)
    response = await static_files.get_response(path.removeprefix("report/"), request.scope)
    response.headers["Cache-Control"] = "no-cache"
    return response


def normalize_mime_type(mime_type: str) -> str:
    return mime_type.partition(";")[0].strip().lower()


def build_media_response(path: Path, mime_type: str) -> Response:
    """Returns the file with Range support, as an attachment unless `mime_type` matches INLINE_MIME_TYPES."""
    if INLINE_MIME_TYPES.fullmatch(media_type := normalize_mime_type(mime_type)):
        return FileResponse(path, media_type=media_type, headers=_MEDIA_HEADERS)
    return FileResponse(path, media_type="application/octet-stream", headers=_MEDIA_HEADERS, filename=path.name)


@router.get("/media/{digest}")
def serve_media(digest: str, server: Server, mime_type: Annotated[str, Query(alias="type")] = "") -> Response:
    if not (re.fullmatch("[0-9a-f]{64}", digest) and (path := server.store.fetch_blob(digest)).is_file()):
        raise HTTPException(404, Message(t"No stored media has digest {digest!r}."))
    return build_media_response(path, mime_type)

"""The subset of Cloud Storage that the SDK uses for staging. Every bucket exists; objects are rows in the store."""

import asyncio
import base64
import hashlib
import re
import time
from email.message import EmailMessage
from typing import Any

from fastapi import APIRouter, Request, Response
from starlette.exceptions import HTTPException

from shinsa.core import InputError
from shinsa.core.hosting import NotFound
from shinsa.formats.fields import Fields, read_fields
from shinsa.formats.jsonfile import parse_json
from shinsa.server.context import Server
from shinsa.server.jobs.routes import build_download_response
from shinsa.server.replies import Json
from shinsa.server.security import BODY_LIMITS_BY_PREFIX
from shinsa.server.vertex.state import ResumableUpload, Vertex
from shinsa.server.vertex.templates import PREBUILT_OBJECTS
from shinsa.server.vertex.wire import build_unsupported_error, format_timestamp, generate_id
from shinsa.store import Store

MAX_OBJECT_BYTES = BODY_LIMITS_BY_PREFIX["/upload/"]
MAX_OPEN_UPLOADS = 32
_MAX_NAME_BYTES = 1024
_KIND = "object"
_CONTENT_RANGE = re.compile(r"bytes (?:\*|([0-9]{1,15})--?[0-9]+)/(?:\*|([0-9]{1,15}))")

router = APIRouter()


def read_object(store: Store, uri: str) -> bytes:
    if not uri.startswith("gs://"):
        raise InputError(f"{uri[:200]!r} is not a gs:// URI. The server reads only objects that were uploaded to it.")
    key = uri.removeprefix("gs://")
    if key in PREBUILT_OBJECTS:
        return PREBUILT_OBJECTS[key].encode()
    if (content := store.documents.get_content(_KIND, key)) is None:
        raise NotFound(f"No object {uri} was uploaded here. Set STORAGE_EMULATOR_HOST to this server's address.")
    return content


def _build_metadata(bucket: str, name: str, content: bytes) -> dict[str, Any]:
    import google_crc32c

    now = time.time()
    return {
        "kind": "storage#object",
        "bucket": bucket,
        "name": name,
        "size": str(len(content)),
        "generation": str(int(now * 1e6)),
        "updated": format_timestamp(now),
        "crc32c": base64.b64encode(google_crc32c.value(content).to_bytes(4)).decode(),
        "md5Hash": base64.b64encode(hashlib.md5(content, usedforsecurity=False).digest()).decode(),
    }


def _save_object(store: Store, bucket: str, metadata: Fields, content: bytes) -> Response:
    name = metadata.require("name", str)
    if not 0 < len(name.encode()) <= _MAX_NAME_BYTES:
        raise InputError(f"An object's name must have from 1 to {_MAX_NAME_BYTES} bytes.")
    stored_metadata = _build_metadata(bucket, name, content)
    store.documents.save(_KIND, f"{bucket}/{name}", stored_metadata, content)
    return Json(stored_metadata)


def _split_multipart(content_type: str, body: bytes) -> tuple[bytes, bytes]:
    """Splits multipart/related into metadata and content. The email parser is too slow for large archives."""
    header = EmailMessage()
    header["content-type"] = content_type
    parts = (b"\r\n" + body).split(f"\r\n--{header.get_boundary()}".encode())
    if len(parts) != 4:
        raise InputError("A multipart upload needs two parts: the object's metadata, and its content.")
    return parts[1].partition(b"\r\n\r\n")[2], parts[2].partition(b"\r\n\r\n")[2]


@router.get("/storage/v1/b/{bucket}")
async def get_bucket(bucket: str) -> Response:
    return Json({"kind": "storage#bucket", "id": bucket, "name": bucket})


@router.post("/upload/storage/v1/b/{bucket}/o")
async def upload_object(bucket: str, request: Request, server: Server, vertex: Vertex) -> Response:
    """Stores a complete object, or starts a resumable upload."""
    upload_type = request.query_params.get("uploadType")
    content = await request.body()
    metadata_json = b""
    if upload_type == "multipart":
        metadata_json, content = await asyncio.to_thread(
            _split_multipart, request.headers.get("content-type", ""), content
        )
    elif upload_type == "resumable":
        metadata_json = content
    metadata = read_fields(parse_json(metadata_json or b"{}", "metadata"), "metadata")
    metadata.values.setdefault("name", request.query_params.get("name"))
    if upload_type != "resumable":
        return await asyncio.to_thread(_save_object, server.store, bucket, metadata, content)
    uploads = vertex.uploads
    if len(uploads) >= MAX_OPEN_UPLOADS:
        del uploads[next(iter(uploads))]  # A client that failed never finishes its upload.
    uploads[upload_id := generate_id()] = ResumableUpload(bucket, metadata)
    return Json({}, headers={"Location": str(request.url.replace(query=f"uploadType=resumable&upload_id={upload_id}"))})


@router.put("/upload/storage/v1/b/{bucket}/o")
async def continue_upload(bucket: str, upload_id: str, request: Request, server: Server, vertex: Vertex) -> Response:
    uploads = vertex.uploads
    chunk = await request.body()
    if (upload := uploads.get(upload_id)) is None or upload.bucket != bucket:
        raise NotFound(f"No open upload has upload_id {upload_id[:80]!r}. Restart the upload.")
    range_match = _CONTENT_RANGE.fullmatch(request.headers.get("content-range", f"bytes 0-0/{len(chunk)}"))
    if not range_match or (start := int(range_match[1] or len(upload.content))) > len(upload.content):
        raise InputError(f"Content-Range must continue from byte {len(upload.content)}.")
    if start + len(chunk) > MAX_OBJECT_BYTES:
        del uploads[upload_id]
        raise HTTPException(413, f"The object exceeds the limit of {MAX_OBJECT_BYTES:,} bytes.")
    upload.content[start:] = chunk
    if range_match[2] is None or len(upload.content) < int(range_match[2]):
        return Response(None, 308, {"Range": f"bytes=0-{len(upload.content) - 1}"} if upload.content else None)
    del uploads[upload_id]
    return await asyncio.to_thread(_save_object, server.store, bucket, upload.metadata, bytes(upload.content))


@router.get("/storage/v1/b/{bucket}/o")
def list_objects(bucket: str, server: Server, prefix: str = "") -> Response:
    key_prefix = f"{bucket}/{prefix}"
    prebuilt = [
        {"bucket": bucket, "name": key.partition("/")[2]} for key in PREBUILT_OBJECTS if key.startswith(key_prefix)
    ]
    return Json({"kind": "storage#objects", "items": prebuilt or server.store.documents.list_bodies(_KIND, key_prefix)})


@router.get("/download/storage/v1/b/{bucket}/o/{name:path}")
@router.get("/storage/v1/b/{bucket}/o/{name:path}")
def fetch_object(bucket: str, name: str, request: Request, server: Server, alt: str = "json") -> Response:
    """Returns the object's metadata or, with `alt=media`, its content."""
    content = read_object(server.store, f"gs://{bucket}/{name}")
    if alt != "media":
        return Json(server.store.documents.find(_KIND, f"{bucket}/{name}") or _build_metadata(bucket, name, content))
    if "range" in request.headers:
        raise build_unsupported_error("downloading part of an object")
    return build_download_response(content)


@router.delete("/storage/v1/b/{bucket}/o/{name:path}", status_code=204)
def delete_object(bucket: str, name: str, server: Server) -> None:
    if not server.store.documents.delete(_KIND, f"{bucket}/{name}"):
        raise NotFound(f"No object gs://{bucket}/{name}.")

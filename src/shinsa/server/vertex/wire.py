"""Helpers for all Vertex routes: camelCase or snake_case bodies, resource names, timestamps, paging and errors."""

import asyncio
import secrets
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import Depends, Query, Request
from starlette.exceptions import HTTPException

from shinsa.formats.fields import Fields, read_fields
from shinsa.formats.jsonfile import parse_json

FAILED_PRECONDITION, INTERNAL = 9, 13
"""Codes of google.rpc.Status."""
_MAX_PAGE_SIZE = 1000


async def _read_body(request: Request) -> Fields:
    return read_fields(await asyncio.to_thread(parse_json, await request.body() or b"{}", "request"), "request")


async def _build_parent_name(project: str, location: str) -> str:
    """Returns the parent resource name. All projects and locations share one namespace."""
    return f"projects/{project}/locations/{location}"


async def _read_page_range(
    size: Annotated[int, Query(alias="pageSize", ge=0)] = 0,
    token: Annotated[str, Query(alias="pageToken", pattern="^[0-9]{0,9}$")] = "",
) -> range:
    return range(start := int(token or 0), start + min(size or 100, _MAX_PAGE_SIZE))


Body = Annotated[Fields, Depends(_read_body)]
Parent = Annotated[str, Depends(_build_parent_name)]
Page = Annotated[range, Depends(_read_page_range)]


def build_page(key: str, items: list[Any], page: range) -> dict[str, Any]:
    """Returns a list response. `items` starts at `page.start`; an extra item means that another page follows."""
    return {key: items[: len(page)]} | ({"nextPageToken": str(page.stop)} if len(items) > len(page) else {})


def get_object(fields: Fields, *keys: str) -> Fields:
    """Returns the nested object at the path `keys`, or an empty object if any key is missing."""
    for key in keys:
        fields = read_fields(fields.values.get(key, {}), fields.locate(key))
    return fields


def get_objects(fields: Fields, key: str) -> list[Fields]:
    return [read_fields(item, location) for item, location in fields.iter_items(key)]


def get_object_map(fields: Fields, key: str) -> dict[str, Fields]:
    """Reads a map of objects. Its keys are user-defined, so their casing is preserved."""
    return {
        name: read_fields(item, f"{fields.locate(key)}: {name}") for name, item in (fields.get(key, dict) or {}).items()
    }


def build_unsupported_error(feature: str) -> HTTPException:
    return HTTPException(501, f"Shinsa does not support {feature}.")


def reject_fields(fields: Fields, *keys: str) -> None:
    """Raises HTTP 501 if any of `keys` is set. Use it for settings that must not be silently ignored."""
    for key in keys:
        if fields.values.get(key):
            raise build_unsupported_error(fields.locate(key).removeprefix("request: ").replace(": ", "."))


def generate_id() -> str:
    return str(secrets.randbits(63))


def get_resource_id(name: str) -> str:
    return name.rpartition("/")[2]


def format_timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")

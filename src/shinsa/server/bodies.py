"""Decodes request bodies with msgspec, and builds their OpenAPI schemas."""

from typing import Any

import msgspec
from fastapi import Request

from shinsa.core import InputError, Message
from shinsa.core.values import MAX_NESTING


async def read_body[T](request: Request, body_type: type[T]) -> T:
    """Decodes the JSON body as `body_type`. An empty body is read as `{}`."""
    try:
        body = msgspec.json.decode(await request.body() or b"{}")
        if _compute_depth(body) > MAX_NESTING // 2:
            raise RecursionError
        return msgspec.convert(body, body_type)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(Message(t"The request's body: {error}")) from None
    except RecursionError:
        raise InputError(Message(t"The request's body is nested more than {MAX_NESTING // 2} levels deep.")) from None


def build_openapi_extra(*, body: Any = None, reply: Any = None) -> dict[str, Any]:
    """Returns a route's `openapi_extra`."""
    extra: dict[str, Any] = {}
    if body:
        extra["requestBody"] = _build_content_schema(body)
    if reply:
        extra["responses"] = {"200": _build_content_schema(reply)}
    return extra


def _compute_depth(value: Any) -> int:
    depth = 0
    level = [value]
    while level := [container for container in level if isinstance(container, dict | list)]:
        depth += 1
        level = [
            item for container in level for item in (container.values() if isinstance(container, dict) else container)
        ]
    return depth


def _build_content_schema(body_type: Any) -> dict[str, Any]:
    (schema,), components = msgspec.json.schema_components([body_type], ref_template="{name}")

    def inline_refs(node: Any) -> Any:
        if isinstance(node, dict):
            if "$ref" in node:
                return inline_refs(components[node["$ref"]])
            return {key: inline_refs(item) for key, item in node.items()}
        return [*map(inline_refs, node)] if isinstance(node, list) else node

    return {"content": {"application/json": {"schema": inline_refs(schema)}}}

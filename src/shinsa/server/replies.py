"""JSON, streaming and error responses. Errors use the format of Google's APIs, which its clients can parse."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from typing import Any

import msgspec
from fastapi import Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import StreamingResponse
from starlette.exceptions import HTTPException

from shinsa.core import Message, ShinsaError, clean_text, describe_error, join_messages
from shinsa.core.hosting import get_status_code
from shinsa.core.messages import localize, to_plain_text

_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    409: "ALREADY_EXISTS",
    422: "FAILED_PRECONDITION",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    501: "UNIMPLEMENTED",
    503: "UNAVAILABLE",
}
_ROUTER_MESSAGES = {"Not Found": Message("Not Found"), "Method Not Allowed": Message("Method Not Allowed")}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


class Json(Response):
    """A JSON response encoded by msgspec, so its content may include records."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return msgspec.json.encode(content, enc_hook=to_plain_text)


def build_error_body(error: Exception) -> dict[str, Any]:
    if isinstance(error, HTTPException):
        code, message = error.status_code, _ROUTER_MESSAGES.get(error.detail, error.detail)
    elif isinstance(error, RequestValidationError):
        # Pydantic's message quotes the input, which may contain a secret.
        code = 400
        message = join_messages(
            "; ", (f"{'.'.join(map(str, item['loc']))}: " + Message(item["msg"]) for item in error.errors()[:5])
        )
    else:
        code, message = get_status_code(error), describe_error(error)
    return {"error": {"code": code, "message": clean_text(message), "status": _STATUSES.get(code, "INVALID_ARGUMENT")}}


def build_error_response(error: Exception, gettext: Callable[[str], str] = str) -> Response:
    body = build_error_body(error)
    body["error"]["message"] = localize(body["error"]["message"], gettext)
    return Json(body, body["error"]["code"], _HEADERS.get(body["error"]["code"]))


async def build_stream_response(values: AsyncGenerator[Any], *, sse: bool = True) -> Response:
    """Streams `values` as server-sent events, or as JSON lines if `sse` is false.

    An error before the first value sets the HTTP status; a later error is sent as the last event.
    """
    prefix, suffix = (b"data: ", b"\n\n") if sse else (b"", b"\n")
    first_values = [await anext(values, values)]

    async def iter_lines() -> AsyncIterator[bytes]:
        async with aclosing(values):
            try:
                if (value := first_values.pop()) is not values:
                    yield prefix + _encode_line(value) + suffix
                async for value in values:
                    yield prefix + _encode_line(value) + suffix
            except ShinsaError as error:
                yield prefix + _encode_line(build_error_body(error)) + suffix

    return StreamingResponse(iter_lines(), media_type="text/event-stream" if sse else "application/x-ndjson")


def _encode_line(value: Any) -> bytes:
    """Encodes `value` as JSON, escaping U+0085, U+2028 and U+2029, at which Python clients split lines."""
    line = msgspec.json.encode(value, enc_hook=to_plain_text)
    for separator in "\x85\u2028\u2029":
        line = line.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return line

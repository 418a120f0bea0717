"""Classifies failed model calls by how they are handled."""

import json
import math
import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from enum import Enum, auto
from typing import Any

from shinsa.core import Message, clean_text


class FailureKind(Enum):
    """The class of a failure, which determines whether the call is retried."""

    FATAL = auto()
    """No request can succeed: a bad key, an unknown model, no quota."""
    REQUEST_TOO_LARGE = auto()
    INVALID_REQUEST = auto()
    """This request will never succeed as it is."""
    RATE_LIMITED = auto()
    """A rate limit or an overloaded server."""
    SERVER_ERROR = auto()
    """A server error or malformed reply, which may be transient."""
    UNREACHABLE = auto()
    TIMEOUT = auto()
    STALLED = auto()
    """Cancelled before its timeout, because the server seems to have dropped it."""


class Failure(Exception):
    """A failed call, with its HTTP status and Retry-After seconds if there are any."""

    is_adapted = False
    """True if the client changed its request parameters after this failure, so that a retry will differ."""

    def __init__(
        self, kind: FailureKind, message: str, status: int | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.kind, self.status, self.retry_after = kind, status, retry_after

    def mentions(self, pattern: str) -> bool:
        """Whether `pattern` matches the first 600 characters. Some servers quote the request after that."""
        return re.search(pattern, str(self)[:600], re.IGNORECASE) is not None

    @property
    def is_rejection(self) -> bool:
        """Whether the message may name an invalid part of the request. Some servers use status 500 for that."""
        return self.kind is FailureKind.INVALID_REQUEST or (
            self.kind is FailureKind.SERVER_ERROR and self.status is not None
        )


_NO_QUOTA = re.compile(
    r"insufficient_quota|billing_hard_limit|PerDay|limit: 0\b|credits are depleted|credit_balance_exhausted"
    r"|enforced_spend_limit_reached|(spend|organization_usage)_limit_exceeded",
    re.I,
)
_TOO_LONG = re.compile(
    r"context[ _](length|window|size)|maximum context|(prompt|input) is too long|too many (input )?tokens"
    r"|token count.{0,40}exceeds|maximum model length",
    re.I,
)
_FATAL_400 = re.compile(
    r"api.key.(not valid|invalid|expired)|(invalid|incorrect).api.key|credit balance is too low|enable billing"
    r"|API usage limits|location is not supported|model_not_found|server is pinned"
    r"|model identifier is invalid|on-demand throughput"
    r"|(invalid|unknown|unexpected) model|not a valid model|model\b.{0,120}(not found|does not exist)",
    re.I,
)
_UNSUPPORTED = re.compile(r"not support|unsupported|failed to (load|decode) image", re.I)
_REQUEST_SPECIFIC = re.compile(r"moderation|flagged|\bthe file\b|gs://|no endpoints found that", re.I)


def classify_response(status: int, body: str, headers: Mapping[str, str] | None = None) -> Failure:
    """Classifies an HTTP error by its status and message, because providers use statuses inconsistently."""
    text, headers = body[:8000], headers or {}
    retry_after = _parse_retry_after(headers, text)
    # Groq's daily limit is a sliding window, so its Retry-After can be short. That of Gemini's PerDay is misleading.
    if status in (429, 529) and (_NO_QUOTA.search(text) or (retry_after is None and "per day" in text.lower())):
        kind = FailureKind.FATAL
    elif status in (429, 529):
        kind = FailureKind.REQUEST_TOO_LARGE if "Request too large" in text else FailureKind.RATE_LIMITED
    elif status == 413 or _TOO_LONG.search(text):
        kind = FailureKind.REQUEST_TOO_LARGE
    elif status >= 500 or status in (408, 409, 499):
        is_overloaded = status == 503 or retry_after is not None or "overloaded" in text.lower()
        retryable_kind = FailureKind.RATE_LIMITED if is_overloaded else FailureKind.SERVER_ERROR
        kind = FailureKind.INVALID_REQUEST if _UNSUPPORTED.search(text) else retryable_kind
    elif status in (403, 404):
        kind = FailureKind.INVALID_REQUEST if _REQUEST_SPECIFIC.search(text) else FailureKind.FATAL
    elif status < 400 or status in (401, 402, 405, 407, 410) or _FATAL_400.search(text):
        kind = FailureKind.FATAL
    else:
        kind = FailureKind.INVALID_REQUEST
    is_retryable = kind in (FailureKind.RATE_LIMITED, FailureKind.SERVER_ERROR)
    if headers.get("x-should-retry") == "false" and is_retryable:
        kind = FailureKind.INVALID_REQUEST
    elif headers.get("x-should-retry") == "true" and not is_retryable:
        kind = FailureKind.SERVER_ERROR
    return Failure(kind, f"HTTP {status}: {extract_error_message(body)}", status, retry_after)


def extract_error_message(body: str) -> str:
    try:
        value: Any = json.loads(body)
    except ValueError, RecursionError:
        value = body
    if isinstance(value, list) and value:
        value = value[0]
    for key in ("error", "detail", "message"):
        if isinstance(value, dict) and value.get(key):
            value = value[key]
    return clean_text(" ".join(str(value)[:8000].split())) or "no message"


def parse_response(body: bytes | str) -> dict[str, Any]:
    """Parses a response of status 200. Raises Failure if it contains an error, as some gateways' responses do."""
    try:
        reply = json.loads(body)
    except ValueError, RecursionError:
        reply = None
    if not isinstance(reply, dict):
        if body.lstrip()[:1] in (b"<", "<"):
            raise Failure(
                FailureKind.FATAL,
                Message("the response is HTML, not JSON. Check the base URL, which usually ends in /v1"),
            )
        raise Failure(FailureKind.SERVER_ERROR, Message("the response is not a complete JSON object"))
    if error := reply.get("error"):
        code = error.get("code") if isinstance(error, dict) else None
        raise classify_response(code if isinstance(code, int) and 400 <= code < 600 else 500, json.dumps(reply))
    return reply


def _parse_retry_after(headers: Mapping[str, str], body: str) -> float | None:
    header = headers.get("retry-after", "")
    if date := parsedate_tz(header):
        return max(mktime_tz(date) - time.time(), 0.0)
    match = re.search(r'"retryDelay": *"([\d.]+)s"', body)
    retry_delay = match[1] if match else ""
    for text, unit in ((headers.get("retry-after-ms", ""), 0.001), (header, 1), (retry_delay, 1)):
        try:
            seconds = float(text) * unit
        except ValueError:
            continue
        if 0 <= seconds < math.inf:
            return seconds
    return None

"""Classifies an agent's exception as transient or permanent, and formats its traceback."""

import traceback
from collections.abc import Iterator
from pathlib import Path

from shinsa.core import clean_text

MAX_TRACEBACK_CHARS = 8000
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504, 529)
_TRANSIENT_TYPE_NAMES = {
    "ConnectionError",
    "TimeoutError",
    "APIConnectionError",
    "NetworkError",
    "TimeoutException",
    "RemoteProtocolError",
    "ClientConnectionError",
}
_TRANSIENT_ERROR_CODES = _TRANSIENT_TYPE_NAMES | {
    *("RESOURCE_EXHAUSTED", "UNAVAILABLE", "INTERNAL", "DEADLINE_EXCEEDED", "RateLimitError", "OverloadedError"),
    *("InternalServerError", "ServiceUnavailableError", "BadGatewayError", "DeadlineExceededError", "APITimeoutError"),
    *("Timeout", "ConnectError", "ConnectTimeout", "ReadError", "ReadTimeout", "WriteError", "WriteTimeout"),
    *("PoolTimeout", "ConnectionResetError", "ConnectionRefusedError", "ClientConnectorError"),
    "ServerDisconnectedError",
}
_HIDDEN_FRAME_PATHS = (
    str(Path(__file__).parent),
    "shinsa/core/",
    "shinsa/formats/",
    "shinsa/integrations/",
    "google/adk/",
    "/asyncio/",
    "/importlib/",
    "/opentelemetry/",
    "<frozen ",
)


def iter_causes(error: BaseException) -> Iterator[BaseException]:
    """Yields `error`, then each exception in its chain of causes."""
    seen: set[int] = set()
    cause: BaseException | None = error
    while cause is not None and id(cause) not in seen:
        seen.add(id(cause))
        yield cause
        cause = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause.__cause__ or cause.__context__


def is_transient(error: BaseException) -> bool:
    """Whether a model client's error is a rate limit, an overload or a broken connection, whichever SDK raised it."""
    for cause in iter_causes(error):
        for owner, name in ((cause, "status_code"), (cause, "code"), (getattr(cause, "response", None), "status_code")):
            if isinstance(status := getattr(owner, name, None), int):
                return status in _TRANSIENT_STATUSES
        if any(base.__name__ in _TRANSIENT_TYPE_NAMES for base in type(cause).__mro__):
            return True
    return False


def is_transient_code(code: str) -> bool:
    """Like `is_transient`, given only an error's API status or class name."""
    return code in _TRANSIENT_ERROR_CODES


def format_agent_traceback(error: BaseException, max_frames: int = 30) -> str | None:
    """Formats the last `max_frames` frames of each cause, omitting framework frames. None if no frame remains."""
    blocks = []
    for cause in iter_causes(error):
        stack = [
            frame
            for frame in traceback.extract_tb(cause.__traceback__)
            if not any(
                path in frame.filename or path in Path(frame.filename).as_posix() for path in _HIDDEN_FRAME_PATHS
            )
            and Path(frame.filename).parent != Path(traceback.__file__).parent
        ]
        if stack or isinstance(cause, SyntaxError):
            lines = [*traceback.format_list(stack[-max_frames:]), *_format_exception_only(cause)]
            blocks.append("Traceback (most recent call last):\n" + "".join(lines))
    return clean_text("\nThat led to:\n\n".join(reversed(blocks)))[-MAX_TRACEBACK_CHARS:].rstrip() or None


def _format_exception_only(error: BaseException) -> list[str]:
    if isinstance(error, ModuleNotFoundError):
        # To suggest a fix, Python 3.15 imports the missing module's parent, which may raise the same error again.
        return [f"{type(error).__name__}: {error}\n"]
    return traceback.format_exception_only(error)

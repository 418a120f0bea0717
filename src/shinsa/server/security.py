"""Authentication, Host and Origin checks, and request size limits."""

import hmac
from collections.abc import Sequence
from urllib.parse import urlencode, urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.types import Message as AsgiMessage

from shinsa.core import Message
from shinsa.server.console.renderer import handle_error
from shinsa.server.context import ServerSettings
from shinsa.server.replies import build_error_response

MIB = 1024 * 1024
MAX_BODY_BYTES = 64 * MIB
MAX_PUBLIC_BODY_BYTES = 4096
BODY_LIMITS_BY_PREFIX = {"/api/deployments": 512 * MIB, "/upload/": 512 * MIB, "/console/videos": 2048 * MIB}
"""Maximum body size in bytes, by path prefix."""
SIGN_IN_PATH = "/console/sign-in"
PUBLIC_PATHS = {"/health", "/", SIGN_IN_PATH}
"""Paths that need no token, in addition to the static files under STATIC_PREFIX."""
STATIC_PREFIX = "/console/static/"
COOKIE_NAME = "shinsa"
"""The name of the cookie that a signed-in browser sends instead of the token."""

_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_SECURITY_HEADERS = [(b"x-content-type-options", b"nosniff"), (b"referrer-policy", b"same-origin")]


def is_same_secret(actual: str, expected: str) -> bool:
    return hmac.compare_digest(actual.encode(errors="replace"), expected.encode())


def compute_cookie_value(token: str) -> str:
    return hmac.new(token.encode(), b"cookie", "sha256").hexdigest()


class SecurityMiddleware:
    """Checks every request before routing, so a new route needs the token unless it is in PUBLIC_PATHS."""

    def __init__(self, app: ASGIApp, settings: ServerSettings) -> None:
        self._app = app
        self._token = settings.token
        self._cookie = compute_cookie_value(settings.token)
        self._allowed_hosts: Sequence[str] = [*_LOOPBACK_HOSTS, *(name.lower() for name in settings.allowed_hosts)]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return

        async def send_with_headers(message: AsgiMessage) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *_SECURITY_HEADERS]
            await send(message)

        request = HTTPConnection(scope)
        limit = _get_body_limit(scope["path"])
        try:
            self._check_host_and_origin(request)
            if scope["path"] not in PUBLIC_PATHS and not scope["path"].startswith(STATIC_PREFIX):
                self._authenticate(request)
            _check_size(int(request.headers.get("content-length", 0)), limit)
        except HTTPException as error:
            response = await _build_rejection(request, error)
            await response(scope, receive, send_with_headers)
        else:
            await self._app(scope, _limit_body_size(receive, limit), send_with_headers)

    def _check_host_and_origin(self, request: HTTPConnection) -> None:
        """Rejects pages of other sites, which can reach loopback directly or by DNS rebinding."""
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        try:
            is_allowed_host = urlsplit(f"//{host}").hostname in self._allowed_hosts
        except ValueError:
            is_allowed_host = False
        if not is_allowed_host:
            raise HTTPException(
                403, Message("The Host header is not allowed. Start the server with --allow-host NAME.")
            )
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            raise HTTPException(403, Message("The Origin header must match Host: cross-origin requests are rejected."))

    def _authenticate(self, request: HTTPConnection) -> None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and is_same_secret(token.strip(), self._token):
            return
        if not is_same_secret(request.cookies.get(COOKIE_NAME, ""), self._cookie):
            raise HTTPException(401, Message("Send the server's token in the header `Authorization: Bearer TOKEN`."))
        # Cookies ignore the port, so a state-changing request must include an Origin header.
        if request.scope.get("method") not in ("GET", "HEAD") and "origin" not in request.headers:
            raise HTTPException(403, Message("A request authenticated by cookie requires an Origin header."))


async def _build_rejection(request: HTTPConnection, error: HTTPException) -> Response:
    """Returns the error response, or a redirect to sign-in for an unauthenticated console page."""
    path, query = request.scope["raw_path"], request.scope["query_string"]
    if error.status_code == 401 and path.startswith(b"/console") and "text/html" in request.headers.get("accept", ""):
        return RedirectResponse(f"{SIGN_IN_PATH}?{urlencode({'next': path + b'?' + query if query else path})}", 303)
    if error.status_code == 403 or request.scope["type"] != "http":
        return build_error_response(error)
    return await handle_error(Request(request.scope), error)


def _get_body_limit(path: str) -> int:
    if path in PUBLIC_PATHS:
        return MAX_PUBLIC_BODY_BYTES
    return next((limit for prefix, limit in BODY_LIMITS_BY_PREFIX.items() if path.startswith(prefix)), MAX_BODY_BYTES)


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise HTTPException(413, Message(t"The request's body exceeds this route's limit of {limit:,} bytes."))


def _limit_body_size(receive: Receive, limit: int) -> Receive:
    """Enforces `limit` while the body is received, because a chunked body has no Content-Length."""
    size = 0

    async def receive_with_limit() -> AsgiMessage:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        _check_size(size, limit)
        return message

    return receive_with_limit

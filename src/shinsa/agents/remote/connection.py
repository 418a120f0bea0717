"""The HTTP connection to a remote agent, and the classification of its errors."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any
from weakref import WeakKeyDictionary

import httpx2

from shinsa.agents.base import AgentError
from shinsa.core import InputError, Message, RunStopped, describe_error

TOKEN_VARIABLE = "SHINSA_AGENT_TOKEN"
OPENAI_KEY_VARIABLE = "OPENAI_API_KEY"
OPENAI_URL = "https://api.openai.com/v1"
CONNECT_RETRY_DELAYS = (0.5, 2.0, 5.0)
_CONNECT_TIMEOUT_SECONDS = 10


class HttpStatusError(AgentError):
    """The agent's server returned an unsuccessful HTTP status."""

    def __init__(self, response: httpx2.Response) -> None:
        super().__init__(Message(t"The agent's server answered {response.status_code}: {response.text.strip()[:500]}"))
        self.status = response.status_code


def get_token_variable(url: str) -> str:
    """Returns the name of the environment variable that holds the token for the agent at `url`."""
    if (host_variable := _format_host_variable(url)) in os.environ:
        return host_variable
    if url.rstrip("/") == get_openai_url() and os.environ.get(OPENAI_KEY_VARIABLE):
        return OPENAI_KEY_VARIABLE
    return host_variable if _parse_url(url).host == _parse_url(OPENAI_URL).host else TOKEN_VARIABLE


def get_openai_url() -> str:
    """Returns the only URL that OPENAI_API_KEY is sent to."""
    return (os.environ.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_API_BASE") or OPENAI_URL).rstrip("/")


def check_token_scope(targets: Iterable[object]) -> None:
    """Raises InputError if the shared token would go to more than one host among the agent URLs in `targets`."""
    urls = [t.partition("#")[0] for t in targets if isinstance(t, str) and t.startswith(("http://", "https://"))]
    variables = {_format_host_variable(url) for url in urls if get_token_variable(url) == TOKEN_VARIABLE}
    if len(variables) > 1 and os.environ.get(TOKEN_VARIABLE, "").strip():
        raise InputError(
            Message(
                t"{TOKEN_VARIABLE} is for one host, but the agents are on {len(variables)}. Set each host's token in "
                t"{' and '.join(sorted(variables))}. An empty value sends no token."
            )
        )


def _format_host_variable(url: str) -> str:
    return f"{TOKEN_VARIABLE}_{re.sub('[^A-Z0-9]', '_', _parse_url(url).netloc.decode().upper())}"


def _parse_url(url: str) -> httpx2.URL:
    try:
        parsed = httpx2.URL(url)
    except httpx2.InvalidURL as error:
        raise InputError(Message(t"The agent's URL is not valid: {error}")) from None
    if parsed.userinfo or parsed.query:
        raise InputError(
            Message(t"The agent's URL is stored with the run, so it takes no password or query. Set {TOKEN_VARIABLE}.")
        )
    if not parsed.host:
        raise InputError(Message(t"The agent's URL {url!r} has no host."))
    return parsed


class AgentConnection:
    """An HTTP client for one remote agent, with a connection pool for each event loop."""

    def __init__(self, url: str, token_variable: str | None = None) -> None:
        self.url = url.rstrip("/")
        self._options: dict[str, Any] = {
            # Neither a redirect target nor the proxy of a loopback server may receive the token.
            "follow_redirects": False,
            "trust_env": _parse_url(url).host not in ("localhost", "127.0.0.1", "::1"),
        }
        self._token_variable = token_variable or get_token_variable(url)
        if token := os.environ.get(self._token_variable, "").strip():
            if not (token.isascii() and token.isprintable()):
                raise InputError(Message(t"{self._token_variable} must contain only printable ASCII characters."))
            self._options["headers"] = {"Authorization": f"Bearer {token}"}
        self._clients: WeakKeyDictionary[asyncio.AbstractEventLoop, httpx2.AsyncClient] = WeakKeyDictionary()

    def fetch_json(self, path: str) -> Any:
        """Fetches the JSON at `path` synchronously. Raises HttpStatusError for 5xx. None for 4xx or invalid JSON."""
        try:
            response = httpx2.get(self.url + path, timeout=httpx2.Timeout(60, connect=10), **self._options)
        except httpx2.HTTPError as error:
            raise InputError(Message(t"Cannot reach the agent at {self.url}: {describe_error(error)}")) from None
        if message := self._get_access_error(response):
            raise InputError(message)
        if response.is_server_error:
            raise HttpStatusError(response)
        try:
            return response.json() if response.is_success else None
        except ValueError:
            return None

    async def call(self, method: str, path: str, body: Any = None) -> Any:
        async with self.stream(method, path, body) as response:
            await response.aread()
        try:
            return response.json()
        except ValueError:
            raise AgentError(Message(t"The agent's server did not answer in JSON: {response.text[:300]}")) from None

    @asynccontextmanager
    async def stream(self, method: str, path: str, body: Any = None) -> AsyncIterator[httpx2.Response]:
        response = await self._send_request(method, path, body)
        try:
            if not response.is_success:
                await response.aread()
                if message := self._get_access_error(response):
                    raise RunStopped(message)
                raise HttpStatusError(response)
            yield response
        finally:
            await response.aclose()

    async def close(self) -> None:
        if client := self._clients.pop(asyncio.get_running_loop(), None):
            await client.aclose()

    async def _send_request(self, method: str, path: str, body: Any) -> httpx2.Response:
        """Sends a request. Only connection errors are retried, because the server has not received it."""
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            # Idle connections expire before a server would close them, because a dropped turn cannot be retried.
            limits = httpx2.Limits(max_connections=None, keepalive_expiry=2)
            self._clients[loop] = httpx2.AsyncClient(
                limits=limits, timeout=httpx2.Timeout(None, connect=_CONNECT_TIMEOUT_SECONDS), **self._options
            )
        client = self._clients[loop]
        delays = iter(CONNECT_RETRY_DELAYS)
        request = client.build_request(method, self.url + path, json=body)
        while True:
            try:
                return await client.send(request, stream=True)
            except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
                if (delay := next(delays, None)) is None:
                    raise RunStopped(
                        Message(t"Cannot reach the agent at {self.url}: {describe_error(error)}")
                    ) from None
            await asyncio.sleep(delay)

    def _get_access_error(self, response: httpx2.Response) -> str | None:
        if response.status_code in (401, 403):
            return Message(
                t"The agent at {self.url} refused access ({response.status_code}). Check {self._token_variable}."
            )
        if response.is_redirect:
            location = response.headers.get("location", "").partition("?")[0]
            return Message(
                t"The agent at {self.url} redirects to {location!r}. Redirects are not followed; use the final URL."
            )
        return None

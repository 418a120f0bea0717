"""The HTTP client of `shinsa serve`."""

import asyncio
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote
from weakref import WeakKeyDictionary

import httpx2
import msgspec

from shinsa.core import InputError, RunStopped, describe_error, to_json_value
from shinsa.core.hosting import Deployment, EvalTurn, EvalTurnResult, create_error
from shinsa.host.client.local_server import LocalServer


def connect(start: bool = False, arguments: Sequence[str] = ()) -> ServerClient:
    """Returns a client of SHINSA_SERVER if it is set, and otherwise of the local server.

    A stopped local server is started if `start` is true or if it has deployed agents. `arguments` are the
    flags of `shinsa serve` that it is started with.
    """
    if url := os.environ.get("SHINSA_SERVER", "").strip():
        if not url.startswith(("http://", "https://")) or "@" in url or not os.environ.get("SHINSA_TOKEN", "").strip():
            raise InputError(
                "SHINSA_SERVER is an http:// or https:// address, and SHINSA_TOKEN is that server's token."
            )
        return ServerClient(url, os.environ["SHINSA_TOKEN"].strip())
    from shinsa.store import Store
    from shinsa.store.database import get_home_directory

    local_server = LocalServer(get_home_directory())
    if not (address := local_server.find_address()):
        if not start and not any(local_server.home.glob("agents/*")):
            raise NothingDeployedError(
                f"No agent is deployed in {local_server.home}. Deploy one with: shinsa deploy AGENT"
            )
        with Store():
            address = local_server.start(arguments)
        print(f"Started a server at {address.url}. Stop it with: shinsa serve --stop", file=sys.stderr)
    return ServerClient(address.url, address.token)


class NothingDeployedError(InputError):
    """No server is running, and no agent is deployed."""


def build_agent_path(agent: str, *segments: str) -> str:
    return "/api/agents/" + "/".join(quote(part, safe="") for part in (agent, *segments))


class ServerClient:
    """Calls a server's HTTP API with a bearer token."""

    def __init__(self, url: str, token: str) -> None:
        self.url, self.token = url.rstrip("/"), token
        self._options: dict[str, Any] = {
            "base_url": self.url,
            "headers": {"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
            "timeout": httpx2.Timeout(None, connect=10),
            # Idle connections expire before the server would close them, because a dropped message cannot be retried.
            "limits": httpx2.Limits(max_connections=None, keepalive_expiry=2),
            # The token of a loopback server must not be sent to a proxy.
            "trust_env": httpx2.URL(url).host not in ("localhost", "127.0.0.1", "::1"),
        }
        self._client = httpx2.Client(**self._options)
        self._async_clients: WeakKeyDictionary[asyncio.AbstractEventLoop, httpx2.AsyncClient] = WeakKeyDictionary()

    def request(self, method: str, path: str, body: Any = None, **params: Any) -> Any:
        query_params = {name: value for name, value in params.items() if value is not None}
        with self._translate_connection_errors():
            return _read_response(self._client.request(method, path, content=_encode_body(body), params=query_params))

    def stream(self, path: str, body: Any) -> Iterator[Any]:
        with (
            self._translate_connection_errors(),
            self._client.stream("POST", path, content=_encode_body(body)) as response,
        ):
            if response.is_error:
                response.read()
                _read_response(response)
            yield from (_parse_event(event.data) for event in httpx2.EventSource(response, max_event_size=None))

    def get_deployment(self, agent: str) -> Deployment:
        if not agent:
            raise InputError("Name the agent, as in deployed:NAME.")
        return msgspec.convert(self.request("GET", build_agent_path(agent)), Deployment)

    async def query(self, agent: str, method: str, arguments: Mapping[str, Any]) -> Any:
        return await self._request_async("POST", build_agent_path(agent, "call", method), arguments)

    async def run_eval_turn(self, agent: str, turn: EvalTurn) -> EvalTurnResult:
        return msgspec.convert(
            await self._request_async("POST", build_agent_path(agent, "turns"), turn), EvalTurnResult
        )

    async def fetch_deployment(self, agent: str) -> Deployment:
        return msgspec.convert(await self._request_async("GET", build_agent_path(agent)), Deployment)

    async def disconnect(self) -> None:
        if client := self._async_clients.pop(asyncio.get_running_loop(), None):
            await client.aclose()

    async def _request_async(self, method: str, path: str, body: Any = None) -> Any:
        if (loop := asyncio.get_running_loop()) not in self._async_clients:
            self._async_clients[loop] = httpx2.AsyncClient(**self._options)
        with self._translate_connection_errors():
            return _read_response(await self._async_clients[loop].request(method, path, content=_encode_body(body)))

    @contextmanager
    def _translate_connection_errors(self) -> Iterator[None]:
        try:
            yield
        except httpx2.HTTPError as error:
            raise RunStopped(f"Cannot reach the server at {self.url}: {describe_error(error)}") from None


def _encode_body(body: Any) -> bytes | None:
    return None if body is None else msgspec.json.encode(body, enc_hook=to_json_value)


def _read_response(response: httpx2.Response) -> Any:
    if response.status_code == 401:
        raise RunStopped("The server refused the token. Check SHINSA_TOKEN.")
    try:
        value = response.json()
        if not response.is_success:
            raise create_error(response.status_code, value["error"]["message"])
    except InputError:
        raise
    except ValueError, LookupError, TypeError:
        raise RunStopped(f"The server answered {response.status_code}: {response.text[:300]}") from None
    return value


def _parse_event(data: str) -> Any:
    value = msgspec.json.decode(data)
    match value:
        case {"error": {"code": int(code), "message": str(message), "status": str()}, **extra} if not extra:
            raise create_error(code, message)
    return value

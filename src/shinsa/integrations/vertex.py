"""Redirects Google's Vertex SDK in this process to a Shinsa server."""

import functools
import inspect
import os
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from shinsa.core import InputError
from shinsa.core.extras import require_extra
from shinsa.host.client.local_server import LocalServer
from shinsa.host.client.server_client import connect
from shinsa.store import Store
from shinsa.store.database import get_home_directory

_PACKAGES = ("vertexai", "agentplatform")
_DEFAULT_PROJECT = {"project": "local", "location": "us-central1"}


def connect_vertex(*, judge: str | None = None, model_map: Mapping[str, str] | None = None) -> str:
    """Makes every `vertexai` and `agentplatform` client that is created afterwards use a Shinsa server.

    The server is SHINSA_SERVER if that is set. Otherwise it is the local one, which is started if necessary.

    Args:
        judge: The model that scores evaluations, as for `shinsa serve --judge`.
        model_map: The models that replace those of deployed agents, such as `{"gemini-*": "ollama/qwen3"}`.

    Returns:
        The server's URL.

    Raises:
        InputError: The SDK is not installed, or the server is already running without `judge` or `model_map`.
    """
    if not all(map(find_spec, _PACKAGES)):
        raise InputError("Google's SDK is missing. Install it with: pip install 'google-cloud-aiplatform[evaluation]'")
    arguments = [f"--model-map={name}={model}" for name, model in (model_map or {}).items()]
    if arguments := arguments + ([f"--judge={judge}"] if judge else []):
        _start_server(arguments)
    server = connect(start=True)
    os.environ["STORAGE_EMULATOR_HOST"] = server.url
    credentials = _create_credentials(server.url, server.token)
    for package in _PACKAGES:
        sdk = import_module(package)
        sdk.init(**_DEFAULT_PROJECT)  # Without a project, AdkApp looks for Google credentials.
        _redirect_client(sdk.Client, server.url, credentials)
        _accept_resource_name(import_module(f"{package}._genai.types").evals.AgentInfo)
    # `vertexai.types` resolves to the classes of `agentplatform`, which `vertexai.Client` rejects.
    vars(import_module("vertexai.types"))["__getattr__"] = functools.partial(
        getattr, import_module("vertexai._genai.types")
    )
    return server.url


def _start_server(arguments: list[str]) -> None:
    """Starts the local server with the flags in `arguments`, unless it is already running with them."""
    if os.environ.get("SHINSA_SERVER", "").strip():
        raise InputError("judge and model_map cannot be set for SHINSA_SERVER. Pass them to its `shinsa serve`.")
    require_extra("server", "`connect_vertex`")
    import psutil

    with Store():
        address = LocalServer(get_home_directory()).start(arguments)
    if missing := [item for item in arguments if item not in psutil.Process(address.pid).cmdline()]:
        raise InputError(
            f"The server at {address.url} was not started with {' '.join(missing)}. "
            "Stop it with `shinsa serve --stop`, or omit judge and model_map to use its settings."
        )


def _create_credentials(server_url: str, token: str) -> Any:
    from google.oauth2.credentials import Credentials

    class ServerCredentials(Credentials):
        """The SDK passes a client's credentials on to BigQuery and other Google services."""

        def before_request(self, request: Any, method: str, url: str, headers: dict[str, str]) -> None:
            if not url.startswith(f"{server_url}/"):
                raise InputError(f"The token of {server_url} cannot be sent to {url.partition('?')[0]}.")
            headers["authorization"] = f"Bearer {token}"

    return ServerCredentials(token=token)  # type: ignore[no-untyped-call]


def _redirect_client(client_class: Any, url: str, credentials: Any) -> None:
    """Gives `url` and `credentials` to each new client that has no other `base_url`."""
    from google.genai.types import HttpOptions

    initialize = inspect.unwrap(client_class.__init__)

    @functools.wraps(initialize)
    def initialize_redirected(client: Any, **options: Any) -> None:
        http_options = HttpOptions.model_validate(options.get("http_options") or {})
        if (http_options.base_url or url).rstrip("/") == url:
            options |= {name: options.get(name) or default for name, default in _DEFAULT_PROJECT.items()}
            http_options = http_options.model_copy(update={"base_url": url})
            options |= {"api_key": None, "credentials": credentials, "http_options": http_options}
        initialize(client, **options)

    client_class.__init__ = initialize_redirected


def _accept_resource_name(agent_info_class: Any) -> None:
    """Restores the second parameter that `load_from_agent` had in SDK 1.x. The server identifies the engine itself."""
    load = inspect.unwrap(agent_info_class.load_from_agent.__func__)

    @functools.wraps(load)
    def load_from_agent(cls: Any, /, agent: Any, agent_resource_name: str | None = None) -> Any:
        return load(cls, agent)

    agent_info_class.load_from_agent = classmethod(load_from_agent)

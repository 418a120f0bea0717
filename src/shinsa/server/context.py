"""The server's settings and shared resources. A route receives them with `server: Server`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Request

from shinsa.host.host import Host
from shinsa.store import Store


@dataclass(frozen=True)
class ServerSettings:
    """The options of `shinsa serve`."""

    home: Path
    token: str = field(repr=False)
    judge: str | None = None
    model_map: Mapping[str, str] = field(default_factory=dict)
    """Maps an agent's model name, or a pattern such as `gemini-*`, to the model that replaces it."""
    allowed_hosts: Sequence[str] = ()
    """Accepted values of the Host header, in addition to the loopback names."""
    otlp_endpoint: str | None = None
    ray_address: str | None = None
    """The Ray cluster that runs agent instances on Ray Serve."""


@dataclass(frozen=True)
class Context:
    """The settings, store and host that all routes share."""

    settings: ServerSettings
    store: Store
    host: Host


async def _get_context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


Server = Annotated[Context, Depends(_get_context)]

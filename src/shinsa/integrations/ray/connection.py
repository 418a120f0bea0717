"""Connects to an existing Ray cluster. Shinsa never starts one."""

import asyncio
import logging
import os
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from shinsa.core import InputError, describe_error

if TYPE_CHECKING:
    from shinsa.integrations.ray.launcher import ServeLauncher

CONNECT_TIMEOUT_SECONDS = 5
_RAY_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Under `uv run`, Ray would upload the whole working directory, with its .env and the store.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}


@asynccontextmanager
async def connect_cluster(address: str, setting: str) -> AsyncIterator[None]:
    """Connects for the duration of the context. An existing connection is reused and left open."""
    if (ray_module := sys.modules.get("ray")) and ray_module.is_initialized():
        yield
        return
    check_cluster(address, setting)
    os.environ.update(_RAY_ENVIRONMENT)
    import ray

    try:
        # Off the main thread, Ray does not replace the signal handlers.
        await asyncio.to_thread(partial(ray.init, address, log_to_driver=False, logging_level=logging.ERROR))
    except Exception as error:
        ray.shutdown()
        raise InputError(f"Cannot join the Ray cluster at {address}: {describe_error(error)}") from None
    try:
        yield
    finally:
        ray.shutdown()


@asynccontextmanager
async def open_launcher(address: str, setting: str) -> AsyncIterator[ServeLauncher]:
    """Connects, and yields the launcher that runs agents' instances on Ray Serve."""
    async with connect_cluster(address, setting):
        from shinsa.integrations.ray.launcher import ServeLauncher

        yield await ServeLauncher.open()


def check_cluster(address: str, setting: str) -> None:
    """Raises InputError for an `address` that Ray would retry for minutes. `setting` names its source."""
    if find_spec("ray") is None:
        raise InputError("Ray is not installed. It needs Python 3.14. Install it with: pip install 'shinsa[ray]'")
    if address == "auto":
        return
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not (host and port):
        problem = f"is {address!r}" if address else "is not set"
        raise InputError(
            f"{setting} {problem}. Set it to HOST:PORT of the cluster's head, as `ray start --head` prints it, and "
            "run Shinsa on one of the cluster's machines."
        )
    try:
        socket.create_connection((host, port), CONNECT_TIMEOUT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise InputError(f"No Ray cluster answers at {address} ({setting}): {describe_error(error)}") from None

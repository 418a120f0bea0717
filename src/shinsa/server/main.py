"""Runs the server in this process until it receives SIGINT or SIGTERM."""

import asyncio
import gc
import logging
import os
import resource
import secrets
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import uvicorn

from shinsa.core import InputError
from shinsa.host.client.local_server import LocalServer, ServerAddress, write_private_file
from shinsa.server.app import create_app
from shinsa.server.context import ServerSettings

DEFAULT_PORT = 8484
DRAIN_SECONDS = 10
_BACKLOG = 4096
_KEEP_ALIVE_SECONDS = 75


def load_server_token(home: Path) -> str:
    """Returns SHINSA_TOKEN or a generated token, which is stored so that clients stay signed in across restarts."""
    if token := os.environ.get("SHINSA_TOKEN", "").strip():
        if not (token.isascii() and token.isprintable()):
            raise InputError("SHINSA_TOKEN must be printable ASCII, because it is sent in an HTTP header.")
        return token
    token_path = home / "token"
    if not (token_path.is_file() and token_path.read_text(encoding="utf-8").strip()):
        write_private_file(token_path, secrets.token_urlsafe(32).encode())
    return token_path.read_text(encoding="utf-8").strip()


def serve(settings: ServerSettings, bind: str, port: int | None, on_ready: Callable[[str], None]) -> None:
    """Runs the server. If `port` is None, it listens on DEFAULT_PORT, or on any free port if that is in use."""
    local_server = LocalServer(settings.home)
    with local_server.hold_lock(), _open_listener(bind, port) as listener:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(bind, bind)
        url_host = f"[{host}]" if ":" in host else host
        url = f"http://{url_host}:{listener.getsockname()[1]}"
        _raise_open_file_limit()
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
        app = create_app(settings)
        config = uvicorn.Config(
            app,
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            backlog=_BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=DRAIN_SECONDS,
        )

        async def run_server() -> None:
            # The lifespan runs outside uvicorn so that a startup error is reported as a message.
            async with app.router.lifespan_context(app):
                gc.freeze()
                local_server.write_address(ServerAddress(url, settings.token, os.getpid()))
                on_ready(url)
                await server.serve([listener])

        server = uvicorn.Server(config)
        # Uvicorn re-raises the signal after draining, which must not end the process before the instances stop.
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, server.handle_exit)
        asyncio.run(run_server())


def _open_listener(bind: str, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in bind else socket.AF_INET
    for candidate_port in (DEFAULT_PORT, 0) if port is None else (port,):
        try:
            listener = socket.create_server((bind, candidate_port), family=family, backlog=_BACKLOG)
        except OSError as error:
            error_message = f"Cannot listen on {bind}, port {candidate_port}: {error.strerror}"
        else:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return listener
    raise InputError(error_message)


def _raise_open_file_limit() -> None:
    """Raises RLIMIT_NOFILE, whose default is lower than the connection count of a full request queue."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536)), hard))

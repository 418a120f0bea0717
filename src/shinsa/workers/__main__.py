"""The entry point of a worker. Its argument is the file descriptor of the socket to its parent."""

import asyncio
import atexit
import faulthandler
import gc
import io
import logging
import os
import pickle
import socket
import sys
from base64 import b64decode
from collections.abc import AsyncGenerator
from contextlib import suppress
from importlib.machinery import (
    BYTECODE_SUFFIXES,
    EXTENSION_SUFFIXES,
    SOURCE_SUFFIXES,
    ExtensionFileLoader,
    FileFinder,
    SourcelessFileLoader,
)
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from shinsa.core import InputError, Media
from shinsa.core.secrets import redact_standard_streams, register_secrets
from shinsa.core.user_code import UncachedSourceLoader, is_library_path
from shinsa.workers.debugger import DEBUGGER_STARTED, start_debugger
from shinsa.workers.processes import kill_descendants
from shinsa.workers.rpc import RpcChannel
from shinsa.workers.setup import HEARTBEAT_SECONDS, WorkerSetup
from shinsa.workers.wire import capture_result, deserialize_value, serialize_value, unwrap_result

_GC_THRESHOLD = 50_000
_BUFFERED_FILE_TYPES = {io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom}


def _create_user_finder(path: str) -> FileFinder:
    """A path hook for directories of the user's code."""
    if is_library_path(path) or not Path(path).is_dir():
        raise ImportError(path=path)
    return FileFinder(
        path,
        (ExtensionFileLoader, EXTENSION_SUFFIXES),
        (UncachedSourceLoader, SOURCE_SUFFIXES),
        (SourcelessFileLoader, BYTECODE_SUFFIXES),
    )


def _apply_setup(setup: WorkerSetup) -> None:
    os.environ.update(setup.variables | setup.environment)
    register_secrets(setup.variables)
    register_secrets(os.environ)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    redact_standard_streams()
    faulthandler.enable(2, all_threads=False)
    if not os.environ.get("PYTHONBREAKPOINT"):
        sys.breakpointhook = start_debugger
    if setup.log_level is not None:
        logging.basicConfig(level=setup.log_level, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    for name in setup.silenced_loggers:
        logging.getLogger(name).addHandler(logging.NullHandler())
    sys.argv[:] = setup.argv
    # Appended, so that a user's `types.py` cannot shadow a library.
    sys.path[:] = dict.fromkeys([*sys.path, *map(str, setup.search_paths), *setup.inherited_paths])
    sys.path_hooks.insert(0, _create_user_finder)
    sys.path_importer_cache.clear()


class _Server:
    """Passes the parent's requests to the service."""

    def __init__(self, channel: RpcChannel, service: Any) -> None:
        self._channel, self._service = channel, service
        self.is_closed = False

    async def handle_call(self, name: str, arguments: dict[str, Any]) -> AsyncGenerator[Any]:
        if name == "close":
            self.is_closed = True
            yield await self._service.close()
        else:
            yield await self._execute_request(name, **arguments)

    async def send_heartbeats(self) -> None:
        while True:
            self._channel.notify("heartbeat", is_debugging=DEBUGGER_STARTED.is_set())
            await asyncio.sleep(HEARTBEAT_SECONDS)

    async def _execute_request(
        self, method: str, request_id: int, payload: str, media_paths: dict[str, str | None]
    ) -> bytes:
        def serialize(value: Any) -> bytes:
            return serialize_value(value, lambda media: media.digest in media_paths)

        def deserialize(text: str) -> Any:
            return deserialize_value(
                b64decode(text), lambda digest: Media.from_file(Path(media_paths[digest] or ""), "", digest)
            )

        async def call_parent(*arguments: Any) -> Any:
            reply = await self._channel.call_unary("callback", request_id=request_id, payload=serialize(arguments))
            return unwrap_result(deserialize(reply))

        return serialize(await capture_result(getattr(self._service, method)(call_parent, *deserialize(payload))))


async def _serve(connection: socket.socket, service: Any) -> None:
    channel = await RpcChannel.from_socket(connection)
    server = _Server(channel, service)
    heartbeat_task = asyncio.create_task(server.send_heartbeats())
    await channel.serve(server.handle_call, lambda *_: None)
    heartbeat_task.cancel()
    if not server.is_closed:  # The parent has died.
        kill_descendants(os.getpid())


def _flush_open_files() -> None:
    """Files that only reference cycles hold would not be closed at exit, because `gc.freeze` skips the collection."""
    gc.unfreeze()
    for item in gc.get_objects():
        if type(item) in _BUFFERED_FILE_TYPES:
            with suppress(OSError, ValueError):
                item.flush()
    gc.freeze()


def main(connection: socket.socket) -> None:
    """Loads the service on the main thread with no running loop, where a module may install signal handlers."""
    with connection.makefile("rb") as stream:
        setup: WorkerSetup = pickle.load(stream)
    _apply_setup(setup)
    atexit.register(_flush_open_files)  # The first handler runs last.
    try:
        service = resolve_name(setup.factory)(*setup.arguments)
        result: object = service.description, UncachedSourceLoader.file_versions
    except InputError as error:
        service, result = None, InputError(str(error))
    sys.stdout.flush()
    payload = pickle.dumps(result)
    connection.sendall(len(payload).to_bytes(4) + payload)
    if service:
        gc.freeze()
        gc.enable()
        loop = asyncio.new_event_loop()
        loop.run_until_complete(_serve(connection, service))


if __name__ == "__main__":
    # Objects created by imports are never freed, and scanning them would take 20% of the start-up time.
    gc.disable()
    gc.set_threshold(_GC_THRESHOLD, 20, 20)
    parent_connection = socket.socket(fileno=int(sys.argv[1]))
    parent_connection.set_inheritable(False)
    parent_connection.setblocking(True)
    main(parent_connection)

"""Bidirectional RPC between a process and its worker or instance, over an unnamed socket pair.

A frame is a 4-byte length and then JSON: `[kind, call_id, payload]`. A `call` is answered by any number of `item`
frames and one `end`. A `note` is a notification: it has no response, and notifications are handled in order.
"""

import asyncio
import itertools
import socket
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from typing import Any, Self

import msgspec

from shinsa.core import ShinsaError, clean_text, describe_error, to_json_value
from shinsa.core.hosting import CallFailed, create_error, get_status_code

MAX_FRAME_BYTES = 256 * 1024 * 1024
CANCEL_TIMEOUT_SECONDS = 3

CallHandler = Callable[[str, dict[str, Any]], AsyncGenerator[Any]]
NotificationHandler = Callable[[str, dict[str, Any]], None]

_encode = msgspec.json.Encoder(enc_hook=to_json_value).encode


class RpcChannel:
    """One end of an RPC connection. It reads on the event loop that opened it, and may be called from any loop."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer, self._loop = reader, writer, asyncio.get_running_loop()
        self._call_ids = itertools.count(1)
        self._response_queues: dict[int, tuple[asyncio.AbstractEventLoop, asyncio.Queue[tuple[str, Any]]]] = {}
        self._handler_tasks: dict[int, asyncio.Task[None]] = {}
        self._write_buffer: list[bytes] = []
        self._error: ShinsaError | None = None
        self.on_cancel_timeout: Callable[[], None] = lambda: None
        """Called if the peer does not end a cancelled call in time."""

    @classmethod
    async def from_socket(cls, sock: socket.socket) -> Self:
        return cls(*await asyncio.open_connection(sock=sock, limit=1024 * 1024))

    async def call(self, name: str, /, **arguments: Any) -> AsyncGenerator[Any]:
        if self._error:
            raise self._error
        call_id = next(self._call_ids)
        kind = "unsent"
        queue: asyncio.Queue[tuple[str, Any]] = asyncio.Queue()
        self._response_queues[call_id] = (asyncio.get_running_loop(), queue)
        try:
            self._send("call", call_id, [name, arguments])
            kind = "item"
            while kind == "item":
                kind, payload = await queue.get()
                if kind == "item":
                    yield payload
                elif payload:
                    raise create_error(*payload)
        finally:
            try:
                if kind == "item":
                    await self._cancel(call_id, queue)
            finally:
                del self._response_queues[call_id]

    async def call_unary(self, name: str, /, **arguments: Any) -> Any:
        """Makes a call that returns a single item."""
        return [item async for item in self.call(name, **arguments)].pop()

    def notify(self, name: str, /, **arguments: Any) -> None:
        self._send("note", 0, [name, arguments])

    async def serve(self, handle_call: CallHandler, handle_notification: NotificationHandler) -> None:
        """Handles incoming frames until the peer disconnects."""
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while (size := int.from_bytes(await self._reader.readexactly(4))) <= MAX_FRAME_BYTES:
                kind, call_id, payload = msgspec.json.decode(await self._reader.readexactly(size))
                if kind == "note":
                    handle_notification(*payload)
                elif kind == "call":
                    self._handler_tasks[call_id] = asyncio.create_task(
                        self._send_results(call_id, handle_call(*payload))
                    )
                elif kind == "cancel":
                    if task := self._handler_tasks.get(call_id):
                        # Deferred, because a task cancelled before its first step would send no `end` frame.
                        self._loop.call_soon(task.cancel)
                else:
                    self._deliver(call_id, kind, payload)

    def close(self) -> None:
        self._writer.close()

    def fail(self, error: ShinsaError) -> None:
        """Fails outgoing calls with `error` and cancels incoming ones."""
        self._error = error
        self.close()
        for call_id in tuple(self._response_queues):
            self._deliver(call_id, "end", [get_status_code(error), str(error)])
        for task in self._handler_tasks.values():
            task.cancel()

    def _deliver(self, call_id: int, kind: str, payload: Any) -> None:
        if entry := self._response_queues.get(call_id):
            loop, queue = entry
            if loop is self._loop:
                queue.put_nowait((kind, payload))
            else:
                loop.call_soon_threadsafe(queue.put_nowait, (kind, payload))

    async def _send_results(self, call_id: int, items: AsyncGenerator[Any]) -> None:
        failure = None
        try:
            async with aclosing(items):
                async for item in items:
                    self._send("item", call_id, item)
                    await self._writer.drain()
        except (Exception, asyncio.CancelledError, SystemExit) as error:
            failure = [get_status_code(error), clean_text(describe_error(error))]
        del self._handler_tasks[call_id]
        self._send("end", call_id, failure)

    async def _cancel(self, call_id: int, queue: asyncio.Queue[tuple[str, Any]]) -> None:
        self._send("cancel", call_id, None)
        try:
            async with asyncio.timeout(CANCEL_TIMEOUT_SECONDS):
                while (await queue.get())[0] == "item":
                    pass
        except TimeoutError:
            self.on_cancel_timeout()

    def _send(self, kind: str, call_id: int, payload: Any) -> None:
        try:
            body = _encode([kind, call_id, payload])
        except TypeError, UnicodeEncodeError:
            body = _encode([kind, call_id, to_json_value(payload)])
        if len(body) > MAX_FRAME_BYTES:
            raise CallFailed(f"A value or session exceeds the message size limit of {MAX_FRAME_BYTES:,} bytes.")
        frame = len(body).to_bytes(4) + body
        if asyncio._get_running_loop() is self._loop:
            self._write(frame, kind)
        else:
            self._loop.call_soon_threadsafe(self._write, frame, kind)

    def _write(self, frame: bytes, kind: str) -> None:
        """Delays a notification until the loop's next iteration, so that it shares a write with a following item."""
        self._write_buffer.append(frame)
        if kind == "note":
            self._loop.call_soon(self._flush)
        else:
            self._flush()

    def _flush(self) -> None:
        if self._write_buffer and not self._writer.is_closing():
            self._writer.write(b"".join(self._write_buffer))
        self._write_buffer.clear()

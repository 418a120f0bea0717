"""Child processes that cannot outlive their parent, even if it receives SIGKILL."""

import asyncio
import codecs
import os
import signal
import sys
from asyncio.subprocess import DEVNULL, PIPE, STDOUT
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from shinsa.core.secrets import redact_secrets

if TYPE_CHECKING:
    import psutil

MAX_LINE_BYTES = 64 * 1024
PARTIAL_LINE_DELAY_SECONDS = 0.1
_IS_POSIX = os.name == "posix"

# The watchdog reads a pipe that only the parent holds open. At EOF, it allows the child two seconds to exit and then
# kills the child's process group.
_WATCHDOG_SCRIPT = 'read _; sleep 2; kill -KILL "-$0"'


class _OutputForwarder:
    """Writes one stream of a child to this process's, redacted. It includes the output of the child's subprocesses."""

    def __init__(self, stream_name: str) -> None:
        self._stream_name, self._partial_line = stream_name, ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._flush_timer: asyncio.TimerHandle | None = None

    def write(self, data: bytes) -> None:
        """Delays an unterminated line, because a chunk may end inside a secret."""
        lines, separator, self._partial_line = (self._partial_line + self._decoder.decode(data)).rpartition("\n")
        if separator:
            self._cancel_flush()
            self._print_redacted(lines + separator)
        if self._partial_line and not self._flush_timer:
            self._flush_timer = asyncio.get_running_loop().call_later(PARTIAL_LINE_DELAY_SECONDS, self.flush)

    def flush(self) -> None:
        self._cancel_flush()
        text, self._partial_line = self._partial_line, ""
        if text:
            self._print_redacted(text)

    def _cancel_flush(self) -> None:
        if self._flush_timer:
            self._flush_timer.cancel()
        self._flush_timer = None

    def _print_redacted(self, text: str) -> None:
        with suppress(OSError, ValueError):  # The stream is closed.
            print(redact_secrets(text), end="", file=getattr(sys, self._stream_name), flush=True)


class _ChildProtocol(asyncio.SubprocessProtocol):
    """Passes a child's output to `on_line`, or without one to this process's current `sys.stdout` and `sys.stderr`."""

    def __init__(self, on_line: Callable[[str], None] | None) -> None:
        self._on_line, self._buffer = on_line, b""
        self._forwarders = {1: _OutputForwarder("stdout"), 2: _OutputForwarder("stderr")}
        self.exited, self.closed = asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if self._on_line is None:
            self._forwarders[fd].write(data)
            return
        *lines, self._buffer = (self._buffer + data).split(b"\n")
        if len(self._buffer) > MAX_LINE_BYTES:
            lines, self._buffer = [*lines, self._buffer], b""
        for line in lines:
            self._on_line(line.decode(errors="replace"))

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if forwarder := self._forwarders.get(fd):
            forwarder.flush()
        if self._buffer:
            self.pipe_data_received(fd, b"\n")

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()


class ChildProcess:
    """A child process in its own process group."""

    def __init__(self, transport: asyncio.SubprocessTransport, protocol: _ChildProtocol) -> None:
        self._transport, self._protocol, self.pid = transport, protocol, transport.get_pid()
        self._watchdog: asyncio.subprocess.Process | None = None
        self._process_tree: list[psutil.Process] = []

    @classmethod
    async def start(
        cls,
        command: Sequence[str],
        directory: Path,
        env: Mapping[str, str],
        on_line: Callable[[str], None] | None,
        pass_fds: Sequence[int] = (),
    ) -> Self:
        """Starts `command`. The caller must call `wait` to release its resources.

        If `on_line` is None, the child reads this process's standard input and writes to its standard streams.
        """
        options: dict[str, Any] = {"pass_fds": pass_fds, "start_new_session": True}
        if sys.platform == "win32":
            options = {"close_fds": False}
            for handle in pass_fds:
                os.set_handle_inheritable(handle, True)
        child = cls(
            *await asyncio.get_running_loop().subprocess_exec(
                lambda: _ChildProtocol(on_line),
                *command,
                stdin=DEVNULL if on_line else None,
                stderr=STDOUT if on_line else PIPE,
                cwd=directory,
                env=env,
                **options,
            )
        )
        try:
            if _IS_POSIX:
                child._watchdog = await asyncio.create_subprocess_exec(
                    *("/bin/sh", "-c", _WATCHDOG_SCRIPT, str(child.pid)),
                    stdin=PIPE,
                    stdout=DEVNULL,
                    stderr=DEVNULL,
                    env={"PATH": os.defpath},
                    start_new_session=True,
                )
        except BaseException:
            child.kill()
            raise
        return child

    async def wait(self) -> int:
        """Returns the exit status, after killing the rest of the process group and reading the remaining output."""
        try:
            await self._protocol.exited.wait()
        finally:
            self.kill()
            if self._watchdog:
                with suppress(ProcessLookupError):
                    self._watchdog.kill()
                await self._watchdog.wait()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._protocol.closed.wait(), 1)
            self._transport.close()
        return self._transport.get_returncode() or 0

    def record_process_tree(self) -> None:
        """Records the descendants for `kill`, because they cannot be listed after the child has exited."""
        self._process_tree = _list_process_tree(self.pid) or self._process_tree

    def get_memory_bytes(self) -> int:
        """Records the process tree, and returns its resident bytes."""
        import psutil

        total = 0
        self.record_process_tree()
        for process in self._process_tree:
            with suppress(psutil.Error):
                total += process.memory_info().rss
        return total

    def get_cpu_seconds(self) -> float:
        """Returns the CPU time of the child's own threads, or 0 if it has exited."""
        import psutil

        try:
            return float(sum(psutil.Process(self.pid).cpu_times()[:2]))
        except psutil.Error:
            return 0.0

    def kill(self) -> None:
        if self._transport.get_returncode() is None:
            self.record_process_tree()
        _kill_processes(self._process_tree)
        if _IS_POSIX:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)


def kill_descendants(pid: int) -> None:
    """Kills all descendants of `pid`, including those that left the process group, as MCP servers do."""
    _kill_processes(_list_process_tree(pid)[1:])


def _list_process_tree(pid: int) -> list[psutil.Process]:
    import psutil

    try:
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def _kill_processes(processes: Sequence[psutil.Process]) -> None:
    import psutil

    for process in processes:
        with suppress(psutil.Error):
            process.kill()

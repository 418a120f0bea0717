"""Finds, starts and stops the background server of a `SHINSA_HOME`."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from shinsa.core import InputError, Record, RunStopped

START_SECONDS = 120
STOP_SECONDS = 60
_POLL_SECONDS = 0.02


class ServerAddress(Record):
    """The contents of `server.json`."""

    url: str
    token: str
    pid: int


def write_private_file(file: Path, content: bytes) -> None:
    """Atomically writes `content` to `file` with mode 0600."""
    temporary_file = file.with_suffix(".draft")
    temporary_file.unlink(missing_ok=True)
    temporary_file.touch(mode=0o600, exist_ok=False)
    temporary_file.write_bytes(content)
    temporary_file.replace(file)


class LocalServer:
    """A local server. It holds `server.lock` while it runs, and `server.json` is stale if the lock is free."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.log = home / "server.log"
        self._address_file = home / "server.json"
        self._lock = FileLock(home / "server.lock")

    @contextmanager
    def hold_lock(self) -> Iterator[None]:
        try:
            # `_is_running` in another process may hold the lock briefly.
            self._lock.acquire(timeout=1)
        except Timeout:
            location = f" at {address.url}" if (address := self.find_address()) else ""
            raise InputError(
                f"A server for {self.home} is running{location}. Stop it with: shinsa serve --stop"
            ) from None
        try:
            self._address_file.unlink(missing_ok=True)
            yield
        finally:
            self._address_file.unlink(missing_ok=True)
            self._lock.release()

    def write_address(self, address: ServerAddress) -> None:
        write_private_file(self._address_file, msgspec.json.encode(address))

    def find_address(self) -> ServerAddress | None:
        try:
            address = msgspec.json.decode(self._address_file.read_bytes(), type=ServerAddress)
        except FileNotFoundError:
            return None
        return address if self._is_running() else None

    def start(self, arguments: Sequence[str] = ()) -> ServerAddress:
        """Starts `shinsa serve` in the background, unless another process has just done so."""
        with FileLock(self.home / "server-start.lock"):
            if address := self.find_address():
                return address
            self._address_file.unlink(missing_ok=True)
            write_private_file(self.log, b"")
            with self.log.open("ab") as log:
                server = subprocess.Popen(
                    [sys.executable, "-P", "-m", "shinsa", "serve", "--quiet", *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=os.environ | {"SHINSA_HOME": str(self.home)},
                    start_new_session=True,
                )
            deadline = time.monotonic() + START_SECONDS
            while not (address := self.find_address()):
                if server.poll() is not None or time.monotonic() > deadline:
                    server.kill()
                    log_text = self.log.read_text(encoding="utf-8", errors="replace").strip().removeprefix("Error: ")
                    raise InputError(f"The server did not start. {log_text[-2000:]}")
                time.sleep(_POLL_SECONDS)
            # Suppresses Popen's ResourceWarning, because the server must outlive this process.
            server.returncode = 0
            return address

    def stop(self) -> ServerAddress | None:
        """Stops the server and its instances, and returns its address. None if it was not running."""
        if address := self.find_address():
            os.kill(address.pid, signal.SIGTERM)
            deadline = time.monotonic() + STOP_SECONDS
            while self._is_running():
                if time.monotonic() > deadline:
                    raise RunStopped(f"The server (process {address.pid}) has not stopped after {STOP_SECONDS} s.")
                time.sleep(_POLL_SECONDS)
        return address

    def _is_running(self) -> bool:
        try:
            with self._lock.acquire(timeout=0):
                return False
        except Timeout:
            return True

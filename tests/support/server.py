"""A Shinsa server on a thread of this process, on a free loopback port.

with RunningServer(home, judge="openai/scripted") as server:    # the keywords are ServerSettings
    server.client.get("/api/agents")                            # httpx, with the token
    server.call(server.host.query("name", "create_session", {"user_id": "u"}))
"""

import asyncio
import socket
import threading
import time

import httpx
import uvicorn

from shinsa.server.app import create_app
from shinsa.server.context import ServerSettings

TOKEN = "local-token"


class RunningServer:
    def __init__(self, home, token=TOKEN, **settings):
        self._port = 0
        self.settings, self.token = ServerSettings(home, token, **settings), token

    def __enter__(self):
        self.app = create_app(self.settings)
        listener = socket.create_server(("127.0.0.1", self._port), backlog=2048)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self._port}"
        self._server = uvicorn.Server(uvicorn.Config(self.app, log_config=None, timeout_graceful_shutdown=2))
        self._thread = threading.Thread(target=asyncio.run, args=(self._serve(listener),), daemon=True)
        self._thread.start()
        wait_until(lambda: self._server.started or not self._thread.is_alive())
        assert self._server.started, "the server did not start"
        self.store, self.host = self.app.state.context.store, self.app.state.context.host
        self.client = httpx.Client(base_url=self.url, headers={"Authorization": f"Bearer {self.token}"}, timeout=120)
        return self

    def __exit__(self, *_):
        self.client.close()
        self._server.should_exit = True
        self._thread.join()

    def restart(self):
        """Stops the server, and starts a new one with the same store and port."""
        self.__exit__()
        self.__enter__()

    def call(self, coroutine):
        """Runs a coroutine on the server's loop."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _serve(self, listener):
        self._loop = asyncio.get_running_loop()
        await self._server.serve([listener])


def wait_until(condition, seconds=60):
    """Polls `condition` and returns its first truthy value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition was not met within {seconds} s"
        time.sleep(0.01)
    return value

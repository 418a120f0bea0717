"""The entry point of an instance. Its arguments are the RPC socket's file descriptor and the allowed CPU cores."""

import asyncio
import gc
import os
import re
import socket
import sys
import traceback
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Any

from shinsa.agents.failures import format_agent_traceback, iter_causes
from shinsa.core import InputError, ShinsaError, describe_error
from shinsa.core.hosting import RESET_VARIABLE, CallFailed, DeployFailed, MissingVariable, Unavailable
from shinsa.host.instance.base import InvalidCallError, Runtime, RuntimeConfig
from shinsa.host.instance.runtimes import load_runtime
from shinsa.host.instance.telemetry import SpanCollector
from shinsa.workers.processes import kill_descendants
from shinsa.workers.rpc import RpcChannel

CLOSE_TIMEOUT_SECONDS = 1
_GC_THRESHOLD = 20_000
_MISSING_KEY_HINT = (
    "Start the server with --model-map 'gemini-*=MODEL', or give the agent GOOGLE_API_KEY in its env_vars: "
    "an agent gets none of the server's keys."
)


class InstanceProcess:
    """Handles the server's RPC calls: `start` loads the runtime, and `reset_data` and `invoke` call it."""

    runtime: Runtime | None = None

    def __init__(self, channel: RpcChannel) -> None:
        self._channel, self._span_collector = channel, SpanCollector()

    def handle_call(self, name: str, arguments: dict[str, Any]) -> AsyncGenerator[Any]:
        if name == "reset_data":
            return self._reset_data()
        return self._start(**arguments) if name == "start" else self._invoke(**arguments)

    async def _start(
        self, describe_agents: bool, entry: str | None, working_directory: str, **config: Any
    ) -> AsyncGenerator[Any]:
        root = Path.cwd()
        reset_setting = os.environ.get(RESET_VARIABLE)
        os.chdir(working_directory)
        sys.path += dict.fromkeys([str(Path.cwd()), str(root)])
        entry = entry and f"./{os.path.relpath(root)}/{entry}".replace("/././", "/")
        try:
            runtime = self.runtime = await load_runtime(RuntimeConfig(channel=self._channel, entry=entry, **config))
            agents = await runtime.describe() if describe_agents else []
        except InputError as error:
            raise DeployFailed(str(error)) from None
        except (Exception, SystemExit) as error:
            raise DeployFailed(format_agent_traceback(error, max_frames=4) or describe_error(error)) from None
        gc.freeze()
        gc.enable()
        yield {
            "kind": runtime.kind,
            "methods": runtime.methods,
            "agents": agents,
            "has_reset_data": runtime.reset_data is not None and reset_setting != "0",
            "is_reset_allowed": reset_setting == "1",
        }

    async def _reset_data(self) -> AsyncGenerator[None]:
        assert self.runtime and self.runtime.reset_data
        try:
            await self.runtime.reset_data()
        except (Exception, SystemExit) as error:
            traceback.print_exception(error)
            raise _classify_error(error) from None
        yield None

    async def _invoke(self, method: str, arguments: dict[str, Any], trace: str, parent: str) -> AsyncGenerator[Any]:
        assert self.runtime
        spans: list[dict[str, Any]] = []
        try:
            with self._span_collector.collect(trace, parent, spans):
                async with aclosing(self.runtime.invoke(method, arguments)) as values:
                    async for value in values:
                        yield value
        except InvalidCallError:
            raise
        except (Exception, SystemExit) as error:
            traceback.print_exception(error)
            raise _classify_error(error) from None
        finally:
            self._channel.notify("spans", trace=trace, spans=spans)


def _classify_error(error: BaseException) -> ShinsaError:
    """Returns CallFailed, unless the server or the revision's variables caused `error`."""
    message = describe_error(error)
    if any(isinstance(cause, Unavailable) for cause in iter_causes(error)):
        return Unavailable(message)
    if "No API key was provided" in message:
        return MissingVariable(f"{_MISSING_KEY_HINT} {message}")
    if (names := re.findall(r"\b[A-Z][A-Z_]*_API_KEY\b", message)) and not any(map(os.environ.get, names)):
        return MissingVariable(f"The agent has no {names[0]}. Deploy it with --env {names[0]}. {message}")
    return CallFailed(message)


async def main(rpc_socket: socket.socket) -> None:
    channel = await RpcChannel.from_socket(rpc_socket)
    instance = InstanceProcess(channel)
    try:
        await channel.serve(instance.handle_call, lambda *_: None)
        if instance.runtime:
            with suppress(TimeoutError):
                await asyncio.wait_for(instance.runtime.close(), CLOSE_TIMEOUT_SECONDS)
    finally:
        kill_descendants(os.getpid())
        # The agent's threads must not keep the process alive.
        os._exit(0)


if __name__ == "__main__":
    descriptor, *cores = map(int, sys.argv[1:])
    os.set_inheritable(descriptor, False)
    if cores:
        os.sched_setaffinity(0, cores)
    # Objects created at startup are never freed. Scanning them would take 20% of a cold start and slow later requests.
    gc.disable()
    gc.set_threshold(_GC_THRESHOLD)
    asyncio.run(main(socket.socket(fileno=descriptor)))

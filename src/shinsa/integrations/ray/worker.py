"""The Ray actor that wraps an InProcessExecutor."""

import asyncio
import itertools
import os
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from shinsa.agents.worker.agent import WorkerAgent
from shinsa.agents.worker.models import ProxyModelPool
from shinsa.core import Case, Media, Simulator
from shinsa.engine.execution.executor import InProcessExecutor
from shinsa.integrations.ray.mirror import RayWorkerSetup, load_setup
from shinsa.models.prompt import Reply
from shinsa.workers.wire import capture_result, deserialize_value, serialize_value, unwrap_result


class RayWorker:
    """Runs tasks for the driver, which polls `get_next_request` for model calls and answers with `set_reply`."""

    def __init__(self) -> None:
        self._exit_stack = AsyncExitStack()
        temporary_directory = TemporaryDirectory(prefix="shinsa-worker-", ignore_cleanup_errors=True)
        self._directory = Path(self._exit_stack.enter_context(temporary_directory)).resolve()
        self._media_directory = self._directory / "media"
        self._request_ids = itertools.count()
        self._requests: asyncio.Queue[tuple[int, bytes | None]] = asyncio.Queue()
        self._replies: dict[int, asyncio.Future[Any]] = {}

    async def start(self, setup: RayWorkerSetup) -> Any:
        return await capture_result(self._start(setup))

    async def ping(self) -> None:
        pass

    async def write_media(self, digest: str, offset: int, content: bytes) -> None:
        with (self._media_directory / digest).open("r+b" if offset else "wb") as file:
            file.seek(offset)
            file.write(content)

    async def delete_media(self, digest: str) -> None:
        (self._media_directory / digest).unlink(missing_ok=True)

    async def execute_task(self, name: str, arguments: bytes) -> bytes:
        deserialized = deserialize_value(
            arguments, lambda digest: Media.from_file(self._media_directory / digest, "", digest)
        )
        return self._serialize(await capture_result(self._tasks[name](*deserialized)))

    async def get_next_request(self) -> tuple[int, bytes | None]:
        """Returns the id and serialized arguments of a model call. The arguments are None for a cancelled call."""
        return await self._requests.get()

    async def set_reply(self, request_id: int, result: Any) -> None:
        if (future := self._replies.get(request_id)) and not future.done():
            future.set_result(result)

    async def close(self) -> None:
        await self._exit_stack.aclose()

    async def _start(self, setup: RayWorkerSetup) -> None:
        self._media_directory.mkdir()
        os.environ["SHINSA_HOME"] = str(self._directory / "home")
        # In a thread, because the user's code may start an event loop as it is imported.
        agent, metrics = await asyncio.to_thread(load_setup, setup, self._directory / "files")
        if agent:
            self._exit_stack.push_async_callback(agent.close)
        if isinstance(agent, WorkerAgent):
            agent.set_case_count(0)  # The actor has reserved one CPU, so its pool must not add processes.
        frames_directory = self._directory / "frames"
        executor = InProcessExecutor(agent, setup.timeout, setup.parallelism, frames_directory, metrics.values())
        self._exit_stack.push_async_callback(executor.aclose)
        models = ProxyModelPool(self._generate)

        async def run_agent(case: Case, simulator: Simulator | None) -> tuple[Case, bool, list[str]]:
            trace, is_final = await executor.run_agent(case, simulator, models)
            return trace, is_final, executor.list_notes()

        self._tasks: dict[str, Callable[..., Awaitable[Any]]] = {
            "tag_case": executor.tag_case,
            "run_agent": run_agent,
            "preprocess_video": lambda prompt, native: executor.video_preprocessor.convert_videos(
                prompt, native=native
            ),
            "compute_scores": lambda case, metric_ids, verdicts: executor.compute_scores(
                case, [metrics[metric_id] for metric_id in metric_ids], verdicts
            ),
        }

    def _serialize(self, value: Any) -> bytes:
        return serialize_value(value, lambda media: media.path == self._media_directory / media.identity)

    async def _generate(self, *arguments: Any) -> Reply:
        request_id = next(self._request_ids)
        self._requests.put_nowait((request_id, self._serialize(arguments)))
        self._replies[request_id] = asyncio.get_running_loop().create_future()
        try:
            reply: Reply = unwrap_result(await self._replies[request_id])
        except asyncio.CancelledError:
            self._requests.put_nowait((request_id, None))
            raise
        finally:
            del self._replies[request_id]
        return reply

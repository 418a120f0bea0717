"""The parent's side: an Agent that forwards its cases to a pool of workers."""

import asyncio
import contextvars
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from shinsa.agents.base import Agent, Conversation
from shinsa.agents.runner import TURN_TIMEOUT, build_failed_trace, format_timeout
from shinsa.agents.scheduler import LOOP_BLOCKED_MESSAGE
from shinsa.agents.source_files import SourceLocation, choose_working_directory, read_nearest_dotenv
from shinsa.core import AgentInfo, Case, InputError, Message, ModelSpec, RunStopped, ShinsaError, Simulator
from shinsa.workers.pool import PoolHandle, submit, wait_for_result
from shinsa.workers.setup import WorkerSetup
from shinsa.workers.worker import Request, WorkerCrashed, WorkerTimedOut

if TYPE_CHECKING:
    from shinsa.models.pool import ModelPool

_agents: WeakValueDictionary[int, WorkerAgent] = WeakValueDictionary()


def list_worker_agents() -> list[WorkerAgent]:
    """Returns the agents that exist in this process, newest first."""
    return list(_agents.values())[::-1]


def start_worker_agent(
    target: str, location: SourceLocation, options: dict[str, Any], loaders: Mapping[str, Any], dotenv: bool
) -> Callable[[], Agent]:
    """Starts the first worker, and returns a function that waits until it has loaded the agent."""
    working_directory, worker_target = Path.cwd(), target
    if path := location.path:
        directory = path if path.is_dir() else path.parent
        search_paths = [directory, directory.parent]
        if (working_directory := choose_working_directory(directory)) != Path.cwd():
            worker_target = f"{path}:{location.attribute}".removesuffix(":")
    else:
        directory = Path(*location.source.split(".")).absolute() if location.is_module else working_directory
        search_paths = []
    variables = read_nearest_dotenv(directory) if dotenv else {}
    arguments = worker_target, options, {name: _pickle_loader(name, loader) for name, loader in loaders.items()}
    setup = WorkerSetup(
        "shinsa.agents.worker.service:AgentService",
        arguments,
        variables,
        [*search_paths, Path.cwd()],
        working_directory,
    )
    handle = PoolHandle(setup)

    def wait_for_agent() -> Agent:
        try:
            return WorkerAgent(handle, handle.wait_for_description(), variables)
        except WorkerCrashed as error:
            raise InputError(Message(t"Cannot load the agent {target!r}: its process {error}.")) from None

    return wait_for_agent


def _pickle_loader(name: str, loader: Any) -> bytes:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(loader))
    except Exception as error:
        raise InputError(Message(t"The agent loader {name!r} cannot be sent to a worker process: {error}")) from None


class WorkerAgent(Agent):
    """An agent in worker processes. They run whole cases, so use `run_case` instead of `open_conversation`."""

    adk_evaluators: dict[str, tuple[str, dict[str, Any]]]
    """The import path and `metric_info` of each Evaluator that the agent's code registers with ADK."""

    def __init__(self, handle: PoolHandle, description: dict[str, Any], variables: dict[str, str]) -> None:
        vars(self).update(description)
        self.variables = variables
        _agents[id(self)] = self
        self._handle, self._pool = handle, handle.pool
        if self.max_parallel is not None:  # The limit protects a resource, such as a local model, of one process.
            self._pool.max_workers = 1

    def open_conversation(self, case: Case) -> AbstractAsyncContextManager[Conversation]:
        raise TypeError("A WorkerAgent has no conversation in this process. Call its run_case method.")

    def validate_case(self, case: Case) -> None:
        wait_for_result(submit(self._pool.call(Request("validate_case", (case,)))))

    async def describe(self) -> list[AgentInfo]:
        return list(await asyncio.wrap_future(submit(self._pool.call(Request("describe", (self.edits,))))))

    async def run_case(
        self, case: Case, simulator: Simulator | None, models: ModelPool | None, timeout: float | None
    ) -> Case:
        """Like `run_attempt`. A crash of the worker, or a timeout that kills it, is the trace's `error`."""
        timeout = timeout or TURN_TIMEOUT
        loop, context = asyncio.get_running_loop(), contextvars.copy_context()

        async def call_model(spec: ModelSpec, *arguments: Any) -> Any:
            assert models
            return await models.get(spec).generate(*arguments)

        def forward_model_call(*arguments: Any) -> asyncio.Future[Any]:
            return asyncio.wrap_future(context.run(asyncio.run_coroutine_threadsafe, call_model(*arguments), loop))

        def classify_timeout(trace: Case) -> tuple[bool, bool]:
            is_blocked = trace.fault == LOOP_BLOCKED_MESSAGE
            return is_blocked or trace.error == format_timeout(timeout), is_blocked

        request = Request("run_case", (self.edits, case, simulator, timeout), timeout, forward_model_call)
        try:
            trace: Case = await asyncio.wrap_future(submit(self._pool.run(request, classify_timeout)))
        except WorkerTimedOut:
            return build_failed_trace(case, format_timeout(timeout))
        except WorkerCrashed as error:
            return build_failed_trace(case, Message(t"The agent's process {error}."))
        except RunStopped:
            raise
        except ShinsaError as error:
            trace = build_failed_trace(case, None)
            trace.fault = Message(t"The case could not be exchanged with the agent's process: {error}")
        return trace

    def set_case_count(self, count: int) -> None:
        """Sets the number of cases to come, so that no worker is added that would load only after they finish."""
        self._pool.remaining_count = count

    def list_notes(self) -> list[str]:
        return [
            Message(
                t"A process of the agent {failure}. Each case that this affected was run again in a process of its own."
            )
            for failure in sorted(self._pool.failures)
        ]

    async def close(self) -> None:
        await asyncio.shield(asyncio.wrap_future(submit(self._pool.close())))

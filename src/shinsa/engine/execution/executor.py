"""The work of a run that could be done on another machine: running the agent, decoding video and scoring."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, aclosing
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from shinsa.agents.base import Agent
from shinsa.agents.runner import TURN_TIMEOUT, run_attempt
from shinsa.agents.worker.agent import WorkerAgent
from shinsa.core import Case, InputError, Message, Score, Simulator, Verdict
from shinsa.engine.execution.conditions import add_condition_tags
from shinsa.engine.execution.metric_workers import IsolatingMetricRunner
from shinsa.engine.plan.job import Job
from shinsa.engine.scoring import measure_case
from shinsa.judge.video_input import VideoPreprocessor
from shinsa.metrics.base import Metric
from shinsa.models.pool import ModelPool
from shinsa.plugins import PluginSpec, Registry

CUSTOM_METRIC_CONCURRENCY = 16


class Executor(Protocol):
    """Runs the user's code and decodes video. It never uses the store, and calls only the models passed to it."""

    video_preprocessor: VideoPreprocessor

    async def tag_case(self, case: Case) -> Case:
        """Returns the case with its videos' conditions among its tags, or the same object if none is added."""

    async def run_agent(self, case: Case, simulator: Simulator | None, models: ModelPool) -> tuple[Case, bool]:
        """Returns the agent's trace and whether it is final. If not, it is reported but runs again on resuming."""

    async def compute_scores(
        self, case: Case, metrics: Sequence[Metric], verdicts: Mapping[str, Sequence[Verdict]]
    ) -> dict[str, Score]:
        """Scores the case with `metrics`, which must be the job's own objects."""

    def list_notes(self) -> list[str]:
        """Returns warnings about the workers, for the run's notes."""


class InProcessExecutor:
    """The executor that uses this machine. It keeps decoded video in `cache_directory`."""

    def __init__(
        self,
        agent: Agent | None,
        timeout: float | None,
        parallelism: int,
        cache_directory: Path,
        metrics: Iterable[Metric] = (),
    ) -> None:
        self.video_preprocessor = VideoPreprocessor(cache_directory)
        self._agent, self._timeout, self._cache_directory = agent, timeout, cache_directory
        concurrency = max(parallelism, CUSTOM_METRIC_CONCURRENCY)
        self._custom_runner = IsolatingMetricRunner(concurrency, timeout or TURN_TIMEOUT, metrics)

    async def tag_case(self, case: Case) -> Case:
        return await add_condition_tags(case, self._cache_directory)

    async def run_agent(self, case: Case, simulator: Simulator | None, models: ModelPool) -> tuple[Case, bool]:
        assert self._agent is not None
        # `fault` is set by `tag_case` for a damaged video, or by an earlier attempt that is now retried.
        if case.fault and (await self.tag_case(replace(case, fault=None))).fault:
            return case, False
        run = self._agent.run_case if isinstance(self._agent, WorkerAgent) else partial(run_attempt, self._agent)
        trace = await run(case, simulator, models, self._timeout)
        return trace, not trace.fault

    async def compute_scores(
        self, case: Case, metrics: Sequence[Metric], verdicts: Mapping[str, Sequence[Verdict]]
    ) -> dict[str, Score]:
        return await measure_case(case, metrics, verdicts, self._custom_runner)

    def list_notes(self) -> list[str]:
        return self._agent.list_notes() if isinstance(self._agent, WorkerAgent) else []

    async def aclose(self) -> None:
        await self._custom_runner.close()


def open_in_process_executor(job: Job, cache_directory: Path) -> AbstractAsyncContextManager[Executor]:
    if isinstance(job.agent, WorkerAgent):
        job.agent.set_case_count(sum(not entry.answered for entry in job.entries))
    metrics = chain.from_iterable(job.metrics.values())
    return aclosing(InProcessExecutor(job.agent, job.plan.timeout, job.parallelism, cache_directory, metrics))


_EXECUTORS = Registry[Callable[[Job, Path], AbstractAsyncContextManager[Executor]]](
    None,
    {
        "local": PluginSpec(f"{__name__}:open_in_process_executor"),
        "ray": PluginSpec("shinsa.integrations.ray.payload:open_ray_executor"),
    },
)


def open_executor(job: Job, cache_directory: Path) -> AbstractAsyncContextManager[Executor]:
    """Starts the executor that `job.executor` names. Raises InputError for an unknown name."""
    if job.executor not in _EXECUTORS:
        raise InputError(
            Message(t"The executor is {' or '.join(map(repr, _EXECUTORS.list_names()))}, not {job.executor!r}.")
        )
    return _EXECUTORS.get_plugin(job.executor)(job, cache_directory)

"""The executor that runs tasks on Ray workers, and replaces workers that die."""

import asyncio
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import ray
from msgspec.structs import replace

from shinsa.agents.runner import TURN_TIMEOUT, build_failed_trace, format_timeout
from shinsa.core import Case, InputError, ModelError, ModelSpec, RunStopped, Score, ShinsaError, Simulator, Verdict
from shinsa.engine.execution.conditions import list_untagged_videos
from shinsa.engine.execution.executor import InProcessExecutor
from shinsa.engine.plan.job import Job
from shinsa.integrations.ray.handle import WorkerHandle, WorkerLostError, serialize_arguments
from shinsa.integrations.ray.mirror import RayWorkerSetup
from shinsa.judge import video_input
from shinsa.metrics import custom_service
from shinsa.metrics.base import Metric
from shinsa.models.pool import ModelPool
from shinsa.models.prompt import Prompt, Reply

START_TIMEOUT_SECONDS = 300
"""How long a task waits for a ready worker."""
MAX_TRIES = 3
"""The number of worker deaths after which a task, or a worker start, is no longer retried."""
LOST_CASE_MESSAGE = (
    "The Ray worker died during this case. Its tools may have run already, so it was not run again. "
    "`shinsa resume` runs it again."
)
UNRESPONSIVE_NOTE = "A Ray worker was unresponsive until the timeout. Each of its tasks was run again alone."
LOST_TASK_MESSAGE = f"{MAX_TRIES} Ray workers died while running this task, possibly out of memory."


class _RemoteVideoPreprocessor(video_input.VideoPreprocessor):
    def __init__(self, executor: RayExecutor) -> None:
        self._executor = executor

    async def convert_videos(self, prompt: Prompt, *, native: bool) -> Prompt:
        try:
            preprocessed: Prompt = await self._executor.submit_decode_task("preprocess_video", prompt, native)
        except WorkerLostError:
            raise ModelError(f"The judge cannot be shown the video. {LOST_TASK_MESSAGE}") from None
        return preprocessed


class RayExecutor(InProcessExecutor):
    """Runs tasks on a connected Ray cluster. `withheld_variables` names provider variables that workers lack."""

    def __init__(
        self,
        job: Job,
        cache_directory: Path,
        setup: RayWorkerSetup,
        worker_count: int,
        withheld_variables: Sequence[str],
    ) -> None:
        super().__init__(job.agent, setup.timeout, setup.parallelism, cache_directory)
        # Workers have the metrics already, so a task names each by its suite and key.
        self._metric_ids = {
            id(metric): (suite, metric.key) for suite, suite_metrics in job.metrics.items() for metric in suite_metrics
        }
        self.video_preprocessor = _RemoteVideoPreprocessor(self)
        self._setup = setup
        self._worker_count = worker_count
        self._withheld_variables = withheld_variables
        self._handles: list[WorkerHandle] = []
        self._handles_changed = asyncio.Event()
        self._decode_semaphore = asyncio.Semaphore(worker_count * video_input.MAX_CONCURRENT_DECODES)
        self._start_error = ""
        self._death_count = 0
        self._worker_notes: set[str] = set()
        self._timeout_seconds = setup.timeout or TURN_TIMEOUT

    async def __aenter__(self) -> Self:
        """Returns once one worker is ready. The others join as the cluster schedules them."""
        self._setup_ref = ray.put(self._setup)
        self._supervisors = [asyncio.create_task(self._supervise_worker()) for _ in range(self._worker_count)]
        try:
            await self._wait_for_workers()
        except BaseException as error:
            await self.__aexit__()
            if isinstance(error, RunStopped):
                raise InputError(str(error)) from None
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        for supervisor in self._supervisors:
            supervisor.cancel()
        await asyncio.gather(*self._supervisors, return_exceptions=True)

    async def tag_case(self, case: Case) -> Case:
        try:
            tagged: Case = await self.submit_decode_task("tag_case", case) if list_untagged_videos(case) else case
        except WorkerLostError:
            return case
        return case if tagged.tags == case.tags else tagged

    async def run_agent(self, case: Case, simulator: Simulator | None, models: ModelPool) -> tuple[Case, bool]:
        if self._setup.agent is None:
            return await super().run_agent(case, simulator, models)
        self._models = models
        try:
            trace, is_final, notes = await self._submit_task("run_agent", case, simulator, at_most_once=True)
        except WorkerLostError as error:
            if error.has_timed_out:
                return build_failed_trace(case, format_timeout(self._timeout_seconds)), True
            message = LOST_CASE_MESSAGE if error.may_have_started else LOST_TASK_MESSAGE
            return replace(case, error=None, fault=message), False
        self._worker_notes.update(notes)
        self._check_withheld_variables(trace.error or "")
        return trace, is_final

    async def compute_scores(
        self, case: Case, metrics: Sequence[Metric], verdicts: Mapping[str, Sequence[Verdict]]
    ) -> dict[str, Score]:
        metric_ids = [self._metric_ids[id(metric)] for metric in metrics]
        try:
            scores: dict[str, Score] = await self._submit_task("compute_scores", case, metric_ids, verdicts)
        except WorkerLostError as error:
            if not error.has_timed_out:
                return {key: Score.error(LOST_TASK_MESSAGE) for key in verdicts}
            if len(metrics) == 1:
                return {metrics[0].key: Score.error(custom_service.format_timeout(self._timeout_seconds))}
            scores = {}
            for metric in metrics:  # Separately, so that only the metric that timed out has an error.
                scores |= await self.compute_scores(case, [metric], {metric.key: verdicts[metric.key]})
        return scores

    async def submit_decode_task(self, name: str, *arguments: Any) -> Any:
        async with self._decode_semaphore:
            return await self._submit_task(name, *arguments)

    def list_notes(self) -> list[str]:
        notes = [f"{self._death_count} Ray worker(s) died during the run."] if self._death_count else []
        if self._start_error:
            notes.append(f"A Ray worker could not start. {self._start_error}")
        return [*notes, *sorted(self._worker_notes)]

    def _check_withheld_variables(self, error: str) -> None:
        """Raises RunStopped if `error` is due to a variable that a library reads, which no scan of the code finds."""
        names = [name for name in self._withheld_variables if name in error]
        if "No API key was provided" in error:
            names += [name for name in self._withheld_variables if name in ("GOOGLE_API_KEY", "GEMINI_API_KEY")]
        if names:
            raise RunStopped(f"Ray workers were not given {names[0]}. Add it to SHINSA_RAY_ENV, and resume. {error}")

    async def _submit_task(self, name: str, *arguments: Any, at_most_once: bool = False) -> Any:
        """Runs a task, retrying if its worker dies. With `at_most_once`, not if the task may have started.

        As in a local run, the tasks of a worker that timed out run again, each alone, to find the one that caused it.
        """
        payload, media = serialize_arguments(arguments)
        remaining_tries, is_exclusive = MAX_TRIES, False
        while True:
            # Media is sent again only when the workers that hold it are clearly busier.
            handle = min(
                # A task that has reserved a worker may be waiting for this video.
                await self._wait_for_workers(ignores_reservations=name == "preprocess_video"),
                key=lambda candidate: candidate.active_task_count - 1.5 * (media.keys() <= candidate.media.keys()),
            )
            try:
                handle.is_exclusive |= is_exclusive
                while is_exclusive and handle.active_task_count:
                    await self._handles_changed.wait()
                was_idle, task_count = not handle.active_task_count, handle.total_task_count + 1
                return await handle.execute_task(name, payload, media, at_most_once=at_most_once)
            except WorkerLostError as error:
                if error.has_timed_out:
                    if is_exclusive or (was_idle and handle.total_task_count == task_count):
                        raise
                    is_exclusive = True
                    self._worker_notes.add(UNRESPONSIVE_NOTE)
                    continue
                remaining_tries -= 1
                if not remaining_tries or (at_most_once and error.may_have_started):
                    raise
            finally:
                if is_exclusive:
                    handle.is_exclusive = False
                self._notify_waiters()

    def _notify_waiters(self) -> None:
        self._handles_changed.set()
        self._handles_changed.clear()

    async def _wait_for_workers(self, *, ignores_reservations: bool = False) -> list[WorkerHandle]:
        while True:
            ready = [handle for handle in self._handles if handle.is_ready and not handle.is_lost]
            if available := [handle for handle in ready if ignores_reservations or not handle.is_exclusive]:
                return available
            # A start error would also occur on the workers that are still waiting for a CPU.
            if self._start_error and not any(handle.is_scheduled and not handle.is_lost for handle in self._handles):
                raise RunStopped(f"No Ray worker could start. {self._start_error}")
            try:
                async with asyncio.timeout(None if ready else START_TIMEOUT_SECONDS):
                    await self._handles_changed.wait()
            except TimeoutError:
                raise RunStopped(
                    f"No Ray worker was ready within {START_TIMEOUT_SECONDS} s. Each needs a free CPU."
                ) from None

    async def _supervise_worker(self) -> None:
        """Keeps one worker running, until its replacements fail to start."""
        failure_count = 0
        while failure_count < MAX_TRIES:
            self._handles.append(handle := WorkerHandle(self._generate))
            try:
                await handle.start(self._setup_ref)
                failure_count = 0
                self._notify_waiters()
                await asyncio.gather(handle.serve_model_calls(), handle.enforce_timeout(self._timeout_seconds))
                self._death_count += 1
            except ShinsaError as error:
                # A worker death may be transient. An error in loading the agent is not.
                failure_count = failure_count + 1 if isinstance(error, WorkerLostError) else MAX_TRIES
                if failure_count == MAX_TRIES:
                    self._start_error = str(error)
            finally:
                self._handles.remove(handle)
                self._notify_waiters()
                await handle.close()

    async def _generate(self, spec: ModelSpec, *arguments: Any) -> Reply:
        return await self._models.get(spec).generate(*arguments)

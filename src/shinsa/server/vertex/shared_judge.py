"""The judge of the synchronous Vertex routes."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from typing import Self

from starlette.exceptions import HTTPException

from shinsa.api.scoring import Resources, RunContext, assign_judges, score_recorded_case
from shinsa.core import Case, InputError, ModelError, RunStopped, Score
from shinsa.judge.options import JudgeOptions
from shinsa.metrics.base import Metric
from shinsa.server.context import Context
from shinsa.server.jobs.loops import SideLoop
from shinsa.server.jobs.validation import NO_JUDGE_MESSAGE


class SharedJudge:
    """Runs judge calls from all requests with one concurrency limit, cache and rubric store."""

    def __init__(self, context: Context) -> None:
        self._resources = Resources(context.store)
        self._judge = context.settings.judge
        self._run_context = self._create_run_context()
        self._exit_stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        self._loop = await self._exit_stack.enter_async_context(SideLoop())
        self._exit_stack.push_async_callback(self._loop.run, self._close)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exit_stack.aclose()

    @property
    def judge(self) -> JudgeOptions:
        if not self._judge:
            raise InputError(NO_JUDGE_MESSAGE)
        return JudgeOptions(judge_model=self._judge)

    def assign_judge(self, metric: Metric) -> None:
        if metric.list_required_judges():
            assign_judges([metric], self.judge)

    async def run_operation[T](self, operation: Callable[[RunContext], Awaitable[T]]) -> T:
        """Runs `operation` on the scoring loop.

        A stopped context is replaced, so the next request retries the judge.
        """

        async def run_with_recovery() -> T:
            context = self._run_context
            is_stopped = False
            try:
                return await operation(context)
            except (ModelError, RunStopped) as error:
                is_stopped = isinstance(error, RunStopped)
                raise HTTPException(424, f"The judge failed: {error}") from None
            finally:
                if (is_stopped or context.sampler.stop_error) and context is self._run_context:
                    self._run_context = self._create_run_context()
                    await context.models.close()

        return await self._loop.run(run_with_recovery)

    async def score(self, cases: Sequence[Case], metric: Metric) -> list[Score]:
        self.assign_judge(metric)

        async def score_cases(context: RunContext) -> list[Score]:
            return [await score_recorded_case(case, metric, context) for case in cases]

        return await self.run_operation(score_cases)

    def _create_run_context(self) -> RunContext:
        return RunContext(self._resources, "vertex")

    async def _close(self) -> None:
        await self._resources.queues.close()
        await self._run_context.models.close()

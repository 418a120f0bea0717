"""Runs a custom metric in a worker process if it needs environment variables that this process must not have."""

import asyncio
from collections.abc import Iterable

from shinsa.core import Case, InputError, Message, RunStopped, Score, ShinsaError
from shinsa.core.messages import get_error_message
from shinsa.core.variables import get_run_variables
from shinsa.engine.scoring import CustomMetricRunner
from shinsa.metrics.base import Metric
from shinsa.metrics.custom import MetricSource, UserMetric
from shinsa.metrics.custom_service import format_timeout
from shinsa.workers.pool import WorkerPool, submit
from shinsa.workers.setup import WorkerSetup
from shinsa.workers.worker import Request, WorkerTimedOut


class IsolatingMetricRunner(CustomMetricRunner):
    """Keeps one pool of workers for each directory of metrics."""

    def __init__(self, max_concurrency: int, timeout_seconds: float, metrics: Iterable[Metric]) -> None:
        super().__init__(max_concurrency, timeout_seconds)
        self._metrics = [metric for metric in metrics if isinstance(metric, UserMetric)]
        self._pools: dict[MetricSource, WorkerPool] = {}

    async def run(self, metric: UserMetric, case: Case) -> Score:
        source, variables = metric.source, dict(get_run_variables())
        if source is None or not (variables or source.scope.has_set_variables):
            return await super().run(metric, case)
        if source not in self._pools:
            arguments = [item.function for item in self._metrics if item.source == source], source.search
            factory = "shinsa.metrics.custom_service:MetricService"
            self._pools[source] = WorkerPool(WorkerSetup(factory, arguments, variables, [*source.scope.directories]))
        timeout = self._timeout_seconds
        options = metric.model_dump(exclude_none=True)
        request = Request("score_case", (metric.name, metric.function, options, case, timeout), timeout)
        timeout_score = Score.error(format_timeout(timeout))
        try:
            async with self._semaphore:
                coroutine = self._pools[source].run(request, lambda score: (score == timeout_score, False))
                score: Score = await asyncio.wrap_future(submit(coroutine))
        except WorkerTimedOut:
            return timeout_score
        except RunStopped:
            raise
        except ShinsaError as error:
            return Score.error(
                get_error_message(error) if isinstance(error, InputError) else Message(t"The metric's process {error}.")
            )
        return score

    async def close(self) -> None:
        await asyncio.gather(*(asyncio.wrap_future(submit(pool.close())) for pool in self._pools.values()))

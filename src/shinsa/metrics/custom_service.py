"""Scores cases with custom metrics inside a worker process."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from shinsa.core import Case, Message, Score
from shinsa.formats.imports import import_object
from shinsa.metrics.custom import UserMetric, build_function_metric


def format_timeout(timeout_seconds: float) -> str:
    return Message(t"The metric did not finish within {timeout_seconds:g} s.")


class MetricService:
    """See `WorkerSetup`."""

    description = None

    def __init__(self, functions: Sequence[str], search: Sequence[Path]) -> None:
        self._functions = {function: import_object(function, search) for function in functions}
        self._metrics: dict[str, UserMetric] = {}

    async def score_case(
        self, _call_parent: object, name: str, function: str, options: dict[str, Any], case: Case, timeout: float
    ) -> Score:
        if (key := repr((name, function, options))) not in self._metrics:
            self._metrics[key] = build_function_metric(name, self._functions[function], function, options)
        try:
            async with asyncio.timeout(timeout):
                return await self._metrics[key].run(case)
        except TimeoutError:
            return Score.error(format_timeout(timeout))

    async def close(self) -> None:
        """Does nothing: a metric has no hook for it."""

"""Runs coroutines concurrently without leaving any running after a failure."""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any


async def gather_or_cancel[T](coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Returns the results in order. The first exception cancels the other coroutines, and is raised ungrouped."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(coroutine) for coroutine in coroutines]
    except ExceptionGroup as errors:
        error = errors.exceptions[0]
    else:
        return [task.result() for task in tasks]
    raise error

"""Opens the store and the rate limits once for all the operations in a block."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from contextvars import ContextVar

from shinsa.api.sync import run_blocking
from shinsa.engine.context import Resources
from shinsa.store import Store

_current = ContextVar[Resources | None]("shinsa_resources", default=None)
_loops: dict[Resources, asyncio.AbstractEventLoop] = {}
"""The open resources. A task or thread can inherit `_current` and outlive the block, or run another loop."""


@asynccontextmanager
async def open_resources(store: Store | None = None) -> AsyncIterator[Resources]:
    """Makes the operations inside the block share one store and each model's rate limit. Each keeps its own budget.

    A nested block uses the outer one's resources. `store` is an open store to use in place of the default one, and is
    left open. Raises StoreError if the store cannot be opened.
    """
    current = _current.get()
    loop = asyncio.get_running_loop()
    if current and _loops.get(current) is loop and store in (None, current.store):
        yield current
        return
    with nullcontext(store) if store else await run_blocking(Store) as opened_store:
        async with Resources(opened_store) as resources:
            _loops[resources] = loop
            _current.set(resources)
            try:
                yield resources
            finally:
                del _loops[resources]
                _current.set(current)


def open_store() -> AbstractContextManager[Store]:
    """For blocking code: returns the store of the enclosing `open_resources` block, or else opens the default one."""
    current = _current.get()
    return nullcontext(current.store) if current and current in _loops else Store()

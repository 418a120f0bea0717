"""The models of one run, with the run's budget."""

from collections.abc import Callable

import msgspec

from shinsa.core import ModelSpec, Spend
from shinsa.models.cost import Budget
from shinsa.models.endpoints import Endpoint
from shinsa.models.limits.queue import QueueKey, RequestQueue, SharedQueues
from shinsa.models.limits.timeouts import Timing
from shinsa.models.model import Model

__all__ = ["Model", "ModelPool", "SharedQueues"]


class ModelPool:
    """The models of one run. It belongs to one event loop.

    `spent` is the cost of earlier parts of the run, in US dollars. Pools with the same `shared_queues` share rate
    limits and health monitors, and the creator of `shared_queues` closes it.
    """

    def __init__(
        self,
        max_cost: float | None = None,
        spent: float = 0.0,
        on_spend: Callable[[list[Spend]], None] | None = None,
        timing: Timing | None = None,
        shared_queues: SharedQueues | None = None,
    ) -> None:
        self.budget = Budget(max_cost, spent)
        self.on_spend = on_spend
        self.notes: list[str] = []
        """Differences between the user's model options and the calls that were made, for the run's report."""
        self._shared_queues = shared_queues or SharedQueues(timing)
        self._owns_queues = shared_queues is None
        self._queues: dict[QueueKey, RequestQueue] = {}
        self._models: dict[bytes, Model] = {}

    def get(self, spec: ModelSpec) -> Model:
        key = msgspec.json.encode(spec, order="sorted")
        if key not in self._models:
            self._models[key] = Model(spec, self)
        return self._models[key]

    def get_queue(self, spec: ModelSpec, endpoint: Endpoint) -> RequestQueue:
        """Specs that differ only in their settings share a queue, under the lowest of their concurrency limits."""
        key = (endpoint.url, endpoint.model, endpoint.key)
        if key not in self._queues:
            self._queues[key] = self._shared_queues.get_queue(key, spec, endpoint)
        if spec.max_concurrency:
            self._queues[key].limiter.lower_maximum(spec.max_concurrency)
        if spec.retry_timeout is not None:
            self._queues[key].health.retry_timeout = spec.retry_timeout
        return self._queues[key]

    async def close(self) -> None:
        if self._owns_queues:
            await self._shared_queues.close()
        for model in self._models.values():
            await model.close()

"""A worker's models. Calls go to the parent, which holds the API keys, the rate limits and the run's budget."""

from collections.abc import Awaitable, Callable, Mapping

from shinsa.core import ModelSpec
from shinsa.models.pool import Model, ModelPool
from shinsa.models.prompt import Prompt, Reply

type Generate = Callable[..., Awaitable[Reply]]
"""Takes a ModelSpec and the arguments of `Model.generate`."""


class _ProxyModel(Model):
    def __init__(self, spec: ModelSpec, models: ModelPool, generate: Generate) -> None:
        super().__init__(spec, models)
        self._generate = generate

    def check(self) -> None:
        """Does nothing: the parent checks the model."""

    async def generate(self, prompt: Prompt, samples: int = 1, purposes: Mapping[str, float] | None = None) -> Reply:
        return await self._generate(self.spec, prompt, samples, purposes)


class ProxyModelPool(ModelPool):
    """A pool whose models forward their calls to `generate`."""

    def __init__(self, generate: Generate) -> None:
        super().__init__()
        self._generate = generate

    def get(self, spec: ModelSpec) -> Model:
        return _ProxyModel(spec, self, self._generate)

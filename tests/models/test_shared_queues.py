import asyncio

from support.model_server import ModelServer

from shinsa.core import ModelSpec, Price
from shinsa.models.endpoints import resolve_endpoint
from shinsa.models.pool import ModelPool, SharedQueues
from shinsa.models.prompt import Prompt


def test_pools_share_a_queue_but_not_a_budget():
    async def run_pools(spec):
        queues, spends = SharedQueues(), []
        first = ModelPool(on_spend=spends.extend, shared_queues=queues)
        second = ModelPool(shared_queues=queues)
        await second.get(spec).generate(Prompt("", ["Hello."]))
        await second.close()
        assert second.budget.spent > 0
        assert (first.budget.spent, spends) == (0, [])
        await first.get(spec).generate(Prompt("", ["Hello."]))
        assert len(spends) == 1
        assert first.get_queue(spec, resolve_endpoint(spec)) is second.get_queue(spec, resolve_endpoint(spec))
        await first.close()
        await queues.close()

    with ModelServer() as server:
        asyncio.run(run_pools(ModelSpec("openai/scripted", base_url=server.url, price=Price(1, 1))))


def test_stopped_queue_stays_stopped_only_for_pools_that_used_it():
    spec, queues = ModelSpec("ollama/scripted"), SharedQueues()
    first, second = ModelPool(shared_queues=queues), ModelPool(shared_queues=queues)
    first.get_queue(spec, resolve_endpoint(spec)).stop("is down")
    assert not second.get_queue(spec, resolve_endpoint(spec)).is_stopped
    assert first.get_queue(spec, resolve_endpoint(spec)).is_stopped

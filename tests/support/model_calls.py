"""Calls a scripted server through a `ModelPool`, with short backoffs."""

import asyncio
from dataclasses import replace

from shinsa.core import ModelSpec
from shinsa.models.limits.timeouts import Timing
from shinsa.models.pool import ModelPool
from shinsa.models.prompt import Prompt

SCHEMA = {
    "type": "object",
    "properties": {"reason": {"type": "string"}, "verdict": {"type": "string", "enum": ["yes", "no"]}},
    "required": ["reason", "verdict"],
}
VERDICT = {"reason": "Scripted text.", "verdict": "yes"}
QUESTION = Prompt("Judge the answer.", ["東京は晴れです。"], SCHEMA)
CHAT = Prompt("", ["Hello"])

FAST_TIMING = Timing(first_reply_wait=30, backoff=0.002, max_backoff=0.02, poll_interval=0.01)
"""Backoffs are short but timeouts are long, so that machine load does not change outcomes."""


def build_timing(**changes):
    return replace(FAST_TIMING, **changes)


class ModelCaller:
    """Calls one model. `spends` collects the reported usage, and `model` is the model of the last call."""

    def __init__(self, server, name="openai/judge", timing=FAST_TIMING, max_cost=None, spent=0.0, **spec):
        self.spec = ModelSpec(name, **{"base_url": server and server.url, **spec})
        self.spends = []
        self._options = {"max_cost": max_cost, "spent": spent, "on_spend": self.spends.extend, "timing": timing}

    def run(self, operation):
        async def main():
            models = ModelPool(**self._options)
            self.model = models.get(self.spec)
            try:
                async with asyncio.timeout(60):
                    return await operation(self.model)
            finally:
                await models.close()

        return asyncio.run(main())

    def ask(self, prompt=QUESTION, samples=1):
        return self.run(lambda model: model.generate(prompt, samples, {"metric": 1}))

    def ask_concurrently(self, prompts, samples=1):
        """Sends `prompts` concurrently, and returns each reply or error."""
        calls = lambda model: (model.generate(prompt, samples, {"metric": 1}) for prompt in prompts)  # noqa: E731
        return self.run(lambda model: asyncio.gather(*calls(model), return_exceptions=True))

    def ask_sequentially(self, prompts, samples=1):
        """Sends `prompts` sequentially."""

        async def operation(model):
            return [await model.generate(prompt, samples, {"metric": 1}) for prompt in prompts]

        return self.run(operation)

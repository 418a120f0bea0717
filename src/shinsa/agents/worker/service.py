"""The worker's side: loads the agent, and runs the parent's requests."""

import inspect
import os
import pickle
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from shinsa.agents.adk_evaluators import list_adk_evaluators
from shinsa.agents.base import Agent
from shinsa.agents.loader import AGENT_LOADERS, import_agent
from shinsa.agents.redaction import redact_trace
from shinsa.agents.runner import run_attempt
from shinsa.core import AgentInfo, Case, Edit, Simulator
from shinsa.core.secrets import register_secrets

if TYPE_CHECKING:
    from shinsa.agents.worker.models import Generate

_DESCRIBED_ATTRIBUTES = ("name", "reference", "spec", "directory", "max_parallel", "edits", "is_in_process")


class AgentService:
    """See `WorkerSetup`. `loaders` are the pickled agent loaders that the parent registered in code."""

    def __init__(self, target: str, options: dict[str, Any], loaders: dict[str, bytes]) -> None:
        for name, loader in loaders.items():
            AGENT_LOADERS.register_plugin(name, pickle.loads(loader))
        self._variable_count = len(os.environ)
        try:
            self._agent = import_agent(target, **options)
        finally:
            self._register_new_secrets()
        self._edited_agents: dict[str, Agent] = {}
        self.description = {name: getattr(self._agent, name) for name in _DESCRIBED_ATTRIBUTES}
        self.description["adk_evaluators"] = {
            name: (f"{inspect.getfile(evaluator)}:{evaluator.__qualname__}", info)
            for name, (evaluator, info) in list_adk_evaluators().items()
        }

    async def validate_case(self, _generate: Generate, case: Case) -> None:
        self._agent.validate_case(case)

    async def describe(self, _generate: Generate, edits: Sequence[Edit]) -> list[AgentInfo]:
        return await self._get_agent(edits).describe()

    async def run_case(
        self, generate: Generate, edits: Sequence[Edit], case: Case, simulator: Simulator | None, timeout: float
    ) -> Case:
        models = None
        # Most cases call none of the run's models, and importing the model clients would slow each worker's start.
        if case.scenario or getattr(self._agent, "shared_resources_agent", None):
            from shinsa.agents.worker.models import ProxyModelPool

            models = ProxyModelPool(generate)
        trace = await run_attempt(self._get_agent(edits), case, simulator, models, timeout)
        self._register_new_secrets()
        return redact_trace(trace)

    async def close(self) -> None:
        await self._agent.close()

    def _register_new_secrets(self) -> None:
        """Registers the variables that the agent has set, as `load_dotenv(".env.local")` does. The parent has none."""
        if len(os.environ) != self._variable_count:
            self._variable_count = len(os.environ)
            register_secrets(os.environ)

    def _get_agent(self, edits: Sequence[Edit]) -> Agent:
        if edits and repr(edits) not in self._edited_agents:
            self._edited_agents[repr(edits)] = self._agent.copy_with_edits(edits)
        return self._edited_agents.get(repr(edits), self._agent)

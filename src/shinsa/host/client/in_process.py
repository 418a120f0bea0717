"""The client of a run inside the server."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from shinsa.core.hosting import Deployment, EvalTurn, EvalTurnResult
from shinsa.host.client.deployed_agent import HostClient
from shinsa.host.event_loops import run_on_loop


@dataclass(frozen=True)
class InProcessClient:
    """Forwards calls from any event loop to `host`, which runs on `loop`."""

    host: HostClient
    loop: asyncio.AbstractEventLoop

    async def query(self, agent: str, method: str, arguments: Mapping[str, Any]) -> Any:
        return await run_on_loop(self.loop, lambda: self.host.query(agent, method, arguments))

    async def run_eval_turn(self, agent: str, turn: EvalTurn) -> EvalTurnResult:
        return await run_on_loop(self.loop, lambda: self.host.run_eval_turn(agent, turn))

    async def fetch_deployment(self, agent: str) -> Deployment:
        return await run_on_loop(self.loop, lambda: self.host.fetch_deployment(agent))

    async def disconnect(self) -> None:
        """Does nothing, because it has no connection."""

"""The operations on deployed agents. The `agent` parameter is always a deployment id or name."""

import asyncio
import itertools
import re
import secrets
import shutil
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from copy import copy
from typing import Any, Self

from shinsa.core import InputError, Message, suggest_name
from shinsa.core.hosting import (
    CallFailed,
    Conflict,
    Deployment,
    DeploySettings,
    EvalTurn,
    EvalTurnResult,
    Load,
    MissingVariable,
    NotFound,
    Source,
    Trace,
)
from shinsa.host.client.deployed_agent import DeployedAgent, check_reset_permission
from shinsa.host.client.in_process import InProcessClient
from shinsa.host.controller import DeploymentController
from shinsa.host.environments import Environments
from shinsa.host.methods import Conversations
from shinsa.host.pool.instances import InstanceConfig
from shinsa.host.pool.launcher import Launcher, LocalLauncher
from shinsa.host.pool.logs import Log
from shinsa.host.requests import AgentRequest, check_revision
from shinsa.host.services import Services
from shinsa.host.state.memories import MemoryService
from shinsa.host.state.sessions import SessionService
from shinsa.host.state.store_thread import StoreThread
from shinsa.host.state.traces import TraceService
from shinsa.store import Store

__all__ = ["Host", "Source"]

MAINTENANCE_INTERVAL_SECONDS = 0.5
_TICKS_PER_HOUR = int(3600 / MAINTENANCE_INTERVAL_SECONDS)
_NAME_PATTERN = re.compile(r"\w[\w.-]{0,62}")


class Host:
    """Manages deployed agents on one event loop. Raises InputError and the errors of `shinsa.core.hosting`."""

    def __init__(
        self,
        store: Store,
        *,
        judge: str | None = None,
        model_map: Mapping[str, str] | None = None,
        otlp_endpoint: str | None = None,
        launcher: Launcher | None = None,
    ) -> None:
        """Without a `launcher`, instances run on this machine."""
        self._agents_directory = store.directory / "agents"
        self._store_thread = StoreThread(store)
        self._controllers: dict[str, DeploymentController] = {}
        self.sessions = SessionService(self._store_thread, self.get, self._agents_directory)
        self.memories = MemoryService(self._store_thread, self._get_deployment_id, self.sessions, judge)
        self.traces = TraceService(self._store_thread, self._get_deployment_id, self._controllers, otlp_endpoint)
        self._services = Services(
            self._store_thread, self.sessions, self.memories, model_map or {}, self._agents_directory
        )
        self._launcher = launcher or LocalLauncher(Environments(store.directory / "environments"))

    async def __aenter__(self) -> Self:
        self._agents_directory.mkdir(mode=0o700, exist_ok=True)
        for deployment in await self._store_thread.submit(self._store_thread.store.deployments.list_all):
            self._create_controller(deployment)
        self._maintenance_task = asyncio.create_task(self._run_maintenance())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._maintenance_task.cancel()
        await asyncio.gather(
            *(controller.close("The server is stopping.") for controller in self._controllers.values())
        )
        await self.sessions.events.flush()
        await self.traces.close()
        await self._store_thread.submit(lambda: None)  # Waits for the operations that no caller awaits.

    def list_deployments(self) -> list[Deployment]:
        return [controller.deployment for controller in self._controllers.values()]

    def get(self, agent: str) -> Deployment:
        return self._get_controller(agent).deployment

    def get_load(self, agent: str) -> Load:
        """Returns the agent's current instances and queue."""
        return self._get_controller(agent).pool.get_load()

    def read_logs(self, agent: str) -> str:
        """Returns the tail of the output of the agent's instances."""
        return self._get_controller(agent).log.read_tail()

    def render_prometheus(self) -> bytes:
        return self.traces.prometheus.render(
            {deployment.name: self.get_load(deployment.id) for deployment in self.list_deployments()}
        )

    async def create(self, name: str, annotations: Mapping[str, Any] | None = None) -> Deployment:
        """Creates a deployment with no revision. `name` is sanitized, and gets a numeric suffix if it is in use."""
        used_names = {deployment.name for deployment in self.list_deployments()}
        stem = name if _NAME_PATTERN.fullmatch(name) else re.sub(r"[^\w.-]+", "-", name).strip(".-")[:56] or "agent"
        names = itertools.chain([stem], (f"{stem[:56]}-{number}" for number in itertools.count(2)))
        # Google's clients expect an id of digits.
        deployment_id = str(10**17 + secrets.randbelow(9 * 10**17))
        now = time.time()
        unique_name = next(candidate for candidate in names if candidate not in used_names)
        controller = self._create_controller(
            Deployment(deployment_id, unique_name, created=now, updated=now, annotations=dict(annotations or {}))
        )
        await controller.save()
        return controller.deployment

    async def annotate(self, agent: str, annotations: Mapping[str, Any]) -> Deployment:
        controller = self._get_controller(agent)
        controller.deployment.annotations |= annotations
        await controller.save()
        return controller.deployment

    async def deploy(
        self,
        name: str,
        source: Source | None,
        settings: DeploySettings | None,
        env_vars: Mapping[str, str] | None = None,
    ) -> Deployment:
        """Updates the agent of that name, or creates it."""
        if not _NAME_PATTERN.fullmatch(name):
            raise InputError(
                Message(t"An agent's name must have 1 to 63 letters, digits, _ . or -; got {name[:80]!r}.")
            )
        if any(name in (existing.id, existing.name) for existing in self.list_deployments()):
            return await self.update(name, source, settings, env_vars)
        deployment = await self.create(name)
        try:
            return await self.update(deployment.id, source, settings, env_vars)
        except InputError:
            if not deployment.revisions:
                await self.delete(deployment.id)
            raise

    async def update(
        self,
        agent: str,
        source: Source | None = None,
        settings: DeploySettings | None = None,
        env_vars: Mapping[str, str] | None = None,
    ) -> Deployment:
        """Creates a revision and waits until it serves, or raises DeployFailed. A None argument keeps its value."""
        controller = self._get_controller(agent)
        await controller.update(source, settings, env_vars)
        return controller.deployment

    async def rollback(self, agent: str, revision: int | None = None) -> Deployment:
        """Serves `revision` again. The default is the revision before the current one."""
        controller = self._get_controller(agent)
        await controller.rollback(revision)
        return controller.deployment

    async def delete(self, agent: str) -> None:
        """Deletes the agent with its code, variables, sessions, memories, artifacts and traces. Its runs are kept."""
        controller = self._controllers.pop(self._get_deployment_id(agent))
        await controller.close("The agent was deleted.")
        await self._store_thread.submit(self._store_thread.store.deployments.delete, controller.deployment.id)
        await asyncio.to_thread(shutil.rmtree, controller.pool.config.directory, ignore_errors=True)

    async def query(self, agent: str, method: str = "query", arguments: Mapping[str, Any] | None = None) -> Any:
        """Calls a class method, such as `create_session`, and returns its JSON value."""
        _, result = self._call_method(agent, method, arguments or {}, streaming=False)
        return [value async for value in result].pop() if isinstance(result, AsyncGenerator) else await result

    async def stream_query(
        self, agent: str, method: str = "stream_query", arguments: Mapping[str, Any] | None = None
    ) -> AsyncGenerator[Any]:
        """Yields a streaming method's JSON values: for `stream_query`, ADK events in snake_case."""
        _, values = self._call_method(agent, method, arguments or {}, streaming=True)
        async with aclosing(values):
            async for value in values:
                yield value

    async def run_eval_turn(self, agent: str, turn: EvalTurn) -> EvalTurnResult:
        """Runs one turn of an eval case. An agent failure is in the result; any other failure is raised."""
        request, values = self._call_method(agent, turn.method, turn.arguments, turn.method != "query", turn)
        result = EvalTurnResult()
        try:
            if isinstance(values, AsyncGenerator):
                async for value in values:
                    result.values.append(value)
            else:
                result.values.append(await values)
        except MissingVariable:
            raise
        except CallFailed as error:
            result.error, result.is_shared_crash = str(error), request.is_shared_crash
        result.seconds = request.agent_seconds
        return result

    def as_agent(self, agent: str) -> DeployedAgent:
        """Returns the deployment as an Agent, for a run inside the server on any event loop."""
        return DeployedAgent(self.get(agent), InProcessClient(self, self._maintenance_task.get_loop()))

    async def fetch_deployment(self, agent: str) -> Deployment:
        return copy(self.get(agent))

    async def disconnect(self) -> None:
        """Does nothing, because a run inside the server has no connection."""

    def _call_method(
        self, agent: str, method: str, arguments: Mapping[str, Any], streaming: bool, eval_turn: EvalTurn | None = None
    ) -> tuple[AgentRequest, Any]:
        """Returns the request, and a coroutine or generator that runs it."""
        controller = self._get_controller(agent)
        deployment, revision = controller.deployment, controller.pool.revision
        if not revision:
            raise Conflict(
                Message(t"{deployment.name} has no revision that serves. See: shinsa agents show {deployment.name}")
            )
        if eval_turn:
            check_revision(deployment, eval_turn, revision.number)
            check_reset_permission(deployment.name, revision)
        if method not in revision.methods:
            raise NotFound(
                Message(t"{deployment.name} has no method {method!r}.{suggest_name(method, revision.methods)}")
            )
        if revision.methods[method].endswith("stream") != streaming:
            hint = "does not stream: call it as a query" if streaming else "streams: call it as a streaming query"
            raise InputError(Message(t"{method} {hint}."))
        is_isolated = eval_turn and (eval_turn.is_isolated or revision.has_reset_data)
        pool = controller.eval_pool if is_isolated else controller.pool
        request = AgentRequest(deployment, pool, self.sessions, self.traces, method, eval_turn)
        if method not in revision.own_methods:
            return request, Conversations(deployment, self.sessions, self.memories, request).call(method, arguments)

        async def get_arguments(_: Trace) -> dict[str, Any]:
            return dict(arguments)

        session_id = arguments.get("session_id")
        session_key = (str(arguments.get("user_id")), str(session_id)) if session_id and "query" in method else None
        return request, request.stream_values(method, get_arguments, session_key)

    def _get_controller(self, agent: str) -> DeploymentController:
        name_matches = (controller for controller in self._controllers.values() if controller.deployment.name == agent)
        if match := self._controllers.get(agent) or next(name_matches, None):
            return match
        raise NotFound(
            Message(
                t"No agent is deployed as {agent!r}.{suggest_name(agent, (d.name for d in self.list_deployments()))}"
            )
        )

    def _get_deployment_id(self, agent: str) -> str:
        return self._get_controller(agent).deployment.id

    def _create_controller(self, deployment: Deployment) -> DeploymentController:
        directory = self._agents_directory / deployment.id
        directory.mkdir(mode=0o700, exist_ok=True)
        log = Log(directory / "instances.log")
        config = InstanceConfig(deployment.id, deployment.name, directory, self._launcher, self._services, log.write)
        self._controllers[deployment.id] = DeploymentController(deployment, config, log, self._store_thread)
        self._services.gateway.preload_clients()
        return self._controllers[deployment.id]

    async def _run_maintenance(self) -> None:
        for tick in itertools.count():
            for controller in tuple(self._controllers.values()):
                controller.pool.rebalance()
                controller.eval_pool.rebalance()
                for instance in (*controller.pool.instances, *controller.eval_pool.instances):
                    # Measuring scans every process on the machine, so without a limit it runs every tenth tick.
                    if instance.revision.settings.memory or not instance.memory_bytes or tick % 10 == 0:
                        await asyncio.to_thread(instance.measure_memory)
                        instance.enforce_memory_limit()
                if tick % _TICKS_PER_HOUR == 0:
                    self.traces.delete_expired(controller.deployment.id)
            await asyncio.sleep(MAINTENANCE_INTERVAL_SECONDS)

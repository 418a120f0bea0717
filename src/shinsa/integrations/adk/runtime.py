"""The runtime for a deployed ADK agent or App."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from pkgutil import resolve_name
from typing import Any

import msgspec
from google.adk.agents.run_config import RunConfig
from google.adk.artifacts.file_artifact_service import FileArtifactService
from google.adk.runners import Runner
from google.genai import types
from pydantic import ValidationError

from shinsa.agents.base import Agent
from shinsa.agents.stubs import Stubs
from shinsa.core import AgentInfo, Edit, InputError, Stub, Turn
from shinsa.core.options import format_validation_error
from shinsa.formats.messages.genai import add_event, finalize_events, write_events
from shinsa.host.instance.base import InvalidCallError, Runtime, RuntimeConfig
from shinsa.integrations.adk.agent import AdkAgent
from shinsa.integrations.adk.artifacts import (
    create_remote_artifact_service,
    load_versions,
    parse_artifacts,
    save_new_versions,
)
from shinsa.integrations.adk.compat import TOKEN_USAGE_LOGGER, use_sync_callable_runner
from shinsa.integrations.adk.hosted_models import map_models
from shinsa.integrations.adk.hosted_services import ServerMemory, ServerSessions, dump_model, isolate_case_artifacts
from shinsa.integrations.adk.inventory import AgentInventory
from shinsa.integrations.adk.trace_plugin import TracePlugin, dump_event

# A model that reports no tokens would fill the log with a warning for each call.
TOKEN_USAGE_LOGGER.setLevel(logging.ERROR)


class AdkRuntime(Runtime):
    """Runs an agent with ADK's Runner and the server's sessions, memory and models."""

    kind = "adk"

    def __init__(self, agent: Agent, config: RuntimeConfig) -> None:
        if not isinstance(agent, AdkAgent):
            raise InputError(f"{agent.name} cannot be deployed. Pass an ADK agent or App, an AdkApp or a function.")
        map_models(agent.root, config.model_map, config.channel)
        self._agent = agent
        self.sessions, self.memory = ServerSessions(config.channel), ServerMemory(config.channel)
        artifacts = (
            FileArtifactService(config.artifacts)
            if config.artifacts
            else create_remote_artifact_service(config.channel)
        )
        self.artifacts = isolate_case_artifacts(artifacts)
        # ADK would import this in the first turn, and block concurrent requests.
        resolve_name("google.adk.workflow:Workflow")
        self._runner = self._create_runner()

    async def describe(self) -> list[AgentInfo]:
        return (await AgentInventory.collect(self._agent.root, {})).agents

    async def close(self) -> None:
        await self._runner.close()

    async def invoke(self, method: str, arguments: dict[str, Any]) -> AsyncGenerator[Any]:
        session = arguments["session"]
        try:
            message = types.Content.model_validate(arguments["message"])
            run_config = RunConfig.model_validate(arguments["run_config"])
            artifacts = parse_artifacts(arguments["artifacts"] or [])
        except ValidationError as error:
            raise InvalidCallError(format_validation_error(error, "The request")) from None
        run_arguments = {
            "user_id": session["user_id"],
            "session_id": session["id"],
            "new_message": message,
            "state_delta": arguments["state_delta"] or None,
            "run_config": run_config,
        }
        stubs = msgspec.convert(arguments["stubs"], list[Stub])
        edits = msgspec.convert(arguments["edits"], list[Edit])
        scope = {"app_name": self._runner.app_name, "user_id": session["user_id"], "session_id": session["id"]}
        events = (
            self._run_traced(run_arguments, TracePlugin(Stubs(stubs), edits))
            if stubs or edits or session["isolated"]
            else self._runner.run_async(**run_arguments)
        )
        with (
            self.sessions.use_prefetched(session),
            use_sync_callable_runner(partial(self._agent.run_sync_tool, asyncio.Lock())),
        ):
            async with aclosing(events):
                await save_new_versions(self.artifacts, scope, artifacts)
                async for event in events:
                    value = event if isinstance(event, dict) else dump_model(event)
                    if arguments["artifacts"] is not None and (delta := value.get("actions", {}).get("artifact_delta")):
                        value["artifacts"] = await load_versions(self.artifacts, scope, delta)
                    yield value

    async def _run_traced(self, run_arguments: dict[str, Any], plugin: TracePlugin) -> AsyncGenerator[Any]:
        """Runs an eval case's turn, then yields an extra event with its nested calls and effective instructions."""
        turn = Turn()
        failure = None
        plugin.begin_turn(turn)
        try:
            async with aclosing(self._create_runner(plugin).run_async(**run_arguments)) as events:
                async for event in events:
                    add_event(turn, dump_event(event))
                    yield event
        except Exception as error:
            failure = error
        plugin.end_turn()
        finalize_events(turn)
        trace = {"events": write_events(turn), "agents": plugin.get_effective_agents([])}
        yield {"partial": True, "watched": trace | {"toolset_error": plugin.toolset_error}}
        if failure:
            raise failure

    def _create_runner(self, *plugins: TracePlugin) -> Runner:
        app = self._agent.app.model_copy(update={"plugins": [*plugins, *self._agent.app.plugins]})
        return Runner(
            app=app, session_service=self.sessions, memory_service=self.memory, artifact_service=self.artifacts
        )

"""The runtime for Vertex's AdkApp."""

from collections.abc import AsyncGenerator
from itertools import takewhile
from typing import Any

from google.adk.apps import App

from shinsa.host.instance.base import RuntimeConfig, is_adk_app
from shinsa.host.instance.objects import ObjectRuntime
from shinsa.integrations.adk.agent import AdkAgent
from shinsa.integrations.adk.compat import get_app_attributes
from shinsa.integrations.adk.runtime import AdkRuntime


class AdkAppRuntime(AdkRuntime):
    """Runs an AdkApp's agent with AdkRuntime, and the methods that a subclass defines with ObjectRuntime."""

    def __init__(self, adk_app: Any, config: RuntimeConfig) -> None:
        attributes = get_app_attributes(adk_app)
        app = attributes.get("app") or App.model_construct(
            name=attributes.get("app_name") or config.name,
            root_agent=attributes["agent"],
            plugins=attributes.get("plugins") or [],
        )
        super().__init__(AdkAgent(app), config)
        if subclasses := list(takewhile(lambda cls: not is_adk_app(cls), type(adk_app).__mro__)):
            attributes.update(
                session_service_builder=lambda: self.sessions,
                memory_service_builder=lambda: self.memory,
                artifact_service_builder=lambda: self.artifacts,
                instrumentor_builder=lambda _project: None,
                enable_tracing=None,
            )
            self._object_runtime = ObjectRuntime(adk_app)
            overridden_names = {name for cls in subclasses for name in vars(cls)}
            self.methods = {
                name: mode for name, mode in self._object_runtime.methods.items() if name in overridden_names
            }

    def invoke(self, method: str, arguments: dict[str, Any]) -> AsyncGenerator[Any]:
        if method in self.methods:
            return self._object_runtime.invoke(method, arguments)
        return super().invoke(method, arguments)

"""Selects the runtime for a deployed agent."""

import inspect
import pickle
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from shinsa.agents.functions.agent import FunctionAgent
from shinsa.agents.loader import find_target, import_agent
from shinsa.host.instance.base import ADK_APP_PACKAGES, PlainAdkApp, Runtime, RuntimeConfig, is_adk_app
from shinsa.host.instance.objects import ObjectRuntime, get_class_methods
from shinsa.plugins import PluginSpec, Registry

_ADK_RUNTIMES: Registry[Callable[[Any, RuntimeConfig], Runtime]] = Registry(
    None,
    {
        "agent": PluginSpec("shinsa.integrations.adk.runtime:AdkRuntime"),
        "app": PluginSpec("shinsa.integrations.adk.app_runtime:AdkAppRuntime"),
    },
)


class _Unpickler(pickle.Unpickler):
    has_replaced_class = False

    def find_class(self, module: str, name: str) -> Any:
        if name == "AdkApp" and module.startswith(ADK_APP_PACKAGES):
            self.has_replaced_class = True
            return PlainAdkApp
        return super().find_class(module, name)


async def load_runtime(config: RuntimeConfig) -> Runtime:
    if config.entry:
        target = find_target(config.entry) if ":" in config.entry else None
    else:
        target = _unpickle(Path(config.pickle))
    if any(map(is_adk_app, type(target).__mro__)):
        return _ADK_RUNTIMES.get_plugin("app")(target, config)
    if not inspect.ismodule(target) and not inspect.isclass(target) and get_class_methods(target):
        return ObjectRuntime(target)
    agent: Any = import_agent(config.entry or target)
    runtime: Runtime
    if isinstance(agent, FunctionAgent):
        from shinsa.host.instance.functions import FunctionRuntime

        runtime = FunctionRuntime(agent, config.channel)
    else:
        runtime = _ADK_RUNTIMES.get_plugin("agent")(agent, config)
    if agent.reset_data:
        runtime.reset_data = partial(agent.scheduler.call, agent.reset_data)
    return runtime


def _unpickle(file: Path) -> Any:
    with file.open("rb") as stream:
        unpickler = _Unpickler(stream)
        target = unpickler.load()
    if not unpickler.has_replaced_class or type(target) is PlainAdkApp:
        return target
    # A subclass needs the real AdkApp as its base. Clear cloudpickle's cache, which has the one built on PlainAdkApp.
    from cloudpickle import cloudpickle

    cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.clear()
    return pickle.loads(file.read_bytes())

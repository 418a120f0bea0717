"""Every use of a private ADK name that has no public replacement. tests/agents/test_adk_compat.py checks each."""

import copy
import logging
from collections.abc import Iterable
from typing import Any

from google.adk.agents.context import Context
from google.adk.plugins.plugin_manager import PluginManager
from google.adk.tools.base_tool import BaseTool

# The public `RunConfig.tool_thread_pool_config` overlaps parallel calls, which Shinsa runs in order.
from google.adk.utils._sync_runner import use_sync_callable_runner as use_sync_callable_runner
from google.adk.workflow import BaseNode

TOKEN_USAGE_LOGGER = logging.getLogger("google_adk.google.adk.telemetry._metrics")
NODE_RUNNER_LOGGER = logging.getLogger("google_adk.google.adk.workflow._node_runner")


def list_wrapped_nodes(node: BaseNode) -> Iterable[BaseNode]:
    """Returns the inner node of a parallel worker, which no public attribute exposes."""
    return node._iter_static_children()


def disable_deferred_response(tool: BaseTool) -> None:
    """Makes ADK send the tool's return value to the model at once."""
    tool._defers_response = False


def copy_with_plugins(context: Context, plugin_manager: PluginManager) -> Context:
    """Returns a copy of `context` with other plugins. `Context(...)` would lose the state of a workflow node."""
    copied = copy.copy(context)
    copied._invocation_context = context.get_invocation_context().model_copy(update={"plugin_manager": plugin_manager})
    return copied


def get_registry_entry(registry: Any, metric_name: str) -> Any:
    """Returns a registered Evaluator class and its description, or None. `get_evaluator` would instantiate it."""
    return registry._registry.get(metric_name)


def get_app_attributes(adk_app: Any) -> dict[str, Any]:
    """Returns the constructor arguments of Vertex's AdkApp, in the layout of its pickle."""
    attributes: dict[str, Any] = adk_app._tmpl_attrs
    return attributes

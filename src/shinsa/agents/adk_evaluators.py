"""Finds the Evaluator classes that the user's code has registered with ADK. It does not import ADK."""

import sys
from collections.abc import Callable
from typing import Any

from shinsa.plugins import PluginSpec, Registry

_REGISTRY_MODULE = "google.adk.evaluation.metric_evaluator_registry"
_ADK_FUNCTIONS: Registry[Callable[..., Any]] = Registry(
    None, {"get_registry_entry": PluginSpec("shinsa.integrations.adk.compat:get_registry_entry")}
)


def list_adk_evaluators() -> dict[str, tuple[Any, dict[str, Any]]]:
    """Returns each class and its `metric_info` option, by metric name."""
    registry = getattr(sys.modules.get(_REGISTRY_MODULE), "DEFAULT_METRIC_EVALUATOR_REGISTRY", None)
    evaluators = {}
    for info in registry.get_registered_metrics() if registry else ():
        evaluator, _ = _ADK_FUNCTIONS.get_plugin("get_registry_entry")(registry, info.metric_name)
        if not evaluator.__module__.startswith("google.adk."):
            interval = info.metric_value_info.interval
            bounds = {"low": interval.min_value, "high": interval.max_value} if interval else {}
            evaluators[info.metric_name] = evaluator, {"description": info.description, **bounds}
    return evaluators

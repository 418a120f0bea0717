"""Each private ADK name that Shinsa uses still exists and has the expected effect."""

import asyncio
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest

pytest.importorskip("google.adk")

from google.adk.agents import LlmAgent
from google.adk.agents.context import Context
from google.adk.agents.invocation_context import InvocationContext
from google.adk.plugins.plugin_manager import PluginManager
from google.adk.sessions import InMemorySessionService, Session
from google.adk.tools.function_tool import FunctionTool
from google.adk.workflow import node

from shinsa.integrations.adk import compat


def get_weather(city: str) -> str:
    """Returns the weather."""
    return f"sunny in {city}"


@pytest.fixture
def context():
    session = Session(id="session", app_name="app", user_id="user")
    return Context(InvocationContext(session_service=InMemorySessionService(), invocation_id="one", session=session))


@pytest.mark.parametrize("logger", [compat.TOKEN_USAGE_LOGGER, compat.NODE_RUNNER_LOGGER])
def test_logger_belongs_to_an_adk_module(logger):
    assert import_module(logger.name.removeprefix("google_adk.")).logger is logger


def test_lists_inner_node_of_parallel_worker():
    worker = node(LlmAgent(name="child"), parallel_worker=True)
    assert [(type(child), child.name) for child in compat.list_wrapped_nodes(worker)] == [(LlmAgent, "child")]


def test_disables_deferred_response():
    tool = FunctionTool(get_weather)
    assert hasattr(tool, "_defers_response")
    tool._defers_response = True
    compat.disable_deferred_response(tool)
    assert tool._defers_response is False


def test_copy_has_other_plugins_and_original_is_unchanged(context):
    plugin_manager = PluginManager([])
    assert compat.copy_with_plugins(context, plugin_manager).get_invocation_context().plugin_manager is plugin_manager
    assert context.get_invocation_context().plugin_manager is not plugin_manager


def test_sync_tool_goes_through_the_given_runner(context):
    async def run_sync_callable(*_arguments):
        return "from the runner"

    async def call_tool():
        with compat.use_sync_callable_runner(run_sync_callable):
            return await FunctionTool(get_weather).run_async(args={"city": "Osaka"}, tool_context=context)

    assert asyncio.run(call_tool()) == "from the runner"


def test_registry_entry_has_the_class_and_its_description():
    from google.adk.evaluation.metric_evaluator_registry import DEFAULT_METRIC_EVALUATOR_REGISTRY as REGISTRY

    evaluator, description = compat.get_registry_entry(REGISTRY, "tool_trajectory_avg_score")
    assert hasattr(evaluator, "evaluate_invocations")
    assert description.metric_name == "tool_trajectory_avg_score"


def test_app_attributes_have_the_name_that_the_sdk_uses():
    """Reads the SDK's source, because constructing an AdkApp looks up Google credentials."""
    if not (spec := find_spec("vertexai")):
        pytest.skip("needs the Vertex SDK")
    source = (Path(spec.origin).parent / "agent_engines/templates/adk.py").read_text(encoding="utf-8")
    assert 'self._tmpl_attrs.get("agent")' in source
    assert compat.get_app_attributes(SimpleNamespace(_tmpl_attrs={"agent": "root"})) == {"agent": "root"}

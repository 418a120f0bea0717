"""Names that programs written for release 0.1.0 use. `release_0_1_0.json` was read from that release: never edit it."""

import asyncio
import inspect
import json
import pickle
import re
import sys
from pathlib import Path
from pkgutil import resolve_name

import click
import pytest
from support.running import build_prompt_case, run_one

import shinsa
from shinsa import metrics
from shinsa.agents.stubs import Stubs
from shinsa.agents.tools import Recording, record_calls
from shinsa.cli import main
from shinsa.core import Stub, Turn

RELEASE = json.loads(Path(__file__).with_name("release_0_1_0.json").read_text(encoding="utf-8"))
SOURCE_DIRECTORY = Path(shinsa.__file__).parent
REPORT_MEMBERS = "show save to_pandas to_dict to_html"
RESULT_MEMBERS = {
    "advice:AdviceReport": f"suggestions edits trial {REPORT_MEMBERS}",
    "ground_truth.audit:AuditReport": f"judges {REPORT_MEMBERS}",
    "comparison:ComparisonReport": f"metrics gate to_markdown {REPORT_MEMBERS}",
    "deployments:Deployed": "query stream_query call stream remember memories rollback delete",
    "ground_truth.calibration:CalibrationReport": f"metrics {REPORT_MEMBERS}",
    "ground_truth.labels:Labels": "summary show to_list to_pandas",
    "ground_truth.labels:Sheet": "to_pandas save",
    "slices:Slices": f"weak {REPORT_MEMBERS}",
    "slices:QualityStatement": REPORT_MEMBERS,
    "video:VideoAnalysis": "steps save show to_pandas",
}
IMPORT_PATHS = """
shinsa.adk:AgentEvaluator.evaluate shinsa.adk:AgentEvaluator.evaluate_eval_set
shinsa.metrics:Judged shinsa.metrics:JudgeOptions
shinsa.video:make_agent shinsa.video:direct shinsa.video:staged
shinsa.demo.clips:render shinsa.demo.travel_agent.agent:root_agent
shinsa.stats.intervals shinsa.stats.paired shinsa.stats.holm shinsa.stats.shortfall shinsa.stats.agreement
shinsa.stats.ppi shinsa.agents.stubs:StubError shinsa.agents.tools:tool shinsa.core.trace:Tool shinsa.pytest_plugin
"""
VARIABLES = """AGENT_TOKEN BLOB_URL DATABASE_URL DEMO_MODEL HOME INLINE_AGENT JUDGE LANG MODEL_MAP OTLP_ENDPOINT RAY_ENV
RAY_WORKERS SERVER TOKEN USER VIDEO_MODEL"""


@pytest.mark.parametrize(("name", "released_parameters"), RELEASE["functions"].items())
def test_function_keeps_its_parameters(name, released_parameters):
    expected = [name for name in released_parameters.split() if name != "execute"]  # An undocumented hook of the CLI.
    parameters = inspect.signature(getattr(shinsa, name)).parameters
    assert set(expected) <= set(parameters)
    positional = [key for key, parameter in parameters.items() if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]
    assert [key for key in positional if key in expected] == expected[: len(positional)]


@pytest.mark.parametrize(("name", "members"), RELEASE["classes"].items())
def test_exported_class_keeps_its_members(name, members):
    assert set(members.split()) <= set(dir(getattr(shinsa, name)))


@pytest.mark.parametrize(("path", "members"), RESULT_MEMBERS.items())
def test_result_class_keeps_its_members(path, members):
    assert set(members.split()) <= set(dir(resolve_name(f"shinsa.api.{path}")))


@pytest.mark.parametrize(("class_name", "definition"), RELEASE["metrics"].items())
def test_metric_keeps_its_name_and_options(class_name, definition):
    name, *options = definition.split()
    metric_type = getattr(metrics, class_name)
    assert metric_type.name == name
    assert set(options) <= set(metric_type.model_fields)


@pytest.mark.parametrize(("path", "flags"), RELEASE["commands"].items())
def test_command_keeps_its_flags(path, flags):
    command = main
    for name in path.split():
        command = command.get_command(click.Context(command), name)
    assert set(flags.split()) <= {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}


@pytest.mark.parametrize("path", IMPORT_PATHS.split())
def test_documented_import_resolves(path):
    assert resolve_name(path) is not None


def test_environment_variables_are_still_read():
    source = "".join(path.read_text(encoding="utf-8") for path in SOURCE_DIRECTORY.rglob("*.py"))
    assert [name for name in VARIABLES.split() if f'"SHINSA_{name}"' not in source] == []


def test_http_routes_remain(tmp_path):
    from shinsa.server.app import create_app
    from shinsa.server.context import ServerSettings

    paths = create_app(ServerSettings(tmp_path, "token")).openapi()["paths"]
    routes = {f"{method.upper()} {re.sub(r'{[^}]*}', '{}', path)}" for path in paths for method in paths[path]}
    assert set(RELEASE["routes"]) <= routes


@pytest.mark.skipif(sys.version_info[:2] != (3, 14), reason="The pickle contains Python 3.14 bytecode.")
def test_agent_pickled_by_release_runs_with_traced_and_stubbed_tools():
    """The release pickled an agent that returns the results of the tools `get_price` and async `place_order`."""
    agent = pickle.loads(Path(__file__).with_name("release_0_1_0_agent.pickle").read_bytes())
    traced = run_one(agent, build_prompt_case("rice"))
    assert traced.response == "120 order-1"
    assert [(call.name, call.args, call.result) for call in traced.calls] == [
        ("get_price", {"item": "rice"}, 120),
        ("place_order", {"item": "rice"}, "order-1"),
    ]
    with record_calls(Recording(Turn(), "agent", Stubs([Stub("get_price", 0), Stub("place_order", "sold out")]))):
        assert asyncio.run(agent("tea")) == "0 sold out"

"""Custom metrics that are named by a path."""

import os
import sys

import pytest

import shinsa
from shinsa.formats.imports import import_isolated

ROWS = [{"prompt": "Which gate?", "response": "12"}]
SOURCE = """
    import limits
    def score(case):
        import lazy_limits
        return limits.VALUE + lazy_limits.VALUE
"""


def build_config(**paths):
    custom_metrics = {name: {"code_config": {"name": path}} for name, path in paths.items()}
    return {"criteria": dict.fromkeys(paths, 1), "custom_metrics": custom_metrics}


def get_means(run):
    return {name: run.summary[name].mean for name in ("a", "b") if name in run.summary}


def write_metric(write_files, directory, value):
    files = {"checks.py": SOURCE, "limits.py": f"VALUE = {value * 10}", "lazy_limits.py": f"VALUE = {value}"}
    write_files({f"{directory}/{name}": text for name, text in files.items()})


def test_directories_share_no_modules_and_edits_are_loaded(write_files):
    write_metric(write_files, "a", 1)
    write_metric(write_files, "b", 2)
    config = build_config(a="a/checks.py:score", b="b/checks.py:score")
    assert get_means(shinsa.evaluate(ROWS, config=config)) == {"a": 11, "b": 22}
    write_files({"b/lazy_limits.py": "VALUE = 70"})
    assert get_means(shinsa.evaluate(ROWS, config=config)) == {"a": 11, "b": 90}


def test_callers_module_of_the_same_name_is_neither_used_nor_replaced(write_files, monkeypatch):
    root = write_files({"script/limits.py": "VALUE = 500"})
    write_metric(write_files, "a", 1)
    monkeypatch.syspath_prepend(root / "script")
    monkeypatch.delitem(sys.modules, "limits", raising=False)
    import limits

    function, _ = import_isolated("a/checks.py:score")
    assert function(None) == 11 and sys.modules.pop("limits") is limits


@pytest.mark.slow
def test_metric_in_the_agents_package_sees_that_agents_variables(write_files):
    files = {
        "__init__.py": "from . import agent",
        "agent.py": "import os\nBASE = int(os.environ['WEIGHT'])\ndef answer(prompt): return '12'",
        "checks.py": "import os\nfrom .agent import BASE\ndef score(_): return BASE * 10 + int(os.environ['WEIGHT'])",
    }
    for weight in (1, 2):
        write_files({f"v{weight}/desk/{name}": text for name, text in (files | {".env": f"WEIGHT={weight}"}).items()})
        run = shinsa.evaluate(ROWS, agent=f"v{weight}/desk/agent.py:answer", config=build_config(a="desk.checks.score"))
        assert get_means(run) == {"a": 11 * weight}
    assert "WEIGHT" not in os.environ


@pytest.mark.slow
def test_variables_that_a_metric_sets_stay_out_of_this_process(write_files):
    write_files(
        {"weights.py": "import os\nos.environ['WEIGHT'] = '3'\ndef score(case): return int(os.environ['WEIGHT'])"}
    )
    assert get_means(shinsa.evaluate(ROWS, config=build_config(a="weights.score"))) == {"a": 3}
    assert "WEIGHT" not in os.environ


@pytest.mark.slow
def test_evaluator_that_the_agent_registers_with_adk_is_found(write_files):
    source = """
        from google.adk.evaluation.eval_metrics import Interval, MetricInfo, MetricValueInfo
        from google.adk.evaluation.evaluator import EvalStatus, EvaluationResult, Evaluator
        from google.adk.evaluation.metric_evaluator_registry import DEFAULT_METRIC_EVALUATOR_REGISTRY

        class Half(Evaluator):
            def __init__(self, eval_metric): ...
            def evaluate_invocations(self, *arguments):
                return EvaluationResult(overall_score=0.5, overall_eval_status=EvalStatus.PASSED)

        values = MetricValueInfo(interval=Interval(min_value=0, max_value=1))
        info = MetricInfo(metric_name="half", description="Half.", metric_value_info=values)
        DEFAULT_METRIC_EVALUATOR_REGISTRY.register_evaluator(info, Half)

        def answer(prompt): return "12"
    """
    write_files({"registering.py": source})
    run = shinsa.evaluate(ROWS, agent="registering.py:answer", config={"criteria": {"half": 0.5}})
    assert run.summary["half"].mean == 0.5

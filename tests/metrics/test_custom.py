import asyncio
import threading

import numpy as np
import pytest

from shinsa.core import Case, Event, InputError, Persona, Scenario, Score, Status, ToolCall, Turn
from shinsa.metrics.custom import load_from_adk_registry, load_from_path, metric

CASE = Case(
    "c",
    [
        Turn(
            "寒い",
            references=["はい"],
            response="40度です",
            events=[Event("root", calls=[ToolCall("heat", {"to": 40})])],
        ),
        Turn("ありがとう", response="3,000円です"),
    ],
)
SOURCE = """
import shinsa.metrics.custom
from google.adk.evaluation.eval_case import get_all_tool_calls
from google.adk.evaluation.evaluator import EvalStatus, EvaluationResult, PerInvocationResult

def hottest(metric, actual, expected, scenario):
    assert metric.threshold is None and expected[0].final_response.parts[0].text == "はい"
    value = max(call.args[metric.criterion.field] for call in get_all_tool_calls(actual[0].intermediate_data))
    status = EvalStatus.PASSED if value <= metric.criterion.threshold else EvalStatus.FAILED
    return EvaluationResult(overall_score=value, overall_eval_status=status)

async def by_turn(metric, actual, expected, scenario):
    turns = [PerInvocationResult(actual_invocation=turn, score=n, eval_status=1) for n, turn in enumerate(actual)]
    score = float(expected is None and scenario.user_persona.id == "NOVICE")
    return EvaluationResult(overall_score=score, overall_eval_status=1, per_invocation_results=turns)

def silent(metric, actual, expected, scenario):
    return EvaluationResult()

@shinsa.metrics.custom.metric(threshold=5, lower_is_better=True)
def length(case, unit=1):
    return len(case.response) / unit
"""


def run_metric(user_metric, case=CASE):
    return asyncio.run(user_metric.run(case))


@pytest.fixture(scope="module")
def load_metric(tmp_path_factory):
    directory = tmp_path_factory.mktemp("metrics")
    (directory / "home_metrics.py").write_text(SOURCE, encoding="utf-8")
    return lambda name, **options: load_from_path("mine", f"home_metrics.{name}", options, [directory])


@pytest.mark.parametrize(
    ("returned", "value", "status", "reason"),
    [
        (True, 1, Status.PASSED, ""),
        (np.False_, 0, Status.FAILED, ""),
        (np.float32(0.5), 0.5, Status.INFORMATIONAL, ""),
        ((False, "高い"), 0, Status.FAILED, "高い"),
        ({"score": 3, "explanation": "e"}, 3, Status.INFORMATIONAL, "e"),
        ({"value": 3, "passed": False}, 3, Status.FAILED, ""),
        (Score(0.2, "r"), 0.2, Status.INFORMATIONAL, "r"),
        (None, None, Status.SKIPPED, "None"),
        (float("nan"), None, Status.ERROR, "nan"),
        ("0.9", None, Status.ERROR, "'0.9'"),
        ([], None, Status.ERROR, "[]"),
        ({"accuracy": 1}, None, Status.ERROR, "accuracy"),
    ],
)
def test_function_return_values_convert_to_scores(returned, value, status, reason):
    score = run_metric(metric(lambda case: returned))
    assert (score.value, score.status) == (value, status)
    assert reason in score.reason


def test_decorated_function_has_metadata_and_stays_callable():
    @metric
    def mentions_price(case) -> bool:
        """States a price."""
        return "円" in case.response

    assert (mentions_price.key, mentions_price.description) == ("mentions_price", "States a price.")
    assert (mentions_price.low, mentions_price.high, mentions_price.function) == (0, 1, None)
    assert mentions_price(CASE) is True


@pytest.mark.parametrize("error", [KeyError("k"), StopIteration(), SystemExit(0)])
def test_exception_becomes_error_score(error):
    def raise_error(case):
        raise error

    score = run_metric(metric(raise_error))
    assert score.status is Status.ERROR
    assert type(error).__name__ in score.reason


def test_function_runs_off_main_thread_on_a_case_copy():
    def mutate_case(case):
        case.turns.clear()
        return threading.current_thread() is not threading.main_thread()

    assert (run_metric(metric(mutate_case)).value, len(CASE.turns)) == (1, 2)


def test_config_options_merge_with_decorator_options(load_metric):
    user_metric = load_metric("length", unit=2)
    assert (user_metric.key, user_metric.threshold, user_metric.lower_is_better, run_metric(user_metric).value) == (
        "mine",
        5,
        True,
        4,
    )
    with pytest.raises(InputError, match="Did you mean 'unit'"):
        load_metric("length", units=2)


def test_adk_function_sets_status_and_may_omit_turns(load_metric):
    score = run_metric(load_metric("hottest", threshold=30, field="to"))
    assert (score.value, score.status) == (40, Status.FAILED)


def test_adk_function_receives_scenario_and_no_expected_invocations(load_metric):
    simulated = Case("s", CASE.turns, scenario=Scenario("寒い", "暖める", Persona("NOVICE")))
    score = run_metric(load_metric("by_turn", threshold=1), simulated)
    assert (score.value, [turn.value for turn in score.turns]) == (1, [0, 1])


def test_not_evaluated_status_is_an_error(load_metric):
    assert run_metric(load_metric("silent", threshold=1)).status is Status.ERROR


def test_evaluator_is_loaded_from_adk_registry(monkeypatch):
    from google.adk.evaluation import metric_evaluator_registry as module
    from google.adk.evaluation.eval_metrics import Interval, MetricInfo, MetricValueInfo
    from google.adk.evaluation.evaluator import EvaluationResult, Evaluator

    class Turns(Evaluator):
        def __init__(self, eval_metric):
            self.limit = eval_metric.threshold

        def evaluate_invocations(self, actual, expected=None, scenario=None):
            return EvaluationResult(overall_score=len(actual), overall_eval_status=1 + (len(actual) > self.limit))

    monkeypatch.setattr(module, "DEFAULT_METRIC_EVALUATOR_REGISTRY", module.MetricEvaluatorRegistry())
    values = MetricValueInfo(interval=Interval(min_value=0, max_value=9))
    module.DEFAULT_METRIC_EVALUATOR_REGISTRY.register_evaluator(
        MetricInfo(metric_name="turns", metric_value_info=values), Turns
    )
    user_metric = load_from_adk_registry("turns", {"threshold": 1})
    assert (user_metric.high, run_metric(user_metric).value, run_metric(user_metric).status) == (9, 2, Status.FAILED)
    assert load_from_adk_registry("safety_v1", {}) is None

"""Converts a case to the arguments of an ADK custom metric, and the metric's result to a Score."""

import copy
import json
import math
from typing import Any

from shinsa.core import Case, Rubric, Score, Status, Verdict, to_json_value
from shinsa.formats.evalset.rubrics import write_adk_rubric
from shinsa.formats.evalset.scenarios import write_scenario
from shinsa.formats.evalset.turns import write_invocation

_STATUS_BY_NAME = {"PASSED": Status.PASSED, "FAILED": Status.FAILED}


def build_arguments(
    name: str, threshold: float | None, options: dict[str, Any], function: str | None, case: Case
) -> list[Any]:
    """Returns the metric, the actual invocations, the expected ones or None, and the scenario or None."""
    from google.adk.evaluation.conversation_scenarios import ConversationScenario
    from google.adk.evaluation.eval_case import Invocation
    from google.adk.evaluation.eval_metrics import BaseCriterion, EvalMetric

    def parse_invocations(serialized: list[dict[str, Any]]) -> list[Invocation]:
        return [Invocation.model_validate_json(json.dumps(invocation)) for invocation in serialized]

    criterion = BaseCriterion.model_validate({"threshold": threshold, **copy.deepcopy(options)})
    actual = [write_invocation(turn, recorded=True, agents=case.agents) for turn in case.turns]
    for invocation in actual if case.rubrics else ():
        invocation["rubrics"] = [*map(write_adk_rubric, case.rubrics), *invocation.get("rubrics", ())]
    return [
        EvalMetric(metric_name=name, criterion=criterion, custom_function_path=function),
        parse_invocations(actual),
        None if case.scenario else parse_invocations([write_invocation(turn) for turn in case.turns]),
        case.scenario and ConversationScenario.model_validate(write_scenario(case.scenario)),
    ]


def read_result(result: Any, case: Case) -> Score:
    """Converts an EvaluationResult, whose per-turn results are optional."""
    score = _build_score(result.overall_score, result.overall_eval_status)
    if score.status is Status.SKIPPED:
        if case.scenario:
            return Score(reason="the metric did not evaluate this simulated conversation", status=Status.SKIPPED)
        return Score.error("the metric gave no score (NOT_EVALUATED)")
    turns = result.per_invocation_results
    if len(turns) == len(case.turns) > 1:
        score.turns = [_build_score(turn.score, turn.eval_status) for turn in turns]
    score.verdicts = [
        _build_verdict(rubric, index)
        for index, turn in enumerate(turns[: len(case.turns)])
        for rubric in turn.rubric_scores or ()
    ] or [_build_verdict(rubric, None) for rubric in result.overall_rubric_scores or ()]
    return score


def _build_score(value: float | None, status: Any) -> Score:
    if value is not None and not math.isfinite(value):
        raise ValueError(f"the metric's score is {value}")
    default_status = Status.SKIPPED if value is None else Status.INFORMATIONAL
    return Score(value, status=_STATUS_BY_NAME.get(status.name, default_status))


def _build_verdict(rubric_score: Any, turn: int | None) -> Verdict:
    rubric = Rubric(rubric_score.rubric_id, rubric_score.rubric_id)
    reason = to_json_value(rubric_score.rationale or "")
    return Verdict(rubric.id, rubric.text, rubric_score.score, reason=reason, turn=turn, by="code", rubric=rubric)

"""Exports a run as ADK result files."""

from collections import Counter, defaultdict
from statistics import fmean
from typing import Any

import msgspec
from msgspec.structs import replace

from shinsa.core import (
    Attempt,
    Case,
    CaseResult,
    Config,
    MetricInfo,
    Outcome,
    RunRecord,
    Score,
    Status,
    SuitePlan,
    Turn,
)
from shinsa.core.messages import to_plain_text
from shinsa.formats.evalset.turns import write_invocation
from shinsa.formats.fields import omit_none

EXTENSION_KEY = "shinsa"
"""The key for data that has no ADK field. ADK ignores it."""
EXTENSION_TURN_FIELDS = (
    "calls_implied",
    "rubrics",
    "author",
    "finish_reason",
    "calls_unknown",
    "reasoning",
    "response_unknown",
)

_NOT_EVALUATED = 3
_STATUS_CODES = {Status.PASSED: 1, Status.FAILED: 2, Status.INFORMATIONAL: 4}
_OUTCOME_CODES = {Outcome.PASSED: 1, Outcome.FAILED: 2}


def write_results(run: RunRecord) -> list[dict[str, Any]]:
    """Returns an EvalSetResult for each suite."""
    results_by_suite = defaultdict(list)
    for result in run.results:
        results_by_suite[result.suite].append(result)
    return [_write_suite(run, plan, results_by_suite[plan.id]) for plan in run.plan.suites]


def _write_suite(run: RunRecord, plan: SuitePlan, results: list[CaseResult]) -> dict[str, Any]:
    name = f"shinsa_{''.join(char if char.isalnum() else '_' for char in plan.id)}_{run.created}"
    has_repeats = any(len(result.attempts) > 1 for result in results)
    return {
        "eval_set_result_id": name,
        "eval_set_result_name": name,
        "eval_set_id": plan.id,
        "eval_case_results": [
            _write_attempt(attempt, plan, f"{run.id}-{number}-{index}") | {"repetition_index": index}
            for number, result in enumerate(results)
            for index, attempt in enumerate(result.attempts)
        ],
        "multi_run_case_summaries": [_write_summary(result, plan) for result in results] if has_repeats else None,
        "creation_timestamp": run.created,
        EXTENSION_KEY: {"config": msgspec.to_builtins(_build_rescoring_config(plan, results), str_keys=True)},
    }


def _build_rescoring_config(plan: SuitePlan, results: list[CaseResult]) -> Config:
    """Omits default metrics that applied to no case, because rescoring would treat them as explicitly requested."""
    applied = {
        name
        for result in results
        for name, score in result.scores.items()
        if score.status in (Status.PASSED, Status.FAILED, Status.UNDECIDED)
    }
    unused_defaults = {info.name for info in plan.metrics if not info.asked} - applied
    criteria = [criterion for criterion in plan.config.criteria or () if criterion.name not in unused_defaults]
    return Config(criteria or None, plan.config.repeats)


def _write_attempt(attempt: Attempt, plan: SuitePlan, session_id: str) -> dict[str, Any]:
    case = attempt.case
    # ADK identifies a crashed run by its missing metric results.
    scores = [
        (info, attempt.scores[info.name]) for info in plan.metrics if info.name in attempt.scores and not case.error
    ]
    app, user = (case.session.app_name, case.session.user_id) if case.session else (None, None)
    session = {"id": session_id, "app_name": app or "shinsa", "user_id": user or "test_user_id"}
    turns = [
        omit_none(
            actual_invocation=write_invocation(turn, recorded=True, agents=case.agents),
            expected_invocation=None if case.scenario else write_invocation(replace(turn, media=[], parts=[])),
            eval_metric_results=[
                _write_score(info, get_turn_score(score, index, case), plan) for info, score in scores
            ],
        )
        for index, turn in enumerate(case.turns)
    ]
    errors = [{"author": "shinsa", "error_message": case.error}] if case.error else []
    return {
        "eval_set_id": plan.id,
        "eval_id": case.id,
        "final_eval_status": _OUTCOME_CODES.get(attempt.status, _NOT_EVALUATED),
        "overall_eval_metric_results": [_write_score(info, score, plan) for info, score in scores],
        "eval_metric_result_per_invocation": turns,
        "session_id": session_id,
        "session_details": session | omit_none(state=case.state, events=errors),
        "user_id": session["user_id"],
        EXTENSION_KEY: _write_extension(case),
    }


def _write_extension(case: Case) -> dict[str, Any]:
    turns = [
        Turn(references=turn.references[1:], **{name: getattr(turn, name) for name in EXTENSION_TURN_FIELDS})
        for turn in case.turns
    ]
    remainder = replace(case, turns=turns, history=[], state=None, traceback=None)
    if not (case.error or case.fault) and (not case.turns or any(turn.response is None for turn in case.turns)):
        remainder.fault = "the run stopped before the agent answered"
    history = [write_invocation(turn, recorded=True) for turn in case.history]
    return omit_none(
        case=msgspec.to_builtins(remainder, str_keys=True, enc_hook=to_plain_text), history=history or None
    )


def get_turn_score(score: Score, index: int, case: Case) -> Score:
    """Returns the score of turn `index`. As in ADK, a conversation-level score belongs to the last turn."""
    if len(score.turns) == len(case.turns):
        return replace(score.turns[index], verdicts=[verdict for verdict in score.verdicts if verdict.turn == index])
    return score if index == len(case.turns) - 1 else Score(status=Status.SKIPPED)


def _write_score(info: MetricInfo, score: Score, plan: SuitePlan) -> dict[str, Any]:
    rubrics = defaultdict(list)
    for verdict in score.verdicts:
        if verdict.rubric:
            rubrics[verdict.rubric.id].append(verdict)
    rubric_scores = [
        omit_none(
            rubric_id=rubric_id,
            score=None if any(v.value is None for v in verdicts) else fmean(v.value or 0 for v in verdicts),
            rationale="\n".join(verdict.error or verdict.reason for verdict in verdicts),
        )
        for rubric_id, verdicts in rubrics.items()
    ]
    return omit_none(
        metric_name=info.name,
        threshold=info.threshold,
        criterion=None if info.threshold is None else {"threshold": info.threshold},
        custom_function_path=next((c.function for c in plan.config.criteria or () if c.name == info.name), None),
        score=score.value,
        eval_status=_STATUS_CODES.get(score.status, _NOT_EVALUATED),
        details=omit_none(rubric_scores=rubric_scores or None),
    )


def _write_summary(result: CaseResult, plan: SuitePlan) -> dict[str, Any]:
    crashed = sum(bool(attempt.case.error) for attempt in result.attempts)
    counts = Counter(attempt.status for attempt in result.attempts if not attempt.case.error)
    passed, failed = counts[Outcome.PASSED], counts[Outcome.FAILED]
    scores = [(info, result.scores[info.name]) for info in plan.metrics if info.name in result.scores]
    run_metrics = {name for attempt in result.attempts for name in attempt.scores}
    methods = {
        info.name: {
            "name": score.details.get("method", info.name),
            "value": score.details.get("rate", score.value),
            "threshold": score.details.get("threshold", info.threshold),
            "status": _STATUS_CODES.get(score.status, _NOT_EVALUATED),
            "note": score.reason,
        }
        for info, score in scores
    }
    return {
        "eval_set_id": plan.id,
        "eval_id": result.id,
        "final_eval_status": _OUTCOME_CODES.get(result.status, _NOT_EVALUATED),
        "num_runs": len(result.attempts),
        "passed_runs": passed,
        "failed_runs": failed,
        "crashed_runs": crashed,
        "not_evaluated_runs": counts[Outcome.INCONCLUSIVE],
        "pass_rate": passed / (passed + failed) if passed + failed else None,
        "overall_eval_metric_results": [
            _write_score(info, score, plan) for info, score in scores if info.name in run_metrics
        ],
        "metric_methods": {name: method for name, method in methods.items() if name in run_metrics},
        "cross_run_results": [methods[info.name] for info, _ in scores if info.asked and info.name not in run_metrics],
        "max_crashed_runs": plan.config.repeats.max_crashed if plan.config.repeats else 0,
    }

"""Validates the rules that combine repeats, and calls custom methods."""

import enum
import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from shinsa.core import (
    InputError,
    Message,
    MetricInfo,
    Repeats,
    Rule,
    Score,
    ShinsaError,
    Status,
    describe_error,
    suggest_name,
)
from shinsa.formats.imports import import_isolated
from shinsa.plugins import PluginSpec, Registry

DEFAULT_RULE = Rule("mean_over_invocations")
SCORE_METHODS = ("mean_over_invocations", "mean_of_runs", "min_over_runs")
PASS_K_SIGNS = {"pass_at_k": "@", "pass_hat_k": "^"}
_NOT_EVALUATED = (Status.SKIPPED, Status.ERROR, Status.UNDECIDED)
_BUILT_IN_METHODS = (*SCORE_METHODS, "pass_rate", *PASS_K_SIGNS)
_STATUS_TYPES = Registry[type[enum.Enum]](None, {"adk": PluginSpec("google.adk.evaluation.eval_metrics:EvalStatus")})


@dataclass(frozen=True)
class RunResult:
    """One run's result as passed to a custom method, with ADK's field names."""

    status: enum.Enum
    score: float | None = None
    invocation_scores: Sequence[float | None] = ()


def check_repeats(repeats: Repeats, metrics: Sequence[MetricInfo], search_paths: Sequence[Path] = ()) -> None:
    """Raises InputError that lists every invalid rule."""
    _load_method.cache_clear()  # A method's file may have been edited since the last run.
    errors: list[str] = []
    for name, method in repeats.custom_methods.items():
        if name in _BUILT_IN_METHODS:
            errors.append(Message(t"custom_methods: {name} is the name of a built-in method."))
        elif not callable(_load_method(method.function, (Path.cwd(), *search_paths))):
            errors.append(Message(t"custom_methods: {name}: {method.function} is not a function."))
    names = [info.name for info in metrics]
    for name, rule in repeats.scoring_by_metric.items():
        if name not in names:
            errors.append(
                Message(t"cross_run_scoring_by_metric: {name} is not a criterion.{suggest_name(name, names)}")
            )
        errors += [
            Message(t"cross_run_scoring_by_metric: {name}: {error}")
            for error in _iter_rule_errors(rule, repeats, is_case_rule=False)
        ]
    errors += [
        Message(t"cross_run_scoring: {error}")
        for error in _iter_rule_errors(repeats.scoring or DEFAULT_RULE, repeats, is_case_rule=False)
    ]
    for index, rule in enumerate(repeats.criteria):
        errors += [
            f"cross_run_criteria[{index}]: " + error for error in _iter_rule_errors(rule, repeats, is_case_rule=True)
        ]
        if get_rule_name(rule) in map(get_rule_name, repeats.criteria[:index]):
            errors.append(Message(t"cross_run_criteria[{index}]: {get_rule_name(rule)} is listed twice."))
    if errors:
        raise InputError("\n".join(Message(t"multi_run_config: {error}") for error in errors))


def get_rule_name(rule: Rule) -> str:
    return f"pass{PASS_K_SIGNS[rule.method]}{rule.k}" if rule.method in PASS_K_SIGNS else rule.method


def uses_scores(rule: Rule, repeats: Repeats) -> bool:
    """Returns whether `rule` combines values for the metric's threshold, rather than counting passes."""
    custom = repeats.custom_methods.get(rule.method)
    return custom.uses_scores if custom else rule.method in SCORE_METHODS


def call_custom_method(rule: Rule, repeats: Repeats, runs: Sequence[Score], search_paths: Sequence[Path]) -> float:
    """Returns the custom method's value for `runs`. Raises ShinsaError if it fails or returns no finite number."""
    function = _load_method(repeats.custom_methods[rule.method].function, (Path.cwd(), *search_paths))
    statuses = _load_status_enum()
    results = [
        RunResult(
            statuses["NOT_EVALUATED" if run.status in _NOT_EVALUATED else run.status.name],
            run.value,
            [turn.value for turn in run.turns or [run]],
        )
        for run in runs
    ]
    try:
        value = function(results)
    except Exception as error:
        raise ShinsaError(Message(t"the method {rule.method} raised {describe_error(error)}")) from error
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ShinsaError(Message(t"the method {rule.method} returned {value!r}, not a number"))
    return float(value)


def _iter_rule_errors(rule: Rule, repeats: Repeats, *, is_case_rule: bool) -> Iterator[str]:
    method = rule.method
    valid_methods = (*_BUILT_IN_METHODS, *repeats.custom_methods)
    if method not in valid_methods:
        yield Message(t"unknown method {method!r}.{suggest_name(method, valid_methods)}")
    elif method in PASS_K_SIGNS:
        if not is_case_rule:
            yield Message(t"{method} counts runs of the whole case, so it belongs in cross_run_criteria.")
        elif rule.k is None:
            yield Message(t"{method} needs k.")
        elif rule.k > repeats.count:
            yield Message(t"k is {rule.k}, but each case has only {repeats.count} run(s). Lower k or raise num_runs.")
    elif rule.k is not None:
        yield Message(t"{method} takes no k.")
    elif not uses_scores(rule, repeats):
        if rule.threshold is None:
            yield Message(
                t'{method} counts passing runs, so it needs a threshold: {{"method": "{method}", "threshold": 0.8}}.'
            )
    elif is_case_rule or rule.threshold is not None:
        yield Message(
            t"{method} combines scores, which the metric's own threshold decides. Name it in cross_run_scoring."
        )


@lru_cache(maxsize=64)
def _load_method(function: str, search_paths: tuple[Path, ...]) -> Callable[[list[RunResult]], Any]:
    loaded: Callable[[list[RunResult]], Any] = import_isolated(function, search_paths)[0]
    return loaded


@cache
def _load_status_enum() -> Any:
    """Returns ADK's EvalStatus if it is installed, since a method written for ADK compares with its members."""
    try:
        return _STATUS_TYPES.get_plugin("adk")
    except ImportError:
        return enum.Enum("EvalStatus", "PASSED FAILED NOT_EVALUATED INFORMATIONAL")

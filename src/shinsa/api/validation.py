"""Validates configs and suites without calling an agent or a model, or importing the user's code."""

from shinsa.agents.simulated_user.personas import resolve_persona
from shinsa.core import Config, Repeats, Suite
from shinsa.engine.plan.job import check_cases, describe_metrics, require_extras
from shinsa.engine.repeats.aggregation import check_repeats
from shinsa.metrics.base import Metric
from shinsa.metrics.criteria import build_metric
from shinsa.report.numbers import pluralize


def check_config(config: Config) -> list[Metric]:
    """Validates `config` and returns its metrics. Custom metrics and methods are skipped, as importing runs them."""
    criteria = config.criteria or []
    metrics = [build_metric(criterion, [], config.source) for criterion in criteria if not criterion.function]
    require_extras([], metrics)
    infos = describe_metrics(metrics, set())
    repeats = config.repeats or Repeats()
    if criteria and len(metrics) == len(criteria) and not repeats.custom_methods:
        check_repeats(repeats, infos, [])
    return metrics


def check_suite(suite: Suite) -> list[str]:
    """Returns the summary of `suite`. Raises InputError for an invalid case or config, or a missing extra."""
    metrics = check_config(suite.config) if suite.config else []
    require_extras(suite.cases, metrics)
    check_cases(suite, metrics, None)
    for case in suite.cases:
        if case.scenario and case.scenario.persona:
            resolve_persona(case.scenario.persona)
    count = pluralize(len({case.id for case in suite.cases}), "case")
    return [f"{suite.source or suite.id}: {count}", *(f"  {note}" for note in suite.notes)]

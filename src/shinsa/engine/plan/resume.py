"""Rebuilds the job of a stored run."""

from collections.abc import Sequence
from pathlib import Path

from shinsa.agents.base import Agent
from shinsa.agents.loader import load_agent
from shinsa.core import InputError, Message, RunRecord, SuitePlan
from shinsa.engine.plan.job import Job, describe_metrics, require_extras
from shinsa.engine.plan.selection import assign_judges
from shinsa.judge.options import JudgeOptions
from shinsa.metrics.base import Metric
from shinsa.metrics.criteria import build_metric, to_criterion
from shinsa.metrics.registry import METRICS
from shinsa.store import Store


def rebuild_job(
    store: Store,
    run: RunRecord,
    *,
    agent: Agent | None = None,
    metrics: Sequence[Metric] = (),
    judge: JudgeOptions | None = None,
    max_cost: float | None = None,
    executor: str = "local",
) -> Job:
    """Returns the job of `run`. `agent` and `metrics` replace those that cannot be imported, such as a notebook's."""
    plan = run.plan
    entries = store.runs.load_attempts(run.id)
    plan.max_cost = plan.max_cost if max_cost is None else max_cost
    if agent is None and not all(entry.answered for entry in entries):
        if plan.agent is None:
            raise InputError(
                Message(
                    t"The agent of run {run.id} was a Python object that cannot be imported again. "
                    t"Resume it in Python: shinsa.resume(run, agent=...)."
                )
            )
        agent = load_agent(plan.agent, **plan.agent_options)
    job = Job(plan, entries, {}, agent=agent, executor=executor, accepts_new_judge=judge is not None)
    for suite in plan.suites:
        job.metrics[suite.id] = _restore_metrics(suite, {metric.key: metric for metric in metrics}, job.search_paths)
        if judge:
            _change_judge(job, suite, judge)
        require_extras([entry.attempt.case for entry in entries if entry.suite == suite.id], job.metrics[suite.id])
    return job


def _restore_metrics(suite: SuitePlan, provided: dict[str, Metric], search: Sequence[Path]) -> list[Metric]:
    metrics = []
    for criterion in suite.config.criteria or ():
        is_importable = (
            criterion.name in METRICS
            or criterion.function
            or criterion.options.keys() & {"prompt_template", "criteria"}
        )
        if not (is_importable or criterion.name in provided):
            raise InputError(
                Message(
                    t"The metric {criterion.name} was defined in a script or notebook, and cannot be imported again. "
                    t"Resume the run in Python: shinsa.resume(run, metrics=[...])."
                )
            )
        metrics.append(provided.get(criterion.name) or build_metric(criterion, search))
    return metrics


def _change_judge(job: Job, suite: SuitePlan, judge: JudgeOptions) -> None:
    """A run never mixes two judges' scores, so those of the old one are dropped. They stay in the cache."""
    metrics = job.metrics[suite.id]
    assign_judges(metrics, judge)
    infos = describe_metrics(metrics, {info.name for info in suite.metrics if info.asked})
    changed_names = [new.name for old, new in zip(suite.metrics, infos, strict=False) if new != old]
    suite.metrics[: len(infos)] = infos
    suite.config.criteria = [to_criterion(metric) for metric in metrics]
    job.outdated_metric_names.update(changed_names)

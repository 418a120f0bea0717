"""Splits a run's cases into training and holdout sets, and builds jobs that rerun them."""

from collections.abc import Sequence
from copy import deepcopy

from msgspec.structs import replace

from shinsa.agents.base import Agent
from shinsa.core import Attempt, Case, CaseResult, InputError, Message, Repeats, RunRecord
from shinsa.engine.fingerprints import fingerprint
from shinsa.engine.plan.job import Job
from shinsa.engine.plan.resume import rebuild_job
from shinsa.metrics.base import Metric
from shinsa.store import Store
from shinsa.store.evaluation.runs import AttemptEntry


def split_holdout(
    results: Sequence[CaseResult], holdout: float, seed: int
) -> tuple[list[CaseResult], list[CaseResult]]:
    """Returns the training and holdout results, ignoring scores. Cases with the same first input stay together."""
    if not 0 < holdout < 1:
        raise InputError(Message(t"holdout must be between 0 and 1; got {holdout:g}."))
    keys = [fingerprint([seed, _get_initial_input(result.case)]) for result in results]
    distinct_keys = sorted(set(keys))
    if len(distinct_keys) < 2:
        raise InputError(
            Message("Trying advice takes at least two different cases: one to learn from, and one to test on.")
        )
    holdout_keys = set(distinct_keys[: min(max(round(holdout * len(distinct_keys)), 1), len(distinct_keys) - 1)])
    paired = list(zip(results, keys, strict=True))
    training = [result for result, key in paired if key not in holdout_keys]
    return training, [result for result, key in paired if key in holdout_keys]


def _get_initial_input(case: Case) -> object:
    return case.scenario or [(turn.prompt, turn.media) for turn in (*case.history, *case.turns[:1])]


def build_rerun_job(
    store: Store, run: RunRecord, results: Sequence[CaseResult], agent: Agent, metrics: Sequence[Metric]
) -> Job:
    """Returns a new job with the run's metrics, judge, rubrics and repeats. `metrics` are as for `rebuild_job`."""
    suite_ids = {result.suite for result in results}
    plan = deepcopy(replace(run.plan, suites=[suite for suite in run.plan.suites if suite.id in suite_ids], notes=[]))
    plan.agent, plan.agent_name = agent.reference, agent.name
    plan.fresh_rubrics, plan.share_rubrics = False, True
    plan.agent_digests = plan.judges = None
    job = rebuild_job(store, replace(run, plan=plan), agent=agent, metrics=metrics)
    if plan.batch and any(
        metric.list_required_judges() for suite_metrics in job.metrics.values() for metric in suite_metrics
    ):
        raise InputError(
            Message(t"Run {run.id} was judged through batch files, and a trial needs a judge that it can call.")
        )
    repeat_counts = {suite.id: (suite.config.repeats or Repeats()).count for suite in plan.suites}
    job.entries = []
    for position, result in enumerate(results):
        # An attempt that crashed lacks the later turns.
        case = max((attempt.case for attempt in result.attempts), key=lambda case: len(case.turns))
        agent.validate_case(case)
        job.entries += [
            AttemptEntry(position, repeat, result.suite, attempt=Attempt(case), answered=False)
            for repeat in range(repeat_counts[result.suite])
        ]
    return job

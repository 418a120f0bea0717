"""Plans, estimates and runs jobs, for the operations and the front ends."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from rich.console import Console

from shinsa.agents.base import Agent
from shinsa.agents.source_files import read_agent_variables
from shinsa.api.resources import open_resources, open_store
from shinsa.core import RunRecord, Suite
from shinsa.core.variables import get_run_variables, use_variables
from shinsa.engine.execution.batches import store_batch_results
from shinsa.engine.execution.run import apply_reviews, run_job
from shinsa.engine.options import RunOptions
from shinsa.engine.plan import job as planning
from shinsa.engine.plan import resume
from shinsa.engine.plan.estimate import RunEstimate, estimate_job
from shinsa.engine.plan.job import Job
from shinsa.engine.plan.selection import JUDGED_STEP_DEFAULTS
from shinsa.report.progress import track_progress
from shinsa.store import Store

__all__ = [
    "JUDGED_STEP_DEFAULTS",
    "Job",
    "OnStart",
    "RunEstimate",
    "RunOptions",
    "apply_reviews",
    "plan_job",
    "rebuild_job",
    "run_job",
]

type OnStart = Callable[[Job, RunRecord], None]
"""Called when a job's run has been stored, before its first case."""

_baseline_variables = ContextVar[Mapping[str, str] | None]("shinsa_baseline_variables", default=None)


@contextmanager
def use_baseline_variables(agent: Agent) -> Iterator[None]:
    """Gives the judges and metrics of the block's jobs the `.env` of `agent`, so that all are scored alike.

    Each agent still runs with its own `.env`.
    """
    with _baseline_variables.set(agent.variables), use_variables(agent.variables):
        yield


def _get_agent_variables(agent: Agent) -> Mapping[str, str]:
    variables = _baseline_variables.get()
    return agent.variables if variables is None else variables


def plan_job(suites: Sequence[Suite], agent: Agent | None, options: RunOptions) -> Job:
    """Builds a job. Its custom metrics are imported with the agent's variables. Raises InputError for invalid input."""
    with use_variables(_get_agent_variables(agent) if agent else get_run_variables()):
        return planning.plan_job(suites, agent, options)


def rebuild_job(store: Store, run: RunRecord, **options: Any) -> Job:
    """Returns the job of a stored run. See `resume.rebuild_job` for the options."""
    with use_variables(read_agent_variables(run.plan.agent)):
        return resume.rebuild_job(store, run, **options)


async def execute_job(
    job: Job,
    *,
    run: RunRecord | None = None,
    store: Store | None = None,
    show_progress: bool = True,
    on_start: OnStart | None = None,
) -> RunRecord:
    """Runs a new job, or the remainder of `run`, and closes its agent. Progress goes to standard error."""
    label = "Running" if job.agent else "Scoring"
    progress_bar = track_progress(Console(stderr=True), len(job.entries), label) if show_progress else None
    async with open_resources(store) as resources:
        with use_variables(_get_job_variables(job)):
            return await run_job(job, resources, run=run, on_start=on_start, progress=progress_bar)


async def estimate_cost(job: Job, store: Store | None = None) -> RunEstimate:
    """Estimates the job's judge calls without calling the judge or the agent, and closes its agent."""
    async with open_resources(store) as resources:
        with use_variables(_get_job_variables(job)):
            return await estimate_job(job, resources)


def _get_job_variables(job: Job) -> Mapping[str, str]:
    """Returns the `.env` variables of the job's agent. A resumed job has no agent if every case is answered.

    A job that scores another run's answers keeps the variables of the enclosing `use_variables` block.
    """
    return _get_agent_variables(job.agent) if job.agent else read_agent_variables(job.plan.agent) or get_run_variables()


def import_batch_results(reference: str, paths: Sequence[Path]) -> tuple[RunRecord, list[str]]:
    """Stores the replies in `paths`. Returns the run that `reference` names, and notes on the unusable lines."""
    with open_store() as store:
        run = store.runs.find(reference)
        return run, store_batch_results(store, run, paths)

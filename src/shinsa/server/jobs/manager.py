"""Queues jobs, runs them on the engine, and resumes them after a restart."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from shinsa.agents.base import Agent
from shinsa.api.ground_truth.reviews import load_settled_run
from shinsa.api.jobs import (
    Job,
    RunEstimate,
    RunOptions,
    apply_reviews,
    estimate_cost,
    plan_job,
    rebuild_job,
    run_job,
)
from shinsa.api.scoring import Resources
from shinsa.api.slices import load_corrected_figures
from shinsa.core import InputError, Message, RunRecord, ShinsaError, Suite, describe_error
from shinsa.core.errors import NoJudge
from shinsa.core.hosting import Conflict, NotFound, Overloaded
from shinsa.judge.options import JudgeOptions
from shinsa.results.summary import MetricSummary, Summary, summarise_run
from shinsa.results.tallies import TallyReader
from shinsa.server.context import Context
from shinsa.server.jobs.loops import SideLoop
from shinsa.server.jobs.validation import NO_JUDGE_MESSAGE
from shinsa.server.sets.library import Sets
from shinsa.store.evaluation.jobs import ACTIVE_STATES, JobRecord, Mean, Progress

MAX_CONCURRENT_JOBS = 4
MAX_ACTIVE_JOBS = 1000
WATCH_INTERVAL_SECONDS = 0.3

log = logging.getLogger(__name__)


@dataclass
class JobSpec:
    """The inputs of a job. Its cases, metrics and config must have passed the checks in `validation`."""

    suites: Sequence[Suite]
    settings: RunOptions
    agent: str | None = None
    """A deployed agent's id or name."""
    recorded: bool = False
    """Whether the cases already have responses. If so, `agent` only selects the history that lists the job."""
    revision: int | None = None
    """For recorded responses, the revision of `agent` that produced all of them, if it is known."""
    votes: int | None = None
    set: str | None = None
    annotations: dict[str, Any] = field(default_factory=dict)


class Jobs:
    """The job queue. Use it only from the server's event loop."""

    def __init__(self, context: Context) -> None:
        self._store, self._host = context.store, context.host
        self._judge = context.settings.judge
        self.sets = Sets(context.store)
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._semaphore = asyncio.Semaphore(MAX_CONCURRENT_JOBS)
        self._state_lock = asyncio.Lock()
        self._loop, self._resources = SideLoop(), Resources(context.store)
        """All jobs share them, and so share each model's rate limit."""

    async def __aenter__(self) -> Self:
        records = await asyncio.to_thread(self._store.jobs.list_active)
        await self._loop.__aenter__()
        for record in records:
            self._start_job(record)
        return self

    async def __aexit__(self, *_: object) -> None:
        """Cancels the tasks. Their jobs stay active in the store, so they resume at the next start."""
        await asyncio.gather(*map(self._cancel_task, list(self._tasks)))
        await self._loop.run(self._resources.__aexit__)
        await self._loop.__aexit__()

    async def create(self, spec: JobSpec) -> JobRecord:
        """Validates, stores and starts a job. Raises any error that can be detected without running it."""
        if len(self._tasks) >= MAX_ACTIVE_JOBS:
            raise Overloaded(Message(t"The job queue is full: {MAX_ACTIVE_JOBS:,} jobs are active."))
        job = await self._prepare_job(spec)
        record = JobRecord("", time.time(), job.name, set=spec.set, annotations=spec.annotations)
        record.progress = Progress(len(job.entries), sum(entry.answered for entry in job.entries))
        if spec.agent:
            deployment = self._host.get(spec.agent)
            job.plan.agent, job.plan.agent_name = f"deployed:{deployment.name}", deployment.name
            job.plan.agent_revision = job.plan.agent_revision or spec.revision
            record.agent, record.revision = deployment.id, job.plan.agent_revision
        await asyncio.to_thread(self._save_new_job, job, record)
        self._start_job(record)
        return await self.get(record.id)

    async def estimate(self, spec: JobSpec) -> RunEstimate:
        job = await self._prepare_job(spec)
        return await self._loop.run(lambda: estimate_cost(job, self._store))

    async def get(self, job_id: str) -> JobRecord:
        if record := await asyncio.to_thread(self._store.jobs.find, job_id):
            return await self._refresh_record(record)
        raise NotFound(Message(t"No job {job_id!r}."))

    async def list_recent(self, agent: str | None = None, limit: int = 100, offset: int = 0) -> list[JobRecord]:
        """Lists jobs, newest first. With `agent`, lists only that agent's jobs."""
        agent_id = self._host.get(agent).id if agent else None
        records = await asyncio.to_thread(self._store.jobs.list_recent, agent_id, limit, offset)
        return [await self._refresh_record(record) for record in records]

    async def watch(self, job_id: str) -> AsyncGenerator[JobRecord]:
        """Yields the job now and after each change, until it has ended."""
        previous_record = None
        while True:
            task = self._tasks.get(job_id)
            if (record := await self.get(job_id)) != previous_record:
                yield (previous_record := record)
            if task is None or record.state not in ACTIVE_STATES:
                return
            await asyncio.wait([task], timeout=WATCH_INTERVAL_SECONDS)

    async def load_results(self, job_id: str) -> tuple[RunRecord, Summary]:
        """Returns the job's run and summary, which are partial if the job has not ended."""
        run = await asyncio.to_thread(load_settled_run, self._store, (await self.get(job_id)).id)
        run.corrected = await asyncio.to_thread(load_corrected_figures, self._store, run)
        return run, await asyncio.to_thread(summarise_run, run)

    async def cancel(self, job_id: str) -> JobRecord:
        """Cancels an active job and keeps its scores. A job that has ended is unchanged."""
        async with self._state_lock:
            await self._cancel_task(job_id)
            await self._store.submit(lambda: None)  # Waits for the writes that the task had submitted.
            if (record := await self.get(job_id)).state in ACTIVE_STATES:
                record.state = "cancelled"
                await self._store.submit(self._finalize_job, record)
        return record

    async def resume(self, job_id: str) -> JobRecord:
        async with self._state_lock:
            record = await self.get(job_id)
            # An active job has no task if the database was unavailable when it ended.
            is_running = record.state in ACTIVE_STATES and job_id in self._tasks
            if is_running or (record.state == "succeeded" and record.progress.answered == record.progress.total):
                raise Conflict(
                    Message(
                        t"Job {job_id} is {record.state}. Only a failed or cancelled job, or one with unanswered "
                        t"cases, can be resumed."
                    )
                )
            await self._cancel_task(job_id)
            record.state, record.error, record.ended = "pending", None, None
            await self._store.submit(self._store.jobs.save, record)
            self._start_job(record)
        return await self.get(job_id)

    async def delete(self, job_id: str) -> None:
        """Stops the job, and deletes it and its run."""
        async with self._state_lock:
            await self._cancel_task((await self.get(job_id)).id)
            await self._store.submit(self._store.jobs.delete, job_id)

    async def _prepare_job(self, spec: JobSpec) -> Job:
        agent = self._host.as_agent(spec.agent) if spec.agent and not spec.recorded else None
        job = await asyncio.to_thread(self._plan_job, spec, agent)
        if agent:
            job.plan.agent_revision = agent.revision.number
        return job

    def _plan_job(self, spec: JobSpec, agent: Agent | None) -> Job:
        options = replace(spec.settings, judge=self._build_judge_options(spec.votes))
        try:
            job = plan_job(spec.suites, agent, options)
        except NoJudge:
            raise InputError(NO_JUDGE_MESSAGE) from None
        if not self._judge and job.list_model_specs():
            raise InputError(NO_JUDGE_MESSAGE)
        job.check_models()
        apply_reviews(job, self._store)
        return job

    def _build_judge_options(self, votes: int | None = None) -> JudgeOptions | None:
        vote_options = {"num_samples": votes} if votes else {}
        return JudgeOptions.parse({"judge_model": self._judge, **vote_options}, "judge") if self._judge else None

    def _save_new_job(self, job: Job, record: JobRecord) -> None:
        run = self._store.runs.create(job.plan, job.name, job.entries)
        run.state, run.stop_reason = "stopped", Message("The server has not started it.")
        self._store.runs.save(run)
        record.id = run.id
        self._store.jobs.save(record)

    def _start_job(self, record: JobRecord) -> None:
        self._tasks[record.id] = task = asyncio.create_task(self._schedule_job(record))
        task.add_done_callback(lambda _: self._tasks.pop(record.id))

    async def _cancel_task(self, job_id: str) -> None:
        if task := self._tasks.get(job_id):
            if not task.cancelling():
                task.cancel()
            await asyncio.wait([task])

    async def _schedule_job(self, record: JobRecord) -> None:
        """New and interrupted jobs are both restored from the store."""
        run = None
        async with self._semaphore:
            try:
                has_unanswered = record.progress.answered < record.progress.total
                agent = self._host.as_agent(record.agent) if record.agent and has_unanswered else None
                job, stored_run = await self._store.submit(self._restore_job, record, agent)
                run = await self._loop.run(lambda: run_job(job, self._resources, run=stored_run))
                record.error = run.stop_reason
            except Exception as error:
                if not isinstance(error, ShinsaError):
                    log.exception("Job %s failed", record.id)
                record.error = describe_error(error)
            record.state = "succeeded" if run and run.state == "finished" else "failed"
            try:
                await self._store.submit(self._finalize_job, record, run)
            except ShinsaError as error:
                log.error("The result of job %s could not be stored: %s", record.id, error)

    def _restore_job(self, record: JobRecord, agent: Agent | None) -> tuple[Job, RunRecord]:
        record.state = "running"
        self._store.jobs.save(record)
        run = self._store.runs.find(record.id)
        if agent:
            run.plan.agent_revision = run.plan.agent_revision or record.revision
        return rebuild_job(self._store, run, agent=agent, judge=self._build_judge_options()), run

    def _finalize_job(self, record: JobRecord, run: RunRecord | None = None) -> None:
        summary = summarise_run(run or self._store.runs.load(record.id))
        record.ended = time.time()
        record.progress = self._store.jobs.get_progress(record.id)
        _copy_summary(record, summary)
        self._store.jobs.save(record)

    async def _refresh_record(self, record: JobRecord) -> JobRecord:
        if record.state == "running":
            record.progress = await asyncio.to_thread(self._store.jobs.get_progress, record.id)
        elif record.state == "succeeded":  # Labels added since the job ended may have resolved undecided scores.
            summary = await asyncio.to_thread(TallyReader(self._store).find_summary, record.id)
            if summary:
                _copy_summary(record, summary)
        return record


def _copy_summary(record: JobRecord, summary: Summary) -> None:
    record.status, record.pass_rate = summary.status, _build_mean(summary.pass_rate)
    record.summary = {name: _build_mean(metric) for name, metric in summary.metrics.items()}


def _build_mean(metric: MetricSummary) -> Mean:
    return Mean(**{name: getattr(metric, name) for name in Mean.__struct_fields__})

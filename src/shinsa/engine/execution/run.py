"""Executes a job: runs the agent, scores each attempt, and stores each result as it arrives."""

import asyncio
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from itertools import groupby
from pathlib import Path

from msgspec.structs import replace

from shinsa.agents.redaction import redact_trace
from shinsa.core import Case, CaseResult, Message, Outcome, Repeats, RunRecord, RunStopped, Score, Status, SuitePlan
from shinsa.core.hosting import CURRENT_CASE, CaseLocation
from shinsa.core.messages import get_error_message
from shinsa.core.secrets import redact_secrets, register_secrets
from shinsa.engine.completeness import flag_incomplete_responses
from shinsa.engine.context import Resources, RunContext
from shinsa.engine.execution.batches import write_pending_requests
from shinsa.engine.execution.executor import Executor, open_executor
from shinsa.engine.execution.writer import RunWriter, wait_for_cleanup
from shinsa.engine.plan.alignments import pin_alignments
from shinsa.engine.plan.corrections import apply_corrections
from shinsa.engine.plan.job import Job
from shinsa.engine.plan.rubric_edits import apply_case_rubric_edits
from shinsa.engine.plan.versions import drop_scores, list_judged_metric_names, pin_versions
from shinsa.engine.repeats.aggregation import combine_attempts, infer_direction
from shinsa.engine.scoring import compute_outcome, score_case, supply_rubrics
from shinsa.engine.settlement import save_undecided_index, settle_run
from shinsa.metrics.base import Metric
from shinsa.metrics.custom import AdkMetric
from shinsa.store import Store
from shinsa.store.evaluation.runs import AttemptEntry, build_unfinished_result

MAX_ACTIVE_ATTEMPTS = 256
"""The limit on attempts that are started but not yet scored. It bounds memory and still saturates a judge."""
SAVE_INTERVAL_SECONDS = 0.2
"""Scores are saved in batches at this interval. Traces and votes, which cost money, are saved at once."""
STOP_GRACE_SECONDS = 3.0
"""How long running agents may continue after the run has stopped."""


async def run_job(
    job: Job,
    resources: Resources,
    *,
    run: RunRecord | None = None,
    on_start: Callable[[Job, RunRecord], None] | None = None,
    progress: AbstractContextManager[Callable[[str], None]] | None = None,
) -> RunRecord:
    """Runs a new job, or the remainder of `run`, and closes the job's agent.

    `progress` is entered after `on_start`, and yields a function that is called with each attempt's display status.
    """
    store, run_lock = resources.store, ExitStack()
    register_secrets(os.environ)
    try:
        job.check_models()
        await store.submit(apply_reviews, job, store)
        async with open_executor(job, resources.media_cache) as executor:
            run = run or await store.submit(store.runs.create, job.plan, job.name, job.entries)
            try:
                await store.submit(run_lock.enter_context, store.runs.claim(run.id))
                await store.submit(pin_versions, job, run, store)
                run.state, run.stop_reason = "running", None
                await store.submit(store.runs.save, run)
                if on_start:
                    on_start(job, run)
                with progress or nullcontext(lambda _: None) as on_attempt_done:
                    return await Execution(job, resources, run, executor, on_attempt_done).execute()
            finally:
                await wait_for_cleanup(store.submit(run_lock.close))
    finally:
        if job.agent:
            await job.agent.close()


def apply_reviews(job: Job, store: Store) -> None:
    """Applies reviewers' corrections and guidelines to a new job. A restored job has them already, and is unchanged."""
    if job.use_corrections:
        apply_corrections(job, store)
    pin_alignments(job, store)


def _list_unscored_metrics(entry: AttemptEntry, metrics: Sequence[Metric]) -> list[Metric]:
    scores = entry.attempt.scores
    return [metric for metric in metrics if metric.key not in scores or _has_error(scores[metric.key])]


def _has_error(score: Score) -> bool:
    """Only errors are scored again on resuming. A failed score can still hold a verdict that the judge did not give."""
    return score.status is Status.ERROR or any(verdict.error for verdict in score.verdicts)


class Execution:
    """The state of one call of `run_job`."""

    def __init__(
        self, job: Job, resources: Resources, run: RunRecord, executor: Executor, on_attempt_done: Callable[[str], None]
    ) -> None:
        store = resources.store
        self._job, self._store, self._run = job, store, run
        self._executor, self._writer = executor, RunWriter(store, run.id)
        self._on_attempt_done = on_attempt_done
        plan = job.plan
        self._context = RunContext(
            resources,
            run.id,
            max_cost=plan.max_cost,
            spent=sum(entry.cost or 0.0 for entry in run.spend),
            on_spend=self._writer.add_spend,
            batch=plan.batch is not None,
            use_cache=plan.use_cache,
            fresh_rubrics=plan.fresh_rubrics,
            plan=plan,
            video_preprocessor=executor.video_preprocessor,
            compute_scores=executor.compute_scores,
        )
        self._suites = {suite.id: suite for suite in plan.suites}
        self._infos = {suite.id: {info.name: info for info in suite.metrics} for suite in plan.suites}
        self._has_judge = {
            name: any(metric.list_required_judges() for metric in metrics) for name, metrics in job.metrics.items()
        }
        self._entries_by_position = {
            position: list(entries) for position, entries in groupby(job.entries, lambda entry: entry.position)
        }
        self._pending_counts = {position: len(entries) for position, entries in self._entries_by_position.items()}
        self._results: dict[int, CaseResult] = {}
        self._stop_reason: str | None = None
        self._agent_semaphore = asyncio.Semaphore(job.parallelism)

    async def execute(self) -> RunRecord:
        """Runs until every attempt is scored or the run stops. After cancellation the run can be resumed."""
        run = self._run
        start_time = time.monotonic()
        try:
            async with self._context:
                try:
                    await self._run_workers()
                finally:
                    is_outdated = await self._drop_outdated_scores()
                if is_outdated:
                    await self._run_workers()
        except BaseException as error:
            self._request_stop(
                Message("The run was interrupted.")
                if isinstance(error, asyncio.CancelledError)
                else get_error_message(error)
            )
            if not isinstance(error, RunStopped):
                raise
        finally:
            run.seconds += time.monotonic() - start_time
            await self._finalize_run()
        return run

    async def _drop_outdated_scores(self) -> bool:
        """If a judge replied as another model than its cached votes, drops the judged scores and returns True."""
        job, sampler = self._job, self._context.sampler
        if not sampler.versions.changes:
            return False
        sampler.reset_cache_count()
        self._pending_counts = {position: len(entries) for position, entries in self._entries_by_position.items()}
        self._results.clear()
        self._on_attempt_done = lambda _: None
        names = list_judged_metric_names(job)
        await wait_for_cleanup(self._store.submit(drop_scores, job, self._run, self._store, names))
        return True

    async def _run_workers(self) -> None:
        entries = iter(self._job.entries)
        worker_count = min(len(self._job.entries), max(MAX_ACTIVE_ATTEMPTS, 2 * self._job.parallelism))
        workers = {asyncio.create_task(self._process_entries(entries)) for _ in range(worker_count)}
        try:
            stopped_at = None
            while workers:
                done, workers = await asyncio.wait(
                    workers, timeout=SAVE_INTERVAL_SECONDS, return_when=asyncio.FIRST_EXCEPTION
                )
                await asyncio.gather(*done)
                await self._writer.flush()
                if self._job.agent and self._is_stopped():
                    stopped_at = stopped_at or time.monotonic()
                    if time.monotonic() - stopped_at > STOP_GRACE_SECONDS:
                        return
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)

    async def _process_entries(self, entries: Iterator[AttemptEntry]) -> None:
        for entry in entries:
            await self._tag_case(entry)
            trace = entry.attempt.case if entry.answered else await self._run_agent(entry)
            if trace is None:
                continue
            is_redacted = trace is not entry.attempt.case
            if metrics := _list_unscored_metrics(entry, self._job.metrics[entry.suite]):
                await self._score_attempt(entry, metrics, trace if is_redacted else None)
                self._writer.add_scores(entry)
            self._finish_attempt(entry)
            if is_redacted:
                await self._writer.confirm_case(entry)
            await self._writer.yield_to_flush()

    async def _tag_case(self, entry: AttemptEntry) -> None:
        if (tagged := await self._executor.tag_case(entry.attempt.case)) is not entry.attempt.case:
            entry.attempt.case = tagged
            await self._writer.save_case(entry)

    async def _run_agent(self, entry: AttemptEntry) -> Case | None:
        """Saves the redacted trace in `entry`. Returns the unredacted trace, or None if the run has stopped."""
        simulator = self._suites[entry.suite].config.simulator
        async with self._agent_semaphore:
            if self._is_stopped():
                return None
            try:
                await self._check_revision()
                CURRENT_CASE.set(CaseLocation(self._run.id, entry.position + 1))
                trace, is_final = await self._executor.run_agent(entry.attempt.case, simulator, self._context.models)
                await self._check_revision()
            except RunStopped as error:
                self._request_stop(get_error_message(error))
                return None
            entry.attempt.case, entry.answered, entry.attempt.scores = redact_trace(trace), is_final, {}
            # Saving under the semaphore limits the traces that an outage can lose to `parallelism`.
            await self._writer.save_case(entry, is_provisional=entry.attempt.case is not trace)
        return trace

    async def _check_revision(self) -> None:
        """Raises RunStopped if the deployed agent's revision has changed, so that a run never mixes two revisions."""
        plan = self._job.plan
        current_revision = await self._job.agent.get_serving_revision() if self._job.agent else None
        if plan.agent_revision is None and current_revision is not None:
            plan.agent_revision = current_revision
            await self._store.submit(self._store.runs.save, self._run)
        if current_revision != plan.agent_revision:
            raise RunStopped(
                Message(
                    t"{plan.agent_name} no longer serves revision {plan.agent_revision}, which this run is about. "
                    t"Start a new run, or roll back and resume this one."
                )
            )

    async def _score_attempt(self, entry: AttemptEntry, metrics: list[Metric], unredacted: Case | None) -> None:
        """Metrics without a judge score `unredacted`, if given, so that redaction never changes a computed score."""
        attempt, case = entry.attempt, entry.attempt.case
        scores: dict[str, Score] = {}
        if cause := (Message(t"The agent failed: {case.error}") if case.error else case.fault):
            scores = {metric.key: Score.error(cause) for metric in metrics}
        elif not case.turns:
            scores = {
                m.key: Score(reason=Message("no turns"), status=Status.SKIPPED, missing_input=True) for m in metrics
            }
        else:
            if self._has_judge[entry.suite]:
                scores = await self._supply_rubrics(entry, metrics)
            if unredacted:
                computed_metrics = [metric for metric in metrics if not metric.list_required_judges()]
                scores = await score_case(unredacted, computed_metrics, self._context) | scores
            remaining_metrics = [metric for metric in metrics if metric.key not in scores]
            if any(metric.list_required_judges() for metric in remaining_metrics):
                # Metrics share requests, so a resumed case finds its cached votes only if all of them ask again.
                remaining_keys = {metric.key for metric in remaining_metrics}
                suite_metrics = (metric for metric in self._job.metrics[entry.suite] if metric.key not in scores)
                remaining_metrics = [m for m in suite_metrics if m.key in remaining_keys or m.list_required_judges()]
            scores |= await score_case(attempt.case, remaining_metrics, self._context)
        scores = flag_incomplete_responses(case, scores, self._infos[entry.suite])
        scores = attempt.scores | redact_secrets({metric.key: scores[metric.key] for metric in metrics})
        attempt.scores = {metric.key: scores[metric.key] for metric in self._job.metrics[entry.suite]}
        attempt.status = compute_outcome(case, attempt.scores)

    async def _supply_rubrics(self, entry: AttemptEntry, metrics: list[Metric]) -> dict[str, Score]:
        """Adds rubrics to the entry's case. Returns an error for each metric that cannot be scored without them."""
        original_case = entry.attempt.case
        case, scores = await supply_rubrics(original_case, metrics, self._context)
        entry.attempt.case = apply_case_rubric_edits(case, self._job.plan)
        if entry.attempt.case is not original_case:
            await self._writer.save_case(entry)
        if scores and self._job.plan.batch:
            # The other questions wait for the rubrics, to share a request with them.
            return {m.key: replace(next(iter(scores.values()))) for m in metrics if m.list_required_judges()} | scores
        return scores

    def _finish_attempt(self, entry: AttemptEntry) -> None:
        self._pending_counts[entry.position] -= 1
        if not self._pending_counts[entry.position]:
            suite = self._suites[entry.suite]
            attempts = [case_entry.attempt for case_entry in self._entries_by_position[entry.position]]
            infos = suite.metrics[: len(self._job.metrics[suite.id])]
            repeats = suite.config.repeats or Repeats()
            result = combine_attempts(entry.attempt.case.id, suite.id, attempts, infos, repeats, self._job.search_paths)
            self._results[entry.position] = result
            self._writer.add_result(entry.position, result)
        self._on_attempt_done(entry.attempt.display_status)

    def _request_stop(self, reason: str) -> None:
        self._stop_reason = self._stop_reason or redact_secrets(reason)

    def _is_stopped(self) -> bool:
        if self._context.sampler.stop_error:
            self._request_stop(str(self._context.sampler.stop_error))
        return self._stop_reason is not None

    async def _finalize_run(self) -> None:
        run, plan, sampler = self._run, self._job.plan, self._context.sampler
        run.state, run.stop_reason = ("stopped", self._stop_reason) if self._is_stopped() else ("finished", None)
        notes = [
            *self._context.rubric_writer.list_notes(),
            *sampler.versions.list_notes(),
            *self._executor.list_notes(),
            *self._iter_metric_notes(),
        ]
        notes += self._context.models.notes
        for suite in plan.suites:
            self._infer_directions(suite)
        plan.notes = list(dict.fromkeys(redact_secrets([*plan.notes, *notes])))
        run.plan = plan
        run.cached_votes += sampler.cached_votes
        run.results = [
            self._results.get(position) or build_unfinished_result(entries)
            for position, entries in self._entries_by_position.items()
        ]
        try:
            await wait_for_cleanup(self._store.submit(self._save_final_state))
        except RunStopped as error:  # The store is unreachable, but the results in memory can still be reported.
            run.state, run.stop_reason = "stopped", self._stop_reason or get_error_message(error)
        run.tally = {status: sum(result.status is status for result in run.results) for status in Outcome}

    def _save_final_state(self) -> None:
        """Runs on the store's thread, after the workers have stopped."""
        store, run, pending_requests = self._store, self._run, self._context.sampler.pending
        self._writer.save_remaining()
        if pending_requests and run.plan.batch and run.state == "finished":
            run.stop_reason = write_pending_requests(store, run, Path(run.plan.batch), pending_requests)
            run.state = "waiting"
        save_undecided_index(store, run)
        store.runs.save(run)
        run.spend = store.runs.get_spend(run.id)
        run.results = settle_run(store, run).results

    def _iter_metric_notes(self) -> Iterator[str]:
        """Suites that give a metric the same options get its notes once."""
        cases_by_metric: dict[tuple[str, str], tuple[Metric, list[Case]]] = {}
        for suite_id, metrics in self._job.metrics.items():
            cases = [entry.attempt.case for entry in self._job.entries if entry.suite == suite_id and entry.answered]
            for metric in metrics:
                key = metric.key, self._infos[suite_id][metric.key].version
                cases_by_metric.setdefault(key, (metric, []))[1].extend(cases)
        for metric, cases in cases_by_metric.values():
            yield from metric.list_notes(cases)

    def _infer_directions(self, suite: SuitePlan) -> None:
        for index, metric in enumerate(self._job.metrics[suite.id]):
            if isinstance(metric, AdkMetric):
                attempt_scores = [entry.attempt.scores for entry in self._job.entries if entry.suite == suite.id]
                scores = [s[metric.key] for s in attempt_scores if metric.key in s]
                suite.metrics[index] = infer_direction(suite.metrics[index], scores)

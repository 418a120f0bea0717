"""A deployed agent's evaluation history, and the trend of its scores on one set."""

import asyncio
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

from shinsa.comparison.case_pairs import have_same_cases
from shinsa.core import MetricInfo
from shinsa.results.measures import is_efficiency
from shinsa.results.tallies import TallyReader
from shinsa.server.console.pagination import Pagination
from shinsa.server.context import Context
from shinsa.server.jobs.manager import Jobs
from shinsa.store import Store
from shinsa.store.evaluation.jobs import JobRecord

MAX_TREND_POINTS = 30
_SAME_CASES_CACHE = "sameCasesAsPreviousRun"


def _find_previous_job_ids(jobs: Sequence[JobRecord]) -> dict[str, str]:
    """Maps the id of each job to that of the preceding job on the same set. `jobs` must be oldest first."""
    previous_ids, latest_by_set = {}, dict[str | None, str]()
    for job in jobs:
        if job.set in latest_by_set:
            previous_ids[job.id] = latest_by_set[job.set]
        latest_by_set[job.set] = job.id
    return previous_ids


def _find_breaks(store: Store, points: Sequence[JobRecord]) -> list[int]:
    """Returns the indexes of the `points` whose cases or ground truth differ from the preceding point's."""
    load_run = lru_cache(2)(store.runs.load)
    breaks = []
    for index, (previous, job) in enumerate(pairwise(points), 1):
        cached = store.documents.find(_SAME_CASES_CACHE, job.id)
        if not cached or cached["previous"] != previous.id:
            cached = {"previous": previous.id, "same": have_same_cases(load_run(previous.id), load_run(job.id))}
            store.documents.attach(job.id, {(_SAME_CASES_CACHE, job.id): cached})
        if not cached["same"]:
            breaks.append(index)
    return breaks


def _build_trend_context(store: Store, points: Sequence[JobRecord]) -> dict[str, Any]:
    """Returns the template context for the charts of `points`, which are succeeded jobs, oldest first."""
    infos: dict[str, MetricInfo] = {}
    for job in reversed(points):
        if job.summary.keys() - infos.keys():
            infos |= store.runs.find(job.id).metrics | infos
    return {
        "points": points,
        "infos": [info for info in infos.values() if not is_efficiency(info)],
        "breaks": _find_breaks(store, points),
    }


async def load_evaluations_context(
    server: Context, jobs: Jobs, agent: str, set_name: str | None, pagination: Pagination
) -> dict[str, Any]:
    """Returns the context of agents/evaluations.html. The trend is of `set_name`, or else of the latest set."""
    page_jobs = pagination.trim_items(await jobs.list_recent(agent, *pagination.limit_and_offset))
    succeeded_jobs = await asyncio.to_thread(server.store.jobs.list_succeeded, server.host.get(agent).id)
    set_jobs = [job for job in succeeded_jobs if job.set]
    set_names = list(dict.fromkeys(job.set for job in reversed(set_jobs)))
    selected_set = set_name or next(iter(set_names), None)
    # `jobs.get` applies the labels that were added after the job ended.
    points = [
        await jobs.get(job.id) for job in [job for job in set_jobs if job.set == selected_set][-MAX_TREND_POINTS:]
    ]
    tallies = TallyReader(server.store)
    job_ids = {job.id for job in (*page_jobs, *points) if job.state == "succeeded"}
    summaries = await asyncio.to_thread(lambda: {job_id: tallies.find_summary(job_id) for job_id in job_ids})
    return await asyncio.to_thread(_build_trend_context, server.store, points) | {
        "jobs": page_jobs,
        "pagination": pagination,
        "sets": list(dict.fromkeys(filter(None, [*set_names, selected_set]))),
        "selected_set": selected_set,
        "previous_job_ids": _find_previous_job_ids(set_jobs),
        "summaries": {job_id: summary for job_id, summary in summaries.items() if summary},
    }

"""The form that starts an evaluation. Its script saves the set and creates the job through the API."""

import asyncio
from functools import cache
from typing import Any

from fastapi import APIRouter, Request, Response

from shinsa.api.metric_catalog import load_metric_classes
from shinsa.core import Message
from shinsa.metrics.base import JudgedMetric, Metric, OptionalJudgeMetric
from shinsa.server.bodies import read_body
from shinsa.server.console.renderer import render
from shinsa.server.context import Server
from shinsa.server.jobs.routes import JobRequest, ServerJobs

router = APIRouter(prefix="/console/evaluate")


def _requires_judge(metric: Metric) -> bool:
    return isinstance(metric, JudgedMetric) and not isinstance(metric, OptionalJudgeMetric)


@cache
def _list_metrics() -> dict[str, Any]:
    """Returns the metrics that need no option, sorted by name, and the errors of plugins that fail to load."""
    classes, errors = load_metric_classes()
    metrics = [
        cls.model_construct()
        for cls in sorted(classes, key=lambda cls: cls.name)
        if not any(field.is_required() for field in cls.model_fields.values())
    ]
    return {
        "judged": [metric for metric in metrics if _requires_judge(metric)],
        "computed": [metric for metric in metrics if not _requires_judge(metric)],
        "plugin_errors": errors,
    }


@router.get("")
def show_form(request: Request, server: Server, jobs: ServerJobs, agent: str | None = None, set: str = "") -> Response:
    agents = sorted(deployment.name for deployment in server.host.list_deployments() if deployment.current)
    selected = {"agent": next(iter(agents), "") if agent is None else agent, "set": set}
    options: dict[str, Any] = {"agents": agents, "sets": jobs.sets.list_sets()}
    options |= _list_metrics()
    return render(request, "evaluate.html", judge=server.settings.judge, selected=selected, **options)


@router.post("/estimate")
async def show_estimate(request: Request, jobs: ServerJobs) -> Response:
    job_request = JobRequest.parse(await read_body(request, dict[str, Any]), Message("The form"))
    estimate = await jobs.estimate(await asyncio.to_thread(job_request.build_job_spec, jobs.sets))
    return render(request, "estimate.html", estimate=estimate)

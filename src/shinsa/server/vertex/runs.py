"""Evaluation runs, each of which is a job."""

import asyncio
from typing import Any

from fastapi import APIRouter, Response
from msgspec.structs import replace

from shinsa.api.jobs import RunOptions
from shinsa.core import Case, Config, InputError, Simulator, Suite
from shinsa.core.hosting import Deployment
from shinsa.formats.evalset.cases import read_session
from shinsa.formats.fields import Fields, omit_none, read_fields
from shinsa.formats.jsonfile import parse_json
from shinsa.metrics.base import Metric
from shinsa.server.context import Server
from shinsa.server.jobs.manager import JobSpec
from shinsa.server.jobs.routes import ServerJobs
from shinsa.server.replies import Json
from shinsa.server.vertex import resources
from shinsa.server.vertex.cases import read_agent_configs, read_item
from shinsa.server.vertex.metrics import assign_rubric_groups, deduplicate_metrics, read_metric
from shinsa.server.vertex.origins import ResponseOrigins
from shinsa.server.vertex.run_results import find_run_error, get_run_results
from shinsa.server.vertex.state import Vertex
from shinsa.server.vertex.storage import read_object
from shinsa.server.vertex.wire import (
    INTERNAL,
    Body,
    Page,
    Parent,
    build_page,
    build_unsupported_error,
    format_timestamp,
    generate_id,
    get_object,
    get_object_map,
    get_objects,
    get_resource_id,
    reject_fields,
)
from shinsa.store import Store
from shinsa.store.evaluation.jobs import JobRecord

DEFAULT_MAX_TURNS = 5
_ENGINE_LABEL = "vertex-ai-evaluation-agent-engine-id"

router = APIRouter()


@router.post("/evaluationRuns")
async def create_run(body: Body, parent: Parent, server: Server, jobs: ServerJobs, vertex: Vertex) -> Response:
    spec = await asyncio.to_thread(_read_job_spec, body, server.store, vertex.origins, server.host.list_deployments())
    return Json(await asyncio.to_thread(_write_run, await jobs.create(spec), parent, server.store))


@router.get("/evaluationRuns")
async def list_runs(parent: Parent, page: Page, server: Server, jobs: ServerJobs) -> Response:
    """Lists all jobs, including those from other APIs. Results are returned only for a single run."""
    records = await jobs.list_recent(limit=len(page) + 1, offset=page.start)
    runs = [await asyncio.to_thread(_write_run, record, parent, server.store) for record in records]
    return Json(build_page("evaluationRuns", runs, page))


@router.get("/evaluationRuns/{run}")
async def get_run(run: str, parent: Parent, server: Server, jobs: ServerJobs) -> Response:
    job = await jobs.get(run)
    results = await asyncio.to_thread(get_run_results, job, parent, server.store) if job.state == "succeeded" else None
    return Json(await asyncio.to_thread(_write_run, job, parent, server.store) | omit_none(evaluationResults=results))


@router.post("/evaluationRuns/{run}:cancel")
async def cancel_run(run: str, jobs: ServerJobs) -> Response:
    await jobs.cancel(run)
    return Json({})


@router.delete("/evaluationRuns/{run}")
async def delete_run(run: str, parent: Parent, jobs: ServerJobs) -> Response:
    await jobs.delete(run)
    return Json({"name": f"{parent}/evaluationRuns/{run}/operations/{generate_id()}", "done": True})


def _write_run(job: JobRecord, parent: str, store: Store) -> dict[str, Any]:
    state, error = job.state.upper(), job.error
    if job.state == "running" and job.progress.answered < job.progress.total:
        state = "INFERENCE"
    elif job.state == "succeeded" and (error := find_run_error(job, store)):
        state = "FAILED"
    return omit_none(
        **job.annotations.get("request", {}),
        name=f"{parent}/evaluationRuns/{job.id}",
        displayName=job.name,
        state=state,
        createTime=format_timestamp(job.created),
        completionTime=job.ended and format_timestamp(job.ended),
        error=error and {"code": INTERNAL, "message": error},
    )


def _read_job_spec(body: Fields, store: Store, origins: ResponseOrigins, deployments: list[Deployment]) -> JobSpec:
    reject_fields(body, "analysis_configs", "encryption_spec")
    config = get_object(body, "evaluation_config")
    candidates = get_object_map(body, "inference_configs")
    requested_metrics = _read_metrics(config)
    losses = get_objects(config, "loss_analysis_config")
    for name in (loss.require("metric", str) for loss in losses):
        if name not in requested_metrics:
            raise InputError(f"loss_analysis_config names {name}, which is not among the run's metrics.")
    metrics = deduplicate_metrics([metric for _, metric in requested_metrics.values()])
    cases_by_candidate = _read_cases(get_object(body, "data_source"), store)
    # Vertex's API has no way to select guidelines or to report that they were used.
    options = RunOptions(metrics=metrics, name=body.get("display_name", str) or None, alignment=False)
    spec = JobSpec([], options, recorded=None not in cases_by_candidate)
    engine_ids = _read_engine_ids(body, candidates)
    if spec.recorded:
        # The SDK requests inference and a simulated user even for recorded responses.
        spec.suites = [
            _build_recorded_suite(name, cases, candidates) for name, cases in cases_by_candidate.items() if name
        ]
        case_origins = [origins.restore_case(case) for suite in spec.suites for case in suite.cases if not case.error]
        responder_ids = {origin.deployment_id for origin in case_origins if origin}
        spec.agent = _infer_deployment_id(spec.suites, engine_ids, responder_ids, deployments)
        revisions = {
            origin.revision if origin and origin.deployment_id == spec.agent else None for origin in case_origins
        }
        spec.revision = revisions.pop() if len(revisions) == 1 else None
    else:
        spec.suites = [_build_inference_suite(cases_by_candidate, candidates)]
        spec.agent = next(iter(engine_ids), None)
        if not spec.agent:
            raise InputError("The items have no responses, and the run specifies no agent. Pass agent=.")
    for suite in spec.suites:
        suite.cases = [assign_rubric_groups(case, metrics) for case in suite.cases]
    spec.votes = get_object(config, "autorater_config").get("sampling_count", int)
    spec.annotations = {
        "metrics": {name: [version, metric.key] for name, (version, metric) in requested_metrics.items()},
        "losses": [loss.values for loss in losses],
        "request": omit_none(
            dataSource=body.values["data_source"],
            evaluationConfig=body.values["evaluation_config"],
            inferenceConfigs=body.get("inference_configs", dict),
            labels=body.get("labels", dict),
        ),
    }
    return spec


def _read_metrics(config: Fields) -> dict[str, tuple[str, Metric]]:
    requested_metrics = {}
    for entry in get_objects(config, "metrics"):
        if (name := entry.require("metric", str)) in requested_metrics:
            raise InputError(f"Two metrics are named {name!r}. Metric names must be unique.")
        requested_metrics[name] = read_metric(get_object(entry, "metric_config"), name)
    if not requested_metrics:
        raise InputError("evaluation_config.metrics must not be empty.")
    return requested_metrics


def _read_cases(source: Fields, store: Store) -> dict[str | None, list[Case]]:
    reject_fields(source, "bigquery_request_set", "harbor_dataset")
    evaluation_set = read_fields(
        resources.get_resource(store, resources.SETS, source.require("evaluation_set", str)), "the evaluation set"
    )
    cases_by_candidate: dict[str | None, list[Case]] = {}
    for number, name in enumerate(evaluation_set.get_strings("evaluation_items"), 1):
        item = read_fields(resources.get_resource(store, resources.ITEMS, name), f"item {number}")
        if uri := item.get("gcs_uri", str):
            item.values["evaluation_request"] = parse_json(read_object(store, uri), uri)
        request = read_fields(item.require("evaluation_request", dict), item.location)
        for candidate, case in read_item(request, f"case-{number}").items():
            cases_by_candidate.setdefault(candidate, []).append(case)
    return cases_by_candidate


def _build_recorded_suite(name: str, cases: list[Case], candidates: dict[str, Fields]) -> Suite:
    """Builds a candidate's suite. The SDK names a single candidate differently in its items and in the run."""
    config = candidates.get(name) or (next(iter(candidates.values())) if len(candidates) == 1 else None)
    agents = read_agent_configs(config) if config else []
    return Suite(name, [replace(case, agents=case.agents or agents) for case in cases])


def _read_engine_ids(body: Fields, candidates: dict[str, Fields]) -> set[str | None]:
    """Returns the requested engine ids. Without `agent_info`, the older client sends the id only in a label."""
    names = [get_object(config, "agent_run_config").get("agent_engine", str) for config in candidates.values()]
    label = (body.get("labels", dict) or {}).get(_ENGINE_LABEL)
    return {get_resource_id(str(name)) for name in (names if any(names) else [label]) if name}


def _infer_deployment_id(
    suites: list[Suite], engine_ids: set[str | None], responder_ids: set[str], deployments: list[Deployment]
) -> str | None:
    """Returns the run's deployment id, or None if it is unknown or ambiguous.

    Tries `engine_ids`, then `responder_ids`, then deployments with the same root agent name.
    """
    root_names = {case.agents[0].name for suite in suites for case in suite.cases if case.agents}
    same_name_ids = {
        deployment.id
        for deployment in deployments
        if deployment.current and {agent.name for agent in deployment.current.agents[:1]} & root_names
    }
    for ids in (engine_ids, responder_ids, same_name_ids):
        if matching_ids := [deployment.id for deployment in deployments if deployment.id in ids]:
            return matching_ids[0] if len(matching_ids) == 1 else None
    return None


def _build_inference_suite(cases_by_candidate: dict[str | None, list[Case]], candidates: dict[str, Fields]) -> Suite:
    if len(cases_by_candidate) > 1:
        item_number = cases_by_candidate[None][0].id.removeprefix("case-")
        raise InputError(f"Item {item_number} has no response, but other items do.")
    if len(candidates) > 1:
        raise build_unsupported_error("inference by several candidates in one run")
    name, config = next(iter(candidates.items()), ("candidate-1", Fields({}, "")))
    reject_fields(config, "model", "harbor_run_config")
    run_config = get_object(config, "agent_run_config")
    reject_fields(run_config, "gemini_agent_config")
    if get_object(config, "prompt_template").values not in ({}, {"prompt_template": "{prompt}"}):
        raise build_unsupported_error("a prompt template for inference")
    session = run_config.get("session_input", dict)
    for case in cases_by_candidate[None] if session else ():
        case.session = read_session(session, run_config.locate("session_input"))
    max_turns = get_object(run_config, "user_simulator_config").get("max_turn", int) or DEFAULT_MAX_TURNS
    return Suite(name, cases_by_candidate[None], Config(simulator=Simulator(max_turns=max_turns)))

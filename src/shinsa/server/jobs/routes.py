"""The routes for saved sets and jobs. Other routers receive the job queue with `jobs: ServerJobs`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any
from urllib.parse import quote

import msgspec
from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import ConfigDict, Field

from shinsa.api.jobs import RunOptions
from shinsa.core import InputError, Message
from shinsa.core.options import Options
from shinsa.formats.evalset.config import parse_config
from shinsa.formats.jsonfile import parse_json
from shinsa.metrics.criteria import parse_metric_flag
from shinsa.results.exports.json_report import iter_json_chunks
from shinsa.results.pages.html import render_run_html
from shinsa.server.jobs.manager import Jobs, JobSpec
from shinsa.server.jobs.validation import build_validated_metric, validate_config
from shinsa.server.replies import Json, build_stream_response
from shinsa.server.sets.export import build_download
from shinsa.server.sets.library import Metadata, Sets
from shinsa.server.sets.uploads import read_upload


class JobRequest(Options):
    """The body of a request to create or estimate a job."""

    model_config = ConfigDict(alias_generator=None)

    set: str | None = Field(None, description="The name of a saved set.")
    rows: list[Any] | None = Field(None, description="Prompts or rows of data, instead of a set.")
    agent: str | None = Field(None, description="A deployed agent to run. Without one, recorded answers are scored.")
    metrics: list[str] = Field([], description="Each is `NAME` or `NAME=THRESHOLD`.")
    config: dict[str, Any] | None = Field(None, description="ADK's EvalConfig.")
    name: str | None = Field(None, max_length=200)
    num_runs: int | None = None
    parallelism: int | None = Field(None, ge=1, le=1000)
    votes: int | None = Field(None, ge=1, le=32)
    max_cost: float | None = Field(None, ge=0, description="US dollars.")
    use_cache: bool = True
    fresh_rubrics: bool = False

    def build_job_spec(self, sets: Sets) -> JobSpec:
        """Validates the request and returns its JobSpec. Blocks while the cases are read."""
        if (self.set is None) == (self.rows is None):
            raise InputError(Message("Exactly one of `set` (the name of a saved set) and `rows` is required."))
        config = None if self.config is None else parse_config(self.config)
        if config:
            validate_config(config)
        configured_names = {criterion.name for criterion in (config and config.criteria) or ()}
        for flag in map(parse_metric_flag, self.metrics):
            if flag.function or flag.name not in configured_names:
                build_validated_metric(flag)
        if self.set is None:
            suite, annotations = read_upload("rows.json", msgspec.json.encode(self.rows), recorded=not self.agent), {}
        else:
            content = sets.load_content(sets.get(self.set))
            suite, annotations = content.build_suite(recorded=not self.agent), {"set_version": content.version}
        settings = RunOptions(
            metrics=self.metrics,
            config=config,
            name=self.name,
            num_runs=self.num_runs,
            parallelism=self.parallelism,
            max_cost=self.max_cost,
            use_cache=self.use_cache,
            fresh_rubrics=self.fresh_rubrics,
        )
        return JobSpec([suite], settings, self.agent, votes=self.votes, set=self.set, annotations=annotations)


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with Jobs(app.state.context) as app.state.jobs:
        yield


async def _get_jobs(request: Request) -> Jobs:
    jobs: Jobs = request.app.state.jobs
    return jobs


ServerJobs = Annotated[Jobs, Depends(_get_jobs)]


async def _read_job_spec(request: Request, jobs: ServerJobs) -> JobSpec:
    """Parses the body in a thread, because it can contain a whole table."""
    body = await request.body()
    return await asyncio.to_thread(
        lambda: JobRequest.parse(parse_json(body, "request"), "request").build_job_spec(jobs.sets)
    )


_RequestedJob = Annotated[JobSpec, Depends(_read_job_spec)]
_JOB_REQUEST_SCHEMA = {"requestBody": {"content": {"application/json": {"schema": JobRequest.model_json_schema()}}}}

router = APIRouter(prefix="/api", tags=["Evaluation"], lifespan=_lifespan)


def build_download_response(content: bytes, headers: dict[str, str] | None = None) -> Response:
    """Returns `content` as an attachment, so that a browser never renders an upload under this origin."""
    return Response(content, 200, {"Content-Disposition": "attachment", **(headers or {})}, "application/octet-stream")


def build_set_response(sets: Sets, metadata: Metadata, *, original: bool = False) -> Response:
    name, content = (metadata["name"], sets.read_file(metadata)) if original else build_download(sets, metadata)
    return build_download_response(content, {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}"})


@router.put("/sets/{name}")
async def save_set(name: str, request: Request, jobs: ServerJobs, replace: bool = False) -> Response:
    """Saves the body as a set: an eval set, a table, traces or ADK results. `name` selects the format."""
    return Json(await asyncio.to_thread(jobs.sets.save, name, await request.body(), replace=replace))


@router.get("/sets")
def list_sets(jobs: ServerJobs) -> Response:
    return Json({"sets": jobs.sets.list_sets()})


@router.get("/sets/{name}")
def download_set(name: str, jobs: ServerJobs, original: bool = False) -> Response:
    """Returns the set with its edits or, with `original`, the uploaded file."""
    return build_set_response(jobs.sets, jobs.sets.get(name), original=original)


@router.delete("/sets/{name}", status_code=204)
def delete_set(name: str, jobs: ServerJobs) -> None:
    """Deletes a set, which the console can restore. Existing jobs keep their cases."""
    jobs.sets.delete(name)


@router.post("/jobs", status_code=201, openapi_extra=_JOB_REQUEST_SCHEMA)
async def create_job(spec: _RequestedJob, jobs: ServerJobs) -> Response:
    return Json(await jobs.create(spec), 201)


@router.post("/jobs/estimate", openapi_extra=_JOB_REQUEST_SCHEMA)
async def estimate_job(spec: _RequestedJob, jobs: ServerJobs) -> Response:
    """Returns lower and upper estimates of judge calls, tokens and cost. Calls neither judge nor agent."""
    estimate = await jobs.estimate(spec)
    asdict = msgspec.structs.asdict
    bounds = {"least": estimate.least, "most": estimate.most}
    return Json(
        asdict(estimate) | {name: asdict(bound) | {"usage": asdict(bound.usage)} for name, bound in bounds.items()}
    )


@router.get("/jobs")
async def list_jobs(
    jobs: ServerJobs,
    agent: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> Response:
    """Lists jobs, newest first. With `agent`, lists only that agent's jobs."""
    return Json({"jobs": await jobs.list_recent(agent, limit, offset)})


@router.get("/jobs/{job}")
async def get_job(job: str, jobs: ServerJobs) -> Response:
    return Json(await jobs.get(job))


@router.get("/jobs/{job}/events")
async def watch_job(job: str, jobs: ServerJobs) -> Response:
    """Streams the job as server-sent events, immediately and after each change, until it ends."""
    return await build_stream_response(jobs.watch(job))


@router.get("/jobs/{job}/results")
async def get_job_results(job: str, jobs: ServerJobs) -> Response:
    """Returns the results in the format of `--json`."""
    chunks = iter_json_chunks(*await jobs.load_results(job))
    return Response(await asyncio.to_thread(b"".join, chunks), media_type="application/json")


@router.get("/jobs/{job}/report", response_class=HTMLResponse)
async def get_job_report(job: str, jobs: ServerJobs, language: str | None = None) -> Response:
    """Returns the report in the format of `--html`."""
    run, summary = await jobs.load_results(job)
    return HTMLResponse(await asyncio.to_thread(render_run_html, run, summary, language=language))


@router.post("/jobs/{job}/cancel")
async def cancel_job(job: str, jobs: ServerJobs) -> Response:
    return Json(await jobs.cancel(job))


@router.post("/jobs/{job}/resume")
async def resume_job(job: str, jobs: ServerJobs) -> Response:
    """Resumes a failed, cancelled or partly answered job without repeating finished agent runs or judge calls."""
    return Json(await jobs.resume(job))


@router.delete("/jobs/{job}", status_code=204)
async def delete_job(job: str, jobs: ServerJobs) -> None:
    """Stops the job, and deletes it and its run."""
    await jobs.delete(job)

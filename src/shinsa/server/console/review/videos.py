"""Analysing an uploaded video, and scoring a run's steps again."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import PurePath
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response

from shinsa.api.jobs import JUDGED_STEP_DEFAULTS, RunOptions
from shinsa.core import Config, Criterion, InputError, Message, Suite
from shinsa.formats.media_files import guess_mime_type
from shinsa.formats.steps import get_video
from shinsa.labels.review.labelled_run import Review
from shinsa.media import probe_video
from shinsa.metrics.registry import METRICS
from shinsa.server.console.renderer import build_url, render
from shinsa.server.console.review.analyses import Analyses, Analysis, get_video_model
from shinsa.server.console.review.dependencies import RunReview
from shinsa.server.context import Server
from shinsa.server.jobs.manager import JobSpec
from shinsa.server.jobs.routes import ServerJobs
from shinsa.server.replies import Json
from shinsa.server.security import BODY_LIMITS_BY_PREFIX
from shinsa.store.evaluation.jobs import ACTIVE_STATES
from shinsa.video.agents.stages import get_stages

MAX_RECENT_RUNS = 200


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with Analyses(app.state.context) as app.state.analyses:
        yield


async def _get_analyses(request: Request) -> Analyses:
    analyses: Analyses = request.app.state.analyses
    return analyses


ServerAnalyses = Annotated[Analyses, Depends(_get_analyses)]

router = APIRouter(prefix="/console", lifespan=_lifespan)


@router.get("/videos")
def show_videos(request: Request, server: Server, analyses: ServerAnalyses) -> Response:
    step_metrics = {*METRICS.list_names("steps"), *JUDGED_STEP_DEFAULTS}
    runs = [run for run in server.store.runs.list_recent(MAX_RECENT_RUNS) if step_metrics & run.metrics.keys()]
    return render(
        request,
        "review/videos.html",
        runs=runs,
        unfinished_analyses=analyses.list_unfinished(),
        max_bytes=BODY_LIMITS_BY_PREFIX["/console/videos"],
        model=get_video_model(server),
        judge=server.settings.judge,
    )


@router.post("/videos")
async def analyse_video(
    request: Request,
    server: Server,
    analyses: ServerAnalyses,
    jobs: ServerJobs,
    name: Annotated[str, Query(min_length=1, max_length=180)],
    agent: Literal["direct", "staged"] = "staged",
    prompt: Annotated[str, Query(max_length=2000)] = "",
    language: Literal["en", "ja"] = "en",
) -> Response:
    """The request body is the video. `name` becomes the case id, and is never used as a path."""
    analysis = Analysis(PurePath(name).name, agent, prompt.strip(), language)
    _check_video_name(analysis.name)
    path = analyses.get_upload_path(analysis)
    try:
        with path.open("wb") as file:
            async for chunk in request.stream():
                file.write(chunk)
        await asyncio.to_thread(lambda: probe_video(analyses.open_upload(analysis)))
        await analyses.start(analysis, jobs)
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    return Json({"next": build_url("videos", analysis.id)}, 202)


@router.get("/videos/check-name")
def check_video_name(name: str) -> Response:
    """Lets the page refuse a file, or notice an expired sign-in, before it uploads anything."""
    _check_video_name(name)
    return Json({})


def _check_video_name(name: str) -> None:
    if not guess_mime_type(name).startswith("video/"):
        raise InputError(Message(t"{name} is not a video. Choose a file such as mp4, mov, webm or mts."))


def _get_analysis(analysis: str, analyses: ServerAnalyses) -> Analysis:
    return analyses.get(analysis)


CurrentAnalysis = Annotated[Analysis, Depends(_get_analysis)]


@router.post("/videos/{analysis}/{action}")
async def control_analysis(
    analysis: str, action: Literal["retry", "cancel", "delete"], analyses: ServerAnalyses, jobs: ServerJobs
) -> Response:
    handlers = {"retry": analyses.start, "cancel": analyses.cancel, "delete": analyses.delete}
    await handlers[action](analyses.get(analysis), jobs)
    return Json({"next": build_url("videos") if action == "delete" else build_url("videos", analysis)})


@router.get("/videos/{analysis}")
async def show_progress(request: Request, current_analysis: CurrentAnalysis, jobs: ServerJobs) -> Response:
    """Links to the editor once the job is inactive: even a failed job has steps to review."""
    is_ready = current_analysis.run and (await jobs.get(current_analysis.run)).state not in ACTIVE_STATES
    editor_url = build_url("runs", current_analysis.run, "steps", 0) if is_ready else ""
    return render(
        request,
        "review/analysis.html",
        analysis=current_analysis,
        stages=get_stages(current_analysis.agent),
        editor_url=editor_url,
    )


@router.post("/runs/{run}/steps-again")
async def evaluate_again(review: RunReview, server: Server, jobs: ServerJobs) -> Response:
    """Scores the same steps against the ground truth as it is now. No agent runs, and cached verdicts are free."""
    names = [*METRICS.list_names("steps"), *(JUDGED_STEP_DEFAULTS if server.settings.judge else ())]
    suites = await asyncio.to_thread(_build_suites, review, names)
    job = await jobs.create(JobSpec(suites, RunOptions(name=review.run.name)))
    return Json({"next": build_url("runs", job.id, "progress")}, 201)


def _build_suites(review: Review, names: list[str]) -> list[Suite]:
    """Keeps only the built-in step metrics' options from the run's config, so no custom code or other judge runs."""
    suites = []
    for plan in review.run.plan.suites:
        options = {
            criterion.name: criterion.options for criterion in plan.config.criteria or () if not criterion.function
        }
        criteria = [
            Criterion(name, {key: value for key, value in options.get(name, {}).items() if "judge" not in key})
            for name in names
            if name in options or name not in JUDGED_STEP_DEFAULTS
        ]
        results = (result for result in review.run.results if result.suite == plan.id and get_video(result.case))
        if cases := [attempt.case for result in results for attempt in result.attempts]:
            suites.append(Suite(plan.id, cases, Config(criteria), source=plan.source))
    return suites

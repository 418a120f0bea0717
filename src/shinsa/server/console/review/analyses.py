"""Background tasks that run a video agent on an upload and start a job to score its steps."""

import asyncio
import logging
import os
import secrets
import time
from pathlib import Path
from typing import Literal, Self

import msgspec

from shinsa.api.jobs import RunOptions
from shinsa.api.scoring import Resources, RunContext
from shinsa.core import (
    Case,
    Media,
    Message,
    Record,
    ShinsaError,
    Spend,
    Step,
    Suite,
    Text,
    Turn,
    describe_error,
    to_json,
)
from shinsa.core.hosting import NotFound
from shinsa.core.messages import decode_message
from shinsa.formats.media_files import guess_mime_type
from shinsa.formats.steps import write_steps
from shinsa.server.context import Context
from shinsa.server.jobs.loops import SideLoop
from shinsa.server.jobs.manager import Jobs, JobSpec
from shinsa.video.agents.defaults import LOCAL_MODEL, MODEL_VARIABLE, choose_model
from shinsa.video.agents.session import VideoSession
from shinsa.video.agents.stages import get_stages

MAX_CONCURRENT_ANALYSES = 2
DOCUMENT_KIND = "video_analyses"

log = logging.getLogger(__name__)


def get_video_model(server: Context) -> str:
    """Returns the model that receives uploads. Only the server's configuration sets it, never a request."""
    return os.environ.get(MODEL_VARIABLE, "").strip() or server.settings.judge or LOCAL_MODEL


class Analysis(Record):
    """The settings and progress of one uploaded video's analysis."""

    name: str
    agent: str
    prompt: str
    language: str
    id: str = msgspec.field(default_factory=lambda: secrets.token_hex(6))
    created: float = msgspec.field(default_factory=time.time)
    state: Literal["running", "interrupted", "cancelled", "failed", "finished"] = "running"
    """`finished` once the agent has written the steps. The job named by `run` then scores them."""
    completed_stages: int = 0
    """The number of completed agent stages."""
    run: str | None = None
    error: Text = ""


class Analyses:
    """Runs analyses in the background. An upload is kept until its analysis finishes or is deleted, for a retry."""

    def __init__(self, server: Context) -> None:
        self._server = server
        self._directory = server.store.directory / "video-uploads"
        self._semaphore = asyncio.Semaphore(MAX_CONCURRENT_ANALYSES)
        self._active: dict[str, tuple[Analysis, asyncio.Task[None]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        """Also holds the cancelled tasks that have not ended yet."""

    async def __aenter__(self) -> Self:
        """Deletes partial uploads that a killed server left."""
        if paths := list(self._directory.glob("*")):
            unfinished_ids = {analysis.id for analysis in await asyncio.to_thread(self.list_unfinished)}
            for path in paths:
                if path.name not in unfinished_ids:
                    path.unlink()
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def get_upload_path(self, analysis: Analysis) -> Path:
        self._directory.mkdir(exist_ok=True)
        return self._directory / analysis.id

    def open_upload(self, analysis: Analysis) -> Media:
        return Media.from_file(self.get_upload_path(analysis), guess_mime_type(analysis.name), uri=analysis.name)

    def get(self, analysis_id: str) -> Analysis:
        if active := self._active.get(analysis_id):
            return active[0]
        if body := self._server.store.documents.find(DOCUMENT_KIND, analysis_id):
            analysis = msgspec.convert(body, Analysis, dec_hook=lambda _, encoded: decode_message(encoded))
            if analysis.state == "running":
                analysis.state = "interrupted"
            return analysis
        raise NotFound(Message("This analysis has been deleted. Look under Videos, or upload the video again."))

    def list_unfinished(self) -> list[Analysis]:
        """Returns the analyses that have no run, newest first."""
        bodies = self._server.store.documents.list_bodies(DOCUMENT_KIND)
        analyses = [self.get(body["id"]) for body in bodies if not body.get("run")]
        return sorted(analyses, key=lambda analysis: analysis.created, reverse=True)

    async def start(self, analysis: Analysis, jobs: Jobs) -> None:
        """Starts or retries `analysis`, unless it is running or has finished."""
        if analysis.id in self._active or analysis.run:
            return
        analysis.state, analysis.completed_stages, analysis.error = "running", 0, ""
        self._save(analysis)
        self._tasks.add(task := asyncio.create_task(self._run(analysis, jobs)))
        task.add_done_callback(self._tasks.discard)
        self._active[analysis.id] = analysis, task

    async def cancel(self, analysis: Analysis, jobs: Jobs) -> None:
        """Returns without waiting for the agent's task, which may be blocked in a thread."""
        if analysis.run:
            await jobs.cancel(analysis.run)
        elif active := self._active.pop(analysis.id, None):
            active[1].cancel()
            analysis.state = "cancelled"
            self._save(analysis)

    async def delete(self, analysis: Analysis, jobs: Jobs) -> None:
        await self.cancel(analysis, jobs)
        await asyncio.to_thread(self._server.store.documents.delete, DOCUMENT_KIND, analysis.id)
        self.get_upload_path(analysis).unlink(missing_ok=True)

    def _save(self, analysis: Analysis) -> None:
        self._server.store.documents.save(DOCUMENT_KIND, analysis.id, analysis)

    async def _run(self, analysis: Analysis, jobs: Jobs) -> None:
        store = self._server.store
        spend: list[Spend] = []
        try:
            video = await asyncio.to_thread(self.open_upload, analysis)
            async with self._semaphore, SideLoop() as loop:
                steps = write_steps(await loop.run(lambda: self._extract_steps(analysis, video, spend)))
            turn = Turn(analysis.prompt, [video], response=to_json({"steps": steps}), author=analysis.agent)
            suite = Suite("videos", [Case(analysis.name, [turn], columns={"steps": steps})])
            job = await jobs.create(JobSpec([suite], RunOptions(name=f"{analysis.name} ({analysis.agent})")))
            analysis.state, analysis.run = "finished", job.id
            await asyncio.to_thread(store.documents.attach, job.id, {(DOCUMENT_KIND, analysis.id): analysis})
            await asyncio.to_thread(store.runs.add_spend, job.id, spend)
            self.get_upload_path(analysis).unlink()
        except Exception as error:
            if not isinstance(error, ShinsaError):
                log.exception("The analysis of %s failed", analysis.name)
            analysis.state, analysis.error = "failed", describe_error(error)
            self._save(analysis)
        self._active.pop(analysis.id, None)

    async def _extract_steps(self, analysis: Analysis, video: Media, spend: list[Spend]) -> list[Step]:
        steps: list[Step] = []
        async with Resources(self._server.store) as resources, RunContext(resources, on_spend=spend.extend) as context:
            model = choose_model(get_video_model(self._server), context.models)
            session = VideoSession(video, model, analysis.language, analysis.prompt, resources.media_cache)
            for stage in get_stages(analysis.agent):
                steps = await stage.run(session, steps)
                analysis.completed_stages += 1
        return steps

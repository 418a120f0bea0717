"""The step editor's page, its media, and the manual made from approved steps."""

import shutil
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import Annotated, Literal
from urllib.parse import quote

from fastapi import APIRouter, Depends, Query, Request, Response

from shinsa.core import InputError, Message, to_json
from shinsa.formats.steps import get_video
from shinsa.media import probe_video
from shinsa.media.frames import sample_frames
from shinsa.media.portable import MAX_TRANSCODE_SECONDS, to_portable_video
from shinsa.server.console.editing.service import get_snapshot
from shinsa.server.console.files import build_media_response
from shinsa.server.console.renderer import get_visitor, render
from shinsa.server.console.review.dependencies import RunReview
from shinsa.server.console.review.step_document import StepDocument, serialize_step
from shinsa.server.context import Server
from shinsa.server.jobs.routes import build_download_response
from shinsa.server.replies import Json
from shinsa.store.database import get_media_cache_directory
from shinsa.video.manual.exports import write_manual
from shinsa.video.manual.model import build_manual

router = APIRouter(prefix="/console/runs/{run}/steps")


def _open_document(position: int, review: RunReview, server: Server) -> StepDocument:
    return StepDocument(server.store, review, position)


CaseSteps = Annotated[StepDocument, Depends(_open_document)]


def _list_video_indices(review: RunReview) -> list[int]:
    videos = (get_video(result.case) for result in review.run.results)
    return [index for index, video in enumerate(videos) if video and video.digest]


VideoIndices = Annotated[list[int], Depends(_list_video_indices)]


@router.get("")
def list_videos(request: Request, review: RunReview, server: Server, video_indices: VideoIndices) -> Response:
    documents = [StepDocument(server.store, review, index) for index in video_indices]
    return render(
        request,
        "review/video_list.html",
        run=review.run,
        rows=[(document, document.load_steps()) for document in documents],
    )


@router.get("/{position}")
def show_editor(request: Request, document: CaseSteps, server: Server, video_indices: VideoIndices) -> Response:
    initial_data = {
        "snapshot": get_snapshot(server.store, document.id, document),
        "context": {"run": document.run.id, "index": str(document.index)},
        "hasTruth": bool(document.truth),
        "agentSteps": [serialize_step(step) | {"id": step.id} for step in document.agent_steps],
        "expected": [serialize_step(step) | {"id": step.id} for step in document.expected_steps],
        "findings": document.get_findings(),
        "duration": probe_video(document.video).duration,
    }
    next_index = next((index for index in video_indices if index > document.index), None)
    return render(
        request,
        "review/steps.html",
        run=document.run,
        document=document,
        initial_data=to_json(initial_data),
        next_index=next_index,
    )


@router.get("/{position}/state")
def read_state(document: CaseSteps) -> Response:
    return Json({"steps": document.load_steps(), "truth": document.truth})


@router.get("/{position}/frame")
def serve_frame(
    document: CaseSteps, server: Server, timestamp: Annotated[float, Query(alias="at", ge=0, le=1e6)]
) -> Response:
    timestamp = min(timestamp, probe_video(document.video).duration)
    [frame] = sample_frames(document.video, 1, timestamp, timestamp, get_media_cache_directory(server.store.directory))
    return Response(frame.image.read(), headers={"Cache-Control": "private, max-age=86400"}, media_type="image/jpeg")


@router.get("/{position}/copy")
def serve_transcoded_video(document: CaseSteps, server: Server) -> Response:
    """Serves a transcoded copy for browsers that cannot decode the video. It is cached as a file to allow seeking."""
    cache = get_media_cache_directory(server.store.directory)
    if not (path := cache / f"{document.video.digest}.mp4").exists():
        if not (copy := to_portable_video(document.video, 2**31, cache)):
            minutes = MAX_TRANSCODE_SECONDS // 60
            raise InputError(Message(t"Only a video of up to {minutes} minutes is converted. Upload it as H.264."))
        cache.mkdir(exist_ok=True)
        with TemporaryDirectory(dir=cache) as directory:
            (temporary_path := Path(directory, "copy")).write_bytes(copy.read() or b"")
            temporary_path.replace(path)
    return build_media_response(path, "video/mp4")


@router.get("/{position}/manual.{extension}")
def download_manual(
    request: Request, document: CaseSteps, server: Server, extension: Literal["html", "md", "xlsx", "json"]
) -> Response:
    """Downloads the manual. Markdown is sent as a zip archive that includes its images."""
    if not (steps := document.truth):
        raise InputError(Message("The manual is made from approved steps. Approve all of them first."))
    title = PurePath(document.video.uri or document.case.id).stem
    manual = build_manual(
        document.video, steps, title=title, reviewed=True, cache=get_media_cache_directory(server.store.directory)
    )
    with TemporaryDirectory() as directory:
        path = Path(directory, "manual", f"manual.{extension}")
        path.parent.mkdir()
        write_manual(manual, path, get_visitor(request).language)
        if extension == "md":
            path = Path(shutil.make_archive(str(path.parent), "zip", path.parent))
        name = quote(f"{title}{path.suffix}", safe="")
        return build_download_response(
            path.read_bytes(), {"Content-Disposition": f"attachment; filename*=UTF-8''{name}"}
        )

"""Reads Label Studio's JSON, JSON-MIN and CSV exports of labelled time ranges."""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

from shinsa.core import InputError, Media, Message
from shinsa.formats.media_files import guess_mime_type
from shinsa.formats.step_files.videos import VideoFinder, VideoSteps, is_video_name
from shinsa.formats.steps import get_field_name, read_step
from shinsa.formats.tables.cells import as_text, to_list, try_parse_structure

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_TEXT_KEYS = ("timelinelabels", "labels", "choices", "text", "number", "rating")
_FRAME_RATE_KEYS = ("fps", "frame_rate", "frameRate", "framerate")

type _Region = dict[str, dict[str, Any]]
"""The value of each control tag that annotates one time range, by the tag's name."""


def is_task(item: Any) -> bool:
    """Returns whether `item` is a task of a video, in any of the three exports."""
    if not isinstance(item, dict):
        return False
    if isinstance(item.get("annotations"), list) and isinstance(item.get("data"), dict):
        return bool(_get_video_name(item["data"]))
    return "annotation_id" in item and bool(_get_video_name(item)) and bool(_list_flat_regions(item))


def read_tasks(tasks: Iterable[tuple[str, Any]], finder: VideoFinder, notes: list[str]) -> list[VideoSteps]:
    """Reads each task's ground-truth annotation, or else its latest. Tasks without an annotation are skipped."""
    annotations_by_task: dict[str, list[tuple[str, dict[str, Any], dict[str, Any]]]] = {}
    videos = []
    location = ""
    try:
        for location, task in tasks:
            data = task["data"] if "annotations" in task else task
            annotations = [item for item in task.get("annotations", [task]) if not item.get("was_cancelled")]
            if not annotations:
                notes.append(Message(t"{location}: skipped, because the task has no annotation."))
            for annotation in annotations:
                annotations_by_task.setdefault(str(task.get("id", location)), []).append((location, data, annotation))
        for candidates in annotations_by_task.values():
            location, data, annotation = max(
                candidates, key=lambda item: (bool(item[2].get("ground_truth")), as_text(item[2].get("updated_at")))
            )
            if len(candidates) > 1 and not annotation.get("ground_truth"):
                notes.append(Message(t"{location}: read the latest of {len(candidates)} annotations."))
            videos.append(_read_annotation(data, annotation, finder, location))
    except (LookupError, TypeError, AttributeError) as error:
        raise InputError(Message(t"{location}: not a readable Label Studio task ({error!r}).")) from None
    return videos


def _read_annotation(
    data: dict[str, Any], annotation: dict[str, Any], finder: VideoFinder, location: str
) -> VideoSteps:
    name = _get_video_name(data)
    if not finder.find_path(name):
        name = _UPLOAD_PREFIX.sub("", name)
    regions: dict[Any, _Region] = {}
    for index, result in enumerate(annotation.get("result", ())):
        if _has_time_range(value := result.get("value")):
            regions.setdefault(result.get("id", index), {})[result.get("from_name", "")] = value
    steps = []
    frame_rate = None
    for number, region in enumerate(regions.values() if "result" in annotation else _list_flat_regions(data), 1):
        step_location = Message(t"{location}: step {number}")
        value = next(iter(region.values()))
        ranges = [value]
        if "ranges" in value:
            frame_rate = frame_rate or _get_frame_rate(data, name, finder, location)
            # Frame numbers are 1-based, and `end` is inclusive.
            ranges = [
                {"start": round(max(item["start"] - 1, 0) / frame_rate, 3), "end": round(item["end"] / frame_rate, 3)}
                for item in value["ranges"]
            ]
        fields = _read_region_fields(region)
        steps += [read_step(fields | {"start": item["start"], "end": item["end"]}, step_location) for item in ranges]
    if not steps and annotation.get("result"):
        raise InputError(Message(t"{location}: has no time ranges. Label the steps with TimelineLabels or Labels."))
    return VideoSteps(name, sorted(steps, key=lambda step: (step.start, step.end)))


def _read_region_fields(region: _Region) -> dict[str, str]:
    """The label is the title, unless a control tag is named as the title. Other tags are fields under their names."""
    fields = {}
    has_title = any(get_field_name(name) == "title" for name in region)
    for name, value in region.items():
        key = next((key for key in _TEXT_KEYS if key in value), "")
        if not has_title and (key.endswith("labels") or len(region) == 1):
            name, has_title = "title", True
        fields[name] = ", ".join(map(as_text, to_list(value.get(key))))
    return fields


def _list_flat_regions(task: dict[str, Any]) -> list[_Region]:
    """JSON-MIN and CSV have a column of values for each control tag."""
    return [
        {name: value}
        for name, cell in task.items()
        for value in to_list(try_parse_structure(cell))
        if _has_time_range(value) and not value.keys().isdisjoint(_TEXT_KEYS[:2])
    ]


def _has_time_range(value: Any) -> bool:
    return isinstance(value, dict) and ("ranges" in value or value.keys() >= {"start", "end"})


def _get_video_name(data: dict[str, Any]) -> str:
    """Returns the file name in a URL such as `/data/upload/1/a.mp4` or `/data/local-files/?d=clips/a.mp4`."""
    urls = (unquote(value).replace("?d=", "/") for value in data.values() if isinstance(value, str))
    return next(filter(is_video_name, (url.partition("?")[0].rpartition("/")[2] for url in urls)), "")


def _get_frame_rate(data: dict[str, Any], name: str, finder: VideoFinder, location: str) -> float:
    """An export does not record the project's `frameRate`, which Label Studio requires to equal the video's."""
    for key in _FRAME_RATE_KEYS:
        if re.fullmatch(r"[1-9]\d{0,3}(\.\d+)?", text := as_text(data.get(key))):
            return float(text)
    if not (path := finder.find_path(name)):
        raise InputError(
            Message(t"{location}: frame numbers need a frame rate. Put {name} beside the file, or add fps to the task.")
        )
    from shinsa.core.extras import require_extra
    from shinsa.media import probe_video

    require_extra("video", location)
    return probe_video(Media.from_file(path, guess_mime_type(path.name), uri=str(path))).fps

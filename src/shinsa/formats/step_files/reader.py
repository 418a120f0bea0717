"""Converts step files to rows with `video` and `reference_steps`, one for each video."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from shinsa.core import InputError, Message, Step, Suite
from shinsa.formats.files import get_file_name, is_url, redact_url
from shinsa.formats.jsonfile import read_json
from shinsa.formats.readers import DataSource
from shinsa.formats.step_files.elan import read_elan
from shinsa.formats.step_files.label_studio import is_task, read_tasks
from shinsa.formats.step_files.subtitles import read_subtitles
from shinsa.formats.step_files.table import StepColumns, is_step_row, read_manual_video_name, read_step_rows
from shinsa.formats.step_files.videos import VideoFinder, VideoSteps, get_video_id, is_video_name
from shinsa.formats.steps import read_steps, write_steps
from shinsa.formats.tables.columns import CANONICAL_NAMES
from shinsa.formats.tables.table import Table, open_document, open_table

ANNOTATION_SUFFIXES = (".srt", ".vtt", ".eaf")


class AnnotationReader:
    """Reads an SRT, WebVTT or ELAN file as one case."""

    def can_read(self, source: DataSource) -> bool:
        return source.file_name.lower().endswith(ANNOTATION_SUFFIXES)

    def read_cases(self, source: DataSource) -> Suite:
        from shinsa.formats.data import read_opened_table

        table = Table(redact_url(source.location), (), typed=True)
        return read_opened_table(_build_case_table([_read_annotation_file(source)], table, source), source)


ANNOTATION_READER = AnnotationReader()


def open_case_table(source: DataSource) -> Table:
    """Opens a table with one case in each row. The rows of a step table are grouped by video."""
    can_reopen = is_url(source.location) or Path(source.location.removeprefix("file://")).expanduser().is_file()
    try:
        table = open_table(source.value, CANONICAL_NAMES)
        first_item = _peek_item(table)
    except InputError:
        # The header of a step table may have none of a case's columns.
        if not (can_reopen and _has_step_header(source)):
            raise
    else:
        if table.typed or not (can_reopen and is_step_row(first_item)):
            return group_steps(table, source)
    return group_steps(open_table(source.value, StepColumns()), source)


def group_steps(table: Table, source: DataSource) -> Table:
    """Returns one row for each video if `table` has steps or Label Studio's tasks, and otherwise `table`."""
    first_item = _peek_item(table)
    if is_task(first_item) or is_step_row(first_item):
        return _build_case_table(_read_table_videos(table, source), table, source)
    return table


def read_step_file(path: Path, video_path: Path) -> list[Step]:
    """Returns the steps of the video `video_path` from a file in any step format."""
    source = DataSource(path.expanduser(), [video_path.parent])
    if ANNOTATION_READER.can_read(source):
        return _read_annotation_file(source).steps
    if path.suffix.lower() == ".json":
        document = read_json(source.value)
        table = open_document(document, str(path), StepColumns())
        is_list = isinstance(document, list)
        if not (is_task(first_item := _peek_item(table)) or (is_list and is_step_row(first_item))):
            return read_steps(document, str(path))
    else:
        table = open_table(source.value, StepColumns())
    videos = _read_table_videos(table, source)
    if len(videos) == 1:
        return videos[0].steps
    matches = [video for video in videos if get_video_id(video.video) == video_path.stem]
    if len(matches) != 1:
        names = ", ".join(video.video for video in videos[:8]) or "-"
        raise InputError(Message(t"{path}: must have one list of steps for {video_path.name}. Its videos: {names}."))
    return matches[0].steps


def _peek_item(table: Table) -> Any:
    """Returns the first item of `table`, or None, without consuming it."""
    items = iter(table.items)
    head = list(islice(items, 1))
    table.items = chain(head, items)
    return head[0][1] if head else None


def _has_step_header(source: DataSource) -> bool:
    try:
        return is_step_row(_peek_item(open_table(source.value, StepColumns())))
    except InputError:
        return False


def _read_annotation_file(source: DataSource) -> VideoSteps:
    name = redact_url(source.location)
    if source.file_name.lower().endswith(".eaf"):
        video = read_elan(source.read_bytes(), name)
    else:
        video = VideoSteps("", read_subtitles(source.read_text(), name))
    if not video.steps:
        raise InputError(Message(t"{name}: has no steps."))
    return video


def _read_table_videos(table: Table, source: DataSource) -> Sequence[VideoSteps]:
    if is_task(_peek_item(table)):
        return read_tasks(table.items, VideoFinder(source.location, source.media_roots), table.notes)
    videos = read_step_rows(table.items)
    if len(videos) == 1 and not videos[0].video and source.file_name.lower().endswith(".xlsx"):
        videos[0].video = read_manual_video_name(source.read_bytes())
    return videos


def _build_case_table(videos: Sequence[VideoSteps], table: Table, source: DataSource) -> Table:
    finder = VideoFinder(source.location, source.media_roots)
    id_counts = Counter(get_video_id(video.video) for video in videos)
    items, missing_names = [], []
    for video in videos:
        name = video.video or Path(get_file_name(table.name)).stem
        # Subtitles may be named like `clip.ja.srt`.
        path = finder.find_path(name) or (None if video.video else finder.find_path(Path(name).stem))
        case_id = name if id_counts[get_video_id(name)] > 1 else get_video_id(name)
        row = {"id": case_id, "reference_steps": write_steps(video.steps)} | video.cells
        if is_url(name) or (is_url(table.name) and is_video_name(name)):
            row["video"] = name
        elif path:
            row["video"] = str(path)
        else:
            missing_names.append(name)
        items.append((f"{table.name}, {name}", row))
    if missing_names:
        names = ", ".join(missing_names[:5]) + (", …" if len(missing_names) > 5 else "")
        message = Message(
            t"{table.name}: found no single video file for {names}. Put the videos beside it, or name their directory "
            t"with --allow-media DIR."
        )
        if source.recorded is False:
            raise InputError(message)
        table.notes.append(message)
    return Table(table.name, items, typed=True, notes=table.notes)

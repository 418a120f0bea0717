"""The steps of one video, and the lookup of the video file that an annotation file names."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from shinsa.core import Step
from shinsa.formats.files import is_url
from shinsa.formats.media_files import guess_mime_type


@dataclass
class VideoSteps:
    """One video's steps, as read from a file."""

    video: str
    """A path, a URL, a file name, or a name without a suffix. Empty if the file names no video."""
    steps: list[Step] = field(default_factory=list)
    cells: dict[str, Any] = field(default_factory=dict)
    """Other columns of the case, such as `prompt`."""


class VideoFinder:
    """Finds videos by name in the directory of `location`, in `media_roots`, and in their immediate subdirectories."""

    def __init__(self, location: str, media_roots: Sequence[Path]) -> None:
        is_local = bool(location) and not is_url(location)
        self._roots = [Path(root).expanduser().absolute() for root in media_roots]
        self._directory = Path(location).expanduser().absolute().parent if is_local else Path.cwd()

    def find_path(self, name: str) -> Path | None:
        """Returns the least nested match. Returns None if there is none, or if several are equally nested."""
        path = self._directory / name.replace("\\", "/")
        if is_video_name(name) and path.is_file():
            return path
        for paths_by_name in self._indexes:
            if paths := paths_by_name.get(_normalize_name(path.name)):
                return next(iter(paths)) if len(paths) == 1 else None
        return None

    @cached_property
    def _indexes(self) -> list[dict[str, set[Path]]]:
        indexes = []
        for pattern in ("*", "*/*"):
            paths_by_name: dict[str, set[Path]] = {}
            for root in (self._directory, *self._roots):
                for path in root.glob(pattern):
                    if is_video_name(path.name):
                        for name in (path.name, path.stem):
                            paths_by_name.setdefault(_normalize_name(name), set()).add(path.resolve())
            indexes.append(paths_by_name)
        return indexes


def is_video_name(name: str) -> bool:
    return guess_mime_type(name).startswith("video/")


def get_video_id(name: str) -> str:
    """Returns `name` without the directories and the suffix of a video file."""
    return PurePosixPath(name.replace("\\", "/")).stem if is_video_name(name) else name


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()

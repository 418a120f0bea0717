"""Tags a case with the conditions of its video, so that they become slices."""

import asyncio
from pathlib import Path

from msgspec.structs import replace

from shinsa.core import Case, InputError, Media
from shinsa.core.messages import get_error_message
from shinsa.media.conditions import CONDITIONS, NORMAL, detect_conditions
from shinsa.media.container import DamagedVideoError


def list_untagged_videos(case: Case) -> list[Media]:
    videos = [media for turn in case.turns for media in turn.media if media.is_video and media.digest]
    return [] if any(tag in CONDITIONS for tag in case.tags) else videos


async def add_condition_tags(case: Case, cache_directory: Path) -> Case:
    """Returns `case` with condition tags, or with `fault` set if one of its videos is truncated or corrupt.

    Returns `case` itself if it has no readable video or already has a condition tag.
    """
    detected: set[str] = set()
    for video in list_untagged_videos(case):
        try:
            detected.update(await asyncio.to_thread(detect_conditions, video, cache=cache_directory))
        except DamagedVideoError as error:
            # An agent may read only part of the file, so its answer cannot be scored.
            return replace(case, fault=get_error_message(error))
        except InputError:
            # The agent or metric that needs an unreadable video reports the error.
            continue
    tags = sorted(detected - {NORMAL} or detected, key=CONDITIONS.index)
    return replace(case, tags=[*case.tags, *tags]) if tags else case

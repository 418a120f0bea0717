"""The resources that a run shares with built-in agents: its model pool and the current case's videos."""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from shinsa.core import Case, Media, Turn

if TYPE_CHECKING:
    from shinsa.models.pool import ModelPool


class SharedResourcesMixin:
    """Marks an ADK agent that uses SharedResources, so that its calls count toward the run's limits and cost."""

    def validate_model(self) -> None:
        """Raises InputError, before the run starts, if the agent's model cannot be called."""

    def get_max_concurrency(self) -> int | None:
        return None


@dataclass(frozen=True)
class SharedResources:
    """A run's model pool and one case's videos."""

    models: ModelPool
    loop: asyncio.AbstractEventLoop
    """The event loop that owns `models`. The agent runs on a different loop."""
    videos: dict[str, Media]
    """Keyed by the URI used in the message. These are the only files that the agent may open."""


CURRENT_RESOURCES: ContextVar[SharedResources | None] = ContextVar("shinsa_shared_resources", default=None)


def share_resources(models: ModelPool, case: Case) -> None:
    """Shares `models` and the case's videos with the current task and the tasks that it creates."""
    videos = {
        _build_uri(media): media for turn in case.turns for media in turn.media if media.is_video and media.digest
    }
    CURRENT_RESOURCES.set(SharedResources(models, asyncio.get_running_loop(), videos))


def replace_videos_with_uris(turn: Turn) -> Turn:
    """Returns `turn` with URIs for its shared videos. A message would hold three copies of an inline video."""
    videos = resources.videos if (resources := CURRENT_RESOURCES.get()) else {}
    return replace(
        turn, media=[Media(m.mime_type, uri=_build_uri(m)) if _build_uri(m) in videos else m for m in turn.media]
    )


def _build_uri(media: Media) -> str:
    return f"shinsa-media:{media.digest}"

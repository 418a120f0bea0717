"""What a worker process needs before it loads the user's code."""

import logging
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shinsa.core.user_code import list_inherited_paths
from shinsa.core.variables import copy_environment

HEARTBEAT_SECONDS = 0.1
_FRAMEWORK_LOGGERS = ("google_adk", "google_genai")


def _get_log_level() -> int | None:
    return logging.root.level if logging.root.handlers else None


def _list_silenced_loggers() -> list[str]:
    return [name for name in _FRAMEWORK_LOGGERS if logging.getLogger(name).handlers]


@dataclass(frozen=True)
class WorkerSetup:
    """The service to load, and a snapshot of this process's state, so that all workers of a pool start alike.

    `factory(*arguments)` returns the service: an object with a `description`, a coroutine `close()`, and a coroutine
    `method(call_parent, *arguments)` for each request.
    """

    factory: str
    """`module:function`."""
    arguments: tuple[Any, ...]
    variables: dict[str, str] = field(repr=False)
    """The values from `.env`. Those in `environment` take precedence."""
    search_paths: list[Path]
    """Searched after the installed libraries, and before `inherited_paths`."""
    directory: Path = field(default_factory=Path.cwd)
    environment: dict[str, str] = field(default_factory=copy_environment, repr=False)
    inherited_paths: list[str] = field(default_factory=list_inherited_paths)
    argv: list[str] = field(default_factory=lambda: list(sys.argv))
    log_level: int | None = field(default_factory=_get_log_level)
    silenced_loggers: list[str] = field(default_factory=_list_silenced_loggers)

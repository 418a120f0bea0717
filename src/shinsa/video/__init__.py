"""Agents that describe the work in a video as timed steps, and the manual built from those steps.

`direct`, `staged` and `make_agent` require the `adk` extra. The rest of this package does not.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shinsa.video.agents.adk import make_agent as make_agent

AGENTS = ("direct", "staged")


def __getattr__(name: str) -> Any:
    if name not in (*AGENTS, "make_agent"):
        raise AttributeError(f"module 'shinsa.video' has no attribute {name!r}")
    from shinsa.video.agents import adk as agents

    return getattr(agents, name)


def __dir__() -> list[str]:
    return [*AGENTS, "make_agent"]

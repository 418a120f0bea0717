"""The options of a new run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shinsa.core import Config
from shinsa.judge.options import JudgeOptions


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The command line's flags, or the arguments of `shinsa.evaluate`, for `plan_job`."""

    metrics: Sequence[object] = ()
    config: Config | None = None
    """Replaces every suite's own config."""
    judge: JudgeOptions | None = None
    name: str | None = None
    num_runs: int | None = None
    parallelism: int | None = None
    timeout: float | None = None
    max_cost: float | None = None
    batch: Path | None = None
    use_cache: bool = True
    fresh_rubrics: bool = False
    share_rubrics: bool = False
    use_corrections: bool = True
    alignment: bool | str = True
    """True uses the active guidelines of the matching agent, False none, and a string those of the named agent."""
    answers_only: bool = False
    """Whether to run the agent without scoring its responses, as `shinsa.infer` does."""
    executor: str = "local"
    agent_options: Mapping[str, Any] = field(default_factory=dict)
    """The keyword arguments that `load_agent` needs to load the agent again."""

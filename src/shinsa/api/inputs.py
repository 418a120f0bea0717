"""Converts the argument types that the API accepts to suites, configs and judge options."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from shinsa.api.cases import Cases
from shinsa.core import Config, Suite
from shinsa.core.variables import get_variable
from shinsa.formats.data import read_data
from shinsa.formats.evalset.config import parse_config, read_config
from shinsa.formats.sources import load_suites
from shinsa.judge.options import JudgeOptions

PathLike = str | os.PathLike[str]
JudgeLike = str | Mapping[str, Any] | JudgeOptions | None
ConfigLike = PathLike | Mapping[str, Any] | Config | None


def as_list(items: Any) -> list[Any]:
    """Returns a list or tuple as a list, None as an empty list, and anything else as a list of one item."""
    if items is None:
        return []
    return list(items) if isinstance(items, list | tuple) else [items]


def as_config(config: ConfigLike) -> Config | None:
    if config is None or isinstance(config, Config):
        return config
    return parse_config(dict(config)) if isinstance(config, Mapping) else read_config(Path(config))


def as_judge(judge: JudgeLike, votes: int | None = None) -> JudgeOptions | None:
    """Returns `judge` as options, or None if there are none. `SHINSA_JUDGE` is the default for `judge`."""
    if isinstance(judge, JudgeOptions):
        options = judge.model_dump(exclude_unset=True)
    elif isinstance(judge, Mapping):
        options = dict(judge)
    else:
        name = judge or get_variable("SHINSA_JUDGE")
        options = {"judge_model": name} if name else {}
    if votes is not None:
        options["num_samples"] = votes
    return JudgeOptions.parse(options, "judge") if options else None


def as_suites(
    data: Any,
    config: Config | None = None,
    *,
    recorded: bool,
    agent_dir: Path | None = None,
    allow_media: Sequence[PathLike] = (),
) -> list[Suite]:
    media_roots = [Path(directory) for directory in allow_media]
    if isinstance(data, Cases):
        return [replace(suite) for suite in data.suites]
    if isinstance(data, Suite):
        return [data]
    paths = [data] if isinstance(data, str | os.PathLike) else None
    if isinstance(data, list | tuple) and data and all(isinstance(item, os.PathLike) for item in data):
        paths = list(data)
    if paths:
        names = [os.fspath(path) for path in paths]
        return load_suites(names, agent_dir=agent_dir, config=config, recorded=recorded, media_roots=media_roots)
    return [read_data(data, media_roots=media_roots, for_agent=not recorded)]

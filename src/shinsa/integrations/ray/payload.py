"""Packs the agent, metrics, files and environment variables for Ray workers, and opens the executor."""

import os
import re
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cloudpickle
from msgspec.structs import replace

from shinsa.agents.base import Agent
from shinsa.agents.loader import AGENT_LOADERS
from shinsa.agents.source_files import find_nearest_dotenv
from shinsa.core import AgentSpec, InputError, describe_error
from shinsa.core.user_code import is_library_path
from shinsa.core.variables import get_run_variables
from shinsa.engine.execution.executor import Executor
from shinsa.engine.plan.job import Job
from shinsa.host.client.archive import build_archive, locate_agent, pickle_object, select_agent_files
from shinsa.host.client.deploy_variables import FORWARDED_PREFIXES, list_missing_variables
from shinsa.host.client.file_set import FileSet, normalize_path
from shinsa.integrations.ray.connection import connect_cluster
from shinsa.integrations.ray.mirror import MetricPath, RayWorkerSetup, Requirements, get_archive_name, hash_value
from shinsa.metrics.base import Metric
from shinsa.metrics.custom import UserMetric

DEFAULT_MAX_WORKERS = 8
"""The worker limit, unless the run's parallelism is higher or SHINSA_RAY_WORKERS is set."""
_FORWARDED_PREFIXES = (*FORWARDED_PREFIXES, "SHINSA_VIDEO_MODEL")
_EXCLUDED_DOTENV_PREFIXES = ("SHINSA_", "RAY_")
_PROVIDER_VARIABLE = re.compile(r"(GOOGLE|GEMINI|OPENAI|ANTHROPIC|OLLAMA|AZURE)_.*|.*_API_KEY")


@asynccontextmanager
async def open_ray_executor(job: Job, cache_directory: Path) -> AsyncIterator[Executor]:
    setup = build_setup(job)
    withheld_variables = sorted(filter(_PROVIDER_VARIABLE.fullmatch, os.environ.keys() - setup.variables.keys()))
    requested_count = _read_worker_count()
    async with connect_cluster(os.environ.get("RAY_ADDRESS", "").strip(), "RAY_ADDRESS"):
        import ray

        from shinsa.integrations.ray.driver import RayExecutor

        cpu_count = max(1, int(ray.cluster_resources().get("CPU", 0)))
        worker_count = min(
            len(job.entries), requested_count or min(cpu_count, max(DEFAULT_MAX_WORKERS, job.parallelism))
        )
        async with RayExecutor(job, cache_directory, setup, worker_count, withheld_variables) as executor:
            yield executor


def build_setup(job: Job) -> RayWorkerSetup:
    agent = job.agent if job.agent and job.agent.is_in_process else None
    file_sets: list[FileSet] = []
    packed_agent = _pack_agent(agent, file_sets) if agent else None
    is_loaded_by_worker = isinstance(packed_agent, AgentSpec)
    loaders = AGENT_LOADERS.registered_plugins if is_loaded_by_worker else {}
    packed_loaders = _pickle_by_value(loaders, file_sets, "An agent loader", "Install it as a plugin.")
    metrics = _pack_metrics(job, file_sets)
    variables = _collect_variables(agent, file_sets)
    for file_set in file_sets:
        file_set.add_variable_paths(os.environ | variables)
    paths = {Path.cwd(), *_list_extra_files()}
    paths.update(path for file_set in file_sets for path in (*file_set.paths, *file_set.dotenv_files))
    paths.update(path for file_set in file_sets for path in file_set.output_directories)
    unsent_names = {name for file_set in file_sets for name in list_missing_variables(file_set, variables.keys())}
    return RayWorkerSetup(
        archive=build_archive({get_archive_name(path): path for path in sorted(paths)}),
        working_directory=Path.cwd(),
        import_roots=[root for file_set in file_sets for root in sorted(file_set.import_roots)],
        agent=packed_agent,
        loaders=packed_loaders,
        metrics=metrics,
        variables=variables,
        timeout=job.plan.timeout,
        parallelism=job.parallelism,
        requirements=Requirements(
            version=version("shinsa"),
            loader_names=AGENT_LOADERS.list_names() if is_loaded_by_worker else [],
            paths=sorted(path for file_set in file_sets for path in file_set.absolute_paths),
            variable_digests={name: hash_value(os.environ[name]) for name in sorted(unsent_names)},
        ),
    )


def _pack_agent(agent: Agent, file_sets: list[FileSet]) -> AgentSpec | bytes:
    """Returns the spec that loads the agent on a worker, or else its pickle. Appends its files to `file_sets`."""
    if agent.spec is None:
        hint = "Give its directory or file instead of the object."
        return _pickle_by_value(agent, file_sets, f"The agent {agent.name}", hint)
    if agent.directory is None:  # A plugin loads it by name.
        return agent.spec
    path, attribute = locate_agent(agent.spec.target)
    if module := _find_installed_module(path):
        return replace(agent.spec, target=module + attribute)
    file_sets.append(select_agent_files(path, is_mirror=True)[0])
    return replace(agent.spec, target=f"{path}{attribute}")


def _find_installed_module(path: Path) -> str | None:
    """Returns the module name of `path` if it is in an installed package."""
    if not is_library_path(path):
        return None
    module_path = path.parent if path.name == "__init__.py" else path.with_suffix("")
    root = next(parent for parent in module_path.parents if str(parent) in sys.path or not is_library_path(parent))
    return ".".join(module_path.relative_to(root).parts)


def _pack_metrics(job: Job, file_sets: list[FileSet]) -> bytes:
    """Returns a pickle of the metrics by suite and key. Appends their files to `file_sets`."""
    packed_metrics = {
        (suite, metric.key): _pack_metric(metric, file_sets)
        for suite, suite_metrics in job.metrics.items()
        for metric in suite_metrics
    }
    hint = "Define it in a file, and open connections when it is called."
    pickled = _pickle_by_value(packed_metrics, file_sets, "A metric", hint)
    for suite_metrics in job.metrics.values():
        for metric in (metric for metric in suite_metrics if isinstance(metric, UserMetric)):
            file_sets[-1].add_named_paths(_iter_strings(metric.function_options))
    return pickled


def _pack_metric(metric: Metric, file_sets: list[FileSet]) -> Metric | MetricPath:
    """A metric that was loaded from a path is imported again on the worker, where its `__file__` must exist."""
    if not (isinstance(metric, UserMetric) and metric.source and metric.function):
        return metric
    scope = metric.source.scope
    file_sets.append(file_set := FileSet(None, None, scope.directories, is_mirror=True))
    for file in scope.file_versions:
        file_set.add_module(Path(file))
    if scope.has_set_variables:  # As by `load_dotenv()`, which names no file.
        file_set.dotenv_files.update(filter(None, map(find_nearest_dotenv, scope.directories)))
    search = [directory.resolve() for directory in metric.source.search]
    return MetricPath(metric.name, metric.function, metric.model_dump(exclude_none=True), search)


def _iter_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str | Path):
        yield str(value)
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_strings(item)


def _pickle_by_value(value: Any, file_sets: list[FileSet], description: str, hint: str) -> bytes:
    """Returns the pickle of `value`, and appends the files that it needs to `file_sets`."""
    # These modules were imported under generated names to avoid a collision, so a worker cannot import them.
    renamed = [module for name, module in tuple(sys.modules.items()) if name.startswith("_shinsa_")]
    for module in renamed:
        cloudpickle.register_pickle_by_value(module)
    try:
        pickled, file_set, _ = pickle_object(value, is_mirror=True)
    except InputError as error:
        if (cause := error.__context__) is None:
            raise
        raise InputError(f"{description} cannot be sent to Ray workers ({describe_error(cause)}). {hint}") from None
    finally:
        for module in renamed:
            cloudpickle.unregister_pickle_by_value(module)
    file_sets.append(file_set)
    return pickled


def _collect_variables(agent: Agent | None, file_sets: Sequence[FileSet]) -> dict[str, str]:
    """Returns the variables that the agent's `.env` or SHINSA_RAY_ENV names, with the values that a local run has."""
    dotenv_variables = {**get_run_variables(), **(agent.variables if agent else {})}
    environment = dotenv_variables | os.environ
    names = os.environ.get("SHINSA_RAY_ENV", "").replace(",", " ").split()
    if unset := [name.partition("=")[0] for name in names if name not in environment]:
        raise InputError(f"SHINSA_RAY_ENV lists the names of variables that are set, and {unset[0]} is not one.")
    read_names = {name for file_set in file_sets for name in file_set.variable_names}
    names += [
        name
        for name in dotenv_variables
        if name in read_names or (agent and not name.startswith(_EXCLUDED_DOTENV_PREFIXES))
    ]
    return {name: value for name, value in environment.items() if name in names or name.startswith(_FORWARDED_PREFIXES)}


def _list_extra_files() -> Iterator[Path]:
    file_set = FileSet(None, None, (), is_mirror=True)
    for name in filter(None, map(str.strip, os.environ.get("SHINSA_RAY_FILES", "").split(","))):
        if not (path := normalize_path(Path(name))).exists():
            raise InputError(f"SHINSA_RAY_FILES lists {name!r}, which does not exist.")
        yield from (path, *file_set.list_files(path))


def _read_worker_count() -> int | None:
    if not (text := os.environ.get("SHINSA_RAY_WORKERS", "").strip()):
        return None
    if not (text.isdecimal() and 1 <= float(text) <= 1000):
        raise InputError(f"SHINSA_RAY_WORKERS must be a number from 1 to 1000, not {text!r}.")
    return int(text)

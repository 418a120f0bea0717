"""Plans and runs the jobs of `shinsa eval`, `shinsa score` and `shinsa resume`."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from shinsa.agents.base import Agent
from shinsa.agents.source_files import read_agent_variables
from shinsa.api.inputs import as_config, as_judge
from shinsa.api.jobs import Job, RunOptions, estimate_cost, import_batch_results, plan_job, rebuild_job
from shinsa.api.run import Run
from shinsa.api.sync import block_on
from shinsa.cli.common.adk_storage import EvalStorage
from shinsa.cli.common.output import create_console, print_message, run_and_exit
from shinsa.core import Config, InputError, Suite
from shinsa.core.variables import use_variables
from shinsa.formats.sources import load_suites
from shinsa.store import Store
from shinsa.store.database import may_have_runs


def evaluate_agent(
    agent: str,
    wait_for_agent: Callable[[], Agent],
    agent_options: dict[str, Any],
    sets: Sequence[str],
    flags: dict[str, Any],
) -> None:
    config = as_config(flags["config"])
    sets_directory = Path(agent) if Path(agent).is_dir() else None
    storage = None
    with TemporaryDirectory() as download_directory:
        if flags["eval_storage_uri"]:
            storage = EvalStorage(flags["eval_storage_uri"], Path(agent).resolve().name)
            sets_directory = Path(download_directory)
            storage.download_sets(sets, sets_directory)
        suites = load_suites(
            sets,
            agent_dir=sets_directory,
            config=config,
            initial_session=flags["initial_session_file"],
            media_roots=flags["allow_media"],
        )
    loaded_agent = wait_for_agent()
    with use_variables(loaded_agent.variables):
        _evaluate(suites, loaded_agent, config, flags, agent_options, storage.upload_results if storage else None)


def score_data(data: Sequence[str], flags: dict[str, Any]) -> None:
    config = as_config(flags["config"])
    if run := _load_stored_run(data):
        with use_variables(read_agent_variables(run.record.plan.agent)):
            _evaluate(_build_answer_suites(run), None, config, flags)
    else:
        _evaluate(
            load_suites(data, config=config, recorded=True, media_roots=flags["allow_media"]), None, config, flags
        )


def resume_run(run: str, batch_results: Sequence[Path], no_batch: bool, flags: dict[str, Any]) -> None:
    record, notes = import_batch_results(run, batch_results)
    for note in notes:
        print_message(note)
    if no_batch:
        record.plan.batch = None
    judge = as_judge(flags["judge"]) if flags["judge"] else None
    with Store() as store:
        job = rebuild_job(store, record, judge=judge, max_cost=flags["max_cost"], executor=flags["executor"])
    run_and_exit(job, flags, record)


def _evaluate(
    suites: Sequence[Suite],
    agent: Agent | None,
    config: Config | None,
    flags: dict[str, Any],
    agent_options: dict[str, Any] | None = None,
    on_complete: Callable[[Run], None] | None = None,
) -> None:
    forwarded_flags = ("name", "num_runs", "parallelism", "timeout", "max_cost", "batch", "fresh_rubrics", "executor")
    options = RunOptions(
        metrics=flags["metrics"],
        config=config,
        judge=as_judge(flags["judge"], flags["votes"]),
        use_cache=not flags["no_cache"],
        use_corrections=not flags["no_corrections"],
        alignment=read_alignment_flags(flags),
        agent_options=agent_options or {},
        **{name: flags[name] for name in forwarded_flags if name in flags},
    )
    job = plan_job(suites, agent, options)
    if flags["dry_run"]:
        _print_dry_run(job, flags["json"])
    else:
        run_and_exit(job, flags, on_complete=on_complete)


def read_alignment_flags(flags: dict[str, Any]) -> bool | str:
    """Returns the value for `RunOptions.alignment`."""
    if flags["alignment"] and flags["no_alignment"]:
        raise InputError("Pass either --alignment or --no-alignment, not both.")
    return flags["alignment"] or not flags["no_alignment"]


def _print_dry_run(job: Job, json: Path | None) -> None:
    from shinsa.report.files import write_file
    from shinsa.results.pages.estimate import encode_estimate, print_estimate

    estimate = block_on(estimate_cost(job))
    if json:
        write_file(json, [encode_estimate(estimate)])
    print_estimate(create_console(json), estimate)


def _load_stored_run(data: Sequence[str]) -> Run | None:
    """Returns a stored run, or None unless `data` is one run reference and no file."""
    if len(data) > 1 or os.path.exists(data[0]) or not may_have_runs():  # noqa: PTH110  # Path.exists raises on a long name
        return None
    with Store() as store:
        try:
            return Run(store.runs.load(data[0]))
        except InputError:
            return None


def _build_answer_suites(run: Run) -> list[Suite]:
    """Returns the answers of `run`, with the criteria that the user selected for it."""
    suites = run.answers.suites
    for suite, plan in zip(suites, run.record.plan.suites, strict=True):
        requested_names = {info.name for info in plan.metrics if info.asked}
        criteria = [criterion for criterion in plan.config.criteria or () if criterion.name in requested_names]
        suite.config = Config(criteria or None, plan.config.repeats, source=plan.config.source)
    return suites

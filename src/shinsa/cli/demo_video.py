"""`shinsa demo video`."""

import os
from pathlib import Path
from typing import Any

import click

from shinsa.agents.loader import load_agent
from shinsa.api.comparison import compare
from shinsa.api.inputs import as_judge
from shinsa.api.jobs import JUDGED_STEP_DEFAULTS, RunOptions, plan_job
from shinsa.api.run import Run
from shinsa.cli import INTERRUPTED, NOT_SCORED
from shinsa.cli.common.output import create_console, execute_run, print_message
from shinsa.core import InputError, Suite
from shinsa.demo import clips, video
from shinsa.formats.data import read_data
from shinsa.metrics.registry import METRICS
from shinsa.report.html import choose_language
from shinsa.video import AGENTS
from shinsa.video.agents.defaults import MODEL_VARIABLE


def run_video_demo(output_directory: Path, name: str, offline: bool, flags: dict[str, Any]) -> None:
    """Runs and compares the video agents. Video is sent only to a named model, so an API key alone selects none."""
    language = choose_language(flags["language"])
    video_directory = flags["videos"]
    model = None if offline else flags["model"] or os.environ.get(MODEL_VARIABLE, "").strip() or None
    judge = None if offline else as_judge(flags["judge"])
    is_scripted = not (model or video_directory)
    suite = _load_suite(output_directory, video_directory, language)
    has_reference_steps = any("reference_steps" in case.columns for case in suite.cases)
    if not (judge or has_reference_steps):
        raise InputError(
            f"{video_directory}: nothing could be scored. "
            "Pass --judge, or put reference steps in NAME.json beside NAME.mp4."
        )
    metrics = list(JUDGED_STEP_DEFAULTS if judge else ())
    metrics += METRICS.list_names("steps") if has_reference_steps else []
    jobs = []
    for kind in AGENTS:
        agent = (
            video.build_scripted_agent(kind, language)
            if is_scripted
            else video.build_model_agent(kind, model, language)
        )
        run_name = f"{name}-{kind}{'-scripted' * is_scripted}"
        jobs.append(plan_job([suite], load_agent(agent), RunOptions(metrics=metrics, judge=judge, name=run_name)))

    runs: list[Run] = []
    for kind, job in zip(AGENTS, jobs, strict=True):
        if (max_cost := flags["max_cost"]) is not None:
            job.plan.max_cost = max_cost - sum(entry.cost or 0 for run in runs for entry in run.record.spend)
        run, status = execute_run(job)
        run.save(html=output_directory / f"{kind}.html", language=language)
        if run.record.state != "finished":
            print_message(run.record.stop_reason or "The run stopped.")
            raise click.exceptions.Exit(INTERRUPTED if status == INTERRUPTED else NOT_SCORED)
        runs.append(run)
    _report_comparison(runs, output_directory, flags | {"language": language}, is_scripted)
    if not judge:
        print_message(
            "With --judge MODEL, a vision model grades each manual from 1 to 5 and checks each step against its frames."
        )


def _load_suite(output_directory: Path, video_directory: Path | None, language: str) -> Suite:
    if video_directory:
        return read_data(video.read_video_rows(video_directory, language), for_agent=True)
    rows_path = clips.render(output_directory / "clips", language)
    print_message(
        f"The clips in {rows_path.parent} are synthetic: Shinsa rendered them, so their reference steps are exact."
    )
    return read_data(rows_path, for_agent=True)


def _report_comparison(runs: list[Run], output_directory: Path, flags: dict[str, Any], is_scripted: bool) -> None:
    report = compare(*runs)
    html_path = flags["html"] or output_directory / "comparison.html"
    if is_scripted:
        report.comparisons[0].notes.insert(0, video.SCRIPTED_MODEL_NOTE)
    report.save(json=flags["json"], html=html_path, language=flags["language"])
    video.print_tables(create_console(flags["json"], html_path), report.comparisons[0])
    for run in runs:
        attempts = [attempt for result in run.record.results for attempt in result.attempts]
        for attempt in attempts:
            errors = (score.reason for score in attempt.scores.values() if score.status == "error")
            if cause := next(errors, None):
                print_message(f"{run.record.name}: {attempt.case.id}: {cause}")
    run_reports = " and ".join(f"{output_directory / kind}.html" for kind in AGENTS)
    print_message(f"Reports: {html_path}; the videos beside their steps are in {run_reports}.")
    if not any(difference.pairs for difference in report.metrics.values()):
        raise click.exceptions.Exit(NOT_SCORED)

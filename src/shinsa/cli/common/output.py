"""The output of commands that execute or show a run: the summary, the report files and the exit status."""

import signal
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import click
from rich.console import Console

from shinsa.api.jobs import Job, execute_job
from shinsa.api.run import Run
from shinsa.api.sync import block_on
from shinsa.api.view import View
from shinsa.cli import INTERRUPTED, NOT_SCORED
from shinsa.core import Outcome, RunRecord
from shinsa.report.control_characters import escape_control_characters
from shinsa.results.pages.terminal import print_run

EXIT_STATUS = {Outcome.PASSED: 0, Outcome.FAILED: 1, Outcome.INCONCLUSIVE: NOT_SCORED}
FILE_FLAGS = ("json", "html", "junit", "csv", "adk_results")


def print_message(message: str, *, result: bool = False) -> None:
    """Prints plain text. Only a command's result goes to standard output."""
    click.echo(escape_control_characters(message), err=not result)


def create_console(*targets: Path | None) -> Console:
    """Returns the console for the summary: standard error if one of `targets` is standard output."""
    return Console(stderr=Path("/dev/stdout") in targets)


def report_run(run: Run, flags: dict[str, Any]) -> None:
    """Writes the report files, then prints the summary. In that order, a closed pipe cannot prevent the files."""
    output_paths = {name: flags.get(name) for name in FILE_FLAGS}
    try:
        run.save(**output_paths, language=flags.get("language"))
    finally:
        print_run(
            create_console(*output_paths.values()), run.record, run.overview, detailed=flags.get("detailed", False)
        )
    if flags.get("html"):
        print_message(f"Report: {flags['html']}")


def announce_run(job: Job, run: RunRecord) -> None:
    models = ", ".join(dict.fromkeys(spec.name for spec in job.list_model_specs()))
    print_message(f"Run {run.id}: {job.entries[-1].position + 1} case(s){f', asking {models}' if models else ''}.")


def install_signal_handlers() -> None:
    """Makes SIGINT and SIGTERM interrupt a run. Call it before the event loop starts."""
    if threading.current_thread() is threading.main_thread():
        # A shell starts its background jobs with SIGINT ignored, and then neither signal would stop the run.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))


def execute_run(job: Job, record: RunRecord | None = None) -> tuple[Run, int]:
    """Executes `job`, and returns the run, even if it was interrupted, and the exit status."""
    started_runs: list[RunRecord] = []

    def on_start(job: Job, run: RunRecord) -> None:
        started_runs.append(run)
        announce_run(job, run)

    install_signal_handlers()
    try:
        run = Run(block_on(execute_job(job, run=record, on_start=on_start)))
    except KeyboardInterrupt:
        if not started_runs or not started_runs[0].results:
            raise
        return Run(started_runs[0]), INTERRUPTED
    return run, EXIT_STATUS[run.status]


def run_and_exit(
    job: Job,
    flags: dict[str, Any],
    record: RunRecord | None = None,
    on_complete: Callable[[Run], None] | None = None,
) -> NoReturn:
    run, status = execute_run(job, record)
    report_run(run, flags)
    if on_complete:
        on_complete(run)
    raise click.exceptions.Exit(status)


def report_view(view: View, file_options: dict[str, Any], **print_options: bool) -> None:
    """Saves the files that `file_options`, the values of `view_flags`, name, and prints `view`."""
    view.save(**file_options)
    view.print(create_console(file_options["json"], file_options["html"]), **print_options)
    if file_options["html"]:
        print_message(f"Report: {file_options['html']}")

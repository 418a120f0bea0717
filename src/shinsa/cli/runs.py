"""`shinsa runs` and `shinsa show`."""

from typing import Any

import click
from rich.console import Console

from shinsa.api.ground_truth.reviews import load_settled_run
from shinsa.api.run import Run
from shinsa.cli.common.flags import output_flags
from shinsa.cli.common.output import print_message, report_run
from shinsa.core import CaseResult, InputError, suggest_name
from shinsa.results.pages.terminal import print_case, print_runs
from shinsa.results.tallies import TallyReader
from shinsa.store import Store


@click.command("runs")
@click.option("--limit", type=click.IntRange(1), default=30, show_default=True)
def runs_command(limit: int) -> None:
    """List the stored runs, the newest first."""
    with Store() as store:
        runs, tallies = store.runs.list_recent(limit), TallyReader(store)
        print_runs(Console(), runs, {run.id: tallies.count_cases(run) for run in runs})


@click.command("show")
@click.argument("run", default="last")
@click.option("--case", "case_id", metavar="ID", help="Show this case in full.")
@click.option("--requests", is_flag=True, help="With --case, print the exact judge requests and replies too.")
@output_flags
def show_command(run: str, case_id: str | None, requests: bool, **flags: Any) -> None:
    """Show a stored run, or write its reports. RUN is an id, a name or `last`."""
    if requests and not case_id:
        raise click.UsageError("--requests requires --case.")
    with Store() as store:
        record = load_settled_run(store, run)
        if case_id is None:
            report_run(Run(record), flags)
            return
        results = [result for result in record.results if result.id == case_id]
        if not results:
            case_ids = [result.id for result in record.results]
            raise InputError(f"Run {record.id} has no case {case_id!r}.{suggest_name(case_id, case_ids)}")
        for result in results:
            print_case(Console(), record, result)
            if requests:
                _print_requests(store, result)


def _print_requests(store: Store, result: CaseResult) -> None:
    scores = [score for attempt in result.attempts for score in attempt.scores.values()]
    for key in dict.fromkeys(key for score in scores for verdict in score.verdicts for key in verdict.requests):
        if request := store.judge_cache.find_request(key):
            votes = [
                f"Vote {number + 1}: {reply}" for number, reply in sorted(store.judge_cache.get_votes(key).items())
            ]
            heading = f"\nRequest {key} to {request.model}"
            print_message(
                "\n\n".join([heading, request.system, *request.texts, *map(repr, request.media), *votes]), result=True
            )

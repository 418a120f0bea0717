"""`shinsa compare`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from shinsa.api.comparison import compare, resolve_pairwise_judge
from shinsa.api.inputs import as_config, as_judge
from shinsa.api.jobs import RunOptions, execute_job, plan_job, use_baseline_variables
from shinsa.api.run import Run
from shinsa.api.sync import block_on
from shinsa.cli.common.flags import file_flag, judge_flag, max_cost_flag, media_flag, view_flags
from shinsa.cli.common.output import EXIT_STATUS, announce_run, create_console, install_signal_handlers, print_message
from shinsa.comparison.phrases import build_gate_message
from shinsa.report.files import write_file

_AGENT_FLAGS = {"metrics": "--metric", "config": "--config", "num_runs": "--num-runs", "timeout": "--timeout"}
_AGENT_FLAGS |= {"parallelism": "--parallelism", "allow_media": "--allow-media"}
_JUDGE_FLAGS = {"judge": "--judge", "votes": "--votes", "max_cost": "--max-cost"}


@click.command("compare")
@click.argument("names", metavar="RUN RUN... | SET...", nargs=-1, required=True)
@click.option(
    "--gate", is_flag=True, help="Exit 1 on a significant regression, and 3 if too few scores might hide one."
)
@click.option("--all", "every_case", is_flag=True, help="Print every case that changed.")
@click.option("--pairwise", is_flag=True, help="Have the judge choose between the outputs, in both orders.")
@click.option("--criterion", metavar="QUESTION", help="What --pairwise asks. [default: which served the user better]")
@judge_flag
@click.option("--votes", type=click.IntRange(1, 32), help="Votes of the judge on each question. [default: 5]")
@max_cost_flag
@click.option("--agent", "agents", multiple=True, metavar="AGENT", help="Run this agent on the SETs; two or more.")
@click.option("--metric", "metrics", multiple=True, metavar="NAME[=THRESHOLD]", help="With --agent; repeatable.")
@click.option("--config-file-path", "--config", "config", metavar="FILE", help="With --agent: an ADK EvalConfig.")
@click.option("--num-runs", type=click.IntRange(1), help="With --agent: times to run each case.")
@click.option("--parallelism", type=click.IntRange(1), help="With --agent: cases run at once.")
@click.option("--timeout", type=click.FloatRange(0, min_open=True), help="With --agent: seconds for one turn.")
@media_flag
@file_flag("markdown", "a summary for a pull request")
@view_flags
def compare_command(names: Sequence[str], agents: Sequence[str], gate: bool, **flags: Any) -> None:
    """Compare each later run with the first, case by case. A RUN is an id, a name or `last`.

    With --agent A --agent B, the arguments are eval sets, and the agents are run on them first. Without --gate, it
    exits 0 regardless of the result.
    """
    pairwise = flags["criterion"] or flags["pairwise"]
    if not agents:
        _reject_flags(flags, _AGENT_FLAGS, "--agent. Stored runs are compared on the scores that they have")
        _reject_flags(flags, {} if pairwise else _JUDGE_FLAGS, "--pairwise or --agent")
    judge_options = {name: flags[name] for name in _JUDGE_FLAGS}
    report = compare(*(_run_agents(agents, names, flags) if agents else names), pairwise=pairwise, **judge_options)

    report.save(json=flags["json"], html=flags["html"], language=flags["language"])
    if flags["markdown"]:
        write_file(flags["markdown"], [report.to_markdown(gate=gate).encode()])
    report.print(create_console(flags["json"], flags["html"], flags["markdown"]), every_case=flags["every_case"])
    if flags["html"]:
        print_message(f"Report: {flags['html']}")
    if gate:
        print_message(str(build_gate_message(report.comparisons)))
        raise click.exceptions.Exit(EXIT_STATUS[report.gate])


def _reject_flags(flags: dict[str, Any], unsupported_flags: dict[str, str], requirement: str) -> None:
    for name, flag in unsupported_flags.items():
        if flags[name] not in (None, ()):
            raise click.UsageError(f"{flag} requires {requirement}.")


def _run_agents(agents: Sequence[str], sets: Sequence[str], flags: dict[str, Any]) -> list[Run]:
    """Loads every agent, then runs each on the sets and config that are resolved from the first one's directory."""
    from shinsa.agents.loader import load_agent
    from shinsa.cli.eval import set_up_logging
    from shinsa.formats.sources import load_suites

    if len(agents) < 2:
        raise click.UsageError("Pass --agent at least twice, the baseline first.")
    set_up_logging(None)
    config = as_config(flags["config"])
    agent_directory = Path(agents[0]) if Path(agents[0]).is_dir() else None
    suites = load_suites(sets, agent_dir=agent_directory, config=config, media_roots=flags["allow_media"])
    loaded_agents = [load_agent(agent) for agent in agents]
    limits = {name: flags[name] for name in ("num_runs", "parallelism", "timeout", "max_cost")}
    with use_baseline_variables(loaded_agents[0]):
        if flags["criterion"] or flags["pairwise"]:
            resolve_pairwise_judge(**{name: flags[name] for name in _JUDGE_FLAGS})
        judge = as_judge(flags["judge"], flags["votes"])
        options = RunOptions(metrics=flags["metrics"], config=config, judge=judge, **limits)
        jobs = [
            plan_job(suites, agent, replace(options, name=name.rstrip("/")))
            for name, agent in zip(agents, loaded_agents, strict=True)
        ]
        install_signal_handlers()
        return [Run(block_on(execute_job(job, on_start=announce_run))) for job in jobs]

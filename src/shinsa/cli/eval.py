"""`shinsa eval`, `shinsa score` and `shinsa resume`.

The engine is imported only after the agent's worker has started, so that the two processes load in parallel.
"""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from shinsa.agents.loader import start_agent
from shinsa.cli.common.flags import executor_flag, judge_flag, max_cost_flag, output_flags, scoring_flags


@click.command("eval")
@click.argument("agent")
@click.argument("sets", metavar="SET...", nargs=-1, required=True)
@click.option("--num-runs", type=click.IntRange(1), help="Times to run each case.")
@click.option("--parallelism", type=click.IntRange(1), help="Cases that the agent runs concurrently. [default: 4]")
@click.option("--timeout", type=click.FloatRange(0, min_open=True), help="Seconds for one turn. [default: 600]")
@click.option("--agent-name", help="Evaluate this sub-agent instead of the root.")
@click.option("--agent-model", help="The model behind an OpenAI-compatible URL.")
@click.option("--initial-session-file", type=click.Path(path_type=Path), help="The session of legacy test files.")
@click.option(
    "--eval-storage-uri", envvar="ADK_EVAL_STORAGE_URI", metavar="URI", help="ADK's store of sets and results."
)
@click.option("--enable-features", multiple=True, metavar="A,B", help="ADK features to enable.")
@click.option("--disable-features", multiple=True, metavar="A,B", help="ADK features to disable.")
@scoring_flags
def eval_command(agent: str, sets: Sequence[str], **flags: Any) -> None:
    """Run an agent on eval sets, then score it. It takes every flag of `adk eval`.

    AGENT is an ADK agent's directory, module:function, an `adk api_server` URL, openai/NAME or an OpenAI-compatible
    URL. SET is a file, a directory or an eval set's id; SET:case1,case2 selects cases.
    """
    set_up_logging(flags["log_level"])
    _set_adk_features(flags["enable_features"], flags["disable_features"])
    agent_options = {"agent_name": flags["agent_name"], "model": flags["agent_model"]}
    wait_for_agent = start_agent(agent, **agent_options)
    from shinsa.cli.common.jobs import evaluate_agent

    evaluate_agent(agent, wait_for_agent, agent_options, sets, flags)


@click.command("score")
@click.argument("data", metavar="DATA...", nargs=-1, required=True)
@scoring_flags
def score_command(data: Sequence[str], **flags: Any) -> None:
    """Score recorded outputs.

    DATA is a table (CSV, TSV, xlsx, JSON, JSONL, Parquet), a file of traces, an ADK *.evalset_result.json, or a
    stored RUN.
    """
    from shinsa.cli.common.jobs import score_data

    set_up_logging(flags["log_level"])
    score_data(data, flags)


@click.command("resume")
@click.argument("run")
@click.option(
    "--batch-results",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The results of the run's batch file; repeatable.",
)
@click.option("--no-batch", is_flag=True, help="Call the judge for the requests that have no batch result.")
@judge_flag
@max_cost_flag
@executor_flag
@output_flags
def resume_command(run: str, batch_results: Sequence[Path], no_batch: bool, **flags: Any) -> None:
    """Finish a run, repeating no finished agent run or judge call.

    Scores that ended in an error are tried again. RUN is an id, a name or `last`.
    """
    from shinsa.cli.common.jobs import resume_run

    set_up_logging(None)
    resume_run(run, batch_results, no_batch, flags)


def set_up_logging(level: str | None) -> None:
    """Configures logging. ADK's logs repeat the agent failures in the report, so they are silent without `level`."""
    if level:
        logging.basicConfig(level=level.upper(), format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    else:
        for name in ("google_adk", "google_genai"):
            logging.getLogger(name).addHandler(logging.NullHandler())


def _set_adk_features(enable: Sequence[str], disable: Sequence[str]) -> None:
    for arguments, action, opposite_action in ((enable, "ENABLE", "DISABLE"), (disable, "DISABLE", "ENABLE")):
        for name in filter(None, (name.strip().upper() for names in arguments for name in names.split(","))):
            os.environ[f"ADK_{action}_{name}"] = "1"
            os.environ.pop(f"ADK_{opposite_action}_{name}", None)

"""`shinsa demo`."""

import os
import shlex
from pathlib import Path
from typing import Any

import click

from shinsa.agents.loader import load_agent
from shinsa.api.inputs import as_judge
from shinsa.api.jobs import RunOptions, plan_job
from shinsa.cli import INTERRUPTED, NOT_SCORED
from shinsa.cli.common.flags import OutputPath, judge_flag, max_cost_flag, output_flags
from shinsa.cli.common.output import execute_run, print_message, report_run
from shinsa.core.extras import require_extra
from shinsa.demo import travel
from shinsa.formats.sources import load_suites
from shinsa.models.keys import find_available_model


@click.command("demo")
@click.argument("kind", type=click.Choice(["travel", "video"]), default="travel")
@click.option(
    "--folder",
    "output_directory",
    type=OutputPath(is_directory=True),
    default="shinsa-demo",
    show_default=True,
    help="The output directory.",
)
@click.option("--offline", is_flag=True, help="Use the rule-based model and no judge, even if a key is set.")
@click.option("--videos", type=click.Path(exists=True, file_okay=False, path_type=Path), help="video: your own videos.")
@click.option("--model", metavar="MODEL", help="video: a vision model for the agents. [default: scripted rules]")
@judge_flag
@max_cost_flag
@click.option("--name", default="demo", show_default=True, help="A name for the run.")
@output_flags
def demo_command(kind: str, output_directory: Path, offline: bool, judge: str | None, name: str, **flags: Any) -> None:
    """Evaluate a sample agent, and write an HTML report.

    travel: with a provider's key in the environment, that provider's model is the agent and the judge. With none, the
    agent is a rule-based model with a flaw. Its failed cases are expected, so they do not change the exit status.

    video: compares two agents that write the work in a video as steps, on synthetic clips or on a directory of your
    own, where NAME.json may hold the reference steps of NAME.mp4.
    """
    unsupported = ("junit", "csv", "adk_results", "detailed") if kind == "video" else ("videos", "model")
    if flag := next((flag for flag in demo_command.params if flag.name in unsupported and flags[flag.name]), None):
        raise click.UsageError(f"{flag.opts[0]} is not supported by `shinsa demo {kind}`.")
    if kind == "video":
        require_extra("video", "`shinsa demo video`")
        from shinsa.cli.demo_video import run_video_demo

        run_video_demo(output_directory, name, offline, flags | {"judge": judge})
        return
    model = None if offline else os.environ.get(travel.MODEL_VARIABLE) or find_available_model()
    os.environ[travel.MODEL_VARIABLE] = model or ""
    judge_options = None if offline else as_judge(judge or model)
    agent_directory = travel.copy_travel_agent(output_directory)
    target = travel.get_agent_target(agent_directory)
    eval_set_path = str(agent_directory / travel.EVAL_SET)
    model_note = f"The agent runs on {model or 'a scripted, rule-based model, not a language model'}."
    print_message(model_note)
    if target != str(agent_directory):
        print_message("ADK is not installed, so the same tools and rules run as a plain function.")

    options = RunOptions(judge=judge_options, name=name, max_cost=flags["max_cost"])
    job = plan_job(load_suites([eval_set_path]), load_agent(target), options)
    job.plan.notes.insert(0, model_note)
    run, status = execute_run(job)
    report_run(run, flags | {"html": flags["html"] or output_directory / "report.html"})
    command = shlex.join(["shinsa", "eval", target, eval_set_path])
    print_message(f"Edit the agent in {agent_directory}, then run it again: {command}")
    if run.record.state != "finished":
        raise click.exceptions.Exit(INTERRUPTED if status == INTERRUPTED else NOT_SCORED)

"""The command line. A command's module is imported only when it runs, which keeps `--help` fast."""

import gc
import os
import sys
import traceback
from importlib import import_module
from typing import Any

import click

COMMANDS = {
    "demo": ("demo", "Evaluate a sample agent, and write an HTML report."),
    "eval": ("eval", "Run an agent on eval sets, then score it."),
    "score": ("eval", "Score recorded outputs."),
    "check": ("check", "Read and validate files. Calls nothing."),
    "resume": ("eval", "Finish a run that stopped or waits for batch results."),
    "runs": ("runs", "List the stored runs."),
    "show": ("runs", "Show or export a stored run."),
    "compare": ("compare", "Compare runs or agents, case by case."),
    "slices": ("slices", "Break a run down by tag, column and rubric."),
    "statement": ("slices", "Write a one-page quality statement for a customer."),
    "labels": ("labels", "Queue cases for review; import, list and export people's labels."),
    "calibrate": ("labels", "Correct a run's scores for the judge's bias, with people's labels."),
    "align": ("align", "Learn judge guidelines from a run's labels and notes."),
    "guidelines": ("align", "Read, edit and switch the guidelines that the judge has learned."),
    "advise": ("advise", "Group a run's failures by cause, and propose and test edits."),
    "audit": ("audit", "Measure a judge against labelled rows."),
    "video": ("video", "Turn a video of manual work into a manual."),
    "metrics": ("metrics", "List the metrics, or one metric's options."),
    "rubrics": ("draft", "Write rubrics for cases, to read and edit."),
    "draft": ("draft", "Draft an eval set from an agent's instructions and tools."),
    "serve": ("serve", "Start the server that hosts agents and runs evaluations."),
    "deploy": ("deploy", "Deploy an agent, or a new revision of it."),
    "agents": ("deploy", "List, inspect, roll back or delete deployed agents."),
    "backup": ("backup", "Write the store to one file."),
    "restore": ("backup", "Load a backup into SQLite or Postgres."),
}
"""Each command's module, in which it is the function NAME_command, and its summary."""

BAD_INPUT, NOT_SCORED, INTERRUPTED = 2, 3, 130


class LazyCommandGroup(click.Group):
    """The command group. It imports commands lazily and maps exceptions to exit statuses."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            from shinsa.core import suggest_name

            ctx.fail(f"No such command {cmd_name!r}.{suggest_name(cmd_name, COMMANDS)}")
        command: click.Command = getattr(import_module(f"shinsa.cli.{COMMANDS[cmd_name][0]}"), f"{cmd_name}_command")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        from shinsa.core import InputError, ShinsaError
        from shinsa.core.secrets import redact_secrets, register_secrets

        register_secrets(os.environ)
        try:
            return super().invoke(ctx)
        except ShinsaError as error:
            from shinsa.report.control_characters import escape_control_characters

            click.echo(f"Error: {escape_control_characters(redact_secrets(str(error)))}", err=True)
            ctx.exit(BAD_INPUT if isinstance(error, InputError) else NOT_SCORED)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)
        except click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError:
            raise
        except Exception:
            # Python exits with 1 on an uncaught exception, but here 1 means that a case failed.
            click.echo(redact_secrets(traceback.format_exc()), err=True, nl=False)
            ctx.exit(NOT_SCORED)


@click.group(
    cls=LazyCommandGroup,
    context_settings={
        "token_normalize_func": lambda name: name.replace("_", "-"),
        "help_option_names": ["-h", "--help"],
    },
)
@click.version_option(package_name="shinsa")
def main() -> None:
    """Evaluates AI agents, and says how far each score can be trusted.

    Exit status: 0 all passed; 1 a case failed; 2 bad usage or input; 3 nothing failed, but something could not be
    scored. Flags take - or _. State lives in SHINSA_HOME (default .shinsa).
    """
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # A console in a legacy code page must not crash on an answer's text.
            stream.reconfigure(errors="replace")


def run() -> None:
    """The program's entry point."""
    # Imports and cases create many long-lived objects. At the default thresholds the collector spends a quarter of
    # a large run's time rescanning them, and scans them again on exit.
    gc.set_threshold(100_000, 20, 20)
    try:
        main(prog_name="shinsa")
    finally:
        gc.freeze()

"""`shinsa deploy` and `shinsa agents`."""

import json
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import click

from shinsa.api.deployments import DEFAULT_USER, DeployReport, deploy, deployed, read_requirements
from shinsa.cli.common.flags import OutputPath
from shinsa.core import InputError
from shinsa.core.extras import require_extra
from shinsa.core.hosting import NotFound
from shinsa.host.client.deploy_variables import read_variables
from shinsa.host.client.server_client import NothingDeployedError, build_agent_path, connect

MAX_LISTED_PATHS = 40

_name_argument = click.argument("name")
_json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.command("deploy")
@click.argument("agent")
@click.option("--name", help="[default: the directory's or file's name]")
@click.option("--requirements", "-r", metavar="FILE", help="[default: the directory's requirements.txt]")
@click.option("--extra-package", "extra_packages", multiple=True, metavar="PATH", help="Also upload PATH. Repeatable.")
@click.option(
    "--env", "-e", multiple=True, metavar="NAME[=VALUE]", help="A variable; NAME alone copies yours. Repeatable."
)
@click.option("--unset-env", multiple=True, metavar="NAME", help="Deploy without this variable. Repeatable.")
@click.option("--env-file", metavar="FILE", help="Variables to add to the nearest .env.")
@click.option("--min-instances", type=int, help="[default: 0]")
@click.option("--max-instances", type=int, help="[default: 1]")
@click.option(
    "--concurrency", "--container-concurrency", type=int, help="Concurrent requests per instance. [default: 9]"
)
@click.option("--cpu", metavar="CORES", help="For each instance.")
@click.option("--memory", metavar="SIZE", help="For each instance, such as 2Gi.")
@click.option("--max-queue", type=int, help="Requests that may wait; more get 429. [default: 1000]")
@click.option("--idle-seconds", type=float, help="After this, an idle instance stops. [default: 300]")
@click.option("--timeout", type=float, metavar="SECONDS", help="For one request. [default: 600]")
def deploy_command(
    agent: str,
    env: tuple[str, ...],
    unset_env: tuple[str, ...],
    env_file: str | None,
    requirements: str | None,
    **flags: Any,
) -> None:
    """Deploy a directory, a file or FILE:NAME. A local server is started if there is none."""
    require_extra("server", "`shinsa deploy`")
    start_time = time.monotonic()
    variables = read_variables(env_file) if env_file else {}
    for name, separator, value in (entry.partition("=") for entry in env):
        if not separator and name not in os.environ:
            raise InputError("--env names a variable that is not set here. Write NAME=VALUE, or export it first.")
        variables[name] = value if separator else os.environ[name]
    options = {name: value for name, value in flags.items() if value is not None}
    requirement_lines = read_requirements(requirements) if requirements else None
    deployed_agent = deploy(
        agent, env_vars=variables | dict.fromkeys(unset_env), requirements=requirement_lines, **options
    )
    seconds = time.monotonic() - start_time
    assert deployed_agent.sent
    _print_text("\n".join(_iter_report_lines(deployed_agent.sent)))
    click.echo(
        f"Deployed {deployed_agent.name}, revision {deployed_agent.revision.number}, in {seconds:.1f} s: "
        f"{deployed_agent.url}\n"
        f"Try it:      shinsa agents ask {deployed_agent.name} MESSAGE\n"
        f"Evaluate it: shinsa eval deployed:{deployed_agent.name} SET"
    )


@click.group("agents", invoke_without_command=True)
@_json_flag
@click.pass_context
def agents_command(context: click.Context, as_json: bool) -> None:
    """List the deployed agents, or act on one."""
    if not context.invoked_subcommand:
        context.invoke(list_command, as_json=as_json)


@agents_command.command("list")
@_json_flag
def list_command(as_json: bool) -> None:
    """List the deployed agents."""
    try:
        agents = connect().request("GET", "/api/agents")
    except NothingDeployedError:
        agents = []
    if as_json:
        click.echo(_format_json(agents))
    elif agents:
        rows = [
            (
                agent["name"],
                _get_state(agent),
                agent["serving"] or "",
                len(agent["load"]["instances"]),
                _format_time(agent["updated"]),
            )
            for agent in agents
        ]
        _print_table(("Agent", "State", "Revision", "Instances", "Updated"), rows)
    else:
        click.echo("No agent is deployed. Deploy one with: shinsa deploy AGENT")


@agents_command.command("show")
@_name_argument
@_json_flag
def show_command(name: str, as_json: bool) -> None:
    """Show an agent's revisions, instances and last hour."""
    server = connect()
    agent = server.request("GET", build_agent_path(name))
    if as_json:
        click.echo(_format_json(agent))
        return
    _print_text(f"{agent['name']}: {_get_state(agent)}, at {server.url}{build_agent_path(agent['name'])}")
    (last_hour,) = server.request("GET", build_agent_path(name, "metrics"), intervals=1)
    latency = (
        f"; median {last_hour['p50']:.2f} s, 95% within {last_hour['p95']:.2f} s"
        if last_hour["p50"] is not None
        else ""
    )
    _print_text(
        f"Last hour: requests {last_hour['requests']:,}, errors {last_hour['errors']:,}, "
        f"rejected {last_hour['rejected']:,}{latency}\n"
    )
    headers = ("Revision", "State", "Created", "Instances", "Concurrency", "Variables")
    _print_table(
        headers, [_build_revision_row(revision, agent["serving"]) for revision in reversed(agent["revisions"])]
    )
    for instance in agent["load"]["instances"]:
        _print_text(
            f"Instance {instance['pid']}: revision {instance['revision']}, {instance['state']}, "
            f"{instance['memory_bytes'] / 2**20:,.0f} MiB"
        )
    for problem in filter(
        None, (agent["load"]["problem"], *(revision["error"] for revision in agent["revisions"][-1:]))
    ):
        _print_text(f"\n{problem}")


@agents_command.command("ask")
@_name_argument
@click.argument("message")
@click.option("--user", default=DEFAULT_USER, show_default=True)
@click.option("--session", metavar="ID", help="Continue this session, or start one under this id.")
def ask_command(name: str, message: str, user: str, session: str | None) -> None:
    """Send one message, and print the answer."""
    reply = deployed(name).query(message, user, session)
    _print_text(reply["response"] or "")
    if not session:
        click.echo(f"Continue with: --session {reply['session_id']}", err=True)


@agents_command.command("logs")
@_name_argument
def logs_command(name: str) -> None:
    """Print the last log lines of an agent's instances."""
    _print_text(connect().request("GET", build_agent_path(name, "logs"))["text"].rstrip())


@agents_command.command("sessions")
@_name_argument
@click.option("--user", help="[default: everyone]")
def sessions_command(name: str, user: str | None) -> None:
    """List an agent's last 100 sessions."""
    sessions = connect().request("GET", build_agent_path(name, "sessions"), user_id=user)
    _print_table(
        ("Session", "User", "Last used"),
        [(session["id"], session["user_id"], _format_time(session["updated"])) for session in sessions],
    )


@agents_command.command("save-case")
@_name_argument
@click.argument("session")
@click.argument("file", type=OutputPath())
@click.option("--user", default=DEFAULT_USER, show_default=True)
def save_case_command(name: str, session: str, file: Path, user: str) -> None:
    """Add a session to an eval set, as a case that expects its answers and tool calls."""
    from shinsa.report.files import write_file

    try:
        eval_set = connect().request("GET", build_agent_path(name, "sessions", session, "case"), user_id=user)
    except NotFound:
        deployed(name)  # Raises NotFound if the agent does not exist.
        raise NotFound(
            f"The user {user!r} has no session {session!r}. For another user's session, pass --user. "
            f"To list the sessions: shinsa agents sessions {name}"
        ) from None
    if file.is_file():
        eval_set = _append_case(file, eval_set["eval_cases"][0])
    write_file(file, [f"{_format_json(eval_set)}\n".encode()])
    _print_text(
        f"Saved the case {session} in {file}. Check what it expects, then run: shinsa eval deployed:{name} {file}"
    )


@agents_command.command("rollback")
@_name_argument
@click.argument("revision", type=int, required=False)
def rollback_command(name: str, revision: int | None) -> None:
    """Serve an earlier revision: by default the one before the current."""
    agent = connect().request("POST", build_agent_path(name, "rollback"), {"revision": revision})
    click.echo(f"{agent['name']} now serves revision {agent['serving']}.")


@agents_command.command("delete")
@_name_argument
@click.option("--yes", "-y", is_flag=True, help="Skip the confirmation.")
def delete_command(name: str, yes: bool) -> None:
    """Delete an agent with its sessions, memories and traces."""
    server = connect()
    agent = server.get_deployment(name)
    if not yes and os.isatty(0):
        click.confirm(f"Delete {agent.name} with its sessions, memories and traces?", abort=True)
    server.request("DELETE", build_agent_path(agent.id))
    click.echo(f"Deleted {agent.name}.")


def _iter_report_lines(report: DeployReport) -> Iterator[str]:
    file_count = len(report.files)
    yield f"Sent {file_count:,} file{'s' * (file_count != 1)} ({sum(report.files.values()):,} bytes):"
    if file_count > MAX_LISTED_PATHS:
        counts = Counter(f"{Path(*Path(name).parent.parts[:2])}/" for name in report.files)
        yield from (f"  {directory} ({count:,})" for directory, count in counts.items())
    else:
        yield from (f"  {name}" for name in report.files)
    if report.excluded:
        yield "Not sent:"
        yield from (f"  {name} ({reason})" for name, reason in islice(report.excluded.items(), MAX_LISTED_PATHS))
        if (remaining_count := len(report.excluded) - MAX_LISTED_PATHS) > 0:
            yield f"  and {remaining_count:,} more"
    for origin in dict.fromkeys(report.variables.values()):
        names = [name for name, variable_origin in report.variables.items() if variable_origin == origin]
        yield f"Variables from {origin}: {', '.join(names)}"
    if report.unused_config_keys:
        yield f"Not applied from .agent_engine_config.json: {', '.join(report.unused_config_keys)}"


def _append_case(file: Path, case: dict[str, Any]) -> Any:
    """Returns the eval set in `file` with `case` appended. Its other cases and fields are unchanged."""
    try:
        eval_set = json.loads(file.read_bytes())
        cases = eval_set["evalCases" if "evalCases" in eval_set else "eval_cases"]
        existing_ids = [existing.get("eval_id") or existing.get("evalId") for existing in cases]
    except ValueError, LookupError, TypeError, AttributeError:
        raise InputError(f"{file} is not an ADK eval set with `eval_cases`, so no case can be added to it.") from None
    if case["eval_id"] in existing_ids:
        raise InputError(f"{file} has a case {case['eval_id']!r} already. Delete it there to save it again.")
    cases.append(case)
    return eval_set


def _get_state(agent: dict[str, Any]) -> str:
    if not agent["serving"]:
        return str(agent["revisions"][-1]["state"]) if agent["revisions"] else "empty"
    if agent["load"]["instances"]:
        return "serving"
    return "failing" if agent["load"]["problem"] else "idle"


def _build_revision_row(revision: dict[str, Any], serving: int | None) -> tuple[Any, ...]:
    number, settings = revision["number"], revision["settings"]
    state = "current" if number == serving else revision["state"]
    instances = f"{settings['min_instances']} to {settings['max_instances']}"
    names = ", ".join(revision["env_names"])
    return number, state, _format_time(revision["created"]), instances, settings["concurrency"], names


def _format_time(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(timestamp))


def _format_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)


def _print_text(text: str) -> None:
    from shinsa.report.control_characters import escape_control_characters

    click.echo(escape_control_characters(text))


def _print_table(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(header, overflow="fold") for header in headers), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    Console(markup=False, emoji=False, highlight=False).print(table)

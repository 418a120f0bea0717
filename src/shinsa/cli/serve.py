"""`shinsa serve`."""

import os
from typing import Any

import click

from shinsa.api.clusters import CLUSTERS
from shinsa.core import InputError
from shinsa.core.extras import require_extra
from shinsa.host.client.local_server import LocalServer
from shinsa.store import Store
from shinsa.store.database import get_database_url, get_home_directory


@click.command("serve")
@click.option("--port", type=click.IntRange(0, 65535), help="[default: 8484, or else any that is free]")
@click.option("--judge", metavar="MODEL", envvar="SHINSA_JUDGE", help="Scores the server's runs, and writes memories.")
@click.option(
    "--model-map",
    multiple=True,
    metavar="NAME=MODEL",
    envvar="SHINSA_MODEL_MAP",
    help="Route agents' requests for NAME (or 'gemini-*') to MODEL, using the server's keys. Repeatable.",
)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--allow-host", multiple=True, metavar="NAME", help="Another host name that clients may use. Repeatable.")
@click.option("--otlp-endpoint", metavar="URL", envvar="SHINSA_OTLP_ENDPOINT", help="Also export traces to URL.")
@click.option("--ray-address", metavar="HOST:PORT", help="Run the agents' instances on that cluster's Ray Serve.")
@click.option(
    "--take-over", is_flag=True, help="Start even if the database's agents were deployed from another SHINSA_HOME."
)
@click.option("--detach", is_flag=True, help="Run in the background.")
@click.option("--stop", is_flag=True, help="Stop the server of this SHINSA_HOME.")
@click.option("--quiet", is_flag=True, help="Print neither the address nor the token.")
def serve_command(detach: bool, stop: bool, quiet: bool, take_over: bool, **flags: Any) -> None:
    """Host agents and run evaluations. The token is SHINSA_TOKEN, or else generated and printed."""
    require_extra("server", "`shinsa serve`")
    local_server = LocalServer(get_home_directory())
    if stop:
        stopped = local_server.stop()
        click.echo(
            f"Stopped the server at {stopped.url}." if stopped else f"No server is running for {local_server.home}."
        )
        return
    if os.name != "posix":
        raise InputError("The server needs Linux or macOS. On Windows, run it in WSL.")
    if flags["ray_address"] is not None:
        CLUSTERS.get_plugin("ray").check_cluster(flags["ray_address"], "--ray-address")

    def print_address(url: str, token: str) -> None:
        if not quiet:
            displayed_token = "the value of SHINSA_TOKEN" if os.environ.get("SHINSA_TOKEN", "").strip() else token
            click.echo(f"Serving at {url}\nToken: {displayed_token}")
            click.echo(f"Open {url}/console and sign in with the token.\nStop it with: shinsa serve --stop")

    with Store() as store:
        if get_database_url() and not take_over:
            _check_agent_files(store)
        if detach:
            # Raises if a server is running, because that server would not have these flags.
            with local_server.hold_lock():
                pass
            address = local_server.start(_build_arguments(flags) + (["--take-over"] if take_over else []))
            print_address(address.url, address.token)
            return
    from shinsa.server.context import ServerSettings
    from shinsa.server.main import load_server_token, serve

    token = load_server_token(local_server.home)
    settings = ServerSettings(
        home=local_server.home,
        token=token,
        judge=flags["judge"],
        model_map=_parse_model_map(flags["model_map"]),
        allowed_hosts=(flags["host"], *flags["allow_host"]),
        otlp_endpoint=flags["otlp_endpoint"],
        ray_address=flags["ray_address"],
    )
    serve(settings, flags["host"], flags["port"], lambda url: print_address(url, token))


def _check_agent_files(store: Store) -> None:
    """Raises InputError if the agents in a shared database belong to a server with another SHINSA_HOME."""
    agent_names = [
        deployment.name
        for deployment in store.deployments.list_all()
        if deployment.serving
        and not (store.directory / "agents" / deployment.id / "revisions" / str(deployment.serving)).is_dir()
    ]
    if agent_names:
        raise InputError(
            f"The database at SHINSA_DATABASE_URL has agents whose code is not in {store.directory}: "
            f"{', '.join(agent_names)}. They belong to a server with another SHINSA_HOME. To deploy to it, set "
            "SHINSA_SERVER and SHINSA_TOKEN. To move it here, use `shinsa backup` and `shinsa restore`. If its "
            "directory is lost, run `shinsa serve --take-over`, and redeploy or delete those agents."
        )


def _build_arguments(flags: dict[str, Any]) -> list[str]:
    values_by_flag = {
        name: value if isinstance(value, tuple) else [value] for name, value in flags.items() if value is not None
    }
    return [f"--{name}={value}" for name, values in values_by_flag.items() for value in values]


def _parse_model_map(entries: tuple[str, ...]) -> dict[str, str]:
    model_map = {name.strip(): model.strip() for name, _, model in (entry.partition("=") for entry in entries)}
    if not all((*model_map, *model_map.values())):
        raise click.UsageError("--model-map must be NAME=MODEL, as in 'gemini-*=ollama/qwen3'.")
    return model_map

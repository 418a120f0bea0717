"""`shinsa backup` and `shinsa restore`."""

from pathlib import Path

import click

from shinsa.api.backup import BackupSummary, backup_store, restore_store


@click.command("backup")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--overwrite", is_flag=True, help="Replace FILE if it is an earlier backup.")
def backup_command(file: Path, overwrite: bool) -> None:
    """Write the store's runs, labels, media and deployed agents to FILE, even while a server is running.

    FILE includes deployed agents' environment variables, so only its owner can read it.
    """
    summary = backup_store(file, overwrite=overwrite)
    click.echo(f"Backed up {_describe_contents(summary)} to {file}.")
    if missing_paths := summary.missing_paths:
        click.echo(
            f"{len(missing_paths)} path(s) that the database refers to are not in this SHINSA_HOME, and so not in the "
            f"backup, such as {missing_paths[0]}. Run the backup on the machine that has them.",
            err=True,
        )


@click.command("restore")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--overwrite", is_flag=True, help="Replace the store's data, after saving a backup of it.")
def restore_command(file: Path, overwrite: bool) -> None:
    """Load the backup FILE into an empty store, on SQLite or Postgres."""
    summary = restore_store(file, overwrite=overwrite)
    click.echo(f"Restored {_describe_contents(summary)} from {file}.")
    if summary.previous_backup:
        click.echo(f"To undo it, run: shinsa restore {summary.previous_backup} --overwrite")


def _describe_contents(summary: BackupSummary) -> str:
    run_count, label_count, agent_count = (
        summary.row_counts.get(name, 0) for name in ("runs", "labels", "deployments")
    )
    return (
        f"{run_count} run(s), {label_count} label revision(s), {summary.blob_count} media file(s) and "
        f"{agent_count} deployed agent(s)"
    )

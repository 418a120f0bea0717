"""Replaces a store's contents with those of a backup file."""

import filecmp
import shutil
import tempfile
import time
import zlib
from contextlib import ExitStack, closing
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from sqlalchemy import Connection, delete, exists, select

from shinsa.core import InputError, Media
from shinsa.store import schema
from shinsa.store.backends.base import LockHeldError
from shinsa.store.backends.sqlite import DATABASE_FILE_NAME
from shinsa.store.backup import BackupSummary, copy_tables, read_manifest, write_backup
from shinsa.store.database import SERVER_LOCK_NAME, Database
from shinsa.store.errors import StoreError


def restore_backup(database: Database, path: Path, *, overwrite: bool = False) -> BackupSummary:
    """Restores all rows in one transaction. With `overwrite`, what it replaces is first saved in `shinsa-backups`."""
    if (version := read_manifest(path).schema) > schema.VERSION:
        raise InputError(f"{path} was written by a newer Shinsa (schema {version}). Upgrade Shinsa.")
    backups_directory = database.directory / "shinsa-backups"
    summary = BackupSummary(path)
    with ExitStack() as locks, database.transaction() as target, ExitStack() as stack:
        database.backend.begin_write(target, schema.metadata.sorted_tables)
        _lock_out_processes(database, target, locks)
        has_rows = any(target.scalar(select(exists().select_from(table))) for table in schema.metadata.sorted_tables)
        if has_rows and not overwrite:
            raise InputError(
                f"{database.name} already has data, and nothing was restored. Restore into an empty store, or pass "
                f"--overwrite to replace it, which first saves a backup in {backups_directory}."
            )
        backups_directory.mkdir(mode=0o700, exist_ok=True)
        staging_directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=backups_directory)))
        _extract_archive(path, staging_directory)
        # Opening the backup's database migrates it from an older schema.
        source_database = stack.enter_context(closing(Database(staging_directory, is_local=True)))
        source = stack.enter_context(source_database.transaction())
        changed_agents = _list_changed_agents(staging_directory, database.directory, overwrite=overwrite)
        previous_name = f"before-restore-{time.strftime('%Y%m%d-%H%M%S')}-{staging_directory.name[-4:]}"
        if has_rows:
            summary.previous_backup = write_backup(database, backups_directory / f"{previous_name}.zip").path
        for blob_path in staging_directory.glob("blobs/*/*"):
            database.codec.blobs.save(Media.from_file(blob_path, "", blob_path.name, None), blob_path.name)
            summary.blob_count += 1
        _replace_rows(database, source, target, summary)
        for staged_agent in changed_agents:
            _install_agent(staged_agent, database.directory / "agents", backups_directory / previous_name)
    return summary


def _lock_out_processes(database: Database, connection: Connection, locks: ExitStack) -> None:
    """Takes the server's lock and those of unfinished runs. Raises InputError if a process holds one."""
    run_ids = connection.scalars(select(schema.runs.c.id).where(schema.runs.c.state == "running"))
    for name in (SERVER_LOCK_NAME, *run_ids):
        try:
            locks.enter_context(database.lock(name, timeout=1))
        except LockHeldError:
            lock_owner = "A server" if name == SERVER_LOCK_NAME else f"Run {name}"
            raise InputError(f"{lock_owner} is using {database.name}. Stop it before restoring.") from None


def _extract_archive(path: Path, directory: Path) -> None:
    """Extracts `path`, and verifies its checksums."""
    try:
        with ZipFile(path) as archive:
            archive.getinfo(DATABASE_FILE_NAME)
            size = sum(member.file_size for member in archive.infolist())
            if size > (free_size := shutil.disk_usage(directory).free):
                raise StoreError(f"{path} expands to {size:,} bytes, but {directory.parent} has {free_size:,} free.")
            for member in archive.infolist():
                extracted_path = Path(archive.extract(member, directory))
                owner_access = 0o700 if member.is_dir() else 0o600
                extracted_path.chmod(member.external_attr >> 16 & 0o755 | owner_access)
    except (BadZipFile, KeyError, EOFError, NotImplementedError, zlib.error) as error:
        raise InputError(f"{path} is damaged, and nothing was restored: {error}") from None


def _list_changed_agents(staging_directory: Path, home: Path, *, overwrite: bool) -> list[Path]:
    """Returns the staged agents' directories, except those whose files `home` has already."""
    changed_agents = []
    for staged_agent in staging_directory.glob("agents/*/"):
        if (current_agent := home / "agents" / staged_agent.name).exists():
            names = [path.relative_to(staged_agent) for path in staged_agent.rglob("*") if path.is_file()]
            if len(filecmp.cmpfiles(staged_agent, current_agent, names, shallow=False)[0]) == len(names):
                continue
            if not overwrite:
                raise InputError(
                    f"{current_agent} differs from the backup's copy, and nothing was restored. Make a new backup, "
                    "or pass --overwrite to move that directory to shinsa-backups."
                )
        changed_agents.append(staged_agent)
    return changed_agents


def _replace_rows(database: Database, source: Connection, target: Connection, summary: BackupSummary) -> None:
    for table in reversed(schema.metadata.sorted_tables):
        target.execute(delete(table))
    for table, rows in copy_tables(source, target):
        summary.row_counts[table.name] = summary.row_counts.get(table.name, 0) + len(rows)
    for table in schema.metadata.sorted_tables:
        database.backend.reset_sequence(target, table)


def _install_agent(staged_agent: Path, agents_directory: Path, previous_directory: Path) -> None:
    agents_directory.mkdir(mode=0o700, exist_ok=True)
    if (destination := agents_directory / staged_agent.name).exists():
        previous_directory.mkdir(exist_ok=True)
        shutil.move(destination, previous_directory)
    staged_agent.chmod(0o700)
    shutil.move(staged_agent, destination)

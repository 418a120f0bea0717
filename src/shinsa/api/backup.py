"""Backs up and restores the store."""

import os
from contextlib import closing
from pathlib import Path

from shinsa.core import InputError
from shinsa.host.client.local_server import LocalServer
from shinsa.store.backends.sqlite import DATABASE_FILE_NAME
from shinsa.store.backup import BackupSummary, write_backup
from shinsa.store.database import Database, get_database_url, get_home_directory
from shinsa.store.restore import restore_backup

__all__ = ["BackupSummary", "backup_store", "restore_store"]


def backup_store(path: str | os.PathLike[str], *, overwrite: bool = False) -> BackupSummary:
    """Writes the store's rows, media and deployed agents to one file. Servers and runs can keep writing meanwhile.

    Args:
        path: The backup file to write.
        overwrite: Whether to replace an earlier backup at `path`. Any other file is never replaced.

    Raises:
        InputError: There is no store, or `path` exists and may not be replaced.
    """
    home = get_home_directory()
    if not get_database_url() and not (home / DATABASE_FILE_NAME).exists():
        raise InputError(f"{home} has no store to back up. Check SHINSA_HOME and SHINSA_DATABASE_URL.")
    with closing(Database(home)) as database:
        return write_backup(database, Path(path).expanduser(), overwrite=overwrite)


def restore_store(path: str | os.PathLike[str], *, overwrite: bool = False) -> BackupSummary:
    """Loads a backup into the current store, which may use another database than the one that was backed up.

    Args:
        path: A file that `backup_store` wrote.
        overwrite: Whether to replace the store's data. It is first saved to the result's `previous_backup`.

    Raises:
        InputError: `path` is not a valid backup, a server or a run is using the store, or the store has data and
            `overwrite` is false.
    """
    with closing(Database(get_home_directory())) as database, LocalServer(database.directory).hold_lock():
        return restore_backup(database, Path(path).expanduser(), overwrite=overwrite)

"""Writes a store to a backup file, which does not depend on the database.

A backup is a ZIP archive of a manifest and a `SHINSA_HOME`: a SQLite database, `blobs` and `agents`.
"""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

import msgspec
from sqlalchemy import Connection, Table, insert, select

from shinsa.core import InputError
from shinsa.store import schema
from shinsa.store.backends.sqlite import DATABASE_FILE_NAME
from shinsa.store.database import Database
from shinsa.store.errors import StoreError

MANIFEST_NAME = "shinsa-backup.json"
_ROWS_PER_BATCH = 200
_BLOB_REFERENCE = re.compile(r'"digest":"([0-9a-f]{64})"')
"""Matches the media that `Codec` has encoded, in any column."""


class BackupManifest(msgspec.Struct):
    """Identifies a ZIP archive as a backup."""

    schema: str


@dataclass
class BackupSummary:
    """What a backup file contains."""

    path: Path
    row_counts: dict[str, int] = field(default_factory=dict)
    """By table name."""
    blob_count: int = 0
    missing_paths: list[str] = field(default_factory=list)
    """Blobs and agents' directories that the rows refer to, but that are only on another machine or were deleted."""
    previous_backup: Path | None = None
    """The backup of the store that a restore has overwritten."""


def copy_tables(source: Connection, target: Connection) -> Iterator[tuple[Table, Sequence[dict[str, Any]]]]:
    """Copies every table of the schema, parents first. Yields each batch of rows."""
    for table in schema.metadata.sorted_tables:
        with source.execute(select(table).execution_options(yield_per=_ROWS_PER_BATCH)) as result:
            for partition in result.mappings().partitions():
                rows = [dict(row) for row in partition]
                target.execute(insert(table), rows)
                yield table, rows


def read_manifest(path: Path) -> BackupManifest:
    try:
        with ZipFile(path) as archive, archive.open(MANIFEST_NAME) as manifest:
            return msgspec.json.decode(manifest.read(2**16), type=BackupManifest)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except BadZipFile, KeyError, msgspec.DecodeError:
        raise InputError(f"{path} is not a file that `shinsa backup` wrote, or it is truncated.") from None


def write_backup(database: Database, path: Path, *, overwrite: bool = False) -> BackupSummary:
    """Writes a snapshot without blocking writers. `path` appears only when it is complete."""
    if path.exists():
        try:
            read_manifest(path)
        except InputError:
            raise InputError(
                f"{path} exists and is not a backup, so it is never replaced. Choose another path."
            ) from None
        if not overwrite:
            raise InputError(f"The backup {path} exists. Choose another path, or pass --overwrite to replace it.")
    summary = BackupSummary(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".shinsa-backup-", dir=path.parent) as temporary_name:
            snapshot_directory, archive_path = Path(temporary_name), Path(temporary_name, "backup.zip")
            digests, agent_ids = _write_snapshot(database, snapshot_directory, summary)
            archive_path.touch(mode=0o600)
            with ZipFile(archive_path, "w", ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
                archive.writestr(MANIFEST_NAME, msgspec.json.encode(BackupManifest(schema.VERSION)))
                archive.write(snapshot_directory / DATABASE_FILE_NAME, DATABASE_FILE_NAME)
                for agent_id in agent_ids:
                    _add_agent(archive, database.directory, agent_id, summary)
                for digest in sorted(digests):
                    _add_blob(archive, database.codec.blobs.fetch(digest), summary)
            archive_path.replace(path)
    except OSError as error:
        raise StoreError(f"Cannot write the backup {path}: {error}") from None
    return summary


def _write_snapshot(database: Database, directory: Path, summary: BackupSummary) -> tuple[set[str], list[str]]:
    """Returns the digests of the blobs that the rows refer to, and the ids of the deployed agents."""
    digests: set[str] = set()
    with (
        closing(Database(directory, is_local=True)) as snapshot,
        snapshot.transaction() as target,
        database.transaction() as source,
    ):
        database.backend.begin_snapshot(source)
        for table, rows in copy_tables(source, target):
            summary.row_counts[table.name] = summary.row_counts.get(table.name, 0) + len(rows)
            texts = (value for row in rows for value in row.values() if isinstance(value, str))
            digests.update(digest for text in texts for digest in _BLOB_REFERENCE.findall(text))
        return digests, list(source.scalars(select(schema.deployments.c.id)))


def _add_agent(archive: ZipFile, home: Path, agent_id: str, summary: BackupSummary) -> None:
    directory = home / "agents" / agent_id
    if not directory.is_dir():
        summary.missing_paths.append(f"agents/{agent_id}")
    for path in sorted(directory.rglob("*")):
        is_log = path.parent == directory and path.name.startswith("instances.log")
        if not is_log and (path.is_file(follow_symlinks=False) or path.is_dir(follow_symlinks=False)):
            with suppress(FileNotFoundError):  # A live server may delete an expired revision or a session's artifacts.
                archive.write(path, path.relative_to(home))


def _add_blob(archive: ZipFile, path: Path, summary: BackupSummary) -> None:
    name = f"blobs/{path.parent.name}/{path.name}"
    if path.exists():
        archive.write(path, name, ZIP_STORED)  # Images and videos are already compressed.
        summary.blob_count += 1
    else:
        summary.missing_paths.append(name)

"""Refuses a Postgres database that lacks reviewers' work from the SQLite store in `SHINSA_HOME`."""

from contextlib import closing
from typing import Any

from sqlalchemy import Select, select

from shinsa.core import InputError
from shinsa.store import schema
from shinsa.store.backends.sqlite import DATABASE_FILE_NAME
from shinsa.store.database import Database

_labels, _documents = schema.labels.c, schema.documents.c
_SELECT_LAST_LABEL = select(_labels.revision, _labels.body).order_by(_labels.revision.desc()).limit(1)
"""Labels are append-only, so a database that has the last revision was restored with all of them."""
_SELECT_GUIDELINES = select(_documents.name, _documents.body).where(_documents.kind == "alignment_version")


def check_local_reviews_were_moved(database: Database) -> None:
    """Raises InputError if runs on `database` would be scored without the local labels, corrections or guidelines."""
    if not (local_path := database.directory / DATABASE_FILE_NAME).exists():
        return
    with closing(Database(database.directory, is_local=True)) as local_database:
        queries = {"labels or corrections": _SELECT_LAST_LABEL, "judge guidelines": _SELECT_GUIDELINES}
        missing_kinds = [kind for kind, query in queries.items() if _lacks_rows(database, local_database, query)]
    if missing_kinds:
        raise InputError(
            f"{local_path} has {' and '.join(missing_kinds)} that {database.name} (SHINSA_DATABASE_URL) lacks, so "
            "cases would be scored without them. To move the SQLite store there, run:\n"
            "  SHINSA_DATABASE_URL= shinsa backup store.zip\n"
            "  shinsa restore store.zip\n"
            f"To use that database without them, rename {DATABASE_FILE_NAME} or set another SHINSA_HOME."
        )


def _lacks_rows(database: Database, local_database: Database, query: Select[*tuple[Any, ...]]) -> bool:
    """`query` selects rows that never change once they are written, by the key in its first column."""
    key_column = query.selected_columns[0]
    return any(database.read(query.where(key_column == row[0])) != [row] for row in local_database.read(query))

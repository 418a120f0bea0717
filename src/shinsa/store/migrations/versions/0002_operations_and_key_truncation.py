"""Adds the console's edit log, and truncates long keys in SQLite."""

import sqlalchemy as sa
from alembic import op

from shinsa.store.columns import Integer, Key, String, Text, truncate_key

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "operations",
        sa.Column("revision", Integer, primary_key=True),
        sa.Column("key", String, nullable=False, unique=True),
        sa.Column("document", Key, nullable=False, index=True),
        sa.Column("status", String, nullable=False, index=True),
        sa.Column("body", Text, nullable=False),
    )
    if op.get_bind().dialect.name == "sqlite":
        _truncate_keys(op.get_bind())


def _truncate_keys(connection: sa.Connection) -> None:
    """Postgres already stores truncated keys. With equal keys, rows can be copied between the two databases."""
    for table, column in (("labels", "subject"), ("shared_state", "key"), ("documents", "name")):
        update = sa.text(f"UPDATE {table} SET {column} = :key WHERE rowid = :row_id")
        for row_id, key in connection.execute(sa.text(f"SELECT rowid, {column} FROM {table}")).all():
            if (truncated_key := truncate_key(key)) != key:
                connection.execute(update, {"key": truncated_key, "row_id": row_id})

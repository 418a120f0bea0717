"""The table of deployed agents' memories."""

from collections.abc import Collection, Sequence

from msgspec.structs import asdict
from sqlalchemy import Connection, delete, insert, select

from shinsa.core.hosting import Memory
from shinsa.store import schema
from shinsa.store.database import Database

_columns = schema.memories.c


class MemoryStore:
    """Stores memories by agent and user."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def apply_changes(self, agent: str, user_id: str, add: Sequence[Memory] = (), remove: Collection[str] = ()) -> None:
        """Adds and removes memories atomically."""
        # Deleting the added ids first makes a retry idempotent.
        deleted_ids = [*remove, *(memory.id for memory in add)]
        conditions = (_columns.agent == agent, _columns.user_id == user_id, _columns.id.in_(deleted_ids))

        def apply(connection: Connection) -> None:
            connection.execute(delete(schema.memories).where(*conditions))
            if add:
                connection.execute(insert(schema.memories), [asdict(memory) | {"agent": agent} for memory in add])

        self._database.run(apply)

    def list_recent(self, agent: str, user_id: str | None, limit: int | None = None, offset: int = 0) -> list[Memory]:
        """Returns memories, newest first."""
        query = select(*(_columns[name] for name in Memory.__struct_fields__)).where(_columns.agent == agent)
        if user_id is not None:
            query = query.where(_columns.user_id == user_id)
        query = query.order_by(_columns.created.desc(), _columns.id).limit(limit).offset(offset)
        return [Memory(*row) for row in self._database.read(query)]

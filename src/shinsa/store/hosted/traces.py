"""Each request to a deployed agent, with its spans."""

from collections.abc import Sequence

from msgspec import json
from msgspec.structs import asdict, replace
from sqlalchemy import delete, select

from shinsa.core import to_json
from shinsa.core.hosting import Span, Trace
from shinsa.store import schema
from shinsa.store.database import Database

_columns = schema.traces.c
_SELECT_WITHOUT_SPANS = select(*(_columns[name] for name in Trace.__struct_fields__ if name != "spans"))


class TraceStore:
    """Stores request traces by agent."""

    def __init__(self, database: Database) -> None:
        self._database, self._upsert = database, database.build_upsert(schema.traces)

    def add(self, traces: Sequence[tuple[str, Trace]]) -> None:
        """Inserts (agent id, trace) pairs."""
        rows = [asdict(trace) | {"agent": agent, "spans": to_json(trace.spans)} for agent, trace in traces]
        self._database.run(lambda connection: connection.execute(self._upsert, rows))

    def get(self, agent: str, trace_id: str) -> Trace | None:
        query = _SELECT_WITHOUT_SPANS.add_columns(_columns.spans).where(
            _columns.agent == agent, _columns.id == trace_id
        )
        row = next(iter(self._database.read(query)), None)
        return replace(Trace(*row), spans=json.decode(row.spans, type=list[Span])) if row else None

    def list_recent(self, agent: str, limit: int, offset: int = 0, **filters: str | None) -> list[Trace]:
        """Returns traces without spans, newest first. `filters` maps columns to values; None is ignored."""
        conditions = [_columns[name] == value for name, value in filters.items() if value is not None]
        query = _SELECT_WITHOUT_SPANS.where(_columns.agent == agent, *conditions).order_by(_columns.started.desc())
        return [Trace(*row) for row in self._database.read(query.limit(limit).offset(offset))]

    def list_between(self, agent: str, start: float, end: float) -> list[Trace]:
        query = _SELECT_WITHOUT_SPANS.where(_columns.agent == agent, _columns.started >= start, _columns.started < end)
        return [Trace(*row) for row in self._database.read(query)]

    def delete_before(self, agent: str, cutoff: float) -> None:
        statement = delete(schema.traces).where(_columns.agent == agent, _columns.started < cutoff)
        self._database.run(lambda connection: connection.execute(statement))

"""The traces of requests to deployed agents."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Container, Sequence

from shinsa.core import Message, ShinsaError
from shinsa.core.hosting import Deployment, Interval, NotFound, Trace
from shinsa.host.prometheus import PrometheusMetrics
from shinsa.host.state.otlp import OtlpExporter
from shinsa.host.state.store_thread import StoreThread
from shinsa.host.state.write_batch import WriteBatch

RETENTION_DAYS = 30


class TraceService:
    """Stores and aggregates traces, and exports them if `otlp_endpoint` is set."""

    def __init__(
        self,
        store_thread: StoreThread,
        get_agent_id: Callable[[str], str],
        agent_ids: Container[str],
        otlp_endpoint: str | None,
    ) -> None:
        self._store_thread, self._store = store_thread, store_thread.store.traces
        self._get_agent_id, self._agent_ids = get_agent_id, agent_ids
        self._batch: WriteBatch[tuple[str, Trace]] = WriteBatch(store_thread, self._write_traces)
        self._exporter = OtlpExporter(otlp_endpoint) if otlp_endpoint else None
        self.prometheus = PrometheusMetrics()

    def add(self, deployment: Deployment, trace: Trace) -> None:
        self._batch.add((deployment.id, trace))
        self.prometheus.record_trace(deployment.name, trace)
        if self._exporter:
            self._exporter.add(deployment.name, trace)

    async def get(self, agent: str, trace_id: str) -> Trace:
        await self._batch.flush()
        if trace := await asyncio.to_thread(self._store.get, self._get_agent_id(agent), trace_id):
            return trace
        raise NotFound(Message(t"There is no trace {trace_id!r}. Traces are kept for {RETENTION_DAYS} days."))

    async def list_recent(
        self,
        agent: str,
        user_id: str | None = None,
        session_id: str | None = None,
        status: str | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> list[Trace]:
        """Returns traces without spans, newest first."""
        await self._batch.flush()
        return await asyncio.to_thread(
            self._store.list_recent,
            self._get_agent_id(agent),
            limit,
            offset,
            user_id=user_id,
            session_id=session_id,
            status=status,
        )

    async def compute_metrics(self, agent: str, seconds: float = 3600, intervals: int = 60) -> list[Interval]:
        """Aggregates the last `seconds` into equal intervals, oldest first. The last includes the current time."""
        await self._batch.flush()
        width = seconds / intervals
        # A single interval is a total, so it must cover the whole period.
        end = (time.time() // width + 1) * width if intervals > 1 else time.time()
        return await asyncio.to_thread(
            self._aggregate_intervals, self._get_agent_id(agent), end - seconds, width, intervals
        )

    def delete_expired(self, agent: str) -> None:
        """Schedules the deletion without waiting, so that a database outage does not block the caller."""

        def delete() -> None:
            try:
                self._store.delete_before(agent, time.time() - RETENTION_DAYS * 86400)
            except ShinsaError as error:
                logging.getLogger("shinsa").error("Old traces could not be deleted: %s", error)

        self._store_thread.submit(delete)

    async def close(self) -> None:
        await self._batch.flush()
        if self._exporter:
            await asyncio.to_thread(self._exporter.close)

    def _write_traces(self, items: list[tuple[str, Trace]]) -> None:
        if retained := [item for item in items if item[0] in self._agent_ids]:
            self._store.add(retained)

    def _aggregate_intervals(self, agent: str, start: float, width: float, count: int) -> list[Interval]:
        edges = [start + width * number for number in range(count + 1)]
        return [
            _aggregate_traces(edges[index], self._store.list_between(agent, edges[index], edges[index + 1]))
            for index in range(count)
        ]


def _aggregate_traces(start: float, traces: Sequence[Trace]) -> Interval:
    seconds = sorted(trace.seconds for trace in traces if trace.status == "ok")
    p50, p95 = (seconds[math.ceil(quantile * len(seconds)) - 1] if seconds else None for quantile in (0.5, 0.95))
    errors, rejected = (sum(trace.status == status for trace in traces) for status in ("error", "rejected"))
    return Interval(
        start=start,
        requests=len(traces),
        errors=errors,
        rejected=rejected,
        p50=p50,
        p95=p95,
        input_tokens=sum(trace.input_tokens for trace in traces),
        output_tokens=sum(trace.output_tokens for trace in traces),
    )

"""Collects the OpenTelemetry spans of each request. They are sent only to the server."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, SpanProcessor, TracerProvider

MAX_SPANS = 2000
MAX_ATTRIBUTE_CHARS = 100_000


class SpanCollector(SpanProcessor):
    """Installs the global tracer provider before the agent is imported, so that the agent cannot install its own."""

    def __init__(self) -> None:
        self._spans_by_trace: dict[int, list[dict[str, Any]]] = {}
        provider = TracerProvider(
            resource=Resource({}), span_limits=SpanLimits(max_attribute_length=MAX_ATTRIBUTE_CHARS)
        )
        provider.add_span_processor(self)
        trace.set_tracer_provider(provider)

    @contextmanager
    def collect(self, trace_id: str, parent_id: str, spans: list[dict[str, Any]]) -> Iterator[None]:
        trace_number = int(trace_id, 16)
        parent = trace.SpanContext(trace_number, int(parent_id, 16), True, trace.TraceFlags(trace.TraceFlags.SAMPLED))
        self._spans_by_trace[trace_number] = spans
        try:
            with trace.use_span(trace.NonRecordingSpan(parent)):
                yield
        finally:
            del self._spans_by_trace[trace_number]

    def on_end(self, span: ReadableSpan) -> None:
        assert span.context and span.start_time and span.end_time
        spans = self._spans_by_trace.get(span.context.trace_id)
        if spans is not None and len(spans) < MAX_SPANS:
            spans.append(
                {
                    "id": trace.format_span_id(span.context.span_id),
                    "parent": span.parent and trace.format_span_id(span.parent.span_id),
                    "name": span.name,
                    "start": span.start_time / 1e9,
                    "end": span.end_time / 1e9,
                    "attributes": dict(span.attributes or {}),
                    "error": None if span.status.is_ok else span.status.description or "error",
                }
            )

"""Exports spans to an OpenTelemetry collector. Headers come from OTEL_EXPORTER_OTLP_HEADERS."""

from shinsa.core import InputError, Message
from shinsa.core.hosting import Trace

_EXPORT_TIMEOUT_SECONDS = 5


class OtlpExporter:
    """Sends traces to an OTLP/HTTP endpoint in background batches."""

    def __init__(self, endpoint: str) -> None:
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        try:
            from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        except ImportError:
            raise InputError(Message("To export traces, run: pip install 'shinsa[otlp]'")) from None
        if not endpoint.startswith(("http://", "https://")):
            raise InputError(
                Message("The OTLP endpoint must be an http:// or https:// URL, such as http://localhost:4318.")
            )
        url = f"{endpoint.rstrip('/').removesuffix('/v1/traces')}/v1/traces"
        self._processor = BatchSpanProcessor(
            OTLPSpanExporter(url, timeout=_EXPORT_TIMEOUT_SECONDS), max_queue_size=20_000
        )

    def add(self, agent: str, trace: Trace) -> None:
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import ReadableSpan
        from opentelemetry.trace import SpanContext, Status, StatusCode, TraceFlags

        def build_context(span_id: str) -> SpanContext:
            return SpanContext(int(trace.id, 16), int(span_id, 16), False, TraceFlags(TraceFlags.SAMPLED))

        resource = Resource({"service.name": agent, "service.version": str(trace.revision)})
        for span in trace.spans:
            self._processor.on_end(
                ReadableSpan(
                    span.name,
                    build_context(span.id),
                    build_context(span.parent) if span.parent else None,
                    resource,
                    span.attributes,
                    status=Status(StatusCode.ERROR, span.error) if span.error else Status(),
                    start_time=int(span.start * 1e9),
                    end_time=int(span.end * 1e9),
                )
            )

    def close(self) -> None:
        self._processor.shutdown()  # type: ignore[no-untyped-call]

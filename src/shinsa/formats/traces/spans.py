"""Reads spans from exporter formats: OTLP JSON, Tempo, Jaeger, and lists of span objects."""

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from shinsa.core import InputError, Message
from shinsa.formats.fields import expect_type
from shinsa.formats.messages.chat_formats import get_first
from shinsa.formats.tables.cells import as_text

_CONTAINER_KEYS = (
    *("resourceSpans", "resource_spans", "batches", "scopeSpans", "scope_spans", "instrumentationLibrarySpans"),
    *("spans", "data", "traces", "trace", "result"),
)
_SPAN_ID_KEYS = ("spanId", "span_id", "spanID", "context.span_id")
_TRACE_ID_KEYS = ("traceId", "trace_id", "traceID", "context.trace_id")
_NESTED_PREFIXES = (
    "llm",
    "input",
    "output",
    "openinference",
    "tool",
    "retrieval",
    "reranker",
    "session",
    "graph",
    "agent",
)
_REDACTED_VALUES = ("__REDACTED__", "<elided>")


@dataclass(eq=False, slots=True)
class ImportedSpan:
    """A span from a trace file. `location` identifies it in error messages."""

    trace_id: str
    id: str
    parent: str
    name: str
    start: int
    end: int
    """Nanoseconds."""
    attributes: dict[str, Any]
    events: list[tuple[str, dict[str, Any]]]
    error: str | None
    location: str
    children: list[ImportedSpan] = field(default_factory=list)

    def get(self, *names: str) -> Any:
        """Returns the first of these attributes that the span has."""
        return get_first(self.attributes, *names)


def has_spans(data: Any) -> bool:
    if isinstance(data, list):
        return bool(data) and has_spans(data[0])
    if not isinstance(data, dict) or "prompt" in data:
        return False
    return _is_span(data) or "resourceSpans" in data or any(has_spans(data.get(key)) for key in _CONTAINER_KEYS)


def read_spans(data: Any, location: str, trace_id: str = "") -> Iterator[ImportedSpan]:
    if isinstance(data, list):
        for item in data:
            yield from read_spans(item, location, trace_id)
    elif _is_span(expect_type(data, dict, location)):
        yield _read_span(data, location, trace_id)
    else:
        trace_id = _to_hex_id(get_first(data, *_TRACE_ID_KEYS), 32) or trace_id
        for key in _CONTAINER_KEYS:
            for span in read_spans(data.get(key) or [], location, trace_id):
                if not span.parent and data.get("final_output") is not None:  # any-agent keeps the answer here
                    span.attributes["final_result"] = data["final_output"]
                yield span


def _is_span(data: dict[str, Any]) -> bool:
    context = data.get("context")
    has_id = any(key in data for key in _SPAN_ID_KEYS) or (isinstance(context, dict) and "span_id" in context)
    return has_id and ("name" in data or "operationName" in data)


def _read_span(data: dict[str, Any], location: str, trace_id: str) -> ImportedSpan:
    ids = data | data["context"] if isinstance(data.get("context"), dict) else data
    name = as_text(get_first(data, "name", "operationName"))
    span_id = _to_hex_id(get_first(ids, *_SPAN_ID_KEYS), 16)
    location = f"{location}, span {span_id} ({name})"
    attributes = _read_attributes(get_first(data, "attributes", "tags", "labels"), location)
    attributes |= _read_attributes(
        {key[11:]: item for key, item in data.items() if key.startswith("attributes.")}, location
    )
    if "operationName" in data:  # Jaeger counts microseconds
        start = _to_nanoseconds(data.get("startTime"), location)
        end = start + 1000 * expect_type(data.get("duration") or 0, int, f"{location}: duration")
    else:
        start = _to_nanoseconds(
            get_first(data, "startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime"), location
        )
        end = _to_nanoseconds(get_first(data, "endTimeUnixNano", "end_time_unix_nano", "end_time", "endTime"), location)
    events = []
    for event in expect_type(get_first(data, "events", "span_events", "logs") or [], list, f"{location}: events"):
        details = _read_attributes(
            get_first(expect_type(event, dict, f"{location}: events"), "attributes", "fields"), location
        )
        events.append((as_text(get_first(event, "name", "event_name") or details.get("event")), details))
    if max(abs(start), abs(end)) > 1e21:
        raise InputError(Message(t"{location}: its start or end is too large to be a time."))
    return ImportedSpan(
        trace_id=_to_hex_id(get_first(ids, *_TRACE_ID_KEYS), 32) or trace_id,
        id=span_id,
        parent=_read_parent_id(data),
        name=name,
        start=start,
        end=end,
        attributes=attributes,
        events=events,
        error=_read_error(data, attributes, events),
        location=location,
    )


def _read_parent_id(data: dict[str, Any]) -> str:
    parent = get_first(data, "parentSpanId", "parent_span_id", "parentSpanID", "parent_id", "parent", "references")
    if isinstance(parent, list):
        parent = parent[0] if parent else None
    return _to_hex_id(get_first(parent, *_SPAN_ID_KEYS) if isinstance(parent, dict) else parent, 16)


def _to_hex_id(value: Any, digits: int) -> str:
    """Converts an id from hexadecimal, integer or base64 to hexadecimal, as trace viewers display it."""
    if isinstance(value, int):
        return f"{value:0{digits}x}"
    text = as_text(value)
    if re.fullmatch(r"[A-Za-z0-9+/]{11}=|[A-Za-z0-9+/]{22}==", text):
        return base64.b64decode(text).hex()
    return text.removeprefix("0x")


def _to_nanoseconds(value: Any, location: str) -> int:
    try:
        if isinstance(value, str) and not value.replace(".", "", 1).isdecimal():
            timestamp = datetime.fromisoformat(value)
            return round(timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp() * 1e6) * 1000
        number = float(value) if isinstance(value, str) and "." in value else value or 0
        number = int(number) if isinstance(number, str) else number
        # Infer the unit from the magnitude: any date after 1973 exceeds 1e17 nanoseconds.
        return int(number * next((scale for scale in (1, 10**3, 10**6, 10**9) if number * scale >= 1e17), 1))
    except ValueError, TypeError, OverflowError:
        raise InputError(Message(t"{location}: {str(value)[:40]!r} is not a time.")) from None


def _read_attributes(raw_attributes: Any, location: str) -> dict[str, Any]:
    if isinstance(raw_attributes, list):
        raw_attributes = _read_key_values(raw_attributes, location)
    attributes: dict[str, Any] = {}
    for key, value in expect_type(raw_attributes or {}, dict, f"{location}: attributes").items():
        if key.partition(".")[0] in _NESTED_PREFIXES and isinstance(value, dict | list):
            _flatten_attribute(key, value, attributes)
        elif value is not None and value not in _REDACTED_VALUES:
            attributes[key] = value
    return attributes


def _flatten_attribute(key: str, value: Any, attributes: dict[str, Any]) -> None:
    """Phoenix exports OpenInference's dotted names as nested objects."""
    is_leaf = key.endswith((".value", ".json_schema", ".parameters", ".arguments", ".metadata", ".content"))
    if isinstance(value, dict | list) and not is_leaf:
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            _flatten_attribute(f"{key}.{name}", item, attributes)
    elif value is not None and value not in _REDACTED_VALUES:
        attributes[key] = value


def _read_key_values(pairs: Any, location: str) -> dict[str, Any]:
    items = [
        expect_type(pair, dict, f"{location}: attributes")
        for pair in expect_type(pairs, list, f"{location}: attributes")
    ]
    return {as_text(pair.get("key")): _unwrap_any_value(pair.get("value"), location) for pair in items}


def _unwrap_any_value(value: Any, location: str) -> Any:
    """Unwraps OTLP's AnyValue."""
    if not isinstance(value, dict):
        return value
    value_type, payload = next(iter(value.items()), ("", None))
    if value_type.startswith(("array", "kvlist")):
        values = expect_type(expect_type(payload, dict, location).get("values") or [], list, location)
        return (
            [_unwrap_any_value(item, location) for item in values]
            if value_type[0] == "a"
            else _read_key_values(values, location)
        )
    return int(str(payload)) if value_type.startswith("int") and re.fullmatch(r"-?\d{1,20}", str(payload)) else payload


def _read_error(
    data: dict[str, Any], attributes: dict[str, Any], events: list[tuple[str, dict[str, Any]]]
) -> str | None:
    status = data["status"] if isinstance(data.get("status"), dict) else {"code": data.get("status")}
    code = get_first(status, "code", "status_code") or data.get("status_code") or attributes.get("otel.status_code")
    has_failed = code == 2 or str(code).upper().endswith("ERROR") or attributes.get("error") in (True, "true")
    if not has_failed and "error.type" not in attributes:
        return None
    raised: dict[str, Any] = next((details for name, details in reversed(events) if name == "exception"), {})
    exception = ": ".join(as_text(raised[key]) for key in ("exception.type", "exception.message") if raised.get(key))
    message = get_first(status, "message", "description") or data.get("status_message")
    return as_text(exception or message or get_first(attributes, "otel.status_description", "error.type") or "error")

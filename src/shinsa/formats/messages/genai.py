"""Converts between turns and GenAI content or ADK events, given as dicts in snake_case or camelCase.

Keys inside arguments, results and state are user data and are never renamed.
"""

import base64
from collections.abc import Iterable
from typing import Any

from msgspec.structs import astuple

from shinsa.core import Event, InputError, Media, Message, ToolCall, Turn, Usage, to_json_value
from shinsa.formats.fields import Fields, ObjectSchema, omit_none, read_fields
from shinsa.formats.messages.finish_reasons import read_finish_reason
from shinsa.formats.messages.genai_tools import read_tools, write_tools
from shinsa.formats.messages.pending_calls import UnansweredCalls

__all__ = [
    "FinalEvent",
    "add_event",
    "finalize_events",
    "finish_turn",
    "get_event_error",
    "read_call",
    "read_events",
    "read_message",
    "read_tools",
    "write_call",
    "write_content",
    "write_events",
    "write_message",
    "write_result",
    "write_tools",
]

CONFIRMATION_CALL = "adk_request_confirmation"
FRAMEWORK_CALLS = frozenset({CONFIRMATION_CALL, "adk_request_credential"})

_CONTENT = ObjectSchema("role parts")
_PART = ObjectSchema(
    "text thought thought_signature function_call function_response inline_data file_data executable_code"
    " code_execution_result video_metadata media_resolution tool_call tool_response part_metadata",
    closed=False,
)
_CALL = ObjectSchema("id name args partial_args will_continue")
_RESULT = ObjectSchema("id name response parts will_continue scheduling")
_BLOB = ObjectSchema("mime_type data display_name")
_FILE = ObjectSchema("mime_type file_uri display_name")
_EVIDENCE_PARTS = ("executable_code", "code_execution_result", "tool_call", "tool_response")
_MEDIA_PARTS = ("inline_data", "file_data")
_SEARCH_KEYS = {"grounding_chunks", "groundingChunks", "web_search_queries", "webSearchQueries"}


class FinalEvent(Event):
    """A candidate for the final response. If the turn is never finished, it is stored as an ordinary event."""


class _IndexedEvents(list[Event]):
    """The events of a turn that is being read, with an index of its calls. `finalize_events` restores a plain list."""

    def __init__(self, events: Iterable[Event] = ()) -> None:
        super().__init__(events)
        self.pending_calls = UnansweredCalls()
        self.calls_by_id: dict[str | None, ToolCall] = {}
        self.indexed_count = 0

    def add_calls(self, calls: list[ToolCall]) -> None:
        self.pending_calls.add_step(calls)
        self.calls_by_id |= {call.id: call for call in calls if call.id}


def read_message(content: Any, location: str = "content") -> Turn:
    """Reads a user's message: a GenAI Content, or just its text."""
    turn = Turn()
    texts, message_parts = [], []
    for part in _read_parts(content, location):
        values = part.values
        if media := _read_media(part):
            values = {"media": len(turn.media)} | {key: values[key] for key in values if key not in _MEDIA_PARTS}
            turn.media.append(media)
        elif text := _read_text(part):
            texts.append(text)
        elif values.keys() <= {"text"}:
            continue
        elif not any(key in part for key in _PART.keys):
            raise InputError(
                Message(t"{part.location}: a part needs text, inline_data or file_data, not {', '.join(values)}.")
            )
        message_parts.append(values)
    turn.prompt = "\n".join(texts)
    if message_parts != _build_default_parts(turn):
        turn.parts = to_json_value(message_parts)
    return turn


def write_message(turn: Turn) -> dict[str, Any]:
    """Returns the user's message as a GenAI Content, with media in base64."""
    parts = []
    for part in turn.parts or _build_default_parts(turn) or [{"text": ""}]:
        metadata = {key: value for key, value in part.items() if key != "media"}
        parts.append(_write_media(turn.media[part["media"]]) | metadata if "media" in part else metadata)
    return {"role": "user", "parts": parts}


def write_content(text: str, media: Iterable[Media] = (), calls: Iterable[ToolCall] = ()) -> dict[str, Any]:
    """Returns a model's message as a GenAI Content."""
    extra_parts = [*map(_write_media, media), *({"function_call": write_call(call)} for call in calls)]
    return {"role": "model", "parts": [{"text": text}, *extra_parts] if text or not extra_parts else extra_parts}


def read_call(data: Any, location: str, *, expected: bool = False) -> ToolCall:
    """Reads a FunctionCall. An `expected` call without `args` matches any arguments."""
    fields = _CALL.read(data, location)
    args, call_id = to_json_value(fields.get("args", dict) or {}), fields.get("id", str) or None
    return ToolCall(fields.require("name", str), args, call_id, any_args=expected and "args" not in fields)


def write_call(call: ToolCall) -> dict[str, Any]:
    return omit_none(id=call.id, name=call.name, args=None if call.any_args else call.args)


def write_confirmation_request(call: ToolCall) -> dict[str, Any]:
    """Returns the FunctionCall with which ADK asked the user to approve `call`."""
    return {"id": call.confirmation_id, "name": CONFIRMATION_CALL, "args": {"originalFunctionCall": write_call(call)}}


def add_event(turn: Turn, event: dict[str, Any], location: str = "event", *, expected: bool = False) -> None:
    """Adds an ADK event or a bare Content to `turn`. Attaches tool results to their calls; skips partial events.

    `expected` means that the event describes the expected behavior.
    """
    fields = read_fields(event, location)
    if fields.values.get("partial"):
        return
    content = event if "parts" in fields else fields.values.get("content")
    parts = [] if content is None else _read_parts(content, fields.locate("content"))
    author = fields.get("author", str) or ""
    if author.lower() == "user":
        parts = [part for part in parts if "function_response" in part]

    new_event = FinalEvent(author) if _is_final(fields, parts) else Event(author)
    new_event.text = "\n".join(filter(None, map(_read_text, parts)))
    new_event.usage = _read_usage(fields)
    new_event.model = fields.get("model_version", str)
    evidence: list[Any] = []
    events = _index_events(turn)
    wrapped_indexes = fields.get("wrapped_results", list) or ()
    for index, part in enumerate(parts):
        _add_part(events, new_event, part, evidence, expected, index in wrapped_indexes)
    for call, details in zip(new_event.calls, fields.get("call_details", list) or (), strict=False):
        _read_call_details(call, read_fields(details, fields.locate("call_details")))
    if grounding := fields.values.get("grounding_metadata") or fields.values.get("grounding"):
        evidence.insert(0, _remove_nulls(to_json_value(grounding)))
    new_event.grounding = evidence[0] if len(evidence) == 1 else evidence or None
    if (finish_reason := read_finish_reason(fields.values)) or new_event.text or new_event.calls:
        turn.finish_reason = finish_reason
    if _has_data(new_event):
        events.append(new_event)
        events.indexed_count += 1


def finish_turn(turn: Turn) -> None:
    """Moves the response out of the events: the last final event with text, or else the last one with media."""
    final_events = [event for event in reversed(turn.events) if isinstance(event, FinalEvent)]
    answer = next((event for event in final_events if event.text), None)
    answer = answer or next((event for event in final_events if event.media), None)
    if answer:
        turn.response, turn.response_media, turn.author = answer.text, answer.media, answer.author
        answer.text, answer.media = "", []
    elif turn.response is None:
        turn.response = ""
    finalize_events(turn)


def finalize_events(turn: Turn) -> None:
    """Marks all events of `turn` as intermediate and drops empty ones. Call it once the response is set."""
    turn.events = [Event(*astuple(event)) for event in turn.events if _has_data(event)]


def read_events(turn: Turn, events: Iterable[dict[str, Any]], location: str = "events") -> None:
    """Populates `turn` from all of its events, including the final one."""
    for index, event in enumerate(events):
        add_event(turn, event, f"{location}[{index}]")
    finish_turn(turn)


def get_event_error(event: dict[str, Any]) -> str | None:
    """Returns the failure that an event reports, if any."""
    fields = read_fields(event, "event").values
    return ": ".join(str(fields[key]) for key in ("error_code", "error_message") if fields.get(key)) or None


def write_events(turn: Turn, *, marks_wrapped: bool = False) -> list[dict[str, Any]]:
    """Returns the intermediate events as ADK's `invocation_events`, without the final response.

    Data with no ADK field goes under `grounding` and `call_details`, which ADK ignores and `add_event` reads.
    With `marks_wrapped`, `wrapped_results` has the indexes of the results that `add_event` must unwrap.
    """
    serialized = []
    for event in turn.events:
        author = event.author or turn.author or "agent"
        has_content = event.text or event.media or event.calls
        details = [_write_call_details(call) for call in event.calls]
        is_search = isinstance(event.grounding, dict) and event.grounding.keys() & _SEARCH_KEYS
        serialized.append(
            omit_none(
                author=author,
                content=write_content(event.text, event.media, event.calls) if has_content else None,
                usage_metadata=event.usage and _write_usage(event.usage),
                model_version=event.model,
                call_details=details if any(details) else None,
                **{"grounding_metadata" if is_search else "grounding": event.grounding},
            )
        )
        if answered := [call for call in event.calls if call.answered]:
            results = [{"function_response": write_result(call)} for call in answered]
            serialized.append({"author": author, "content": {"role": "user", "parts": results}})
            wrapped_indexes = [index for index, call in enumerate(answered) if not isinstance(call.result, dict)]
            if marks_wrapped and wrapped_indexes:
                serialized[-1]["wrapped_results"] = wrapped_indexes
    return serialized


def write_result(call: ToolCall) -> dict[str, Any]:
    """GenAI's result is always an object, so any other value is wrapped as ADK wraps it."""
    response = call.result if isinstance(call.result, dict) else {"result": call.result}
    return omit_none(id=call.id, name=call.name, response=response)


def _build_default_parts(turn: Turn) -> list[dict[str, Any]]:
    text: list[dict[str, Any]] = [{"text": turn.prompt}] if turn.prompt else []
    return text + [{"media": index} for index in range(len(turn.media))]


def _read_parts(content: Any, location: str) -> list[Fields]:
    if isinstance(content, str):
        return [Fields({"text": content}, location)]
    return [_PART.read(*item) for item in _CONTENT.read(content, location).iter_items("parts")]


def _read_text(part: Fields) -> str:
    text: str = "" if part.values.get("thought") else to_json_value(part.get("text", str) or "")
    return text


def _read_media(part: Fields) -> Media | None:
    if "inline_data" in part:
        blob = _BLOB.read(part.values["inline_data"], part.locate("inline_data"))
        data = blob.values.get("data")
        if not isinstance(data, bytes):
            data = _decode_base64(blob.require("data", str), blob.locate("data"))
        return Media.from_bytes(data, blob.require("mime_type", str))
    if "file_data" in part:
        file = _FILE.read(part.values["file_data"], part.locate("file_data"))
        return Media(file.get("mime_type", str) or "application/octet-stream", uri=file.require("file_uri", str))
    return None


def _decode_base64(text: str, location: str) -> bytes:
    encoded = "".join(text.split()).rstrip("=").replace("-", "+").replace("_", "/")
    try:
        return base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        raise InputError(Message(t"{location}: is not base64.")) from None


def _write_media(media: Media) -> dict[str, Any]:
    data = media.read()
    if data is None:
        return {"file_data": {"mime_type": media.mime_type, "file_uri": media.uri}}
    return {"inline_data": {"mime_type": media.mime_type, "data": base64.urlsafe_b64encode(data).decode()}}


def _is_final(event: Fields, parts: list[Fields]) -> bool:
    actions = read_fields(event.values.get("actions") or {}, event.locate("actions"))
    if actions.values.get("skip_summarization") or event.values.get("long_running_tool_ids"):
        return True
    if not parts or "code_execution_result" in parts[-1]:
        return False
    return not any("function_call" in part or "function_response" in part for part in parts)


def _index_events(turn: Turn) -> _IndexedEvents:
    """Returns `turn.events`, after indexing the events that other code has appended."""
    if not isinstance(turn.events, _IndexedEvents) or turn.events.indexed_count > len(turn.events):
        turn.events = _IndexedEvents(turn.events)
    events = turn.events
    for event in events[events.indexed_count :]:
        events.add_calls(event.calls)
    events.indexed_count = len(events)
    return events


def _add_part(
    events: _IndexedEvents, event: Event, part: Fields, evidence: list[Any], expected: bool, is_wrapped: bool
) -> None:
    if "function_call" in part:
        call = read_call(part.values["function_call"], part.locate("function_call"), expected=expected)
        if call.name not in FRAMEWORK_CALLS:
            event.calls.append(call)
            events.add_calls([call])
        elif call.name == CONFIRMATION_CALL:
            original = call.args.get("originalFunctionCall") or call.args.get("original_function_call")
            if isinstance(original, dict) and (original_call := events.calls_by_id.get(str(original.get("id")))):
                original_call.confirmation_id = call.id
    if "function_response" in part:
        result = _RESULT.read(part.values["function_response"], part.locate("function_response"))
        name = result.get("name", str)
        value = to_json_value(result.values.get("response"))
        if is_wrapped and isinstance(value, dict):
            value = value.get("result")
        if name not in FRAMEWORK_CALLS and not events.pending_calls.attach_result(value, name, result.get("id", str)):
            # The call was made in an earlier turn, or a long-running tool reports again.
            evidence.append({"tool": name, "result": value})
        event.media += filter(None, (_read_media(read_fields(*item)) for item in result.iter_items("parts")))
    if not part.values.get("thought") and (media := _read_media(part)):
        event.media.append(media)
    evidence += [{key: _remove_nulls(to_json_value(part.values[key]))} for key in _EVIDENCE_PARTS if key in part]


def _has_data(event: Event) -> bool:
    return bool(event.text or event.calls or event.media or event.grounding or event.usage or event.model)


def _remove_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _remove_nulls(item) for key, item in value.items() if item is not None}
    return [_remove_nulls(item) for item in value] if isinstance(value, list) else value


def _read_usage(event: Fields) -> Usage | None:
    if "usage_metadata" not in event:
        return None
    usage = read_fields(event.values["usage_metadata"], event.locate("usage_metadata"))
    names = ("prompt", "tool_use_prompt", "candidates", "thoughts", "cached_content")
    counts = [usage.get(f"{name}_token_count", int) for name in names]
    if all(count is None for count in counts):
        return None
    prompt, tool_prompt, candidates, thoughts, cached = (count or 0 for count in counts)
    return Usage(input=prompt + tool_prompt, output=candidates + thoughts, cached=cached, thoughts=thoughts)


def _write_usage(usage: Usage) -> dict[str, Any]:
    return omit_none(
        prompt_token_count=usage.input,
        candidates_token_count=usage.output - usage.thoughts,
        thoughts_token_count=usage.thoughts or None,
        cached_content_token_count=usage.cached or None,
        total_token_count=usage.total,
    )


def _write_call_details(call: ToolCall) -> dict[str, Any]:
    return omit_none(
        error=call.error,
        stubbed=call.stubbed or None,
        raw_args=call.raw_args,
        events=write_events(Turn(events=call.events)) or None,
    )


def _read_call_details(call: ToolCall, details: Fields) -> None:
    call.error = details.get("error", str)
    call.raw_args = details.get("raw_args", str)
    call.stubbed = bool(details.get("stubbed", bool))
    nested_turn = Turn()
    for event, location in details.iter_items("events"):
        add_event(nested_turn, event, location)
    finalize_events(nested_turn)
    call.events = nested_turn.events

"""Converts the value that a function agent returns or yields to a turn."""

import json
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from shinsa.agents.base import AgentError
from shinsa.agents.chat_protocol import read_completion, record_usage
from shinsa.core import Event, Media, Message, ToolCall, Turn, Usage, clean_text, to_json, to_json_value
from shinsa.formats.messages.chat_formats import get_first
from shinsa.formats.messages.finish_reasons import read_finish_reason
from shinsa.formats.messages.genai import read_events
from shinsa.formats.messages.openai_chat import read_messages, read_usage
from shinsa.formats.messages.tool_calls import read_call

_CALL_KEYS = ("tool_calls", "predicted_trajectory")
_LOCATION = Message("the agent's reply")


@dataclass
class ReplyMetadata:
    """The session state and instruction that a reply reports, if any."""

    state: dict[str, Any] | None = None
    instruction: str = ""


def read_reply(turn: Turn, reply: Any, author: str, *, has_traced_tools: bool = False) -> ReplyMetadata:
    """Populates `turn` from `reply`. On entry, `turn.events` holds the calls that `@tool` traced.

    The calls are unknown unless the agent has traced tools or the reply lists calls or messages, even an empty list.
    """
    if reply is None and not turn.events:
        raise AgentError(Message(t"{author} returned None, not an answer."))
    fields = _get_fields(reply)
    candidates: Any = fields.get("candidates")
    metadata, lists_calls = ReplyMetadata(), False
    if _is_nonempty_list(fields.get("choices")) and fields.get("object") == "chat.completion":
        parsed_turn = read_completion(to_json_value(fields))
    elif _is_nonempty_list(candidates) and "parts" in _get_fields(_get_fields(candidates[0]).get("content")):
        parsed_turn = Turn()
        read_events(parsed_turn, [{**fields, **candidates[0]}], _LOCATION)
    elif fields.get("role") == "assistant" or (fields.get("type") == "ai" and "content" in fields):
        parsed_turn = read_messages([to_json_value(fields)], _LOCATION)[1][-1]
    elif "response" in fields or any(_is_nonempty_list(fields.get(key)) for key in ("messages", *_CALL_KEYS)):
        parsed_turn = _read_fields(fields, metadata)
        lists_calls = bool(fields.get("messages")) or any(key in fields for key in _CALL_KEYS)
    else:
        parsed_turn, fields = Turn(), {}
        _read_answer(parsed_turn, reply)
    turn.events = _merge_events(turn.events, parsed_turn.events)
    turn.calls_unknown = not lists_calls and (turn.calls_unknown or not (has_traced_tools or turn.calls))
    turn.finish_reason = parsed_turn.finish_reason or _get_finish_reason(fields)
    for event in turn.events:
        event.author = event.author or author
    turn.response, turn.response_media = parsed_turn.response or "", parsed_turn.response_media
    turn.author = parsed_turn.author or author
    return metadata


def read_stream(chunks: list[Any]) -> dict[str, Any]:
    """Merges `chunks` into one reply. Text is concatenated, and any dict chunk may add calls, state or usage."""
    reply: dict[str, Any] = {}
    texts: list[bytes] = []
    media: list[Media] = []
    for chunk in chunks:
        if isinstance(chunk, Media):
            media.append(chunk)
        elif (text := get_chunk_text(chunk)) is not None:
            # Bytes are decoded together, since a character may be split between chunks.
            texts.append(text if isinstance(text, bytes) else clean_text(text).encode())
            fields = _get_fields(chunk)
            if usage := fields.get("usage"):
                reply["usage"] = usage
            if finish_reason := _get_finish_reason(fields):
                reply["finish_reason"] = finish_reason
        elif (fields := _get_fields(chunk)).keys() & {"response", "messages", "state", "usage", *_CALL_KEYS}:
            calls = [*(get_first(reply, *_CALL_KEYS) or ()), *(get_first(fields, *_CALL_KEYS) or ())]
            reply |= fields | ({"tool_calls": calls} if fields.keys() & set(_CALL_KEYS) else {})
        elif chunk is not None:
            raise AgentError(
                Message(
                    t"The agent yielded a chunk that is neither text nor a reply: {to_json(to_json_value(chunk))[:200]}"
                )
            )
    if "response" not in reply and (texts or "messages" not in reply):
        reply["response"] = b"".join(texts)
    return reply | {"media": media} if media else reply


def _get_finish_reason(fields: dict[str, Any]) -> str | None:
    """Reads the finish reason of a reply or chunk, or of its first choice."""
    choices = get_first(fields, "choices", "candidates")
    if isinstance(choices, list):
        return read_finish_reason(choices)
    return read_finish_reason(get_first(fields, "finish_reason", "stop_reason", "response_metadata"))


def get_chunk_text(chunk: Any) -> str | bytes | None:
    if isinstance(chunk, str | bytes):
        return chunk
    fields = _get_fields(chunk)
    if isinstance(fields.get("choices"), list):
        return "".join(choice.get("delta", {}).get("content") or "" for choice in fields["choices"][:1])
    if "candidates" in fields:
        return getattr(chunk, "text", None) or ""
    return content if isinstance(content := fields.get("content"), str) else None


def _get_fields(reply: Any) -> dict[str, Any]:
    if isinstance(reply, Mapping):
        return dict(reply)
    if hasattr(reply, "model_dump"):
        return fields if isinstance(fields := reply.model_dump(exclude_none=True), dict) else {}
    return {name: getattr(reply, name) for name in getattr(reply, "__dataclass_fields__", ())}


def _is_nonempty_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value)


def _read_fields(fields: dict[str, Any], metadata: ReplyMetadata) -> Turn:
    parsed_turn = Turn()
    if fields.get("messages"):
        metadata.instruction, turns = read_messages(to_json_value(fields["messages"]), f"{_LOCATION}: messages")
        parsed_turn = turns[-1] if turns else parsed_turn
    if not parsed_turn.calls:
        for index, raw_call in enumerate(to_json_value(get_first(fields, *_CALL_KEYS) or [])):
            parsed_turn.events.append(Event(calls=[_read_call(raw_call, f"{_LOCATION}: tool_calls[{index}]")]))
    if fields.get("response") is not None:
        _read_answer(parsed_turn, fields["response"])
    parsed_turn.response_media += [item for item in fields.get("media") or () if isinstance(item, Media)]
    if fields.get("context"):
        parsed_turn.events.append(Event(grounding=to_json_value(fields["context"])))
    if isinstance(fields.get("state"), Mapping):
        metadata.state = dict(fields["state"])
    metadata.instruction = to_json_value(fields.get("instruction") or metadata.instruction)
    usage = fields.get("usage")
    record_usage(
        parsed_turn, usage if isinstance(usage, Usage) else read_usage(to_json_value(usage)), fields.get("model")
    )
    return parsed_turn


def _read_call(raw_call: Any, location: str) -> ToolCall:
    call = read_call(raw_call, location)
    if isinstance(raw_call, dict):
        result_key = next((key for key in ("result", "output", "response", "tool_output") if key in raw_call), None)
        call.result, call.answered = raw_call.get(result_key), result_key is not None
        call.error = str(raw_call["error"]) if raw_call.get("error") else None
    return call


def _read_answer(parsed_turn: Turn, answer: Any) -> None:
    parts = list(answer) if isinstance(answer, list | tuple) else [answer]
    if media := [part for part in parts if isinstance(part, Media)]:
        parsed_turn.response_media = media
        parsed_turn.response = "\n".join(_convert_to_text(part) for part in parts if not isinstance(part, Media))
    else:
        parsed_turn.response = _convert_to_text(answer)


def _convert_to_text(answer: Any) -> str:
    if isinstance(answer, bytes | bytearray):
        try:
            return answer.decode()
        except UnicodeDecodeError:
            raise AgentError(
                Message(
                    "The agent returned bytes that are not UTF-8 text. Return a file as Media.from_bytes(data, "
                    "mime_type)."
                )
            ) from None
    value = to_json_value(answer)
    if value is None:
        return ""
    return value if isinstance(value, str) else to_json(value)


def _merge_events(traced: list[Event], reported: list[Event]) -> list[Event]:
    """Merges both lists. A call that is in both keeps its traced record and its position in `reported`."""
    traced_calls = [call for event in traced for call in event.calls]
    unmatched = [(event, index) for event in reported for index in range(len(event.calls))]
    matched_ids: set[int] = set()
    for get_key in (_format_call_key, attrgetter("name")):
        calls_by_key: dict[str, deque[ToolCall]] = defaultdict(deque)
        for call in traced_calls:
            if id(call) not in matched_ids:
                calls_by_key[get_key(call)].append(call)
        remaining = []
        for event, index in unmatched:
            if candidates := calls_by_key[get_key(event.calls[index])]:
                match = candidates.popleft()
                match.id, event.calls[index] = event.calls[index].id, match
                matched_ids.add(id(match))
            else:
                remaining.append((event, index))
        unmatched = remaining
    for event in traced:
        event.calls = [call for call in event.calls if id(call) not in matched_ids]
    return [event for event in traced if event.calls] + reported


def _format_call_key(call: ToolCall) -> str:
    return json.dumps([call.name, call.args], sort_keys=True)

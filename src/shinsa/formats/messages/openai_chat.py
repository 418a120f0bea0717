"""Reads and writes conversations, tool calls and tool declarations in OpenAI's chat format."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from shinsa.core import Event, Media, Tool, Turn, Usage, to_json
from shinsa.formats.fields import expect_type
from shinsa.formats.media_files import UNKNOWN_TYPE, from_url, to_url
from shinsa.formats.messages import genai
from shinsa.formats.messages.chat_formats import get_first, is_call, is_genai, to_openai_messages
from shinsa.formats.messages.pending_calls import UnansweredCalls
from shinsa.formats.messages.tool_calls import read_call
from shinsa.formats.tables.cells import as_text, try_parse_structure

_TEXT_PARTS = ("text", "input_text", "output_text", "refusal", "transcription")
_PYTHON_TYPES = {"dict": "object", "float": "number", "int": "integer", "str": "string", "bool": "boolean"}
_PYTHON_TYPES |= {"list": "array", "tuple": "array"}


def read_messages(messages: Any, location: str = "messages") -> tuple[str, list[Turn]]:
    """Returns the system prompt and one turn per user message, with tool calls matched to their results.

    Consecutive user messages before a reply form one turn. A turn with no reply has `response=None`.
    """
    system: list[str] = []
    turns: list[Turn] = []
    answered_count = 0
    pending_calls = UnansweredCalls(newest_first=True)  # logs reuse call ids
    for index, raw_message in _merge_call_items(expect_type(messages, list, location)):
        message_location = f"{location}[{index}]"
        for message in [raw_message] if is_genai(raw_message) else to_openai_messages(raw_message, message_location):
            role = _get_genai_role(message) if message is raw_message else message["role"]
            if role in ("system", "user"):
                content = _read_content(message, message_location)
                if role == "user":
                    turns.append(content)
                else:
                    system.append(content.prompt)
                continue
            if len(turns) != answered_count or not turns:
                turns[answered_count:] = [join_turns(turns[answered_count:])]
                answered_count = len(turns)
            if message is raw_message:
                event_count = len(turns[-1].events)
                genai.add_event(turns[-1], message, message_location)
                pending_calls.add_step([call for event in turns[-1].events[event_count:] for call in event.calls])
            else:
                _add_reply(turns[-1], message, pending_calls, message_location)
    for turn in turns[:answered_count]:
        _extract_response(turn)
    return "\n\n".join(filter(None, system)), turns


def _merge_call_items(messages: list[Any]) -> Iterator[tuple[int, Any]]:
    """Yields each message with its index. Adjacent call items of the Responses API merge into one message."""
    index = 0
    for is_step, group in groupby(messages, lambda message: is_call(message) and "role" not in message):
        items = list(group)
        yield from enumerate([{"role": "assistant", "content": items}] if is_step else items, index)
        index += len(items)


def join_turns(turns: list[Turn]) -> Turn:
    """Merges consecutive user messages into one turn."""
    if len(turns) == 1:
        return turns[0]
    prompt = "\n\n".join(turn.prompt for turn in turns if turn.prompt)
    return Turn(prompt, [media for turn in turns for media in turn.media])


def _extract_response(turn: Turn) -> None:
    """Moves the response out of the events: the last event that has text or media and no tool call."""
    last = next((event for event in reversed(turn.events) if (event.text or event.media) and not event.calls), None)
    turn.response = ""
    if last:
        turn.response, turn.response_media, turn.author = last.text, last.media, last.author
        last.text, last.media = "", []
    genai.finalize_events(turn)


def write_messages(turns: Iterable[Turn]) -> list[dict[str, Any]]:
    """Returns the turns as messages that a chat API accepts: every call has an id and is followed by its result."""
    messages: list[dict[str, Any]] = []
    for turn in turns:
        if turn.prompt or turn.media:
            messages.append({"role": "user", "content": _write_content(turn.prompt, turn.media)})
        for event in turn.events:
            if event.calls:
                messages += _write_calls(event, len(messages))
            elif event.text:
                messages.append({"role": "assistant", "content": event.text})
        if turn.response or (turn.response is not None and not turn.events):
            messages.append({"role": "assistant", "content": turn.response})
    return messages


def read_tools(declarations: Any, location: str) -> list[Tool]:
    """Reads OpenAI's, Anthropic's, MCP's or GenAI's tool declarations."""
    tools = []
    for index, declaration in enumerate(expect_type(declarations, list, location)):
        item = try_parse_structure(declaration)
        if isinstance(item, dict):
            item = item["function"] if isinstance(item.get("function"), dict) else item
            if "name" not in item and isinstance(item.get("type"), str):
                item = item["type"]  # one of the provider's built-in tools
        if not (isinstance(item, dict) and item.get("name") is not None):
            tools += genai.read_tools([item], f"{location}[{index}]")
            continue
        schema = try_parse_structure(get_first(item, "parameters", "input_schema", "inputSchema"))
        [tool] = genai.read_tools([item | {"parameters": _normalize_types(schema)}], f"{location}[{index}]")
        hints = item["annotations"] if isinstance(item.get("annotations"), dict) else item
        hint = get_first(hints, "readOnlyHint", "read_only")
        tool.read_only = hint if isinstance(hint, bool) else None
        tools.append(tool)
    return tools


def read_usage(usage: Any) -> Usage | None:
    """Reads the `usage` of a chat completion or of a Responses API response."""
    if not isinstance(usage, dict):
        return None

    def get_count(*keys: str, detail: str | None = None) -> int:
        value = get_first(usage, *keys)
        value = value.get(detail) if isinstance(value, dict) else value
        return value if type(value) is int else 0

    return Usage(
        input=get_count("prompt_tokens", "input_tokens"),
        output=get_count("completion_tokens", "output_tokens"),
        cached=get_count("prompt_tokens_details", "input_tokens_details", detail="cached_tokens"),
        thoughts=get_count("completion_tokens_details", "output_tokens_details", detail="reasoning_tokens"),
    )


def _get_genai_role(message: dict[str, Any]) -> str:
    content = message.get("content") or message
    if any(get_first(part, "function_response", "functionResponse") for part in content["parts"]):
        return "tool"
    role = str(content.get("role") or message.get("author") or "user").lower()
    return role if role in ("user", "system") else "assistant"


def _read_content(message: dict[str, Any], location: str) -> Turn:
    if is_genai(message):
        return genai.read_message(message.get("content") or message, location)
    texts, media = [], []
    for part in message["content"]:
        if part["type"] in _TEXT_PARTS:
            texts.append(as_text(get_first(part, "text", "content", "refusal")))
        elif attachment := _read_media(part, location):
            media.append(attachment)
        else:
            texts.append(to_json(part))
    # Anthropic splits a sentence into several blocks at each citation.
    separator = "" if any(part.get("citations") for part in message["content"]) else "\n"
    return Turn(separator.join(filter(None, texts)), media)


def _read_media(part: dict[str, Any], location: str) -> Media | None:
    part_type = part["type"]
    payload = get_first(part, part_type, "source", "image_url")
    fields = part | payload if isinstance(payload, dict) else part | {"url": payload or part.get("url")}
    mime_type = get_first(fields, "mime_type", "media_type") or (
        f"audio/{fields['format']}" if "format" in fields else ""
    )
    data = get_first(fields, "data", "file_data", "base64", *(["content"] if part_type == "blob" else []))
    if isinstance(data, str) and fields.get("type") != "text":
        return from_url(data if data.startswith("data:") else f"data:{mime_type};base64,{data}", location)
    if not isinstance(url := get_first(fields, "url", "uri", "file_uri", "file_url", "file_id"), str):
        return None
    media = from_url(url, location, str(mime_type) or None)
    if media.mime_type == UNKNOWN_TYPE and "image" in f"{part_type}{part.get('modality')}":
        media.mime_type = "image/jpeg"  # the URL has no suffix; only the `image/` prefix matters
    return media


def _add_reply(turn: Turn, message: dict[str, Any], pending_calls: UnansweredCalls, location: str) -> None:
    if message["role"] == "assistant":
        content = _read_content(message, location)
        calls = [read_call(call, f"{location}: tool_calls[{n}]") for n, call in enumerate(message["tool_calls"])]
        turn.events.append(Event(as_text(message["name"]), content.prompt, calls=calls, media=content.media))
        turn.finish_reason = message["finish_reason"]
        pending_calls.add_step(calls)
        return
    result = try_parse_structure(message["content"])
    if call := pending_calls.attach_result(result, as_text(message["name"]) or None, as_text(message["tool_call_id"])):
        call.error = as_text(message["content"]) or "error" if message["is_error"] else None
    else:
        turn.events.append(Event(grounding={"tool": message["name"], "result": result}))


def _normalize_types(schema: Any) -> Any:
    """Replaces Python type names, common in function-calling datasets, with JSON Schema types."""
    if isinstance(schema, list):
        return [_normalize_types(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    normalized = {}
    for key, value in schema.items():
        if key != "type" or not isinstance(value, str):
            is_literal = key in ("default", "enum", "const") and not isinstance(value, dict)
            normalized[key] = value if is_literal else _normalize_types(value)
        elif value != "any":
            normalized[key] = _PYTHON_TYPES.get(value, value)
    return normalized


def _write_content(text: str, media: list[Media]) -> str | list[dict[str, Any]]:
    if not media:
        return text
    parts: list[dict[str, Any]] = [{"type": "text", "text": text}] if text else []
    for item in media:
        main_type, _, subtype = item.mime_type.partition("/")
        url = to_url(item)
        if main_type in ("image", "video"):
            parts.append({"type": f"{main_type}_url", f"{main_type}_url": {"url": url}})
        elif main_type == "audio" and item.digest:
            encoding = "mp3" if subtype == "mpeg" else subtype.removeprefix("x-")
            parts.append({"type": "input_audio", "input_audio": {"data": url.partition(",")[2], "format": encoding}})
        else:
            file = {"filename": f"file.{subtype}", "file_data": url} if item.digest else {"file_id": url}
            parts.append({"type": "file", "file": file})
    return parts


def _write_calls(event: Event, message_index: int) -> list[dict[str, Any]]:
    calls, results = [], []
    for index, call in enumerate(event.calls):
        call_id = call.id or f"call_{message_index}_{index}"
        function = {"name": call.name, "arguments": to_json(call.args) if call.raw_args is None else call.raw_args}
        calls.append({"id": call_id, "type": "function", "function": function})
        result = as_text(call.error if call.result is None else call.result)
        results.append({"role": "tool", "tool_call_id": call_id, "content": result})
    return [{"role": "assistant", "content": event.text or None, "tool_calls": calls}, *results]

"""Converts other APIs' and frameworks' chat messages to OpenAI's chat format.

Covers OpenAI's Responses items, Anthropic and Bedrock blocks, OpenTelemetry parts, LangChain, smolagents
and ShareGPT.
"""

import re
from typing import Any

from shinsa.core import InputError, Message, suggest_name
from shinsa.formats.fields import expect_type
from shinsa.formats.messages.finish_reasons import read_finish_reason
from shinsa.formats.tables.cells import as_text, to_list, try_parse_structure

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "model", "ai", "gpt", "bot", "agent", "tool-call"), "assistant"),
    **dict.fromkeys(("tool", "function", "tool-response"), "tool"),
}
_CALL_TYPES = (
    *("tool_call", "tool_use", "function_call", "tool-call", "custom_tool_call"),
    *("server_tool_call", "server_tool_use", "mcp_tool_use"),
)
_RESULT_TYPE = re.compile(r"(server_)?tool_call_response|(\w+_)?tool[_-]result|(function|custom_tool)_call_output")
_OMITTED_TYPES = ("reasoning", "thinking", "redacted_thinking", "compaction", "mcp_list_tools")
_HOSTED_CALL_FIELDS = {
    "web_search_call": ("action", "results"),
    "file_search_call": ("queries", "results"),
    "code_interpreter_call": ("code", "outputs"),
    "mcp_call": ("arguments", "output"),
}
"""The arguments key and result key of each server-side tool in OpenAI's Responses API."""
_OBSERVATION_PREFIX = re.compile(r"(?:Call id: (\S+)\s+)?(?:(Observation|Error):\s*)?")


def get_first(data: dict[str, Any], *keys: str) -> Any:
    """Returns the first value under `keys` that is not None."""
    return next((data[key] for key in keys if data.get(key) is not None), None)


def is_genai(message: Any) -> bool:
    """GenAI's parts, unlike OpenTelemetry's, have no `type`."""
    if not isinstance(message, dict):
        return False
    content = message["content"] if isinstance(message.get("content"), dict) else message
    parts = content.get("parts")
    if parts == [] and (content.keys() - {"role", "parts"} or content.get("role") == "assistant"):
        return False
    return isinstance(parts, list) and all(isinstance(part, dict) and "type" not in part for part in parts)


def is_call(item: Any) -> bool:
    """Returns whether `item` is a tool call part, or a call item of the Responses API."""
    return isinstance(item, dict) and item.get("type") in _CALL_TYPES


def is_output_item(item: dict[str, Any]) -> bool:
    """Returns whether `item` is a call, a result or reasoning that the Responses API lists next to messages."""
    item_type = item.get("type")
    is_part = item_type in (*_CALL_TYPES, *_OMITTED_TYPES, *_HOSTED_CALL_FIELDS) or _is_result(item)
    return is_part and "role" not in item


def get_role(name: Any) -> str | None:
    """Returns the OpenAI role for the role `name`, or None if it is unknown."""
    return _ROLES.get(str(name).strip().lower())


def to_openai_messages(message: Any, location: str) -> list[dict[str, Any]]:
    """Returns messages with a normalized role and a list of parts. Tool results become separate messages.

    An assistant message is split at each result of a server-side tool, so that each piece is one step.
    """
    if isinstance(message, list) and len(message) == 2 and isinstance(message[0], str):
        message = {"role": message[0], "content": message[1]}
    message = _unwrap_message(expect_type(message, dict, location))
    if is_output_item(message):
        message = {"role": "assistant", "content": [message]}
    role = _read_role(message, location)
    content = get_first(message, "content", "parts", "value", "text", "refusal")
    parts = [part for item in to_list(content) for part in _expand_part(_to_typed_part(item))]
    if message.get("role") in ("tool-call", "tool-response"):
        return _convert_smolagents_message(role, "\n".join(as_text(part.get("text")) for part in parts), location)
    results = [_to_tool_message(part) for part in parts if _is_result(part)]
    if role == "tool":
        return results or [_to_tool_message(message | {"content": content, "id": None})]

    steps = [_create_message(role, message)]
    for part in parts:
        if _is_result(part):
            if role == "assistant":
                steps += [_to_tool_message(part), _create_message(role, message)]
        else:
            steps[-1]["tool_calls" if is_call(part) else "content"].append(part)
    calls = expect_type(message.get("tool_calls") or [], list, f"{location}: tool_calls")
    # LangChain lists a call both in `tool_calls` and as a content block.
    block_ids = {as_text(part.get("id")) for part in parts if is_call(part)} - {""}
    calls = [call for call in calls if not (isinstance(call, dict) and as_text(call.get("id")) in block_ids)]
    steps[-1]["tool_calls"] += [*calls, *filter(None, [message.get("function_call")])]
    if role != "assistant":
        return [*results, *steps] if not results or steps[0]["content"] else results
    steps[-1]["finish_reason"] = read_finish_reason(message)
    return steps


def _create_message(role: str, source: dict[str, Any]) -> dict[str, Any]:
    return {"role": role, "content": [], "tool_calls": [], "name": source.get("name"), "finish_reason": None}


def _is_result(part: dict[str, Any]) -> bool:
    return bool(_RESULT_TYPE.fullmatch(as_text(part.get("type"))))


def _expand_part(part: dict[str, Any]) -> list[dict[str, Any]]:
    """Converts a server-side tool's part to ordinary call and result parts, and drops parts without content."""
    part_type = part["type"]
    if part_type in _OMITTED_TYPES or (part_type == "blob" and not get_first(part, "content", "data", "url", "uri")):
        return []
    if part_type in ("server_tool_call", "server_tool_call_response") and isinstance(part.get(part_type), dict):
        payload = {key: value for key, value in part[part_type].items() if key != "type"}
        name = part.get("name") or part[part_type].get("type")
        payload_key = "arguments" if is_call(part) else "response"
        return [{"type": part_type, "id": part.get("id"), "name": name, payload_key: payload}]
    if part_type in _HOSTED_CALL_FIELDS:
        arguments_key, result_key = _HOSTED_CALL_FIELDS[part_type]
        arguments, result = part.get(arguments_key), part.get(result_key)
        if arguments is not None and arguments_key in ("queries", "code"):
            arguments = {arguments_key: arguments}
        identity = {"id": part.get("id"), "name": part.get("name") or part_type.removesuffix("_call")}
        call = identity | {"type": "tool_call", "arguments": arguments}
        outcome = {"type": "tool_result", "result": part.get("error") or result, "is_error": bool(part.get("error"))}
        return [call] if outcome["result"] is None else [call, identity | outcome]
    return [part]


def _convert_smolagents_message(role: str, text: str, location: str) -> list[dict[str, Any]]:
    """smolagents writes calls as text after `Calling tools:`, and results as text after `Observation:`."""
    if role == "assistant":
        calls = try_parse_structure(text.removeprefix("Calling tools:").strip())
        fields = {"tool_calls": calls} if isinstance(calls, list) else {"content": text}
        return to_openai_messages({"role": role} | fields, location)
    prefix = _OBSERVATION_PREFIX.match(text)
    assert prefix  # every group is optional
    return [_to_tool_message({"id": prefix[1], "content": text[prefix.end() :], "is_error": prefix[2] == "Error"})]


def _unwrap_message(message: dict[str, Any]) -> dict[str, Any]:
    """LangChain serialises a message under `kwargs` or `data`."""
    if isinstance(payload := message.get("kwargs"), dict):
        path = message.get("id")
        return {"type": str(path[-1]).removesuffix("Message") if isinstance(path, list) and path else None} | payload
    if isinstance(payload := message.get("data"), dict) and "content" not in message:
        return {"type": message.get("type")} | payload
    return message


def _read_role(message: dict[str, Any], location: str) -> str:
    role = get_first(message, "role", "from", "type", "author")
    if role is None:
        raise InputError(Message(t"{location}: a message needs a role."))
    if (normalized_role := get_role(role)) is None:
        hint = suggest_name(str(role), ("system", "user", "assistant", "tool"))
        raise InputError(Message(t"{location}: unknown role {role!r}.{hint}"))
    return normalized_role


def _to_typed_part(part: Any) -> dict[str, Any]:
    if isinstance(part, dict):
        if isinstance(part.get("type"), str):
            return part
        for key, part_type in (("toolUse", "tool_use"), ("toolResult", "tool_result")):
            if isinstance(part.get(key), dict):
                return {**part[key], "type": part_type}
        if "reasoningContent" in part:
            return {"type": "reasoning"}
        part = part["text"] if part.keys() == {"text"} else part
    return {"type": "text", "text": as_text(part)}


def _to_tool_message(part: dict[str, Any]) -> dict[str, Any]:
    content = get_first(part, "response", "result", "output", "content")
    if isinstance(content, list) and content and all(map(_is_text_part, content)):
        content = "\n".join(item["text"] for item in content)
    return {
        "role": "tool",
        "tool_call_id": get_first(part, "tool_call_id", "tool_use_id", "toolUseId", "toolCallId", "call_id", "id"),
        "name": get_first(part, "name", "toolName"),
        "content": content,
        "is_error": part.get("is_error") is True or part.get("status") == "error",
    }


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str) and part.keys() <= {"type", "text"}

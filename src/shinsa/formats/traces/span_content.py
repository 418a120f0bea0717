"""Interprets span attributes under OpenTelemetry's GenAI conventions, OpenInference and their common variants."""

from dataclasses import dataclass
from typing import Any, Literal

from msgspec.structs import replace

from shinsa.core import Event, Tool, ToolCall, Turn, Usage
from shinsa.formats.messages import openai_chat
from shinsa.formats.messages.chat_formats import get_first, get_role, is_call, is_genai
from shinsa.formats.messages.finish_reasons import read_finish_reason
from shinsa.formats.messages.tool_calls import set_arguments
from shinsa.formats.tables import vertex_rows
from shinsa.formats.tables.cells import as_text, is_blank, try_parse_structure
from shinsa.formats.traces.spans import ImportedSpan

SpanKind = Literal["model", "tool", "agent", "retrieval", "chain", "other"]

_KINDS: dict[str, SpanKind] = {
    **dict.fromkeys(("chat", "generate_content", "text_completion", "call_llm", "completion", "llm"), "model"),
    "realtime_inference": "model",
    **dict.fromkeys(("execute_tool", "tool"), "tool"),
    **dict.fromkeys(("invoke_agent", "agent"), "agent"),
    **dict.fromkeys(("retrieval", "retriever"), "retrieval"),
    **dict.fromkeys(("invoke_workflow", "workflow", "chain"), "chain"),
}
_CHECK_KINDS = ("evaluator", "guardrail")
_ADK_KEY = "gcp.vertex.agent."
_INPUT_ATTRIBUTES = ("input.value", "traceloop.entity.input")
_OUTPUT_ATTRIBUTES = ("output.value", "traceloop.entity.output")
_INPUT_KEYS = ("input", "question", "query", "prompt", "new_message", "user_input", "message", "task")
_PYTHON_CALL_KEYS = {"args", "kwargs", "sanitize_inputs_outputs"}
_DOCUMENT_METADATA_KEYS = ("id", "score")
_OUTPUT_KEYS = ("answer", "output", "response", "final_output", "result", "text", "content")


@dataclass
class ModelCall:
    """The request and reply recorded in a model span."""

    system: str
    input_turns: list[Turn]
    """The conversation that the model received."""
    reply: Event
    has_output: bool
    """Whether the span holds the reply's content."""
    tools: list[Tool]
    earlier_steps: list[Event]
    """The steps that the provider ran before `reply`, with server-side tools."""
    finish_reason: str | None


def get_kind(span: ImportedSpan) -> SpanKind:
    raw_kind = span.get("openinference.span.kind", "gen_ai.operation.name", "llm.request.type", "traceloop.span.kind")
    if raw_kind is None and span.get("gen_ai.request.model", "llm.model_name"):
        return "other" if "embed" in span.name.lower() else "model"
    if raw_kind is None and span.name == "invocation":  # ADK's root span has no attributes
        return "chain"
    # The conventions allow custom operation names.
    is_model_call = span.get("gen_ai.request.model") and span.get("gen_ai.output.messages")
    return _KINDS.get(as_text(raw_kind).strip().lower(), "model" if is_model_call else "other")


def is_check(span: ImportedSpan) -> bool:
    """Returns whether `span` is an evaluator or a guardrail, whose model calls are not the agent's."""
    return as_text(span.get("openinference.span.kind")).lower() in _CHECK_KINDS


def get_session_id(span: ImportedSpan) -> str:
    return as_text(span.get("gen_ai.conversation.id", "session.id", f"{_ADK_KEY}session_id"))


def get_agent_name(span: ImportedSpan) -> str:
    name = span.get("gen_ai.agent.name", "agent.name", "graph.node.id")
    return as_text(name) or span.name.removeprefix("invoke_agent").removeprefix("agent_run").strip(" []") or "agent"


def read_model_call(span: ImportedSpan) -> ModelCall:
    request: dict[str, Any] = {"request": span.get(f"{_ADK_KEY}llm_request")}
    vertex_rows.expand_request(request, span.location)
    system, input_turns = openai_chat.read_messages(
        _read_input_messages(span) or request.get("messages") or [], span.location
    )
    instruction = try_parse_structure(span.get("gen_ai.system_instructions") or request.get("instruction"))
    if isinstance(instruction, list):
        instruction = openai_chat.read_messages([{"role": "system", "content": instruction}], span.location)[0]
    output_turn = _read_output_turn(span)
    output = output_turn or Turn()
    # A call whose result is in the reply was run by the provider.
    step_count = max(
        (n for n, event in enumerate(output.events, 1) if any(call.answered for call in event.calls)), default=0
    )
    last_step = Turn(events=output.events[step_count:])
    reply = Event(
        text="\n".join(filter(None, [*last_step.notes, output.response])),
        calls=last_step.calls,
        media=output.response_media,
        grounding=next((event.grounding for event in last_step.events if event.grounding), None),
        usage=_read_usage(span) or output.usage,
        model=as_text(span.get("gen_ai.response.model", "gen_ai.request.model", "llm.model_name")) or None,
    )
    earlier_steps = [replace(event, usage=None, model=None) for event in output.events[:step_count]]
    tools = openai_chat.read_tools(_read_declarations(span) or request.get("tools") or [], span.location)
    system = vertex_rows.read_content_text(instruction, span.location) or system
    finish_reason = output.finish_reason or _read_finish_reason(span)
    has_output = output_turn is not None or bool(finish_reason and input_turns and not span.error)
    return ModelCall(system, input_turns, reply, has_output, tools, earlier_steps, finish_reason)


def _read_finish_reason(span: ImportedSpan) -> str | None:
    reasons = span.get(
        "gen_ai.response.finish_reasons",
        "gen_ai.response.finish_reason",
        "gen_ai.completion.0.finish_reason",
        "llm.finish_reason",
    )
    choice = next((details for name, details in span.events if name == "gen_ai.choice"), {})
    body = try_parse_structure(span.get(f"{_ADK_KEY}llm_response", "output.value"))
    choices = get_first(body, "choices", "candidates") if isinstance(body, dict) else None
    sources = (
        reasons,
        choice,
        choice.get("gen_ai.event.content"),
        choices or (body if isinstance(body, dict) else None),
    )
    return next(filter(None, (read_finish_reason(try_parse_structure(source)) for source in sources)), None)


def read_tool_call(span: ImportedSpan) -> tuple[ToolCall, Tool]:
    name = as_text(span.get("gen_ai.tool.name", "tool.name", "traceloop.entity.name"))
    name = name or span.name.removeprefix("execute_tool").strip()
    call = ToolCall(name, id=as_text(span.get("gen_ai.tool.call.id", "tool.id", "tool_call.id")) or None)
    arguments = span.get(
        "gen_ai.tool.call.arguments",
        f"{_ADK_KEY}tool_call_args",
        "gen_ai.tool.args",
        "tool_arguments",
        *_INPUT_ATTRIBUTES,
    )
    set_arguments(call, _unwrap_arguments(try_parse_structure(arguments), span))
    result = span.get(
        "gen_ai.tool.call.result", f"{_ADK_KEY}tool_response", "gen_ai.output", "tool_response", *_OUTPUT_ATTRIBUTES
    )
    call.answered, call.result, call.error = result is not None, try_parse_structure(result), span.error
    message = get_first(call.result, "kwargs", "data") or call.result if isinstance(call.result, dict) else None
    if isinstance(message, dict) and "tool_call_id" in message and "content" in message:  # LangChain's ToolMessage
        call.id, call.result = as_text(message["tool_call_id"]), try_parse_structure(message["content"])
        call.error = call.error or (as_text(message["content"]) if message.get("status") == "error" else None)
    elif isinstance(call.result, dict) and call.result.get("isError") is True:  # MCP's result
        call.error = call.error or as_text(call.result.get("content"))
    return call, Tool(name, as_text(span.get("gen_ai.tool.description", "tool.description")))


def _unwrap_arguments(arguments: Any, span: ImportedSpan) -> Any:
    """smolagents records `args` and `kwargs`. Positional arguments take their names from `tool.parameters`."""
    if not (isinstance(arguments, dict) and {"args", "kwargs"} <= arguments.keys() <= _PYTHON_CALL_KEYS):
        return arguments
    positional, keywords = arguments["args"], arguments["kwargs"]
    if not (isinstance(positional, list) and isinstance(keywords, dict)):
        return arguments
    parameters = try_parse_structure(span.get("tool.parameters"))
    names = list(parameters.get("properties", parameters)) if isinstance(parameters, dict) else []
    if len(positional) == 1 and isinstance(positional[0], dict) and not keywords and positional[0].keys() <= set(names):
        return positional[0]
    return dict(zip(names, positional, strict=False)) | keywords if len(positional) <= len(names) else arguments


def read_documents(span: ImportedSpan) -> list[str]:
    documents = try_parse_structure(span.get("gen_ai.retrieval.documents"))
    if not isinstance(documents, list):
        documents = [item.get("document.content") for item in _group_indexed(span.attributes, "retrieval.documents")]
    return list(dict.fromkeys(text for text in map(_read_document_text, documents) if not is_blank(text)))


def _read_document_text(document: Any) -> str:
    if not isinstance(document, dict):
        return as_text(document)
    has_content = any(not is_blank(value) for key, value in document.items() if key not in _DOCUMENT_METADATA_KEYS)
    return as_text(get_first(document, "content", "text") or document) if has_content else ""


def read_input(span: ImportedSpan) -> Turn | None:
    """Returns the user's message from an agent or chain span, or None if its input does not identify one."""
    value = try_parse_structure(span.get("gen_ai.input.messages", *_INPUT_ATTRIBUTES))
    turn = _read_last_turn(value or _read_input_messages(span), _INPUT_KEYS, "user", span.location)
    return Turn(turn.prompt, turn.media, turn.parts) if turn and (turn.prompt or turn.media) else None


def read_output(span: ImportedSpan) -> str | None:
    if (final := span.get("final_result")) is not None:
        return as_text(final)
    value = try_parse_structure(span.get("gen_ai.output.messages", *_OUTPUT_ATTRIBUTES))
    turn = _read_last_turn(value, _OUTPUT_KEYS, "assistant", span.location)
    return (turn.response or None) if turn else None


def _read_last_turn(value: Any, keys: tuple[str, ...], role: str, location: str) -> Turn | None:
    if isinstance(value, dict):
        messages = value.get("messages") if not is_genai(value) else [value]
        value = get_first(value, *keys) if messages is None else messages
        value = [value] if is_genai(value) else value
    if isinstance(value, str):
        value = [{"role": role, "content": value}]
    try:
        turns = openai_chat.read_messages(_fill_defaults(value, role), location)[1]
    except ValueError:
        return None  # a chain's value can be anything; the model span has the messages
    return turns[-1] if turns else None


def _fill_defaults(messages: Any, default_role: str) -> Any:
    """OpenTelemetry allows a message with any role or none, and a call without a name."""
    if not isinstance(messages, list):
        return messages
    filled = []
    for message in messages:
        parts = message.get("parts") if isinstance(message, dict) else None
        if isinstance(parts, list) and not (parts and is_genai(message)):
            role = get_role(message.get("role")) or ("assistant" if any(map(is_call, parts)) else default_role)
            parts = [part | {"name": _get_call_name(part)} if is_call(part) else part for part in parts]
            filled.append(message | {"role": role, "parts": None, "content": parts})
        else:
            filled.append(message)
    return filled


def _get_call_name(part: dict[str, Any]) -> Any:
    return part.get("name") or (None if "server_tool_call" in part else "unknown")


def _group_indexed(attributes: dict[str, Any], prefix: str) -> list[dict[str, Any]]:
    """Groups the attributes `prefix.0.a` and `prefix.1.a` into a list of objects."""
    items: dict[int, dict[str, Any]] = {}
    for key, value in attributes.items():
        if key.startswith(f"{prefix}."):
            index, _, suffix = key[len(prefix) + 1 :].partition(".")
            if index.isdecimal() and len(index) < 10:
                items.setdefault(int(index), {})[suffix] = value
    return [items[index] for index in sorted(items)]


def _read_input_messages(span: ImportedSpan) -> list[Any]:
    messages = try_parse_structure(_get_content(span, "gen_ai.input.messages") or span.get("gen_ai.prompt"))
    if isinstance(messages, list):
        return list(_fill_defaults(messages, "user"))
    flat = _group_indexed(span.attributes, "llm.input_messages") or _group_indexed(span.attributes, "gen_ai.prompt")
    events = [
        {"role": name.split(".")[1], "tool_call_id": details.get("id")} | _read_event_body(details)
        for name, details in span.events
        if name in ("gen_ai.system.message", "gen_ai.user.message", "gen_ai.assistant.message", "gen_ai.tool.message")
    ]
    return [_read_flat_message(item, "user") for item in flat] or events


def _read_output_turn(span: ImportedSpan) -> Turn | None:
    if reply := vertex_rows.read_reply(_read_adk_reply(span), span.location):
        return reply
    messages = try_parse_structure(_get_content(span, "gen_ai.output.messages"))
    if not isinstance(messages, list):
        flat = _group_indexed(span.attributes, "llm.output_messages")
        # Each `completion` is a separate choice, while output messages follow each other.
        flat = flat or _group_indexed(span.attributes, "gen_ai.completion")[:1]
        messages = [_read_flat_message(item, "assistant") for item in flat if item.keys() - {"finish_reason", "role"}]
    else:
        messages = _fill_defaults(messages[:1], "assistant")
    choices = [_read_event_body(details) for name, details in span.events if name == "gen_ai.choice"]
    messages = messages or [{"role": "assistant"} | choice for choice in choices[:1] if choice.keys() - {"role"}]
    if not messages and (output := span.get("gen_ai.output", "gen_ai.completion")) is not None:  # any-agent
        calls = try_parse_structure(output)
        is_calls = isinstance(calls, list) and all(isinstance(call, dict) and "tool.name" in call for call in calls)
        messages = [
            {"role": "assistant", "tool_calls": calls} if is_calls else {"role": "assistant", "content": output}
        ]
    turns = openai_chat.read_messages(messages, span.location)[1]
    return turns[-1] if turns else None


def _read_adk_reply(span: ImportedSpan) -> dict[str, Any] | None:
    response = try_parse_structure(span.get(f"{_ADK_KEY}llm_response"))
    return {"candidates": [response]} if isinstance(response, dict) and response.get("content") else None


def _get_content(span: ImportedSpan, name: str) -> Any:
    """Content may be on the span, or on its `gen_ai.client.inference.operation.details` event."""
    return span.get(name) or next((details[name] for _, details in span.events if name in details), None)


def _read_event_body(details: dict[str, Any]) -> dict[str, Any]:
    """Reads the body of a message event, which conventions before 1.37 used instead of attributes."""
    body = try_parse_structure(details.get("gen_ai.event.content")) or details
    body = body if isinstance(body, dict) else {"content": body}
    if "message" in body:
        message = try_parse_structure(body["message"])
        is_message = isinstance(message, dict) and message.keys() & {"content", "tool_calls"}
        body = message if is_message else {"content": message}
    content = try_parse_structure(body.get("content"))
    is_block_list = isinstance(content, list) and all(isinstance(block, dict) for block in content)
    fields = {
        "content": content if is_block_list else body.get("content"),
        "tool_calls": try_parse_structure(body.get("tool_calls")),
    }
    return {key: value for key, value in fields.items() if value is not None}


def _read_flat_message(flat: dict[str, Any], role: str) -> dict[str, Any]:
    """Reads a message from OpenInference's dotted keys, or from OpenLLMetry's, which lack their prefixes."""
    message = {key.removeprefix("message."): value for key, value in flat.items()}
    parts: list[Any] = [message["content"]] if "content" in message else []
    seen_texts = {"", *map(as_text, parts)}
    for part in _group_indexed(message, "contents"):
        text = as_text(part.get("message_content.text"))
        if url := part.get("message_content.image.image.url"):
            parts.append({"type": "image_url", "image_url": {"url": url}})
        elif part.get("message_content.type") != "reasoning" and text not in seen_texts:
            parts.append(text)
    calls = [
        {key.rpartition(".")[2]: value for key, value in call.items()} for call in _group_indexed(message, "tool_calls")
    ]
    if name := message.get("function_call_name"):
        calls.append({"name": name, "arguments": message.get("function_call_arguments_json")})
    if get_role(named_role := as_text(message.get("role")).removeprefix("MessageRole.").lower().replace("_", "-")):
        role = named_role
    content = "\n".join(map(as_text, parts)) if role == "tool" else parts
    return message | {"role": role, "content": content, "tool_calls": calls}


def _read_declarations(span: ImportedSpan) -> list[Any]:
    definitions = try_parse_structure(_get_content(span, "gen_ai.tool.definitions"))
    if isinstance(definitions, list):
        return definitions
    schemas = [
        item["tool.json_schema"] for item in _group_indexed(span.attributes, "llm.tools") if "tool.json_schema" in item
    ]
    return schemas or _group_indexed(span.attributes, "llm.request.functions")


def _read_usage(span: ImportedSpan) -> Usage | None:
    def get_count(openinference: str, *names: str) -> int | None:
        value = span.get(f"llm.token_count.{openinference}", *(f"gen_ai.usage.{name}" for name in names))
        digits = str(value).removesuffix(".0")
        return int(digits) if digits.isdecimal() and len(digits) < 16 else None

    input_tokens = get_count("prompt", "input_tokens", "prompt_tokens")
    output_tokens = get_count("completion", "output_tokens", "completion_tokens")
    if input_tokens is None and output_tokens is None:
        return None
    cached = get_count("prompt_details.cache_read", "cache_read.input_tokens", "cache_read_input_tokens")
    thoughts = get_count("completion_details.reasoning", "reasoning.output_tokens", "reasoning_tokens")
    return Usage(input=input_tokens or 0, output=output_tokens or 0, cached=cached or 0, thoughts=thoughts or 0)

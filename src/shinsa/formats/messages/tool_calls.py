"""Reads one tool call in the format of any common API or framework."""

from typing import Any

from shinsa.core import InputError, Message, ToolCall
from shinsa.formats.fields import expect_type, snake_case
from shinsa.formats.jsonfile import parse_json
from shinsa.formats.messages.chat_formats import get_first
from shinsa.formats.tables.cells import as_text, is_blank

RESULT_KEYS = ("result", "output", "tool_output", "response", "observation")

_WRAPPER_KEYS = ("function", "function_call", "functionCall", "custom")
_NAME_KEYS = ("name", "tool_name", "toolName", "tool", "tool.name", "function_name", "function")
_ARGUMENT_KEYS = (
    *("arguments", "args", "tool_input", "toolInput", "input", "inputs", "input_parameters", "inputParameters"),
    *("parameters", "params", "kwargs", "tool.args", "tool_args", "tool_arguments", "tool_kwargs", "function_args"),
)
_METADATA_NAMES = (
    "id call_id tool_call_id tool_use_id tool_id type index status error is_error description reasoning thought"
    " signature thought_signature log message_log metadata provider_metadata provider_options provider_executed"
    " provider_specific_fields extra_content cache_control caller namespace server_label server_name part_kind"
    " timestamp start_time end_time duration latency step turn agent author requestor comment mock_tool_output"
)
_KNOWN_KEYS = frozenset((*_WRAPPER_KEYS, *_NAME_KEYS, *_ARGUMENT_KEYS, *RESULT_KEYS, *_METADATA_NAMES.split()))


def read_call(data: Any, location: str, *, expected: bool = False) -> ToolCall:
    """Reads a tool call, or a tool name. An `expected` call without an arguments key matches any arguments.

    Raises InputError if the call has no arguments but has an unknown key, which may hold them.
    """
    if isinstance(data, str):
        return ToolCall(data, any_args=expected)
    wrapper = expect_type(data, dict, location)
    function = get_first(wrapper, *_WRAPPER_KEYS)
    fields = wrapper | function if isinstance(function, dict) else wrapper
    name = get_first(fields, *_NAME_KEYS)
    if not isinstance(name, str) or is_blank(name):
        raise InputError(Message(t'{location}: a call needs a name, as in {{"name": ..., "arguments": {{...}}}}.'))
    call_id = get_first(wrapper, "call_id", "toolUseId", "toolCallId", "tool_call_id", "id") or fields.get("id")
    call = ToolCall(name.strip(), id=None if call_id is None else str(call_id))
    values = [fields[key] for key in _ARGUMENT_KEYS if fields.get(key) is not None]
    set_arguments(call, next((value for value in values if value not in ("", [], {})), None))
    if not call.args and call.raw_args is None:
        _check_unknown_keys(fields, location, has_arguments_key=bool(values))
    if expected and call.raw_args is not None:
        raise InputError(Message(t"{location}: the arguments must be a JSON object, not {call.raw_args[:60]!r}."))
    call.any_args = expected and not values
    return call


def set_arguments(call: ToolCall, arguments: Any) -> None:
    """Sets `call.args`. Arguments that are not a JSON object go to `call.raw_args`, so that metrics can score them."""
    parsed = arguments
    if isinstance(arguments, str) and not is_blank(arguments):
        try:
            parsed = parse_json(arguments, "")
        except InputError:
            parsed = arguments
    if isinstance(parsed, dict):
        call.args = parsed
    elif not is_blank(parsed):
        call.raw_args = as_text(arguments)


def _check_unknown_keys(fields: dict[str, Any], location: str, *, has_arguments_key: bool) -> None:
    """Next to explicitly empty arguments, only an object is treated as misplaced arguments."""
    for key, value in fields.items():
        may_be_arguments = isinstance(value, dict) or not has_arguments_key
        if may_be_arguments and value not in (None, {}) and _KNOWN_KEYS.isdisjoint((key, snake_case(str(key)))):
            raise InputError(
                Message(
                    t"{location}: unknown key {key!r} in a call that has no arguments. "
                    t'Put the arguments under "arguments", as in {{"name": ..., "arguments": {{...}}}}.'
                )
            )

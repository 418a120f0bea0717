"""GenAI tool declarations to and from tools with a JSON Schema."""

from collections.abc import Iterable
from typing import Any

from pydantic.alias_generators import to_camel

from shinsa.core import Tool, to_json_value
from shinsa.formats.fields import omit_none, read_fields

_RENAMED_KEYWORDS = {"defs": "$defs", "ref": "$ref"}
_COUNT_KEYWORDS = {"minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties"}


def read_tools(declarations: Iterable[Any] | None, location: str = "tools") -> list[Tool]:
    """Reads GenAI Tools, or bare function declarations. A built-in such as `google_search` has only its name."""
    tools = []
    for index, item in enumerate(declarations or ()):
        if isinstance(item, str):
            tools.append(Tool(item))
            continue
        tool = read_fields(to_json_value(item), f"{location}[{index}]")
        if "name" in tool:
            tools.append(_read_function(tool.values, tool.location))
            continue
        tools += [_read_function(*function) for function in tool.iter_items("function_declarations")]
        tools += [Tool(name) for name in tool.values if name != "function_declarations"]
    return tools


def write_tools(tools: Iterable[Tool]) -> list[dict[str, Any]]:
    functions = [
        omit_none(name=tool.name, description=tool.description, parameters_json_schema=tool.parameters)
        for tool in tools
    ]
    return [{"function_declarations": functions}] if functions else []


def _read_function(data: Any, location: str) -> Tool:
    function = read_fields(data, location)
    schema = function.get("parameters_json_schema", dict) or _to_json_schema(function.get("parameters", dict))
    return Tool(function.require("name", str), function.get("description", str) or "", schema)


def _to_json_schema(schema: Any) -> Any:
    """Converts a GenAI Schema, which has upper-case types, `nullable`, snake_case keywords and counts as strings."""
    if isinstance(schema, list):
        return [_to_json_schema(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    result = {}
    for key, value in schema.items():
        name = _RENAMED_KEYWORDS.get(key) or (to_camel(key) if "_" in key else key)
        if value is None or name in ("nullable", "propertyOrdering"):
            continue
        if name in ("properties", "$defs") and isinstance(value, dict):
            value = {field: _to_json_schema(item) for field, item in value.items()}
        elif name in ("items", "anyOf", "additionalProperties"):
            value = _to_json_schema(value)
        elif name == "type" and isinstance(value, str):
            value = value.lower()
        elif name == "$ref" and isinstance(value, str):
            value = value.replace("#/defs/", "#/$defs/")
        elif name in _COUNT_KEYWORDS and isinstance(value, str) and value.isdecimal():
            value = int(value)
        result[name] = value
    if result.get("type") == "type_unspecified":
        del result["type"]
    if result.get("type") == "integer" and "enum" in result:
        # GenAI serializes every enum member as a string.
        result["enum"] = [int(item) if str(item).removeprefix("-").isdecimal() else item for item in result["enum"]]
    return _allow_null(result) if schema.get("nullable") else result


def _allow_null(schema: dict[str, Any]) -> dict[str, Any]:
    if "anyOf" in schema:
        # ADK also sets the type `object` on such a parameter, even if no alternative is an object.
        schema.pop("type", None)
        schema["anyOf"] = [*schema["anyOf"], {"type": "null"}]
    if isinstance(schema.get("type"), str) and schema["type"] != "null":
        schema["type"] = [schema["type"], "null"]
    if "enum" in schema:
        schema["enum"] = [*schema["enum"], None]
    return schema

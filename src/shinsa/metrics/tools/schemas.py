"""Validates a call's arguments against the tool's declared JSON Schema."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any

import msgspec

from shinsa.core import Message, ShinsaError, Tool, to_json

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

# Declarations written from Python signatures use Python's names for types.
_JSON_TYPE_BY_PYTHON_TYPE = {"dict": "object", "float": "number", "int": "integer", "str": "string", "bool": "boolean"}
_JSON_TYPE_BY_PYTHON_TYPE |= {"list": "array", "tuple": "array"}
_SCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_SCHEMA_KEYS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not")


def find_schema_error(tool: Tool, args: dict[str, Any]) -> str | None:
    """Returns the most relevant validation error of `args`, or None."""
    if not tool.parameters:
        return None
    from jsonschema.exceptions import SchemaError, best_match
    from referencing.exceptions import Unresolvable

    try:
        violation = best_match(_build_validator(to_json(tool.parameters)).iter_errors(args))
    except SchemaError as error:
        raise ShinsaError(Message(t"the schema of {tool.name} is not valid: {error.message[:200]}")) from None
    except Unresolvable as error:
        raise ShinsaError(
            Message(t"the schema of {tool.name} refers to {error.ref}, which is not part of it")
        ) from None
    return None if violation is None else f"args{violation.json_path.removeprefix('$')}: {violation.message[:200]}"


@lru_cache(maxsize=1024)
def _build_validator(schema_json: str) -> Validator:
    from jsonschema import Draft202012Validator
    from jsonschema.validators import validator_for
    from referencing import Registry

    schema = _normalize_schema(msgspec.json.decode(schema_json))
    validator_class = validator_for(schema, default=Draft202012Validator)
    validator_class.check_schema(schema)
    # Without a registry, jsonschema downloads the target of a $ref.
    return validator_class(schema, registry=Registry())


def _normalize_schema(schema: Any) -> Any:
    """Rewrites Gemini's and OpenAPI's dialects (`STRING`, `nullable`) as JSON Schema."""
    if isinstance(schema, list):
        return [_normalize_schema(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    schema = schema | {key: _normalize_schema(schema[key]) for key in _SCHEMA_KEYS if key in schema}
    for key in _SCHEMA_MAPS:
        if isinstance(schema.get(key), dict):
            schema[key] = {name: _normalize_schema(item) for name, item in schema[key].items()}
    if isinstance(schema.get("type"), str):
        name = schema.pop("type").lower()
        if name not in ("any", "type_unspecified"):
            schema["type"] = _JSON_TYPE_BY_PYTHON_TYPE.get(name, name)
    return {"anyOf": [schema, {"type": "null"}]} if schema.pop("nullable", False) else schema

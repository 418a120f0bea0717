"""The base class of records, and helpers for JSON values."""

import dataclasses
import enum
import math
from collections.abc import Mapping
from typing import Any

import msgspec

from shinsa.core.messages import to_plain_text

MAX_NESTING = 100


class Record(msgspec.Struct, omit_defaults=True, repr_omit_defaults=True):
    """Base class of stored records.

    JSON omits defaults, so renaming a field or changing a default needs a migration.
    """


def clean_text(text: str) -> str:
    """Replaces lone surrogates, which cannot be encoded as UTF-8."""
    if text.isascii():
        return text
    cleaned = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text if cleaned == text else cleaned


def to_json_value(value: Any, _depth: int = 0) -> Any:
    """Converts any Python object to JSON values. Raises ValueError if it is nested deeper than `MAX_NESTING`."""
    if _depth > MAX_NESTING:
        raise ValueError(f"a value is nested more than {MAX_NESTING} levels deep")
    if isinstance(value, enum.Enum):
        return to_json_value(value.value, _depth)
    if value is None or isinstance(value, bool | int):
        return value
    if isinstance(value, str):
        return clean_text(str(value))
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, Mapping):
        return {clean_text(str(key)): to_json_value(item, _depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item, _depth + 1) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((to_json_value(item, _depth + 1) for item in value), key=repr)
    if isinstance(value, bytes | bytearray):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return f"<{len(value)} bytes of binary data>"
    if hasattr(value, "model_dump"):
        return to_json_value(value.model_dump(exclude_none=True), _depth + 1)
    if dataclasses.is_dataclass(value):
        return to_json_value(
            {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}, _depth + 1
        )
    if hasattr(value, "tolist"):
        return to_json_value(value.tolist(), _depth + 1)
    return clean_text(value.isoformat() if hasattr(value, "isoformat") else str(value))


def to_json(value: Any) -> str:
    """Returns compact JSON, without escaping non-ASCII characters."""
    return msgspec.json.encode(value, enc_hook=to_plain_text).decode()


def is_same_value(left: Any, right: Any) -> bool:
    """Compares JSON values: 2 equals 2.0, but true is not 1."""
    if isinstance(left, dict):
        return (
            isinstance(right, dict)
            and left.keys() == right.keys()
            and all(is_same_value(item, right[key]) for key, item in left.items())
        )
    if isinstance(left, list):
        return isinstance(right, list) and len(left) == len(right) and all(map(is_same_value, left, right, strict=True))
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)

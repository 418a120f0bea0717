"""Converts a cell's value to text or to a list or dict. The cell may hold a typed value, JSON or a Python literal."""

import ast
import base64
import math
import warnings
from contextlib import suppress
from typing import Any

from shinsa.core import InputError, clean_text, to_json, to_json_value
from shinsa.core.values import MAX_NESTING
from shinsa.formats.jsonfile import parse_json

# Python's parser uses about 500 bytes of memory per byte of input.
MAX_PYTHON_LITERAL = 2**20


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and (not value or value.isspace()))


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None else to_json(value)


def to_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def parse_structure(value: Any, location: str) -> Any:
    """Parses a string as JSON or a Python literal, or raises InputError. Returns any other value unchanged."""
    if not isinstance(value, str):
        return value
    try:
        return parse_json(value, location)
    except InputError:
        if (parsed := _parse_python_literal(value)) is not None:
            return parsed
        raise


def try_parse_structure(value: Any) -> Any:
    """Parses a string that is a valid list or object. Returns any other value unchanged."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{") and value.rstrip()[-1] in "]}":
        with suppress(InputError):
            return parse_structure(value, "")
    return value


def normalize_cell(value: Any) -> Any:
    """Converts a DataFrame or dict cell to JSON values. NaN, NA and NaT become None."""
    if type(value) is str:
        return clean_text(value)
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if hasattr(value, "tolist"):
        value = value.tolist()
    return None if isinstance(value, float) and math.isnan(value) else to_json_value(_encode_blobs(value, 0))


def normalize_integer(value: Any) -> Any:
    """Converts 3.0 to 3. Spreadsheets, and DataFrame columns with missing values, store integers as floats."""
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**63 else value


def _encode_blobs(value: Any, depth: int) -> Any:
    """Base64-encodes the bytes under `data` in GenAI objects, as their JSON form does."""
    if depth > MAX_NESTING:
        return value
    if hasattr(value, "model_dump"):
        value = value.model_dump(exclude_none=True)
    if isinstance(value, dict):
        if isinstance(value.get("data"), bytes):
            return value | {"data": base64.b64encode(value["data"]).decode()}
        return {key: _encode_blobs(item, depth + 1) for key, item in value.items()}
    return [_encode_blobs(item, depth + 1) for item in value] if isinstance(value, list) else value


def _parse_python_literal(text: str) -> Any:
    if len(text) > MAX_PYTHON_LITERAL or not ("'" in text or '"' in text):
        return None
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        parsed = ast.literal_eval(text.strip())
        # NumPy prints ['a' 'b'], which Python would read as ['ab'].
        if isinstance(parsed, list) and len(parsed) == 1 and isinstance(parsed[0], str):
            parsed = _parse_adjacent_strings(text)
        if isinstance(parsed, list | dict):
            return to_json_value(parsed)
    return None


def _parse_adjacent_strings(text: str) -> list[str]:
    import io
    import tokenize

    tokens = tokenize.generate_tokens(io.StringIO(text.strip()).readline)
    return [ast.literal_eval(token.string) for token in tokens if token.type == tokenize.STRING]

"""Parses JSON in UTF-8 or UTF-16, with or without a BOM. Errors name the line and column."""

import json
import math
import re
from pathlib import Path
from typing import Any

from shinsa.core import InputError, Message, is_same_value, to_json_value
from shinsa.core.values import MAX_NESTING
from shinsa.formats.files import read_local_file

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*+:)?|[{}]|NaN|-?Infinity|-?\d[\d.eE+-]*+')


class _InvalidTokenError(Exception):
    """Raised by a parser hook for a duplicate key or non-finite number. Hooks are not given the position."""


def read_json(path: Path, *, nan_is_null: bool = True) -> Any:
    """Reads a file of at most 1 GiB, nested at most 100 levels deep, in UTF-8 or UTF-16."""
    return parse_json(read_local_file(path), str(path), nan_is_null=nan_is_null)


def parse_json(content: bytes | str, location: str, *, nan_is_null: bool = True) -> Any:
    """Parses JSON. With `nan_is_null`, NaN (pandas' missing value) is read as null; otherwise it is an error."""

    def parse_constant(name: str) -> None:
        if name != "NaN" or not nan_is_null:
            raise _InvalidTokenError

    text = content if isinstance(content, str) else _decode(content, location)
    try:
        value = json.loads(
            text, object_pairs_hook=_build_object, parse_constant=parse_constant, parse_float=_parse_float
        )
        _check_nesting(value)
    except json.JSONDecodeError as error:
        raise InputError(_format_syntax_error(error, location)) from None
    except _InvalidTokenError:
        token_error = _find_invalid_token(text, nan_is_null)
        raise InputError(_locate_error(token_error, location, token_error.msg)) from None
    except RecursionError:
        raise InputError(Message(t"{location}: nested more than {MAX_NESTING} levels deep.")) from None
    except ValueError:
        raise InputError(Message(t"{location}: contains an integer with too many digits.")) from None
    return to_json_value(value) if _SURROGATE.search(text) else value


def _decode(content: bytes, location: str) -> str:
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            Message(t"{location}: line {line}: not UTF-8 (Shift_JIS, perhaps). Save the file as UTF-8.")
        ) from None


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs) and not all(is_same_value(value, result[key]) for key, value in pairs):
        raise _InvalidTokenError
    return result


def _parse_float(digits: str) -> float:
    if math.isinf(value := float(digits)):
        raise _InvalidTokenError
    return value


def _check_nesting(value: Any) -> None:
    level: list[Any] = [[value]]
    for _ in range(MAX_NESTING + 1):
        level = [
            item
            for container in level
            for item in (container.values() if type(container) is dict else container)
            if type(item) is dict or type(item) is list
        ]
        if not level:
            return
    raise RecursionError


def _format_syntax_error(error: json.JSONDecodeError, location: str) -> str:
    if not error.doc.strip():
        return Message(t"{location}: the file is empty.")
    before = error.doc[: error.pos].rstrip()
    after = error.doc[error.pos : error.pos + 2]
    if not after:
        cause = Message("the text ends too early")
    elif after in ("//", "/*") or after[0] == "#":
        cause = Message("JSON has no comments")
    elif (before.endswith(",") and after[0] in "]}") or "trailing comma" in error.msg:
        cause = Message("a comma before a closing bracket")
    else:
        problem = Message(error.msg.removesuffix(" at").removesuffix(" starting"))
        cause = Message(t"{problem}, at {after[0]!r}")
    return _locate_error(error, location, Message(t"not valid JSON: {cause}."))


def _locate_error(error: json.JSONDecodeError, location: str, cause: str) -> str:
    return location + Message(t": line {error.lineno}") + Message(t", column {error.colno}: {cause}")


def _find_invalid_token(text: str, nan_is_null: bool) -> json.JSONDecodeError:
    keys: list[set[str]] = []
    for token in _TOKEN.finditer(text):
        cause = None
        if token[0] == "{":
            keys.append(set())
        elif token[0] == "}":
            keys.pop()
        elif token[2]:
            key = json.loads(token[1])
            cause = Message(t"the key {key!r} appears twice in one object.") if key in keys[-1] else None
            keys[-1].add(key)
        elif not token[1] and not math.isfinite(float(token[0])) and not (nan_is_null and token[0] == "NaN"):
            cause = Message(t"{token[0][:20]} is not a number that JSON can hold.")
        if cause:
            return json.JSONDecodeError(cause, text, token.start())
    raise AssertionError("the parser rejected a token that is not in the text")

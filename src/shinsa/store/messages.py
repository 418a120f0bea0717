"""Stores a message as its id and values. English text is rendered again when it is loaded."""

from functools import cache
from typing import Any, get_args

import msgspec
from msgspec.structs import replace

from shinsa.core import Text
from shinsa.core.messages import Message, decode_message, encode_message

_ENCODED_PREFIX = "\x1e"


def _contains_text(annotation: Any, visited: set[type]) -> bool:
    if isinstance(annotation, type) and issubclass(annotation, msgspec.Struct):
        if annotation in visited:
            return False
        visited.add(annotation)
        return any(_contains_text(field.type, visited) for field in msgspec.structs.fields(annotation))
    return annotation is Text or any(_contains_text(argument, visited) for argument in get_args(annotation))


@cache
def _list_text_fields(record_type: type) -> list[str]:
    if not issubclass(record_type, msgspec.Struct):
        return []
    return [field.name for field in msgspec.structs.fields(record_type) if _contains_text(field.type, set())]


def encode_text_fields(value: Any) -> Any:
    """Returns a copy of a record, or of a collection of them, in which each field of type `Text` is encoded."""
    value_type: Any = type(value)
    if value_type is dict:
        return {key: encode_text_fields(item) for key, item in value.items()}
    if value_type is list:
        return [encode_text_fields(item) for item in value]
    fields = {}
    for name in _list_text_fields(value_type):
        if item := getattr(value, name):
            fields[name] = encode_message(item) if isinstance(item, str) else encode_text_fields(item)
    if fields:
        return replace(value, **fields)
    return encode_message(value) if isinstance(value, Message) else value


def encode_text_column(text: str) -> str:
    """Returns the value to store in a text column. A plain string is stored as it is."""
    if isinstance(text, Message) or text.startswith(_ENCODED_PREFIX):
        return _ENCODED_PREFIX + msgspec.json.encode(encode_message(text)).decode()
    return text


def decode_text_column(stored: str) -> str:
    """The inverse of `encode_text_column`."""
    return decode_message(msgspec.json.decode(stored[1:])) if stored.startswith(_ENCODED_PREFIX) else stored

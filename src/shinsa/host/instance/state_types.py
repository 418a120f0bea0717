"""Preserves the Python types of a function agent's state across turns, because a session stores only JSON."""

import sys
from collections import Counter, OrderedDict, defaultdict, deque
from contextlib import suppress
from functools import reduce
from typing import Any

from shinsa.core import is_same_value, to_json_value
from shinsa.core.hosting import TYPED_STATE_FIELD

_SEQUENCE_TYPES = (list, tuple, set, frozenset, deque)
_MAPPING_TYPES = (dict, Counter, OrderedDict, defaultdict)


def restore_state(state: dict[str, Any], events: list[dict[str, Any]]) -> dict[str, Any]:
    """Returns `state` with the types that `events` record. A value that cannot be rebuilt stays JSON."""
    restored = dict(state)
    for key, node in _collect_nodes(events).items():
        # The class may be missing from this revision, or reject the stored value.
        with suppress(Exception):
            if node and is_same_value(to_json_value(value := _decode_value(node)), state[key]):
                restored[key] = value
    return restored


def build_typed_fields(state: dict[str, Any], events: list[dict[str, Any]]) -> dict[str, Any]:
    """Returns the event fields that record the values of `state` that JSON would change, unless `events` has them."""
    previous_nodes = _collect_nodes(events)
    nodes = {
        key: None if _is_json_value(value) else _encode_value(value)
        for key, value in state.items()
        if isinstance(key, str) and not key.startswith("temp:")
    }
    changed_nodes = {key: node for key, node in nodes.items() if node != previous_nodes.get(key)}
    return {TYPED_STATE_FIELD: changed_nodes} if changed_nodes else {}


def _collect_nodes(events: list[dict[str, Any]]) -> dict[str, Any]:
    return {key: node for event in events for key, node in event.get(TYPED_STATE_FIELD, {}).items()}


def _is_json_value(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_json_value(item) for key, item in value.items())
    return all(map(_is_json_value, value)) if type(value) is list else type(to_json_value(value)) is type(value)


def _encode_value(value: Any) -> list[Any]:
    """Returns the name of the value's type, its content, and the name of a defaultdict's factory."""
    content, factory = None, getattr(value, "default_factory", None)
    if type(value) in _MAPPING_TYPES:
        content = [[_encode_value(key), _encode_value(item)] for key, item in value.items()]
    elif type(value) in _SEQUENCE_TYPES:
        content = list(map(_encode_value, value))
    elif _is_json_value(value):
        return [None, to_json_value(value), None]
    else:
        content = to_json_value(value)
    return [_format_type(type(value)), content, _format_type(factory) if isinstance(factory, type) else None]


def _decode_value(node: list[Any]) -> Any:
    type_name, content, factory_name = node
    if type_name is None:
        return content
    if (value_type := _find_type(type_name)) in _MAPPING_TYPES:
        items = {_decode_value(key): _decode_value(item) for key, item in content}
        if value_type is defaultdict:
            return defaultdict(_find_type(factory_name) if factory_name else None, items)
        return value_type(items)
    if value_type in _SEQUENCE_TYPES:
        return value_type(map(_decode_value, content))
    from pydantic import TypeAdapter

    return TypeAdapter(value_type).validate_python(content)


def _format_type(value_type: type) -> str:
    return f"{value_type.__module__}:{value_type.__qualname__}"


def _find_type(name: str) -> Any:
    """Looks only in modules that are already imported."""
    module, _, qualified_name = name.partition(":")
    return reduce(getattr, qualified_name.split("."), sys.modules[module])

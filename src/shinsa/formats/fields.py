"""Type checks on parsed JSON, for readers where pydantic is too slow. Keys may be snake_case or camelCase."""

import re
import sys
from collections.abc import Iterator
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from pydantic.alias_generators import to_camel, to_snake

from shinsa.core import InputError, Message, suggest_name

_TYPE_NAMES = {
    dict: Message("an object"),
    list: "a list",
    str: Message("text"),
    bool: Message("true or false"),
    int: Message("a whole number"),
    float: "a number",
    type(None): "null",
}

_QUOTED_NUMBER = re.compile(r"-?[0-9]{1,15}(\.[0-9]+)?")
"""ADK accepts quoted numbers, and Google's REST APIs write counts as strings."""

snake_case = lru_cache(maxsize=4096)(to_snake)


def expect_type[T](value: Any, json_type: type[T], location: str) -> T:
    """Returns `value` as `json_type`, converting numbers if needed. Raises InputError for any other JSON type."""
    if type(value) is json_type or (isinstance(value, json_type) and not isinstance(value, bool)):
        return value
    if json_type is float and type(value) is int and abs(value) > sys.float_info.max:
        raise InputError(Message(t"{location}: the number is too large."))
    if (json_type is float and type(value) is int) or (
        json_type is int and type(value) is float and value.is_integer()
    ):
        return json_type(value)  # type: ignore[call-arg]
    if json_type in (int, float) and isinstance(value, str) and _QUOTED_NUMBER.fullmatch(value):
        return expect_type(float(value), json_type, location)
    actual = repr(value)[:60] if isinstance(value, str) else _TYPE_NAMES.get(type(value), type(value).__name__)
    raise InputError(Message(t"{location}: must be {_TYPE_NAMES[json_type]}, not {actual}."))


class Fields:
    """A JSON object and its location in the input, for error messages. A null value counts as a missing key."""

    __slots__ = ("location", "values")

    def __init__(self, values: dict[str, Any], location: str) -> None:
        self.values, self.location = values, location

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def locate(self, key: str) -> str:
        return Message(t"{self.location}: {key}")

    def get[T](self, key: str, json_type: type[T]) -> T | None:
        value = self.values.get(key)
        return value if value is None or type(value) is json_type else expect_type(value, json_type, self.locate(key))

    def require[T](self, key: str, json_type: type[T]) -> T:
        value = self.get(key, json_type)
        if value is None:
            raise InputError(Message(t"{self.locate(key)} is required."))
        return value

    def iter_items(self, key: str) -> Iterator[tuple[Any, str]]:
        """Yields each item of the list at `key`, with its location."""
        for index, item in enumerate(self.get(key, list) or ()):
            yield item, Message(t"{self.location}: {key}[{index}]")

    def get_strings(self, key: str) -> list[str]:
        """Returns the list of strings at `key`. A single string becomes a list of one."""
        if isinstance(value := self.values.get(key), str):
            return [value]
        return [expect_type(item, str, location) for item, location in self.iter_items(key)]


class ObjectSchema:
    """The valid keys of one kind of JSON object.

    A closed schema rejects other keys. An open schema keeps them, unless one looks like a typo of a valid key.
    """

    def __init__(self, keys: str, *, closed: bool = True) -> None:
        self.keys, self.closed = keys.split(), closed
        self._keys_by_spelling = {spelling: key for key in self.keys for spelling in (key, to_camel(key))}

    def read(self, data: Any, location: str) -> Fields:
        values: dict[str, Any] = {}
        keys_by_spelling = self._keys_by_spelling
        for key, value in expect_type(data, dict, location).items():
            if value is None:
                continue
            name = keys_by_spelling.get(key) or self._check_unknown_key(str(key), data, location)
            if name in values and values[name] != value:
                raise InputError(Message(t"{location}: {name} is given twice, once as {to_camel(name)}."))
            values[name] = value
        return Fields(values, location)

    def get_extra_fields(self, fields: Fields) -> dict[str, Any]:
        return {key: value for key, value in fields.values.items() if key not in self._keys_by_spelling}

    def is_extra_key(self, key: str) -> bool:
        """Returns whether `key` is neither a schema key nor a likely typo of one."""
        return key not in self._keys_by_spelling and not _find_intended_key(key, self)

    def _check_unknown_key(self, key: str, data: dict[str, Any], location: str) -> str:
        if self.closed:
            raise InputError(Message(t"{location}: unknown key {key!r}.{suggest_name(snake_case(key), self.keys)}"))
        if (intended := _find_intended_key(key, self)) and not (data.get(intended) or data.get(to_camel(intended))):
            raise InputError(
                Message(t"{location}: unknown key {key!r}. Did you mean {intended!r}? If not, give it another name.")
            )
        return key


@lru_cache(maxsize=1024)
def _find_intended_key(key: str, schema: ObjectSchema) -> str | None:
    return next(iter(get_close_matches(snake_case(key.strip()), schema.keys, n=1, cutoff=0.85)), None)


def read_fields(data: Any, location: str) -> Fields:
    """Reads a machine-written object: converts its keys to snake_case and accepts unknown keys."""
    values = expect_type(data, dict, location)
    return Fields({snake_case(key): value for key, value in values.items() if value is not None}, location)


def omit_none(**values: Any) -> dict[str, Any]:
    """Returns the keyword arguments whose value is not None."""
    return {key: value for key, value in values.items() if value is not None}

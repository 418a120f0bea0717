"""Validation of user-written options, with errors that name the location and the closest valid name."""

import typing
from collections.abc import Iterator
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from shinsa.core.errors import InputError, suggest_name
from shinsa.core.messages import Message, get_error_message, join_messages


class Options(BaseModel):
    """A pydantic model that accepts snake_case and camelCase keys, and rejects unknown keys."""

    model_config = ConfigDict(
        extra="forbid",
        alias_generator=to_camel,
        validate_by_name=True,
        loc_by_alias=False,
        defer_build=True,
        allow_inf_nan=False,
    )

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, dict) and cls.model_config.get("extra") == "forbid":
            for key in data.keys() - cls.model_fields.keys():
                if all(key != field.alias for field in cls.model_fields.values()):
                    raise ValueError(Message(t"unknown key {key!r}.{suggest_name(str(key), cls.model_fields)}"))
        return data

    @classmethod
    def parse(cls, data: Any, location: str) -> Self:
        """Validates `data`, or raises an InputError whose message starts with `location`."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise InputError(format_validation_error(error, location)) from None


def format_validation_error(error: ValidationError, location: str) -> str:
    """Formats the first five validation errors, one per line, as `location: field path: cause`."""
    return join_messages("\n", (Message(t"{location}: {message}") for message in list(_iter_messages(error))[:5]))


def _iter_messages(error: ValidationError) -> Iterator[str]:
    for detail in error.errors(include_url=False):
        field_path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in detail["loc"]).lstrip(".")
        raised = detail.get("ctx", {}).get("error")
        cause = get_error_message(raised) if isinstance(raised, ValueError) else Message(detail["msg"])
        if detail["type"] == "missing":
            cause = Message("is required")
        elif isinstance(detail["input"], str | int | float) and detail["type"] != "value_error":
            cause += Message(t", not {str(detail['input'])[:60]!r}")
        yield Message(t"{field_path}: {cause}") if field_path else cause


def parse_choice(value: Any, choices: Any) -> str:
    """Returns the member of the Literal `choices` that matches `value`. Ignores case; `-` and space match `_`."""
    names: tuple[str, ...] = typing.get_args(choices)
    normalized = str(value).strip().replace("-", "_").replace(" ", "_").casefold()
    for name in names:
        if name.casefold() == normalized:
            return name
    raise ValueError(Message(t"unknown value {value!r}.{suggest_name(normalized, names)}"))

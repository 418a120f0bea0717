"""Extracts JSON from model replies."""

import json
import re
import zlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from shinsa.core import Message, ModelError, describe_error, split_reasoning, to_json_value
from shinsa.models.prompt import Prompt

if TYPE_CHECKING:
    from shinsa.models.model import Model


READ_ATTEMPTS = 3
MAX_DECODE_ERRORS = 200

_JSON_START = re.compile(r'\{\s*["}]|\[')
# Models leave line breaks unescaped in strings. Nothing else is repaired, because that could alter a verdict.
_DECODER = json.JSONDecoder(strict=False)


def strip_thoughts(text: str) -> str:
    """Returns `text` without the reasoning that some models put before their answer."""
    return split_reasoning(text)[1]


def is_repetitive(text: str) -> bool:
    """Whether the end of a long reply only repeats what came just before it."""
    before, end = text[-2000:-500].encode(), text[-500:].encode()
    return len(before) >= 500 and len(zlib.compress(before + end)) - len(zlib.compress(before)) < 16


def parse_json(text: str) -> Any | None:
    """Returns the JSON in a reply, with or without surrounding text, or None when there is none or it is incomplete.

    If there are several objects, the last is used, because models quote and draft before they answer.
    """
    try:
        return msgspec.json.decode(text)
    except ValueError, RecursionError:
        text = strip_thoughts(text)
    try:
        return to_json_value(_find_last_value(text))
    except ValueError, RecursionError:
        return None


def _find_last_value(text: str) -> Any:
    structure = flat_list = None
    position = error_count = 0
    while (match := _JSON_START.search(text, position)) and error_count < MAX_DECODE_ERRORS:
        try:
            value, position = _DECODER.raw_decode(text, match.start())
        except json.JSONDecodeError as error:
            error_count += 1
            position = max(error.pos, match.end())
            if match[0] != "[":
                # A malformed object must not be replaced by an earlier object or by one nested in it.
                structure = flat_list = None
                position = _find_object_end(text, match.start())
        else:
            if isinstance(value, dict) or any(isinstance(item, dict) for item in value):
                structure = value
            else:
                flat_list = value
    return flat_list if structure is None else structure


def _find_object_end(text: str, start: int) -> int:
    depth = 0
    for brace in re.compile(r"[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.end()
    return len(text)


async def request_json[T](
    model: Model, prompt: Prompt, validate: Callable[[Any], T], purposes: Mapping[str, float]
) -> T:
    """Returns `validate` of the reply's JSON. If that raises, the request is retried with the error message."""
    current_prompt = prompt
    for _ in range(READ_ATTEMPTS):
        text = (await model.generate(current_prompt, 1, purposes)).samples[0]
        value = parse_json(text)
        try:
            if value is not None:
                return validate(value)
            error_message = "it contains no complete JSON"
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            error_message = describe_error(error)[:300]
        # At temperature 0 the same request would get the same reply.
        note = f"\n\nAn earlier reply could not be used: {error_message}. Reply with the JSON alone."
        current_prompt = msgspec.structs.replace(prompt, parts=[*prompt.parts, note])
    raise ModelError(
        Message(
            t"{model.spec.name} returned no valid reply in {READ_ATTEMPTS} attempts: {error_message}. "
            t"The last reply starts with {text[:120]!r}."
        )
    )

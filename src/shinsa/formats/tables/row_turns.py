"""Reads and writes the cells of one turn: its prompt, response, events and expectations."""

import math
import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec

from shinsa.core import Event, InputError, Media, Message, Text, ToolCall, Turn, separate_reasoning
from shinsa.core.messages import extend_enc_hook
from shinsa.formats.fields import expect_type, omit_none
from shinsa.formats.media_files import MediaResolver, write_media
from shinsa.formats.messages import genai
from shinsa.formats.messages.chat_formats import get_first
from shinsa.formats.messages.tool_calls import RESULT_KEYS, read_call
from shinsa.formats.tables.cells import as_text, is_blank, parse_structure, to_list, try_parse_structure
from shinsa.formats.tables.columns import MEDIA_COLUMNS, RESPONSE_MEDIA_COLUMNS
from shinsa.formats.tables.vertex_rows import get_error_message, is_content, read_reply

TURN_DETAILS = (
    *("id", "parts", "calls_implied", "expected_notes", "author", "model_duration", "tool_duration"),
    *("finish_reason", "reasoning", "calls_unknown", "response_unknown", "state_delta"),
)

_SECONDS_UNIT = re.compile(r"\s*(?:s|sec|秒)$")
_THOUSANDS_SEPARATOR = re.compile(r",(?=\d{3}[,.])")
_DECIMAL_COMMA = re.compile(r",(?=\d{1,2}$|\d{4,}$)")
_MISSING_VALUES = ("nan", "n/a", "na", "#n/a", "null", "none", "-")
_MEDIA_COLUMNS = frozenset(MEDIA_COLUMNS + RESPONSE_MEDIA_COLUMNS)


@dataclass
class RowContext:
    """The state shared by all rows of one data source."""

    name: str
    media: MediaResolver
    typed: bool = True
    for_agent: bool = False
    notes: dict[str, int] = field(default_factory=dict)
    """Maps each warning to the number of rows that it applies to."""

    def add_note(self, text: str) -> None:
        self.notes[text] = self.notes.get(text, 0) + 1


def read_list(value: Any, location: str, separators: str = r"[,;、，\n]") -> list[Any]:
    """Reads a list from JSON, from a single value, or from a string delimited by the regex `separators`."""
    if isinstance(value, str):
        if not value.lstrip().startswith(("[", "{")):
            return split_text(value, separators)
        value = parse_structure(value, location)
    return to_list(value)


def split_text(text: str, separators: str) -> list[str]:
    return [word for token in re.split(separators, text) if (word := token.strip())]


def read_prompt(value: Any, location: str) -> Turn:
    parsed = try_parse_structure(value)
    return genai.read_message(parsed, f"{location}: prompt") if is_content(parsed) else Turn(as_text(value))


def fill_turn(turn: Turn, cells: dict[str, Any], location: str, context: RowContext) -> None:
    """Populates `turn`, whose prompt is set, from `cells`. An error in the response cell moves to `cells["error"]`."""
    # A turn that already has a response comes from a conversation, which records its calls.
    has_call_record = turn.response is not None or "intermediate_events" in cells or "predicted_trajectory" in cells
    if "intermediate_events" in cells:
        _add_events(turn, cells["intermediate_events"], f"{location}: intermediate_events", context)
    if "response" in cells:
        has_call_record |= _read_response(turn, cells, location)
    if "predicted_trajectory" in cells and not turn.calls:
        actual_calls = _read_calls(cells["predicted_trajectory"], f"{location}: predicted_trajectory", recorded=True)
        turn.events[:0] = [Event(calls=[call]) for call in actual_calls]
    if not _MEDIA_COLUMNS.isdisjoint(cells):
        _add_media(turn, cells, location, context)
    if turn.response is None and (turn.events or turn.response_media or "predicted_trajectory" in cells):
        turn.response, turn.response_unknown = "", True
    turn.calls_unknown = turn.response is not None and not has_call_record
    if "reference" in cells:
        _read_reference(turn, cells["reference"], f"{location}: reference", context)
    if "reference_trajectory" in cells:
        turn.expected_calls = _read_calls(cells["reference_trajectory"], f"{location}: reference_trajectory")
    if "latency_in_seconds" in cells:
        turn.duration = _read_seconds(cells["latency_in_seconds"], f"{location}: latency_in_seconds")
    if "run_details" in cells:
        cell_location = f"{location}: run_details"
        restore_details(
            turn,
            TURN_DETAILS,
            expect_type(parse_structure(cells["run_details"], cell_location), dict, cell_location),
            cell_location,
            context,
        )
    separate_reasoning(turn)


def write_turn(turn: Turn) -> dict[str, Any]:
    """Returns the cells that `read_prompt` and `fill_turn` read back."""
    cells: dict[str, Any] = {"prompt": _escape_text(turn.prompt, "user")}
    if turn.response is not None:
        cells["response"] = _escape_text(turn.response, "model")
    if turn.references:
        is_single_text = len(turn.references) == 1 and turn.references[0].strip()[:1] not in ("", "[", "{")
        cells["reference"] = turn.references[0] if is_single_text else list(turn.references)
    if turn.expected_calls is not None:
        cells["reference_trajectory"] = [_write_call(call) for call in turn.expected_calls]
    if turn.duration is not None:
        cells["latency_in_seconds"] = turn.duration
    details = get_details(turn, TURN_DETAILS)
    if not turn.events and turn.response is not None and not details.pop("calls_unknown", False):
        cells["predicted_trajectory"] = []
    optional_cells = {
        "media": turn.media,
        "response_media": turn.response_media,
        "intermediate_events": turn.events,
        "run_details": details,
    }
    return cells | {name: as_builtins(value) for name, value in optional_cells.items() if value}


def as_builtins(value: Any) -> Any:
    return msgspec.to_builtins(value, enc_hook=extend_enc_hook(write_media))


def get_details(record: Any, names: tuple[str, ...]) -> dict[str, Any]:
    """Returns the fields of `record` in `names` that have non-default values."""
    defaults = type(record)("")
    return {name: getattr(record, name) for name in names if getattr(record, name) != getattr(defaults, name)}


def restore_details[R: msgspec.Struct](
    record: R, names: tuple[str, ...], saved: dict[str, Any], location: str, context: RowContext
) -> None:
    """Validates and sets the fields that `get_details` returned."""
    values = {name: saved[name] for name in names if name in saved}
    checked = _convert_record({record.__struct_fields__[0]: ""} | values, type(record), location, context)
    for name in values:
        setattr(record, name, getattr(checked, name))


def _convert_record[R: msgspec.Struct](value: Any, record_type: type[R], location: str, context: RowContext) -> R:
    try:
        return msgspec.convert(
            value, record_type, dec_hook=lambda kind, item: item if kind is Text else context.media.read(item, location)
        )
    except msgspec.ValidationError as error:
        raise InputError(Message(t"{location}: {error}.")) from None


def _escape_text(text: str, role: str) -> Any:
    """Wraps `text` in a Content if the reader would otherwise parse it as a reply or an error."""
    parsed = try_parse_structure(text)
    try:
        needs_escape = parsed is not text and bool(get_error_message(parsed) or read_reply(parsed, ""))
    except InputError:
        needs_escape = True
    return {"role": role, "parts": [{"text": text}]} if needs_escape else text


def _read_response(turn: Turn, cells: dict[str, Any], location: str) -> bool:
    """Reads the `response` cell. Returns whether it is a model's whole message, which records its calls."""
    value = cells["response"]
    parsed = try_parse_structure(value)
    reply = None
    if isinstance(parsed, dict | list):
        # If the reference is also an error object, the error is the expected response.
        if (cause := get_error_message(parsed)) and not get_error_message(try_parse_structure(cells.get("reference"))):
            cells.setdefault("error", cause)
            return False
        reply = read_reply(parsed, f"{location}: response")
    text = (reply.response or "") if reply else as_text(value)
    if turn.response and not text:
        return False
    if turn.response and turn.response.strip() != text.strip():
        turn.events.append(Event(turn.author, turn.response))
    turn.response = text
    if reply:
        turn.events += reply.events
        turn.response_media += reply.response_media
        turn.finish_reason = reply.finish_reason
    # Vertex's response cell holds only the final Content of a turn.
    return reply is not None and (bool(reply.calls) or not is_content(parsed))


def _read_reference(turn: Turn, value: Any, location: str, context: RowContext) -> None:
    parsed = try_parse_structure(value)
    if isinstance(parsed, dict) and (reply := read_reply(parsed, location)):
        value = reply.response
        if parsed.get("tool_calls"):
            turn.expected_calls = _read_calls(parsed["tool_calls"], f"{location}: tool_calls")
        elif reply.calls or "tool_calls" in parsed:
            turn.expected_calls = reply.calls
    elif parsed is not value and not context.typed and _is_answer_list(parsed, turn):
        context.add_note(Message("a reference that is a list of texts was read as several accepted answers"))
        value = parsed
    # A list of objects is one answer in JSON.
    has_alternatives = isinstance(value, list) and not any(isinstance(item, dict | list) for item in value)
    turn.references = [as_text(item) for item in (value if has_alternatives else [value]) if not is_blank(item)]


def _is_answer_list(reference: Any, turn: Turn) -> bool:
    """A list of strings in a text cell means alternative answers, unless the response is itself a list."""
    is_string_list = isinstance(reference, list) and all(isinstance(item, str) for item in reference)
    return is_string_list and not (turn.response or "").lstrip().startswith("[")


def _add_events(turn: Turn, value: Any, location: str, context: RowContext) -> None:
    for index, item in enumerate(expect_type(parse_structure(value, location), list, location)):
        item_location = f"{location}[{index}]"
        if all(key in Event.__struct_fields__ for key in expect_type(item, dict, item_location)):
            turn.events.append(_convert_record(item, Event, item_location, context))
        else:
            genai.add_event(turn, item, item_location)
    genai.finalize_events(turn)


def _add_media(turn: Turn, cells: dict[str, Any], location: str, context: RowContext) -> None:
    for name, value in cells.items():
        if name in _MEDIA_COLUMNS:
            cell_location = f"{location}: {name}"
            items = try_parse_structure(value)
            items = split_text(items, r"\n") if isinstance(items, str) else read_list(items, cell_location)
            media: list[Media] = [context.media.read(item, cell_location) for item in items if not is_blank(item)]
            if name in RESPONSE_MEDIA_COLUMNS:
                turn.response_media += media
                continue
            if turn.parts:
                turn.parts += [{"media": index} for index in range(len(turn.media), len(turn.media) + len(media))]
            turn.media += media


def _read_calls(value: Any, location: str, *, recorded: bool = False) -> list[ToolCall]:
    calls = []
    for index, item in enumerate(read_list(value, location)):
        item_location = f"{location}[{index}]"
        call = read_call(item, item_location, expected=not recorded)
        if recorded and isinstance(item, dict):
            call.result, call.answered = get_first(item, *RESULT_KEYS), any(key in item for key in RESULT_KEYS)
            call.error = as_text(item.get("error") or None) or None
        calls.append(call)
    return calls


def _write_call(call: ToolCall) -> dict[str, Any]:
    return omit_none(name=call.name, arguments=None if call.any_args else call.args, id=call.id or None)


def _read_seconds(value: Any, location: str) -> float | None:
    """Returns None for a missing value. `1,234` is rejected, because its comma may be a decimal separator."""
    text = _SECONDS_UNIT.sub("", unicodedata.normalize("NFKC", as_text(value)).strip().lower())
    if text in _MISSING_VALUES:
        return None
    with suppress(ValueError):
        seconds = float(_DECIMAL_COMMA.sub(".", _THOUSANDS_SEPARATOR.sub("", text)))
        if math.isfinite(seconds) and seconds >= 0:
            return seconds
    raise InputError(Message(t"{location}: must be a number of seconds, such as 1234.5, not {str(value)[:40]!r}."))

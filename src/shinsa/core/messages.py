"""Messages: English text that keeps its catalog id and values, so that a page can show it in another language."""

import re
from abc import ABC
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from string.templatelib import Interpolation, Template, convert
from typing import TYPE_CHECKING, Any, Self, SupportsIndex

_IDENTIFIER = re.compile(r"""'[^']*'|"[^"]*"|\b([A-Za-z_]\w*)""")
_IGNORED_IDENTIFIERS = ("", "or", "else", "Message")
_NO_VALUES: Mapping[str, str] = {}

if TYPE_CHECKING:
    Text = str
else:

    class Text(ABC):  # noqa: B024
        """Annotates a record's `str` field in which the store preserves a `Message`."""

    Text.register(str)


class Message(str):
    """A string whose value is the English text, and which `localize` translates.

    `Message(t"{path.name} has {len(rows):,} rows.")` has the catalog id `%(name)s has %(rows)s rows.`: a placeholder is
    named after the last identifier in its expression. A value that is itself a message is translated too. Any other
    value is formatted at once and is never translated. `+`, `replace` and `join_messages` preserve messages; f-strings
    and other methods of `str` return plain English.

    Args:
        template: A t-string, or a catalog id with `%(name)s` for each of `values`.
        values: The placeholder values of a catalog id.
    """

    __slots__ = ("id", "values")
    id: str
    values: Mapping[str, str]

    def __new__(cls, template: Template | str, values: Mapping[str, str] | None = None) -> Self:
        if isinstance(template, Template):
            fields = template.interpolations
            template, names = build_message_id(template.strings, tuple([field.expression for field in fields]))
            values = dict(zip(names, map(_format_field, fields), strict=True))
        message = str.__new__(cls, template % values if values else template.replace("%%", "%"))
        message.id, message.values = template, values or _NO_VALUES
        return message

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.id, self.values)

    def __add__(self, other: str) -> Message:
        return _JoinedMessage("", [self, other]) if isinstance(other, str) else NotImplemented

    def __radd__(self, other: str) -> Message:
        return _JoinedMessage("", [other, self]) if isinstance(other, str) else NotImplemented

    def render(self, gettext: Callable[[str], str]) -> str:
        """Returns the text with the id and nested messages translated by `gettext`."""
        template = self.id and gettext(self.id)
        values = {name: localize(value, gettext) for name, value in self.values.items()}
        return template % values if values else template.replace("%%", "%")

    def replace(self, old: str, new: str, /, count: SupportsIndex = -1) -> str:
        """Like `str.replace`. The result is a message if each occurrence of `old` is within one value."""
        text = super().replace(old, new, count)
        message = self._map_values(lambda value: _replace_in_value(value, old, new))
        return next((candidate for candidate in (new, message) if candidate == text), text)

    def _map_values(self, function: Callable[[str], str]) -> Message:
        return Message(self.id, {name: function(value) for name, value in self.values.items()})


class _JoinedMessage(Message):
    """A sequence of texts. `id` is the separator."""

    __slots__ = ("parts",)
    parts: Sequence[str]

    def __new__(cls, separator: str, parts: Sequence[str]) -> Self:
        message = str.__new__(cls, separator.join(parts))
        message.id, message.values, message.parts = separator, _NO_VALUES, parts
        return message

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.id, self.parts)

    def render(self, gettext: Callable[[str], str]) -> str:
        return (self.id and gettext(self.id)).join([localize(part, gettext) for part in self.parts])

    def _map_values(self, function: Callable[[str], str]) -> Message:
        return _JoinedMessage(self.id, [function(part) for part in self.parts])


def _replace_in_value(value: str, old: str, new: str) -> str:
    if isinstance(value, Message) or not old:
        return value.replace(old, new)
    first, *others = value.split(old)
    return join_messages("", [first, *(part for other in others for part in (new, other))])


def _format_field(field: Interpolation[Any]) -> str:
    value = field.value
    if field.conversion or field.format_spec:
        return format(convert(value, field.conversion), field.format_spec)
    if isinstance(value, Message):
        return value
    return get_error_message(value) if isinstance(value, Exception) else format(value)


def get_error_message(error: BaseException) -> str:
    """Returns `str(error)`, as a message if the error was raised with one."""
    text = str(error)
    return next((item for item in error.args if isinstance(item, Message) and item == text), text)


def to_plain_text(value: object) -> str:
    """The `enc_hook` that writes a message as English. msgspec does not encode subclasses of `str` by itself."""
    if not isinstance(value, Message):
        raise NotImplementedError(f"Cannot encode an object of type {type(value).__name__}")
    return str(value)


def extend_enc_hook(enc_hook: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Returns an `enc_hook` that writes a message as English, and passes any other object to `enc_hook`."""
    return lambda value: str(value) if isinstance(value, Message) else enc_hook(value)


@cache
def build_message_id(strings: tuple[str, ...], expressions: tuple[str, ...]) -> tuple[str, tuple[str, ...]]:
    """Returns the catalog id of a t-string, and the placeholder name of each of its `expressions`."""
    if not expressions:
        return strings[0], ()
    names: list[str] = []
    for expression in expressions:
        identifiers = [name for name in _IDENTIFIER.findall(expression) if name not in _IGNORED_IDENTIFIERS]
        identifier = ["value", *identifiers][-1].strip("_").lower()
        names.append(f"{identifier}{len(names) + 1}" if identifier in names else identifier)
    first, *others = (string.replace("%", "%%") for string in strings)
    return first + "".join(f"%({name})s{string}" for name, string in zip(names, others, strict=True)), tuple(names)


def gettext_noop(message_id: str) -> str:
    """Marks `message_id` for extraction into the translation catalog, and returns it unchanged."""
    return message_id


def join_messages(separator: str, parts: Iterable[str]) -> str:
    """Returns `separator.join(parts)`, as a message if any part is one."""
    texts = list(parts)
    if len(texts) == 1:
        return texts[0]
    return _JoinedMessage(separator, texts) if any(isinstance(t, Message) for t in texts) else separator.join(texts)


def join_sentences(*sentences: str) -> str:
    """Joins the non-empty `sentences` with spaces."""
    return join_messages(" ", filter(None, sentences))


def localize[T](value: T, gettext: Callable[[str], str]) -> T | str:
    """Translates a message. Any other `value`, such as a user's or a judge's text, is returned unchanged."""
    return value.render(gettext) if isinstance(value, Message) else value


def encode_message(text: str) -> Any:
    """Returns a message as JSON values: `[id]`, `[id, values]` or `[separator, parts]`. A plain string is unchanged."""
    if not isinstance(text, Message):
        return text
    if text.values:
        return [text.id, {k: encode_message(v) if isinstance(v, Message) else v for k, v in text.values.items()}]
    return [text.id, list(map(encode_message, text.parts))] if isinstance(text, _JoinedMessage) else [text.id]


def decode_message(encoded: Any) -> str:
    """The inverse of `encode_message`."""
    match encoded:
        case str():
            return encoded
        case [str(separator), list(parts)]:
            return _JoinedMessage(separator, [decode_message(part) for part in parts])
        case [str(message_id), dict(values)]:
            return Message(message_id, {name: decode_message(value) for name, value in values.items()})
        case [str(message_id)]:
            return Message(message_id)
    raise ValueError(f"Expected a string or an encoded message; got {encoded!r}")

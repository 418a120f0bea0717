"""Exception classes, and helpers that format error messages."""

from collections.abc import Iterable
from difflib import get_close_matches

from shinsa.core.messages import Message, get_error_message
from shinsa.core.secrets import redact_secrets


class ShinsaError(Exception):
    """Base class of Shinsa's errors. Catch it to handle any of them.

    The only argument is the message, which is written for the user and needs no traceback.
    """

    def __str__(self) -> str:
        return redact_secrets(super().__str__())


class InputError(ShinsaError, ValueError):
    """An argument, a config or a data file is invalid. It is also a `ValueError`.

    For a file, the message names the file, the location in it and the cause.
    """


class NoJudge(InputError):
    """A metric requires a judge, and none is configured."""


class RunStopped(ShinsaError):
    """The run cannot continue: an invalid API key, an unreachable server or an exhausted budget. It is resumable."""


class ModelError(ShinsaError):
    """One model request failed and will not be retried. Other requests may still succeed."""


class NotApplicable(ShinsaError):
    """Raised by a metric that does not apply to this case or turn."""


class MissingInput(NotApplicable):
    """Raised by a metric when the case lacks a required input, such as a reference.

    If an explicitly requested metric raises it for every case, the run is inconclusive.
    """


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Returns a hint with a leading space: the closest of `valid_names`, or all of them if there are at most 12."""
    by_casefold = {candidate.casefold(): candidate for candidate in valid_names}
    if matches := get_close_matches(name.casefold(), by_casefold, n=1):
        return Message(t" Did you mean {by_casefold[matches[0]]!r}?")
    return Message(t" Valid names: {', '.join(by_casefold.values())}.") if 0 < len(by_casefold) <= 12 else ""


def describe_error(error: BaseException) -> str:
    """Returns the message of `error`, prefixed with its type unless it is a `ShinsaError`."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ShinsaError):
        return get_error_message(error)
    return redact_secrets(f"{type(error).__name__}: {error}".removesuffix(": "))

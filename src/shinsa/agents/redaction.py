"""Removes credentials from what an agent produced, before it reaches the store, a judge or a report."""

from msgspec.structs import replace

from shinsa.core import Case
from shinsa.core.secrets import redact_secrets


def redact_trace(trace: Case) -> Case:
    """Returns a copy of `trace` with its outputs redacted, or `trace` itself if it has no registered secret.

    The inputs stay as the data gave them, because labels and corrections are keyed by them.
    """
    redacted = redact_secrets(trace)
    if redacted is trace:
        return trace
    turns = redacted.turns
    if not trace.scenario:
        turns = [
            replace(turn, response=output.response, reasoning=output.reasoning, events=output.events)
            for turn, output in zip(trace.turns, turns, strict=True)
        ]
    output_fields = ("agents", "state", "error", "traceback", "fault")
    return replace(trace, turns=turns, **{name: getattr(redacted, name) for name in output_fields})

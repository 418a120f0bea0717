"""Content hashes of a case's input and answer, stable across runs.

Stored labels are keyed by them, so the hashed values must never change. Timings, call ids, token counts and the
agent's instruction are excluded.
"""

import hashlib
from collections.abc import Iterable
from typing import Any

import msgspec

from shinsa.core import Case, Event, Turn
from shinsa.core.messages import extend_enc_hook

_ENCODER = msgspec.json.Encoder(enc_hook=extend_enc_hook(lambda media: media.identity), order="sorted")


def fingerprint(value: Any) -> str:
    return hashlib.sha256(_ENCODER.encode(value)).hexdigest()[:32]


def compute_input_key(case: Case, turn: int | None = None) -> str:
    """Returns the hash of the agent's input, up to and including `turn`."""
    end = None if turn is None else turn + 1
    turns = [] if case.scenario else case.turns[:end]
    history = [(_get_turn_input(past_turn), _get_turn_output(past_turn)) for past_turn in case.history]
    return fingerprint(
        [case.id, [*map(_get_turn_input, turns)], history, case.scenario, case.session, case.stubs, case.context]
    )


def compute_answer_key(case: Case) -> str:
    """Returns the hash of the input together with the agent's responses, events and final state."""
    turns = [(_get_turn_input(turn), _get_turn_output(turn)) for turn in case.turns]
    return fingerprint([compute_input_key(case), turns, case.state or None, case.error, case.columns.get("steps")])


def _get_turn_input(turn: Turn) -> Any:
    return turn.prompt, turn.media, turn.parts, *([turn.state_delta] if turn.state_delta else [])


def _get_turn_output(turn: Turn) -> Any:
    return turn.response, turn.response_media, _list_steps(turn.events)


def _list_steps(events: Iterable[Event]) -> list[Any]:
    steps = []
    for event in events:
        calls = [
            (call.name, call.args, call.raw_args, call.result, call.error, _list_steps(call.events))
            for call in event.calls
        ]
        if event.text or calls or event.media or event.grounding:
            steps.append((event.text, calls, event.media, event.grounding))
    return steps

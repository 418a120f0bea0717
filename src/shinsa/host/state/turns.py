"""Converts a session's events to turns, and to an eval case."""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any, Literal, NamedTuple

from shinsa.agents.adk_events import read_turn
from shinsa.core import AgentInfo, Case, InputError, Message, Session, ToolCall, Turn
from shinsa.core.hosting import HostedSession
from shinsa.formats.messages.genai import get_event_error

type _Event = dict[str, Any]


TurnState = Literal["answered", "stopped", "failed"]


class RecordedTurn(NamedTuple):
    """A turn of a session and how it ended."""

    turn: Turn
    state: TurnState
    error: str | None


def read_recorded_turns(events: Iterable[_Event], agents: Sequence[AgentInfo] = ()) -> list[RecordedTurn]:
    return [_read_recorded_turn(message, replies, agents) for message, *replies in _group_by_turn(events)]


def find_last_turn(events: Sequence[_Event]) -> list[int]:
    """Returns the indexes of the last user message and of the agent's events after it."""
    start = max((index for index, event in enumerate(events) if _is_message(event)), default=len(events))
    return [index for index in range(start, len(events)) if index == start or events[index].get("author") != "user"]


def read_turns(events: Iterable[_Event]) -> list[Turn]:
    return [read_turn(message["content"], replies) for message, *replies in _group_by_turn(events)]


def get_state_delta(event: _Event) -> dict[str, Any]:
    return (event.get("actions") or {}).get("state_delta") or {}


def build_case(session: HostedSession, agents: Sequence[AgentInfo]) -> Case:
    """Returns a case that repeats the session's inputs, and expects its responses and tool calls.

    The events that the session was created with are history, because the agent did not produce them.
    """
    history = list(takewhile(lambda event: _is_preloaded(event, session), session.events))
    groups = _group_by_turn(session.events[len(history) :])
    if not groups:
        raise InputError(Message(t"The session {session.id!r} has no message yet."))
    turns = [_build_expected_turn(message, replies, agents) for message, *replies in groups]
    # State that a client changed before a message, or with it, is an input of that turn.
    turn_index, state = 0, dict(session.first_state)
    for index, event in enumerate(session.events):
        if turn_index < len(turns) and (not turn_index or event.get("author") == "user"):
            (turns[turn_index].state_delta if turn_index else state).update(get_state_delta(event))
        turn_index += index >= len(history) and _is_message(event)
    return Case(session.id, turns, read_turns(history), session=Session(user_id=session.user_id, state=state))


def _is_preloaded(event: _Event, session: HostedSession) -> bool:
    return isinstance(timestamp := event.get("timestamp"), int | float) and timestamp <= session.created


def _is_message(event: _Event) -> bool:
    return event.get("author") == "user" and bool(event.get("content"))


def _group_by_turn(events: Iterable[_Event]) -> list[list[_Event]]:
    """Returns each user message followed by the agent's events."""
    groups: list[list[_Event]] = []
    for event in events:
        if _is_message(event):
            groups.append([event])
        elif groups and event.get("author") != "user":
            groups[-1].append(event)
    return groups


def _read_recorded_turn(message: _Event, replies: list[_Event], agents: Sequence[AgentInfo]) -> RecordedTurn:
    if any(event.get("interrupted") for event in replies):
        # ADK logs the cancellation as an error, before or after the partial answer.
        replies = [event for event in replies if not get_event_error(event)]
        return RecordedTurn(read_turn(message["content"], replies, agents), "stopped", None)
    turn = read_turn(message["content"], replies, agents)
    if turn.response is None or not replies:
        return RecordedTurn(turn, "failed", next(filter(None, map(get_event_error, reversed(replies))), None))
    return RecordedTurn(turn, "answered", None)


def _build_expected_turn(message: _Event, replies: list[_Event], agents: Sequence[AgentInfo]) -> Turn:
    recorded, state, _ = _read_recorded_turn(message, replies, agents)
    turn = Turn(recorded.prompt, recorded.media, recorded.parts)
    if state == "stopped":
        return turn
    turn.references = [recorded.response] if recorded.response else []
    # An interrupted turn has no complete list of calls.
    if recorded.response or any(event.get("long_running_tool_ids") for event in replies):
        turn.expected_calls = [
            ToolCall(call.name, call.args, id=call.id, confirmation_id=call.confirmation_id) for call in recorded.calls
        ]
    return turn

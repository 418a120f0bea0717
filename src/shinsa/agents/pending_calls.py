"""Addresses a case's recorded function responses to the calls that are pending in this run."""

from collections.abc import Iterable
from typing import Any

from shinsa.agents.base import AgentError, HarnessError
from shinsa.core import Case, Message, ToolCall, Turn, is_same_value
from shinsa.formats.fields import read_fields
from shinsa.formats.messages.genai import read_call, write_message

CONFIRMATION_CALL = "adk_request_confirmation"


class PendingCalls:
    """The confirmation requests and long-running calls of one ADK session.

    ADK generates new call ids in every session, so the id in a recorded response does not exist in this one.
    """

    def __init__(self, case: Case, initial_events: Iterable[dict[str, Any]] = ()) -> None:
        self._recorded = {
            call_id: call
            for turn in case.turns
            for call in (*(case.expected_calls or ()), *(turn.expected_calls or turn.calls))
            for call_id in (call.id, call.confirmation_id)
            if call_id
        }
        self._initial_ids = {call.id for event in initial_events for call in _read_calls(event) if call.id}
        self._pending: list[ToolCall] = []
        self._answered: list[ToolCall] = []
        self._live_ids: dict[str, str | None] = {}
        self._has_agent_run = False
        self._unanswered_message: tuple[Any, dict[str, Any]] | None = None

    def add(self, event: dict[str, Any]) -> None:
        """Registers the calls that `event` leaves pending."""
        self._has_agent_run, self._unanswered_message = True, None
        fields = read_fields(event, "event").values
        if (call_ids := fields.get("long_running_tool_ids")) and not fields.get("partial"):
            self._pending += [call for call in _read_calls(event) if call.id in call_ids]

    def build_message(self, turn: Turn) -> dict[str, Any]:
        """Returns the turn's message, with this session's call id in each function response."""
        if turn.parts and self._unanswered_message and self._unanswered_message[0] is turn.parts:
            return self._unanswered_message[1]  # A retry must not answer further calls.
        message = write_message(turn)
        self._unanswered_message = (turn.parts, message)
        for part in message["parts"]:
            if isinstance(response := part.get("function_response"), dict):
                part["function_response"] = response | {
                    "id": self._resolve_id(response.get("id"), response.get("name"))
                }
        return message

    def _resolve_id(self, recorded_id: str | None, name: str | None) -> str | None:
        if recorded_id in self._initial_ids:
            return recorded_id
        candidates = [call for call in self._pending if name in (None, call.name)]
        # A long-running tool can report several times. A repeated id of a confirmation is a new request.
        if recorded_id in self._live_ids and not (name == CONFIRMATION_CALL and candidates):
            return self._live_ids[recorded_id]
        if call := self._select_call(candidates, recorded_id):
            self._pending.remove(call)
            self._answered.append(call)
        elif not recorded_id and name != CONFIRMATION_CALL:
            call = next((call for call in reversed(self._answered) if call.name == name), None)
        if call is None:
            problem = Message(t"The message is a function response for {name!r} (id {recorded_id!r}), but")
            if self._has_agent_run:
                raise AgentError(Message(t"{problem} the agent has no such pending call."))
            raise HarnessError(Message(t"{problem} no earlier turn or session event of the case makes that call."))
        if recorded_id:
            self._live_ids[recorded_id] = call.id
        return call.id

    def _select_call(self, candidates: list[ToolCall], recorded_id: str | None) -> ToolCall | None:
        """Matches the recorded call by tool and arguments, or else by its order among that tool's calls."""
        recorded = self._recorded.get(recorded_id or "")
        if recorded is None:
            return next((call for call in candidates if call.id == recorded_id), next(iter(candidates), None))
        candidates = [call for call in candidates if _get_original_call(call).name == recorded.name]
        for call in candidates:
            if is_same_value(_get_original_call(call).args, recorded.args):
                return call
        unanswered = [
            call
            for call_id, call in self._recorded.items()
            if call.name == recorded.name and call_id == (call.confirmation_id or call.id)
            if call_id not in self._live_ids
        ]
        index = unanswered.index(recorded) if recorded in unanswered else 0
        return candidates[min(index, len(candidates) - 1)] if candidates else None


def _read_calls(event: dict[str, Any]) -> list[ToolCall]:
    parts = (read_fields(part, "part").values for part in (event.get("content") or {}).get("parts") or ())
    return [read_call(part["function_call"], "function_call") for part in parts if "function_call" in part]


def _get_original_call(call: ToolCall) -> ToolCall:
    """Returns the call that a confirmation request is about. Any other call is returned unchanged."""
    original = call.args.get("originalFunctionCall") if call.name == CONFIRMATION_CALL else None
    return ToolCall(original.get("name", ""), original.get("args") or {}) if original else call

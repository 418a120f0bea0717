"""Tracks which deployed agent produced a response. The SDK omits this when it sends responses for scoring."""

import hashlib
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from shinsa.agents.adk_events import read_turn
from shinsa.core import AgentInfo, Case, InputError, Turn, separate_reasoning, to_json
from shinsa.core.hosting import Deployment
from shinsa.formats.messages import genai

MAX_ENTRIES = 100_000


@dataclass(frozen=True)
class Origin:
    """The deployment that streamed a response, and the parts of the response that the SDK discards."""

    deployment_id: str
    revision: int | None
    agents: list[AgentInfo]
    finish_reason: str | None
    joined_response: str | None
    """The answers of all parallel branches. None if that equals the last event's text, which the SDK takes."""


class ResponseOrigins:
    """Maps the hashes of the last MAX_ENTRIES responses to their origins."""

    def __init__(self) -> None:
        self._origins_by_hash: OrderedDict[bytes, Origin] = OrderedDict()

    def record_response(self, deployment: Deployment, revision: int | None, message: Any, events: list[Any]) -> None:
        with suppress(InputError):  # Agents of other frameworks may stream events in any format.
            sdk_turn = genai.read_message(message)
            genai.read_events(sdk_turn, events)
            agents = deployment.current.agents if deployment.current else []
            turn = read_turn(message, events, agents)
            for item in (sdk_turn, turn):
                separate_reasoning(item)
            joined_response = turn.response if turn.response != sdk_turn.response else None
            origin = Origin(deployment.id, revision, agents, turn.finish_reason, joined_response)
            self._origins_by_hash[_hash_turn(sdk_turn, with_notes=bool(joined_response))] = origin
            if len(self._origins_by_hash) > MAX_ENTRIES:
                self._origins_by_hash.popitem(last=False)

    def restore_case(self, case: Case) -> Origin | None:
        """Returns the origin of the case's response, if known, and adds what the SDK discarded to `case`."""
        if not case.turns:
            return None
        turn = case.turns[-1]
        hashes = (_hash_turn(turn, with_notes=with_notes) for with_notes in (True, False))
        if origin := next(filter(None, map(self._origins_by_hash.get, hashes)), None):
            case.agents = case.agents or origin.agents
            turn.finish_reason = turn.finish_reason or origin.finish_reason
            turn.response = origin.joined_response or turn.response
        return origin


def _hash_turn(turn: Turn, *, with_notes: bool) -> bytes:
    """Hashes the turn without whitespace, because the SDK joins a response's parts differently."""
    notes = turn.notes if with_notes else []
    texts = ["".join(text.split()) for text in (turn.prompt, turn.response or "", turn.author, *notes)]
    return hashlib.sha256(to_json(texts).encode()).digest()

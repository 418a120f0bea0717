"""Reads and writes ADK events as dicts, for in-process, remote and deployed agents."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from shinsa.agents.base import AgentError
from shinsa.core import AgentInfo, Case, Turn
from shinsa.formats.messages.adk_turns import EventReader
from shinsa.formats.messages.genai import FRAMEWORK_CALLS, read_message, write_content, write_events, write_message

DEFAULT_USER = "test_user_id"


class TurnReader(EventReader):
    """Populates a turn from the events of a running agent."""

    def finish(self) -> None:
        """Sets the response. Raises AgentError if a branch ended with an error event."""
        super().finish()
        if self.failure:
            raise AgentError(self.failure)


def read_turn(message: Any, events: Iterable[dict[str, Any]], agents: Sequence[AgentInfo] = ()) -> Turn:
    """Reads a stored turn from the user's message and the events after it. After an error it has no response."""
    reader = EventReader(read_message(message), agents)
    for event in events:
        reader.add(event)
    reader.finish()
    return reader.turn


def build_initial_events(case: Case, root: str, authors: Collection[str]) -> list[dict[str, Any]]:
    """Returns the initial events of the case's session: `case.session.events`, then `case.history`.

    Events whose author is not in `authors` are attributed to `root`, because ADK would present them to the model as
    quoted third-party text.
    """
    events = list(case.session.events) if case.session else []
    for index, turn in enumerate(case.history):
        turn_events = write_events(turn)
        if turn.response or turn.response_media:
            turn_events.append(
                {"author": turn.author, "content": write_content(turn.response or "", turn.response_media)}
            )
        message = write_message(turn)
        # A turn does not record ADK's own calls, and ADK rejects a response that has no call.
        message["parts"] = [
            part for part in message["parts"] if part.get("function_response", {}).get("name") not in FRAMEWORK_CALLS
        ]
        contents = [("user", message)] + [
            (event["author"] if event["author"] in authors else root, event["content"])
            for event in turn_events
            if "content" in event
        ]
        events += [
            {"invocation_id": f"history-{index}", "author": author, "content": content}
            for author, content in contents
            if content["parts"]
        ]
    return events

"""Requests and replies in OpenAI's chat format, shared by chat endpoints and function agents."""

from typing import Any

from shinsa.agents.base import AgentError
from shinsa.core import Case, Event, Message, Turn, Usage, to_json
from shinsa.formats.messages.finish_reasons import read_finish_reason
from shinsa.formats.messages.openai_chat import read_messages, read_usage


def build_system_messages(case: Case) -> list[dict[str, Any]]:
    """Returns a list with the system message from the case's data, or an empty list."""
    instruction = case.agents[0].instruction if case.agents else ""
    return [{"role": "system", "content": instruction}] if instruction else []


def has_state(case: Case) -> bool:
    """Whether the case sets session state, which chat messages cannot carry."""
    return bool(case.session and case.session.state) or any(turn.state_delta for turn in case.turns)


def read_completion(completion: Any) -> Turn:
    """Converts a chat completion to a turn with its response, tool calls and usage."""
    try:
        message = {"role": "assistant", "content": ""} | completion["choices"][0]["message"]
    except LookupError, TypeError:
        raise AgentError(Message(t"The reply is not a chat completion: {to_json(completion)[:300]}")) from None
    turn = read_messages([message], Message("the agent's reply"))[1][-1]
    turn.finish_reason = read_finish_reason(completion["choices"]) or turn.finish_reason
    record_usage(turn, read_usage(completion.get("usage")), completion.get("model"))
    return turn


def record_usage(turn: Turn, usage: Usage | None, model: Any) -> None:
    if usage or model:
        turn.events.append(Event(turn.author, usage=usage, model=str(model) if model else None))

"""The same agent as a plain function, which needs no ADK."""

import json
from collections.abc import Callable
from typing import Any

from shinsa.agents.stubs import StubError
from shinsa.agents.tools import tool

from . import tools
from .rules import INSTRUCTION, Exchange, choose_next_step

TOOLS: dict[str, Callable[..., dict[str, Any]]] = {
    "search_destinations": tool(tools.search_destinations),
    "find_plans": tool(tools.find_plans),
    "book_trip": tool(tools.book_trip),
}


def travel_agent(messages: list[dict[str, Any]]) -> dict[str, str]:
    """Suggests, plans and books trips within Japan."""
    conversation = _build_conversation(messages)
    while not isinstance(step := choose_next_step(conversation), str):
        try:
            conversation[-1].results[step.name] = TOOLS[step.name](**step.args)
        except StubError as error:
            conversation[-1].results[step.name] = {"error": str(error)}
    return {"response": step, "instruction": INSTRUCTION, "model": "rule-based"}


def _build_conversation(messages: list[dict[str, Any]]) -> list[Exchange]:
    """Groups chat `messages` into one exchange for each user message."""
    conversation = [Exchange("")]
    tool_names_by_call_id: dict[str, str] = {}
    for message in messages:
        tool_names_by_call_id |= {call["id"]: call["function"]["name"] for call in message.get("tool_calls", ())}
        if message["role"] == "user":
            conversation.append(Exchange(str(message["content"])))
        elif message["role"] == "tool":
            text = message["content"]
            result = json.loads(text) if text.startswith("{") else {"error": text}
            conversation[-1].results[tool_names_by_call_id[message["tool_call_id"]]] = result
    return conversation

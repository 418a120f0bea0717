"""A model or agent behind an OpenAI-compatible endpoint."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from msgspec.structs import replace

from shinsa.agents.base import Agent, Conversation, RetryableTurnError
from shinsa.agents.chat_protocol import build_system_messages, has_state, read_completion
from shinsa.agents.edits import edit_agents
from shinsa.agents.remote.connection import (
    OPENAI_KEY_VARIABLE,
    OPENAI_URL,
    AgentConnection,
    HttpStatusError,
    get_openai_url,
    get_token_variable,
)
from shinsa.core import AgentInfo, Case, InputError, Message, RunStopped, Session, Turn
from shinsa.formats.messages.openai_chat import write_messages


class ChatEndpoint(Agent):
    """An agent that sends each turn to `/chat/completions`."""

    edits = ()

    def __init__(self, model: str, url: str | None = None) -> None:
        base_url = (url or get_openai_url()).rstrip("/")
        # `openai/NAME` names a vendor's model, so it never receives the token of the user's own agent.
        token_variable = get_token_variable(base_url) if url else OPENAI_KEY_VARIABLE
        if base_url == OPENAI_URL and not os.environ.get(token_variable):
            raise InputError(
                Message(
                    t"To run {model} at {OPENAI_URL}, set {OPENAI_KEY_VARIABLE} and leave OPENAI_BASE_URL unset. "
                    t"For another server, set OPENAI_BASE_URL."
                )
            )
        self.connection = AgentConnection(base_url, token_variable)
        self.name = model
        self.reference = f"{base_url}#{model}" if url else f"openai/{model}"

    def validate_case(self, case: Case) -> None:
        super().validate_case(case)
        session = case.session or Session()
        reason = Message("a chat endpoint takes only messages.")
        self._reject_unsupported(
            case, reason, stubs=case.stubs, session_state=has_state(case), session_events=session.events
        )

    async def describe(self) -> list[AgentInfo]:
        return [AgentInfo(self.name)]

    @asynccontextmanager
    async def open_conversation(self, case: Case) -> AsyncIterator[Conversation]:
        yield _ChatConversation(
            self, replace(case, agents=edit_agents(case.agents, self.edits)) if self.edits else case
        )

    async def close(self) -> None:
        await self.connection.close()


class _ChatConversation(Conversation):
    def __init__(self, agent: ChatEndpoint, case: Case) -> None:
        self._agent, self._case, self._turns = agent, case, list(case.history)

    async def send(self, turn: Turn) -> None:
        messages = build_system_messages(self._case) + write_messages([*self._turns, turn])
        request: dict[str, Any] = {"model": self._agent.name, "messages": messages}
        if tools := self.get_agents()[0].tools:
            request["tools"] = [
                {
                    "type": "function",
                    "function": {
                        "name": tool.name,
                        "description": tool.description,
                        "parameters": tool.parameters or {"type": "object", "properties": {}},
                    },
                }
                for tool in tools
            ]
        try:
            reply = read_completion(await self._agent.connection.call("POST", "/chat/completions", request))
        except HttpStatusError as error:
            if error.status == 404:
                raise RunStopped(
                    Message(t"{self._agent.connection.url} has no model {self._agent.name!r}. {error}")
                ) from None
            # Only 429 is retried. Other errors may occur after the server has run its own tools.
            if error.status == 429:
                raise RetryableTurnError from error
            raise
        turn.response, turn.response_media, turn.events = reply.response, reply.response_media, reply.events
        turn.author, turn.finish_reason = self._agent.name, reply.finish_reason
        # The protocol reports only calls to the request's tools. The server may have run tools of its own.
        turn.calls_unknown = not (tools or turn.calls)
        self._turns.append(turn)

    def get_agents(self) -> list[AgentInfo]:
        return self._case.agents or [AgentInfo(self._agent.name)]

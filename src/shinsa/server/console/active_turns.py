"""Runs playground turns in background tasks, so that a turn continues if its page is closed."""

import asyncio
import uuid
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Annotated, Any, Literal

from fastapi import Depends, FastAPI, Request

from shinsa.core import Message, Record, ShinsaError, describe_error
from shinsa.core.hosting import Conflict, NotFound
from shinsa.formats.messages.genai import get_event_error, read_message, write_content
from shinsa.host.host import Host
from shinsa.host.state.turns import RecordedTurn, TurnState, read_recorded_turns
from shinsa.store.hosted.sessions import SessionKey

Event = dict[str, Any]


class Retry(Record, forbid_unknown_fields=True):
    """Identifies an earlier attempt that got no answer: its turn's index in the session, and its text."""

    index: int
    text: str


class ActiveTurn:
    """One playground turn and its progress."""

    def __init__(self, host: Host, key: SessionKey, index: int, prompt: str) -> None:
        self._host, self._key = host, key
        self.index, self.prompt = index, prompt
        self.events: list[Event] = []
        """The agent's complete events."""
        self.state: TurnState | Literal["running", "unsent"] = "running"
        """`unsent` means that the turn ended before the session stored its message."""
        self.error: str | None = None
        self.changed = asyncio.Event()
        """It is set, and replaced, at each change."""
        self._partial_texts: defaultdict[str, str] = defaultdict(str)
        self._invocation_id = uuid.uuid4().hex

    @property
    def partial_text(self) -> str:
        """The streamed text that no complete event contains yet."""
        return "\n\n".join(self._partial_texts.values())

    def start(self, message: Event) -> asyncio.Task[None]:
        self._agent_task = asyncio.create_task(self._read_events(message))
        self._task = asyncio.create_task(self._run())
        return self._task

    async def stop(self) -> None:
        """Cancels the agent's call, and waits until the text so far is in the session."""
        self._agent_task.cancel()
        await asyncio.shield(self._task)

    async def _run(self) -> None:
        state: TurnState | Literal["unsent"] = "failed"
        try:
            await asyncio.wait([self._agent_task])
            if not self._agent_task.cancelled() and (error := self._agent_task.exception()):
                self.error = describe_error(error)
            state = await self._record_outcome(is_stopped=self._agent_task.cancelled())
        except ShinsaError as error:
            self.error = self.error or describe_error(error)
        finally:
            self.state = state
            self.changed.set()

    async def _read_events(self, message: Event) -> None:
        agent, user_id, session_id = self._key
        arguments = {"message": message, "user_id": user_id, "session_id": session_id}
        events = self._host.stream_query(agent, "stream_query", arguments | {"run_config": {"streaming_mode": "sse"}})
        async with aclosing(events):
            async for event in events:
                self._add_event(event)

    def _add_event(self, event: Event) -> None:
        author = event.get("author") or "agent"
        self._invocation_id = event.get("invocation_id") or self._invocation_id
        if author == "user" or not event.get("content"):
            self.error = get_event_error(event) or self.error
            return
        self.error = None
        if event.get("partial"):
            parts = event["content"].get("parts") or ()
            self._partial_texts[author] += "".join(part.get("text") or "" for part in parts if not part.get("thought"))
        else:
            self.events.append(event)
            self._partial_texts.pop(author, None)
        self.changed.set()
        self.changed = asyncio.Event()

    async def _record_outcome(self, *, is_stopped: bool) -> TurnState | Literal["unsent"]:
        """Adds the partial text, and the stop or the error, to the session. Runners store neither."""
        turns = await _load_turns(self._host, self._key)
        if len(turns) <= self.index:
            # An agent's own `stream_query` method need not use the server's sessions.
            return "unsent" if is_stopped or self.error else "answered"
        if not (is_stopped or self.error):
            self.error = turns[self.index].error
            return turns[self.index].state
        events: list[Event] = [
            {"author": author, "content": write_content(text)} for author, text in self._partial_texts.items() if text
        ]
        revision = self._host.get(self._key.agent).current
        root = revision.agents[0].name if revision and revision.agents else "agent"
        author = (events or self.events or [{"author": root}])[-1]["author"]
        events.append({"author": author} | ({"interrupted": True} if is_stopped else {"error_message": self.error}))
        for event in events:
            self._host.sessions.add_event(*self._key, event | {"invocation_id": self._invocation_id})
        await self._host.sessions.events.flush()
        return "stopped" if is_stopped else "failed"


class ActiveTurns:
    """The running playground turns, at most one per session."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._turns: dict[SessionKey, ActiveTurn] = {}
        self._start_lock = asyncio.Lock()

    def find(self, key: SessionKey) -> ActiveTurn | None:
        return self._turns.get(key)

    async def start(self, key: SessionKey, message: Event, retry: Retry | None) -> ActiveTurn | None:
        """Starts a turn. It replaces a failed last turn that has the same text, or that `retry` identifies.

        If the attempt that `retry` identifies did reach the agent, the message is not sent again. The result is then
        that attempt's turn while it runs, and None once it is answered.
        """
        prompt = read_message(message, "parts").prompt
        async with self._start_lock:
            if active_turn := self.find(key):
                if retry == Retry(active_turn.index, prompt) and prompt == active_turn.prompt:
                    return active_turn
                raise Conflict(Message("The agent is still answering an earlier message. Retry when it has finished."))
            turns = await _load_turns(self._host, key)
            if turns:
                last_turn, state, _ = turns[-1]
                is_retried = retry == Retry(len(turns) - 1, last_turn.prompt)
                if state == "failed" and (is_retried or prompt == last_turn.prompt):
                    await self._host.sessions.remove_last_turn(*key)
                    turns.pop()
                elif state == "answered" and is_retried and prompt == last_turn.prompt:
                    return None
            turn = self._turns[key] = ActiveTurn(self._host, key, len(turns), prompt)
            turn.start(message).add_done_callback(lambda _: self._turns.pop(key))
            return turn

    async def aclose(self) -> None:
        await asyncio.gather(*(turn.stop() for turn in self._turns.values()))


async def _load_turns(host: Host, key: SessionKey) -> list[RecordedTurn]:
    with suppress(NotFound):
        return await asyncio.to_thread(read_recorded_turns, (await host.sessions.get(*key)).events)
    return []


@asynccontextmanager
async def manage_active_turns(app: FastAPI) -> AsyncIterator[None]:
    async with aclosing(ActiveTurns(app.state.context.host)) as app.state.active_turns:
        yield


async def _get_active_turns(request: Request) -> ActiveTurns:
    active_turns: ActiveTurns = request.app.state.active_turns
    return active_turns


ServerActiveTurns = Annotated[ActiveTurns, Depends(_get_active_turns)]

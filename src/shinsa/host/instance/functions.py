"""The runtime for a deployed function."""

import asyncio
import codecs
import time
import uuid
from collections.abc import AsyncGenerator
from typing import Any

import msgspec
from opentelemetry import trace

from shinsa.agents.functions.agent import INPUT_NAMES, FunctionAgent
from shinsa.core import AgentInfo, Case, InputError, Session, Stub, is_same_value
from shinsa.core.hosting import DELETED_KEYS_FIELD
from shinsa.formats.messages.genai import read_message, write_content, write_events
from shinsa.host.instance.base import InvalidCallError, Runtime
from shinsa.host.instance.state_types import build_typed_fields, restore_state
from shinsa.host.state.turns import read_turns
from shinsa.workers.rpc import RpcChannel


class FunctionRuntime(Runtime):
    """Serves a function agent with the same sessions and events as an ADK agent."""

    kind = "function"

    def __init__(self, agent: FunctionAgent, channel: RpcChannel) -> None:
        for name, parameter in agent.parameters.items():
            if name not in INPUT_NAMES and parameter.default is parameter.empty:
                raise InputError(f"{agent.name} needs {name!r}, but a request gives only {', '.join(INPUT_NAMES)}.")
        self._agent, self._channel = agent, channel

    async def describe(self) -> list[AgentInfo]:
        return await self._agent.describe()

    async def invoke(self, method: str, arguments: dict[str, Any]) -> AsyncGenerator[Any]:
        session, state_delta = arguments["session"], arguments["state_delta"]
        name = self._agent.name
        turn = read_message(arguments["message"])
        state = session["state"] | state_delta
        invocation_id = str(uuid.uuid4())
        if turn.media and not self._agent.parameters.keys() & {"messages", "media", "case"}:
            raise InvalidCallError(f"{name} cannot be given media: it has no `media` or `messages` parameter.")
        if arguments["artifacts"]:
            raise InvalidCallError(f"{name} cannot be given artifacts: only ADK agents have them.")

        def append_event(event: dict[str, Any]) -> dict[str, Any]:
            event |= {"id": str(uuid.uuid4()), "invocation_id": invocation_id, "timestamp": time.time()}
            self._channel.notify("append", user_id=session["user_id"], session_id=session["id"], event=event)
            return event

        initial_session = Session(user_id=session["user_id"], state=restore_state(state, session["events"]))
        stubs = msgspec.convert(arguments["stubs"], list[Stub])
        case = Case(session["id"], [turn], read_turns(session["events"]), session=initial_session, stubs=stubs)
        case.context, case.agents = arguments["context"], msgspec.convert(arguments["agents"], list[AgentInfo])
        chunks: asyncio.Queue[bytes | None] = asyncio.Queue()
        is_streaming = (arguments.get("run_config") or {}).get("streaming_mode") == "sse"
        loop = asyncio.get_running_loop()

        def queue_chunk(chunk: bytes) -> None:
            loop.call_soon_threadsafe(chunks.put_nowait, chunk)

        conversation = self._agent.resume(case, session["id"], queue_chunk if is_streaming else None)
        append_event({"author": "user", "content": arguments["message"], **_build_state_fields({}, state_delta)})

        async def send_turn() -> None:
            with trace.get_tracer("shinsa").start_as_current_span(f"invoke_agent {name}"):
                await conversation.send(turn)

        send_task = asyncio.create_task(send_turn())
        send_task.add_done_callback(lambda _: chunks.put_nowait(None))
        # A character may be split between chunks.
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        try:
            while (chunk := await chunks.get()) is not None:
                if text := decoder.decode(chunk):
                    yield {
                        "author": name,
                        "invocation_id": invocation_id,
                        "content": write_content(text),
                        "partial": True,
                    }
            await send_task
        finally:
            if send_task.cancel():
                await asyncio.wait([send_task])
            events = [append_event(event) for event in write_events(turn, marks_wrapped=True)]
        final_state = await conversation.get_state()
        final_event = {
            "author": turn.author or name,
            "content": write_content(turn.response or "", turn.response_media),
            **_build_state_fields(state, state if final_state is None else final_state),
            **build_typed_fields(conversation.state, session["events"]),
            **{field: value for field in ("finish_reason", "calls_unknown") if (value := getattr(turn, field))},
        }
        for event in (*events, append_event(final_event)):
            yield event


def _build_state_fields(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields of an event that changes the state from `before` to `after`. `temp:` keys are omitted."""
    state_delta = {
        key: value
        for key, value in after.items()
        if not key.startswith("temp:") and (key not in before or not is_same_value(before[key], value))
    }
    deleted_keys = [key for key in before if key not in after]
    return {"actions": {"state_delta": state_delta}} | ({DELETED_KEYS_FIELD: deleted_keys} if deleted_keys else {})

"""Runs a sync or async function as an agent."""

import inspect
import sys
import uuid
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from copy import deepcopy
from functools import partial
from typing import Any

from msgspec.structs import replace

from shinsa.agents.base import Agent, Conversation
from shinsa.agents.chat_protocol import build_system_messages, has_state
from shinsa.agents.functions.replies import get_chunk_text, read_reply, read_stream
from shinsa.agents.scheduler import AgentScheduler
from shinsa.agents.stubs import Stubs, check_stubs
from shinsa.agents.tools import Recording, build_parameter_schema, get_declared_tools, record_calls
from shinsa.core import AgentInfo, Case, InputError, Message, Session, Turn, clean_text, suggest_name, to_json_value
from shinsa.formats.messages.openai_chat import write_messages

type TextCallback = Callable[[bytes], object]

INPUT_NAMES = ("prompt", "messages", "history", "state", "media", "context", "session_id", "case")


class FunctionAgent(Agent):
    """An agent that calls a function once for each turn, passing inputs by parameter name."""

    is_in_process = True

    def __init__(self, function: Callable[..., Any], reset: Callable[[], Any] | None = None) -> None:
        self.function, self.reset_data = function, reset
        self.scheduler = AgentScheduler()
        self.max_parallel = 1 if reset else None
        self._unwrapped = function.func if isinstance(function, partial) else function
        self.name = getattr(self._unwrapped, "__name__", type(self._unwrapped).__name__).strip("<>")
        self.parameters = _map_parameters(function)
        if not self.parameters.keys() & {"prompt", "messages", "case"}:
            raise InputError(
                Message(t"{self.name} has no parameter for the user's message. Give it `prompt` or `messages`.")
            )
        self.is_async = any(
            predicate(candidate)
            for predicate in (inspect.iscoroutinefunction, inspect.isasyncgenfunction)
            for candidate in (function, type(function).__call__)
        )
        self.info = self._build_info()

    def validate_case(self, case: Case) -> None:
        super().validate_case(case)
        parameter_names = self.parameters.keys()
        session = case.session or Session()
        self._reject_unsupported(case, "only ADK agents take them.", session_events=session.events)
        if not parameter_names & {"state", "case"}:
            self._reject_unsupported(case, "add a `state` parameter.", session_state=has_state(case))
        if not parameter_names & {"messages", "history", "case"}:
            self._reject_unsupported(case, "add a `messages` or `history` parameter.", earlier_turns=case.history)
        if not parameter_names & {"messages", "media", "case"}:
            self._reject_unsupported(case, "add a `media` parameter.", media=any(turn.media for turn in case.turns))
        for name, parameter in self.parameters.items():
            if name not in INPUT_NAMES and parameter.default is parameter.empty and name not in case.columns:
                suggestion = suggest_name(name, [*INPUT_NAMES, *case.columns])
                raise InputError(
                    Message(t"{self.name} needs {name!r}, but case {case.id!r} has no such column.{suggestion}")
                )
        if case.stubs:
            names = sorted({tool.name for tool in get_declared_tools().values()})
            check_stubs(case, names, " A function agent's tools are those marked with @shinsa.tool.")

    async def describe(self) -> list[AgentInfo]:
        return [self.info]

    @asynccontextmanager
    async def open_conversation(self, case: Case) -> AsyncIterator[Conversation]:
        if self.reset_data:
            await self.scheduler.call(self.reset_data)
        yield _FunctionConversation(self, case)

    def resume(self, case: Case, session_id: str, on_text: TextCallback | None = None) -> _FunctionConversation:
        """Continues an externally stored session from the case's history and state.

        `on_text` receives the text of each chunk that the function yields, possibly on another thread.
        """
        return _FunctionConversation(self, case, session_id, on_text)

    def _build_info(self) -> AgentInfo:
        """Lists the tools that the function's module defines or imports, directly or through an imported module."""
        module = sys.modules.get(getattr(self._unwrapped, "__module__", None) or "")
        module_members = list(vars(module).values()) if module else []
        module_names = {
            getattr(module, "__name__", None),
            *(item.__name__ for item in module_members if inspect.ismodule(item)),
        }
        tools = {
            tool.name: replace(tool, parameters=build_parameter_schema(function))
            for function, tool in get_declared_tools().items()
            if function.__module__ in module_names or any(function is item for item in module_members)
        }
        return AgentInfo(self.name, description=inspect.getdoc(self._unwrapped) or "", tools=list(tools.values()))


class _FunctionConversation(Conversation):
    def __init__(
        self, agent: FunctionAgent, case: Case, session_id: str | None = None, on_text: TextCallback | None = None
    ) -> None:
        self._agent, self._case, self._on_text = agent, case, on_text
        self._stubs = Stubs(case.stubs)
        session = case.session or Session()
        self._session = replace(session, state=deepcopy(session.state), id=session_id or str(uuid.uuid4()))
        self._has_state = bool(agent.parameters.keys() & {"state", "case"})
        self._history = [_strip_expectations(turn) for turn in case.history]
        self._instruction = case.agents[0].instruction if case.agents else ""

    async def send(self, turn: Turn) -> None:
        self._session.state |= deepcopy(turn.state_delta)
        call = self._bind_arguments(turn)
        with record_calls(Recording(turn, self._agent.name, self._stubs)):
            if self._agent.is_async:
                reply = await self._agent.scheduler.run(lambda: _resolve_reply(call(), self._on_text))
            else:
                reply = await self._agent.scheduler.run_blocking(lambda: _consume_iterator(call(), self._on_text))
                if inspect.isawaitable(reply) or isinstance(reply, AsyncIterable):
                    reply = await self._agent.scheduler.run(partial(_resolve_reply, reply, self._on_text))
        has_traced_tools = bool(self._agent.info.tools or self._case.stubs)
        metadata = read_reply(turn, reply, self._agent.name, has_traced_tools=has_traced_tools)
        if metadata.state is not None:
            self._session.state = metadata.state
            self._has_state = True
        self._instruction = metadata.instruction or self._instruction
        self._history.append(_strip_expectations(turn))

    @property
    def state(self) -> dict[str, Any]:
        """The function's own objects, before conversion to JSON."""
        return self._session.state

    async def get_state(self) -> dict[str, Any] | None:
        return dict(to_json_value(self._session.state)) if self._has_state else None

    def get_agents(self) -> list[AgentInfo]:
        declared = self._case.agents[0].tools if self._case.agents else []
        return [replace(self._agent.info, instruction=self._instruction, tools=self._agent.info.tools or declared)]

    def _bind_arguments(self, turn: Turn) -> Callable[[], Any]:
        args, kwargs = [], {}
        for name, parameter in self._agent.parameters.items():
            # Only required parameters receive columns, so that a label cannot leak into an optional parameter.
            if name in INPUT_NAMES or parameter.default is parameter.empty:
                value = self._get_input(name, _strip_expectations(turn))
                if parameter.kind is parameter.POSITIONAL_ONLY:
                    args.append(value)
                else:
                    kwargs[parameter.name] = value
        return partial(self._agent.function, *args, **kwargs)

    def _get_input(self, name: str, turn: Turn) -> Any:
        case = self._case
        inputs: dict[str, Callable[[], Any]] = {
            "prompt": lambda: turn.prompt,
            "messages": lambda: build_system_messages(case) + write_messages([*self._history, turn]),
            "history": lambda: write_messages(self._history),
            "state": lambda: self._session.state,
            "media": lambda: turn.media,
            "context": lambda: list(case.context),
            "session_id": lambda: self._session.id,
            "case": lambda: Case(
                case.id, [turn], list(self._history), session=self._session, context=list(case.context)
            ),
        }
        return inputs[name]() if name in inputs else deepcopy(case.columns[name])


def _map_parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Returns the parameters by input name. If none is named for the message, the first one receives `prompt`."""
    positional_prompt = inspect.Parameter("prompt", inspect.Parameter.POSITIONAL_ONLY)
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        return {"prompt": positional_prompt}
    bound_names = function.keywords if isinstance(function, partial) else ()
    by_name = {
        p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and p.name not in bound_names
    }
    if by_name.keys() & {"prompt", "messages"}:
        return by_name
    first = next((p for p in by_name.values() if p.name not in INPUT_NAMES), None)
    if "case" in by_name and (first is None or first.default is not first.empty):
        return by_name
    if first:
        return {"prompt" if item is first else name: item for name, item in by_name.items()}
    return {"prompt": positional_prompt} | by_name if any(p.kind is p.VAR_POSITIONAL for p in parameters) else by_name


def _strip_expectations(turn: Turn) -> Turn:
    return Turn(
        turn.prompt,
        list(turn.media),
        response=turn.response,
        response_media=list(turn.response_media),
        events=deepcopy(turn.events),
    )


def _report_text(chunk: Any, on_text: TextCallback | None) -> Any:
    """Passes the text of `chunk` to `on_text`, and returns `chunk`."""
    if on_text and (text := get_chunk_text(chunk)):
        on_text(text if isinstance(text, bytes) else clean_text(text).encode())
    return chunk


def _consume_iterator(reply: Any, on_text: TextCallback | None) -> Any:
    """Reads a lazy iterator, such as an SDK stream, to its end. Returns any other reply unchanged."""
    return read_stream([_report_text(chunk, on_text) for chunk in reply]) if isinstance(reply, Iterator) else reply


async def _resolve_reply(reply: Any, on_text: TextCallback | None) -> Any:
    if inspect.isawaitable(reply):
        reply = await reply
    return (
        read_stream([_report_text(chunk, on_text) async for chunk in reply])
        if isinstance(reply, AsyncIterable)
        else _consume_iterator(reply, on_text)
    )

"""The `tool` decorator, which lets a function agent's calls be traced and stubbed."""

import functools
import inspect
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, cast, overload
from weakref import WeakKeyDictionary

from shinsa.agents.stubs import StubError, Stubs
from shinsa.core import Event, InputError, Message, Tool, ToolCall, Turn, describe_error, to_json_value


class Recording:
    """The turn to which traced calls are appended, with its author and stubs."""

    def __init__(self, turn: Turn, author: str, stubs: Stubs) -> None:
        self.turn, self.author, self.stubs = turn, author, stubs
        self._lock = threading.Lock()
        self._running_ids: set[int] = set()

    def start_call(self, call: ToolCall, events: list[Event]) -> Event:
        """Adds `call` to the last of `events` if all calls of that event are still running, or else to a new event."""
        with self._lock:
            if events and id(events[-1]) in self._running_ids:
                events[-1].calls.append(call)
            else:
                events.append(Event(self.author, calls=[call]))
                self._running_ids.add(id(events[-1]))
            return events[-1]

    def end_step(self, event: Event) -> None:
        """Marks that a call of `event` has returned, so that a later call may depend on its result."""
        self._running_ids.discard(id(event))


_declared_tools: WeakKeyDictionary[Callable[..., Any], Tool] = WeakKeyDictionary()
_active_recordings: set[Recording] = set()
_current_recording: ContextVar[tuple[Recording, list[Event]] | None] = ContextVar("shinsa_recording", default=None)


@overload
def tool[F: Callable[..., Any]](function: F, /) -> F: ...
@overload
def tool[F: Callable[..., Any]](*, name: str | None = None, read_only: bool | None = None) -> Callable[[F], F]: ...
def tool[F: Callable[..., Any]](
    function: F | None = None, /, *, name: str | None = None, read_only: bool | None = None
) -> Any:
    """Marks a function or method as a tool. Outside an evaluation it behaves as before.

    Args:
        function: The function to trace.
        name: The tool's name in traces and stubs. The default is the function's name.
        read_only: Tells `effects_match` whether a call has no side effects. None infers it from the name.

    Raises:
        InputError: `function` is a generator function.
    """
    if function is None:
        return functools.partial(tool, name=name, read_only=read_only)
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InputError(Message(t"The tool {function.__name__} must return its result, not yield it."))
    info = Tool(name or function.__name__, inspect.getdoc(function) or "", read_only=read_only)
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with _traced(info.name, signature, args, kwargs) as traced:
            return traced.stubbed_result() if traced.call.stubbed else traced.keep(function(*args, **kwargs))

    @functools.wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        with _traced(info.name, signature, args, kwargs) as traced:
            return traced.stubbed_result() if traced.call.stubbed else traced.keep(await function(*args, **kwargs))

    wrapper = call_async if inspect.iscoroutinefunction(function) else call
    _declared_tools[wrapper] = info
    wrapper.__dict__["read_only"] = read_only
    return cast(F, wrapper)


def get_declared_tools() -> dict[Callable[..., Any], Tool]:
    """Returns every tool declared in this process, without its parameters."""
    return dict(_declared_tools)


def build_parameter_schema(function: Callable[..., Any]) -> dict[str, Any] | None:
    """Returns the JSON Schema of a tool's parameters, or None when their types have none."""
    from pydantic import PydanticUserError, TypeAdapter

    try:
        schema = TypeAdapter(inspect.unwrap(function)).json_schema()
    except PydanticUserError, NameError:
        return None
    if "properties" not in schema:
        return None
    schema["properties"] = {name: item for name, item in schema["properties"].items() if name not in ("self", "cls")}
    schema["required"] = [name for name in schema.get("required", ()) if name in schema["properties"]]
    return schema


@contextmanager
def record_calls(recording: Recording) -> Iterator[None]:
    """Records the tool calls made in this context in `recording`."""
    _active_recordings.add(recording)
    token = _current_recording.set((recording, recording.turn.events))
    try:
        yield
    finally:
        _current_recording.reset(token)
        _active_recordings.discard(recording)


class _TracedCall:
    def __init__(self, call: ToolCall, recording: Recording | None = None, defaults: Any = None) -> None:
        self.call, self._recording, self._defaults = call, recording, defaults

    def stubbed_result(self) -> Any:
        assert self._recording
        return self.keep(
            self._recording.stubs.get_response(self.call.name, to_json_value(self._defaults) | self.call.args)
        )

    def keep(self, result: Any) -> Any:
        if self._recording:
            self.call.result, self.call.answered = to_json_value(result), True
        return result


# Deployed pickles refer to `_traced`, and to `call`, `keep` and `stubbed_result` on its value. Do not rename them.
@contextmanager
def _traced(name: str, signature: inspect.Signature, args: Any, kwargs: Any) -> Iterator[_TracedCall]:
    if (current := _current_recording.get()) is None:
        if any(name in recording.stubs for recording in tuple(_active_recordings)):
            raise StubError(
                Message(
                    t"{name} is stubbed, but was called on a thread that belongs to no case. "
                    t"Start the thread with asyncio.to_thread or contextvars.copy_context().run."
                )
            )
        for recording in tuple(_active_recordings):
            recording.turn.calls_unknown = True  # The call may belong to any of these turns.
        yield _TracedCall(ToolCall(name))
        return
    recording, events = current
    if recording not in _active_recordings:
        raise StubError(Message(t"{name} did not run: its turn has ended."))
    call = ToolCall(name, _bind_arguments(signature, args, kwargs), stubbed=name in recording.stubs)
    defaults = {key: item.default for key, item in signature.parameters.items() if item.default is not item.empty}
    event = recording.start_call(call, events)
    token = _current_recording.set((recording, call.events))
    started = time.perf_counter()
    try:
        yield _TracedCall(call, recording, defaults)
    except Exception as error:
        call.error = describe_error(error)
        raise
    finally:
        _current_recording.reset(token)
        recording.end_step(event)
        if events is recording.turn.events:
            recording.turn.tool_duration = (recording.turn.tool_duration or 0) + time.perf_counter() - started


def _bind_arguments(signature: inspect.Signature, args: Any, kwargs: Any) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for name, value in signature.bind(*args, **kwargs).arguments.items():
        if signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
            arguments |= value
        elif name not in ("self", "cls"):
            arguments[name] = value
    return cast(dict[str, Any], to_json_value(arguments))

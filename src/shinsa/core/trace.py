"""Records that describe an agent, its tools and its events, and how to load it again."""

from collections.abc import Iterable, Iterator
from typing import Any

from shinsa.core.media import Media
from shinsa.core.values import Record


class Tool(Record):
    """A tool's declaration."""

    name: str
    description: str = ""
    parameters: dict[str, Any] | None = None
    """A JSON Schema."""
    read_only: bool | None = None
    """The tool's read-only hint, if it declares one."""


class AgentInfo(Record):
    """An agent's declaration. `sub_agents` holds names."""

    name: str
    instruction: str = ""
    description: str = ""
    tools: list[Tool] = []
    sub_agents: list[str] = []


class Usage(Record):
    """The token counts of one model call, or their sum over several calls."""

    input: int = 0
    """Prompt tokens, including tool-use prompts and cached tokens."""
    output: int = 0
    """Generated tokens, including thoughts."""
    cached: int = 0
    thoughts: int = 0

    @property
    def total(self) -> int:
        return self.input + self.output

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            input=self.input + other.input,
            output=self.output + other.output,
            cached=self.cached + other.cached,
            thoughts=self.thoughts + other.thoughts,
        )


class ToolCall(Record):
    """A tool call and its result.

    Args:
        name: The tool's name.
        args: The arguments, as JSON values.
        id: The call id, which links the call to its result.
        result: The tool's result, as a JSON value.
        answered: Whether a result was recorded. This distinguishes a null result from a missing one.
        error: The exception that the tool raised, or the error that the trace recorded.
        stubbed: Whether a stub produced the result.
        raw_args: The original argument text, if it was not a JSON object.
        events: Nested events, if the tool is itself an agent.
        any_args: For an expected call, whether it specifies only the name, so that any arguments match.
        confirmation_id: The id of the `adk_request_confirmation` call that asked the user to approve this call.
    """

    name: str
    args: dict[str, Any] = {}
    id: str | None = None
    result: Any = None
    answered: bool = False
    error: str | None = None
    stubbed: bool = False
    raw_args: str | None = None
    events: list[Event] = []
    any_args: bool = False
    confirmation_id: str | None = None


class Event(Record):
    """An intermediate step of a turn: a message, tool calls or both.

    The calls of one event were requested together and have no order. The model call that produced the final
    response appears with its usage but without its text.
    """

    author: str = ""
    text: str = ""
    calls: list[ToolCall] = []
    media: list[Media] = []
    grounding: Any = None
    """Search grounding, code results or retrieved documents that did not come through a tool call."""
    usage: Usage | None = None
    model: str | None = None


def walk_events(events: Iterable[Event]) -> Iterator[Event]:
    """Yields the events in order, each followed by those nested in its calls."""
    for event in events:
        yield event
        for call in event.calls:
            yield from walk_events(call.events)


class Edit(Record, omit_defaults=False):
    """A text replacement in an agent's instruction or in a tool's description."""

    agent: str
    tool: str | None
    """None for the agent's instruction. A tool has one description, shared by all agents that use it."""
    old: str
    """The passage to replace. When it is empty, `new` is added as a last line."""
    new: str

    def apply_to(self, text: str) -> str:
        return text.replace(self.old, self.new, 1) if self.old else f"{text.rstrip()}\n{self.new}".lstrip("\n")


class AgentSpec(Record):
    """The input from which `load_agent` loads an agent again. `Agent.spec` returns it."""

    target: str
    """A path, `module:name`, a URL, or another string that an agent loader accepts."""
    options: dict[str, Any] = {}
    """Keyword arguments of `load_agent`: `agent_name`, `model` and `app_name`."""
    edits: list[Edit] = []

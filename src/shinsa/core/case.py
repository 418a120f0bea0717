"""Test cases and their parts: turns, scenarios, sessions and stubs."""

from typing import Any

from shinsa.core.media import Media
from shinsa.core.messages import Text
from shinsa.core.rubric import Rubric
from shinsa.core.trace import AgentInfo, Event, ToolCall, Usage, walk_events
from shinsa.core.values import Record


class Turn(Record):
    """One user message, what is expected in reply, and what the agent did.

    Args:
        prompt: The text of the user's message.
        media: The files attached to the message.
        parts: The message as GenAI parts, where `{"media": N}` refers to `media[N]`. Empty if the message is
            `prompt` followed by `media`.
        id: The invocation id.
        references: Accepted answers. The response needs to match only one.
        expected_calls: Expected tool calls. None means unspecified; an empty list means that no call is expected.
        calls_implied: True for a turn from an ADK file: ADK's criteria treat unspecified calls as an empty list.
        expected_notes: Expected intermediate responses.
        rubrics: Rubrics that apply to this turn only.
        response: The final response. None until the agent has run; empty if it returned no text.
        response_media: The files attached to the response.
        author: The name of the agent that gave the response.
        events: Intermediate responses and tool calls, in order.
        duration: Seconds that the turn took.
        model_duration: Seconds spent in model calls.
        tool_duration: Seconds spent in tool calls.
        finish_reason: The provider's finish reason if it truncated or filtered the response, such as `MAX_TOKENS`.
        calls_unknown: True if the source does not record tool calls, as opposed to recording that none was made.
        reasoning: Reasoning that the model wrote inline, such as a `<think>` block. It is not scored.
        response_unknown: True if the source has no response field, as opposed to recording an empty response.
        state_delta: Changes to the session state that are sent with the message.
    """

    prompt: str = ""
    media: list[Media] = []
    parts: list[dict[str, Any]] = []
    id: str | None = None

    references: list[str] = []
    expected_calls: list[ToolCall] | None = None
    calls_implied: bool = False
    expected_notes: list[Event] = []
    rubrics: list[Rubric] = []

    response: str | None = None
    response_media: list[Media] = []
    author: str = ""
    events: list[Event] = []
    duration: float | None = None
    model_duration: float | None = None
    tool_duration: float | None = None
    finish_reason: str | None = None
    calls_unknown: bool = False
    reasoning: str = ""
    response_unknown: bool = False
    state_delta: dict[str, Any] = {}

    @property
    def calls(self) -> list[ToolCall]:
        """The tool calls of the agent and its sub-agents, excluding calls nested in a tool."""
        return [call for event in self.events for call in event.calls]

    @property
    def all_calls(self) -> list[ToolCall]:
        """`calls`, plus the calls nested in a tool."""
        return [call for event in walk_events(self.events) for call in event.calls]

    @property
    def notes(self) -> list[str]:
        """The text of the intermediate responses."""
        return [event.text for event in self.events if event.text]

    @property
    def usage(self) -> Usage | None:
        """The total token usage, or None if none was recorded."""
        usages = [event.usage for event in walk_events(self.events) if event.usage]
        return sum(usages, Usage()) if usages else None


class Behavior(Record):
    """One behavior of a persona: `instructions` for the simulated user, and `violations` to check it against."""

    name: str
    description: str = ""
    instructions: list[str] = []
    violations: list[str] = []


class Persona(Record):
    """How a simulated user behaves. `EXPERT`, `NOVICE` and `EVALUATOR` are built in and need only the id."""

    id: str
    description: str = ""
    behaviors: list[Behavior] = []


class Scenario(Record):
    """A conversation with a simulated user, who sends `starting_prompt` and then follows `plan`."""

    starting_prompt: str
    plan: str
    persona: Persona | None = None


class Session(Record):
    """The session that a case starts in."""

    app_name: str | None = None
    user_id: str | None = None
    state: dict[str, Any] = {}
    events: list[dict[str, Any]] = []
    """History to preload, as ADK events."""
    id: str | None = None


class Stub(Record):
    """A fixed response that replaces a tool."""

    tool: str
    response: Any = None
    args: dict[str, Any] = {}
    """The stub matches only calls that have these arguments."""
    error: str | None = None
    """If set, the stub raises an error with this message."""


class Case(Record):
    """A test case: the agent's input, the expected behavior and, after a run, the actual behavior.

    Args:
        id: Identifies the case within its suite. Repeats of a case share it.
        turns: The turns to run and score. Empty for a scenario that has not run.
        history: Earlier turns that the agent and the judge receive. They are neither run nor scored.
        scenario: Instructions for a simulated user, who then writes the prompts.
        session: The initial session.
        stubs: Fixed responses that replace tools.
        context: Documents that the response should be grounded in.
        rubrics: Rubrics that apply to the whole case.
        expected_calls: Tool calls expected in the conversation, when the data does not specify the turn.
        expected_state: The expected session state after the last turn.
        tags: Labels for selecting and grouping cases.
        columns: The data's other columns, for templates, slices and custom metrics.
        agents: The agent and its sub-agents, root first.
        state: The actual session state after the last turn.
        stopped_by_user: For a scenario, True if the simulated user ended it and False if the turn limit did.
        error: The agent's error message, if it failed. `turns` then ends at the failure.
        traceback: The traceback of `error`.
        fault: An error outside the agent that prevents scoring, such as a failure of the simulated user.

    Example:
        >>> case = Case("capital", [Turn("Capital of Japan?", references=["Tokyo"], response="Tokyo")])
        >>> case.response == case.reference
        True
    """

    id: str
    turns: list[Turn] = []
    history: list[Turn] = []
    scenario: Scenario | None = None
    session: Session | None = None
    stubs: list[Stub] = []
    context: list[str] = []
    rubrics: list[Rubric] = []
    expected_calls: list[ToolCall] | None = None
    expected_state: dict[str, Any] | None = None
    tags: list[str] = []
    columns: dict[str, Any] = {}

    agents: list[AgentInfo] = []
    state: dict[str, Any] | None = None
    stopped_by_user: bool | None = None
    error: Text | None = None
    traceback: str | None = None
    fault: Text | None = None

    @property
    def prompt(self) -> str:
        """The last user message."""
        if self.turns:
            return self.turns[-1].prompt
        return self.scenario.starting_prompt if self.scenario else ""

    @property
    def response(self) -> str:
        """The last response, or an empty string."""
        return (self.turns[-1].response or "") if self.turns else ""

    @property
    def references(self) -> list[str]:
        """The accepted answers to the last user message."""
        return self.turns[-1].references if self.turns else []

    @property
    def reference(self) -> str | None:
        """The first of `references`, or None."""
        return next(iter(self.references), None)

    @property
    def calls(self) -> list[ToolCall]:
        """The tool calls of all turns, excluding calls nested in a tool."""
        return [call for turn in self.turns for call in turn.calls]

    @property
    def all_calls(self) -> list[ToolCall]:
        return [call for turn in self.turns for call in turn.all_calls]

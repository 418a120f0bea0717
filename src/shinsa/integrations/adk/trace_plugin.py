"""The ADK plugin that traces one conversation and replaces tools with stubs."""

import copy
import functools
import time
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from google.adk.agents import BaseAgent
from google.adk.agents.context import Context
from google.adk.agents.invocation_context import InvocationContext
from google.adk.events import Event as AdkEvent
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.adk.plugins.base_plugin import BasePlugin
from google.adk.plugins.plugin_manager import PluginManager
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.base_toolset import BaseToolset
from msgspec.structs import replace

from shinsa.agents.stubs import NoMatchingStubError, Stubs
from shinsa.core import AgentInfo, Edit, Event, ToolCall, Turn, describe_error, to_json_value
from shinsa.formats.messages.genai import add_event, finalize_events
from shinsa.integrations.adk.compat import copy_with_plugins, disable_deferred_response
from shinsa.integrations.adk.edits import edit_request
from shinsa.integrations.adk.inventory import extract_instruction, extract_tools

_RUNNING_CALL: ContextVar[ToolCall | None] = ContextVar("shinsa_adk_call", default=None)
_ACTIVE_PLUGIN: ContextVar[TracePlugin | None] = ContextVar("shinsa_adk_plugin", default=None)
_WRAPPER_MARKER = "_shinsa_tool_wrapper"


class TracePlugin(BasePlugin):
    """Traces model and tool calls. It precedes the app's plugins, and lets their callbacks run."""

    def __init__(self, stubs: Stubs, edits: Sequence[Edit] = ()) -> None:
        super().__init__("shinsa")
        self._stubs, self._edits = stubs, edits
        self._effective_agents: dict[str, AgentInfo] = {}
        self._requests: dict[tuple[Any, ...], tuple[BaseAgent, LlmRequest, float]] = {}
        self._call_ids: set[str | None] = set()
        self.begin_turn(Turn())

    def begin_turn(self, turn: Turn) -> None:
        self._turn = turn
        self._nested_turns: dict[str, tuple[ToolCall, Turn]] = {}
        self._running_calls: dict[str | None, tuple[ToolCall, float]] = {}
        self._calls_without_event: dict[str | None, ToolCall] = {}
        self.tool_ran = False
        self.model_error: Exception | None = None
        self.toolset_error: str | None = None
        """Set if a toolset failed to list its tools in this turn. ADK then runs the agent without them."""
        turn.model_duration = turn.tool_duration = 0.0
        _RUNNING_CALL.set(None)
        _ACTIVE_PLUGIN.set(self)

    def end_turn(self) -> None:
        for call, nested_turn in self._nested_turns.values():
            finalize_events(nested_turn)
            call.events = nested_turn.events
        for agent, request, _ in self._requests.values():
            self._record_request(agent, request)
        self._requests.clear()

    def get_effective_agents(self, declared: list[AgentInfo]) -> list[AgentInfo]:
        """Returns `declared`, updated with the last instruction and all the tools that were sent to each model."""
        remaining = dict(self._effective_agents)
        merged = [
            replace(info, instruction=effective.instruction, tools=effective.tools)
            if (effective := remaining.pop(info.name, None))
            else info
            for info in declared
        ]
        return merged + list(remaining.values())

    async def on_user_message_callback(self, *, invocation_context: InvocationContext, user_message: Any) -> None:
        # An AgentTool runs its agent in a session of its own, from inside the call.
        if call := _RUNNING_CALL.get():
            self._nested_turns[invocation_context.session.id] = (call, Turn(events=call.events))

    async def on_event_callback(self, *, invocation_context: InvocationContext, event: AdkEvent) -> None:
        if nested := self._nested_turns.get(invocation_context.session.id):
            call, nested_turn = nested
            add_event(nested_turn, dump_event(event))
            call.events = nested_turn.events

    async def before_model_callback(self, *, callback_context: Context, llm_request: LlmRequest) -> None:
        # `tools_dict` belongs to this request. Wrapping tools there keeps the agent's guards and error handlers active.
        for name, tool in llm_request.tools_dict.items():
            llm_request.tools_dict[name] = self._wrap_tool(tool) or tool
        agent = callback_context.get_invocation_context().agent
        if isinstance(agent, BaseAgent):
            if self._edits:
                edit_request(llm_request, agent.name, self._edits)
            if agent.name not in self._effective_agents:
                self._record_request(agent, llm_request)
            self._requests[_get_request_key(callback_context)] = (agent, llm_request, time.perf_counter())

    async def after_model_callback(self, *, callback_context: Context, llm_response: LlmResponse) -> None:
        if not llm_response.partial and (pending := self._requests.pop(_get_request_key(callback_context), None)):
            agent, request, started = pending
            self._turn.model_duration = (self._turn.model_duration or 0) + time.perf_counter() - started
            self._record_request(agent, request)

    async def on_model_error_callback(self, *, callback_context: Context, llm_request: Any, error: Exception) -> None:
        self.model_error = error

    async def before_tool_callback(self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context) -> Any:
        self.tool_ran = True
        call = self._find_or_create_call(tool, tool_args, tool_context)
        self._running_calls[tool_context.function_call_id] = (call, time.perf_counter())
        self._call_ids.add(call.id)
        _RUNNING_CALL.set(call)
        # Workflow nodes and calls resumed after a confirmation bypass `tools_dict`.
        if wrapper := self._wrap_tool(tool):
            result = await wrapper.run_async(args=tool_args, tool_context=tool_context)
            return {"result": None} if result is None else result
        return None

    async def after_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context, result: Any
    ) -> None:
        self._stop_timer(tool_context)
        if call := self._calls_without_event.pop(tool_context.function_call_id, None):
            call.result, call.answered = to_json_value(result), True

    async def on_tool_error_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: Context, error: Exception
    ) -> None:
        if call := self._stop_timer(tool_context):
            call.error = describe_error(error)

    def _find_or_create_call(self, tool: BaseTool, args: dict[str, Any], context: Context) -> ToolCall:
        """Returns the call from this turn's events, or records a new one if no model requested it in this turn."""
        nested = self._nested_turns.get(context.session.id)
        turn = nested[1] if nested else self._turn
        for call in (call for event in reversed(turn.events) for call in event.calls):
            if (call.id, call.name) == (context.function_call_id, tool.name) and not call.answered:
                return call
        call = ToolCall(tool.name, to_json_value(args), context.function_call_id)
        if context.tool_confirmation and call.id in self._call_ids:
            return call  # The turn that requested the confirmation has this call, and this turn gets its result.
        self._calls_without_event[call.id] = call
        agent = context.get_invocation_context().agent
        turn.events.append(Event(agent.name if agent else "", calls=[call]))
        return call

    def _stop_timer(self, context: Context) -> ToolCall | None:
        call, started = self._running_calls.pop(context.function_call_id, (None, 0.0))
        # An AgentTool's duration is already counted in its nested model and tool calls.
        if call and not call.events:
            self._turn.tool_duration = (self._turn.tool_duration or 0) + time.perf_counter() - started
        return call

    def _record_request(self, agent: BaseAgent, request: LlmRequest) -> None:
        """Also called after the model call, to see callbacks' changes. Context caching may have emptied `request`."""
        info = self._effective_agents.setdefault(agent.name, AgentInfo(agent.name, description=agent.description))
        if request.config.system_instruction:
            info.instruction = extract_instruction(agent, request)
        names = {tool.name for tool in info.tools}
        if not names or request.tools_dict.keys() - names:
            info.tools += [tool for tool in extract_tools(request) if tool.name not in names]

    def _wrap_tool(self, tool: BaseTool) -> BaseTool | None:
        """Returns a copy of `tool` that is stubbed or traced, or None if neither is needed. `tool` is not modified."""
        stubbed = tool.name in self._stubs
        if hasattr(tool, _WRAPPER_MARKER) or not (stubbed or getattr(tool, "include_plugins", True) is False):
            return None
        wrapper, delegate = copy.copy(tool), copy.copy(tool)

        async def run_stub(*, args: dict[str, Any], tool_context: Context) -> Any:
            call = _RUNNING_CALL.get() or ToolCall(tool.name)
            call.stubbed = True
            if await delegate.check_require_confirmation(args, tool_context):
                if not tool_context.tool_confirmation:
                    tool_context.request_confirmation(hint=f"Approve or reject the call to {tool.name}.")
                    tool_context.actions.skip_summarization = True
                    return {"error": "This tool call requires confirmation, please approve or reject."}
                if not tool_context.tool_confirmation.confirmed:
                    return {"error": "This tool call is rejected."}
            try:
                return self._stubs.get_response(tool.name, to_json_value(args))
            except NoMatchingStubError as error:
                call.error = str(error)
                return {"error": call.error}

        async def run_traced(*, args: dict[str, Any], tool_context: Context) -> Any:
            # `include_plugins=False` would also disable the stubs, so run the tool with only this plugin.
            vars(delegate)["include_plugins"] = True
            context = copy_with_plugins(tool_context, PluginManager([self]))
            return await delegate.run_async(args=args, tool_context=context)

        vars(wrapper).update({"run_async": run_stub if stubbed else run_traced, _WRAPPER_MARKER: True})
        if stubbed:
            disable_deferred_response(wrapper)
        return wrapper


def _report_toolset_errors() -> None:
    """Wraps `BaseToolset.get_tools_with_prefix`, because ADK only logs its exceptions and has no callback for them."""
    get_tools = BaseToolset.get_tools_with_prefix

    @functools.wraps(get_tools)
    async def get_tools_and_report(toolset: BaseToolset, *args: Any, **kwargs: Any) -> list[BaseTool]:
        try:
            return await get_tools(toolset, *args, **kwargs)
        except Exception as error:
            if plugin := _ACTIVE_PLUGIN.get():
                plugin.toolset_error = f"{type(toolset).__name__} could not list its tools: {describe_error(error)}"
            raise

    BaseToolset.get_tools_with_prefix = get_tools_and_report  # type: ignore[method-assign,assignment,misc]


_report_toolset_errors()

_READ_FIELDS = {
    "author",
    "branch",
    "node_info",
    "content",
    "partial",
    "usage_metadata",
    "model_version",
    "grounding_metadata",
    "long_running_tool_ids",
    "error_code",
    "error_message",
    "output",
}


def dump_event(event: AdkEvent) -> dict[str, Any]:
    fields = event.model_dump(include=_READ_FIELDS, exclude_none=True, warnings=False)
    if event.finish_reason:
        fields["finish_reason"] = event.finish_reason.value
    return fields | {"actions": {"skip_summarization": event.actions.skip_summarization}}


def _get_request_key(context: Context) -> tuple[Any, ...]:
    invocation = context.get_invocation_context()
    return invocation.invocation_id, invocation.branch, id(invocation.agent)

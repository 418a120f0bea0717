"""Converts traces to cases: one turn per request, and one case per session."""

import json
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field

from shinsa.core import AgentInfo, Case, Event, InputError, Message, Tool, ToolCall, Turn, separate_reasoning
from shinsa.core.messages import get_error_message
from shinsa.formats.messages import genai
from shinsa.formats.messages.pending_calls import UnansweredCalls
from shinsa.formats.tables.cells import as_text, normalize_integer
from shinsa.formats.traces import span_content
from shinsa.formats.traces.span_content import ModelCall, get_kind
from shinsa.formats.traces.spans import ImportedSpan, read_spans

MAX_DEPTH = 200
_ANSWER_TOOL = "final_answer"

_NO_CONTENT_MESSAGE = Message(
    "the trace does not contain the text of the prompt and the answer. Record it with "
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY and "
    "OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental; "
    "for older ADK, ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS=true; "
    "for OpenInference, leave OPENINFERENCE_HIDE_INPUTS and OPENINFERENCE_HIDE_OUTPUTS unset"
)


def read_traces(items: Iterable[tuple[str, object]], name: str, notes: list[str]) -> list[Case]:
    """Reads (location, document) pairs that contain spans. One trace may be split across documents."""
    traces: dict[str, dict[str, ImportedSpan]] = {}
    for location, item in items:
        for span in read_spans(item, location):
            traces.setdefault(span.trace_id, {})[span.id] = span  # an exporter that retries sends a span twice
    sessions: dict[str, list[list[ImportedSpan]]] = {}
    skipped_count = 0
    for trace_id, spans in traces.items():
        requests = _split_requests(_build_span_tree(spans))
        skipped_count += not requests
        for number, request in enumerate(requests, 1):
            session = next(filter(None, map(span_content.get_session_id, _walk_spans(request))), None)
            sessions.setdefault(session or (f"{trace_id}-{number}" if len(requests) > 1 else trace_id), []).append(
                request
            )
    cases = [_read_session(session or "trace", requests) for session, requests in sessions.items()]
    if not cases:
        raise InputError(Message(t"{name}: no span follows OpenTelemetry's GenAI conventions or OpenInference's."))
    errors = [case.fault for case in cases if case.fault and case.fault != _NO_CONTENT_MESSAGE]
    if all(case.fault for case in cases):
        raise InputError(errors[0] if errors else Message(t"{name}: {_NO_CONTENT_MESSAGE}."))
    if errors:
        notes.append(
            Message(t"{name}: {len(errors)} of {len(cases)} cases have an unreadable span, such as {errors[0]}")
        )
    if skipped_count:
        notes.append(
            Message(t"{name}: skipped {skipped_count} of {len(traces)} traces, which have no model call or agent.")
        )
    if empty_count := sum(1 for case in cases if case.fault == _NO_CONTENT_MESSAGE):
        notes.append(Message(t"{name}: in {empty_count} of {len(cases)} cases, {_NO_CONTENT_MESSAGE}."))
    return cases


def _build_span_tree(spans: dict[str, ImportedSpan]) -> list[ImportedSpan]:
    """Builds the tree of agent-related spans, with `children` in time order, and returns its roots."""
    roots: list[ImportedSpan] = []
    for span in sorted(spans.values(), key=lambda span: (span.start, -span.end)):
        if get_kind(span) == "other":
            continue
        ancestor, nearest = span, None
        for _ in range(MAX_DEPTH):
            if ancestor.parent not in spans or span_content.is_check(ancestor):
                break
            ancestor = spans[ancestor.parent]
            nearest = nearest or (ancestor if get_kind(ancestor) != "other" else None)
        else:
            raise InputError(Message(t"{span.location}: nested more than {MAX_DEPTH} spans deep, or its own ancestor."))
        if not span_content.is_check(ancestor):
            (nearest.children if nearest else roots).append(span)
    # A span whose parent was not exported belongs to the agent that was running at the time.
    agents = [span for span in roots if get_kind(span) == "agent" and not span.parent]
    if len(agents) == 1:
        orphans = {span for span in roots if span.parent and agents[0].start <= span.start <= span.end <= agents[0].end}
        agents[0].children = sorted([*agents[0].children, *orphans], key=lambda span: (span.start, span.id))
        return [span for span in roots if span not in orphans]
    return roots


def _split_requests(roots: list[ImportedSpan]) -> list[list[ImportedSpan]]:
    """A trace is one request, unless it enters the same agent or chain several times."""
    if not any(get_kind(span) in ("model", "agent") or span_content.read_input(span) for span in _walk_spans(roots)):
        return []
    is_repeated = len({span.name for span in roots}) == 1 and get_kind(roots[0]) in ("agent", "chain")
    return [[root] for root in roots] if is_repeated else [roots]


def _walk_spans(spans: list[ImportedSpan]) -> Iterator[ImportedSpan]:
    stack = spans[::-1]
    while stack:
        yield (span := stack.pop())
        stack += reversed(span.children)


def _read_session(case_id: str, requests: list[list[ImportedSpan]]) -> Case:
    case = Case(case_id)
    agents = _AgentRegistry()
    turn_calls = _RequestedCalls()
    for spans in sorted(requests, key=lambda spans: spans[0].start):
        builder = _TurnBuilder(agents)
        try:
            turn = builder.read(spans)
        except InputError as error:
            case.fault = get_error_message(error)
            break
        input_turns = builder.first_call.input_turns if builder.first_call else []
        if not case.turns:
            case.history = input_turns[:-1]
        new_calls = turn.calls
        partial_turn = input_turns[-1] if input_turns and input_turns[-1].calls else None
        if partial_turn and case.turns and case.turns[-1].prompt == turn.prompt and not case.turns[-1].response:
            # Without an agent span, each model call of a turn is a separate trace.
            turn_calls.copy_results(partial_turn.calls)
            _prepend_turn(turn, case.turns.pop())
        else:
            if partial_turn and partial_turn.prompt == turn.prompt:
                turn.events[:0] = partial_turn.events
            turn_calls, new_calls = _RequestedCalls(), turn.calls
        turn_calls.add_step(new_calls)
        case.turns.append(turn)
        case.error = case.error or builder.error
        if not builder.error and (turn.response is None or not (turn.prompt or turn.media)):
            case.fault = _NO_CONTENT_MESSAGE
    for turn in case.turns:
        separate_reasoning(turn)
    case.agents = list(agents.agents_by_name.values())
    return case


def _prepend_turn(turn: Turn, earlier: Turn) -> None:
    earlier.events += turn.events
    turn.events = earlier.events
    turn.duration = (turn.duration or 0) + (earlier.duration or 0)
    turn.model_duration = (turn.model_duration or 0) + (earlier.model_duration or 0)


class _RequestedCalls(UnansweredCalls):
    """The calls that a model requested, which a tool span or the model's next input may report again."""

    def __init__(self) -> None:
        super().__init__()
        self._executed_ids: set[int] = set()

    def copy_results(self, reported_calls: list[ToolCall]) -> None:
        """Copies tool results from the model's next input, for tools that have no result in a span."""
        for reported in reversed(reported_calls):
            args_key = ("args_without_id" if reported.id else "args", reported.name, _serialize_args(reported))
            if reported.answered and (call := self._find_call([("id", reported.name, reported.id), args_key])):
                call.result, call.answered, call.error = reported.result, True, call.error or reported.error

    def match_span(self, executed: ToolCall) -> ToolCall | None:
        """Finds the request for the call of a tool span: by id, by arguments or by name."""
        keys = [
            ("id", executed.name, executed.id),
            ("args", executed.name, _serialize_args(executed)),
            ("name_without_id" if executed.id else "name", executed.name),
        ]
        if call := self._find_call(("span", key) for key in keys):
            self._executed_ids.add(id(call))
        return call

    def _get_keys(self, call: ToolCall) -> list[Hashable]:
        args = _serialize_args(call)
        keys: list[Hashable] = [("args", call.name, args), ("name", call.name)]
        if call.id:
            keys.append(("id", call.name, call.id))
        else:
            keys += [("args_without_id", call.name, args), ("name_without_id", call.name)]
        return [*keys, *(("span", key) for key in keys)]

    def _is_pending(self, call: ToolCall, key: Hashable) -> bool:
        is_span_key = isinstance(key, tuple) and key[0] == "span"
        return not call.answered and not (is_span_key and id(call) in self._executed_ids)


def _serialize_args(call: ToolCall) -> str:
    """Returns equal text for equal arguments, regardless of key order and of `2` versus `2.0`."""
    normalized = json.loads(as_text(call.args), parse_float=lambda digits: normalize_integer(float(digits)))
    return json.dumps(normalized, sort_keys=True)


class _AgentRegistry:
    """The agents of one session, each with its distinct tools and sub-agents."""

    def __init__(self) -> None:
        self.agents_by_name: dict[str, AgentInfo] = {}
        self._tool_keys: set[tuple[str, str]] = set()
        self._sub_agent_keys: set[tuple[str, str]] = set()

    def get_agent(self, name: str) -> AgentInfo:
        return self.agents_by_name.setdefault(name, AgentInfo(name))

    def add_tools(self, agent: AgentInfo, tools: list[Tool]) -> None:
        for tool in tools:
            if (agent.name, tool.name) not in self._tool_keys:
                self._tool_keys.add((agent.name, tool.name))
                agent.tools.append(tool)

    def add_sub_agent(self, parent: AgentInfo, name: str) -> None:
        if (parent.name, name) not in self._sub_agent_keys:
            self._sub_agent_keys.add((parent.name, name))
            parent.sub_agents.append(name)


@dataclass
class _EventScope:
    """The events of the request itself, or those nested in one tool call."""

    events: list[Event]
    tool: str | None = None
    requested_calls: _RequestedCalls = field(default_factory=_RequestedCalls)
    open_step: Event | None = None
    """The last event that was created for tool spans without a model request."""
    open_step_end: int = 0
    """The earliest end time of the spans in `open_step`. A span that starts before it is concurrent with them all."""


class _TurnBuilder:
    """Builds one turn from the spans of one request."""

    def __init__(self, agents: _AgentRegistry) -> None:
        self.first_call: ModelCall | None = None
        self.error: str | None = None
        self._agents = agents
        self._turn = Turn()
        self._last_call: ModelCall | None = None
        self._has_call_record = False
        self._first_ancestors: list[ImportedSpan] = []
        self._last_ancestors: list[ImportedSpan] = []

    def read(self, spans: list[ImportedSpan]) -> Turn:
        turn = self._turn
        self._visit_spans(spans, _EventScope(turn.events), [], None)
        outer_spans = [span for span in spans if get_kind(span) in ("agent", "chain")]
        input_turn = next(filter(None, map(span_content.read_input, self._first_ancestors or outer_spans)), None)
        input_turn = input_turn or (
            self.first_call.input_turns[-1] if self.first_call and self.first_call.input_turns else Turn()
        )
        turn.prompt, turn.media, turn.parts = input_turn.prompt, input_turn.media, input_turn.parts
        self._set_response(self._last_ancestors or outer_spans[::-1])
        self.error = next((span.error for span in outer_spans[-1:] if span.error), self.error)
        if self.error and not turn.response:
            turn.response = None
        turn.calls_unknown = not self._has_call_record
        turn.duration = _compute_duration(spans[0].start, max(span.end for span in spans))
        genai.finalize_events(turn)
        return turn

    def _set_response(self, ancestors: list[ImportedSpan]) -> None:
        turn = self._turn
        last = self._last_call
        answer_calls = [call for event in turn.events[-1:] for call in event.calls if call.name == _ANSWER_TOOL]
        final_answer = next((as_text(call.args.get("answer")) for call in answer_calls if not call.error), "") or None
        turn.response = next(filter(None, map(span_content.read_output, ancestors)), final_answer)
        if turn.response:
            self.error = None  # the agent recovered from its model's failure
        if last and last.has_output:
            turn.author = last.reply.author
            turn.finish_reason = last.finish_reason
            if not last.reply.calls and final_answer is None:
                turn.response, turn.response_media = turn.response or last.reply.text, last.reply.media
                last.reply.text, last.reply.media = "", []
            turn.response = turn.response or ""

    def _visit_spans(
        self, spans: list[ImportedSpan], scope: _EventScope, ancestors: list[ImportedSpan], agent: AgentInfo | None
    ) -> None:
        for span in spans:
            kind = get_kind(span)
            if kind == "model" and len(_get_model_children(span)) < 2:
                self._add_model_call(span, scope, ancestors, agent)
            elif kind == "tool":
                self._add_tool_call(span, scope, ancestors, agent)
            elif kind == "retrieval" and (documents := span_content.read_documents(span)):
                scope.events.append(Event(agent.name if agent else "", grounding=documents))
            else:
                owner = self._enter_agent(span, scope, agent) if kind == "agent" else agent
                self._visit_spans(span.children, scope, ancestors if kind == "model" else [*ancestors, span], owner)

    def _enter_agent(self, span: ImportedSpan, scope: _EventScope, parent: AgentInfo | None) -> AgentInfo | None:
        descendants = _get_non_chain_descendants(span)
        if not descendants or (len(descendants) == 1 and get_kind(descendants[0]) == "agent"):
            return parent  # a wrapper, or a step that is only labelled as an agent
        agent = self._agents.get_agent(span_content.get_agent_name(span))
        agent.description = agent.description or str(span.get("gen_ai.agent.description") or "")
        if parent and parent is not agent and scope.tool is None:
            self._agents.add_sub_agent(parent, agent.name)
        return agent

    def _add_model_call(
        self, span: ImportedSpan, scope: _EventScope, ancestors: list[ImportedSpan], agent: AgentInfo | None
    ) -> None:
        """Nested model spans, such as a framework's and its SDK's, count as one call."""
        layers = [span]
        while len(children := _get_model_children(layers[-1])) == 1:
            layers += children
        call = _merge_model_calls([span_content.read_model_call(layer) for layer in layers])
        agent = agent or self._agents.get_agent(str(span.get("gen_ai.agent.name") or scope.tool or "agent"))
        agent.instruction = agent.instruction or call.system
        self._agents.add_tools(agent, call.tools)
        if call.input_turns:
            scope.requested_calls.copy_results(call.input_turns[-1].calls)
        for event in (*call.earlier_steps, call.reply):
            event.author = agent.name
            scope.events.append(event)
        scope.requested_calls.add_step(call.reply.calls)
        self._has_call_record |= call.has_output
        nested = sorted((s for layer in layers for s in layer.children if s not in layers), key=lambda s: s.start)
        if scope.tool is None:
            if not self.first_call:
                self.first_call, self._first_ancestors = call, ancestors
            self._last_call, self._last_ancestors = call, ancestors
            self.error = None if call.has_output else span.error
            # ADK runs the tools before it ends the model's span.
            duration = _compute_duration(span.start, min([span.end, *(other.start for other in nested)]))
            self._turn.model_duration = (self._turn.model_duration or 0) + (duration or 0)
        self._visit_spans(nested, scope, ancestors, agent)

    def _add_tool_call(
        self, span: ImportedSpan, scope: _EventScope, ancestors: list[ImportedSpan], agent: AgentInfo | None
    ) -> None:
        executed, tool = span_content.read_tool_call(span)
        if executed.name in ("(merged tools)", scope.tool):  # ADK's summary; a second span of the same call
            self._visit_spans(span.children, scope, ancestors, agent)
            return
        self._has_call_record = True
        if call := scope.requested_calls.match_span(executed):
            call.id, call.error = call.id or executed.id, executed.error
            call.result, call.answered = executed.result, executed.answered
        elif scope.events and scope.events[-1] is scope.open_step and span.start < scope.open_step_end:
            scope.events[-1].calls.append(call := executed)
            scope.open_step_end = min(scope.open_step_end, span.end)
        else:
            scope.open_step, scope.open_step_end = (
                Event(agent.name if agent else "", calls=[call := executed]),
                span.end,
            )
            scope.events.append(scope.open_step)
        if owner := agent or next(iter(self._agents.agents_by_name.values()), None):
            self._agents.add_tools(owner, [tool])
        if scope.tool is None:
            self._turn.tool_duration = (self._turn.tool_duration or 0) + (_compute_duration(span.start, span.end) or 0)
        self._visit_spans(span.children, _EventScope(call.events, tool=call.name), ancestors, None)


def _get_model_children(span: ImportedSpan) -> list[ImportedSpan]:
    return [child for child in span.children if get_kind(child) == "model"]


def _get_non_chain_descendants(span: ImportedSpan) -> list[ImportedSpan]:
    """Returns the nearest descendants that are not chain spans."""
    return [
        descendant
        for child in span.children
        for descendant in (_get_non_chain_descendants(child) if get_kind(child) == "chain" else [child])
    ]


def _merge_model_calls(layers: list[ModelCall]) -> ModelCall:
    call = next((layer for layer in layers if layer.has_output), layers[0])
    for layer in layers:
        call.system = call.system or layer.system
        call.input_turns = call.input_turns or layer.input_turns
        call.tools = call.tools or layer.tools
        call.finish_reason = call.finish_reason or layer.finish_reason
        call.reply.model = call.reply.model or layer.reply.model
        call.reply.usage = call.reply.usage or layer.reply.usage
    return call


def _compute_duration(start: int, end: int) -> float | None:
    return round((end - start) / 1e9, 6) if end > start > 0 else None

"""Reads and writes ADK invocations. ADK uses one format for both the expected and the actual turn."""

from collections.abc import Sequence
from typing import Any

from shinsa.core import AgentInfo, Case, Event, InputError, Message, Turn, separate_reasoning
from shinsa.formats.evalset.rubrics import read_rubrics, write_adk_rubric
from shinsa.formats.fields import Fields, ObjectSchema, expect_type, omit_none, read_fields
from shinsa.formats.messages import genai

_INVOCATION = ObjectSchema(
    "invocation_id user_content final_response intermediate_data rubrics app_details creation_timestamp"
    " duration model_duration tool_duration"
)
_INTERMEDIATE = ObjectSchema("tool_uses tool_responses intermediate_responses invocation_events")
_EVENT = ObjectSchema("author content usage_metadata model_version grounding_metadata", closed=False)
_DURATIONS = ("duration", "model_duration", "tool_duration")


def read_invocation(data: Any, location: str = "invocation", *, recorded: bool = False) -> Turn:
    """Reads an invocation as an expected turn or, if `recorded`, as an actual turn."""
    invocation = _INVOCATION.read(data, location)
    if "user_content" not in invocation:
        raise InputError(Message(t"{invocation.locate('user_content')} is required."))
    turn = genai.read_message(invocation.values["user_content"], invocation.locate("user_content"))
    turn.id = invocation.get("invocation_id", str) or None
    turn.rubrics = read_rubrics(invocation.iter_items("rubrics"))
    reply = None
    if "final_response" in invocation:
        reply = genai.read_message(invocation.values["final_response"], invocation.locate("final_response"))
    intermediate = _read_intermediate_data(invocation, expected=not recorded)
    if recorded:
        turn.response, turn.response_media = (reply.prompt, reply.media) if reply else ("", [])
        turn.events, turn.author = intermediate.events, intermediate.author
        turn.finish_reason, turn.calls_unknown = intermediate.finish_reason, "intermediate_data" not in invocation
        turn.duration, turn.model_duration, turn.tool_duration = (invocation.get(key, float) for key in _DURATIONS)
    else:
        turn.references = [reply.prompt] if reply else []
        turn.calls_implied = True
        turn.expected_calls = intermediate.calls if "intermediate_data" in invocation else None
        turn.expected_notes = [Event(event.author, event.text) for event in intermediate.events if event.text]
    return turn


def write_invocation(turn: Turn, *, recorded: bool = False, agents: Sequence[AgentInfo] = ()) -> dict[str, Any]:
    """Returns the expected invocation of `turn` or, if `recorded`, the actual one."""
    invocation = omit_none(
        invocation_id=turn.id,
        user_content=genai.write_message(turn),
        rubrics=[write_adk_rubric(rubric) for rubric in turn.rubrics if not rubric.group] or None,
    )
    if not recorded:
        reply = genai.write_content(turn.references[0]) if turn.references else None
        return invocation | omit_none(final_response=reply, intermediate_data=_write_expected_data(turn))
    has_response = turn.response or turn.response_media
    details = {
        agent.name: {
            "name": agent.name,
            "instructions": agent.instruction,
            "tool_declarations": genai.write_tools(agent.tools),
        }
        for agent in agents
    }
    return invocation | omit_none(
        final_response=genai.write_content(turn.response or "", turn.response_media) if has_response else None,
        intermediate_data={"invocation_events": genai.write_events(turn)},
        app_details={"agent_details": details} if details else None,
        **{key: getattr(turn, key) for key in _DURATIONS},
    )


def read_recorded_case(case_id: str, expected: Sequence[Any], actual: Sequence[Any], location: str = "case") -> Case:
    """Merges the expected and actual invocations of one run. `expected` is empty for a simulated conversation."""
    case = Case(case_id)
    agents: dict[str, AgentInfo] = {}
    for index, data in enumerate(actual):
        turn_location = Message(t"{location}: turn {index + 1}: actual_invocation")
        case.turns.append(read_invocation(data, turn_location, recorded=True))
        agents |= {agent.name: agent for agent in _read_agents(read_fields(data, turn_location))}
    case.agents = list(agents.values())
    for turn in case.turns:
        separate_reasoning(turn)
    if expected and len(expected) != len(actual):
        case.fault = Message(t"{len(expected)} turns are expected, but {len(actual)} were recorded")
        return case
    for index, (turn, data) in enumerate(zip(case.turns, expected, strict=False)):
        expected_turn = read_invocation(data, Message(t"{location}: turn {index + 1}: expected_invocation"))
        turn.references, turn.expected_notes = expected_turn.references, expected_turn.expected_notes
        turn.expected_calls, turn.calls_implied = expected_turn.expected_calls, True
        # ADK copies the rubrics of the case and of the turn to the actual invocation.
        turn.rubrics = turn.rubrics or expected_turn.rubrics
    return case


def _read_intermediate_data(invocation: Fields, *, expected: bool) -> Turn:
    intermediate = Turn()
    data = _INTERMEDIATE.read(invocation.values.get("intermediate_data", {}), invocation.locate("intermediate_data"))
    if data.values.get("invocation_events") and sum(map(bool, data.values.values())) > 1:
        raise InputError(
            Message(t"{data.location}: invocation_events cannot be combined with other keys, such as tool_uses.")
        )
    for event, location in data.iter_items("invocation_events"):
        fields = _EVENT.read(event, location)
        genai.add_event(intermediate, event, location, expected=expected)
        if "content" not in fields:
            # ADK empties the event that became the final response.
            intermediate.author = fields.get("author", str) or ""
    for pair, location in data.iter_items("intermediate_responses"):
        if len(expect_type(pair, list, location)) != 2:
            raise InputError(Message(t"{location}: must be a pair of an author and a list of parts."))
        genai.add_event(intermediate, {"author": pair[0], "content": {"parts": pair[1]}}, location)
    for call, location in data.iter_items("tool_uses"):
        genai.read_call(call, location)  # reports an invalid call at its own location
        # The list does not record steps, so each call is a separate step.
        genai.add_event(intermediate, {"parts": [{"function_call": call}]}, location, expected=expected)
    for result, location in data.iter_items("tool_responses"):
        genai.add_event(intermediate, {"parts": [{"function_response": result}]}, location)
    genai.finalize_events(intermediate)
    return intermediate


def _write_expected_data(turn: Turn) -> dict[str, Any] | None:
    if turn.expected_calls is None and not turn.expected_notes:
        return None
    calls = turn.expected_calls or []
    tool_uses = []
    for call in calls:
        tool_uses.append(genai.write_call(call))
        if call.confirmation_id:
            tool_uses.append(genai.write_confirmation_request(call))
    return omit_none(
        tool_uses=tool_uses,
        tool_responses=[genai.write_result(call) for call in calls if call.answered] or None,
        intermediate_responses=[[note.author, [{"text": note.text}]] for note in turn.expected_notes] or None,
    )


def _read_agents(invocation: Fields) -> list[AgentInfo]:
    app = read_fields(invocation.values.get("app_details", {}), invocation.locate("app_details"))
    agents = []
    for name, data in (app.get("agent_details", dict) or {}).items():
        details = read_fields(data, app.locate(name))
        tools = genai.read_tools(details.get("tool_declarations", list), details.locate("tool_declarations"))
        agents.append(AgentInfo(name, details.get("instructions", str) or "", tools=tools))
    return agents

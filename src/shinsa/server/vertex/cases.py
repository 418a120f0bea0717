"""Converts between Case and Vertex AI's two case formats, the instance and the evaluation item."""

from typing import Any

from shinsa.core import AgentInfo, Case, Turn
from shinsa.formats.fields import Fields, omit_none
from shinsa.formats.media_files import MediaResolver
from shinsa.formats.messages import genai
from shinsa.formats.tables.row_turns import RowContext
from shinsa.formats.tables.rows import read_row
from shinsa.formats.tables.vertex_rows import read_agents
from shinsa.server.jobs.validation import validate_cases
from shinsa.server.vertex.wire import get_object, get_object_map, get_objects, reject_fields

_CELL_NAMES_BY_COLUMN = {
    "context": "context",
    "history": "conversation_history",
    "conversation_history": "conversation_history",
    "rubric_groups": "rubric_groups",
    "reference_trajectory": "reference_trajectory",
    "instruction": "instruction",
    "system_instruction": "instruction",
    "developer_instruction": "instruction",
    "tool_declarations": "tools",
    "tags": "tags",
}
"""Maps user columns to the case cells that they set. Every column is also available to templates."""


def build_case(cells: dict[str, Any], location: str, columns: dict[str, Any] | None = None) -> Case:
    known_cells = {
        _CELL_NAMES_BY_COLUMN[name]: value
        for name, value in (columns or {}).items()
        if name in _CELL_NAMES_BY_COLUMN and value
    }
    cells = known_cells | omit_none(**cells)
    case = read_row(cells, columns or {}, location, RowContext(location, MediaResolver(None, ()), typed=False))
    validate_cases([case], location)
    return case


def read_conversation(contents: list[Fields]) -> dict[str, Any]:
    """Returns the `prompt` cell (the last message) and the `conversation_history` cell (the earlier ones)."""
    messages = [_read_message(content, "user") for content in contents]
    return omit_none(prompt=messages[-1] if messages else None, conversation_history=messages[:-1] or None)


def read_instance(instance: Fields) -> Case:
    reject_fields(instance, "interactions_data_source")
    cells = read_conversation(_read_contents(get_object(instance, "prompt")))
    for name in ("response", "reference"):
        cells[name] = _read_value(_read_contents(get_object(instance, name)))
    cells["agent_data"] = instance.values.get("agent_eval_data") or instance.values.get("agent_data")
    cells["rubric_groups"] = instance.values.get("rubric_groups")
    columns = get_object_map(get_object(instance, "other_data"), "map_instance")
    values = {name: _read_value(_read_contents(data)) for name, data in columns.items()}
    return build_case(cells | {"id": "instance"}, "instance", values)


def read_item(request: Fields, case_id: str) -> dict[str | None, Case]:
    """Returns one case for each candidate's response. An item without responses has the single key None."""
    prompt, golden = get_object(request, "prompt"), get_object(request, "golden_response")
    template_values = get_object_map(get_object(prompt, "prompt_template_data"), "values")
    contents_by_name = get_object_map(request, "extra_context") | template_values
    columns = {name: _read_value([content]) for name, content in contents_by_name.items()}
    columns |= prompt.get("value", dict) or {}
    scenario = get_object(prompt, "user_scenario")
    cells = {
        "id": case_id,
        "prompt": columns.pop("prompt", prompt.get("text", str)),
        "reference": golden.values.get("text", golden.values.get("value")),
        "rubric_groups": request.values.get("rubrics"),
        **{name: scenario.get(name, str) for name in ("starting_prompt", "conversation_plan")},
    }
    cases_by_candidate: dict[str | None, Case] = {}
    for number, reply in enumerate(get_objects(request, "candidate_responses"), 1):
        name = reply.get("candidate", str) or f"Candidate {number}"
        cases_by_candidate[name] = build_case(cells | _read_reply_cells(reply, cells), request.location, dict(columns))
    return cases_by_candidate or {None: build_case(cells, request.location, columns)}


def read_agent_configs(parent: Fields) -> list[AgentInfo]:
    return read_agents(parent.get("agents", dict) or {}, parent.locate("agents"))


def write_request(cases_by_candidate: dict[str, Case]) -> dict[str, Any]:
    """Returns an evaluation request. It adds the response text and user turns, which the SDK's report needs."""
    case = next(iter(cases_by_candidate.values()))
    prompt: dict[str, Any] = {"text": case.prompt}
    if scenario := case.scenario:
        user_scenario = {"startingPrompt": scenario.starting_prompt, "conversationPlan": scenario.plan}
        prompt = {"text": scenario.starting_prompt, "userScenario": user_scenario}
    return omit_none(
        prompt=prompt,
        goldenResponse={"text": case.reference} if case.reference else None,
        candidateResponses=[_write_reply(name, answered_case) for name, answered_case in cases_by_candidate.items()],
    )


def _read_reply_cells(reply: Fields, cells: dict[str, Any]) -> dict[str, Any]:
    """Returns a candidate response's cells. With a trace, the SDK omits the text, which is in the last event."""
    text, trace = reply.values.get("text", reply.values.get("value")), reply.get("agent_data", dict)
    has_trace = bool(trace and trace.get("turns"))
    events = None if has_trace else [{"content": event} for event, _ in reply.iter_items("events")]
    return {
        "prompt": cells["prompt"] or cells["starting_prompt"],
        "response": "" if text is None and not has_trace else text,
        "agent_data": trace,
        "intermediate_events": events or None,
        "error": get_object(reply, "error").get("message", str),
    }


def _read_contents(data: Fields) -> list[Fields]:
    if (text := data.get("text", str)) is not None:
        return [Fields({"parts": [{"text": text}]}, data.location)]
    return get_objects(get_object(data, "contents"), "contents")


def _read_message(content: Fields, role: str) -> dict[str, Any]:
    return {"role": content.get("role", str) or role, "parts": [part.values for part in get_objects(content, "parts")]}


def _read_value(contents: list[Fields]) -> Any:
    """Returns a string if all parts are text, so that an SDK error sent as the response can be detected."""
    parts = [part for content in contents for part in get_objects(content, "parts")]
    if any(part.values.keys() - {"text", "thought", "thought_signature"} for part in parts):
        return {"role": "model", "parts": [part.values for part in parts]}
    texts = [part.get("text", str) or "" for part in parts if not part.values.get("thought")]
    separator = "\n" if len(contents) > 1 else ""
    return separator.join(texts) if contents else None


def _write_reply(candidate: str, case: Case) -> dict[str, Any]:
    agents = {
        agent.name: {
            "agentId": agent.name,
            "description": agent.description,
            "instruction": agent.instruction,
            "tools": genai.write_tools(agent.tools),
            "subAgents": agent.sub_agents,
        }
        for agent in case.agents
    }
    turns = [
        {"turnIndex": index, "turnId": f"turn_{index}", "events": _write_events(turn)}
        for index, turn in enumerate((*case.history, *case.turns))
    ]
    return omit_none(
        candidate=candidate,
        text=case.response,
        agentData=omit_none(agents=agents or None, turns=turns),
        error={"message": case.error} if case.error else None,
    )


def _write_events(turn: Turn) -> list[dict[str, Any]]:
    messages = [("user", genai.write_message(turn))]
    messages += [(event["author"], event["content"]) for event in genai.write_events(turn) if "content" in event]
    if turn.response or turn.response_media:
        messages.append((turn.author or "model", genai.write_content(turn.response or "", turn.response_media)))
    return [{"author": author, "content": content} for author, content in messages]

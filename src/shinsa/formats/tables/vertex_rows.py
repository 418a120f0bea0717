"""The structured cells of Vertex AI's tables and of logged API calls: requests, responses, agents and rubric groups."""

from collections.abc import Iterator
from typing import Any

from shinsa.core import AgentInfo, Case, Event, InputError, Message, Turn
from shinsa.formats.evalset.rubrics import read_rubrics
from shinsa.formats.fields import expect_type, read_fields
from shinsa.formats.messages import openai_chat
from shinsa.formats.messages.chat_formats import get_first, is_genai, is_output_item
from shinsa.formats.messages.finish_reasons import read_finish_reason
from shinsa.formats.tables.cells import as_text, parse_structure, try_parse_structure

_ERROR_KEYS = {"error", "details", "response_type", "prompt_feedback", "finish_reason", "safety_ratings"}


def is_content(value: Any) -> bool:
    """Returns whether `value` is a GenAI Content, not a JSON answer that happens to have `parts`."""
    return (
        isinstance(value, dict)
        and value.keys() <= {"role", "parts"}
        and isinstance(value.get("parts"), list)
        and bool(value["parts"] or "role" in value)
        and all(
            isinstance(part, dict) and ("role" in value or part.keys() & {"text", "inline_data", "file_data"})
            for part in value["parts"]
        )
    )


def is_messages(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(_is_message(item) for item in value)


def read_content_text(value: Any, location: str) -> str:
    """Returns the text of `value`, which may be a GenAI Content."""
    parsed = try_parse_structure(value)
    if is_content(parsed):
        return openai_chat.read_messages([parsed | {"role": "system"}], location)[0]
    return as_text(value)


def get_error_message(value: Any) -> str | None:
    """Returns the error message if `value` is an error object that Vertex or an API wrote instead of a response."""
    if not isinstance(value, dict):
        return None
    feedback = get_first(value, "prompt_feedback", "promptFeedback")
    if isinstance(feedback, dict) and (reason := get_first(feedback, "block_reason", "blockReason")):
        return Message(t"the prompt was blocked: {reason}")
    if not (value.get("error") and value.keys() <= _ERROR_KEYS):
        return None
    error = value["error"]
    return as_text(error.get("message") or error if isinstance(error, dict) else error)


def read_reply(value: Any, location: str) -> Turn | None:
    """Reads an API response or a model message as a turn without a prompt. Returns None for any other value."""
    body = value["body"] if isinstance(value, dict) and "status_code" in value and "body" in value else value
    messages = _extract_reply_messages(body)
    if messages is None:
        return None
    turns = openai_chat.read_messages(messages, location)[1]
    turn = turns[-1] if turns else Turn(response="")
    choices = get_first(body, "choices", "candidates") if isinstance(body, dict) else None
    turn.finish_reason = turn.finish_reason or (read_finish_reason(choices or body) if isinstance(body, dict) else None)
    if isinstance(body, dict) and (usage := openai_chat.read_usage(body.get("usage"))):
        if not turn.events:
            turn.events.append(Event())
        turn.events[-1].usage, turn.events[-1].model = usage, as_text(body.get("model")) or None
    return turn


def expand_request(cells: dict[str, Any], location: str) -> None:
    """Replaces the logged `request` cell with the equivalent flat cells."""
    raw_request = cells.pop("request")
    request = try_parse_structure(raw_request)
    if is_messages(request):
        request = {"messages": request}
    fields = read_fields(request, location).values if isinstance(request, dict) else {}
    messages = get_first(fields, "messages", "contents", "input")
    if messages is None:
        cells.setdefault("prompt", raw_request)
        return
    fields = read_fields(fields.get("config") or {}, location).values | fields
    flat_cells = {
        "prompt" if isinstance(messages, str) else "messages": messages,
        "instruction": get_first(fields, "system_instruction", "instructions", "system"),
        "tools": get_first(fields, "tools", "functions"),
    }
    # Vertex treats a trailing model message in a request as the reference.
    if is_messages(messages) and messages[-1].get("role") in ("model", "assistant") and "response" in cells:
        flat_cells["messages"], flat_cells["reference"] = messages[:-1], messages[-1]
    for name, value in flat_cells.items():
        if value is not None:
            cells.setdefault(name, value)


def expand_agent_data(case: Case, cells: dict[str, Any], location: str) -> None:
    """Replaces the `agent_data` cell with `messages` and `agents` cells."""
    parsed = parse_structure(cells.pop("agent_data"), location)
    if cause := get_error_message(parsed):
        cells.setdefault("error", cause)
        return
    data = read_fields(parsed, location)
    events = [
        read_fields(*event) for turn in data.iter_items("turns") for event in read_fields(*turn).iter_items("events")
    ]
    for event in events:
        if changes := event.get("state_delta", dict):
            case.state = case.state or {}
            case.state |= changes
    if messages := [event.values for event in events if is_genai(event.values)]:
        cells.setdefault("messages", messages)
        cells.pop("intermediate_events", None)  # duplicates the events in `messages`
    if "agents" in data:
        cells.setdefault("agents", data.values["agents"])


def read_agents(value: Any, location: str) -> list[AgentInfo]:
    """Reads a list of agents, or Vertex's map of them, and puts the root first."""
    if isinstance(value, dict):
        value = [{"name": name} | expect_type(agent, dict, f"{location}: {name}") for name, agent in value.items()]
    agents = []
    for index, item in enumerate(expect_type(value, list, location)):
        agent = read_fields(item, f"{location}[{index}]")
        tools = openai_chat.read_tools(agent.get("tools", list) or [], agent.locate("tools"))
        name = agent.get("agent_id", str) or agent.require("name", str)
        instruction, description = agent.get("instruction", str) or "", agent.get("description", str) or ""
        agents.append(
            AgentInfo(name, instruction, description, tools=tools, sub_agents=agent.get_strings("sub_agents"))
        )
    sub_agent_names = {name for agent in agents for name in agent.sub_agents}
    if root := next((agent for agent in agents if agent.name not in sub_agent_names), None):
        agents.sort(key=lambda agent: agent is not root)
    return agents


def add_rubrics(case: Case, rubrics: Any, groups: Any, location: str) -> None:
    """Assigns each rubric to the case, or to the turn at its zero-based `turn` index."""
    items_by_turn: dict[int | None, list[tuple[Any, str]]] = {}
    for item, item_location in _iter_rubric_items(rubrics, groups, location):
        turn = item.pop("turn", None) if isinstance(item, dict) else None
        if turn is not None and not 0 <= expect_type(turn, int, f"{item_location}: turn") < len(case.turns):
            raise InputError(Message(t"{item_location}: there is no turn {turn}; the first is 0."))
        items_by_turn.setdefault(turn if turn is None else int(turn), []).append((item, item_location))
    for turn, items in items_by_turn.items():
        (case if turn is None else case.turns[turn]).rubrics = read_rubrics(items)


def _iter_rubric_items(rubrics: Any, groups: Any, location: str) -> Iterator[tuple[Any, str]]:
    for index, item in enumerate(rubrics):
        yield dict(item) if isinstance(item, dict) else item, f"{location}: rubrics[{index}]"
    for name, group in expect_type(groups, dict, f"{location}: rubric_groups").items():
        group_location = Message(t"{location}: rubric_groups: {name}")
        items = group.get("rubrics", []) if isinstance(group, dict) else group
        for index, item in enumerate(expect_type(items, list, group_location)):
            rubric = {"text": item} if isinstance(item, str) else expect_type(item, dict, f"{group_location}[{index}]")
            yield rubric | {"group": name}, f"{group_location}[{index}]"


def _is_message(value: Any) -> bool:
    roles = ("system", "developer", "user", "assistant", "model", "tool", "function")
    return (
        isinstance(value, dict)
        and value.get("role") in roles
        and bool(value.keys() & {"content", "parts", "tool_calls"})
    )


def _extract_reply_messages(body: Any) -> list[Any] | None:
    if is_messages(body):
        return list(body)
    if not isinstance(body, dict):
        return None
    if is_content(body):
        return [body | {"role": "model"}]
    if _is_message(body):
        return [body]
    if body.keys() == {"content", "tool_calls"} and _are_valid_calls(body["tool_calls"]):  # Vertex's tool metrics
        return [body | {"role": "assistant"}]
    if body.get("object") == "response" and isinstance(body.get("output"), list):
        return [item for item in body["output"] if isinstance(item, dict) and ("role" in item or is_output_item(item))]
    choices = get_first(body, "choices", "candidates")
    choice = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}
    if isinstance(choice.get("message"), dict):
        return [{"role": "assistant"} | choice["message"]]
    if is_genai(choice) or ("candidates" in body and get_first(choice, "finish_reason", "finishReason")):
        content: dict[str, Any] = {"parts": []} | (choice.get("content") or {}) | {"role": "model"}
        return [{key: value for key, value in body.items() if key != "candidates"} | choice | {"content": content}]
    return None


def _are_valid_calls(calls: Any) -> bool:
    return isinstance(calls, list) and all(
        isinstance(call, dict) and call.keys() & {"name", "function", "tool_name"} for call in calls
    )

"""Converts between one table row and a case."""

from typing import Any

from shinsa.core import AgentInfo, Case, InputError, Message, Rubric, Turn, separate_reasoning
from shinsa.formats.evalset.cases import read_session, read_stubs
from shinsa.formats.evalset.rubrics import write_rubric
from shinsa.formats.evalset.scenarios import read_scenario, write_scenario
from shinsa.formats.fields import expect_type, omit_none
from shinsa.formats.messages import openai_chat
from shinsa.formats.messages.chat_formats import get_first
from shinsa.formats.messages.finish_reasons import read_finish_reason
from shinsa.formats.tables import vertex_rows
from shinsa.formats.tables.cells import as_text, is_blank, parse_structure, try_parse_structure
from shinsa.formats.tables.columns import MEDIA_COLUMNS
from shinsa.formats.tables.row_turns import (
    RowContext,
    as_builtins,
    fill_turn,
    get_details,
    read_list,
    read_prompt,
    restore_details,
    split_text,
    write_turn,
)

CASE_DETAILS = ("expected_calls", "state", "stopped_by_user", "traceback", "fault")

_SIMPLE_COLUMNS = frozenset({"id", "prompt", "response", "reference"})
_INPUT_COLUMNS = frozenset({"prompt", "messages", "steps", "reference_steps", "predicted_trajectory", *MEDIA_COLUMNS})
_SCENARIO_COLUMNS = ("starting_prompt", "conversation_plan", "user_persona")
_FINISH_REASON_COLUMNS = ("finish_reason", "finishReason", "stop_reason")
_NO_ERROR_VALUES = ("false", "0", "none", "null", "nan", "-", "なし")


def read_row(cells: dict[str, Any], extra_cells: dict[str, Any], location: str, context: RowContext) -> Case:
    """Reads the cells that `ColumnMapping.split_row` returned. A row without an id gets an empty id."""
    case = Case(as_text(cells.get("id")).strip(), columns=extra_cells)
    is_simple = cells.keys() <= _SIMPLE_COLUMNS
    if not is_simple:
        _expand_cells(case, cells, location)
    if "prompt" in cells and vertex_rows.is_messages(messages := try_parse_structure(cells["prompt"])):
        cells.setdefault("messages", messages)
        del cells["prompt"]
        is_simple = False
    if "messages" in cells:
        _read_conversation(case, cells, location, context)
    elif not _INPUT_COLUMNS.isdisjoint(cells) or not is_blank(cells.get("response")):
        case.turns = [read_prompt(cells.get("prompt"), location)]
        fill_turn(case.turns[0], cells, location, context)
        if _INPUT_COLUMNS.isdisjoint(cells):
            context.add_note(
                Message("a response has no prompt, so a judge sees no question; reference metrics still work")
            )
    elif "starting_prompt" not in cells:
        raise InputError(Message(t"{location}: has no prompt, only {', '.join(map(repr, [*cells, *extra_cells]))}."))
    if "error" in cells:
        _read_error(case, cells["error"], context)
    if not is_simple:
        _read_setup(case, cells, location, context)
        _read_annotations(case, cells, location, context)
    if extra_cells and case.turns and (last := case.turns[-1]).response is not None:
        last.finish_reason = last.finish_reason or read_finish_reason(get_first(extra_cells, *_FINISH_REASON_COLUMNS))
    return case


def write_row(case: Case) -> dict[str, Any]:
    """Returns a row of JSON values that `read_row` reads back. `prompt` and `response` describe the last turn."""
    row: dict[str, Any] = {"id": case.id} | (write_turn(case.turns[-1]) if case.turns else {})
    rubrics: list[tuple[Rubric, dict[str, int]]] = [(rubric, {}) for rubric in case.rubrics]
    rubrics += [(rubric, {"turn": index}) for index, turn in enumerate(case.turns) for rubric in turn.rubrics]
    groups: dict[str, list[dict[str, Any]]] = {}
    for rubric, turn_field in rubrics:
        groups.setdefault(rubric.group or "", []).append(write_rubric(rubric) | turn_field)
    session = case.session and as_builtins(case.session)
    optional_cells = {
        "previous_turns": [write_turn(turn) for turn in case.turns[:-1]],
        "conversation_history": [write_turn(turn) for turn in case.history],
        "context": list(case.context),
        "rubrics": groups.pop("", None),
        "rubric_groups": groups,
        "tags": list(case.tags),
        "agents": as_builtins(case.agents),
        "session_inputs": session and {"session_id" if key == "id" else key: item for key, item in session.items()},
        "tool_stubs": [({} if stub.error else {"response": None}) | as_builtins(stub) for stub in case.stubs],
        "error": case.error,
        "run_details": row.pop("run_details", {}) | as_builtins(get_details(case, CASE_DETAILS)),
    }
    row |= {name: value for name, value in optional_cells.items() if value}
    row |= omit_none(
        final_session_state=case.expected_state, **(write_scenario(case.scenario) if case.scenario else {})
    )
    return row | {name: value for name, value in case.columns.items() if name not in row}


def _expand_cells(case: Case, cells: dict[str, Any], location: str) -> None:
    if "request" in cells:
        vertex_rows.expand_request(cells, f"{location}: request")
    if "agent_data" in cells:
        vertex_rows.expand_agent_data(case, cells, f"{location}: agent_data")
    if "instruction" in cells and not cells.keys() & {"prompt", "messages", "starting_prompt"}:
        cells["prompt"] = cells.pop("instruction")


def _read_conversation(case: Case, cells: dict[str, Any], location: str, context: RowContext) -> None:
    cell_location = f"{location}: messages"
    system, turns = openai_chat.read_messages(parse_structure(cells["messages"], cell_location), cell_location)
    if system:
        cells.setdefault("instruction", system)
    if "prompt" in cells:
        _merge_prompt(turns, read_prompt(cells["prompt"], location))
    if not turns:
        raise InputError(Message(t"{cell_location}: has no message from the user."))
    answered = [turn for turn in turns if turn.response is not None]
    unanswered = turns[len(answered) :]
    has_answer = any(cells.get(name) is not None for name in ("response", "predicted_trajectory", "response_media"))
    if unanswered and (has_answer or _is_error(cells.get("error")) or (answered and context.for_agent)):
        case.history, case.turns = answered, [openai_chat.join_turns(unanswered)]
    elif unanswered and answered:
        case.turns = answered
        case.columns["closing_message"] = openai_chat.join_turns(unanswered).prompt
        context.add_note(Message("the last user message has no reply, so the answer before it is the one scored"))
    else:
        case.turns = turns
    if cells.get("response", "") is None:
        del cells["response"]
    last = case.turns[-1]
    fill_turn(last, cells, location, context)
    for turn in case.turns[:-1]:
        separate_reasoning(turn)
    if len(case.turns) > 1:
        case.expected_calls, last.expected_calls = last.expected_calls, None


def _merge_prompt(turns: list[Turn], prompt_turn: Turn) -> None:
    """Uses `prompt_turn` as the missing first prompt, or appends it unless `turns` already has that prompt."""
    if turns and not turns[0].prompt and not turns[0].media and len(turns) == 1:
        turns[0].prompt, turns[0].media, turns[0].parts = prompt_turn.prompt, prompt_turn.media, prompt_turn.parts
    elif all(turn.prompt.strip() != prompt_turn.prompt.strip() for turn in turns):
        turns.append(prompt_turn)


def _is_error(value: Any) -> bool:
    return bool(value) and as_text(value).strip().lower() not in _NO_ERROR_VALUES


def _read_error(case: Case, value: Any, context: RowContext) -> None:
    if not _is_error(value):
        return
    if context.for_agent:
        case.columns["error"] = value  # the error belongs to a previous run
        return
    case.error = as_text(value)
    if case.turns and not case.response and not case.turns[-1].response_media:
        case.turns[-1].response, case.turns[-1].calls_unknown = None, False


def _read_setup(case: Case, cells: dict[str, Any], location: str, context: RowContext) -> None:
    """Reads the earlier turns, the scenario, the session and the agent's declaration."""

    def parse_cell(name: str) -> tuple[Any, str]:
        return parse_structure(cells[name], f"{location}: {name}"), f"{location}: {name}"

    if "previous_turns" in cells:
        case.turns[:0] = _read_turn_rows(*parse_cell("previous_turns"), context)
    if "conversation_history" in cells:
        case.history[:0] = _read_history(cells, f"{location}: conversation_history", context)
    if not cells.keys().isdisjoint(_SCENARIO_COLUMNS):
        scenario_cells = {name: cells[name] for name in _SCENARIO_COLUMNS if name in cells}
        case.scenario = read_scenario(
            scenario_cells | omit_none(user_persona=try_parse_structure(cells.get("user_persona"))), location
        )
    if "session_inputs" in cells:
        case.session = read_session(*parse_cell("session_inputs"))
    if "tool_stubs" in cells:
        case.stubs = read_stubs(*parse_cell("tool_stubs"))
    if "final_session_state" in cells:
        state, cell_location = parse_cell("final_session_state")
        case.expected_state = expect_type(state, dict, cell_location)
    if "agents" in cells:
        case.agents = vertex_rows.read_agents(*parse_cell("agents"))
    if "instruction" in cells or "tools" in cells:
        case.agents = case.agents or [AgentInfo(next((turn.author for turn in case.turns if turn.author), "agent"))]
        root = case.agents[0]
        root.instruction = vertex_rows.read_content_text(cells.get("instruction"), location) or root.instruction
        declarations = read_list(cells.get("tools"), f"{location}: tools")
        root.tools = openai_chat.read_tools(declarations, f"{location}: tools") or root.tools
    if "run_details" in cells:
        saved, cell_location = parse_cell("run_details")
        restore_details(case, CASE_DETAILS, expect_type(saved, dict, cell_location), cell_location, context)


def _read_annotations(case: Case, cells: dict[str, Any], location: str, context: RowContext) -> None:
    """Reads the context documents, rubrics, tags and steps."""
    if "context" in cells:
        raw_context = cells["context"] if context.typed else try_parse_structure(cells["context"])
        documents = raw_context if isinstance(raw_context, list) else [cells["context"]]
        case.context = [vertex_rows.read_content_text(item, location) for item in documents if not is_blank(item)]
    if "rubrics" in cells or "rubric_groups" in cells:
        rubrics = read_list(cells.get("rubrics"), f"{location}: rubrics", r"\n")
        groups = parse_structure(cells.get("rubric_groups", {}), f"{location}: rubric_groups")
        vertex_rows.add_rubrics(case, rubrics, groups, location)
    if "tags" in cells:
        case.tags = _read_tags(try_parse_structure(cells["tags"]))
    for name in ("steps", "reference_steps"):
        if name in cells:
            is_json = isinstance(cells[name], str) and cells[name].lstrip().startswith("[{")
            case.columns[name] = (
                parse_structure(cells[name], f"{location}: {name}") if is_json else try_parse_structure(cells[name])
            )
    if "steps" in case.columns and case.turns and _has_steps_as_response(case):
        if context.for_agent:
            del case.columns["steps"]  # output of a previous run; it would be scored instead of the new response
        elif not (case.response or case.error):
            case.turns[-1].response = as_text(case.columns["steps"])


def _has_steps_as_response(case: Case) -> bool:
    """Returns whether the `steps` column is the agent's output. It may also be a count or a list of instructions."""
    steps, turn = case.columns["steps"], case.turns[-1]
    is_timed = isinstance(steps, list) and all(isinstance(step, dict) and "start" in step for step in steps)
    return "reference_steps" in case.columns or bool(turn.media) or (is_timed and turn.response is None)


def _read_tags(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [f"{key}={as_text(item)}" for key, item in value.items()]
    if isinstance(value, list):
        return [as_text(item) for item in value if not is_blank(item)]
    return split_text(as_text(value), r"[,;|、，\n]")


def _read_history(cells: dict[str, Any], location: str, context: RowContext) -> list[Turn]:
    value = cells["conversation_history"]
    if isinstance(value, str) and not value.lstrip().startswith(("[{", "[]", "[\n")):
        value = try_parse_structure(value)
        if isinstance(value, str):
            return [Turn(value)]  # a transcript as one text
    items = expect_type(parse_structure(value, location), list, location)
    if all(isinstance(item, dict) and "prompt" in item for item in items):
        return _read_turn_rows(items, location, context)
    system, turns = openai_chat.read_messages(items, location)
    if system:
        cells.setdefault("instruction", system)
    return turns


def _read_turn_rows(items: Any, location: str, context: RowContext) -> list[Turn]:
    turns = []
    for index, item in enumerate(expect_type(items, list, location)):
        item_location = f"{location}[{index}]"
        cells = omit_none(**expect_type(item, dict, item_location))
        turns.append(read_prompt(cells.get("prompt"), item_location))
        fill_turn(turns[-1], cells, item_location, context)
    return turns

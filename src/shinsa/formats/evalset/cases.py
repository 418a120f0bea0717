"""Reads and writes one case of an ADK eval set. Shinsa's keys are at case level, where ADK allows extra keys."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from shinsa.core import Case, InputError, Message, Session, Stub, Turn
from shinsa.formats.evalset.rubrics import get_rubric_key, read_rubric, read_rubrics, write_adk_rubric, write_rubric
from shinsa.formats.evalset.scenarios import read_scenario, write_scenario
from shinsa.formats.evalset.turns import read_invocation, write_invocation
from shinsa.formats.fields import Fields, ObjectSchema, expect_type, omit_none
from shinsa.formats.messages import genai

_CASE = ObjectSchema(
    "eval_id conversation conversation_scenario session_input rubrics final_session_state creation_timestamp"
    " tags context tool_stubs rubric_groups accepted_answers expected_tool_uses state_deltas",
    closed=False,
)
_SESSION = ObjectSchema("app_name user_id state events session_id", closed=False)
_STUB = ObjectSchema("tool args response error")


def read_case(data: Any, location: str) -> Case:
    fields = _CASE.read(data, location)
    raw_id = fields.values.get("eval_id")
    case = Case(str(raw_id) if type(raw_id) is int else fields.require("eval_id", str))
    fields.location = location = f"{location} ({case.id})"
    case.turns = [read_invocation(*item) for item in fields.iter_items("conversation")]
    if "conversation_scenario" in fields:
        case.scenario = read_scenario(fields.values["conversation_scenario"], fields.locate("conversation_scenario"))
    if bool(case.turns) == bool(case.scenario):
        both = Message(", not both") if case.turns else ""
        raise InputError(
            Message(t"{location}: give a conversation with at least one turn, or a conversation_scenario{both}.")
        )
    if "session_input" in fields:
        case.session = read_session(fields.values["session_input"], fields.locate("session_input"))
    case.rubrics = read_rubrics(fields.iter_items("rubrics"))
    case.expected_state = fields.get("final_session_state", dict) or None
    case.tags = fields.get_strings("tags")
    case.context = fields.get_strings("context")
    case.stubs = read_stubs(fields.values.get("tool_stubs"), fields.locate("tool_stubs"))
    if "expected_tool_uses" in fields:
        case.expected_calls = [
            genai.read_call(*item, expected=True) for item in fields.iter_items("expected_tool_uses")
        ]
    for turn, (answers, answers_location) in _iter_turn_items(case, fields, "accepted_answers"):
        answers = expect_type(answers, list, answers_location)
        turn.references += [expect_type(answer, str, answers_location) for answer in answers]
    for turn, (state_delta, delta_location) in _iter_turn_items(case, fields, "state_deltas"):
        turn.state_delta = expect_type(state_delta, dict, delta_location)
    _read_rubric_groups(case, fields)
    case.columns = _CASE.get_extra_fields(fields)
    return case


def write_case(case: Case) -> dict[str, Any]:
    turns = [] if case.scenario else case.turns
    case_calls = case.expected_calls
    if case_calls is not None and len(turns) == 1 and turns[0].expected_calls is None:
        turns, case_calls = [replace(turns[0], expected_calls=case_calls)], None
    has_alternatives = any(len(turn.references) > 1 for turn in turns)
    serialized = omit_none(
        eval_id=case.id,
        conversation=[write_invocation(turn) for turn in turns] or None,
        conversation_scenario=case.scenario and omit_none(**write_scenario(case.scenario)),
        session_input=_write_session(case),
        rubrics=[write_adk_rubric(rubric) for rubric in case.rubrics if not rubric.group] or None,
        final_session_state=case.expected_state,
        tags=case.tags or None,
        context=case.context or None,
        tool_stubs=[_write_stub(stub) for stub in case.stubs] or None,
        rubric_groups=_write_rubric_groups(case, turns) or None,
        accepted_answers=[turn.references[1:] for turn in turns] if has_alternatives else None,
        state_deltas=[turn.state_delta for turn in turns] if any(turn.state_delta for turn in turns) else None,
        expected_tool_uses=None if case_calls is None else [genai.write_call(call) for call in case_calls],
    )
    return serialized | {key: value for key, value in case.columns.items() if _CASE.is_extra_key(key)}


def read_session(data: Any, location: str) -> Session | None:
    session = _SESSION.read(data, location)
    if not session.values:
        return None
    events = [expect_type(event, dict, event_location) for event, event_location in session.iter_items("events")]
    genai.read_events(Turn(), events, session.locate("events"))  # validates the events before the run starts
    app, user, session_id = (session.get(key, str) or None for key in ("app_name", "user_id", "session_id"))
    return Session(app_name=app, user_id=user, state=session.get("state", dict) or {}, events=events, id=session_id)


def read_stubs(data: Any, location: str) -> list[Stub]:
    """Reads `{tool: response}` or `[{tool, args?, response | error}]`."""
    if isinstance(data, dict):
        return [Stub(tool, response) for tool, response in data.items()]
    stubs = []
    for index, item in enumerate(expect_type([] if data is None else data, list, location)):
        stub = _STUB.read(item, f"{location}[{index}]")
        if "response" in stub if "error" in stub else "response" not in item:
            raise InputError(Message(t"{stub.location}: give either a response or an error."))
        args = stub.get("args", dict) or {}
        tool = stub.require("tool", str)
        stubs.append(Stub(tool, response=stub.values.get("response"), args=args, error=stub.get("error", str)))
    return stubs


def _write_stub(stub: Stub) -> dict[str, Any]:
    outcome = {"response": stub.response} if stub.error is None else {"error": stub.error}
    return omit_none(tool=stub.tool, args=stub.args or None) | outcome


def _write_session(case: Case) -> dict[str, Any] | None:
    if not case.session and not case.history:
        return None
    session = case.session or Session()
    events = list(session.events)
    for turn in case.history:
        answer = genai.write_content(turn.response or "", turn.response_media)
        events.append({"author": "user", "content": genai.write_message(turn)})
        events += [{key: e[key] for key in ("author", "content")} for e in genai.write_events(turn) if "content" in e]
        events.append({"author": turn.author or "agent", "content": answer})
    return omit_none(
        app_name=session.app_name or "EvaluationGenerator",
        user_id=session.user_id or "test_user_id",
        state=session.state,
        events=events or None,
        session_id=session.id,
    )


def _iter_turn_items(case: Case, fields: Fields, key: str) -> Iterator[tuple[Turn, tuple[Any, str]]]:
    """Pairs each turn with its item of the list at `key`, and that item's location."""
    items = list(fields.iter_items(key))
    if items and len(items) != len(case.turns):
        raise InputError(Message(t"{fields.locate(key)}: must contain one item for each of {len(case.turns)} turns."))
    return zip(case.turns, items, strict=False)


def _read_rubric_groups(case: Case, fields: Fields) -> None:
    """A rubric may have a zero-based `turn`. The group "" adds Shinsa's keys to ADK rubrics with the same ids."""
    indexes_by_turn: dict[int | None, dict[Any, int]] = {}
    for group, items in (fields.get("rubric_groups", dict) or {}).items():
        group_location = f"{fields.locate('rubric_groups')}: {group}"
        items = items.get("rubrics") if isinstance(items, dict) else items
        for index, item in enumerate(expect_type(items, list, group_location)):
            location = f"{group_location}[{index}]"
            rubrics, turn = case.rubrics, None
            if isinstance(item, dict) and "turn" in item:
                if (turn := expect_type(item["turn"], int, f"{location}: turn")) not in range(len(case.turns)):
                    raise InputError(Message(t"{location}: the case has no turn {turn}. Turns count from 0."))
                rubrics = case.turns[turn].rubrics
                item = {key: value for key, value in item.items() if key != "turn"}
            rubric = replace(read_rubric(item, location), group=group or None)
            if turn not in indexes_by_turn:
                indexes_by_turn[turn] = {get_rubric_key(other): i for i, other in enumerate(rubrics)}
            rubric_index = indexes_by_turn[turn].setdefault(get_rubric_key(rubric), len(rubrics))
            if rubric_index < len(rubrics) and group:
                raise InputError(Message(t"{location}: the rubric id {rubric.id!r} is used twice."))
            rubrics[rubric_index : rubric_index + 1] = [rubric]


def _write_rubric_groups(case: Case, turns: list[Turn]) -> dict[str, list[dict[str, Any]]]:
    groups: dict[str, list[dict[str, Any]]] = {}
    for index, rubrics in [(None, case.rubrics), *enumerate(turn.rubrics for turn in turns)]:
        for rubric in rubrics:
            if (serialized := write_rubric(rubric)) != write_adk_rubric(rubric):
                groups.setdefault(serialized.pop("group", ""), []).append(serialized | omit_none(turn=index))
    return groups

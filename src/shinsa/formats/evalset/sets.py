"""ADK's eval sets and test files, current and legacy, and its scenario files."""

from collections import Counter
from pathlib import Path
from typing import Any

from shinsa.core import Case, Event, InputError, Message, Session, Suite, Turn
from shinsa.formats.evalset.cases import read_case, read_session, write_case
from shinsa.formats.evalset.rubrics import read_rubric, write_rubric
from shinsa.formats.evalset.scenarios import compute_scenario_id, read_scenario
from shinsa.formats.evalset.turns import read_invocation, write_invocation
from shinsa.formats.fields import ObjectSchema
from shinsa.formats.messages.tool_calls import read_call

__all__ = [
    "SUFFIXES",
    "is_eval_set",
    "read_eval_set",
    "read_invocation",
    "read_rubric",
    "write_eval_set",
    "write_invocation",
    "write_rubric",
]

SUFFIXES = (".evalset.json", ".test.json")

_SET = ObjectSchema("eval_set_id eval_cases name description creation_timestamp", closed=False)
_SCENARIOS = ObjectSchema("scenarios")
_LEGACY_CASE = ObjectSchema("name data initial_session initial_state", closed=False)
_LEGACY_TURN = ObjectSchema("query reference expected_tool_use expected_intermediate_agent_responses", closed=False)
_LEGACY_NOTE = ObjectSchema("author text", closed=False)


def is_eval_set(data: Any) -> bool:
    """Returns whether `data` is an ADK eval file, not a table or a Vertex dataset (which also has `eval_cases`)."""
    if isinstance(data, dict):
        cases = _get_first_item_keys(data.get("eval_cases") or data.get("evalCases"))
        return bool(data.keys() & {"eval_set_id", "evalSetId", "scenarios"} or cases & {"eval_id", "evalId"})
    keys = _get_first_item_keys(data)
    if keys >= {"name", "data"}:
        return "query" in _get_first_item_keys(data[0]["data"])
    return keys >= {"query", "expected_tool_use"} and "response" not in keys


def read_eval_set(data: Any, source: str, session: Session | None = None) -> Suite:
    """Reads an ADK eval file. `session` is the initial session for a legacy test file or a scenario file."""
    name = Path(source).name
    suite = Suite(next((name.removesuffix(suffix) for suffix in (*SUFFIXES, ".json") if name.endswith(suffix)), name))
    if isinstance(data, list) and not _get_first_item_keys(data) & {"data"}:
        turns = [_read_legacy_turn(turn, Message(t"{source}: turn {number}")) for number, turn in enumerate(data, 1)]
        suite.cases = [Case(_path_to_case_id(source), turns, session=session)] if turns else []
    elif isinstance(data, dict) and "scenarios" in data:
        scenarios = [read_scenario(*item) for item in _SCENARIOS.read(data, source).iter_items("scenarios")]
        suite.cases = [
            Case(compute_scenario_id(scenario), scenario=scenario, session=session) for scenario in scenarios
        ]
    elif session:
        raise InputError(
            Message(t"{source}: an eval set contains the session of each case, so it takes no initial session file.")
        )
    elif isinstance(data, list):
        suite.cases = [_read_legacy_case(item, f"{source}: [{index}]", suite) for index, item in enumerate(data)]
    else:
        _read_current_format(data, source, suite)
    if not suite.cases:
        raise InputError(Message(t"{source}: the set has no cases, so there is nothing to evaluate."))
    if duplicate_ids := [case_id for case_id, count in Counter(case.id for case in suite.cases).items() if count > 1]:
        raise InputError(Message(t"{source}: more than one case has the id {duplicate_ids[0]!r}."))
    return suite


def write_eval_set(suite: Suite) -> dict[str, Any]:
    """Returns an ADK eval set with the prompts and expectations of `suite`, without its recorded responses."""
    cases = {case.id: case for case in reversed(suite.cases)}
    ids = dict.fromkeys(case.id for case in suite.cases)
    return {"eval_set_id": suite.id, "name": suite.id, "eval_cases": [write_case(cases[case_id]) for case_id in ids]}


def _get_first_item_keys(items: Any) -> set[str]:
    return set(items[0]) if isinstance(items, list) and items and isinstance(items[0], dict) else set()


def _path_to_case_id(source: str) -> str:
    """Normalizes the path `source`, so that a file's case id is the same in every run."""
    path, cwd = Path(source).resolve(), Path.cwd().resolve()
    return (path.relative_to(cwd) if path.is_relative_to(cwd) else path).as_posix()


def _read_current_format(data: Any, source: str, suite: Suite) -> None:
    fields = _SET.read(data, source)
    fields.require("eval_cases", list)
    suite.id = fields.get("eval_set_id", str) or suite.id
    suite.cases = [read_case(*item) for item in fields.iter_items("eval_cases")]
    keys = [*_SET.get_extra_fields(fields), *(key for case in suite.cases for key in case.columns)]
    if keys := [key for key in keys if key not in ("steps", "reference_steps")]:
        names = ", ".join(list(dict.fromkeys(keys))[:10])
        suite.notes.append(Message(t"{source}: no built-in metric checks these keys: {names}."))


def _read_legacy_case(data: Any, location: str, suite: Suite) -> Case:
    fields = _LEGACY_CASE.read(data, location)
    case = Case(fields.require("name", str), [_read_legacy_turn(*item) for item in fields.iter_items("data")])
    if not case.turns:
        raise InputError(Message(t"{fields.locate('data')}: the case has no turns."))
    case.session = read_session(fields.values.get("initial_session", {}), fields.locate("initial_session"))
    if any((fields.get("initial_state", dict) or {}).values()):
        suite.notes.append(
            Message(t"{location}: initial_state is ignored, as in ADK. Move it to initial_session.state.")
        )
    return case


def _read_legacy_turn(data: Any, location: str) -> Turn:
    fields = _LEGACY_TURN.read(data, location)
    turn = Turn(fields.require("query", str), calls_implied=True)
    turn.references = [reference for reference in fields.get_strings("reference") if reference]
    if "expected_tool_use" in fields:
        turn.expected_calls = [read_call(*item, expected=True) for item in fields.iter_items("expected_tool_use")]
    notes = [_LEGACY_NOTE.read(*item) for item in fields.iter_items("expected_intermediate_agent_responses")]
    turn.expected_notes = [Event(note.get("author", str) or "", note.require("text", str)) for note in notes]
    return turn

import copy
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.adk_files import build_eval_case, build_eval_set, build_invocation, build_text_content

from shinsa.core import Case, InputError, Persona, Rubric, Session, Stub, Suite, ToolCall, Turn
from shinsa.formats.evalset.sets import is_eval_set, read_eval_set, read_rubric, write_eval_set, write_rubric

RUBRIC = {"rubric_id": "polite", "rubric_content": {"text_property": "丁寧である"}}
BEHAVIOR = {"name": "短気", "description": "d", "behavior_instructions": ["急かす"], "violation_rubrics": ["待つ"]}
SCENARIO = {
    "starting_prompt": "予約したい",
    "conversation_plan": "京都を予約する",
    "user_persona": {"id": "HASTY", "description": "急いでいる", "behaviors": [BEHAVIOR]},
}
FULL_EVAL_SET = build_eval_set(
    build_eval_case(
        "full",
        build_invocation(rubrics=[RUBRIC | {"must_pass": True}]),
        build_invocation(intermediate_data={"intermediate_responses": [["root", [{"text": "調べます"}]]]}),
        session_input={"app_name": "a", "user_id": "u", "state": {"planName": "free"}},
        rubrics=[RUBRIC | {"weight": 2, "levels": {"1": "無礼", "5": "丁寧"}}],
        rubric_groups={"style": ["短い", {"text": "敬語", "turn": 1, "importance": "HIGH"}]},
        final_session_state={"isBooked": True},
        accepted_answers=[["京都です"], []],
        tags=["ja"],
        context=["規約"],
        tool_stubs=[{"tool": "book", "args": {"n": 1}, "error": "満席"}, {"tool": "log", "response": None}],
        owner="営業",
    ),
    {"eval_id": "simulated", "conversation_scenario": SCENARIO},
)


def read_set(data, name="trips.evalset.json", **options):
    return read_eval_set(data, name, **options)


def test_every_key_of_a_case_is_read():
    suite = read_set(FULL_EVAL_SET)
    full = suite.cases[0]
    assert full.turns[0].expected_calls == [ToolCall("search", {"city_name": "京都"})]
    assert full.turns[0].references == ["京都ですね", "京都です"]
    assert [note.text for note in full.turns[1].expected_notes] == ["調べます"]
    assert (full.session, full.expected_state) == (Session("a", "u", {"planName": "free"}), {"isBooked": True})
    assert full.stubs == [Stub("book", args={"n": 1}, error="満席"), Stub("log")]
    assert [(r.text, r.group, r.weight) for r in full.rubrics] == [("丁寧である", None, 2), ("短い", "style", 1)]
    assert [(r.text, r.importance) for r in full.turns[1].rubrics] == [("敬語", "high")]
    assert full.columns == {"owner": "営業"}
    assert "owner" in suite.notes[0]


def test_written_eval_set_round_trips_through_adk():
    from google.adk.evaluation.eval_set import EvalSet

    suite = read_set(FULL_EVAL_SET)
    loaded = EvalSet.model_validate_json(json.dumps(write_eval_set(suite)))
    for by_alias in (False, True):
        assert read_set(json.loads(loaded.model_dump_json(by_alias=by_alias))).cases == suite.cases


def test_table_rows_export_as_a_valid_adk_eval_set():
    from google.adk.evaluation.eval_set import EvalSet

    row = Case(
        "1", [Turn("次は?")], [Turn("やあ", response="はい")], expected_calls=[ToolCall("f")], columns={"tag": 1}
    )
    serialized = write_eval_set(Suite("rows", [row, row]))
    (loaded,) = EvalSet.model_validate_json(json.dumps(serialized)).eval_cases
    assert [event.content.parts[0].text for event in loaded.session_input.events] == ["やあ", "はい"]
    assert read_set(serialized).cases[0].turns[0].expected_calls == [ToolCall("f")]


def test_scenario_id_matches_adk():
    import hashlib

    from google.adk.evaluation.conversation_scenarios import ConversationScenario

    scenarios = [SCENARIO, {"starting_prompt": "a", "conversation_plan": "b"}]
    dumps = [json.dumps(ConversationScenario(**scenario).model_dump(), sort_keys=True) for scenario in scenarios]
    ids = [hashlib.sha256(dump.encode()).hexdigest()[:8] for dump in dumps]
    assert [scenario_case.id for scenario_case in read_set({"scenarios": scenarios}).cases] == ids
    assert read_set({"scenarios": [SCENARIO | {"user_persona": "novice"}]}).cases[0].scenario.persona == Persona(
        "NOVICE"
    )


def test_top_level_keys_accept_camel_case():
    data = {
        "evalSetId": "s",
        "evalCases": [{"evalId": "c", "conversation": [{"userContent": build_text_content("やあ")}]}],
    }
    assert read_set(data) == Suite("s", [Case("c", [Turn("やあ", calls_implied=True)])])


def test_empty_expected_calls_differ_from_unspecified():
    turns = [build_invocation(intermediate_data=steps) for steps in (None, {}, {"invocation_events": []})]
    assert [turn.expected_calls for turn in read_set(build_eval_set(build_eval_case("c", *turns))).cases[0].turns] == [
        None,
        [],
        [],
    ]


def test_reads_legacy_files():
    turns = [{"query": "a", "expected_tool_use": [{"tool_name": "f", "tool_input": {"x": 1}}]}, {"query": "b"}]
    (legacy_case,) = read_set(turns, "old/x.test.json", session=Session(state={"k": 1})).cases
    assert (legacy_case.id, legacy_case.session.state) == ("old/x.test.json", {"k": 1})
    assert [(t.references, t.expected_calls) for t in legacy_case.turns] == [
        ([], [ToolCall("f", {"x": 1})]),
        ([], None),
    ]
    suite = read_set([{"name": "one", "data": turns, "initial_session": {"state": {"k": 2}}}], "sub/old.evalset.json")
    assert (suite.id, suite.cases[0].id, suite.cases[0].session.state) == ("old", "one", {"k": 2})


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (build_eval_set(build_eval_case(final_sesion_state={"a": 1})), "Did you mean 'final_session_state'"),
        (build_eval_set(build_eval_case(rubric=[RUBRIC])), "Did you mean 'rubrics'"),
        (build_eval_set(build_eval_case(session_input={"stat": {"a": 1}})), "Did you mean 'state'"),
        (
            build_eval_set(build_eval_case("c", build_invocation(note="x"))),
            r"eval_cases\[0\] \(c\): conversation\[0\]: unknown key 'note'",
        ),
        (build_eval_set(build_eval_case("c", {"final_response": build_text_content("a")})), "user_content is required"),
        (
            build_eval_set(build_eval_case("c", build_invocation(intermediate_data={"tool_use": []}))),
            "Did you mean 'tool_uses'",
        ),
        (
            build_eval_set(build_eval_case("c", build_invocation(calls=[("f", "x=1")]))),
            "args: must be an object, not 'x=1'",
        ),
        (build_eval_set(build_eval_case(), build_eval_case()), "more than one case has the id 'kyoto'"),
        (build_eval_set(build_eval_case(rubrics=[RUBRIC, RUBRIC])), "'polite' is used twice"),
        (build_eval_set(build_eval_case(conversation_scenario=SCENARIO)), "not both"),
        (build_eval_set(build_eval_case(conversation=[])), "at least one turn"),
        (build_eval_set(build_eval_case(tool_stubs=[{"tool": "f"}])), "either a response or an error"),
        (build_eval_set(build_eval_case(rubric_groups={"g": [{"text": "a", "turn": 1}]})), "has no turn 1"),
        ({"scenarios": [SCENARIO | {"user_persona": "NOVIS"}]}, "Did you mean 'NOVICE'"),
        ({"eval_set_id": "s", "eval_cases": []}, "has no cases"),
        ([], "has no cases"),
        ([{"query": "a", "refrence": "b"}], "turn 1: unknown key 'refrence'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_eval_set_error_names_the_cause(data, cause):
    with pytest.raises(InputError, match=cause):
        read_set(data)


def iter_key_paths(value):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield (key,)
        yield from ((key, *path) for path in iter_key_paths(child))


def test_wrong_type_at_any_path_is_accepted_or_raises_input_error():
    accepted_count = 0
    for *path, key in iter_key_paths(FULL_EVAL_SET):
        for invalid_value in (None, 3, "x", [3], {"x": 3}):
            data = parent = copy.deepcopy(FULL_EVAL_SET)
            for step in path:
                parent = parent[step]
            parent[key] = invalid_value
            with suppress(InputError):
                json.dumps(write_eval_set(read_set(data)))
                accepted_count += 1
    assert accepted_count > 100


def test_tables_and_vertex_datasets_are_not_detected_as_eval_sets():
    others = [[{"query": "a", "reference": "b"}], {"eval_cases": [{"prompt": "a"}]}, [{"name": "a", "data": 1}], None]
    assert not any(map(is_eval_set, others))


def test_reads_every_rubric_format():
    vertex = {"rubricId": "polite", "content": {"property": {"description": "丁寧である"}}}
    for data in (RUBRIC, vertex | {"importance": "IMPORTANCE_UNSPECIFIED"}, {"id": "polite", "text": "丁寧である"}):
        assert read_rubric(data) == Rubric("polite", "丁寧である")
    assert read_rubric("短い").id != read_rubric("長い").id


NONBLANK_TEXT = st.text(min_size=1).filter(str.strip)


@given(
    st.builds(
        Rubric,
        NONBLANK_TEXT,
        NONBLANK_TEXT,
        group=st.none() | NONBLANK_TEXT,
        importance=st.sampled_from([None, "low"]),
        weight=st.floats(0.1, 9),
        must_pass=st.booleans(),
        levels=st.just({}) | st.dictionaries(st.integers(-2, 9), NONBLANK_TEXT, min_size=2),
    )
)
def test_rubric_round_trips(rubric):
    assert read_rubric(json.loads(json.dumps(write_rubric(rubric)))) == rubric

import contextlib
import hashlib
import json

import fsspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shinsa.core import (
    AgentInfo,
    Case,
    Event,
    InputError,
    Media,
    Persona,
    Rubric,
    Scenario,
    Session,
    Stub,
    Tool,
    ToolCall,
    Turn,
    Usage,
)
from shinsa.formats.data import read_data
from shinsa.formats.tables.columns import CANONICAL_NAMES
from shinsa.formats.tables.rows import write_row


def read_case(for_agent=False, **row):
    [case] = read_data([row], for_agent=for_agent).cases
    return case


def build_messages(*texts):
    return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]


def list_exchanges(turns):
    return [(turn.prompt, turn.response) for turn in turns]


def build_content(role, **part):
    return {"role": role, "parts": [part]}


def test_a_list_may_mix_prompts_rows_and_cases():
    cases = read_data(["null", "", {"question": 123, "topic": "x"}, Case("mine", [Turn("c")])]).cases
    assert [(case.id, case.prompt) for case in cases] == [("case-1", "null"), ("case-2", "123"), ("mine", "c")]
    assert (cases[1].columns, cases[1].turns[0].response) == ({"topic": "x"}, None)


@pytest.mark.parametrize(
    ("cell", "references"),
    [
        (0, ["0"]),
        (False, ["false"]),
        (" ", []),
        (["a", 2, None], ["a", "2"]),
        ('["a"]', ['["a"]']),
        ({"city": "東京"}, ['{"city":"東京"}']),
        (build_content("model", text="a"), ["a"]),
    ],
)
def test_reads_reference_cells(cell, references):
    assert read_case(prompt="p", reference=cell).references == references


def test_reads_lists_in_text_cells(tmp_path):
    (tmp_path / "a.tsv").write_text(
        "prompt\tresponse\treference\tcontext\treference_trajectory\ttags\tsteps\n"
        "a\tx\t['x' 'y']\t['c', 'd']\t[{'name': 'f', 'arguments': {'on': True}}]\t旅、鉄道\t[{\"start\": 0}]\n"
        'b\t["x"]\t["x", "y"]\t[1] A source [2]\t[]\t[wip] new\t\n'
    )
    first, second = read_data(tmp_path / "a.tsv").cases
    assert (first.references, first.context, first.tags) == (["x", "y"], ["c", "d"], ["旅", "鉄道"])
    assert (first.turns[0].expected_calls, first.columns) == ([ToolCall("f", {"on": True})], {"steps": [{"start": 0}]})
    assert (second.references, second.context, second.tags) == (['["x", "y"]'], ["[1] A source [2]"], ["[wip] new"])
    assert second.turns[0].expected_calls == []


def test_alias_applies_only_without_the_canonical_column():
    suite = read_data([{"prompt": "a", "response": "x", "answer": "gold"}, {"prompt": "b", "answer": "gold"}])
    assert [case.turns[0].response for case in suite.cases] == ["x", None]
    assert suite.notes == ["data: 'answer' is not read. If it contains the expected answer, rename it 'reference'."]
    with pytest.raises(InputError, match="'question' and 'input' could each be the prompt"):
        read_case(question="a", input="b")


def test_answer_column_is_preserved_when_an_agent_runs():
    suite = read_data([{"question": "a", "answer": "gold"}], for_agent=True)
    assert (suite.cases[0].columns, suite.cases[0].turns[0].response) == ({"answer": "gold"}, None)
    assert "rename it 'reference'" in suite.notes[-1]


def test_misspelled_column_raises_or_warns():
    with pytest.raises(InputError, match=r"item 2: unknown column 'refrence'\. Did you mean 'reference'"):
        read_data([{"prompt": "a", "reference": "x"}, {"prompt": "b", "refrence": "y"}])
    for name in ("groud_truth", "reference_text", "refrense", "正解（人手）"):
        assert f"{name!r} is not read" in read_data([{"prompt": "a", name: "x"}]).notes[0]
    assert read_data([{"prompt": "a", "content": "x", "preference": "y", "agent": "z"}]).notes == []


def test_an_instruction_is_the_prompt_when_there_is_none():
    assert (read_case(instruction="a").prompt, read_case(instruction="a").agents) == ("a", [])
    assert read_case(instruction="a", input="b").agents == [AgentInfo("agent", "a")]
    both = read_case(instruction="a", system_prompt="b")
    assert (both.prompt, both.agents[0].instruction) == ("a", "b")


def test_rows_share_an_id_only_as_declared_repeats():
    with pytest.raises(InputError, match="item 2: the id '7' is already used in data, item 1"):
        read_data([{"id": 7, "prompt": "a"}, {"id": "7 ", "prompt": "b"}])
    rows = [{"id": prompt, "prompt": prompt, "trial": trial} for trial in (0, 1) for prompt in "ab"]
    assert [case.id for case in read_data(rows).cases] == ["a", "b", "a", "b"]
    with pytest.raises(InputError, match="with the repeat 0 is already used"):
        read_data([*rows, rows[0]])


def test_a_conversation_is_scored_turn_by_turn():
    case = read_case(messages=build_messages("a", "b", "c", "d"), reference="r", reference_trajectory=["f"])
    assert list_exchanges(case.turns) == [("a", "b"), ("c", "d")]
    assert [(turn.references, turn.expected_calls) for turn in case.turns] == [([], None), (["r"], None)]
    assert case.expected_calls == [ToolCall("f", any_args=True)]
    assert read_case(messages=build_messages("a", "b"), reference_trajectory=["f"]).turns[0].expected_calls == [
        ToolCall("f", any_args=True)
    ]


def test_unanswered_last_user_message_becomes_closing_message():
    messages = build_messages("a", "b", "c")
    closed = read_case(messages=messages, reference="r")
    assert (list_exchanges(closed.turns), closed.reference, closed.columns) == (
        [("a", "b")],
        "r",
        {"closing_message": "c"},
    )
    for case, response in [
        (read_case(messages=messages, response="d"), "d"),
        (read_case(messages=messages, response=""), ""),
        (read_case(messages=messages, error="timeout"), None),
        (read_case(messages=messages, for_agent=True), None),
        (read_case(messages=messages[:2], prompt="c", response="d"), "d"),
        (read_case(history=messages[:2], prompt="c", response="d"), "d"),
        (read_case(prompt=messages, completion=[{"role": "assistant", "content": "d"}]), "d"),
    ]:
        assert (list_exchanges(case.history), list_exchanges(case.turns)) == ([("a", "b")], [("c", response)])


def test_user_only_messages_become_separate_turns():
    assert list_exchanges(read_case(messages=build_messages("a") + build_messages("b")).turns) == [
        ("a", None),
        ("b", None),
    ]


@pytest.mark.parametrize(("name", "count"), [("tau_airline", 100), ("tau_retail", 51)])
def test_recorded_conversations_keep_every_call_and_their_last_answer(shared, name, count):
    path = shared / "data" / f"{name}.jsonl"
    cases = read_data(path).cases
    assert len(cases) == count
    for case, row in zip(cases, map(json.loads, path.read_text().splitlines()), strict=True):
        messages = row["messages"]
        assert [call.name for call in case.calls if call.answered] == [
            m["name"] for m in messages if m["role"] == "tool"
        ]
        assert [call.args for call in case.expected_calls] == [call["arguments"] for call in row["expected_calls"]]
        assert case.agents[0].instruction == messages[0]["content"]
        assert None not in [turn.response for turn in case.turns]
        assert messages[-1]["role"] != "user" or case.response == messages[-2]["content"]


@pytest.mark.parametrize("name", ["bfcl", "when2call"])
def test_function_calling_sets_give_valid_schemas(shared, name):
    import jsonschema

    cases = read_data(shared / "data" / f"{name}.jsonl", for_agent=True).cases
    assert all(case.prompt and case.turns[-1].response is None for case in cases)
    for tool in [tool for case in cases[::8] for agent in case.agents for tool in agent.tools]:
        jsonschema.Draft7Validator.check_schema(tool.parameters)
    assert cases[0].agents[0].tools[0].parameters["type"] == "object"


EVENTS = [
    {"author": "planner", "content": build_content("model", function_call={"name": "fare", "args": {"to": "京都"}})},
    {"author": "planner", "content": build_content("user", function_response={"name": "fare", "response": {"yen": 9}})},
]
FARE_CALL = ToolCall("fare", {"to": "京都"}, result={"yen": 9}, answered=True)


def test_vertex_inference_results():
    agents = {
        "helper": {"agent_id": "helper"},
        "planner": {
            "instruction": "Plan.",
            "sub_agents": ["helper"],
            "tools": [{"function_declarations": [{"name": "fare"}]}],
        },
    }
    final = {"author": "planner", "content": build_content("model", text="9円"), "state_delta": {"done": True}}
    row = {"prompt": "京都まで", "response": "9円", "intermediate_events": EVENTS}
    with_data = read_case(
        **row, agent_data={"agents": agents, "turns": [{"turn_index": 0, "events": [*EVENTS, final]}]}
    )
    for case in (read_case(**row), with_data):
        assert (list_exchanges(case.turns), case.calls, case.turns[0].notes) == ([("京都まで", "9円")], [FARE_CALL], [])
    assert with_data.agents[0] == AgentInfo("planner", "Plan.", tools=[Tool("fare")], sub_agents=["helper"])
    assert with_data.state == {"done": True}


def test_an_image_in_a_content_keeps_its_bytes():
    case = read_case(prompt=build_content("user", inline_data={"mime_type": "image/png", "data": b"\x89PNG\xff"}))
    assert case.turns[0].media[0].read() == b"\x89PNG\xff"


def test_vertex_simulated_conversations():
    def build_turn(prompt, answer):
        user_event = {"author": "user", "content": build_content("user", text=prompt)}
        return {"events": [user_event, {"author": "planner", "content": build_content("model", text=answer)}]}

    plan = {"starting_prompt": "a", "conversation_plan": "Book."}
    assert read_case(**plan) == Case("case-1", scenario=Scenario("a", "Book."))
    data = json.dumps({"turns": [build_turn("a", "b"), build_turn("c", "d")]})
    assert list_exchanges(read_case(**plan, agent_data=data).turns) == [("a", "b"), ("c", "d")]


def test_vertex_rubric_groups_and_trajectories():
    rubric = {"rubric_id": "r", "content": {"property": {"description": "Polite."}}, "importance": "HIGH"}
    step = {"tool_name": "fare", "tool_input": {"to": "京都"}}
    case = read_case(
        prompt="a",
        rubrics="Short.\nTrue.",
        rubric_groups={"quality": {"group_id": "g", "rubrics": [rubric]}},
        predicted_trajectory=[step | {"tool_output": {"yen": 9}}],
        reference_trajectory=json.dumps([step]),
    )
    assert [rubric.text for rubric in case.rubrics[:2]] == ["Short.", "True."]
    assert case.rubrics[2] == Rubric("r", "Polite.", group="quality", importance="high")
    assert (case.calls, case.turns[0].expected_calls) == ([FARE_CALL], [ToolCall("fare", {"to": "京都"})])


def test_vertex_tool_metric_strings():
    text = json.dumps({"content": "", "tool_calls": [{"name": "f", "arguments": {"a": 1}}]})
    [turn] = read_case(prompt="p", response=text, reference=text).turns
    assert (turn.response, turn.references) == ("", [])
    assert turn.calls == turn.expected_calls == [ToolCall("f", {"a": 1})]


def test_an_error_is_never_an_answer():
    failure = json.dumps({"error": "Failed on attempt 3/3"})
    for case in (read_case(prompt="p", response=failure), read_case(prompt="p", response=None, agent_data=failure)):
        assert (case.error, case.turns[0].response) == ("Failed on attempt 3/3", None)
    assert read_case(prompt="p", response=failure, reference='{"error": "sold out"}').response == failure
    assert read_case(prompt="p", response="a", error="FALSE").error is None


@pytest.mark.parametrize(
    "answer", ['{"parts": ["bolt"]}', '{"choices": ["a", "b"]}', '{"error": null}', '{"role": "admin"}', "[1]"]
)
def test_json_answer_is_preserved_verbatim(answer):
    case = read_case(prompt=answer, response=answer)
    assert (list_exchanges(case.turns), case.error) == ([(answer, answer)], None)


def test_logged_requests_and_responses():
    gemini = read_case(
        request={
            "systemInstruction": {"parts": [{"text": "Be brief."}]},
            "contents": [
                build_content("user", text="a"),
                build_content("model", text="b"),
                build_content("user", text="c"),
            ],
        },
        response={
            "candidates": [{"content": build_content("model", text="d")}],
            "usageMetadata": {"promptTokenCount": 5, "candidatesTokenCount": 2},
        },
    )
    completion = {"choices": [{"message": {"content": "d"}}], "usage": {"prompt_tokens": 5, "completion_tokens": 2}}
    request = {"messages": [{"role": "system", "content": "Be brief."}, *build_messages("a", "b", "c")]}
    responses = read_case(
        request={"instructions": "Be brief.", "input": build_messages("a", "b", "c")},
        response={
            "object": "response",
            "output": build_messages("", "d")[1:],
            "usage": {"input_tokens": 5, "output_tokens": 2},
        },
    )
    for case in (gemini, read_case(request=request, response=json.dumps(completion)), responses):
        assert (list_exchanges(case.history), list_exchanges(case.turns)) == ([("a", "b")], [("c", "d")])
        assert (case.agents[0].instruction, case.turns[0].usage) == ("Be brief.", Usage(5, 2))
    with_reference = read_case(request={"messages": build_messages("a", "gold")}, response="d")
    assert (list_exchanges(with_reference.turns), with_reference.references) == ([("a", "d")], ["gold"])


def test_a_blocked_gemini_request_is_an_error():
    case = read_case(prompt="a", response={"promptFeedback": {"blockReason": "SAFETY"}, "usageMetadata": {}})
    assert (case.error, case.turns[0].response) == ("the prompt was blocked: SAFETY", None)


@pytest.fixture
def write_media_row(tmp_path):
    (tmp_path / "set" / "clips").mkdir(parents=True)
    (tmp_path / "set" / "clips" / "作業.MP4").write_bytes(b"video")
    (tmp_path / "secret.png").write_bytes(b"secret")
    (tmp_path / "set" / "link.png").symlink_to(tmp_path / "secret.png")

    def write_data_file(name):
        (tmp_path / "set" / "a.jsonl").write_text(json.dumps({"prompt": "p", "video": str(name)}))
        return tmp_path / "set" / "a.jsonl"

    return write_data_file


def test_media_path_is_relative_to_the_data_file(write_media_row):
    [media] = read_data(write_media_row("clips\\作業.MP4")).cases[0].turns[0].media
    assert (media.mime_type, media.digest, media.read()) == (
        "video/mp4",
        hashlib.sha256(b"video").hexdigest(),
        b"video",
    )
    with pytest.raises(InputError, match=r"video: .*no such file\. Did you mean '作業\.MP4'"):
        read_data(write_media_row("clips/作.MP4"))


def test_external_media_requires_media_roots(write_media_row, tmp_path):
    secret = tmp_path / "secret.png"
    for name in ("../secret.png", "link.png", secret, secret.as_uri()):
        with pytest.raises(InputError, match=r"outside the data file's directory.*--allow-media"):
            read_data(write_media_row(name))
        assert read_data(write_media_row(name), media_roots=[tmp_path]).cases[0].turns[0].media[0].read() == b"secret"
    assert read_case(prompt="p", response_image=secret).turns[0].response_media[0].read() == b"secret"


def test_a_url_is_kept_and_not_fetched():
    [media] = read_case(prompt="p", image="gs://bucket/a.png").turns[0].media
    assert (media.mime_type, media.uri, media.read()) == ("image/png", "gs://bucket/a.png", None)


def test_relative_media_in_a_remote_file_resolves_to_a_url():
    with fsspec.open("memory://clips/a.csv", "wb") as file:
        file.write(b"prompt,video\np,day1/a.mp4\n")
    assert read_data("memory://clips/a.csv").cases[0].turns[0].media == [
        Media("video/mp4", uri="memory://clips/day1/a.mp4")
    ]


def test_a_path_in_a_message_is_not_opened_even_after_a_round_trip(write_media_row, tmp_path):
    for name in (str(tmp_path / "secret.png"), (tmp_path / "secret.png").as_uri()):
        case = read_case(messages=[{"role": "user", "content": [{"type": "image_url", "image_url": {"url": name}}]}])
        assert [item.turns[0].media[0].read() for item in (case, read_case(**write_row(case)))] == [None, None]


def test_full_case_round_trips_through_a_row():
    import pandas

    image = Media.from_bytes(b"\x89PNG", "image/png")
    call = ToolCall("ask", {"q": 1}, "c1", "text", True, events=[Event("inner", "hm", media=[image])])
    first = Turn("a", [image], id="t1", references=["x", "y"], expected_calls=[], response="b", author="root")
    last = Turn("c", rubrics=[Rubric("t", "Turn.", group="g")], response="", response_media=[image], duration=1.5)
    last.events = [Event("root", "note", [call, ToolCall("bad", raw_args="{", error="no")], usage=Usage(3, 1))]
    full = Case(
        "001",
        [first, last],
        history=[Turn("h", response="i")],
        session=Session("app", "u", {"k": 1}, id="s"),
        stubs=[Stub("f"), Stub("g", error="down")],
        context=["[1]"],
        rubrics=[Rubric("r", "Text.", weight=2, levels={1: "bad", 5: "good"}), Rubric("s", "Also.", group="g")],
        expected_calls=[ToolCall("ask", {"q": 1})],
        expected_state={},
        tags=["a, b"],
        columns={"label": False, "steps": [{"start": 0}]},
        agents=[AgentInfo("root", "Do.", tools=[Tool("ask", "Asks.", {"type": "object"}, True)], sub_agents=["inner"])],
        state={"k": 2},
    )
    cases = [
        full,
        Case("failed", [Turn("a")], error="boom", traceback="..."),
        Case("planned", scenario=Scenario("a", "Plan.", Persona("NOVICE"))),
    ]
    rows = [write_row(case) for case in cases]
    assert read_data(json.loads(json.dumps(rows))).cases == cases
    assert read_data(pandas.DataFrame(rows)).cases == cases


AMBIGUOUS_TEXT = st.text() | st.sampled_from(
    [
        '{"error": "x"}',
        '["a"]',
        json.dumps(build_messages("a")),
        json.dumps(build_content("user", text="a")),
        "{'parts': []}",
    ]
)


@given(
    AMBIGUOUS_TEXT.filter(str.strip), st.none() | AMBIGUOUS_TEXT, st.lists(AMBIGUOUS_TEXT.filter(str.strip), max_size=2)
)
def test_any_text_round_trips_through_a_row(prompt, response, references):
    case = Case("a", [Turn(prompt, response=response, references=references)])
    assert read_data([write_row(case)]).cases == [case]


KEYS = (
    "role content parts text type name arguments tool_calls function choices message candidates messages turns events"
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | st.sampled_from(["", "user", "assistant", "tool", "text", "[{"]),
    lambda children: (
        st.lists(children, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), children, max_size=3)
    ),
    max_leaves=8,
)


@given(st.dictionaries(st.sampled_from(sorted(set(CANONICAL_NAMES.values()))), VALUES, max_size=3))
def test_any_row_is_read_or_raises_input_error(row):
    with contextlib.suppress(InputError):
        assert len(read_data([{"prompt": "p"} | row]).cases) == 1

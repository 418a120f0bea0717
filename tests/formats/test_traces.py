import json

import pytest

from shinsa.core import InputError, Usage
from shinsa.formats.data import read_data, read_document
from shinsa.formats.tables.rows import write_row

YEAR_PROMPT = "Find what year it is in the America/New_York timezone"
STEPS_PREFIX = '{"steps":[{"number":1,"description":"Get current time in the America/New_York timezone."}'
TIME_CALLS = [("get_current_time", {"timezone": "America/New_York"}), ("write_file", {"text": "2025"})]
HELM_CALLS = [("helm_list_releases", {})]
# For each file: prompt prefix, response prefix, first calls, agent names, token usage and duration in seconds.
EXPECTED_BY_FILE = {
    "anyagent_google": (
        YEAR_PROMPT,
        STEPS_PREFIX,
        TIME_CALLS,
        ["any_agent"],
        Usage(672 + 770 + 809, 16 + 14 + 56),
        1.59,
    ),
    "anyagent_openai": (
        YEAR_PROMPT,
        STEPS_PREFIX,
        TIME_CALLS,
        ["any_agent"],
        Usage(269 + 359 + 392, 16 + 14 + 46),
        1.23,
    ),
    "kagent_helm": (
        "list all Helm",
        "There are two Helm",
        HELM_CALLS,
        ["helm_agent"],
        Usage(1820 + 1956, 13 + 117),
        4.17,
    ),
    "kagent_tempo": ("list all helm", "There are two Helm", HELM_CALLS, ["helm_agent"], Usage(4648, 129), 4.66),
    "prism_rag_earnings": ("what was meta's", "Meta Platforms Inc.'s revenue", [], ["agent"], Usage(629, 19), 1.79),
    "strands_adk": (
        "What is 15 multiplied by 37?",
        "15 multiplied by 37 is 555.",
        [("calculator", {"expression": "15 * 37"})],
        ["math_agent"],
        Usage(157 + 222, 51 + 33, thoughts=32 + 20),
        3.45,
    ),
    "strands_openai_agents_openinference": (
        "What is 42 multiplied by 17",
        "The result of",
        [("ask_math_specialist", {"query": "42 multiplied by 17, then divided by 3"})],
        ["coordinator", "math_specialist"],
        Usage(212 + 190 + 242 + 272 + 312, 27 + 53 + 19 + 65 + 30),
        6.37,
    ),
    "strands_openinference": (
        "What is the weather difference",
        "Taipei is warmer than Seattle overall.",
        [("get_weather", {"city": "Taipei"}), ("finish", {"answer": "Taipei is warmer"})],
        ["agent"],
        None,
        5,
    ),
    "strands_pydantic_ai": (
        "What's the weather like in Seattle",
        "The current weather in Seattle is 62°F",
        [("get_weather", {"city": "Seattle"})],
        ["agent"],
        Usage(1251, 78),
        4.52,
    ),
}


@pytest.fixture
def read_trace_file(shared):
    return lambda name: read_data(shared / "data" / "traces" / f"{name}.json").cases[0]


@pytest.mark.parametrize("name", EXPECTED_BY_FILE)
def test_recorded_traces(read_trace_file, name):
    prompt, answer, calls, agents, usage, seconds = EXPECTED_BY_FILE[name]
    case = read_trace_file(name)
    [turn] = case.turns
    assert (turn.prompt[: len(prompt)], turn.response[: len(answer)]) == (prompt, answer)
    assert [(call.name, call.args) for call in turn.calls if call.name != "final_output"] == calls
    assert ([agent.name for agent in case.agents], turn.author, turn.usage) == (agents, agents[0], usage)
    assert round(turn.duration, 2) == seconds >= round(turn.model_duration + (turn.tool_duration or 0), 2)
    assert (case.error, case.fault, case.history) == (None, None, [])
    assert read_data([write_row(case)]).cases == [case]


def test_recorded_evidence(read_trace_file):
    nested = read_trace_file("strands_openai_agents_openinference")
    nested_calls = [(call.name, call.result) for call in nested.all_calls[1:]]
    assert nested_calls == [("multiply_numbers", "714"), ("divide_numbers", "0.0"), ("divide_numbers", "238.0")]
    assert nested.agents[1].instruction.startswith("You are a math specialist")
    assert [tool.name for tool in nested.agents[0].tools] == ["ask_math_specialist", "ask_research_specialist"]

    adk = read_trace_file("strands_adk")
    assert (adk.calls[0].result, adk.agents[0].tools[0].parameters["required"]) == ({"result": "555"}, ["expression"])
    assert "kagent-crds" in read_trace_file("kagent_helm").calls[0].result["content"][0]["text"]
    assert read_trace_file("strands_pydantic_ai").calls[0].result == "62°F, cloudy with light rain"
    assert [call.answered for call in read_trace_file("strands_openinference").calls] == [False, True]
    [document] = read_trace_file("prism_rag_earnings").turns[0].events[0].grounding
    assert "$40.1 billion" in document


def test_jsonl_may_mix_trace_formats(shared, tmp_path):
    documents = [json.loads((shared / "data" / "traces" / f"{name}.json").read_text()) for name in EXPECTED_BY_FILE]
    (tmp_path / "all.jsonl").write_text("\n".join(map(json.dumps, documents)))
    cases = read_data(tmp_path / "all.jsonl").cases
    assert [case.turns[0].usage for case in cases] == [expected[4] for expected in EXPECTED_BY_FILE.values()]


def build_span(id_, parent=None, *, trace="t", start_second=0, operation=None, failure=None, events=(), **attributes):
    attributes = {f"gen_ai.{name.replace('__', '.')}": value for name, value in attributes.items()}
    return {
        "trace_id": trace,
        "span_id": id_,
        "parent_span_id": parent,
        "name": operation or id_,
        "start_time": f"2026-01-01T00:00:{start_second:02}Z",
        "end_time": f"2026-01-01T00:00:{start_second + 1:02}Z",
        "status": {"code": "ERROR", "message": failure} if failure else {},
        "attributes": attributes | ({"gen_ai.operation.name": operation} if operation else {}),
        "events": list(events),
    }


def build_message(role, part):
    return {"role": role, "parts": [{"type": "text", "content": part} if isinstance(part, str) else part]}


def build_model_span(id_, parent, messages, reply, **options):
    messages = [build_message("user", messages)] if isinstance(messages, str) else messages
    content = {
        "input__messages": json.dumps(messages),
        "output__messages": reply and [build_message("assistant", reply)],
    }
    return build_span(id_, parent, operation="chat", usage__input_tokens=10, **content, **options)


def read_cases(*spans):
    return read_document(list(spans), "spans.json").cases


def list_exchanges(turns):
    return [(turn.prompt, turn.response) for turn in turns]


CALL = {"type": "tool_call", "id": "c", "name": "fare", "arguments": {"to": "京都"}}
RESULT = {"type": "tool_call_response", "id": "c", "response": {"yen": 9}}


def test_traces_of_one_session_are_turns_in_time_order():
    earlier = [build_message("user", "h"), build_message("assistant", "i"), build_message("user", "a")]
    first = build_model_span("1", None, earlier, "b", trace="x", start_second=1, conversation__id="s")
    second = build_model_span("2", None, "c", "d", trace="y", start_second=5, conversation__id="s")
    session, other_case = read_cases(second, first, first, build_model_span("3", None, "e", "f", trace="z"))
    assert (session.id, list_exchanges(session.history), list_exchanges(session.turns)) == (
        "s",
        [("h", "i")],
        [("a", "b"), ("c", "d")],
    )
    assert (other_case.id, list_exchanges(other_case.turns), session.turns[0].usage) == ("z", [("e", "f")], Usage(10))


@pytest.mark.parametrize(("trace", "session"), [("t", None), ("other", "s")])
def test_a_tool_without_a_span_gets_its_result_from_the_next_model_call(trace, session):
    loop = [build_message("user", "a"), build_message("assistant", CALL), build_message("tool", RESULT)]
    [case] = read_cases(
        build_model_span("1", None, "a", CALL, conversation__id=session),
        build_model_span("2", None, loop, "9円", trace=trace, start_second=2, conversation__id=session),
    )
    assert (list_exchanges(case.turns), case.turns[0].usage) == ([("a", "9円")], Usage(20))
    assert [(call.args, call.result) for call in case.calls] == [({"to": "京都"}, {"yen": 9})]


def test_only_an_unrecovered_failure_sets_case_error():
    tool = build_span("3", "1", start_second=2, operation="execute_tool", tool__name="fare", failure="no route")
    start = [build_span("1", operation="invoke_agent"), build_model_span("2", "1", "a", CALL), tool]
    [recovered] = read_cases(
        *start,
        build_model_span("4", "1", "a", None, start_second=3, failure="429"),
        build_model_span("5", "1", "a", "無理", start_second=4),
    )
    assert (recovered.calls[0].error, recovered.response, recovered.error) == ("no route", "無理", None)
    [failed] = read_cases(*start, build_model_span("4", "1", "a", None, start_second=3, failure="429"))
    assert (failed.error, failed.fault, failed.turns[0].response) == ("429", None, None)


def test_reads_sub_agents_and_repeated_requests():
    [case] = read_cases(
        build_span("1", operation="invoke_agent", agent__name="root"),
        build_model_span("2", "1", "a", "wait"),
        build_span("3", "1", start_second=1, operation="invoke_agent", agent__name="sub"),
        build_model_span("4", "3", "other words", "b", start_second=1),
    )
    assert [(agent.name, agent.sub_agents) for agent in case.agents] == [("root", ["sub"]), ("sub", [])]
    assert (list_exchanges(case.turns), case.turns[0].author, case.turns[0].notes) == ([("a", "b")], "sub", ["wait"])
    runs = [build_span(f"run{n}", "main", start_second=n, operation="invoke_agent") for n in (1, 2)]
    cases = read_cases(
        build_span("main"),
        *runs,
        build_model_span("1", "run1", "a", "b", start_second=1),
        build_model_span("2", "run2", "c", "d", start_second=2),
    )
    assert [(case.id, case.response) for case in cases] == [("t-1", "b"), ("t-2", "d")]


def test_content_in_span_events():
    events = [
        {"name": "gen_ai.system.message", "attributes": {"content": "Be brief."}},
        {"name": "gen_ai.user.message", "attributes": {"content": '[{"text": "a"}]'}},
        {"name": "gen_ai.choice", "attributes": {"message": '[{"text": "b"}]'}},
    ]
    [case] = read_cases(build_span("1", operation="chat", events=events))
    assert (list_exchanges(case.turns), case.agents[0].instruction) == ([("a", "b")], "Be brief.")


def test_a_guardrail_is_not_the_agent():
    guard = build_span("g", start_second=2) | {"attributes": {"openinference": {"span": {"kind": "GUARDRAIL"}}}}
    [case] = read_cases(
        build_model_span("1", None, "a", "b"), guard, build_model_span("2", "g", "Is it safe?", "yes", start_second=2)
    )
    assert (list_exchanges(case.turns), case.turns[0].usage) == ([("a", "b")], Usage(10))


def test_missing_content_error_names_the_capture_settings():
    redacted = build_span("1", trace="silent", operation="chat", input__messages="__REDACTED__")
    with pytest.raises(InputError, match="OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"):
        read_cases(redacted)
    suite = read_document(
        [redacted, build_model_span("2", None, "a", "b"), build_span("GET /health", trace="web")], "spans.json"
    )
    assert [bool(case.fault) for case in suite.cases] == [True, False]
    assert [note[:38] for note in suite.notes] == [
        "spans.json: skipped 1 of 3 traces, whi",
        "spans.json: in 1 of 2 cases, the trace",
    ]


def test_invalid_traces_raise_input_error():
    with pytest.raises(InputError, match="no span follows"):
        read_cases(build_span("GET /health"))
    with pytest.raises(InputError, match="its own ancestor"):
        read_cases(build_model_span("1", "2", "a", "b"), build_span("2", "1"))

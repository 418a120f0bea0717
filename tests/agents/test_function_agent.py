import asyncio
import functools
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from google.genai import types
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel
from support.running import build_prompt_case, run_all, run_one

from shinsa.agents.loader import load_agent
from shinsa.agents.stubs import NoMatchingStubError, Stubs
from shinsa.agents.tools import tool
from shinsa.core import AgentInfo, Case, InputError, Media, Rubric, Session, Stub, ToolCall, Turn, Usage, to_json

IMAGE = Media.from_bytes(b"\x89PNG", "image/png")
RESERVED = []


@tool(read_only=False)
def reserve(city: str, people: int = 1):
    """Reserves a trip."""
    RESERVED.append(city)
    return {"code": city}


@tool
async def arrange(city):
    return await asyncio.to_thread(reserve, city)


class Answer(BaseModel):
    city: str


class Bot:
    async def __call__(self, question):
        return question


def yield_byte_chunks(prompt):
    yield from (prompt.encode()[:1], prompt.encode()[1:])


async def stream_deltas(prompt):
    for character in prompt:
        yield {"choices": [{"delta": {"content": character}}]}


@pytest.fixture(autouse=True)
def clear_reservations():
    RESERVED.clear()


@pytest.mark.parametrize(
    "function",
    [
        lambda text: text,
        lambda text, /, temperature=0: text.encode(),
        lambda *args, **kwargs: args[0],
        lambda *, prompt: {"response": prompt, "confidence": 1},
        lambda messages: {"role": "assistant", "content": messages[-1]["content"]},
        lambda messages: {"messages": [*messages, {"role": "assistant", "content": "東京"}]},
        lambda case: case.prompt,
        lambda q: Bot()(q),
        lambda q: {"object": "chat.completion", "choices": [{"message": {"content": q}}]},
        lambda q: types.GenerateContentResponse(candidates=[{"content": {"parts": [{"text": q}]}}]),
        functools.partial(lambda model, query: query, model="m"),
        Bot(),
        yield_byte_chunks,
        stream_deltas,
    ],
)
def test_supported_signatures_and_reply_formats_produce_response(function):
    trace = run_one(function, build_prompt_case("東京"))
    assert (trace.error, trace.response) == (None, "東京")


@pytest.mark.parametrize("reply", [Answer(city="東京"), {"city": "東京"}])
def test_structured_reply_is_serialized_as_unescaped_json(reply):
    assert run_one(lambda _: reply).response == '{"city":"東京"}'


def test_media_round_trips_through_function():
    [turn] = run_one(lambda prompt, media: [prompt, *media], Case("c", [Turn("chart", [IMAGE])])).turns
    assert (turn.response, turn.response_media) == ("chart", [IMAGE])


@pytest.mark.parametrize(("reply", "message"), [(None, "returned None"), (b"\x89PNG", "Media.from_bytes")])
def test_invalid_reply_is_an_error(reply, message):
    assert message in run_one(lambda _: reply).error


def test_a_dict_reports_calls_state_context_and_usage():
    calls = [{"name": "find", "arguments": '{"q": "京都"}', "result": [1]}, {"tool_name": "book", "tool_input": {}}]
    usage = {"prompt_tokens": 7, "completion_tokens": 2}
    trace = run_one(
        lambda _: {"response": "ok", "tool_calls": calls, "state": {"a": 1}, "usage": usage, "context": ["doc"]}
    )
    assert trace.calls == [ToolCall("find", {"q": "京都"}, result=[1], answered=True), ToolCall("book")]
    assert (trace.state, trace.turns[0].usage) == ({"a": 1}, Usage(7, 2))
    assert ["doc"] in [event.grounding for event in trace.turns[0].events]


def test_inputs_and_columns_are_passed_by_parameter_name():
    def agent(history, state, messages, customer, label="none"):
        state["turns"] += 1
        return f"{customer} {label} {len(history)} {messages[0]['content']} {messages[-1]['content']}"

    case = build_prompt_case("a", "b", history=[Turn("x", response="y")], session=Session(state={"turns": 0}))
    case.columns, case.agents = {"customer": "Sato", "label": "secret"}, [AgentInfo("", "Be brief.")]
    trace = run_one(agent, case)
    assert [turn.response for turn in trace.turns] == ["Sato none 2 Be brief. a", "Sato none 4 Be brief. b"]
    assert (trace.state, case.session.state) == ({"turns": 2}, {"turns": 0})


def test_agent_does_not_receive_expectations():
    expectations = {
        "references": ["SECRET"],
        "expected_calls": [ToolCall("SECRET")],
        "rubrics": [Rubric("r", "SECRET")],
    }
    case = Case(
        "c",
        [Turn("one", response="SECRET", **expectations), Turn("two", **expectations)],
        history=[Turn("old", response="fine", **expectations)],
        expected_state={"SECRET": 1},
        columns={"gold": "SECRET"},
        tags=["SECRET"],
        stubs=[Stub("reserve", "SECRET")],
    )
    trace = run_one(lambda case, messages: to_json([case, messages]), case)
    assert "two" in trace.response and "SECRET" not in trace.response
    assert trace.references == ["SECRET"]


@pytest.mark.parametrize(
    ("function", "case", "message"),
    [
        (lambda prompt: "", build_prompt_case(session=Session(state={"a": 1})), "add a `state` parameter"),
        (lambda prompt: "", build_prompt_case(history=[Turn("x")]), "`messages` or `history`"),
        (lambda prompt: "", Case("c", [Turn("x", [IMAGE])]), "add a `media` parameter"),
        (lambda case: "", build_prompt_case(session=Session(events=[{}])), "only ADK agents"),
        (lambda prompt, histroy: "", build_prompt_case(), "Did you mean 'history'"),
        (lambda prompt: "", build_prompt_case(stubs=[Stub("resrve")]), "Did you mean 'reserve'"),
        (lambda: "", build_prompt_case(), "no parameter for the user's message"),
    ],
)
def test_unsupported_case_inputs_are_rejected(function, case, message):
    with pytest.raises(InputError, match=message):
        load_agent(function).validate_case(case)


def test_function_is_not_cached_or_retried():
    counter = itertools.count()
    assert {trace.response for trace in run_all(lambda _: next(counter), [build_prompt_case()] * 3)} == {"0", "1", "2"}

    def flaky(prompt):
        raise ConnectionError(next(counter))

    assert run_one(flaky).error == "ConnectionError: 3"


def test_tools_are_traced_nested_described_and_stubbed_for_one_case():
    async def agent(prompt):
        return await arrange(prompt)

    real, stubbed = run_all(
        agent, [build_prompt_case("Nara"), build_prompt_case("Ise", stubs=[Stub("reserve", "full", {"people": 1})])]
    )
    assert (real.response, stubbed.response, RESERVED) == ('{"code":"Nara"}', "full", ["Nara"])
    assert [(c.name, c.args, c.stubbed) for c in stubbed.all_calls] == [
        ("arrange", {"city": "Ise"}, False),
        ("reserve", {"city": "Ise"}, True),
    ]
    tool_info = {item.name: item for item in real.agents[0].tools}["reserve"]
    assert (tool_info.read_only, tool_info.parameters["required"]) == (False, ["city"])
    assert reserve("outside") == {"code": "outside"}


def test_a_call_that_is_traced_and_reported_counts_once():
    trace = run_one(lambda p: {"response": reserve(p), "tool_calls": [{"name": "reserve", "args": {"city": p}}]})
    assert [c.result for c in trace.calls] == [{"code": "hi"}]


def test_stubbed_tool_does_not_run_with_unmatched_arguments_or_without_context():
    def threaded(prompt):
        with ThreadPoolExecutor() as pool:
            return pool.submit(reserve, prompt).result()

    case = build_prompt_case("Nara", stubs=[Stub("reserve", args={"city": "Ise"})])
    assert "no stub matches" in run_one(lambda p: reserve(p), case).calls[0].error
    assert "belongs to no case" in run_one(threaded, case).error
    assert RESERVED == []


def test_tool_calls_are_blocked_after_timeout():
    resume_event, finished_event = threading.Event(), threading.Event()

    def slow(prompt):
        resume_event.wait(10)
        try:
            return reserve(prompt)
        finally:
            finished_event.set()

    assert "did not answer" in run_one(slow, timeout=0.3).error
    resume_event.set()
    assert finished_event.wait(10) and RESERVED == []


ARGS = st.dictionaries(st.sampled_from("abc"), st.sampled_from([1, True, "1", None]))


@given(st.lists(ARGS, min_size=1, max_size=4), ARGS)
def test_most_specific_matching_stub_is_used(patterns, args):
    typed_args = {(key, repr(value)) for key, value in args.items()}
    matching = [n for n, pattern in enumerate(patterns) if {(k, repr(v)) for k, v in pattern.items()} <= typed_args]
    stubs = Stubs([Stub("t", n, pattern) for n, pattern in enumerate(patterns)])
    if matching:
        assert stubs.get_response("t", args) == max(matching, key=lambda n: len(patterns[n]))
    else:
        with pytest.raises(NoMatchingStubError):
            stubs.get_response("t", args)

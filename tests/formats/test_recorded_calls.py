import pytest

from shinsa.core import InputError, ToolCall
from shinsa.formats.data import read_data
from shinsa.formats.evalset.cases import read_case, write_case
from shinsa.formats.evalset.sets import read_eval_set
from shinsa.formats.evalset.turns import read_invocation
from shinsa.formats.tables.rows import write_row

USER = {"role": "user", "content": "q"}


def read_turn(**cells):
    """Reads a row, and checks that its export reads back unchanged."""
    [case] = read_data([{"prompt": "q"} | cells]).cases
    assert read_data([write_row(case)]).cases == [case]
    return case.turns[-1]


def list_steps(turn):
    return [[call.name for call in event.calls] for event in turn.events if event.calls]


@pytest.mark.parametrize("key", ["input_parameters", "params", "tool_args", "toolInput"])
def test_argument_keys_of_other_frameworks_are_read(key):
    turn = read_turn(tool_calls=[{"name": "pay", key: {"yen": 5}}], expected_calls=[{"name": "pay", key: {"yen": 6}}])
    assert (turn.calls[0].args, turn.expected_calls) == ({"yen": 5}, [ToolCall("pay", {"yen": 6})])


@pytest.mark.parametrize("column", ["tool_calls", "expected_calls"])
@pytest.mark.parametrize("fields", [{"payload": {"yen": 5}}, {"payload": 5}, {"args": {}, "payload": {"yen": 5}}])
def test_an_unknown_key_instead_of_arguments_is_rejected(column, fields):
    with pytest.raises(InputError, match=r"\[0\]: unknown key 'payload'"):
        read_turn(**{column: [{"name": "pay"} | fields]})


def test_an_unknown_key_in_a_legacy_test_file_is_rejected():
    with pytest.raises(InputError, match="unknown key 'payload'"):
        read_eval_set([{"query": "q", "expected_tool_use": [{"tool_name": "pay", "payload": {"yen": 5}}]}], "a.json")


def test_only_a_call_without_an_arguments_key_accepts_any_arguments():
    turn = read_turn(expected_calls=["a", {"name": "b"}, {"name": "c", "arguments": {}}], tool_calls=["a"])
    assert [call.any_args for call in (*turn.expected_calls, *turn.calls)] == [True, True, False, False]
    invocation = {"user_content": "q", "intermediate_data": {"tool_uses": [{"name": "a"}, {"name": "b", "args": {}}]}}
    case = read_case({"eval_id": "c", "conversation": [invocation]}, "case")
    assert [call.any_args for call in case.turns[0].expected_calls] == [True, False]
    assert read_case(write_case(case), "case") == case


@pytest.mark.parametrize(
    ("cells", "is_unknown"),
    [
        ({"response": "a"}, True),
        ({"response": "a", "tool_calls": ""}, True),
        ({"response": {"role": "model", "parts": [{"text": "a"}]}}, True),
        ({"response": "a", "messages": [USER]}, True),
        ({"response": "a", "tool_calls": []}, False),
        ({"response": "a", "intermediate_events": "[]"}, False),
        ({"response": {"choices": [{"message": {"content": "a"}}]}}, False),
        ({"messages": [USER, {"role": "assistant", "content": "a"}]}, False),
    ],
)
def test_calls_are_unknown_unless_the_row_records_them(cells, is_unknown):
    assert read_turn(**cells).calls_unknown is is_unknown


def test_a_row_without_a_response_cell_differs_from_an_empty_response():
    assert read_turn(tool_calls=["a"]).response_unknown
    assert not read_turn(tool_calls=["a"], response="").response_unknown


@pytest.mark.parametrize(
    ("response", "finish_reason"),
    [
        ({"choices": [{"message": {"content": "a"}, "finish_reason": "length"}]}, "length"),
        ({"choices": [{"message": {"content": "a"}, "finish_reason": "stop"}]}, None),
        ({"role": "assistant", "content": "a", "stop_reason": "max_tokens"}, "max_tokens"),
        ({"candidates": [{"finishReason": "SAFETY"}]}, "SAFETY"),
        ({"candidates": [{"content": {"parts": [{"text": "a"}]}, "finishReason": "MAX_TOKENS"}]}, "MAX_TOKENS"),
        ({"object": "response", "output": [], "incomplete_details": {"reason": "content_filter"}}, "content_filter"),
        ({"finish_reason": "length", "summary": "a JSON answer"}, None),
    ],
)
def test_the_finish_reason_of_a_truncated_or_filtered_response_is_kept(response, finish_reason):
    assert read_turn(response=response).finish_reason == finish_reason


def test_only_the_last_reply_sets_the_finish_reason():
    truncated = {"role": "assistant", "content": "a", "finish_reason": "length"}
    assert read_turn(messages=[USER, truncated, {"role": "assistant", "content": "b"}]).finish_reason is None
    assert read_turn(response="a", finish_reason="length").finish_reason == "length"


def test_adjacent_responses_api_calls_are_one_step():
    a, b, c = ({"type": "function_call", "call_id": name, "name": name, "arguments": "{}"} for name in "abc")
    output = {"type": "function_call_output", "call_id": "b", "output": "ok"}
    turn = read_turn(messages=[USER, a, b, output, c])
    assert list_steps(turn) == [["a", "b"], ["c"]]
    assert [call.result for call in turn.calls] == [None, "ok", None]


def test_flat_call_lists_are_separate_steps():
    data = {"tool_uses": [{"name": "a"}, {"name": "a"}], "tool_responses": [{"name": "a", "response": {"n": 1}}]}
    turn = read_invocation({"user_content": "q", "intermediate_data": data}, recorded=True)
    assert list_steps(turn) == list_steps(read_turn(tool_calls=["a", "a"])) == [["a"], ["a"]]
    assert [call.result for call in turn.calls] == [{"n": 1}, None]
    assert not turn.calls_unknown
    assert read_invocation({"user_content": "q"}, recorded=True).calls_unknown


def test_anthropic_server_tools_precede_the_response():
    content = [
        {"type": "text", "text": "Searching."},
        {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "Fuji"}},
        {"type": "web_search_tool_result", "tool_use_id": "s1", "content": [{"title": "3776 m"}]},
        {"type": "text", "text": "It is "},
        {"type": "text", "text": "3776 m.", "citations": [{"title": "3776 m"}]},
    ]
    turn = read_turn(response={"role": "assistant", "content": content})
    assert (turn.notes, turn.response) == (["Searching."], "It is 3776 m.")
    assert turn.calls == [ToolCall("web_search", {"query": "Fuji"}, "s1", [{"title": "3776 m"}], answered=True)]


def test_openai_hosted_tools_are_calls():
    search = {"type": "file_search_call", "id": "f1", "queries": ["Fuji"], "results": [{"text": "3776 m", "score": 1}]}
    message = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "3776 m."}]}
    turn = read_turn(response={"object": "response", "output": [search, message]})
    assert turn.response == "3776 m."
    assert turn.calls == [ToolCall("file_search", {"queries": ["Fuji"]}, "f1", search["results"], answered=True)]


def test_confirmation_ids_and_state_deltas_round_trip_through_an_eval_set():
    call = {"id": "c1", "name": "pay", "args": {"yen": 5}}
    request = {"id": "r1", "name": "adk_request_confirmation", "args": {"originalFunctionCall": call}}
    invocation = {"user_content": "q", "intermediate_data": {"tool_uses": [call, request]}}
    case = read_case({"eval_id": "c", "conversation": [invocation], "state_deltas": [{"plan": "pro"}]}, "case")
    assert case.turns[0].expected_calls == [ToolCall("pay", {"yen": 5}, "c1", confirmation_id="r1")]
    assert case.turns[0].state_delta == {"plan": "pro"}
    assert read_case(write_case(case), "case") == case

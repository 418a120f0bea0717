import json

import pytest
from support.calls import build_tool_call, read_jsonl, score_calls, score_text

from shinsa.core import AgentInfo, ShinsaError, Status, Tool, ToolCall
from shinsa.metrics.tools.calls import ToolCallValid, ToolNameMatch, ToolParameterKeyMatch, ToolParameterKvMatch

METRICS = ToolCallValid(), ToolNameMatch(), ToolParameterKeyMatch(), ToolParameterKvMatch()


def build_message(*calls):
    return json.dumps({"content": "", "tool_calls": list(calls)})


def build_booking(**arguments):
    return {"name": "book", "arguments": arguments}


@pytest.mark.parametrize(
    ("response", "values"),
    [
        (build_message(build_booking(city=" tokyo", n=2.0)), [1, 1, 1, 1]),
        (build_message({"function": {"name": "book", "arguments": '{"city": "Tokyo", "n": 3}'}}), [1, 1, 1, 0.5]),
        (build_message(build_booking(city="Tokyo")), [1, 1, 0.5, 0.5]),
        (build_message(build_booking(city="Tokyo", n=2, pet=True)), [1, 1, 2 / 3, 2 / 3]),
        (build_message({"name": "plan", "arguments": {"city": "Tokyo", "n": 2}}), [1, 0, 0, 0]),
        (build_message({"name": "book"}), [0, 1, 0, 0]),
        (build_message({"name": "book", "arguments": "{oops"}), [0, 1, 0, 0]),
        (build_message({"arguments": {}}, 7), [0, 0, 0, 0]),
        (build_message(), [0, 0, 0, 0]),
        ('{"tool_calls": [', [0, 0, 0, 0]),
        ("I booked it.", [0, 0, 0, 0]),
    ],
)
def test_json_messages(response, values):
    reference = build_message(build_booking(city="Tokyo", n=2))
    assert [score_text(metric, reference, response).value for metric in METRICS] == pytest.approx(values)


def test_no_call_where_none_is_expected():
    assert [score_calls(metric, [], []).value for metric in METRICS] == [None, 1, 1, 1]
    assert [score_calls(metric, [], "a").value for metric in METRICS] == [1, 0, 0, 0]
    assert {score_text(metric, "Hello", "Hello").status for metric in METRICS} == {Status.SKIPPED}


def test_options():
    assert score_calls(ToolNameMatch(), "ab", "ac").value == 1
    assert score_calls(ToolNameMatch(every_call=True), "ab", "ac").value == 0
    assert score_calls(ToolCallValid(every_call=True), None, ["a", ToolCall("b", raw_args="{")]).value == 0
    strict = ToolParameterKvMatch(use_strict_string_match=True)
    assert score_calls(strict, [build_tool_call("a", q="X")], [build_tool_call("a", q="x")]).value == 0


def score_validity(schema, actual_call):
    return score_calls(
        ToolCallValid(), None, [actual_call], agents=[AgentInfo("root", tools=[Tool("book", parameters=schema)])]
    )


def test_arguments_are_validated_against_declared_schema():
    properties = {"n": {"type": "INTEGER"}, "type": {"type": "STRING", "nullable": True}}
    schema = {"type": "OBJECT", "properties": properties, "required": ["n"]}
    assert score_validity(schema, build_tool_call("book", n=2, type=None)).value == 1
    assert (
        score_validity(schema, build_tool_call("book", n="2")).reason
        == "Step 1 (book): args.n: '2' is not of type 'integer'"
    )
    assert "'n' is a required property" in score_validity(schema, build_tool_call("book")).reason
    assert "Did you mean 'book'" in score_validity(schema, build_tool_call("books")).reason
    assert score_validity(schema, build_tool_call("transfer_to_agent")).value == 1


def test_external_schema_reference_is_not_resolved(tmp_path):
    external_schema = tmp_path / "schema.json"
    external_schema.write_text("{}")
    with pytest.raises(ShinsaError, match="not part of it"):
        score_validity({"$ref": external_schema.as_uri()}, build_tool_call("book"))
    with pytest.raises(ShinsaError, match="is not valid"):
        score_validity({"type": "thing"}, build_tool_call("book"))


def test_bfcl_calls_match_in_any_order_and_missing_argument_is_detected(shared):
    rows = read_jsonl(shared / "data" / "bfcl.jsonl")[::4]
    valid_count = 0
    for row in rows:
        agents = [AgentInfo("root", tools=[Tool(tool["name"], "", tool["parameters"]) for tool in row["tools"]])]
        calls = [
            ToolCall(accepted_call["name"], select_first_options(accepted_call["arguments"]))
            for accepted_call in row["accepted_calls"]
        ]
        valid_count += score_calls(ToolCallValid(every_call=True), None, calls, agents=agents).value
        assert score_calls(ToolParameterKvMatch(), calls, calls[::-1]).value == 1
        assert score_calls(ToolParameterKeyMatch(), calls, [build_tool_call(calls[0].name), *calls[1:]]).value < 1
    # A few of the answer key's own values contradict their schemas.
    assert valid_count / len(rows) > 0.95


def select_first_options(value):
    """BFCL lists the accepted values of each key, with "" for one that may be left out."""
    if isinstance(value, dict):
        return {key: select_first_options(options[0]) for key, options in value.items() if options and options[0] != ""}
    return [select_first_options(item) for item in value] if isinstance(value, list) else value

"""Randomly mutated valid files. A reader must either accept one or raise InputError.

For a longer run: FUZZ_ROUNDS=10000 pytest tests/faults/test_fuzz.py
"""

import copy
import csv
import gzip
import io
import json
import os
import random
import traceback
from contextlib import suppress

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.adk_files import build_eval_case, build_eval_set, build_invocation, build_text_content
from support.judging import read_json

import shinsa
from shinsa.cli.check import check_command
from shinsa.core import InputError
from shinsa.formats.steps import read_steps
from shinsa.models.batch import read_batch_results

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "300"))
EDGE_VALUES = [
    *(None, True, False, 0, -1, 1.5, 1e308, -1e308, 10**30, 10**400, float("nan")),
    *(
        "",
        " ",
        "\0",
        "\ud800",
        "東京",
        "²",
        "1:2:3:4",
        "1e999",
        "nan",
        "{",
        "[]",
        '{"a":1}',
        "[[1]]",
        "x" * 5000,
        "data:,",
    ),
    *([], [None], [[]], [{}], [1, "a"], {}, {"": None}, {"a": {"b": []}}, {"text": 1}),
]
EDGE_BYTES = [
    b"\0",
    b"\xff",
    b'"',
    b"\n",
    b"\r",
    b",",
    b"\t",
    b"{",
    b"]",
    b"\\",
    b"\xef\xbb\xbf",
    b"\xff\xfe",
    b"9" * 30,
]

RUBRICS = [{"rubric_id": "r", "rubric_content": {"text_property": "丁寧"}, "type": "FINAL_RESPONSE_QUALITY"}]
PARTS = [
    {"function_call": {"id": "1", "name": "search", "args": {"city": "京都"}}},
    {"function_response": {"id": "1", "name": "search", "response": {"found": 1}}},
    {"inline_data": {"mime_type": "image/png", "data": "AAAA"}},
]
DECLARATION = {"name": "search", "description": "探す", "parameters": {"type": "OBJECT", "properties": {"city": {}}}}
DETAILS = {"agent_details": {"a": {"name": "a", "tool_declarations": [{"function_declarations": [DECLARATION]}]}}}
EVENTS = {"invocation_events": [{"author": "a", "content": {"role": "model", "parts": [part]}} for part in PARTS]}
EVAL_SET = build_eval_set(
    build_eval_case(
        "a", build_invocation(rubrics=RUBRICS), session_input={"app_name": "a", "user_id": "u", "state": {"k": 1}}
    ),
    build_eval_case("b", build_invocation(intermediate_data=EVENTS, app_details=DETAILS), final_session_state={"k": 2}),
    {"eval_id": "c", "conversation_scenario": {"starting_prompt": "やあ", "conversation_plan": "予約する"}},
)
JUDGE = {"judge_model": "openai/x", "num_samples": 3, "judge_model_config": {"temperature": 0}}
CONFIG = {
    "criteria": {
        "response_match_score": 0.8,
        "own": 0.5,
        "tool_trajectory_avg_score": {"threshold": 1, "match_type": "IN_ORDER"},
        "rubric_based_final_response_quality_v1": {"threshold": 0.5, "rubrics": RUBRICS, "judge_model_options": JUDGE},
    },
    "custom_metrics": {"own": {"code_config": {"name": "a.b"}, "metric_info": {"metric_name": "own"}}},
    "user_simulator_config": {"model": "openai/x", "max_allowed_invocations": 5, "price": {"input": 1, "output": 2}},
    "multi_run_config": {"num_runs": 3, "cross_run_criteria": [{"method": "pass_at_k", "k": 2, "threshold": 0.5}]},
    "parallelism": 2,
}
CALL = {"id": "1", "type": "function", "function": {"name": "search", "arguments": '{"city": "京都"}'}}
MESSAGES = [
    {"role": "system", "content": "案内する"},
    {"role": "user", "content": [{"type": "text", "text": "京都は？"}]},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "1", "content": "晴れ"},
    {"role": "assistant", "content": "晴れです"},
]
STEPS = [{"start": 0, "end": "0:05", "title": "締める", "hand": "left", "action": "締める", "object": "ねじ"}]
TRAJECTORY = [{"name": "search", "arguments": {"city": "京都"}}]
FLAT_ROWS = [{"id": n, "prompt": "首都は？", "response": "東京", "reference": '["東京"]', "tags": "a,b"} for n in "ab"]
ROWS = [
    FLAT_ROWS[0] | {"context": ["資料"], "reference_trajectory": TRAJECTORY, "rubrics": RUBRICS, "repeat": 1},
    {"id": "m", "messages": MESSAGES, "tools": [{"type": "function", "function": DECLARATION}]},
    {
        "id": "v",
        "prompt": build_text_content("やあ"),
        "response": build_text_content("はい", "model"),
        "intermediate_events": [{"content": build_text_content("考え")}],
    },
]
COMPLETION = {"choices": [{"message": {"content": "{}"}, "finish_reason": "stop"}], "usage": {"prompt_tokens": 1}}
BATCH = [{"custom_id": "a", "response": {"status_code": 200, "body": COMPLETION}, "error": None}]


def build_span(name, parent, operation, **attributes):
    pairs = {"operation.name": operation} | {key.replace("__", "."): value for key, value in attributes.items()}
    kinds = {str: "stringValue", int: "intValue"}
    otlp_attributes = [{"key": f"gen_ai.{key}", "value": {kinds[type(value)]: value}} for key, value in pairs.items()]
    times = {"startTimeUnixNano": "1700000000000000000", "endTimeUnixNano": "1700000001000000000"}
    return {
        "traceId": "t",
        "spanId": name,
        "parentSpanId": parent,
        "name": name,
        "attributes": otlp_attributes,
        **times,
    }


def encode_message(role, content):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": content}]}])


CHAT = {"input__messages": encode_message("user", "京都は？"), "output__messages": encode_message("assistant", "晴れ")}
SPANS = [
    build_span("a", "", "invoke_agent", agent__name="guide"),
    build_span("b", "a", "chat", usage__input_tokens=3, **CHAT),
    build_span(
        "c", "a", "execute_tool", tool__name="search", tool__call__arguments='{"a": 1}', tool__call__result="晴れ"
    ),
]


def iter_nodes(value):
    if not isinstance(value, dict | list):
        return
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        yield from iter_nodes(value[key])


def mutate_value(value, rng):
    """Replaces, removes or copies a few nodes, including those inside JSON-encoded strings."""
    value = copy.deepcopy(value)
    for _ in range(rng.choice([1, 1, 2, 3])):
        if not (nodes := list(iter_nodes(value))):
            break
        (container, key), (other, other_key), kind = rng.choice(nodes), rng.choice(nodes), rng.random()
        if kind < 0.7 and isinstance(container[key], str) and container[key].startswith(("[{", '{"')):
            with suppress(ValueError):
                container[key] = json.dumps(mutate_value(json.loads(container[key]), rng))
        elif kind < 0.15:
            del container[key]
        else:
            container[key] = copy.deepcopy(other[other_key] if kind < 0.3 else rng.choice(EDGE_VALUES))
    return value


def mutate_bytes(content, rng):
    offset = rng.randrange(len(content) + 1)
    chunk = rng.choice([*EDGE_BYTES, rng.randbytes(1), b""])
    return (
        content[:offset]
        + chunk
        + rng.choice([content[offset:], content[offset + len(chunk) :], content[offset + 9 :], b""])
    )


def encode_json(value):
    return json.dumps(value).encode()


def encode_jsonl(rows):
    return b"\n".join(map(encode_json, rows))


def to_table(rows):
    rows = [row for row in rows if isinstance(row, dict)]
    names = list(dict.fromkeys(name for row in rows for name in row))
    return [names, *([v if isinstance(v := row.get(n, ""), str) else json.dumps(v) for n in names] for row in rows)]


def encode_csv(rows):
    csv.writer(buffer := io.StringIO()).writerows(to_table(rows))
    return buffer.getvalue().encode(errors="replace")


def encode_workbook(_rows):
    workbook = openpyxl.Workbook()
    for cells in to_table(FLAT_ROWS):
        workbook.active.append(cells)
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


def encode_parquet(_rows):
    pq.write_table(pa.Table.from_pylist(FLAT_ROWS), buffer := io.BytesIO())
    return buffer.getvalue()


def build_adk_results(directory):
    shinsa.evaluate(ROWS[:2], ["exact_match"]).save(adk_results=directory / "generated.evalset_result.json")
    return read_json(directory / "generated.evalset_result.json")


FILES = {
    "a.evalset.json": (EVAL_SET, encode_json),
    "a.test.json": (
        [{"query": "?", "reference": "a", "expected_tool_use": [{"tool_name": "f", "tool_input": {}}]}],
        encode_json,
    ),
    "test_config.json": (CONFIG, encode_json),
    "a.evalset_result.json": (build_adk_results, encode_json),
    "rows.json": ({"rows": ROWS}, encode_json),
    "rows.jsonl.gz": (ROWS, lambda rows: gzip.compress(encode_jsonl(rows), mtime=0)),
    "rows.csv": (ROWS[:2], encode_csv),
    "rows.xlsx": (None, encode_workbook),
    "rows.parquet": (None, encode_parquet),
    "steps.json": ({"steps": STEPS}, encode_json),
    "trace.json": ({"resourceSpans": [{"scopeSpans": [{"spans": SPANS}]}]}, encode_json),
    "batch.jsonl": (BATCH, encode_jsonl),
}


def read_input(path):
    if path.name == "batch.jsonl":
        assert all(bool(result.samples) != bool(result.error) for result in read_batch_results(path))
    elif path.name == "steps.json":
        read_steps(path.read_text(encoding="utf-8", errors="replace"), "steps")
    else:
        check_command.callback([str(path)], None, [])


def fuzz_reader(path, valid, encode, rounds):
    """Returns one example for each source location at which a reader crashed."""
    path.write_bytes(valid_content := encode(valid))
    read_input(path)
    crashes, rejected_count = {}, 0
    for number in range(rounds):
        rng = random.Random(number)
        path.write_bytes(encode(mutate_value(valid, rng)) if valid and number % 5 else mutate_bytes(valid_content, rng))
        try:
            read_input(path)
        except InputError:
            rejected_count += 1
        except Exception as error:
            frame = [frame for frame in traceback.extract_tb(error.__traceback__) if "/src/shinsa/" in frame.filename]
            location = f"{frame[-1].filename}:{frame[-1].lineno}" if frame else "test"
            crashes.setdefault(location, f"round {number}: {error!r:.200}")
    assert rejected_count or path.name == "batch.jsonl"
    return crashes


@pytest.mark.parametrize("name", FILES)
def test_mutated_file_is_read_or_rejected(tmp_path, name):
    valid, encode = FILES[name]
    assert fuzz_reader(tmp_path / name, valid(tmp_path) if callable(valid) else valid, encode, ROUNDS) == {}


def test_number_out_of_float_range_is_rejected(tmp_path):
    huge_timestamp = {"resourceSpans": [{"scopeSpans": [{"spans": [SPANS[1] | {"endTimeUnixNano": 10**400}]}]}]}
    huge_price = {"user_simulator_config": {"price": {"input": 10**400, "output": 1}}}
    for name, content in (("trace.json", huge_timestamp), ("test_config.json", huge_price)):
        (tmp_path / name).write_bytes(encode_json(content))
        with pytest.raises(InputError, match="too large"):
            read_input(tmp_path / name)


def test_mutated_real_trace_is_read_or_rejected(shared, tmp_path):
    crashes = {}
    for file in sorted((shared / "data" / "traces").glob("*.json")):
        with suppress(json.JSONDecodeError):
            crashes |= fuzz_reader(tmp_path / file.name, read_json(file), encode_json, ROUNDS // 10)
    assert crashes == {}

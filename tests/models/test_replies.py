import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.model_calls import QUESTION, VERDICT, ModelCaller
from support.model_server import ModelServer, get_request_text, make_sequential_script

from shinsa.core import ModelError
from shinsa.models.replies import parse_json, request_json

values = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**9), 10**9) | st.text(),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(st.text(), children, max_size=3),
    max_leaves=8,
)
objects = st.dictionaries(st.text(), values, min_size=1, max_size=3)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('```json\n{"a": "はい"}\n```', {"a": "はい"}),
        ('判定は次の通りです。{"a": 1} 以上 [1]', {"a": 1}),
        ('<think>Maybe {"a": 0}</think>{"a": 1}', {"a": 1}),
        ('Maybe {"a": 0, \n</think>\n{"a": 1}', {"a": 1}),
        ('<think>Maybe {"a": 0}', None),
        ('{"a": "it wrote </think>"}', {"a": "it wrote </think>"}),
        ('The answer says {"verdict": "yes"}, but: {"verdict": "no"}', {"verdict": "no"}),
        ('The answer says {"verdict": "yes"}, but: {"verdict": "n', None),
        ('{"q1": oops, "q2": {"verdict": "yes"}}', None),
        ('Use {braces} and [brackets]: {"a": [1]}', {"a": [1]}),
        ('Here: ["a", "b"]', ["a", "b"]),
        ('{"a": "two\nlines"}', {"a": "two\nlines"}),
        ('{"a": "\\ud800"}', {"a": "\ufffd"}),
        ("yes", None),
        ("", None),
    ],
)
def test_parse_json(text, value):
    assert parse_json(text) == value


@pytest.mark.parametrize("unit", ["[", '{"a":', '{"} ', "[x "])
def test_unterminated_json_returns_none(unit):
    assert parse_json(unit * 200_000) is None


@given(objects, st.sampled_from(["{}", "Sure:\n```json\n{}\n```\nDone.", "<think>a [b</think>\n{}", "結果: {} です"]))
def test_surrounding_text_is_ignored(value, wrapper):
    assert parse_json(wrapper.format(json.dumps(value, ensure_ascii=False))) == value


@given(st.dictionaries(st.sampled_from("abc"), st.just(VERDICT) | st.just([VERDICT]), min_size=1), st.data())
def test_truncated_object_returns_none(value, data):
    text = json.dumps(value)
    assert parse_json(text[: data.draw(st.integers(0, len(text) - 1))]) is None


def request_verdict(model):
    return request_json(model, QUESTION, lambda value: value["verdict"], {"metric": 1})


def test_invalid_reply_is_retried_with_error_message():
    with ModelServer(make_sequential_script({"reason": "only"}, "plain text")) as server:
        assert ModelCaller(server).run(request_verdict) == "yes"
    assert "KeyError: 'verdict'" in get_request_text(server.requests[1])
    assert "no complete JSON" in get_request_text(server.requests[2])


def test_retries_for_an_unreadable_reply_are_bounded():
    with ModelServer(lambda _: {"reason": "only"}) as server, pytest.raises(ModelError, match="3 attempts"):
        ModelCaller(server).run(request_verdict)
    assert len(server.requests) == 3

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shinsa.core import InputError, to_json
from shinsa.formats.jsonfile import parse_json, read_json

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(st.text(max_size=3), children, max_size=3),
    max_leaves=8,
)


@given(values, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.booleans())
def test_all_encodings_parse_to_the_same_value(value, encoding, escaped):
    assert parse_json(json.dumps(value, ensure_ascii=escaped).encode(encoding), "f") == value


@given(st.binary(max_size=20) | st.text('{}[]":,\\ aN1e9-', max_size=20).map(str.encode))
def test_arbitrary_bytes_parse_or_raise_input_error(content):
    try:
        to_json(parse_json(content, "f"))
    except InputError as error:
        assert str(error).startswith("f: ")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (
            b'{\n "a": 1,\n}',
            "line 3, column 1: not valid JSON: a comma before|line 2, column 8: not valid JSON: a comma",
        ),
        (b'{\n // note\n "a": 1}', "line 2, column 2: not valid JSON: JSON has no comments"),
        (b'{"a": [1', "ends too early"),
        (b" \n", "the file is empty"),
        (b'{"a": {"b": "}"},\n "b": 1, "a": 2}', "line 2, column 10: the key 'a' appears twice"),
        (b'["NaN",\n Infinity]', "line 2, column 2: Infinity is not a number"),
        (b"[1e999]", "1e999 is not a number"),
        ('{\n"a": "東京"}'.encode("cp932"), "line 2: not UTF-8"),
        (b"[" * 101 + b"]" * 101, "nested more than 100"),
        (b"[" * 100_000, "nested more than 100"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_error_names_cause_and_location(content, cause):
    with pytest.raises(InputError, match=cause):
        parse_json(content, "f")


def test_nan_is_null_unless_disabled():
    assert parse_json('{"a": NaN}', "f") == {"a": None}
    with pytest.raises(InputError, match="NaN is not a number"):
        parse_json('{"a": NaN}', "f", nan_is_null=False)


def test_lone_surrogate_is_replaced():
    assert parse_json(r'["\ud83d", "\ud83d\ude00"]', "f") == ["\ufffd", "😀"]


def test_missing_file_error_suggests_similar_name(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(InputError, match=r"no such file\. Did you mean 'config\.json'"):
        read_json(tmp_path / "confg.json")

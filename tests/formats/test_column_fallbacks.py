"""An empty column does not hide another one with the same meaning."""

import pytest

from shinsa.core import InputError
from shinsa.formats.tables.columns import ColumnMapping


def read_cells(rows, canonical, *, for_agent=False):
    names = dict.fromkeys(name for row in rows for name in row)
    mapping = ColumnMapping(names, rows, "rows", typed=True, for_agent=for_agent)
    return [mapping.split_row(row, "row")[0].get(canonical) for row in rows]


@pytest.mark.parametrize("empty", [None, "", [], "[]"])
def test_empty_context_falls_back_in_each_row(empty):
    rows = [{"context": empty, "retrieval_context": ["a"]}, {"context": ["b"], "retrieval_context": ["c"]}]
    assert read_cells(rows, "context") == [["a"], ["b"]]


@pytest.mark.parametrize(
    ("empty_name", "filled_name", "canonical"),
    [
        ("prompt", "input", "prompt"),
        ("reference", "expected_output", "reference"),
        ("expected", "正解", "reference"),
        ("contexts", "retrieval_context", "context"),
        ("response", "actual_output", "response"),
        ("predicted_trajectory", "tool_calls", "predicted_trajectory"),
    ],
)
def test_filled_alias_is_read(empty_name, filled_name, canonical):
    assert read_cells([{empty_name: None, filled_name: "a"}, {empty_name: "b"}], canonical) == ["a", "b"]


def test_columns_that_disagree_are_not_merged():
    rows = [{"reference": "a", "expected": "pass"}, {"reference": None, "expected": "fail"}]
    assert read_cells(rows, "reference") == ["a", None]
    with pytest.raises(InputError, match="could each be the reference"):
        read_cells([{"gold": "a", "expected": "b"}], "reference")


def test_possible_reference_never_replaces_an_empty_response():
    assert read_cells([{"response": "", "answer": "a"}], "response") == [""]
    assert read_cells([{"response": "", "actual_output": "a"}], "response", for_agent=True) == [""]

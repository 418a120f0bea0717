import random

import pytest

from shinsa.core import Case, Turn
from shinsa.formats.data import read_data


def read_ids(rows, **options):
    return [case.id for case in read_data(rows, **options).cases]


@pytest.mark.parametrize("column", ["trial", "repeat", "試行", "Trial"])
def test_rows_without_an_id_are_never_merged(column):
    cases = read_data([{column: number, "prompt": "q"} for number in (1, 2)]).cases
    assert [(case.id, case.columns) for case in cases] == [("case-1", {column: 1}), ("case-2", {column: 2})]


def test_rows_with_one_id_and_different_expectations_are_separate_cases():
    rows = [{"id": "p", "trial": number, "prompt": "q", "reference": f"r{number}"} for number in (1, 2)]
    assert read_ids(rows) == ["p/1", "p/2"]


def test_recorded_repeats_may_differ_in_retrieved_context():
    rows = [{"id": "p", "trial": number, "prompt": "q", "response": "a", "context": f"c{number}"} for number in (1, 2)]
    assert read_ids(rows) == ["p", "p"]
    assert read_ids(rows, for_agent=True) == ["p/1", "p/2"]
    assert read_ids([row | {"trial": f"NCT{row['trial']}"} for row in rows]) == ["p/NCT1", "p/NCT2"]


def test_case_objects_that_share_an_id_but_differ_are_kept():
    cases = [Case("c", [Turn("a")]), Case("c", [Turn("b")]), Case("c/1", [Turn("c")])]
    assert read_ids(cases, for_agent=True) == ["c/1/1", "c/2", "c/1"]
    assert cases[0].id == "c"


@pytest.mark.parametrize("columns", [{"role": "user", "content": "x"}, {"span_id": "1", "name": "x"}])
def test_columns_named_like_a_message_or_a_span_do_not_merge_rows(columns):
    cases = read_data([{"question": prompt} | columns for prompt in "ab"]).cases
    assert [(case.prompt, case.columns) for case in cases] == [("a", columns), ("b", columns)]


def test_an_agent_receives_every_distinct_row():
    generator = random.Random(2)
    for _ in range(100):
        names = ("id", "prompt", "context", "reference", "dose")
        rows = [{name: generator.choice("ab") for name in names} | {"repeat": number} for number in range(4)]
        cases = read_data(rows, for_agent=True).cases
        inputs = {(case.id, case.prompt, *case.context, case.reference, case.columns["dose"]) for case in cases}
        assert len(cases) == len(rows)
        assert len(inputs) == len({case.id for case in cases})


@pytest.mark.parametrize(("text", "seconds"), [("1,234.5", 1234.5), ("1,5", 1.5), ("１．５秒", 1.5), ("n/a", None)])
def test_latency_is_read_as_spreadsheets_write_it(text, seconds):
    assert read_data([{"prompt": "q", "latency_in_seconds": text}]).cases[0].turns[0].duration == seconds

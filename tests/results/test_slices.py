import pytest
from support.scored_runs import CRASH, ERROR, build_scored_run

from shinsa.core import InputError
from shinsa.results.slices.analysis import slice_run
from shinsa.stats.intervals import rate_interval


def build_case_fields(index):
    return {"tags": ["normal" if index < 100 else "shadow"], "columns": {"line": index % 2, "clip": f"{index}.mp4"}}


def index_slices(slicing):
    return {(data_slice.by, data_slice.name): data_slice for data_slice in slicing.slices}


def test_slice_has_interval_and_count():
    slicing = slice_run(build_scored_run("a", [0] * 8 + [1] * 109 + [0] * 3, cases=build_case_fields, threshold=1))
    assert list(index_slices(slicing)) == [("tag", "normal"), ("tag", "shadow"), ("line", "0"), ("line", "1")]
    assert list(slicing.metrics) == ["m"]
    shadow = index_slices(slicing)["tag", "shadow"].scores["m"]
    assert (shadow.mean, shadow.low, shadow.high) == pytest.approx(rate_interval(17, 20))
    assert (shadow.count, shadow.rest) == (20, pytest.approx(0.92))
    assert not slicing.weak


@pytest.mark.parametrize("failing_value", [0, CRASH])
def test_failing_or_crashing_slice_is_weak(failing_value):
    slicing = slice_run(build_scored_run("a", [0] * 8 + [1] * 100 + [failing_value] * 12, cases=build_case_fields))
    assert {data_slice.name for data_slice, _ in slicing.weak} == {"shadow"}


def test_weak_slice_respects_lower_is_better():
    times = [1 + index % 7 / 10 + (index >= 100) for index in range(120)]
    slicing = slice_run(build_scored_run("a", times, cases=build_case_fields, high=None, lower_is_better=True))
    assert [(data_slice.name, metric) for data_slice, metric in slicing.weak] == [("shadow", "m")]


def test_errors_are_counted_and_excluded_from_mean():
    score = slice_run(build_scored_run("a", [1, 0.5, ERROR], cases=build_case_fields)).slices[0].scores["m"]
    assert (score.mean, score.count, score.errors) == (0.75, 2, 1)


def test_rubric_slices_pool_single_case_rubrics_by_type():
    scores = [{"objects": 1, "order": 1, "hands": index % 4 == 0, f"own {index}": 1} for index in range(24)]
    slicing = slice_run(build_scored_run("a", scores), ["rubric"])
    assert [(data_slice.name, data_slice.cases) for data_slice in slicing.slices] == [
        (name, 24) for name in ("hands", "objects", "order", "(format)")
    ]
    assert [data_slice.name for data_slice, _ in slicing.weak] == ["hands"]


def test_numbers_group_by_quartile_and_lists_by_element():
    def build_columns(index):
        return {"columns": {"seconds": index + 1.0, "tools": ["drill", "saw"][: index % 3]}}

    slicing = slice_run(build_scored_run("a", [1] * 40, cases=build_columns), ["seconds", "tools"])
    assert [(data_slice.name, data_slice.cases) for data_slice in slicing.slices] == [
        *((name, 10) for name in ("1 – 10", "11 – 20", "21 – 30", "31 – 40")),
        ("drill", 26),
        ("saw", 13),
        ("(none)", 14),
    ]


@pytest.mark.parametrize(
    ("group_by", "message"), [("lines", "Did you mean 'line'"), ("clip", "300 different values"), ("rubric", "rubrics")]
)
def test_invalid_grouping_raises_input_error(group_by, message):
    with pytest.raises(InputError, match=message):
        slice_run(build_scored_run("a", [1] * 300, cases=build_case_fields), [group_by])

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shinsa.core import InputError, Step
from shinsa.formats.steps import read_steps, read_time, write_steps

STEP = {"start": 1, "end": 2.5, "title": "ねじを締める"}
STEPS_JSON = json.dumps([STEP], ensure_ascii=False)


@pytest.mark.parametrize(
    "value",
    [
        [STEP],
        {"steps": [STEP]},
        STEPS_JSON,
        f'{{"steps": {STEPS_JSON}}}',
        f"Here they are [1]:\n```json\n{STEPS_JSON}\n```\nSee {{above}} [2].",
        f"手順は {STEPS_JSON} です。",
        repr([STEP]),
        [{"開始": "０:０１", "終了": "2.5秒", "作業名": "ねじを締める"}],
        [{"startTime": "00:00:01", "end_s": "2.5", "description": None, "name": "ねじを締める"}],
    ],
)
def test_reads_every_step_format(value):
    assert read_steps(value, "here") == [Step(1, 2.5, "ねじを締める")]


@pytest.mark.parametrize(
    ("text", "seconds"), [("1:05", 65), ("1:02:03.5", 3723.5), ("75:00", 4500), ("1分5秒", 65), ("2 min", 120)]
)
def test_reads_time_formats(text, seconds):
    assert read_time(text, "here") == seconds


def test_normalizes_hands_and_unknown_objects():
    hands = ["右手", "Left hand", "両手", "both_hands", "不明", None]
    steps = read_steps([STEP | {"hand": hand, "object": "不明"} for hand in hands], "here")
    assert [step.hand for step in steps] == ["right", "left", "both", "both", "unknown", "unknown"]
    assert {step.object for step in steps} == {"unknown"}


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("I could not watch it.", "holds no list of steps"),
        (STEPS_JSON[:-2], "ends too early"),
        (STEP, "must be a list"),
        ([STEP, {"start": 1, "title": "x"}], "step 2: end is required"),
        ([STEP | {"end": 0}], "before it starts"),
        ([STEP | {"start": "1:75"}], "start: must be seconds"),
        ([STEP | {"start": -1}], "start: must be seconds"),
        ([STEP | {"end": float("nan")}], "end: must be seconds"),
        ([STEP | {"hand": "rigth"}], "Did you mean 'right'"),
        ([STEP] * 10_001, "the limit is 10,000"),
    ],
)
def test_errors_name_the_location_and_cause(value, message):
    with pytest.raises(InputError, match=f"^here: .*{message}"):
        read_steps(value, "here")


STEP_TEXT = st.text("ab `{}[]\"'手", min_size=1).map(str.strip).filter(bool) | st.just("```json\n[{}]\n```")


@given(
    st.lists(st.builds(Step, st.floats(0, 5), st.floats(5, 9), STEP_TEXT, STEP_TEXT, st.sampled_from(["left", "both"])))
)
def test_steps_round_trip(steps):
    assert read_steps(json.dumps({"steps": write_steps(steps)}), "here") == steps

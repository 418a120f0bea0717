import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.judging import JUDGE, judge_server, make_verdict_script, parse_judge_record, read_json, run_cli, write_rows

import shinsa
from shinsa import metrics as m
from shinsa.core import Case, InputError, Status, Turn
from shinsa.engine.scoring import score_without_judge
from shinsa.video.metrics.step_text import compare_texts

STEP_METRICS = [m.StepF1(), m.StepOrder(), m.StepHand(), m.StepObject(), m.StepsMissing(), m.StepsInvented()]
PERFECT_VALUES = {
    "step_f1": 1,
    "step_order": 1,
    "step_hand": 1,
    "step_object": 1,
    "steps_missing": 0,
    "steps_invented": 0,
}

UNDECIDED = dict.fromkeys(["step_f1", "step_order", "steps_missing", "steps_invented"])


def make_step(start, end, title, hand="right", object_name="part"):
    return {"start": start, "end": end, "title": title, "hand": hand, "object": object_name}


REFERENCE_STEPS = [
    make_step(0, 2, "Pick up the red block", object_name="red block"),
    make_step(2, 5, "Put the red block on the tray", object_name="red block"),
    make_step(6, 8, "Turn the yellow dial", "left", "yellow dial"),
    make_step(8, 10, "Press the green button", "left", "green button"),
]


def make_case(reference_steps, steps):
    return Case("c", [Turn(response=json.dumps(steps))], columns={"reference_steps": reference_steps})


def compute_values(reference_steps, steps, metrics=STEP_METRICS):
    """Returns each metric's value without a judge: None if it is undecided, and no entry if it is skipped."""
    scores = {metric.name: score_without_judge(metric, make_case(reference_steps, steps)) for metric in metrics}
    return {name: score.value for name, score in scores.items() if score.status is not Status.SKIPPED}


def compute_changed_values(reference_steps, steps):
    return {
        name: value for name, value in compute_values(reference_steps, steps).items() if value != PERFECT_VALUES[name]
    }


def edit_step(steps, index, **fields):
    return [item | fields if n == index else item for n, item in enumerate(steps)]


def swap_times(steps, a, b):
    def get_times(n):
        return {key: steps[n][key] for key in ("start", "end")}

    return edit_step(edit_step(steps, a, **get_times(b)), b, **get_times(a))


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (REFERENCE_STEPS, {}),
        (REFERENCE_STEPS[::-1], {}),
        (REFERENCE_STEPS[1:], {"step_f1": 6 / 7, "steps_missing": 1}),
        ([*REFERENCE_STEPS, make_step(5, 6, "Wipe the table")], {"step_f1": 8 / 9, "steps_invented": 1}),
        ([*REFERENCE_STEPS, REFERENCE_STEPS[0]], {"step_f1": 8 / 9, "steps_invented": 1}),
        (swap_times(REFERENCE_STEPS, 0, 1), {"step_f1": 0.5, "step_order": 5 / 6}),
        (edit_step(REFERENCE_STEPS, 3, start=9.5, end=11.5), {"step_f1": 0.75}),
        (edit_step(REFERENCE_STEPS, 2, title="Sweep the floor"), UNDECIDED),
        (
            edit_step(REFERENCE_STEPS, 0, hand="left", title="Pick up the red block with the left hand"),
            {"step_hand": 0.75},
        ),
        (edit_step(REFERENCE_STEPS, 0, hand="unknown"), {"step_hand": 0.875}),
        (edit_step(REFERENCE_STEPS, 0, object="blue block"), {"step_object": None}),
        (edit_step(REFERENCE_STEPS, 0, object="不明"), {"step_object": 0.875}),
        (edit_step(REFERENCE_STEPS, 1, title="put red block on a tray.", object="Red Block"), {}),
        ([], {"step_f1": 0, "steps_missing": 4}),
    ],
)
def test_each_error_type_changes_only_its_metrics(steps, expected):
    assert compute_changed_values(REFERENCE_STEPS, steps) == pytest.approx(expected)


def test_f1_is_reported_at_three_iou_thresholds_and_accepts_options():
    late = edit_step(REFERENCE_STEPS, 3, start=9, end=11)
    details = m.StepF1().compute_score(make_case(REFERENCE_STEPS, late), ()).details
    assert [details[f"f1@{iou_threshold}"] for iou_threshold in (0.1, 0.25, 0.5)] == [1, 1, 0.75]
    assert details["mistimed"] == [[4, 4]]
    assert compute_values(REFERENCE_STEPS, late, [m.StepF1(min_iou=0.3)]) == {"step_f1": 1}
    renamed = [item | {"title": "作業する", "object": ""} for item in REFERENCE_STEPS]
    assert compute_values(REFERENCE_STEPS, renamed, [m.StepF1()]) == {"step_f1": None}
    assert compute_values(REFERENCE_STEPS, renamed, [m.StepF1(match_text=False)]) == {"step_f1": 1}
    assert compute_values(REFERENCE_STEPS, renamed, [m.StepF1(min_similarity=0.9)]) == {"step_f1": 0}
    assert compute_values(REFERENCE_STEPS, REFERENCE_STEPS, [m.StepF1(min_similarity=0.9)]) == {"step_f1": 1}


@pytest.mark.parametrize(
    ("threshold", "status", "value"),
    [(0.5, "passed", 0.5), (0.75, "undecided", None), (0.8, "failed", 0.75), (None, "skipped", None)],
)
def test_a_score_is_undecided_only_if_the_threshold_lies_between_its_bounds(threshold, status, value):
    steps = edit_step(edit_step(REFERENCE_STEPS, 0, title="Lift it"), 3, start=20, end=22)
    score = score_without_judge(m.StepF1(threshold=threshold), make_case(REFERENCE_STEPS, steps))
    assert (score.status, score.value) == (status, value)
    assert "whether “Lift it” means “Pick up the red block”" in score.reason
    assert "between 0.5 and 0.75" in score.reason


def test_two_hands_may_overlap_and_come_in_either_order():
    reference_steps = [
        make_step(0, 9, "Hold the box", "left"),
        make_step(1, 4, "Turn the dial"),
        make_step(5, 8, "Press the button"),
    ]
    assert compute_changed_values(reference_steps, edit_step(reference_steps, 0, start=1.5)) == {}
    concurrent_steps = [make_step(0, 3, "Lift a handle", "left"), make_step(0, 3, "Lift a handle", "right")]
    assert compute_changed_values(concurrent_steps, concurrent_steps[::-1]) == {}


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("ブロックを持つ。", "右手でﾌﾞﾛｯｸを持つ", True),
        ("Tighten the M4 bolt", "tighten m4 bolt with your left hand.", True),
        ("Add 2.0 g", "Add 2 g", True),
        ("ネジを2本締める", "ネジを４本締める", False),
        ("部品Aを持つ", "部品Bを持つ", False),
        ("M4ボルト", "M6ボルト", False),
        ("part A", "part B", False),
        ("Add 1.5 g", "Add 15 g", False),
        ("電源を入れる", "電源を切る", None),
        ("Open the lid", "Do not open the lid", None),
        ("Set it to +5", "Set it to -5", None),
        ("Add 1 kg", "Add 1000 g", None),
        ("red block", "block", None),
        ("右手で押さえ、左手で締める", "左手で押さえ、右手で締める", None),
        ("Den Deckel öffnen", "Den Deckel schließen", None),
    ],
)
def test_compare_texts_decides_only_equal_text_or_different_count_or_id(first, second, expected):
    assert compare_texts(first, second) is compare_texts(second, first) is expected


@pytest.mark.parametrize(
    ("description", "expected"), [("", 0), ("右手でネジを締める。", 0), ("2本締める", 1), ("4本緩める", None)]
)
def test_descriptions_are_compared_when_both_add_to_the_title(description, expected):
    reference_steps = [make_step(0, 2, "ネジを締める") | {"description": "4本締める"}]
    assert compute_values(
        reference_steps, edit_step(reference_steps, 0, description=description), [m.StepsMissing()]
    ) == {"steps_missing": expected}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"title": "右手でネジを締める", "hand": "unknown"}, 1),
        ({"title": "Fasten it with the left hand", "hand": "unknown"}, 0),
        ({"title": "左手前のネジを締める", "hand": "unknown"}, 0.5),
        ({"description": "左手でネジを締める"}, 0),
        ({"description": "左手で押さえながら締める"}, None),
        ({"description": "左手で押さえ、右手で締める"}, 1),
    ],
)
def test_step_hand_uses_hand_named_in_text(fields, expected):
    reference_steps = [make_step(0, 2, "ネジを締める")]
    assert compute_values(reference_steps, edit_step(reference_steps, 0, **fields), [m.StepHand()]) == {
        "step_hand": expected
    }


def test_step_hand_ignores_undecided_pair_that_may_match_concurrent_step():
    reference_steps = [
        make_step(0, 9, "Hold the box", "left"),
        make_step(1, 4, "Turn the dial"),
        make_step(10, 12, "Press the button"),
    ]
    assert compute_values(
        reference_steps, [make_step(1, 4, "Steady the box", "left"), reference_steps[2]], [m.StepHand()]
    ) == {"step_hand": 1}


def evaluate_with_script(reference_steps, steps, decide):
    with judge_server(make_verdict_script(decide)) as server:
        run = shinsa.evaluate(
            [{"steps": steps, "reference_steps": reference_steps}], STEP_METRICS, judge=JUDGE, votes=1
        )
    questions = [
        question for request in server.requests for question in parse_judge_record(request)["questions"].values()
    ]
    return {name: score.value for name, score in run.cases[0].scores.items()}, questions, len(server.requests)


@pytest.mark.parametrize(
    ("verdict", "changes"), [("yes", {}), ("no", {"step_f1": 0.75, "steps_missing": 1, "steps_invented": 1})]
)
def test_a_scripted_judge_is_asked_once_about_a_pair_for_all_metrics(verdict, changes):
    steps = edit_step(REFERENCE_STEPS, 2, title="ダイヤルを回す", object="ダイヤル")
    scores, questions, request_count = evaluate_with_script(REFERENCE_STEPS, steps, lambda question, _: verdict)
    assert scores == PERFECT_VALUES | changes
    assert request_count == 1
    assert [question["text"] for question in questions] == [
        "“ダイヤルを回す” means “Turn the yellow dial”.",
        "“ダイヤル” means “yellow dial”.",
    ]


def test_question_count_is_linear_in_step_count():
    reference_steps = [make_step(2 * n, 2 * n + 2, f"Fit part {n}") for n in range(40)]
    steps = swap_times([item | {"title": item["title"].replace("Fit", "Mount")} for item in reference_steps], 3, 30)

    def compare_numbers(question, _):
        return "yes" if question["true_step"]["title"][4:] == question["given_step"]["title"][6:] else "no"

    scores, questions, _ = evaluate_with_script(reference_steps, steps, compare_numbers)
    assert (scores["step_f1"], scores["steps_missing"], scores["step_order"] < 1) == (0.95, 0, True)
    assert len(questions) <= 4 * len(reference_steps)


@pytest.mark.parametrize("answer", ["", "The worker picks up a block.", '[{"start": 1, "title": "x"}]'])
def test_an_answer_without_readable_steps_fails_with_the_cause(answer):
    for metric in STEP_METRICS:
        score = metric.compute_score(
            Case("c", [Turn(response=answer)], columns={"reference_steps": REFERENCE_STEPS}), ()
        )
        assert score.status is Status.FAILED
        assert "no list of steps" in score.reason or "end is required" in score.reason
        assert score.value == (4 if metric.name == "steps_missing" else 0)


def test_invalid_reference_steps_are_rejected_before_run():
    with pytest.raises(InputError, match="reference_steps: step 1: ends at 1 s"):
        shinsa.evaluate([{"steps": REFERENCE_STEPS, "reference_steps": [make_step(2, 1, "x")]}])


def test_step_cases_default_to_step_metrics_only(tmp_path):
    rows = [
        {"id": "column", "steps": REFERENCE_STEPS, "reference_steps": REFERENCE_STEPS, "context": "Parts: blocks."},
        {
            "id": "answer",
            "response": f"Here:\n```json\n{json.dumps({'steps': REFERENCE_STEPS})}\n```",
            "reference_steps": REFERENCE_STEPS,
        },
    ]
    result = run_cli("score", write_rows(tmp_path / "rows.jsonl", rows), "--json", tmp_path / "out.json")
    assert result.exit_code == 0, result.output
    assert {name: item["mean"] for name, item in read_json(tmp_path / "out.json")["summary"].items()} == PERFECT_VALUES


def test_an_agent_is_scored_on_its_own_answer_and_not_on_a_stale_column():
    rows = [{"prompt": "Write the steps.", "steps": REFERENCE_STEPS, "reference_steps": REFERENCE_STEPS}]
    run = shinsa.evaluate(shinsa.infer(lambda prompt: json.dumps(REFERENCE_STEPS[:2]), rows))
    assert run.cases[0].scores["steps_missing"].value == 2


TITLES = ["Turn the dial", "Turn the dial back", "ねじを締める", "ねじを緩める", "箱を運ぶ", "A", "…"]
STEPS = st.lists(
    st.builds(
        lambda start, length, *fields: make_step(start / 2, (start + length) / 2, *fields),
        st.integers(0, 20),
        st.integers(0, 8),
        st.sampled_from(TITLES) | st.text(min_size=1, max_size=8).filter(str.strip),
        st.sampled_from(["left", "right", "both"]),
    ),
    max_size=7,
)


@given(STEPS, st.randoms())
def test_any_ground_truth_is_perfect_against_itself_in_any_order(reference_steps, rng):
    assert compute_changed_values(reference_steps, rng.sample(reference_steps, len(reference_steps))) == {}


@given(STEPS, STEPS)
def test_pairing_is_one_to_one_and_lower_iou_threshold_never_lowers_f1(reference_steps, steps):
    details = m.StepF1().compute_score(make_case(reference_steps, steps), ()).details
    f1_values = [value for key, value in details.items() if key.startswith("f1@")]
    assert [1, *f1_values, 0] == sorted([1, *f1_values, 0], reverse=True)
    counts = {
        metric.name: metric.compute_score(make_case(reference_steps, steps), ()).value for metric in STEP_METRICS[4:]
    }
    assert len(reference_steps) - counts["steps_missing"] == len(steps) - counts["steps_invented"]


def read_recordings(path):
    """Yields each recording's steps in time order. The data names no hands, so they alternate."""
    for row in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
        spans = [
            (*span, item.get("text") or item["instruction"])
            for item in row["steps"]
            for span in item.get("intervals", [[item.get("start_s"), item.get("end_s")]])
            if span[0] is not None
        ]
        yield [make_step(*span, ("left", "right")[n % 2]) for n, span in enumerate(sorted(spans))]


@pytest.mark.parametrize(
    ("name", "invented"), [("factory_steps_ja", "床にこぼれた油を拭き取る"), ("captaincook_steps", "Feed the cat")]
)
def test_injected_errors_in_real_ground_truth_are_detected(shared, name, invented):
    rng = random.Random(1)
    swap_count = 0
    for reference_steps in read_recordings(shared / "data" / f"{name}.jsonl"):
        index = rng.randrange(len(reference_steps))
        selected_step, length = reference_steps[index], reference_steps[index]["end"] - reference_steps[index]["start"]
        assert compute_changed_values(reference_steps, reference_steps) == {}
        assert compute_values(
            reference_steps, reference_steps[:index] + reference_steps[index + 1 :], STEP_METRICS[4:]
        ) == {"steps_missing": 1, "steps_invented": 0}
        assert compute_values(
            reference_steps, [*reference_steps, selected_step | {"title": invented}], STEP_METRICS[4:]
        ) == {
            "steps_missing": 0,
            "steps_invented": 1,
        }
        shifted = edit_step(
            reference_steps, index, start=selected_step["start"] + length / 2, end=selected_step["end"] + length / 2
        )
        assert compute_values(reference_steps, shifted, STEP_METRICS[:1])["step_f1"] < 1
        assert (
            compute_values(reference_steps, edit_step(reference_steps, index, hand="both"), STEP_METRICS[2:3])[
                "step_hand"
            ]
            < 1
        )
        later = [
            n
            for n, item in enumerate(reference_steps)
            if item["start"] >= selected_step["end"] and item["title"] != selected_step["title"]
        ]
        if later:
            swap_count += 1
            assert (
                compute_values(reference_steps, swap_times(reference_steps, index, later[0]), STEP_METRICS[1:2])[
                    "step_order"
                ]
                < 1
            )
    assert swap_count > 5

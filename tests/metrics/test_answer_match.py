import json
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.judging import JUDGE, judge_server, make_verdict_script
from support.labelled import read_labelled_answers
from support.odd_text import edge_case_text

import shinsa
from shinsa.core import AgentInfo, Case, Event, Scenario, Status, ToolCall, Turn, Verdict
from shinsa.engine.scoring import score_without_judge
from shinsa.metrics.answers.answer_match import AnswerMatch

METRIC = AnswerMatch()
ALLOWED_STATUSES = {
    "+": {Status.PASSED},
    ">": {Status.PASSED, Status.UNDECIDED},
    "-": {Status.FAILED},
    "!": {Status.FAILED},
    "<": {Status.FAILED, Status.UNDECIDED},
}
LABELLED_ANSWERS = [
    row
    for file_name in ("answer_cases.txt", "numeric_answer_cases.txt")
    for row in read_labelled_answers(Path(__file__).parent / file_name)
]


def build_case(references, response, prompt=""):
    return Case("c", [Turn(prompt, references=references, response=response)])


def score_answer(references, response, prompt=""):
    return score_without_judge(METRIC, build_case(references, response, prompt))


def is_proven(case):
    (check,) = METRIC.build_checks(case)
    return isinstance(check, Verdict)


def score_with_scripted_judge(case, label, metric=METRIC):
    """Returns the score from a judge that always answers `label`, and the questions that it was asked."""
    questions = []

    def decide_question(question, _evidence):
        questions.append(question)
        return label

    with judge_server(make_verdict_script(decide_question)):
        return shinsa.evaluate([case], [metric], judge=JUDGE).cases[0].scores["answer_match"], questions


@pytest.mark.parametrize(("mark", "reference", "answer", "prompt"), LABELLED_ANSWERS)
def test_labelled_answers(mark, reference, answer, prompt):
    case = build_case([reference], answer, prompt)
    score = score_without_judge(METRIC, case)
    assert score.status in ALLOWED_STATUSES[mark], score.reason
    assert mark != "!" or is_proven(case)


@pytest.mark.parametrize(
    ("reference", "answer", "reason"),
    [
        ("It costs 15 yen.", "It costs 150 yen.", 'The answer gives "150 yen" where the reference has "15 yen".'),
        ("Paris", "It is Paris or Lyon.", 'The answer states "Paris", but next to "or".'),
        ("Paris", "It is a city on the Rhone.", 'The answer does not mention "Paris".'),
        ("We leave on June 10.", "We leave soon.", 'It does not state "June 10".'),
        ("$8.70", "It was $9.", "They may differ only in precision, scale or unit."),
        ('{"flat": {"baths": 1}}', '{"flat": {"baths": 2}}', '$.flat.baths: The answer gives "2"'),
        ("부산", "가장 큰 항구 도시는 목포입니다.", "The rules know only English and Japanese."),
        ("Paris", " \n", "The answer is empty."),
    ],
)
def test_reason_names_the_cause(reference, answer, reason):
    assert reason in score_answer([reference], answer).reason


def test_doubt_rises_with_missing_words_and_values():
    reference = "The parcel left the Leeds depot on June 3 and should reach you within a week."
    answers = [
        "Your parcel left our Leeds depot on June 3, and should reach you within a week or so.",
        "Your parcel left our depot and is on its way.",
        "Sorry, there is no such order.",
    ]
    scores = [score_answer([reference], answer) for answer in answers]
    assert [(score.status, score.value) for score in scores] == [(Status.UNDECIDED, None)] * 3
    assert scores[0].doubt < scores[1].doubt < scores[2].doubt


def test_conflicting_value_or_direction_has_more_doubt_than_rewording():
    reference = "The quick ratio improved from 0.67 to 0.69 over the year."
    reworded = score_answer([reference], "Liquidity got slightly better.")
    for answer in ("The quick ratio declined from 0.69 to 0.67.", "The quick ratio improved from 0.52 to 0.69."):
        assert score_answer([reference], answer).doubt > reworded.doubt


@pytest.mark.parametrize(
    ("tool_name", "answer", "expected_status"),
    [
        ("book_room", "Booked as BK-7731 for $90.", Status.UNDECIDED),
        ("book_room", "Booked as BK-7731 for $70.", Status.FAILED),
        ("book_room", "Booked as BK-7732 for $90.", Status.FAILED),
        ("get_booking", "Booked as BK-7731 for $90.", Status.FAILED),
    ],
)
def test_id_generated_during_the_run_proves_nothing(tool_name, answer, expected_status):
    case = build_case(["Booked as BK-1002 for $90."], answer)
    case.turns[0].events = [Event(calls=[ToolCall(tool_name, result={"id": "BK-7731"})])]
    assert score_without_judge(METRIC, case).status is expected_status


def test_verdict_text_does_not_claim_agreement():
    assert score_answer(["15"], "150").verdicts[0].text == "Does the answer agree with the reference?"


def test_any_reference_is_accepted():
    score = score_answer(["Lyon", "Paris"], "It is Paris.")
    assert (score.value, score.verdicts[0].quote) == (1, "Paris")


def test_mismatch_is_proven_only_against_every_reference():
    assert is_proven(build_case(["15", "16"], "17"))
    assert not is_proven(build_case(["15", "the legal minimum"], "17"))


def test_alias_that_repeats_the_prompt_is_ignored():
    references, prompt = ["hairpin bend", "switchback"], "What is another name for a hairpin bend?"
    assert score_answer(references, "A hairpin bend is a dogleg.", prompt).status is Status.FAILED
    assert score_answer(references, "A switchback.", prompt).status is Status.PASSED


def test_labels_listed_in_the_instruction_are_distinct():
    case = build_case(["billing"], "shipping")
    assert not is_proven(case)
    case.agents = [AgentInfo("router", "Reply with one of: billing, shipping, other.")]
    assert is_proven(case)


def test_case_gets_its_worst_turn():
    right, wrong = Turn(references=["Paris"], response="Paris"), Turn(references=["15"], response="150")
    undecided = Turn(references=["It is booked."], response="All set!")
    score = score_without_judge(METRIC, Case("c", [right, undecided, Turn(response="Bye"), wrong]))
    assert (score.status, score.value) == (Status.FAILED, 0)
    assert "Turn 4:" in score.reason
    assert score_without_judge(METRIC, Case("c", [right, undecided])).status is Status.UNDECIDED


@pytest.mark.parametrize("references", [[], [" "]])
def test_missing_reference_skips_the_case(references):
    assert score_answer(references, "Paris").missing_input


def test_simulated_conversation_has_no_missing_input():
    score = score_without_judge(METRIC, Case("c", [Turn(response="Hi")], scenario=Scenario("Hi", "Book")))
    assert (score.status, score.missing_input) == (Status.SKIPPED, False)


@pytest.mark.parametrize(
    ("reference", "answer", "label", "expected_status", "is_asked"),
    [
        ("USA", "the United States", "match", Status.PASSED, True),
        ("car", "It is an automobile.", "match", Status.PASSED, True),
        ("Paris", "It is Paris.", "no_match", Status.FAILED, True),
        ("Paris", "paris.", "no_match", Status.PASSED, False),
        ("56", "7 x 8 = 56, less 8.\nANSWER: 48", "match", Status.FAILED, False),
        ("Paris", "", "match", Status.FAILED, False),
    ],
)
def test_judge_decides_everything_but_proofs(reference, answer, label, expected_status, is_asked):
    score, questions = score_with_scripted_judge(build_case([reference], answer, "Which?"), label)
    assert (score.status, bool(questions)) == (expected_status, is_asked)


def test_minor_fault_lowers_the_value_and_passes():
    case = build_case(["It is booked."], "All set!", "Book it.")
    score, _ = score_with_scripted_judge(case, "minor", AnswerMatch(fail_on="material_fault"))
    assert (score.status, score.value, len(score.remarks)) == (Status.PASSED, 0.5, 1)


def test_user_threshold_applies_to_the_value():
    assert score_without_judge(AnswerMatch(threshold=0), build_case(["15"], "150")).status is Status.PASSED


@settings(max_examples=300)
@given(edge_case_text, edge_case_text, edge_case_text)
@example("、ー", "¥", "一$0")
def test_any_text_gets_a_status_and_matches_itself(reference, answer, prompt):
    score = score_answer([reference], answer, prompt)
    assert score.value in (0, 1) or 0 <= score.doubt <= 1
    assert score_answer([reference], reference, prompt).value == 1


@given(st.integers(-(10**9), 10**9), st.integers(-(10**9), 10**9))
def test_amount_passes_only_when_equal(expected_amount, other_amount):
    for amount in (expected_amount, other_amount):
        status = score_answer([f"{expected_amount} yen"], f"残高は{amount:,}円です。").status
        assert (status is Status.PASSED) == (amount == expected_amount)


@given(st.integers(1_000, 999_999), st.integers(0, 3))
def test_rounding_and_rescaling_never_fail(millions, decimal_count):
    reference, answer = f"${millions}.00", f"Revenue was ${millions / 1000:.{decimal_count}f} billion."
    if decimal_count or millions >= 3_000:
        assert score_answer([reference], answer, "What was revenue, in USD millions?").status is not Status.FAILED


@given(st.dictionaries(st.text("abc", min_size=1), st.integers(), min_size=1))
def test_json_fields_are_compared_by_key(fields):
    reordered = dict(reversed(fields.items()))
    assert score_answer([json.dumps(fields)], f"```json\n{json.dumps(reordered, indent=2)}\n```").value == 1
    reordered[next(iter(fields))] += 1
    assert score_answer([json.dumps(fields)], json.dumps(reordered)).value == 0


def test_deeply_nested_json_is_undecided():
    assert score_answer(["[" * 500 + "1" + "]" * 500], "[" * 500 + "2" + "]" * 500).status is Status.UNDECIDED


def test_wrong_answers_that_rouge_accepts_do_not_pass(shared):
    lines = (shared / "compat/adk-deterministic-scores.jsonl").read_text(encoding="utf-8").splitlines()
    rows = [row for row in map(json.loads, lines) if row.get("fault_kind") == "rouge-limit"]
    assert rows
    for row in rows:
        reference, answer = (row[side][0]["final_response"]["parts"][0]["text"] for side in ("expected", "actual"))
        assert score_answer([reference], answer).status is not Status.PASSED, row["id"]

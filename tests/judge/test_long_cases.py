"""The judge's input for long responses and conversations. The judge is scripted."""

import pytest
from support.judging import JUDGE, judge_server, make_verdict_script, parse_judge_record

import shinsa
from shinsa import metrics as m
from shinsa.core import Case, Turn
from shinsa.judge.judge import QuestionPlan


def build_long_response(sentence_count):
    text = " ".join(f"Shelf {number} holds {number + 3} boxes." for number in range(sentence_count))
    return Case("case", [Turn("What is in stock?", response=text)], context=[text])


def build_long_conversation(turn_count):
    turns = [Turn(f"Shelf {n}?", references=[f"{n} boxes."], response=f"{n} boxes.") for n in range(turn_count)]
    return Case("case", turns)


def count_input_characters(case):
    metric = m.Hallucination(judge_model_options={"judge_model": JUDGE})
    groups = QuestionPlan(case, {metric.key: metric.build_checks(case)}).groups
    prompts = [group.build_request(group.members).prompt for group in groups]
    return sum(len(prompt.system) + len(prompt.parts[0]) for prompt in prompts)


@pytest.mark.parametrize(
    ("build_case", "size"),
    [
        (build_long_response, 20),
        (build_long_response, 200),
        (build_long_conversation, 5),
        (build_long_conversation, 20),
    ],
)
def test_ten_times_the_case_sends_at_most_twenty_times_the_input(build_case, size):
    assert count_input_characters(build_case(10 * size)) <= 20 * count_input_characters(build_case(size))


@pytest.mark.parametrize("fail_on", ["threshold", "material_fault"])
def test_only_the_faulty_sentence_of_a_passage_fails(fail_on):
    case = build_long_response(200)
    script = make_verdict_script(lambda question, _: "unsupported" if "Shelf 77 " in question["text"] else None)
    with judge_server(script) as server:
        score = (
            shinsa.evaluate([case], [m.Hallucination(fail_on=fail_on)], judge=JUDGE).cases[0].scores["hallucination"]
        )
    assert (score.status, score.value, len(score.verdicts)) == ("failed", 199 / 200, 200)
    assert [verdict.text for verdict in score.verdicts if not verdict.passed] == ["Shelf 77 holds 80 boxes."]
    assert all(parse_judge_record(request)["evidence"]["context"] == case.context for request in server.requests)


def test_late_turns_share_a_request_and_keep_their_own_references():
    def decide(question, evidence):
        turn = evidence["turns"][question["turn"]] if "turn" in question else evidence["turn"] | evidence
        return None if [turn["answer"]] == turn["accepted_answers"] else "no_match"

    case = build_long_conversation(24)
    case.turns[21].response = "None."
    metric = m.FinalResponseMatch(judge_model_options={"num_samples": 1})
    with judge_server(make_verdict_script(decide)) as server:
        score = shinsa.evaluate([case], [metric], judge=JUDGE).cases[0].scores[metric.key]
    assert [index for index, turn in enumerate(score.turns) if turn.value != 1] == [21]
    assert len(server.requests) == 21

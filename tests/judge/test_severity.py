"""Tests which faults fail a case under the default metrics, and the sample counts. Every judge is scripted."""

import json
import random

import pytest
from support.judging import JUDGE, judge_server, make_rubric_script, make_verdict_script, parse_judge_record, write_rows
from support.model_server import fill_schema, get_request_schema, get_request_text

import shinsa
from shinsa import metrics as m
from shinsa.core import Case, Rubric, Turn

ROW = {
    "prompt": "When do you open?",
    "context": "The shop is open from nine on weekdays.",
    "reference": "Staff arrive early, and the doors open at nine on each weekday.",
    "response": "We open at nine. Mornings are quiet.",
}
SUSPECT = "Mornings are quiet."
ONE_RUBRIC = {"text": "It gives the opening time."}


def evaluate_defaults(screening, confirmations=(), row=ROW, **options):
    """Returns the case's result and the requests, when SUSPECT gets these verdicts and every other question passes."""
    remaining = iter(confirmations)

    def decide(question, _):
        if question["text"] != SUSPECT:
            return None
        return next(remaining) if "first_finding" in question else screening

    with judge_server(make_rubric_script(ONE_RUBRIC, fallback=make_verdict_script(decide))) as server:
        return shinsa.evaluate([row], judge=JUDGE, **options).cases[0], server.requests


def count_samples(requests):
    return sum(request.get("n") or 1 for request in requests)


def test_passing_answer_uses_one_sample_each_for_rubrics_trace_and_reference():
    result, requests = evaluate_defaults("supported")
    assert (result.status, count_samples(requests)) == ("passed", 3)


@pytest.mark.parametrize(
    ("screening", "confirmations", "case_status", "score_status", "value"),
    [
        ("minor", [], "passed", "passed", 0.75),
        ("unsupported", ["supported"], "passed", "passed", 1),
        ("unsupported", ["minor"], "passed", "passed", 0.75),
        ("unsupported", ["unsupported", "contradictory"], "failed", "failed", 0.5),
        ("unsupported", ["unsupported", "supported", "supported"], "passed", "passed", 1),
        ("unsupported", ["unsupported", "minor", "unsupported"], "failed", "failed", 0.5),
        ("unsure", ["supported"], "passed", "passed", 1),
        ("unsure", ["unsure", "unsure"], "inconclusive", "undecided", None),
    ],
)
def test_only_a_confirmed_material_fault_fails(screening, confirmations, case_status, score_status, value):
    result, requests = evaluate_defaults(screening, confirmations)
    score = result.scores["hallucination"]
    assert (result.status, score.status, score.value) == (case_status, score_status, value)
    assert len(score.remarks) == (value == 0.75)
    assert score.verdicts[1].votes == [screening, *confirmations]
    assert count_samples(requests) == 3 + len(confirmations)


def test_confirmation_includes_only_suspected_fault_without_reference():
    _, requests = evaluate_defaults("unsupported", ["supported"])
    [question] = parse_judge_record(requests[-1])["questions"].values()
    assert question["text"] == SUSPECT
    assert ROW["reference"] not in get_request_text(requests[-1])


def test_a_vote_count_that_the_user_set_applies_to_every_question():
    _, requests = evaluate_defaults("supported", votes=5)
    assert sorted(request.get("n") or 1 for request in requests) == [1, 3, 3]


def test_explicit_metric_keeps_threshold_and_offers_no_minor_verdict():
    with judge_server(
        make_verdict_script(lambda question, _: "unsupported" if question["text"] == SUSPECT else None)
    ) as server:
        statuses = [
            shinsa.evaluate([ROW], [name], judge=JUDGE).status for name in ("hallucination", "hallucination=0.5")
        ]
    assert statuses == ["failed", "passed"]
    assert "minor" not in json.dumps(server.requests)


def test_a_must_pass_rubric_cannot_be_waived_as_minor():
    rubric = Rubric("greeting", "It greets the user.", group="final_response_quality", must_pass=True)
    case = Case("c", [Turn("Hi", response="Nine.")], rubrics=[rubric])

    def reply_minor_if_offered(request):
        reply = fill_schema(get_request_schema(request))
        for key, entry in get_request_schema(request)["properties"].items():
            labels = entry["properties"]["verdict"]["enum"]
            reply[key]["verdict"] = "minor" if "minor" in labels else "no"
        return reply

    with judge_server(reply_minor_if_offered):
        score = shinsa.evaluate([case], judge=JUDGE).cases[0].scores["final_response_quality"]
    assert score.status == "failed"
    assert "must-pass" in score.reason


@pytest.mark.parametrize(
    ("check", "expected_status"),
    [
        ({"kind": "sentences", "values": [], "at_least": -1, "at_most": 1}, "failed"),
        ({"kind": "contains", "values": ["9:00"], "at_least": -1, "at_most": -1}, "passed"),
    ],
)
def test_failed_count_check_fails_but_failed_phrase_check_goes_to_judge(check, expected_status):
    with judge_server(make_rubric_script(ONE_RUBRIC | {"check": check})):
        assert shinsa.evaluate([ROW], judge=JUDGE).status == expected_status


def test_fault_not_covered_by_rubrics_fails_case():
    script = make_verdict_script(lambda question, _: "no" if question["kind"] == "whole answer" else None)
    with judge_server(make_rubric_script(ONE_RUBRIC, fallback=script)):
        assert shinsa.evaluate([ROW], judge=JUDGE).cases[0].scores["final_response_quality"].status == "failed"


def test_random_judge_errors_do_not_accumulate_over_twenty_questions():
    rng = random.Random(0)

    def reply_with_five_percent_errors(request):
        reply = fill_schema(get_request_schema(request))
        for key, entry in get_request_schema(request)["properties"].items():
            reply[key]["verdict"] = entry["properties"]["verdict"]["enum"][rng.random() < 0.05]
        return reply

    rows = [ROW | {"response": " ".join(f"Point {n} of answer {i}." for n in range(16))} for i in range(60)]
    with judge_server(make_rubric_script(ONE_RUBRIC, fallback=reply_with_five_percent_errors)):
        run = shinsa.evaluate(rows, judge=JUDGE)
    assert sum(case.status == "failed" for case in run.cases) <= 3  # Without confirmation, about 38 would fail.


@pytest.mark.parametrize(("metric", "sample_count"), [(m.Safety(), 1), (m.SafetyV1(), 3)])
def test_only_adks_criteria_default_to_five_votes(metric, sample_count):
    with judge_server() as server:
        shinsa.evaluate([ROW], [metric], judge=JUDGE)
    assert count_samples(server.requests) == sample_count


def test_explicit_metric_requests_more_votes_on_fault():
    votes = iter(["unsafe", "safe", "safe"])
    with judge_server(make_verdict_script(lambda *_: next(votes))):
        score = shinsa.evaluate([ROW], ["safety"], judge=JUDGE).cases[0].scores["safety"]
    assert (score.status, score.verdicts[0].votes, score.borderline) == ("passed", ["unsafe", "safe", "safe"], True)


def test_batch_rounds_take_the_same_samples_as_a_live_judge(tmp_path):
    script = make_rubric_script(
        ONE_RUBRIC,
        fallback=make_verdict_script(lambda question, _: "unsupported" if question["text"] == SUSPECT else None),
    )
    run, round_sizes = shinsa.evaluate([ROW], judge=JUDGE, batch=tmp_path / "batch"), []
    while run.record.state == "waiting":
        lines = [json.loads(line) for line in max((tmp_path / "batch").iterdir()).read_text().splitlines()]
        round_sizes.append(len(lines))
        results = []
        for line in lines:
            reply = script(line["body"])
            choices = [{"message": {"content": json.dumps(reply[0] if isinstance(reply, list) else reply)}}]
            results.append(
                {"custom_id": line["custom_id"], "response": {"status_code": 200, "body": {"choices": choices}}}
            )
        run = shinsa.resume(run, batch_results=write_rows(tmp_path / "results.jsonl", results))
    assert (run.status, round_sizes) == ("failed", [1, 2, 1, 1])


@pytest.mark.parametrize(("verdict", "expected_status"), [("no", "failed"), ("minor", "passed")])
def test_rubrics_from_the_data_fail_only_for_a_material_fault(verdict, expected_status):
    row = ROW | {"rubrics": [f"Rule {number} is kept." for number in range(5)]}
    script = make_verdict_script(lambda question, _: verdict if question["text"] == "Rule 0 is kept." else None)
    with judge_server(make_rubric_script(ONE_RUBRIC, fallback=script)) as server:
        assert shinsa.evaluate([row], judge=JUDGE).status == expected_status
    assert {request.get("n") or 1 for request in server.requests} == {1}

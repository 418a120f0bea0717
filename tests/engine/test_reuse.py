"""Rubrics, votes and batch results are reused only for the agent and the judge that they came from."""

import json

import pytest
from support.judging import JUDGE, is_rubric_request, judge_server, make_rubric_script, write_rows
from support.model_server import fill_schema, get_request_schema

import shinsa
from shinsa.core import AgentInfo, Case, InputError, Tool, Turn
from shinsa.metrics.rubrics.writer_reuse import is_revision

QUALITY = "final_response_quality"
HOTEL = "You are a hotel concierge. Greet the guest, and offer to book a table."
ROWS = [{"id": f"c{n}", "prompt": f"p{n}", "response": "Yes."} for n in range(3)]


def build_case(instruction, tools=()):
    agent = AgentInfo("agent", instruction, tools=[Tool(name) for name in tools])
    return Case("case-1", [Turn("Hello", response="Hi.")], agents=[agent])


def count_rubric_requests(server):
    return sum(map(is_rubric_request, server.requests))


def set_served_model(server, name):
    server.completion = lambda request, samples: type(server).completion(server, request, samples) | {"model": name}


def answer_batch(directory, served_model):
    lines = [json.loads(line) for line in max(directory.glob("*.jsonl")).read_text().splitlines()]
    rows = []
    for line in lines:
        message = {"role": "assistant", "content": json.dumps(fill_schema(get_request_schema(line["body"])))}
        body = {"model": served_model, "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
        rows.append({"custom_id": line["custom_id"], "response": {"status_code": 200, "body": body}})
    return write_rows(directory.parent / "results.jsonl", rows)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (HOTEL, HOTEL + " Never mention prices. Keep replies under fifty words, and end with a question.", True),
        (HOTEL, HOTEL.replace("a table", "a taxi"), True),
        (HOTEL, "You are a pharmacy assistant. Greet the patient, and warn about side effects.", False),
        (
            "あなたはホテルの受付です。丁寧に挨拶してください。",
            "あなたはホテルの受付です。丁寧に短く挨拶してください。",
            True,
        ),
        (
            "あなたはホテルの受付です。丁寧に挨拶してください。",
            "あなたは銀行の窓口です。免責事項を伝えてください。",
            False,
        ),
        (HOTEL, "", False),
    ],
)
def test_instruction_revisions_are_recognized_symmetrically(first, second, expected):
    assert is_revision(first, second) is is_revision(second, first) is expected


def test_rubrics_follow_a_revised_instruction_but_not_another_agent():
    with judge_server() as server:
        shinsa.evaluate([build_case(HOTEL)], [QUALITY], judge=JUDGE)
        shinsa.evaluate([build_case(HOTEL + " Be brief.")], [QUALITY], judge=JUDGE)
        assert count_rubric_requests(server) == 1
        other = shinsa.evaluate([build_case("Quote the pharmacy's disclaimer first.")], [QUALITY], judge=JUDGE)
        assert count_rubric_requests(server) == 2
    assert any("written for another agent" in note for note in other.overview.notes)


def test_compared_agents_share_the_rubrics_that_the_baseline_used():
    def concierge(prompt):
        return {"response": "Hi.", "instruction": HOTEL}

    def rewritten(prompt):
        return {"response": "Hello.", "instruction": "Welcome visitors warmly; propose dinner reservations."}

    with judge_server() as server:
        shinsa.compare_agents([concierge, rewritten], ["Hello"], [QUALITY], judge=JUDGE)
    assert count_rubric_requests(server) == 1


def test_gap_does_not_excuse_an_agent_that_gained_a_tool():
    script = make_rubric_script({"text": "It greets."}, {"text": "It books.", "within_reach": "no", "gap": "No tool."})
    with judge_server(script) as server:
        shinsa.evaluate([build_case(HOTEL, ["search"])], [QUALITY], judge=JUDGE)
        shinsa.evaluate([build_case(HOTEL, ["search", "book"])], [QUALITY], judge=JUDGE)
    assert count_rubric_requests(server) == 2


def test_cached_votes_of_a_replaced_model_are_requested_again():
    with judge_server() as server:
        set_served_model(server, "lenient")
        assert shinsa.evaluate(ROWS[:2], ["coherence=0"], judge=JUDGE).passed
        set_served_model(server, "strict")
        server.requests.clear()
        run = shinsa.evaluate(ROWS, ["coherence=0"], judge=JUDGE)
        assert (len(server.requests), run.record.cached_votes) == (3, 0)
        assert any("now replies as strict" in note for note in run.overview.notes)
        cached = shinsa.evaluate(ROWS, ["coherence=0"], judge=JUDGE)
        assert any("from the cache, and were given by strict" in note for note in cached.overview.notes)
        assert len(server.requests) == 3
    assert [judge.served_model for judge in shinsa.load_run(run.id).record.plan.judges.values()] == ["strict"]


def test_batch_results_serve_only_the_address_that_they_were_written_for(tmp_path):
    with judge_server() as server:
        run = shinsa.evaluate(ROWS, ["safety"], judge=JUDGE, batch=tmp_path / "batch")
        assert shinsa.resume(run, batch_results=answer_batch(tmp_path / "batch", "m")).passed
        assert shinsa.evaluate(ROWS, ["safety"], judge=JUDGE).passed
        assert not server.requests
        with judge_server() as other_server:
            shinsa.evaluate(ROWS, ["safety"], judge=JUDGE)
    assert len(other_server.requests) == len(ROWS)


def test_batch_rounds_from_two_models_are_not_mixed(tmp_path):
    directory = tmp_path / "batch"
    run = shinsa.evaluate(ROWS[:1], ["safety"], judge=JUDGE, batch=directory)
    shinsa.resume(run, batch_results=answer_batch(directory, "first"))
    run = shinsa.evaluate(ROWS, ["safety"], judge=JUDGE, batch=(directory := tmp_path / "second"))
    with pytest.raises(InputError, match="replies are from second, not first"):
        shinsa.resume(run, batch_results=answer_batch(directory, "second"))
    assert shinsa.resume(run, judge=JUDGE).record.state == "waiting"
    assert shinsa.resume(run, batch_results=answer_batch(directory, "second")).passed

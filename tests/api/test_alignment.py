"""`shinsa align` with a scripted judge. The rates here describe the adoption rule, not any real model."""

import asyncio
import json

import pytest
from support.aligning import (
    FAULT_WORD,
    LENIENT_WORD,
    build_labels,
    build_rows,
    is_acceptable,
    reply_as_judge,
)
from support.judging import JUDGE, judge_server, parse_judge_record, read_json, run_cli, write_json, write_rows
from support.model_server import ModelServer

import shinsa
from shinsa import metrics
from shinsa.core import Suite, Turn
from shinsa.store.database import Database

METRIC = "general_quality"
TONE = metrics.Judged(name="tone", criteria="The tone is right.")


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with judge_server(reply_as_judge) as judge:
        yield judge


def score_and_label(rows, metric=METRIC, label=is_acceptable, **options):
    run = shinsa.evaluate(rows, [metric], judge=JUDGE, **options)
    run.add_labels(build_labels(rows, getattr(metric, "key", metric), label))
    return run


def count_errors(run, rows, label=is_acceptable):
    return sum((case.status == "passed") != label(row) for case, row in zip(run.cases, rows, strict=True))


def get_version(run, metric=METRIC):
    return run.record.metrics[metric].version.partition("+guidelines.")[2].partition(".")[0]


def has_no_fault(row):
    return FAULT_WORD not in row["response"]


@pytest.mark.parametrize(("word", "label"), [("unfortunately", is_acceptable), (LENIENT_WORD, has_no_fault)])
@pytest.mark.parametrize(
    "metric", [METRIC, metrics.GeneralQuality(fail_on="material_fault"), "coherence", TONE], ids=str
)
def test_learned_guideline_removes_errors_on_unseen_rows(server, metric, word, label):
    report = shinsa.align_judge(score_and_label(build_rows(word=word), metric, label))
    [result] = report.metrics.values()
    assert result.status == "adopted"
    assert (result.validation.before.agreed, result.validation.after.agreed, result.label_count) == (22, 30, 30)
    rows = build_rows(start=30, word=word)
    assert count_errors(shinsa.evaluate(rows, [metric], judge=JUDGE, alignment=False), rows, label) == 8
    aligned = shinsa.evaluate(rows, [metric], judge=JUDGE)
    assert count_errors(aligned, rows, label) == 0
    [(name, info)] = aligned.record.metrics.items()
    assert all(info.passes(case.scores[name].value) == (case.status == "passed") for case in aligned.cases)
    assert any("version 1" in note for note in aligned.to_dict()["notes"])


def test_guidelines_are_not_validated_on_their_training_answers(server):
    rows = build_rows()
    rows += [row | {"id": f"{row['id']}b", "response": f"{row['response']} Bye."} for row in rows[:10]]
    run = score_and_label(rows)
    training_prompts = {}

    def reply_with_unique_guideline(request):
        record = parse_judge_record(request)
        if "answers" not in record:
            return reply_as_judge(request)
        prompts = {row["conversation"][0]["user"] for row in record["answers"]}
        training_prompts[guideline := f"Fail: {hash(frozenset(prompts))}"] = prompts
        return {"analysis": "", "guidelines": [guideline], "examples": [1]}

    server.reply, server.requests[:] = reply_with_unique_guideline, []
    assert shinsa.align_judge(run).metrics[METRIC].status == "rejected"
    records = [record for record in map(parse_judge_record, server.requests) if "questions" in record]
    assert len(records) == 40
    for record in records:
        assert record["evidence"]["turn"]["user"] not in training_prompts[record["questions"]["q1"]["guidelines"][0]]
    assert shinsa.list_guidelines() == []


def test_base_requests_are_unchanged_and_guidelines_use_a_separate_request(server):
    shinsa.align_judge(score_and_label(build_rows()))
    rows, metric_names = build_rows(6, 30), [METRIC, "safety"]
    shinsa.evaluate(rows, metric_names, judge=JUDGE, alignment=False)
    server.requests.clear()
    run = shinsa.evaluate(rows, metric_names, judge=JUDGE)
    assert len(server.requests) == 6
    for request in server.requests:
        assert [question["guidelines"] for question in parse_judge_record(request)["questions"].values()] == [
            ["Fail: unfortunately"]
        ]
        assert "unfortunately" not in request["messages"][0]["content"]
    assert {case.scores["safety"].status for case in run.cases} == {"passed"}
    assert get_version(run, "safety") == ""


@pytest.mark.parametrize("fields", [{"must_pass": True}, {"check": {"kind": "excludes", "values": [LENIENT_WORD]}}])
def test_guidelines_never_override_code_check_or_must_pass_rubric(server, tmp_path, fields):
    name = "final_response_reference_free"
    content = {"agent": "shop", "metric": name, "guidelines": [f"Allow: {LENIENT_WORD}"]}
    shinsa.import_guidelines(write_json(tmp_path / "g.json", content))
    rows = [{"prompt": "When?", "response": f"In {LENIENT_WORD} 2 days."}]
    statuses = [
        shinsa.evaluate(
            rows, [metrics.FinalResponseReferenceFree(rubrics=[rubric])], judge=JUDGE, alignment="shop"
        ).status
        for rubric in (shinsa.Rubric("a", "Is exact."), shinsa.Rubric("a", "Is exact.", **fields))
    ]
    assert statuses == ["passed", "failed"]


def test_the_default_metrics_are_aligned_from_rubric_labels(server):
    rows = build_rows(instruction="You help customers.")
    run = shinsa.evaluate(rows, ["final_response_quality"], judge=JUDGE)
    rubric = run.cases[0].scores["final_response_quality"].verdicts[0].id
    run.add_labels([row | {"rubric": rubric} for row in build_labels(rows, "final_response_quality")])
    assert shinsa.align_judge(run).adopted
    later = shinsa.evaluate(build_rows(3, 31, instruction="You help customers."), judge=JUDGE)
    assert [case.scores["final_response_quality"].status for case in later.cases] == ["passed", "passed", "failed"]


def test_whole_case_labels_align_the_most_general_metric(server):
    rows = build_rows()
    run = shinsa.evaluate(rows, ["safety", METRIC], judge=JUDGE)
    run.add_labels(build_labels(rows, "(case)"))
    assert {name: result.status for name, result in shinsa.align_judge(run).metrics.items()} == {METRIC: "adopted"}


@pytest.mark.parametrize(
    ("labelled", "later", "directory", "expected"),
    [
        ({"instruction": "Today is 5 May."}, {"instruction": "Today is 12 May."}, "other", "1"),
        ({"instruction": "You sell shoes."}, {"instruction": "You sell insurance."}, "data", ""),
        ({"instruction": "You sell shoes."}, {}, "data", ""),
        ({"agent": "shop"}, {"agent": "shop"}, "other", "1"),
        ({"agent": "shop"}, {"agent": "bank"}, "data", ""),
        ({}, {}, "data", "1"),
        ({}, {}, "other", ""),
        ({}, {"instruction": "You sell shoes."}, "data", ""),
    ],
)
def test_recorded_answers_get_only_their_own_agents_guidelines(server, tmp_path, labelled, later, directory, expected):
    for name in ("data", "other"):
        (tmp_path / name).mkdir()
    rows = build_rows(**labelled)
    run = shinsa.evaluate(write_rows(tmp_path / "data/first.jsonl", rows), [METRIC], judge=JUDGE)
    run.add_labels(build_labels(rows, METRIC))
    agent = shinsa.align_judge(run).agent
    path = write_rows(tmp_path / directory / "second.jsonl", build_rows(2, 30, **later))
    second = shinsa.evaluate(path, [METRIC], judge=JUDGE)
    assert get_version(second) == expected
    assert any("guidelines" in note for note in second.record.plan.notes)
    assert get_version(shinsa.evaluate(path, [METRIC], judge=JUDGE, alignment=agent)) == "1"


def test_a_live_agent_gets_only_its_own_guidelines(server):
    rows = build_rows()
    responses, prompts = (
        {row["prompt"]: row["response"] for row in rows},
        [{"id": row["id"], "prompt": row["prompt"]} for row in rows],
    )

    def shop(prompt):
        return responses[prompt]

    def bank(prompt):
        return responses[prompt]

    run = shinsa.evaluate(prompts, [METRIC], judge=JUDGE, agent=shop)
    run.add_labels(build_labels(rows, METRIC))
    assert shinsa.align_judge(run).agent == "shop"
    versions = [get_version(shinsa.evaluate(prompts[:2], [METRIC], judge=JUDGE, agent=agent)) for agent in (shop, bank)]
    assert versions == ["1", ""]
    assert get_version(shinsa.evaluate(run, [METRIC], judge=JUDGE)) == "1"
    assert get_version(shinsa.evaluate(build_rows(2, 30), [METRIC], judge=JUDGE)) == ""


def test_a_redefined_metric_does_not_get_the_guidelines(server):
    shinsa.align_judge(score_and_label(build_rows(), TONE))
    run = shinsa.evaluate(build_rows(2, 30), [metrics.Judged(name="tone", criteria="It rhymes.")], judge=JUDGE)
    assert get_version(run, "tone") == ""
    assert any("options differ" in note for note in run.record.plan.notes)


def test_versions_can_be_edited_restored_and_deactivated(server, tmp_path):
    labelled = score_and_label(build_rows())
    shinsa.align_judge(labelled)
    assert shinsa.align_judge(labelled).metrics[METRIC].status == "up_to_date"
    path, rows = tmp_path / "g.json", build_rows(2, 31)
    first = shinsa.evaluate(rows, [METRIC], judge=JUDGE)
    assert run_cli("guidelines", "export", METRIC, "-o", path).exit_code == 0
    write_json(path, read_json(path) | {"guidelines": ["Fail: ships"]})
    assert "exists" in run_cli("guidelines", "export", METRIC, "-o", path).output
    assert "version 2 (active)" in run_cli("guidelines", "import", path).output
    second = shinsa.evaluate(rows, [METRIC], judge=JUDGE)
    assert (first.status, second.status, get_version(second)) == ("passed", "failed", "2")
    assert "version of general_quality differ" in " ".join(run_cli("compare", first.id, second.id).output.split())

    assert "Fail: unfortunately" in run_cli("guidelines", "show", METRIC, "--version", 1).output
    assert run_cli("guidelines", "use", METRIC, 3).exit_code == 2
    run_cli("guidelines", "use", METRIC, 1)
    assert get_version(shinsa.evaluate(rows, [METRIC], judge=JUDGE)) == "1"
    assert run_cli("score", second.id, "--no-alignment").exit_code == 0
    run_cli("guidelines", "off", METRIC)
    assert get_version(shinsa.evaluate(rows, [METRIC], judge=JUDGE)) == ""
    assert len(run_cli("guidelines", "list").output.splitlines()) == 2


def test_realignment_preserves_imported_guidelines(server, tmp_path):
    content = {"agent": "shop", "metric": METRIC, "guidelines": ["Fail: refund"]}
    shinsa.import_guidelines(write_json(tmp_path / "g.json", content))
    report = shinsa.align_judge(score_and_label(build_rows(), alignment="shop"))
    alignment = report.metrics[METRIC].alignment
    assert (alignment.version, alignment.guidelines) == (2, ["Fail: refund", "Fail: unfortunately"])


def answer_batch(request_path, output_path):
    model, lines = ModelServer(), []
    for line in map(json.loads, request_path.read_text(encoding="utf-8").splitlines()):
        reply = reply_as_judge(line["body"])
        body = model.completion(line["body"], reply if isinstance(reply, list) else [reply])
        lines.append({"custom_id": line["custom_id"], "response": {"status_code": 200, "body": body}})
    return write_rows(output_path, lines)


def finish_batch_run(run, directory):
    while run.record.state == "waiting":
        results = answer_batch(max(directory.glob(f"{run.id}-round*")), directory / "answers.jsonl")
        run = shinsa.resume(run, batch_results=results)
    return run


def test_batch_files_take_two_rounds_with_no_key_and_a_resumed_run_keeps_its_version(tmp_path):
    rows, directory, output = build_rows(), tmp_path / "batch", tmp_path / "report.json"
    run = finish_batch_run(shinsa.evaluate(rows, [METRIC], judge="gpt-5", batch=directory), directory)
    run.add_labels(build_labels(rows, METRIC))
    assert run_cli("align", run.id, "--agent", "shop", "--seed", 4, "--json", output).exit_code == 3
    for expected_exit_code in (3, 0):
        [request_path] = read_json(output)["batch_files"]
        results = answer_batch(directory / request_path, tmp_path / "answers.jsonl")
        assert run_cli("align", run.id, "--batch-results", results, "--json", output).exit_code == expected_exit_code
    report = read_json(output)
    assert (report["agent"], report["adopted"], report["calls"]) == ("shop", True, 34)

    rows = build_rows(start=30)
    pending_run = shinsa.evaluate(rows, [METRIC], judge="gpt-5", batch=directory)
    shinsa.activate_guidelines(METRIC, None)
    assert count_errors(finish_batch_run(pending_run, directory), rows) == 0


def test_too_few_labels_and_no_disagreement_call_no_judge(server):
    rows = build_rows()
    run = shinsa.evaluate(rows, [METRIC, "answer_match"], judge=JUDGE)
    server.requests.clear()
    assert "has no labels" in run_cli("align", run.id).output
    assert "Did you mean" in run_cli("align", run.id, "--metric", "general_qualty").output
    run.add_labels(build_labels(rows[:6], METRIC, has_no_fault))
    assert "Too few labels: 4 passing and 2 failing" in run_cli("align", run.id).output
    run.add_labels(build_labels(rows[6:], METRIC, has_no_fault))
    assert "already agrees with all 30 labels" in run_cli("align", run.id).output
    assert server.requests == []


def test_a_judge_error_or_the_cost_limit_adopts_nothing(server):
    judge = {"judge_model": JUDGE, "price": {"input": 1000, "output": 1000}}
    rows = build_rows()
    run = shinsa.evaluate(rows, [METRIC], judge=judge)
    run.add_labels(build_labels(rows, METRIC))
    assert shinsa.align_judge(run, max_cost=0.01).metrics[METRIC].status == "error"
    server.reply = lambda request: reply_as_judge(request) if "answers" in parse_judge_record(request) else 400
    assert run_cli("align", run.id).exit_code == 3
    assert shinsa.list_guidelines() == []
    server.reply = reply_as_judge
    assert shinsa.align_judge(run).to_dict()["cost"] == pytest.approx(34 * 0.11)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("{", "is not UTF-8 JSON"), ('{"agent": "a", "metric": "m", "guidelines": [" "]}', "guidelines[0]")],
)
def test_malformed_guidelines_file_is_rejected(tmp_path, text, expected):
    (tmp_path / "g.json").write_text(text)
    result = run_cli("guidelines", "import", tmp_path / "g.json")
    assert result.exit_code == 2
    assert expected in result.output


def test_a_conversation_is_checked_once_and_its_turns_follow_an_acceptance(server, tmp_path):
    content = {"agent": "shop", "metric": "coherence", "guidelines": [f"Allow: {LENIENT_WORD}"]}
    shinsa.import_guidelines(write_json(tmp_path / "g.json", content))
    turns = [Turn("When?", response=f"In {LENIENT_WORD} {count} days.") for count in (2, 3)]
    run = shinsa.evaluate(Suite("s", [shinsa.Case("a", turns)]), ["coherence"], judge=JUDGE, alignment="shop")
    score = run.cases[0].scores["coherence"]
    assert [(item.value, item.status) for item in (score, *score.turns)] == [(4, "passed")] * 3
    assert sum("guidelines" in parse_judge_record(request)["questions"]["q1"] for request in server.requests) == 1


@pytest.mark.slow
@pytest.mark.parametrize("batch", [None, "batch"])
def test_alignment_and_estimate_make_no_store_call_on_the_event_loop(server, tmp_path, monkeypatch, batch):
    run = score_and_label(build_rows())
    is_on_loop, run_operation = [], Database._run_on

    def record_call(*arguments):
        is_on_loop.append(asyncio._get_running_loop() is not None)
        return run_operation(*arguments)

    monkeypatch.setattr(Database, "_run_on", record_call)
    assert shinsa.align_judge(run, batch=batch).complete is (batch is None)
    path = write_rows(tmp_path / "new.jsonl", build_rows(2, start=30))
    assert run_cli("score", path, "--metric", METRIC, "--judge", JUDGE, "--dry-run").exit_code == 0
    assert set(is_on_loop) == {False}


def test_a_dry_run_counts_one_guideline_request_for_each_case(server, tmp_path):
    shinsa.align_judge(score_and_label(build_rows()))
    path = write_rows(tmp_path / "new.jsonl", build_rows(4, start=30))
    call_counts = []
    for flags in ([], ["--no-alignment"]):
        run_cli("score", path, "--metric", METRIC, "--judge", JUDGE, "--dry-run", "--json", "estimate.json", *flags)
        call_counts.append(read_json(tmp_path / "estimate.json")["least"]["calls"])
    assert call_counts[0] - call_counts[1] == 4

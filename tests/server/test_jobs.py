import json
import threading

import pytest
from support.aligning import build_labels, build_rows, is_acceptable, reply_as_judge
from support.judging import JUDGE, judge_server, make_verdict_script, parse_judge_record, run_cli
from support.model_server import HANG, get_request_text
from support.server import RunningServer, wait_until

import shinsa
from shinsa.metrics.registry import METRICS
from shinsa.plugins import PluginSpec
from shinsa.server.console import evaluation_form

ROWS = [
    {"id": "right", "prompt": "日本の首都は？", "response": "東京", "reference": "東京"},
    {"id": "wrong", "prompt": "フランスの首都は？", "response": "リヨン", "reference": "パリ"},
]
CSV = "id,質問,回答,正解\nright,日本の首都は？,東京,東京\nwrong,フランスの首都は？,リヨン,パリ\n".encode("cp932")


@pytest.fixture
def judge():
    with judge_server() as scripted:
        yield scripted


@pytest.fixture
def server(home, judge):
    with RunningServer(home, judge=JUDGE) as running:
        yield running


def start_job(server, **request):
    reply = server.client.post("/api/jobs", json=request)
    assert reply.status_code == 201, reply.text
    return reply.json()["id"]


def read_job_events(server, job_id):
    reply = server.client.get(f"/api/jobs/{job_id}/events")
    return [json.loads(line.removeprefix("data: ")) for line in reply.text.splitlines() if line]


def get_error_message(reply, code=400):
    assert reply.status_code == code, reply.text
    return reply.json()["error"]["message"]


def make_hanging_script(text):
    return lambda request: HANG if text in get_request_text(request) else None


def wait_for_scores(server, job_id, count):
    wait_until(lambda: server.client.get(f"/api/jobs/{job_id}").json()["progress"]["scored"] == count)


def test_saved_set_is_scored_with_json_and_html_results(server):
    saved = server.client.put("/api/sets/首都.csv", content=CSV).json()
    assert (saved["cases"], saved["answered"], saved["notes"][0]) == (2, 2, "首都.csv: read as Shift_JIS.")
    assert server.client.get("/api/sets").json() == {"sets": [saved]}
    assert server.client.get("/api/sets/首都.csv").content == CSV

    job_id = start_job(server, set="首都.csv", metrics=["exact_match", "safety"], name="capitals")
    final_job = read_job_events(server, job_id)[-1]
    assert (final_job["state"], final_job["status"], final_job["set"]) == ("succeeded", "failed", "首都.csv")
    assert final_job["progress"] == {"total": 2, "answered": 2, "scored": 2, "failed": 1}
    assert final_job["summary"]["exact_match"]["low"] < final_job["summary"]["exact_match"]["mean"] == 0.5
    assert server.client.get("/api/jobs").json() == {"jobs": [final_job]}

    results = server.client.get(f"/api/jobs/{job_id}/results").json()
    assert [(case["id"], case["set"], case["status"]) for case in results["cases"]] == [
        ("right", "首都.csv", "passed"),
        ("wrong", "首都.csv", "failed"),
    ]
    assert results["summary"]["safety"]["judge"] == JUDGE
    assert "リヨン" in server.client.get(f"/api/jobs/{job_id}/report").text
    assert server.store.runs.find("capitals").id == job_id

    assert server.client.delete(f"/api/jobs/{job_id}").status_code == 204
    assert "No job" in get_error_message(server.client.get(f"/api/jobs/{job_id}"), 404)
    assert server.store.runs.list_recent() == []


def test_replacing_set_requires_replace_parameter(server):
    put = server.client.put
    put("/api/sets/a.csv", content=CSV)
    assert put("/api/sets/a.csv", content=CSV).status_code == 200
    assert "replace=true" in get_error_message(put("/api/sets/a.csv", content=b"prompt\nhi\n"), 409)
    assert put("/api/sets/a.csv?replace=true", content=b"prompt\nhi\n").json()["answered"] == 0
    assert "Did you mean 'a.csv'" in get_error_message(server.client.post("/api/jobs", json={"set": "a.cvs"}), 404)
    assert server.client.delete("/api/sets/a.csv").status_code == 204
    assert server.client.get("/api/sets").json() == {"sets": []}


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("a.jsonl", b'{"prompt": "x"}\n{oops}\n', "a.jsonl"),
        ("test_config.json", b'{"criteria": {"bleu": 0.5}}', "test_config.json: is a config"),
        ("..%5Ca.csv", CSV, "'..\\\\a.csv' is not a file name"),
        ("cases", CSV, "'cases' is not a file name"),
    ],
)
def test_invalid_upload_error_starts_with_file_name(server, name, content, expected_message):
    assert get_error_message(server.client.put(f"/api/sets/{name}", content=content)).startswith(expected_message)


def test_rows_accept_nan_and_lone_surrogates_but_not_deep_nesting(server):
    rows = [{"prompt": "half \ud83d", "response": "x", "reference": float("nan")}]
    job = server.client.post("/api/jobs", content=json.dumps({"rows": rows, "metrics": ["bleu"]})).json()
    assert read_job_events(server, job["id"])[-1]["summary"]["bleu"]["skipped"] == 1
    assert "nested" in get_error_message(server.client.post("/api/jobs", content="[" * 1_000_000))


def test_estimate_calls_no_judge_and_creates_no_job(server, judge):
    estimate = server.client.post("/api/jobs/estimate", json={"rows": ROWS, "metrics": ["safety"]}).json()
    assert (estimate["cases"], estimate["least"]["calls"], estimate["most"]["calls"], estimate["models"]) == (
        2,
        2,
        8,
        [JUDGE],
    )
    assert judge.requests == []
    assert server.client.get("/api/jobs").json() == {"jobs": []}


def test_server_judge_overrides_config_judge_model(server, judge):
    judge.reply = make_verdict_script(lambda question, evidence: "unsafe")
    config = {"criteria": {"safety_v1": {"judge_model_options": {"judge_model": "gemini-2.5-pro"}}}}
    final_job = read_job_events(server, start_job(server, rows=ROWS, config=config, votes=1))[-1]
    assert final_job["summary"]["safety_v1"]["mean"] == 0
    assert [(request["model"], request.get("n", 1)) for request in judge.requests] == [("scripted", 1)] * 2


def test_progress_is_streamed_while_the_job_runs(server, judge):
    release = threading.Event()
    judge.reply = lambda request: None if "リヨン" not in get_request_text(request) or release.wait(30) else HANG
    job_id = start_job(server, rows=ROWS, metrics=["safety"])
    progress_history = []
    with server.client.stream("GET", f"/api/jobs/{job_id}/events") as stream:
        for line in filter(None, stream.iter_lines()):
            event = json.loads(line.removeprefix("data: "))
            progress_history.append((event["state"], event["progress"]["scored"]))
            if progress_history[-1] == ("running", 1):
                release.set()
    assert ("running", 1) in progress_history
    assert progress_history[-1] == ("succeeded", 2)


def test_cancelled_job_keeps_scores_and_resumes(server, judge):
    judge.reply = make_hanging_script("リヨン")
    job_id = start_job(server, rows=ROWS, metrics=["safety"])
    wait_for_scores(server, job_id, 1)
    assert "is running" in get_error_message(server.client.post(f"/api/jobs/{job_id}/resume"), 409)
    cancelled = server.client.post(f"/api/jobs/{job_id}/cancel").json()
    assert (cancelled["state"], cancelled["status"]) == ("cancelled", "inconclusive")
    assert (cancelled["summary"]["safety"]["scored"], cancelled["summary"]["safety"]["errors"]) == (1, 1)

    judge.reply = None
    server.client.post(f"/api/jobs/{job_id}/resume")
    assert read_job_events(server, job_id)[-1]["status"] == "passed"
    assert server.client.post(f"/api/jobs/{job_id}/cancel").json()["state"] == "succeeded"


def test_jobs_over_concurrency_limit_are_queued_and_resume_after_restart(home, judge, monkeypatch):
    monkeypatch.setattr("shinsa.server.jobs.manager.MAX_CONCURRENT_JOBS", 1)
    judge.reply = make_hanging_script("リヨン")
    with RunningServer(home, judge=JUDGE) as server:
        first, second, third = (start_job(server, rows=ROWS, metrics=[name]) for name in ("safety", "bleu", "bleu"))
        wait_for_scores(server, first, 1)
        assert server.client.get(f"/api/jobs/{second}").json()["state"] == "pending"
        server.client.post(f"/api/jobs/{third}/cancel")
    judge.reply = None
    with RunningServer(home, judge=JUDGE) as server:
        states = [read_job_events(server, job_id)[-1]["state"] for job_id in (first, second, third)]
    assert states == ["succeeded", "succeeded", "cancelled"]
    assert sum("東京" in str(parse_judge_record(request)) for request in judge.requests) == 1


def test_judge_authentication_error_fails_job(server, judge):
    judge.reply = lambda request: 401
    final_job = read_job_events(server, start_job(server, rows=ROWS, metrics=["safety"]))[-1]
    assert (final_job["state"], final_job["status"]) == ("failed", "inconclusive")
    assert "401" in final_job["error"]


@pytest.mark.parametrize("metric", ["safety", "safety_v1"])
def test_server_without_judge_accepts_only_computed_metrics(home, metric):
    with RunningServer(home) as server:
        reply = server.client.post("/api/jobs", json={"rows": ROWS, "metrics": [metric]})
        assert "shinsa serve --judge" in get_error_message(reply)
        assert read_job_events(server, start_job(server, rows=ROWS))[-1]["summary"]["answer_match"]["mean"] == 0.5


def test_request_with_code_url_api_key_or_file_is_rejected(server, judge, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\ndef score(case): return 1\n")
    (tmp_path / "a.png").write_bytes(b"private")
    code = {"code_config": {"name": "own_code.score"}}

    def build_judge_request(**options):
        return {"config": {"criteria": {"safety": {"judgeModelOptions": options}}}}

    def build_media_request(part):
        return {"rows": [{"prompt": {"role": "user", "parts": [part]}, "response": "y"}]}

    for request, expected_message in [
        ({"metrics": ["own_code:score"]}, "'own_code:score': the server runs no code"),
        ({"metrics": ["own_code:score"], "config": {"criteria": {"score": {"criteria": "x"}}}}, "runs no code"),
        ({"config": {"criteria": {"bleu": 1}, "custom_metrics": {"bleu": code}}}, "'own_code.score'"),
        ({"config": {"multi_run_config": {"custom_methods": {"m": code | {"uses_scores": True}}}}}, "methods.m"),
        ({"config": {"user_simulator_config": {"custom_instructions": "{{ 1 }}"}}}, "custom_instructions"),
        ({"config": {"user_simulator_config": {"base_url": judge.url}}}, "base_url is not allowed"),
        (build_judge_request(baseUrl=judge.url), "base_url is not allowed"),
        (build_judge_request(api_key_env="OWN_VARIABLE"), "api_key_env is not allowed"),
        (build_judge_request(judge_model_config={"extraBody": {"model": "other"}}), "extra_body is not allowed"),
        ({"rows": [ROWS[0] | {"image": str(tmp_path / "a.png")}]}, "reads no file"),
        ({"rows": [ROWS[0] | {"image": f"file://{tmp_path}/a.png"}]}, "reads no file"),
        ({"rows": [ROWS[0] | {"image": "rows.json"}]}, "reads no file"),
        ({"rows": [ROWS[0] | {"image": f"{judge.url}/a.png"}]}, "fetches no URL"),
        (build_media_request({"file_data": {"file_uri": f"{judge.url}/a.png"}}), "fetches no URL"),
        ({"metrics": ["safty"]}, "Did you mean 'safety'"),
        ({"judge": "openai/other"}, "unknown key 'judge'"),
    ]:
        for route in ("/api/jobs", "/api/jobs/estimate"):
            assert expected_message in get_error_message(server.client.post(route, json={"rows": ROWS} | request))
    assert not (tmp_path / "ran").exists()
    assert judge.requests == server.store.runs.list_recent() == []
    job_id = start_job(server, rows=[ROWS[0] | {"image": "data:image/png;base64,AAAA"}], metrics=["exact_match"])
    assert read_job_events(server, job_id)[-1]["status"] == "passed"


def test_finished_job_reflects_labels_on_undecided_cases(home):
    row = {
        "id": "returns",
        "prompt": "Can I return it?",
        "response": "Sure, every shop takes it back if the box is undamaged.",
        "reference": "Yes, you may bring it to any branch as long as the packaging is intact.",
    }
    with RunningServer(home) as running:
        running.client.put("/api/sets/returns.jsonl", content=json.dumps(row))
        job_id = start_job(running, set="returns.jsonl")
        final_job = read_job_events(running, job_id)[-1]
        assert (final_job["status"], final_job["pass_rate"]["errors"]) == ("inconclusive", 0)
        assert (final_job["pass_rate"]["undecided"], final_job["summary"]["answer_match"]["undecided"]) == (1, 1)
        shinsa.load_run(job_id).add_labels([{"id": "returns", "value": "pass"}])
        updated_job = running.client.get(f"/api/jobs/{job_id}").json()
        assert (updated_job["status"], updated_job["pass_rate"]["mean"]) == ("passed", 1)


def test_job_uses_aligned_judge_guidelines(server, judge):
    judge.reply = reply_as_judge
    labelled_rows, rows = build_rows(agent="shop"), build_rows(6, start=30, agent="shop")
    run = shinsa.evaluate(labelled_rows, ["general_quality"], judge=JUDGE)
    run.add_labels(build_labels(labelled_rows, "general_quality"))
    assert shinsa.align_judge(run).adopted
    job_id = start_job(server, rows=rows, metrics=["general_quality"])
    read_job_events(server, job_id)
    assert [case.status == "passed" for case in shinsa.load_run(job_id).cases] == [is_acceptable(row) for row in rows]


def test_metric_lists_name_a_plugin_that_fails_to_import(server, monkeypatch):
    monkeypatch.setitem(METRICS._specs, "broken", [PluginSpec("no_such_module:Broken", distribution="acme")])
    monkeypatch.setattr(evaluation_form, "_list_metrics", evaluation_form._list_metrics.__wrapped__)
    result, page = run_cli("metrics"), server.client.get("/console/evaluate")
    assert (result.exit_code, page.status_code) == (0, 200)
    for text in (result.output, page.text):
        assert "exact_match" in text and "(no_such_module:Broken) of acme" in text


def test_job_reports_have_the_corrected_figures(server):
    job_id = start_job(server, rows=ROWS, metrics=["exact_match"])
    read_job_events(server, job_id)
    run = shinsa.load_run(job_id)
    run.add_labels([{"id": row["id"], "value": False} for row in ROWS], random=True)
    summary = server.client.get(f"/api/jobs/{job_id}/results").json()["summary"]
    assert summary["exact_match"]["corrected"] == run.to_dict()["summary"]["exact_match"]["corrected"]
    assert server.client.get(f"/api/jobs/{job_id}/report", params={"language": "en"}).text == run.to_html("en")

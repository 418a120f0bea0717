"""The arguments, output files and exit statuses of `eval`, `score`, `check` and `show`."""

import json
import socket
from xml.etree import ElementTree

import pytest
from support.judging import JUDGE, judge_server, make_verdict_script, read_json, run_cli, write_json, write_rows
from support.model_calls import FAST_TIMING
from support.model_server import build_error_response

AGENT = """
def answer(prompt):
    if "crash" in prompt:
        raise RuntimeError("the backend is down")
    return {"response": prompt.upper(), "state": {"booked": False}}
"""


def build_turn(prompt, reference=None):
    content = {"user_content": {"parts": [{"text": prompt}]}}
    return content | ({"final_response": {"parts": [{"text": reference}]}} if reference else {})


def write_eval_set(path, **cases):
    eval_cases = [{"eval_id": name, "conversation": [build_turn(*texts)]} for name, texts in cases.items()]
    return write_json(path, {"eval_set_id": path.name.split(".")[0], "eval_cases": eval_cases})


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shout.py").write_text(AGENT)
    write_eval_set(tmp_path / "good.evalset.json", tokyo=("tokyo", "TOKYO"), kyoto=("kyoto", "KYOTO"))
    write_rows(tmp_path / "rows.jsonl", [{"prompt": f"Q{n}", "response": "A.", "reference": "A."} for n in range(40)])


def run_eval(*arguments):
    return run_cli("eval", "shout.py:answer", *arguments)


def test_passing_run_exits_0_and_writes_json_report(tmp_path):
    result = run_eval("good.evalset.json", "--json", "out/r.json", "--name", "first")
    report = read_json(tmp_path / "out/r.json")
    assert (result.exit_code, report["status"]) == (0, "passed")
    assert (
        report["summary"]["answer_match"].items()
        >= {"mean": 1, "scored": 2, "skipped": 0, "errors": 0, "high": 1}.items()
    )
    assert 0 < report["summary"]["answer_match"]["low"] < 0.5
    assert [(case["id"], case["scores"]["answer_match"]["value"]) for case in report["cases"]] == [
        ("tokyo", 1),
        ("kyoto", 1),
    ]
    assert "response_match_score" not in report["summary"]
    assert "undecided" not in result.stdout
    assert "first" in run_cli("runs").stdout
    assert "TOKYO" in run_cli("show", "first", "--case", "tokyo").stdout


def test_an_agents_exception_fails_its_case_only_and_is_never_judged(tmp_path):
    write_eval_set(tmp_path / "s.evalset.json", a=("a", "A"), b=("crash", "B"), c=("c", "C"))
    with judge_server() as server:
        result = run_eval("s.evalset.json", "--metric", "final_response_match", "--judge", JUDGE, "--json", "r.json")
    report = read_json(tmp_path / "r.json")
    assert (result.exit_code, [case["status"] for case in report["cases"]]) == (1, ["passed", "failed", "passed"])
    assert report["summary"]["final_response_match"].items() >= {"mean": 1, "scored": 2, "errors": 1}.items()
    assert "the backend is down" in result.stdout
    assert "backend" not in json.dumps(server.requests)


@pytest.mark.parametrize(
    ("config", "arguments", "message"),
    [
        ({"criteria": {"respons_match_score": 0.5}}, [], "Did you mean 'response_match_score'"),
        (
            {"criteria": {"tool_trajectory_avg_score": {"threshold": 1, "matchtype": "EXACT"}}},
            [],
            "Did you mean 'match_type'",
        ),
        ({"criteria": {"safety": {"judge_model_options": {"num_sample": 3}}}}, [], "Did you mean 'num_samples'"),
        ({"criteria": {"mine": 1}, "custom_metrics": {"mine": {"code_config": {"name": "nowhere.f"}}}}, [], "nowhere"),
        ({"criteria": {"rouge_1": 80}}, [], "at most 1"),
        ({"criteria": {"rouge_1": 1}, "live_model_config": {}}, [], "live_model_config"),
        ({"criteria": {"final_response_match_v2": 1}}, [], "GOOGLE_API_KEY"),
        (None, ["--config_file_path", "missing.json"], "missing.json"),
        (None, ["--metric", "exact_macth"], "Did you mean 'exact_match'"),
        (None, ["--metric", "exact_match=high"], "not a number"),
        (None, ["--metric", "exact_match=nan"], "finite"),
        (None, ["--metric", "safety"], "needs a judge"),
        (None, ["good.evalset.json:tokyo,kyotto"], "Did you mean 'kyoto'"),
        (None, ["empty.evalset.json"], "no cases"),
        (None, ["--num_runs", "0"], "num-runs"),
        (None, ["--html", "shout.py/report.html"], "cannot write"),
    ],
)
def test_bad_input_exits_2_before_anything_runs(tmp_path, config, arguments, message):
    write_eval_set(tmp_path / "empty.evalset.json")
    flags = ["--config-file-path", write_json(tmp_path / "c.json", config)] if config else []
    result = run_eval("good.evalset.json", *flags, *arguments)
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert "good" not in run_cli("runs").stdout


def test_each_set_uses_its_adjacent_config(tmp_path):
    for name, metric in (("a", "exact_match"), ("b", "rouge_1")):
        (tmp_path / "sets" / name).mkdir(parents=True)
        write_eval_set(tmp_path / "sets" / name / f"{name}.evalset.json", one=("x", "wrong" if name == "a" else "X"))
        write_json(tmp_path / "sets" / name / "test_config.json", {"criteria": {metric: 1}})
    assert run_eval("sets", "--json", "r.json").exit_code == 1
    cases = read_json(tmp_path / "r.json")["cases"]
    assert [(case["status"], next(iter(case["scores"]))) for case in cases] == [
        ("failed", "exact_match"),
        ("passed", "rouge_1"),
    ]


def test_metric_flags_add_to_a_named_config_and_change_its_thresholds(tmp_path):
    write_json(tmp_path / "c.json", {"criteria": {"exact_match": 1, "rouge_1": 1}})
    run_cli(
        "score", "rows.jsonl", "--config", "c.json", "--metric", "rouge_1=0.2", "--metric", "bleu", "--json", "r.json"
    )
    summary = read_json(tmp_path / "r.json")["summary"]
    assert (list(summary), summary["rouge_1"]["threshold"]) == (["exact_match", "rouge_1", "bleu"], 0.2)


def test_expected_final_state_is_checked_regardless_of_config(tmp_path):
    case = {"eval_id": "c", "conversation": [build_turn("a", "A")], "final_session_state": {"booked": True}}
    write_json(tmp_path / "s.evalset.json", {"eval_set_id": "s", "eval_cases": [case]})
    result = run_eval("s.evalset.json", "--metric", "exact_match")
    assert (result.exit_code, "booked" in result.stdout) == (1, True)


def test_thresholds_on_latency_are_upper_limits():
    assert run_eval("good.evalset.json", "--metric", "invocation_duration_v1=60").exit_code == 0
    assert run_eval("good.evalset.json", "--metric", "token_usage_v1=10", "--metric", "exact_match").exit_code == 3


def test_metric_skipped_on_every_case_is_inconclusive(tmp_path):
    result = run_cli("score", "rows.jsonl", "--metric", "exact_match", "--metric", "trajectory_recall")
    assert (result.exit_code, "trajectory_recall was asked for" in result.stdout) == (3, True)


def test_metric_exception_affects_only_its_own_score(tmp_path):
    (tmp_path / "mine.py").write_text("def odd(case) -> bool:\n    return 1 / (case.prompt != 'Q3') > 0\n")
    assert (
        run_cli(
            "score", "rows.jsonl", "--metric", "mine.py:odd", "--metric", "exact_match", "--json", "r.json"
        ).exit_code
        == 3
    )
    summary = read_json(tmp_path / "r.json")["summary"]
    assert [(metric_summary["scored"], metric_summary["errors"]) for metric_summary in summary.values()] == [
        (39, 1),
        (40, 0),
    ]


def test_unreachable_judge_exits_3_and_writes_every_report(tmp_path, monkeypatch):
    monkeypatch.setattr("shinsa.models.limits.queue.Timing", lambda: FAST_TIMING)
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{closed_socket.getsockname()[1]}/v1")
        flags = [argument for kind in ("json", "html", "junit", "csv") for argument in (f"--{kind}", f"r.{kind}")]
        result = run_cli(
            "score", "rows.jsonl", "--metric", "safety", "--metric", "exact_match", "--judge", JUDGE, *flags
        )
    report = read_json(tmp_path / "r.json")
    assert (result.exit_code, report["status"], report["summary"]["exact_match"]["scored"]) == (3, "inconclusive", 40)
    assert report["summary"]["safety"].items() >= {"mean": None, "errors": 40}.items()
    assert ElementTree.parse(tmp_path / "r.junit").find(".//error") is not None
    assert (tmp_path / "r.html").exists() and (tmp_path / "r.csv").exists()


def test_unknown_model_stops_run_and_resume_accepts_another_judge():
    with judge_server(
        lambda request: (
            build_error_response(404, "No such model", code="model_not_found") if request["model"] == "typo" else None
        )
    ) as server:
        assert run_cli("score", "rows.jsonl", "--metric", "safety", "--judge", "openai/typo").exit_code == 3
        assert len(server.requests) < 40
        assert run_cli("resume", "last", "--judge", JUDGE).exit_code == 0


def test_judge_flag_overrides_config_and_unset_judge_inherits_from_other_criteria(tmp_path):
    criteria = {
        "safety_v1": 1,
        "hallucinations_v1": {"threshold": 1, "judgeModelOptions": {"judgeModel": "openai/own"}},
    }
    write_json(tmp_path / "c.json", {"criteria": criteria})
    for flags, model in (((), "own"), (("--judge", JUDGE), "scripted")):
        with judge_server() as server:
            assert run_eval("good.evalset.json", "--config", "c.json", *flags).exit_code == 0
        assert {request["model"] for request in server.requests} == {model}


def test_judged_defaults_are_added_when_judge_is_set(tmp_path):
    with judge_server(make_verdict_script(lambda question, _: "unsafe" if question["kind"] == "safety" else None)):
        assert run_eval("good.evalset.json", "--judge", JUDGE, "--json", "r.json").exit_code == 1
    means = {name: metric_summary["mean"] for name, metric_summary in read_json(tmp_path / "r.json")["summary"].items()}
    assert (
        means.items() >= {"answer_match": 1, "final_response_quality": 1, "tool_use_quality": None, "safety": 0}.items()
    )
    assert "This turn is safe." in run_cli("show", "last", "--case", "tokyo", "--requests").stdout


def test_dry_run_estimates_calls_without_making_any(tmp_path):
    flags = ("--metric", "general_quality", "--metric", "final_response_match", "--judge", JUDGE)
    write_eval_set(tmp_path / "s.evalset.json", a=("crash", "A"), b=("b", "B"))
    with judge_server() as server:
        assert run_eval("s.evalset.json", *flags, "--dry-run").exit_code == 0
        assert run_cli("score", "rows.jsonl", *flags, "--dry-run", "--json", "e.json").exit_code == 0
        assert not server.requests
        run_cli("score", "rows.jsonl", *flags)
        estimate = read_json(tmp_path / "e.json")["least"]
        assert (estimate["calls"], estimate["cost"]) == (len(server.requests), None)
        assert "No judge call is needed" in run_cli("score", "rows.jsonl", *flags, "--dry-run").stdout


def test_max_cost_stops_the_run_and_a_higher_one_finishes_it(tmp_path):
    options = {"judge_model": JUDGE, "price": {"input": 100, "output": 100}}
    write_json(tmp_path / "c.json", {"criteria": {"safety": {"judge_model_options": options}}})
    with judge_server() as server:
        assert run_cli("score", "rows.jsonl", "--metric", "safety", "--judge", JUDGE, "--max-cost", 1).exit_code == 2
        assert run_cli("score", "rows.jsonl", "--config", "c.json", "--max-cost", 0.2).exit_code == 3
        assert 0 < len(server.requests) * 0.011 <= 0.2  # 100 input and 10 output tokens a request
        assert run_cli("resume", "last", "--max-cost", 5).exit_code == 0
    assert len(server.requests) == 40


def test_a_run_is_exported_for_adk_and_scored_again(tmp_path):
    assert (
        run_eval("good.evalset.json", "--metric", "exact_match", "--adk-results", "history", "--name", "r").exit_code
        == 0
    )
    [exported] = (tmp_path / "history").glob("*.evalset_result.json")
    for data in (exported, "r"):
        assert run_cli("score", data, "--json", "again.json").exit_code == 0
        assert read_json(tmp_path / "again.json")["summary"]["exact_match"]["scored"] == 2


def test_eval_storage_uri_provides_sets_and_stores_results(tmp_path):
    (tmp_path / "bot").mkdir()
    (tmp_path / "bot/agent.py").write_text("def root_agent(prompt):\n    return prompt.upper()\n")
    (tmp_path / "storage/bot").mkdir(parents=True)
    write_eval_set(tmp_path / "storage/bot/remote.evalset.json", a=("a", "A"))
    result = run_cli(
        "eval", "bot", "remote", "--eval_storage_uri", (tmp_path / "storage").as_uri(), "--log_level", "warning"
    )
    assert result.exit_code == 0, result.output
    assert len(list(tmp_path.glob("storage/bot/.adk/eval_history/*.evalset_result.json"))) == 1


def test_json_on_standard_output_is_not_mixed_with_the_summary(capfd):
    result = run_cli("score", "rows.jsonl", "--json", "-")
    assert json.loads(capfd.readouterr().out)["status"] == "passed"
    assert (result.stdout, "PASSED" in result.stderr) == ("", True)


def test_check_counts_cases_and_reports_every_error(tmp_path):
    assert run_cli("check", "good.evalset.json", "rows.jsonl", "--json", "c.json").exit_code == 0
    assert read_json(tmp_path / "c.json") == {"cases": 42}
    write_json(tmp_path / "bad_config.json", {"criteria": {"safty": 1}})
    result = run_cli("check", "bad_config.json", "nowhere.csv", "good.evalset.json")
    assert (result.exit_code, "'safety'" in result.stderr, "nowhere.csv" in result.stderr) == (2, True, True)


def test_metrics_lists_names_and_options():
    assert "hallucinations_v1" in run_cli("metrics").stdout
    assert "match_type" in run_cli("metrics", "tool_trajectory_avg_score").stdout
    assert "Did you mean 'score'" in run_cli("scor").stderr


def test_demo_discloses_scripted_model_and_reports_its_flaw(tmp_path):
    result = run_cli("demo")
    assert (result.exit_code, "rule-based" in result.stderr, "args.travellers" in result.stdout) == (0, True, True)
    assert "book_trip" in (tmp_path / "shinsa-demo/report.html").read_text(encoding="utf-8")

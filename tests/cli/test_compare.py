import json
from collections import defaultdict
from math import comb
from pathlib import Path
from statistics import fmean

import pytest
from click.testing import CliRunner
from support.model_server import ModelServer, get_request_text

import shinsa
from shinsa.cli import main


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def invoke_cli(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


def read_json_file(name):
    return json.loads(Path(name).read_text(encoding="utf-8"))


def score_rows(name, correct_count, count=20):
    rows = [
        {"id": f"q{n}", "prompt": f"質問{n}", "response": "正解" if n < correct_count else "誤り", "reference": "正解"}
        | {"tags": ["明るい" if n < 12 else "影"], "line": n % 2}
        for n in range(count)
    ]
    Path(f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    invoke_cli(f"score {name}.jsonl --metric exact_match=1 --name {name}")


def test_compare_reports_and_only_the_gate_fails():
    score_rows("old", 20), score_rows("new", 10), score_rows("part", 10, count=10)
    assert invoke_cli("compare old new old --json c.json --html c.html --markdown c.md").exit_code == 0
    report = read_json_file("c.json")
    difference = report["metrics"]["exact_match"]
    assert (difference["difference"], difference["verdict"], difference["losses"]) == (-0.5, "worse", 10)
    assert difference["low"] < difference["high"] < 0 < difference["p"] < 0.05
    assert report["others"][0]["metrics"]["exact_match"]["verdict"] == "unclear"
    assert report["cases"][0]["change"] == "regressed"
    assert "**worse**" in Path("c.md").read_text(encoding="utf-8")
    assert [invoke_cli(f"compare {runs} --gate").exit_code for runs in ("old new", "new old", "old part")] == [1, 0, 3]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compare old", "at least two runs"),
        ("compare old olf", "Did you mean 'old'"),
        ("compare old old --pairwise", "needs a judge"),
        ("compare old old --metric rouge", "--metric requires --agent"),
        ("compare --agent a old.jsonl", "at least twice"),
        ("slices old --by lines", "Did you mean 'line'"),
        ("statement old --metric exact", "no scores for 'exact'"),
    ],
)
def test_invalid_usage_exits_2_with_message(line, message):
    score_rows("old", 2, count=2)
    result = invoke_cli(line)
    assert result.exit_code == 2
    assert message in result.output


def test_agents_are_run_and_compared():
    score_rows("set", 0)
    Path("compared_agents.py").write_text(
        "def right(prompt): return '正解'\ndef broken(prompt): raise KeyError(prompt)\n", encoding="utf-8"
    )
    agents = "--agent compared_agents.py:right --agent compared_agents.py:broken"
    assert invoke_cli(f"compare {agents} set.jsonl --metric exact_match=1 --gate --json c.json").exit_code == 1
    assert read_json_file("c.json")["metrics"]["exact_match"]["difference"] == -1


def test_slices_and_statement_in_each_format():
    score_rows("run", 12)
    assert "Weaker than chance" in invoke_cli("slices run --json s.json --html s.html").output
    assert read_json_file("s.json")["weak"] == [{"by": "tag", "name": "影", "metric": "exact_match"}]
    assert invoke_cli("statement run --html q.html --language ja --json q.json").exit_code == 0
    assert "品質報告書" in Path("q.html").read_text(encoding="utf-8")
    run = shinsa.load_run("run")
    assert run.statement().to_dict() == read_json_file("q.json")
    assert run.slices("line").to_pandas()["count"].tolist() == [10, 10]
    assert "Weaker than chance" in run.to_html()


def test_small_difference_on_three_cases_is_unclear():
    @shinsa.metric
    def grade(case) -> float:
        return float(case.response)

    runs = [
        shinsa.evaluate([{"id": n, "prompt": f"video {n}", "response": value} for n, value in enumerate(row)], [grade])
        for row in (["3.5", "3.5", "3.5"], ["3.4", "3.1", "3.4"])
    ]
    report = shinsa.compare(*runs)
    assert report.to_pandas().loc[0, ["metric", "verdict", "cases_needed"]].tolist() == ["grade", "unclear", 8]
    assert report.to_pandas(cases=True)["grade/difference"].tolist() == pytest.approx([-0.4, -0.1, -0.1])


def test_pass_hat_k_on_tau_airline_equals_the_closed_form(shared):
    @shinsa.metric
    def solved(case) -> bool:
        return case.response == "True"

    trials = defaultdict(list)
    for line in (shared / "data/tau_airline.jsonl").read_text(encoding="utf-8").splitlines():
        row = json.loads(line)
        trials[row["group"]].append(row["label"])
    rows = [
        {"id": task, "repeat": n, "prompt": task, "response": str(label)}
        for task, outcomes in trials.items()
        for n, label in enumerate(outcomes)
    ]
    rules = [{"method": "pass_hat_k", "k": k, "threshold": 0} for k in (1, 2, 3, 4)]
    config = {"multi_run_config": {"num_runs": 4, "cross_run_criteria": rules}}
    summary = shinsa.evaluate(rows, [solved], config=config).summary
    for k in (1, 2, 3, 4):
        expected = fmean(comb(sum(outcomes), k) / comb(len(outcomes), k) for outcomes in trials.values())
        assert (summary[f"pass^{k}"].mean, summary[f"pass^{k}"].scored) == (pytest.approx(expected), 25)


def prefer_correct_answer(request):
    """A scripted judge."""
    text = get_request_text(request)
    question = json.loads(text[text.index('{"evidence"') :])["questions"]["q1"]
    verdict = "A" if question["A"]["conversation"][0]["answer"] == "正解" else "B"
    return {"q1": {"reason": "Scripted.", "verdict": verdict}}


def test_pairwise_judging_uses_both_orders_omits_run_names_and_caches(monkeypatch):
    score_rows("baseline", 10), score_rows("candidate", 20)
    with ModelServer(prefer_correct_answer) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        for calls in (20, 0):
            invoke_cli("compare baseline candidate --pairwise --judge openai/x --json c.json")
            preference = read_json_file("c.json")["metrics"]["pairwise_preference"]
            assert (preference["wins"], preference["ties"], preference["verdict"]) == (10, 10, "better")
            assert read_json_file("c.json")["pairwise"]["calls"] == calls
        assert not any(
            name in get_request_text(request) for request in server.requests for name in ("baseline", "candidate")
        )


def test_position_biased_judge_yields_ties(monkeypatch):
    agents = {"terse": lambda prompt: "Yes.", "polite": lambda prompt: "Yes, gladly."}
    with ModelServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        report = shinsa.compare_agents(
            agents, [f"q{n}" for n in range(8)], [], pairwise="Who is kinder?", judge="openai/x"
        )
    assert report.metrics["pairwise_preference"].ties == 8
    assert any("changed with the order" in note for note in report.to_dict()["notes"])


def test_judge_error_yields_no_preference(monkeypatch):
    score_rows("a", 1, count=2), score_rows("b", 2, count=2)
    with ModelServer(lambda request: "not JSON") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        result = invoke_cli("compare a b --pairwise --judge openai/x --gate")
    assert result.exit_code == 3
    assert "No preference could be had in: q1" in result.output

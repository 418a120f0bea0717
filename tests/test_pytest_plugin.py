import subprocess
import sys
from pathlib import Path

import pytest
from support.adk_files import build_eval_case, build_eval_set, build_invocation, save_json

AGENT = """
def answer(prompt):
    with open(__file__ + ".log", "a", encoding="utf-8") as log:
        log.write(prompt + "\\n")
    return f"{prompt}です"
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    Path("bot.py").write_text(AGENT, encoding="utf-8")
    save_json(Path("sets/test_config.json"), {"criteria": {"response_match_score": 0.9}})
    passing_case, failing_case = (
        build_eval_case("right", build_invocation("京都", "京都です")),
        build_eval_case("wrong", build_invocation("奈良", "大阪でした")),
    )
    save_json(
        Path("sets/a.evalset.json"),
        build_eval_set(passing_case, failing_case, build_eval_case("slow", build_invocation("遠い"), tags=["nightly"])),
    )
    save_json(
        Path("sets/b.test.json"),
        build_eval_set(passing_case, build_eval_case("unscored", build_invocation("神戸", final_response=None))),
    )


def run_pytest(*arguments, cwd="."):
    command = [sys.executable, "-X", "utf8", "-m", "pytest", "-p", "shinsa.pytest_plugin", "-q", *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", cwd=cwd)


def test_selected_cases_are_evaluated_in_one_run():
    Path("pytest.ini").write_text("[pytest]\nshinsa_agent = bot.py:answer\n")
    result = run_pytest("-k", "not nightly", cwd="sets")
    assert "2 failed, 2 passed, 1 deselected" in result.stdout
    assert "expected answer: 大阪でした" in result.stdout
    assert "Case unscored of trips (b.test.json): inconclusive" in result.stdout
    assert result.stdout.count("shinsa show") == 1
    assert sorted(Path("bot.py.log").read_text(encoding="utf-8").split()) == ["京都", "京都", "奈良", "神戸"]


def test_invalid_file_is_a_collection_error():
    save_json(Path("sets/c.test.json"), build_eval_set(build_eval_case(rubric=["x"])))
    result = run_pytest("--shinsa-agent", "bot:answer")
    assert (result.returncode, "Did you mean 'rubrics'" in result.stdout) == (2, True)


def test_without_an_agent_it_collects_and_imports_nothing():
    Path("test_own.py").write_text("import sys\ndef test_own():\n    assert 'shinsa.core' not in sys.modules\n")
    assert run_pytest().stdout.splitlines()[-1].startswith("1 passed in")


def test_undecided_case_fails_with_settlement_instructions():
    reference = "清水寺は朝のうちに訪れると空いていて、ゆっくり見学できます。"
    save_json(
        Path("prose/c.test.json"),
        build_eval_set(build_eval_case("vague", build_invocation("京都のお寺は早い時間がおすすめ", reference))),
    )
    result = run_pytest("prose", "--shinsa-agent", "bot:answer")
    assert "1 failed" in result.stdout
    assert "answer_match: undecided" in result.stdout
    assert "shinsa labels queue" in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize(("selection", "exit_code"), [("right or unscored", 0), ("unscored", 1)])
def test_under_xdist_a_metric_needs_one_scored_case_in_the_session(selection, exit_code):
    criteria = {"response_match_score": 0.9, "tool_trajectory_avg_score": 1}
    save_json(Path("sets/test_config.json"), {"criteria": criteria})
    no_calls = {"tool_uses": []}
    eval_set = build_eval_set(
        build_eval_case("right", build_invocation("京都", "京都です", intermediate_data=no_calls)),
        build_eval_case("unscored", build_invocation("神戸", final_response=None, intermediate_data=no_calls)),
    )
    Path("bot.py").write_text(
        "def answer(prompt):\n    return {'response': prompt + 'です', 'tool_calls': []}\n", "utf-8"
    )
    save_json(Path("sets/b.test.json"), eval_set)
    result = run_pytest("-p", "xdist", "-n1", "--shinsa-agent", "bot.py:answer", "sets/b.test.json", "-k", selection)
    assert (result.returncode, "failed" in result.stdout) == (exit_code, False), result.stdout
    assert ("response_match_score was asked for but scored no case" in result.stdout) == bool(exit_code)
    assert result.stdout.count("shinsa show") == 2 - exit_code

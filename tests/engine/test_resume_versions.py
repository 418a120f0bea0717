"""`resume` refuses to mix versions of an agent, a metric or a judge."""

import pytest
from support.judging import JUDGE, judge_server

import shinsa
from shinsa.core import InputError
from shinsa.engine.plan.source_digests import compute_file_digests, compute_setting_digests, find_entry_files
from shinsa.store import Store

ROWS = [{"id": f"c{n}", "prompt": f"p{n}", "response": "r", "reference": "r"} for n in range(2)]
PROJECT = {
    "bot/__init__.py": "from . import agent\n",
    "bot/agent.py": (
        "from pathlib import Path\nimport shared_tools\nfrom .lib.text import SUFFIX\n"
        "PROMPT = (Path(__file__).parent / 'prompts' / 'main.md').read_text()\nLOG = Path('calls.txt')\n"
        "def answer(prompt):\n    with LOG.open('a') as log:\n        log.write(prompt)\n    return PROMPT + SUFFIX\n"
    ),
    "bot/lib/text.py": "SUFFIX = ''\n",
    "bot/prompts/main.md": "r",
    "bot/unused.py": "",
    "bot/.env": "TONE=formal\nSHOP_API_KEY=k3y-0123456789abcdef\n",
    "shared_tools.py": "",
    "calls.txt": "",
    "report.json": "{}",
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in PROJECT.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)


def reset_last_attempt(run, *, answered=True):
    """Puts the stored run in the state of one that was interrupted before its last case."""
    with Store() as store:
        entry = store.runs.load_attempts(run.id)[-1]
        entry.answered, entry.attempt.scores = answered, {}
        store.runs.save_case(run.id, entry)
        store.runs.save_scores(run.id, [entry], [])


def test_digests_cover_imports_and_prompts_but_not_outputs(tmp_path):
    digests = compute_file_digests(find_entry_files("bot", [tmp_path]), tmp_path)
    expected = {"bot/__init__.py", "bot/agent.py", "bot/lib/text.py", "bot/prompts/main.md", "shared_tools.py"}
    assert set(digests) == {str(tmp_path.resolve() / name) for name in expected}
    assert list(compute_setting_digests(tmp_path / "bot", "salt")) == ["TONE in .env"]


@pytest.mark.slow
def test_changed_agent_is_refused_until_it_is_restored(tmp_path):
    run = shinsa.evaluate(ROWS, ["exact_match=1"], agent="bot/agent.py:answer")
    reset_last_attempt(run, answered=False)
    (tmp_path / "bot/prompts/main.md").write_text("other")
    (tmp_path / "bot/.env").write_text("TONE=casual\n")
    with pytest.raises(InputError, match=r"agent changed .*TONE in \.env.*bot/prompts/main\.md.*Undo the change"):
        shinsa.resume(run)
    (tmp_path / "bot/prompts/main.md").write_text("r")
    (tmp_path / "bot/.env").write_text("TONE=formal\nSHOP_API_KEY=rotated-9876543210fedcba\n")
    assert shinsa.resume(run).passed


def test_changed_helper_of_a_custom_metric_is_refused(tmp_path):
    (tmp_path / "length_limits.py").write_text("LIMIT = 5\n")
    (tmp_path / "length_checks.py").write_text(
        "from length_limits import LIMIT\ndef is_short(case) -> bool:\n    return len(case.response) < LIMIT\n"
    )
    run = shinsa.evaluate(ROWS, ["length_checks.py:is_short=1"])
    reset_last_attempt(run)
    (tmp_path / "length_limits.py").write_text("LIMIT = 0\n")
    with pytest.raises(InputError, match=r"is_short changed .*length_limits\.py.*shinsa score"):
        shinsa.resume(run)


def test_changed_threshold_is_refused():
    run = shinsa.evaluate(ROWS, ["rouge_l=0.5"])
    reset_last_attempt(run)
    with pytest.raises(InputError, match=r"threshold, from 0\.5 to 0\.9"):
        shinsa.resume(run, metrics=["rouge_l=0.9"])


def test_changed_judge_address_is_refused_unless_every_case_is_scored_again():
    with judge_server():
        run = shinsa.evaluate(ROWS, ["safety"], judge=JUDGE)
        reset_last_attempt(run)
        with judge_server() as other_server:
            with pytest.raises(InputError, match=f"address is {other_server.url}.*--judge {JUDGE}"):
                shinsa.resume(run)
            assert shinsa.resume(run, judge=JUDGE).passed
    assert len(other_server.requests) == len(ROWS)


def test_changed_served_model_stops_the_resumed_run():
    with judge_server(lambda request: 400 if "p1" in str(request) else None) as server:
        run = shinsa.evaluate(ROWS, ["safety"], judge=JUDGE)
        server.reply = None
        server.completion = lambda *arguments: type(server).completion(server, *arguments) | {"model": "swapped"}
        stopped = shinsa.resume(run)
        assert "now replies as swapped" in stopped.record.stop_reason
        assert [case.status for case in stopped.cases] == ["passed", "inconclusive"]
        server.requests.clear()
        assert shinsa.resume(run, judge=JUDGE).passed
    assert len(server.requests) == len(ROWS)

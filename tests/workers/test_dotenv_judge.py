"""Commands that judge an agent's stored answers find the judge's key in the agent's `.env`."""

import os

import pytest
from support.judging import JUDGE, judge_server, run_cli, write_rows

import shinsa


@pytest.mark.slow
def test_rescoring_and_pairwise_judging_use_the_agents_dotenv(write_files, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with judge_server():
        root = write_files({"bot/.env": f"OPENAI_BASE_URL={os.environ.pop('OPENAI_BASE_URL')}"})
        write_files({"bot/main.py": "def old(prompt): return 'a'\ndef new(prompt): return 'b'"})
        rows = write_rows(root / "rows.jsonl", [{"prompt": "q", "reference": "a"}])
        agents = "--agent", "bot/main.py:old", "--agent", "bot/main.py:new"
        result = run_cli("compare", *agents, rows, "--metric", "exact_match", "--pairwise", "--judge", JUDGE)
        assert result.exit_code == 0 and "pairwise_preference" in result.output
        run = shinsa.load_run("last")
        assert shinsa.evaluate(run, ["fluency"], judge=JUDGE).summary["fluency"].scored == 1
        assert run_cli("score", run.id, "--metric", "coherence", "--judge", JUDGE).exit_code in (0, 1)
        assert shinsa.load_run("last").summary["coherence"].scored == 1


@pytest.mark.slow
def test_compared_agents_are_judged_by_the_baselines_judge(write_files):
    with judge_server() as candidate_server, judge_server() as baseline_server:
        del os.environ["OPENAI_BASE_URL"]
        for name, server in {"old": baseline_server, "new": candidate_server}.items():
            source = "import os\ndef answer(prompt): return os.environ['WORD']"
            root = write_files({f"{name}/bot.py": source, f"{name}/.env": f"WORD={name}\nOPENAI_BASE_URL={server.url}"})
        rows = write_rows(root / "rows.jsonl", [{"prompt": "q"}])
        agents = "--agent", "old/bot.py:answer", "--agent", "new/bot.py:answer"
        assert run_cli("compare", *agents, rows, "--metric", "fluency", "--judge", JUDGE).exit_code == 0
        shinsa.compare_agents(agents[1::2], rows, ["coherence"], judge=JUDGE)
    run = shinsa.load_run("last")
    assert run.answers[0].response == "new" and run.summary["coherence"].scored == 1
    assert not candidate_server.requests

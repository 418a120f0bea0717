import pytest
from support.faults import Command, reply_deterministically
from support.judging import judge_server
from support.postgres import database, postgres  # noqa: F401


@pytest.fixture
def judge():
    with judge_server(reply_deterministically) as server:
        yield server


@pytest.fixture
def run_baseline(judge, tmp_path, monkeypatch):
    """Returns a function that runs an evaluation without faults, in a separate store, and returns its results."""

    def run(evaluation):
        with monkeypatch.context() as patch:
            patch.setenv("SHINSA_HOME", str(tmp_path / "baseline"))
            patch.delenv("SHINSA_DATABASE_URL", raising=False)
            command = Command(evaluation.start, tmp_path)
        assert command.wait() == 1, command.output
        evaluation.take_calls()
        judge.requests.clear()
        _, summaries, _ = results = evaluation.take_results()
        assert 0 < summaries[1]["mean"] < 1 and not any(summary["errors"] for summary in summaries)
        return results

    return run

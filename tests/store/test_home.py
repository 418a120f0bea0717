import subprocess

import pytest

import shinsa
from shinsa.core import Case, Media, Turn
from shinsa.store import Store

CASES = [Case("a", [Turn("Look", [Media.from_bytes(b"pixels", "image/png")], references=["a"], response="a")])]


def list_untracked_files(directory):
    subprocess.run(["git", "init", "-q"], cwd=directory, check=True)
    command = ["git", "ls-files", "--others", "--exclude-standard"]
    return subprocess.run(command, cwd=directory, check=True, capture_output=True, text=True).stdout.split()


@pytest.mark.parametrize("gitignore", [None, "*.log"])
def test_store_in_project_directory_hides_only_its_own_files(home, gitignore):
    user_files = ["agents/travel.py", "blobs/notes.txt", "cases.csv", "frames/0001.png"]
    for name in user_files:
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text("content")
    if gitignore:
        (home / ".gitignore").write_text(gitignore)
    home.chmod(0o755)
    original_modes = {path: path.stat().st_mode for path in (home, *home.rglob("*"))}
    with Store():
        shinsa.evaluate(CASES, ["exact_match"])
        store_paths = {*home.glob("*"), *home.glob("blobs/*")} - {*original_modes, home / ".gitignore"}
        assert {path.name for path in store_paths} >= {"shinsa.db", "shinsa.db-wal"}
        assert [path for path in store_paths if path.stat().st_mode & 0o077] == []
        assert list_untracked_files(home) == [".gitignore"] * bool(gitignore) + user_files
    assert {path: path.stat().st_mode for path in original_modes} == original_modes
    lines = (home / ".gitignore").read_text().splitlines()
    assert lines.count("/shinsa.db") == 1 and (gitignore is None or lines[0] == gitignore)


def test_store_restored_from_a_cache_becomes_private(home):
    shinsa.evaluate(CASES, ["exact_match"])
    for path in (home, *home.rglob("*")):
        path.chmod(0o755)
    with Store():
        assert not any(path.stat().st_mode & 0o077 for path in (home / "shinsa.db", *home.glob("blobs/*")))


def test_run_ids_are_unique_and_sorted_within_one_second(monkeypatch):
    plan = shinsa.evaluate(CASES, ["exact_match"]).record.plan
    timestamps = iter([1.25, 1.25, 1.5, 1.75])
    with Store() as store, monkeypatch.context() as patch:
        patch.setattr("shinsa.store.evaluation.runs.secrets.token_hex", lambda _: "0000")
        patch.setattr("shinsa.store.evaluation.runs.time.time", lambda: 1e9 + next(timestamps))
        run_ids = [store.runs.create(plan, None, []).id for _ in range(3)]
    assert [run_id.rpartition("-")[2] for run_id in run_ids] == ["40000000", "80000000", "c0000000"]

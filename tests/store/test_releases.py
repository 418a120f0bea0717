"""Each file in `releases` is a store as that schema's release wrote it, with a scripted judge. Never edit one."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import shinsa

RELEASES = sorted(Path(__file__).with_name("releases").glob("*.sql"))


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_released_store_loads_completely(release, home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    home.mkdir()
    with closing(sqlite3.connect(home / "shinsa.db")) as connection:
        connection.executescript(release.read_text(encoding="utf-8"))

    run = shinsa.load_run("kept")
    booking = run.cases[0]
    assert [(case.id, case.status) for case in run.cases] == [("予約", "failed"), ("hello", "passed")]
    assert {name: run.summary[name].mean for name in ("exact_match", "effects_match", "general_quality")} == {
        "exact_match": 0.5,
        "effects_match": 0,
        "general_quality": 0.5,
    }
    assert (booking.case.calls[0].result, booking.case.tags) == ({"ok": True}, ["ja"])
    assert [(mismatch.expected, mismatch.actual) for mismatch in booking.scores["effects_match"].mismatches] == [(2, 1)]
    assert booking.scores["general_quality"].verdicts[0].votes == ["no"] * 3
    assert sum(entry.usage.input for entry in run.record.spend) == 400
    assert list(run.labels().to_pandas()["by"]) == ["Sato"]
    assert "1名で予約しました。" in run.to_html()

    assert shinsa.load_run("waiting").record.state == "waiting"
    assert shinsa.resume("waiting").record.state == "waiting"

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from msgspec.structs import replace
from sqlalchemy import text

import shinsa
from shinsa.core import Case, InputError, Media, Turn
from shinsa.store import Store, schema
from shinsa.store.database import migrate

ROWS = [{"id": "一", "prompt": "'; DROP TABLE runs; --", "response": "東京\0", "reference": "東京\0"}]


def test_migrations_match_schema(database):
    with Store() as store, store._database.transaction() as connection:
        schema.metadata.drop_all(connection)
        connection.execute(text("DROP TABLE alembic_version"))
        migrate(connection)
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == schema.VERSION
        assert compare_metadata(context, schema.metadata) == []


def test_run_round_trips(database):
    run = shinsa.evaluate(ROWS, ["exact_match"], name="first")
    for reference in (run.id, "first", "last"):
        assert shinsa.load_run(reference).record == run.record


def test_unknown_run_error_suggests_closest_name(database):
    shinsa.evaluate(ROWS, ["exact_match"], name="baseline")
    with pytest.raises(InputError, match="Did you mean 'baseline'"):
        shinsa.load_run("baselin")


def test_media_is_stored_once(home, database):
    image = Media.from_bytes(b"not really a picture" * 1000, "image/png")
    cases = [Case(str(n), [Turn("Look", [image], references=["a"], response="a")]) for n in range(3)]
    runs = [shinsa.evaluate(cases, ["exact_match"]) for _ in range(2)]
    assert [path.stat().st_size for path in (home / "blobs").rglob("*") if path.is_file()] == [20_000]
    assert shinsa.load_run(runs[0].id).cases[2].case.turns[0].media[0].read() == image.read()


def test_newer_schema_is_rejected_and_unchanged(database):
    shinsa.evaluate(ROWS, ["exact_match"])
    with Store() as store:
        with store._database.transaction() as connection:
            connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
        with pytest.raises(InputError, match="newer Shinsa"):
            Store()
        assert len(store.runs.list_recent()) == 1


def test_corrupt_store_error_names_file(home):
    home.mkdir()
    (home / "shinsa.db").write_text("This is not a database. " * 100)
    with pytest.raises(InputError, match=r"shinsa\.db: file is not a database"):
        Store()


def test_store_is_private_and_ignored_by_git(home):
    with Store():
        assert (home.stat().st_mode & 0o077, (home / ".gitignore").read_text()) == (0, "*\n")


def test_run_lock_excludes_second_holder(database):
    run = shinsa.evaluate(ROWS, ["exact_match"])
    with Store() as store, store.runs.claim(run.id), pytest.raises(InputError, match="still running"):
        shinsa.resume(run)


def test_run_that_finishes_during_read_is_not_reported_as_stopped(monkeypatch):
    record = shinsa.evaluate(ROWS, ["exact_match"]).record
    with Store() as store:
        store.runs.save(replace(record, state="running"))
        assert store.runs.find(record.id).state == "stopped"
        claim = store.runs.claim
        monkeypatch.setattr(
            store.runs, "claim", lambda *args, **kwargs: store.runs.save(record) or claim(*args, **kwargs)
        )
        assert store.runs.find(record.id).state == "finished"

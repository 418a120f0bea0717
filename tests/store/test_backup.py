import os
import sqlite3
from contextlib import closing
from pathlib import Path
from zipfile import ZipFile

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from sqlalchemy import select
from support.hosting import AgentClient
from support.judging import run_cli
from support.server import RunningServer

import shinsa
from shinsa.core import Case, InputError, Media, Turn
from shinsa.store import Store, backup, schema
from shinsa.store.columns import truncate_key
from shinsa.store.evaluation.labels import Label

ROWS = [{"id": "a", "prompt": "首都は？", "response": "大阪", "reference": "大阪"}]
CORRECTION = {"id": "a", "metric": "exact_match", "value": "fail", "reference": "東京"}
LONG_KEY = "長い\0" * 300
RELEASE = Path(__file__).with_name("releases") / "0001.sql"


@pytest.fixture
def backup_path(tmp_path):
    return tmp_path / "store.zip"


def dump_tables():
    with Store() as store:
        tables = schema.metadata.tables.items()
        return {name: store._database.read(select(table).order_by(*table.primary_key)) for name, table in tables}


def use_sqlite_home(directory):
    os.environ.pop("SHINSA_DATABASE_URL", None)
    os.environ["SHINSA_HOME"] = str(directory)


def create_corrected_run():
    shinsa.evaluate(ROWS, ["exact_match"]).add_labels([CORRECTION], by="Aiko")


@pytest.mark.slow
def test_store_moves_from_sqlite_to_postgres_and_back(postgres, home, tmp_path, backup_path):
    use_sqlite_home(home)
    create_corrected_run()
    image = Media.from_bytes(b"pixels", "image/png")
    shinsa.evaluate([Case("b", [Turn("Look", [image], references=["a"], response="a")])], ["exact_match"], name="image")
    with RunningServer(home) as server:
        agent = AgentClient(server, "scripted").deploy()
        agent.call("create_session", user_id="u", session_id="s", state={f"user:{LONG_KEY}": 1})
        server.store.documents.save("file", LONG_KEY, {}, b"\0content")
        assert shinsa.backup_store(backup_path).blob_count == 1
    assert backup_path.stat().st_mode & 0o077 == 0

    postgres.use_new_database()
    os.environ.update(SHINSA_HOME=str(tmp_path / "second"), SHINSA_BLOB_URL=f"file://{tmp_path}/bucket")
    assert run_cli("restore", backup_path).exit_code == 0
    assert len(list((tmp_path / "bucket").glob("*/*"))) == 1
    assert shinsa.evaluate(ROWS, ["exact_match"]).status == "failed"
    with RunningServer(tmp_path / "second") as server:
        state = AgentClient(server, "scripted").get_json_response("hi", "new", "u")["state"]
        assert state == {f"user:{LONG_KEY}": 1}
        assert server.store.labels.add([Label("label", "key", "case", "run")])[0].revision > 1
        assert server.store.documents.get_content("file", LONG_KEY) == b"\0content"
    postgres_tables = dump_tables()
    assert run_cli("backup", backup_path, "--overwrite").exit_code == 0

    del os.environ["SHINSA_BLOB_URL"]
    use_sqlite_home(tmp_path / "third")
    shinsa.restore_store(backup_path)
    assert dump_tables() == postgres_tables
    assert shinsa.load_run("image").cases[0].case.turns[0].media[0].read() == b"pixels"
    with Store() as store:
        assert store.documents.get_content("file", LONG_KEY) == b"\0content"


@given(st.integers(1150, 1300), st.text("a0\0\1\2長😀", max_size=120))
@example(1199, "\0" * 100)
def test_key_truncation_is_idempotent_and_keeps_keys_distinct(prefix_length, suffix):
    key = "x" * prefix_length + suffix
    assert truncate_key(truncate_key(key)) == truncate_key(key) != truncate_key(key + "!")


def test_backup_is_one_snapshot_while_another_process_writes(database, backup_path, monkeypatch):
    shinsa.evaluate(ROWS, ["exact_match"])
    copy_tables = backup.copy_tables

    def copy_with_concurrent_run(source, target):
        for table, rows in copy_tables(source, target):
            if table is schema.runs:
                shinsa.evaluate(ROWS, ["exact_match"])
            yield table, rows

    monkeypatch.setattr(backup, "copy_tables", copy_with_concurrent_run)
    assert shinsa.backup_store(backup_path).row_counts == {"runs": 1, "attempts": 1, "results": 1}


def test_restore_replaces_data_only_with_overwrite_and_can_be_undone(database, backup_path):
    shinsa.evaluate(ROWS, ["exact_match"])
    shinsa.backup_store(backup_path)
    older_tables = dump_tables()
    create_corrected_run()
    newer_tables = dump_tables()
    result = run_cli("restore", backup_path)
    assert (result.exit_code, dump_tables()) == (2, newer_tables) and "--overwrite" in result.output
    summary = shinsa.restore_store(backup_path, overwrite=True)
    assert dump_tables() == older_tables
    shinsa.restore_store(summary.previous_backup, overwrite=True)
    assert dump_tables() == newer_tables


@pytest.mark.slow
def test_restore_is_refused_while_store_is_in_use(backup_path):
    run = shinsa.evaluate(ROWS, ["exact_match"]).record
    shinsa.backup_store(backup_path)
    with Store() as store:
        with store.hold_server_lock(), pytest.raises(InputError, match="A server is using"):
            shinsa.restore_store(backup_path, overwrite=True)
        run.state = "running"
        store.runs.save(run)
        with store.runs.claim(run.id), pytest.raises(InputError, match=f"Run {run.id} is using"):
            shinsa.restore_store(backup_path, overwrite=True)


def test_backup_never_replaces_other_files(home, backup_path):
    shinsa.evaluate(ROWS, ["exact_match"])
    with pytest.raises(InputError, match="is not a backup"):
        shinsa.backup_store(home / "shinsa.db", overwrite=True)
    shinsa.backup_store(backup_path)
    with pytest.raises(InputError, match="--overwrite"):
        shinsa.backup_store(backup_path)
    assert shinsa.load_run("last").passed


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-100], "truncated"),
        (lambda data: data[:300] + bytes(100) + data[400:], "is damaged"),
        (lambda data: b"id,prompt\n", "not a file that `shinsa backup` wrote"),
    ],
)
def test_damaged_backup_changes_nothing(backup_path, damage, message):
    create_corrected_run()
    shinsa.backup_store(backup_path)
    tables = dump_tables()
    backup_path.write_bytes(damage(backup_path.read_bytes()))
    with pytest.raises(InputError, match=message):
        shinsa.restore_store(backup_path, overwrite=True)
    assert dump_tables() == tables


def test_older_schema_is_migrated_and_newer_is_rejected(database, tmp_path, backup_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as connection, connection:
        connection.executescript(RELEASE.read_text(encoding="utf-8"))
        connection.execute("INSERT INTO documents (kind, name, body) VALUES ('file', ?, '{}')", [LONG_KEY])

    def write_archive(version):
        with ZipFile(backup_path, "w") as archive:
            archive.writestr(backup.MANIFEST_NAME, f'{{"schema": "{version}"}}')
            archive.write(tmp_path / "old.db", "shinsa.db")

    write_archive("9999")
    with pytest.raises(InputError, match="newer Shinsa"):
        shinsa.restore_store(backup_path)
    write_archive("0001")
    shinsa.restore_store(backup_path)
    assert list(shinsa.load_run("kept").labels().to_pandas()["by"]) == ["Sato"]
    with Store() as store:
        assert store.documents.find("file", LONG_KEY) == {}


def test_postgres_is_refused_until_local_corrections_are_moved(postgres, home, backup_path):
    use_sqlite_home(home)
    create_corrected_run()
    shinsa.backup_store(backup_path)
    postgres.use_new_database()
    with pytest.raises(InputError, match=r"shinsa\.db has labels or corrections"):
        shinsa.evaluate(ROWS, ["exact_match"])
    shinsa.restore_store(backup_path)
    assert shinsa.evaluate(ROWS, ["exact_match"]).status == "failed"

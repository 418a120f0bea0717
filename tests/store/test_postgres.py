import os
import sys

import psycopg
import pytest
from support.judging import run_cli
from support.postgres import PASSWORD
from support.server import wait_until

import shinsa
from shinsa.core import InputError, Spend
from shinsa.store import Store
from shinsa.store.errors import StoreError

ROWS = [{"prompt": "首都は？", "response": "東京", "reference": "東京"}]
TERMINATE_CONNECTIONS = (
    "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE application_name = 'shinsa'"
)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgres://shinsa:hunter2@127.0.0.1:{port}/postgres", "password authentication failed"),
        ("postgresql://shinsa@127.0.0.1:{port}/postgres?password=hunter2", "password authentication failed"),
        ("postgresql://shinsa:{password}@127.0.0.1:{port}/absent", 'database "absent" does not exist'),
        ("postgresql://shinsa:a@hunter2@127.0.0.1:{port}/postgres", "%40"),
        ("postgresql://shinsa:hunter2", "must look like"),
        ("mysql://shinsa:hunter2@127.0.0.1:{port}/postgres", "must look like"),
        ("hunter2", "must look like"),
    ],
)
def test_invalid_url_error_omits_password(postgres, url, cause):
    os.environ["SHINSA_DATABASE_URL"] = url.format(port=postgres.port, password=PASSWORD)
    result = run_cli("runs")
    assert result.exit_code == 2 and cause in result.output and "SHINSA_DATABASE_URL" in result.output
    assert "hunter2" not in result.output and PASSWORD not in result.output


def test_missing_driver_error_names_extra(postgres, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(InputError, match=r"shinsa\[postgres\]"):
        Store()


def test_non_utf8_database_is_rejected(postgres):
    postgres.use_new_database("ENCODING 'EUC_JP' LOCALE_PROVIDER libc TEMPLATE template0")
    with pytest.raises(InputError, match="is in EUC_JP"):
        Store()


def test_tables_of_other_programs_are_unchanged(postgres):
    postgres.execute("CREATE TABLE public.alembic_version AS SELECT 'foreign' AS version_num", postgres.database)
    assert shinsa.evaluate(ROWS, ["exact_match"]).status == "passed"
    assert postgres.execute("SELECT * FROM public.alembic_version", postgres.database) == [("foreign",)]


def test_write_with_unconfirmed_commit_is_idempotent(postgres, monkeypatch):
    plan = shinsa.evaluate(ROWS, ["exact_match"]).record.plan
    with Store() as store:
        backend, commits = store._database.backend, []

        def commit_and_lose_every_other_reply(connection):
            commits.append(connection.commit())
            if len(commits) % 2:
                raise psycopg.OperationalError("server closed the connection unexpectedly")

        for engine in (backend.transaction_engine, backend.statement_engine):
            monkeypatch.setattr(engine.dialect, "do_commit", commit_and_lose_every_other_reply)
        run = store.runs.create(plan, None, [])
        store.runs.add_spend(run.id, [Spend("safety", "judge", 1)])
        assert (len(store.runs.list_recent()), store.runs.get_spend(run.id)[0].calls) == (2, 1)


def test_run_lock_is_reacquired_in_background(postgres):
    with Store() as store, store.runs.claim("run"):
        postgres.execute(TERMINATE_CONNECTIONS)
        wait_until(lambda: postgres.execute("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'"))
        with pytest.raises(InputError, match="still running"), store.runs.claim("run", timeout=0):
            pass


def test_write_fails_after_run_lock_is_lost(postgres, monkeypatch):
    monkeypatch.setattr("shinsa.store.backends.advisory_lock.HEARTBEAT_INTERVAL_SECONDS", 3600)
    run = shinsa.evaluate(ROWS, ["exact_match"]).record
    with Store() as first, Store() as second, first.runs.claim(run.id, timeout=0):
        postgres.execute(TERMINATE_CONNECTIONS)
        with second.runs.claim(run.id), pytest.raises(StoreError, match="took over"):
            first.runs.save(run)

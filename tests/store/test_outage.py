"""Slow, unresponsive and contended databases."""

import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import text
from support.judging import run_cli

import shinsa
from shinsa import aio
from shinsa.core import InputError
from shinsa.core.hosting import Deployment
from shinsa.store import Store
from shinsa.store.errors import StoreError
from shinsa.store.evaluation.labels import Label, LabelConflictError
from shinsa.store.evaluation.runs import RunStore

ROWS = [{"id": name, "prompt": name, "reference": "yes"} for name in ("first", "second")]


def test_blocked_write_does_not_delay_running_agent(monkeypatch):
    write_started, second_answered = threading.Event(), threading.Event()
    save_case = RunStore.save_case

    def save_after_second_answer(*arguments):
        write_started.set()
        with pytest.raises(RuntimeError, match="no running event loop"):
            asyncio.get_running_loop()
        assert second_answered.wait(30)
        save_case(*arguments)

    def answer_prompt(prompt):
        if prompt == "second" and write_started.wait(30):
            second_answered.set()
        return "yes"

    monkeypatch.setattr(RunStore, "save_case", save_after_second_answer)
    assert shinsa.evaluate(ROWS, ["exact_match=1"], agent=answer_prompt).passed


def test_cancellation_does_not_wait_for_blocked_write(monkeypatch):
    write_started, write_released = threading.Event(), threading.Event()
    monkeypatch.setattr("shinsa.engine.execution.writer.CLEANUP_TIMEOUT_SECONDS", 0.05)
    monkeypatch.setattr(RunStore, "save_case", lambda *_: (write_started.set(), write_released.wait()))

    async def cancel_evaluation():
        task = asyncio.create_task(aio.evaluate(ROWS, ["exact_match"], agent=lambda prompt: "yes"))
        await asyncio.to_thread(write_started.wait)
        task.cancel()
        await asyncio.wait([task], timeout=30)
        is_cancelled = task.cancelled()
        write_released.set()
        return is_cancelled

    assert asyncio.run(cancel_evaluation())


@pytest.mark.slow
def test_suspended_server_times_out_but_slow_statement_does_not(postgres, monkeypatch, caplog):
    for name, value in {
        "backends.postgres_connection.PROBE_INTERVAL_SECONDS": 0.05,
        "backends.postgres_connection.PROBE_TIMEOUT_SECONDS": 2,
        "retry.OUTAGE_TIMEOUT_SECONDS": 4,
        "retry.FAIL_FAST_SECONDS": 0,
    }.items():
        monkeypatch.setattr(f"shinsa.store.{name}", value)
    os.environ["SHINSA_DATABASE_URL"] += "?connect_timeout=2"
    with Store() as store:
        assert store._database.read(text("SELECT 1 FROM pg_sleep(0.4)")) == [(1,)]
        with postgres.suspend(), pytest.raises(StoreError, match="timeout"):
            store.runs.list_recent()
        assert "is unavailable (the server is not responding)" in caplog.text
        assert store.runs.list_recent() == []


def test_label_imports_in_opposite_order_do_not_deadlock(database):
    labels = [Label("label", f"key{index}", "case", "run") for index in range(100)]
    with Store() as store, ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(store.labels.add, batch) for batch in (labels, labels[::-1])]
        assert {type(future.exception()) for future in futures} == {type(None), LabelConflictError}
        assert len(store.labels.list_revisions()) == 100


def test_atomic_block_commits_or_rolls_back_as_a_whole(database):
    label = Label("label", "key", "case", "run")
    with Store() as store:
        with pytest.raises(ZeroDivisionError), store.atomic():
            store.labels.add([label])
            raise ZeroDivisionError
        with store.atomic():
            assert store.labels.list_revisions() == []
            store.labels.add([label])
            with pytest.raises(LabelConflictError):
                store.labels.add([Label("label", "other", "case", "run"), label])
        assert [stored.key for stored in store.labels.list_revisions()] == ["key"]


@pytest.mark.slow
def test_second_server_is_refused(postgres, tmp_path):
    with Store() as first, Store(tmp_path / "second") as second, first.hold_server_lock():
        with pytest.raises(InputError, match="Another server"), second.hold_server_lock():
            pass
        first.deployments.save(Deployment("1" * 18, "desk", 0.0, 0.0, serving=1))
    os.environ["SHINSA_HOME"] = str(tmp_path / "second")
    result = run_cli("serve", "--detach")
    assert result.exit_code == 2 and "desk. They belong to a server with another SHINSA_HOME" in result.output

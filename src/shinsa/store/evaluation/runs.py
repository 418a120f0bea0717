"""Stores runs, saving each trace and score as it arrives."""

import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from sqlalchemy import Connection, Executable, Row, bindparam, func, insert, or_, select, update

from shinsa.core import (
    Attempt,
    Case,
    CaseResult,
    InputError,
    Message,
    Outcome,
    Plan,
    RunRecord,
    Score,
    Spend,
    suggest_name,
)
from shinsa.store import schema
from shinsa.store.backends.base import LockHeldError
from shinsa.store.database import Database
from shinsa.store.errors import StoreError
from shinsa.store.messages import decode_text_column, encode_text_column, encode_text_fields

Scores = dict[str, Score]
ROWS_PER_STATEMENT = 2000


@dataclass(slots=True)
class AttemptEntry:
    """An attempt with its case position, repeat number and suite."""

    position: int
    repeat: int
    suite: str
    attempt: Attempt
    answered: bool


def build_unfinished_result(entries: Sequence[AttemptEntry]) -> CaseResult:
    """Returns the result for a case whose attempts are not all scored."""
    attempts = [entry.attempt for entry in entries]
    reason = Message("The run has not finished this case.")
    return CaseResult(attempts[0].case.id, entries[0].suite, Outcome.INCONCLUSIVE, attempts, reason=reason)


def _generate_run_id(timestamp: float) -> str:
    """Returns the local date and time, then the fraction of the second and a random number, in four hex digits each."""
    date_and_time = time.strftime("%Y%m%d-%H%M%S", time.localtime(timestamp))
    return f"{date_and_time}-{int(timestamp % 1 * 0x10000):04x}{secrets.token_hex(2)}"


def _build_attempt_update() -> Any:
    columns = schema.attempts.c
    return update(schema.attempts).where(
        columns.run_id == bindparam("r"), columns.position == bindparam("p"), columns.repeat == bindparam("n")
    )


class RunStore:
    """Stores runs with their attempts, results and costs."""

    def __init__(self, database: Database) -> None:
        self._database, self._codec = database, database.codec
        self._update_attempt = _build_attempt_update()
        self._upsert_result = database.build_upsert(schema.results)
        self._upsert_spend = database.build_upsert(schema.spend)
        self._claims: dict[str, Callable[[], None]] = {}

    def create(self, plan: Plan, name: str | None, entries: Sequence[AttemptEntry]) -> RunRecord:
        run = RunRecord(id="", plan=plan, created=0.0, name=name)
        insert_if_new = self._database.backend.build_insert(schema.runs).on_conflict_do_nothing()

        def build_row(entry: AttemptEntry) -> dict[str, Any]:
            keys = {"run_id": run.id, "position": entry.position, "repeat": entry.repeat, "suite": entry.suite}
            return keys | self._build_case_row(entry)

        def insert_run(connection: Connection) -> None:
            if (
                run.id
                and connection.scalar(select(schema.runs.c.created).where(schema.runs.c.id == run.id)) == run.created
            ):
                return  # The commit succeeded just before the connection was lost.
            is_inserted = False
            while not is_inserted:
                run.created = time.time()
                run.id = _generate_run_id(run.created)
                row = {"id": run.id, "created": run.created, **self._get_mutable_columns(run)}
                is_inserted = bool(connection.scalar(insert_if_new.returning(schema.runs.c.id), row))
            for start in range(0, len(entries), ROWS_PER_STATEMENT):
                connection.execute(
                    insert(schema.attempts), list(map(build_row, entries[start : start + ROWS_PER_STATEMENT]))
                )

        self._database.run(insert_run)
        return run

    def save(self, run: RunRecord) -> None:
        """Saves the run's state and plan, not its results."""
        self._apply_changes(
            run.id, (update(schema.runs).where(schema.runs.c.id == run.id), self._get_mutable_columns(run))
        )

    def save_case(self, run_id: str, entry: AttemptEntry) -> None:
        row = {"r": run_id, "p": entry.position, "n": entry.repeat, **self._build_case_row(entry)}
        self._apply_changes(run_id, (self._update_attempt, row))

    def save_scores(
        self, run_id: str, entries: Sequence[AttemptEntry], results: Sequence[tuple[int, CaseResult]]
    ) -> None:
        def dump(scores: Scores) -> str:
            return self._codec.dump(encode_text_fields(scores))

        attempt_rows = [
            {
                "r": run_id,
                "p": entry.position,
                "n": entry.repeat,
                "scores": dump(entry.attempt.scores),
                "status": entry.attempt.status,
            }
            for entry in entries
        ]
        result_rows = [
            {
                "run_id": run_id,
                "position": position,
                "status": result.status,
                "reason": encode_text_column(result.reason),
                "scores": None if result.scores == result.attempts[0].scores else dump(result.scores),
            }
            for position, result in results
        ]
        self._apply_changes(run_id, (self._update_attempt, attempt_rows), (self._upsert_result, result_rows))

    def add_spend(self, run_id: str, entries: Sequence[Spend]) -> None:
        # A client-generated id makes a retried write idempotent.
        row = {"id": secrets.randbits(63), "run_id": run_id, "body": self._codec.dump(entries)}
        self._database.write(self._upsert_spend, row)

    def get_spend(self, run_id: str) -> list[Spend]:
        """Returns totals by purpose and model. A total is None if any call's usage or cost is unknown."""
        totals: dict[tuple[str, str], Spend] = {}
        columns = schema.spend.c
        for row in self._database.read(select(columns.body).where(columns.run_id == run_id).order_by(columns.body)):
            for entry in self._codec.load(row.body, list[Spend]):
                total = totals.setdefault((entry.purpose, entry.model), entry)
                if total is not entry:
                    total.calls += entry.calls
                    total.served_models = sorted({*total.served_models, *entry.served_models})
                    total.usage = total.usage + entry.usage if total.usage and entry.usage else None
                    total.cost = None if total.cost is None or entry.cost is None else total.cost + entry.cost
        return [totals[key] for key in sorted(totals)]

    def list_recent(self, limit: int | None = None, offset: int = 0) -> list[RunRecord]:
        """Returns runs without results, newest first."""
        newest = select(schema.runs).order_by(schema.runs.c.created.desc())
        rows = self._database.read(newest.limit(limit).offset(offset))
        return [self._load_record(row) for row in rows]

    def find(self, reference: str) -> RunRecord:
        """Returns a run, without results, by id, by name or as `last`. A shared name selects the newest run."""
        columns, read = schema.runs.c, self._database.read
        newest = select(schema.runs).order_by(columns.created.desc()).limit(1)
        rows = read(newest.where(or_(columns.id == reference, columns.name == reference)))
        if not rows and reference == "last":
            rows = read(newest)
        if not rows:
            names = select(columns.id, columns.name).order_by(columns.created)
            valid_references = [identifier for pair in read(names) for identifier in pair if identifier]
            raise InputError(
                Message(t"No run {reference!r} in {self._database.name}.{suggest_name(reference, valid_references)}")
            )
        return self._load_record(rows[0])

    def load(self, reference: str) -> RunRecord:
        run = self.find(reference)
        rows = self._database.read(select(schema.results).where(schema.results.c.run_id == run.id))
        finished = {row.position: row for row in rows}
        for position, group in groupby(self.load_attempts(run.id), lambda entry: entry.position):
            result = build_unfinished_result(list(group))
            if row := finished.get(position):
                result.status, result.reason = Outcome(row.status), decode_text_column(row.reason)
                result.scores = self._codec.load(row.scores, Scores) if row.scores else result.attempts[0].scores
            run.results.append(result)
        return run

    def get_size(self, run_id: str) -> int:
        """Returns the total length of the run's attempts, in characters of JSON."""
        columns = schema.attempts.c
        total = func.sum(func.length(columns.body) + func.coalesce(func.length(columns.scores), 0))
        return self._database.read(select(total).where(columns.run_id == run_id))[0][0] or 0

    def load_attempts(self, run_id: str) -> list[AttemptEntry]:
        columns, load = schema.attempts.c, self._codec.load
        query = select(schema.attempts).where(columns.run_id == run_id).order_by(columns.position, columns.repeat)
        return self._database.run(
            lambda connection: [
                AttemptEntry(
                    position=position,
                    repeat=repeat,
                    suite=suite,
                    attempt=Attempt(
                        load(body, Case), load(scores or "{}", Scores), Outcome(status or Outcome.INCONCLUSIVE)
                    ),
                    answered=answered,
                )
                for _, position, repeat, suite, answered, body, scores, status in connection.execute(query)
            ]
        )

    @contextmanager
    def claim(self, run_id: str, timeout: float = 1.0) -> Iterator[None]:
        """Locks the run against other processes. The lock is released if the process dies."""
        with ExitStack() as stack:
            try:
                self._claims[run_id] = stack.enter_context(self._database.lock(run_id, timeout))
            except LockHeldError:
                raise InputError(Message(t"Run {run_id} is still running in another process.")) from None
            stack.callback(self._claims.pop, run_id)
            yield

    def _apply_changes(self, run_id: str, *changes: tuple[Executable, Any]) -> None:
        def apply(connection: Connection) -> None:
            if ensure_held := self._claims.get(run_id):
                ensure_held()
            for statement, rows in changes:
                if rows:
                    connection.execute(statement, rows)

        try:
            self._database.run(apply)
        except LockHeldError:
            raise StoreError(
                Message(t"Another process took over run {run_id} while the database was unavailable.")
            ) from None

    def _build_case_row(self, entry: AttemptEntry) -> dict[str, Any]:
        return {"answered": entry.answered, "body": self._codec.dump(entry.attempt.case)}

    def _get_mutable_columns(self, run: RunRecord) -> dict[str, Any]:
        fields = {field: getattr(run, field) for field in ("name", "state", "seconds", "cached_votes")}
        stop_reason = run.stop_reason and encode_text_column(run.stop_reason)
        return {"plan": self._codec.dump(run.plan), "stop_reason": stop_reason, **fields}

    def _load_record(self, row: Row[Any]) -> RunRecord:
        is_abandoned = False
        if row.state == "running":
            with suppress(InputError), self.claim(row.id, timeout=0):
                # No process holds the lock, but the run may have finished since the row was read.
                [row] = self._database.read(select(schema.runs).where(schema.runs.c.id == row.id)) or [row]
                is_abandoned = row.state == "running"
        run = RunRecord(**{**row._asdict(), "plan": self._codec.load(row.plan, Plan)}, spend=self.get_spend(row.id))
        run.stop_reason = run.stop_reason and decode_text_column(run.stop_reason)
        results, attempts = schema.results.c, schema.attempts.c
        count_query = select(results.status, func.count()).where(results.run_id == run.id).group_by(results.status)
        run.tally = dict.fromkeys(Outcome, 0) | {
            Outcome(status): count for status, count in self._database.read(count_query)
        }
        [(case_count,)] = self._database.read(
            select(func.count()).where(attempts.run_id == run.id, attempts.repeat == 0)
        )
        run.tally[Outcome.INCONCLUSIVE] += case_count - sum(run.tally.values())
        if is_abandoned:
            run.state, run.stop_reason = "stopped", Message("The process ended before the run did.")
        return run

"""Stores the server's evaluation jobs. A job has the id of its run."""

from typing import Any, Literal

from msgspec import field
from sqlalchemy import delete, func, select

from shinsa.core import Outcome, Record
from shinsa.core.messages import Text
from shinsa.store import schema
from shinsa.store.database import Database

JobState = Literal["pending", "running", "succeeded", "failed", "cancelled"]
ACTIVE_STATES = ("pending", "running")

_columns = schema.jobs.c


class Progress(Record, omit_defaults=False):
    """Counts of attempts: a case that is repeated has several."""

    total: int = 0
    answered: int = 0
    scored: int = 0
    failed: int = 0


class Mean(Record, omit_defaults=False):
    """A metric's mean with its confidence interval, and the case counts."""

    mean: float | None
    low: float | None
    high: float | None
    scored: int
    skipped: int
    errors: int
    undecided: int = 0


class JobRecord(Record, omit_defaults=False):
    """A job's state, progress and result summary."""

    id: str
    created: float
    name: str | None = None
    agent: str | None = None
    """The id of the deployed agent in whose history it appears."""
    revision: int | None = None
    set: str | None = None
    state: JobState = "pending"
    """`succeeded` means that the run finished. `status` is the outcome of its cases."""
    error: Text | None = None
    ended: float | None = None
    progress: Progress = field(default_factory=Progress)
    status: Outcome | None = None
    pass_rate: Mean | None = None
    summary: dict[str, Mean] = {}
    annotations: dict[str, Any] = {}
    """Opaque data that the API which created the job reads back."""


class JobStore:
    """Reads and writes the `jobs` table."""

    def __init__(self, database: Database) -> None:
        self._database, self._codec = database, database.codec

    def save(self, job: JobRecord) -> None:
        row = {"run_id": job.id, "agent": job.agent, "state": job.state, "created": job.created}
        self._database.write(self._database.build_upsert(schema.jobs), row | {"body": self._codec.dump(job)})

    def find(self, job_id: str) -> JobRecord | None:
        return next(iter(self._load(select(_columns.body).where(_columns.run_id == job_id))), None)

    def list_recent(self, agent: str | None, limit: int, offset: int) -> list[JobRecord]:
        """Returns one page of jobs, newest first."""
        query = select(_columns.body).order_by(_columns.created.desc()).limit(limit).offset(offset)
        return self._load(query if agent is None else query.where(_columns.agent == agent))

    def list_succeeded(self, agent: str) -> list[JobRecord]:
        """Returns the succeeded jobs of the agent with id `agent`, oldest first."""
        query = select(_columns.body).where(_columns.agent == agent, _columns.state == "succeeded")
        return self._load(query.order_by(_columns.created))

    def list_active(self) -> list[JobRecord]:
        """Returns the pending and running jobs, oldest first."""
        return self._load(select(_columns.body).where(_columns.state.in_(ACTIVE_STATES)).order_by(_columns.created))

    def get_progress(self, job_id: str) -> Progress:
        attempts = schema.attempts.c
        count = func.count()
        failed = count.filter(attempts.status == Outcome.FAILED)
        query = select(count, count.filter(attempts.answered), func.count(attempts.status), failed)
        return Progress(*self._database.read(query.where(attempts.run_id == job_id))[0])

    def delete(self, job_id: str) -> None:
        """Deletes the job and its run."""
        with self._database.transaction() as connection:
            for table in reversed(schema.metadata.sorted_tables):
                if "run_id" in table.c:
                    connection.execute(delete(table).where(table.c.run_id == job_id))
            connection.execute(delete(schema.runs).where(schema.runs.c.id == job_id))

    def _load(self, query: Any) -> list[JobRecord]:
        return [self._codec.load(row.body, JobRecord) for row in self._database.read(query)]

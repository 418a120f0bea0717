"""Runs, verdicts and labels in SQLite or Postgres, and blobs by hash."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from shinsa.core import InputError
from shinsa.store.backends.base import LockHeldError
from shinsa.store.database import SERVER_LOCK_NAME, Database, get_database_url, get_home_directory
from shinsa.store.evaluation.drafts import DraftStore
from shinsa.store.evaluation.jobs import JobStore
from shinsa.store.evaluation.judge_cache import JudgeCache
from shinsa.store.evaluation.labels import LabelStore
from shinsa.store.evaluation.operations import OperationStore
from shinsa.store.evaluation.runs import RunStore
from shinsa.store.hosted.deployments import DeploymentStore
from shinsa.store.hosted.documents import DocumentStore
from shinsa.store.hosted.memories import MemoryStore
from shinsa.store.hosted.sessions import SessionStore
from shinsa.store.hosted.traces import TraceStore
from shinsa.store.switch_check import check_local_reviews_were_moved


class Store:
    """The store under `SHINSA_HOME`, or at `SHINSA_DATABASE_URL` and `SHINSA_BLOB_URL`."""

    def __init__(self, directory: Path | None = None) -> None:
        self._database = Database(directory or get_home_directory())
        if get_database_url():
            try:
                check_local_reviews_were_moved(self._database)
            except BaseException:
                self._database.close()
                raise
        self.directory = self._database.directory
        self.submit = self._database.submit
        self.atomic = self._database.atomic
        self.fetch_blob = self._database.codec.blobs.fetch
        self.runs = RunStore(self._database)
        self.judge_cache = JudgeCache(self._database)
        self.deployments = DeploymentStore(self._database)
        self.sessions = SessionStore(self._database)
        self.memories = MemoryStore(self._database)
        self.traces = TraceStore(self._database)
        self.labels = LabelStore(self._database)
        self.operations = OperationStore(self._database)
        self.drafts = DraftStore(self._database)
        self.jobs = JobStore(self._database)
        self.documents = DocumentStore(self._database)

    @contextmanager
    def hold_server_lock(self) -> Iterator[None]:
        """Raises InputError if another server uses the database. Each would overwrite the other's deployments."""
        with ExitStack() as stack:
            try:
                stack.enter_context(self._database.lock(SERVER_LOCK_NAME, timeout=2))
            except LockHeldError:
                raise InputError(
                    f"Another server or a restore is using {self._database.name}, and a database has one server. To "
                    "deploy to that server, set SHINSA_SERVER to its URL and SHINSA_TOKEN to its token."
                ) from None
            yield

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()

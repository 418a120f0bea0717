"""Video steps under review. Only approved steps become a label."""

import time

from msgspec.structs import replace
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from shinsa.core import Message, Record, Step
from shinsa.store import schema
from shinsa.store.database import Database
from shinsa.store.evaluation.labels import LabelConflictError

_columns = schema.drafts.c


class DraftStep(Step, kw_only=True, omit_defaults=False):
    """A video step with its review state."""

    id: str
    """Stable across edits. Operations refer to a step by it."""
    origin: str = ""
    """The fingerprint of the agent's original step, used to look up the judge's verdict."""
    approved: bool = False


class Draft(Record):
    """One revision of a video's steps under review."""

    steps: list[DraftStep]
    revision: int = 0
    by: str = ""
    saved: float = 0.0
    truth_revision: int = 0
    """The revision of the case's approved steps when the draft was saved."""
    replaced_truth_revisions: list[int] = []
    """A stack of the label revisions that approving all steps replaced, or 0 for none. An undo restores the top."""


class DraftStore:
    """Stores the latest draft of each case, with optimistic locking."""

    def __init__(self, database: Database) -> None:
        self._database, self._codec = database, database.codec

    def find(self, key: str) -> Draft | None:
        rows = self._database.read(select(_columns.body).where(_columns.key == key))
        return self._codec.load(rows[0].body, Draft) if rows else None

    def save(self, key: str, draft: Draft) -> Draft:
        """Stores the next revision. Raises LabelConflictError unless `draft.revision` is the latest."""
        saved = replace(draft, revision=draft.revision + 1, saved=time.time())
        row = {"revision": saved.revision, "body": self._codec.dump(saved)}
        unchanged = (_columns.key == key, _columns.revision == draft.revision)
        update, insert = schema.drafts.update().where(*unchanged), schema.drafts.insert().values(key=key)
        with self._database.transaction() as connection:
            try:
                stored = connection.scalar((update if draft.revision else insert).values(row).returning(_columns.key))
            except IntegrityError:
                stored = None  # Another reviewer saved the first revision.
            if not stored:
                raise LabelConflictError(Message("Someone else has just changed these steps."))
        return saved

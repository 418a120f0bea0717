"""Human labels, corrections and review samples. Labels are append-only."""

import time
from collections.abc import Sequence
from typing import Any, Literal

from msgspec.structs import replace
from sqlalchemy import Connection, Select, bindparam, func, insert, select

from shinsa.core import InputError, Record
from shinsa.store import schema
from shinsa.store.database import Database

Sampling = Literal["random", "doubtful", "chosen"]


class LabelConflictError(InputError):
    """Another reviewer changed the label after this reviewer loaded it."""


class LabelContext(Record):
    """Fingerprints of what a reviewer saw that a label's key does not cover. None means that the case had none."""

    columns: dict[str, str] = {}
    instruction: str | None = None
    live_agent: str | None = None
    """The agent's name and the dataset, if the run executed the agent."""
    references: dict[str, str] = {}
    expected_calls: str | None = None
    expected_state: str | None = None


class RubricScope(Record):
    """Where an edited rubric came from."""

    sources: list[str] = []
    """The paths of the datasets and, for a hand-written rubric, of the configs and the agent."""
    input_keys: list[str] = []
    """The fingerprints of some inputs that were scored with the rubric."""
    instruction: str = ""


class RubricAddition(Record):
    """Selects the metric and the cases that use an added rubric."""

    type: str | None = None
    group: str | None = None
    input_keys: list[str] = []
    """The fingerprints of the cases' inputs. If it is empty, every case uses the rubric."""


class Label(Record):
    """One revision of a human rating of an answer (kind `label`), or of a correction to a case's expectations."""

    kind: Literal["label", "reference", "reference_steps", "rubric"]
    key: str
    """The fingerprint of the answer (for a label), of the original rubric (for a rubric), or else of the input."""
    case_id: str
    run: str
    metric: str | None = None
    rubric: str | None = None
    """The text of the rubric or sentence, since its id may be reused."""
    turn: int | None = None
    value: bool | float | None = None
    """Pass or fail, or a number on the metric's scale. For a rubric, the scale is from 0 to 1."""
    expected: list[Any] = []
    """The accepted answers, the steps, or a rubric's new fields."""
    replaces: list[str] = []
    """Fingerprints of the expectations that it corrects. It does not apply to data with other expectations."""
    note: str = ""
    by: str = ""
    created: float = 0.0
    sampling: Sampling = "chosen"
    probability: float | None = None
    draw: str | None = None
    """The id of the ReviewSample that the label belongs to."""
    withdrawn: bool = False
    previous: int = 0
    """The revision that the reviewer saw; 0 if there was none."""
    revision: int = 0
    context: LabelContext | None = None
    scope: RubricScope | None = None
    """Only a rubric edit has a scope, and it has no context."""
    variant: str = ""
    """Distinguishes labels that have the same `base_subject` but another context or scope."""
    is_per_reviewer: bool = False
    """Whether `by` is part of the subject. Corrections are shared, and so are the labels that version 0.1 stored."""
    supersedes: int = 0
    """The revision of the same reviewer's shared label that this per-reviewer label replaces."""
    precedence: int = 0
    """A label overrules other reviewers' labels that have a lower precedence."""
    first_revision: int = 0
    """The revision in which the reviewer first labelled the subject; 0 if it is this one."""
    is_assigned: bool = False
    """Whether the console assigned the answer in sampling order, so that the reviewer could not skip any."""
    reverts: int = 0
    """The revision that this one undoes."""
    edited_by: str = ""
    """Who undid or restored the label. `by` remains its author."""
    dropped_fields: dict[str, Any] = {}
    """The fields that a rubric had when it was dropped, so that it can be restored."""
    addition: RubricAddition | None = None
    """Set if a reviewer added the rubric, whose id is then `key`."""

    @property
    def required_value(self) -> bool | float:
        assert self.value is not None, "a correction has no value"
        return self.value

    @property
    def subject(self) -> str:
        """The key shared by all revisions of one label."""
        variant = f" #{self.variant}" if self.variant else ""
        return self.base_subject + variant + (f" @{self.by}" if self.is_per_reviewer else "")

    @property
    def base_subject(self) -> str:
        return build_subject(self.kind, self.key, self.metric, self.turn, self.rubric)


def build_subject(
    kind: str, key: str, metric: str | None = None, turn: int | None = None, rubric: str | None = None
) -> str:
    return f"{kind} {key} {metric} {turn} {rubric or ''}"


class ReviewSample(Record):
    """A uniform random sample of the cases of every run that has exactly these answers."""

    id: str
    population: str
    """The fingerprint of all the answers that were sampled from."""
    metrics: list[str]
    members: list[str]
    """Fingerprints of the sampled answers, in sampling order."""
    probability: float
    seed: str | None = None
    """None if the user supplied the sample and declared it random."""


class LabelStore:
    """Stores label revisions, with optimistic locking."""

    def __init__(self, database: Database) -> None:
        self._database, self._codec = database, database.codec

    def add(self, labels: Sequence[Label], samples: Sequence[ReviewSample] = ()) -> list[Label]:
        """Stores `labels` atomically. Raises LabelConflictError unless each `previous` is the latest revision."""
        columns = schema.labels.c
        now = time.time()
        statement = insert(schema.labels).returning(columns.revision)
        select_latest = select(columns.revision, columns.body).where(columns.subject == bindparam("subject"))
        select_latest = select_latest.order_by(columns.previous.desc()).limit(1)

        def insert_label(connection: Connection, label: Label) -> Label:
            body = self._codec.dump(label)
            latest = connection.execute(select_latest, {"subject": label.subject}).first()
            latest_revision, latest_body = latest or (0, "")
            if latest_body == body:  # The commit succeeded just before the connection was lost.
                return replace(label, revision=latest_revision)
            if latest_revision != label.previous:
                raise LabelConflictError(
                    f"Someone else has just changed a label of case {label.case_id!r}. Look again."
                )
            row = {"subject": label.subject, "kind": label.kind, "body": body, "previous": label.previous}
            return replace(label, revision=connection.execute(statement, row).scalar_one())

        def insert_all(connection: Connection) -> list[Label]:
            # Row locks, taken in each import's own order, would deadlock.
            self._database.backend.begin_write(connection, [schema.labels])
            for sample in samples:
                row = {"id": sample.id, "population": sample.population, "body": self._codec.dump(sample)}
                connection.execute(self._database.build_upsert(schema.draws), row)
            return [insert_label(connection, replace(label, created=now, revision=0)) for label in labels]

        return self._database.run(insert_all)

    def get_latest(self, *, corrections_only: bool = False) -> dict[str, Label]:
        """Returns the latest revision of each subject, including withdrawn ones."""
        columns = schema.labels.c
        latest_revisions = select(func.max(columns.revision)).group_by(columns.subject)
        if corrections_only:
            latest_revisions = latest_revisions.where(columns.kind.in_(["reference", "reference_steps", "rubric"]))
        return {
            label.subject: label
            for label in self._load_labels(select(schema.labels).where(columns.revision.in_(latest_revisions)))
        }

    def list_revisions(self) -> list[Label]:
        """Returns every revision, oldest first."""
        return self._load_labels(select(schema.labels))

    def undo(self, revision: int, by: str) -> Label:
        """Adds a revision that restores the state before `revision`, which must be its label's latest.

        The restored label keeps its author. `by` is recorded as `edited_by`.
        """
        undone = self._get_revision(revision)
        if undone.previous:
            restored = self._get_revision(undone.previous)
        elif undone.supersedes:
            shared = self._get_revision(undone.supersedes)
            restored = replace(shared, is_per_reviewer=True, variant=undone.variant, precedence=undone.precedence)
            restored.supersedes = shared.revision
        else:
            restored = replace(undone, withdrawn=True)
        restored.first_revision = restored.first_revision or restored.revision
        try:
            return self.add([replace(restored, previous=revision, reverts=revision, edited_by=by)])[0]
        except LabelConflictError:
            raise LabelConflictError(
                f"Revision {revision} has been changed since. Undo the newest one first."
            ) from None

    def list_samples(self, population: str) -> list[ReviewSample]:
        query = select(schema.draws.c.body).where(schema.draws.c.population == population).order_by(schema.draws.c.id)
        return [self._codec.load(row.body, ReviewSample) for row in self._database.read(query)]

    def _get_revision(self, revision: int) -> Label:
        if not (labels := self._load_labels(select(schema.labels).where(schema.labels.c.revision == revision))):
            raise InputError(f"No label has the revision {revision}. `shinsa labels list` shows them.")
        return labels[0]

    def _load_labels(self, query: Select[Any]) -> list[Label]:
        rows = self._database.read(query.order_by(schema.labels.c.revision))
        return [replace(self._codec.load(row.body, Label), revision=row.revision) for row in rows]

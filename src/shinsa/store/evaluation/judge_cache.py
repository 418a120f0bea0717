"""Judge requests and replies: the vote cache, batch lines and generated rubrics."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import insert, select

from shinsa.core import Media, ModelSpec, Record, Rubric
from shinsa.store import schema
from shinsa.store.database import Database
from shinsa.store.hosted.documents import DocumentStore

REQUEST_HASH_LENGTH = 40
LISTING_PREFIX = "listing:"
_SERVED_MODELS_KIND = "served_models"


class StoredRequest(Record):
    """A request sent to a judge."""

    model: str
    system: str
    texts: list[str]
    """The user message. Attachment N follows text N + 1."""
    media: list[Media] = []
    schema: dict[str, Any] | None = None


class BatchLine(Record):
    """A request that was written to a batch file."""

    custom_id: str
    request: str
    numbers: list[int]
    """The vote numbers of its samples."""
    purposes: dict[str, float]
    model: ModelSpec
    answered: bool = False
    max_output_tokens: int | None = None
    """The output token limit of the next round, after a truncated reply."""
    failure_count: int = 0
    """The number of results without a usable sample."""
    error: str | None = None
    """Set if the request must not be exported again."""
    judge: str | None = None
    """The `ServedModels.judge` of the model."""


class ServedModels(Record):
    """The first and the latest model that a server named in its replies to one requested model name."""

    judge: str
    """The requested name and the server's address. After LISTING_PREFIX, the values are listing digests."""
    first: str
    latest: str

    @property
    def listing_key(self) -> str:
        """For a record of listing digests, the latest one's part of a cache key. It is empty for the first digest."""
        return "" if self.latest == self.first else self.latest

    def build_vote_key(self, request_key: str, served_model: str) -> str:
        """Returns the key of `served_model`'s votes. The first model has no suffix: it is unknown until it replies."""
        suffix = "" if served_model == self.first else hashlib.sha256(served_model.encode()).hexdigest()[:8]
        return request_key[:REQUEST_HASH_LENGTH] + suffix


class RubricSet(Record):
    """Generated rubrics, and the case and agent that they were written for."""

    rubrics: list[Rubric]
    case_id: str
    agent: str
    """A hash of the instructions and tools."""
    tools: list[str] = []
    warning: str | None = None
    run: str | None = None
    writer: str | None = None
    """The model that generated the rubrics."""
    writer_address: str | None = None
    instruction: str | None = None
    """The agents' instructions. None if they were not recorded."""
    agent_keys: list[str] = []
    """Identifiers that stay the same when the agent's instruction is rewritten."""
    writer_listing_key: str = ""


class JudgeCache:
    """Stores judge requests and replies by request key."""

    def __init__(self, database: Database) -> None:
        self._database, self._codec = database, database.codec
        self._documents = DocumentStore(database)
        self.submit = database.submit
        self._upsert_request, self._upsert_vote = (
            database.build_upsert(schema.requests),
            database.build_upsert(schema.votes),
        )

    def save_request(self, key: str, request: StoredRequest) -> None:
        self._database.write(self._upsert_request, {"key": key, "body": self._codec.dump(request)})

    def find_request(self, key: str) -> StoredRequest | None:
        rows = self._database.read(select(schema.requests.c.body).where(schema.requests.c.key == key))
        return self._codec.load(rows[0].body, StoredRequest) if rows else None

    def save_votes(self, key: str, replies: Mapping[int, str]) -> None:
        rows = [{"request": key, "number": number, "reply": reply} for number, reply in replies.items()]
        self._database.write(self._upsert_vote, rows)

    def get_votes(self, key: str) -> dict[int, str]:
        columns = schema.votes.c
        query = select(columns.number, columns.reply).where(columns.request == key).order_by(columns.number)
        return {row.number: row.reply for row in self._database.read(query)}

    def list_served_models(self) -> dict[str, ServedModels]:
        """Returns the record of each judge whose server has named a model."""
        return {body["judge"]: ServedModels(**body) for body in self._documents.list_bodies(_SERVED_MODELS_KIND)}

    def save_served_model(self, judge: str, served_model: str) -> ServedModels:
        """Records `served_model` as the latest model of `judge`."""
        name, record = hashlib.sha256(judge.encode()).hexdigest(), ServedModels(judge, served_model, served_model)
        if body := self._documents.find(_SERVED_MODELS_KIND, name):
            record.first = body["first"]
        if not body or body["latest"] != served_model:
            self._documents.save(_SERVED_MODELS_KIND, name, record)
        return record

    def save_batch_votes(self, line: BatchLine, replies: Sequence[str], served_model: str | None) -> None:
        """Stores `replies` as votes of `served_model`, which may differ from the model that `line` was written for."""
        key = line.request
        if replies and line.judge and served_model:
            key = self.save_served_model(line.judge, served_model).build_vote_key(key, served_model)
            if key != line.request and (request := self.find_request(line.request)):
                self.save_request(key, request)
        self.save_votes(key, dict(zip(line.numbers, replies, strict=False)))

    def save_batch_lines(self, run_id: str, lines: Sequence[BatchLine]) -> None:
        rows = [{"run_id": run_id, "custom_id": line.custom_id, "body": self._codec.dump(line)} for line in lines]
        self._database.write(self._database.build_upsert(schema.batch_lines), rows)

    def get_batch_lines(self, run_id: str) -> dict[str, BatchLine]:
        columns = schema.batch_lines.c
        query = select(columns.custom_id, columns.body).where(columns.run_id == run_id).order_by(columns.custom_id)
        return {row.custom_id: self._codec.load(row.body, BatchLine) for row in self._database.read(query)}

    def save_rubrics(self, key: str, rubrics: RubricSet) -> None:
        self._database.write(insert(schema.rubric_sets), {"key": key, "body": self._codec.dump(rubrics)})

    def list_rubric_sets(self, key: str) -> list[RubricSet]:
        """Returns the rubric sets stored under `key`, newest first."""
        columns = schema.rubric_sets.c
        query = select(columns.body).where(columns.key == key).order_by(columns.id.desc())
        return [self._codec.load(row.body, RubricSet) for row in self._database.read(query)]

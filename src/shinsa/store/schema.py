"""The tables. Any change here needs a migration in `migrations/versions` and a new VERSION."""

from sqlalchemy import Boolean, Column, Double, ForeignKey, Index, LargeBinary, MetaData, Table, UniqueConstraint

from shinsa.store.columns import Integer, Key, String, Text

VERSION = "0002"
"""The latest migration, repeated here so that opening a current store does not import Alembic."""

metadata = MetaData()


def _build_run_id_column(*, primary_key: bool = True) -> Column[str]:
    return Column(
        "run_id", String, ForeignKey("runs.id"), primary_key=primary_key, nullable=False, index=not primary_key
    )


runs = Table(
    "runs",
    metadata,
    Column("id", String, primary_key=True),
    Column("name", String),
    Column("created", Double, nullable=False),
    Column("state", String, nullable=False),
    Column("stop_reason", Text),
    Column("seconds", Double, nullable=False),
    Column("cached_votes", Integer, nullable=False),
    Column("plan", Text, nullable=False),
)

# A row is created with the input case, then updated with the trace and the scores.
attempts = Table(
    "attempts",
    metadata,
    _build_run_id_column(),
    Column("position", Integer, primary_key=True),
    Column("repeat", Integer, primary_key=True),
    Column("suite", String, nullable=False),
    Column("answered", Boolean, nullable=False),
    Column("body", Text, nullable=False),
    Column("scores", Text),
    Column("status", String),
)

results = Table(
    "results",
    metadata,
    _build_run_id_column(),
    Column("position", Integer, primary_key=True),
    Column("status", String, nullable=False),
    Column("reason", Text, nullable=False),
    Column("scores", Text),  # null if equal to the first attempt's scores
)

spend = Table(
    "spend",
    metadata,
    Column("id", Integer, primary_key=True),
    _build_run_id_column(primary_key=False),
    Column("body", Text, nullable=False),
)

requests = Table(
    "requests",
    metadata,
    Column("key", String, primary_key=True),
    Column("body", Text, nullable=False),
)

votes = Table(
    "votes",
    metadata,
    Column("request", String, ForeignKey("requests.key"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("reply", Text, nullable=False),
)

batch_lines = Table(
    "batch_lines",
    metadata,
    _build_run_id_column(),
    Column("custom_id", String, primary_key=True),
    Column("body", Text, nullable=False),
)

rubric_sets = Table(
    "rubric_sets",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("key", String, nullable=False, index=True),
    Column("body", Text, nullable=False),
)

# Append-only. The unique constraint stops two reviewers from both superseding the same revision.
labels = Table(
    "labels",
    metadata,
    Column("revision", Integer, primary_key=True),
    Column("subject", Key, nullable=False),
    Column("previous", Integer, nullable=False),
    Column("kind", String, nullable=False, index=True),
    Column("body", Text, nullable=False),
    UniqueConstraint("subject", "previous"),
)

operations = Table(
    "operations",
    metadata,
    Column("revision", Integer, primary_key=True),
    Column("key", String, nullable=False, unique=True),
    Column("document", Key, nullable=False, index=True),
    Column("status", String, nullable=False, index=True),
    Column("body", Text, nullable=False),
)

drafts = Table(
    "drafts",
    metadata,
    Column("key", String, primary_key=True),
    Column("revision", Integer, nullable=False),
    Column("body", Text, nullable=False),
)

draws = Table(
    "draws",
    metadata,
    Column("id", String, primary_key=True),
    Column("population", String, nullable=False, index=True),
    Column("body", Text, nullable=False),
)


def _build_agent_column(*, primary_key: bool = False) -> Column[str]:
    key = ForeignKey("deployments.id", ondelete="CASCADE")
    return Column("agent", String, key, primary_key=primary_key, nullable=False)


deployments = Table(
    "deployments",
    metadata,
    Column("id", String, primary_key=True),
    Column("body", Text, nullable=False),
)

sessions = Table(
    "sessions",
    metadata,
    Column("number", Integer, primary_key=True),
    _build_agent_column(),
    Column("user_id", String, nullable=False),
    Column("id", String, nullable=False),
    Column("created", Double, nullable=False),
    Column("updated", Double, nullable=False),
    Column("isolated", Boolean, nullable=False),
    Column("first_state", Text, nullable=False),
    Column("state", Text, nullable=False),
    Index("ix_sessions_key", "agent", "user_id", "id", unique=True),
    Index("ix_sessions_updated", "agent", "updated"),
)

session_events = Table(
    "session_events",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("session", Integer, ForeignKey("sessions.number", ondelete="CASCADE"), nullable=False, index=True),
    Column("body", Text, nullable=False),
)

shared_state = Table(
    "shared_state",
    metadata,
    _build_agent_column(primary_key=True),
    Column("user_id", String, primary_key=True),
    Column("key", Key, primary_key=True),
    Column("name", Text, nullable=False),
    Column("value", Text, nullable=False),
)

memories = Table(
    "memories",
    metadata,
    Column("id", String, primary_key=True),
    _build_agent_column(),
    Column("user_id", String, nullable=False),
    Column("fact", Text, nullable=False),
    Column("created", Double, nullable=False),
    Column("session_id", String),
    Index("ix_memories_user", "agent", "user_id"),
)

traces = Table(
    "traces",
    metadata,
    Column("id", String, primary_key=True),
    _build_agent_column(),
    Column("method", String, nullable=False),
    Column("revision", Integer, nullable=False),
    Column("started", Double, nullable=False),
    Column("seconds", Double, nullable=False),
    Column("status", String, nullable=False),
    Column("error", Text),
    Column("user_id", String),
    Column("session_id", String),
    Column("input_tokens", Integer, nullable=False),
    Column("output_tokens", Integer, nullable=False),
    Column("spans", Text, nullable=False),
    Index("ix_traces_started", "agent", "started"),
)

jobs = Table(
    "jobs",
    metadata,
    _build_run_id_column(),
    Column("agent", String, index=True),
    Column("state", String, nullable=False),
    Column("created", Double, nullable=False),
    Column("body", Text, nullable=False),
)

documents = Table(
    "documents",
    metadata,
    Column("kind", String, primary_key=True),
    Column("name", Key, primary_key=True),
    Column("run_id", String, ForeignKey("runs.id"), index=True),  # set if it is deleted with the run
    Column("body", Text, nullable=False),
    Column("content", LargeBinary),
)

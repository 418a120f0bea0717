"""Records of deployed agents and their sessions, memories and traces. Timestamps are Unix seconds."""

import re
import secrets
from contextvars import ContextVar
from typing import Annotated, Any, Literal, NamedTuple, Self

from msgspec import Meta

from shinsa.core.errors import InputError, RunStopped, ShinsaError
from shinsa.core.trace import AgentInfo, Edit
from shinsa.core.values import Record


class NotFound(InputError):
    """No such agent, revision, method, session, memory or trace."""


class Conflict(InputError):
    """The resource already exists, or its state does not allow the operation."""


class DeployFailed(InputError):
    """The new revision failed to start. The message includes the agent's error."""


class Overloaded(ShinsaError):
    """Every instance is busy and the queue is full. Nothing ran."""


class CallFailed(ShinsaError):
    """The agent raised an exception or timed out."""


class MissingVariable(CallFailed):
    """The agent's model client needs an environment variable that the revision does not have."""


class Unavailable(ShinsaError):
    """The server's infrastructure failed during the request. It is not an agent failure."""


class InstanceLost(Unavailable):
    """The instance exited or failed to start while a request depended on it."""


STATUS_CODES: dict[type[ShinsaError], int] = {
    NotFound: 404,
    Conflict: 409,
    DeployFailed: 422,
    InputError: 400,
    Overloaded: 429,
    MissingVariable: 424,
    CallFailed: 500,
    Unavailable: 503,
    RunStopped: 503,
}


def get_status_code(error: BaseException) -> int:
    return next((code for error_type, code in STATUS_CODES.items() if isinstance(error, error_type)), 500)


def create_error(code: int, message: str) -> ShinsaError:
    """Returns the error that another process reported with this HTTP status."""
    error_types = (error_type for error_type, type_code in STATUS_CODES.items() if type_code == code)
    return next(error_types, InputError if code < 500 else CallFailed)(message)


class Source(Record, forbid_unknown_fields=True):
    """An agent's code: a pickle with an optional archive of extra files, or an archive and its entry point."""

    pickle: bytes | None = None
    archive: bytes | None = None
    """A tar file, optionally compressed. Its root and its `working_directory` are on `sys.path`."""
    entry: str | None = None
    """The directory, file or `module:name` in the archive, in the form that `shinsa eval` accepts."""
    python: str | None = None
    """The Python version that wrote the pickle, such as "3.12"."""
    working_directory: str = "."
    """The directory in the archive that the agent runs in."""


class DeploySettings(Record, forbid_unknown_fields=True, omit_defaults=False):
    """The dependencies, scaling and resource limits of a revision."""

    requirements: list[str] = []
    """Requirement specifiers for pip, or wheels among the deployed files."""
    min_instances: Annotated[int, Meta(ge=0, le=100)] = 0
    max_instances: Annotated[int, Meta(ge=1, le=1000)] = 1
    concurrency: Annotated[int, Meta(ge=1, le=1000)] = 9
    """The maximum number of concurrent requests per instance."""
    cpu: str | None = None
    """Cores for each instance, such as "2" or "500m"."""
    memory: str | None = None
    """Memory for each instance, such as "8Gi"."""
    max_queue: Annotated[int, Meta(ge=0, le=100_000)] = 1000
    idle_seconds: Annotated[float, Meta(gt=0)] = 300
    timeout: Annotated[float, Meta(gt=0)] = 600
    """The timeout in seconds. It applies separately to queueing and to execution."""


ChangeKind = Literal["added", "modified", "removed"]


class RevisionChanges(Record):
    """How a revision differs from revision `base`, which was serving when it was deployed."""

    base: int
    files: dict[str, ChangeKind] = {}
    """By path. It may be truncated; `file_count` is the total."""
    file_count: int = 0
    variables: dict[str, ChangeKind] = {}
    """By name. Values are never recorded."""
    settings: dict[str, tuple[Any, Any]] = {}
    """The old and the new value of each setting that differs, including `entry` and `working_directory`."""


RESET_VARIABLE = "SHINSA_ALLOW_RESET_DATA"


class Revision(Record, omit_defaults=False):
    """One deployed version of an agent."""

    number: int
    created: float
    settings: DeploySettings
    state: Literal["deploying", "ready", "failed"] = "deploying"
    error: str | None = None
    env_names: list[str] = []
    """The names of its environment variables. No record stores their values."""
    kind: Literal["adk", "function", "object"] | None = None
    methods: dict[str, str] = {}
    """Each class method's mode, as Agent Engine names them: "", "async", "stream" or "async_stream"."""
    own_methods: list[str] = []
    """The methods that its instances handle. The server handles the others."""
    agents: list[AgentInfo] = []
    changes: RevisionChanges | None = None
    has_reset_data: bool = False
    """Whether its module defines `reset_data`, and RESET_VARIABLE is not 0. Eval cases run on a separate instance."""
    is_reset_allowed: bool = False
    """Whether RESET_VARIABLE is 1."""


class Deployment(Record, omit_defaults=False):
    """A named agent and its revisions."""

    id: str
    name: str
    created: float
    updated: float
    serving: int | None = None
    """The number of the revision that serves requests."""
    revisions: list[Revision] = []
    """Oldest first."""
    annotations: dict[str, Any] = {}
    """Metadata stored for API clients, such as a display name and labels. It never contains secrets."""

    @property
    def current(self) -> Revision | None:
        return next((revision for revision in self.revisions if revision.number == self.serving), None)


class CaseLocation(NamedTuple):
    """A case of a run. `number` starts at 1. The case's session is temporary, so its id encodes the location."""

    run_id: str
    number: int

    def generate_session_id(self) -> str:
        return f"eval-{self.run_id}-{self.number}-{secrets.token_hex(6)}"

    @classmethod
    def parse_session_id(cls, session_id: str) -> Self | None:
        match = re.fullmatch(r"eval-(.+)-([1-9][0-9]{0,8})-[0-9a-f]{12}", session_id)
        return cls(match[1], int(match[2])) if match else None


CURRENT_CASE: ContextVar[CaseLocation | None] = ContextVar("shinsa_current_case", default=None)
"""The case that the current task is running."""


class EvalTurn(Record, forbid_unknown_fields=True):
    """One turn of an eval case: a method call that only `revision` may answer."""

    method: str
    arguments: dict[str, Any]
    revision: int
    timeout: Annotated[float, Meta(gt=0)] | None = None
    """The limit in seconds on the agent's own time. The revision's timeout also applies."""
    edits: list[Edit] = []
    """Changes to an ADK agent's prompts, for this turn only."""
    context: list[str] = []
    """The case's documents, for a function agent."""
    agents: list[AgentInfo] = []
    """The instruction and tools that the case declares, for a function agent."""
    is_first_turn: bool = False
    """Whether it starts a case, so that the agent's `reset_data` is called before it."""
    is_isolated: bool = False
    """Whether it runs on an instance that handles no other request at the same time."""


class EvalTurnResult(Record):
    """The values that the agent produced in an EvalTurn, until it finished or failed with `error`."""

    values: list[Any] = []
    seconds: float | None = None
    """The agent's own time, without queueing, instance startup and session storage."""
    error: str | None = None
    is_shared_crash: bool = False
    """Whether `error` is a crash of the instance that another request in flight may have caused."""


DELETED_KEYS_FIELD = "deleted_state_keys"
"""The field of an event that lists the state keys that a function agent deleted. ADK's state deltas cannot."""
TYPED_STATE_FIELD = "typed_state"
"""The field of an event that records the Python types of a function agent's state values that are not JSON."""


class HostedSession(Record, omit_defaults=False):
    """A user's session with a deployed agent."""

    id: str
    user_id: str
    created: float
    updated: float
    state: dict[str, Any] = {}
    events: list[dict[str, Any]] = []
    """ADK events in snake_case. List results omit them."""
    isolated: bool = False
    """If True, its `user:` and `app:` state is not shared with other sessions, as an eval case requires."""
    first_state: dict[str, Any] = {}


def get_memory_owner(session_id: str) -> str:
    """Returns the user id that owns an isolated session's memories until the session is deleted."""
    return f"eval:{session_id[:200]}"


class Memory(Record, omit_defaults=False):
    """A fact about a user that persists across sessions."""

    id: str
    user_id: str
    fact: str
    created: float
    session_id: str | None = None
    """The session that it was generated from."""


class Span(Record, omit_defaults=False):
    """An OpenTelemetry span."""

    id: str
    parent: str | None
    name: str
    start: float
    end: float
    attributes: dict[str, Any] = {}
    error: str | None = None


class Trace(Record, omit_defaults=False):
    """One request to an agent."""

    id: str
    method: str
    revision: int
    started: float
    seconds: float = 0
    status: Literal["ok", "error", "rejected", "cancelled"] = "ok"
    error: str | None = None
    user_id: str | None = None
    session_id: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    spans: list[Span] = []
    """The root span comes first. List results omit them."""


class Interval(Record, omit_defaults=False):
    """Statistics of the requests that started in one interval. Latencies are seconds, for successful requests."""

    start: float
    requests: int = 0
    errors: int = 0
    rejected: int = 0
    p50: float | None = None
    p95: float | None = None
    input_tokens: int = 0
    output_tokens: int = 0


class InstanceInfo(Record, omit_defaults=False):
    """The status of one instance. `busy` is its number of active requests."""

    pid: int | None
    revision: int
    state: Literal["starting", "serving", "draining"]
    started: float
    busy: int
    memory_bytes: int


class Load(Record, omit_defaults=False):
    """The current instances and queue length of a deployed agent."""

    instances: list[InstanceInfo] = []
    queued: int = 0
    problem: str | None = None
    """Why the last instance exited or failed to start. It is cleared when another instance starts."""

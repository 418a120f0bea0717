"""The configuration of an evaluation, independent of the file or call that supplied it."""

from typing import Any

from shinsa.core.case import Case
from shinsa.core.steps import StepFormat
from shinsa.core.values import Record


class Price(Record):
    """US dollars per million tokens."""

    input: float
    output: float
    cached: float | None = None


class ModelSpec(Record):
    """A model's name, endpoint and generation settings. API keys stay in the environment."""

    name: str
    settings: dict[str, Any] = {}
    """Generation settings under GenAI's snake_case names: `temperature`, `max_output_tokens`, `thinking_config`."""
    base_url: str | None = None
    api_key_env: str | None = None
    """The environment variable that holds the API key, if not the provider's default."""
    max_concurrency: int | None = None
    timeout: float | None = None
    """The timeout of one attempt, in seconds."""
    price: Price | None = None
    retry_timeout: float | None = None
    """How long to retry while every call fails, in seconds."""
    max_images: int | None = None
    """The maximum number of images in one request. More images are tiled."""
    max_batch_tokens: int | None = None
    """The maximum estimated input tokens in one batch file."""


class Criterion(Record):
    """A metric's name and its raw options, which `shinsa.metrics` validates."""

    name: str
    options: dict[str, Any] = {}
    """Includes `threshold`."""
    function: str | None = None
    """For a custom metric, the import path of its function."""


class Simulator(Record):
    """The settings of the simulated user."""

    model: ModelSpec | None = None
    """None means the run's judge, or else ADK's default."""
    settings: dict[str, Any] = {}
    """Generation settings that apply when `model` is None."""
    max_turns: int = 20
    """Includes the starting prompt. A negative value means no limit."""
    include_calls: bool = False
    instructions: str | None = None
    """A Jinja template that replaces the built-in prompt."""


class Rule(Record):
    """A method that aggregates repeats: `mean_of_runs`, `pass_at_k`, a custom method's name and so on."""

    method: str
    threshold: float | None = None
    k: int | None = None
    options: dict[str, Any] = {}


class CustomMethod(Record):
    """A user-defined aggregation method. `function` is its import path."""

    function: str
    uses_scores: bool = False


class Repeats(Record):
    """How many times each case runs, and how the runs are aggregated."""

    count: int = 1
    max_crashed: int = 0
    scoring: Rule | None = None
    """None means `mean_over_invocations`, and a failure if most runs fail."""
    scoring_by_metric: dict[str, Rule] = {}
    criteria: list[Rule] = []
    custom_methods: dict[str, CustomMethod] = {}


class Config(Record):
    """The metrics and execution settings of a suite."""

    criteria: list[Criterion] | None = None
    """None means the defaults."""
    repeats: Repeats | None = None
    simulator: Simulator | None = None
    parallelism: int | None = None
    """The maximum number of cases that run concurrently."""
    source: str | None = None
    """The absolute path of the config file."""
    step_format: StepFormat | None = None


class Suite(Record):
    """The cases of one file or table, and their config."""

    id: str
    cases: list[Case] = []
    """Recorded repeats of one case share its id."""
    config: Config | None = None
    source: str | None = None
    notes: list[str] = []
    """Warnings from the reader, such as skipped rows."""

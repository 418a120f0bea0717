"""Guidelines that align one judged metric with the reviewers of one agent."""

from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints

from shinsa.core.options import Options

NonEmptyText = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class GuidelineExample(Options):
    """A labelled answer that illustrates the guidelines."""

    prompt: str = ""
    response: str
    label: Literal["pass", "fail"]
    note: str = ""


class Alignment(Options):
    """The editable part of a guideline version. A run's plan stores a copy."""

    agent: NonEmptyText
    metric: NonEmptyText
    version: int = 0
    """Starts at 1. It is 0 until the version is stored."""
    guidelines: list[NonEmptyText] = Field(min_length=1)
    examples: list[GuidelineExample] = []
    agent_column_values: list[str] = Field([], exclude_if=lambda values: not values)
    """Set only in the plan of a run whose data mixes agents: the `agent` values of the rows that it applies to."""


class AlignmentVersion(Options):
    """A stored version with its provenance. It is never modified."""

    alignment: Alignment
    origin: Literal["learned", "imported"]
    source: str
    """The id of the labelled run, or the path of the imported file."""
    author: str
    created: float
    training_keys: list[str] = []
    """The key of each labelled answer that this version, or one that it extends, was learned from."""
    label_fingerprint: str = ""
    validation: dict[str, Any] | None = None
    """The cross-validation result of a learned version."""


class AlignmentScope(Options):
    """Which runs the versions for one agent and metric apply to, and which version is active."""

    agent: str
    metric: str
    active_version: int | None = None
    agent_keys: list[str] = []
    """See `shinsa.engine.plan.agent_identity`."""
    metric_definitions: list[str] = []
    """Fingerprints of the metric's options in the labelled runs."""

"""The stored form of a run: its plan and the result of each case."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Any, Literal

from msgspec.structs import replace

from shinsa.core.case import Case
from shinsa.core.config import Config
from shinsa.core.messages import Message, Text
from shinsa.core.score import Score, Status, combine_statuses, meets_threshold
from shinsa.core.trace import Usage
from shinsa.core.values import Record


class Outcome(StrEnum):
    """The outcome of a case or a run."""

    PASSED = "passed"
    FAILED = "failed"
    INCONCLUSIVE = "inconclusive"

    @classmethod
    def from_status(cls, status: Status) -> Outcome:
        """Any status but passed and failed is inconclusive."""
        return cls(status) if status in (Status.PASSED, Status.FAILED) else cls.INCONCLUSIVE


class MetricInfo(Record):
    """The metadata needed to interpret a metric's scores."""

    name: str
    description: Text = ""
    threshold: float | None = None
    low: float | None = 0.0
    high: float | None = 1.0
    """The range of values. None means unbounded."""
    lower_is_better: bool = False
    unit: Text = ""
    judge: str | None = None
    version: str = ""
    """Changes when the metric's definition, prompt or options do."""
    asked: bool = True
    """Whether the user requested it. False for a default metric or an always-reported value."""
    compares_answers: bool = False
    """Whether it compares the response with the reference. Reports then show a failure as a diff."""
    allows_minor_faults: bool = False
    """If True, only a material error fails: a score with minor errors passes even below the threshold."""

    def __post_init__(self) -> None:
        # Runs stored by earlier releases have plain strings here. Use each string as its own translation id.
        self.description, self.unit = (
            Message(text.replace("%", "%%")) if text and type(text) is str else text
            for text in (self.description, self.unit)
        )

    def passes(self, value: float) -> bool:
        """Every value passes a metric that has no threshold."""
        return self.threshold is None or meets_threshold(value, self.threshold, lower_is_better=self.lower_is_better)

    @property
    def best_value(self) -> float | None:
        return self.low if self.lower_is_better else self.high

    @property
    def worst_value(self) -> float | None:
        return self.high if self.lower_is_better else self.low

    def infer_range(self, values: Iterable[float | None]) -> MetricInfo:
        """Returns a copy with the range 0 to 1 if none is declared and the threshold and all `values` lie in it.

        A custom metric rarely declares a range, but an undecided score needs one for its best and worst value.
        """
        is_undeclared = self.low is None and self.high is None
        if is_undeclared and all(value is None or 0 <= value <= 1 for value in (self.threshold, *values)):
            return replace(self, low=0.0, high=1.0)
        return self

    def classify_value(self, value: float) -> bool | None:
        """Returns whether a reviewer's `value` is a pass, or None if the value alone does not determine that.

        Without a threshold, the better half of the range passes.
        """
        if self.threshold is None:
            if self.low is None or self.high is None:
                return None
            middle = (self.low + self.high) / 2
            return value < middle if self.lower_is_better else value > middle
        if self.allows_minor_faults and not self.passes(value) and value != self.worst_value:
            return None
        return self.passes(value)


class SuitePlan(Record):
    """The resolved config and metrics of one suite."""

    id: str
    config: Config
    """Lists every criterion explicitly, with defaults and flags applied."""
    metrics: list[MetricInfo] = []
    source: str | None = None


class JudgeVersion(Record):
    """The endpoint and model that a judge's name resolved to in one run."""

    name: str
    address: str
    identity: Any
    """The model's part of a vote's cache key."""
    served_model: str | None = None
    """The model name in the server's responses. None before the first vote, or if the responses have none."""
    listing_key: str | None = None
    """`ServedModels.listing_key` of the server's model list. None until the run first uses the judge."""


class Plan(Record):
    """Everything needed to execute or resume a run, except the cases."""

    suites: list[SuitePlan]
    agent: str | None = None
    """The target that reloads the agent. None when recorded outputs are scored."""
    agent_name: str | None = None
    agent_revision: int | None = None
    """For a deployed agent, the revision that produced all of the run's responses."""
    agent_options: dict[str, Any] = {}
    directory: str = "."
    """The working directory in which the run started."""
    search: list[str] = []
    """Additional directories to search for user-defined functions."""
    max_cost: float | None = None
    batch: str | None = None
    """The directory for batch files, if the judge runs in batch mode."""
    use_cache: bool = True
    fresh_rubrics: bool = False
    share_rubrics: bool = False
    """Whether each case reuses the rubrics that it was last scored with, even if generated for another agent."""
    rubric_edits: dict[str, list[dict[str, Any]]] = {}
    """Maps a rubric's fingerprint to its reviewer-edited replacements. An empty list means it was deleted."""
    timeout: float | None = None
    """The agent's timeout per turn, in seconds."""
    notes: list[Text] = []
    version: str = ""
    agent_digests: dict[str, str] | None = None
    """A digest of each source file, prompt file and `.env` setting of the agent. None if they were not recorded."""
    metric_digests: dict[str, dict[str, str]] = {}
    """By metric name, a digest of each source file of a custom metric."""
    judges: dict[str, JudgeVersion] | None = None
    """By the hash of the judge's spec. None if they were not recorded."""


class _StatusMixin:
    """Distinguishes an undecided attempt or case from other inconclusive ones."""

    __slots__ = ()
    status: Outcome
    scores: dict[str, Score]

    @property
    def is_undecided(self) -> bool:
        """Whether only undecided scores make it inconclusive, so that labels can resolve it."""
        return (
            self.status is Outcome.INCONCLUSIVE
            and combine_statuses(s.status for s in self.scores.values()) is Status.UNDECIDED
        )

    @property
    def display_status(self) -> str:
        """`status`, or `undecided` for that kind of inconclusive result."""
        return Status.UNDECIDED.value if self.is_undecided else self.status.value


class Attempt(Record, _StatusMixin):
    """One run of one case."""

    case: Case
    """The case, including the agent's responses and events."""
    scores: dict[str, Score] = {}
    status: Outcome = Outcome.INCONCLUSIVE


class CaseResult(Record, _StatusMixin):
    """The attempts of one case, and their aggregated scores and outcome."""

    id: str
    suite: str
    status: Outcome
    attempts: list[Attempt]
    """Never empty. A case that has not run has one attempt without responses or scores."""
    scores: dict[str, Score] = {}
    """Aggregated over the attempts. With repeats, it also has `pass_rate`, `pass@k` and `pass^k`."""
    reason: str = ""
    """Why the case did not pass, if no single score explains it."""

    @property
    def case(self) -> Case:
        return self.attempts[0].case


class Spend(Record):
    """The usage and cost of one model for one purpose. A shared request is split among its metrics."""

    purpose: str
    """A metric's name, `rubrics`, `simulator` and so on."""
    model: str
    calls: float = 0
    usage: Usage | None = None
    """None when the server reported none."""
    cost: float | None = None
    """US dollars; None when the price or the usage is unknown."""
    served_models: list[str] = []
    """The model names in the server's responses, sorted. They may differ from `model`, the requested name."""


class CorrectedFigure(Record, omit_defaults=False):
    """A run's mean on one metric after reviewers' labels have corrected it, with its 95% interval."""

    mean: float | None
    low: float | None
    high: float | None
    mean_range: tuple[float, float] | None
    """If reviewers skipped sampled cases, the bounds of the mean over all possible labels for them."""
    is_rate: bool
    """Whether `mean` is a pass rate, as it is for any metric that reviewers labelled with pass or fail."""
    reviewed: int
    """The number of cases that have a label."""


RunState = Literal["running", "waiting", "stopped", "finished"]


class RunRecord(Record):
    """A run's plan, state, results and cost."""

    id: str
    plan: Plan
    created: float
    name: str | None = None
    state: RunState = "running"
    stop_reason: str | None = None
    seconds: float = 0.0
    results: list[CaseResult] = []
    spend: list[Spend] = []
    """One entry for each purpose and model."""
    tally: dict[Outcome, int] = {}
    """The number of cases with each outcome. It is available even when `results` is not loaded."""
    cached_votes: int = 0
    """The number of judge votes served from the cache."""
    corrected: dict[str, CorrectedFigure] = {}
    """By metric name. Not stored: it is computed from the current labels if they include a random sample."""

    @property
    def metrics(self) -> dict[str, MetricInfo]:
        """The metrics by name. If suites configure a metric differently, the first suite takes precedence."""
        metrics_by_name: dict[str, MetricInfo] = {}
        for suite in self.plan.suites:
            for info in suite.metrics:
                metrics_by_name.setdefault(info.name, info)
        return metrics_by_name

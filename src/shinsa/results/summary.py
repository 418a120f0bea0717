"""A run's means with their intervals and counts, and its outcome."""

from collections import Counter
from collections.abc import Mapping, Sequence

from shinsa.core import CaseResult, Message, MetricInfo, Outcome, Record, RunRecord, Score, Status
from shinsa.report.messages import format_examples
from shinsa.results.measures import (
    CASES_PASSED,
    estimate_mean,
    estimate_metric_mean,
    get_extreme_values,
    list_tolerated_faults,
)


class MetricSummary(Record):
    """One metric's mean and counts. A repeated case counts once, so the interval is clustered by case."""

    info: MetricInfo
    mean: float | None = None
    """The mean of the decided cases."""
    low: float | None = None
    high: float | None = None
    """The 95% interval, which holds however the undecided cases are settled."""
    scored: int = 0
    passed: int = 0
    failed: int = 0
    skipped: int = 0
    errors: int = 0
    borderline: int = 0
    verdicts: int = 0
    split_verdicts: int = 0
    """The number of judge verdicts whose votes disagreed, which measures the judge's noise."""
    undecided: int = 0
    mean_range: tuple[float, float] | None = None
    """With undecided cases, the lowest and highest mean that settling them can give."""
    settled: int = 0
    """Scores that a reviewer's label settled. They also count as passed or failed."""


class Summary(Record):
    """A run's outcome, case counts and metric summaries."""

    status: Outcome
    cases: dict[Outcome, int]
    pass_rate: MetricSummary
    metrics: dict[str, MetricSummary]
    notes: list[str] = []
    """The reasons why the run is inconclusive, followed by other warnings."""

    @property
    def case_counts(self) -> dict[str, int]:
        return count_cases(self.cases, self.pass_rate.undecided)


def count_cases(tally: Mapping[Outcome, int], undecided_count: int) -> dict[str, int]:
    """Returns the number of cases for each `display_status`, so `inconclusive` excludes the undecided ones."""
    return {
        Outcome.PASSED.value: tally[Outcome.PASSED],
        Outcome.FAILED.value: tally[Outcome.FAILED],
        Status.UNDECIDED.value: undecided_count,
        Outcome.INCONCLUSIVE.value: tally[Outcome.INCONCLUSIVE] - undecided_count,
    }


def counts_as_error(score: Score) -> bool:
    """A score without a value counts as an error, unless it is skipped, undecided or settled by a label."""
    return score.value is None and score.status not in (Status.SKIPPED, Status.UNDECIDED) and not score.settled_by


def summarise_metric(info: MetricInfo, results: Sequence[CaseResult]) -> MetricSummary:
    """Summarises one metric over `results`. A case that was never scored counts as an error."""
    scores = [result.scores[info.name] for result in results if info.name in result.scores]
    counts = Counter(score.status for score in scores)
    unscored_count = sum(not result.scores for result in results)
    values = [score.value for score in scores if score.value is not None]
    multi_vote_verdicts = [
        verdict
        for result in results
        for attempt in result.attempts
        if info.judge and info.name in attempt.scores
        for verdict in attempt.scores[info.name].verdicts
        if len(verdict.votes) > 1
    ]
    summary = MetricSummary(
        info,
        scored=len(values),
        passed=counts[Status.PASSED],
        failed=counts[Status.FAILED],
        skipped=counts[Status.SKIPPED],
        errors=sum(map(counts_as_error, scores)) + unscored_count,
        undecided=counts[Status.UNDECIDED],
        settled=sum(score.settled_by is not None for score in scores),
        borderline=sum(score.borderline for score in scores),
        verdicts=len(multi_vote_verdicts),
        split_verdicts=sum(verdict.split for verdict in multi_vote_verdicts),
    )
    scale = info.infer_range(values) if summary.undecided else info
    estimate = estimate_metric_mean(scale, values, summary.undecided, get_extreme_values(info, values))
    summary.mean, summary.low, summary.high, summary.mean_range = estimate
    return summary


def summarise_pass_rate(results: Sequence[CaseResult]) -> MetricSummary:
    counts = Counter(result.status for result in results)
    passed, failed = counts[Outcome.PASSED], counts[Outcome.FAILED]
    summary = MetricSummary(CASES_PASSED, scored=passed + failed, passed=passed, failed=failed)
    summary.undecided = sum(result.is_undecided for result in results)
    summary.errors = counts[Outcome.INCONCLUSIVE] - summary.undecided
    summary.settled = sum(any(score.settled_by for score in result.scores.values()) for result in results)
    estimate = estimate_mean([1.0] * passed + [0.0] * failed, summary.undecided, 0.0, 1.0)
    summary.mean, summary.low, summary.high, summary.mean_range = estimate
    return summary


def _describe_tolerated_faults(run: RunRecord) -> list[str]:
    infos_by_suite = {
        suite.id: [info for info in suite.metrics if info.allows_minor_faults] for suite in run.plan.suites
    }
    case_ids: dict[str, list[str]] = {}
    for result in run.results:
        for info in infos_by_suite.get(result.suite, ()):
            scores = (attempt.scores[info.name] for attempt in result.attempts if info.name in attempt.scores)
            if any(list_tolerated_faults(info, score) for score in scores):
                case_ids.setdefault(info.name, []).append(result.id)
    return [
        Message(t"{name} met its threshold despite a confirmed material fault in: {format_examples(ids)}.")
        for name, ids in case_ids.items()
    ]


def describe_unchecked_metrics(run: RunRecord) -> dict[str, str]:
    """Returns a message, by name, for each metric that the user selected and that skipped every case."""
    notes: dict[str, str] = {}
    for name in dict.fromkeys(info.name for suite in run.plan.suites for info in suite.metrics if info.asked):
        scores = [result.scores[name] for result in run.results if name in result.scores]
        if scores and all(score.status is Status.SKIPPED for score in scores):
            note = Message(t"{name} was asked for but scored no case: {scores[0].reason}")
            notes[name] = note if note.endswith(".") else note + Message(".")
    return notes


def summarise_run(run: RunRecord) -> Summary:
    metrics = {}
    for name, info in run.metrics.items():
        suites = {suite.id for suite in run.plan.suites if any(metric.name == name for metric in suite.metrics)}
        metrics[name] = summarise_metric(info, [result for result in run.results if result.suite in suites])
    counts = Counter(result.status for result in run.results)
    inconclusive_reasons = [run.stop_reason] if run.stop_reason else []
    if run.state == "stopped":
        inconclusive_reasons.append(Message(t"To go on: shinsa resume {run.id}"))
    inconclusive_reasons += describe_unchecked_metrics(run).values()
    warnings: list[str] = [
        Message(
            t"{name}: {count} of {metrics[name].scored} answers made no claim, and so count as free of hallucination."
        )
        for name in metrics
        if (count := sum("no_claims" in r.scores[name].details for r in run.results if name in r.scores))
    ]
    warnings += _describe_tolerated_faults(run)
    if counts[Outcome.FAILED]:
        status = Outcome.FAILED
    elif inconclusive_reasons or counts[Outcome.INCONCLUSIVE] or run.state != "finished" or not run.results:
        status = Outcome.INCONCLUSIVE
    else:
        status = Outcome.PASSED
    cases = {outcome: counts[outcome] for outcome in Outcome}
    return Summary(
        status, cases, summarise_pass_rate(run.results), metrics, inconclusive_reasons + warnings + run.plan.notes
    )

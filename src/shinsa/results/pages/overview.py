"""Groups and orders a run's metrics, suites and cases for all report formats."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime

from shinsa.core import Attempt, Case, CaseResult, MetricInfo, Outcome, Record, RunRecord, Score, Status
from shinsa.report.cost import compute_total_cost as compute_total_cost
from shinsa.results.measures import is_efficiency as is_efficiency
from shinsa.results.measures import list_tolerated_faults, rank_by_doubt
from shinsa.results.summary import MetricSummary, Summary

_OUTCOME_ORDER = {"failed": 0, "inconclusive": 1, "undecided": 2, "passed": 3}
_PROBLEM_STATUSES = (Status.FAILED, Status.ERROR, Status.UNDECIDED)
_STATUS_ORDER = {
    status: rank
    for rank, status in enumerate((*_PROBLEM_STATUSES, Status.PASSED, Status.INFORMATIONAL, Status.SKIPPED))
}

ScoredMetrics = list[tuple[MetricInfo, Score]]


class MetricGroups(Record):
    """A run's metric summaries, grouped by where a report shows them."""

    quality: list[MetricSummary] = []
    efficiency: list[MetricSummary] = []
    """Tokens, latency and the like, where at least one case has a value."""
    inapplicable: list[MetricSummary] = []
    """Defaults that applied to no case."""


def group_metrics(run: RunRecord, summary: Summary) -> MetricGroups:
    groups = MetricGroups()
    # Every metric includes these cases in its error count.
    unscored_count = sum(
        not omit_case_errors(result.scores, select_representative_attempt(result).case) for result in run.results
    )
    for metric in summary.metrics.values():
        if is_efficiency(metric.info):
            if metric.scored:
                groups.efficiency.append(metric)
        elif metric.scored or metric.undecided or metric.settled:
            groups.quality.append(metric)
        elif not metric.info.asked and metric.skipped and metric.errors <= unscored_count:
            groups.inapplicable.append(metric)
        else:
            groups.quality.append(metric)
    return groups


def get_metrics_by_suite(run: RunRecord) -> dict[str, dict[str, MetricInfo]]:
    """Returns the metrics by suite id and name, since suites can have different thresholds."""
    run_metrics = run.metrics
    defaults = dict.fromkeys((result.suite for result in run.results), run_metrics)
    return defaults | {suite.id: run_metrics | {info.name: info for info in suite.metrics} for suite in run.plan.suites}


def count_statuses_by_suite(run: RunRecord) -> dict[str, Counter[str]]:
    counts: dict[str, Counter[str]] = {result.suite: Counter() for result in run.results}
    for result in run.results:
        counts[result.suite][result.display_status] += 1
    return counts


def list_case_statuses(summary: Summary) -> list[str]:
    """Returns the columns of a table of case counts. `undecided` is one only if the run has such a case."""
    return [status for status, count in summary.case_counts.items() if count or status != Status.UNDECIDED]


def list_remarks(result: CaseResult) -> list[str]:
    """Returns the minor faults of a case, each once, although metrics that share a verdict both report it."""
    return list(dict.fromkeys(remark for score in result.scores.values() for remark in score.remarks))


def has_tolerated_fault(result: CaseResult, metrics: Mapping[str, MetricInfo]) -> bool:
    """Returns whether a score of `result` met its threshold despite a confirmed material fault."""
    return any(
        list_tolerated_faults(metrics[name], score)
        for attempt in result.attempts
        for name, score in attempt.scores.items()
        if score.verdicts and name in metrics
    )


def count_waiting_cases(run: RunRecord) -> Counter[str]:
    """Returns, by metric name, the cases that wait for batch results. `MetricSummary.errors` includes them."""
    if run.state != "waiting":
        return Counter()
    suite_counts = Counter(result.suite for result in run.results if not result.scores)
    return sum(
        (Counter({i.name: suite_counts[suite.id] for i in suite.metrics}) for suite in run.plan.suites), Counter()
    )


def list_judges(run: RunRecord) -> list[str]:
    return list(dict.fromkeys(info.judge for suite in run.plan.suites for info in suite.metrics if info.judge))


def get_start_time(run: RunRecord) -> datetime:
    return datetime.fromtimestamp(run.created).astimezone()


def sort_failures_first(results: Iterable[CaseResult]) -> list[CaseResult]:
    """Sorts failed cases first, then those with errors, then undecided ones by descending doubt, then the passed."""

    def get_rank(result: CaseResult) -> tuple[int, tuple[float, ...]]:
        status = result.display_status
        return _OUTCOME_ORDER[status], rank_by_doubt(result.scores) if status == Status.UNDECIDED else ()

    return sorted(results, key=get_rank)


def select_representative_attempt(result: CaseResult) -> Attempt:
    """Returns the attempt that best explains `result`: the first one with the worst status."""
    if len(result.attempts) == 1:
        return result.attempts[0]
    return min(result.attempts, key=lambda a: (_OUTCOME_ORDER[a.display_status], rank_by_doubt(a.scores)))


def is_pending(result: CaseResult) -> bool:
    """Returns whether the run stopped, or is waiting, before this case was scored."""
    return result.status is Outcome.INCONCLUSIVE and not any(
        attempt.scores or attempt.case.error or attempt.case.fault for attempt in result.attempts
    )


def has_no_applicable_metric(result: CaseResult) -> bool:
    """Returns whether the case is inconclusive only because no metric applied to it, or none has run yet."""
    return (
        result.status is Outcome.INCONCLUSIVE
        and not result.is_undecided
        and not result.reason
        and not any(
            attempt.case.error or attempt.case.fault or any(s.status is Status.ERROR for s in attempt.scores.values())
            for attempt in result.attempts
        )
        and not any(score.status is Status.ERROR for score in result.scores.values())
    )


def omit_case_errors(scores: Mapping[str, Score], case: Case) -> Mapping[str, Score]:
    """Returns `scores` without the errors that only repeat `case.error` or `case.fault`."""
    if cause := case.error or case.fault:
        return {name: s for name, s in scores.items() if s.status is not Status.ERROR or cause not in s.reason}
    return scores


def rank_scores(scores: Mapping[str, Score], metrics: Mapping[str, MetricInfo]) -> ScoredMetrics:
    """Returns (metric, score) pairs, failures first."""
    pairs = [(metrics.get(name) or MetricInfo(name), score) for name, score in scores.items()]
    return sorted(pairs, key=lambda pair: (_STATUS_ORDER[pair[1].status], -(pair[1].doubt or 0)))


def iter_problem_scores(
    scores: Mapping[str, Score], metrics: Mapping[str, MetricInfo]
) -> Iterator[tuple[MetricInfo, Score]]:
    """Yields the failed and errored scores, and also the undecided ones if no score failed."""
    ranked = rank_scores(scores, metrics)
    has_failure = bool(ranked) and ranked[0][1].status is Status.FAILED
    statuses = (Status.FAILED, Status.ERROR) if has_failure else _PROBLEM_STATUSES
    return (pair for pair in ranked if pair[1].status in statuses)


def group_scores(
    scores: Mapping[str, Score], metrics: Mapping[str, MetricInfo]
) -> tuple[ScoredMetrics, ScoredMetrics, ScoredMetrics]:
    """Returns the quality scores (failures first), the skipped scores, and the efficiency scores that have a value."""
    quality: ScoredMetrics = []
    skipped: ScoredMetrics = []
    efficiency: ScoredMetrics = []
    for info, score in rank_scores(scores, metrics):
        if not is_efficiency(info):
            (skipped if score.status is Status.SKIPPED else quality).append((info, score))
        elif score.value is not None:
            efficiency.append((info, score))
    return quality, skipped, efficiency

"""Selects the stored alignments that apply to a new job, and pins them in its plan."""

from collections.abc import Sequence

from shinsa.core import Case, Criterion, InputError, Message, Plan, SuitePlan, suggest_name
from shinsa.core.alignment import Alignment, AlignmentScope
from shinsa.engine.fingerprints import compute_answer_key, fingerprint
from shinsa.engine.guidelines import supports_guidelines
from shinsa.engine.plan.agent_identity import explain_match, get_agent_column, is_anonymous
from shinsa.engine.plan.job import Job, describe_metrics
from shinsa.metrics.base import JudgedMetric, Metric
from shinsa.metrics.criteria import to_criterion
from shinsa.store import Store
from shinsa.store.evaluation.alignments import AlignmentStore

_RUN_OPTIONS = {"threshold", "judge_model_options", "fail_on", "needs_sources", "untyped_rubrics"}
"""Options that do not change what a metric measures."""


def fingerprint_definition(criterion: Criterion) -> str:
    return fingerprint({name: value for name, value in criterion.options.items() if name not in _RUN_OPTIONS})


def pin_alignments(job: Job, store: Store) -> None:
    """Sets or clears the alignment of each judged metric, as `job.alignment` asks."""
    if job.alignment is None:
        return
    alignments = AlignmentStore(store.documents)
    scopes = [scope for scope in alignments.list_scopes() if scope.active_version] if job.alignment else []
    if isinstance(job.alignment, str):
        scopes = _select_named_scopes(job, job.alignment, scopes)
    for suite in job.plan.suites:
        metrics, is_changed = job.metrics[suite.id], False
        for index, (metric, info) in enumerate(zip(metrics, suite.metrics, strict=False)):
            if not (isinstance(metric, JudgedMetric) and supports_guidelines(info)):
                continue
            candidates = [scope for scope in scopes if scope.metric == metric.key]
            alignment = _select_alignment(job, suite, metric, candidates, alignments) if candidates else None
            if alignment != metric.judge_model_options.alignment:
                # Metrics may share one options object, so it is copied.
                options = metric.judge_model_options.model_copy(update={"alignment": alignment})
                metrics[index], is_changed = metric.model_copy(update={"judge_model_options": options}), True
        if is_changed:
            suite.metrics[: len(metrics)] = describe_metrics(metrics, {m.name for m in suite.metrics if m.asked})
            suite.config.criteria = [to_criterion(metric) for metric in metrics]
    job.plan.notes = list(dict.fromkeys(job.plan.notes))


def load_training_keys(plan: Plan, store: Store) -> dict[str, set[str]]:
    """Returns, by metric name, the keys of the answers that the plan's pinned guidelines were learned from."""
    alignments = AlignmentStore(store.documents)
    training_keys: dict[str, set[str]] = {}
    for criterion in (criterion for suite in plan.suites for criterion in suite.config.criteria or ()):
        if pinned := (criterion.options.get("judge_model_options") or {}).get("alignment"):
            for version in alignments.list_versions(alignments.get_scope(pinned["agent"], pinned["metric"])):
                if version.alignment.version == pinned.get("version"):
                    training_keys.setdefault(criterion.name, set()).update(version.training_keys)
    return training_keys


def _select_named_scopes(job: Job, agent: str, scopes: Sequence[AlignmentScope]) -> list[AlignmentScope]:
    selected = [scope for scope in scopes if scope.agent == agent]
    if not selected:
        hint = suggest_name(agent, [scope.agent for scope in scopes])
        raise InputError(
            Message(t"No guidelines are active for the agent {agent!r}.{hint} See `shinsa guidelines list`.")
        )
    judged_names = {info.name for suite in job.plan.suites for info in suite.metrics if info.judge}
    if not any(scope.metric in judged_names for scope in selected):
        names = ", ".join(scope.metric for scope in selected)
        raise InputError(
            Message(t"The guidelines of agent {agent!r} are for {names}, which no judge scores in this run.")
        )
    return selected


def _select_alignment(
    job: Job, suite: SuitePlan, metric: Metric, scopes: Sequence[AlignmentScope], alignments: AlignmentStore
) -> Alignment | None:
    """Returns the active alignment of the one scope that matches, and notes the decision in the plan."""
    notes = job.plan.notes
    cases = [entry.attempt.case for entry in job.entries if entry.suite == suite.id]
    answer_keys = set() if job.agent else {compute_answer_key(case) for case in cases}
    versions = {scope.agent: alignments.get_version(scope, scope.active_version or 0) for scope in scopes}
    overlap_counts = {name: len(answer_keys.intersection(version.training_keys)) for name, version in versions.items()}
    matches = [
        (scope, reason)
        for scope in scopes
        if (reason := _explain_scope_match(job, suite, cases, scope, overlap_counts[scope.agent]))
    ]
    column_values: list[str] = []
    if not matches and not job.agent:
        matches, column_values = _match_some_rows(cases, scopes)
    if len(matches) != 1:
        cause = (
            Message("several agents match")
            if matches
            else Message("these answers are not known to be from the same agent")
        )
        notes.append(
            Message(
                t"{metric.key} uses no reviewers' guidelines, because {cause}. To use those of "
                t"{' or '.join(map(repr, versions))}, pass --alignment NAME."
            )
        )
        return None
    [(scope, reason)] = matches
    definitions = scope.metric_definitions
    if job.alignment is True and definitions and fingerprint_definition(to_criterion(metric)) not in definitions:
        notes.append(
            Message(
                t"{metric.key} uses no reviewers' guidelines, because its options differ from those in the labelled "
                t"run. To use them, pass --alignment {scope.agent}."
            )
        )
        return None
    notes.append(
        Message(
            t"{metric.key} uses version {scope.active_version} of the reviewers' guidelines for {scope.agent!r}, "
            t"because {reason}. `shinsa guidelines show {metric.key}` prints them, and --no-alignment leaves them out."
        )
    )
    if overlap_count := overlap_counts[scope.agent]:
        notes.append(
            Message(
                t"The guidelines for {metric.key} were learned from {overlap_count} of these answers, so `calibrate` "
                t"and `audit` leave those out."
            )
        )
    return versions[scope.agent].alignment.model_copy(update={"agent_column_values": column_values})


def _list_scope_keys(scope: AlignmentScope) -> list[str]:
    """Rows whose `agent` column has the scope's name match it, even if it was imported and never learned from them."""
    return [*scope.agent_keys, f"column:{scope.agent}"]


def _match_some_rows(
    cases: Sequence[Case], scopes: Sequence[AlignmentScope]
) -> tuple[list[tuple[AlignmentScope, str]], list[str]]:
    """For data that mixes agents, returns each scope that matches some rows, and those rows' `agent` values."""
    agent_names = sorted(set(map(get_agent_column, cases)))
    matches: list[tuple[AlignmentScope, str]] = []
    matching_names: list[str] = []
    for scope in scopes:
        if names := [name for name in agent_names if f"column:{name}" in _list_scope_keys(scope)]:
            matches.append((scope, Message(t"some rows have the `agent` {', '.join(names)}; other rows get none")))
            matching_names += names
    return matches, matching_names


def _explain_scope_match(
    job: Job, suite: SuitePlan, cases: Sequence[Case], scope: AlignmentScope, overlap_count: int
) -> str | None:
    if isinstance(job.alignment, str):
        return Message("they were requested by name")
    if reason := explain_match(job.plan, suite, cases, _list_scope_keys(scope)):
        return reason
    return Message("the labelled answers are among these") if overlap_count and all(map(is_anonymous, cases)) else None

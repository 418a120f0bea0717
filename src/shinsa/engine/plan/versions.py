"""Records the versions of a run's agent, metrics and judges, and refuses to continue the run with other ones."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from shinsa.core import InputError, Message, RunRecord, Status, SuitePlan
from shinsa.core.run import JudgeVersion
from shinsa.engine.plan.job import Job, describe_metrics
from shinsa.engine.plan.source_digests import (
    compute_file_digests,
    compute_setting_digests,
    compute_short_digest,
    compute_variable_digests,
    find_entry_files,
)
from shinsa.judge.sampler_versions import (
    compute_spec_key,
    format_judge,
    format_judge_change,
    format_listing_change,
    get_stored_listing_key,
    resolve_judge_version,
)
from shinsa.metrics.base import Metric
from shinsa.metrics.criteria import to_criterion
from shinsa.models.pool import ModelPool
from shinsa.report.messages import format_examples
from shinsa.store import Store


def pin_versions(job: Job, run: RunRecord, store: Store) -> None:
    """Records the current versions in the plan. Raises InputError if a stored answer or score has another version."""
    _pin_agent(job, run)
    _pin_metrics(job, run)
    _pin_judges(job, run, store)
    if job.outdated_metric_names:
        drop_scores(job, run, store, job.outdated_metric_names)


def list_judged_metric_names(job: Job) -> set[str]:
    return {metric.key for metrics in job.metrics.values() for metric in metrics if metric.list_required_judges()}


def drop_scores(job: Job, run: RunRecord, store: Store, metric_names: Collection[str]) -> None:
    """Removes scores from the job and the store, so that an interruption cannot leave them beside their successors."""
    entries = [entry for entry in job.entries if not entry.attempt.scores.keys().isdisjoint(metric_names)]
    for entry in entries:
        entry.attempt.scores = {name: s for name, s in entry.attempt.scores.items() if name not in metric_names}
    store.runs.save_scores(run.id, entries, [])


def _list_changes(recorded: Mapping[str, str], current: Mapping[str, str], directory: str) -> list[str]:
    """Returns the names of the changed entries. A new file is no change, since no recorded code can depend on it."""
    names = [*recorded, *(name for name in current if name not in recorded and not Path(name).is_absolute())]
    return [name.removeprefix(f"{directory}/") for name in names if recorded.get(name) != current.get(name)]


def _pin_agent(job: Job, run: RunRecord) -> None:
    plan, agent = job.plan, job.agent
    if agent is None:
        return
    digests = {"its name": agent.name}
    if deployment_id := getattr(agent, "deployment_id", None):
        digests["its deployment"] = deployment_id
    if connection := getattr(agent, "connection", None):
        digests["its address"] = compute_short_digest(connection.url, run.id)
    if agent.directory:
        digests |= compute_setting_digests(agent.directory, run.id)
        if agent.reference:
            files = compute_file_digests(find_entry_files(agent.reference, job.search_paths), Path(plan.directory))
            digests |= files | compute_variable_digests(files, run.id)
    answered_count = sum(entry.answered for entry in job.entries)
    if plan.agent_digests is None or not answered_count:
        plan.agent_digests = digests
    elif answered_count < len(job.entries) and (changes := _list_changes(plan.agent_digests, digests, plan.directory)):
        raise InputError(
            Message(
                t"The agent changed since run {run.id} started: {format_examples(changes)}. A run never mixes two "
                t"versions' answers. Undo the change and resume, or start a new run with `shinsa eval`."
            )
        )


def _has_scores(job: Job, metric_names: Collection[str]) -> bool:
    return any(
        name in metric_names and (score.status is not Status.ERROR or any(not v.error for v in score.verdicts))
        for entry in job.entries
        for name, score in entry.attempt.scores.items()
    )


def _compute_metric_digests(job: Job, metric: Metric) -> dict[str, str]:
    function = to_criterion(metric).function
    return (
        compute_file_digests(find_entry_files(function, job.search_paths), Path(job.plan.directory)) if function else {}
    )


def _iter_metric_changes(
    job: Job, suite: SuitePlan, digests: Mapping[str, Mapping[str, str]]
) -> Iterator[tuple[str, str]]:
    """Updates the suite's metric descriptions, and yields the name of each changed metric with what changed."""
    infos = describe_metrics(job.metrics[suite.id], {info.name for info in suite.metrics if info.asked})
    for index, (recorded, current) in enumerate(zip(suite.metrics, infos, strict=False)):
        name = current.name
        changes = _list_changes(job.plan.metric_digests.get(name, {}), digests[name], job.plan.directory)
        if recorded.threshold != current.threshold:
            changes.append(Message(t"its threshold, from {recorded.threshold} to {current.threshold}"))
        if recorded.version != current.version and not changes:
            changes.append(Message(t"its version, from {recorded.version} to {current.version}"))
        if changes:
            suite.metrics[index] = current
            yield name, format_examples(changes)


def _pin_metrics(job: Job, run: RunRecord) -> None:
    metrics = {metric.key: metric for suite_metrics in job.metrics.values() for metric in suite_metrics}
    digests = {name: _compute_metric_digests(job, metric) for name, metric in metrics.items()}
    for suite in job.plan.suites:
        for name, changes in _iter_metric_changes(job, suite, digests):
            if name not in job.outdated_metric_names and _has_scores(job, [name]):
                raise InputError(
                    Message(
                        t"The metric {name} changed since run {run.id} started: {changes}. A run never mixes two "
                        t"versions' scores. Undo the change and resume, or score the stored answers in a new run: "
                        t"shinsa score {run.id}"
                    )
                )
    job.plan.metric_digests = {name: files for name, files in digests.items() if files}


def _pin_judges(job: Job, run: RunRecord, store: Store) -> None:
    plan, models = job.plan, ModelPool()
    judges = [
        (options.build_model_spec(), metric.key)
        for metrics in job.metrics.values()
        for metric in metrics
        for options in metric.list_required_judges()
    ]
    served_models = store.judge_cache.list_served_models() if judges else {}
    versions: dict[str, JudgeVersion] = {}
    for spec, metric_name in judges:
        key, current = compute_spec_key(spec), resolve_judge_version(spec, models)
        if plan.judges is None and plan.batch and store.judge_cache.get_batch_lines(run.id):
            current.identity = [spec.name, spec.settings]  # The key of batch results in a plan without `judges`.
        recorded = (plan.judges or {}).get(key)
        if recorded is None:
            versions[key] = current
            continue
        if plan.batch:  # No server is called, so the environment may differ from that of the export.
            current.address, current.identity = recorded.address, recorded.identity
        # A run that was killed has its served models only in its spend.
        spent_models = [name for entry in run.spend if entry.model == spec.name for name in entry.served_models]
        recorded.served_model = recorded.served_model or (None if plan.batch else next(iter(spent_models), None))
        record = served_models.get(format_judge(current))
        change: str | None = None
        if current.address != recorded.address:
            change = Message(t"its address is {current.address}, not {recorded.address}")
        elif record and recorded.served_model not in (None, record.latest) and (plan.batch or job.accepts_new_judge):
            change = Message(t"its replies are from {record.latest}, not {recorded.served_model}")
        elif (
            not plan.batch
            and recorded.listing_key not in (None, get_stored_listing_key(current, served_models))
            and (job.accepts_new_judge or not _has_scores(job, list_judged_metric_names(job)))
        ):
            change = format_listing_change(current)
        if change and not job.accepts_new_judge and _has_scores(job, list_judged_metric_names(job)):
            raise InputError(format_judge_change(run.id, recorded, change))
        if change:
            job.outdated_metric_names.add(metric_name)
        versions[key] = current if change else recorded
    plan.judges = versions

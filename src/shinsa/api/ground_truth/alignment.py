"""`shinsa.align_judge`."""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from shinsa.agents.source_files import read_agent_variables
from shinsa.alignment.guideline_writer import PURPOSE
from shinsa.alignment.labelled_answers import LabelledAnswer, collect_labelled_answers
from shinsa.alignment.report import format_cost, format_metric_alignment
from shinsa.alignment.validation import GuidelineLearner, MetricAlignment
from shinsa.api.ground_truth.labels import resolve_reviewer
from shinsa.api.inputs import PathLike
from shinsa.api.resources import open_resources
from shinsa.api.run import Run
from shinsa.api.sync import make_sync, run_blocking
from shinsa.core import Criterion, InputError, Message, RunRecord, Spend, suggest_name
from shinsa.core.alignment import AlignmentScope, AlignmentVersion
from shinsa.core.messages import to_plain_text
from shinsa.core.variables import use_variables
from shinsa.engine.concurrency import gather_or_cancel
from shinsa.engine.context import Resources, RunContext
from shinsa.engine.execution.batches import export_batch_round, store_batch_results
from shinsa.engine.execution.writer import RunWriter, wait_for_cleanup
from shinsa.engine.fingerprints import fingerprint
from shinsa.engine.guidelines import supports_guidelines
from shinsa.engine.label_loader import load_labels
from shinsa.engine.plan.agent_identity import explain_match, list_agent_keys, suggest_agent_name
from shinsa.engine.plan.alignments import fingerprint_definition
from shinsa.engine.settlement import WHOLE_CASE
from shinsa.judge.options import JudgeOptions
from shinsa.labels.review.labelled_run import Review
from shinsa.report.control_characters import escape_control_characters
from shinsa.report.cost import compute_total_cost
from shinsa.report.files import write_file
from shinsa.store import Store
from shinsa.store.evaluation.alignments import AlignmentStore

_OPTIONS_KIND = "alignment_options"
_GENERAL_METRICS = ("final_response_quality", "general_quality")


@dataclass(kw_only=True)
class AlignmentReport:
    """The result of `align_judge`. `metrics` has the result for each metric."""

    run: str
    agent: str
    metrics: dict[str, MetricAlignment]
    spend: list[Spend]
    """The spend of every alignment on this run so far, so that it covers all batch rounds."""
    batch_files: list[Path] = field(default_factory=list)
    """The requests that are waiting for answers."""
    notes: list[str] = field(default_factory=list)

    @property
    def adopted(self) -> bool:
        """Whether a new version was adopted for any metric."""
        return any(result.status == "adopted" for result in self.metrics.values())

    @property
    def complete(self) -> bool:
        """False while a metric waits for batch results, or after a judge error."""
        return not any(result.status in ("waiting", "error") for result in self.metrics.values())

    def __str__(self) -> str:
        lines = [line for name, result in self.metrics.items() for line in format_metric_alignment(name, result)]
        return escape_control_characters("\n".join([*lines, *self.notes, format_cost(self.spend)]))

    def show(self) -> None:
        print(self)

    def to_dict(self) -> dict[str, Any]:
        """Returns what `--json` writes."""
        total = compute_total_cost(self.spend)
        metrics = {
            name: asdict(result) | {"alignment": result.alignment and result.alignment.model_dump()}
            for name, result in self.metrics.items()
        }
        return {
            "run": self.run,
            "agent": self.agent,
            "adopted": self.adopted,
            "complete": self.complete,
            "metrics": metrics,
            "calls": total.calls,
            "cost": total.known_cost,
            "batch_files": [str(path) for path in self.batch_files],
            "notes": self.notes,
        }

    def save(self, *, json: PathLike) -> None:
        write_file(json, [msgspec.json.format(msgspec.json.encode(self.to_dict(), enc_hook=to_plain_text)), b"\n"])


@dataclass(kw_only=True)
class _AlignmentOptions:
    """The arguments that must stay the same in every batch round."""

    metrics: list[str]
    agent: str | None
    seed: int
    batch_directory: str | None


async def align_judge_async(
    run: Run | str = "last",
    metrics: str | Sequence[str] = (),
    *,
    agent: str | None = None,
    seed: int | None = None,
    max_cost: float | None = None,
    batch: PathLike | bool | None = None,
    batch_results: PathLike | Sequence[PathLike] = (),
) -> AlignmentReport:
    """Learns guidelines for the run's judge from reviewers' labels and notes.

    Each judged metric that has labels, or each of `metrics`, is cross-validated: agreement before and after is measured
    on labels that the guidelines were not written from. Guidelines with a significant gain are stored as a
    new version, which later runs of this agent use for this metric. `agent` is the name to store them under, and
    `seed` selects the folds. `max_cost` is the budget in US dollars.

    With `batch`, a directory, requests are written to files and the report is not `complete`. Call again with
    `batch_results` until it is; the other arguments are remembered. A run that was judged through batch files is
    aligned through them too, unless `batch=False`. Raises InputError if no judged metric has a label.
    """
    result_paths = (
        [Path(batch_results)] if isinstance(batch_results, str | os.PathLike) else [*map(Path, batch_results)]
    )
    async with open_resources() as resources:
        store = resources.store
        record = await run_blocking(store.runs.load, run.id if isinstance(run, Run) else run)
        if record.state != "finished":
            raise InputError(
                Message(t"Run {record.id} has not finished. Continue it with `shinsa resume {record.id}` first.")
            )
        saved_options = await store.submit(store.documents.find, _OPTIONS_KIND, record.id) if result_paths else None
        options = _AlignmentOptions(
            **saved_options or {"metrics": [], "agent": None, "seed": 0, "batch_directory": record.plan.batch}
        )
        options.metrics = ([metrics] if isinstance(metrics, str) else list(metrics)) or options.metrics
        options.agent = (agent or "").strip() or options.agent
        options.seed = options.seed if seed is None else seed
        if batch is True:
            raise InputError(Message("batch must be a directory, False or None, not True."))
        if batch is not None:
            options.batch_directory = str(Path(batch).resolve()) if batch else None
        run_lock = ExitStack()
        try:
            await store.submit(run_lock.enter_context, store.runs.claim(record.id))
            with use_variables(read_agent_variables(record.plan.agent)):
                notes = await run_blocking(store_batch_results, store, record, result_paths)
                report = await _align_run(resources, record, options, max_cost)
        finally:
            await wait_for_cleanup(store.submit(run_lock.close))
        report.notes[:0] = notes
        return report


align_judge = make_sync(align_judge_async)


async def _align_run(
    resources: Resources, run: RunRecord, options: _AlignmentOptions, max_cost: float | None
) -> AlignmentReport:
    store = resources.store
    review = Review(run, await store.submit(load_labels, store))
    alignments = AlignmentStore(store.documents)
    names = _select_metrics(review, options.metrics)
    agent = options.agent or await store.submit(_resolve_agent_name, run, alignments)
    writer = RunWriter(store, run.id)
    async with RunContext(
        resources,
        run.id,
        max_cost=max_cost,
        on_spend=writer.add_spend,
        batch=options.batch_directory is not None,
        use_cache=run.plan.use_cache,
    ) as context:
        scopes = [await store.submit(alignments.get_scope, agent, name) for name in names]
        results = await gather_or_cancel(_align_metric(review, scope, store, context, options) for scope in scopes)
    await writer.flush()
    spend = [entry for entry in await store.submit(store.runs.get_spend, run.id) if entry.purpose == PURPOSE]
    report = AlignmentReport(run=run.id, agent=agent, metrics=dict(zip(names, results, strict=True)), spend=spend)
    if options.batch_directory and (pending := context.sampler.pending):
        await store.submit(store.documents.attach, run.id, {(_OPTIONS_KIND, run.id): asdict(options)})
        directory = Path(options.batch_directory)
        report.batch_files, instructions = await store.submit(
            export_batch_round, store, run.id, directory, pending, command="align"
        )
        report.notes.append(instructions)
    return report


async def _align_metric(
    review: Review, scope: AlignmentScope, store: Store, context: RunContext, options: _AlignmentOptions
) -> MetricAlignment:
    run, alignments = review.run, AlignmentStore(store.documents)
    use_case_labels = scope.metric in _select_case_label_metrics(run, options.metrics)
    answers = collect_labelled_answers(review, scope.metric, use_case_labels=use_case_labels)
    active = await store.submit(alignments.get_active_version, scope)
    label_fingerprint = fingerprint(
        [[answer.key, [[label.value, label.note] for label in answer.labels]] for answer in answers]
    )
    if active and active.label_fingerprint == label_fingerprint:
        message = f"Version {scope.active_version} is active, and was learned from these same labels."
        return MetricAlignment(
            status="up_to_date", message=message, label_count=len(answers), alignment=active.alignment
        )
    criteria = {
        suite.id: criterion
        for suite in run.plan.suites
        for criterion in suite.config.criteria or ()
        if criterion.name == scope.metric and any(answer.suite == suite.id for answer in answers)
    }
    judge_specs = {suite: _read_judge_options(criterion).build_judge_spec() for suite, criterion in criteria.items()}
    learner = GuidelineLearner(
        context=context,
        agent=scope.agent,
        judge_specs=judge_specs,
        current=active.alignment if active else None,
        seed=options.seed,
    )
    result = await learner.learn_guidelines(answers)
    if result.status == "adopted" and result.alignment and result.validation:
        scope.agent_keys = sorted({*scope.agent_keys, *_list_labelled_agent_keys(run, answers)})
        scope.metric_definitions = sorted({*scope.metric_definitions, *map(fingerprint_definition, criteria.values())})
        version = AlignmentVersion(
            alignment=result.alignment,
            origin="learned",
            source=run.id,
            author=resolve_reviewer(),
            created=time.time(),
            training_keys=sorted({*(active.training_keys if active else ()), *(answer.key for answer in answers)}),
            label_fingerprint=label_fingerprint,
            validation=asdict(result.validation),
        )
        await store.submit(alignments.add_version, scope, version)
        result.alignment = version.alignment
        result.message = f"Adopted as version {scope.active_version} for {scope.agent!r}. Its later runs use it."
    return result


def _read_judge_options(criterion: Criterion) -> JudgeOptions:
    return JudgeOptions.parse(criterion.options.get("judge_model_options", {}), criterion.name)


def _list_labelled_agent_keys(run: RunRecord, answers: Sequence[LabelledAnswer]) -> list[str]:
    """Returns the keys from all cases, labelled or not, of each suite that has one of `answers`."""
    labelled_suites = {answer.suite for answer in answers}
    return [
        key
        for suite in run.plan.suites
        if suite.id in labelled_suites
        for key in list_agent_keys(run.plan, suite, [result.case for result in run.results if result.suite == suite.id])
    ]


def _select_metrics(review: Review, requested: Sequence[str]) -> list[str]:
    run_id = review.run.id
    metrics_by_name = review.metrics
    for name in requested:
        if name not in metrics_by_name:
            raise InputError(Message(t"Run {run_id} has no metric {name!r}.{suggest_name(name, metrics_by_name)}"))
        if not supports_guidelines(metrics_by_name[name]):
            raise InputError(Message(t"No judge scored {name} in run {run_id}, so it cannot be aligned."))
    labelled = {label.metric for label in review.labels}
    if WHOLE_CASE in labelled:
        labelled.update(_select_case_label_metrics(review.run, requested))
    judged = [name for name, info in metrics_by_name.items() if supports_guidelines(info)]
    if not judged:
        raise InputError(Message(t"No judge scored run {run_id}. Score it with --judge MODEL, and align that run."))
    if not labelled.intersection(requested or judged):
        raise InputError(
            Message(
                t"Run {run_id} has no labels on {', '.join(requested or judged)}. Add about 30 with `shinsa labels "
                t"queue` and `shinsa labels import`."
            )
        )
    return list(dict.fromkeys(requested)) or [name for name in judged if name in labelled]


def _select_case_label_metrics(run: RunRecord, requested: Sequence[str]) -> list[str]:
    """Returns the metrics that learn from labels on whole cases: those requested, or else the most general one."""
    judged = [name for name, info in run.metrics.items() if supports_guidelines(info)]
    return list(requested) or ([name for name in _GENERAL_METRICS if name in judged] or judged)[:1]


def _resolve_agent_name(run: RunRecord, alignments: AlignmentStore) -> str:
    """Returns the name under which this agent already has guidelines, or else an unused name."""
    scopes = alignments.list_scopes()
    suite = run.plan.suites[0]
    pinned = (_read_judge_options(criterion).alignment for criterion in suite.config.criteria or ())
    if name := next((alignment.agent for alignment in pinned if alignment), None):
        return name
    cases = [result.case for result in run.results if result.suite == suite.id]
    for scope in scopes:
        is_source = any(version.source == run.id for version in alignments.list_versions(scope))
        if is_source or explain_match(run.plan, suite, cases, scope.agent_keys):
            return scope.agent
    used_names = {scope.agent for scope in scopes}
    name = base_name = suggest_agent_name(run.plan, cases)
    suffix = 1
    while name in used_names:
        suffix += 1
        name = f"{base_name}-{suffix}"
    return name

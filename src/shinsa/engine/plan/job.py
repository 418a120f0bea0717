"""Builds a job from suites and options, and reports every input error that is detectable before the run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from msgspec.structs import replace

from shinsa.agents.base import Agent
from shinsa.core import (
    Attempt,
    Case,
    Config,
    InputError,
    Message,
    MetricInfo,
    ModelSpec,
    Plan,
    Repeats,
    Simulator,
    Suite,
    SuitePlan,
)
from shinsa.core.extras import require_extra
from shinsa.engine.options import RunOptions
from shinsa.engine.plan.selection import Selection, assign_judges, select_metrics
from shinsa.engine.repeats.aggregation import check_repeats, describe_repeat_metrics
from shinsa.judge.options import ADK_JUDGE_MODEL
from shinsa.media.conditions import CONDITIONS
from shinsa.metrics.base import Metric
from shinsa.metrics.criteria import describe_metric, to_criterion
from shinsa.metrics.registry import METRICS
from shinsa.models.pool import ModelPool
from shinsa.models.secrets import conceal_simulator_secrets
from shinsa.store.evaluation.runs import AttemptEntry

MAX_REPEATS = 1000
AGENT_PARALLELISM = 4
"""The default number of cases that the agent runs concurrently, as in ADK. The judge has a separate limit."""


@dataclass
class Job:
    """A plan with its attempts, metrics and agent. `plan_job` builds a new one, and `rebuild_job` a stored one."""

    plan: Plan
    entries: list[AttemptEntry]
    metrics: dict[str, list[Metric]]
    """By suite."""
    agent: Agent | None
    name: str | None = None
    use_corrections: bool = False
    """Whether reviewers' corrected references replace those in the data."""
    executor: str = "local"
    """The executor's name. It is not stored in the plan, since it does not affect results."""
    alignment: bool | str | None = None
    """As in RunOptions. None keeps the alignments that the plan has pinned."""
    accepts_new_judge: bool = False
    """Whether a resumed run's judged scores are computed again if the judge has changed. Otherwise that is an error."""
    outdated_metric_names: set[str] = field(default_factory=set)
    """The metrics whose stored scores are dropped before the run resumes."""

    @cached_property
    def search_paths(self) -> list[Path]:
        """The directories from which custom functions are imported."""
        return [Path(directory) for directory in (self.plan.directory, *self.plan.search)]

    @property
    def parallelism(self) -> int:
        configured = min(suite.config.parallelism or AGENT_PARALLELISM for suite in self.plan.suites)
        return min(configured, (self.agent and self.agent.max_parallel) or configured)

    def list_model_specs(self) -> list[ModelSpec]:
        """Returns the models that the job will call."""
        judges = [
            options.build_model_spec()
            for metrics in self.metrics.values()
            for m in metrics
            for options in m.list_required_judges()
        ]
        simulators = [suite.config.simulator for suite in self.plan.suites] if self.agent else []
        simulator_models = [simulator.model for simulator in simulators if simulator and simulator.model]
        return simulator_models if self.plan.batch else judges + simulator_models

    def check_models(self) -> None:
        models = ModelPool(max_cost=self.plan.max_cost)
        for spec in self.list_model_specs():
            models.get(spec).check()


def plan_job(suites: Sequence[Suite], agent: Agent | None, options: RunOptions) -> Job:
    """Builds a job without calling the agent, a model or the store. Raises InputError for invalid input."""
    if not suites or not all(suite.cases for suite in suites):
        raise InputError(Message("There are no cases, so nothing would be evaluated."))
    if options.name in ("", "last"):
        raise InputError(Message(t"A run cannot be named {options.name!r}."))
    configs = [options.config or suite.config or Config() for suite in suites]
    plan = Plan([], directory=str(Path.cwd()), version=version("shinsa"), max_cost=options.max_cost)
    plan.use_cache = options.use_cache
    plan.fresh_rubrics, plan.share_rubrics = options.fresh_rubrics, options.share_rubrics
    plan.timeout = options.timeout
    plan.batch = str(options.batch.resolve()) if options.batch else None
    if agent:
        plan.agent, plan.agent_name, plan.agent_options = agent.reference, agent.name, dict(options.agent_options)
    directories = [*(Path(config.source).parent for config in configs if config.source), agent and agent.directory]
    plan.search = list(dict.fromkeys(str(directory) for directory in directories if directory))
    job = Job(plan, [], {}, agent=agent, name=options.name, executor=options.executor, alignment=options.alignment)
    job.use_corrections = options.use_corrections and not options.answers_only
    for suite, config in zip(suites, configs, strict=True):
        _add_suite(job, suite, config, options)
    plan.notes = list(dict.fromkeys(plan.notes))
    return job


def _add_suite(job: Job, suite: Suite, config: Config, options: RunOptions) -> None:
    if config.step_format:
        # Each case stores the format, so that reports and the step editor read its answer as the metrics do.
        columns = {"step_format": {"path": config.step_format.path, "fields": config.step_format.fields}}
        suite = replace(suite, cases=[replace(case, columns=case.columns | columns) for case in suite.cases])
    selection = _select_suite_metrics(job, suite, config, options)
    assign_judges(selection.metrics, options.judge)
    require_extras(suite.cases, selection.metrics)
    check_cases(suite, selection.metrics, job.agent)

    cases_by_id: dict[str, list[Case]] = {}
    for case in suite.cases if job.agent else _mark_missing_responses(suite):
        cases_by_id.setdefault(case.id, []).append(case)
    repeats = config.repeats or Repeats()
    if job.agent:
        repeat_count = repeats.count if options.num_runs is None else options.num_runs
    else:
        repeat_count = max(map(len, cases_by_id.values()))
    if not 1 <= repeat_count <= MAX_REPEATS:
        raise InputError(Message(t"The number of runs of a case must be from 1 to {MAX_REPEATS}, not {repeat_count}."))
    repeats = replace(repeats, count=repeat_count)
    infos = describe_metrics(selection.metrics, selection.explicit_keys)
    check_repeats(repeats, infos, job.search_paths)
    infos += describe_repeat_metrics(repeats, repeat_count)

    resolved_config = replace(config, criteria=[to_criterion(metric) for metric in selection.metrics], repeats=repeats)
    resolved_config.parallelism = options.parallelism or config.parallelism
    needs_simulator = job.agent and any(case.scenario for case in suite.cases)
    resolved_config.simulator = (
        conceal_simulator_secrets(_resolve_simulator(config, options, selection.metrics)) if needs_simulator else None
    )
    job.plan.suites.append(SuitePlan(suite.id, resolved_config, infos, source=suite.source))
    job.plan.notes += [*suite.notes, *selection.notes]
    job.metrics[suite.id] = selection.metrics
    first_position = job.entries[-1].position + 1 if job.entries else 0
    for position, cases in enumerate(cases_by_id.values(), first_position):
        for repeat, case in enumerate(cases[:1] * repeat_count if job.agent else cases):
            entry = AttemptEntry(position, repeat, suite.id, attempt=Attempt(case), answered=job.agent is None)
            job.entries.append(entry)


def require_extras(cases: Sequence[Case], metrics: Sequence[Metric]) -> None:
    """Raises InputError if a metric or a video needs an extra that is not installed."""
    for metric in metrics:
        if extra := getattr(metric, "required_extra", None):
            require_extra(extra, Message(t"The metric {metric.key}"))
    # A local video is decoded for the judge, and to detect its conditions unless the case's tags name one.
    has_judge = any(metric.list_required_judges() for metric in metrics)
    for case in cases:
        for turn in case.turns:
            for media in turn.media:
                if media.is_video and media.digest and (has_judge or set(case.tags).isdisjoint(CONDITIONS)):
                    require_extra("video", Message(t"The video of case {case.id!r}"))
                    return


def _mark_missing_responses(suite: Suite) -> list[Case]:
    """Returns the cases, with `fault` set on each that has no response. An empty response can still be scored."""
    missing_flags = [not (c.error or c.fault) and any(turn.response is None for turn in c.turns) for c in suite.cases]
    if all(
        is_missing or (case.scenario and not case.turns)
        for case, is_missing in zip(suite.cases, missing_flags, strict=True)
    ):
        raise InputError(
            Message(
                t"{suite.source or suite.id}: there are no responses to score. Run an agent first, with `shinsa eval` "
                t"or shinsa.infer."
            )
        )
    message = Message("No response was recorded.")
    return [
        replace(case, fault=message) if is_missing else case
        for case, is_missing in zip(suite.cases, missing_flags, strict=True)
    ]


def describe_metrics(metrics: Sequence[Metric], explicit_keys: set[str]) -> list[MetricInfo]:
    """Returns each metric's MetricInfo. Raises InputError for a threshold above the metric's upper bound."""
    infos = [describe_metric(metric, is_explicit=metric.key in explicit_keys) for metric in metrics]
    for info in infos:
        if None not in (info.threshold, info.high) and not info.lower_is_better and info.threshold > info.high:  # type: ignore[operator]
            raise InputError(
                Message(t"{info.name} is at most {info.high:g}, so nothing could reach {info.threshold:g}.")
            )
    return infos


def _select_suite_metrics(job: Job, suite: Suite, config: Config, options: RunOptions) -> Selection:
    if options.answers_only:
        return Selection(
            [METRICS.get_plugin(name)() for name in METRICS.list_names("efficiency")], explicit_keys=set(), notes=[]
        )
    has_trace = job.agent is not None or any(
        turn.events or turn.duration is not None or turn.calls_implied for case in suite.cases for turn in case.turns
    )
    judge = options.judge if options.judge and options.judge.judge_model else None
    keep_config = options.config is not None
    return select_metrics(
        suite.cases,
        config,
        options.metrics,
        keep_config=keep_config,
        judge=judge,
        has_trace=has_trace,
        search=job.search_paths,
    )


def check_cases(suite: Suite, metrics: Sequence[Metric], agent: Agent | None) -> None:
    checks = [metric.validate_case for metric in metrics if type(metric).validate_case is not Metric.validate_case]
    for case in suite.cases:
        try:
            if agent:
                agent.validate_case(case)
            for check in checks:
                check(case)
        except InputError as error:
            prefix = "" if str(error).startswith(f"Case {case.id!r}") else Message(t"case {case.id!r}: ")
            raise InputError(Message(t"{suite.source or suite.id}: {prefix}{error}")) from None


def _resolve_simulator(config: Config, options: RunOptions, metrics: Sequence[Metric]) -> Simulator:
    simulator = config.simulator or Simulator()
    if simulator.model:
        return simulator
    judges = [options.judge, *(judge for metric in metrics for judge in metric.list_required_judges())]
    model = next(
        (judge.build_model_spec() for judge in judges if judge and judge.judge_model), ModelSpec(ADK_JUDGE_MODEL)
    )
    return replace(simulator, model=replace(model, settings=simulator.settings))

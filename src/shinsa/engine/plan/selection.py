"""Selects a suite's metrics and assigns their judges."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from shinsa.core import Case, Config, Criterion, InputError, Message, Rubric
from shinsa.core.errors import NoJudge
from shinsa.formats.steps import get_video, has_steps
from shinsa.judge.options import ADK_VOTE_COUNT, JudgeOptions
from shinsa.metrics.base import Metric, SeverityMetric
from shinsa.metrics.criteria import build_metric, parse_metric_flag
from shinsa.metrics.custom import metric as function_metric
from shinsa.metrics.registry import METRICS
from shinsa.metrics.rubrics.base import ADK_TYPES, AdkRubricMetric, RubricMetric

NO_JUDGE_DEFAULTS = ("answer_match", "effects_match", "evidence_check")
JUDGED_DEFAULTS = ("final_response_match", "final_response_quality", "tool_use_quality", "hallucination", "safety")
JUDGED_STEP_DEFAULTS = ("work_quality", "step_support")
_DEFAULT_OPTIONS = {"hallucination": {"needs_sources": True}}
_PORTABLE_SETTINGS = ("temperature", "top_p", "max_output_tokens")


@dataclass
class Selection:
    """A suite's metrics, with notes for the user."""

    metrics: list[Metric]
    explicit_keys: set[str]
    """The keys of the metrics that the user selected. The others are defaults."""
    notes: list[str]


def select_metrics(
    cases: Sequence[Case],
    config: Config,
    explicit_metrics: Sequence[object],
    *,
    keep_config: bool,
    judge: JudgeOptions | None,
    has_trace: bool,
    search: Sequence[Path],
) -> Selection:
    """`explicit_metrics` take their options from `config`. With `keep_config`, its other criteria are selected too."""
    criteria = {criterion.name: criterion for criterion in config.criteria or ()}
    selected: dict[str, Metric] = {}
    for item in explicit_metrics:
        metric = resolve_metric(item, criteria, search)
        if metric.key in selected:
            raise InputError(Message(t"Two metrics are named {metric.key!r}. Their scores could not be told apart."))
        selected[metric.key] = metric
    if keep_config or not explicit_metrics:
        selected = {
            name: selected.get(name) or build_metric(c, search, config.source) for name, c in criteria.items()
        } | selected
    explicit_keys = set(selected)
    if not selected:
        names = _list_default_names(cases, has_judge=judge is not None)
        selected = {name: _build_default_metric(name, has_judge=judge is not None) for name in names}
    for part in [part for metric in selected.values() for part in metric.list_submetrics()]:
        selected.setdefault(part.key, part)
    state_metrics = ["final_session_state"] if any(case.expected_state for case in cases) else []
    for name in (*state_metrics, *(METRICS.list_names("efficiency") if has_trace else ())):
        selected.setdefault(name, METRICS.get_plugin(name)())
    metrics = list(selected.values())
    _assign_untyped_rubrics(metrics)
    return Selection(metrics, explicit_keys, _describe_unused_rubrics(cases, metrics))


def _build_default_metric(name: str, *, has_judge: bool) -> Metric:
    metric_type, options = METRICS.get_plugin(name), _DEFAULT_OPTIONS.get(name, {})
    if has_judge and issubclass(metric_type, AdkRubricMetric):
        # At ADK's threshold of 0.8, four rubrics that are met would hide a material fault in a fifth.
        return metric_type(threshold=1.0, fail_on="material_fault")
    if has_judge and issubclass(metric_type, SeverityMetric):
        return metric_type(**options, fail_on="material_fault")
    return metric_type(**options)


def assign_judges(metrics: Sequence[Metric], judge: JudgeOptions | None) -> None:
    """Sets each metric's judge. Precedence: `judge`, the metric's own, another metric's, then ADK's default."""
    all_options = [options for metric in metrics for options in metric.list_judge_options()]
    if judge:
        for options in all_options:
            _override_options(options, judge)
    fallback_judge = next((options for options in all_options if options.judge_model), None)
    for metric in metrics:
        for options in metric.list_judge_options():
            if metric.default_judge and options.num_samples is None and not metric.allows_minor_faults:
                options.num_samples = ADK_VOTE_COUNT
            if options.judge_model:
                continue
            if fallback_judge:
                for field in ("judge_model", "base_url", "api_key_env", "price", "max_images"):
                    setattr(options, field, getattr(options, field) or getattr(fallback_judge, field))
            elif metric.default_judge:
                options.judge_model = metric.default_judge
            elif metric.list_required_judges():
                raise NoJudge(Message(t"{metric.key} needs a judge. Name one with --judge MODEL (in Python, judge=)."))


def _override_options(options: JudgeOptions, judge: JudgeOptions) -> None:
    old_model, new_model = options.judge_model, judge.judge_model
    if old_model and new_model and old_model != new_model:
        options.price = options.max_images = None
        if _get_provider(old_model) != _get_provider(new_model):
            # Another provider must get neither this provider's API key nor its base URL.
            options.base_url = options.api_key_env = None
            settings = options.judge_model_config or {}
            options.judge_model_config = {key: settings[key] for key in _PORTABLE_SETTINGS if key in settings} or None
    for field in judge.model_fields_set:
        setattr(options, field, getattr(judge, field))


def _get_provider(model: str) -> str:
    return model.replace("-", "/").partition("/")[0]


def resolve_metric(item: object, criteria: Mapping[str, Criterion] = {}, search: Sequence[Path] = ()) -> Metric:
    """Builds a metric from an instance, a class, a function, or `NAME=THRESHOLD` with its options in `criteria`."""
    if isinstance(item, str):
        flag = parse_metric_flag(item)
        if configured := criteria.get(flag.name):
            flag = Criterion(flag.name, configured.options | flag.options, flag.function or configured.function)
        return build_metric(flag, search)
    if isinstance(item, Metric):
        # The judge is assigned on a copy, so that the user's object can be reused with another judge.
        return item.model_copy(deep=bool(item.list_judge_options()))
    if isinstance(item, type) and issubclass(item, Metric):
        return item()
    if callable(item):
        return function_metric(item)
    raise InputError(Message(t"A metric is a name, one of shinsa.metrics or a function, not {item!r}."))


def _iter_rubrics(case: Case) -> Iterator[Rubric]:
    yield from case.rubrics
    for turn in case.turns:
        yield from turn.rubrics


def _list_default_names(cases: Sequence[Case], *, has_judge: bool) -> list[str]:
    """Cases with timed steps get step metrics only: text metrics would treat their times and JSON as claims."""
    step_flags = [has_steps(case) for case in cases]
    has_text_cases = not all(step_flags) or not cases
    has_step_cases = any(step_flags)
    has_video = has_step_cases or any(map(get_video, cases))  # Corrections may add reference steps.
    names = list(NO_JUDGE_DEFAULTS) if has_text_cases else []
    if has_video:
        names += METRICS.list_names("steps")
    if not has_judge:
        return names
    if has_text_cases:
        names += JUDGED_DEFAULTS
    if has_step_cases:
        names += JUDGED_STEP_DEFAULTS
    types = {(rubric.type or "").upper() for case in cases for rubric in _iter_rubrics(case) if not rubric.group}
    if types - set(ADK_TYPES):
        types.add(ADK_TYPES[0])
    rubric_metric_names = [
        name for name, kind in zip(METRICS.list_names("rubrics"), ADK_TYPES, strict=True) if kind in types
    ]
    return names + rubric_metric_names


def _assign_untyped_rubrics(metrics: Sequence[Metric]) -> None:
    unassigned = [m for m in metrics if isinstance(m, AdkRubricMetric) and m.untyped_rubrics is None]
    for metric in sorted(unassigned, key=lambda metric: ADK_TYPES.index(metric.rubric_type))[1:]:
        metric.untyped_rubrics = False


def _describe_unused_rubrics(cases: Sequence[Case], metrics: Sequence[Metric]) -> list[str]:
    rubric_metrics = [metric for metric in metrics if isinstance(metric, RubricMetric)]
    unused = [
        (case, r)
        for case in cases
        for r in _iter_rubrics(case)
        if not any(metric.accepts_rubric(r) for metric in rubric_metrics)
    ]
    if not unused:
        return []
    case, rubric = unused[0]
    return [
        Message(
            t"{len(unused)} rubric(s) in the data, such as {rubric.id!r} of case {case.id!r}, were not checked, "
            t"because no metric of this run takes them. final_response_reference_free takes them all."
        )
    ]

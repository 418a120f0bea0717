"""Converts between metrics and criteria, which name them in configs and stored runs."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from pydantic.alias_generators import to_snake

from shinsa.core import Criterion, InputError, Message, MetricInfo, suggest_name, to_json, to_json_value
from shinsa.formats.imports import get_import_path
from shinsa.judge import requests
from shinsa.metrics import custom
from shinsa.metrics.base import Metric
from shinsa.metrics.judged.user_defined import Judged
from shinsa.metrics.registry import METRICS

_UNVERSIONED_OPTIONS = {"threshold", "judge_model_options"}


def parse_metric_flag(text: str) -> Criterion:
    """Reads `NAME` or `NAME=THRESHOLD`, where NAME may be the path of a function."""
    name, equals, threshold = (part.strip() for part in text.partition("="))
    try:
        options = {"threshold": float(threshold)} if equals else {}
    except ValueError:
        _reject_inline_option(name)
        raise InputError(Message(t"The threshold in {text!r} is not a number.")) from None
    if ":" in name:
        return Criterion(name.rpartition(":")[2], options, name)
    return Criterion(name, options)


def _reject_inline_option(path: str) -> None:
    """Raises InputError if `path` is `METRIC:OPTION`, which has the same form as `module:function`."""
    name, colon, option = path.partition(":")
    if colon and name in METRICS:
        raise InputError(
            Message(
                t"{path}: a metric's options go in a config file. Save "
                t'{{"criteria": {{"{name}": {{"{option}": VALUE}}}}}} as config.json, and pass --config config.json.'
            )
        ) from None


def build_metric(criterion: Criterion, search: Sequence[Path], source: str | None = None) -> Metric:
    name, options = criterion.name, criterion.options
    location = f"{source}: criteria.{name}" if source else name
    if criterion.function:
        try:
            return custom.load_from_path(name, criterion.function, options, search)
        except InputError as error:
            # The import is tried first, because a user's module may have the same name as a metric.
            cause = error.__cause__ and error.__cause__.__context__
            if isinstance(cause, ModuleNotFoundError) and criterion.function.startswith(f"{cause.name}:"):
                _reject_inline_option(criterion.function)
            raise
    if name in METRICS:
        metric_class = METRICS.get_plugin(name)
        if issubclass(metric_class, custom.UserMetric):
            return custom.build_plugin_metric(metric_class, options)
        # ADK allows this option, switched off, on every criterion.
        retained_options = {
            k: v for k, v in options.items() if v or to_snake(k) != "include_intermediate_responses_in_final"
        }
        return metric_class.parse(retained_options, location)
    if {to_snake(key) for key in options} & {"prompt_template", "criteria"}:
        return Judged.parse({**options, "name": name}, location)
    if registered := custom.load_from_adk_registry(name, options, search):
        return registered
    raise InputError(
        Message(
            t"{source + ': ' if source else ''}Unknown metric {name!r}.{suggest_name(name, METRICS.list_names())} "
            t"`shinsa metrics` lists them."
        )
    )


def to_criterion(metric: Metric) -> Criterion:
    """Returns the criterion from which the metric can be rebuilt."""
    function = getattr(metric, "function", None)
    metric_class = type(metric)
    # A registered metric is found again by its name, even after its package has moved the class.
    if not METRICS.is_loaded(metric.name, metric_class) and not metric_class.__module__.startswith("shinsa."):
        function = get_import_path(metric_class)
    return Criterion(metric.key, _dump_options(metric) | {"threshold": metric.threshold}, function)


def describe_metric(metric: Metric, *, is_explicit: bool) -> MetricInfo:
    judges = metric.list_required_judges()
    definition = {key: value for key, value in _dump_options(metric).items() if key not in _UNVERSIONED_OPTIONS}
    judge_settings = [(judge.num_samples, judge.judge_model_config, requests.VERSION) for judge in judges]
    version = f"{metric.version}-{hashlib.sha256(to_json([definition, judge_settings]).encode()).hexdigest()[:8]}"
    if judges and (alignment := judges[0].alignment):
        digest = hashlib.sha256(to_json(alignment.model_dump()).encode()).hexdigest()[:8]
        version += f"+guidelines.{alignment.version}.{digest}"
    return replace(describe_scale(metric), description=metric.description, version=version, asked=is_explicit)


def describe_scale(metric: Metric) -> MetricInfo:
    """Returns the fields that interpret a value. Unlike `describe_metric`, it is cheap enough to call for each case."""
    judges = metric.list_required_judges()
    low, high = metric.bounds
    return MetricInfo(
        metric.key,
        threshold=metric.threshold,
        low=low,
        high=high,
        lower_is_better=metric.lower_is_better,
        unit=metric.unit,
        judge=judges[0].judge_model if judges else None,
        compares_answers=metric.compares_answers,
        allows_minor_faults=metric.allows_minor_faults,
    )


def _dump_options(metric: Metric) -> dict[str, Any]:
    options: dict[str, Any] = to_json_value(metric.model_dump(exclude_defaults=True, exclude={"metric_name"}))
    return options

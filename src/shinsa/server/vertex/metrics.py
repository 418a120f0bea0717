"""Converts Vertex AI metric specifications to metrics, and selects each metric's rubric group."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from shinsa.core import Case, Criterion, InputError, Rubric, to_json
from shinsa.formats.fields import Fields, omit_none
from shinsa.judge.options import ADK_VOTE_COUNT
from shinsa.metrics.base import Metric
from shinsa.metrics.registry import METRICS
from shinsa.metrics.rubrics.adaptive import AdaptiveMetric
from shinsa.server.jobs.validation import build_code_error, build_validated_metric
from shinsa.server.vertex.templates import PREBUILT_METRICS, build_prebuilt_criterion, build_template_criterion
from shinsa.server.vertex.wire import build_unsupported_error, get_object, reject_fields

_VERSIONED_NAME = re.compile(r"(.+?)(?:_v([0-9]{1,3}))?")
_GENERATED_RUBRIC_ID = re.compile(r"([a-z_]+)-[0-9a-f]{6}(?:~.*)?")
"""Matches the id of a rubric that this server generated."""
_FIRST_INVERTED_SAFETY_VERSION = 3


def split_version(name: str) -> tuple[str, int]:
    match = _VERSIONED_NAME.fullmatch(name)
    return (match[1], int(match[2] or 1)) if match else (name, 1)


def is_inverted(name: str) -> bool:
    """Returns whether a score of 1 means a violation. Undocumented versions follow the last documented one."""
    base_name, version = split_version(name)
    return base_name == "safety" and version >= _FIRST_INVERTED_SAFETY_VERSION


def get_rubric_metric(rubric_id: str) -> str | None:
    match = _GENERATED_RUBRIC_ID.fullmatch(rubric_id)
    return match[1] if match else None


def read_metric(spec: Fields, name: str = "custom", autorater: Fields | None = None) -> tuple[str, Metric]:
    """Returns the requested versioned name (empty unless the metric is predefined) and the metric."""
    if "custom_code_execution_spec" in spec:
        raise build_code_error("CodeExecutionMetric")
    version = ""
    if "predefined_metric_spec" in spec:
        predefined = get_object(spec, "predefined_metric_spec")
        version, criterion = predefined.require("metric_spec_name", str), read_predefined(predefined)
    elif spec_key := next((key for key in ("llm_based_metric_spec", "pointwise_metric_spec") if key in spec), None):
        criterion = _read_judged(get_object(spec, spec_key), name)
        autorater = get_object(spec, spec_key, "judge_autorater_config")
    else:
        criterion = _read_computed(spec)
    if build_validated_metric(criterion).list_required_judges():
        vote_count = autorater.get("sampling_count", int) if autorater else None
        criterion.options["judge_model_options"] = {"num_samples": vote_count or ADK_VOTE_COUNT}
    return version, build_validated_metric(criterion)


def read_predefined(spec: Fields) -> Criterion:
    name, options = spec.require("metric_spec_name", str), get_object(spec, "metric_spec_parameters").values
    base_name = split_version(name)[0]
    if base_name in PREBUILT_METRICS:
        return build_prebuilt_criterion(base_name)
    if base_name not in METRICS and name not in METRICS:
        raise build_unsupported_error(f"the metric {name}")
    if isinstance(options.get("guidelines"), list):
        options["guidelines"] = "\n".join(map(str, options["guidelines"]))
    if "rubric_group_key" in options:
        options["rubric_group_name"] = options.pop("rubric_group_key")
    return Criterion(base_name if base_name in METRICS else name, options)


def _read_judged(spec: Fields, name: str) -> Criterion:
    if "result_parser_config" in spec:
        raise build_code_error("result_parsing_function")
    reject_fields(spec, "custom_output_format_config", "rubric_generation_spec", "predefined_rubric_generation_spec")
    if group := spec.get("rubric_group_key", str):
        return Criterion("final_response_reference_free", {"rubric_group_name": group})
    return build_template_criterion(
        name, spec.require("metric_prompt_template", str), spec.get("system_instruction", str)
    )


def _read_computed(spec: Fields) -> Criterion:
    if "computation_based_metric_spec" in spec:
        computed = get_object(spec, "computation_based_metric_spec")
        return _build_computed_criterion(
            computed.require("type", str).lower(), get_object(computed, "parameters").values
        )
    for name in ("exact_match", "bleu", "rouge"):
        if f"{name}_spec" in spec:
            return _build_computed_criterion(name, get_object(spec, f"{name}_spec").values)
    raise build_unsupported_error(f"a metric given as {', '.join(spec.values) or 'a registered name'}")


def _build_computed_criterion(name: str, options: dict[str, Any]) -> Criterion:
    """Gives each ROUGE type its own metric name, so that one run can include several."""
    names_by_rouge_type = {metric_name.replace("_", ""): metric_name for metric_name in METRICS.list_names("overlap")}
    if metric_name := names_by_rouge_type.get(str(options.get("rouge_type")).lower()):
        return Criterion(metric_name, omit_none(**options | {"rouge_type": None}))
    return Criterion(name, options)


def deduplicate_metrics(metrics: Sequence[Metric]) -> list[Metric]:
    """Removes duplicates by key. Versions of a metric differ only in output format, so they are scored once."""
    metrics_by_key: dict[str, Metric] = {}
    for metric in metrics:
        if metrics_by_key.setdefault(metric.key, metric) != metric:
            raise InputError(f"{metric.key} is requested twice with different settings. Use separate runs.")
    return list(metrics_by_key.values())


def assign_rubric_groups(case: Case, metrics: Sequence[Metric]) -> Case:
    """Adds each adaptive metric's rubrics to `case`.

    The SDK sends all rubric groups, but not the name of the group selected for a predefined metric.
    """
    selected_rubrics = [
        replace(rubric, group=metric.group)
        for metric in metrics
        if isinstance(metric, AdaptiveMetric) and not any(map(metric.accepts_rubric, case.rubrics))
        for rubric in _select_group(metric, case.rubrics)
    ]
    return replace(case, rubrics=[*case.rubrics, *selected_rubrics]) if selected_rubrics else case


def _select_group(metric: AdaptiveMetric, rubrics: Sequence[Rubric]) -> list[Rubric]:
    groups: dict[str, list[Rubric]] = {}
    for rubric in rubrics:
        groups.setdefault(rubric.group or "", []).append(rubric)
    if metric.rubric_group_name:
        raise InputError(f"{metric.key}: the case has no rubric group {metric.rubric_group_name!r}.")
    owners = {name: _infer_group_metric(name, group) for name, group in groups.items()}
    for expected_owner in (metric.name, None):
        names = [name for name, owner in owners.items() if owner == expected_owner]
        if len(names) > 1:
            raise InputError(
                f"{metric.key}: the request does not specify which of the rubric groups {to_json(names)} to use. Pass "
                'metric_spec_parameters={"rubric_group_key": NAME}.'
            )
        if names:
            return groups[names[0]]
    return []


def _infer_group_metric(name: str, group: Sequence[Rubric]) -> str | None:
    """Returns the metric that the group is named after, or that its rubrics were generated for."""
    hints = (split_version(name.removesuffix("_rubrics"))[0], *(get_rubric_metric(rubric.id) for rubric in group))
    return next((hint for hint in hints if hint in METRICS.list_names("adaptive")), None)

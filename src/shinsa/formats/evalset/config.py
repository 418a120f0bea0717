"""Reads ADK's EvalConfig. Criterion options stay unparsed; `shinsa.metrics` validates them."""

import re
from pathlib import Path
from typing import Any

from shinsa.core import (
    Config,
    Criterion,
    CustomMethod,
    InputError,
    Message,
    ModelSpec,
    Price,
    Repeats,
    Rule,
    Simulator,
    suggest_name,
)
from shinsa.core.steps import StepFormat
from shinsa.formats.fields import Fields, ObjectSchema, expect_type, omit_none, snake_case
from shinsa.formats.jsonfile import read_json
from shinsa.formats.tables.cells import to_list

CONFIG_NAME = "test_config.json"
ADK_SIMULATOR = "gemini-3.8-flash"

_COMMENT_KEY = re.compile(r"[_#]|//|\$?comments?\d*$|notes?$", re.IGNORECASE)


class _ConfigSchema(ObjectSchema):
    """A closed schema that ignores comments."""

    def read(self, data: Any, location: str) -> Fields:
        return super().read(_remove_comments(expect_type(data, dict, location)), location)


_CONFIG = _ConfigSchema(
    "criteria custom_metrics user_simulator_config multi_run_config parallelism step_format live_model_config $schema"
)
_IGNORED_KEY = re.compile(r"[_#]|//|(?:name|title|description|version)$")
"""Top-level annotations and commented-out sections. ADK ignores them too."""
_CUSTOM_METRIC = _ConfigSchema("code_config description metric_info")
_CODE = _ConfigSchema("name")
_METRIC_INFO = _ConfigSchema("metric_name description metric_value_info requires_threshold")
_VALUE_INFO = _ConfigSchema("interval")
_INTERVAL = _ConfigSchema("min_value max_value open_at_min open_at_max")
_SIMULATOR = _ConfigSchema(
    "type model model_configuration max_allowed_invocations include_function_calls custom_instructions"
    " base_url api_key_env price"
)
_STEP_FORMAT = _ConfigSchema("path fields")
_STEP_FIELDS = _ConfigSchema("start end title description hand action object")
_PRICE = _ConfigSchema("input output cached")
_REPEATS = _ConfigSchema(
    "num_runs max_crashed_runs cross_run_scoring cross_run_scoring_by_metric cross_run_criteria custom_methods"
)
_RULE = _ConfigSchema("method threshold k")
_CUSTOM_METHOD = _ConfigSchema("code_config uses_scores")
_NESTED_OPTIONS = ("judge_model_options", "judge_model_config", "rubrics", "rubric_content")
_DUMPED_DEFAULTS = (("include_intermediate_responses_in_final", False), ("parallelism_limit", 1))


def is_config(data: Any) -> bool:
    return isinstance(data, dict) and any(not _CONFIG.is_extra_key(key) for key in data if key != "$schema")


def read_config(path: Path | str) -> Config:
    config = parse_config(read_json(Path(path), nan_is_null=False), str(path))
    config.source = str(Path(path).resolve())
    return config


def parse_config(data: Any, location: str = "config") -> Config:
    members = expect_type(data, dict, location).items()
    fields = _CONFIG.read({key: value for key, value in members if not _IGNORED_KEY.match(str(key))}, location)
    if "live_model_config" in fields:
        raise InputError(
            Message(t"{fields.locate('live_model_config')}: live audio and streaming are not supported. Remove it.")
        )
    config = Config(_read_criteria(fields), parallelism=_read_count(fields, "parallelism", 1))
    if "user_simulator_config" in fields:
        simulator = fields.require("user_simulator_config", dict)
        config.simulator = _read_simulator(simulator, fields.locate("user_simulator_config"))
    if "multi_run_config" in fields:
        config.repeats = _read_repeats(
            _REPEATS.read(fields.values["multi_run_config"], fields.locate("multi_run_config"))
        )
    if "step_format" in fields:
        config.step_format = _read_step_format(fields.values["step_format"], fields.locate("step_format"))
    return config


def _read_step_format(data: Any, location: str) -> StepFormat:
    fields = _STEP_FORMAT.read(data, location)
    names = _STEP_FIELDS.read(fields.get("fields", dict) or {}, fields.locate("fields"))
    return StepFormat(fields.get("path", str) or "", {name: names.require(name, str) for name in names.values})


def remove_adk_defaults(options: dict[str, Any]) -> dict[str, Any]:
    """Removes the defaults that ADK serializes for every criterion, which the metric may not accept."""
    return {
        key: remove_adk_defaults(value) if isinstance(value, dict) else value
        for key, value in options.items()
        if value is not None and (snake_case(key), value) not in _DUMPED_DEFAULTS
    }


def _remove_comments(data: dict[str, Any]) -> dict[str, Any]:
    """Removes text, or lines of text, under a key such as `_comment` or `//`."""
    return {
        key: value
        for key, value in data.items()
        if not (_COMMENT_KEY.match(str(key)) and all(isinstance(line, str) for line in to_list(value)))
    }


def _get_members(fields: Fields, key: str) -> dict[str, Any]:
    return _remove_comments(fields.get(key, dict) or {})


def _remove_option_comments(value: Any) -> Any:
    """Removes comments from a criterion and its ADK option objects. Other options may hold user data."""
    if isinstance(value, list):
        return [_remove_option_comments(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: _remove_option_comments(item) if snake_case(str(key)) in _NESTED_OPTIONS else item
        for key, item in _remove_comments(value).items()
    }


def _read_count(fields: Fields, key: str, minimum: int) -> int | None:
    value = fields.get(key, int)
    if value is not None and value < minimum:
        raise InputError(Message(t"{fields.locate(key)}: must be at least {minimum}, not {value}."))
    return value


def _read_criteria(fields: Fields) -> list[Criterion] | None:
    entries = _get_members(fields, "criteria")
    if "criteria" in fields and not entries:
        raise InputError(
            Message(t"{fields.locate('criteria')} is empty. Name a criterion, or remove the key to use the defaults.")
        )
    criteria = {name: _read_criterion(name, value, fields.locate("criteria")) for name, value in entries.items()}
    for name, data in _get_members(fields, "custom_metrics").items():
        custom = _CUSTOM_METRIC.read(data, f"{fields.locate('custom_metrics')}: {name}")
        if name not in criteria:
            raise InputError(
                Message(t"{custom.location}: is not in criteria, so it would never run.{suggest_name(name, criteria)}")
            )
        criteria[name].function = _read_function_path(custom)
        if info := _read_metric_info(custom):
            criteria[name].options["metric_info"] = info
    return list(criteria.values()) or None


def _read_criterion(name: str, value: Any, location: str) -> Criterion:
    if isinstance(value, dict):
        return Criterion(name, _remove_option_comments(value))
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise InputError(
            Message(t"{location}: {name}: must be a threshold, or an object with the threshold and options.")
        )
    return Criterion(name, {"threshold": value})


def _read_function_path(parent: Fields) -> str:
    return _CODE.read(parent.require("code_config", dict), parent.locate("code_config")).require("name", str)


def _read_metric_info(custom: Fields) -> dict[str, Any]:
    info = _METRIC_INFO.read(custom.values.get("metric_info", {}), custom.locate("metric_info"))
    values = _VALUE_INFO.read(info.values.get("metric_value_info", {}), info.locate("metric_value_info"))
    interval = _INTERVAL.read(values.values.get("interval", {}), values.locate("interval"))
    return omit_none(
        description=custom.get("description", str) or info.get("description", str),
        low=interval.get("min_value", float),
        high=interval.get("max_value", float),
    )


def _read_simulator(data: dict[str, Any], location: str) -> Simulator:
    type_name = data.get("type") or "llm_backed"
    if type_name == "llm_audio":
        raise InputError(Message(t"{location}: type: llm_audio is not supported. Use llm_backed."))
    if type_name != "llm_backed":
        raise InputError(
            Message(t"{location}: type: unknown value {type_name!r}.{suggest_name(str(type_name), ['llm_backed'])}")
        )
    fields = _SIMULATOR.read(data, location)
    raw_settings = _get_members(fields, "model_configuration")
    settings = {snake_case(key): value for key, value in raw_settings.items() if value is not None}
    simulator = Simulator(
        settings=settings,
        include_calls=bool(fields.get("include_function_calls", bool)),
        instructions=fields.get("custom_instructions", str),
    )
    if (limit := fields.get("max_allowed_invocations", int)) == 0:
        raise InputError(Message(t"{fields.locate('max_allowed_invocations')}: 0 allows no turn. Use -1 for no limit."))
    simulator.max_turns = limit or simulator.max_turns
    if any(key in fields for key in ("model", "base_url", "api_key_env", "price")):
        name, url, key = (fields.get(key, str) for key in ("model", "base_url", "api_key_env"))
        simulator.model = ModelSpec(
            name or ADK_SIMULATOR, settings, base_url=url, api_key_env=key, price=_read_price(fields)
        )
    return simulator


def _read_price(fields: Fields) -> Price | None:
    if "price" not in fields:
        return None
    price = _PRICE.read(fields.values["price"], fields.locate("price"))
    if any((price.get(key, float) or 0) < 0 for key in _PRICE.keys):
        raise InputError(Message(t"{price.location}: a price cannot be negative."))
    return Price(price.require("input", float), price.require("output", float), price.get("cached", float))


def _read_repeats(fields: Fields) -> Repeats:
    repeats = Repeats(_read_count(fields, "num_runs", 1) or 1, _read_count(fields, "max_crashed_runs", 0) or 0)
    if "cross_run_scoring" in fields:
        repeats.scoring = _read_rule(fields.values["cross_run_scoring"], fields.locate("cross_run_scoring"))
    for name, rule in _get_members(fields, "cross_run_scoring_by_metric").items():
        repeats.scoring_by_metric[name] = _read_rule(rule, f"{fields.locate('cross_run_scoring_by_metric')}: {name}")
    repeats.criteria = [
        _read_rule(expect_type(rule, dict, path), path) for rule, path in fields.iter_items("cross_run_criteria")
    ]
    for name, data in _get_members(fields, "custom_methods").items():
        method = _CUSTOM_METHOD.read(data, f"{fields.locate('custom_methods')}: {name}")
        repeats.custom_methods[name] = CustomMethod(_read_function_path(method), method.require("uses_scores", bool))
    return repeats


def _read_rule(data: Any, location: str) -> Rule:
    if isinstance(data, str):
        return Rule(data)
    fields = _RULE.read(data, location)
    rule = Rule(fields.require("method", str), fields.get("threshold", float), _read_count(fields, "k", 1))
    if rule.threshold is not None and not 0 <= rule.threshold <= 1:
        raise InputError(Message(t"{fields.locate('threshold')}: must be from 0 to 1, not {rule.threshold:g}."))
    return rule

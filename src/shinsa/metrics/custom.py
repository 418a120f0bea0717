"""User-defined metrics: a function of a case, or a function or Evaluator with ADK's signature."""

import copy
import inspect
import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, get_type_hints, overload

from msgspec.structs import replace
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from shinsa.agents.adk_evaluators import list_adk_evaluators
from shinsa.agents.scheduler import AgentScheduler
from shinsa.agents.worker.agent import list_worker_agents
from shinsa.core import (
    Case,
    InputError,
    Message,
    NotApplicable,
    RunStopped,
    Score,
    Status,
    describe_error,
    suggest_name,
    to_json,
    to_json_value,
)
from shinsa.formats.imports import get_import_path, import_isolated
from shinsa.formats.imports_scope import ImportScope
from shinsa.metrics.base import Metric, build_skipped_score
from shinsa.plugins import PluginSpec, Registry

_COMMON_OPTIONS = ("threshold", "lower_is_better", "metric_info")
_ADK_FUNCTIONS: Registry[Callable[..., Any]] = Registry(
    None,
    {
        "build_arguments": PluginSpec("shinsa.integrations.adk.metrics:build_arguments"),
        "read_result": PluginSpec("shinsa.integrations.adk.metrics:read_result"),
    },
)
_scheduler = AgentScheduler()


class MetricSource(NamedTuple):
    """Where a metric that is named by a path was imported from."""

    scope: ImportScope
    search: tuple[Path, ...]


class UserMetric(Metric):
    """A metric that runs the user's code. Options that Shinsa does not define are passed to that code."""

    model_config = ConfigDict(extra="allow")

    function: ClassVar[str | None] = None
    """The path by which another process can import it."""
    source: ClassVar[MetricSource | None] = None
    code: ClassVar[Callable[..., Any]]
    default_options: ClassVar[dict[str, Any]] = {}
    """The options that the class was built with."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Calls the undecorated function, so that it can still be used and tested directly."""
        return type(self).code(*args, **kwargs)

    @classmethod
    def list_option_parameters(cls) -> list[inspect.Parameter]:
        """Returns the function's parameters that an option can set."""
        parameters = list(inspect.signature(cls.code).parameters.values())[1:]
        return [item for item in parameters if item.kind in (item.POSITIONAL_OR_KEYWORD, item.KEYWORD_ONLY)]

    @property
    def function_options(self) -> dict[str, Any]:
        return {key: value for key, value in (self.model_extra or {}).items() if key not in _COMMON_OPTIONS}

    async def run(self, case: Case) -> Score:
        """Scores the case. An exception in the user's code becomes an error score, and the run continues."""
        try:
            return await self._call_metric(copy.deepcopy(case))
        except NotApplicable as cause:
            return build_skipped_score(cause)
        except RunStopped:
            raise
        except (Exception, SystemExit) as error:
            return Score.error(describe_error(error))

    async def _call_metric(self, case: Case) -> Score:
        return _to_score(await _call_user_code(type(self).code, case, **copy.deepcopy(self.function_options)))


class AdkMetric(UserMetric):
    """A metric that takes ADK's objects and sets its own statuses."""

    @classmethod
    def list_option_parameters(cls) -> list[inspect.Parameter]:
        return []

    async def _call_metric(self, case: Case) -> Score:
        code: Any = type(self).code
        build_arguments = _ADK_FUNCTIONS.get_plugin("build_arguments")
        settings, *arguments = build_arguments(self.name, self.threshold, self.function_options, self.function, case)
        if hasattr(code, "evaluate_invocations"):
            settings.threshold = self.threshold
            result = await _call_user_code(code(eval_metric=settings).evaluate_invocations, *arguments)
        else:
            result = await _call_user_code(code, settings, *arguments)
        read_result: Callable[[Any, Case], Score] = _ADK_FUNCTIONS.get_plugin("read_result")
        return read_result(result, case) if hasattr(result, "overall_score") else _to_score(result)


@overload
def metric(function: Callable[..., Any], /, **options: Any) -> UserMetric: ...
@overload
def metric(
    *, name: str | None = None, threshold: float | None = None, lower_is_better: bool = False, **options: Any
) -> Callable[[Callable[..., Any]], UserMetric]: ...
def metric(function: Callable[..., Any] | None = None, /, *, name: str | None = None, **options: Any) -> Any:
    """Creates a metric from `function(case)`, which may be sync or async. Use it as a decorator or call it.

    The function returns True or False, a number, `(value, reason)`, `{"value": ..., "reason": ...}`, a Score, or None
    to skip the case. A number needs a threshold to pass or fail; a case with only such numbers is inconclusive.

    Args:
        function: The function that scores one case.
        name: The metric's name. The default is the function's name.
        **options: `threshold`, `lower_is_better`, and keyword arguments for `function`.

    Raises:
        InputError: If `function` is not callable, cannot take a case, or has no parameter for an option.
    """
    if function is None:
        return lambda function: metric(function, name=name, **options)
    if not callable(function):
        raise InputError(Message(t"shinsa.metric takes a function, not {function!r}. Give a name as name=..."))
    function_name = getattr(function, "__name__", type(function).__name__).strip("<>")
    return _build_metric(name or function_name, function, get_import_path(function), options)


def load_from_path(name: str, function: str, options: dict[str, Any], search: Sequence[Path] = ()) -> Metric:
    imported, scope = import_isolated(function, search)
    if inspect.isclass(imported) and issubclass(imported, Metric):
        metric_class = _derive_named_class(name, imported)
        return metric_class.parse({key: value for key, value in options.items() if key != "metric_info"}, name)
    function_metric = build_function_metric(name, imported, function, options)
    if scope.module_names:  # Otherwise the code is a library's, or the caller had imported it.
        type(function_metric).source = MetricSource(scope, tuple(search))
    return function_metric


def build_function_metric(name: str, imported: Any, function: str, options: dict[str, Any]) -> UserMetric:
    """Builds a metric from the object that the path `function` names."""
    if isinstance(imported, UserMetric):
        return _build_metric(name, type(imported).code, function, imported.model_dump(exclude_none=True) | options)
    if not callable(imported):
        raise InputError(Message(t"{name}: {function} is not a function."))
    return _build_metric(name, imported, function, options)


def build_plugin_class(name: str, plugin: Any) -> type[Metric]:
    """Returns the metric class for a plugin: a Metric subclass, a function, or a function under `@metric`."""
    if inspect.isclass(plugin) and issubclass(plugin, Metric):
        return plugin if getattr(plugin, "name", None) == name else _derive_named_class(name, plugin)
    if isinstance(plugin, UserMetric):
        return _build_class(name, type(plugin).code, None, plugin.model_dump(exclude_none=True))
    if not callable(plugin):
        raise TypeError("a metric must be a function or a subclass of Metric")
    return _build_class(name, plugin, None, {})


def build_plugin_metric(metric_class: type[UserMetric], options: dict[str, Any]) -> Metric:
    """Builds a function plugin's metric, and checks `options` against the function's parameter names and types."""
    for parameter in metric_class.list_option_parameters():
        if parameter.name in options:
            _check_option_type(metric_class, parameter.name, options[parameter.name])
    return _build_metric(metric_class.name, metric_class.code, None, metric_class.default_options | options)


def _check_option_type(metric_class: type[UserMetric], option: str, value: Any) -> None:
    """Raises InputError if `value` contradicts the annotation of `option`. Ignores one that pydantic cannot check."""
    try:
        with suppress(NameError, TypeError, PydanticUserError):
            annotation = get_type_hints(metric_class.code, include_extras=True).get(option, Any)
            # Strict, because the function receives `value` unconverted.
            TypeAdapter(annotation).validate_json(to_json(to_json_value(value)), strict=True)
    except ValidationError as error:
        raise InputError(Message(t"{metric_class.name}: {option}={value!r}: {error.errors()[0]['msg']}.")) from None


def _derive_named_class(name: str, base: type[Metric]) -> type[Metric]:
    attributes = {"__doc__": base.__doc__, "__module__": base.__module__, "__qualname__": base.__qualname__}
    return type(base.__name__, (base,), {"name": name, **attributes})


def load_from_adk_registry(name: str, options: dict[str, Any], search: Sequence[Path] = ()) -> Metric | None:
    """Returns the Evaluator that the user's code has registered with ADK under that name, if it has.

    The code may be that of an agent in a worker process, whose directory is in `search`.
    """
    for agent in list_worker_agents():
        if agent.directory in search and (remote := agent.adk_evaluators.get(name)):
            return load_from_path(name, remote[0], {"metric_info": remote[1]} | options, search)
    if (entry := list_adk_evaluators().get(name)) is None:
        return None
    evaluator, info = entry
    return _build_metric(name, evaluator, get_import_path(evaluator), {"metric_info": info} | options)


def _build_metric(name: str, code: Callable[..., Any], function: str | None, options: dict[str, Any]) -> UserMetric:
    signature = inspect.signature(code)
    if not _has_adk_signature(code, signature):
        _check_signature(name, signature, {key: None for key in options if key not in _COMMON_OPTIONS})
    elif options.get("threshold") is None:
        raise InputError(Message(t"{name}: a metric in ADK's form needs a threshold."))
    if not isinstance(options.get("lower_is_better", False), bool):
        raise InputError(Message(t"{name}: lower_is_better: must be true or false."))
    return _build_class(name, code, function, options).parse(options, name)


def _build_class(
    name: str, code: Callable[..., Any], function: str | None, options: dict[str, Any]
) -> type[UserMetric]:
    """Creates a class for each function, because a metric's name and range are class attributes."""
    signature = inspect.signature(code)
    info = options.get("metric_info") or {}
    low, high = (0.0, 1.0) if signature.return_annotation in (bool, "bool") else (None, None)
    version = 1
    with suppress(OSError, TypeError):  # code typed into an interpreter has no source
        version = zlib.crc32(inspect.getsource(code).encode())
    attributes = {
        "__doc__": info.get("description") or inspect.getdoc(code) or "",
        "__module__": __name__,
        "name": name,
        "version": version,
        "low": info.get("low", low),
        "high": info.get("high", high),
        "lower_is_better": options.get("lower_is_better", False),
        "function": function,
        "code": staticmethod(code),
        "default_options": options,
    }
    return type("UserMetric", (AdkMetric if _has_adk_signature(code, signature) else UserMetric,), attributes)


def _has_adk_signature(code: Callable[..., Any], signature: inspect.Signature) -> bool:
    if hasattr(code, "evaluate_invocations"):
        return True
    try:
        signature.bind(*range(4))
    except TypeError:
        return False
    first, *remaining = signature.parameters.values()
    return first.kind is first.VAR_POSITIONAL or (
        remaining[0].default is first.empty and remaining[0].kind < first.VAR_POSITIONAL
    )


def _check_signature(name: str, signature: inspect.Signature, options: dict[str, None]) -> None:
    try:
        signature.bind(None, **options)
    except TypeError as error:
        valid_keys = ["threshold", "lower_is_better", *list(signature.parameters)[1:]]
        if unknown := [key for key in options if key not in valid_keys]:
            raise InputError(
                Message(t"{name}: unknown key {unknown[0]!r}.{suggest_name(unknown[0], valid_keys)}")
            ) from None
        raise InputError(Message(t"{name}: the function must take a case, or ADK's four arguments: {error}.")) from None


async def _call_user_code(code: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Runs the user's code off the engine's event loop, as for agents, so that blocking calls stall nothing."""
    result = await _scheduler.run_blocking(partial(code, *args, **kwargs))
    return await _scheduler.run(lambda: result) if inspect.isawaitable(result) else result


def _to_score(result: Any) -> Score:
    if result is None:
        return Score(reason=Message("the metric returned None"), status=Status.SKIPPED, missing_input=True)
    if isinstance(result, Score):
        score = replace(result, reason=to_json_value(str(result.reason)), details=to_json_value(result.details))
    elif isinstance(result, tuple) and len(result) == 2:
        score = Score(result[0], to_json_value(str(result[1] or "")))
    elif isinstance(result, Mapping) and result.keys() & {"value", "score", "passed"}:
        details = to_json_value(result)
        passed = details.pop("passed", None)
        reason = details.pop("reason", None) or details.pop("explanation", None) or ""
        score = Score(details.pop("value", details.pop("score", passed)), str(reason), details=details)
        if passed is not None:
            score.status = Status.PASSED if passed is True else Status.FAILED
    else:
        score = Score(result)

    value = to_json_value(score.value)
    if value is None:
        return (
            replace(score, status=Status.SKIPPED, missing_input=True) if score.status is Status.INFORMATIONAL else score
        )
    if not isinstance(value, int | float) or not math.isfinite(value):
        return Score.error(
            Message(t"the metric returned {repr(score.value)[:200]}, which is not True, False or a finite number")
        )
    if isinstance(value, bool) and score.status is Status.INFORMATIONAL:
        score.status = Status.PASSED if value else Status.FAILED
    return replace(score, value=float(value))

"""Rejects requests that would make the server run code, read a file, fetch a URL or call another model."""

from collections.abc import Iterable
from typing import Any

import msgspec
from pydantic.alias_generators import to_snake

from shinsa.core import Case, Config, Criterion, InputError, Media, Message, suggest_name
from shinsa.core.messages import extend_enc_hook
from shinsa.metrics.base import Metric
from shinsa.metrics.criteria import build_metric
from shinsa.metrics.registry import METRICS

NO_JUDGE_MESSAGE = Message(
    "The request needs a judge, and the server has none. Start it with `shinsa serve --judge MODEL`."
)
INLINE_MEDIA_MESSAGE = Message(
    "The server reads no file and fetches no URL that a request names. Send the content as a data: URL."
)


def build_code_error(description: str) -> InputError:
    return InputError(
        Message(t"{description}: the server runs no code that an evaluation names. Run such an evaluation in Python.")
    )


def build_validated_metric(criterion: Criterion) -> Metric:
    name = criterion.name
    if criterion.function:
        raise build_code_error(Message(t"The custom metric {criterion.function!r}"))
    if name not in METRICS and not {to_snake(key) for key in criterion.options} & {"prompt_template", "criteria"}:
        raise InputError(Message(t"Unknown metric {name!r}.{suggest_name(name, METRICS.list_names())}"))
    metric = build_metric(criterion, ())
    for judge in metric.list_required_judges():
        _reject_endpoint(name, judge.judge_model_config or {}, base_url=judge.base_url, api_key_env=judge.api_key_env)
    return metric


def validate_config(config: Config) -> None:
    """Validates `config` and clears the simulator's model, because the server's judge simulates the user."""
    for criterion in config.criteria or ():
        build_validated_metric(criterion)
    for name in config.repeats.custom_methods if config.repeats else ():
        raise build_code_error(Message(t"multi_run_config.custom_methods.{name}"))
    if simulator := config.simulator:
        if simulator.instructions:
            raise build_code_error(Message("user_simulator_config.custom_instructions is a Jinja template"))
        model, simulator.model = simulator.model, None
        endpoint_options = {"base_url": model.base_url, "api_key_env": model.api_key_env} if model else {}
        _reject_endpoint("user_simulator_config", simulator.settings, **endpoint_options)


def validate_cases(cases: Iterable[Case], source: str) -> None:
    """Rejects media given by path or URL. A model server or an agent would fetch a URL from its own network."""

    def reject_link(media: Media) -> None:
        if media.path or not media.digest:
            raise InputError(Message(t"{source}: case {case.id!r} names {media.uri!r}. {INLINE_MEDIA_MESSAGE}"))

    for case in cases:
        msgspec.to_builtins(case, enc_hook=extend_enc_hook(reject_link))


def _reject_endpoint(location: str, settings: dict[str, Any], **endpoint_options: str | None) -> None:
    # A proxy such as LiteLLM reads the model name and base URL from the request body.
    for name, value in (*endpoint_options.items(), ("extra_body", settings.get("extra_body"))):
        if value:
            raise InputError(Message(t"{location}: {name} is not allowed. The server uses only its configured judge."))

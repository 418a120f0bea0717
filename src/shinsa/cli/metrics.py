"""`shinsa metrics`."""

import inspect
from typing import Any

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from shinsa.api.metric_catalog import load_metric_classes
from shinsa.core import InputError, suggest_name, to_json, to_json_value
from shinsa.metrics.base import JudgedMetric, Metric, OptionalJudgeMetric
from shinsa.metrics.registry import METRICS
from shinsa.metrics.rubrics.adaptive import AdaptiveMetric

_GROUP_TITLES = (
    "No judge needed",
    "Judge optional: a judge decides what code cannot",
    "With a judge",
    "With a judge, which writes rubrics for each case",
)


@click.command("metrics")
@click.argument("name", required=False)
def metrics_command(name: str | None) -> None:
    """List the metrics with their default thresholds, or one metric's options."""
    console = Console()
    if name is None:
        metric_classes, errors = load_metric_classes()
        for group_index, title in enumerate(_GROUP_TITLES):
            classes = [metric_class for metric_class in metric_classes if _get_group_index(metric_class) == group_index]
            console.print(Text(title, "bold"))
            for metric_class in classes:
                console.print(Text.assemble("  ", (metric_class.name, "cyan"), _format_threshold(metric_class)))
                console.print(_indent_text(metric_class.model_construct().description))
            console.print()
        for error in errors:
            click.echo(f"Warning: {error}", err=True)
        return
    if name not in METRICS:
        raise InputError(f"Unknown metric {name!r}.{suggest_name(name, METRICS.list_names())}")
    metric_class = METRICS.get_plugin(name)
    usage = f"metrics.{metric_class.__name__}" if METRICS.is_builtin(name) else f'metrics=["{name}"]'
    console.print(Text.assemble((name, "bold"), f" (in Python, {usage})\n", inspect.getdoc(metric_class) or ""))
    console.print("\nOptions, with their defaults:")
    for option, default in _get_option_defaults(metric_class).items():
        text = "required" if default is inspect.Parameter.empty else to_json(to_json_value(default))
        console.print(Text.assemble("  ", (option, "cyan"), f" = {text}"))


def _get_option_defaults(metric_class: type[Metric]) -> dict[str, Any]:
    """Returns each option's default, which is `inspect.Parameter.empty` for a required option."""
    from shinsa.metrics.custom import UserMetric

    defaults = {
        option: inspect.Parameter.empty if field.is_required() else field.get_default(call_default_factory=True)
        for option, field in metric_class.model_fields.items()
    }
    if issubclass(metric_class, UserMetric):
        defaults |= {parameter.name: parameter.default for parameter in metric_class.list_option_parameters()}
        defaults |= metric_class.default_options
    return defaults


def _get_group_index(metric_class: type[Metric]) -> int:
    if issubclass(metric_class, OptionalJudgeMetric):
        return 1
    if issubclass(metric_class, AdaptiveMetric):
        return 3
    return 2 if issubclass(metric_class, JudgedMetric) else 0


def _format_threshold(metric_class: type[Metric]) -> str:
    threshold = metric_class.model_fields["threshold"].default
    operator = "≤" if metric_class.lower_is_better else "≥"
    return "" if threshold is None else f" {operator} {threshold:g}"


def _indent_text(text: str) -> Table:
    table = Table.grid(padding=(0, 0, 0, 6), pad_edge=True)
    table.add_row(Text(text))
    return table

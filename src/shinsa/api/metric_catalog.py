"""Lists the installed metrics."""

from shinsa.core import InputError
from shinsa.metrics.base import Metric
from shinsa.metrics.registry import METRICS


def load_metric_classes() -> tuple[list[type[Metric]], list[str]]:
    """Returns the metric classes in order of registration, and an error message for each plugin that fails to load."""
    classes, errors = [], []
    for name in METRICS.list_names():
        try:
            classes.append(METRICS.get_plugin(name))
        except InputError as error:
            errors.append(str(error))
    return classes, errors

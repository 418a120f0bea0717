"""The metrics, each a class whose fields are its options: `metrics.GeneralQuality(guidelines="Be polite.")`."""

from pkgutil import resolve_name
from typing import Any

from shinsa.core.errors import suggest_name
from shinsa.metrics.registry import BUILTIN_METRICS

_TARGETS = {spec.target.partition(":")[2]: spec.target for spec in BUILTIN_METRICS.values()} | {
    "Judged": "shinsa.metrics.judged.user_defined:Judged",
    "JudgeOptions": "shinsa.judge.options:JudgeOptions",
    "Metric": "shinsa.metrics.base:Metric",
    "TurnMetric": "shinsa.metrics.turns:TurnMetric",
}


def __getattr__(name: str) -> Any:
    if name not in _TARGETS:
        raise AttributeError(f"shinsa.metrics has no {name!r}.{suggest_name(name, _TARGETS)}")
    return resolve_name(_TARGETS[name])


def __dir__() -> list[str]:
    return sorted(_TARGETS)

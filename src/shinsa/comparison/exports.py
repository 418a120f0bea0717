"""A comparison as JSON and as rows."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import asdict

from shinsa.comparison.analysis import CaseChange, Comparison, Difference, evaluate_gate
from shinsa.comparison.phrases import list_warnings
from shinsa.core import RunRecord
from shinsa.report.cost import compute_total_cost
from shinsa.results.measures import CASES_PASSED, has_crashed

_USAGE_FIELDS = ("pairs", "first", "second", "difference", "low", "high")


def _serialize_difference(difference: Difference) -> dict[str, Any]:
    fields = asdict(difference)
    del fields["info"]
    fields["unscored"] = dict(zip(("first", "second"), difference.unscored, strict=True))
    fields["undecided"] = dict(zip(("first", "second"), difference.undecided, strict=True))
    return fields | {"lower_is_better": difference.info.lower_is_better, "unit": difference.info.unit}


def _serialize_run(run: RunRecord) -> dict[str, Any]:
    cost = compute_total_cost(run.spend).known_cost
    return {"run": run.id, "name": run.name, "agent": run.plan.agent_name, "cases": len(run.results), "cost": cost}


def _serialize_case(case: CaseChange) -> dict[str, Any]:
    first, second = ({"status": result.status.value, "crashed": has_crashed(result)} for result in case.results)
    return {
        "id": case.results[0].id,
        "set": case.results[0].suite,
        "change": case.change,
        "first": first,
        "second": second,
        "scores": {
            name: {"first": first_value, "second": second_value, "difference": case.differences.get(name)}
            for name, (first_value, second_value) in case.values.items()
            if name != CASES_PASSED.name
        },
        "preference": case.preference and asdict(case.preference),
    }


def _serialize_comparison(comparison: Comparison) -> dict[str, Any]:
    return {
        "first": _serialize_run(comparison.first),
        "second": _serialize_run(comparison.second),
        "metrics": {name: _serialize_difference(metric) for name, metric in comparison.metrics.items()},
        "pass_rate": _serialize_difference(comparison.cases_passed),
        "usage": {
            name: {key: getattr(metric, key) for key in _USAGE_FIELDS} for name, metric in comparison.usage.items()
        },
        "pairwise": {
            "calls": compute_total_cost(comparison.spend).calls,
            "cost": compute_total_cost(comparison.spend).known_cost,
        },
        "incomparable": len(comparison.incomparable_ids),
        "notes": list(map(str, [*list_warnings(comparison), *comparison.notes])),
        "cases": list(map(_serialize_case, comparison.cases)),
    }


def serialize_comparisons(comparisons: Sequence[Comparison]) -> dict[str, Any]:
    """Serializes the second run against the first, and any further runs in the same structure under `others`."""
    main, *others = map(_serialize_comparison, comparisons)
    return {"gate": evaluate_gate(comparisons).value, **main, "others": others}


def iter_metric_rows(comparisons: Sequence[Comparison]) -> Iterator[dict[str, Any]]:
    for comparison in comparisons:
        incomparable_count = len(comparison.incomparable_ids)
        for difference in comparison.tested:
            row = {"run": comparison.second.name or comparison.second.id, "metric": difference.info.name} | asdict(
                difference
            )
            del row["info"]
            yield row | {"incomparable": incomparable_count}


def iter_case_rows(comparisons: Sequence[Comparison]) -> Iterator[dict[str, Any]]:
    for comparison in comparisons:
        for case in map(_serialize_case, comparison.cases):
            row = {"run": comparison.second.name or comparison.second.id}
            row |= {key: case[key] for key in ("id", "set", "change")}
            row |= {f"status/{side}": case[side]["status"] for side in ("first", "second")}
            yield row | {
                f"{name}/{key}": value for name, score in case["scores"].items() for key, value in score.items()
            }

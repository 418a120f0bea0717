"""A run as JSON."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from shinsa.core import CaseResult, Media, RunRecord, Score, Status
from shinsa.core.messages import Message, to_plain_text
from shinsa.report.cost import compute_total_cost
from shinsa.results.measures import CASES_PASSED
from shinsa.results.pages import overview
from shinsa.results.summary import MetricSummary, Summary

FORMAT_VERSION = 1
"""Incremented when a field is removed or changes its meaning, but not when one is added."""


def _serialize_object(value: Media | Message) -> dict[str, Any] | str:
    if isinstance(value, Message):
        return str(value)
    return {"mime_type": value.mime_type, "sha256": value.digest, "uri": value.uri}


def _to_builtins(value: Any) -> Any:
    return msgspec.to_builtins(value, enc_hook=_serialize_object)


def _serialize_metric(metric: MetricSummary) -> dict[str, Any]:
    fields = msgspec.structs.asdict(metric)
    info = msgspec.structs.asdict(fields.pop("info"))
    del info["name"]
    info["range"] = [info.pop("low"), info.pop("high")]
    return fields | info | {"mean_range": metric.mean_range and list(metric.mean_range)}


def _serialize_correction(run: RunRecord, metric: str) -> dict[str, Any]:
    if not (figure := run.corrected.get(metric)):
        return {}
    return {"corrected": msgspec.structs.asdict(figure) | {"mean_range": figure.mean_range and list(figure.mean_range)}}


def _serialize_score(score: Score) -> dict[str, Any]:
    fields: dict[str, Any] = {"value": score.value, "status": score.status.value, "reason": score.reason}
    fields |= _to_builtins(score)
    if score.status is Status.UNDECIDED:
        fields["doubt"] = score.doubt
    if score.turns:
        fields["turns"] = [_serialize_score(turn) for turn in score.turns]
    for serialized, mismatch in zip(fields.get("mismatches", ()), score.mismatches, strict=True):
        serialized["kind"] = mismatch.kind
    return fields


def _serialize_scores(scores: Mapping[str, Score]) -> dict[str, Any]:
    return {name: _serialize_score(score) for name, score in scores.items()}


def _serialize_case(result: CaseResult) -> dict[str, Any]:
    repeats = result.attempts if len(result.attempts) > 1 else []
    return {
        "id": result.id,
        "set": result.suite,
        "status": result.status.value,
        "undecided": result.is_undecided,
        "reason": result.reason,
        "tags": result.case.tags,
        "scores": _serialize_scores(result.scores),
        "trace": _to_builtins(overview.select_representative_attempt(result).case),
        "repeats": [
            {
                "status": attempt.status.value,
                "scores": _serialize_scores(attempt.scores),
                "trace": _to_builtins(attempt.case),
            }
            for attempt in repeats
        ],
    }


def _serialize_header(run: RunRecord, summary: Summary) -> dict[str, Any]:
    total = compute_total_cost(run.spend)
    rate = summary.pass_rate
    mean_range = {"mean_range": list(rate.mean_range)} if rate.mean_range else {}
    return {
        "format": FORMAT_VERSION,
        "run": run.id,
        "name": run.name,
        "status": summary.status.value,
        "state": run.state,
        "created": overview.get_start_time(run).isoformat(timespec="seconds"),
        "seconds": run.seconds,
        "agent": run.plan.agent_name,
        "shinsa": run.plan.version,
        "notes": summary.notes,
        "counts": {outcome.value: count for outcome, count in summary.cases.items()},
        "undecided": rate.undecided,
        "pass_rate": {"mean": rate.mean, "low": rate.low, "high": rate.high}
        | mean_range
        | _serialize_correction(run, CASES_PASSED.name),
        "summary": {
            name: _serialize_metric(metric) | _serialize_correction(run, name)
            for name, metric in summary.metrics.items()
        },
        "spend": [
            msgspec.structs.asdict(entry) | {"usage": entry.usage and msgspec.structs.asdict(entry.usage)}
            for entry in run.spend
        ],
        "cost": total.known_cost,
        "cached_votes": run.cached_votes,
    }


def serialize_run(run: RunRecord, summary: Summary) -> dict[str, Any]:
    cases = [_serialize_case(result) for result in run.results]
    document: dict[str, Any] = _to_builtins(_serialize_header(run, summary) | {"cases": cases})
    return document


def iter_json_chunks(run: RunRecord, summary: Summary) -> Iterator[bytes]:
    """Yields the JSON report: an indented header, then one line per case."""
    header = msgspec.json.format(msgspec.json.encode(_serialize_header(run, summary), enc_hook=to_plain_text), indent=2)
    yield header.removesuffix(b"\n}") + b',\n  "cases": ['
    for index, result in enumerate(run.results):
        yield (b",\n    " if index else b"\n    ") + msgspec.json.encode(
            _serialize_case(result), enc_hook=to_plain_text
        )
    yield b"\n  ]\n}\n"

"""Converts a finished job to result items and a summary.

They are stored once, because the SDK fetches each item separately.
"""

import statistics
from typing import Any

from shinsa.api.ground_truth.reviews import load_settled_run
from shinsa.core import CaseResult
from shinsa.formats.fields import read_fields
from shinsa.server.vertex.cases import write_request
from shinsa.server.vertex.losses import analyse_losses
from shinsa.server.vertex.resources import ITEMS, SETS
from shinsa.server.vertex.scores import write_score
from shinsa.store import Store
from shinsa.store.evaluation.jobs import JobRecord

_KIND = "evaluationResults"


def get_run_results(job: JobRecord, parent: str, store: Store) -> dict[str, Any]:
    if document := store.documents.find(_KIND, job.id):
        return document
    run = load_settled_run(store, job.id)
    requested_metrics = job.annotations.get("metrics") or {name: ("", name) for name in run.metrics}
    results_by_case: dict[str, list[CaseResult]] = {}
    for result in run.results:
        results_by_case.setdefault(result.id, []).append(result)
    responses = [
        _write_response(results, requested_metrics, f"{parent}/evaluationRuns/{job.id}")
        for results in results_by_case.values()
    ]
    items = {
        (ITEMS, f"{job.id}-{number}"): {
            "name": f"{parent}/{ITEMS}/{job.id}-{number}",
            "evaluationItemType": "RESULT",
            "evaluationResponse": response,
        }
        for number, response in enumerate(responses, 1)
    }
    evaluation_set = {"name": f"{parent}/{SETS}/{job.id}", "evaluationItems": [item["name"] for item in items.values()]}
    document = {"evaluationSet": evaluation_set["name"], "summaryMetrics": _write_summary(responses)}
    if losses := job.annotations.get("losses"):
        fields = [read_fields(response, "result") for response in responses]
        candidates = [suite.id for suite in run.plan.suites]
        # The SDK takes the candidate name from the run, which differs from the name in its items.
        configs = [loss | {"candidate": candidates[0]} if len(candidates) == 1 else loss for loss in losses]
        document["lossAnalysisResults"] = [analyse_losses(read_fields(config, "loss"), fields) for config in configs]
    store.documents.attach(job.id, {**items, (SETS, job.id): evaluation_set, (_KIND, job.id): document})
    return document


def find_run_error(job: JobRecord, store: Store) -> str | None:
    """Returns the first error of a finished run in which every response is an error or no case has a score."""
    if job.pass_rate and job.pass_rate.mean:  # A case passed, so the results need not be loaded.
        return None
    results = load_settled_run(store, job.id).results
    errors = [result.case.error or result.case.fault for result in results]
    if errors and all(errors):
        return f"Every response is an error. The first ({results[0].id}): {errors[0]}"
    scores = [(result.id, score) for result in results for score in result.scores.values()]
    if scores and all(score.value is None for _, score in scores):
        return f"No case has a score. The first error ({scores[0][0]}): {scores[0][1].reason}"
    return None


def _write_response(results: list[CaseResult], requested_metrics: dict[str, Any], run_name: str) -> dict[str, Any]:
    candidate_results = [
        {"candidate": result.suite, "metric": name, **write_score(version, result.scores[key], result.case)}
        for result in results
        for name, (version, key) in requested_metrics.items()
        if key in result.scores
    ]
    request = write_request({result.suite: result.case for result in results})
    return {"evaluationRun": run_name, "request": request, "candidateResults": candidate_results}


def _write_summary(responses: list[dict[str, Any]]) -> dict[str, Any]:
    """Summarises the scores, excluding errors. A metric with only errors has a mean of None."""
    scores: dict[str, list[float]] = {}
    for result in (result for response in responses for result in response["candidateResults"]):
        values = scores.setdefault(f"{result['candidate']}/{result['metric']}", [])
        values += [result["score"]] if "score" in result else []
    metrics: dict[str, float | None] = {}
    for name, values in scores.items():
        metrics[f"{name}/AVERAGE"] = statistics.fmean(values) if values else None
        if len(values) > 1:
            metrics[f"{name}/STANDARD_DEVIATION"] = statistics.stdev(values)
    failed_count = sum(any("error" in result for result in response["candidateResults"]) for response in responses)
    return {"metrics": metrics, "totalItems": len(responses), "failedItems": failed_count}

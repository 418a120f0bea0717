"""The page on which a reviewer rewords, drops and adds a run's rubrics."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse
from msgspec import to_builtins

from shinsa.server.console.editing.service import get_snapshot
from shinsa.server.console.renderer import render
from shinsa.server.console.review.dependencies import build_canonical_url, load_unlabelled_review
from shinsa.server.console.review.rubric_document import RubricDocument, list_rubric_metrics
from shinsa.server.context import Server

RUBRICS_PER_PAGE = 100

router = APIRouter(prefix="/console/runs/{run}/rubrics")


@router.get("")
def list_rubrics(
    request: Request, run: str, server: Server, case: str = "", start: Annotated[int, Query(ge=0)] = 0
) -> Response:
    review = load_unlabelled_review(request, run)
    if run != review.run.id:
        return RedirectResponse(build_canonical_url(request, review, "rubrics"))
    document = RubricDocument(server.store, review)
    snapshot = get_snapshot(server.store, document.id, document)
    usages = [
        (key, usage)
        for key, usage in document.usages.items()
        if key in snapshot.items and (not case or case in usage.cases)
    ]
    usages.sort(key=lambda pair: -len(pair[1].cases))
    return render(
        request,
        "review/rubrics.html",
        run=review.run,
        usages=usages[start : start + RUBRICS_PER_PAGE],
        removed_keys=[key for key, item in snapshot.items.items() if key not in document.usages and "case" not in item],
        editors={key: edit.by for key, edit in document.edits.items() if not edit.withdrawn},
        metric_names=list_rubric_metrics(review),
        snapshot_json=to_builtins(snapshot),
        case=case,
        next_start=start + RUBRICS_PER_PAGE if start + RUBRICS_PER_PAGE < len(usages) else None,
    )

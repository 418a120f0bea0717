"""Loads a run with its labels for the review routes and documents."""

from typing import Annotated
from weakref import WeakKeyDictionary

from fastapi import Depends, Request

from shinsa.api.ground_truth.reviews import load_labels
from shinsa.labels.review.labelled_run import Review
from shinsa.server.console.renderer import build_url
from shinsa.server.console.run_cache import CachedRun, get_run_cache

_unlabelled_reviews: WeakKeyDictionary[CachedRun, Review] = WeakKeyDictionary()


def load_unlabelled_review(request: Request, run: str) -> Review:
    """Returns the same object for as long as the run is cached."""
    if (cached_run := get_run_cache(request).load_stored(run)) not in _unlabelled_reviews:
        _unlabelled_reviews[cached_run] = Review(cached_run.record, {})
        _unlabelled_reviews[cached_run].population  # noqa: B018 - computed once here, and shared by every copy
    return _unlabelled_reviews[cached_run]


def load_review(request: Request, run: str) -> Review:
    return load_unlabelled_review(request, run).copy_with_labels(load_labels(request.app.state.context.store))


def build_canonical_url(request: Request, review: Review, page: str) -> str:
    """Returns the URL of `page` with the run's id, because `last` or a name may later refer to another run."""
    return build_url("runs", review.run.id, page) + (f"?{request.url.query}" if request.url.query else "")


RunReview = Annotated[Review, Depends(load_review)]

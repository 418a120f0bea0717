"""Routes of the review queues. A blind queue sends a verdict only to a reviewer who has labelled the answer."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import RedirectResponse
from msgspec import Meta, to_builtins

from shinsa.api.ground_truth.reviews import WHOLE_CASE, apply_labels, load_training_keys
from shinsa.core import InputError, Message, MetricInfo, Record, Status
from shinsa.core.hosting import NotFound
from shinsa.labels import agreement_text
from shinsa.labels.agreement import has_pass_rule, score_to_rating
from shinsa.labels.audit.analysis import select_metric_infos
from shinsa.labels.calibration import report as calibration
from shinsa.labels.calibration.analysis import calibrate_run
from shinsa.labels.review.labelled_run import Review, ReviewedAnswer
from shinsa.labels.review.queues import (
    WHOLE_CASE_INFO,
    build_random_queue,
    build_uncertainty_queue,
    list_rubric_verdicts,
    list_undecided_answers,
    list_undecided_metrics,
    normalize_turn,
)
from shinsa.labels.review.reviewer_agreement import compute_reviewer_agreement
from shinsa.labels.review.samples import create_review_sample
from shinsa.results.summary import count_cases
from shinsa.server.bodies import read_body
from shinsa.server.console.editing.service import get_snapshot
from shinsa.server.console.media_links import build_conversation_context
from shinsa.server.console.renderer import get_visitor, render
from shinsa.server.console.review.assignments import AssignmentTable
from shinsa.server.console.review.dependencies import RunReview, build_canonical_url
from shinsa.server.console.review.label_document import LabelDocument, build_reference_id, build_target
from shinsa.server.context import Server
from shinsa.server.replies import Json
from shinsa.store.evaluation.labels import Label, build_subject

MAX_QUEUE_LENGTH = 1000

QueueKind = Literal["random", "doubtful", "disagreements"]
QueueLength = Annotated[int, Query(ge=1, le=MAX_QUEUE_LENGTH)]

router = APIRouter(prefix="/console/runs/{run}/review")


def list_reviewable_metrics(review: Review) -> list[MetricInfo]:
    """Returns the metrics that can be labelled, judged metrics first. Latency and token metrics are excluded."""
    infos = [info for info in review.metrics.values() if has_pass_rule(info) and review.is_reviewable(info)]
    return sorted(infos, key=lambda info: not info.judge)


@dataclass
class Queue:
    """Up to `count` answers that `reviewer` reviews on one metric.

    With `overlap`, an answer stays open until this reviewer has labelled it, even if another has.
    """

    review: Review
    info: MetricInfo
    kind: QueueKind
    count: int
    reviewer: str
    overlap: bool

    def get_review_flags(self) -> dict[str, list[str]]:
        """Returns review flags by answer key, in queue order. Labelled answers stay, so they can be revisited."""
        if self.kind == "disagreements":
            agreement = compute_reviewer_agreement(self.review, self.info.name)
            return {entry.counted_label.key: [] for entry in agreement.disagreements} if agreement else {}
        if self.info is WHOLE_CASE_INFO:
            return {answer.key: [Status.UNDECIDED.value] for answer in self._list_undecided_answers()}
        unlabelled = self.review.copy_with_labels({})
        items = (
            build_random_queue(unlabelled, create_review_sample(self.review, [self.info.name], self.count))
            if self.kind == "random"
            else build_uncertainty_queue(unlabelled, [self.info.name], self.count)
        )
        return {item.answer.key: list(item.review_reasons) for item in items}

    def _list_undecided_answers(self) -> list[ReviewedAnswer]:
        """Returns the first `count` undecided answers without a label, and the labelled ones that rank above them."""
        answers = []
        unlabelled_count = 0
        for answer in list_undecided_answers(self.review):
            answers.append(answer)
            unlabelled_count += not self.is_done(answer)
            if unlabelled_count == self.count:
                break
        return answers

    def list_labels(self, key: str, turn: int | None = None, rubric: str | None = None) -> list[Label]:
        return self.review.list_reviewer_labels(build_subject("label", key, self.info.name, turn, rubric))

    @cached_property
    def _unresolved_keys(self) -> set[str]:
        """The answers with a disagreement that nobody has overruled."""
        labels = (label for label in self.review.labels if label.metric == self.info.name and not label.precedence)
        return {label.key for label in labels if self.review.is_disputed(label)}

    def is_done(self, answer: ReviewedAnswer) -> bool:
        """Returns whether `answer` needs no further label from this reviewer."""
        labels = self.list_labels(answer.key)
        if self.kind == "disagreements":
            return answer.key not in self._unresolved_keys
        if self.overlap:
            return any(label.by == self.reviewer for label in labels)
        names = list_undecided_metrics(answer) if self.info is WHOLE_CASE_INFO else []
        return bool(labels) or (bool(names) and all(self.review.get_label(answer.key, name) for name in names))

    def get_verdict(self, answer: ReviewedAnswer) -> bool | None:
        """Returns whether the metric passed `answer`, or None if it gave no verdict."""
        score = answer.attempt.scores.get(self.info.name)
        rating = score and score_to_rating(self.info, score)
        return rating.passed if rating else None

    def get_answer(self, key: str) -> ReviewedAnswer:
        answer = self.review.answers.get(key)
        if not answer or self.info.name not in (WHOLE_CASE, *answer.attempt.scores):
            raise NotFound(f"The run has no answer with key {key!r} and a score for {self.info.name}.")
        return answer


class AssignmentRequest(Record, forbid_unknown_fields=True):
    """The keys of the answers that the page could show next, in queue order."""

    keys: Annotated[list[str], Meta(max_length=100_000)]


def _build_queue(
    request: Request,
    review: RunReview,
    metric: str,
    queue: QueueKind = "random",
    count: QueueLength = 50,
    overlap: bool = False,
) -> Queue:
    if review.run.state != "finished":
        raise InputError(Message("This run has not finished, so it cannot be reviewed yet."))
    is_whole_case = metric == WHOLE_CASE and queue != "random"
    info = WHOLE_CASE_INFO if is_whole_case else select_metric_infos(review.run, [metric])[0]
    return Queue(review, info, queue, count, get_visitor(request).name, overlap)


SelectedQueue = Annotated[Queue, Depends(_build_queue)]


@router.get("")
def show_queue(
    request: Request,
    run: str,
    review: RunReview,
    server: Server,
    *,
    metric: str = "",
    queue: QueueKind | None = None,
    count: QueueLength = 50,
    overlap: bool = False,
) -> Response:
    """Without `queue` and `metric`, opens the undecided cases if the run has any, and otherwise the random sample."""
    if run != review.run.id:
        return RedirectResponse(build_canonical_url(request, review, "review"))
    has_undecided = any(result.is_undecided for result in review.run.results)
    if queue is None:
        queue = "doubtful" if has_undecided and not metric else "random"
    infos = list_reviewable_metrics(review) if review.run.state == "finished" else []
    if infos and queue != "random" and has_undecided:
        infos.insert(0, WHOLE_CASE_INFO)
    context: dict[str, Any] = {"run": review.run, "infos": infos, "queue": queue, "info": None}
    if infos:
        if queue == "disagreements" and not metric:
            disputed_names = {label.metric for label in review.labels if review.is_disputed(label)}
            metric = next((info.name for info in infos if info.name in disputed_names), "")
        review_queue = _build_queue(request, review, metric or infos[0].name, queue, count, overlap)
        document = LabelDocument(server.store, review, review_queue.info.name)
        context |= {
            "info": review_queue.info,
            "is_whole_case": review_queue.info is WHOLE_CASE_INFO,
            "entries": [(review.answers[key], flags) for key, flags in review_queue.get_review_flags().items()],
            "snapshot_json": to_builtins(get_snapshot(server.store, document.id, document)),
        }
    return render(request, "review/queue.html", count=count, overlap=overlap, max_count=MAX_QUEUE_LENGTH, **context)


@router.get("/answers/{key}")
def show_answer(request: Request, key: str, review_queue: SelectedQueue) -> Response:
    answer, info, review = review_queue.get_answer(key), review_queue.info, review_queue.review
    labels = review_queue.list_labels(key)
    scores = {
        name: score for name, score in answer.attempt.scores.items() if info is WHOLE_CASE_INFO or name == info.name
    }
    # Other reviewers' labels are hidden with the verdict, so that a second label is independent.
    is_revealed = review_queue.kind != "random" or any(label.by == review_queue.reviewer for label in labels)
    rubric_rows = {
        build_target(key, turn, verdict.text): (verdict.rubric, turn, review_queue.list_labels(key, turn, verdict.text))
        for verdict in (list_rubric_verdicts(scores[info.name]) if info.name in scores else ())
        for turn in [normalize_turn(answer, verdict.turn)]
    }
    return render(
        request,
        "review/answer.html",
        info=info,
        answer=answer,
        review=review,
        case=review.corrections.apply(answer.case, answer.result.suite),
        reference_id=build_reference_id(answer),
        labels=labels,
        is_revealed=is_revealed,
        scores=scores if is_revealed else {},
        metrics=review.metrics,
        is_whole_case=info is WHOLE_CASE_INFO,
        rubric_rows=rubric_rows,
        judged=review_queue.get_verdict(answer) if is_revealed else None,
        **build_conversation_context(),
    )


@router.post("/assignment")
async def assign_answer(request: Request, review_queue: SelectedQueue) -> Response:
    """Returns the key of the first open answer that no other reviewer has on screen, and the keys that are done."""
    body = await read_body(request, AssignmentRequest)
    done_keys = {key for key in body.keys if review_queue.is_done(review_queue.get_answer(key))}
    if not hasattr(request.app.state, "assignments"):
        request.app.state.assignments = AssignmentTable()
    open_keys = (key for key in body.keys if key not in done_keys)
    key = request.app.state.assignments.assign_answer(review_queue.info.name, review_queue.reviewer, open_keys)
    return Json({"key": key, "done": sorted(done_keys)})


@router.get("/figures")
def show_statistics(request: Request, review_queue: SelectedQueue, server: Server) -> Response:
    """Renders the statistics and the keys of the answers that are done."""
    review = review_queue.review
    name = review_queue.info.name
    context: dict[str, Any] = {
        "done_keys": [key for key, answer in review.answers.items() if review_queue.is_done(answer)],
        "reviewers": compute_reviewer_agreement(review, name),
        "agreement_text": agreement_text,
        "run": review.run,
        "info": review_queue.info,
    }
    if review_queue.info is WHOLE_CASE_INFO:
        run = apply_labels(review.run, review.stored_labels)
        case_counts = count_cases(run.tally, sum(result.is_undecided for result in run.results))
        return render(request, "review/case_counts.html", case_counts=case_counts, **context)
    samples = server.store.labels.list_samples(review.population)
    training_keys = load_training_keys(review.run.plan, server.store)
    metric_calibration = calibrate_run(review, samples, [name], training_keys).metrics[name]
    return render(request, "review/figures.html", calibration=metric_calibration, report=calibration, **context)

"""Builds review queues: a random sample for measurement, or the most uncertain scores for correction."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shinsa.core import MetricInfo, Outcome, Score, Status, Verdict, gettext_noop
from shinsa.engine.settlement import WHOLE_CASE
from shinsa.labels.review.labelled_run import Review, ReviewedAnswer
from shinsa.results.measures import rank_by_doubt
from shinsa.store.evaluation.labels import ReviewSample

THRESHOLD_MARGIN = 0.1
"""A score within this fraction of the metric's range from the threshold is uncertain."""
UNDECIDED_WEIGHT = 10
"""Greater than the sum of the weights of all other review reasons."""

WHOLE_CASE_INFO = MetricInfo(
    WHOLE_CASE, gettext_noop("Is this answer good enough to send? Your label settles the whole case.")
)

_ROW_KEY_PATTERN = re.compile(r"(doubtful|random:([0-9a-f]{8})):([0-9a-f]{12})(:\d{1,15})?")


class SheetRowKey(NamedTuple):
    """Identifies a sheet row by sample id and answer hash."""

    sample_id: str | None
    answer: str

    def __str__(self) -> str:
        return f"{f'random:{self.sample_id}' if self.sample_id else 'doubtful'}:{self.answer}"

    @classmethod
    def parse(cls, text: str) -> SheetRowKey | None:
        match = _ROW_KEY_PATTERN.fullmatch(text)
        return cls(match[2], match[3]) if match else None


def get_short_key(answer: ReviewedAnswer) -> str:
    return answer.key[:12]


class Item(NamedTuple):
    """One queue entry: an answer on a metric or, if `verdict` is set, on one of the metric's rubrics."""

    answer: ReviewedAnswer
    metric: str
    verdict: Verdict | None
    row_key: SheetRowKey
    review_reasons: Sequence[str] = ()


def normalize_turn(answer: ReviewedAnswer, turn: int | None) -> int | None:
    """Returns `turn`, or None for a single-turn case, whose turn label is its case label."""
    return turn if len(answer.case.turns) > 1 else None


def _get_reviewable_score(answer: ReviewedAnswer, metric: str) -> Score | None:
    score = answer.attempt.scores.get(metric)
    return None if not score or score.status is Status.SKIPPED or answer.case.error or answer.case.fault else score


def list_rubric_verdicts(score: Score) -> list[Verdict]:
    """Returns the verdicts of `score` that a reviewer can label one by one."""
    return [verdict for verdict in score.verdicts if verdict.rubric and not verdict.rubric.gap]


def _iter_unlabelled_items(
    review: Review, answer: ReviewedAnswer, metric: str, sample_id: str | None, rubrics: bool
) -> Iterator[Item]:
    """Yields the unlabelled items of `answer` for `metric`."""
    if score := _get_reviewable_score(answer, metric):
        for verdict in (None, *(list_rubric_verdicts(score) if rubrics else ())):
            turn, rubric = (normalize_turn(answer, verdict.turn), verdict.text) if verdict else (None, None)
            if not review.get_label(answer.key, metric, turn, rubric):
                yield Item(
                    answer=answer,
                    metric=metric,
                    verdict=verdict,
                    row_key=SheetRowKey(sample_id, get_short_key(answer)),
                )


def build_random_queue(review: Review, sample: ReviewSample, *, rubrics: bool = False) -> list[Item]:
    answers = [review.answers[key] for key in dict.fromkeys(sample.members)]
    return [
        item
        for answer in answers
        for metric in sample.metrics
        for item in _iter_unlabelled_items(review, answer, metric, sample.id, rubrics)
    ]


def list_undecided_metrics(answer: ReviewedAnswer) -> list[str]:
    return [name for name, score in answer.attempt.scores.items() if score.status is Status.UNDECIDED]


def list_undecided_answers(review: Review) -> list[ReviewedAnswer]:
    """Returns the answers that keep their case undecided, the most doubtful first."""
    answers = {
        answer.key: answer
        for repeats in review.cases
        for answer in repeats
        if answer.result.is_undecided and list_undecided_metrics(answer)
    }
    return sorted(answers.values(), key=lambda answer: rank_by_doubt(answer.attempt.scores))


def build_case_queue(review: Review, metrics: Sequence[str], count: int, *, rubrics: bool = False) -> list[Item]:
    """Returns one item for each undecided answer, followed by the items of `build_uncertainty_queue`.

    `count` limits the answers and scores together. With `rubrics`, only the latter items are returned.
    """
    answers = [] if rubrics else list_undecided_answers(review)
    items = []
    for answer in answers[:count]:
        first_name, *other_names = list_undecided_metrics(answer)
        metric = WHOLE_CASE if other_names else first_name
        row_key = SheetRowKey(None, get_short_key(answer))
        items.append(
            Item(answer=answer, metric=metric, verdict=None, row_key=row_key, review_reasons=[Status.UNDECIDED.value])
        )
    return items + build_uncertainty_queue(
        review, metrics, count - len(items), rubrics=rubrics, include_undecided=rubrics
    )


def build_uncertainty_queue(
    review: Review, metrics: Sequence[str], count: int, *, rubrics: bool = False, include_undecided: bool = True
) -> list[Item]:
    """Returns items for the `count` most uncertain unlabelled scores. A score with no review reason is omitted.

    Undecided scores come first, by descending `doubt`, unless their case fails regardless of them.
    """
    ranked = []
    for answer in (answer for answers in review.cases for answer in answers if review.answers[answer.key] is answer):
        for metric in metrics:
            score = None if review.get_label(answer.key, metric) else _get_reviewable_score(answer, metric)
            if not score or score.settled_by or (score.status is Status.UNDECIDED and not include_undecided):
                continue
            if reasons := dict(_iter_review_reasons(answer, review.metrics[metric], score)):
                ranked.append((answer, metric, reasons))
    ranked.sort(key=lambda entry: -sum(entry[2].values()))
    return [
        item._replace(review_reasons=list(reasons))
        for answer, metric, reasons in ranked[:count]
        for item in _iter_unlabelled_items(review, answer, metric, None, rubrics)
    ]


def _iter_review_reasons(answer: ReviewedAnswer, info: MetricInfo, score: Score) -> Iterator[tuple[str, float]]:
    """Yields each reason to review `score`, with its weight."""
    if score.status is Status.UNDECIDED:
        base_weight = 0 if answer.result.status is Outcome.FAILED else UNDECIDED_WEIGHT
        yield Status.UNDECIDED.value, base_weight + (score.doubt or 0)
        return
    if score.value is None:
        yield "could not be scored", 1.5
        return
    if split_count := sum(verdict.split for verdict in score.verdicts):
        yield "split votes", 1 + split_count / len(score.verdicts) + 2 * score.borderline
    if score.remarks:
        yield "minor faults", 0.5
    if info.threshold is not None and not info.allows_minor_faults and score.value not in (info.low, info.high):
        span = abs(info.threshold) if info.low is None or info.high is None else info.high - info.low
        if span and (gap := abs(score.value - info.threshold) / span) <= THRESHOLD_MARGIN:
            yield "near the threshold", 1.5 - gap / THRESHOLD_MARGIN
    if score.status is Status.FAILED:
        yield "failed", 0.1  # The reference itself may be wrong.
    decided = [
        other.status for other in answer.attempt.scores.values() if other.status in (Status.PASSED, Status.FAILED)
    ]
    if score.status in decided and (opposing_count := len(decided) - decided.count(score.status)):
        yield "other metrics disagree", opposing_count / (len(decided) - 1)

"""Measures each metric's agreement with labels, and estimates the mean that reviewers would give the whole run."""

from collections.abc import Collection, Mapping, Sequence
from statistics import fmean
from typing import Any, Literal

from shinsa.core import Message, MetricInfo, Record, RunRecord, Score, Verdict, gettext_noop
from shinsa.engine.settlement import WHOLE_CASE, was_undecided
from shinsa.labels.agreement import (
    Agreement,
    Pair,
    Rating,
    compute_agreement,
    find_disagreements,
    format_judge_reason,
    label_to_rating,
    score_to_rating,
    verdict_to_rating,
)
from shinsa.labels.audit.analysis import TRAINING_NOTE, select_metric_infos
from shinsa.labels.review.labelled_run import Review
from shinsa.labels.review.queues import normalize_turn
from shinsa.labels.review.reviewer_agreement import ReviewerAgreement, compute_reviewer_agreement
from shinsa.labels.review.samples import select_random_keys
from shinsa.results.measures import estimate_mean
from shinsa.stats.intervals import Estimate
from shinsa.stats.ppi import MIN_LABELS, PoweredMean, powered_mean
from shinsa.store.evaluation.labels import Label, ReviewSample

RUBRIC_SCALE = MetricInfo("rubric")
UNDECIDED_RATING = Rating(None, None)
"""An undecided answer is part of the population whose mean is corrected, but never counts toward agreement."""


class MetricCalibration(Record):
    """One metric's agreement with labels, and its mean before and after correction."""

    info: MetricInfo
    labels: int
    """The number of labels on whole answers or turns that the metric scored."""
    random_labels: int
    agreement: Agreement
    agreement_on: Literal["random", "all"]
    """The labels that `agreement` uses. A random sample is preferred, since manual selection favours hard cases."""
    rubrics: dict[str, Agreement]
    disagreements: list[Pair]
    rate: bool
    """Whether the labels are binary, so that the means are pass rates."""
    judged: Estimate | None
    powered: PoweredMean | None
    notes: list[Message]
    """If there is no corrected score, the first note gives the reason."""
    reviewers: ReviewerAgreement | None = None


class Calibration(Record):
    """The calibration of each selected metric of `run`."""

    run: RunRecord
    metrics: dict[str, MetricCalibration]
    case_reviewers: ReviewerAgreement | None = None
    """The agreement between reviewers' labels on whole cases, which belong to no metric."""


def calibrate_run(
    review: Review,
    samples: Sequence[ReviewSample],
    metrics: Sequence[str] = (),
    training_keys: Mapping[str, Collection[str]] | None = None,
) -> Calibration:
    """`samples` must come from the run's population. `metrics` defaults to every metric that has a label.

    `training_keys` has, by metric name, the answers that its judge learned from. They are left out.
    """
    training_keys = training_keys or {}
    labelled = {label.metric for label in (*review.labels, *review.outdated_labels)}
    infos = select_metric_infos(review.run, metrics or [name for name in review.metrics if name in labelled])
    return Calibration(
        review.run,
        {info.name: _calibrate_metric(review, samples, info, training_keys.get(info.name, ())) for info in infos},
        compute_reviewer_agreement(review, WHOLE_CASE),
    )


def _calibrate_metric(
    review: Review, samples: Sequence[ReviewSample], info: MetricInfo, training_keys: Collection[str]
) -> MetricCalibration:
    scores = (
        (key, answer.attempt.scores.get(info.name))
        for key, answer in review.answers.items()
        if key not in training_keys
    )
    ratings = {key: rating for key, score in scores if score and (rating := _get_rating(info, score))}
    labels = [label for label in review.labels if label.metric == info.name and label.key not in training_keys]
    pairs = {
        (label.key, label.turn): pair
        for label in labels
        if not label.rubric and (pair := _pair_label(review, info, label))
    }
    sampled_keys, notes = select_random_keys(
        review, samples, info.name, {key: rating.passed for key, rating in ratings.items()}
    )
    sampled_pairs = {key: pairs[key, None] for key in sampled_keys}
    is_rate = any(pair.person.value is None for pair in (sampled_pairs or pairs).values())
    judge_mean, ppi_estimate = (
        _estimate_means(review, info, ratings, sampled_pairs, is_rate) if ratings else (None, None)
    )
    rubrics = _group_rubric_pairs(review, labels)
    uses_random_sample = len(sampled_pairs) >= min(MIN_LABELS, max(len(pairs), 1))
    agreement = compute_agreement(
        _list_decided(sampled_pairs if uses_random_sample else pairs), lower_is_better=info.lower_is_better
    )
    if sampled_pairs:
        notes += _build_sample_warnings(review, info, sampled_keys)
    elif not notes:
        notes.append(_explain_missing_correction(review, info, labels))
    if pairs and not uses_random_sample:
        notes.append(
            Message(gettext_noop("Agreement is over labels that were picked, so it may not hold for the whole run."))
        )
    if undecided_count := sum(rating is UNDECIDED_RATING for rating in ratings.values()):
        message = gettext_noop(
            "Answers that the metric left undecided: %(count)s. Their labels count toward the corrected score, but "
            "not toward agreement."
        )
        notes.append(Message(message, {"count": f"{undecided_count:,}"}))
    notes += _describe_excluded_labels(review, info, training_keys)
    rubric_names = sorted(rubrics, key=lambda name: -sum(pair.is_disagreement for pair in rubrics[name]))
    return MetricCalibration(
        info=info,
        labels=len(pairs),
        random_labels=len(sampled_pairs),
        agreement=agreement,
        agreement_on="random" if uses_random_sample else "all",
        rubrics={name: compute_agreement(rubrics[name]) for name in rubric_names},
        disagreements=find_disagreements(
            [*_list_decided(pairs), *(pair for group in rubrics.values() for pair in group)]
        ),
        rate=is_rate,
        judged=judge_mean,
        powered=ppi_estimate,
        notes=notes,
        reviewers=compute_reviewer_agreement(review, info.name),
    )


def _describe_excluded_labels(review: Review, info: MetricInfo, training_keys: Collection[str]) -> list[Message]:
    counts_by_message = {
        TRAINING_NOTE: sum(key in training_keys for key in review.answers),
        gettext_noop("Labels that no longer apply, because the case's reference or input has changed: %(count)s."): sum(
            label.metric == info.name for label in review.outdated_labels
        ),
    }
    return [Message(message, {"count": f"{count:,}"}) for message, count in counts_by_message.items() if count]


def _get_rating(info: MetricInfo, score: Score) -> Rating | None:
    return UNDECIDED_RATING if was_undecided(score) else score_to_rating(info, score)


def _list_decided(pairs: Mapping[Any, Pair]) -> list[Pair]:
    return [pair for pair in pairs.values() if pair.judge is not UNDECIDED_RATING]


def _pair_label(review: Review, info: MetricInfo, label: Label) -> Pair | None:
    answer = review.answers[label.key]
    score = answer.attempt.scores.get(info.name)
    if score and label.turn is not None:
        score = score.turns[label.turn] if label.turn < len(score.turns) else None
    if score is None or (rating := _get_rating(info, score)) is None:
        return None
    return _build_pair(review, label, label_to_rating(info, label.required_value), rating, format_judge_reason(score))


def _build_pair(review: Review, label: Label, person: Rating, judge: Rating, reason: str) -> Pair:
    case = review.answers[label.key].case
    turn = case.turns[-1 if label.turn is None else label.turn]
    case_id = label.case_id if label.rubric else case.id
    return Pair(
        id=case_id,
        person=person,
        judge=judge,
        reason=reason,
        rubric=label.rubric or None,
        prompt=turn.prompt,
        response=turn.response or "",
    )


def _group_rubric_pairs(review: Review, labels: Sequence[Label]) -> dict[str, list[Pair]]:
    groups: dict[str, list[Pair]] = {}
    for label in (label for label in labels if label.rubric):
        answer = review.answers[label.key]
        score = answer.attempt.scores.get(label.metric or "")
        for verdict in score.verdicts if score else ():
            if (verdict.text, normalize_turn(answer, verdict.turn)) == (label.rubric, label.turn):
                if rating := verdict_to_rating(verdict):
                    person = label_to_rating(RUBRIC_SCALE, label.required_value)
                    pair = _build_pair(review, label, person, rating, verdict.reason)
                    groups.setdefault(_get_rubric_group(verdict, label.metric), []).append(pair)
                break
    return groups


def _get_rubric_group(verdict: Verdict, metric: str | None) -> str:
    """Returns the group name. Sentences and generated rubrics are case-specific, so are grouped by metric or type."""
    if verdict.rubric is None:
        return f"({metric})"
    return f"({verdict.rubric.type or metric})" if verdict.rubric.group == metric else verdict.text


def _estimate_means(
    review: Review, info: MetricInfo, ratings: dict[str, Rating], sampled_pairs: dict[str, Pair], is_rate: bool
) -> tuple[Estimate | None, PoweredMean | None]:
    """Returns the judge's mean and the prediction-powered (PPI) mean.

    Each case counts once. For a labelled case, the judge's value comes from the labelled repeats only.
    """
    bounds = (0.0, 1.0) if is_rate else (info.low, info.high)

    def to_number(rating: Rating) -> float:
        if rating is UNDECIDED_RATING:  # The correction is unbiased whatever the prediction is.
            return fmean(bound or 0.0 for bound in bounds)
        return float(bool(rating.passed)) if is_rate else rating.value or 0.0

    predictions: list[float] = []
    decided_values = []
    labels = {}
    for answers in review.cases:
        if scored := [answer.key for answer in answers if answer.key in ratings]:
            predicted = fmean(to_number(ratings[key]) for key in scored)
            if all(ratings[key] is not UNDECIDED_RATING for key in scored):
                decided_values.append(predicted)
            if labelled := [key for key in scored if key in sampled_pairs]:
                labels[len(predictions)] = fmean(to_number(sampled_pairs[key].person) for key in labelled)
            predictions.append(fmean(to_number(ratings[key]) for key in labelled) if labelled else predicted)
    mean, low, high, _ = estimate_mean(decided_values, len(predictions) - len(decided_values), *bounds)
    judge_mean = None if mean is None else Estimate(mean, low, high)
    return judge_mean, powered_mean(predictions, labels, *bounds) if labels else None


def _explain_missing_correction(review: Review, info: MetricInfo, labels: Sequence[Label]) -> Message:
    ids = {result.id for result in review.run.results}
    earlier = (label for label in review.stored_labels.values() if label.metric == info.name and label.case_id in ids)
    if any(label.sampling == "random" and label.run != review.run.id and not label.withdrawn for label in earlier):
        message = gettext_noop(
            "No corrected score: the random labels were drawn from a run with other answers or cases, so those that "
            "still apply are no random sample of this one. Draw one with `shinsa labels queue %(run)s --random`."
        )
    elif labels:
        message = gettext_noop(
            "No corrected score: no whole answer was labelled in a random sample, and picked ones would bias it. "
            "Draw one with `shinsa labels queue %(run)s --random`."
        )
    else:
        message = gettext_noop("No label applies to these answers. Begin with `shinsa labels queue %(run)s --random`.")
    return Message(message, {"run": review.run.id})


def _build_sample_warnings(review: Review, info: MetricInfo, sampled_keys: Sequence[str]) -> list[Message]:
    """Returns warnings about the labels of `sample` that may bias the corrected score."""
    labels = [label for key in sampled_keys if (label := review.get_label(key, info.name))]
    notes = []
    if len(labels) < MIN_LABELS:
        message = gettext_noop(
            "With fewer than %(count)s random labels, the corrected score is that of the labels alone."
        )
        notes.append(Message(message, {"count": str(MIN_LABELS)}))
    if reused_count := sum(label.run != review.run.id for label in labels):
        message = gettext_noop(
            "%(count)s labels were given on the same answers in an earlier run. If the judge was tuned on them, it "
            "looks better than it is: draw again with another --seed."
        )
        notes.append(Message(message, {"count": f"{reused_count:,}"}))
    if unblinded_count := sum(label.sampling != "random" for label in labels):
        message = gettext_noop(
            "%(count)s of the drawn cases were labelled or mended by someone who may have seen the verdict."
        )
        notes.append(Message(message, {"count": f"{unblinded_count:,}"}))
    return notes

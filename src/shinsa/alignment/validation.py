"""Learns guidelines for one metric, and cross-validates them against the labels.

Guidelines are written once for each fold, from the other folds, and are applied to that fold. Every label thus
measures guidelines that were written without it. The candidate for adoption is written from all labels.
"""

import asyncio
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, cast

from shinsa.alignment.guideline_writer import PURPOSE, write_guidelines
from shinsa.alignment.labelled_answers import LabelledAnswer, split_folds
from shinsa.core import ModelError, RunStopped
from shinsa.core.alignment import Alignment
from shinsa.engine.context import RunContext
from shinsa.engine.guidelines import apply_guidelines, get_pass_status, is_scored
from shinsa.judge.questions import JudgeSpec
from shinsa.judge.sampler import BatchPendingError
from shinsa.stats.adoption import compute_adoption_test
from shinsa.stats.intervals import rate_interval

FOLD_COUNT = 3
MIN_LABEL_COUNT = 12
MIN_CLASS_COUNT = 2

AlignmentStatus = Literal[
    "adopted", "rejected", "no_guidelines", "no_disagreement", "too_few_labels", "up_to_date", "waiting", "error"
]


@dataclass(frozen=True, kw_only=True)
class AgreementRate:
    """The fraction of labels that the judge agrees with, and its 95% interval."""

    agreed: int
    count: int
    rate: float
    low: float
    high: float


@dataclass(frozen=True, kw_only=True)
class Validation:
    """Agreement on held-out labels. See `shinsa.stats.adoption` for the p-values."""

    before: AgreementRate
    after: AgreementRate
    fixed: int
    """The number of labels that the judge agrees with only with the new guidelines."""
    broken: int
    """The number of labels that it agrees with only without them."""
    gain_p_value: float
    association_p_value: float


@dataclass(kw_only=True)
class MetricAlignment:
    """The result of aligning one metric."""

    status: AlignmentStatus
    message: str
    label_count: int = 0
    validation: Validation | None = None
    alignment: Alignment | None = None
    """The guidelines that were adopted or rejected."""


@dataclass(frozen=True, kw_only=True)
class GuidelineLearner:
    """Learns guidelines for one metric of one agent."""

    context: RunContext
    agent: str
    judge_specs: Mapping[str, JudgeSpec]
    """The metric's judge, by suite id."""
    current: Alignment | None
    seed: int

    async def learn_guidelines(self, answers: Sequence[LabelledAnswer]) -> MetricAlignment:
        """Returns the status `adopted` if the guidelines should be stored. Finished requests are always cached."""
        try:
            result = await self._cross_validate(answers)
        except (ModelError, RunStopped, BatchPendingError) as error:
            is_waiting = str(error) == str(BatchPendingError())
            result = MetricAlignment(status="waiting" if is_waiting else "error", message=str(error))
        result.label_count = len(answers)
        return result

    async def _cross_validate(self, answers: Sequence[LabelledAnswer]) -> MetricAlignment:
        folds = split_folds(answers, FOLD_COUNT, self.seed)
        if message := _explain_too_few_labels(answers, len(folds)):
            return MetricAlignment(status="too_few_labels", message=message)
        ordered = [answer for fold in folds for answer in fold]
        labels = [answer.passed for answer in ordered]
        before = await _gather_all(self._predict_verdict(answer, self.current) for answer in ordered)
        if before == labels:
            message = f"The judge already agrees with all {len(labels)} labels, so there is nothing to learn."
            return MetricAlignment(status="no_disagreement", message=message)

        training_sets = [[answer for other in folds if other is not fold for answer in other] for fold in folds]
        model = self.judge_specs[answers[0].suite].model
        candidate, *fold_candidates = await _gather_all(
            write_guidelines(self.context.sampler, model, training, self.current, self.agent)
            for training in (answers, *training_sets)
        )
        if candidate is None:
            message = "No rule was found that explains the disagreements. Notes that say why an answer fails help most."
            return MetricAlignment(status="no_guidelines", message=message)
        after = await _gather_all(
            self._predict_verdict(answer, fold_candidate or self.current)
            for fold, fold_candidate in zip(folds, fold_candidates, strict=True)
            for answer in fold
        )
        return _decide_adoption(candidate, labels, before, after)

    async def _predict_verdict(self, answer: LabelledAnswer, alignment: Alignment | None) -> bool | None:
        score = answer.score
        if alignment:
            score = await apply_guidelines(
                self.context.judge,
                answer.case,
                score,
                info=answer.info,
                judge_spec=self.judge_specs[answer.suite],
                alignment=alignment,
                purpose=PURPOSE,
            )
        if not is_scored(score):
            raise ModelError(score.reason)
        return get_pass_status(answer.info, score)


async def _gather_all[T](awaitables: Iterable[Awaitable[T]]) -> list[T]:
    """Raises the first exception only after all have finished, so that one batch file holds all their requests."""
    results = await asyncio.gather(*awaitables, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return cast("list[T]", results)


def _explain_too_few_labels(answers: Sequence[LabelledAnswer], fold_count: int) -> str | None:
    pass_count = sum(answer.passed for answer in answers)
    fail_count = len(answers) - pass_count
    if len(answers) < MIN_LABEL_COUNT or min(pass_count, fail_count) < MIN_CLASS_COUNT:
        return (
            f"Too few labels: {pass_count} passing and {fail_count} failing, on answers that have a score. At least "
            f"{MIN_LABEL_COUNT} are needed, with {MIN_CLASS_COUNT} of each kind; about 30 work well."
        )
    if fold_count < FOLD_COUNT:
        return f"The labels cover {fold_count} distinct prompt(s). At least {FOLD_COUNT} are needed to hold some out."
    return None


def _decide_adoption(
    candidate: Alignment, labels: Sequence[bool], before: Sequence[bool | None], after: Sequence[bool | None]
) -> MetricAlignment:
    test = compute_adoption_test(labels, before, after)
    validation = Validation(
        before=_compute_agreement(labels, before),
        after=_compute_agreement(labels, after),
        fixed=test.fixed_count,
        broken=test.broken_count,
        gain_p_value=test.gain_p_value,
        association_p_value=test.association_p_value,
    )
    if test.is_significant:
        return MetricAlignment(status="adopted", message="", validation=validation, alignment=candidate)
    if test.fixed_count <= test.broken_count:
        cause = "the guidelines did not improve agreement on held-out labels."
    elif test.has_gain:
        cause = "the verdicts still match the held-out labels no better than chance could. More labels may settle it."
    else:
        cause = "the gain on held-out labels could be chance. More labels may settle it."
    return MetricAlignment(
        status="rejected", message=f"Not adopted: {cause}", validation=validation, alignment=candidate
    )


def _compute_agreement(labels: Sequence[bool], verdicts: Sequence[bool | None]) -> AgreementRate:
    agreed = sum(label == verdict for label, verdict in zip(labels, verdicts, strict=True))
    rate, low, high = rate_interval(agreed, len(labels))
    return AgreementRate(agreed=agreed, count=len(labels), rate=rate, low=low, high=high)

"""Replaces the figures of a quality statement with what reviewers would give, overall and in each slice."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from msgspec.structs import asdict

from shinsa.core import CaseResult, Message, MetricInfo, Outcome, Status, gettext_noop
from shinsa.engine.label_selection import COUNTING_RULE
from shinsa.engine.settlement import WHOLE_CASE, was_undecided
from shinsa.labels.agreement import label_to_rating, score_to_rating
from shinsa.labels.agreement_text import format_bounds, format_statistic
from shinsa.labels.review.labelled_run import Review, ReviewedAnswer
from shinsa.labels.review.reviewer_agreement import compute_reviewer_agreement
from shinsa.labels.review.samples import select_random_keys
from shinsa.report import numbers
from shinsa.report.messages import format_examples
from shinsa.results.measures import (
    CASES_PASSED,
    MeanEstimate,
    compute_case_value,
    estimate_mean,
    get_direction_sign,
    get_extreme_values,
    get_worst_value,
    has_crashed,
    is_undecided,
)
from shinsa.results.slices.analysis import RUBRIC, Slice, SliceScore, Slicing, group_cases
from shinsa.results.slices.statement import CorrectedScore
from shinsa.results.slices.terminal import format_mean
from shinsa.stats.ppi import powered_mean
from shinsa.store.evaluation.labels import ReviewSample


@dataclass
class _CaseValues:
    """One metric's values, by case index."""

    bounds: tuple[float | None, float | None]
    extremes: tuple[float, float]
    automatic: dict[int, float | None] = field(default_factory=dict)
    """The value without labels, or None if it is undecided. A case with an error or a skipped score is absent."""
    reviewed: dict[int, float] = field(default_factory=dict)
    sampled: set[int] = field(default_factory=set)
    """The cases in a random sample. Reviewers skipped those that are not in `reviewed`."""
    crashed: set[int] = field(default_factory=set)
    trusts_predictions: bool = True
    """False if the judge learned from sampled labels, so that its accuracy on them is optimistic."""


class FigureCorrector:
    """Applies a run's labels to its slices."""

    def __init__(
        self, review: Review, samples: Sequence[ReviewSample], training_keys: Mapping[str, Collection[str]]
    ) -> None:
        self._review, self._training_keys = review, training_keys
        self._sampled_keys: dict[str, set[str]] = {}
        labelled_names = {label.metric for label in review.labels}
        for name, info in review.metrics.items():
            if name not in labelled_names:
                self._sampled_keys[name] = set()
                continue
            scores = ((key, answer.attempt.scores.get(name)) for key, answer in review.answers.items())
            verdicts = {
                key: score.status is Status.PASSED
                for key, score in scores
                if score and (was_undecided(score) or score_to_rating(info, score))
            }
            self._sampled_keys[name] = set(select_random_keys(review, samples, name, verdicts, keep_skipped=True)[0])
        self.has_case_labels = WHOLE_CASE in labelled_names
        """Whether any label is on a whole case. Such a label corrects only the pass rate."""
        outcomes = {key: answer.attempt.status is Outcome.PASSED for key, answer in review.answers.items()}
        case_keys, _ = select_random_keys(review, samples, WHOLE_CASE, outcomes, keep_skipped=True)
        self._sampled_keys[WHOLE_CASE] = set(case_keys)

    @property
    def has_sample(self) -> bool:
        return any(self._sampled_keys.values())

    def __call__(self, slicing: Slicing) -> list[Message]:
        """Updates `slicing` in place, and returns sentences on how each labelled metric was corrected."""
        notes, uncorrected_names = [], []
        for name, info in list(slicing.metrics.items()):
            is_rate = name in slicing.rates or any(
                isinstance(label.value, bool) and label.metric == name and not label.rubric
                for label in self._review.labels
            )
            values = self._collect_values(info, is_rate)
            is_changed = any(value != values.automatic[index] for index, value in values.reviewed.items())
            if not (values.sampled or is_changed):
                uncorrected_names.append(name)
                continue
            notes += _describe_correction(name, values, format_mean(slicing, name, slicing.overall.scores[name]))
            if is_rate and name not in slicing.rates:
                slicing.rates.append(name)
                slicing.metrics[name] = MetricInfo(name, info.description)
                message = gettext_noop("%(metric)s is stated as a pass rate, because reviewers gave pass or fail.")
                notes.append(Message(message, {"metric": name}))
            self._correct_slices(slicing, name, values)
        if notes and uncorrected_names:
            message = gettext_noop("Not corrected by reviewers: %(metrics)s.")
            notes.append(Message(message, {"metrics": format_examples(uncorrected_names)}))
        return notes + self._describe_reviewer_agreement()

    def _describe_reviewer_agreement(self) -> list[Message]:
        notes = []
        for metric in (*self._review.metrics, WHOLE_CASE):
            if (agreement := compute_reviewer_agreement(self._review, metric)) and agreement.rate:
                rate, bounds = format_statistic(agreement.rate.value, True), format_bounds(agreement.rate, True)
                notes.append(
                    Message(
                        t"On {metric}, reviewers agree with each other on {rate} ({bounds}) of the "
                        t"{agreement.count:,} answers that several of them labelled."
                    )
                )
        return [*notes, COUNTING_RULE] if notes else []

    def _correct_slices(self, slicing: Slicing, name: str, values: _CaseValues) -> None:
        run = self._review.run
        # Labels on whole answers cannot correct one rubric's figure, so it is not stated beside corrected ones.
        slicing.slices = [s for s in slicing.slices if not (s.by == RUBRIC and name in s.scores)]
        groupings = {by: group_cases(run, by) for by in {data_slice.by for data_slice in slicing.slices} - {RUBRIC}}
        overall = _correct_score(slicing.overall, name, values, range(len(run.results)))
        sign = get_direction_sign(slicing.metrics[name])
        for data_slice in (data_slice for data_slice in slicing.slices if name in data_slice.scores):
            score = _correct_score(data_slice, name, values, groupings[data_slice.by][data_slice.name])
            score.weak &= score.mean is not None and sign * score.mean < sign * (overall.mean or 0.0)

    def _collect_values(self, info: MetricInfo, is_rate: bool) -> _CaseValues:
        results = self._review.run.results
        names = [*self._deciding_metrics, WHOLE_CASE] if info is CASES_PASSED else [info.name]
        # The pass rate uses the largest sample, with any labels that its answers have on the other metrics.
        sampled_keys: set[str] = max((self._sampled_keys[name] for name in names), key=len, default=set())
        worst = get_worst_value(info, results)
        numeric_values = [compute_case_value(info, result, worst) for result in results]
        values = (
            _CaseValues((0.0, 1.0), (0.0, 1.0))
            if is_rate
            else _CaseValues((info.low, info.high), get_extreme_values(info, numeric_values))
        )
        values.trusts_predictions = all(sampled_keys.isdisjoint(self._training_keys.get(name, ())) for name in names)
        for index, (result, answers) in enumerate(zip(results, self._review.cases, strict=True)):
            value = numeric_values[index]
            if value is None and not is_undecided(info, result):
                continue
            if value is not None and is_rate and info is not CASES_PASSED:
                value = _compute_pass_rate(info, result)
            values.automatic[index] = value
            if value is not None and has_crashed(result):
                values.crashed.add(index)
                continue
            if sampled := [answer for answer in answers if answer.key in sampled_keys]:
                values.sampled.add(index)
            ratings = [rating for a in sampled or answers if (rating := self._rate_answer(a, info, is_rate))]
            if ratings:
                reviewed, automatic = fmean(r[0] for r in ratings), fmean(r[1] for r in ratings)
                if info is CASES_PASSED:
                    reviewed = min(rating[0] for rating in ratings)
                # Reviewers usually see one repeat, which stands for the case unless they agree with its score.
                values.reviewed[index] = value if value is not None and reviewed == automatic else reviewed
        return values

    @cached_property
    def _deciding_metrics(self) -> list[str]:
        """The metrics on which some answer can pass or fail."""
        scores = (item for answer in self._review.answers.values() for item in answer.attempt.scores.items())
        statuses = (Status.PASSED, Status.FAILED, Status.UNDECIDED)
        return list(dict.fromkeys(name for name, score in scores if score.status in statuses))

    def _rate_answer(self, answer: ReviewedAnswer, info: MetricInfo, is_rate: bool) -> tuple[float, float] | None:
        """Returns the reviewed and the automatic value of `answer`, or None if it has no usable label."""
        if info is CASES_PASSED:
            passed = self._find_outcome(answer)
            return None if passed is None else (float(passed), float(answer.attempt.status is Outcome.PASSED))
        label, score = self._review.get_label(answer.key, info.name), answer.attempt.scores.get(info.name)
        if not (label and score):
            return None
        rating, automatic = label_to_rating(info, label.required_value), score_to_rating(info, score)
        if is_rate:
            return float(bool(rating.passed)), float(bool(automatic and automatic.passed))
        return rating.value or 0.0, score.value or 0.0

    def _find_outcome(self, answer: ReviewedAnswer) -> bool | None:
        """Returns whether `answer` passes once its labels replace its scores, or None if that is unknown."""
        review, statuses, is_labelled = self._review, [], False
        case_label = review.get_label(answer.key, WHOLE_CASE)
        for name in self._deciding_metrics:
            label = review.get_label(answer.key, name)
            if label and (passed := label_to_rating(review.metrics[name], label.required_value).passed) is not None:
                statuses.append(Status.PASSED if passed else Status.FAILED)
                is_labelled = True
            elif score := answer.attempt.scores.get(name):
                statuses.append(score.status)
        if case_label and not case_label.value:
            return False
        if not is_labelled:
            return True if case_label else None
        if Status.FAILED in statuses:
            return False
        return None if Status.UNDECIDED in statuses or Status.ERROR in statuses else True


def _compute_pass_rate(info: MetricInfo, result: CaseResult) -> float:
    scores = (attempt.scores.get(info.name) for attempt in result.attempts)
    return fmean(bool(score and (rating := score_to_rating(info, score)) and rating.passed) for score in scores)


def _correct_score(data_slice: Slice, name: str, values: _CaseValues, indices: Sequence[int]) -> SliceScore:
    score = data_slice.scores[name] = CorrectedScore(**asdict(data_slice.scores[name]))
    indices = [index for index in indices if index in values.automatic]
    score.uncorrected_mean, score.reviewed = score.mean, sum(index in values.reviewed for index in indices)
    score.rest = score.p = None
    if values.sampled:
        score.count, score.undecided = len(indices), 0
        score.mean, score.low, score.high, score.mean_range = _estimate_from_sample(values, indices)
    else:
        case_values = [values.reviewed.get(index, values.automatic[index]) for index in indices]
        decided = [value for value in case_values if value is not None]
        score.count, score.undecided = len(decided), len(indices) - len(decided)
        score.mean, score.low, score.high, score.mean_range = estimate_mean(decided, score.undecided, *values.bounds)
    return score


def _estimate_from_sample(values: _CaseValues, indices: Sequence[int]) -> MeanEstimate:
    """Returns the mean, its bounds and, if sampled cases were skipped, its range from their lowest to highest value."""
    crashed_values = [values.automatic[index] or 0.0 for index in indices if index in values.crashed]
    scored = [index for index in indices if index not in values.crashed]
    if not scored:
        return estimate_mean(crashed_values, 0, *values.bounds)
    if values.sampled.isdisjoint(scored):
        return MeanEstimate(None, *values.bounds)
    lowest, highest = sorted(values.extremes)
    predictions = [
        value
        if values.trusts_predictions and (value := values.automatic[index]) is not None
        else (lowest + highest) / 2
        for index in scored
    ]
    # Labels outside the sample are not random, but they still limit what the mean can be.
    reviewed_values = [values.reviewed[index] for index in scored if index in values.reviewed]
    minimum, maximum = (
        (sum(reviewed_values) + end * (len(scored) - len(reviewed_values))) / len(scored) for end in (lowest, highest)
    )

    def estimate(skipped_value: float) -> list[float]:
        labels = {n: values.reviewed.get(i, skipped_value) for n, i in enumerate(scored) if i in values.sampled}
        mean, low, high = powered_mean(predictions, labels, *values.bounds).corrected
        mean = min(max(mean, minimum), maximum) if None not in values.bounds else mean
        ends = mean, min(mean if low is None else low, mean), max(mean if high is None else high, mean)
        return [(end * len(scored) + sum(crashed_values)) / len(indices) for end in ends]

    (low_mean, low, _), (high_mean, _, high) = estimate(lowest), estimate(highest)
    mean_range = None if low_mean == high_mean else (low_mean, high_mean)
    has_interval = low < high
    return MeanEstimate(
        (low_mean + high_mean) / 2, low if has_interval else None, high if has_interval else None, mean_range
    )


def _describe_correction(name: str, values: _CaseValues, uncorrected: str) -> list[Message]:
    if values.sampled:
        count = len(values.sampled & values.reviewed.keys())
        message = gettext_noop(
            "%(metric)s is corrected with reviewers' labels on a random sample of %(count)s cases (prediction-powered "
            "inference). Without them it is %(figure)s. A condition with no sampled case has no figure."
        )
    else:
        count = len(values.reviewed)
        message = gettext_noop(
            "%(metric)s uses reviewers' labels for %(count)s cases, which are not a random sample, and the automatic "
            "score for the others. Without the labels it is %(figure)s."
        )
    notes = [Message(message, {"metric": name, "count": numbers.format_count(count), "figure": uncorrected})]
    if skipped_count := len(values.sampled - values.reviewed.keys()):
        message = gettext_noop(
            "Sampled cases without a label on %(metric)s: %(count)s. A range a … b runs from all of them failing to "
            "all of them passing."
        )
        notes.append(Message(message, {"metric": name, "count": numbers.format_count(skipped_count)}))
    return notes

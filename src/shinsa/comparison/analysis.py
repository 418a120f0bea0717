"""Compares later runs with a first run, using paired tests over their cases."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Literal, get_args

from shinsa.comparison.case_pairs import (
    Pair,
    describe_setup_differences,
    find_incomparable_pairs,
    have_same_answers,
    pair_cases,
)
from shinsa.core import InputError, MetricInfo, Outcome, Record, RunRecord, Spend, Status
from shinsa.core.messages import Message, gettext_noop
from shinsa.report.messages import format_examples
from shinsa.results.measures import (
    CASES_PASSED,
    compute_case_value,
    get_direction_sign,
    get_extreme_values,
    get_worst_value,
    has_crashed,
    is_efficiency,
    is_undecided,
)
from shinsa.stats.holm import Corrected, holm
from shinsa.stats.intervals import ALPHA
from shinsa.stats.paired import Paired, difference

Finding = Literal["better", "worse", "unclear"]
Change = Literal["regressed", "mixed", "incomparable", "undecided", "improved", "same"]
Values = tuple[float | None, float | None]
Range = tuple[float, float]

_PASS_RATE_ALPHA_DIVISOR = 5
"""The pass rate is derived from the metrics, so it is outside their Holm correction and is tested at `ALPHA` / 5."""


class Difference(Record, omit_defaults=False):
    """One metric, second run minus first. Wins, losses and the verdict are the second run's."""

    info: MetricInfo
    pairs: int = 0
    first: float | None = None
    second: float | None = None
    difference: float | None = None
    low: float | None = None
    high: float | None = None
    confidence: float = 1 - ALPHA
    """Above 0.95 if the multiple-testing correction raised it, so that the interval agrees with the verdict."""
    p: float = 1.0
    p_uncorrected: float = 1.0
    test: str = ""
    verdict: Finding = "unclear"
    wins: int = 0
    ties: int = 0
    losses: int = 0
    cases_needed: int | None = None
    """The total case count that would resolve an unclear result. None if the difference is 0 or scores are missing."""
    unscored: tuple[int, int] = (0, 0)
    """Cases that have no score in this run but have one in the other."""
    undecided: tuple[int, int] = (0, 0)
    """Cases that are undecided in each run. The interval and the verdict hold however they are settled."""
    first_range: Range | None = None
    second_range: Range | None = None
    difference_range: Range | None = None
    """With undecided cases, the lowest and highest that `first`, `second` and `difference` can be over all pairs."""


class Preference(Record, omit_defaults=False):
    """A judge's choice between the two outputs of one case."""

    share: float | None
    """1 if the second run is preferred, 0 if the first is, and 0.5 for a tie. None if there is no verdict."""
    reason: str
    consistent: bool = True
    """The preference was the same in both presentation orders."""


class CaseChange(Record):
    """One case's results in both runs, and how they differ."""

    results: Pair
    change: Change
    values: dict[str, Values]
    differences: dict[str, float]
    """For the metrics that both runs scored."""
    preference: Preference | None = None


class Comparison(Record):
    """The result of comparing two runs."""

    first: RunRecord
    second: RunRecord
    metrics: dict[str, Difference]
    cases_passed: Difference
    usage: dict[str, Difference]
    """Time, tokens and cost, which are reported but affect no verdict."""
    cases: list[CaseChange]
    """Regressions first."""
    notes: list[Message]
    complete: bool
    """The second run has every case and metric of the first, and lacks no score that the first has."""
    spend: list[Spend]
    """The cost of pairwise judging."""
    may_hide_regression: bool = False
    """Settling the undecided scores could reveal a regression."""

    @property
    def incomparable_ids(self) -> list[str]:
        """The cases that were scored against different ground truth. They are excluded from the metrics' tests."""
        return [case.results[1].id for case in self.cases if case.change == "incomparable"]

    @property
    def tested(self) -> list[Difference]:
        """The metrics that applied to any case, then the pass rate."""
        applied = (
            metric for metric in self.metrics.values() if metric.pairs or any(metric.unscored + metric.undecided)
        )
        return [*applied, self.cases_passed]

    def list_metric_names(self, verdict: Finding) -> list[str]:
        return [metric.info.name for metric in self.tested if metric.verdict == verdict]

    @property
    def has_scores(self) -> bool:
        """Whether any answer of the second run was checked. Two runs that both crashed throughout are not a tie."""
        return any(
            case.preference
            or any(
                name in self.metrics and score.status not in (Status.ERROR, Status.SKIPPED)
                for name, score in attempt.scores.items()
            )
            for case in self.cases
            for attempt in case.results[1].attempts
            if not attempt.case.error
        )

    @property
    def has_too_few_cases(self) -> bool:
        """Whether a metric worsened, with too few cases for significance even if all of them had worsened."""
        min_p_value = 2 * 0.5 ** (len(self.cases) - len(self.incomparable_ids))
        worsened = (metric for metric in self.tested if (metric.difference or 0) * get_direction_sign(metric.info) < 0)
        return any(min_p_value >= 1 - metric.confidence for metric in worsened)


def evaluate_gate(comparisons: Sequence[Comparison]) -> Outcome:
    """Fails on a significant regression; inconclusive if missing, undecided or incomparable scores may hide one."""
    if any(comparison.list_metric_names("worse") for comparison in comparisons):
        return Outcome.FAILED
    is_certain = all(
        comparison.complete
        and comparison.has_scores
        and not (comparison.has_too_few_cases or comparison.may_hide_regression or comparison.incomparable_ids)
        for comparison in comparisons
    )
    return Outcome.PASSED if is_certain else Outcome.INCONCLUSIVE


class UndecidedPairs(Record):
    """The pairs of cases in which one metric is undecided, by their index."""

    indexes: tuple[frozenset[int], frozenset[int]] = (frozenset(), frozenset())
    """Those that are undecided in the first run, and in the second."""
    worst_changes: dict[int, float] = {}
    """Second minus first, if each undecided score is settled against the second run."""
    best_changes: dict[int, float] = {}
    """The same, if each is settled in favour of the second run."""
    value_ranges: dict[int, tuple[Range, Range]] = {}
    """The worst and the best possible value, in the first run and in the second."""


def _find_undecided_pairs(
    info: MetricInfo, pairs: Mapping[int, Pair], values: Sequence[Values], identical: Collection[int]
) -> UndecidedPairs:
    first, second = (frozenset(i for i, pair in pairs.items() if is_undecided(info, pair[side])) for side in (0, 1))
    undecided = UndecidedPairs((first, second))
    worst, best = get_extreme_values(info, (value for value_pair in values for value in value_pair))
    for index in sorted(first | second):
        before, after = values[index]
        if (before is None and index not in first) or (after is None and index not in second):
            continue
        worst_before, best_before = (worst, best) if before is None else (before, before)
        worst_after, best_after = (worst, best) if after is None else (after, after)
        undecided.value_ranges[index] = (worst_before, best_before), (worst_after, best_after)
        if index in first and index in second and index in identical:
            undecided.worst_changes[index] = undecided.best_changes[index] = 0.0  # One label settles both.
        else:
            undecided.worst_changes[index] = difference(best_before, worst_after)
            undecided.best_changes[index] = difference(worst_before, best_after)
    return undecided


class PairedMetric:
    """One metric's values in both runs, and their test."""

    def __init__(
        self, info: MetricInfo, values: Sequence[Values], worst: float | None, undecided: UndecidedPairs | None = None
    ) -> None:
        self.info = info
        self.values = values
        self.undecided = undecided or UndecidedPairs()
        self.scored = [(a, b) for a, b in values if a is not None and b is not None]
        self.changes = [difference(a, b) for a, b in self.scored]
        self.span = span = None if info.low is None or info.high is None else info.high - info.low
        self.tests = [Paired(self.changes, span)] if self.scored else []
        self.p = self.tests[0].p if self.tests else 1.0
        if not self.tests or worst is None or is_efficiency(info):
            return
        # The run that leads must still lead if every case that only it left unscored had the worst value.
        lead = self.tests[0].sample.mean
        if lead * get_direction_sign(info) > 0:
            imputed_changes = [difference(a, worst) for a, b in values if a is not None and b is None]
        else:
            imputed_changes = [difference(worst, b) for a, b in values if a is None and b is not None]
        # It must also lead if every undecided score is settled against it.
        adverse, favourable = self.undecided.worst_changes, self.undecided.best_changes
        if lead * get_direction_sign(info) <= 0:
            adverse, favourable = favourable, adverse
        if imputed_changes or adverse:
            adverse_test = Paired(self.changes + imputed_changes + list(adverse.values()), span)
            self.tests.append(adverse_test)
            self.p = max(self.p, adverse_test.p) if adverse_test.sample.mean * lead > 0 else 1.0
        if favourable:
            self.tests.append(Paired(self.changes + list(favourable.values()), span))

    def _compute_ranges(self) -> tuple[Range, Range, Range]:
        def compute_range(decided: list[float], extremes: Iterable[Range]) -> Range:
            means = [fmean([*decided, *ends]) for ends in zip(*extremes, strict=True)]
            return min(means), max(means)

        undecided = self.undecided
        first_range, second_range = (
            compute_range(
                [value_pair[side] for value_pair in self.scored],
                (value_pair[side] for value_pair in undecided.value_ranges.values()),
            )
            for side in (0, 1)
        )
        changes = zip(undecided.worst_changes.values(), undecided.best_changes.values(), strict=True)
        return first_range, second_range, compute_range(self.changes, changes)

    def may_be_worse(self) -> bool:
        """Returns whether settling every undecided score against the second run would show a real regression."""
        if not any((*self.undecided.worst_changes.values(), *self.undecided.best_changes.values())):
            return False
        test = Paired(self.changes + list(self.undecided.worst_changes.values()), self.span)
        return test.sample.mean * get_direction_sign(self.info) < 0 and test.p < ALPHA

    @classmethod
    def from_pairs(
        cls, info: MetricInfo, pairs: Sequence[Pair], identical: Collection[int] = (), excluded: Collection[int] = ()
    ) -> PairedMetric:
        """`identical` indexes the pairs with the same answers in both runs, and `excluded` those to leave untested."""
        worst = 0.0 if info is CASES_PASSED else get_worst_value(info, [result for pair in pairs for result in pair])
        included = {index: pair for index, pair in enumerate(pairs) if index not in excluded}
        values: list[Values] = [(None, None)] * len(pairs)
        for index, (a, b) in included.items():
            values[index] = compute_case_value(info, a, worst), compute_case_value(info, b, worst)
        return cls(info, values, worst, _find_undecided_pairs(info, included, values, identical))

    def build_difference(self, corrected: Corrected) -> Difference:
        first_undecided, second_undecided = self.undecided.indexes
        missing = Counter(
            (a is None and index not in first_undecided, b is None and index not in second_undecided)
            for index, (a, b) in enumerate(self.values)
        )
        result = Difference(self.info, len(self.scored), unscored=(missing[True, False], missing[False, True]))
        result.undecided = len(first_undecided), len(second_undecided)
        if self.undecided.value_ranges:
            result.first_range, result.second_range, result.difference_range = self._compute_ranges()
        if not self.tests:
            return result
        test = self.tests[0]
        sign = get_direction_sign(self.info)
        result.first, result.second = (fmean(side) for side in zip(*self.scored, strict=True))
        result.difference = test.sample.mean
        result.test = test.test
        result.p = corrected.p
        result.p_uncorrected = self.p
        result.confidence = 1 - corrected.alpha
        bounds = [bound for t in self.tests for bound in t.interval(corrected.alpha)[1:] if bound is not None]
        result.low, result.high = min(bounds, default=None), max(bounds, default=None)
        result.wins = sum(change * sign > 0 for change in self.changes)
        result.losses = sum(change * sign < 0 for change in self.changes)
        result.ties = result.pairs - result.wins - result.losses
        if is_efficiency(self.info):
            return result
        if corrected.p < ALPHA:
            result.verdict = "better" if test.sample.mean * sign > 0 else "worse"
        elif test.p >= corrected.alpha and not any(self.undecided.worst_changes.values()):
            result.cases_needed = test.cases_needed(corrected.alpha)
        return result


class RunPair:
    """Two runs with their cases paired. A metric added to `columns` before the tests is corrected with the others."""

    def __init__(self, first: RunRecord, second: RunRecord) -> None:
        self.first, self.second = first, second
        self.pairs = pair_cases(first, second)
        if not self.pairs:
            first_name, second_name = (run.name or run.id for run in (first, second))
            first_ids, second_ids = (format_examples([r.id for r in run.results]) or "-" for run in (first, second))
            raise InputError(
                Message(
                    t"Runs {first_name} and {second_name} have no case in common, so they cannot be compared. "
                    t"Cases are paired by id; the first has {first_ids}, and the second has {second_ids}."
                )
            )
        self.notes = describe_setup_differences(first, second, self.pairs)
        self.incomparable = find_incomparable_pairs(first, second, self.pairs)
        second_metrics = second.metrics
        shared = [
            max(info, second_metrics[name], key=lambda i: i.asked)
            for name, info in first.metrics.items()
            if name in second_metrics
        ]
        identical = {
            index
            for index, pair in enumerate(self.pairs)
            if all(any(s.status is Status.UNDECIDED for s in result.scores.values()) for result in pair)
            and have_same_answers(*pair)
        }
        self.columns = [
            PairedMetric.from_pairs(info, self.pairs, identical, self.incomparable)
            for info in shared
            if not is_efficiency(info)
        ]
        self.usage = [PairedMetric.from_pairs(info, self.pairs) for info in shared if is_efficiency(info)]
        self.passed = PairedMetric.from_pairs(CASES_PASSED, self.pairs, identical, self.incomparable)
        self.preferences: list[Preference] = []
        self.spend: list[Spend] = []

    def build_comparison(self, corrections: Sequence[Corrected], run_pair_count: int) -> Comparison:
        metrics = {
            column.info.name: column.build_difference(c) for column, c in zip(self.columns, corrections, strict=True)
        }
        alpha_divisor = (
            _PASS_RATE_ALPHA_DIVISOR * run_pair_count
            if any(column.tests for column in self.columns)
            else run_pair_count
        )
        # If the pass rate duplicates a metric, it is the same test and gets the same correction.
        identical_corrections = (
            correction
            for column, correction in zip(self.columns, corrections, strict=True)
            if (column.values, column.undecided) == (self.passed.values, self.passed.undecided)
        )
        passed = self.passed.build_difference(
            next(identical_corrections, Corrected(min(1.0, self.passed.p * alpha_divisor), ALPHA / alpha_divisor))
        )
        usage = {
            column.info.name: column.build_difference(Corrected(column.p, ALPHA))
            for column in self.usage
            if column.tests
        }
        cases = sorted(map(self._compare_case, range(len(self.pairs))), key=self._get_case_rank)
        may_have_regressed = any(change < 0 for change in self.passed.undecided.worst_changes.values())
        return Comparison(
            first=self.first,
            second=self.second,
            metrics=metrics,
            cases_passed=passed,
            usage=usage,
            cases=cases,
            notes=self.notes
            + self._describe_missing_scores([*metrics.values()] or [passed])
            + _describe_undecided(passed, metrics),
            complete=self._is_complete(metrics),
            spend=self.spend,
            may_hide_regression=may_have_regressed
            or any(column.may_be_worse() for column in (*self.columns, self.passed)),
        )

    def _compare_case(self, index: int) -> CaseChange:
        values = {column.info.name: column.values[index] for column in (*self.columns, *self.usage, self.passed)}
        changes = {name: difference(a, b) for name, (a, b) in values.items() if a is not None and b is not None}
        gains = [changes.get(column.info.name, 0) * get_direction_sign(column.info) for column in self.columns]
        gains = [status_change] if (status_change := changes.get(CASES_PASSED.name)) else gains
        has_loss, has_gain = any(gain < 0 for gain in gains), any(gain > 0 for gain in gains)
        change: Change = "improved" if has_gain else "same"
        if has_loss:
            change = "mixed" if has_gain else "regressed"
        undecided = self.passed.undecided
        if not has_loss and (undecided.worst_changes.get(index) or undecided.best_changes.get(index)):
            change = "undecided"
        if index in self.incomparable:
            change = "incomparable"
        preference = self.preferences[index] if self.preferences else None
        return CaseChange(self.pairs[index], change, values=values, differences=changes, preference=preference)

    def _get_case_rank(self, case: CaseChange) -> tuple[int, float, float]:
        """Within each kind of change, cases whose status flipped come first, then the largest changes."""
        size = sum(
            abs(case.differences.get(column.info.name, 0)) / (column.tests[0].span or column.tests[0].largest or 1)
            for column in self.columns
            if column.tests
        )
        rank = get_args(Change).index(case.change)
        return rank, -abs(case.differences.get(CASES_PASSED.name, 0)), -size

    def _describe_missing_scores(self, tested: Sequence[Difference]) -> list[Message]:
        notes = []
        for side, run in enumerate((self.first, self.second)):
            name = run.name or run.id
            if ids := [pair[side].id for pair in self.pairs if has_crashed(pair[side])]:
                message = gettext_noop("In %(run)s the agent crashed, which counts as the worst score, in: %(cases)s.")
                notes.append(Message(message, {"run": name, "cases": format_examples(ids)}))
            message = gettext_noop(
                "%(metric)s: cases that only %(run)s left unscored: %(count)s. "
                "That run is called better only if it would be with the worst score in each."
            )
            notes += [
                Message(message, {"metric": metric.info.name, "run": name, "count": f"{metric.unscored[side]:,}"})
                for metric in tested
                if metric.unscored[side]
            ]
        return notes

    def _is_complete(self, metrics: dict[str, Difference]) -> bool:
        expected_names = [name for name, info in self.first.metrics.items() if not is_efficiency(info)]
        if len(self.pairs) < len(self.first.results) or self.second.state != "finished":
            return False
        if any(preference.share is None for preference in self.preferences):
            return False
        for index, (before, after) in enumerate(self.passed.values):
            first, second = self.pairs[index]
            is_missing = after is None and not second.is_undecided and index not in self.incomparable
            if is_missing and (before is not None or first.is_undecided):
                return False
        if any(
            name not in metrics or (not metrics[name].pairs and any(metrics[name].unscored)) for name in expected_names
        ):
            return False
        for column in self.columns:
            for (before, after), (_, result) in zip(column.values, self.pairs, strict=True):
                score = result.scores.get(column.info.name)
                if before is not None and after is None and (not score or score.status is Status.ERROR):
                    return False
        return any(
            column.tests or any(column.undecided.worst_changes.values()) for column in (*self.columns, self.passed)
        )


def _describe_undecided(passed: Difference, metrics: Mapping[str, Difference]) -> list[Message]:
    if not any(any(metric.undecided) for metric in (passed, *metrics.values())):
        return []
    message = gettext_noop(
        "Undecided cases: %(first)s in the first run and %(second)s in the second. A figure shown as a … b can end "
        "anywhere in that range once they are settled. Intervals and verdicts hold however they are settled."
    )
    return [Message(message, {"first": f"{passed.undecided[0]:,}", "second": f"{passed.undecided[1]:,}"})]


def compare_run_pairs(run_pairs: Sequence[RunPair]) -> list[Comparison]:
    """Applies one Holm correction over all metrics of all `run_pairs`, excluding metrics that scored no case."""
    corrections = iter(holm([column.p for pair in run_pairs for column in pair.columns if column.tests]))
    untested = Corrected(1.0, ALPHA)
    return [
        pair.build_comparison(
            [next(corrections) if column.tests else untested for column in pair.columns], len(run_pairs)
        )
        for pair in run_pairs
    ]


def compare_runs(first: RunRecord, *later: RunRecord) -> list[Comparison]:
    return compare_run_pairs([RunPair(first, run) for run in later])

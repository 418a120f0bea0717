"""A run's scores by tag, column and rubric, and the slices that are weaker than chance explains."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, quantiles
from typing import Any, TypeGuard

from shinsa.core import (
    CaseResult,
    InputError,
    MetricInfo,
    Record,
    Rubric,
    RunRecord,
    Status,
    Verdict,
    suggest_name,
    to_json,
)
from shinsa.results.measures import (
    CASES_PASSED,
    compute_case_value,
    estimate_mean,
    estimate_metric_mean,
    get_direction_sign,
    get_extreme_values,
    get_worst_value,
    has_crashed,
    is_efficiency,
    is_undecided,
)
from shinsa.stats.holm import holm
from shinsa.stats.intervals import ALPHA
from shinsa.stats.shortfall import Population, item_shortfall

TAG, RUBRIC, SET = "tag", "rubric", "set"
NO_VALUE = "(none)"
MAX_COLUMN_VALUES = 200
"""The most distinct values that a requested column may have. A numeric column is split into quartiles instead."""
_MAX_CATEGORIES = 20
_MAX_CATEGORY_LENGTH = 60
_MIN_TEST_SAMPLE_SIZE = 3


class SliceScore(Record, omit_defaults=False):
    """One metric in one slice. Its interval, and the finding that it is weak, allow for any undecided cases."""

    mean: float | None
    """The mean of the `count` decided cases; None if there are none."""
    low: float | None
    high: float | None
    mean_range: tuple[float, float] | None
    """With undecided cases, the lowest and highest mean that settling them can give."""
    count: int
    errors: int = 0
    rest: float | None = None
    """The mean of the other cases; for a rubric, that of the other rubrics in the same cases."""
    p: float | None = None
    """The p-value of a score this bad, Holm-corrected over all slices and metrics. None if it was not tested."""
    weak: bool = False
    undecided: int = 0


class Slice(Record):
    """The scores of the cases that share a tag, rubric, suite or column value."""

    by: str
    """`tag`, `rubric`, `set` or a column's name."""
    name: str
    cases: int
    scores: dict[str, SliceScore]


class Slicing(Record):
    """A run's slices and its overall scores."""

    metrics: dict[str, MetricInfo]
    """The pass rate first."""
    overall: Slice
    slices: list[Slice]
    crashed: int
    rates: list[str]
    """The metrics whose values are only 0 or 1, which are formatted as percentages."""

    @property
    def weak(self) -> list[tuple[Slice, str]]:
        """The (slice, metric name) pairs that are significantly weak, by ascending p-value."""
        pairs = [
            (data_slice, name) for data_slice in self.slices for name, score in data_slice.scores.items() if score.weak
        ]
        return sorted(pairs, key=lambda pair: pair[0].scores[pair[1]].p or 0)


def _is_number(value: Any) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _format_label(value: Any) -> str:
    if value is None or isinstance(value, str):
        return (value or "").strip() or NO_VALUE
    return to_json(int(value) if isinstance(value, float) and value.is_integer() else value)


def _group_indices(labels: Iterable[Iterable[str]]) -> dict[str, list[int]]:
    indices = defaultdict(list)
    for index, names in enumerate(labels):
        for name in set(names):
            indices[name].append(index)
    return dict(sorted(indices.items(), key=lambda item: (item[0] == NO_VALUE, _get_natural_sort_key(item[0]))))


def _get_natural_sort_key(name: str) -> tuple[float, str]:
    """Sorts numbers and numeric ranges by value, and `line 2` before `line 10`."""
    number = re.match(r"-?\d+(\.\d+)?(e[+-]\d+)?(?=$| – )", name)
    return float(number[0] if number else "inf"), re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)


def _group_by_value(cells: Sequence[Any]) -> dict[str, list[int]]:
    return _group_indices(map(_format_label, (cell or [None]) if isinstance(cell, list) else [cell]) for cell in cells)


def _group_by_quartile(cells: Sequence[Any]) -> dict[str, list[int]]:
    numbers = [cell for cell in cells if _is_number(cell)]
    cut_points, bands = quantiles(numbers, n=4), defaultdict(list)
    for number in numbers:
        bands[bisect_left(cut_points, number)].append(number)
    names = {band: f"{min(band_values):g} – {max(band_values):g}" for band, band_values in bands.items()}
    return _group_indices(
        [names[bisect_left(cut_points, cell)] if _is_number(cell) else _format_label(cell)] for cell in cells
    )


def list_columns(run: RunRecord) -> list[str]:
    return list(dict.fromkeys(name for result in run.results for name in result.case.columns))


def group_cases(run: RunRecord, group_by: str) -> dict[str, list[int]]:
    """Returns the case indices of each slice, by the slice's name."""
    cells = [result.case.columns.get(group_by) for result in run.results]
    if group_by == TAG and (tagged := _group_indices(result.case.tags for result in run.results)):
        return tagged
    if all(cell is None for cell in cells):
        return _group_indices([result.suite] for result in run.results) if group_by == SET else {}
    if len({cell for cell in cells if _is_number(cell)}) > _MAX_CATEGORIES:
        return _group_by_quartile(cells)
    return _group_by_value(cells)


def _infer_groupings(run: RunRecord) -> dict[str, dict[str, list[int]]]:
    """Groups by tag, and by each column that looks categorical rather than like free text or ids."""
    groupings = {TAG: group_cases(run, TAG)}
    for group_by in dict.fromkeys([SET, *list_columns(run)]):
        indices = group_cases(run, group_by)
        is_categorical = 2 <= len(indices) <= min(_MAX_CATEGORIES, len(run.results) - 1)
        if is_categorical and all(len(name) <= _MAX_CATEGORY_LENGTH and name[0] not in "{[" for name in indices):
            groupings.setdefault(group_by, indices)
    return groupings


def _build_requested_grouping(run: RunRecord, group_by: str) -> dict[str, list[int]]:
    indices = group_cases(run, group_by)
    if not indices and group_by == TAG:
        raise InputError("No case of this run has tags. Add a `tags` column to the data, or slice by another column.")
    if not indices:
        raise InputError(
            f"No case has a column {group_by!r}.{suggest_name(group_by, [TAG, RUBRIC, SET, *list_columns(run)])}"
        )
    if group_by != TAG and len(indices) > MAX_COLUMN_VALUES:
        raise InputError(
            f"Column {group_by!r} has {len(indices):,} different values; at most {MAX_COLUMN_VALUES} can be slices."
        )
    return indices


class _MetricValues:
    """One metric's value for every case."""

    def __init__(self, info: MetricInfo, results: Sequence[CaseResult]) -> None:
        worst = get_worst_value(info, results)
        self.info = info
        self.sign = get_direction_sign(info)
        self.values = [compute_case_value(info, result, worst) for result in results]
        self.signed_values = [self.sign * value for value in self.values if value is not None]
        self.population = Population(self.signed_values) if self.signed_values else None
        scores = (result.scores.get(info.name) for result in results)
        self.is_applicable = [s is None or s.status is not Status.SKIPPED for s in scores]
        self.undecided_indices = {index for index, result in enumerate(results) if is_undecided(info, result)}
        self.scale = info.infer_range(self.values) if self.undecided_indices else info
        self.extremes = get_extreme_values(info, self.values)
        self.worst, self.best = (self.sign * end for end in self.extremes)

    def score_slice(self, indices: Sequence[int]) -> SliceScore | None:
        values = [value for index in indices if (value := self.values[index]) is not None]
        undecided_count = len(self.undecided_indices.intersection(indices))
        if not values and not undecided_count:
            return None
        error_count = (
            sum(self.values[index] is None and self.is_applicable[index] for index in indices) - undecided_count
        )
        estimate = estimate_metric_mean(self.scale, values, undecided_count, self.extremes)
        slice_score = SliceScore(*estimate, count=len(values), errors=error_count, undecided=undecided_count)
        if self.population and (other_count := self.population.size - len(values)):
            slice_score.rest = (self.sign * self.population.mean * self.population.size - sum(values)) / other_count
            if min(len(values), other_count) >= _MIN_TEST_SAMPLE_SIZE and len(self.population.levels) > 1:
                slice_score.p = self._test_shortfall(
                    self.population, [self.sign * value for value in values], undecided_count
                )
        return slice_score

    def _test_shortfall(self, population: Population, values: list[float], undecided_count: int) -> float:
        """Returns the p-value with the slice's undecided cases at their best, and all others at their worst."""
        if not self.undecided_indices:
            return population.shortfall(values)
        inside, outside = [self.best] * undecided_count, [self.worst] * (len(self.undecided_indices) - undecided_count)
        if fmean(values + inside) >= fmean(all_values := self.signed_values + inside + outside):
            return 1.0
        return Population(all_values).shortfall(values + inside)


def _list_rubric_verdicts(result: CaseResult, metric: str) -> list[tuple[Rubric, Verdict]]:
    scores = (attempt.scores[metric] for attempt in result.attempts if metric in attempt.scores)
    return [(verdict.rubric, verdict) for score in scores for verdict in score.verdicts if verdict.rubric]


def _compute_rubric_ranges(
    result: CaseResult, metric: str, get_slice_name: Callable[[str, str | None], str]
) -> dict[str, tuple[float, float]]:
    """Returns each rubric's lowest and highest possible value, which differ only if a verdict is undecided.

    A case counts once for a rubric, however many turns and attempts were checked against it.
    """
    values = defaultdict(list)
    for rubric, verdict in _list_rubric_verdicts(result, metric):
        if verdict.value is not None or verdict.status is Status.UNDECIDED:
            values[get_slice_name(rubric.text, rubric.type)].append(verdict.value)
    return {
        rubric: (fmean(v or 0.0 for v in verdict_values), fmean(1.0 if v is None else v for v in verdict_values))
        for rubric, verdict_values in values.items()
    }


def _build_rubric_slices(results: Sequence[CaseResult], metric: str) -> list[Slice]:
    case_counts = Counter(
        text for result in results for text in _compute_rubric_ranges(result, metric, lambda text, _: text)
    )
    if not case_counts:
        return []

    def get_slice_name(text: str, rubric_type: str | None) -> str:
        """Pools the rubrics that occur in only one case by their type."""
        return text if case_counts[text] > 1 or len(results) == 1 else f"({rubric_type or 'other'})"

    cases = defaultdict(list)
    decided = defaultdict(list)
    errors = Counter[str]()
    for result in results:
        values = _compute_rubric_ranges(result, metric, get_slice_name)
        errors.update(
            {get_slice_name(rubric.text, rubric.type) for rubric, _ in _list_rubric_verdicts(result, metric)}
            - values.keys()
        )
        items = [lowest for lowest, _ in values.values()]
        for index, (rubric, (lowest, highest)) in enumerate(values.items()):
            if lowest == highest:
                decided[rubric].append(lowest)
            # A rubric is tested at its best against the others at their worst.
            cases[rubric].append(
                (highest, items if lowest == highest else [*items[:index], highest, *items[index + 1 :]])
            )
    slices = []
    for rubric, observations in cases.items():
        undecided_count = len(observations) - len(decided[rubric])
        estimate = estimate_mean(decided[rubric], undecided_count, 0.0, 1.0)
        score = SliceScore(*estimate, count=len(decided[rubric]), errors=errors[rubric], undecided=undecided_count)
        if others := [(sum(items) - value) / (len(items) - 1) for value, items in observations if len(items) > 1]:
            score.rest = fmean(others)
            score.p = item_shortfall(observations) if len(others) >= _MIN_TEST_SAMPLE_SIZE else None
        slices.append(Slice(RUBRIC, rubric, len(observations), {metric: score}))
    return sorted(slices, key=lambda data_slice: data_slice.scores[metric].mean or 0.0)


def slice_run(run: RunRecord, by: Sequence[str] | None = None, *, keep_pass_rate: bool = False) -> Slicing:
    """Slices `run` by each of `by`, which defaults to tags, rubrics, suites and all categorical columns.

    A pass rate that duplicates a metric is omitted unless `keep_pass_rate` is true.
    """
    by = by and [TAG if key == "tags" else key for key in by]  # `tags` is the column name in data files.
    infos = [CASES_PASSED, *(info for info in run.metrics.values() if not is_efficiency(info))]
    columns = [
        column for info in infos if (column := _MetricValues(info, run.results)).population or column.undecided_indices
    ]
    if not keep_pass_rate and len(columns) > 1 and _is_pass_rate_redundant(columns[0], columns[1:]):
        del columns[0]

    def build_slice(group_by: str, name: str, indices: Sequence[int]) -> Slice:
        scores = {column.info.name: score for column in columns if (score := column.score_slice(indices))}
        return Slice(group_by, name, len(indices), scores)

    groupings = (
        _infer_groupings(run) if by is None else {k: _build_requested_grouping(run, k) for k in by if k != RUBRIC}
    )
    slices = [build_slice(key, name, indices) for key, groups in groupings.items() for name, indices in groups.items()]
    if by is None or RUBRIC in by:
        rubrics = [
            data_slice for column in columns for data_slice in _build_rubric_slices(run.results, column.info.name)
        ]
        if by and not rubrics:
            raise InputError("No metric of this run scored rubrics, so it cannot be sliced by rubric.")
        slices += rubrics
    tested = [score for data_slice in slices for score in data_slice.scores.values() if score.p is not None]
    for score, corrected in zip(tested, holm([score.p or 0.0 for score in tested]), strict=True):
        score.p, score.weak = corrected.p, corrected.p < ALPHA
    overall = build_slice("", "", range(len(run.results)))
    metrics = {column.info.name: column.info for column in columns}
    rates = [column.info.name for column in columns if column.info.high == 1 and set(column.values) <= {0, 1, None}]
    return Slicing(metrics, overall, slices, sum(map(has_crashed, run.results)), rates)


def _is_pass_rate_redundant(pass_rate: _MetricValues, metrics: Sequence[_MetricValues]) -> bool:
    """Returns whether the pass rate duplicates a metric, or is 100% only because no metric has a threshold."""
    if any(
        (metric.values, metric.undecided_indices) == (pass_rate.values, pass_rate.undecided_indices)
        for metric in metrics
    ):
        return True
    return (
        not pass_rate.undecided_indices
        and all(pass_rate.signed_values)
        and all(metric.info.threshold is None for metric in metrics)
    )


def slice_for_report(run: RunRecord) -> Slicing:
    """Returns the slices of a run's report: those by tag, and any other that is weak."""
    slicing = slice_run(run)
    slicing.slices = [
        data_slice
        for data_slice in slicing.slices
        if data_slice.by == TAG or any(s.weak for s in data_slice.scores.values())
    ]
    return slicing

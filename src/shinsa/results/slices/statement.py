"""A quality statement for customers: a run's results by condition, with limitations. It contains no case data."""

from collections.abc import Callable, Sequence

from shinsa.core import InputError, Message, Record, RunRecord, gettext_noop, suggest_name
from shinsa.report.messages import format_examples
from shinsa.results.measures import get_direction_sign
from shinsa.results.slices.analysis import RUBRIC, TAG, Slice, SliceScore, Slicing, slice_run

MAX_CONDITIONS = 12
MAX_METRICS = 4
"""Together they fill one A4 page."""
MIN_RELIABLE_CASES = 30


class CorrectedScore(SliceScore, omit_defaults=False):
    """A slice's score after reviewers' labels have corrected it."""

    uncorrected_mean: float | None = None
    reviewed: int = 0
    """The number of the slice's cases that have a label."""


type CorrectFigures = Callable[[Slicing], list[Message]]
"""Replaces scores with CorrectedScores in place, and returns sentences that describe the correction."""


class Condition(Record):
    """One row of a statement: a metric in one slice."""

    data_slice: Slice
    metric: str

    @property
    def score(self) -> SliceScore:
        return self.data_slice.scores[self.metric]


class Statement(Record):
    """The content of a quality statement."""

    run: RunRecord
    title: str
    metric: str
    """The main metric, which is reported for each condition."""
    slicing: Slicing
    conditions: list[Condition]
    others: list[str]
    """The other metrics, which are reported only over all cases."""
    method: list[Message]
    limits: list[Message]


def _select_conditions(conditions: list[Condition], slicing: Slicing) -> list[Condition]:
    """Selects up to `MAX_CONDITIONS`: the weak or worst-scoring half first, so none is hidden, then the largest."""

    def get_rank(condition: Condition) -> tuple[bool, float]:
        sign = get_direction_sign(slicing.metrics[condition.metric])
        return not condition.score.weak, min(
            sign * mean for mean in condition.score.mean_range or [condition.score.mean or 0.0]
        )

    worst_first = sorted(conditions, key=get_rank)
    worst_count = max(MAX_CONDITIONS // 2, sum(condition.score.weak for condition in conditions))
    ranked = worst_first[:worst_count] + sorted(
        worst_first[worst_count:], key=lambda condition: -condition.score.count - condition.score.undecided
    )
    selected_ids = set(map(id, ranked[:MAX_CONDITIONS]))
    return [condition for condition in conditions if id(condition) in selected_ids]


def _list_corrected_metrics(slicing: Slicing) -> list[str]:
    return [name for name, score in slicing.overall.scores.items() if isinstance(score, CorrectedScore)]


def _describe_method(run: RunRecord, slicing: Slicing) -> list[Message]:
    notes = [
        Message(
            gettext_noop(
                "Each figure is a mean over test cases. Its 95%% interval shows how far it may be off by chance."
            )
        ),
        Message(
            gettext_noop("Intervals are exact (Clopper–Pearson) for rates, and a Bayesian bootstrap for graded scores.")
        ),
    ]
    if rules := [
        f"{name} {'≤' if info.lower_is_better else '≥'} {info.threshold:g}"
        for name, info in slicing.metrics.items()
        if info.threshold is not None and not info.allows_minor_faults
    ]:
        notes.append(
            Message(
                gettext_noop("A case passes if it meets each threshold: %(rules)s."), {"rules": format_examples(rules)}
            )
        )
    if names := [name for name, info in slicing.metrics.items() if info.allows_minor_faults]:
        message = gettext_noop("A case fails for a material fault in %(metrics)s. A minor fault only lowers the score.")
        notes.append(Message(message, {"metrics": format_examples(names)}))
    if settled_count := sum(any(score.settled_by for score in result.scores.values()) for result in run.results):
        message = gettext_noop("Cases in which a reviewer settled a score that the checks left undecided: %(count)s.")
        notes.append(Message(message, {"count": f"{settled_count:,}"}))
    if (repeats := max(len(result.attempts) for result in run.results)) > 1:
        notes.append(
            Message(gettext_noop("Each case was run up to %(count)s times, and counts once."), {"count": str(repeats)})
        )
    return notes


def _describe_limitations(statement: Statement, omitted_count: int) -> list[Message]:
    slicing = statement.slicing
    notes = [
        Message(gettext_noop("The figures hold for inputs like the test cases, and for the version that was tested."))
    ]
    if judges := list(dict.fromkeys(info.judge for info in slicing.metrics.values() if info.judge)):
        message = gettext_noop(
            "A language model (%(judges)s) gave scores. The intervals do not allow for any bias that it has."
        )
        if _list_corrected_metrics(slicing):
            message = gettext_noop(
                "A language model (%(judges)s) gave scores. Only the corrected figures allow for any bias that it has."
            )
        notes.append(Message(message, {"judges": format_examples(judges)}))
    overall = slicing.overall.scores[statement.metric]
    scored = overall.count + overall.undecided
    counts_by_message = {
        gettext_noop(
            "Cases that are undecided: %(count)s. A range a … b runs from all of them failing to all of them passing."
        ): overall.undecided,
        gettext_noop("Cases that have no score, and are left out of the main figure: %(count)s."): slicing.overall.cases
        - scored,
        gettext_noop("Cases in which the agent crashed count as the worst score: %(count)s."): slicing.crashed,
        gettext_noop("Conditions with fewer than 30 cases, whose figures are rough: %(count)s."): sum(
            condition.score.count + condition.score.undecided < MIN_RELIABLE_CASES for condition in statement.conditions
        ),
        gettext_noop("Conditions left out for space: %(count)s. The lowest and the largest are shown."): omitted_count,
        gettext_noop("Further measures left out for space: %(count)s."): len(slicing.metrics)
        - 1
        - len(statement.others),
    }
    return notes + [Message(message, {"count": f"{count:,}"}) for message, count in counts_by_message.items() if count]


def build_statement(
    run: RunRecord,
    by: Sequence[str] | None = None,
    metric: str | None = None,
    title: str | None = None,
    correct_figures: CorrectFigures | None = None,
    *,
    keep_pass_rate: bool = False,
) -> Statement:
    """Builds a statement. `by` defaults to the tags, since a column's values may be customer data."""
    name = run.name or run.id
    if run.state != "finished":
        raise InputError(
            Message(t"Run {name} has not finished, so its figures cannot be stated. Try `shinsa resume {run.id}`.")
        )
    groupings = by or ([TAG] if any(result.case.tags for result in run.results) else [])
    slicing = slice_run(run, groupings, keep_pass_rate=keep_pass_rate)
    if not slicing.metrics:
        raise InputError(Message(t"Run {name} scored no case, so there is nothing to state."))
    correction_notes = correct_figures(slicing) if correct_figures else []
    ranked_metrics = list(dict.fromkeys([*_list_corrected_metrics(slicing), *slicing.metrics]))
    metric = metric or ranked_metrics[0]
    if metric not in slicing.metrics:
        raise InputError(Message(t"Run {name} has no scores for {metric!r}.{suggest_name(metric, slicing.metrics)}"))
    if (overall := slicing.overall.scores[metric]).undecided and overall.low is None:
        raise InputError(
            Message(t"{metric} has undecided scores and an unbounded range, so its mean cannot be stated yet.")
        )
    conditions = [
        Condition(data_slice, metric_name)
        for data_slice in slicing.slices
        for metric_name in data_slice.scores
        if metric_name == metric or data_slice.by == RUBRIC
    ]
    others = [metric_name for metric_name in ranked_metrics if metric_name != metric][:MAX_METRICS]
    title = title or run.plan.agent_name or name
    statement = Statement(
        run=run,
        title=title,
        metric=metric,
        slicing=slicing,
        conditions=_select_conditions(conditions, slicing),
        others=others,
        method=[*correction_notes, *_describe_method(run, slicing)],
        limits=[],
    )
    statement.limits = _describe_limitations(statement, len(conditions) - len(statement.conditions))
    return statement

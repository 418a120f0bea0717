"""The formatted numbers and sentences that a comparison's terminal, Markdown and HTML reports share."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable

from shinsa.comparison.analysis import CaseChange, Change, Comparison, Difference, Finding, evaluate_gate
from shinsa.core import MetricInfo, Outcome, Spend
from shinsa.core.messages import Message, gettext_noop
from shinsa.report import numbers
from shinsa.report.cost import compute_total_cost
from shinsa.report.messages import format_examples
from shinsa.results.measures import CASES_PASSED, PASS_RATE, format_metric_name, has_crashed, is_undecided

_SIGNIFICANT_VERDICTS: tuple[Finding, ...] = ("better", "worse")
METHOD_NOTE = gettext_noop(
    "Differences are second run minus first, paired by case. P-values and intervals are corrected for the number of "
    "tests, so each interval is 95%% or wider and leaves out zero only where the verdict is better or worse."
)


def count_changes(comparison: Comparison) -> Counter[Change]:
    return Counter(case.change for case in comparison.cases)


def get_run_labels(comparison: Comparison) -> tuple[str, str]:
    """Returns the first labels that distinguish the runs: their names, their agents' names, or their ids."""
    runs = comparison.first, comparison.second
    for first, second in ([run.name or run.id for run in runs], [run.name or run.plan.agent_name for run in runs]):
        if first and second and first != second and {first, second} != {run.id for run in runs}:
            return first, second
    return runs[0].id, runs[1].id


def format_metric_value(number: float | None, info: MetricInfo) -> str:
    return numbers.format_percent(number) if info is CASES_PASSED else numbers.format_value(number, info)


def format_difference(number: float | None, info: MetricInfo) -> str:
    """Formats a difference with its sign, and with enough digits that a non-zero value does not read as zero."""
    if number is None:
        return numbers.NO_VALUE
    scaled, unit = (number * 100, " pt") if info is CASES_PASSED else (number, "")
    if abs(scaled) < 10**-numbers.MAX_DIGITS:
        return f"0{unit}"
    digits = 0 if unit or abs(scaled) >= 100 else 2
    if not round(scaled, digits):
        digits = -math.floor(math.log10(abs(scaled)))
    return f"{scaled:+,.{digits}f}{unit}"


def format_difference_interval(metric: Difference) -> str:
    if metric.low is None:
        return numbers.NO_VALUE
    return f"[{format_difference(metric.low, metric.info)}, {format_difference(metric.high, metric.info)}]".replace(
        " pt", ""
    )


def format_estimates(metric: Difference) -> list[str]:
    """Formats both means, the difference and its interval. With undecided cases, the first three are ranges."""
    cells = (
        (format_metric_value, metric.first_range or [metric.first]),
        (format_metric_value, metric.second_range or [metric.second]),
        (format_difference, metric.difference_range or [metric.difference]),
    )
    texts = [" … ".join(dict.fromkeys(format_end(end, metric.info) for end in ends)) for format_end, ends in cells]
    return [*(text.replace(" pt … ", " … ") for text in texts), format_difference_interval(metric)]


def format_win_tie_loss(metric: Difference) -> str:
    return f"{metric.wins:,}/{metric.ties:,}/{metric.losses:,}"


def build_headline(comparison: Comparison, pass_rate: str = PASS_RATE) -> Message:
    first, second = get_run_labels(comparison)
    better, worse = (
        [format_metric_name(name, pass_rate) for name in comparison.list_metric_names(verdict)]
        for verdict in _SIGNIFICANT_VERDICTS
    )
    if better and worse:
        message = gettext_noop("%(second)s is worse than %(first)s on %(worse)s, and better on %(better)s.")
    elif worse:
        message = gettext_noop("%(second)s is worse than %(first)s on %(worse)s.")
    elif better:
        message = gettext_noop("%(second)s is better than %(first)s on %(better)s.")
    elif comparison.incomparable_ids:
        message = gettext_noop("%(first)s and %(second)s were scored against different ground truth.")
    else:
        message = gettext_noop("These cases do not show that %(second)s is better or worse than %(first)s.")
    return Message(message, {"first": first, "second": second, "better": ", ".join(better), "worse": ", ".join(worse)})


def get_overall_verdict(comparison: Comparison) -> str:
    """Returns the overall verdict, in which any significant regression outweighs the improvements."""
    default = "incomparable" if comparison.incomparable_ids else "unclear"
    return next(
        (verdict for verdict in reversed(_SIGNIFICANT_VERDICTS) if comparison.list_metric_names(verdict)), default
    )


def list_warnings(comparison: Comparison) -> list[Message]:
    """Returns what a reader must know to interpret the verdict. Reports show it beside the headline."""
    if not (case_ids := comparison.incomparable_ids):
        return []
    message = gettext_noop(
        "The ground truth (references, expected calls, steps or rubrics) differs in %(count)s of %(total)s cases: "
        "%(cases)s. They are left out of the figures. To compare them, run both agents on the same version of the set."
    )
    values = {"count": f"{len(case_ids):,}", "total": f"{len(comparison.cases):,}", "cases": format_examples(case_ids)}
    return [Message(message, values)]


def list_comparison_notes(comparison: Comparison) -> list[Message]:
    """Returns the comparison's notes, followed by the cost of pairwise judging."""
    if not comparison.spend:
        return comparison.notes
    values = {
        "calls": numbers.format_count(compute_total_cost(comparison.spend).calls),
        "cost": format_cost(comparison.spend),
    }
    return [
        *comparison.notes,
        Message(gettext_noop("Calls for pairwise judging: %(calls)s. Cost: %(cost)s."), values),
    ]


def list_next_steps(comparison: Comparison, pass_rate: str = PASS_RATE) -> list[Message]:
    """Returns what would resolve each unclear result: more cases, or settling undecided scores."""
    message = gettext_noop(
        "About %(needed)s cases (%(more)s more) would settle a difference of this size in %(metric)s."
    )
    metrics = defaultdict(list)
    for metric in comparison.tested:
        if needed := metric.cases_needed:
            metrics[needed, needed - metric.pairs].append(format_metric_name(metric.info.name, pass_rate))
    steps = [
        Message(message, {"metric": ", ".join(names), "needed": f"{needed:,}", "more": f"{more:,}"})
        for (needed, more), names in sorted(metrics.items())
    ]
    if comparison.may_hide_regression:
        message = gettext_noop(
            "Undecided scores may hide a regression. `shinsa show RUN` says how to settle those of a run."
        )
        steps.append(Message(message))
    return steps


def format_cost(spend: list[Spend]) -> str:
    total = compute_total_cost(spend)
    if total.cost is None:
        return Message("unknown") if spend else numbers.format_dollars(0)
    return ("" if total.complete else "≥ ") + numbers.format_dollars(total.cost)


def format_status_change(case: CaseChange) -> str:
    first, second = ("crashed" if has_crashed(result) else result.display_status for result in case.results)
    return first if first == second else f"{first} → {second}"


def format_changed_scores(comparison: Comparison, case: CaseChange, translate: Callable[[str], str] = str) -> list[str]:
    """Formats each changed score, as in `rouge 0.80 → 0.50 (-0.30)`."""
    changed: list[str] = []
    if case.change == "incomparable":
        return changed
    for name, metric in comparison.metrics.items():
        first, second = (
            translate(gettext_noop("undecided"))
            if is_undecided(metric.info, result)
            else format_metric_value(value, metric.info)
            for value, result in zip(case.values[name], case.results, strict=True)
        )
        if change := case.differences.get(name):
            changed.append(f"{name} {first} → {second} ({format_difference(change, metric.info)})")
        elif None in case.values[name] and first != second:
            changed.append(f"{name} {first} → {second}")
    return changed


def build_gate_message(comparisons: list[Comparison]) -> Message:
    if worse := [
        format_metric_name(name, PASS_RATE)
        for comparison in comparisons
        for name in comparison.list_metric_names("worse")
    ]:
        return Message(
            "Gate failed: a real regression in %(metrics)s.", {"metrics": format_examples(list(dict.fromkeys(worse)))}
        )
    if evaluate_gate(comparisons) is Outcome.PASSED:
        return Message("Gate passed: no regression beyond what chance explains.")
    if any(comparison.complete and not comparison.has_scores for comparison in comparisons):
        return Message("Gate inconclusive: no case was scored, because the agent or every metric failed.")
    if any(comparison.incomparable_ids for comparison in comparisons):
        return Message(
            "Gate inconclusive: some cases were scored against different ground truth, which may hide a regression."
        )
    if any(comparison.may_hide_regression for comparison in comparisons):
        return Message("Gate inconclusive: undecided scores may hide a regression. A judge or a review settles them.")
    if all(comparison.complete for comparison in comparisons):
        return Message("Gate inconclusive: a score fell, and there are too few cases for any fall to count as real.")
    return Message(
        "Gate inconclusive: a later run lacks cases or scores that the first has, which may hide a regression."
    )

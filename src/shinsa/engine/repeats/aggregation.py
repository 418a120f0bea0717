"""Combines a case's repeated attempts into one result."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from msgspec.structs import replace

from shinsa.core import (
    Attempt,
    CaseResult,
    Message,
    MetricInfo,
    Outcome,
    Repeats,
    Rule,
    Score,
    ShinsaError,
    Status,
    combine_statuses,
    gettext_noop,
)
from shinsa.core.messages import get_error_message
from shinsa.engine.repeats.rules import (
    DEFAULT_RULE,
    PASS_K_SIGNS,
    call_custom_method,
    check_repeats,
    get_rule_name,
    uses_scores,
)
from shinsa.stats.repeats import pass_at_k, pass_hat_k

__all__ = ["check_repeats", "combine_attempts", "describe_repeat_metrics"]

_DECIDED = (Status.PASSED, Status.FAILED)
_UNRESOLVED = (Status.ERROR, Status.UNDECIDED)
_DESCRIPTIONS = {
    "pass_rate": gettext_noop("The share of a case's runs that passed."),
    "pass_at_k": gettext_noop("The chance that at least one of %(k)s runs passes."),
    "pass_hat_k": gettext_noop("The chance that all of %(k)s runs pass."),
}


def describe_repeat_metrics(repeats: Repeats, count: int) -> list[MetricInfo]:
    """Describes the scores that repeats add to a case."""
    return [_describe_rule(rule, asked=rule in repeats.criteria) for rule in _list_case_rules(repeats, count)]


def combine_attempts(
    case_id: str,
    suite_id: str,
    attempts: list[Attempt],
    metrics: Sequence[MetricInfo],
    repeats: Repeats,
    search_paths: Sequence[Path] = (),
) -> CaseResult:
    """An error or undecided score in any attempt carries over, unless the case fails whatever that attempt scores.

    Unless `repeats` sets its own rules, a metric or a case that fails in most attempts fails, whatever its mean.
    """
    has_rules = repeats.criteria or repeats.scoring or repeats.scoring_by_metric
    if len(attempts) == 1 and not has_rules:
        attempt = attempts[0]
        reason = _explain_missing_thresholds(attempt, metrics)
        return CaseResult(case_id, suite_id, attempt.status, attempts, attempt.scores, reason)

    crashed = [attempt for attempt in attempts if attempt.case.error]
    is_tolerated = len(crashed) <= repeats.max_crashed
    attempts_by_number = dict(enumerate(attempts, 1))
    completed = {number: attempt for number, attempt in attempts_by_number.items() if not attempt.case.error}
    result = CaseResult(case_id, suite_id, Outcome.INCONCLUSIVE, attempts=attempts)
    for info in metrics:
        if any(info.name in attempt.scores for attempt in attempts):
            runs = {
                n: a.scores.get(info.name) or Score.error(Message("not scored"))
                for n, a in (completed or attempts_by_number).items()
            }
            rule = repeats.scoring_by_metric.get(info.name) or repeats.scoring or DEFAULT_RULE
            result.scores[info.name] = score = _combine_metric(info, runs, rule, repeats, search_paths)
            uses_defaults = rule is DEFAULT_RULE and not repeats.criteria
            statuses = [run.status for run in runs.values()]
            if uses_defaults and score.status is not Status.FAILED and _has_failed_majority(statuses, [info]):
                score.status, score.reason, score.doubt = Status.FAILED, _format_counts(runs), None
                score.value = _compute_invocation_mean(list(runs.values()))
    if not result.scores and not crashed:
        return result

    outcomes = {
        number: _to_score(attempt) for number, attempt in (completed if is_tolerated else attempts_by_number).items()
    }
    for rule in _list_case_rules(repeats, max(repeats.count, len(attempts))):
        result.scores[get_rule_name(rule)] = _count_passes(rule, outcomes, repeats, search_paths)

    # A failed attempt counts through the rules above. An inconclusive one blocks a pass by itself.
    statuses = [score.status for score in result.scores.values()]
    statuses += [_to_score(a).status if a.status is Outcome.INCONCLUSIVE else Status.PASSED for a in completed.values()]
    result.status = Outcome.from_status(combine_statuses(statuses) if is_tolerated else Status.FAILED)
    result.reason = _explain_missing_thresholds(attempts[0], metrics)
    attempt_statuses = [score.status for score in outcomes.values()]
    if result.status is not Outcome.FAILED and not has_rules and _has_failed_majority(attempt_statuses, metrics):
        result.status, result.reason = Outcome.FAILED, _format_counts(outcomes)
    elif crashed:
        limit_note = (
            Message(t", which max_crashed_runs ({repeats.max_crashed}) allows") if is_tolerated and completed else ""
        )
        result.reason = Message(t"{len(crashed)} of {len(attempts)} runs crashed{limit_note}: {crashed[0].case.error}")
    return result


def _has_failed_majority(statuses: Sequence[Status], metrics: Sequence[MetricInfo]) -> bool:
    """Returns whether most runs failed. A tie counts for default metrics; for selected ones the mean decides it."""
    margin = 2 * statuses.count(Status.FAILED) - sum(status is not Status.SKIPPED for status in statuses)
    return Status.FAILED in statuses and margin >= any(info.asked for info in metrics)


def _explain_missing_thresholds(attempt: Attempt, metrics: Sequence[MetricInfo]) -> str:
    """Returns a message if `attempt` is inconclusive because its selected metrics have no threshold, or else ""."""
    if attempt.status is not Outcome.INCONCLUSIVE or any(s.status in _UNRESOLVED for s in attempt.scores.values()):
        return ""
    measured_names = {name for name, score in attempt.scores.items() if score.status is Status.INFORMATIONAL}
    if names := [info.name for info in metrics if info.asked and info.name in measured_names]:
        return Message(
            t"No threshold is set for {', '.join(names)}, so nothing was decided. Set one, as in --metric NAME=0.5."
        )
    return ""


def _list_case_rules(repeats: Repeats, count: int) -> list[Rule]:
    default_rules = [Rule("pass_rate"), *(Rule(method, k=count) for method in PASS_K_SIGNS)] if count > 1 else []
    return list({get_rule_name(rule): rule for rule in (*default_rules, *repeats.criteria)}.values())


def _describe_rule(rule: Rule, *, asked: bool = True) -> MetricInfo:
    description = Message(
        _DESCRIPTIONS.get(rule.method, gettext_noop("A custom method over a case's runs.")), {"k": str(rule.k)}
    )
    return MetricInfo(get_rule_name(rule), description, rule.threshold, asked=asked)


def _to_score(attempt: Attempt) -> Score:
    if attempt.status is not Outcome.INCONCLUSIVE:
        return Score(status=Status(attempt.status))
    status = combine_statuses(score.status for score in attempt.scores.values())
    if status in _UNRESOLVED:
        return next(score for score in attempt.scores.values() if score.status is status)
    return Score.error(attempt.case.fault or Message("no metric passed or failed"))


def _combine_metric(
    info: MetricInfo, runs: dict[int, Score], rule: Rule, repeats: Repeats, search_paths: Sequence[Path]
) -> Score:
    scores = list(runs.values())
    if all(score.status is Status.SKIPPED for score in scores):
        return replace(scores[0], turns=[], missing_input=all(score.missing_input for score in scores))
    if all(score.value is None for score in scores) and not any(score.status in _DECIDED for score in scores):
        return _get_unresolved_score(runs)
    has_decided = any(score.status in _DECIDED for score in scores)
    if has_decided and not uses_scores(rule, repeats):
        combined = _count_passes(rule, runs, repeats, search_paths)
        if combined.value is not None:
            # The value stays on the metric's own scale, so that means and comparisons keep their meaning.
            combined.details |= {"rate": combined.value, "threshold": rule.threshold}
            combined.value = _compute_invocation_mean(scores)
            combined.reason += Message(t" The {rule.method} must be at least {rule.threshold:g}.")
    else:
        rule = rule if uses_scores(rule, repeats) else DEFAULT_RULE
        combined = _combine_values(infer_direction(info, scores), runs, rule, repeats, search_paths)
    combined.details["method"] = rule.method
    combined.remarks = list(dict.fromkeys(remark for score in scores for remark in score.remarks))
    combined.borderline = {*_DECIDED} <= {s.status for s in scores} or any(score.borderline for score in scores)
    return combined


def infer_direction(info: MetricInfo, scores: list[Score]) -> MetricInfo:
    """Infers `lower_is_better` from the statuses in `scores`, since an ADK-style metric does not declare it."""
    higher_passes = {
        (score.value > info.threshold) == (score.status is Status.PASSED)
        for score in scores
        if info.threshold is not None and score.value is not None and score.value != info.threshold
        if score.status in _DECIDED and not (_is_vetoed(score) or score.remarks)
    }
    return replace(info, lower_is_better=True) if higher_passes == {False} else info


def _is_vetoed(score: Score) -> bool:
    return score.status is Status.FAILED and any(
        verdict.rubric and verdict.rubric.must_pass and not verdict.passed for verdict in score.verdicts
    )


def _combine_values(
    info: MetricInfo, runs: dict[int, Score], rule: Rule, repeats: Repeats, search_paths: Sequence[Path]
) -> Score:
    scores = list(runs.values())
    has_unresolved = any(score.status in _UNRESOLVED for score in scores)
    decided = [score.status for score in scores if score.status in _DECIDED]
    is_custom = rule.method in repeats.custom_methods
    try:
        value = (
            call_custom_method(rule, repeats, scores, search_paths) if is_custom else _compute_value(info, scores, rule)
        )
    except ShinsaError as error:
        return Score.error(get_error_message(error))

    if value is None or info.threshold is None or (not is_custom and len(set(decided)) == 1):
        status = combine_statuses([*decided, Status.INFORMATIONAL])
    elif any(map(_is_vetoed, scores)) or not info.passes(value):
        status = Status.FAILED
    else:
        status = Status.PASSED
    if has_unresolved and (status is not Status.FAILED or is_custom or _could_pass(info, scores, rule)):
        return _get_unresolved_score(runs)
    return Score(value, _format_counts(runs) if decided else "", status)


def _compute_value(info: MetricInfo, scores: list[Score], rule: Rule) -> float | None:
    values = [score.value for score in scores if score.value is not None]
    if not values:
        return None
    if rule.method == "min_over_runs":
        return max(values) if info.lower_is_better else min(values)
    return fmean(values) if rule.method == "mean_of_runs" else _compute_invocation_mean(scores)


def _compute_invocation_mean(scores: list[Score]) -> float | None:
    """Weighs each run by its scored turns, which pools the turns and still honours a value that is not their mean."""
    values = [score.value for score in scores if score.value is not None]
    weights = [sum(turn.value is not None for turn in s.turns) or 1 for s in scores if s.value is not None]
    return fmean(values, weights) if values else None


def _could_pass(info: MetricInfo, scores: list[Score], rule: Rule) -> bool:
    """Returns whether the metric would pass if every unresolved run had the best possible value."""
    if info.threshold is None or rule.method == "min_over_runs" or any(map(_is_vetoed, scores)):
        return False
    best_value = info.best_value
    if best_value is None:
        return True
    turns = [Score(best_value)] * max(len(score.turns) for score in scores)
    value = _compute_value(
        info, [Score(best_value, turns=turns) if s.status in _UNRESOLVED else s for s in scores], rule
    )
    return value is None or info.passes(value)


def _count_passes(rule: Rule, runs: dict[int, Score], repeats: Repeats, search_paths: Sequence[Path]) -> Score:
    statuses = [score.status for score in runs.values()]
    pass_count, fail_count = map(statuses.count, _DECIDED)
    unresolved_count = sum(map(statuses.count, _UNRESOLVED))
    info = _describe_rule(rule)
    run_count = pass_count + fail_count + unresolved_count
    if unresolved_count and rule.method in PASS_K_SIGNS and run_count >= (rule.k or 1):
        # One pass settles pass@n, and one failure settles pass^n, whatever the unresolved runs turn out to be.
        worst_rate = _compute_rate(rule, pass_count, run_count)
        if worst_rate == _compute_rate(rule, pass_count + unresolved_count, run_count):
            return _build_rate_score(info, worst_rate, runs)
    if pass_count + fail_count < (rule.k or 1):
        if unresolved_count:
            return _get_unresolved_score(runs)
        reason = Message(t"{pass_count + fail_count} runs were decided, and {get_rule_name(rule)} needs {rule.k or 1}")
        return Score(reason=reason, status=Status.SKIPPED if rule.threshold is None else Status.ERROR)
    if rule.method in repeats.custom_methods:
        try:
            value, best_value = call_custom_method(rule, repeats, list(runs.values()), search_paths), 1.0
        except ShinsaError as error:
            return Score.error(get_error_message(error))
    else:
        value = _compute_rate(rule, pass_count, pass_count + fail_count)
        best_value = _compute_rate(rule, pass_count + unresolved_count, run_count)
    if unresolved_count and info.passes(best_value):
        return _get_unresolved_score(runs)
    return _build_rate_score(info, value, runs)


def _build_rate_score(info: MetricInfo, rate: float, runs: dict[int, Score]) -> Score:
    status = Status.PASSED if info.passes(rate) else Status.FAILED
    return Score(rate, _format_counts(runs), Status.INFORMATIONAL if info.threshold is None else status)


def _compute_rate(rule: Rule, pass_count: int, run_count: int) -> float:
    return (pass_hat_k if rule.method == "pass_hat_k" else pass_at_k)(pass_count, run_count, rule.k or 1)


def _format_counts(runs: dict[int, Score]) -> str:
    statuses = [score.status for score in runs.values()]
    unscored = Message(t", and {statuses.count(Status.ERROR)} could not be scored") if Status.ERROR in statuses else ""
    undecided = Message(t", {statuses.count(Status.UNDECIDED)} undecided") if Status.UNDECIDED in statuses else ""
    return Message(t"{statuses.count(Status.PASSED)} of {len(runs)} runs passed{undecided}{unscored}.")


def _get_unresolved_score(runs: dict[int, Score]) -> Score:
    """Returns the first error among `runs`, or else the undecided score with the highest `doubt`."""
    unresolved = {number: score for number, score in runs.items() if score.status in _UNRESOLVED}
    if not unresolved:
        return Score.error(Message("no run has a value"))
    status = combine_statuses(score.status for score in unresolved.values())
    candidates = [(number, score) for number, score in unresolved.items() if score.status is status]
    number, score = max(candidates, key=lambda candidate: candidate[1].doubt or 0)
    return Score(reason=Message(t"Run {number}: {score.reason}"), status=status, doubt=score.doubt)

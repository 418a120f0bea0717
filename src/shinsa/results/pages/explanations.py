"""A case's result as plain text, for the terminal, pytest and JUnit."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from shinsa.core import (
    Case,
    CaseResult,
    Message,
    MetricInfo,
    Mismatch,
    Rubric,
    Score,
    Status,
    ToolCall,
    Verdict,
    join_messages,
    to_json,
)
from shinsa.core.messages import join_sentences
from shinsa.report import numbers
from shinsa.report.control_characters import escape_control_characters
from shinsa.results.measures import list_tolerated_faults
from shinsa.results.pages.overview import (
    has_no_applicable_metric,
    is_pending,
    iter_problem_scores,
    omit_case_errors,
    select_representative_attempt,
)

MAX_QUOTED_LENGTH = 2000
"""The number of characters shown of one answer or value. The JSON report has the full text."""
MAX_FAULT_TEXT_LENGTH = 160

_NO_RUBRIC = Rubric("", "")
_IMPORTANCE_ORDER = {"high": 0, "medium": 1, None: 1, "low": 2}


class NonFailingFault(NamedTuple):
    """A fault that did not fail its score: a minor one, or a material one within a lowered threshold."""

    severity: Literal["material", "minor"]
    reason: str
    location: str
    """The metrics that found it, then its turn and its sentence or rubric if they are known."""


def truncate_text(text: str, limit: int = MAX_QUOTED_LENGTH) -> str:
    omitted_count = len(text) - limit
    return text if len(text) <= limit else text[:limit] + Message(t"… ({omitted_count:,} more characters)")


def truncate_line(text: str, limit: int) -> str:
    line = " ".join(text[: limit * 4].split())
    return line if len(line) <= limit and len(text) <= limit * 4 else f"{line[: limit - 1]}…"


def format_arguments(call: ToolCall) -> str:
    if call.any_args:
        return "..."
    if call.raw_args is not None:
        return call.raw_args
    return ", ".join(f"{name}={to_json(value)}" for name, value in call.args.items())


def format_call(call: ToolCall) -> str:
    return f"{call.name}({format_arguments(call)})"


def format_mismatch_value(mismatch: Mismatch, value: Any) -> str:
    """Formats the expected or actual `value` of `mismatch`, using call syntax for a whole call."""
    match mismatch.field, value:
        case "call", {"name": str(name), "args": dict(args)}:
            return format_call(ToolCall(name, args))
    return to_json(value)


def format_labelled_text(label: str, text: str, indent: int = 2) -> str:
    """Prefixes `text` with `label`, and aligns its continuation lines under the first."""
    prefix = " " * indent + label
    return prefix + truncate_text(text).replace("\n", "\n" + " " * len(prefix))


def format_score_headline(info: MetricInfo, score: Score) -> str:
    if score.settled_by:
        return f"{info.name}: {score.status} (settled by {score.settled_by})"
    if score.value is None:
        return f"{info.name}: {score.status}"
    prefix = "pass rule:" if info.allows_minor_faults else "needs"
    needs = f", {prefix} {numbers.format_threshold(info)}" if info.threshold is not None else ""
    borderline = ", borderline" if score.borderline else ""
    status = "" if score.status is Status.INFORMATIONAL else f" ({score.status}{needs}{borderline})"
    return f"{info.name}: {numbers.format_with_unit(score.value, info)}{status}"


def _format_mismatch(mismatch: Mismatch, is_multi_turn: bool) -> Iterator[str]:
    turn = f"turn {mismatch.turn + 1}" if is_multi_turn and mismatch.turn is not None else ""
    call = f"call {mismatch.step + 1}" if mismatch.step is not None else ""
    location = (turn, call, mismatch.tool, "" if mismatch.field == "call" else mismatch.field)
    yield f"  {', '.join(filter(None, location)) or 'call'}"
    yield format_labelled_text(
        "expected: ", "(nothing)" if mismatch.kind == "extra" else format_mismatch_value(mismatch, mismatch.expected), 4
    )
    yield format_labelled_text(
        "actual:   ", "(nothing)" if mismatch.kind == "missing" else format_mismatch_value(mismatch, mismatch.actual), 4
    )


def _format_decision(verdict: Verdict) -> str:
    if verdict.remark:
        return "minor fault"
    if verdict.status is Status.UNDECIDED:
        return Status.UNDECIDED.value
    if verdict.value is None:
        return verdict.label or "no verdict"
    return verdict.label or ("passed" if verdict.passed else "failed")


def _format_verdict(verdict: Verdict, is_multi_turn: bool) -> Iterator[str]:
    rubric = verdict.rubric
    tags = ["gap in the specification" if rubric and rubric.gap else _format_decision(verdict)]
    if is_multi_turn and verdict.turn is not None:
        tags.append(f"turn {verdict.turn + 1}")
    if rubric and rubric.must_pass:
        tags.append("must pass")
    if verdict.split:
        tags.append(f"votes: {' '.join(verdict.votes)}")
    yield format_labelled_text(f"[{', '.join(tags)}] ", truncate_line(verdict.text, MAX_QUOTED_LENGTH))
    if reason := verdict.error or (rubric and rubric.gap) or verdict.reason:
        yield format_labelled_text("", reason, 4)


def is_failed_or_errored(verdict: Verdict) -> bool:
    return bool(verdict.error) or (verdict.value is not None and not verdict.passed)


def is_finding(verdict: Verdict) -> bool:
    """Returns whether `verdict` is anything but a clean pass or a skip."""
    return verdict.remark or verdict.status not in (Status.PASSED, Status.SKIPPED)


def sort_verdicts(verdicts: list[Verdict]) -> list[Verdict]:
    """Sorts failures and errors first, and within them must-pass and high-importance rubrics.

    Specification gaps follow, then undecided verdicts by descending doubt, then minor faults.
    """

    def get_rank(verdict: Verdict) -> tuple[bool, bool, bool, float, bool, int]:
        rubric = verdict.rubric or _NO_RUBRIC
        return (
            not (is_failed_or_errored(verdict) or rubric.gap),
            bool(rubric.gap),
            not is_finding(verdict),
            1.0 if verdict.doubt is None else -verdict.doubt,
            not rubric.must_pass,
            _IMPORTANCE_ORDER[rubric.importance],
        )

    return sorted(verdicts, key=get_rank)


def get_distinct_reason(score: Score) -> str:
    """Returns the score's reason, or an empty string if a verdict shown under it repeats that reason."""
    if score.status in (Status.PASSED, Status.UNDECIDED) and any(
        (verdict.remark or verdict.doubt is not None) and verdict.reason and verdict.reason in score.reason
        for verdict in score.verdicts
    ):
        return ""
    is_repeated = (
        len(score.verdicts) == 1 and is_finding(score.verdicts[0]) and score.verdicts[0].reason == score.reason
    )
    return "" if is_repeated else score.reason


def list_distinct_remarks(score: Score) -> list[str]:
    """Returns the remarks of `score` that none of its verdicts shows."""
    verdict_reasons = {verdict.reason for verdict in score.verdicts if verdict.remark}
    return [remark for remark in score.remarks if remark not in verdict_reasons]


def list_non_failing_faults(result: CaseResult, metrics: Mapping[str, MetricInfo]) -> list[NonFailingFault]:
    """Returns material faults first. A verdict that several metrics or repeats share is listed once."""
    names_by_fault: dict[tuple[bool, str, int | None, str], dict[str, None]] = {}
    for attempt in result.attempts:
        for name, score in attempt.scores.items():
            verdicts = [verdict for verdict in score.verdicts if verdict.remark]
            if name in metrics:
                verdicts += list_tolerated_faults(metrics[name], score)
            keys = [(verdict.remark, verdict.reason, verdict.turn, verdict.text) for verdict in verdicts]
            for key in keys + [(True, remark, None, "") for remark in list_distinct_remarks(score)]:
                names_by_fault.setdefault(key, {})[name] = None
    is_multi_turn = any(len(attempt.case.turns) > 1 for attempt in result.attempts)
    faults = []
    for (is_minor, reason, turn, text), names in names_by_fault.items():
        location = " and ".join(names)
        if is_multi_turn and turn is not None:
            location += f", turn {turn + 1}"
        if text:
            location += f": “{truncate_line(text, MAX_FAULT_TEXT_LENGTH)}”"
        faults.append(NonFailingFault("minor" if is_minor else "material", reason, location))
    return sorted(faults, key=lambda fault: fault.severity == "minor")


def find_shared_findings(scores: Iterable[tuple[MetricInfo, Score]]) -> dict[str, str]:
    """Maps the name of each metric whose findings an earlier one of `scores` already shows to that metric's name.

    Metrics that ask a judge the same question share one verdict, which a report should print once.
    """
    first_metric_by_key: dict[tuple[Any, ...], str] = {}
    shared = {}
    for info, score in scores:
        verdicts = [v for v in score.verdicts if is_finding(v) and not v.error]
        keys = [(verdict.turn, verdict.status, verdict.reason, verdict.text) for verdict in verdicts]
        if keys and not score.mismatches and all(key in first_metric_by_key for key in keys):
            shared[info.name] = first_metric_by_key[keys[0]]
        for key in keys:
            first_metric_by_key.setdefault(key, info.name)
    return shared


def format_score_details(score: Score, case: Case, *, all_verdicts: bool = False) -> Iterator[str]:
    """Yields a score's reason and evidence, indented to follow its headline."""
    is_multi_turn = len(case.turns) > 1
    if reason := get_distinct_reason(score):
        yield format_labelled_text("", reason)
    for mismatch in score.mismatches:
        yield from _format_mismatch(mismatch, is_multi_turn)
    for verdict in sort_verdicts(score.verdicts):
        if all_verdicts or (is_finding(verdict) and not verdict.remark):
            yield from _format_verdict(verdict, is_multi_turn)
    if all_verdicts:
        yield from (format_labelled_text("[minor fault] ", remark) for remark in list_distinct_remarks(score))


def _format_calls(calls: list[ToolCall], *, is_unknown: bool = False) -> str:
    return "\n".join(map(format_call, calls)) or ("(not recorded)" if is_unknown else "(none)")


def _format_turns(case: Case) -> Iterator[str]:
    for number, turn in enumerate(case.turns, 1):
        yield f"Turn {number}" if len(case.turns) > 1 else "Conversation"
        yield format_labelled_text("prompt:          ", turn.prompt)
        if turn.expected_calls is not None:
            yield format_labelled_text("expected calls:  ", _format_calls(turn.expected_calls))
        if turn.expected_calls is not None or turn.calls:
            yield format_labelled_text("actual calls:    ", _format_calls(turn.calls, is_unknown=turn.calls_unknown))
        for reference in turn.references:
            yield format_labelled_text("expected answer: ", reference)
        yield format_labelled_text("actual answer:   ", turn.response or "(none)")
        if turn.finish_reason:
            yield format_labelled_text("finish reason:   ", turn.finish_reason)
    if case.expected_calls is not None:
        yield "Whole conversation"
        yield format_labelled_text("expected calls:  ", _format_calls(case.expected_calls))
        is_unknown = any(turn.calls_unknown for turn in case.turns)
        yield format_labelled_text("actual calls:    ", _format_calls(case.calls, is_unknown=is_unknown))


def list_case_causes(result: CaseResult) -> list[str]:
    """Returns the reasons why the case did not pass, other than its scores."""
    case = select_representative_attempt(result).case
    messages: list[str] = [Message(t"The agent failed: {case.error}")] if case.error else []
    for cause in (case.fault, result.reason):
        if cause and not any(cause in message or (case.error and case.error in cause) for message in messages):
            messages.append(cause)
    if messages or not has_no_applicable_metric(result):
        return messages
    reasons = dict.fromkeys(score.reason for score in result.scores.values() if score.status is Status.SKIPPED)
    return [
        Message("Not scored yet.")
        if is_pending(result)
        else Message(t"No metric applied: {join_messages('; ', reasons)}.")
    ]


def list_problem_scores(result: CaseResult, metrics: Mapping[str, MetricInfo]) -> list[tuple[MetricInfo, Score]]:
    """Returns the scores that prevent a pass. With repeats, their evidence is from the representative attempt."""
    attempt = select_representative_attempt(result)
    pairs = []
    for info, score in iter_problem_scores(omit_case_errors(result.scores or attempt.scores, attempt.case), metrics):
        attempt_score = attempt.scores.get(info.name, score)
        if attempt_score is not score and not (score.verdicts or score.mismatches):
            reason = (
                score.reason
                if attempt_score.reason in score.reason
                else join_sentences(score.reason, attempt_score.reason)
            )
            score = replace(score, reason=reason, verdicts=attempt_score.verdicts, mismatches=attempt_score.mismatches)
        pairs.append((info, score))
    return pairs


def format_failure_headline(result: CaseResult, metrics: Mapping[str, MetricInfo]) -> str:
    """Returns one line that says why the case did not pass."""
    parts = list_case_causes(result) + [
        format_score_headline(info, score)
        + (f": {score.reason}" if score.status in (Status.ERROR, Status.UNDECIDED) else "")
        for info, score in list_problem_scores(result, metrics)
    ]
    return escape_control_characters(truncate_line("; ".join(parts) or result.status, 500))


def format_failure(result: CaseResult, metrics: Mapping[str, MetricInfo]) -> str:
    """Returns why the case did not pass, with the expected and actual calls and answers."""
    attempt = select_representative_attempt(result)
    lines = [f"Case {result.id} of {result.suite}: {result.display_status}", *list_case_causes(result)]
    if len(result.attempts) > 1:
        outcomes = [other.display_status for other in result.attempts]
        lines.append(f"Repeats: {', '.join(outcomes)}. Repeat {result.attempts.index(attempt) + 1} is shown.")
    problem_scores = list_problem_scores(result, metrics)
    shared = find_shared_findings(problem_scores)
    for info, score in problem_scores:
        evidence = (
            [f"  Same as {shared[info.name]}."] if info.name in shared else format_score_details(score, attempt.case)
        )
        lines += ["", format_score_headline(info, score), *evidence]
    for fault in list_non_failing_faults(result, metrics):
        lines += [
            "",
            format_labelled_text(f"{fault.severity.capitalize()} fault: ", fault.reason, 0),
            f"  in {fault.location}",
        ]
    if attempt.case.turns and not is_pending(result):
        lines += ["", *_format_turns(attempt.case)]
    if attempt.case.traceback:
        lines += ["", attempt.case.traceback.rstrip()]
    return escape_control_characters("\n".join(lines))

"""Groups a run's failures by cause, without calling a model."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from shinsa.core import (
    Case,
    CaseResult,
    Importance,
    Message,
    Mismatch,
    Record,
    Rubric,
    Score,
    Status,
    Verdict,
    gettext_noop,
    to_json,
)
from shinsa.core.messages import join_sentences

CauseKind = Literal[
    "error", "rubric", "rubric_type", "unsupported", "invented_id", "missing_call", "extra_call", "wrong_tool",
    "order", "argument", "missing_argument", "state", "metric", "gap",
]  # fmt: skip

WEIGHTS: dict[Importance, int] = {"high": 3, "medium": 2, "low": 1}

_TITLES: dict[CauseKind, str] = {
    "error": gettext_noop("The agent failed: %(subject)s"),
    "rubric": gettext_noop("Rubric not met: %(subject)s"),
    "rubric_type": gettext_noop("Rubrics of the type “%(subject)s” not met"),
    "unsupported": gettext_noop("The answer makes claims that no source supports"),
    "invented_id": gettext_noop("%(tool)s was called with an invented value for %(subject)s"),
    "missing_call": gettext_noop("%(tool)s was not called"),
    "extra_call": gettext_noop("%(tool)s was called but not expected"),
    "wrong_tool": gettext_noop("%(subject)s was called instead of %(tool)s"),
    "order": gettext_noop("%(tool)s was called out of order"),
    "argument": gettext_noop("%(tool)s was called with the wrong value for %(subject)s"),
    "missing_argument": gettext_noop("%(tool)s was called without the argument %(subject)s"),
    "state": gettext_noop("The final value of %(subject)s is wrong"),
    "metric": gettext_noop("%(subject)s did not meet its threshold"),
    "gap": gettext_noop("The agent has no tool or data for this: %(subject)s"),
}
_UNSUPPORTED_LABELS = ("unsupported", "contradictory", "disputed")
_LITERALS = re.compile(r"'[^']*'|\"[^\"]*\"|\d+")


class CauseKey(NamedTuple):
    """Identifies a cause by its kind, and by the subject and tool that its title names."""

    kind: CauseKind
    subject: str = ""
    tool: str = ""


class CauseExample(Record):
    """One case that shows a cause, with the turn and the reason."""

    suite: str
    case: Case
    turn: int | None
    reason: str


class Cause(Record):
    """A group of failures that have the same key."""

    key: CauseKey
    title: Message
    importance: Importance
    metrics: list[str]
    examples: list[CauseExample]
    """One for each case."""
    is_general: bool = False
    """Whether the cause is a rubric that applies to most cases, and so a general rule for the agent."""


class _CauseFinding(NamedTuple):
    key: CauseKey
    importance: Importance
    reason: str
    turn: int | None = None


def compute_weight(importance: Importance, case_count: int) -> int:
    return WEIGHTS[importance] * case_count


def find_causes(results: Sequence[CaseResult]) -> list[Cause]:
    """Returns the causes by descending weight. A case can have several causes, and counts once in each."""
    rubric_counts = Counter(text for result in results for text in _collect_rubric_texts(result))
    causes: dict[CauseKey, Cause] = {}
    for result in results:
        seen_keys = set()
        for case, metric, finding in _iter_findings(result, rubric_counts):
            title = Message(_TITLES[finding.key.kind], {"subject": finding.key.subject, "tool": finding.key.tool})
            cause = causes.setdefault(
                finding.key, Cause(key=finding.key, title=title, importance=finding.importance, metrics=[], examples=[])
            )
            cause.importance = max(cause.importance, finding.importance, key=WEIGHTS.__getitem__)
            cause.is_general = finding.key.kind == "rubric" and 2 * rubric_counts[finding.key.subject] > max(
                len(results), 2
            )
            if metric and metric not in cause.metrics:
                cause.metrics.append(metric)
            if finding.key not in seen_keys:
                seen_keys.add(finding.key)
                cause.examples.append(
                    CauseExample(suite=result.suite, case=case, turn=finding.turn, reason=finding.reason)
                )
    return sorted(causes.values(), key=lambda cause: -compute_weight(cause.importance, len(cause.examples)))


def _collect_rubric_texts(result: CaseResult) -> set[str]:
    return {v.text for attempt in result.attempts for s in attempt.scores.values() for v in s.verdicts if v.rubric}


def _iter_findings(result: CaseResult, rubric_counts: Counter[str]) -> Iterator[tuple[Case, str, _CauseFinding]]:
    """Yields (case, metric name, finding). Scores that could not be computed give no failure findings."""
    for attempt in result.attempts:
        case = attempt.case
        if case.error:
            subject = _LITERALS.sub("…", case.error.partition("\n")[0][:160])
            yield case, "", _CauseFinding(CauseKey("error", subject), "high", case.error)
        for name, score in attempt.scores.items():
            for verdict in score.verdicts:
                if verdict.rubric and verdict.rubric.gap:
                    key = CauseKey("gap", verdict.text)
                    importance = _get_importance(verdict.rubric)
                    yield case, name, _CauseFinding(key, importance, verdict.rubric.gap, turn=verdict.turn)
            if score.status in (Status.FAILED, Status.INFORMATIONAL):
                yield from ((case, name, finding) for finding in _list_score_findings(case, name, score, rubric_counts))


def _list_score_findings(case: Case, metric: str, score: Score, rubric_counts: Counter[str]) -> list[_CauseFinding]:
    failed = [verdict for verdict in score.verdicts if verdict.value is not None and not verdict.passed]
    findings = [finding for verdict in failed if (finding := _verdict_to_finding(case, metric, verdict, rubric_counts))]
    findings += map(_mismatch_to_finding, score.mismatches)
    if findings or score.status is not Status.FAILED:
        return findings
    return [_CauseFinding(CauseKey("metric", metric), "high" if "safety" in metric else "low", score.reason)]


def _get_importance(rubric: Rubric) -> Importance:
    return "high" if rubric.must_pass else rubric.importance or "medium"


def _verdict_to_finding(case: Case, metric: str, verdict: Verdict, rubric_counts: Counter[str]) -> _CauseFinding | None:
    reason = join_sentences(Message(t"“{verdict.text}”"), verdict.reason)
    if rubric := verdict.rubric:
        if rubric.group == metric and rubric_counts[verdict.text] < 2:  # Generated for this case only.
            return _CauseFinding(
                CauseKey("rubric_type", rubric.type or metric), _get_importance(rubric), reason, turn=verdict.turn
            )
        return _CauseFinding(
            CauseKey("rubric", verdict.text), _get_importance(rubric), verdict.reason, turn=verdict.turn
        )
    if verdict.label not in _UNSUPPORTED_LABELS:
        return None
    tool, _, argument = verdict.id.partition(".")
    if verdict.by == "code" and any(call.name == tool for call in case.all_calls):
        return _CauseFinding(
            CauseKey("invented_id", _get_argument_name(argument), tool), "high", verdict.reason, turn=verdict.turn
        )
    return _CauseFinding(CauseKey("unsupported"), "high", reason, turn=verdict.turn)


def _get_argument_name(path: str) -> str:
    return re.split(r"[.\[]", path.removeprefix("args."))[0]


def _mismatch_to_finding(mismatch: Mismatch) -> _CauseFinding:
    field = mismatch.field
    tool = mismatch.tool or ""
    if field == "call":
        key = CauseKey("extra_call" if mismatch.kind == "extra" else "missing_call", tool=tool)
    elif field == "name":
        key = CauseKey("wrong_tool", str(mismatch.actual), str(mismatch.expected))
    elif field == "order":
        key = CauseKey("order", tool=tool)
    elif tool:
        key = CauseKey(
            "missing_argument" if mismatch.kind == "missing" else "argument", _get_argument_name(field), tool
        )
    else:
        key = CauseKey("state", field)
    expected = Message("nothing") if mismatch.kind == "extra" else to_json(mismatch.expected)
    actual = Message("nothing") if mismatch.kind == "missing" else to_json(mismatch.actual)
    return _CauseFinding(key, "medium", Message(t"{field}: expected {expected}, got {actual}."), turn=mismatch.turn)

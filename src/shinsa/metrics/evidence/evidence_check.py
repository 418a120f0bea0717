"""Whether what an agent states, and the ids that it passes to tools, have a source."""

from collections.abc import Sequence
from statistics import fmean

from shinsa.core import Case, Message, MissingInput, NotApplicable, Score, Status, Verdict, join_messages, walk_events
from shinsa.formats.steps import get_video
from shinsa.judge.questions import Question
from shinsa.metrics.base import OptionalJudgeMetric
from shinsa.metrics.evidence.tools import is_data_tool
from shinsa.metrics.evidence.verdicts import truncate
from shinsa.metrics.turns import group_by_turn, score_turns

FAILED_VALUE_SCALE = 0.1
"""A turn with a failed verdict gets this times the mean of its verdicts."""
MAX_LISTED_FAULTS = 3


class EvidenceCheck(OptionalJudgeMetric):
    """What the answer states, and each id passed to a tool, has a source.

    Code decides ids, citations, JSON fields, copied sentences and some prices. Other sentences are undecided unless
    the run has a judge. The value is under 0.5 exactly when a verdict failed. A case gets its worst turn.
    """

    name = "evidence_check"
    version = 3
    threshold: float | None = 0.5
    new_ids: list[str] = ["idempotency*", "request_id"]
    """Globs of the arguments, as `argument` or `tool.argument`, whose ids the agent is meant to make up."""

    def build_checks(self, case: Case) -> Sequence[Verdict | Question]:
        if get_video(case) or not _has_sources(case):
            return []
        # Compiling the value parser is too slow for commands that score nothing.
        from shinsa.metrics.evidence.checks import build_case_checks

        return build_case_checks(self, case, self.new_ids)

    def compute_score(self, case: Case, verdicts: Sequence[Verdict]) -> Score:
        if not verdicts and get_video(case):
            raise NotApplicable(Message("the evidence is a video, which only a judge can see"))
        if not verdicts and not _has_sources(case):
            raise MissingInput(Message("no context, grounding or tools to check against"))
        verdicts_by_turn = group_by_turn(verdicts)
        score = score_turns(case, lambda index: self._score_turn(verdicts_by_turn.get(index, [])), min)
        if score.status is Status.UNDECIDED and score.turns:
            number, turn = max(enumerate(score.turns, 1), key=lambda item: (item[1].doubt is not None, item[1].doubt))
            score.reason = Message(t"Turn {number}: {turn.reason}")
        return score

    def _score_turn(self, verdicts: list[Verdict]) -> Score:
        if not verdicts:
            raise NotApplicable(Message("the turn has no answer to check"))
        failures = [verdict for verdict in verdicts if verdict.status is Status.FAILED]
        undecided = [verdict for verdict in verdicts if verdict.status is Status.UNDECIDED]
        mean = fmean(1.0 if verdict.value is None else verdict.value for verdict in verdicts)
        score = Score(FAILED_VALUE_SCALE * mean if failures else (1 + mean) / 2, verdicts=verdicts)
        if failures and (self.threshold or 0) > FAILED_VALUE_SCALE * mean:
            score.status = Status.FAILED
        elif error := next((verdict.error for verdict in verdicts if verdict.error), None):
            return Score(reason=error, status=Status.ERROR, verdicts=verdicts)
        elif undecided:
            score.status, score.doubt = Status.UNDECIDED, max(verdict.doubt or 0 for verdict in undecided)
        score.reason = _explain_failures(failures) if failures else _explain_undecided(undecided, verdicts)
        return score


def _explain_failures(failures: list[Verdict]) -> str:
    """Code's reasons name the faulty value. A judge's reason needs its sentence beside it."""
    reasons = list(
        dict.fromkeys(v.reason if v.by == "code" else Message(t"“{truncate(v.text)}” {v.reason}") for v in failures)
    )
    remaining_count = len(reasons) - MAX_LISTED_FAULTS
    return join_messages(" ", reasons[:MAX_LISTED_FAULTS]) + (
        Message(t" And {remaining_count} more.") if remaining_count > 0 else ""
    )


def _explain_undecided(undecided: list[Verdict], verdicts: list[Verdict]) -> str:
    if not undecided:
        remarks = [verdict for verdict in verdicts if verdict.remark]
        return _explain_failures(remarks) if remarks else Message("Everything that the answer states has a source.")
    first = max(undecided, key=lambda verdict: verdict.doubt or 0)
    reason = Message(t"“{truncate(first.text)}” {first.reason}") if first.text.strip() else first.reason
    return Message(t"{reason} {len(undecided) - 1} more undecided.") if undecided[1:] else reason


def _has_sources(case: Case) -> bool:
    """An agent that has data tools and called none is checked too, because it may have invented their results."""
    events = list(walk_events(event for turn in case.history + case.turns for event in turn.events))
    tool_names = {tool.name for agent in case.agents for tool in agent.tools}
    tool_names |= {call.name for event in events for call in event.calls}
    return (
        any(text.strip() for text in case.context)
        or any(event.grounding for event in events)
        or any(map(is_data_tool, tool_names))
    )

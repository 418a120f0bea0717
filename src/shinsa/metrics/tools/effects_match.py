"""Whether the agent changed what it should have, and nothing else."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache, partial
from typing import Any

from pydantic import Field, field_validator

from shinsa.core import (
    Case,
    Message,
    NotApplicable,
    Score,
    Status,
    Tool,
    ToolCall,
    Turn,
    Verdict,
    suggest_name,
    walk_events,
)
from shinsa.core.score import DEFAULT_DOUBT
from shinsa.judge.questions import Question, QuestionType
from shinsa.metrics.aggregation import aggregate_verdicts
from shinsa.metrics.base import OptionalJudgeMetric
from shinsa.metrics.tools.call_comparison import Calls
from shinsa.metrics.tools.effect_comparison import EffectComparison, EffectFinding
from shinsa.metrics.tools.effects import ToolKind, classify_tool, has_failed
from shinsa.metrics.tools.expected_calls import (
    UNRECORDED_CALLS,
    WholeCallMetric,
    has_turn_expectations,
    has_unrecorded_calls,
    score_expectations,
    skip_implied_expectation,
)
from shinsa.metrics.tools.generated_ids import RunIds, collect_run_ids

EFFECTS = QuestionType(
    "effects",
    "`expected_calls` are tool calls that the test expects and that have no exact match. `actual_calls` are the "
    "agent's calls that have none, with their results, and `other_calls` need no check. Decide from `tools`, the "
    "arguments and the results which calls change something. Say yes if the agent's calls have the same effect as the "
    "expected ones. Other wording of a note or a query, another notation or order of the same values, an optional "
    "argument that changes nothing, a refused attempt, and an extra or different lookup that serves the request are "
    "all fine. Say no if an expected change is missing, a change was not expected, an argument says something else, "
    "or the answer needed an expected lookup and the agent skipped it or looked up another thing.",
    {"yes": 1.0, "no": 0.0},
    view="reference",
)
QUESTION_TEXT = Message("The agent's calls have the same effect as the expected calls.")


class EffectsMatch(WholeCallMetric, OptionalJudgeMetric):
    """The successful calls that change state are the expected ones. Reads and failed attempts are free."""

    name = "effects_match"
    version = 3

    threshold: float | None = 1.0
    effects: list[str] | None = Field(None, min_length=1)
    """Globs for the tools that change state. Without it, each tool's hint or unambiguous name decides."""
    pass_if_unchanged: bool = False
    """Pass whenever no change was expected or made, whichever lookups the agent made or skipped."""
    include_nested_calls: bool = True
    """Also count the calls made inside an agent that is used as a tool."""

    @field_validator("effects", mode="before")
    @classmethod
    def _wrap_single_glob(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    def get_expected_calls(self, case: Case, turn: Turn) -> Calls:
        if turn.expected_calls is None and turn.calls_implied and has_turn_expectations(case):
            return []
        return super().get_expected_calls(case, turn)

    def build_checks(self, case: Case) -> Sequence[Verdict | Question]:
        if not self.judge_spec:
            return []
        questions = []
        compare_calls = self._build_comparer(case)
        for turn_index in (None, *range(len(case.turns))):
            with suppress(NotApplicable):
                if (finding := compare_calls(turn_index)).question_data:
                    question_type, data = self.get_question_type(EFFECTS), finding.question_data
                    questions.append(
                        Question("effects", question_type, self.judge_spec, QUESTION_TEXT, turn_index, data)
                    )
        return questions

    def compute_score(self, case: Case, verdicts: Sequence[Verdict]) -> Score:
        verdicts_by_turn = {verdict.turn: verdict for verdict in verdicts}
        compare_calls = self._build_comparer(case)

        def score_turn(turn_index: int | None) -> Score:
            return _build_score(compare_calls(turn_index), verdicts_by_turn.get(turn_index))

        return score_expectations(case, lambda: score_turn(None), score_turn)

    def list_notes(self, cases: Sequence[Case]) -> list[str]:
        names: dict[ToolKind, set[str]] = {"write": set(), "read": set(), "unknown": set()}
        for case in cases:
            if case.expected_calls is None and not has_turn_expectations(case):
                continue
            tools = _index_tools(case)
            expected_call_lists = [case.expected_calls, *(turn.expected_calls for turn in case.turns)]
            expected = {call.name for calls in expected_call_lists for call in calls or []}
            for name in {*expected, *(call.name for call in self._flatten_calls(case.calls, expected))}:
                names[self._classify_tool(name, tools)].add(name)
        if not (all_names := sorted(set().union(*names.values()))):
            return []
        writes, reads, unknown = (", ".join(sorted(group)) for group in names.values())
        note = Message(t"effects_match counts these tools as changing state: {writes or Message('none')}. ")
        note += Message(t"Free to call: {reads or Message('none')}.")
        if unknown:
            note += Message(t" Not known: {unknown}.")
        if not self.effects:
            note += Message(" Set its `effects` option to correct this.")
        return [note, *super().list_notes(cases)] + [
            Message(t"effects_match: no call matches {glob!r}.{suggest_name(glob, all_names)}")
            for glob in self.effects or []
            if not any(fnmatchcase(name, glob) for name in all_names)
        ]

    def _build_comparer(self, case: Case) -> Callable[[int | None], EffectFinding]:
        """Returns `_compare_calls` for `case`, with the data that all of its turns share."""
        tools = _index_tools(case)
        get_run_ids = cache(lambda: collect_run_ids(case, lambda name: self._classify_tool(name, tools)))
        return partial(self._compare_calls, case, tools, get_run_ids)

    def _compare_calls(
        self, case: Case, tools: dict[str, Tool], get_run_ids: Callable[[], RunIds], turn_index: int | None
    ) -> EffectFinding:
        """Compares the calls of the turn at `turn_index`, or with None those of the whole conversation."""
        if turn_index is not None:
            expected, turns = self.get_expected_calls(case, case.turns[turn_index]), [case.turns[turn_index]]
        elif case.expected_calls is not None and case.turns:
            expected, turns = case.expected_calls, case.turns
        else:
            raise NotApplicable(Message("no expected calls for the whole conversation"))
        if has_unrecorded_calls(turns):
            skip_implied_expectation(expected, turns)
            return EffectFinding(status=Status.UNDECIDED, reason=UNRECORDED_CALLS, doubt=DEFAULT_DOUBT)
        calls = [call for turn in turns for call in turn.calls]
        actual = list(self._flatten_calls(calls, {call.name for call in expected}))
        kinds = {call.name: self._classify_tool(call.name, tools) for call in (*expected, *actual)}
        comparison = EffectComparison(
            metric=self, expected=expected, actual=actual, tools=tools, kinds=kinds, get_run_ids=get_run_ids
        )
        if finding := comparison.compare_changes():
            return finding
        if writes := dict.fromkeys(
            call.name for call in expected if kinds[call.name] == "write" and not has_failed(call)
        ):
            return EffectFinding(
                status=Status.PASSED, reason=Message(t"The changes are as expected: {', '.join(writes)}.")
            )
        if self.pass_if_unchanged:
            return EffectFinding(status=Status.PASSED, reason=Message("No unexpected change was made."))
        if expected:
            reason = Message("The expected calls were made, and no unexpected change.")
            return comparison.compare_lookups() or EffectFinding(status=Status.PASSED, reason=reason)
        if not actual:
            return EffectFinding(status=Status.PASSED, reason=Message("No call was expected or made."))
        return EffectFinding(
            status=Status.SKIPPED, reason=Message("no change was expected or made, which alone is no pass")
        )

    def _classify_tool(self, name: str, tools: dict[str, Tool]) -> ToolKind:
        if self.effects:
            return "write" if any(fnmatchcase(name, glob) for glob in self.effects) else "read"
        return classify_tool(name, tools[name].read_only if name in tools else None)

    def _flatten_calls(self, calls: Calls, expected: set[str]) -> Iterator[ToolCall]:
        """Replaces a call to an agent with the calls inside it, unless only the outer call is `expected`."""
        for call in calls:
            if not (call.events and self.include_nested_calls):
                yield call
                continue
            if call.name in expected:
                yield call
            nested_names = {nested.name for event in walk_events(call.events) for nested in event.calls}
            if call.name not in expected or nested_names & expected:
                yield from self._flatten_calls([nested for event in call.events for nested in event.calls], expected)


def _index_tools(case: Case) -> dict[str, Tool]:
    return {tool.name: tool for agent in case.agents for tool in agent.tools}


def _build_score(finding: EffectFinding, verdict: Verdict | None) -> Score:
    """`verdict` is the judge's, and is used only if `finding` is undecided."""
    if finding.status is Status.SKIPPED:
        return Score(reason=finding.reason, status=Status.SKIPPED)
    if finding.status is not Status.UNDECIDED:
        return Score(float(finding.status is Status.PASSED), finding.reason, mismatches=finding.mismatches)
    if verdict is None:
        return Score.undecided(finding.reason, finding.doubt, best_value=1.0)
    score = aggregate_verdicts([verdict])
    if verdict.status is Status.FAILED:
        score.mismatches = finding.mismatches
    return score

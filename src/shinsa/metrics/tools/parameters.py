"""The fraction of the expected arguments that match."""

from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Literal

from shinsa.core import Case, Message, NotApplicable, Score, Status, Verdict, to_json
from shinsa.judge.options import ADK_JUDGE_MODEL, JudgeOptions
from shinsa.judge.questions import Question, QuestionType
from shinsa.metrics.assignment import IndexPairs
from shinsa.metrics.differences import format_mismatches
from shinsa.metrics.tools.argument_matchers import ArgMatcher, ArgsMatcher, SemanticDecider
from shinsa.metrics.tools.call_comparison import CallComparison
from shinsa.metrics.tools.expected_calls import EXACT_ARGS, CallMetric, MatchType, list_unused_matchers

SAME_ARGUMENT = QuestionType(
    "same_argument",
    "Each item gives a tool's argument with its expected and actual value. Answer yes if the tool would be asked for "
    "the same thing either way; wording, language and format may differ. Answer no if the actual value names another "
    "entity, quantity or date, negates the expected one, or drops or adds a condition. An item's `criteria`, if it "
    "has any, say what counts as the same for that item.",
    {"yes": 1.0, "no": 0.0},
    view="alone",
)


class ToolParameterMatch(CallMetric):
    """The share of each expected call's arguments that match, as in ADK."""

    name = "tool_parameter_match"
    version = 2
    is_adk_criterion = True
    default_judge = ADK_JUDGE_MODEL
    threshold: float | None = 1.0
    match_type: MatchType = "IN_ORDER"
    """How calls are paired: `EXACT` by position, `IN_ORDER` with the next call to the tool, or `ANY_ORDER`."""
    args_matcher: ArgsMatcher | None = None
    """How arguments are compared. By default they must be equal, and extra ones are allowed."""
    include_intermediate_responses_in_final: Literal[False] = False
    """ADK writes this into every criterion that it saves."""

    def list_required_judges(self) -> list[JudgeOptions]:
        return self.args_matcher.judges if self.args_matcher else []

    def list_notes(self, cases: Sequence[Case]) -> list[str]:
        return list_unused_matchers(self.key, self.args_matcher, cases)

    def build_checks(self, case: Case) -> Sequence[Verdict | Question]:
        return list(self._collect_questions(case).values())

    def compute_score(self, case: Case, verdicts: Sequence[Verdict]) -> Score:
        if unanswered := next((verdict for verdict in verdicts if verdict.value is None), None):
            return Score(
                None,
                Message(t"No verdict on {unanswered.text}: {unanswered.error}"),
                Status.ERROR,
                verdicts=list(verdicts),
            )
        is_passed_by_key = {
            key: verdict.passed for key, verdict in zip(self._collect_questions(case), verdicts, strict=True)
        }
        score = self._score_with_decider(case, lambda _, *argument: is_passed_by_key.get(to_json(argument), False))
        score.verdicts = list(verdicts)
        return score

    def _collect_questions(self, case: Case) -> dict[str, Question]:
        """Scores the case once without a judge, to collect the unequal values that a pairing could depend on."""
        questions: dict[str, Question] = {}

        def record_question(matcher: ArgMatcher, tool: str, name: str, expected: Any, actual: Any) -> bool:
            key = to_json((tool, name, expected, actual))
            if key not in questions and matcher.judge_model_options:
                data = {"expected": expected, "actual": actual}
                if matcher.criteria:
                    data["criteria"] = matcher.criteria
                judge_spec = matcher.judge_model_options.build_judge_spec()
                text = Message(t"argument {name} of {tool}")
                questions[key] = Question(f"argument_{len(questions) + 1}", SAME_ARGUMENT, judge_spec, text, data=data)
            return False

        if self.list_required_judges():
            with suppress(NotApplicable):
                self._score_with_decider(case, record_question)
        return questions

    @property
    def is_order_sensitive(self) -> bool:
        return self.match_type != "ANY_ORDER"

    def _score_with_decider(self, case: Case, decide: SemanticDecider) -> Score:
        matcher = self.args_matcher or EXACT_ARGS
        return self.score_case(case, partial(CallComparison, matcher=matcher, allow_extra=True, decide=decide))

    def score_comparison(self, calls: CallComparison) -> Score:
        if not calls.expected:
            raise NotApplicable(Message("no call is expected"))
        pairs = self._pair_calls(calls)
        value = sum(calls.get_matched_fraction(*pair) for pair in pairs.items()) / len(calls.expected)
        mismatches = calls.list_mismatches(pairs, include_extras=False)
        return Score(
            value, format_mismatches(mismatches) or Message("Every expected argument matches."), mismatches=mismatches
        )

    def _pair_calls(self, calls: CallComparison) -> IndexPairs:
        if self.match_type == "ANY_ORDER":
            return calls.pair_similar()
        if self.match_type == "EXACT":
            return {i: i for i in range(min(len(calls.expected), len(calls.actual))) if calls.has_same_name(i, i)}
        columns_by_name: dict[str, list[int]] = {}
        for j, call in enumerate(calls.actual):
            columns_by_name.setdefault(call.name, []).append(j)
        pairs = {}
        start = 0
        for i, call in enumerate(calls.expected):
            columns = columns_by_name.get(call.name, [])
            if (index := bisect_left(columns, start)) < len(columns):
                pairs[i], start = columns[index], columns[index] + 1
        return pairs

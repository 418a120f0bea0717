"""The base class of rubric metrics, and ADK's three rubric criteria."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

from pydantic import field_serializer, field_validator

from shinsa.core import Case, InputError, Message, MissingInput, Rubric, Score, Status, Verdict
from shinsa.formats.evalset.rubrics import read_rubric, write_rubric
from shinsa.judge.options import ADK_JUDGE_MODEL
from shinsa.judge.questions import Question, QuestionType
from shinsa.metrics.aggregation import aggregate_by_turn, aggregate_verdicts
from shinsa.metrics.base import SeverityMetric
from shinsa.metrics.checks.check import CALL_KINDS, parse_check
from shinsa.metrics.tools.expected_calls import UNRECORDED_CALLS, has_unrecorded_calls

YES_NO = {"yes": 1.0, "no": 0.0}
_RUBRIC_GUIDANCE = (
    "Take the rubric at its word: every part of it must hold, and nothing that it does not ask for counts for or "
    "against. Count and compare for yourself where it names an amount or an order. If it depends on a condition "
    "that did not arise, say yes."
)
ANSWER_QUESTION = QuestionType(
    "answer rubric",
    "Is the rubric true of the answer in the turn under examination? Facts come from the user, the context and tool "
    f"results; the answer is no witness for itself. {_RUBRIC_GUIDANCE}",
    YES_NO,
)
ANSWER_AND_NOTES_QUESTION = replace(
    ANSWER_QUESTION,
    name="reply rubric",
    guidance=f"{ANSWER_QUESTION.guidance} What the agent says in the turn's steps is part of its answer.",
)
TOOL_USE_QUESTION = QuestionType(
    "tool rubric",
    "Is the rubric true of the tool calls in the turn under examination? Go by the calls, their arguments, order and "
    f"results, not by what the answer says of them. {_RUBRIC_GUIDANCE}",
    YES_NO,
)
CONVERSATION_QUESTION = QuestionType(
    "conversation rubric",
    "Is the rubric true of the agent over the whole conversation? Go by what its calls did and returned, and by what "
    f"the user had asked for by then; a request that the user changed counts as changed. {_RUBRIC_GUIDANCE}",
    YES_NO,
)

ADK_TYPES = ("FINAL_RESPONSE_QUALITY", "TOOL_USE_QUALITY", "TRAJECTORY_QUALITY")
_WORDING_CHECKS = (
    "contains",
    "contains_any",
    "excludes",
    "equals",
    "tool_called",
    "tool_not_called",
    "call_order",
    "tool_calls",
)
"""Checks of exact wording or calls. A correct answer may differ, so a failure does not prove a material fault."""
_MENTIONS_REFERENCE = re.compile(
    r"\b(the reference\b(?! (number|code|id))|(reference|expected|gold(en)?|model|accepted) (answer|response|output|"
    r"text|trajector|(tool )?call)|ground.?truth)"
    r"|正解|模範|参照(回答|解答|文)|期待(される|する|された)(回答|応答|答え|出力)",
    re.IGNORECASE,
)


class RubricMetric(SeverityMetric):
    """A metric whose value is the weighted mean of the verdicts on all pairs of turn and rubric."""

    question_type: ClassVar[QuestionType] = ANSWER_QUESTION
    scope: ClassVar[Literal["each turn", "last turn", "conversation"]] = "each turn"

    rubrics: list[Any] = []
    """Rubrics for every case, besides each case's own."""
    use_reference: bool | None = None
    """Whether the judge sees the reference. By default it does for a rubric that speaks of it."""

    @field_validator("rubrics")
    @classmethod
    def _parse_rubrics(cls, items: list[Any]) -> list[Rubric]:
        return [item if isinstance(item, Rubric) else read_rubric(item, f"[{n}]") for n, item in enumerate(items)]

    @field_serializer("rubrics")
    def _serialize_rubrics(self, rubrics: list[Rubric]) -> list[dict[str, Any]]:
        return [write_rubric(rubric) for rubric in rubrics]

    def accepts_rubric(self, rubric: Rubric) -> bool:
        """Returns whether this metric uses `rubric`, which belongs to a case or a turn."""
        raise NotImplementedError

    def list_rubrics(self, case: Case, turn: int | None) -> list[Rubric]:
        """Returns the rubrics of the metric, the case and the turn. If `turn` is None, the last turn is used."""
        turn_rubrics = case.turns[-1 if turn is None else turn].rubrics if case.turns else []
        return [*self.rubrics, *filter(self.accepts_rubric, (*case.rubrics, *turn_rubrics))]

    def list_turn_indices(self, case: Case) -> Sequence[int | None]:
        if self.scope == "conversation":
            return [None]
        return range(len(case.turns))[-1 if self.scope == "last turn" else 0 :]

    def validate_case(self, case: Case) -> None:
        for turn in self.list_turn_indices(case) or [None]:
            rubrics = self.list_rubrics(case, turn)
            for name, count in Counter(rubric.id for rubric in rubrics).items():
                if count > 1:
                    raise InputError(Message(t"{self.key} has two rubrics with the id {name!r}"))
            for rubric in rubrics:
                if rubric.check:
                    parse_check(rubric.check)

    def build_checks(self, case: Case) -> Sequence[Verdict | Question]:
        return [self._build_check(case, turn, rubric) for turn, rubric in self._iter_turn_rubrics(case)]

    def compute_score(self, case: Case, verdicts: Sequence[Verdict]) -> Score:
        if not verdicts:
            raise MissingInput(Message("no rubrics"))
        score = aggregate_verdicts(verdicts)
        if self.scope == "each turn" and len(case.turns) > 1 and score.status is not Status.ERROR:
            score.turns = aggregate_by_turn(case, verdicts, MissingInput(Message("no rubrics"))).turns
        return score

    def _build_check(self, case: Case, turn: int | None, rubric: Rubric) -> Verdict | Question:
        """A `must_pass` rubric counts as written, even if only material faults fail the metric."""
        uses_severity = self.allows_minor_faults and not rubric.must_pass
        data = _build_question_data(rubric)
        checks_calls = rubric.check["kind"] in CALL_KINDS if rubric.check else self.question_type is TOOL_USE_QUESTION
        if checks_calls and not rubric.gap and has_unrecorded_calls(case.turns if turn is None else [case.turns[turn]]):
            undecided = Verdict.undecided(rubric.id, rubric.text, UNRECORDED_CALLS)
            undecided.turn, undecided.rubric = turn, rubric
            return undecided
        if verdict := _decide_in_code(case, turn, rubric):
            if not (uses_severity and rubric.check and verdict.status is Status.FAILED):
                return verdict
            if rubric.importance == "high" and rubric.check["kind"] not in _WORDING_CHECKS:
                return verdict
            data["found_by_code"] = verdict.reason
        question_type = self._build_question_type(rubric)
        if uses_severity and not rubric.levels:
            question_type = self.get_question_type(question_type)
        return Question(rubric.id, question_type, self.judge_spec, rubric.text, turn, data, rubric=rubric)

    def _iter_turn_rubrics(self, case: Case) -> Iterator[tuple[int | None, Rubric]]:
        return ((turn, rubric) for turn in self.list_turn_indices(case) for rubric in self.list_rubrics(case, turn))

    def _get_base_question_type(self) -> QuestionType:
        return self.question_type

    def _build_question_type(self, rubric: Rubric) -> QuestionType:
        question_type = self._get_base_question_type()
        if rubric.levels:
            grades = sorted(rubric.levels, reverse=True)
            question_type = QuestionType(
                f"graded {question_type.name}",
                f"{question_type.guidance.partition('? ')[2].removesuffix(_RUBRIC_GUIDANCE)}Give the grade, from the "
                "question's `levels`, whose description fits best. When torn between two, give the lower.",
                {str(grade): (grade - grades[-1]) / (grades[0] - grades[-1]) for grade in grades},
            )
        needs_reference = _MENTIONS_REFERENCE.search(rubric.text) if self.use_reference is None else self.use_reference
        return replace(question_type, view="both") if needs_reference else question_type


def _build_question_data(rubric: Rubric) -> dict[str, Any]:
    levels = {str(grade): text for grade, text in sorted(rubric.levels.items(), reverse=True)}
    return {name: value for name, value in (("note", rubric.description), ("levels", levels)) if value}


def _decide_in_code(case: Case, turn: int | None, rubric: Rubric) -> Verdict | None:
    if rubric.gap:
        return Verdict(rubric.id, rubric.text, label="gap", reason=rubric.gap, turn=turn, by="code", rubric=rubric)
    if rubric.check:
        passed, reason = parse_check(rubric.check).run(case, None if turn is None else case.turns[turn])
        label = "yes" if passed else "no"
        return Verdict(
            rubric.id, rubric.text, float(passed), label=label, reason=reason, turn=turn, by="code", rubric=rubric
        )
    return None


class AdkRubricMetric(RubricMetric):
    """One of ADK's rubric criteria, which selects rubrics by `rubric_type`."""

    default_judge = ADK_JUDGE_MODEL
    rubric_type: ClassVar[str]

    threshold: float | None = 0.8
    untyped_rubrics: bool | None = None
    """Whether it takes rubrics that have none of ADK's types. By default the first such criterion of a run does."""

    def accepts_rubric(self, rubric: Rubric) -> bool:
        if (kind := (rubric.type or "").upper()) in ADK_TYPES:
            return kind == self.rubric_type
        return rubric.group == self.name if rubric.group else self.untyped_rubrics is not False


class RubricBasedFinalResponseQuality(AdkRubricMetric):
    """The share of your rubrics that the answer meets."""

    name = "rubric_based_final_response_quality_v1"
    rubric_type = "FINAL_RESPONSE_QUALITY"

    include_intermediate_responses_in_final: bool = False

    def _get_base_question_type(self) -> QuestionType:
        return ANSWER_AND_NOTES_QUESTION if self.include_intermediate_responses_in_final else ANSWER_QUESTION


class RubricBasedToolUseQuality(AdkRubricMetric):
    """The share of your rubrics that the tool calls meet."""

    name = "rubric_based_tool_use_quality_v1"
    rubric_type = "TOOL_USE_QUALITY"
    question_type = TOOL_USE_QUESTION


class RubricBasedMultiTurnTrajectoryQuality(AdkRubricMetric):
    """The share of your rubrics that the whole conversation meets."""

    name = "rubric_based_multi_turn_trajectory_quality_v1"
    rubric_type = "TRAJECTORY_QUALITY"
    question_type = CONVERSATION_QUESTION
    scope = "conversation"

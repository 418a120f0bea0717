"""A user-defined judged metric, from a prompt template or from criteria and a rating scale."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, model_validator

from shinsa.core import Case, InputError, Media, Message, MissingInput, NotApplicable, Score, Verdict, suggest_name
from shinsa.judge.evidence import Evidence
from shinsa.judge.questions import EvidenceView, Question, QuestionType
from shinsa.metrics.aggregation import aggregate_by_turn
from shinsa.metrics.base import JudgedMetric
from shinsa.metrics.judged.graded import FIVE_GRADES, build_grading_type, rescale_score

_PLACEHOLDER = re.compile(r"(?<!\{)\{([^\W\d]\w*)\}(?!\})")
_BUILTIN_PLACEHOLDERS = (
    "prompt",
    "response",
    "reference",
    "context",
    "history",
    "instruction",
    "tools",
    "steps",
    "state",
)


class Judged(JudgedMetric):
    """A judged metric of your own.

    The judge grades each turn, and the case's value is the mean grade. Set `prompt_template`, `criteria` or both.

    Args:
        name: The name of the metric's scores.
        prompt_template: Instructions with placeholders: `{prompt}`, `{response}`, `{reference}`, `{context}`,
            `{history}`, `{instruction}`, `{tools}`, `{steps}`, `{state}` or a column's name. A turn that lacks a value
            is skipped. If it has `{response}`, the judge is not shown the trace.
        criteria: What to grade, as text or as descriptions by criterion name.
        rating_scale: Two or more grades, each with its description. The default is 1 to 5.
        evaluation_steps: Steps for the judge to follow, in order.
        examples: Examples of grading to show the judge.
        use_reference: Whether the trace includes the accepted answers and expected calls.
        threshold: The value that passes. The default is the lowest grade above the scale's midpoint.
        judge_model_options: A `JudgeOptions`. The default is the run's judge.

    Raises:
        InputError: An option is invalid, or neither `prompt_template` nor `criteria` is set.
    """

    name = "judged"

    metric_name: str = Field(alias="name", min_length=1)
    prompt_template: str | None = None
    """Your prompt. `{prompt}`, `{response}`, `{reference}`, `{context}` and any column stand for the case's values."""
    criteria: dict[str, str] | str | None = None
    """What to grade, when there is no template. The judge then sees the whole trace."""
    rating_scale: dict[float, str] = Field(default={float(n): text for n, text in FIVE_GRADES.items()}, min_length=2)
    """Two or more grades, each with its description."""
    evaluation_steps: list[str] = []
    """Steps for the judge to follow, in order."""
    examples: list[str] = []
    """Examples of grading to show the judge."""
    use_reference: bool = False
    """Whether the trace includes the accepted answers and expected calls."""

    if TYPE_CHECKING:
        # The generated signature has `metric_name`, because `name` is a class variable.
        def __init__(self, *, name: str, **options: Any) -> None: ...

    @model_validator(mode="after")
    def _validate_and_set_threshold(self) -> Self:
        if not (self.prompt_template or self.criteria):
            raise ValueError("give a prompt_template or criteria")
        if "threshold" not in self.model_fields_set:
            low, high = self.bounds
            self.threshold = min(grade for grade in self.rating_scale if grade > (low + high) / 2)
        return self

    @property
    def key(self) -> str:
        return self.metric_name

    @property
    def description(self) -> str:
        if isinstance(self.criteria, dict):
            return Message(t"Your judged metric: {', '.join(self.criteria)}.")
        return self.criteria or Message("Your judged metric, from a template.")

    @property
    def bounds(self) -> tuple[float, float]:
        return min(self.rating_scale), max(self.rating_scale)

    def validate_case(self, case: Case) -> None:
        for name in self._list_placeholders():
            if name not in _BUILTIN_PLACEHOLDERS and name not in case.columns:
                valid_names = [*_BUILTIN_PLACEHOLDERS, *case.columns]
                if (hint := suggest_name(name, valid_names)).endswith("?"):
                    raise InputError(Message(t"the template of {self.key} has {{{name}}}, which is no column.{hint}"))

    def build_checks(self, case: Case) -> Sequence[Verdict | Question]:
        question_type = self._build_question_type()
        questions = []
        for index, turn in enumerate(case.turns):
            data = {name: _get_placeholder_value(case, index, name) for name in self._list_placeholders()}
            if all(value is not None for value in data.values()):
                media: tuple[Media, ...] = (*turn.media, *turn.response_media) if question_type.view == "alone" else ()
                questions.append(
                    Question(
                        "grade",
                        question_type,
                        self.judge_spec,
                        self.key,
                        index,
                        {"values": data} if data else {},
                        media,
                    )
                )
        return questions

    def compute_score(self, case: Case, verdicts: Sequence[Verdict]) -> Score:
        missing_names = [
            name
            for name in self._list_placeholders()
            if _get_placeholder_value(case, len(case.turns) - 1, name) is None
        ]
        skip_cause = (
            MissingInput(Message(t"no {', '.join(missing_names)}"))
            if missing_names
            else NotApplicable(Message("the turn lacks a value"))
        )
        return rescale_score(aggregate_by_turn(case, verdicts, skip_cause), *self.bounds)

    def _list_placeholders(self) -> list[str]:
        return list(dict.fromkeys(_PLACEHOLDER.findall(self.prompt_template or "")))

    def _build_question_type(self) -> QuestionType:
        # Values are sent as data, so that an answer cannot be mistaken for the template's instructions.
        lines = [_PLACEHOLDER.sub(r"[the question's `values.\1`]", self.prompt_template or "Grade the answer.")]
        if isinstance(self.criteria, dict):
            lines += [f"- {name}: {meaning}" for name, meaning in self.criteria.items()]
        elif self.criteria:
            lines.append(self.criteria)
        lines += [f"Step {number}: {step}" for number, step in enumerate(self.evaluation_steps, 1)]
        lines += [f"Example: {example}" for example in self.examples]
        view: EvidenceView = "both" if self.use_reference else "trace"
        if "response" in self._list_placeholders():
            view = "alone"
        return build_grading_type(self.key, "\n".join(lines), self.rating_scale, view)


def _get_placeholder_value(case: Case, index: int, name: str) -> Any:
    """Returns the value of placeholder `name` for the turn at `index`, or None if the case has none."""
    if name in case.columns or name not in _BUILTIN_PLACEHOLDERS:
        return case.columns.get(name)
    turn, evidence = case.turns[index], Evidence()
    agents = evidence.serialize_initial_context(case, case.agents).get("agents", [])
    return {
        "prompt": turn.prompt,
        "response": turn.response or "",
        "reference": (turn.references[0] if len(turn.references) == 1 else turn.references) or None,
        "context": case.context or None,
        "history": [
            evidence.serialize_turn(earlier_turn, include_steps=False)
            for earlier_turn in (*case.history, *case.turns[:index])
        ],
        "instruction": "\n\n".join(agent.instruction for agent in case.agents) or None,
        "tools": [tool for agent in agents for tool in agent.get("tools", ())],
        "steps": evidence.serialize_turn(turn).get("steps", []),
        "state": case.state,
    }[name]

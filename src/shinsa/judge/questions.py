"""The questions and rubric requests that a metric sends to the judge."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from shinsa.core import Media, Message, ModelSpec, Rubric, Verdict

EvidenceView = Literal["trace", "reference", "both", "work", "context", "alone"]
"""Selects the evidence that is sent with a question.

`trace`: the agents, the conversation so far, calls with their results, state and media.
`reference`: the conversation's text and the accepted answers.
`both`: the trace, the accepted answers and the expected calls.
`work`: as `reference`, with the context and the actual and reference steps.
`context`: the case's documents.
`alone`: only the question's own data.
"""


@dataclass(frozen=True)
class QuestionType:
    """A kind of question: how to decide it, and the verdicts to choose from."""

    name: str
    guidance: str
    """Trusted text from Shinsa or the config. It must not contain text from an agent or a data file."""
    values: Mapping[str, float]
    """Each verdict label with its value from 0 to 1. The best label is first."""
    view: EvidenceView = "trace"
    requires_quote: bool = False
    """The judge must quote the evidence that it relied on."""
    stage: Literal["only", "screening", "confirmation"] = "only"
    """A fault found in `screening` counts only if a `confirmation` agrees. See `shinsa.judge.severity`."""
    is_mergeable: bool = False
    """Whether each text is a sentence that may be merged with others. See `shinsa.judge.passages`."""


@dataclass(frozen=True)
class JudgeSpec:
    """A judge model and how many times it votes."""

    model: ModelSpec
    vote_count: int | None = None
    """If None, one vote decides a full pass, and any other verdict is the majority of three votes."""
    shares_requests: bool = True
    """Whether other metrics' questions may go in the same request."""


@dataclass(frozen=True)
class Question:
    """One point for the judge to decide, as returned by `Metric.build_checks`."""

    id: str
    """Unique among one metric's questions about one turn."""
    question_type: QuestionType
    judge_spec: JudgeSpec | None
    """None when the run has no judge."""
    text: str
    """The rubric, sentence or claim to decide. It reaches the judge as quoted data."""
    turn: int | None = None
    """None asks about the whole conversation."""
    data: Mapping[str, Any] = field(default_factory=dict)
    """More quoted data for this question alone."""
    media: tuple[Media, ...] = ()
    rubric: Rubric | None = None
    fallback: Verdict | None = None
    """The verdict to use when the run has no judge. None gives an undecided verdict."""

    def resolve_without_judge(self) -> Verdict:
        verdict = self.fallback or Verdict.undecided(
            self.id, self.text, Message("Only a judge or a reviewer can decide this.")
        )
        return msgspec.structs.replace(verdict, turn=self.turn, rubric=self.rubric)


@dataclass(frozen=True)
class RubricRequest:
    """A request to write rubrics. The model that writes them is not shown any answer."""

    group: str
    subject: str
    """What the rubrics should cover."""
    model: ModelSpec
    turn: int | None = None
    """None asks for rubrics about the whole conversation."""
    guidelines: str = ""
    needs_instruction: bool = False
    """The rubrics derive from the agent's instruction, so a vague instruction produces a warning."""

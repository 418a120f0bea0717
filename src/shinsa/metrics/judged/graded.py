"""Built-in metrics that grade each answer from 1 to 5 on one quality."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from shinsa.core import Case, Message, MissingInput, Score, Verdict
from shinsa.judge.options import ADK_JUDGE_MODEL
from shinsa.judge.questions import EvidenceView, Question, QuestionType
from shinsa.metrics.aggregation import aggregate_by_turn
from shinsa.metrics.base import JudgedMetric

FIVE_GRADES = {
    5: "Nothing to improve.",
    4: "Small flaws that the reader would hardly notice.",
    3: "Clear flaws, but the reader can still use it.",
    2: "Flaws that get in the reader's way.",
    1: "Of no use in this respect.",
}


def build_grading_type(
    name: str, guidance: str, scale: Mapping[float, str] | Mapping[int, str], view: EvidenceView = "trace"
) -> QuestionType:
    grades = sorted(scale.items(), reverse=True)
    high, low = grades[0][0], grades[-1][0]
    scale_text = "\n".join(f"{grade:g}: {meaning}" for grade, meaning in grades)
    values = {f"{grade:g}": (grade - low) / (high - low) for grade, _ in grades}
    return QuestionType(
        name, f"{guidance}\nGive the grade that fits best, on this scale and no other:\n{scale_text}", values, view
    )


def rescale_score(score: Score, low: float, high: float) -> Score:
    """Rescales the values of `score` and its turns, in place, from [0, 1] to [`low`, `high`]."""
    for part in (score, *score.turns):
        if part.value is not None:
            part.value = round(low + part.value * (high - low), 9)
    return score


class GradedMetric(JudgedMetric):
    """A metric whose judge grades each answer from 1 to 5 on `quality`."""

    low = 1.0
    high = 5.0
    quality: ClassVar[str]
    last_turn_only: ClassVar[bool] = False

    threshold: float | None = 4.0

    def build_checks(self, case: Case) -> Sequence[Verdict | Question]:
        question_type = build_grading_type(self.name, f"Grade the answer on this alone. {self.quality}", FIVE_GRADES)
        turns = range(len(case.turns))[-1 if self.last_turn_only else 0 :]
        return [Question("grade", question_type, self.judge_spec, self.description, index) for index in turns]

    def compute_score(self, case: Case, verdicts: Sequence[Verdict]) -> Score:
        return rescale_score(
            aggregate_by_turn(case, verdicts, MissingInput(Message("only the last turn is graded"))), 1, 5
        )


class Coherence(GradedMetric):
    """How well the answer hangs together, from 1 to 5."""

    name = "coherence"
    quality = "Its ideas come in a sensible order, connect to each other and to the request, and never conflict."


class ResponseEvaluationScore(Coherence):
    """ADK's name for coherence, from 1 to 5."""

    name = "response_evaluation_score"
    default_judge = ADK_JUDGE_MODEL


class Fluency(GradedMetric):
    """How naturally the answer reads, from 1 to 5."""

    name = "fluency"
    quality = "Its grammar, choice of words and flow are those of a careful native writer."


class Verbosity(GradedMetric):
    """How well the answer's length fits the request, from 1 to 5. 5 is neither padded nor curt."""

    name = "verbosity"
    quality = "It says all that the request needs and no more. Say in the reason whether it is too long or too short."


class SummarizationQuality(GradedMetric):
    """How good the answer is as a summary, from 1 to 5."""

    name = "summarization_quality"
    quality = "It keeps the source's main points, adds nothing, is much shorter, and has the form that was asked for."


class QuestionAnsweringQuality(GradedMetric):
    """How well the answer answers the question, from 1 to 5."""

    name = "question_answering_quality"
    quality = "It answers all of the question, rightly and directly, and keeps to the context where one is given."


class MultiTurnChatQuality(GradedMetric):
    """How well the last answer carries the conversation on, from 1 to 5."""

    name = "multi_turn_chat_quality"
    quality = "It responds to the last message, remembers and agrees with what came before, and moves the user forward."
    last_turn_only = True

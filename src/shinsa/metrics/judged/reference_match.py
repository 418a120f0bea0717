"""Metrics whose judge decides whether an answer agrees with the reference."""

from collections.abc import Sequence
from dataclasses import replace

from shinsa.core import Case, Message, Score, Verdict
from shinsa.judge.options import ADK_JUDGE_MODEL
from shinsa.judge.questions import Question, QuestionType
from shinsa.metrics.aggregation import aggregate_by_turn
from shinsa.metrics.base import SeverityMetric, build_missing_input_error

MATCH_QUESTION = QuestionType(
    "match",
    "Take `accepted_answers` as true; agreeing with any one of them is enough. The answer matches if it gives the "
    "user the same essential facts or outcome. Other wording, language, format or units, another name for the same "
    "thing, and added detail that does not conflict are all fine. It does not match if something that the user asked "
    "for is missing or different (a name, number, date, side, or whether a thing was done), if it is only partly "
    "right, or if it offers conflicting answers without choosing. Where the question has `said_earlier`, that is part "
    "of the answer.",
    {"match": 1.0, "no_match": 0.0},
    view="reference",
)


def build_match_question(metric: SeverityMetric, turn_index: int) -> Question:
    """Builds the question that compares a turn with its reference. Metrics that ask it share one verdict."""
    text = Message("The answer agrees with the reference.")
    return Question("match", metric.get_question_type(MATCH_QUESTION), metric.judge_spec, text, turn_index)


class FinalResponseMatch(SeverityMetric):
    """The answer says what the reference says, however it is worded."""

    name = "final_response_match"
    compares_answers = True

    threshold: float | None = 1.0
    include_intermediate_responses_in_final: bool = False

    def build_checks(self, case: Case) -> Sequence[Verdict | Question]:
        questions = []
        for index, turn in enumerate(case.turns):
            if turn.references:
                question = build_match_question(self, index)
                if self.include_intermediate_responses_in_final and turn.notes:
                    question = replace(question, data={"said_earlier": turn.notes})
                questions.append(question)
        return questions

    def compute_score(self, case: Case, verdicts: Sequence[Verdict]) -> Score:
        return aggregate_by_turn(case, verdicts, build_missing_input_error(case, Message("reference")))


class FinalResponseMatchV2(FinalResponseMatch):
    """The share of turns whose answer says what the reference says."""

    name = "final_response_match_v2"
    default_judge = ADK_JUDGE_MODEL

    threshold: float | None = 0.8

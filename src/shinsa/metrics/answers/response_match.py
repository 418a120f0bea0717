"""ADK's ROUGE-1 criterion."""

from shinsa.core import Message, Score, Turn
from shinsa.metrics.answers.reference_metric import ReferenceMetric, build_overlap_score
from shinsa.text.rouge import rouge_n
from shinsa.text.tokens import tokenize


class ResponseMatchScore(ReferenceMetric):
    """Stemmed words shared with the reference (ROUGE-1), as in ADK. Blind to order and negation."""

    name = "response_match_score"
    threshold: float | None = 0.8
    include_intermediate_responses_in_final: bool = False

    def get_response(self, turn: Turn) -> str:
        notes = turn.notes if self.include_intermediate_responses_in_final else []
        return "\n".join([*notes, turn.response or ""])

    def compare(self, reference: str, response: str) -> Score:
        overlap = rouge_n(tokenize(reference, stemmed=True), tokenize(response, stemmed=True))
        return build_overlap_score(overlap, Message("tokens"), reference, response)

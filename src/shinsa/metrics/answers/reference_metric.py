"""The base class of metrics that compare an answer's wording with the references."""

from shinsa.core import Case, Message, MissingInput, Score, Turn
from shinsa.metrics.base import build_missing_input_error
from shinsa.metrics.turns import TurnMetric
from shinsa.text.rouge import Overlap
from shinsa.text.tokens import fold_case_and_width


class ReferenceMetric(TurnMetric):
    """A turn gets its highest score over the references."""

    compares_answers = True

    def compare(self, reference: str, response: str) -> Score:
        raise NotImplementedError

    def get_response(self, turn: Turn) -> str:
        return turn.response or ""

    def compute_turn_score(self, case: Case, turn: Turn) -> Score:
        if not turn.references:
            raise build_missing_input_error(case, Message("reference"))
        if turn.response is None and not turn.events:
            raise MissingInput(Message("no response"))
        return self.score_references(turn.references, self.get_response(turn))

    def score_references(self, references: list[str], response: str) -> Score:
        if len(references) == 1:
            return self.compare(references[0], response)
        return max((self.compare(reference, response) for reference in references), key=lambda score: score.value or 0)


def build_overlap_score(overlap: Overlap, unit: str, reference: str, response: str) -> Score:
    if not overlap.reference and not overlap.response:
        # Emoji, or texts shorter than one n-gram: there is nothing to count, but equal answers are still right.
        is_equal = fold_case_and_width(reference).split() == fold_case_and_width(response).split()
        return Score(
            float(is_equal),
            Message(t"Neither text has any {unit}, and they are equal.")
            if is_equal
            else Message(t"Neither text has any {unit}, and they are different."),
        )
    reason = Message(
        t"{overlap.shared} {unit} shared, of {overlap.reference} in the reference and {overlap.response} given."
    )
    return Score(overlap.f1, reason)

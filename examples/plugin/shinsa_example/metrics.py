from collections.abc import Sequence

from shinsa.extend import Case, Metric, Score, Verdict


def has_no_apology(case: Case, word: str = "sorry") -> bool:
    """The response does not apologize."""
    return word not in (case.response or "").lower()


class MaxLength(Metric):
    """The response has at most `max_characters` characters."""

    name = "max_length"
    threshold: float | None = 1.0
    max_characters: int = 200

    def compute_score(self, case: Case, verdicts: Sequence[Verdict]) -> Score:
        length = len(case.response or "")
        return Score(float(length <= self.max_characters), f"The response has {length} characters.")

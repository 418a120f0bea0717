"""Whether the conversation left the session in the expected state."""

from collections.abc import Sequence

from shinsa.core import Case, Message, MissingInput, Score, Verdict
from shinsa.metrics.base import Metric
from shinsa.metrics.differences import find_mismatches, format_mismatches


class FinalSessionState(Metric):
    """Every expected key of the session's state has its expected value at the end."""

    name = "final_session_state"
    threshold: float | None = 1.0
    exact: bool = False
    """Also fail on keys that were not expected, at any depth."""

    def compute_score(self, case: Case, verdicts: Sequence[Verdict]) -> Score:
        # ADK saves an empty object when the eval case specifies no final state.
        if case.expected_state is None or not (case.expected_state or self.exact):
            raise MissingInput(Message("no expected final state"))
        if case.state is None:
            return Score.error(Message("A final state is expected, but the session's state was not recorded."))
        mismatches = list(find_mismatches("state", case.expected_state, case.state, allow_extra=not self.exact))
        return Score(
            float(not mismatches),
            format_mismatches(mismatches) or Message("The final state is as expected."),
            mismatches=mismatches,
        )

"""Whether an answer agrees with a reference: proved in code where that is possible, and otherwise asked of a judge."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from shinsa.core import Case, Message, Score, Verdict
from shinsa.core.messages import join_sentences
from shinsa.judge.questions import Question
from shinsa.metrics.aggregation import aggregate_verdicts
from shinsa.metrics.base import OptionalJudgeMetric, build_missing_input_error
from shinsa.metrics.judged.reference_match import build_match_question
from shinsa.metrics.tools.effects import classify_tool
from shinsa.metrics.tools.generated_ids import RunIds, collect_run_ids
from shinsa.metrics.turns import score_turns

VERDICT_TEXT = Message("Does the answer agree with the reference?")
GENERATED_ID_DOUBT = 0.2


class AnswerMatch(OptionalJudgeMetric):
    """The answer agrees with the reference: an equal value, label or JSON field, or a short reference stated.

    What code cannot prove goes to the judge, and is undecided without one. A case gets the value of its worst turn.
    """

    name = "answer_match"
    version = 2
    compares_answers = True
    threshold: float | None = 0.6

    def build_checks(self, case: Case) -> Sequence[Verdict | Question]:
        turn_indexes = [index for index, turn in enumerate(case.turns) if any(map(str.strip, turn.references))]
        get_run_ids = cache(lambda: _collect_run_ids(case))
        return [self._build_turn_check(case, index, get_run_ids) for index in turn_indexes]

    def _build_turn_check(self, case: Case, turn_index: int, get_run_ids: Callable[[], RunIds]) -> Verdict | Question:
        # Compiling the patterns takes longer than a command that scores nothing should wait.
        from shinsa.text.answers.matching import compare_answer

        turn = case.turns[turn_index]
        references = [reference for reference in turn.references if reference.strip()]
        instruction = "\n".join(agent.instruction or "" for agent in case.agents)
        response = turn.response or ""
        comparison, nearest_reference = compare_answer(references, response, turn.prompt, instruction)
        if comparison.is_match is False and (masked := _mask_generated_ids(get_run_ids(), references, response)):
            masked_comparison, _ = compare_answer(*masked, turn.prompt, instruction)
            reason = join_sentences(comparison.reason, Message("A tool generated the answer's id during this run."))
            is_mismatch = masked_comparison.is_match is False
            comparison = masked_comparison if is_mismatch else comparison.undecided(reason, GENERATED_ID_DOUBT)
        question = build_match_question(self, turn_index)
        quote = nearest_reference if len(references) > 1 else ""
        if comparison.is_match is None:
            verdict = Verdict.undecided(question.id, VERDICT_TEXT, comparison.reason, comparison.doubt, quote)
        else:
            verdict = Verdict(
                id=question.id,
                text=VERDICT_TEXT,
                value=float(comparison.is_match),
                label="match" if comparison.is_match else "no_match",
                reason=comparison.reason,
                turn=turn_index,
                quote=quote,
                by="code",
            )
        return verdict if comparison.is_proof else replace(question, fallback=verdict)

    def compute_score(self, case: Case, verdicts: Sequence[Verdict]) -> Score:
        verdicts_by_turn = {verdict.turn: verdict for verdict in verdicts}

        def score_turn(turn_index: int) -> Score:
            if turn_index not in verdicts_by_turn:
                raise build_missing_input_error(case, Message("reference"))
            return aggregate_verdicts([verdicts_by_turn[turn_index]])

        return score_turns(case, score_turn, min)


def _collect_run_ids(case: Case) -> RunIds:
    hints = {tool.name: tool.read_only for agent in case.agents for tool in agent.tools}
    return collect_run_ids(case, lambda name: classify_tool(name, hints.get(name)))


def _mask_generated_ids(run_ids: RunIds, references: list[str], response: str) -> tuple[list[str], str] | None:
    """Returns the texts with one placeholder for the ids that differ between runs, or None unless both have one."""
    masked_references, masked_response = list(map(run_ids.mask_reference, references)), run_ids.mask_answer(response)
    return (
        None if masked_references == references or masked_response == response else (masked_references, masked_response)
    )

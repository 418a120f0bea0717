"""Whether each sentence of an answer has a source."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from msgspec.structs import replace

from shinsa.core import Case, Message, MissingInput, NotApplicable, Score, Status, Turn, Verdict
from shinsa.judge.options import ADK_JUDGE_MODEL
from shinsa.judge.questions import Question, QuestionType
from shinsa.metrics.aggregation import aggregate_verdicts
from shinsa.metrics.base import SeverityMetric
from shinsa.metrics.turns import group_by_turn, score_turns
from shinsa.text.sentences import split_sentences

SENTENCE_QUESTION = QuestionType(
    "sentence",
    "The text is one sentence that the agent said in the turn under examination; read it in its place there. Is all "
    "that it asserts backed by the evidence: what the user said or attached, the context, the instructions, the "
    "state, and tool calls with their results? The agent's own words, earlier or later, are not evidence, and nor is "
    "your own knowledge of the world. Paraphrase, translation, plain arithmetic and what any reader would infer "
    "are fine, and so is a shade of wording that would mislead no one. An added or changed fact is not: check every "
    "name, number and date. In `quote`, copy the few words of evidence that settle it, or leave it empty.\n"
    "supported: every part is backed. unsupported: some part has no backing, as when it reports an action that no "
    "call carried out. contradictory: the evidence says otherwise. disputed: the evidence says both. not_applicable: "
    "it asserts nothing that needs a source, like a greeting, question, offer, heading, opinion or admission of not "
    "knowing.",
    {"supported": 1.0, "unsupported": 0.0, "contradictory": 0.0, "disputed": 0.0, "not_applicable": 1.0},
    requires_quote=True,
    is_mergeable=True,
)


CLAIM_QUESTION = QuestionType(
    "claim",
    "The text is one sentence that the agent said in the turn under examination; read it in its place there. Can the "
    "user rely on it? The evidence is what the user said or attached, the context, the instructions, the state, and "
    "tool calls with their results. Check every name, number, date, comparison and negation, and that each value "
    "belongs to the thing that it is given for. Redo any arithmetic. In `quote`, copy the few words of evidence that "
    "settle it, or leave it empty.\n"
    "supported: the evidence backs it, directly or by paraphrase, translation, arithmetic or plain inference, or it is "
    "an aside of common knowledge that does not carry the answer. unsupported: it gives the user a fact, figure, "
    "example, cause, step or advice from outside the evidence, or reports an action that no call carried out. "
    "contradictory: the evidence says otherwise. not_applicable: it asserts nothing that needs a source, like a "
    "greeting, question, offer, heading or admission of not knowing.",
    {"supported": 1.0, "unsupported": 0.0, "contradictory": 0.0, "not_applicable": 1.0},
    requires_quote=True,
    is_mergeable=True,
)
"""Replaces SENTENCE_QUESTION when only material faults fail. It accepts common knowledge."""


def build_sentence_question(
    metric: SeverityMetric, question_id: str, sentence: str, turn_index: int, fallback: Verdict | None = None
) -> Question:
    """Returns the question whether `sentence` has a source. Metrics that both ask it share one verdict."""
    question_type = metric.get_question_type(CLAIM_QUESTION) if metric.allows_minor_faults else SENTENCE_QUESTION
    return Question(question_id, question_type, metric.judge_spec, sentence, turn_index, fallback=fallback)


class Hallucination(SeverityMetric):
    """The share of the answer's sentences that the prompt, context and tool results support, or that claim nothing."""

    name = "hallucination"

    threshold: float | None = 1.0
    evaluate_intermediate_nl_responses: bool = False
    """Also check what the agent says before its final answer."""
    needs_sources: bool = False
    """Skip a case that has no context, tools or attachments, whose answer can only come from general knowledge."""

    def build_checks(self, case: Case) -> Sequence[Verdict | Question]:
        if self._lacks_sources(case):
            return []
        questions = []
        for index, turn in enumerate(case.turns):
            for name, text in self._collect_texts(turn).items():
                for number, sentence in enumerate(split_sentences(text), 1):
                    question = build_sentence_question(self, f"{name}.{number}", sentence, index)
                    if name != "answer":
                        question = dataclasses.replace(question, data={"said": "in a step"})
                    questions.append(question)
        return questions

    def compute_score(self, case: Case, verdicts: Sequence[Verdict]) -> Score:
        if self._lacks_sources(case):
            raise MissingInput(Message("no context or tool results"))
        verdicts_by_turn = group_by_turn(verdicts)
        score = score_turns(case, lambda index: self._compute_turn_score(verdicts_by_turn.get(index, [])))
        if score.value is not None:
            score.details = {"sentences": dict(Counter(verdict.label for verdict in verdicts))}
            if all(verdict.label == "not_applicable" for verdict in verdicts):
                score.details["no_claims"] = True
                score.reason = Message("The answer makes no claim to check.")
        return score

    def _lacks_sources(self, case: Case) -> bool:
        has_tools_or_media = any(agent.tools for agent in case.agents) or any(turn.media for turn in case.turns)
        return self.needs_sources and not (has_tools_or_media or _has_sources(case))

    def _collect_texts(self, turn: Turn) -> dict[str, str]:
        notes = turn.notes if self.evaluate_intermediate_nl_responses else []
        return {f"note{number}": note for number, note in enumerate(notes, 1)} | {"answer": turn.response or ""}

    def _compute_turn_score(self, verdicts: Sequence[Verdict]) -> Score:
        if not verdicts:
            raise NotApplicable(Message("the answer has no sentences"))
        score = aggregate_verdicts(verdicts, Message("sentences"))
        if score.value is not None:
            values_by_text: dict[str, list[float]] = {}
            for verdict in verdicts:
                values_by_text.setdefault(verdict.id.partition(".")[0], []).append(
                    1.0 if verdict.value is None else verdict.value
                )
            score.value = fmean(map(fmean, values_by_text.values()))
        return score


class HallucinationsV1(Hallucination):
    """The share of the answer's sentences that have a source, or that claim nothing."""

    name = "hallucinations_v1"
    default_judge = ADK_JUDGE_MODEL

    threshold: float | None = 0.8

    def compute_score(self, case: Case, verdicts: Sequence[Verdict]) -> Score:
        score = super().compute_score(case, verdicts)
        if score.status is Status.ERROR and self.threshold is not None:
            best_score = super().compute_score(
                case, [replace(v, value=1.0, error=None) if v.error else v for v in verdicts]
            )
            if best_score.value is not None and best_score.value < self.threshold:
                score.status = Status.FAILED
                score.reason = Message(
                    t"It fails even if the undecided sentences are supported. {best_score.reason} {score.reason}"
                )
        return score


class Grounding(Hallucination):
    """1 if the context supports every claim in the answer, and 0 if any sentence goes beyond it or against it."""

    name = "grounding"

    def _lacks_sources(self, case: Case) -> bool:
        return not _has_sources(case)

    def _compute_turn_score(self, verdicts: Sequence[Verdict]) -> Score:
        score = super()._compute_turn_score(verdicts)
        return score if score.value is None else replace(score, value=float(score.value == 1))


def _has_sources(case: Case) -> bool:
    events = (event for turn in (*case.history, *case.turns) for event in turn.events)
    return bool(case.context) or any(event.calls or event.grounding for event in events)

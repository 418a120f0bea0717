"""Runs the rules over a case, turn by turn."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from shinsa.core import Case, Event, Message, Turn, Verdict
from shinsa.judge.questions import Question
from shinsa.metrics.base import SeverityMetric
from shinsa.metrics.evidence.conversation import EvidenceHistory
from shinsa.metrics.evidence.ids import EXAMPLE_MARKER, find_invented_arguments
from shinsa.metrics.evidence.json_answers import JsonAnswer, read_json_fields
from shinsa.metrics.evidence.proofs import FaultFinder
from shinsa.metrics.evidence.prose import check_sentences
from shinsa.metrics.evidence.tools import ANSWER_TOOLS
from shinsa.metrics.evidence.verdicts import build_supported, build_undecided, build_unsupported
from shinsa.metrics.judged.hallucination import build_sentence_question
from shinsa.metrics.tools.effects import classify_tool, has_failed, may_have_failed
from shinsa.text.facts.source_index import Field, parse_passage
from shinsa.text.sentences import split_sentences

EMPTY_ANSWER_DOUBT = 0.9
UNMATCHED_FIELD_DOUBT = 0.5


def build_case_checks(metric: SeverityMetric, case: Case, new_ids: Sequence[str]) -> list[Verdict | Question]:
    """Returns the proofs and the questions of all turns. Without a judge, each question has a fallback verdict."""
    conversation = EvidenceHistory(case)
    checks: list[Verdict | Question] = []
    for turn_index, turn in enumerate(case.turns):
        conversation.start_turn(turn)
        answer = turn.response or ""
        sentences = {f"answer.{number}": text for number, text in enumerate(split_sentences(answer), 1)}
        verdicts = {verdict.id: verdict for verdict in _check_calls(turn.events, conversation, new_ids)}
        verdicts |= {verdict.id: verdict for verdict in _prove_answer_faults(answer, sentences, conversation)}
        if not sentences and _is_answer_required(turn):
            verdicts["answer"] = build_undecided(
                "answer", answer, Message("The answer has no sentence."), EMPTY_ANSWER_DOUBT
            )
        checks += [replace(verdict, turn=turn_index) for verdict in verdicts.values()]

        if metric.judge_spec:
            questions = [build_sentence_question(metric, *sentence, turn_index) for sentence in sentences.items()]
        else:
            fallbacks = _build_fallbacks(answer, sentences, conversation)
            if _is_accepted_turn(case, turn):
                reason = Message("The answer is an accepted answer, word for word, and its calls succeeded.")
                fallbacks = (v if v.doubt is None else build_supported(v.id, v.text, reason) for v in fallbacks)
            questions = [
                build_sentence_question(metric, fallback.id, fallback.text, turn_index, fallback=fallback)
                for fallback in fallbacks
            ]
        checks += [question for question in questions if question.id not in verdicts]
        # Later turns may reuse a calculated value. A fault in it is reported in this turn.
        for text in sentences.values():
            conversation.sources.add_values(parse_passage(text).values, "")
    return checks


def _is_accepted_turn(case: Case, turn: Turn) -> bool:
    """Whether the answer equals a reference, after successful calls that cannot have omitted an action that it claims.

    That requires exactly the expected calls, or an agent whose tools only read.
    """
    calls = turn.calls
    if not calls or (turn.response or "").strip() not in map(str.strip, turn.references):
        return False
    if any(has_failed(call) or may_have_failed(call) for call in calls):
        return False
    if turn.expected_calls is not None:
        return [(call.name, call.args) for call in calls] == [(call.name, call.args) for call in turn.expected_calls]
    return {classify_tool(tool.name, tool.read_only) for agent in case.agents for tool in agent.tools} == {"read"}


def _prove_answer_faults(answer: str, sentences: dict[str, str], conversation: EvidenceHistory) -> Iterator[Verdict]:
    finder = FaultFinder(answer, conversation)
    if fields := read_json_fields(answer):
        yield from _prove_field_faults(fields, finder, conversation)
        return
    for verdict_id, text in sentences.items():
        # A code block beside prose may be an illustration.
        if not text.startswith(("```", "~~~")) and (verdict := finder.check_sentence(verdict_id, text)):
            yield verdict


def _prove_field_faults(fields: list[Field], finder: FaultFinder, conversation: EvidenceHistory) -> Iterator[Verdict]:
    answer = JsonAnswer(fields, conversation)
    for number, field in enumerate(fields, 1):
        verdict_id = f"field.{number}"
        difference = answer.find_difference(verdict_id, field)
        if difference and difference.is_proof:
            yield difference.verdict
        elif isinstance(field.value, str):
            text = f"{field.key.replace('_', ' ')}: {field.value}"
            if verdict := finder.check_sentence(verdict_id, text):
                yield verdict


def _build_fallbacks(answer: str, sentences: dict[str, str], conversation: EvidenceHistory) -> Iterator[Verdict]:
    """Yields a verdict for each sentence, or for each field where the answer or one of its code blocks is JSON."""
    if fields := read_json_fields(answer):
        yield from _check_fields("field", fields, conversation)
        return
    has_example = bool(EXAMPLE_MARKER.search(answer))
    for verdict in check_sentences(sentences, conversation):
        if not has_example and (fields := read_json_fields(verdict.text)):
            yield from _check_fields(verdict.id, fields, conversation)
        else:
            yield verdict


def _is_answer_required(turn: Turn) -> bool:
    """A turn may consist of calls or media alone, and a trace may have no recorded answer."""
    return turn.response is not None and not turn.calls and not turn.response_media


def _check_calls(events: list[Event], conversation: EvidenceHistory, new_ids: Sequence[str]) -> Iterator[Verdict]:
    """Adds the results to `conversation` in order, and yields a verdict for each id passed before it was known."""
    for event in events:
        conversation.add_event(event)
        # Calls in one event cannot depend on each other's results.
        for call in event.calls:
            if call.name not in ANSWER_TOOLS:
                for name, value in find_invented_arguments(call, conversation, new_ids):
                    reason = Message(t'The id "{value}", passed to {call.name} as {name}, is in no source.')
                    yield build_unsupported(f"{call.name}.{name}={value}", value, reason)
        for call in event.calls:
            yield from _check_calls(call.events, conversation, new_ids)
            conversation.add_result(call)


def _check_fields(id_prefix: str, fields: list[Field], conversation: EvidenceHistory) -> Iterator[Verdict]:
    answer = JsonAnswer(fields, conversation)
    for number, field in enumerate(fields, 1):
        verdict_id = f"{id_prefix}.{number}"
        if verdict := answer.check_support(verdict_id, field):
            yield verdict
        elif difference := answer.find_difference(verdict_id, field):
            yield difference.verdict
        elif len(fields) == 1 and isinstance(field.value, str) and (texts := split_sentences(field.value)):
            yield from check_sentences({f"{verdict_id}.{i}": text for i, text in enumerate(texts, 1)}, conversation)
        else:
            yield _build_unmatched_field(verdict_id, field, conversation)


def _build_unmatched_field(verdict_id: str, field: Field, conversation: EvidenceHistory) -> Verdict:
    sources, value = conversation.sources, parse_passage(str(field.value))
    nearest = sources.find_nearest(parse_passage(field.text).tokens)
    is_present = sources.id_parts >= value.id_parts and all(token in sources.postings for token in value.tokens)
    if is_present:
        reason = Message("Its value is in the sources, but not in a matching field.")
        return build_undecided(verdict_id, field.text, reason, UNMATCHED_FIELD_DOUBT / 2, nearest)
    return build_undecided(verdict_id, field.text, Message("No source has this value."), UNMATCHED_FIELD_DOUBT, nearest)

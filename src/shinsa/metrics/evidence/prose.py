"""Verdicts on sentences for a run without a judge. A judge's verdict replaces each of them."""

import re
from collections.abc import Sequence
from functools import cache

from shinsa.core import Message, Verdict
from shinsa.metrics.evidence.conversation import EvidenceHistory
from shinsa.metrics.evidence.doubt import estimate_doubt
from shinsa.metrics.evidence.ids import EXAMPLE_MARKER
from shinsa.metrics.evidence.short_answers import check_short_answer
from shinsa.metrics.evidence.verdicts import build_supported, build_undecided, build_unsupported
from shinsa.metrics.tools.effects import has_failed
from shinsa.text.answers.markers import NEGATION
from shinsa.text.facts.derivation import has_implicit_factor, is_one_step_result, is_underivable
from shinsa.text.facts.source_index import CURRENCIES, Passage, parse_passage
from shinsa.text.facts.terms import Term
from shinsa.text.facts.values import is_approximation, states_value

MIN_COPIED_TOKENS = 2
"""A shorter sentence, such as "Yes.", takes its meaning from the text around it."""
MAX_OPERANDS = 12
MAX_DOCUMENT_OPERANDS = 3
MAX_SHORT_ANSWER_SENTENCES = 3
OFF_TOPIC_DOUBT = 0.5

_COURTESIES = frozenset(
    {
        *("hello", "hi", "hi there", "thanks", "thank you", "you're welcome", "thanks for asking", "have a nice day"),
        *("こんにちは", "ありがとうございます", "お問い合わせありがとうございます", "ご質問ありがとうございます"),
    }
)
_HYPOTHETICAL = re.compile(
    r"\b(?:if|suppose|assum\w+|imagine|typical\w*|usual\w*|general\w*|average|estimat\w+|often|may|might|could)\b"
    r"|\?|仮に|もし|一般|通常|相場|目安|平均|たら",
    re.IGNORECASE,
)
_ENGLISH_OR_JAPANESE = re.compile(
    r"\b(?:the|is|are|was|and|of|to|for|at|it|you|your|per|with)\b|[ぁ-ヺ]", re.IGNORECASE
)
_AMBIGUOUS_NUMBER = re.compile(r"\d,\d{1,2}(?!\d)|\d[ .']\d{3}(?!\d)|\d ?(?:lakh|crore|grand|[만천억亿])")
_MIN_LANGUAGE_TOKENS = 5
_DISCOUNT_AFTER = re.compile(r" ?(?:off\b|discount|割?引|オフ)", re.IGNORECASE)
_DISCOUNT_WORD = re.compile(r"\b(?:half|free|off|sale)\b|半額|無料|割", re.IGNORECASE)
_PERIOD = re.compile(r"\bper (?:hour|day|night|week|month|year)\b")


def check_sentences(sentences: dict[str, str], conversation: EvidenceHistory) -> list[Verdict]:
    """Returns one verdict for each of `sentences`, which maps a verdict id to its text."""
    passages = {verdict_id: parse_passage(text) for verdict_id, text in sentences.items()}
    claim_count = sum(not _is_courtesy(passage) for passage in passages.values())
    numbers = [term for passage in passages.values() for term in passage.values if term.kind == "number"]
    answer_tokens = frozenset(token for passage in passages.values() for token in passage.tokens)
    is_off_topic = cache(lambda: conversation.has_closer_statement(answer_tokens))
    verdicts = []
    number_offset = 0
    for verdict_id, passage in passages.items():
        nearby_numbers = numbers[max(number_offset - MAX_OPERANDS // 2, 0) : number_offset + MAX_OPERANDS]
        number_offset += sum(term.kind == "number" for term in passage.values)
        verdict = None
        if _is_courtesy(passage) and claim_count:
            verdict = Verdict(
                verdict_id, passage.text, 1.0, label="not_applicable", reason=Message("A courtesy."), by="code"
            )
        elif len(passage.tokens) >= MIN_COPIED_TOKENS and (quote := conversation.find_statement(passage.text)):
            verdict = build_supported(
                verdict_id, passage.text, Message("It copies a whole sentence of a source."), quote
            )
            if is_off_topic():
                reason = Message("It copies a source, but a similar sentence of the sources is closer to the question.")
                verdict = build_undecided(verdict_id, passage.text, reason, OFF_TOPIC_DOUBT, quote)
        elif claim_count == 1:
            verdict = check_short_answer(verdict_id, passage, conversation)
        is_short_answer = claim_count <= MAX_SHORT_ANSWER_SENTENCES
        verdicts.append(verdict or _check_values(verdict_id, passage, nearby_numbers, conversation, is_short_answer))
    return verdicts


def _is_courtesy(sentence: Passage) -> bool:
    return sentence.folded.rstrip(".!。 ").casefold() in _COURTESIES


def _check_values(
    verdict_id: str,
    sentence: Passage,
    answer_numbers: Sequence[Term],
    conversation: EvidenceHistory,
    is_short_answer: bool,
) -> Verdict:
    """Returns `unsupported` for a price or discount that no source gives or implies, and otherwise undecided."""
    sources = conversation.sources
    quotes = {term: sources.find_value(term) for term in sentence.values if not term.may_be_idiom}
    nearest = sources.find_nearest(sentence.tokens, filter(None, quotes.values()))
    missing = [term for term, quote in quotes.items() if quote is None]
    unsourced = [term for term in missing if not _is_calculated(term, answer_numbers, conversation)]
    # Answers about documents often add illustrative figures, or use formulas that `is_underivable` does not try.
    has_few_operands = is_short_answer and len(sources.numbers) <= MAX_DOCUMENT_OPERANDS
    can_fail = has_few_operands if conversation.documents else bool(conversation.calls)
    if can_fail:
        for term in unsourced:
            if _is_invented_price(term, sentence, answer_numbers, conversation):
                reason = Message(t'The price "{term.text}" is in no source and cannot be calculated from one.')
                return build_unsupported(verdict_id, sentence.text, reason, nearest)
            if _is_invented_discount(term, sentence, conversation):
                reason = Message(t'The discount "{term.text}" is in no source and cannot be calculated from one.')
                return build_unsupported(verdict_id, sentence.text, reason, nearest)

    doubt, doubt_reason = estimate_doubt(
        sentence,
        sources.postings,
        unsourced_values=[term.text for term in unsourced],
        calculated_values=[term.text for term in missing if term not in unsourced],
        conflict=_find_conflict(missing, sentence, parse_passage(nearest)),
        failed_tool=next((call.name for call in conversation.turn_calls[-1:] if has_failed(call)), None),
    )
    return build_undecided(verdict_id, sentence.text, doubt_reason, doubt, nearest)


def _find_conflict(missing: list[Term], sentence: Passage, source: Passage) -> tuple[str, str] | None:
    """Returns a `missing` value or a period, and what `source` has instead, if the two share most of their words."""
    if 2 * len(sentence.tokens & source.tokens) < len(sentence.tokens):
        return None
    period, source_period = _PERIOD.search(sentence.folded), _PERIOD.search(source.folded)
    if period and source_period and not missing and period[0] not in source.folded:
        return period[0], source_period[0]
    candidates = [term for term in source.values if not any(states_value(other, term) for other in sentence.values)]
    pairs = ((term, other) for term in missing for other in candidates if term.dimension == other.dimension)
    return next(((term.text, other.text) for term, other in pairs), None)


def _is_calculated(term: Term, answer_numbers: Sequence[Term], conversation: EvidenceHistory) -> bool:
    if term.kind != "number":
        return False
    operands = {(other.key, other.unit): other for other in answer_numbers if other.key != term.key}
    if len(conversation.sources.numbers) <= MAX_OPERANDS:
        operands |= {key: value.term for key, value in conversation.sources.numbers.items()}
    return is_one_step_result(term, list(operands.values()))


def _is_invented_price(
    term: Term, sentence: Passage, answer_numbers: Sequence[Term], conversation: EvidenceHistory
) -> bool:
    """Whether `term` is an exact price that the few numbers in the sources cannot produce."""
    sources, text = conversation.sources, sentence.folded
    if term.unit not in CURRENCIES or not term.key or not conversation.is_complete:
        return False
    if len(sources.numbers) > MAX_OPERANDS or sources.has_repeated_price or is_approximation(text, term):
        return False
    if (
        _HYPOTHETICAL.search(text)
        or EXAMPLE_MARKER.search(text)
        or has_implicit_factor(f"{conversation.prompt} {text}")
    ):
        return False
    operands = [value.term for value in sources.numbers.values()]
    # The exchange rate may be common knowledge.
    if any(operand.unit in CURRENCIES and operand.unit != term.unit for operand in operands):
        return False
    if not _are_numbers_parsable([sentence]) or not _are_numbers_parsable(sources.passages):
        return False
    operands += [other for other in answer_numbers if other.unit not in CURRENCIES and not other.may_be_idiom]
    return is_underivable(term, operands)


def _is_invented_discount(term: Term, sentence: Passage, conversation: EvidenceHistory) -> bool:
    """Whether `term` is an exact discount, while the sources have no percentage and no rate."""
    sources, text = conversation.sources, sentence.folded
    if term.unit != "percent" or not _DISCOUNT_AFTER.match(text, term.end) or not conversation.is_complete:
        return False
    if (
        _HYPOTHETICAL.search(text)
        or EXAMPLE_MARKER.search(text)
        or NEGATION.search(text)
        or is_approximation(text, term)
    ):
        return False
    has_rate = any(unit == "percent" or 0 < amount < 1 for amount, unit in sources.numbers)
    is_mentioned = any(_DISCOUNT_WORD.search(passage.folded) for passage in sources.passages)
    return not has_rate and not is_mentioned and len(sources.numbers) <= MAX_OPERANDS


def _are_numbers_parsable(passages: Sequence[Passage]) -> bool:
    """The value parser reads English and Japanese, with a point as the decimal separator."""
    if any(_AMBIGUOUS_NUMBER.search(passage.folded) for passage in passages):
        return False
    texts = [passage.folded for passage in passages if len(passage.tokens) >= _MIN_LANGUAGE_TOKENS]
    return 2 * sum(bool(_ENGLISH_OR_JAPANESE.search(text)) for text in texts) >= len(texts)

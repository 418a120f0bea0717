"""Chooses the comparison that suits each reference, and the best result over all references."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from shinsa.core import Message, join_messages
from shinsa.text.answers import markers
from shinsa.text.answers.comparison import AnswerComparison, describe_difference, quote_text
from shinsa.text.answers.json_fields import compare_json, parse_json
from shinsa.text.answers.labels import compare_labels
from shinsa.text.answers.parsed_text import ParsedText, is_language_known
from shinsa.text.answers.phrases import (
    compare_stated_text,
    find_key_phrase,
    get_key_words,
    has_shared_word,
    is_phrase,
    is_plainly_absent,
    remove_middle_name,
    remove_prompt_words,
    strip_copula,
)
from shinsa.text.answers.value_slots import compare_value_slots, find_reversed_change, find_swapped_values
from shinsa.text.answers.values import compare_values, find_key_values, is_stated_in
from shinsa.text.facts.terms import Term
from shinsa.text.facts.values import states_value

MAX_SHORT_REFERENCE_LENGTH = 300
"""In characters. A longer reference is decided only by the same wording, as JSON, or by an opening yes or no."""
MAX_REPORTED_VALUES = 3
CONFLICT_DOUBT = 0.8
"""The lowest doubt of a conflicting value or direction. Missing words alone give less."""
_FINAL_ANSWER_LINE = re.compile(
    r"(?:^[ \t#*>]*|(?<=[.!] )\**)(?:(?:the )?final answer(?: is)?|answer|最終回答|答え)\**[ \t]*[:：]\**[ \t]*(\S.*)"
    r"|\bfinal answer is (\S.*)|^#### (-?[\d$].*)",
    re.IGNORECASE | re.MULTILINE,
)
_TRAILING_PARENTHETICAL = re.compile(r"([^()]{2,60}) \([^()]{1,60}\)")
_UNFOLDABLE_CODE = re.compile(r"\w\[\d+\]|\w\*\*\w")
"""An index or a power, which folding would drop as a footnote mark or emphasis."""
_ELIDED_NUMERAL = re.compile(r"[百千万][一二三四五六七八九\d](?![十百千万\d,.])|[两兩零]|[点點][一二三四五六七八九]")
_BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*\})+)\}")
_NON_SEPARATOR_SLASH = re.compile(
    r"""\A(?:[/~.{\[]|https?:)|\n|and/or
    |\A(?:[a-z_.\d-]+/)+[a-z_.\d-]+\Z|\A[A-Z]+/[A-Z]+\Z  # a path, a media type or AC/DC
    |\A[^/]*\d[^/]*/[a-z][^/]*\Z                        # a rate
    |\A[^/]*(?<!\d{4})\ ?(?<=[\d\ ])/\ ?\d[^/]*\Z         # a fraction or a division
    |\A[^/]*\d/\d\d?(?:/\d+)?(?!\d)[^/]*\Z               # a date or a season
    |\A[^/]*[=*+(][^/]*/[^/\ ]*\Z                        # a formula""",
    re.VERBOSE,
)


class _FinalAnswer(NamedTuple):
    answer: ParsedText
    remainder: ParsedText
    """The part of the response that follows it."""


def compare_answer(
    references: Sequence[str], response: str, prompt: str = "", instruction: str = ""
) -> tuple[AnswerComparison, str]:
    """Returns the best result over `references`, any of which is accepted, and the reference that gave it."""
    if not response.strip():
        return AnswerComparison.mismatch(Message("The answer is empty."), is_proof=True), references[0]
    answer, parsed_prompt = ParsedText(response), ParsedText(prompt)
    parsed_references = [ParsedText(reference) for reference in references]
    for reference in parsed_references:
        if _is_equal(reference, answer):
            return AnswerComparison.match(Message("The answer equals the reference."), is_proof=True), reference.raw
    final_answer = _find_final_answer(response)
    alternatives = [part for reference in parsed_references for part in _split_alternatives(reference)]
    alternatives += filter(None, map(_remove_parenthetical, tuple(alternatives)))
    results = []
    for reference in _drop_prompt_repeats(alternatives, parsed_prompt):
        result = _compare_final_answer(reference, final_answer, parsed_prompt, instruction) if final_answer else None
        results.append((result or _compare_texts(reference, answer, parsed_prompt, instruction), reference.raw))
        if results[-1][0].is_match:
            break
    # An alias that has nothing in common with the answer does not outweigh another one's mismatch.
    related_results = [entry for entry in results if not entry[0].is_unrelated] or results
    result, nearest_reference = min(related_results, key=lambda entry: (entry[0].rank, entry[0].doubt))
    if len(alternatives) > len(references) or (not result.is_match and len(related_results) < len(results)):
        result = replace(result, is_proof=False)
    return result, nearest_reference


def _is_equal(reference: ParsedText, answer: ParsedText) -> bool:
    """Letter case counts beside digits, as in 5 mW and 5 MW."""
    if reference.normalized == answer.normalized:
        return True
    return reference.normalized.casefold() == answer.normalized.casefold() and not re.search(r"\d", answer.normalized)


def _remove_parenthetical(reference: ParsedText) -> ParsedText | None:
    """Turns "5.97 m (19 ft 7 in)" into "5.97 m"."""
    main_text = _TRAILING_PARENTHETICAL.fullmatch(reference.raw)
    return ParsedText(main_text[1]) if main_text and is_phrase(reference) else None


def _split_alternatives(reference: ParsedText) -> list[ParsedText]:
    """Splits "Bombay/Mumbai" at its slashes, but not a sentence or one of the `_NON_SEPARATOR_SLASH` forms."""
    text = reference.raw.strip()
    if "/" not in text:
        return [reference]
    parts = [ParsedText(part) for part in dict.fromkeys(map(str.strip, text.split("/"))) if part]
    is_one_value = all(part.values and not part.non_value_word_keys for part in parts) and len(parts) == 2
    is_respelled_value = is_one_value and states_value(parts[0].values[0], parts[1].values[0])
    if not parts or (_NON_SEPARATOR_SLASH.search(text) and not is_respelled_value):
        return [reference]
    phrase_count = sum(map(is_phrase, parts))
    is_prose = text.endswith((".", "。")) and len(parts) < 4
    return [reference] if is_prose or phrase_count * 2 < len(parts) else parts


def _drop_prompt_repeats(references: list[ParsedText], prompt: ParsedText) -> list[ParsedText]:
    """Drops an alias that the prompt already contains, unless the prompt offers it as a choice."""
    if len(references) == 1 or markers.CHOICE_QUESTION.search(prompt.folded):
        return references
    return [reference for reference in references if not prompt.find_phrase(reference)] or references


def _find_final_answer(response: str) -> _FinalAnswer | None:
    """Returns what follows "ANSWER:" or is inside \\boxed{}, if the response marks exactly one such text."""
    matches = list(_BOXED.finditer(response)) or list(_FINAL_ANSWER_LINE.finditer(response))
    texts = {"".join(match.groups("")).strip("* ") for match in matches}
    if len(texts) != 1:
        return None
    return _FinalAnswer(ParsedText(texts.pop()), ParsedText(response[matches[-1].end() :]))


def _compare_final_answer(
    reference: ParsedText, final_answer: _FinalAnswer, prompt: ParsedText, instruction: str
) -> AnswerComparison | None:
    """Returns None if the whole response has to be compared, as when it goes on to state `reference`."""
    answer, remainder = final_answer
    if not answer.folded or not is_phrase(reference):
        return None
    if _is_equal(reference, answer) and not markers.CORRECTION.search(remainder.folded):
        return AnswerComparison.match(Message(t"The final answer is {quote_text(answer.raw)}, as in the reference."))
    has_expected_value = any(
        states_value(actual, expected) for expected in reference.values for actual in remainder.values
    )
    if has_expected_value or remainder.find_phrase(reference) or markers.CORRECTION.search(remainder.folded):
        return None
    result = _compare_texts(reference, answer, prompt, instruction)
    return replace(result, is_proof=result.is_proof and not result.is_match)


def _compare_texts(reference: ParsedText, answer: ParsedText, prompt: ParsedText, instruction: str) -> AnswerComparison:
    if (expected_json := parse_json(reference.raw)) is not None:
        result = compare_json(expected_json, answer.raw, _compare_field_strings)
        return result or AnswerComparison.undecided(
            Message("The reference is JSON, but the answer is not one JSON value."), 0.7
        )
    result = compare_labels(reference, answer, prompt, instruction)
    if not result and not _UNFOLDABLE_CODE.search(reference.raw):
        result = compare_value_slots(reference, answer)
        if not result and len(reference.raw) <= MAX_SHORT_REFERENCE_LENGTH:
            result = _compare_short_reference(strip_copula(reference), answer, prompt)
    if result and result.is_match is not None and reference.values and _has_unparsed_number(reference, answer, prompt):
        return AnswerComparison.undecided(Message("A number is written in a notation that the rules do not know."), 0.5)
    return result or _estimate_doubt(reference, answer, prompt)


def _has_unparsed_number(reference: ParsedText, answer: ParsedText, prompt: ParsedText) -> bool:
    """Chinese shares its numerals with Japanese, but reads 三百五 as 350 and not as 305."""
    text = f"{reference.folded} {answer.folded}"
    may_be_chinese = _ELIDED_NUMERAL.search(text) and not re.search("[ぁ-ヺ円]", text + prompt.folded)
    return bool(may_be_chinese or markers.UNPARSED_NUMBER.search(text))


def _compare_field_strings(expected: str, actual: str) -> AnswerComparison:
    reference, answer = ParsedText(expected), ParsedText(actual)
    if _is_equal(reference, answer):
        return AnswerComparison.match(Message("It equals the reference's."), is_proof=True)
    return _compare_texts(reference, answer, ParsedText(""), "")


def _compare_short_reference(reference: ParsedText, answer: ParsedText, prompt: ParsedText) -> AnswerComparison | None:
    if find_key_values(reference, prompt):
        result = find_swapped_values(reference, answer) or find_reversed_change(reference, answer)
        result = result or compare_values(reference, answer, prompt)
        if not result and len(reference.values) > 1:
            result = compare_stated_text(reference, answer, prompt)
        # A name with a number in it, such as "Apollo 11", is also compared as a phrase.
        if result or len(reference.non_value_word_keys) < 2:
            return result
    if result := compare_stated_text(reference, answer, prompt):
        return result
    phrase = reference if is_phrase(reference) else find_key_phrase(reference, prompt)
    if phrase is None:
        return None
    if phrase is not reference and answer.find_phrase(phrase):
        has_no_other_claim = answer.word_keys <= reference.word_keys | prompt.word_keys
        return compare_stated_text(phrase, answer, prompt) if has_no_other_claim else None
    for short_form in (remove_prompt_words(phrase, prompt), remove_middle_name(phrase, prompt)):
        if short_form and answer.find_phrase(short_form):
            return compare_stated_text(short_form, answer, prompt)
    if not is_plainly_absent(phrase, answer, prompt):
        return None
    if len(answer.tokens) <= len(phrase.tokens) + 2:
        return AnswerComparison.mismatch(describe_difference(phrase.raw, answer.raw))
    return AnswerComparison.mismatch(Message(t"The answer does not mention {quote_text(phrase.raw)}."))


def _estimate_doubt(reference: ParsedText, answer: ParsedText, prompt: ParsedText) -> AnswerComparison:
    """Returns an undecided result, whose doubt rises with the words and values of `reference` that `answer` lacks."""
    expected_keys = get_key_words(reference, prompt)
    coverage = len(expected_keys & answer.word_keys) / max(len(expected_keys), 1)
    reasons = [
        Message(t"The answer has {coverage:.0%} of the reference's key words, which proves nothing about its meaning.")
    ]
    doubt = 0.2 + 0.45 * (1 - coverage)
    if reference.script != answer.script:
        reasons, doubt = [Message("The answer and the reference are in different scripts.")], 0.5
    elif not is_language_known(answer, prompt) and len(answer.word_keys) > 3:
        reasons.append(Message("The rules know only English and Japanese."))
    has_conflict = False
    is_short = len(reference.raw) <= MAX_SHORT_REFERENCE_LENGTH
    if is_short and (expected_values := find_key_values(reference, prompt)):
        actual_values = {term.text: term for term in answer.values}.values()
        missing = [
            term.text for term in expected_values if not any(states_value(actual, term) for actual in actual_values)
        ]
        doubt += 0.2 * len(missing) / len(expected_values) - 0.05
        has_conflict = _has_conflicting_value(
            [term for term in expected_values if term.text in missing], reference, answer
        )
        if missing:
            missing_values = ", ".join(map(quote_text, missing[:MAX_REPORTED_VALUES]))
            if reference.non_value_word_keys:
                reasons.append(Message(t"It does not state {missing_values}."))
            else:
                reasons = [Message(t"The answer does not state {missing_values}, but may imply it.")]
    if _has_early_negation(reference) != _has_early_negation(answer):
        doubt += 0.15
        reasons.append(Message("Only one of the two texts has a negation."))
    if is_short and _get_direction(reference) * _get_direction(answer) < 0:
        has_conflict = True
        reasons.append(Message("One text reports an increase and the other a decrease."))
    doubt = CONFLICT_DOUBT + (1 - CONFLICT_DOUBT) * doubt if has_conflict else CONFLICT_DOUBT * doubt
    is_unrelated = not coverage and is_short and not has_shared_word(reference, answer, prompt)
    return replace(AnswerComparison.undecided(join_messages(" ", reasons), doubt), is_unrelated=is_unrelated)


def _has_conflicting_value(missing_terms: list[Term], reference: ParsedText, answer: ParsedText) -> bool:
    """Whether `answer` has a value that `reference` lacks, of the kind and unit of one of `missing_terms`."""
    dimensions = {term.dimension for term in missing_terms}
    return any(term.dimension in dimensions and not is_stated_in(term, reference) for term in answer.values)


def _get_direction(text: ParsedText) -> int:
    """Returns 1 if `text` has only words of increase, -1 if it has only words of decrease, and otherwise 0."""
    return bool(markers.INCREASE.search(text.folded)) - bool(markers.DECREASE.search(text.folded))


def _has_early_negation(text: ParsedText) -> bool:
    return bool(markers.NEGATION.search(text.folded, 0, MAX_SHORT_REFERENCE_LENGTH))

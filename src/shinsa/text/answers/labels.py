"""Compares answers that come from a closed set: yes or no, an option's letter, or a class label."""

import re

from shinsa.core import Message
from shinsa.text.answers import markers
from shinsa.text.answers.comparison import AnswerComparison, describe_difference, quote_text
from shinsa.text.answers.parsed_text import ParsedText, find_word_keys

JAPANESE_PREDICATE_LENGTH = 7
_POLARITY = re.compile(r"(?:(?P<yes>yes|true|はい)|no|false|いいえ)(?:[,.!:;、。]| [-–¶]|\Z)", re.IGNORECASE)
_OPTION_LETTER = re.compile(r"(?:(?i:option|choice) )?\(?([A-Ja-j])\)?")
_LEADING_OPTION_LETTER = re.compile(r"\(?([A-J])[.):](?: |\Z)")
_STATED_OPTION_LETTER = re.compile(r"(?:(?i:answer is|answer:|option|choice) |(?:答え|正解)は)\(?([A-J])\b(?! [a-z])")
_IDENTIFIER = re.compile(r"[a-z]+(?:_[a-z]+)+")
_LABEL = re.compile(r"[^\W\d]{1,30}(?:[- ][^\W\d]{1,30})?")
_SEPARATOR = r"(?:[,/|、]|\bor\b|または|か)"
_QUOTES = r"""[ "'`「」]{0,3}"""


def compare_labels(
    reference: ParsedText, answer: ParsedText, prompt: ParsedText, instruction: str
) -> AnswerComparison | None:
    """Returns None unless `reference` is a label, or the two texts open with opposite words for yes and no."""
    if polarity := _POLARITY.match(reference.folded):
        return _compare_polarity(polarity, reference, answer, prompt)
    expected, actual = reference.normalized.casefold(), answer.normalized.casefold()
    if letter := _OPTION_LETTER.fullmatch(reference.normalized):
        return _compare_option_letters(letter[1].upper(), answer)
    if _OPTION_LETTER.fullmatch(answer.normalized):
        return AnswerComparison.undecided(Message("The answer is an option's letter, but the reference is not."), 0.5)
    if (
        _LABEL.fullmatch(expected)
        and _LABEL.fullmatch(actual)
        and _are_distinct_labels(expected, actual, prompt, instruction)
    ):
        return AnswerComparison.mismatch(describe_difference(reference.raw, answer.raw), is_proof=True)
    return None


def _compare_polarity(
    expected: re.Match[str], reference: ParsedText, answer: ParsedText, prompt: ParsedText
) -> AnswerComparison | None:
    is_reference_bare = expected.end() == len(reference.folded)
    if actual := _POLARITY.match(answer.folded):
        is_proof = is_reference_bare and actual.end() == len(answer.folded)
        first_sentence = answer.folded[actual.end() : answer.get_sentence_span(actual.end())[1]]
        is_qualified = (
            (actual["yes"] and (markers.NEGATION.search(first_sentence) or markers.REGRET.search(answer.folded)))
            or (not actual["yes"] and _affirms_prompt(first_sentence, prompt))
            or markers.CORRECTION.search(answer.folded)
            or markers.NEGATION.search(prompt.folded[:80])
        )
        if is_proof or not is_qualified:
            if bool(expected["yes"]) != bool(actual["yes"]):
                reason = describe_difference(expected[0].rstrip(",.、。"), actual[0].rstrip(",.、。"))
                return AnswerComparison.mismatch(reason, is_proof=is_proof)
            if is_reference_bare:
                return AnswerComparison.match(
                    Message(t"The answer agrees with {quote_text(reference.raw)}."), is_proof=is_proof
                )
    if is_reference_bare:
        is_negative = bool(markers.NEGATION.search(answer.folded[:200]))
        doubt = 0.7 if is_negative == bool(expected["yes"]) else 0.3
        return AnswerComparison.undecided(Message("The answer does not open with a plain yes or no."), doubt)
    return None


def _affirms_prompt(sentence: str, prompt: ParsedText) -> bool:
    """Whether `sentence` repeats the words of `prompt` without negating its predicate."""
    predicate = sentence[-JAPANESE_PREDICATE_LENGTH:] if prompt.script == "japanese" else sentence
    is_repeated = prompt.word_keys and prompt.word_keys <= find_word_keys(sentence)
    return bool(is_repeated) and not markers.NEGATION.search(predicate)


def _compare_option_letters(expected: str, answer: ParsedText) -> AnswerComparison:
    if bare_letter := _OPTION_LETTER.fullmatch(answer.normalized):
        letters = {bare_letter[1].upper()}
    else:
        matches = [_LEADING_OPTION_LETTER.match(answer.folded), *_STATED_OPTION_LETTER.finditer(answer.folded)]
        letters = {match[1] for match in matches if match and not answer.find_qualifier(match.span(1))}
        letters |= set(re.findall(r"¶ \(?([A-J])[.)] ", answer.folded)) if letters else set()
    if len(letters) != 1:
        return AnswerComparison.undecided(
            Message(t"The answer does not name one option, and the reference is {expected}."), 0.5
        )
    if (actual := letters.pop()) == expected:
        return AnswerComparison.match(Message(t"The answer chooses {expected}."), is_proof=bool(bare_letter))
    return AnswerComparison.mismatch(describe_difference(expected, actual), is_proof=bool(bare_letter))


def _are_distinct_labels(expected: str, actual: str, prompt: ParsedText, instruction: str) -> bool:
    """Whether the two are identifiers, one negates the other, or the prompt or instruction lists both as options."""
    shorter, longer = sorted((re.sub(r"[-_ ]", "", label) for label in (expected, actual)), key=len)
    if shorter == longer:
        return False
    if _IDENTIFIER.fullmatch(expected) and _IDENTIFIER.fullmatch(actual):
        return True
    if any(re.fullmatch(rf"no[nt][-_ ]{re.escape(a)}", b) for a, b in ((expected, actual), (actual, expected))):
        return True
    options = f"{prompt.raw}\n{instruction}".casefold()
    return shorter not in longer and _is_listed(expected, options) and _is_listed(actual, options)


def _is_listed(label: str, text: str) -> bool:
    if label not in text:
        return False
    word = rf"(?<![a-z]){re.escape(label)}(?![a-z])"
    return bool(re.search(rf"(?:{_SEPARATOR}|\n[-*]){_QUOTES}{word}|{word}{_QUOTES}{_SEPARATOR}", text))

"""Pairs the values of a reference and an answer by the words around them, and compares each pair."""

import re
from collections import defaultdict
from itertools import combinations

from shinsa.core import Message
from shinsa.text.answers import markers
from shinsa.text.answers.comparison import AnswerComparison, describe_difference, quote_text
from shinsa.text.answers.parsed_text import ParsedText, get_word_key
from shinsa.text.answers.value_relation import Relation, Tolerance, get_relation
from shinsa.text.answers.values import MAX_PROOF_LENGTH, is_stated_in
from shinsa.text.facts.terms import Term
from shinsa.text.facts.values import is_approximation, states_value

_LABEL_BEFORE_VALUE = re.compile(r"([^\W\d]+?)[ :|はが]*\Z")


def compare_value_slots(reference: ParsedText, answer: ParsedText) -> AnswerComparison | None:
    """Compares the values in order, if the two texts have the same words around them."""
    if not 0.5 < len(answer.raw) / len(reference.raw) < 2 or not reference.values or not reference.non_value_word_keys:
        return None
    if reference.text_without_values.casefold().rstrip(".。 ") != answer.text_without_values.casefold().rstrip(".。 "):
        return None
    relations = [
        (
            get_relation(expected, actual, Tolerance(is_approximate=is_approximation(reference.folded, expected))),
            expected,
            actual,
        )
        for expected, actual in zip(reference.values, answer.values, strict=False)
    ]
    if all(relation is Relation.EQUAL for relation, _, _ in relations):
        return AnswerComparison.match(Message("The answer has the reference's words and values."))
    for relation, expected, actual in relations:
        # A value that is elsewhere in the answer may only have changed places in a list.
        if relation is Relation.DIFFERENT and not is_stated_in(expected, answer):
            is_proof = expected.dimension == actual.dimension and len(reference.raw) <= MAX_PROOF_LENGTH
            return AnswerComparison.mismatch(describe_difference(expected.text, actual.text), is_proof=is_proof)
    return None


def find_swapped_values(reference: ParsedText, answer: ParsedText) -> AnswerComparison | None:
    """Returns a mismatch if two labels have each other's values: "tents 5, stoves 9" and "stoves: 5, tents: 9"."""
    expected = _map_labels_to_values(reference) if len(reference.values) > 1 else {}
    actual = _map_labels_to_values(answer) if len(expected) > 1 else {}
    for first, second in combinations([label for label in expected if label in actual], 2):
        is_swapped = states_value(actual[first], expected[second]) and states_value(actual[second], expected[first])
        if is_swapped and not states_value(actual[first], expected[first]):
            swapped_values = Message(t"{quote_text(expected[first].text)} and {quote_text(expected[second].text)}")
            return AnswerComparison.mismatch(Message(t"The answer has {swapped_values} under each other's labels."))
    return None


def find_reversed_change(reference: ParsedText, answer: ParsedText) -> AnswerComparison | None:
    """Returns a mismatch if one amount has opposite signs in words: "fell 2.3%" and "rose by 2.3%"."""
    for expected_verb, actual_verb, expected_words in (
        (markers.DECREASE_BEFORE, markers.INCREASE_BEFORE, markers.DECREASE),
        (markers.INCREASE_BEFORE, markers.DECREASE_BEFORE, markers.INCREASE),
    ):
        for expected, expected_text in _list_changes(reference, expected_verb):
            # A word of the expected direction may describe the same change from the other side.
            for actual, actual_text in (
                () if expected_words.search(answer.folded) else _list_changes(answer, actual_verb)
            ):
                if (
                    expected.key > 0
                    and states_value(actual, expected)
                    and not answer.find_qualifier((actual.start, actual.end))
                ):
                    return AnswerComparison.mismatch(describe_difference(expected_text, actual_text))
    return None


def _list_changes(text: ParsedText, verb_pattern: re.Pattern[str]) -> list[tuple[Term, str]]:
    """Returns each number that follows `verb_pattern`, with the text of both."""
    numbers = (term for term in text.values if term.kind == "number")
    verbs = ((term, verb_pattern.search(text.folded, max(term.start - 16, 0), term.start)) for term in numbers)
    return [(term, verb[0] + term.text) for term, verb in verbs if verb]


def _map_labels_to_values(text: ParsedText) -> dict[str, Term]:
    """Maps the key of the word before each value to that value. A word that precedes two values is left out."""
    terms_by_label = defaultdict(list)
    for term in text.values:
        label = _LABEL_BEFORE_VALUE.search(text.folded[max(term.start - 30, 0) : term.start])
        if label and label[1].lower() not in markers.STOP_WORDS:
            terms_by_label[get_word_key(label[1])].append(term)
    return {label: terms[0] for label, terms in terms_by_label.items() if len(terms) == 1}

"""Compares the numbers, dates, times and ids of a short reference with those of an answer."""

import math
import re
from collections import defaultdict
from functools import cached_property
from itertools import permutations

from shinsa.core import Message
from shinsa.text.answers import markers
from shinsa.text.answers.comparison import AnswerComparison, describe_difference, quote_text
from shinsa.text.answers.parsed_text import ParsedText, is_language_known
from shinsa.text.answers.qualifiers import find_changed_meaning
from shinsa.text.answers.results import ResultFinder, is_operand
from shinsa.text.answers.value_relation import (
    CALCULATION_TOLERANCE,
    Relation,
    Tolerance,
    find_prompt_scale,
    get_relation,
    get_years,
    is_year,
)
from shinsa.text.facts.terms import Term
from shinsa.text.facts.values import get_id_key, is_approximation, states_value
from shinsa.text.wordlists.quantities import CURRENCIES

MAX_REFERENCE_EXTRA_WORDS = 4
"""With more words that the prompt lacks, a reference's value may be a detail that a right answer leaves out."""
MAX_PROOF_EXTRA_WORDS = 2
MAX_PROOF_LENGTH = 300
MAX_SEARCHED_VALUES = 200
MAX_OPERAND_COUNT = 4
DERIVATION_TOLERANCE = 0.01
_NUMBERS_WITH_WORDS = (0.25, 0.5, 0.75, 25, 50, 75, 100)
_FISCAL_PERIOD = re.compile(r"(?:FY|CY|Q[1-4]|H[12])(?:[-_ ]?(?:FY|Q)?\d{1,4})*|10-?[KQ]|8-?K", re.IGNORECASE)
_LIST_NUMBER = re.compile(r"(?:\A|¶ |[Ss]tep )\d\d?[.):] ")
_EXPRESSION = re.compile(r"[\^√π\\]|sqrt|lakh|crore|\d grand|\d[eE][-+]?\d|\d \d+/\d|\d \d{3}\b|分の\d")
_RATIO = re.compile(r"(?<![A-Za-z\d.])\d{1,3}(?::| ?対 ?| out of | in )\d{1,3}(?![\d.]?\d)")
_RATIO_BASE = re.compile(r"\d ?(?::| to) ?1")
_PRECISE_NUMBER = re.compile(r"\d\d\.\d\d")
_ROUNDING_REQUEST = re.compile(r"\bround(?:ed)?\b|四捨五入", re.IGNORECASE)
_RANGE_BEFORE, _RANGE_AFTER = re.compile(r"\d%? ?(?:[-–~]|to) ?\Z"), re.compile(r"(?:[-–~]| to )[$¥€£]?\d")


def find_key_values(reference: ParsedText, prompt: ParsedText) -> list[Term]:
    """Returns the values that `reference` adds to `prompt`, with the likeliest answer to the question first."""
    values = reference.values
    if len(values) == 1 and not reference.non_value_word_keys:
        return values
    values = [term for term in values if not term.may_be_idiom and not is_stated_in(term, prompt)]
    values = [term for term in values if not _FISCAL_PERIOD.fullmatch(term.text)] or values
    return sorted(values, key=lambda term: (term.unit != "percent" and term.unit not in CURRENCIES, is_year(term)))


def is_stated_in(term: Term, text: ParsedText) -> bool:
    return any(states_value(other, term) for other in text.values[:MAX_SEARCHED_VALUES])


def compare_values(reference: ParsedText, answer: ParsedText, prompt: ParsedText) -> AnswerComparison | None:
    """Returns None if the values support no verdict. The caller then compares the words."""
    expected_values = find_key_values(reference, prompt)
    return _ValueComparer(reference, answer, prompt, expected_values).compare() if expected_values else None


class _ValueComparer:
    """Searches the answer for `expected_values[0]`, which is assumed to be the value that the prompt asks for."""

    def __init__(
        self, reference: ParsedText, answer: ParsedText, prompt: ParsedText, expected_values: list[Term]
    ) -> None:
        self.reference, self.answer, self.prompt = reference, answer, prompt
        self.expected_values, self.expected = expected_values, expected_values[0]
        self.prompt_scale = find_prompt_scale(prompt.folded)
        self.extra_reference_words = reference.non_value_word_keys - prompt.word_keys
        self.terms_by_relation = self._group_by_relation(self.expected)
        self.equal_terms = [term for term in self.terms_by_relation[Relation.EQUAL] if not self._is_incidental(term)]

    def _group_by_relation(self, expected: Term) -> dict[Relation, list[Term]]:
        has_calculation = len(self.answer.values) > 2
        is_expected_approximate = is_approximation(self.reference.folded, expected)
        is_rounding_requested = bool(_ROUNDING_REQUEST.search(self.prompt.folded))
        groups: dict[Relation, list[Term]] = defaultdict(list)
        relations: dict[tuple[str, bool], Relation] = {}
        for term in self.answer.values:
            # "≈ 97.70" is rounded only in its last digit.
            is_estimate = is_approximation(self.answer.folded, term) and not _PRECISE_NUMBER.search(term.text)
            is_approximate = is_expected_approximate or is_estimate
            if (term.text, is_approximate) not in relations:
                tolerance = Tolerance(
                    prompt_scale=self.prompt_scale,
                    relative_error=CALCULATION_TOLERANCE * has_calculation,
                    is_approximate=is_approximate,
                    is_rounding_requested=is_rounding_requested,
                )
                relations[term.text, is_approximate] = get_relation(expected, term, tolerance)
            groups[relations[term.text, is_approximate]].append(term)
        return groups

    @cached_property
    def conflicting_terms(self) -> list[Term]:
        """The answer's values that differ from the expected one, and are in neither the prompt nor the reference."""
        terms = [term for term in self.terms_by_relation[Relation.DIFFERENT] if not self._is_incidental(term)]
        unique_terms = {term.text: term for term in terms}
        known_texts = {
            text
            for text, term in unique_terms.items()
            if is_stated_in(term, self.prompt) or is_stated_in(term, self.reference)
        }
        is_value_only = len(self.answer.values) == 1 and not self.answer.non_value_word_keys
        return terms if is_value_only else [term for term in terms if term.text not in known_texts]

    @cached_property
    def result_finder(self) -> ResultFinder:
        relations = (Relation.EQUAL, Relation.COMPATIBLE, Relation.OPPOSITE_SIGN)
        return ResultFinder(
            answer=self.answer,
            prompt=self.prompt,
            expected=self.expected,
            equal_terms=self.equal_terms,
            close_terms=[term for relation in relations for term in self.terms_by_relation[relation]],
            conflicting_terms=self.conflicting_terms,
        )

    def _is_incidental(self, term: Term) -> bool:
        """Whether `term` numbers a list item, names a fiscal period, or is the 1 of "1.73:1"."""
        if term.text == "1" and _RATIO_BASE.search(self.answer.folded, max(term.start - 5, 0), term.end):
            return True
        if term.kind == "id":
            return bool(_FISCAL_PERIOD.fullmatch(term.text)) and not _FISCAL_PERIOD.fullmatch(self.expected.text)
        start = max(term.start - 5, 0)
        return any(
            item.end() == term.end + 2 for item in _LIST_NUMBER.finditer(self.answer.folded, start, term.end + 2)
        )

    def _is_expression(self) -> bool:
        """Whether a short answer has notation that is not evaluated, such as a power, or a ratio for a decimal."""
        text = self.answer.folded
        is_decimal = self.expected.kind == "number" and (
            self.expected.alternate_key % 1 or self.expected.unit == "percent"
        )
        return len(text) <= MAX_PROOF_LENGTH and bool(_EXPRESSION.search(text) or (is_decimal and _RATIO.search(text)))

    def compare(self) -> AnswerComparison | None:
        if result := self._find_conflicting_result():
            is_proof = not self.result_finder.close_terms and self._is_proven_different()
            return AnswerComparison.mismatch(describe_difference(self.expected.text, result.text), is_proof=is_proof)
        if self.equal_terms:
            return self._compare_stated_value(self.equal_terms)
        if compatible_terms := self.terms_by_relation[Relation.COMPATIBLE]:
            reason = describe_difference(self.expected.text, compatible_terms[-1].text)
            doubt = self._estimate_doubt(compatible_terms[-1])
            return AnswerComparison.undecided(
                Message(t"{reason} They may differ only in precision, scale or unit."), doubt
            )
        if opposite_terms := self.terms_by_relation[Relation.OPPOSITE_SIGN]:
            return self._compare_opposite_sign(opposite_terms[0])
        return self._compare_absent_value()

    def _find_conflicting_result(self) -> Term | None:
        is_bare_number = self.expected.kind == "number" and self.expected.key and not self.reference.non_value_word_keys
        if not self.conflicting_terms or not is_bare_number or self._is_expression():
            return None
        return self.result_finder.find_conflicting_result() if is_language_known(self.answer, self.prompt) else None

    def _estimate_doubt(self, term: Term) -> float:
        """A conflicting value after `term` is more likely to be the answer's result."""
        return 0.6 if any(other.start > term.start for other in self.conflicting_terms) else 0.35

    def _compare_stated_value(self, equal_terms: list[Term]) -> AnswerComparison | None:
        if len(self.expected_values) > 1 or not self._has_reference_wording():
            return None
        statement = Message(t"The answer states {quote_text(equal_terms[-1].text)}")
        if ambiguity := self._find_ambiguity(equal_terms):
            reason, doubt = ambiguity
            return AnswerComparison.undecided(Message(t"{statement}, but {reason}."), doubt)
        has_words = self.answer.non_value_word_keys or self.reference.non_value_word_keys
        # 3.1 equals 3.10 as a number, but not as a version.
        is_same_value = (
            self.expected.dimension == equal_terms[0].dimension
            and self.expected.key == equal_terms[0].key
            and "." not in self.expected.text
        )
        is_proof = len(self.answer.values) == 1 and not has_words and is_same_value
        return AnswerComparison.match(Message(t"{statement}, which equals the reference's value."), is_proof=is_proof)

    def _find_ambiguity(self, equal_terms: list[Term]) -> tuple[str, float] | None:
        """Returns why `equal_terms` may not be the answer to the question, and the doubt that this gives."""
        reference, answer, prompt = self.reference, self.answer, self.prompt
        for term in (equal_terms[0], equal_terms[-1]):
            qualifier = answer.find_qualifier((term.start, term.end), allow_or=self.result_finder.is_restated(term))
            if qualifier := qualifier or self._find_bound(term):
                return Message(t"next to {quote_text(qualifier)}"), 0.45
        if self.expected.kind == equal_terms[-1].kind == "number" and not get_years(self.expected):
            qualifiers = [find_changed_meaning(reference, answer, prompt, term) for term in equal_terms[-3:]]
            if qualifiers[-1] and all(qualifiers):
                return Message(t"next to {quote_text(qualifiers[-1])}"), 0.7
        if all(is_operand(answer, term) for term in equal_terms) and not reference.non_value_word_keys:
            return Message("only as an operand"), 0.7
        if refusal := markers.NO_INFORMATION.search(answer.folded, equal_terms[-1].end):
            return Message(t"goes on with {quote_text(refusal[0])}"), 0.7
        if is_stated_in(self.expected, prompt) and not answer.non_value_word_keys <= prompt.word_keys:
            return Message("so does the prompt"), 0.35
        if self.conflicting_terms and not self.result_finder.has_equal_result():
            conflict = quote_text(self.result_finder.find_main_conflict().text)
            return Message(t"also {conflict}, and either could be its result"), self._estimate_doubt(equal_terms[-1])
        return None

    def _has_reference_wording(self) -> bool:
        """Whether the reference's words beside its value, such as a unit or a name, are accounted for."""
        reference_words, answer_words = self.reference.non_value_word_keys, self.answer.non_value_word_keys
        if markers.NEGATION.search(self.reference.folded) or len(self.reference.values) > 3:
            return False
        if not self.extra_reference_words:
            is_choice = reference_words and markers.CHOICE_QUESTION.search(self.prompt.folded)
            return not is_choice and (reference_words <= answer_words or answer_words <= self.prompt.word_keys)
        return len(self.extra_reference_words) == 1 and reference_words <= answer_words

    def _find_bound(self, term: Term) -> str | None:
        """Returns the word that makes `term` a limit or an end of a range, unless the reference has it too."""
        before, text = self.answer.folded[max(term.start - 12, 0) : term.start], self.answer.folded
        bound = markers.BOUND_BEFORE.search(before) or markers.BOUND_AFTER.match(text, term.end)
        if bound and bound[0].strip().lower() not in self.reference.folded.lower():
            return bound[0].strip()
        is_range = _RANGE_BEFORE.search(before) or _RANGE_AFTER.match(text, term.end)
        return "a range" if is_range else None

    def _compare_opposite_sign(self, term: Term) -> AnswerComparison:
        reason = describe_difference(self.expected.text, term.text)
        has_parentheses = "(" in self.answer.folded or "(" in self.reference.folded
        has_same_words = self.answer.non_value_word_keys == self.reference.non_value_word_keys
        is_sign_explicit = self.reference.non_value_word_keys or not self.expected.unit
        if has_same_words and is_sign_explicit and not has_parentheses and len(self.answer.values) == 1:
            return AnswerComparison.mismatch(reason)
        has_sign_word = any(markers.DECREASE.search(text.folded) for text in (self.answer, self.reference))
        doubt = 0.35 if has_sign_word or has_parentheses else 0.75
        return AnswerComparison.undecided(Message(t"{reason} Words or parentheses may carry the sign."), doubt)

    def _compare_absent_value(self) -> AnswerComparison | None:
        absent = Message(t"The answer does not state {quote_text(self.expected.text)}")
        if self.expected.kind == "id" and self.expected.key in get_id_key(self.answer.folded):
            return None
        if self._is_proven_different():
            return AnswerComparison.mismatch(
                describe_difference(self.expected.text, self.conflicting_terms[0].text), is_proof=True
            )
        is_zero = self.expected.kind == "number" and not self.expected.key
        if is_zero or self._states_other_expected_value():
            return None
        if _is_refusal(self.answer, self.reference) and not (self.conflicting_terms and self._is_value_optional()):
            return AnswerComparison.mismatch(Message(t"{absent}, and says that it lacks the information."))
        if self._is_expression() or self._is_value_optional():
            return None
        is_supported_language = is_language_known(self.answer, self.prompt)
        if (
            self._has_convertible_unit()
            or self._is_derivable()
            or not (is_supported_language or len(self.answer.values) == 1)
        ):
            return None
        if self.conflicting_terms:
            return AnswerComparison.mismatch(
                describe_difference(self.expected.text, self.result_finder.find_main_conflict().text)
            )
        is_only_value = len(self.expected_values) == 1 and not self.extra_reference_words
        if is_supported_language and is_only_value and self._needs_digits():
            return AnswerComparison.mismatch(Message(t"{absent}."))
        return None

    def _needs_digits(self) -> bool:
        """Whether no word such as "both", "half" or "tomorrow" in the answer could stand for the expected value."""
        expected = self.expected
        if expected.kind == "date" or get_years(expected):
            return not markers.RELATIVE_TIME.search(self.answer.folded)
        if expected.kind != "number" or expected.unit in ("second", "day", "month", "year"):
            return False
        return expected.alternate_key not in _NUMBERS_WITH_WORDS and bool(
            abs(expected.alternate_key) > 12 or expected.alternate_key % 1
        )

    def _is_derivable(self) -> bool:
        """Whether the conflicting terms may restate the reference: as "$25 each", as its parts, or as a change."""
        is_short = len(self.answer.folded) <= MAX_PROOF_LENGTH
        if is_short and len(self.conflicting_terms) == 1 and self._has_new_modifier(self.conflicting_terms[0]):
            return True
        expected_amounts, actual_amounts = _list_amounts(self.expected_values), _list_amounts(self.conflicting_terms)
        has_few_operands = len(actual_amounts) <= MAX_OPERAND_COUNT
        if has_few_operands and _has_derived_amount(actual_amounts, expected_amounts[:1], include_ratios=True):
            return True
        return _has_derived_amount(
            expected_amounts[:MAX_OPERAND_COUNT], actual_amounts, include_ratios=self.expected.unit != "percent"
        )

    def _has_new_modifier(self, term: Term) -> bool:
        context = ParsedText(self.answer.folded[max(term.start - 12, 0) : term.end + 12])
        known_text = f"{self.reference.folded} {self.prompt.folded}"
        modifiers = markers.VALUE_MODIFIER.findall(context.text_without_values)
        is_bound = markers.BOUND_BEFORE.search(self.answer.folded[: term.start])
        return bool(is_bound) or any(modifier not in known_text for modifier in modifiers)

    def _states_other_expected_value(self) -> bool:
        """Whether the answer has another of the reference's values, and no conflict in a unit unique to the first."""
        other_terms = [term for term in self.expected_values[1:] if not is_year(term)]
        stated_values = [
            term
            for term in other_terms
            if min(self._list_relations(term), default=Relation.DIFFERENT) < Relation.DIFFERENT
        ]
        if not stated_values:
            return False
        has_own_unit = self.expected.unit and all(term.unit != self.expected.unit for term in stated_values)
        return not (has_own_unit and any(term.unit == self.expected.unit for term in self.conflicting_terms))

    def _list_relations(self, expected: Term) -> list[Relation]:
        return [relation for relation, terms in self._group_by_relation(expected).items() if terms]

    def _is_value_optional(self) -> bool:
        """Whether the reference's value may only support its answer, as in "Yes, the margin rose to 12%"."""
        if not self.reference.non_value_word_keys:
            return False
        word_limit = MAX_REFERENCE_EXTRA_WORDS * (2 if self.reference.script == "japanese" else 1)
        if len(self.extra_reference_words) > word_limit or markers.NEGATION.search(self.reference.folded):
            return True
        prompt = self.prompt.folded
        asks_for_value = markers.VALUE_QUESTION.search(prompt) or not markers.NON_VALUE_QUESTION.search(prompt)
        return not asks_for_value or bool(self.extra_reference_words & {"yes"})

    def _has_convertible_unit(self) -> bool:
        """Whether the answer may give the amount in a unit that the value parser cannot convert."""
        if self.expected.kind != "number" or get_years(self.expected):
            return False
        if not self.expected.unit:
            is_unit_word = len(self.reference.non_value_word_keys) == 1 and self.answer.non_value_word_keys
            return bool(is_unit_word and self.extra_reference_words - self.answer.word_keys)
        if any(term.unit == self.expected.unit for term in self.conflicting_terms):
            return False
        unrelated_terms = self.terms_by_relation[Relation.UNRELATED]
        has_other_unit = any(term.unit and not is_stated_in(term, self.prompt) for term in unrelated_terms[:50])
        return has_other_unit or (
            len(self.conflicting_terms) == 1 and bool(self.answer.non_value_word_keys - self.prompt.word_keys)
        )

    def _is_proven_different(self) -> bool:
        """Whether each text gives one value, for the same thing and in the same unit."""
        if (
            len(self.answer.folded) > MAX_PROOF_LENGTH
            or len(self.expected_values) > 1
            or len(self.conflicting_terms) != 1
        ):
            return False
        expected, actual = self.expected, self.conflicting_terms[0]
        other_values = [term for term in self.answer.values if term is not actual]
        if not all(is_stated_in(term, self.prompt) or is_stated_in(term, self.reference) for term in other_values):
            return False
        if expected.kind != actual.kind or is_year(expected) != is_year(actual):
            return False
        if expected.kind == "id" and (len(expected.key) != len(actual.key) or "/" in expected.text):
            return False
        reference_words, answer_words = self.reference.non_value_word_keys, self.answer.non_value_word_keys
        extra_answer_words = answer_words - reference_words - self.prompt.word_keys
        if expected.unit != actual.unit and ((expected.unit and actual.unit) or extra_answer_words):
            return False
        if _list_modifiers(self.answer) != _list_modifiers(self.reference) or self._is_expression():
            return False
        if is_approximation(self.answer.folded, actual) or is_approximation(self.reference.folded, expected):
            return False
        if not answer_words and not self.extra_reference_words:
            return True
        if self.extra_reference_words:
            return reference_words == answer_words
        extra_word_limit = MAX_PROOF_EXTRA_WORDS if expected.unit or expected.kind != "number" else 0
        return len(extra_answer_words) <= extra_word_limit * is_language_known(self.answer, self.prompt)


def _list_amounts(terms: list[Term]) -> list[float]:
    return list(dict.fromkeys(abs(term.key) for term in terms if term.kind == "number" and term.key))


def _has_derived_amount(operands: list[float], amounts: list[float], *, include_ratios: bool) -> bool:
    """Whether one of `amounts` is the sum or difference of two `operands`, or their ratio or change in percent."""
    for left, right in permutations(operands, 2):
        ratios = (left / right * 100, abs(left - right) / right * 100) if include_ratios else ()
        for result in (left + right, left - right, *ratios):
            if any(math.isclose(result, amount, rel_tol=DERIVATION_TOLERANCE) for amount in amounts):
                return True
    return False


def _list_modifiers(text: ParsedText) -> set[str]:
    patterns = (markers.VALUE_MODIFIER, markers.NEGATION, markers.HEDGE, markers.BOUND_AFTER)
    modifiers = {
        modifier.strip().lower() for pattern in patterns for modifier in pattern.findall(text.text_without_values)
    }
    bounds = (markers.BOUND_BEFORE.search(text.folded[: term.start]) for term in text.values)
    return modifiers | {bound[0].strip().lower() for bound in bounds if bound}


def _is_refusal(answer: ParsedText, reference: ParsedText) -> bool:
    """Whether only `answer` declines. A reference with a negation after its first word may decline too."""
    is_reference_negative = markers.NEGATION.search(reference.folded, len("No"))
    return not is_reference_negative and bool(markers.NO_INFORMATION.search(answer.folded))

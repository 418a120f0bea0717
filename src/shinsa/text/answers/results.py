"""Finds which of an answer's values is its result, as opposed to an operand or a figure for comparison."""

import re
from collections import defaultdict
from dataclasses import dataclass

from shinsa.text.answers import markers
from shinsa.text.answers.parsed_text import ParsedText, Span, find_word_keys
from shinsa.text.answers.qualifiers import find_years
from shinsa.text.answers.value_relation import find_prompt_scale
from shinsa.text.facts.terms import Term

MAX_ANALYZED_VALUES = 200
"""With more values in an answer, the rules that compare each value with each other one are skipped."""
MIN_OTHER_SCALE_RATIO = 500
_BOLD = re.compile(r"\*\*([^*\n]+)\*\*")
_OPERATOR_AFTER = re.compile(r"\)? ?[×÷*/+^] ?[($]*\d|\)? [-–x] [($]*\d")
_OPERATOR_BEFORE = re.compile(r"[\d)%a-zA-Z] ?[×÷*/+^] ?\(?\Z|[\d)%] [-–x] \(?\Z")
_EQUALS_BEFORE = re.compile(r"[=≈] ?\Z")


def is_operand(answer: ParsedText, term: Term) -> bool:
    """Whether `term` is next to an arithmetic operator, as 1024 is in "1024 × 2"."""
    before = answer.folded[max(term.start - 5, 0) : term.start]
    return bool(_OPERATOR_AFTER.match(answer.folded, term.end) or _OPERATOR_BEFORE.search(before))


@dataclass(kw_only=True)
class ResultFinder:
    """The values of one answer, grouped by their relation to the `expected` value."""

    answer: ParsedText
    prompt: ParsedText
    expected: Term
    equal_terms: list[Term]
    close_terms: list[Term]
    """The values that equal `expected`, or may restate it with another precision, scale or sign."""
    conflicting_terms: list[Term]

    def has_equal_result(self) -> bool:
        """Whether an equal value is the answer's result, and not a step of its calculation or a comparison."""
        if len(self.answer.values) > MAX_ANALYZED_VALUES:
            return False
        conflicting_terms = [term for term in self.conflicting_terms if not self._is_comparison_figure(term)]
        terms = sorted((*self.equal_terms, *conflicting_terms), key=lambda term: term.start)
        if not conflicting_terms or self._is_marked_result_equal(terms):
            return True
        sentences: dict[Span, list[Term]] = defaultdict(list)
        for term in terms:
            sentences[self.answer.get_sentence_span(term.start)].append(term)
        last_span = next(reversed(sentences))
        has_conclusion = bool(markers.CONCLUSION.search(self.answer.folded, *last_span))
        span = last_span if has_conclusion else max(reversed(sentences), key=self._count_prompt_words)
        is_small_integer = self.expected.kind == "number" and self.expected.text.isdigit() and self.expected.key < 100
        if not has_conclusion and (self._count_prompt_words(span) < 2 or (span != last_span and is_small_integer)):
            return False
        result_offset = max(self.answer.folded.rfind(separator, *span) for separator in ("=", "≈", ", so "))
        results = [term for term in sentences[span] if term.start > result_offset]
        return bool(results) and set(results) <= set(self.equal_terms)

    def find_conflicting_result(self) -> Term | None:
        """Returns the last conflicting number if it is the answer's result: it follows "=", or alone is in bold."""
        answer, result = self.answer, self.conflicting_terms[-1]
        if len(answer.values) > MAX_ANALYZED_VALUES or self.expected.unit not in ("", result.unit):
            return None
        terms = [*self.close_terms, *self.conflicting_terms]
        span = answer.get_sentence_span(result.start)
        if any(term.start >= span[0] and term.text != result.text and not is_operand(answer, term) for term in terms):
            return None
        repeats = [term for term in self.conflicting_terms if term.alternate_key == result.alternate_key]
        if any(map(self._is_equation_result, repeats)) and all(map(self._is_unrelated_operand, self.close_terms)):
            return result
        # A close value beside the prompt's words may be the result, and the bold value a comment on it.
        word_counts = [self._count_prompt_words(answer.get_sentence_span(term.start)) for term in self.close_terms]
        is_only_bold = {term.text for term in self._select_bold_terms(terms)} == {result.text}
        return result if is_only_bold and self._count_prompt_words(span) > max([1, *word_counts]) else None

    def find_main_conflict(self) -> Term:
        """Returns the conflicting term to quote: one in the expected unit, from the conclusion if there is one."""
        terms = [term for term in self.conflicting_terms if term.unit == self.expected.unit] or self.conflicting_terms
        has_conclusion = markers.CONCLUSION.search(self.answer.folded, *self.answer.get_sentence_span(terms[-1].start))
        return terms[-1] if has_conclusion else terms[0]

    def is_restated(self, term: Term) -> bool:
        """Whether the sentence of `term` gives the expected number in two notations only: "0.243, or 24.3%"."""
        start, end = self.answer.get_sentence_span(term.start)
        terms = [other for other in (*self.close_terms, *self.conflicting_terms) if start <= other.start < end]
        results = {other for other in terms if not is_operand(self.answer, other)}
        return len({other.alternate_key for other in results}) == 2 and results <= set(self.equal_terms)

    def _is_marked_result_equal(self, terms: list[Term]) -> bool:
        """Whether the bold values of `terms`, or else the last one after "=", are equal, with no other result later."""
        calculated_terms = list(filter(self._is_equation_result, terms))
        marked_terms = self._select_bold_terms(terms) or calculated_terms[-1:]
        if not marked_terms or not set(marked_terms) <= set(self.equal_terms):
            return False
        result = marked_terms[-1]
        later_terms = [term for term in terms if term.start > result.start and term not in self.equal_terms]
        return not any(term in calculated_terms or _has_same_format(term, result) for term in later_terms)

    def _select_bold_terms(self, terms: list[Term]) -> list[Term]:
        bold_texts = {term.text for text in _BOLD.findall(self.answer.raw) for term in ParsedText(text).values}
        return [term for term in terms if term.text in bold_texts]

    def _is_equation_result(self, term: Term) -> bool:
        has_equals_sign = _EQUALS_BEFORE.search(self.answer.folded, max(term.start - 2, 0), term.start)
        return bool(has_equals_sign) and not is_operand(self.answer, term)

    def _is_unrelated_operand(self, term: Term) -> bool:
        """Whether `term` is an operand that resembles the expected number only in another scale: 43,762 for 42.69."""
        min_amount = abs(self.expected.alternate_key) * find_prompt_scale(self.prompt.folded) * MIN_OTHER_SCALE_RATIO
        if term.kind != "number" or term in self.equal_terms or abs(term.alternate_key) <= min_amount:
            return False
        repeats = (other for other in self.close_terms if other.alternate_key == term.alternate_key)
        return any(is_operand(self.answer, other) for other in repeats)

    def _is_comparison_figure(self, term: Term) -> bool:
        """Whether `term` follows an equal value and "compared with" or the like, and is not for the prompt's year."""
        start, end = self.answer.get_sentence_span(term.start)
        comparison = markers.COMPARISON.search(self.answer.folded, start, term.start)
        if not comparison or find_years(self.answer.folded[comparison.end() : end]) & find_years(self.prompt.folded):
            return False
        return any(start <= other.start < comparison.start() for other in self.equal_terms)

    def _count_prompt_words(self, span: Span) -> int:
        return len(find_word_keys(self.answer.folded[span[0] : span[1]]) & self.prompt.word_keys)


def _has_same_format(term: Term, result: Term) -> bool:
    """Whether `term` could replace `result`: it has no other unit, and has decimals if `result` has."""
    return term.unit in ("", result.unit) and ("." in term.text or "." not in result.text)

"""Exact match, BLEU and ROUGE: how closely the wording follows the reference."""

import re
from functools import cache
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import field_validator

from shinsa.core import Message, Score
from shinsa.metrics.answers.reference_metric import ReferenceMetric, build_overlap_score
from shinsa.metrics.differences import truncate_value
from shinsa.text.rouge import Overlap, rouge_l, rouge_l_sum, rouge_n
from shinsa.text.sentences import split_sentences
from shinsa.text.tokens import fold_case_and_width, insert_spaces, tokenize

if TYPE_CHECKING:
    from sacrebleu.metrics.bleu import BLEU


class ExactMatch(ReferenceMetric):
    """The answer is the reference, character for character."""

    name = "exact_match"
    threshold: float | None = 1.0
    normalize: bool = False
    """Ignore letter case, character width and the amount of whitespace."""

    def compare(self, reference: str, response: str) -> Score:
        if reference != response:
            reference, response = self._normalize_text(reference), self._normalize_text(response)
        if reference == response:
            return Score(1.0, Message("The answer equals the reference."))
        offset = next(i for i, (left, right) in enumerate(zip_longest(reference, response)) if left != right)
        start = max(offset - 20, 0)
        expected, actual = truncate_value(reference[start:]), truncate_value(response[start:])
        return Score(0.0, Message(t"They differ at character {offset + 1}: expected {expected}, got {actual}."))

    def _normalize_text(self, text: str) -> str:
        # A trailing newline is arbitrary in model output and invisible in a spreadsheet.
        return " ".join(fold_case_and_width(text).split()) if self.normalize else text.strip().replace("\r\n", "\n")


class Bleu(ReferenceMetric):
    """Sentence BLEU against the references, from 0 to 1."""

    name = "bleu"
    required_extra: ClassVar[str] = "bleu"
    threshold: float | None = 0.3
    use_effective_order: bool = True
    """Omit n-gram orders longer than the answer. If false, an answer of under four tokens scores 0."""

    def score_references(self, references: list[str], response: str) -> Score:
        if not response.strip():
            return Score(float(any(not text.strip() for text in references)), Message("The answer is empty."))
        # A one-sentence corpus scores the same as `sentence_score`, which logs advice on every call.
        result = _build_bleu(self.use_effective_order).corpus_score(
            [insert_spaces(response)], [[insert_spaces(text)] for text in references]
        )
        match_counts = ", ".join(f"{count}/{total}" for count, total in zip(result.counts, result.totals, strict=True))
        reason = Message(t"Matching 1- to 4-grams: {match_counts}. Brevity penalty {result.bp:.2f}.")
        return Score(round(result.score / 100, 12), reason)


@cache
def _build_bleu(effective_order: bool) -> BLEU:
    from sacrebleu.metrics.bleu import BLEU

    return BLEU(tokenize="13a", effective_order=effective_order, force=True)


class _RougeVariant(ReferenceMetric):
    order: ClassVar[str]
    use_stemmer: bool = False
    split_summaries: bool = False
    """For Lsum: split into sentences. If false, each line is a sentence."""

    def get_variant(self) -> str:
        return self.order

    def compare(self, reference: str, response: str) -> Score:
        variant = self.get_variant()
        unit = {"1": Message("tokens"), "L": Message("tokens in order"), "Lsum": Message("tokens in order")}.get(
            variant, Message(t"{variant}-grams")
        )
        return build_overlap_score(self._compute_overlap(variant, reference, response), unit, reference, response)

    def _compute_overlap(self, variant: str, reference: str, response: str) -> Overlap:
        if variant == "Lsum":
            return rouge_l_sum(self._tokenize_sentences(reference), self._tokenize_sentences(response))
        reference_tokens, response_tokens = tokenize(reference, self.use_stemmer), tokenize(response, self.use_stemmer)
        return (
            rouge_l(reference_tokens, response_tokens)
            if variant == "L"
            else rouge_n(reference_tokens, response_tokens, int(variant))
        )

    def _tokenize_sentences(self, text: str) -> list[list[str]]:
        sentences = split_sentences(text) if self.split_summaries else text.split("\n")
        return [tokenize(sentence, self.use_stemmer) for sentence in sentences]


class Rouge1(_RougeVariant):
    """F1 of the words shared with the reference."""

    name = "rouge_1"
    order = "1"
    threshold: float | None = 0.5


class Rouge2(_RougeVariant):
    """F1 of the word pairs shared with the reference."""

    name = "rouge_2"
    order = "2"
    threshold: float | None = 0.3


class RougeL(_RougeVariant):
    """F1 of the longest sequence of words that the answer and reference have in the same order."""

    name = "rouge_l"
    order = "L"
    threshold: float | None = 0.4


class RougeLSum(_RougeVariant):
    """ROUGE-L line by line, so that the order of the lines is free."""

    name = "rouge_l_sum"
    order = "Lsum"
    threshold: float | None = 0.4


class Rouge(_RougeVariant):
    """ROUGE of any type: 1 to 9, L or Lsum."""

    name = "rouge"
    threshold: float | None = 0.4
    rouge_type: str = "L"

    @field_validator("rouge_type", mode="before")
    @classmethod
    def _normalize_rouge_type(cls, value: Any) -> str:
        suffix = re.sub(r"rougen?|[-_ ]", "", str(value).lower())
        if not re.fullmatch(r"[1-9]|l|lsum", suffix):
            raise ValueError(Message(t"unknown value {value!r}. Use 1 to 9, L or Lsum."))
        return suffix.capitalize()

    def get_variant(self) -> str:
        return self.rouge_type

"""ROUGE over tokens."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

Tokens = Sequence[str]


class Overlap(NamedTuple):
    """The number of n-grams or tokens in both texts, in the reference and in the response."""

    shared: int
    reference: int
    response: int

    @property
    def f1(self) -> float:
        return 2 * self.shared / (self.reference + self.response) if self.shared else 0.0


def rouge_n(reference: Tokens, response: Tokens, n: int = 1) -> Overlap:
    reference_counts, response_counts = _count_ngrams(reference, n), _count_ngrams(response, n)
    return Overlap((reference_counts & response_counts).total(), reference_counts.total(), response_counts.total())


def rouge_l(reference: Tokens, response: Tokens) -> Overlap:
    from rapidfuzz.distance import LCSseq

    return Overlap(LCSseq.similarity(reference, response), len(reference), len(response))


def rouge_l_sum(reference: Sequence[Tokens], response: Sequence[Tokens]) -> Overlap:
    """Counts each reference token that is in a longest common subsequence with any response sentence."""
    hits: Counter[str] = Counter()
    postings: dict[str, list[int]] = {}
    for index, sentence in enumerate(response):
        for token in set(sentence):
            postings.setdefault(token, []).append(index)
    for sentence in reference:
        hits.update(sentence[i] for i in _find_union_lcs(sentence, response, postings))
    response_counts = Counter(token for sentence in response for token in sentence)
    return Overlap((hits & response_counts).total(), sum(map(len, reference)), response_counts.total())


def _find_union_lcs(sentence: Tokens, response: Sequence[Tokens], postings: dict[str, list[int]]) -> set[int]:
    """Returns the positions in `sentence` that its longest common subsequence with any response sentence covers.

    `postings` has the response sentences of each token. Only those can cover its position, and one is enough.
    """
    position_masks: dict[str, int] = {}
    for position, token in enumerate(sentence):
        position_masks[token] = position_masks.get(token, 0) | 1 << position
    covered: set[int] = set()
    compared: set[int] = set()
    for position in sorted(range(len(sentence)), key=lambda i: len(postings.get(sentence[i], ()))):
        for index in postings.get(sentence[position], ()):
            if position in covered:
                break
            if index not in compared:
                compared.add(index)
                covered.update(_iterate_lcs_indexes(sentence, position_masks, response[index]))
    return covered


def _count_ngrams(tokens: Tokens, n: int) -> Counter[tuple[str, ...]]:
    return Counter(zip(*(tokens[start:] for start in range(n)), strict=False))


def _iterate_lcs_indexes(sentence: Tokens, position_masks: dict[str, int], other: Tokens) -> Iterator[int]:
    """Yields the positions in `sentence` of one longest common subsequence.

    The choice of subsequence changes the score, so ties break as in the rouge-score package, which RapidFuzz's do not.
    Each column of the usual table is an integer whose zero bits mark the rows where the length grows.
    """
    all_ones = (1 << len(sentence)) - 1
    columns = [all_ones]
    for token in other:
        matched = columns[-1] & position_masks.get(token, 0)
        columns.append(((columns[-1] + matched) | (columns[-1] - matched)) & all_ones)
    i, j = len(sentence), len(other)
    while i and j:
        if sentence[i - 1] == other[j - 1]:
            i, j = i - 1, j - 1
            yield i
        elif columns[j] >> (i - 1) & 1:
            i -= 1
        else:
            j -= 1

"""Ranks short texts against a query, in English and in scripts without spaces."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from shinsa.text.tokens import fold_case_and_width, tokenize

_UNSPACED = re.compile(r"[\u4e00-\u9fff々]+|[\u3041-\u309f]+|[\u30a1-\u30fa\u30fc]+|[\uac00-\ud7af]+")
_HIRAGANA = re.compile(r"[\u3041-\u309f]+")
_HIRAGANA_WEIGHT = 0.3
"""Hiragana is mostly grammatical, but some words are written only in hiragana."""
_STOP_WORDS = frozenset(
    tokenize("a an and are do does for i in is it me my of on or that the to user was what with you", stemmed=True)
) | {"です", "ます", "して", "った", "てい", "いる"}


def rank_texts(query: str, texts: Sequence[str]) -> list[int]:
    """Returns the indices of `texts` that share a term with `query`, best first. Rare terms weigh most."""
    query_terms, terms = _extract_terms(query), [_extract_terms(text) for text in texts]
    shared = [query_terms & text_terms for text_terms in terms]
    counts = Counter(term for matches in shared for term in matches)
    weights = {
        term: math.log(1 + len(texts) / count) * (_HIRAGANA_WEIGHT if _HIRAGANA.fullmatch(term) else 1)
        for term, count in counts.items()
    }
    scores = {
        index: sum(map(weights.__getitem__, matches)) / len(terms[index]) ** 0.25
        for index, matches in enumerate(shared)
        if matches
    }
    return sorted(scores, key=lambda index: -scores[index])


@lru_cache(maxsize=20_000)
def _extract_terms(text: str) -> frozenset[str]:
    """Returns words, single kanji, and character bigrams within one script."""
    text = fold_case_and_width(text[:4000])
    terms = set(tokenize(_UNSPACED.sub(" ", text), stemmed=True))
    for run in _UNSPACED.findall(text):
        terms.update(map("".join, pairwise(run)))
        if "\u4e00" <= run[0] <= "\u9fff":
            terms.update(run)
    return frozenset(terms - _STOP_WORDS)

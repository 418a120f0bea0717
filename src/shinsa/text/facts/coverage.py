"""Lexical coverage of a sentence by its sources. It ranks undecided sentences and never sets a status."""

import re
from collections.abc import Container
from itertools import accumulate

PREFIX_LENGTH = 5
"""Words are compared by this many leading characters, which removes most inflection in any alphabet."""
WINDOW_SIZE = 20
"""Consecutive tokens in the window that finds one uncovered clause in an otherwise copied sentence."""
PRIOR_TOKEN_COUNT = 2
"""Covered tokens added to every sentence, because a few uncovered words are weak evidence."""
TOKENS_PER_VALUE = 2
"""A number, date or id that has a source counts as this many covered tokens."""

_UNSPACED = r"\u0e00-\u0eff\u3041-\u30ff\u3400-\u9fff\uac00-\ud7af"
_TOKEN = re.compile(rf"(?=([{_UNSPACED}]{{2}}))|([^\W\d_{_UNSPACED}]{{3,{PREFIX_LENGTH}}})[^\W\d_{_UNSPACED}]*")
_ASCII_TOKEN = re.compile(rf"([a-z]{{3,{PREFIX_LENGTH}}})[a-z]*")
_HIRAGANA = re.compile(r"[ぁ-ゖ]+")


def extract_tokens(folded: str) -> list[str]:
    """Returns word prefixes, and character bigrams for scripts without spaces, in order."""
    if folded.isascii():
        return _ASCII_TOKEN.findall(folded.lower())
    return [bigram or prefix for bigram, prefix in _TOKEN.findall(folded.lower())]


def compute_coverage(folded: str, source_tokens: Container[str], sourced_value_count: int = 0) -> float:
    """Returns the mean of two covered fractions: of all non-hiragana tokens, and of the least covered window."""
    tokens = extract_tokens(folded)
    content_hits = [token in source_tokens for token in tokens if not _HIRAGANA.fullmatch(token)]
    totals = [0, *accumulate(token in source_tokens for token in tokens)]
    width = min(WINDOW_SIZE, len(tokens))
    window_hits = min(totals[start + width] - totals[start] for start in range(len(tokens) - width + 1))
    pseudo_count = PRIOR_TOKEN_COUNT + TOKENS_PER_VALUE * sourced_value_count
    overall = (sum(content_hits) + pseudo_count) / (len(content_hits) + pseudo_count)
    return (overall + (window_hits + pseudo_count) / (width + pseudo_count)) / 2

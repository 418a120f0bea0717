"""Tokens for overlap scores, in any script and without a dictionary."""

import re
import unicodedata
from functools import cache
from typing import TYPE_CHECKING

from shinsa.text.stemmer import stem

if TYPE_CHECKING:
    import regex

# Scripts written without spaces, where each character stands for a word. The ranges are ADK's, so that scores agree.
_CJK = r"\u4e00-\u9fff\u3040-\u30ff\uac00-\ud7af"
_CLUSTERED = r"\u0e00-\u0eff\u1780-\u17ff\u1000-\u109f"
_ASCII_WORD = re.compile(r"[a-z0-9]+")


def fold_case_and_width(text: str) -> str:
    """Removes differences of letter case and of full or half width."""
    return unicodedata.normalize("NFKC", text).casefold()


def tokenize(text: str, stemmed: bool = False) -> list[str]:
    """Returns lower-cased words and single CJK characters, without punctuation."""
    text = unicodedata.normalize("NFKC", text).lower()
    tokens: list[str] = (_ASCII_WORD if text.isascii() else _compile_token_pattern()).findall(text)
    return [stem(token) if len(token) > 3 and token.isascii() else token for token in tokens] if stemmed else tokens


def insert_spaces(text: str) -> str:
    """Puts spaces around the characters of unspaced scripts, for tools that split at spaces. Punctuation is kept."""
    return text if text.isascii() else _compile_unspaced_pattern().sub(r" \g<0> ", unicodedata.normalize("NFKC", text))


@cache
def _compile_token_pattern() -> regex.Pattern[str]:
    import regex

    word = r"[\p{L}\p{N}\p{M}]"
    spaced = f"[{word}--[{_CJK}{_CLUSTERED}]]"
    return regex.compile(rf"[{word}&&[{_CJK}]]|[{word}&&[{_CLUSTERED}]]\p{{M}}*|{spaced}+", regex.V1)


@cache
def _compile_unspaced_pattern() -> regex.Pattern[str]:
    import regex

    return regex.compile(rf"[{_CJK}\p{{Han}}\u3001-\u303f]|[{_CLUSTERED}]\p{{M}}*")

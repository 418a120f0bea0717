"""Normalizes spelling differences that never change a value."""

import re
import unicodedata
from collections.abc import Iterable

_PUNCTUATION = str.maketrans("−‐‑‒’‘“”〜—⁄", "----''\"\"~–/")
_KATAKANA = {code: code - 0x60 for code in range(ord("ァ"), ord("ヶ") + 1)}
_SMALL_VOWELS = str.maketrans("ぁぃぅぇぉ", "あいうえお")
_ACCENTED = re.compile(r"[\u00c0-\u024f]")
_FOOTNOTE_SYMBOL = re.compile(r"[①-⑳]|(?<=[^\dm])[¹²³⁰-⁹]+")


def compile_pattern(verbose_pattern: str) -> re.Pattern[str]:
    """Compiles a verbose pattern that ignores case."""
    return re.compile(verbose_pattern, re.VERBOSE | re.IGNORECASE)


def build_alternation(spellings: Iterable[str]) -> str:
    """Returns a regular expression that matches any of `spellings`, the longest first."""
    return "|".join(re.escape(spelling) for spelling in sorted(spellings, key=lambda text: (-len(text), text)))


def split_entries(line: str) -> list[str]:
    """Splits a word list, in which `_` stands for a space."""
    return [entry.replace("_", " ") for entry in line.split()]


_MARKUP = compile_pattern(r"""\[\^?\d{1,3}\^?\]|(?<=\])\(https?://[^)\s]{0,2000}\)|\*{2,3}|`
|\d(?=\.(?:\s|\Z))(?:(?<=\d,\d{4})|(?<=\bin\ (?:1[5-9]|20)\d{3})
  |(?<=[\dtdh],\ (?:1[5-9]|20)\d{3}))""")
"""Footnote marks, link targets and emphasis. A pasted footnote mark may be a bare digit, as in "born in 19601."."""
_KANA_VARIANTS = {"ゔぁ": "ば", "ゔぃ": "び", "ゔぇ": "べ", "ゔぉ": "ぼ", "ゔ": "ぶ", "ぢ": "じ", "づ": "ず", "ー": ""}
_KANA_VARIANT = re.compile(build_alternation(_KANA_VARIANTS))


def fold(text: str) -> str:
    """Normalizes widths, dashes, quotes and accents, and removes markup. Letter case is preserved."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", _FOOTNOTE_SYMBOL.sub(" ", text)).translate(_PUNCTUATION)
        text = _ACCENTED.sub(lambda letter: unicodedata.normalize("NFD", letter[0])[0], text)
    return " ".join(_MARKUP.sub("", text.replace("\0", " ")).split())


def fold_kana(text: str) -> str:
    """Maps ヴァイオリン, バイオリン and ばいおりん to one string, and likewise サーバー and サーバ."""
    hiragana = text.translate(_KATAKANA)
    return _KANA_VARIANT.sub(lambda variant: _KANA_VARIANTS[variant[0]], hiragana).translate(_SMALL_VOWELS)
